//! The way of every message between two ranks, whatever its form and element type.

use super::letter::{Code, Notice, Pattern};
use super::post::{Address, Completion};
use super::reducer::refuse_within_op;
use super::stall::Awaited;
use super::{Communicator, Kind, Operation, Waiter};
use crate::error::{ensure, error};
use crate::{Error, Result};

impl Communicator {
    /// Carries out any operation, and waits for it. **Collective** unless it is a message.
    pub fn perform(&self, operation: &mut Operation<'_>) -> Result<()> {
        if operation.kind.is_message() {
            return self.perform_all(std::slice::from_mut(operation));
        }
        self.collective(operation, async |session, operation| session.perform(operation).await)
    }

    /// Carries out `operations` together, as a [`Batch`](crate::Batch) does.
    pub fn perform_all(&self, operations: &mut [Operation<'_>]) -> Result<()> {
        let _visit = self.runtime().visit();
        let is_message = |operation: &Operation<'_>| operation.kind.is_message();
        operations.iter_mut().for_each(|operation| operation.has_succeeded = false);
        let checked =
            operations.iter().filter(|op| is_message(op)).try_for_each(|op| self.check_message(op));
        let has_collectives = !operations.iter().all(is_message);
        if let Err(refusal) = checked {
            return if has_collectives {
                self.agree_if_refused(Err(refusal))
            } else {
                Err(refusal)
            };
        }
        let mut operations = scopeguard::guard(operations, |operations| {
            for ticket in operations.iter_mut().filter_map(|operation| operation.ticket.take()) {
                self.runtime().reclaim(ticket);
            }
        });
        // Receives go first, so that what this rank sends itself is copied once.
        for receives in [true, false] {
            let is_due =
                |op: &&mut Operation<'_>| is_message(op) && (op.kind == Kind::Receive) == receives;
            for operation in operations.iter_mut().filter(is_due) {
                // SAFETY: the guard outlasts every message.
                unsafe { self.start_message(operation) }?;
            }
        }
        let mut outcome =
            if has_collectives { self.perform_collectives(&mut operations) } else { Ok(()) };
        let are_cancelled = outcome.is_err();
        for operation in operations.iter_mut() {
            let Some(ticket) = operation.ticket else {
                operation.has_succeeded = !are_cancelled;
                continue;
            };
            if are_cancelled {
                if self.cancel_message(operation) {
                    continue;
                }
                // The receive that a synchronous send waits for may be cancelled too.
                self.runtime().post.lock().forgo_receipt(ticket);
            }
            let ended = self.wait_for_message(operation);
            operation.has_succeeded = ended.is_ok();
            outcome = outcome.and(ended);
        }
        outcome
    }

    #[inline]
    pub(super) fn check_message(&self, operation: &Operation<'_>) -> Result<()> {
        let check = || {
            let argument = if operation.kind == Kind::Receive { "`from`" } else { "`to`" };
            operation.peer.map_or(Ok(()), |peer| self.check_rank(peer, argument))?;
            if operation.peer.is_none() || operation.label.is_none() {
                self.runtime().allow_timing("a receive from any rank or with any tag")?;
            }
            let is_programs = operation.label.is_none_or(|label| label.tag().is_some());
            ensure!(
                operation.values.element().size() > 0 || !is_programs,
                InvalidArgument,
                "`values` have no size, so their number cannot travel; use a type with a size"
            );
            Ok(())
        };
        check().map_err(|error: Error| error.on_rank(self.rank()))
    }

    #[inline]
    pub(super) fn address(&self, to: usize, label: Code) -> Address {
        Address { to: self.job_rank(to), context: self.0.context, label, sender: self.rank() }
    }

    #[inline]
    pub(super) fn pattern(&self, sender: Option<usize>, label: Option<Code>) -> Pattern {
        Pattern { context: self.0.context, label, sender }
    }

    /// Passes a checked message to the post office.
    ///
    /// # Safety
    ///
    /// If it borrows its values, they live until it has ended or its ticket is reclaimed.
    #[inline]
    pub(super) unsafe fn start_message(&self, operation: &mut Operation<'_>) -> Result<()> {
        let runtime = self.runtime();
        runtime.check().and_then(|()| refuse_within_op())?;
        operation.status = None;
        self.note_start(operation);
        let Operation { kind, peer, label, clock, .. } = *operation;
        // SAFETY: by this function's contract.
        let (block, transport) =
            (unsafe { operation.values.take().unbounded() }, runtime.transport());
        let completion = match kind {
            Kind::SynchronousSend => Completion::Matched,
            Kind::BufferedSend => Completion::Buffered,
            _ => Completion::Sent,
        };
        let ticket =
            runtime.at_post(|post| match peer.zip(label).filter(|_| kind != Kind::Receive) {
                Some((to, label)) => {
                    post.send(transport, self.address(to, label), block, completion, clock)
                }
                None => {
                    let source = peer.map(|peer| self.job_rank(peer));
                    post.receive(transport, self.pattern(peer, label), source, block, clock)
                }
            });
        operation.ticket = Some(ticket?);
        Ok(())
    }

    /// Whether the message has ended. It has also if this fails, unless the job has.
    #[inline]
    pub(super) fn test_message(&self, operation: &mut Operation<'_>) -> Result<bool> {
        let Some(ticket) = operation.ticket else {
            return Ok(true);
        };
        let Some(finished) = self.runtime().finish_errand(ticket)? else {
            return Ok(false);
        };
        (operation.ticket, operation.values, operation.clock) =
            (None, finished.block, finished.clock);
        let outcome = finished.outcome.map(|status| operation.status = status);
        let outcome = outcome.map_err(|error| error.on_rank(self.rank()));
        self.note_end(operation, outcome.as_ref().err());
        outcome.map(|()| true)
    }

    #[inline]
    pub(super) fn wait_for_message(&self, operation: &mut Operation<'_>) -> Result<()> {
        if self.test_message(operation)? {
            return Ok(());
        }
        let is_send = operation.kind != Kind::Receive;
        let mut waiter = Waiter::new(self.runtime()).in_transfer(is_send);
        loop {
            let paused = match waiter.is_stalled().then(|| self.hopeless(operation)).flatten() {
                Some(error) => Err(self.runtime().fail(error)),
                None => waiter.pause(&|| self.awaited(operation)),
            };
            // A message that has arrived is delivered, even if the job has failed since.
            if self.test_message(operation)? {
                return paused
                    .or_else(|error| if operation.status.is_some() { Ok(()) } else { Err(error) });
            }
            paused.inspect_err(|error| self.note_end(operation, Some(error)))?;
        }
    }

    pub(super) fn awaited(&self, operation: &Operation<'_>) -> Awaited {
        self.awaited_message(operation.kind.name(), operation.peer, operation.label)
    }

    /// The error, if nobody is left who could match the message.
    pub(super) fn hopeless(&self, operation: &Operation<'_>) -> Option<Error> {
        let error = self.no_sender(operation.peer, operation.kind)?;
        // Only now: whatever they sent has arrived before the news that they are gone.
        self.runtime().post.lock().awaits(operation.ticket?).then_some(error)
    }

    /// The error, if `peer`, or every other rank, is known to be gone. Otherwise it asks to be told.
    pub(super) fn no_sender(&self, peer: Option<usize>, kind: Kind) -> Option<Error> {
        let (runtime, rank) = (self.runtime(), self.rank());
        // Another thread of this rank may serve it.
        if peer == Some(rank) || self.size() == 1 {
            return None;
        }
        let mut ledger = runtime.ledger.lock();
        let is_there = |rank: &usize| !ledger.gone.contains(rank);
        let remaining = match peer {
            Some(peer) => Some(self.job_rank(peer)).filter(is_there),
            None => self.others().find(is_there),
        };
        if let Some(remaining) = remaining {
            let is_new = ledger.watched.insert(remaining);
            drop(ledger);
            return is_new
                .then(|| runtime.notify(remaining, Notice::Watching, &[]).err())
                .flatten();
        }
        let (own, remedy) = (runtime.rank(), "make the same calls on every rank");
        let what = if kind == Kind::Receive { "a message from it" } else { "it to receive" };
        Some(match peer {
            Some(peer) => {
                error!(RankLeft, "returned while rank {own} still waits for {what}; {remedy}")
                    .on_rank(self.job_rank(peer))
            }
            None => error!(
                RankLeft,
                "still waits for a message, but all others have returned; {remedy}"
            ),
        })
    }

    /// Ends a receive that no message has matched, and tells whether it was one.
    pub(super) fn cancel_message(&self, operation: &mut Operation<'_>) -> bool {
        let mut post = self.runtime().post.lock();
        let is_receive = operation.kind == Kind::Receive;
        let ticket = operation.ticket.take_if(|ticket| is_receive && post.awaits(*ticket));
        let Some(block) = ticket.and_then(|ticket| post.abandon(ticket)) else {
            return false;
        };
        drop(post);
        operation.values = block;
        operation.values.clear();
        self.note_cancelled(operation);
        true
    }
}
