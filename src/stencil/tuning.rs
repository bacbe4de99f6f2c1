//! Chooses the depth of a round and the tiles, from a model of what a step costs.

use std::ops::Range;

use itertools::Itertools;

use super::caches::CACHE_SHARES;
use super::cells::{count, lifted};
use super::round::{Action, Program, Round};
use crate::Result;
use crate::error::ensure;

const MAX_DEPTH: usize = 64;

/// The depths that the driver chooses among, beside an exchange before each stage.
const DEPTHS: [usize; 10] = [1, 2, 3, 4, 6, 8, 12, 16, 24, 32];

/// What things cost one core, in nanoseconds. Only their proportions matter.
mod cost {
    /// For each byte of each neighbour that a stage reads, with its planes in the second-level cache.
    pub const READ: f64 = 0.007;
    /// The factors on that for planes in the third-level cache, and in memory.
    pub const SLOWDOWN: [f64; 2] = [1.06, 2.0];
    /// The factor on it for rows that begin in a margin, off the cache lines.
    pub const UNALIGNED: f64 = 1.2;
    /// For each byte that is loaded or stored: of arrays in cache, and in memory.
    pub const MOVE: [f64; 2] = [0.025, 0.055];
    /// For each row of a task; and more for one from memory that doesn't follow on from the last.
    pub const ROW: f64 = 6.0;
    pub const JUMP: f64 = 150.0;
    /// For each batch of a task.
    pub const BATCH: f64 = 60.0;
    /// For each round with several threads.
    pub const FORK: f64 = 3000.0;
    /// For each exchange and for each byte of it: within a node, and between nodes.
    pub const LATENCY: [f64; 2] = [1500.0, 20_000.0];
    pub const SEND: [f64; 2] = [0.2, 0.4];
}

/// More of the third-level cache than this is shared with others in ways that the system hides.
const MOST_CACHE: usize = 8 << 20;

/// Deep ghosts may add this share to a block that is too large for the cache.
const MOST_GHOSTS: f64 = 0.25;

/// The most steps of a round that can serve a run of `steps`.
pub(super) fn useful_depth(steps: usize) -> usize {
    DEPTHS.into_iter().find(|&depth| depth >= steps).unwrap_or(DEPTHS[DEPTHS.len() - 1])
}

/// Overrides of the driver's choices, for experiments. They never change a result.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Tuning {
    /// The steps between two exchanges, from 1 to 64.
    pub depth: Option<usize>,
    /// The most cells of a tile along each axis.
    pub tile: Option<Vec<usize>>,
    /// Whether the interior is computed while the ghosts travel. By default it is if some come from
    /// another node; within a node, the cores do the copying themselves.
    pub overlap: Option<bool>,
}

impl Tuning {
    pub(super) fn check(&self, axes: usize) -> Result<()> {
        let depth = self.depth.unwrap_or(1);
        ensure!(
            (1..=MAX_DEPTH).contains(&depth),
            InvalidArgument,
            "`depth` is {depth}; use 1 to {MAX_DEPTH}"
        );
        if let Some(tile) = &self.tile {
            ensure!(
                tile.len() == axes && !tile.contains(&0),
                InvalidArgument,
                "`tile` is {tile:?}; give a positive size for each of the {axes} axes"
            );
        }
        Ok(())
    }
}

/// One rank's part of a run.
pub(super) struct Problem<'a> {
    pub program: &'a Program,
    pub shape: &'a [usize],
    pub block: &'a [Range<isize>],
    /// Whether each axis is periodic.
    pub wraps: &'a [bool],
    pub cell_bytes: usize,
    /// Whether some ghosts come from another node.
    pub far: bool,
    pub threads: usize,
    pub tuning: &'a Tuning,
}

/// How a rank goes through its block.
pub(super) struct Tiles {
    /// Along each axis.
    pub counts: Vec<usize>,
    pub threads: usize,
    /// The planes that a task takes at a time.
    pub batch: usize,
}

/// Planes are computed in pairs. Small ones go many at a time, to share the overhead.
fn batch(plane_bytes: f64) -> usize {
    2 * ((24 << 10) as f64 / plane_bytes).clamp(1.0, 16.0) as usize
}

/// What the model knows of a round.
struct Outline {
    steps: f64,
    /// Whether it has deep ghosts, rather than the arrays' own.
    is_deep: bool,
    /// For each axis, the mean margin of the computing, and the widest of the loads.
    margins: Vec<[f64; 2]>,
    computes: f64,
    /// The neighbours that the computing reads, for each cell.
    reads: f64,
    loads: f64,
    stores: f64,
    planes: usize,
}

