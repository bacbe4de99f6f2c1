//! Sparse exchange: each rank sends lists to a few others.
//!
//! Letters carry the number of their round's vote, so rounds never mix. If the senders are unknown,
//! a rank votes once it has a receipt for each of its letters; so when the vote ends, all have
//! arrived. If they are known, no receipts are needed, and the vote checks what the ranks expect:
//! each adds a hash for every list that it sends, and subtracts one for every list that it awaits.

use bytemuck::Pod;
use itertools::{EitherOrBoth, Itertools};

use super::letter::{Label, Letter, Status};
use super::post::{Completion, check_fit};
use super::session::{Motion, Session, Traffic};
use super::vote::Claim;
use super::{Block, Communicator, Element, Kind, Operation};
use crate::error::{ensure, error};
use crate::{Error, Result, signature};

/// What a rank knows of the lists that come to it. One that sends two is named twice.
#[derive(Clone, Copy, Debug)]
pub enum Senders<'a> {
    /// Nothing.
    Unknown,
    /// Who sends them.
    Known(&'a [usize]),
    /// Who sends them, and how many values each has.
    Sized(&'a [(usize, usize)]),
}

/// Gives the block in which a list lands, from its source, type and length.
type Place<'p, 'a> = &'p mut dyn FnMut(Status) -> Result<Block<'a>>;

type Lists<T> = Vec<(usize, Vec<T>)>;

impl Communicator {
    /// Sends each list to its rank, and returns the lists that others sent here, sorted by source.
    /// Receivers need not know their senders, and the cost follows the messages, not the job.
    /// **Collective.**
    ///
    /// ```
    /// let received = ndhalo::run(3, |comm| {
    ///     let to_rank_zero = (comm.rank() > 0).then_some((0, vec![7u8; comm.rank()]));
    ///     comm.sparse_exchange(to_rank_zero)
    /// })?;
    /// assert_eq!(received[0], [(1, vec![7]), (2, vec![7, 7])]);
    /// # Ok::<(), ndhalo::Error>(())
    /// ```
    pub fn sparse_exchange<T: Pod>(
        &self,
        messages: impl IntoIterator<Item = (usize, impl AsRef<[T]>)>,
    ) -> Result<Lists<T>> {
        self.exchange_lists(messages, Senders::Unknown)
    }

    /// [`sparse_exchange`](Self::sparse_exchange) among ranks that know their `senders`, which saves
    /// a round trip. If any is wrong about them, all get an error. **Collective.**
    pub fn sparse_exchange_from<T: Pod>(
        &self,
        messages: impl IntoIterator<Item = (usize, impl AsRef<[T]>)>,
        senders: &[usize],
    ) -> Result<Lists<T>> {
        self.exchange_lists(messages, Senders::Known(senders))
    }

    /// [`sparse_exchange_from`](Self::sparse_exchange_from) among ranks that know the sizes too:
    /// each sender's list fills its buffer. **Collective.**
    pub fn sparse_exchange_into<'a, T: Pod>(
        &self,
        messages: impl IntoIterator<Item = (usize, impl AsRef<[T]>)>,
        buffers: impl IntoIterator<Item = (usize, &'a mut [T])>,
    ) -> Result<()> {
        let mut buffers = buffers.into_iter().sorted_by_key(|(source, _)| *source);
        let sizes = buffers.as_slice().iter().map(|(source, buffer)| (*source, buffer.len()));
        let sizes = sizes.collect_vec();
        let next = |_, _| buffers.next().expect("the lists are those expected").1;
        self.sparse_exchange_with(messages, Senders::Sized(&sizes), next)
    }

    /// A sparse exchange in which the receiver chooses where each list lands. `place` gets each
    /// source and number of values, in order of source, and gives room for at least so many.
    /// **Collective.**
    ///
    /// ```
    /// ndhalo::run(3, |comm| {
    ///     let mut inbox = [0u8; 8];
    ///     let mut free = &mut inbox[..];
    ///     let place = |_source, len| free.split_off_mut(..len).unwrap_or_default();
    ///     let own = vec![comm.rank() as u8; comm.rank()];
    ///     comm.sparse_exchange_with([(0, own)], ndhalo::Senders::Unknown, place)?;
    ///     assert!(comm.rank() > 0 || inbox[..3] == [1, 2, 2]);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), ndhalo::Error>(())
    /// ```
    pub fn sparse_exchange_with<'a, T: Pod>(
        &self,
        messages: impl IntoIterator<Item = (usize, impl AsRef<[T]>)>,
        senders: Senders<'_>,
        mut place: impl FnMut(usize, usize) -> &'a mut [T],
    ) -> Result<()> {
        let mut place =
            |list: Status| Ok(place(list.source, list.bytes / size_of::<T>().max(1)).into());
        self.exchange_typed(messages, senders, &mut place).map(drop)
    }

    fn exchange_lists<T: Pod>(
        &self,
        messages: impl IntoIterator<Item = (usize, impl AsRef<[T]>)>,
        senders: Senders<'_>,
    ) -> Result<Lists<T>> {
        let lists = self.exchange_typed(messages, senders, &mut |_| Ok(Vec::<T>::new().into()))?;
        Ok(lists.into_iter().map(|(source, list)| (source, list.into_vec())).collect())
    }

    fn exchange_typed<'a, T: Pod>(
        &self,
        messages: impl IntoIterator<Item = (usize, impl AsRef<[T]>)>,
        senders: Senders<'_>,
        place: Place<'_, 'a>,
    ) -> Result<Vec<(usize, Block<'a>)>> {
        let messages: Vec<_> = messages.into_iter().collect();
        let blocks: Vec<_> =
            messages.iter().map(|(to, list)| (*to, list.as_ref().into())).collect();
        self.sparse_exchange_blocks(Element::of::<T>(), &blocks, senders, place)
    }

    /// [`sparse_exchange_with`](Self::sparse_exchange_with) for any `element`; with [`Element::ANY`],
    /// each list has its own. Returns the blocks
    /// that `place` gave, with their sources. If `place` fails, this rank gets its error once the
    /// others have what they need. **Collective.**
    pub fn sparse_exchange_blocks<'a>(
        &self,
        element: Element,
        messages: &[(usize, Block<'_>)],
        senders: Senders<'_>,
        place: Place<'_, 'a>,
    ) -> Result<Vec<(usize, Block<'a>)>> {
        let (kind, expected) = match senders {
            Senders::Unknown => (Kind::SparseExchange, None),
            Senders::Known(ranks) => {
                (Kind::SparseExchangeFrom, Some(in_order(ranks.iter().map(|&rank| (rank, 0)))))
            }
            Senders::Sized(lists) => {
                (Kind::SparseExchangeInto, Some(in_order(lists.iter().copied())))
            }
        };
        let claim = Claim::with_values(kind, element, 0);
        let round = Round { claim, element, messages, expected };
        let mut operation = Operation::bare(kind);
        operation.bytes_elsewhere = messages.iter().map(|(_, list)| list.bytes().len()).sum();
        self.collective(&mut operation, async |session, operation| {
            let lists = round.run(session, place).await?;
            operation.bytes_elsewhere = lists.iter().map(|(_, list)| list.bytes().len()).sum();
            Ok(lists)
        })
    }
}

