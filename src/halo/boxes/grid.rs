//! Process grids: how many blocks each axis has, and which rank holds which block.

use std::cmp::Reverse;
use std::ops::Range;

use itertools::Itertools;

use super::partition::Partition;

/// Only this many of the longest axes are cut, which bounds the search.
const MAX_CUT_AXES: usize = 6;

/// How ranks are spread over nodes that all hold equally many.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Nodes {
    pub ranks_each: usize,
    /// Whether consecutive ranks go to consecutive nodes, instead of filling one first.
    pub round_robin: bool,
}

impl Nodes {
    /// Ranks in the row-major order of their blocks.
    pub(super) const IGNORED: Self = Self { ranks_each: 1, round_robin: false };
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct ProcessGrid {
    pub axes: Vec<Partition>,
    /// The blocks that one node holds along each axis.
    tile: Vec<usize>,
    round_robin: bool,
}

impl ProcessGrid {
    pub(super) fn row_major(axes: Vec<Partition>) -> Self {
        Self { tile: vec![1; axes.len()], axes, round_robin: false }
    }

    /// The grid that leaves the fewest ranks empty and then cuts the least surface, tiled so that
    /// the least of it lies between nodes. Axes that are not `wanted` are cut only to fill ranks.
    pub(super) fn chosen(shape: &[usize], wanted: &[bool], ranks: usize, nodes: Nodes) -> Self {
        let mut limits = vec![1; shape.len()];
        let longest = (0..shape.len()).sorted_by_key(|&axis| (!wanted[axis], Reverse(shape[axis])));
        longest.take(MAX_CUT_AXES).for_each(|axis| limits[axis] = ranks);
        let counts = best_factors(ranks, &limits, |counts| {
            let occupied: usize =
                counts.iter().zip(shape).map(|(&count, &len)| count.min(len)).product();
            let unwanted: usize =
                counts.iter().zip(wanted).filter(|axis| !axis.1).map(|axis| axis.0).product();
            (Reverse(occupied), unwanted, surface(shape, counts.iter().copied()))
        });
        let between_nodes = |tile: &[usize]| {
            surface(shape, counts.iter().zip(tile).map(|(count, tile)| count / tile))
        };
        // Among equals, a node takes consecutive blocks in row-major order.
        let tile =
            best_factors(nodes.ranks_each, &counts, |tile| (between_nodes(tile), tile.to_vec()));
        let axes =
            shape.iter().zip(&counts).map(|(&len, &count)| Partition::even(len, count)).collect();
        Self { axes, tile, round_robin: nodes.round_robin }
    }

    pub(super) fn shape(&self) -> Vec<usize> {
        self.axes.iter().map(Partition::len).collect()
    }

    pub(super) fn counts(&self) -> Vec<usize> {
        self.axes.iter().map(Partition::blocks).collect()
    }

    /// The number of nodes, and of ranks on each.
    fn levels(&self) -> (usize, usize) {
        let each: usize = self.tile.iter().product();
        (self.axes.iter().map(Partition::blocks).product::<usize>() / each, each)
    }

    pub(super) fn rank_at(&self, blocks: &[usize]) -> usize {
        let (mut node, mut place) = (0, 0);
        for ((axis, tile), block) in self.axes.iter().zip(&self.tile).zip(blocks) {
            node = node * (axis.blocks() / tile) + block / tile;
            place = place * tile + block % tile;
        }
        let (nodes, each) = self.levels();
        if self.round_robin { place * nodes + node } else { node * each + place }
    }

    pub(super) fn cells_of(&self, rank: usize) -> Vec<Range<usize>> {
        let (nodes, each) = self.levels();
        let (mut node, mut place) = if self.round_robin {
            (rank % nodes, rank / nodes)
        } else {
            (rank / each, rank % each)
        };
        let mut cells = vec![0..0; self.axes.len()];
        for ((axis, tile), cells) in self.axes.iter().zip(&self.tile).zip(&mut cells).rev() {
            let tiles = axis.blocks() / tile;
            *cells = axis.block(node % tiles * tile + place % tile);
            (node, place) = (node / tiles, place / tile);
        }
        cells
    }

