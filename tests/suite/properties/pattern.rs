//! Who sends what to whom, for a whole job. Every rank makes the same pattern from a seed.

use fastrand::Rng;
use ndhalo::{Communicator, Group, HaloBounds, Positions, Result, UnstructuredHalo};

pub struct Pattern {
    /// The entries of each rank's buffers.
    pub lens: Vec<usize>,
    pub edges: Vec<Edge>,
}

/// Owned positions, and as many ghosts.
pub struct Edge {
    pub owned: List,
    pub ghosts: List,
}

pub struct List {
    pub rank: usize,
    pub positions: Vec<usize>,
    /// The same positions, as they were made.
    pieces: Vec<Piece>,
}

enum Piece {
    Indices(Vec<usize>),
    Box { start: usize, axes: Vec<(usize, isize)> },
}

/// Each kind opens other routes: only plain runs are lent, and repeats rule out streams.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Runs,
    Distinct,
    RepeatedOwners,
    /// Ghosts repeat too, and a position may be both sent and received.
    Overlapping,
}

const KINDS: [Kind; 4] = [Kind::Runs, Kind::Distinct, Kind::RepeatedOwners, Kind::Overlapping];

/// So many consecutive seeds cover every kind of pattern.
pub const SEEDS_FOR_ALL_KINDS: usize = KINDS.len();

/// Positions that may repeat start within this many of each other.
const CROWD: usize = 40;

impl Pattern {
    /// Has self peers, one-way traffic, empty lists and several lists for one peer.
    pub fn random(ranks: usize, seed: usize) -> Self {
        let mut rng = Rng::with_seed((seed * 100 + ranks) as u64);
        let kind = KINDS[seed % KINDS.len()];
        let mut ends: Vec<_> = (0..2 * ranks)
            .map(|_| {
                // The longest outgrow a slot's first page.
                let entries = [0..8, 30..100, 30..100, 520..600][rng.usize(..4)].clone();
                (rng.usize(..ranks), rng.usize(..ranks), rng.usize(entries))
            })
            .collect();
        ends.push((0, ranks - 1, 576));

        let mut lens = vec![0; ranks];
        let mut list = |rank: usize, entries, repeats| {
            List::random(&mut rng, rank, entries, kind == Kind::Runs, repeats, &mut lens[rank])
        };
        let owners_repeat = matches!(kind, Kind::RepeatedOwners | Kind::Overlapping);
        let owned: Vec<_> =
            ends.iter().map(|&(owner, _, entries)| list(owner, entries, owners_repeat)).collect();
        let edge = |(owned, &(_, holder, entries))| Edge {
            owned,
            ghosts: list(holder, entries, kind == Kind::Overlapping),
        };
        let edges = owned.into_iter().zip(&ends).map(edge).collect();
        Self { lens, edges }
    }

    /// What a span halo means, cell by cell. A rank that owns nothing has no ghosts to fill.
    pub fn span(ranks: usize, global_len: usize, bounds: HaloBounds) -> Self {
        let size = |rank: usize| global_len / ranks + usize::from(rank < global_len % ranks);
        let block = |rank| (0..size(rank)).map(move |offset| (rank, bounds.prev + offset));
        let homes: Vec<(usize, usize)> = (0..ranks).flat_map(block).collect();
        let lens: Vec<_> = (0..ranks).map(|rank| bounds.prev + size(rank) + bounds.next).collect();

        let one = |(rank, position)| List::new(rank, vec![Piece::Indices(vec![position])]);
        let mut edges = Vec::new();
        for rank in (0..ranks).filter(|&rank| size(rank) > 0) {
            let origin = (0..rank).map(size).sum::<usize>() as isize - bounds.prev as isize;
            for position in (0..bounds.prev).chain(bounds.prev + size(rank)..lens[rank]) {
                let cell = origin + position as isize;
                let wrapped = cell.rem_euclid(global_len as isize);
                if bounds.periodic || cell == wrapped {
                    let owned = one(homes[wrapped as usize]);
                    edges.push(Edge { owned, ghosts: one((rank, position)) });
                }
            }
        }
        Self { lens, edges }
    }