impl Problem<'_> {
    /// The best depth for this rank, up to `most`; zero for an exchange before each stage. A rank with
    /// no cells does not mind.
    pub(super) fn best_depth(&self, most: usize) -> usize {
        let depths = DEPTHS.into_iter().filter(|&depth| depth <= most);
        let depths = [0].into_iter().chain(depths).filter(|_| count(self.block) > 0);
        let costs = depths.map(|depth| (depth, self.search(&self.outlines(depth)).0));
        let best = || costs.min_by(|a, b| a.1.total_cmp(&b.1)).map_or(most, |(depth, _)| depth);
        self.tuning.depth.unwrap_or_else(best)
    }

    pub(super) fn best_tiles(&self, depth: usize) -> Tiles {
        let outlines = self.outlines(depth);
        let counts: Vec<_> = match &self.tuning.tile {
            _ if count(self.block) == 0 => vec![1; self.block.len()],
            Some(tile) => self
                .block
                .iter()
                .zip(lifted(1, tile.clone()))
                .map(|(cells, tile)| cells.len().div_ceil(tile))
                .collect(),
            None => self.search(&outlines).1,
        };
        let threads = self.threads.min(counts.iter().product()).max(1);
        let plane_bytes =
            outlines.iter().map(|outline| self.plane_bytes(outline, &counts)).fold(0.0, f64::max);
        Tiles { counts, threads, batch: batch(plane_bytes) }
    }

    /// The cheapest tiles that cutting one axis at a time, each time the best, comes across.
    fn search(&self, outlines: &[Outline]) -> (f64, Vec<usize>) {
        let cost = |counts: &[usize]| {
            outlines.iter().map(|outline| self.cost(outline, counts)).sum::<f64>()
        };
        let overflows = |counts: &[usize]| {
            outlines
                .iter()
                .any(|outline| self.working_set(outline, counts) > CACHE_SHARES[0] as f64 / 2.0)
        };
        let mut counts = vec![1; self.block.len()];
        let mut best = (cost(&counts), counts.clone());
        let threads = self.threads.min(count(self.block));
        while counts.iter().product::<usize>() < threads || overflows(&counts) {
            let finer = |axis: usize| {
                let mut finer = counts.clone();
                finer[axis] += finer[axis].div_ceil(3);
                // More tiles along the first axis serve only to feed the threads.
                let is_of_use = axis > 0 || counts.iter().product::<usize>() < threads;
                (is_of_use && finer[axis] <= self.block[axis].len()).then(|| (cost(&finer), finer))
            };
            let Some(next) = (0..counts.len()).filter_map(finer).min_by(|a, b| a.0.total_cmp(&b.0))
            else {
                break;
            };
            counts.clone_from(&next.1);
            // Each thread should get as many tiles as the others.
            for axis in 0..counts.len() {
                let (mut even, others) =
                    (counts.clone(), counts.iter().product::<usize>() / counts[axis]);
                let unit =
                    (1..=threads).find(|unit| (unit * others).is_multiple_of(threads)).unwrap_or(1);
                even[axis] = even[axis].next_multiple_of(unit).min(self.block[axis].len());
                let cost = cost(&even);
                if cost < best.0 {
                    best = (cost, even);
                }
            }
            if next.0 < best.0 {
                best = next;
            }
        }
        best
    }

    /// The rounds that make up `depth` steps, or at depth zero one step.
    fn outlines(&self, depth: usize) -> Vec<Outline> {
        let stages = self.program.stages.len();
        match depth {
            0 => (0..stages).map(|stage| self.outline(stage..stage + 1, 1)).collect(),
            _ => vec![self.outline(0..depth * stages, depth)],
        }
    }

    fn outline(&self, stages: Range<usize>, steps: usize) -> Outline {
        let round = Round::new(self.program, stages.clone());
        let computes = round
            .tasks
            .iter()
            .filter(|task| matches!(task.action, Action::Compute { .. }))
            .collect_vec();
        let widest = round.margin(self.block.len());
        let along = |axis: usize| {
            let total: usize = computes.iter().map(|task| task.margin[axis]).sum();
            [total as f64 / computes.len().max(1) as f64, widest[axis] as f64]
        };
        let reads = stages
            .clone()
            .map(|stage| &self.program.stages[stage % self.program.stages.len()])
            .flat_map(|stage| self.program.widths(stage).into_iter().zip(stage.reads()));
        let neighbours = reads.map(|((_, widths), (_, reach))| {
            let spans = widths.iter().map(|[prev, next]| (prev + next) as f64);
            if reach.corners {
                spans.map(|span| span + 1.0).product()
            } else {
                1.0 + spans.sum::<f64>()
            }
        });
        Outline {
            steps: steps as f64,
            is_deep: stages.len() > 1,
            margins: (0..self.block.len()).map(along).collect(),
            computes: computes.len() as f64,
            reads: neighbours.sum(),
            loads: round.loads().count() as f64,
            stores: round.changes.len() as f64,
            planes: round.waiting_planes(),
        }
    }

    /// A mean tile's cells along an axis that has `tiles` of them, with a margin where it needs one.
    fn extent(&self, axis: usize, tiles: usize, margin: f64) -> f64 {
        let (cells, len) = (&self.block[axis], self.shape[axis]);
        let walls = match self.wraps[axis] {
            true if axis > 0 && tiles == 1 && cells.len() == len => 2,
            true => 0,
            false => usize::from(cells.start == 0) + usize::from(cells.end == len as isize),
        };
        (cells.len() as f64 + margin * (2 * tiles - walls) as f64) / tiles as f64
    }

    fn plane_bytes(&self, outline: &Outline, counts: &[usize]) -> f64 {
        let extents =
            (1..counts.len()).map(|axis| self.extent(axis, counts[axis], outline.margins[axis][1]));
        extents.product::<f64>() * self.cell_bytes as f64
    }

    fn working_set(&self, outline: &Outline, counts: &[usize]) -> f64 {
        let plane_bytes = self.plane_bytes(outline, counts);
        plane_bytes * (outline.planes + 2 * batch(plane_bytes)) as f64
    }

    /// The nanoseconds of a step.
    fn cost(&self, outline: &Outline, counts: &[usize]) -> f64 {
        let (axes, bytes) = (counts.len(), self.cell_bytes as f64);
        let size = |which: usize, counts: &[usize], along: Range<usize>| -> f64 {
            along
                .map(|axis| self.extent(axis, counts[axis], outline.margins[axis][which]))
                .product()
        };
        let [computed, loaded] = [0, 1].map(|which| size(which, counts, 0..axes));
        let (tiles, cells) =
            (counts.iter().map(|&count| count as f64).product::<f64>(), count(self.block) as f64);

        let [near, shared] = [CACHE_SHARES[0], CACHE_SHARES[1].min(MOST_CACHE) + CACHE_SHARES[0]]
            .map(|bytes| bytes as f64);
        let missing =
            |cache: f64| (1.0 - 0.75 * cache / self.working_set(outline, counts)).max(0.0);
        let slowdown = 1.0
            + missing(near) * (cost::SLOWDOWN[0] - 1.0)
            + missing(shared) * (cost::SLOWDOWN[1] - cost::SLOWDOWN[0]);
        let in_memory = cells * bytes * outline.loads > shared * self.threads as f64;

        let tasks = outline.computes + outline.loads;
        let slowdown = slowdown * if counts[axes - 1] > 1 { cost::UNALIGNED } else { 1.0 };
        let jumps =
            if in_memory && counts[axes - 1] > 1 { outline.loads * cost::JUMP } else { 0.0 };
        let tile = computed * bytes * outline.reads * cost::READ * slowdown
            + (loaded * outline.loads + cells / tiles * outline.stores)
                * bytes
                * cost::MOVE[usize::from(in_memory)]
            + (loaded - cells / tiles) * bytes * outline.stores * cost::MOVE[0]
            + size(0, counts, 0..axes - 1) * (tasks * cost::ROW + jumps)
            + size(0, counts, 0..1) * tasks * cost::BATCH
                / batch(self.plane_bytes(outline, counts)) as f64;
        let ghosts = size(1, &vec![1; axes], 0..axes) - cells;
        if in_memory && outline.is_deep && ghosts > MOST_GHOSTS * cells {
            return f64::INFINITY;
        }
        let far = usize::from(self.far);
        let exchange = if ghosts > 0.0 {
            cost::LATENCY[far] + ghosts * bytes * outline.stores * cost::SEND[far]
        } else {
            0.0
        };
        let fork = if self.threads > 1 && tiles > 1.0 { cost::FORK } else { 0.0 };
        ((tiles / self.threads as f64).ceil() * tile + exchange + fork) / outline.steps
    }
}
