//! How a rank leaves its job: it stays in reach until every other has left too, so that anyone who
//! still waits for it gets an error, and no message outlives the job.

use std::sync::atomic::Ordering;

use super::wait::PATIENCE;
use super::{Communicator, Runtime, Transfer, Waiter};
use crate::{Error, Result};

struct Departure<'a> {
    runtime: &'a Runtime,
    waiter: Waiter<'a>,
    /// Our own error, until we have run out of patience with the others.
    error: Option<&'a Error>,
    ended_badly: bool,
    /// Once all have left: whether any did so with an error.
    any_ended_badly: Option<bool>,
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
        let mut departures: Vec<_> =
            jobs.iter().map(|job| Departure::begin(job.runtime(), error)).collect();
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
    fn begin(runtime: &'a Runtime, error: Option<&'a Error>) -> Self {
        if let Some(error) = error {
            runtime.fail(error.clone());
        }
        runtime.stop();
        let waiter = Waiter::after_leaving(runtime);
        Self {
            runtime,
            waiter,
            error,
            ended_badly: error.is_some(),
            any_ended_badly: None,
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
        self.waiter.idle();
        if self.any_ended_badly.is_none() {
            let vote =
                runtime.world.lock().poll_leave(runtime.failure().is_some(), self.ended_badly);
            let vote = vote.unwrap_or_else(|error| runtime.abort(&error));
            self.any_ended_badly = vote.map(|vote| vote.refuser().is_some());
        }
        let outcome = match self.any_ended_badly {
            Some(true) => runtime.failure().cloned().map(Err),
            Some(false) => Some(Ok(())),
            None => None,
        };
        if outcome.is_none() || !runtime.seats.lock().is_empty() {
            self.lose_patience();
            return None;
        }
        runtime.closed.store(true, Ordering::Release);
        runtime.orphans.lock().iter().for_each(|transfer| transfer.cancel(runtime.transport()));
        self.outcome = outcome;
        None
    }

    /// Ranks that are outside the library cannot hear of our failure, and might never come back.
    fn lose_patience(&mut self) {
        if let Some(error) = self.error.take_if(|_| self.waiter.is_out_of_patience()) {
            let reason = format!("{error} (other ranks have not stopped after {PATIENCE:?})");
            if !self.runtime.transport().in_process() {
                self.runtime.abort(&reason);
            }
            eprintln!("ndhalo: {reason}");
        }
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
