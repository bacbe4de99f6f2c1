//! The steps that collectives are made of: votes, the team's own collectives, and letters.

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::atomic::Ordering;
use std::task::Poll;

use super::letter::{Label, Letter};
use super::post::{Completion, Ticket};
use super::reducer::ByteOp;
use super::table::Table;
use super::vote::{Ballot, Claim, OVERLAY, Tally, Vote};
use super::{Block, Communicator, Element, Runtime};
use crate::error::error;
use crate::transport::Collective;
use crate::{Error, Result};

/// One collective, on one rank.
pub(super) struct Session<'a> {
    pub comm: &'a Communicator,
    pub table: &'a mut Table,
    /// The clock that it sends, and then the greatest that it has seen.
    pub clock: u64,
    /// A collective that does not block goes on after its rank has left.
    is_blocking: bool,
}

/// What a rank brings to a vote.
pub(super) struct Motion<'a> {
    pub ballot: Ballot,
    pub refusal: Option<&'a Error>,
    /// How payloads join, and how many of their bytes.
    pub op: (&'a ByteOp<'a>, usize),
    /// Whether a step follows that cannot be abandoned. Then no rank may stop waiting for the vote,
    /// even if the job fails, because the others would be left alone in that step.
    pub binding: bool,
    /// What a constructor's claim stands for.
    pub arguments: &'a str,
}

impl<'a> Motion<'a> {
    #[inline]
    pub(super) fn new(claim: Claim, refusal: Option<&'a Error>) -> Self {
        Self { ballot: Ballot::new(claim), refusal, op: OVERLAY, binding: false, arguments: "" }
    }

    pub(super) fn binding(claim: Claim, refusal: Option<&'a Error>) -> Self {
        Self { binding: true, ..Self::new(claim, refusal) }
    }
}

/// Returns to whoever polls the collective.
pub(super) fn moment() -> impl Future<Output = ()> {
    let mut has_passed = false;
    std::future::poll_fn(move |_| match std::mem::replace(&mut has_passed, true) {
        true => Poll::Ready(()),
        false => Poll::Pending,
    })
}

impl<'a> Session<'a> {
    #[inline]
    pub(super) fn new(
        comm: &'a Communicator,
        table: &'a mut Table,
        clock: u64,
        is_blocking: bool,
    ) -> Self {
        Self { comm, table, clock, is_blocking }
    }

    #[inline]
    pub(super) fn runtime(&self) -> &'a Runtime {
        self.comm.runtime()
    }

    /// Whether the collective may go on.
    #[inline]
    fn check(&self) -> Result<()> {
        let runtime = self.runtime();
        runtime.check().or_else(|error| match self.is_blocking || runtime.failure().is_some() {
            true => Err(error),
            false => Ok(()),
        })
    }

    pub(super) async fn pause(&self) -> Result<()> {
        moment().await;
        self.check()
    }

    /// Holds a vote. It passes on all ranks or on none, unless the job fails.
    pub(super) async fn vote(&mut self, motion: &mut Motion<'_>) -> Result<Vote> {
        let (runtime, ballot) = (self.runtime(), &mut motion.ballot);
        self.check()?;
        // The others need no id, and vote at times that a replay would not repeat.
        ballot.id = if self.is_blocking { runtime.propose_id() } else { 0 };
        ballot.clock = self.clock;
        ballot.refuses = motion.refusal.is_some().into();
        let vote = if self.comm.size() == 1 {
            self.table.round += 1;
            Vote::of(0, ballot)
        } else {
            let fail = |error| runtime.fail(error);
            // SAFETY: the loan is a local, and a collective that borrows its op is never leaked.
            let lend = || unsafe { self.table.lend(ballot.claim, motion.op) };
            let loan = self.table.board.is_none().then(lend);
            self.table.start_vote(ballot).map_err(fail)?;
            while !self.table.test_vote().map_err(fail)? {
                moment().await;
                if !motion.binding {
                    self.check()?;
                }
            }
            loan.map_or(Ok(()), |loan| loan.end()).map_err(fail)?;
            self.table.count(Tally { claim: ballot.claim, op: Some(motion.op) }).map_err(fail)?
        };
        self.clock = vote.clock;
        if vote.has_passed() {
            return Ok(vote);
        }
        // Boxed, so that the rare case does not add to every collective's state.
        Err(Box::pin(self.why_not(&vote, motion)).await.unwrap_or_else(|error| error))
    }

    /// The error of a vote that has not passed.
    async fn why_not(&mut self, vote: &Vote, motion: &Motion<'_>) -> Result<Error> {
        let comm = self.comm;
        // The reason is on its way from the rank that failed.
        if vote.job_failed() {
            loop {
                self.pause().await?;
            }
        }
        if let Some(leaver) = vote.leaver() {
            let error = error!(
                RankLeft,
                "returned, or dropped its communicator, while rank {} still waits for it in {}; \
                 make the same collective calls on every rank",
                comm.rank(),
                motion.ballot.claim.kind()
            );
            return Ok(self.runtime().fail(error.on_rank(leaver)));
        }
        let Some(refuser) = vote.refuser() else {
            return Ok(vote.disagreement(motion.arguments));
        };
        let label = Label::Refusal(self.table.round);
        let Some(error) = motion.refusal.filter(|_| comm.rank() == refuser) else {
            return Ok(Error::from_bytes(
                self.receive(label, refuser, Element::ANY).await?.bytes(),
            ));
        };
        let error = error.clone().on_rank(refuser);
        let bytes = Block::from(error.to_bytes());
        let mut traffic = Traffic::new(comm, label);
        for rank in (0..comm.size()).filter(|&rank| rank != refuser) {
            traffic.send(&bytes, 0..bytes.len(), rank, Completion::Sent)?;
        }
        traffic.finish(self).await?;
        Ok(error)
    }

    /// Runs the step that follows a binding vote.
    ///
    /// # Safety
    ///
    /// The collective's memory is valid until this has ended, which it is left to do. The vote
    /// showed that all ranks start the same one.
    pub(super) async unsafe fn by_team(&mut self, collective: Collective) -> Result<()> {
        let (runtime, team) = (self.runtime(), &mut self.table.team);
        runtime.transfers.fetch_add(1, Ordering::Relaxed);
        // A collective cannot be cancelled, so after an error its memory seldom can be got back.
        let lets_go = team.lets_go_on_error();
        let fail = |error| if lets_go { runtime.fail(error) } else { runtime.abort(&error) };
        // SAFETY: by this function's contract; we return only once it is complete.
        unsafe { team.start(collective) }.map_err(fail)?;
        while !team.test().map_err(fail)? {
            moment().await;
        }
        runtime.transfers.fetch_sub(1, Ordering::Relaxed);
        Ok(())
    }

    /// The label of the letters that follow the latest vote, or lead up to the next.
    pub(super) fn label(&self, before_vote: bool) -> Label {
        Label::Collective(self.table.round + u64::from(before_vote))
    }

    /// Takes all the letters that have `label`, once there are `least`, sorted by sender.
    pub(super) async fn letters(
        &self,
        label: Label,
        sender: Option<usize>,
        least: usize,
    ) -> Result<Vec<Letter<'static>>> {
        let pattern = self.comm.pattern(sender, Some(label.code()));
        let mut letters = Vec::new();
        loop {
            let are_here = self.runtime().collect_until(|post| {
                post.take_all(pattern, &mut letters);
                Ok((letters.len() >= least).then_some(()))
            })?;
            if are_here.is_some() {
                letters.sort_by_key(|letter| letter.heading.sender);
                return Ok(letters);
            }
            self.pause().await?;
        }
    }

    /// The one letter with `label` from rank `from`.
    pub(super) async fn receive(
        &self,
        label: Label,
        from: usize,
        element: Element,
    ) -> Result<Block<'static>> {
        let letter = self.letters(label, Some(from), 1).await?.swap_remove(0);
        let mut traffic = Traffic::new(self.comm, label);
        traffic.open(letter, Block::empty(element))?;
        Ok(traffic.finish(self).await?.swap_remove(0))
    }
}

