//! Calls on a plan while observers watch. They take a way of their own, so that others pay nothing.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::Engine;
use crate::Result;
use crate::comm::observer::{Event, Kind, Observers, Record, Visit};
use crate::halo::flow::{Direction, Flow};
use crate::halo::link::Link;
use crate::halo::memory::Field;

/// Divides the second half of a call into waiting and unpacking.
pub(super) struct Stopwatch {
    latest: Instant,
    wait: Duration,
    unpack: Duration,
}

impl Stopwatch {
    /// Counts the time since the last lap.
    pub(super) fn lap(&mut self, has_moved_data: bool) {
        let elapsed = self.restart();
        *if has_moved_data { &mut self.unpack } else { &mut self.wait } += elapsed;
    }

    fn restart(&mut self) -> Duration {
        let before = std::mem::replace(&mut self.latest, Instant::now());
        self.latest - before
    }
}

impl Engine {
    /// The first half of a call, the second, or both. The fields are as for [`run`](Self::run).
    #[inline(never)]
    pub(super) fn observed(
        &mut self,
        direction: Direction,
        fields: &[Field<'_>],
        begins: bool,
        finishes: bool,
    ) -> Result<()> {
        let (runtime, blocking) = (self.runtime.clone(), begins && finishes);
        let observers = runtime.observers().expect("the caller has seen them");
        let (mut pack, zero) = (Duration::ZERO, Duration::ZERO);
        let mut stopwatch = Stopwatch { latest: Instant::now(), wait: zero, unpack: zero };
        let mut visit = Visit::begin(observers, stopwatch.latest);
        if begins && self.in_flight.is_none() && self.calls >> 32 < runtime.era() {
            self.forget_history(runtime.era());
        }
        match (begins, finishes) {
            (true, true) => self.admit(),
            (true, false) => self.admit_split(direction, fields),
            (false, _) => self.admit_finalize(direction, fields),
        }?;
        let outcome = self.guarded(|engine| {
            let mut is_timed = false;
            if begins {
                let clock = engine.tell_start(observers, direction, fields);
                is_timed = engine.begin_links(direction, fields, blocking, clock)?;
                pack = stopwatch.restart();
            }
            if finishes {
                engine.finish_links(direction, fields, blocking, Some(&mut stopwatch))?;
                engine.tell_end(observers, direction, fields);
            }
            if is_timed && blocking {
                engine.finish_timing(stopwatch.latest);
            }
            Ok(())
        });
        let Stopwatch { latest, wait, unpack } = stopwatch;
        observers.notice(match &outcome {
            Ok(()) => Event::Spent { plan: self.id, pack, wait, unpack },
            Err(error) => Event::Failed(self.record(direction, 0), error),
        });
        visit.end = outcome.is_ok().then_some(latest);
        outcome
    }

    /// Makes the plan as a spare's is, which has not made the calls of earlier eras. The count goes
    /// on rising, and headers carry only its lower half.
    #[cold]
    fn forget_history(&mut self, era: u64) {
        self.calls = era << 32;
        for peer in &mut self.peers {
            if let Link::Remote { wire, .. } = &mut peer.link {
                wire.forget_history();
            }
        }
    }

    /// Gives the clock that the call's messages carry.
    fn tell_start(
        &mut self,
        observers: &Observers,
        direction: Direction,
        fields: &[Field<'_>],
    ) -> u64 {
        let (index, clock) = observers.stamp();
        self.status.operation.store(index, Ordering::Relaxed);
        let (call, peers, _) = self.call(direction, fields, false);
        let bytes = peers.iter().map(|peer| Flow::both(&call, &peer.lanes)[0].bytes()).sum();
        observers
            .notice(Event::Started { operation: self.record(direction, bytes), contents: &[] });
        clock
    }

    fn tell_end(&mut self, observers: &Observers, direction: Direction, fields: &[Field<'_>]) {
        let (plan, mut bytes, mut clock) = (self.id, 0, 0);
        let (call, peers, _) = self.call(direction, fields, false);
        for peer in peers {
            let [sent, received] = Flow::both(&call, &peer.lanes).map(|flow| flow.bytes());
            observers.notice(Event::Traded { plan, peer: peer.job_rank, sent, received });
            (bytes, clock) = (bytes + received, peer.link.peer_clock().max(clock));
        }
        let operation = self.record(direction, bytes);
        observers.notice(Event::Completed { operation, contents: &[], clock });
    }

    fn record(&self, direction: Direction, bytes: usize) -> Record {
        let kind = match direction {
            Direction::Exchange => Kind::HaloExchange,
            Direction::Reduce => Kind::HaloReduce,
        };
        let index = self.status.operation.load(Ordering::Relaxed);
        Record { index, kind, scope: self.id, peer: None, tag: None, bytes }
    }
}
