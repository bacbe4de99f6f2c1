//! Chooses by measurement how large messages cross shared memory.
//!
//! No method always wins. One copy is best when the cores share a cache, and traded slots when
//! they do not; a scheduler can change that at any time. Neighbours count the same calls, so they
//! try the same method together.

use std::time::{Duration, Instant};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Method {
    /// In chunks that stay in cache. It comes first, because it needs the least memory.
    Stream,
    /// Copied by the receiver from where it lies.
    Lend,
    /// Packed whole into a slot.
    Whole,
}

const METHODS: [Method; 3] = [Method::Stream, Method::Lend, Method::Whole];

const CALLS_PER_TRIAL: usize = 5;

/// A method's first calls grow slots and move cache lines, and do not count.
const WARM_UP_CALLS: usize = 2;

const TRIAL_CALLS: usize = METHODS.len() * CALLS_PER_TRIAL;

/// The trials are repeated after this many calls.
const CALLS_PER_CYCLE: usize = 512;

/// The kinds of call that one plan keeps records for.
const MAX_RECORDS: usize = 16;

#[derive(Default)]
pub(super) struct Tuner {
    records: Vec<Record>,
    /// The latest call, if it is being timed.
    timing: Option<Timing>,
}

struct Timing {
    record: usize,
    method: usize,
    start: Instant,
}

struct Record {
    kind: u64,
    calls: usize,
    best: Method,
    fastest: [Times; METHODS.len()],
}

#[derive(Clone, Copy)]
struct Times {
    call: Duration,
    /// From the call's start to the next one's.
    period: Duration,
}

const UNTIMED: [Times; METHODS.len()] =
    [Times { call: Duration::MAX, period: Duration::MAX }; METHODS.len()];

impl Tuner {
    /// The method for a call of this kind that starts `now`.
    pub(super) fn choose(&mut self, kind: u64, now: Instant) -> Method {
        if let Some(Timing { record, method, start }) = self.timing.take() {
            let period = &mut self.records[record].fastest[method].period;
            *period = (*period).min(now - start);
        }
        let number =
            self.records.iter().position(|record| record.kind == kind).unwrap_or_else(|| {
                self.records.truncate(MAX_RECORDS - 1);
                self.records.push(Record { kind, calls: 0, best: METHODS[0], fastest: UNTIMED });
                self.records.len() - 1
            });
        let record = &mut self.records[number];
        let call = record.calls;
        record.calls = (call + 1) % CALLS_PER_CYCLE;
        if call < TRIAL_CALLS {
            let method = call / CALLS_PER_TRIAL;
            let counts = call % CALLS_PER_TRIAL >= WARM_UP_CALLS;
            self.timing = counts.then_some(Timing { record: number, method, start: now });
            return METHODS[method];
        }
        if call == TRIAL_CALLS {
            record.best = winner(std::mem::replace(&mut record.fastest, UNTIMED));
        }
        record.best
    }

    /// Notes that the call has ended.
    pub(super) fn finish(&mut self, now: Instant) {
        if let Some(Timing { record, method, start }) = self.timing {
            let call = &mut self.records[record].fastest[method].call;
            *call = (*call).min(now - start);
        }
    }
}

/// A method also costs after its call: cells that a peer has read are slow to write again. So the
/// whole period counts, unless the work between calls is long enough to drown that in noise.
fn winner(times: [Times; METHODS.len()]) -> Method {
    let by_period = times.iter().all(|times| times.period < times.call.saturating_mul(16));
    let cost = |&method: &usize| if by_period { times[method].period } else { times[method].call };
    METHODS[(0..METHODS.len()).min_by_key(cost).unwrap_or(0)]
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs a cycle in which a method takes the given microseconds in and after its call.
    fn settled_choice(
        tuner: &mut Tuner,
        now: &mut Instant,
        cost: impl Fn(Method) -> [u64; 2],
    ) -> Method {
        let call = |_| {
            let method = tuner.choose(0, *now);
            let [inside, after] = cost(method).map(Duration::from_micros);
            tuner.finish(*now + inside);
            *now += inside + after;
            method
        };
        (0..CALLS_PER_CYCLE).map(call).collect::<Vec<_>>()[CALLS_PER_CYCLE - 1]
    }

    #[test]
    fn the_choice_follows_the_measurements() {
        let (mut tuner, mut now) = (Tuner::default(), Instant::now());
        let mut choice = |lend, others| {
            settled_choice(&mut tuner, &mut now, |method| match method {
                Method::Lend => lend,
                Method::Stream => others,
                Method::Whole => [others[0] + 1, others[1]],
            })
        };
        assert_eq!(choice([100, 50], [200, 50]), Method::Lend);
        assert_eq!(choice([100, 500], [200, 50]), Method::Stream, "the cost after the call counts");
        assert_eq!(choice([100, 90_000], [200, 80_000]), Method::Lend, "long gaps are noise");
    }
}
