//! Tells a wait that can never end from one that is only slow.
//!
//! A rank that has waited a while tells its peer what it is waiting for. Only the peer knows
//! whether it has made that call on a plan, or ever will, so the peer judges. For a message it is
//! enough to hear that the peer is gone. No timeout is involved, and a job that never stalls sends
//! nothing.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use super::letter::BODY_TAG;
use super::stall::Answer;
use crate::error::{ensure, error};
use crate::{Error, Result};

/// A plan's calls, which its ranks all count. It has the plan's id.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Channel(pub u64);

/// A plan's progress. The ledger sees that the plan is gone when it holds the last reference.
#[derive(Default)]
pub(crate) struct PlanStatus {
    pub calls_begun: AtomicU64,
    /// The index by which observers know the latest call.
    pub operation: AtomicU64,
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
    /// The ranks that we have asked to say when they are gone, and those that have said so.
    pub watched: HashSet<usize>,
    pub gone: HashSet<usize>,
    /// The ranks that have asked that of us.
    pub watchers: Vec<usize>,
    /// The ranks that ask what we are waiting for, and what those that we asked have answered.
    pub enquirers: BTreeSet<usize>,
    pub answers: HashMap<usize, Answer>,
    /// Whether another rank prints a fatal error.
    pub is_silenced: bool,
    /// The count that each waiting rank needs a channel to reach.
    waiting: HashMap<(usize, Channel), u64>,
    plans: HashMap<Channel, Entry>,
    tags_in_use: HashSet<u32>,
    registered: u64,
    pub next_tag: u32,
}

struct Entry {
    status: Arc<PlanStatus>,
    tag: u32,
    dropped_at_last_sweep: bool,
    is_cached: bool,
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
        let tags = max_tag - BODY_TAG;
        ensure!(
            self.tags_in_use.len() < tags as usize,
            Transport,
            "all {max_tag} of the transport's tags are in use; drop some plans"
        );
        self.registered += 1;
        let tag = loop {
            self.next_tag = 1 + self.next_tag % tags;
            if self.tags_in_use.insert(BODY_TAG + self.next_tag) {
                break BODY_TAG + self.next_tag;
            }
        };
        let status = Arc::<PlanStatus>::default();
        self.plans.insert(
            plan,
            Entry { status: status.clone(), tag, dropped_at_last_sweep: false, is_cached: false },
        );
        Ok((status, tag))
    }

    /// Whether a plan lives, other than a cache's, whose tag was given out after `next_tag` was so.
    pub(super) fn has_plans_since(&self, next_tag: u32) -> bool {
        let is_in_use = |entry: &&Entry| !entry.is_cached && Arc::strong_count(&entry.status) > 1;
        self.plans.values().filter(is_in_use).any(|entry| entry.tag - BODY_TAG > next_tag)
    }

    pub(super) fn note_cached_since(&mut self, next_tag: u32) {
        let since = self.plans.values_mut().filter(|entry| entry.tag - BODY_TAG > next_tag);
        since.for_each(|entry| entry.is_cached = true);
    }

    pub(super) fn note_waiting(&mut self, rank: usize, channel: Channel, count: u64) {
        self.waiting.insert((rank, channel), count);
    }

    /// Forgets the waits that are served, and returns the error for one that never will be.
    pub(super) fn judge(&mut self, activity: Activity) -> Option<Error> {
        let mut verdict = None;
        self.waiting.retain(|&(rank, channel), &mut count| {
            let plan = self.plans.get(&channel).map(|entry| &entry.status);
            let sent = plan.map_or(0, |status| status.calls_begun.load(Ordering::Relaxed));
            if sent < count && verdict.is_none() {
                verdict = hopeless(rank, count, plan, activity);
            }
            sent < count
        });
        verdict
    }
}

fn hopeless(
    rank: usize,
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
    let deed = match activity {
        Activity::Left => "returned",
        _ if dropped => "dropped its plan",
        _ => return None,
    };
    Some(error!(
        RankLeft,
        "{deed} while rank {rank} still waits for a halo call from it; make the same calls on every rank"
    ))
}