    /// The owned groups and the halo groups of `rank`.
    pub fn groups(&self, rank: usize) -> [Vec<PiecewiseGroup<'_>>; 2] {
        let forwards = self.edges.iter().map(|edge| (&edge.owned, &edge.ghosts)).collect();
        let backwards = self.edges.iter().map(|edge| (&edge.ghosts, &edge.owned)).collect();
        [forwards, backwards].map(|pairs: Vec<(&List, &List)>| {
            let ours = pairs.into_iter().filter(|(near, _)| near.rank == rank);
            ours.map(|(list, far)| PiecewiseGroup { peer: far.rank, list }).collect()
        })
    }

    pub fn index_halo(&self, comm: &Communicator) -> Result<UnstructuredHalo> {
        let [owned, ghosts] = self
            .groups(comm.rank())
            .map(|groups| groups.into_iter().map(|group| (group.peer, &group.list.positions)));
        UnstructuredHalo::new(comm, self.lens[comm.rank()], owned, ghosts)
    }
}

/// A user's own kind of group.
pub struct PiecewiseGroup<'a> {
    peer: usize,
    list: &'a List,
}

impl Group for PiecewiseGroup<'_> {
    fn peer(&self) -> usize {
        self.peer
    }

    fn positions(&self, out: &mut Positions) {
        for piece in &self.list.pieces {
            match piece {
                Piece::Indices(indices) => out.push_indices(indices),
                Piece::Box { start, axes } => out.push_box(*start, axes),
            }
        }
    }
}

impl List {
    fn new(rank: usize, pieces: Vec<Piece>) -> Self {
        Self { rank, positions: pieces.iter().flat_map(Piece::positions).collect(), pieces }
    }

    /// Without `repeats` the positions lie past the buffer's `len`, which grows to hold them.
    fn random(
        rng: &mut Rng,
        rank: usize,
        mut entries: usize,
        only_runs: bool,
        repeats: bool,
        len: &mut usize,
    ) -> Self {
        let mut pieces = Vec::new();
        while entries > 0 {
            let count =
                if entries < 100 || rng.bool() { entries } else { entries / rng.usize(2..4) };
            let lowest = if repeats { rng.usize(..CROWD) } else { *len + rng.usize(..3) };
            let piece = match if only_runs { 0 } else { rng.usize(..4) } {
                0 => Piece::Box { start: lowest, axes: vec![(count, 1)] },
                1 => Piece::scattered(rng, lowest, count, repeats),
                _ => Piece::strided(rng, lowest, count, repeats),
            };
            *len = piece.positions().into_iter().fold(*len, |len, position| len.max(position + 1));
            pieces.push(piece);
            entries -= count;
        }
        Self::new(rank, pieces)
    }
}

impl Piece {
    fn scattered(rng: &mut Rng, lowest: usize, count: usize, repeats: bool) -> Self {
        let mut indices: Vec<usize> = (lowest..lowest + count).collect();
        rng.shuffle(&mut indices);
        if repeats {
            indices.fill_with(|| lowest + rng.usize(..count));
        }
        Self::Indices(indices)
    }

    /// Up to four axes, of either direction.
    fn strided(rng: &mut Rng, lowest: usize, mut count: usize, repeats: bool) -> Self {
        let (mut start, mut extent, mut axes) = (lowest, 1, Vec::new());
        while count > 1 {
            let divisors: Vec<_> = (2..=count).filter(|&n| count.is_multiple_of(n)).collect();
            let steps = if axes.len() == 3 { count } else { rng.choice(divisors).unwrap() };
            let stride = rng.usize(if repeats { 0 } else { extent }..extent + 2);
            let backwards = rng.usize(..3) == 0;
            start += if backwards { (steps - 1) * stride } else { 0 };
            axes.insert(0, (steps, stride as isize * if backwards { -1 } else { 1 }));
            extent += (steps - 1) * stride;
            count /= steps;
        }
        Self::Box { start, axes }
    }

    fn positions(&self) -> Vec<usize> {
        match self {
            Self::Indices(indices) => indices.clone(),
            Self::Box { start, axes } => {
                axes.iter().fold(vec![*start], |starts, &(steps, stride)| {
                    let along = |start: usize| {
                        (0..steps as isize).map(move |step| start.strict_add_signed(step * stride))
                    };
                    starts.into_iter().flat_map(along).collect()
                })
            }
        }
    }
}
