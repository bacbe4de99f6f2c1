//! Chooses by measurement how large messages cross shared memory.
//!
//! No method always wins. One copy is best when the cores share a cache, and traded slots when
//! they do not; a scheduler can change that at any time. A call takes as long as its slower
//! direction, so a trial tells something only if both ends try the same method. Neighbours therefore
//! count the same calls, and one that wants trials out of turn asks the others to join it.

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

/// What a rank does in one call.
#[derive(Clone, Copy)]
pub(super) struct Choice {
    pub method: Method,
    /// Whether it asks for trials from the next call on.
    pub wants_trials: bool,
}

const METHODS: [Method; 3] = [Method::Stream, Method::Lend, Method::Whole];

const CALLS_PER_TRIAL: usize = 5;

/// A method's first calls grow slots and move cache lines, and do not count.
const WARM_UP_CALLS: usize = 2;

const TRIAL_CALLS: usize = METHODS.len() * CALLS_PER_TRIAL;

/// The trials are repeated after this many calls, or sooner if the winner's time changes.
const CALLS_PER_CYCLE: usize = 512;

/// The time has changed if the fastest of this many calls is off by this factor.
const CALLS_PER_WINDOW: usize = 8;
const DRIFT: f32 = 1.35;

/// The kinds of call that one plan keeps records for.
const MAX_RECORDS: usize = 16;

#[derive(Default)]
pub(super) struct Tuner {
    records: Vec<Record>,
    /// The latest call's record, and its start.
    latest: Option<(usize, Instant)>,
}

struct Record {
    kind: u64,
    calls: usize,
    /// The calls since the latest trials began.
    since_trials: usize,
    /// The method on trial, if the latest call counts towards it.
    counting: Option<usize>,
    fastest: [Times; METHODS.len()],
    best: usize,
    fastest_in_window: Duration,
    /// Drift is ignored for this many calls after the trials. It grows while trials change nothing.
    calm: usize,
    has_drifted: bool,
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
    pub(super) fn choose(&mut self, kind: u64, now: Instant) -> Choice {
        if let Some((record, start)) = self.latest
            && let Record { counting: Some(method), fastest, .. } = &mut self.records[record]
        {
            fastest[*method].period = fastest[*method].period.min(now - start);
        }
        let number =
            self.records.iter().position(|record| record.kind == kind).unwrap_or_else(|| {
                self.records.truncate(MAX_RECORDS - 1);
                self.records.push(Record::new(kind));
                self.records.len() - 1
            });
        self.latest = Some((number, now));
        let record = &mut self.records[number];
        Choice { method: METHODS[record.next_method()], wants_trials: record.has_drifted }
    }

    /// Notes that the call has ended, and whether a neighbour `wants_trials`.
    pub(super) fn finish(&mut self, now: Instant, wants_trials: bool) {
        if let Some((record, start)) = self.latest {
            let record = &mut self.records[record];
            let fastest = match record.counting {
                Some(method) => &mut record.fastest[method].call,
                None => &mut record.fastest_in_window,
            };
            *fastest = (*fastest).min(now - start);
            if (wants_trials || record.has_drifted) && record.since_trials > TRIAL_CALLS {
                record.begin_trials();
            }
        }
    }
}

impl Record {
    fn new(kind: u64) -> Self {
        Self {
            kind,
            calls: 0,
            since_trials: 0,
            counting: None,
            fastest: UNTIMED,
            best: 0,
            fastest_in_window: Duration::MAX,
            calm: CALLS_PER_WINDOW,
            has_drifted: false,
        }
    }

    fn begin_trials(&mut self) {
        (self.since_trials, self.fastest, self.counting, self.has_drifted) =
            (0, UNTIMED, None, false);
    }

    fn next_method(&mut self) -> usize {
        if self.calls.is_multiple_of(CALLS_PER_CYCLE) {
            self.begin_trials();
        }
        if self.calls.is_multiple_of(CALLS_PER_WINDOW) {
            let recent = std::mem::replace(&mut self.fastest_in_window, Duration::MAX);
            let change = recent.div_duration_f32(self.fastest[self.best].call);
            self.has_drifted = self.since_trials > TRIAL_CALLS + self.calm
                && !(1.0 / DRIFT..DRIFT).contains(&change);
        }
        let call = self.since_trials;
        (self.calls, self.since_trials) = (self.calls + 1, call + 1);
        let on_trial = (call < TRIAL_CALLS).then_some(call / CALLS_PER_TRIAL);
        self.counting = on_trial.filter(|_| call % CALLS_PER_TRIAL >= WARM_UP_CALLS);
        if call == TRIAL_CALLS {
            let before = std::mem::replace(&mut self.best, winner(self.fastest));
            self.calm = if before == self.best {
                (2 * self.calm).min(CALLS_PER_CYCLE / 4)
            } else {
                CALLS_PER_WINDOW
            };
        }
        on_trial.unwrap_or(self.best)
    }
}

/// A method also costs after its call: cells that a peer has read are slow to write again. So the
/// whole period counts, unless the work between calls is long enough to drown that in noise.
fn winner(times: [Times; METHODS.len()]) -> usize {
    let by_period = times.iter().all(|times| times.period < times.call.saturating_mul(16));
    let cost = |&method: &usize| if by_period { times[method].period } else { times[method].call };
    (0..METHODS.len()).min_by_key(cost).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The method of the last of some calls, in which lending and streaming take the given
    /// microseconds in and after the call.
    fn last_choice(
        (tuner, now): &mut (Tuner, Instant),
        calls: usize,
        lend: [u64; 2],
        stream: [u64; 2],
    ) -> Method {
        let call = |_| {
            let method = tuner.choose(0, *now).method;
            let cost = match method {
                Method::Lend => lend,
                Method::Stream => stream,
                Method::Whole => [stream[0] + 1, stream[1]],
            };
            let [inside, after] = cost.map(Duration::from_micros);
            tuner.finish(*now + inside, false);
            *now += inside + after;
            method
        };
        (0..calls).map(call).collect::<Vec<_>>()[calls - 1]
    }

    #[test]
    fn the_choice_follows_the_measurements() {
        let mut state = (Tuner::default(), Instant::now());
        let mut choice = |lend, stream| last_choice(&mut state, CALLS_PER_CYCLE, lend, stream);
        assert_eq!(choice([100, 50], [200, 50]), Method::Lend);
        assert_eq!(choice([100, 500], [200, 50]), Method::Stream, "the cost after the call counts");
        assert_eq!(choice([100, 90_000], [200, 80_000]), Method::Lend, "long gaps are noise");
    }

    #[test]
    fn a_neighbour_brings_the_trials_forward() {
        let mut state = (Tuner::default(), Instant::now());
        assert_eq!(last_choice(&mut state, 40, [100, 50], [200, 50]), Method::Lend);
        assert!(!state.0.choose(0, state.1).wants_trials);
        state.0.finish(state.1, true);
        assert_eq!(last_choice(&mut state, 40, [100, 50], [50, 50]), Method::Stream);
    }

    #[test]
    fn a_change_of_speed_brings_the_trials_forward() {
        let mut state = (Tuner::default(), Instant::now());
        assert_eq!(last_choice(&mut state, 40, [100, 50], [200, 50]), Method::Lend);
        assert_eq!(last_choice(&mut state, 40, [600, 50], [300, 50]), Method::Stream);
    }
}
