//! A periodic 3-D array cut into one cube a rank: its shapes, neighbours and faces.

use std::array::from_fn;
use std::ops::Range;

use crate::pattern::Face;

/// A step of -1, 0 or 1 along each axis.
type Offset = [isize; 3];

#[derive(Clone, Copy, Debug)]
pub struct Grid {
    /// Owned cells along each axis.
    pub side: usize,
    /// Ghosts at both ends of each axis.
    pub widths: [usize; 3],
    /// Ranks along each axis. They hold the cubes in row-major order.
    pub ranks: [usize; 3],
    /// Arrays of this shape, one after another in memory.
    pub fields: usize,
}

impl Grid {
    /// One field's shape, ghosts included.
    pub fn local_shape(&self) -> [usize; 3] {
        self.widths.map(|width| self.side + 2 * width)
    }

    /// Cells in one field.
    pub fn field_len(&self) -> usize {
        self.local_shape().into_iter().fold(1, usize::saturating_mul)
    }

    /// The owned and halo faces, edges and corners of `rank`. Opposite ones are adjacent.
    pub fn faces(&self, rank: usize) -> (Vec<Face>, Vec<Face>) {
        let offsets = (14..27).map(|code| [code / 9 - 1, code / 3 % 3 - 1, code % 3 - 1]);
        let has_ghosts = |offset: &Offset| (0..3).all(|a| offset[a] == 0 || self.widths[a] > 0);
        let across = self.widths.map(|width| width..width + self.side);
        (0..self.fields)
            .flat_map(|field| offsets.clone().filter(has_ghosts).map(move |offset| (field, offset)))
            .flat_map(|(field, offset)| self.both_ways(rank, field, offset, &across))
            .unzip()
    }

    /// The faces of one axis when the axes take turns from last to first, each carrying the ghosts
    /// of those before it.
    #[cfg(feature = "mpi")]
    pub fn sweep_faces(&self, rank: usize, axis: usize) -> (Vec<Face>, Vec<Face>) {
        let across = from_fn(|other| match self.widths[other] {
            _ if other > axis => 0..self.local_shape()[other],
            width => width..width + self.side,
        });
        let offset = from_fn(|other| isize::from(other == axis));
        (0..self.fields).flat_map(|field| self.both_ways(rank, field, offset, &across)).unzip()
    }

    /// The owned face and the halo face of the traffic along `offset`, then against it. On the axes
    /// along which it does not step, they span `across`.
    fn both_ways(
        &self,
        rank: usize,
        field: usize,
        offset: Offset,
        across: &[Range<usize>; 3],
    ) -> [(Face, Face); 2] {
        let [_, rows, columns] = self.local_shape();
        let strides = [rows * columns, columns, 1];
        let face = |towards: Offset, ends: &dyn Fn(usize) -> [usize; 2]| {
            let cells: [_; 3] = from_fn(|axis| match (towards[axis], self.widths[axis]) {
                (0, _) => across[axis].clone(),
                (step, width) => {
                    let start = ends(width)[usize::from(step > 0)];
                    start..start + width
                }
            });
            let start: usize = (0..3).map(|axis| cells[axis].start * strides[axis]).sum();
            let axes: [_; 3] = from_fn(|axis| (cells[axis].len(), strides[axis] as isize));
            Face::block(self.neighbour(rank, towards), field * self.field_len() + start, &axes)
        };
        let opposite = offset.map(|step| -step);
        [(offset, opposite), (opposite, offset)].map(|(to, from)| {
            (face(to, &|width| [width, self.side]), face(from, &|width| [0, self.side + width]))
        })
    }

    fn neighbour(&self, rank: usize, offset: Offset) -> usize {
        let [_, rows, columns] = self.ranks;
        let place = [rank / (rows * columns), rank / columns % rows, rank % columns];
        (0..3).fold(0, |neighbour, axis| {
            let count = self.ranks[axis];
            neighbour * count + (place[axis] + count).strict_add_signed(offset[axis]) % count
        })
    }
}

/// The most even grid of `ranks`, with the most ranks along the slowest axis.
pub fn even_ranks(ranks: usize) -> [usize; 3] {
    let divisors = |of: usize| (1..=of).filter(move |&divisor| of.is_multiple_of(divisor));
    divisors(ranks)
        .flat_map(|last| divisors(ranks / last).map(move |mid| [ranks / last / mid, mid, last]))
        .filter(|grid| grid.is_sorted_by(|a, b| a >= b))
        .min_by_key(|grid| grid.iter().sum::<usize>())
        .expect("a row of ranks is always a grid")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn grids_are_as_even_as_the_ranks_allow() {
        let grids = [[1, 1, 1], [2, 1, 1], [7, 1, 1], [2, 2, 2], [3, 2, 2]];
        assert_eq!([1, 2, 7, 8, 12].map(even_ranks), grids);
    }

    #[test]
    fn a_box_fills_every_ghost_once_from_26_neighbours() {
        let grid = Grid { side: 2, widths: [1; 3], ranks: [3; 3], fields: 1 };
        let (_, halo) = grid.faces(13);
        let mut peers: Vec<_> = halo.iter().map(|face| face.peer).collect();
        peers.sort_unstable();
        assert!(peers.into_iter().eq((0..27).filter(|&rank| rank != 13)));

        let mut ghosts: Vec<_> = halo.iter().flat_map(|face| face.cells.indices()).collect();
        ghosts.sort_unstable();
        let owned = [21, 22, 25, 26, 37, 38, 41, 42];
        assert!(ghosts.into_iter().eq((0..64).filter(|at| !owned.contains(at))));
    }
}
