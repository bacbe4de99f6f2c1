//! How every wait passes its time: spin briefly, then yield, then nap.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::ledger::Activity;
use super::stall::{Awaited, Watch};
use super::{Communicator, Runtime};
use crate::Result;

/// Some tens of microseconds: long enough for a neighbour that is packing.
const SPINS: u32 = 2048;

/// While spinning, the transport is polled this rarely, to keep the flag's latency low.
const SPINS_PER_POLL: u32 = 256;

/// A wait this long is worth telling the peer about, and a nap adds little to it.
pub(crate) const STALL: Duration = Duration::from_millis(50);

const NAP: Duration = Duration::from_micros(100);

/// How long a failed job waits for other ranks before it aborts.
pub(crate) const PATIENCE: Duration = Duration::from_secs(10);

/// Describes a wait. It is called only if somebody needs to know.
pub(crate) type Describe<'a> = &'a dyn Fn() -> Awaited;

pub(crate) struct Waiter<'a> {
    runtime: &'a Runtime,
    turns: u32,
    since: Option<Instant>,
    /// Once the wait has stalled.
    watch: Option<Box<Watch>>,
    /// What this rank counts as once it has stalled, or at once if it has left.
    activity: Activity,
    /// Whether data may be moving that needs our polls, which rules out napping.
    in_transfer: bool,
}

impl<'a> Waiter<'a> {
    #[inline]
    pub(crate) fn new(runtime: &'a Runtime) -> Self {
        let activity = Activity::Running;
        Self { runtime, turns: 0, since: None, watch: None, activity, in_transfer: false }
    }

    /// For a rank that has left, and waits for the others to.
    pub(super) fn after_leaving(runtime: &'a Runtime) -> Self {
        Self { activity: Activity::Left, turns: SPINS, ..Self::new(runtime) }
    }

    #[inline]
    pub(super) fn in_collective(comm: &'a Communicator) -> Self {
        let is_whole_job = comm.size() == comm.runtime().size();
        let activity = if is_whole_job { Activity::Blocked } else { Activity::Running };
        Self { activity, ..Self::new(comm.runtime()) }
    }

    #[inline]
    pub(crate) fn in_transfer(mut self, in_transfer: bool) -> Self {
        self.in_transfer = in_transfer;
        self
    }

    /// Whether the wait has gone on long enough to tell the peers.
    #[inline]
    pub(crate) fn is_stalled(&self) -> bool {
        self.watch.is_some()
    }

    pub(crate) fn is_out_of_patience(&self) -> bool {
        self.since.is_some_and(|since| since.elapsed() > PATIENCE)
    }

    /// Starts afresh, because something has moved.
    #[inline]
    pub(crate) fn restart(&mut self) {
        (self.turns, self.since, self.watch) = (0, None, None);
    }

    /// Lets a moment pass. Fails if the job has.
    #[inline]
    pub(crate) fn pause(&mut self, describe: Describe<'_>) -> Result<()> {
        self.idle(describe);
        self.runtime.check()
    }

    /// Lets a moment pass, in a wait that must see its end whatever happens.
    #[inline]
    pub(crate) fn idle(&mut self, describe: Describe<'_>) {
        if self.turns == 0 && !self.runtime.node.get().is_some_and(|node| node.has_own_core()) {
            self.turns = SPINS;
        }
        self.turns = self.turns.saturating_add(1);
        if self.turns < SPINS && !self.turns.is_multiple_of(SPINS_PER_POLL) {
            std::hint::spin_loop();
        } else {
            self.poll_and_rest(describe);
        }
    }

    #[inline(never)]
    fn poll_and_rest(&mut self, describe: Describe<'_>) {
        let (runtime, has_left) = (self.runtime, self.activity == Activity::Left);
        runtime.poll_as(if self.is_stalled() || has_left {
            self.activity
        } else {
            Activity::Running
        });
        runtime.answer_enquiries(describe);
        if self.turns < SPINS {
            return;
        }
        let waited = self.since.get_or_insert_with(Instant::now).elapsed();
        if waited <= STALL {
            return std::thread::yield_now();
        }
        let watch = self.watch.get_or_insert_with(|| Box::new(Watch::new(runtime.settings())));
        if let Some(Err(error)) = runtime.replay.keeper.get().map(|keeper| keeper.note_stall()) {
            runtime.fail(error);
        }
        // Others may go on for as long as they like after this rank has finished.
        if !has_left {
            watch.look(runtime, waited, describe);
        }
        if self.in_transfer || runtime.transfers.load(Ordering::Relaxed) > 0 || !runtime.is_quiet()
        {
            std::thread::yield_now();
        } else {
            std::thread::sleep(NAP);
        }
    }
}
