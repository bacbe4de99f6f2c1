//! Tells a wait that can never end from one that is only slow.
//!
//! A rank that has waited a while tells its peer what it is waiting for. Only the peer knows
//! whether it has sent that, or ever will, so the peer judges. No timeout is involved, and a job
//! that never stalls sends nothing.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use crate::Error;
use crate::error::error;

/// A stream of things that one rank sends to another, which both count.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Channel(pub u64);

impl Channel {
    /// Every other channel is a plan's, by its id.
    pub(super) const LETTERS: Self = Self(0);
}

/// A plan's progress. The ledger sees that the plan is gone when it holds the last reference.
#[derive(Default)]
pub(crate) struct PlanStatus {
    pub calls_begun: AtomicU64,
    /// The latest call that was refused for its arguments, by its number.
    pub refused: Mutex<Option<(u64, Error)>>,
}

/// How far this rank is from sending anything more.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Activity {
    Running,
    Stalled,
    Left,
}

/// Dropped plans are remembered for at least this many later ones. Building each is collective,
/// so nobody is still waiting for a message that was sent before them all.
const PLANS_PER_SWEEP: usize = 256;

#[derive(Default)]
pub(super) struct Ledger {
    pub letters_sent: HashMap<usize, u64>,
    pub letters_received: HashMap<usize, u64>,
    /// The count that each waiting rank needs a channel to reach.
    waiting: HashMap<(usize, Channel), u64>,
    /// Each with whether it was already dropped at the last sweep.
    plans: HashMap<Channel, (Arc<PlanStatus>, bool)>,
    registered: usize,
}

impl Ledger {
    pub(super) fn register(&mut self, plan: Channel) -> Arc<PlanStatus> {
        self.registered += 1;
        if self.registered.is_multiple_of(PLANS_PER_SWEEP) {
            self.plans.retain(|_, (status, was_dropped)| {
                !std::mem::replace(was_dropped, Arc::strong_count(status) == 1)
            });
        }
        self.plans.entry(plan).or_default().0.clone()
    }

    pub(super) fn note_waiting(&mut self, rank: usize, channel: Channel, count: u64) {
        self.waiting.insert((rank, channel), count);
    }

    /// Forgets the waits that are served, and returns the error for one that never will be.
    pub(super) fn judge(&mut self, activity: Activity) -> Option<Error> {
        let mut verdict = None;
        self.waiting.retain(|&(rank, channel), &mut count| {
            let plan = self.plans.get(&channel).map(|(status, _)| status);
            let sent = match plan {
                Some(status) => status.calls_begun.load(Ordering::Relaxed),
                None if channel == Channel::LETTERS => *self.letters_sent.get(&rank).unwrap_or(&0),
                None => 0,
            };
            if sent < count && verdict.is_none() {
                verdict = hopeless(rank, channel, count, plan, activity);
            }
            sent < count
        });
        verdict
    }
}

fn hopeless(
    rank: usize,
    channel: Channel,
    count: u64,
    plan: Option<&Arc<PlanStatus>>,
    activity: Activity,
) -> Option<Error> {
    let dropped = plan.is_some_and(|status| Arc::strong_count(status) == 1);
    let refused = plan.and_then(|status| status.refused.lock().clone());
    if let Some((call, refusal)) = refused
        && call == count
        && (dropped || activity != Activity::Running)
    {
        return Some(refusal);
    }
    let what = if channel == Channel::LETTERS { "a message" } else { "a halo call" };
    let deed = match activity {
        Activity::Left => "returned",
        _ if dropped => "dropped its plan",
        _ => return None,
    };
    Some(error!(
        RankLeft,
        "{deed} while rank {rank} still waits for {what} from it; make the same calls on every rank"
    ))
}
