//! The loop of a table of offsets and weights.

use super::Weight;
use super::stage::{Block, Kernel};
use crate::halo::vectorized;

/// A pass over the output adds up to this many terms.
const PASS: usize = 32;

#[derive(Clone, Debug)]
pub(super) struct Term<T> {
    /// 0 for the current time level, 1 for the one before.
    pub level: usize,
    pub offset: Vec<isize>,
    pub weight: T,
}

pub(super) struct Sums<T>(pub Vec<Term<T>>);

impl<T: Weight> Kernel for Sums<T> {
    unsafe fn run(&self, block: &Block<'_>) {
        for (number, terms) in self.0.chunks(PASS).enumerate() {
            // SAFETY: the contract is the same.
            unsafe { add_terms(terms, number > 0, block) };
        }
    }
}

vectorized! {
    /// Writes the sums of the terms to the block's output, or if `continues` adds them to it.
    ///
    /// # Safety
    ///
    /// As for [`Kernel::run`].
    unsafe fn add_terms<T: Weight>(terms: &[Term<T>], continues: bool, block: &Block<'_>) {
        let (mut places, mut sources) = ([(std::ptr::null(), 0); PASS], [Source { firsts: [std::ptr::null(); 2], weight: T::zeroed() }; PASS]);
        for (number, Term { level, offset, weight }) in terms.iter().enumerate() {
            let (plane, at) = match offset[..] {
                [along] => (0, along),
                _ => (offset[0], offset.iter().zip(block.strides).map(|(step, stride)| step * stride).sum()),
            };
            places[number] = (block.inputs[*level].wrapping_offset(plane), block.at + at);
            sources[number].weight = *weight;
        }
        let sources = &mut sources[..terms.len()];
        for plane in (0..block.planes).step_by(2) {
            let planes = 2.min(block.planes - plane);
            let pair = [plane, plane + planes - 1];
            // SAFETY: the offsets are within the reach, which the planes hold.
            unsafe {
                for (source, (planes, at)) in sources.iter_mut().zip(&places) {
                    source.firsts = pair.map(|plane| (*planes.add(plane)).cast::<T>().offset(*at).cast_const());
                }
                for number in 0..block.rows {
                    let (at, outs) = (number as isize * block.row_stride(), pair.map(|plane| block.outputs[0].row(plane, number)));
                    let row = Row { sources, continues, at, outs, planes, len: block.len };
                    match size_of::<T>() {
                        ..=4 => row.all::<8>(),
                        5..=8 => row.all::<4>(),
                        _ => row.all::<2>(),
                    }
                }
            }
        }
    }
}

#[derive(Clone, Copy)]
struct Source<T> {
    /// Its first cell in each of two planes.
    firsts: [*const T; 2],
    weight: T,
}

/// The same row of one or two planes, which read much the same cache lines.
struct Row<'a, T> {
    sources: &'a [Source<T>],
    continues: bool,
    at: isize,
    outs: [*mut T; 2],
    planes: usize,
    len: usize,
}

impl<T: Weight> Row<'_, T> {
    /// Works on up to eight vectors of `LANES` cells at a time, to hide the latency of the additions.
    ///
    /// # Safety
    ///
    /// The sources and the output hold the row.
    #[inline(always)]
    unsafe fn all<const LANES: usize>(&self) {
        let mut done = 0;
        // SAFETY: each run is within the row.
        unsafe {
            while self.len - done >= 8 * LANES {
                self.run::<8, LANES>(done);
                done += 8 * LANES;
            }
            // A last run that overlaps the one before is quicker than several short ones.
            let may_overlap = |cells: usize| !self.continues && self.len >= cells;
            while done < self.len {
                let left = self.len - done;
                done += if left > 6 * LANES && may_overlap(8 * LANES) {
                    self.run::<8, LANES>(self.len - 8 * LANES)
                } else if left >= 4 * LANES || (left > 2 * LANES && may_overlap(4 * LANES)) {
                    self.run::<4, LANES>(done.min(self.len - 4 * LANES))
                } else if left >= 2 * LANES || may_overlap(2 * LANES) {
                    self.run::<2, LANES>(done.min(self.len - 2 * LANES))
                } else {
                    self.run::<1, 1>(done)
                };
            }
        }
    }

    /// Computes a run of cells, and tells how many.
    ///
    /// # Safety
    ///
    /// The run is within the row.
    #[inline(always)]
    unsafe fn run<const VECTORS: usize, const LANES: usize>(&self, start: usize) -> usize {
        for plane in 0..self.planes.min(2) {
            // SAFETY: by this function's contract.
            unsafe {
                let out = self.outs[plane].add(start).cast::<[[T; LANES]; VECTORS]>();
                let cells = |source: *const T| {
                    &*source.offset(self.at).add(start).cast::<[[T; LANES]; VECTORS]>()
                };
                let (mut sums, rest) = match self.sources {
                    [Source { firsts, weight }, rest @ ..] if !self.continues => {
                        let (mut sums, cells) = ([[*weight; LANES]; VECTORS], cells(firsts[plane]));
                        for vector in 0..VECTORS {
                            for lane in 0..LANES {
                                sums[vector][lane] = *weight * cells[vector][lane];
                            }
                        }
                        (sums, rest)
                    }
                    all => (*out, all),
                };
                for Source { firsts, weight } in rest {
                    let (cells, weight) = (cells(firsts[plane]), *weight);
                    for vector in 0..VECTORS {
                        for lane in 0..LANES {
                            sums[vector][lane] = sums[vector][lane] + weight * cells[vector][lane];
                        }
                    }
                }
                *out = sums;
            }
        }
        VECTORS * LANES
    }
}
