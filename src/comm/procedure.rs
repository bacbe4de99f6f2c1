//! How each collective on values goes, whatever its form and element type.
//!
//! | After the vote | Does the rest for |
//! |---|---|
//! | Nothing | Whatever fits the vote's payload |
//! | The team | Broadcasts, reductions, and gathers and all-to-alls of equal parts below 2³¹ bytes |
//! | Letters | Scans, scatters, the varying forms, and what is too long for the team |

use std::ops::Range;

use super::post::Completion;
use super::reducer::{Reducer, apply};
use super::session::{Motion, Session, Traffic};
use super::vote::{Claim, PAYLOAD};
use super::{Block, Communicator, Kind, Operation};
use crate::error::ensure;
use crate::transport::Collective;
use crate::{Result, signature};

/// MPI counts in 32 signed bits.
const TEAM_LIMIT: usize = i32::MAX as usize;

/// The bytes that precede a payload whose length only the root knows.
const LENGTH: usize = size_of::<u64>();

impl Operation<'_> {
    /// What the ranks must have in common.
    #[inline]
    pub(super) fn claim(&self) -> Claim {
        use Kind::*;
        let len = match self.kind {
            BroadcastVec | Scatter | ScatterVarying => 0,
            GatherVarying | AllGatherVarying | AllToAllVarying => 0,
            _ => self.values.len(),
        };
        let mut claim = Claim::with_values(self.kind, self.values.element(), len as u64);
        claim.root = match self.kind {
            ReduceScatterVarying => signature::digest(&self.shares) as u32,
            _ => self.peer.unwrap_or(0) as u32,
        };
        if let Some(op) = &self.op {
            claim.op = op.kind as u8;
            claim.manner = [op.sum_of.is_some().into(), op.may_panic.into()];
        }
        claim
    }

    /// Checks a collective's arguments on this rank.
    #[inline]
    pub(super) fn check_on(&self, comm: &Communicator) -> Result<()> {
        use Kind::*;
        let (kind, values, size) = (self.kind, &self.values, comm.size());
        self.refusal.clone().map_or(Ok(()), Err)?;
        self.peer.map_or(Ok(()), |root| comm.check_rank(root, "`root`"))?;
        ensure!(
            self.op.as_ref().is_none_or(|op| op.element.signature == values.element().signature),
            InvalidArgument,
            "`op` is for another type than the {} of `values`",
            values.element().name()
        );
        ensure!(
            values.element().size() > 0 || (self.is_in_place() && kind != BroadcastVec),
            InvalidArgument,
            "`values` have no size, so their number cannot travel; use a type with a size"
        );
        let is_source = self.peer.is_none_or(|root| root == comm.rank());
        let only_reads = match kind {
            Broadcast | BroadcastVec => is_source,
            Reduce => !is_source,
            _ => !self.is_in_place(),
        };
        ensure!(
            only_reads || values.is_writable(),
            InvalidArgument,
            "{kind} writes `values`, which are read-only; pass writable ones"
        );
        match kind {
            BroadcastVec => ensure!(
                is_source || values.grows(),
                InvalidArgument,
                "{kind} resizes `values`, which cannot grow; pass a vector"
            ),
            Scatter | AllToAll | ReduceScatter if is_source => ensure!(
                values.len().is_multiple_of(size),
                InvalidArgument,
                "`values` has length {}, which {size} ranks cannot share equally; use `{}_varying`",
                values.len(),
                kind.name()
            ),
            ScatterVarying | AllToAllVarying | ReduceScatterVarying if is_source => {
                let total =
                    self.shares.iter().fold(0, |sum: usize, &count| sum.saturating_add(count));
                ensure!(
                    self.shares.len() == size && total == values.len(),
                    InvalidArgument,
                    "`counts` has {} entries that add up to {total}; pass one for each of the \
                     {size} ranks, adding up to the {} of `values`",
                    self.shares.len(),
                    values.len()
                );
            }
            _ => {}
        }
        Ok(())
    }

    /// The bytes of the values that go to each of so many ranks.
    fn parts(&self, ranks: usize) -> impl Iterator<Item = Range<usize>> + use<'_> {
        let (even, size) = (self.values.len() / ranks, self.values.element().size());
        (0..ranks).scan(0, move |start, rank| {
            let bytes = self.shares.get(rank).unwrap_or(&even) * size;
            *start += bytes;
            Some(*start - bytes..*start)
        })
    }
}

