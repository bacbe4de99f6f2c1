//! How every wait passes its time: spin briefly, then yield, then nap.

use std::time::{Duration, Instant};

use super::Runtime;
use super::ledger::Activity;
use crate::Result;

/// Some tens of microseconds: long enough for a neighbour that is packing.
const SPINS: u32 = 2048;

/// While spinning, the transport is polled this rarely, to keep the flag's latency low.
const SPINS_PER_POLL: u32 = 256;

/// A wait this long is worth telling the peer about, and a nap adds little to it.
pub(crate) const STALL: Duration = Duration::from_millis(50);

const NAP: Duration = Duration::from_micros(100);

/// How long a failed job waits for other ranks before it aborts.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);

pub(crate) struct Waiter<'a> {
    runtime: &'a Runtime,
    turns: u32,
    since: Option<Instant>,
    stalled: bool,
    /// What this rank counts as once it has stalled, or at once if it has left.
    activity: Activity,
    /// Whether data may be moving that needs our polls, which rules out napping.
    in_transfer: bool,
}

impl<'a> Waiter<'a> {
    #[inline]
    pub(crate) fn new(runtime: &'a Runtime) -> Self {
        Self {
            runtime,
            turns: 0,
            since: None,
            stalled: false,
            activity: Activity::Running,
            in_transfer: false,
        }
    }

    /// For a rank that has left, and waits for the others to.
    pub(super) fn after_leaving(runtime: &'a Runtime) -> Self {
        Self { activity: Activity::Left, turns: SPINS, ..Self::new(runtime) }
    }

    /// For a rank in a collective of the whole job.
    pub(super) fn for_all_ranks(runtime: &'a Runtime) -> Self {
        Self { activity: Activity::Blocked, ..Self::new(runtime) }
    }

    #[inline]
    pub(crate) fn in_transfer(self, in_transfer: bool) -> Self {
        Self { in_transfer, ..self }
    }

    /// Whether the wait has gone on long enough to tell the peers.
    #[inline]
    pub(crate) fn is_stalled(&self) -> bool {
        self.stalled
    }

    pub(crate) fn is_out_of_patience(&self) -> bool {
        self.since.is_some_and(|since| since.elapsed() > PATIENCE)
    }

    /// Starts afresh, because something has moved.
    #[inline]
    pub(crate) fn restart(&mut self) {
        (self.turns, self.since, self.stalled) = (0, None, false);
    }

    /// Lets a moment pass. Fails if the job has.
    #[inline]
    pub(crate) fn pause(&mut self) -> Result<()> {
        self.idle();
        self.runtime.check()
    }

    /// Lets a moment pass, in a wait that must see its end whatever happens.
    #[inline]
    pub(crate) fn idle(&mut self) {
        if self.turns == 0 && !self.runtime.node.get().is_some_and(|node| node.has_own_core()) {
            self.turns = SPINS;
        }
        self.turns = self.turns.saturating_add(1);
        if self.turns < SPINS && !self.turns.is_multiple_of(SPINS_PER_POLL) {
            std::hint::spin_loop();
        } else {
            self.poll_and_rest();
        }
    }

    #[inline(never)]
    fn poll_and_rest(&mut self) {
        let applies = self.stalled || self.activity == Activity::Left;
        self.runtime.poll_as(if applies { self.activity } else { Activity::Running });
        if self.turns < SPINS {
            return;
        }
        self.stalled = self.since.get_or_insert_with(Instant::now).elapsed() > STALL;
        if self.stalled && !self.in_transfer && self.runtime.post.lock().is_quiet() {
            std::thread::sleep(NAP);
        } else {
            std::thread::yield_now();
        }
    }
}