    /// The ranks that hold any of `cells`.
    pub(super) fn owners(&self, cells: &[Range<usize>]) -> impl Iterator<Item = usize> {
        let blocks = self.axes.iter().zip(cells).map(|(axis, cells)| axis.owners(cells.clone()));
        blocks.multi_cartesian_product().map(|blocks| self.rank_at(&blocks))
    }
}

/// The cells on all the cuts of a grid with these counts.
fn surface(shape: &[usize], counts: impl Iterator<Item = usize>) -> u128 {
    let cells: u128 = shape.iter().map(|&len| len.max(1) as u128).product();
    shape
        .iter()
        .zip(counts)
        .map(|(&len, count)| cells / len.max(1) as u128 * (count as u128 - 1))
        .sum()
}

/// The cheapest way to write `product` with one factor an axis, each dividing its limit. Among
/// equals, earlier axes get the larger factors: their faces are the more contiguous.
fn best_factors<Cost: Ord>(
    product: usize,
    limits: &[usize],
    cost: impl Fn(&[usize]) -> Cost,
) -> Vec<usize> {
    fn search(
        rest: usize,
        limits: &[usize],
        divisors: &[usize],
        factors: &mut Vec<usize>,
        visit: &mut dyn FnMut(&[usize]),
    ) {
        let Some((limit, later)) = limits.split_first() else {
            return if rest == 1 {
                visit(factors)
            };
        };
        for &factor in divisors
            .iter()
            .filter(|&&factor| rest.is_multiple_of(factor) && limit.is_multiple_of(factor))
        {
            factors.push(factor);
            search(rest / factor, later, divisors, factors, visit);
            factors.pop();
        }
    }

    let small = (1..=product.isqrt()).filter(|&factor| product.is_multiple_of(factor));
    let divisors: Vec<_> =
        small.flat_map(|factor| [factor, product / factor]).sorted().rev().dedup().collect();
    let mut best: Option<(Cost, Vec<usize>)> = None;
    search(product, limits, &divisors, &mut Vec::new(), &mut |factors| {
        let cost = cost(factors);
        if best.as_ref().is_none_or(|best| cost < best.0) {
            best = Some((cost, factors.to_vec()));
        }
    });
    best.expect("the product divides that of the limits").1
}

#[cfg(test)]
mod tests {
    use super::*;

    fn counts(shape: &[usize], ranks: usize) -> Vec<usize> {
        ProcessGrid::chosen(shape, &vec![true; shape.len()], ranks, Nodes::IGNORED).counts()
    }

    #[test]
    fn the_grid_cuts_the_least_surface() {
        assert_eq!(counts(&[64, 64, 64], 2), [2, 1, 1]);
        assert_eq!(counts(&[64, 64, 64], 12), [3, 2, 2]);
        assert_eq!(counts(&[64, 64, 64], 27), [3, 3, 3]);
        assert_eq!(counts(&[10, 1000], 8), [1, 8]);
        assert_eq!(counts(&[4096; 3], 1 << 20), [128, 128, 64]);
    }

    #[test]
    fn an_axis_without_a_halo_is_cut_only_to_fill_ranks() {
        let counts = |shape: &[usize], ranks| {
            ProcessGrid::chosen(shape, &[true, false], ranks, Nodes::IGNORED).counts()
        };
        assert_eq!(counts(&[8, 300], 4), [4, 1]);
        assert_eq!(counts(&[2, 300], 4), [2, 2]);
    }

    #[test]
    fn a_node_holds_a_compact_tile() {
        for round_robin in [false, true] {
            let grid =
                ProcessGrid::chosen(&[40; 3], &[true; 3], 64, Nodes { ranks_each: 8, round_robin });
            let on_node_zero = (0..8).map(|place| if round_robin { place * 8 } else { place });
            assert!(on_node_zero.flat_map(|rank| grid.cells_of(rank)).all(|cells| cells.end <= 20));
            for rank in 0..64 {
                assert_eq!(grid.owners(&grid.cells_of(rank)).collect_vec(), [rank]);
            }
        }
    }
}