impl Session<'_> {
    /// Carries out a collective on values.
    pub(super) async fn perform(&mut self, operation: &mut Operation<'_>) -> Result<()> {
        use Kind::*;
        let claim = operation.claim();
        if let Err(refusal) = operation.check_on(self.comm) {
            return self.vote(&mut Motion::new(claim, Some(&refusal))).await.map(drop);
        }
        match operation.kind {
            Reduce | AllReduce | Batch => self.reduce(claim, operation).await,
            Broadcast | BroadcastVec => self.broadcast(claim, operation).await,
            Barrier => self.vote(&mut Motion::new(claim, None)).await.map(drop),
            // Boxed, so that the calls above do not have to set up their state.
            Gather | AllGather | AllToAll => Box::pin(self.share_equal(claim, operation)).await,
            Scan | ExclusiveScan => Box::pin(self.scan(claim, operation)).await,
            ReduceScatter | ReduceScatterVarying => {
                Box::pin(self.reduce_scatter(claim, operation)).await
            }
            _ => Box::pin(self.share_varying(claim, operation)).await,
        }
    }

    async fn reduce(&mut self, claim: Claim, operation: &mut Operation<'_>) -> Result<()> {
        let Operation { values, op, peer: root, .. } = operation;
        let (op, bytes) = (reducer(op), values.bytes().len());
        let mut motion = Motion::new(claim, None);
        if bytes <= PAYLOAD {
            motion.ballot.write(0, values.bytes());
            motion.op = (&*op.combine, bytes);
            let vote = self.vote(&mut motion).await?;
            if root.is_none_or(|root| root == self.comm.rank()) {
                values.bytes_mut().copy_from_slice(&vote.payload[..bytes]);
            }
            return Ok(());
        }
        motion.binding = true;
        self.vote(&mut motion).await?;
        let unit = values.element().size();
        // SAFETY: the loan is a local, and a collective that borrows its op is never leaked.
        let loan = unsafe { self.table.lend(claim, (&*op.combine, 0)) };
        for data in chunks(values.raw(), unit) {
            let (combine, sum_of, root) = (loan.combine(), op.sum_of, *root);
            // SAFETY: the values are ours throughout, and writable where the result goes. The vote
            // showed equal lengths.
            unsafe {
                self.by_team(Collective::Reduce { data, unit, combine, sum_of, root }).await
            }?;
        }
        loan.end().map_err(|error| self.runtime().fail(error))?;
        if op.may_panic {
            // If it has on any rank, the result is wrong on all.
            self.vote(&mut Motion::new(claim, None)).await?;
        }
        Ok(())
    }

    async fn broadcast(&mut self, claim: Claim, operation: &mut Operation<'_>) -> Result<()> {
        let Operation { kind, values, peer, .. } = operation;
        let (root, resizes) = (peer.unwrap_or(0), *kind == Kind::BroadcastVec);
        let start = if resizes { LENGTH } else { 0 };
        let fits = |bytes: usize| bytes <= PAYLOAD - start;
        let (mut motion, mut bytes) = (Motion::new(claim, None), values.bytes().len());
        motion.binding = resizes || !fits(bytes);
        let is_root = root == self.comm.rank();
        if is_root && resizes {
            motion.ballot.write(0, &(bytes as u64).to_ne_bytes());
        }
        if is_root && fits(bytes) {
            motion.ballot.write(start, values.bytes());
        }
        let vote = self.vote(&mut motion).await?;
        if resizes {
            bytes = bytemuck::pod_read_unaligned::<u64>(&vote.payload[..LENGTH]) as usize;
        }
        if fits(bytes) {
            return if is_root { Ok(()) } else { values.fill(&vote.payload[start..][..bytes]) };
        }
        let room = if is_root { Ok(values.raw()) } else { values.room(bytes) };
        // The others have started, and cannot stop.
        for data in chunks(room.unwrap_or_else(|error| self.runtime().abort(&error)), 1) {
            // SAFETY: the memory is ours throughout, and as long as the root's.
            unsafe { self.by_team(Collective::Broadcast { data, root }).await }?;
        }
        if !is_root {
            // SAFETY: the broadcast has filled the room.
            unsafe { values.set_filled(bytes) };
        }
        Ok(())
    }

    /// A gather or all-to-all whose parts are equally long.
    async fn share_equal(&mut self, claim: Claim, operation: &mut Operation<'_>) -> Result<()> {
        let (rank, size, root) = (self.comm.rank(), self.comm.size(), operation.peer);
        let (bytes, transposes) =
            (operation.values.bytes().len(), operation.kind == Kind::AllToAll);
        let (of_all, gets) = (bytes.saturating_mul(size), root.is_none_or(|root| root == rank));
        let total = if transposes { bytes } else { of_all };
        if total > TEAM_LIMIT {
            return self.share_varying(claim, operation).await;
        }
        let Operation { values, result, .. } = operation;
        let room = result.room(if gets { total } else { 0 });
        let mut motion = Motion::new(claim, room.as_ref().err());
        motion.binding = of_all > PAYLOAD;
        if !motion.binding {
            motion.ballot.write(rank * bytes, values.bytes());
        }
        let vote = self.vote(&mut motion).await?;
        let (data, room) = (values.raw().cast_const(), room?);
        let into = room.cast::<u8>();
        // SAFETY: the values and the room are ours throughout, and the vote showed equal lengths.
        // Each branch writes the whole room.
        unsafe {
            if of_all <= PAYLOAD {
                let part = room.len() / size;
                for source in 0..size {
                    let start = source * bytes + if transposes { rank * part } else { 0 };
                    into.add(source * part).copy_from(vote.payload[start..][..part].as_ptr(), part);
                }
            } else if transposes {
                self.by_team(Collective::AllToAll { data, into }).await?;
            } else {
                self.by_team(Collective::Gather { data, into, root }).await?;
            }
            result.set_filled(room.len());
        }
        Ok(())
    }

    /// A gather, scatter or all-to-all by letters, whose headings tell the lengths.
    async fn share_varying(&mut self, claim: Claim, operation: &mut Operation<'_>) -> Result<()> {
        use Kind::*;
        self.vote(&mut Motion::new(claim, None)).await?;
        let (rank, everyone) = (self.comm.rank(), 0..self.comm.size());
        let the_root = operation.peer.map_or(everyone.clone(), |root| root..root + 1);
        let if_root = if the_root.contains(&rank) { everyone.clone() } else { 0..0 };
        let whole = 0..operation.values.bytes().len();
        let (sends, sources) = match operation.kind {
            Gather | GatherVarying | AllGather | AllGatherVarying => {
                (the_root.map(|to| (to, whole.clone())).collect(), if_root)
            }
            _ => (if_root.zip(operation.parts(everyone.len())).collect(), the_root),
        };
        let Operation { kind, values, result, counts, .. } = operation;
        let each = self.trade(values, sends, sources, result).await?;
        if matches!(kind, GatherVarying | AllGatherVarying | AllToAllVarying) {
            *counts = each;
        }
        Ok(())
    }

    /// Sends some bytes of `values` to each of some ranks, and joins what `sources` send into
    /// `result`. Returns how many values each gave.
    async fn trade(
        &self,
        values: &Block<'_>,
        mut sends: Vec<(usize, Range<usize>)>,
        sources: Range<usize>,
        result: &mut Block<'_>,
    ) -> Result<Vec<usize>> {
        let (rank, label) = (self.comm.rank(), self.label(false));
        // Each rank starts with its next, so that not all start with the same.
        let first = sends.partition_point(|(to, _)| *to < rank);
        sends.rotate_left(first);
        let own = sends.first().filter(|(to, _)| *to == rank).map(|(_, part)| part.clone());
        let mut traffic = Traffic::new(self.comm, label);
        for (to, part) in sends.into_iter().filter(|(to, _)| *to != rank) {
            traffic.send(values, part, to, Completion::Sent)?;
        }
        let letters = self.letters(label, None, sources.len() - usize::from(own.is_some())).await?;
        let own = own.map(|part| &values.bytes()[part]);
        let total = letters.iter().map(|letter| letter.bytes()).sum::<usize>();
        let room = result.room(total + own.map_or(0, <[u8]>::len));
        let room = room.map_err(|error| self.runtime().fail(error))?;
        let (mut letters, mut end, mut own_start) = (letters.into_iter(), 0, 0);
        let mut counts = Vec::with_capacity(sources.len());
        for source in sources {
            let start = end;
            if let Some(own) = own.filter(|_| source == rank) {
                (own_start, end) = (start, start + own.len());
            } else if let Some(letter) = letters.next() {
                end += letter.bytes();
                // SAFETY: the parts of the room are apart, and `traffic` ends before `result` does.
                traffic.open(letter, unsafe { result.lend(start..end, true) })?;
            }
            counts.push((end - start) / values.element().size().max(1));
        }
        assert!(end == room.len(), "every source sends one letter");
        let own = own.unwrap_or_default();
        // SAFETY: this part of the room is lent to nobody.
        unsafe { room.cast::<u8>().add(own_start).copy_from(own.as_ptr(), own.len()) };
        traffic.finish(self).await?;
        // SAFETY: every part has been written.
        unsafe { result.set_filled(end) };
        Ok(counts)
    }

    async fn reduce_scatter(&mut self, claim: Claim, operation: &mut Operation<'_>) -> Result<()> {
        let (rank, size) = (self.comm.rank(), self.comm.size());
        let parts: Vec<_> = operation.parts(size).enumerate().collect();
        let Operation { values, op, result, .. } = operation;
        let (op, bytes, own) = (reducer(op), values.bytes().len(), parts[rank].1.clone());
        let mut motion = Motion::new(claim, None);
        if bytes <= PAYLOAD {
            motion.ballot.write(0, values.bytes());
            motion.op = (&*op.combine, bytes);
            return result.fill(&self.vote(&mut motion).await?.payload[own]);
        }
        self.vote(&mut motion).await?;
        let mut all = Block::empty(values.element());
        self.trade(values, parts, 0..size, &mut all).await?;
        let total = fold(op, all.bytes_mut(), own.len());
        total.and_then(|total| result.fill(total)).map_err(|error| self.runtime().fail(error))
    }

    async fn scan(&mut self, claim: Claim, operation: &mut Operation<'_>) -> Result<()> {
        let (rank, size, runtime) = (self.comm.rank(), self.comm.size(), self.runtime());
        let Operation { kind, values, op, .. } = operation;
        let (op, bytes, inclusive) = (reducer(op), values.bytes().len(), *kind == Kind::Scan);
        let fail = |error| runtime.fail(error);
        let mut motion = Motion::new(claim, None);
        if bytes.saturating_mul(size) <= PAYLOAD {
            motion.ballot.write(rank * bytes, values.bytes());
            let mut all = self.vote(&mut motion).await?.payload;
            let ours = &mut all[..(rank + usize::from(inclusive)) * bytes];
            if !ours.is_empty() {
                values.bytes_mut().copy_from_slice(fold(op, ours, bytes).map_err(fail)?);
            }
            return Ok(());
        }
        self.vote(&mut motion).await?;
        // After each step the values cover twice as many ranks, ending with this one.
        let (label, mut before) = (self.label(false), None::<Block<'_>>);
        for step in (0..usize::BITS).map(|bit| 1 << bit).take_while(|&step| step < size) {
            let mut traffic = Traffic::new(self.comm, label);
            if rank + step < size {
                traffic.send(values, 0..bytes, rank + step, Completion::Sent)?;
            }
            let lower = match rank.checked_sub(step) {
                Some(from) => Some(self.receive(label, from, values.element()).await?),
                None => None,
            };
            traffic.finish(self).await?;
            let Some(lower) = lower else { continue };
            if inclusive || rank + 2 * step < size {
                apply(&*op.combine, lower.bytes(), values.bytes_mut()).map_err(fail)?;
            }
            match &mut before {
                Some(before) => {
                    apply(&*op.combine, lower.bytes(), before.bytes_mut()).map_err(fail)?
                }
                None => before = (!inclusive).then_some(lower),
            }
        }
        before.map_or(Ok(()), |before| values.adopt(before))
    }
}

fn reducer<'b, 'a>(op: &'b Option<Reducer<'a>>) -> &'b Reducer<'a> {
    op.as_ref().expect("a reduction is made with an op")
}

/// Combines parts of `len` bytes each, in order, into the last.
fn fold<'a>(op: &Reducer<'_>, parts: &'a mut [u8], len: usize) -> Result<&'a [u8]> {
    let mut parts = parts.chunks_exact_mut(len.max(1));
    let first = parts.next().unwrap_or_default();
    let total =
        parts.try_fold(first, |lower, upper| apply(&*op.combine, lower, upper).map(|()| upper));
    total.map(|total| &*total)
}

/// Cuts memory into whole units that a team can count.
fn chunks(data: *mut [u8], unit: usize) -> impl Iterator<Item = *mut [u8]> {
    let step = (TEAM_LIMIT / 2 / unit).max(1) * unit;
    (0..data.len()).step_by(step).map(move |start| {
        let len = step.min(data.len() - start);
        std::ptr::slice_from_raw_parts_mut(data.cast::<u8>().wrapping_add(start), len)
    })
}
