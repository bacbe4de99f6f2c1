//! What recovery needs of a runtime, so that a spare can repeat a rank's messages bit for bit.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

pub(crate) use super::letter::{BODY_TAG, LETTER_TAG};
use super::letter::{HAS_BODY, Heading, Notice, Postscript, RECEIPT_ON_ARRIVAL, RECEIPT_ON_MATCH};
use super::{Awaited, Runtime, Transfer, Waiter};
use crate::error::error;
use crate::{Result, signature};

/// Keeps the log of a rank that can be replaced.
pub(crate) trait Keeper: Send + Sync {
    /// Called at each look of a wait that has stalled. An error fails the job.
    fn note_stall(&self) -> Result<()>;

    /// The rank does something that a replay would not repeat.
    fn note_unrepeatable(&self);
}

#[derive(Default)]
pub(super) struct Replay {
    pub keeper: OnceLock<Arc<dyn Keeper>>,
    era: AtomicU64,
    in_loop: AtomicBool,
}

/// The ids and the tags that a rank has given out.
#[derive(Clone, Copy, Default)]
pub(crate) struct Counters {
    pub ids: u64,
    pub tags: u32,
}

/// What a transport is sending on [`LETTER_TAG`], with where its ticket lies.
pub(crate) enum Mail {
    Notice,
    Receipt {
        ticket: Range<usize>,
    },
    /// The letters of one `channel` go in the same order in every run.
    Letter {
        channel: u64,
        has_body: bool,
        wants_receipt: bool,
        ticket: Option<Range<usize>>,
    },
}

impl Mail {
    pub(crate) fn of(letter: &[u8]) -> Self {
        let heading: Heading = bytemuck::pod_read_unaligned(&letter[..size_of::<Heading>()]);
        let ticket_after = |bytes: usize| {
            size_of::<Heading>() + bytes..size_of::<Heading>() + bytes + size_of::<u64>()
        };
        let in_postscript = usize::from(heading.inline) + std::mem::offset_of!(Postscript, ticket);
        match heading.label.notice() {
            Some(Notice::Receipt) => Self::Receipt { ticket: ticket_after(0) },
            Some(_) => Self::Notice,
            None => Self::Letter {
                channel: signature::mix(
                    signature::mix(0, heading.context),
                    bytemuck::cast(heading.label),
                ),
                has_body: heading.flags & HAS_BODY != 0,
                wants_receipt: heading.flags & (RECEIPT_ON_ARRIVAL | RECEIPT_ON_MATCH) != 0,
                ticket: (heading.flags != 0).then(|| ticket_after(in_postscript)),
            },
        }
    }
}

impl Runtime {
    pub(crate) fn keep_with(&self, keeper: Arc<dyn Keeper>) {
        self.replay.keeper.get_or_init(|| keeper);
    }

    /// Zero, but for a job with spares, where it rises at each checkpoint. What a call sends must not
    /// depend on the calls of an earlier era.
    #[inline]
    pub(crate) fn era(&self) -> u64 {
        self.replay.era.load(Ordering::Relaxed)
    }

    pub(crate) fn counters(&self) -> Counters {
        Counters {
            ids: self.ids_proposed.load(Ordering::Relaxed),
            tags: self.ledger.lock().next_tag,
        }
    }

    /// Nothing may be in flight.
    pub(crate) fn begin_era(&self, era: u64, counters: Counters) {
        self.replay.era.store(era, Ordering::Relaxed);
        self.ids_proposed.store(counters.ids, Ordering::Relaxed);
        self.ledger.lock().next_tag = counters.tags;
        self.post.lock().balance = 0;
        self.seats.lock().iter().chain([&self.world]).for_each(|seat| seat.restart_rounds());
    }

    /// Over all ranks it adds up to zero unless a letter is unreceived, or a request under way.
    pub(crate) fn unfinished(&self) -> i64 {
        let requests = self.seats.lock().iter().filter(|seat| seat.is_busy()).count();
        let post = self.post.lock();
        post.balance + (requests + post.held().count() + post.pending().count()) as i64
    }

    /// Whether a plan lives that was built after the counters had these values, other than a cache's.
    pub(crate) fn has_plans_since(&self, counters: Counters) -> bool {
        self.ledger.lock().has_plans_since(counters.tags)
    }

    /// Declares that the plans built since then are built anew in each era.
    pub(crate) fn note_cached_since(&self, counters: Counters) {
        if self.era() > 0 {
            self.ledger.lock().note_cached_since(counters.tags);
        }
    }

    /// Gives the earlier value.
    pub(crate) fn set_in_loop(&self, in_loop: bool) -> bool {
        self.replay.in_loop.swap(in_loop, Ordering::Relaxed)
    }

    /// Refuses a `call` whose result depends on timing, inside a resilient loop.
    #[inline]
    pub(super) fn allow_timing(&self, call: &str) -> Result<()> {
        if self.replay.in_loop.load(Ordering::Relaxed) {
            return Err(self.refuse_timing(call));
        }
        self.note_unrepeatable();
        Ok(())
    }

    #[cold]
    fn refuse_timing(&self, call: &str) -> crate::Error {
        let remedy = "name the source and the tag, and wait for requests in a fixed order";
        error!(
            CallOrder,
            "{call} depends on timing, so a resilient loop could not replay it; {remedy}"
        )
        .on_rank(self.rank())
    }

    #[inline]
    pub(crate) fn note_unrepeatable(&self) {
        self.replay.keeper.get().inspect(|keeper| keeper.note_unrepeatable());
    }

    /// Leaves, and waits until all ranks have, or the job has failed.
    pub(crate) fn linger(&self) -> Result<()> {
        self.check()?;
        self.stop();
        let mut waiter = Waiter::after_leaving(self);
        while self.world.poll_leave(false, false)?.is_none() {
            waiter.idle(&Awaited::leavers);
            self.failure().cloned().map_or(Ok(()), Err)?;
        }
        Ok(())
    }

    /// Ends a runtime whose transport touches lent memory only when it is tested.
    pub(crate) fn abandon(&self) {
        self.stop();
        let mut post = self.post.lock();
        self.closed.store(true, Ordering::Release);
        post.clear();
        drop(post);
        self.orphans.lock().drain(..).for_each(Transfer::discard);
    }
}
