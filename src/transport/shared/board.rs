//! Memory on which each rank of a node pins a short note in every round, and reads all the others'.
//!
//! A member has two places, and uses them in turn. It writes its note, and then the round's number
//! in front of it (release); a round is full once every member's number is seen (acquire). A place
//! is written again two rounds later, which a member reaches only when the round between is full:
//! and every member pins that note after it has finished reading the last. So no note is
//! overwritten early, pinning never waits, and nothing needs an acknowledgement.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::sync::atomic::{AtomicU64, Ordering};

use bytemuck::{Pod, Zeroable};
use memmap2::{MmapOptions, MmapRaw};

use super::linux;

/// Whole pairs of cache lines, so that no two places share one.
const PLACE: usize = 256;

/// What the other members need to open a board, while its maker holds the file.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct BoardId {
    process: u32,
    descriptor: u32,
    nonce: u64,
}

/// One member's view. The memory goes when the last is dropped.
pub(crate) struct Board {
    map: MmapRaw,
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

    pub(crate) fn create(members: usize) -> io::Result<(File, BoardId)> {
        let process = std::process::id();
        let nonce = RandomState::new().hash_one(process);
        let (file, descriptor) = linux::create(nonce)?;
        linux::reserve(&file, 0, (2 * PLACE * members) as u64)?;
        Ok((file, BoardId { process, descriptor, nonce }))
    }

    /// Each of the `members` for which the board was made opens it once, with its own `rank`.
    pub(crate) fn open(id: BoardId, rank: usize, members: usize) -> io::Result<Self> {
        let file = linux::open(id.process, id.descriptor, id.nonce)?;
        let map = MmapOptions::new().populate().map_raw(&file)?;
        assert!(rank < members && map.len() == 2 * PLACE * members, "a board fits its members");
        Ok(Self { map, rank, members, round: 0, seen: members })
    }

    pub(crate) fn members(&self) -> usize {
        self.members
    }

    /// A member's number and note in this round.
    #[inline]
    fn place(&self, rank: usize) -> (&AtomicU64, *mut u8) {
        assert!(rank < self.members, "a place is a member's");
        // SAFETY: the place is in the map, and its first word is only ever accessed atomically.
        unsafe {
            let start = self.map.as_mut_ptr().add((2 * rank + self.round as usize % 2) * PLACE);
            (AtomicU64::from_ptr(start.cast()), start.add(size_of::<u64>()))
        }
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
