//! Which positions a plan names more than once. That decides what may run in any order.

use std::ops::Range;

use super::selection::Selection;
use crate::Result;
use crate::error::ensure;

/// The positions of some selections, as runs sorted by their starts.
pub(super) struct Coverage(Vec<Range<usize>>);

impl Coverage {
    /// Checks that there is memory to list so many runs, since running out midway would abort.
    pub(super) fn check_room(runs: usize) -> Result<()> {
        let mut room = Vec::<Range<usize>>::new();
        ensure!(
            std::hint::black_box(&mut room).try_reserve_exact(runs).is_ok(),
            System,
            "the system refused the memory to plan a halo of {runs} separate runs; use more nodes or less data"
        );
        Ok(())
    }

    pub(super) fn of<'a>(selections: impl IntoIterator<Item = &'a Selection>) -> Self {
        let mut runs = Vec::new();
        selections.into_iter().for_each(|selection| selection.for_each_run(|run| runs.push(run)));
        runs.sort_unstable_by_key(|run| run.start);
        Self(runs)
    }

    pub(super) fn has_repeats(&self) -> bool {
        self.0.windows(2).any(|pair| pair[1].start < pair[0].end)
    }

    pub(super) fn meets(&self, other: &Self) -> bool {
        let (mut ours, mut theirs) = (&self.0[..], &other.0[..]);
        while let ([a, our_rest @ ..], [b, their_rest @ ..]) = (ours, theirs) {
            if a.end <= b.start {
                ours = our_rest;
            } else if b.end <= a.start {
                theirs = their_rest;
            } else {
                return true;
            }
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn touching_runs_do_not_overlap_but_nested_ones_do() {
        let nested = Coverage(vec![0..10, 2..3, 20..21]);
        assert!(nested.has_repeats());
        assert!(nested.meets(&Coverage(vec![9..10, 30..31])));
        assert!(!nested.meets(&Coverage(vec![10..20, 21..22])));
        assert!(!Coverage(vec![0..10, 10..11]).has_repeats());
    }
}
