//! A send never waits for its receive, so a sender that runs ahead fills the receiver's memory. That
//! must not happen without a word.

use super::PostOffice;
use crate::comm::letter::Letter;

const FIRST_WARNING: usize = 256 << 20;

/// Fewer are long messages, not a pile.
const FEWEST_LETTERS: usize = 64;

pub(super) struct Pile {
    /// The most bytes that the held letters can have. Those taken are subtracted only at a count.
    at_most: usize,
    /// When to count them, and when to warn.
    count_at: usize,
    warn_at: usize,
}

impl Default for Pile {
    fn default() -> Self {
        Self { at_most: 0, count_at: FIRST_WARNING, warn_at: FIRST_WARNING }
    }
}

fn weight(letter: &Letter<'_>) -> usize {
    size_of_val(letter) + letter.bytes()
}

impl Pile {
    #[inline]
    pub(super) fn note(&mut self, letter: &Letter<'_>) {
        self.at_most += weight(letter);
    }
}

impl PostOffice {
    /// The bytes of the held letters, if they have grown enough for a warning.
    #[inline]
    pub fn has_piled_up(&mut self) -> Option<usize> {
        let pile = &mut self.pile;
        if pile.at_most < pile.count_at {
            return None;
        }
        let bytes = self.held.iter().map(weight).sum();
        let warns = bytes >= pile.warn_at && self.held.len() >= FEWEST_LETTERS;
        if warns {
            pile.warn_at = 4 * bytes;
        }
        (pile.at_most, pile.count_at) = (bytes, pile.warn_at.max(bytes + bytes / 8));
        warns.then_some(bytes)
    }
}
