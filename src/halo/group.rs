//! Groups: a peer, and a list of local positions.

use std::ops::Range;

use super::selection::{Grid, Selection};
use crate::Result;
use crate::error::{ensure, error};

/// A peer rank and an ordered list of local positions.
///
/// A plan joins its owned groups for one peer in order, and the peer its halo groups for this
/// rank; the two lists then pair up entry by entry.
///
/// ```
/// use ndhalo::{Group, HaloImpl, Positions};
///
/// /// One column of a 3×4 matrix.
/// struct Column { peer: usize, column: usize }
///
/// impl Group for Column {
///     fn peer(&self) -> usize { self.peer }
///     fn positions(&self, out: &mut Positions) { out.push_box(self.column, &[(3, 4)]) }
/// }
///
/// ndhalo::run(2, |comm| {
///     let peer = 1 - comm.rank();
///     let (owned, ghosts) = (Column { peer, column: 2 }, Column { peer, column: 0 });
///     let mut halo = HaloImpl::from_groups(comm, 12, &[owned], &[ghosts])?;
///     let mut matrix = [comm.rank(); 12];
///     halo.exchange(&mut matrix)?;
///     assert_eq!(matrix[4..6], [peer, comm.rank()]);
///     Ok(())
/// })?;
/// # Ok::<(), ndhalo::Error>(())
/// ```
pub trait Group {
    /// The rank at the other end. It may be this one.
    fn peer(&self) -> usize;

    /// Lists the positions. It is called once, when the plan is built.
    fn positions(&self, out: &mut Positions);
}

/// Shorter regular stretches are cheaper as indices than as pieces of their own.
const SHORTEST_GRID: usize = 32;

/// So are grids of up to this many entries, if their rows are short.
const SMALL_GRID: usize = 128;
const SHORT_ROW: usize = 12;

/// No machine holds this many entries; only a box that repeats its cells could list them.
const MAX_ENTRIES: usize = usize::MAX >> 20;

/// Collects a [`Group`]'s positions. One that is out of range makes building the plan fail.
pub struct Positions {
    selection: Selection,
    buffer_len: usize,
    outcome: Result<()>,
}

impl Positions {
    pub(super) fn within(buffer_len: usize) -> Self {
        Self { selection: Selection::default(), buffer_len, outcome: Ok(()) }
    }

    /// Adds consecutive positions.
    pub fn push_run(&mut self, run: Range<usize>) {
        if run.start > run.end && self.outcome.is_ok() {
            self.outcome =
                Err(error!(InvalidArgument, "the run {run:?} goes backwards; swap its ends"));
        }
        self.push_box(run.start, &[(run.len(), 1)]);
    }

    /// Adds any positions. They may repeat.
    pub fn push_indices(&mut self, mut indices: &[usize]) {
        let highest = indices.iter().max().map_or(Ok(()), |&index| self.check(index as i128));
        if !self.accept(highest) {
            return;
        }
        while let [first, second, ..] = *indices {
            let step = second.wrapping_sub(first);
            let steps =
                indices.windows(2).take_while(|pair| pair[1].wrapping_sub(pair[0]) == step).count();
            if steps + 1 >= SHORTEST_GRID {
                self.push_box(first, &[(steps + 1, step as isize)]);
                indices = &indices[steps + 1..];
            } else {
                indices[..steps].iter().for_each(|&index| self.selection.push_index(index));
                indices = &indices[steps..];
            }
        }
        indices.iter().for_each(|&index| self.selection.push_index(index));
    }

    /// Adds a strided box that begins at `start`. `axes` gives each axis's count and stride, the
    /// slowest first. A stride may be negative or zero.
    pub fn push_box(&mut self, start: usize, axes: &[(usize, isize)]) {
        if axes.iter().any(|&(count, _)| count == 0) || !self.accept(self.check_box(start, axes)) {
            return;
        }
        let mut merged: Vec<(usize, isize)> = Vec::new();
        for &(count, stride) in axes.iter().filter(|axis| axis.0 > 1) {
            match merged.last_mut() {
                Some(outer) if Some(outer.1) == stride.checked_mul(count as isize) => {
                    *outer = (outer.0 * count, stride);
                }
                _ => merged.push((count, stride)),
            }
        }
        let width = merged.pop_if(|axis| axis.1 == 1).map_or(1, |axis| axis.0);
        self.push_rows(start, &merged, width);
    }

