//! Cuts a rank's block into tiles, and deals them out to its threads.

use std::ops::Range;

use itertools::Itertools;

use super::cells::{Cells, count};

/// A rim across the rows is at least this many cells wide where the block allows, for the vectors.
const ROW_RIM: usize = 64;

/// When and where a tile runs. Tiles of one phase and thread run in the order of their numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Turn {
    /// 0 while the ghosts travel, 1 once they are here.
    pub phase: usize,
    pub thread: usize,
}

/// A grid of tiles, numbered in C order.
pub(super) struct Tiling {
    /// For each axis, where its tiles begin, and where the last ends.
    cuts: Vec<Vec<isize>>,
    pub turns: Vec<Turn>,
}

impl Tiling {
    /// Cuts each axis into about `counts` tiles. With `rims`, the cells that near to each end of
    /// each axis get tiles of their own, and the others run while the ghosts travel.
    pub(super) fn new(
        block: &[Range<isize>],
        counts: &[usize],
        rims: Option<&[[usize; 2]]>,
        threads: usize,
    ) -> Self {
        let interior = rims.and_then(|rims| interior(block, rims));
        let cuts = |axis: usize| {
            let (all, inner) = (&block[axis], &interior.as_deref().unwrap_or(block)[axis]);
            let count = counts[axis].min(inner.len()).max(1) as i128;
            let cut = |number| inner.start + (inner.len() as i128 * number / count) as isize;
            [all.start]
                .into_iter()
                .chain((0..=count).map(cut))
                .chain([all.end])
                .dedup()
                .collect_vec()
        };
        let mut tiling = Self { cuts: (0..block.len()).map(cuts).collect(), turns: Vec::new() };

        let tiles = (0..tiling.cuts.iter().map(|cuts| cuts.len() - 1).product())
            .map(|tile| tiling.cells(tile));
        let phase = |cells: &Cells| {
            let is_within = |inner: &Cells| {
                inner.iter().zip(cells).all(|(inner, own)| inner.contains(&own.start))
            };
            usize::from(!interior.as_ref().is_some_and(is_within))
        };
        let tiles = tiles.map(|cells| (phase(&cells), count(&cells) as u128)).collect_vec();
        let (mut totals, mut dealt) = ([0; 2], [0; 2]);
        tiles.iter().for_each(|&(phase, cells)| totals[phase] += cells);
        for (phase, cells) in tiles {
            let thread = ((dealt[phase] + cells / 2) * threads as u128 / totals[phase]) as usize;
            dealt[phase] += cells;
            tiling.turns.push(Turn { phase, thread });
        }
        tiling
    }

    pub(super) fn cells(&self, mut tile: usize) -> Cells {
        let along = |cuts: &Vec<isize>| {
            let number = tile % (cuts.len() - 1);
            tile /= cuts.len() - 1;
            cuts[number]..cuts[number + 1]
        };
        let mut cells = self.cuts.iter().rev().map(along).collect_vec();
        cells.reverse();
        cells
    }

    /// The tiles that hold some of these cells.
    pub(super) fn meeting(&self, cells: &[Range<isize>]) -> impl Iterator<Item = usize> {
        let along = |(cuts, cells): (&Vec<isize>, &Range<isize>)| {
            let first = cuts[1..].partition_point(|&end| end <= cells.start);
            first..cuts[..cuts.len() - 1].partition_point(|&start| start < cells.end)
        };
        self.cuts.iter().zip(cells).map(along).multi_cartesian_product().map(|numbers| {
            numbers
                .iter()
                .zip(&self.cuts)
                .fold(0, |tile, (number, cuts)| tile * (cuts.len() - 1) + number)
        })
    }

    /// All tiles, each after those that finish before it begins.
    pub(super) fn in_order(&self) -> impl Iterator<Item = usize> {
        (0..self.turns.len()).sorted_by_key(|&tile| self.turns[tile].phase)
    }
}

fn interior(block: &[Range<isize>], rims: &[[usize; 2]]) -> Option<Cells> {
    let along = |(axis, (cells, rims)): (usize, (&Range<isize>, &[usize; 2]))| {
        let least = if axis + 1 == block.len() { ROW_RIM.min(cells.len() / 4) } else { 0 };
        let [prev, next] = rims.map(|rim| if rim > 0 { rim.max(least) as isize } else { 0 });
        Some(cells.start + prev..cells.end - next).filter(|inner| !inner.is_empty())
    };
    block.iter().zip(rims).enumerate().map(along).collect()
}
