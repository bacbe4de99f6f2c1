//! One rank's part in a halo exchange, in terms that every route can be built from.

use std::collections::HashMap;

use ndhalo::{Communicator, Error, Result};

use crate::cells::Cells;
use crate::grid::Grid;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// Owners fill their ghosts.
    Exchange,
    /// Ghosts are added into their owners.
    Reduce,
}

/// Which of the library's plans a user would choose for the pattern.
#[derive(Clone, Copy, Debug)]
pub enum Layout {
    Span { width: usize },
    Array(Grid),
    Blocks,
    Indices,
}

/// A box of cells: where it starts, and a count and stride for each axis, slowest first.
#[derive(Clone, Debug)]
pub struct Block {
    pub start: usize,
    pub axes: Vec<(usize, isize)>,
}

/// The cells that travel to or from one peer as one group.
#[derive(Clone, Debug)]
pub struct Face {
    pub peer: usize,
    pub cells: Cells,
    /// The same cells, if they were given as a box.
    pub block: Option<Block>,
}

impl Face {
    pub fn listed(peer: usize, positions: Vec<u32>) -> Self {
        Self { peer, cells: Cells::new(positions), block: None }
    }

    pub fn block(peer: usize, start: usize, axes: &[(usize, isize)]) -> Self {
        let positions = axes.iter().fold(vec![start as u32], |outer, &(count, stride)| {
            let along =
                |first: u32| (0..count as isize).map(move |i| (first as isize + i * stride) as u32);
            outer.into_iter().flat_map(along).collect()
        });
        let block = Some(Block { start, axes: axes.to_vec() });
        Self { block, ..Self::listed(peer, positions) }
    }

    pub fn run(peer: usize, start: usize, len: usize) -> Self {
        Self::block(peer, start, &[(len, 1)])
    }
}

/// The nth owned face for a peer fills that peer's nth halo face for this rank.
#[derive(Clone, Debug)]
pub struct Pattern {
    /// Cells in the local array, ghosts included.
    pub len: usize,
    pub owned: Vec<Face>,
    pub halo: Vec<Face>,
    pub layout: Layout,
    pub direction: Direction,
}

impl Pattern {
    pub fn sent(&self) -> &[Face] {
        match self.direction {
            Direction::Exchange => &self.owned,
            Direction::Reduce => &self.halo,
        }
    }

    pub fn received(&self) -> &[Face] {
        match self.direction {
            Direction::Exchange => &self.halo,
            Direction::Reduce => &self.owned,
        }
    }

    /// How many arrays a call takes.
    pub fn fields(&self) -> usize {
        if let Layout::Array(grid) = self.layout { grid.fields } else { 1 }
    }

    /// The ranks that this one sends to or receives from, ascending.
    pub fn peers(&self) -> Vec<usize> {
        let mut peers: Vec<_> = self.owned.iter().chain(&self.halo).map(|face| face.peer).collect();
        peers.sort_unstable();
        peers.dedup();
        peers
    }

    /// Only the traffic with `peer`, which becomes rank `renumbered`.
    pub fn only_with(&self, peer: usize, renumbered: usize) -> Self {
        let keep = |faces: &[Face]| {
            let kept = faces.iter().filter(|face| face.peer == peer);
            kept.map(|face| Face { peer: renumbered, ..face.clone() }).collect()
        };
        let layout = match self.layout {
            // These plans always have all of their sides.
            Layout::Span { .. } | Layout::Array(_) => Layout::Blocks,
            other => other,
        };
        Self { owned: keep(&self.owned), halo: keep(&self.halo), layout, ..*self }
    }
}

pub fn cell_count(faces: &[Face]) -> usize {
    faces.iter().map(|face| face.cells.len()).sum()
}

/// The distinct positions of `faces` in order, each with how often it comes.
pub fn counted_positions(faces: &[Face]) -> Vec<[u32; 2]> {
    let mut positions: Vec<_> =
        faces.iter().flat_map(|face| face.cells.positions()).copied().collect();
    positions.sort_unstable();
    positions.chunk_by(u32::eq).map(|repeats| [repeats[0], repeats.len() as u32]).collect()
}

/// A cell that this rank receives, and where it comes from.
#[repr(C)] // The PETSc shim reads it.
pub struct Arrival {
    pub position: usize,
    pub source_rank: usize,
    pub source_position: usize,
}

/// Pairs every cell of `received` with the peer's cell of `sent` that feeds it. **Collective.**
pub fn arrivals(comm: &Communicator, sent: &[Face], received: &[Face]) -> Result<Vec<Arrival>> {
    let mut outgoing = HashMap::<usize, Vec<u32>>::new();
    for face in sent {
        outgoing.entry(face.peer).or_default().extend(face.cells.positions());
    }
    let mut arrivals = Vec::with_capacity(cell_count(received));
    let mut offered = 0;
    for (source_rank, sources) in comm.sparse_exchange(outgoing)? {
        offered += sources.len();
        let faces = received.iter().filter(|face| face.peer == source_rank);
        let positions = faces.flat_map(|face| face.cells.positions());
        arrivals.extend(positions.zip(sources).map(|(&position, source)| Arrival {
            position: position as usize,
            source_rank,
            source_position: source as usize,
        }));
    }
    let matched = arrivals.len() == offered && offered == cell_count(received);
    comm.agree(matched.then_some(arrivals).ok_or_else(|| {
        Error::other("the ranks disagree about the pattern; give them all the same arguments")
    }))
}