/// A collective's letters in flight. If it is dropped with any, the job fails, and it waits until
/// the transport has let go of their memory. It must not be leaked while that memory is borrowed.
pub(super) struct Traffic<'c, 'a> {
    comm: &'c Communicator,
    _borrowed: PhantomData<Block<'a>>,
    label: Label,
    sends: Vec<Ticket>,
    receives: Vec<Ticket>,
}

impl<'c, 'a> Traffic<'c, 'a> {
    pub(super) fn new(comm: &'c Communicator, label: Label) -> Self {
        Self { comm, label, _borrowed: PhantomData, sends: Vec::new(), receives: Vec::new() }
    }

    pub(super) fn send(
        &mut self,
        block: &'a Block<'_>,
        bytes: Range<usize>,
        to: usize,
        completion: Completion,
    ) -> Result<()> {
        assert!(bytes.end <= block.bytes().len(), "only values are sent");
        // SAFETY: the block is borrowed until we have finished or been dropped.
        let part = unsafe { block.lend(bytes, false) };
        let (runtime, address) = (self.comm.runtime(), self.comm.address(to, self.label.code()));
        let ticket =
            runtime.at_post(|post| post.send(runtime.transport(), address, part, completion, 0));
        self.sends.push(ticket?);
        Ok(())
    }

    pub(super) fn open(&mut self, letter: Letter<'static>, into: Block<'a>) -> Result<()> {
        let runtime = self.comm.runtime();
        // SAFETY: what it borrows stays so until we have finished or been dropped.
        let into = unsafe { into.unbounded() };
        self.receives
            .push(runtime.at_post(|post| post.open(runtime.transport(), letter, into, 0))?);
        Ok(())
    }

    /// Waits until every send has its receipt.
    pub(super) async fn receipts(&self, session: &Session<'_>) -> Result<()> {
        for &ticket in &self.sends {
            let runtime = session.runtime();
            while runtime.collect_until(|post| Ok((!post.awaits(ticket)).then_some(())))?.is_none()
            {
                session.pause().await?;
            }
        }
        Ok(())
    }

    /// Waits for everything, and gives the blocks that were received into, in order.
    pub(super) async fn finish(mut self, session: &Session<'_>) -> Result<Vec<Block<'a>>> {
        let (runtime, mut received) = (session.runtime(), Vec::with_capacity(self.receives.len()));
        for tickets in [&mut self.receives, &mut self.sends] {
            while let Some(&ticket) = tickets.last() {
                let Some(finished) = runtime.finish_errand(ticket)? else {
                    session.pause().await?;
                    continue;
                };
                tickets.pop();
                if finished.outcome.map_err(|error| runtime.fail(error))?.is_some() {
                    received.push(finished.block);
                }
            }
        }
        received.reverse();
        Ok(received)
    }
}

impl Drop for Traffic<'_, '_> {
    fn drop(&mut self) {
        for &ticket in self.receives.iter().chain(&self.sends) {
            self.comm.runtime().reclaim(ticket);
        }
    }
}