/// A list's other end, and its length if the receiver knows that.
type End = (usize, usize);

fn in_order(ends: impl Iterator<Item = End>) -> Vec<End> {
    ends.sorted_by_key(|(rank, _)| *rank).collect()
}

struct Round<'r> {
    claim: Claim,
    element: Element,
    messages: &'r [(usize, Block<'r>)],
    expected: Option<Vec<End>>,
}

impl Round<'_> {
    fn check(&self, comm: &Communicator) -> Result<()> {
        for (to, list) in self.messages {
            comm.check_rank(*to, "a destination")?;
            ensure!(
                self.element.is_any() || list.element().signature == self.element.signature,
                InvalidArgument,
                "the list for rank {to} is of {}; pass lists of {}",
                list.element().name(),
                self.element.name()
            );
        }
        self.expected.iter().flatten().try_for_each(|(from, _)| comm.check_rank(*from, "a sender"))
    }

    /// What the receivers should expect of this rank.
    fn sent(&self) -> Vec<End> {
        let is_sized = self.claim.kind() == Kind::SparseExchangeInto;
        in_order(
            self.messages.iter().map(|(to, list)| (*to, if is_sized { list.len() } else { 0 })),
        )
    }

    async fn run<'a>(
        &self,
        session: &mut Session<'_>,
        place: Place<'_, 'a>,
    ) -> Result<Vec<(usize, Block<'a>)>> {
        let (comm, label) = (session.comm, session.label(true));
        let refusal = self.check(comm).err();
        let messages = if refusal.is_some() { &[] } else { self.messages };
        let completion =
            if self.expected.is_some() { Completion::Sent } else { Completion::Arrived };
        let mut traffic = Traffic::new(comm, label);
        for (to, list) in messages {
            traffic.send(list, 0..list.bytes().len(), *to, completion)?;
        }
        let mut motion = Motion::new(self.claim, refusal.as_ref());
        match &self.expected {
            None => traffic.receipts(session).await?,
            Some(expected) => {
                let rank = comm.rank();
                let sent = checksum(&self.sent(), |to| [rank, to]);
                let balance = sent.wrapping_sub(checksum(expected, |from| [from, rank]));
                motion.ballot.write(0, &balance.to_ne_bytes());
                motion.op = (&add_balances, size_of::<u64>());
            }
        }
        let (mut outcome, count) = match session.vote(&mut motion).await {
            Ok(vote) if vote.payload[..size_of::<u64>()] != [0; 8] => {
                let (error, count) = Box::pin(self.find_mistake(session)).await?;
                (Err(error), count)
            }
            Ok(_) => (Ok(()), self.expected.as_ref().map_or(0, Vec::len)),
            Err(error) => (Err(error), 0),
        };
        comm.runtime().check().map_err(|stopped| outcome.clone().err().unwrap_or(stopped))?;
        let letters = session.letters(label, None, count).await?;
        let sources: Vec<_> = letters.iter().map(|letter| letter.status().source).collect();
        let mut receives = Traffic::new(comm, label);
        for letter in letters {
            // After an error the lists are still taken, so that their senders can finish.
            let placed = outcome.clone().and_then(|()| place(letter.status()));
            let misfit = |error: Error| error.within("in a sparse exchange").on_rank(comm.rank());
            let placed =
                placed.and_then(|block| check_fit(&letter, &block).map(|()| block).map_err(misfit));
            let block = placed.unwrap_or_else(|error| {
                outcome = Err(error);
                Block::empty(Element::ANY)
            });
            receives.open(letter, block)?;
        }
        let blocks = receives.finish(session).await?;
        traffic.finish(session).await?;
        outcome.map(|()| sources.into_iter().zip(blocks).collect())
    }

    /// After a checksum that failed: the error for all, and how many lists were really sent here.
    async fn find_mistake(&self, session: &mut Session<'_>) -> Result<(Error, usize)> {
        let (comm, label): (_, Label) = (session.comm, session.label(true));
        let sent = self.sent();
        let lens = Block::from(sent.iter().map(|(_, len)| *len).collect_vec());
        let mut traffic = Traffic::new(comm, label);
        for (number, (to, _)) in sent.iter().enumerate() {
            let bytes = number * size_of::<usize>()..(number + 1) * size_of::<usize>();
            traffic.send(&lens, bytes, *to, Completion::Arrived)?;
        }
        traffic.receipts(session).await?;
        session.vote(&mut Motion::new(self.claim, None)).await?;
        traffic.finish(session).await?;
        let letters = session.letters(label, None, 0).await?;
        let end = |letter: &Letter<'_>| {
            (letter.status().source, bytemuck::pod_read_unaligned(letter.inline.bytes()))
        };
        let expected = self.expected.iter().flatten().copied();
        let mut pairs = letters
            .iter()
            .map(end)
            .merge_join_by(expected, |sent: &End, known| sent.0.cmp(&known.0));
        let mistake = pairs.find_map(|pair| match pair {
            EitherOrBoth::Both((from, sent), (_, known)) => (sent != known).then(|| {
                format!("rank {from} sends {sent} values, but its buffer here has {known}")
            }),
            EitherOrBoth::Left((from, _)) => {
                Some(format!("rank {from} sends a list that is not expected here"))
            }
            EitherOrBoth::Right((from, _)) => {
                Some(format!("rank {from} does not send a list that is expected here"))
            }
        });
        let kind = self.claim.kind();
        let refusal = mistake.map(|mistake| {
            error!(Mismatch, "in {kind}, {mistake}; name what is sent, or use `sparse_exchange`")
        });
        let vote = session.vote(&mut Motion::new(self.claim, refusal.as_ref())).await;
        Ok((vote.err().expect("a checksum fails only if a rank is mistaken"), letters.len()))
    }
}

/// Adds up a hash of each list's two ranks, its place among those between them, and its length.
fn checksum(ends: &[End], ranks: impl Fn(usize) -> [usize; 2]) -> u64 {
    let lists = ends.chunk_by(|a, b| a.0 == b.0).flat_map(|lists| lists.iter().enumerate());
    let hash = |(number, &(other, len)): (usize, &End)| {
        signature::digest(&(ranks(other), number, len, 0u64))
    };
    lists.map(hash).fold(0, u64::wrapping_add)
}

fn add_balances(lower: &[u8], upper: &mut [u8]) {
    let [lower_sum, upper_sum] = [lower, upper].map(bytemuck::pod_read_unaligned::<u64>);
    upper.copy_from_slice(&lower_sum.wrapping_add(upper_sum).to_ne_bytes());
}
