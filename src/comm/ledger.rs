//! Tells a wait that can never end from one that is only slow.
//!
//! A rank that has waited a while tells its peer what it is waiting for. Only the peer knows
//! whether it has sent that, or ever will, so the peer judges. No timeout is involved, and a job
//! that never stalls sends nothing.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use super::post::LETTER_TAG;
use crate::error::{ensure, error};
use crate::{Error, Result};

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

    /// Stalled in a collective of the whole job, which no rank that waits for us can join.
    Blocked,
    Left,
}

/// Dropped plans are remembered for at least this many later ones. Building each is collective,
/// so nobody is still waiting for a message that was sent before them all.
const PLANS_PER_SWEEP: u64 = 256;

#[derive(Default)]
pub(super) struct Ledger {
    pub letters_sent: HashMap<usize, u64>,
    pub letters_received: HashMap<usize, u64>,
    /// The count that each waiting rank needs a channel to reach.
    waiting: HashMap<(usize, Channel), u64>,
    plans: HashMap<Channel, Entry>,
    tags_in_use: HashSet<u32>,
    registered: u64,
    next_tag: u32,
}

struct Entry {
    status: Arc<PlanStatus>,
    tag: u32,
    dropped_at_last_sweep: bool,
}

impl Ledger {
    /// Enters a plan, and gives it a tag to receive on that no other here has.
    pub(super) fn register(
        &mut self,
        plan: Channel,
        max_tag: u32,
    ) -> Result<(Arc<PlanStatus>, u32)> {
        if self.registered.is_multiple_of(PLANS_PER_SWEEP) {
            self.plans.retain(|_, entry| {
                let is_dropped = Arc::strong_count(&entry.status) == 1;
                !std::mem::replace(&mut entry.dropped_at_last_sweep, is_dropped)
            });
            self.tags_in_use = self.plans.values().map(|entry| entry.tag).collect();
        }
        ensure!(
            self.tags_in_use.len() < max_tag as usize,
            Transport,
            "all {max_tag} of the transport's tags are in use; drop some plans"
        );
        self.registered += 1;
        let tag = loop {
            self.next_tag = LETTER_TAG + 1 + self.next_tag % max_tag;
            if self.tags_in_use.insert(self.next_tag) {
                break self.next_tag;
            }
        };
        let status = Arc::<PlanStatus>::default();
        self.plans
            .insert(plan, Entry { status: status.clone(), tag, dropped_at_last_sweep: false });
        Ok((status, tag))
    }

    pub(super) fn note_waiting(&mut self, rank: usize, channel: Channel, count: u64) {
        self.waiting.insert((rank, channel), count);
    }

    /// Forgets the waits that are served, and returns the error for one that never will be.
    pub(super) fn judge(&mut self, activity: Activity) -> Option<Error> {
        let mut verdict = None;
        self.waiting.retain(|&(rank, channel), &mut count| {
            let plan = self.plans.get(&channel).map(|entry| &entry.status);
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
