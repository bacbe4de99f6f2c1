//! How a rank leaves its job: it stays in reach until every other has left too, so that anyone who
//! still waits for it gets an error, and no message outlives the job.

use std::sync::atomic::Ordering;

use super::letter::{Label, Pattern};
use super::post::{Completion, Ticket};
use super::stall::Awaited;
use super::{Block, Communicator, Element, Runtime, Transfer, Waiter};
use crate::{Error, Result};

struct Departure<'a> {
    runtime: &'a Runtime,
    waiter: Waiter<'a>,
    /// Our own error, until we have run out of patience with the others.
    error: Option<&'a Error>,
    ended_badly: bool,
    /// Once all have left: whether any did so with an error.
    any_ended_badly: Option<bool>,
    records: Option<Records>,
    /// The job's outcome, while the transport winds down.
    outcome: Option<Result<()>>,
}

impl Communicator {
    /// Ends this rank's part in a job that was not started by [`run`](crate::run), and with it
    /// every communicator and plan of that job. Ranks that still wait for this one get an error.
    /// **Collective** over the whole job.
    pub fn close(self) -> Result<()> {
        self.close_with(None)
    }

    /// [`close`](Self::close), with this rank's error if it has one. Fails if any rank had one.
    pub fn close_with(&self, error: Option<&Error>) -> Result<()> {
        Self::close_all(std::slice::from_ref(self), error)
    }

    /// [`close_with`](Self::close_with) for several jobs at once, since other ranks may be waiting
    /// in any of them. Returns the first error.
    pub fn close_all(jobs: &[Self], error: Option<&Error>) -> Result<()> {
        let mut departures: Vec<_> = jobs.iter().map(|job| Departure::begin(job, error)).collect();
        let mut all = Ok(());
        while !departures.is_empty() {
            departures.retain_mut(|departure| {
                departure.poll().map(|outcome| all = all.clone().and(outcome)).is_none()
            });
        }
        all
    }
}

impl<'a> Departure<'a> {
    fn begin(comm: &'a Communicator, error: Option<&'a Error>) -> Self {
        let runtime = comm.runtime();
        if let Some(error) = error {
            runtime.fail(error.clone());
        }
        let records = Records::send(runtime);
        runtime.stop();
        let waiter = Waiter::after_leaving(runtime);
        Self {
            runtime,
            waiter,
            error,
            ended_badly: error.is_some(),
            any_ended_badly: None,
            records,
            outcome: None,
        }
    }

    /// Waits a moment, and returns the job's outcome once there is one. It never blocks, because a
    /// process may be leaving several jobs, which other processes finish in another order.
    fn poll(&mut self) -> Option<Result<()>> {
        let runtime = self.runtime;
        if self.outcome.is_some() {
            return self.wind_down();
        }
        if runtime.closed.load(Ordering::Acquire) {
            return Some(Ok(()));
        }
        self.waiter.idle(&Awaited::leavers);
        if self.any_ended_badly.is_none() {
            let vote = runtime.world.poll_leave(runtime.failure().is_some(), self.ended_badly);
            let vote = vote.unwrap_or_else(|error| runtime.abort(&error));
            self.any_ended_badly = vote.map(|vote| vote.refuser().is_some());
        }
        let outcome = match self.any_ended_badly {
            Some(true) => runtime.failure().cloned().map(Err),
            Some(false) => Some(Ok(())),
            None => None,
        };
        // A body's receive must not be cancelled, or a shorter one could match it. And queued
        // letters must go first.
        if outcome.is_none() || !runtime.seats.lock().is_empty() || !runtime.is_quiet() {
            if let Some(error) = self.error.take_if(|_| self.waiter.is_out_of_patience()) {
                runtime.give_up_on_others(error);
            }
            return None;
        }
        let written = match &mut self.records {
            Some(records) if runtime.failure().is_none() => records.write(runtime).transpose()?,
            _ => Ok(()),
        };
        let post = runtime.post.lock();
        runtime.closed.store(true, Ordering::Release);
        post.courier.close(runtime.transport());
        drop(post);
        runtime.orphans.lock().iter().for_each(|transfer| transfer.cancel(runtime.transport()));
        self.outcome = outcome.map(|outcome| outcome.and(written));
        None
    }

    fn wind_down(&mut self) -> Option<Result<()>> {
        let runtime = self.runtime;
        if !runtime.transport().wind_down().unwrap_or_else(|error| runtime.abort(&error)) {
            std::thread::yield_now();
            return None;
        }
        runtime.orphans.lock().drain(..).for_each(Transfer::discard);
        runtime.post.lock().clear();
        self.outcome.take()
    }
}

/// The ranks' profiles, on their way to rank 0. They go as letters, because a collective would be
/// mistaken for the one that another rank is still waiting in.
struct Records {
    awaited: Vec<Ticket>,
    /// From the highest rank down.
    arrived: Vec<Block<'static>>,
}

impl Records {
    /// Ends this rank's profile, and sends it. Rank 0 gets the means to collect them.
    fn send(runtime: &Runtime) -> Option<Self> {
        let profile = runtime.observers()?.profile.as_ref().filter(|_| runtime.check().is_ok())?;
        let (transport, label, sender) =
            (runtime.transport(), Label::Profile.code(), runtime.rank());
        let address = super::post::Address { to: 0, context: 0, label, sender };
        let record = Block::from(profile.end());
        let awaited = runtime.at_post(|post| {
            let ticket = post.send(transport, address, record, Completion::Sent, 0)?;
            post.abandon(ticket);
            let receive = |rank| {
                let pattern = Pattern { context: 0, label: Some(label), sender: Some(rank) };
                post.receive(transport, pattern, Some(rank), Block::empty(Element::ANY), 0)
            };
            (0..if sender == 0 { runtime.size() } else { 0 }).map(receive).collect()
        });
        (sender == 0).then_some(Self { awaited: awaited.ok()?, arrived: Vec::new() })
    }

    /// Writes the profile, once all have arrived.
    fn write(&mut self, runtime: &Runtime) -> Result<Option<()>> {
        while let Some(&ticket) = self.awaited.last() {
            let Some(finished) = runtime.finish_errand(ticket)? else {
                return Ok(None);
            };
            self.awaited.pop();
            self.arrived.push(finished.block);
        }
        let records: Vec<_> = self.arrived.iter().rev().map(Block::bytes).collect();
        let profile = runtime.observers().and_then(|observers| observers.profile.as_ref());
        profile.map_or(Ok(()), |profile| profile.write(&records)).map(Some)
    }
}
