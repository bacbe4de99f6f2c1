//! Ranks that know nothing of each other meet where a hash of their key points. That keeps the
//! load even for any ids, and no rank sees more than its share.

use std::hash::Hash;
use std::ops::Range;

use bytemuck::Pod;
use rustc_hash::FxHashMap;

use super::ragged::{Ragged, split};
use crate::{Communicator, Result, signature};

/// An evenly spread choice among `count`, made by `key`.
#[inline]
pub(super) fn choose(key: &impl Hash, count: usize) -> usize {
    // One round of mixing alone is uneven for some strides.
    let hash = signature::mix(signature::digest(key), 0);
    ((u128::from(hash) * count as u128) >> 64) as usize
}

/// The rank that answers for `key`.
#[inline]
pub(super) fn home(comm: &Communicator, key: &impl Hash) -> usize {
    choose(key, comm.size())
}

pub(super) fn by_rank<T>(items: impl IntoIterator<Item = (usize, T)>) -> FxHashMap<usize, Vec<T>> {
    let mut lists = FxHashMap::<usize, Vec<T>>::default();
    items.into_iter().for_each(|(rank, item)| lists.entry(rank).or_default().push(item));
    lists
}

/// Items that have reached this rank, in the order of their senders.
pub(super) struct Arrivals<T> {
    pub items: Vec<T>,
    senders: Vec<(usize, Range<usize>)>,
}

impl<T: Pod> Arrivals<T> {
    /// Sends each item to its rank. Collective.
    pub(super) fn from(
        comm: &Communicator,
        items: impl IntoIterator<Item = (usize, T)>,
    ) -> Result<Self> {
        let mut arrivals = Self { items: Vec::new(), senders: Vec::new() };
        for (sender, items) in comm.sparse_exchange(by_rank(items))? {
            let start = arrivals.items.len();
            arrivals.senders.push((sender, start..start + items.len()));
            if start == 0 { arrivals.items = items } else { arrivals.items.extend(items) }
        }
        Ok(arrivals)
    }

    /// The rank that sent the item with this number.
    pub(super) fn sender(&self, item: usize) -> usize {
        self.senders[self.senders.partition_point(|(_, items)| items.end <= item)].0
    }

    /// The items' numbers, sorted by `key` and then in order.
    pub(super) fn sorted_by<K: Ord>(&self, key: impl Fn(&T) -> K) -> Vec<(K, usize)> {
        let mut order: Vec<_> = self.items.iter().map(key).zip(0..).collect();
        order.sort_unstable();
        order
    }
}

/// Questions that each get an answer.
pub(super) struct Inquiry<'a, Q> {
    comm: &'a Communicator,
    /// What others ask of this rank.
    pub asked: Arrivals<Q>,
    /// Where each of this rank's own questions went.
    destinations: Vec<u32>,
}

impl<'a, Q: Pod> Inquiry<'a, Q> {
    /// Collective.
    pub(super) fn send(
        comm: &'a Communicator,
        questions: impl IntoIterator<Item = (usize, Q)>,
    ) -> Result<Self> {
        let mut destinations = Vec::new();
        let questions = questions.into_iter().inspect(|&(rank, _)| destinations.push(rank as u32));
        Ok(Self { comm, asked: Arrivals::from(comm, questions)?, destinations })
    }

    /// Gives one answer for each question asked here, and returns those to our own. Collective.
    pub(super) fn answer<A: Pod>(&self, answers: &[A]) -> Result<Vec<A>> {
        let replies = self.reply(|questions| &answers[questions])?;
        Ok(self
            .in_order(replies.into_iter().map(|(rank, answers)| (rank, answers.into_iter())))
            .collect())
    }

    /// [`answer`](Self::answer) with a list for each question. Collective.
    pub(super) fn answer_lists<A: Pod>(&self, answers: &Ragged<A>) -> Result<Ragged<A>> {
        let lens: Vec<usize> = answers.iter().map(<[A]>::len).collect();
        let lens = self.reply(|questions| &lens[questions])?;
        let offsets = answers.offsets();
        let values = self.reply(|questions| {
            &answers.values()[offsets[questions.start]..offsets[questions.end]]
        })?;
        let lists = lens
            .iter()
            .zip(&values)
            .map(|((rank, lens), (_, values))| (*rank, split(values, lens)));
        Ok(self.in_order(lists).map(|list| list.iter().copied()).collect())
    }

    fn reply<'b, A: Pod>(
        &self,
        to: impl Fn(Range<usize>) -> &'b [A],
    ) -> Result<Vec<(usize, Vec<A>)>> {
        self.comm.sparse_exchange(
            self.asked.senders.iter().map(|(rank, questions)| (*rank, to(questions.clone()))),
        )
    }

    fn in_order<I: Iterator>(
        &self,
        replies: impl Iterator<Item = (usize, I)>,
    ) -> impl Iterator<Item = I::Item> {
        let mut replies: FxHashMap<_, _> = replies.collect();
        let next = move |&rank: &u32| replies.get_mut(&(rank as usize))?.next();
        self.destinations.iter().map(next).map(|answer| answer.expect("every question is answered"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clustered_and_strided_ids_spread_evenly() {
        for stride in [1u64, 7, 64, 1000, 6765, 1 << 32, 1 << 48] {
            for ranks in [2, 7, 64] {
                let mut loads = vec![0; ranks];
                (0..1000 * ranks as u64).for_each(|n| loads[choose(&(n * stride), ranks)] += 1);
                assert!(loads.iter().all(|load| (850..1150).contains(load)), "{stride}: {loads:?}");
            }
        }
    }
}