    fn push_rows(&mut self, start: usize, axes: &[(usize, isize)], width: usize) {
        let [(planes, plane_stride), (rows, row_stride)] = match *axes {
            [] => [(1, 0), (1, 0)],
            [rows] => [(1, 0), rows],
            [planes, rows] => [planes, rows],
            [(count, stride), ..] => {
                for step in 0..count as isize {
                    self.push_rows(start.wrapping_add_signed(step * stride), &axes[1..], width);
                }
                return;
            }
        };
        let grid = Grid { start, width, rows, row_stride, planes, plane_stride };
        let is_small = grid.entries() <= SMALL_GRID && width <= SHORT_ROW;
        if grid.entries() >= SHORTEST_GRID && !is_small {
            self.selection.push_grid(grid);
        } else {
            grid.runs().flatten().for_each(|index| self.selection.push_index(index));
        }
    }

    fn check_box(&self, start: usize, axes: &[(usize, isize)]) -> Result<()> {
        let entries = axes.iter().fold(1, |entries: usize, axis| entries.saturating_mul(axis.0));
        ensure!(
            entries.saturating_add(self.selection.entries()) <= MAX_ENTRIES,
            InvalidArgument,
            "it lists more than {MAX_ENTRIES} positions; check its sizes for overflow"
        );
        let reaches = axes.iter().map(|&(count, stride)| (count - 1) as i128 * stride as i128);
        self.check(start as i128 + reaches.clone().filter(|&reach| reach < 0).sum::<i128>())?;
        self.check(start as i128 + reaches.filter(|&reach| reach > 0).sum::<i128>())
    }

    fn check(&self, position: i128) -> Result<()> {
        let len = self.buffer_len;
        ensure!(
            (0..len as i128).contains(&position),
            InvalidArgument,
            "index {position} is outside the {len} local entries; use indices below `len`"
        );
        Ok(())
    }

    /// Keeps the first error, and tells whether there has been none.
    fn accept(&mut self, outcome: Result<()>) -> bool {
        if self.outcome.is_ok() {
            self.outcome = outcome;
        }
        self.outcome.is_ok()
    }

    pub(super) fn finish(self, buffer_len: usize) -> Result<Selection> {
        // A group could have swapped this collector for another plan's.
        ensure!(
            self.buffer_len == buffer_len,
            InvalidArgument,
            "the positions belong to another plan; list them in `out`"
        );
        self.outcome.map(|()| self.selection.finished())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn enumerate(start: isize, axes: &[(usize, isize)]) -> Vec<usize> {
        match axes.split_first() {
            None => vec![start as usize],
            Some((&(count, stride), inner)) => (0..count as isize)
                .flat_map(|step| enumerate(start + step * stride, inner))
                .collect(),
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_range_of_a_compiled_selection_lists_the_same_positions(
            boxes in prop::collection::vec(
                (prop::collection::vec((0..7usize, prop_oneof![Just(1isize), -9..40isize]), 0..5), any::<bool>()),
                0..5,
            ),
            cuts in any::<[prop::sample::Index; 2]>(),
        ) {
            let (mut positions, mut expected) = (Positions::within(2000), Vec::new());
            for (axes, as_indices) in boxes {
                let listed = enumerate(500, &axes);
                if as_indices { positions.push_indices(&listed) } else { positions.push_box(500, &axes) }
                expected.extend(listed);
            }
            let selection = positions.finish(2000).unwrap();
            let [a, b] = cuts.map(|cut| cut.index(expected.len() + 1));
            for range in [0..expected.len(), a.min(b)..a.max(b)] {
                prop_assert_eq!(selection.positions(range.clone()), &expected[range]);
            }
        }
    }

    #[test]
    fn indices_past_32_bits_survive() {
        let indices = [5, (1 << 32) + 7, 3, (3 << 32) + 1, (3 << 32) + 9];
        let mut positions = Positions::within(4 << 32);
        positions.push_indices(&indices);
        assert_eq!(positions.finish(4 << 32).unwrap().positions(0..5), indices);
    }

    #[test]
    fn a_box_is_checked_at_both_ends() {
        for (start, axes) in [(3, [(5, -1)]), (6, [(5, 1)]), (0, [(usize::MAX, 0)])] {
            let mut positions = Positions::within(10);
            positions.push_box(start, &axes);
            assert!(positions.finish(10).is_err(), "{start} {axes:?}");
        }
    }
}
