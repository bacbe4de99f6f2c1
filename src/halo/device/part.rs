//! One layout's positions, for arrays of one kind of strides, and the kernels' work on them.

use bytemuck::Zeroable;

use super::abi::{CELLS, Job, MAX_ENTRIES, Pair, Walk};
use super::table::Table;
use crate::Result;
use crate::cuda::{Allocation, Gpu};
use crate::error::ensure;
use crate::halo::Direction;
use crate::halo::boxes::Strides;
use crate::halo::flow::HALO;
use crate::halo::selection::{Grid, Selection, Stretch};

/// Positions at one end of a plan that have the same peer and lie behind the same walls.
pub(crate) struct Strip {
    /// `None` for ghosts that a constant fills.
    pub peer: Option<usize>,
    pub selection: Selection,
    pub behind: Behind,
}

/// The walls between some ghosts and the cells that they show.
#[derive(Clone, Copy, Default)]
pub(crate) struct Behind {
    /// Counting through the walls of all the layout's patches.
    pub first_wall: u32,
    pub walls: u32,
    /// Whether the ghosts show their cells negated.
    pub negates: bool,
}

/// Which of a call's launches some work is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Stage {
    pub direction: Direction,
    pub packs: bool,
    /// Whether the rank's values for itself skip the packing, and go from cell to cell.
    pub carries: bool,
}

impl Stage {
    pub(super) const COUNT: usize = 8;

    pub(super) fn number(self) -> usize {
        4 * self.direction as usize + 2 * usize::from(self.packs) + usize::from(self.carries)
    }
}

/// What all the parts of a plan have in common.
pub(super) struct Outline {
    /// The neighbours' ranks, in order. This rank may be among them.
    pub ranks: Vec<usize>,
    pub rank: usize,
    /// For each end, whether a position comes twice in it.
    pub repeats: [bool; 2],
}

/// A strip, with the address of its indices on the GPU.
type Placed = (Strip, u64);

pub(super) struct Part {
    /// The number of the plan's layout that it is for.
    pub layout: usize,
    pub memory: Strides,
    /// For each neighbour and end.
    lanes: Vec<[Vec<Placed>; 2]>,
    constants: Vec<Placed>,
    indices: Allocation,
    tables: [Option<Table>; Stage::COUNT],
}

/// A stretch of a strip or of a message, less what jobs have taken of it.
#[derive(Clone, Copy)]
struct Piece {
    walk: Walk,
    entries: u32,
    behind: Behind,
    first_in_strip: u32,
}

impl Part {
    /// Uploads the indices.
    pub(super) fn new(
        gpu: &Gpu,
        outline: &Outline,
        layout: usize,
        memory: Strides,
        ends: [Vec<Strip>; 2],
    ) -> Result<Self> {
        let all_indices = ends.iter().flatten().map(|strip| strip.selection.indices());
        let indices = Allocation::holding(gpu, &Vec::from_iter(all_indices).concat())?;
        let mut lanes: Vec<[Vec<_>; 2]> =
            outline.ranks.iter().map(|_| Default::default()).collect();
        let (mut constants, mut address) = (Vec::new(), indices.address);
        for (end, strips) in ends.into_iter().enumerate() {
            for strip in strips {
                let list = strip.peer.map_or(&mut constants, |peer| {
                    &mut lanes[outline.ranks.partition_point(|&rank| rank < peer)][end]
                });
                let index_bytes = size_of_val(strip.selection.indices());
                list.push((strip, address));
                address += index_bytes as u64;
            }
        }
        let longest =
            lanes.iter().flatten().chain([&constants]).map(|strips| entries(strips)).max();
        ensure!(
            longest <= Some(MAX_ENTRIES),
            InvalidArgument,
            "a neighbour or a constant has {} entries, but a GPU plan takes at most {MAX_ENTRIES}; use more ranks or a narrower halo",
            longest.unwrap_or(0)
        );
        Ok(Self { layout, memory, lanes, constants, indices, tables: Default::default() })
    }

    /// For each neighbour, the entries at each end.
    pub(super) fn entries(&self) -> Vec<[usize; 2]> {
        self.lanes.iter().map(|ends| ends.each_ref().map(|strips| entries(strips))).collect()
    }

    /// Uploads a stage's work, unless it is there.
    #[inline]
    pub(super) fn prepare(&mut self, gpu: &Gpu, outline: &Outline, stage: Stage) -> Result<()> {
        if self.tables[stage.number()].is_none() {
            self.tables[stage.number()] = Some(match outline.repeats[stage.direction.target()] {
                true if !stage.packs => Table::of_pairs(gpu, self.pairs(outline, stage)),
                _ => Table::of_jobs(gpu, self.jobs(outline, stage)),
            }?);
        }
        Ok(())
    }

    pub(super) fn table(&self, stage: Stage) -> &Table {
        self.tables[stage.number()].as_ref().expect("a call prepares its tables first")
    }

