//! Memory on which each rank of a node pins a short note in every round, and reads all the others'.
//!
//! A member has two places, and uses them in turn. It writes its note, and then the round's number
//! in front of it (release); a round is full once every member's number is seen (acquire). A place
//! is written again two rounds later, which a member reaches only when the round between is full:
//! and every member pins that note after it has finished reading the last. So no note is
//! overwritten early, pinning never waits, and nothing needs an acknowledgement.

use std::sync::atomic::{AtomicU64, Ordering};

use super::Commons;

/// Whole pairs of cache lines, so that no two places share one.
const PLACE: usize = 256;

/// One member's view.
pub(crate) struct Board {
    commons: Commons,
    rank: usize,
    members: usize,
    round: u64,
    /// The members from zero on whose notes of this round have been seen.
    seen: usize,
}

impl Board {
    pub(crate) const NOTE_BYTES: usize = PLACE - size_of::<u64>();

    /// Every member reads every note, which costs more than a tree of messages beyond this.
    pub(crate) const MAX_MEMBERS: usize = 128;

    pub(crate) fn bytes_for(members: usize) -> usize {
        2 * PLACE * members
    }

    /// # Safety
    ///
    /// The commons are new, and all who share them make this call, each with another `rank`.
    pub(crate) unsafe fn new(commons: Commons, rank: usize, members: usize) -> Self {
        Self { commons, rank, members, round: 0, seen: members }
    }

    pub(crate) fn members(&self) -> usize {
        self.members
    }

    /// A member's number and note in this round.
    #[inline]
    fn place(&self, rank: usize) -> (&AtomicU64, *mut u8) {
        let start = (2 * rank + self.round as usize % 2) * PLACE;
        // SAFETY: a place's first word is only ever accessed atomically.
        let number = unsafe { self.commons.word(start) };
        (number, self.commons.at(start + size_of::<u64>(), Self::NOTE_BYTES))
    }

    /// Begins the next round.
    #[inline]
    pub(crate) fn pin(&mut self, note: &[u8]) {
        assert!(self.seen == self.members, "a round begins when the last is full");
        assert!(note.len() <= Self::NOTE_BYTES, "a note fits its place");
        (self.round, self.seen) = (self.round + 1, 0);
        let (number, place) = self.place(self.rank);
        // SAFETY: the note fits, and every member has finished reading this place.
        unsafe { place.copy_from_nonoverlapping(note.as_ptr(), note.len()) };
        number.store(self.round, Ordering::Release);
    }

    #[inline]
    pub(crate) fn is_full(&mut self) -> bool {
        let has_pinned = |rank| self.place(rank).0.load(Ordering::Acquire) == self.round;
        self.seen =
            (self.seen..self.members).find(|&rank| !has_pinned(rank)).unwrap_or(self.members);
        self.seen == self.members
    }

    /// A note of the full round, with whatever earlier ones have left after it.
    #[inline]
    pub(crate) fn note_of(&self, rank: usize) -> &[u8; Self::NOTE_BYTES] {
        assert!(self.seen == self.members && self.round > 0, "notes are read in a full round");
        // SAFETY: it is not written until we have pinned again, which ends this borrow.
        unsafe { &*self.place(rank).1.cast() }
    }
}
