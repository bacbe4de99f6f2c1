//! Moves one list an entry, whose lengths no plan can know.

use bytemuck::Pod;
use itertools::Itertools;

use super::links::Links;
use super::ragged::split;
use crate::comm::Label;
use crate::error::ensure;
use crate::halo::Direction;
use crate::{Communicator, IndexGroup, Result};

/// One call, in two halves. Neighbours hear from each other even if lists go only one way: then
/// ranks that make different calls find out, and no sender runs ahead without bound.
pub(super) struct ListCall<'a> {
    pub comm: &'a Communicator,
    pub links: &'a Links,
    /// The same on all ranks.
    pub channel: u64,
    pub direction: Direction,
}

/// Refuses items whose number a message's length cannot tell.
pub(super) fn check_items<T>() -> Result<()> {
    ensure!(size_of::<T>() > 0, InvalidArgument, "the items have no size; use a type that has one");
    Ok(())
}

impl<'a> ListCall<'a> {
    /// Each neighbour, with the indices that we send it and those that it fills.
    fn neighbours(&self) -> impl Iterator<Item = (usize, &'a [usize], &'a [usize])> {
        let (sent, filled) = match self.direction {
            Direction::Exchange => (&self.links.owned, &self.links.halo),
            Direction::Reduce => (&self.links.halo, &self.links.owned),
        };
        let indices = |group: &'a IndexGroup| &group.indices[..];
        sent.iter().merge_join_by(filled, |a, b| a.peer.cmp(&b.peer)).map(move |groups| {
            let (sent, filled) = groups.clone().map_any(indices, indices).or_default();
            (groups.into_left().peer, sent, filled)
        })
    }

    pub(super) fn send<'b, T: Pod>(&self, list_at: impl Fn(usize) -> &'b [T]) -> Result<()> {
        let (mut headings, mut items) = (Vec::new(), Vec::new());
        for (peer, sent, _) in self.neighbours() {
            let lists = sent.iter().map(|&index| list_at(index));
            let heading = lists.clone().map(<[T]>::len).chain([self.direction as usize]);
            headings.push((peer, heading.collect_vec()));
            items.push((peer, lists.flatten().copied().collect_vec()));
        }
        self.comm.send_labelled(headings, Label::Lists(self.channel))?;
        self.comm.send_labelled(items, Label::Lists(self.channel))
    }

    /// Once all have come, `take` gets each index with its list, in the order of the senders.
    pub(super) fn receive<T: Pod>(&self, mut take: impl FnMut(usize, &[T])) -> Result<()> {
        let (comm, label) = (self.comm, Label::Lists(self.channel));
        let message = |(peer, _, filled)| {
            let mut lens = comm.receive_labelled::<usize>(peer, label)?;
            ensure!(
                lens.pop() == Some(self.direction as usize),
                Mismatch,
                "of ranks {} and {peer}, one calls `exchange` and the other `hand_over`; make the same calls on a field",
                comm.rank()
            );
            Ok((filled, lens, comm.receive_labelled::<T>(peer, label)?))
        };
        let messages: Result<Vec<_>> = self.neighbours().map(message).collect();
        for (filled, lens, items) in messages.map_err(|error| comm.runtime().fail(error))? {
            filled.iter().zip(split(&items, &lens)).for_each(|(&index, list)| take(index, list));
        }
        Ok(())
    }
}
