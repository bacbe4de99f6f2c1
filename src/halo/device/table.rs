//! One field's work in one launch, divided into the tiles that blocks take.

use super::abi::{CELLS, Job, Pair, TILE, Tile, Walk};
use crate::Result;
use crate::cuda::{Allocation, Gpu};

/// Rows of up to this many entries share their cache lines with other cells.
const NARROW: u32 = 8;

pub(super) struct Table {
    /// Tiles of jobs, or pairs.
    pub work: Allocation,
    pub jobs: Allocation,
    pub tiles: u32,
    pub pairs: u64,
    /// Whether the copying kernel can do it, given no op and no walls.
    pub only_moves: bool,
}

impl Table {
    /// No two jobs may have a target in common.
    pub(super) fn of_jobs(gpu: &Gpu, mut jobs: Vec<Job>) -> Result<Self> {
        // Narrow jobs are the slowest, so they start first.
        jobs.sort_by_key(|job| (!is_narrow(in_cells(job)), shape(job), in_cells(job).start));
        let (mut tiles, mut number) = (Vec::new(), 0);
        while number < jobs.len() {
            let has_twin = jobs.get(number + 1).is_some_and(|next| are_twins(&jobs[number], next));
            jobs[number].has_twin = has_twin.into();
            let firsts =
                (0..jobs[number].entries).step_by((TILE >> jobs[number].has_twin) as usize);
            tiles.extend(firsts.map(|first| Tile { job: number as u32, first }));
            number += 1 + usize::from(has_twin);
        }
        Ok(Self {
            work: Allocation::holding(gpu, &tiles)?,
            jobs: Allocation::holding(gpu, &jobs)?,
            tiles: tiles.len() as u32,
            pairs: 0,
            only_moves: jobs.iter().all(|job| job.negates == 0),
        })
    }

    /// Pairs with the same target keep their order.
    pub(super) fn of_pairs(gpu: &Gpu, mut pairs: Vec<Pair>) -> Result<Self> {
        pairs.sort_by_key(|pair| pair.to);
        Ok(Self {
            work: Allocation::holding(gpu, &pairs)?,
            jobs: Allocation::empty(gpu.context),
            tiles: pairs.len().div_ceil(TILE as usize) as u32,
            pairs: pairs.len() as u64,
            only_moves: false,
        })
    }

    pub(super) fn bytes(&self) -> usize {
        self.work.bytes + self.jobs.bytes
    }
}

fn in_cells(job: &Job) -> &Walk {
    if job.to.buffer == CELLS { &job.to } else { &job.from }
}

fn is_narrow(walk: &Walk) -> bool {
    walk.indices == 0 && walk.width.value <= NARROW && walk.rows.value > 1
}

fn shape(job: &Job) -> impl Ord + use<> {
    let walk = in_cells(job);
    (job.entries, walk.first, walk.width, walk.rows, walk.row_stride, walk.plane_stride)
}

/// Whether their rows lie between each other's, as those of the two faces of an array's fastest
/// axis do.
fn are_twins(first: &Job, second: &Job) -> bool {
    let (ours, theirs) = (in_cells(first), in_cells(second));
    is_narrow(ours)
        && shape(first) == shape(second)
        && ours.start.abs_diff(theirs.start) < ours.row_stride.unsigned_abs()
}