    #[cold]
    fn jobs(&self, outline: &Outline, Stage { direction, packs, carries }: Stage) -> Vec<Job> {
        let mut jobs = Vec::new();
        for ((ends, &rank), buffer) in self.lanes.iter().zip(&outline.ranks).zip(CELLS + 1..) {
            let (sources, targets) = (&ends[direction.source()], &ends[direction.target()]);
            let [from, to] = match (packs, carries && rank == outline.rank) {
                (true, true) => continue,
                (true, false) => [pieces(sources), message(buffer, sources)],
                (false, true) => [pieces(sources), pieces(targets)],
                (false, false) => [message(buffer, targets), pieces(targets)],
            };
            pair_up(from, to, &mut jobs);
        }
        if !packs && direction.target() == HALO {
            pair_up(pieces(&self.constants), pieces(&self.constants), &mut jobs);
        }
        jobs
    }

    /// What an unpacking takes where, in the host's order.
    #[cold]
    fn pairs(&self, outline: &Outline, Stage { direction, carries, .. }: Stage) -> Vec<Pair> {
        let mut pairs = Vec::new();
        for ((ends, &rank), buffer) in self.lanes.iter().zip(&outline.ranks).zip(CELLS + 1..) {
            let targets = positions(&ends[direction.target()]).map(|(to, _)| to);
            if carries && rank == outline.rank {
                let sources = positions(&ends[direction.source()]);
                pairs.extend(
                    targets
                        .zip(sources)
                        .map(|(to, (from, negates))| Pair::new(to, (CELLS, from), negates)),
                );
            } else {
                pairs.extend(
                    targets.enumerate().map(|(from, to)| Pair::new(to, (buffer, from), false)),
                );
            }
        }
        pairs
    }

    pub(super) fn memory_bytes(&self) -> usize {
        let strips = self.lanes.iter().flatten().flatten().chain(&self.constants);
        strips.map(|placed| size_of_val(placed) + placed.0.selection.heap_bytes()).sum::<usize>()
            + self.indices.bytes
            + self.tables.iter().flatten().map(Table::bytes).sum::<usize>()
    }
}

fn entries(strips: &[Placed]) -> usize {
    strips.iter().map(|(strip, _)| strip.selection.entries()).sum()
}

/// Each position, and whether it holds its value negated.
fn positions(strips: &[Placed]) -> impl Iterator<Item = (usize, bool)> {
    strips.iter().flat_map(|(Strip { selection, behind, .. }, _)| {
        selection.positions(0..selection.entries()).into_iter().map(|at| (at, behind.negates))
    })
}

fn pieces(strips: &[Placed]) -> Vec<Piece> {
    let mut pieces = Vec::new();
    for &(Strip { ref selection, behind, .. }, mut address) in strips {
        selection.for_each_stretch(0..selection.entries(), |stretch, at| {
            let walk = match stretch {
                Stretch::Grid(grid) => Walk::grid(CELLS, grid),
                Stretch::Gather { base, indices } => {
                    let walk = Walk { start: base as u64, indices: address, ..Walk::zeroed() };
                    address += size_of_val(indices) as u64;
                    walk
                }
            };
            pieces.push(Piece {
                walk,
                entries: stretch.entries() as u32,
                behind,
                first_in_strip: at as u32,
            });
        });
    }
    pieces
}

/// The message that holds the entries of `strips`.
fn message(buffer: u32, strips: &[Placed]) -> Vec<Piece> {
    let entries = entries(strips);
    let whole = || Piece {
        walk: Walk::grid(buffer, Grid::run(0, entries)),
        entries: entries as u32,
        behind: Behind::default(),
        first_in_strip: 0,
    };
    Vec::from_iter((entries > 0).then(whole))
}

/// Cuts two equally long lists wherever a piece of either ends. Only ghosts lie behind walls: they
/// pass them when they are written, and give back their sign when they are read.
fn pair_up(mut from: Vec<Piece>, mut to: Vec<Piece>, jobs: &mut Vec<Job>) {
    let (mut sources, mut targets) = (from.iter_mut().peekable(), to.iter_mut().peekable());
    while let (Some(source), Some(target)) = (sources.peek_mut(), targets.peek_mut()) {
        let entries = source.entries.min(target.entries);
        jobs.push(Job {
            to: target.walk,
            from: source.walk,
            entries,
            negates: source.behind.negates.into(),
            first_wall: target.behind.first_wall,
            walls: target.behind.walls,
            first_in_patch: target.first_in_strip + target.walk.first,
            has_twin: 0,
        });
        for piece in [source, target] {
            piece.walk.first += entries;
            piece.entries -= entries;
        }
        sources.next_if(|piece| piece.entries == 0);
        targets.next_if(|piece| piece.entries == 0);
    }
}
