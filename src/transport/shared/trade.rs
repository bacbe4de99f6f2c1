//! The protocol by which two ranks on one node pass messages through two shared slots.
//!
//! # Trading slots
//!
//! At any time each rank holds one slot, its *outbox*, and watches the other, its *inbox*. A
//! *round* has the same steps on both sides, even for a rank that has nothing to say:
//!
//! 1. Write into the outbox, then [`post`](Trade::post) its flag (release).
//! 2. [`peek`](Trade::peek) at the inbox until its flag shows this round (acquire).
//! 3. Read the inbox, then [`turn`](Trade::turn): the slot just read is the next outbox.
//!
//! A rank writes only the slot that it has just finished reading, so no slot is overwritten
//! early and nothing needs an acknowledgement. A rank is never more than one round ahead of its
//! peer, which is the back-pressure for one-way traffic. Trading is also what makes this fast:
//! reading a slot moves its cache lines to the reader, who then writes them without a miss.
//!
//! Step 1 never waits, and step 2 waits only for the peer's step 1. So beginning a call never
//! blocks, finishing needs only the peer's begin, and no cycle of waits can form.
//!
//! # Calls of several rounds
//!
//! A large message may be streamed in chunks, or lent for the peer to copy in place. Either
//! takes more rounds, and so needs a peer that stays in the call: one that is *flexible*. A rank
//! cannot know that when it begins, so such a post is only an *offer*. A flexible peer takes it.
//! Any other never reads it; the sender sees that in the peer's flag, and posts the whole message
//! over the offer. That is the only time a posted slot is written again.
//!
//! # Growing
//!
//! A rank whose outbox is too small makes a larger one, leaves its address in the old one, and
//! [`relocate`](Trade::relocate)s. The peer [`follow`](Trade::follow)s when it gets there.
//!
//! # Lending
//!
//! Lent memory must not be read once its call has returned, even with an error. So the borrower
//! [`claim`]s a lease before it reads, and a lender that gives up must [`revoke`] the lease, or
//! else wait for the borrower to [`release`] it.

use std::sync::atomic::{AtomicU32, Ordering};

/// An atomic word. The model checker substitutes its own.
pub(crate) trait Word {
    fn load(&self, order: Ordering) -> u32;
    fn store(&self, value: u32, order: Ordering);
    fn compare_exchange(&self, old: u32, new: u32, order: Ordering) -> Result<u32, u32>;
}

macro_rules! impl_word {
    ($atomic:ty) => {
        impl Word for $atomic {
            #[inline(always)]
            fn load(&self, order: Ordering) -> u32 {
                self.load(order)
            }

            #[inline(always)]
            fn store(&self, value: u32, order: Ordering) {
                self.store(value, order);
            }

            fn compare_exchange(&self, old: u32, new: u32, order: Ordering) -> Result<u32, u32> {
                self.compare_exchange(old, new, order, Ordering::Acquire)
            }
        }
    };
}

impl_word!(AtomicU32);
#[cfg(test)]
impl_word!(loom::sync::atomic::AtomicU32);

/// Shared memory with a flag, which is zero when the slot is new.
pub(crate) trait Flagged {
    fn flag(&self) -> &impl Word;
}

/// What a posted slot holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    /// A whole message.
    Whole,
    /// A chunk of a message, which may be empty; more rounds follow.
    Chunk,
    /// The last chunk, which may be empty.
    LastChunk,
    /// The addresses of lent memory; one more round follows, to give it back.
    Lent,
    /// The address of the slot that replaces this one.
    Relocated,
    /// Nothing: there was no room, and the transport carries the message.
    Diverted,
}

impl Stage {
    const ALL: [Self; 6] =
        [Self::Whole, Self::Chunk, Self::LastChunk, Self::Lent, Self::Relocated, Self::Diverted];

    /// Whether the sender needs another round.
    #[inline]
    pub(crate) fn continues(self) -> bool {
        matches!(self, Self::Chunk | Self::Lent)
    }
}

/// What a flag says about the round.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Post {
    pub stage: Stage,
    /// Whether the sender would take an offer.
    pub flexible: bool,
}

const FLEXIBLE: u32 = 1 << 3;

/// Rounds count in the flag's upper bits. They may wrap: a stale flag is from the last round.
const ROUND: u32 = 1 << 4;

/// One rank's side of a pair of slots.
pub(crate) struct Trade<S> {
    outbox: S,
    inbox: S,
    round: u32,
}

impl<S: Flagged> Trade<S> {
    /// The peer passes the same two slots the other way round.
    pub(crate) fn new(outbox: S, inbox: S) -> Self {
        Self { outbox, inbox, round: ROUND }
    }

    /// Ours to write until it is posted, and again if the peer's flag declines our offer.
    #[inline(always)]
    pub(crate) fn outbox(&self) -> &S {
        &self.outbox
    }

    /// Ours to read once `peek` has shown a post, unless that is an offer that we decline.
    #[inline(always)]
    pub(crate) fn inbox(&self) -> &S {
        &self.inbox
    }

    #[inline(always)]
    pub(crate) fn post(&self, Post { stage, flexible }: Post) {
        let flag = self.round | if flexible { FLEXIBLE } else { 0 } | stage as u32;
        self.outbox.flag().store(flag, Ordering::Release);
    }

    #[inline(always)]
    pub(crate) fn peek(&self) -> Option<Post> {
        let flag = self.inbox.flag().load(Ordering::Acquire);
        if (flag ^ self.round) >= ROUND {
            return None;
        }
        let stage = *Stage::ALL.get((flag % FLEXIBLE) as usize)?;
        Some(Post { stage, flexible: flag & FLEXIBLE != 0 })
    }

    /// Ends the round, once we have posted and have read the inbox.
    #[inline(always)]
    pub(crate) fn turn(&mut self) {
        std::mem::swap(&mut self.outbox, &mut self.inbox);
        // Round zero is skipped, because it is what a new slot shows.
        self.round = self.round.checked_add(ROUND).unwrap_or(ROUND);
    }

    /// Replaces the outbox, into which the caller has written where `larger` is.
    pub(crate) fn relocate(&mut self, larger: S) {
        self.post(Post { stage: Stage::Relocated, flexible: false });
        self.outbox = larger;
    }

    /// Replaces a relocated inbox.
    pub(crate) fn follow(&mut self, larger: S) {
        self.inbox = larger;
    }
}

const OFFERED: u32 = 1;
const CLAIMED: u32 = 2;
const ENDED: u32 = 3;

/// Opens a lease. The post that follows publishes it.
pub(crate) fn offer(lease: &impl Word) {
    lease.store(OFFERED, Ordering::Relaxed);
}

/// Whether the borrower may read. If so, it must `release`.
pub(crate) fn claim(lease: &impl Word) -> bool {
    lease.compare_exchange(OFFERED, CLAIMED, Ordering::Acquire).is_ok()
}

pub(crate) fn release(lease: &impl Word) {
    lease.store(ENDED, Ordering::Release);
}

/// Whether the lender has its memory back. If not, the borrower is reading it; try again.
pub(crate) fn revoke(lease: &impl Word) -> bool {
    lease.compare_exchange(OFFERED, ENDED, Ordering::Acquire) != Err(CLAIMED)
}

#[cfg(test)]
mod model;
