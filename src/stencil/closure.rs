//! Runs a user's closure over rows of cells, in loops that the compiler can vectorize.

// Iterator adapters may be compiled in another unit, and are then inlined too late for the
// compiler to learn that a row's output is apart from its inputs.
#![expect(clippy::needless_range_loop)]

use std::array::from_fn;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::Index;
use std::slice::from_raw_parts_mut;

use bytemuck::Pod;

use super::Reach;
use super::cells::CACHE_LINE;
use super::stage::{Block, Kernel};
use crate::halo::vectorized;

/// With several outputs, a row is computed in pieces of this many cells.
const PIECE: usize = 128;

/// One field around one cell. Index it with an offset: `u[[0, -1]]`.
///
/// # Panics
///
/// Indexing panics if the offset is outside the stage's [`Reach`] for this field.
#[derive(Clone, Copy)]
pub struct Neighbourhood<'a, T, const D: usize> {
    planes: *const *mut u8,
    at: isize,
    strides: [isize; D],
    limits: Limits<D>,
    _cells: PhantomData<&'a T>,
}

#[derive(Clone, Copy)]
struct Limits<const D: usize> {
    widths: [[usize; 2]; D],
    corners: bool,
}

impl<const D: usize> Limits<D> {
    const NONE: Self = Self { widths: [[0; 2]; D], corners: false };
}

/// The cell that is being computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Point<const D: usize> {
    /// Its global index.
    pub index: [usize; D],
    /// The number of the step.
    pub step: usize,
}

impl<T, const D: usize> Index<[isize; D]> for Neighbourhood<'_, T, D> {
    type Output = T;

    /// With a constant offset, the check is the same for all cells and leaves the loop.
    #[inline(always)]
    #[track_caller]
    fn index(&self, offset: [isize; D]) -> &T {
        let (mut within, mut moved, mut at) = (true, 0, self.at);
        for axis in 0..D {
            let step = offset[axis];
            within &= step.unsigned_abs() <= self.limits.widths[axis][usize::from(step > 0)];
            moved += usize::from(step != 0);
            let stride = if axis == D - 1 { 1 } else { self.strides[axis] };
            if axis > 0 || D == 1 {
                at = at.wrapping_add(step.wrapping_mul(stride));
            }
        }
        if !(within & (self.limits.corners | (moved < 2))) {
            past_the_reach();
        }
        // SAFETY: the offset is within the reach, which the planes hold.
        unsafe { &*(*self.planes.offset(if D > 1 { offset[0] } else { 0 })).cast::<T>().offset(at) }
    }
}

#[cold]
#[inline(never)]
#[track_caller]
fn past_the_reach() -> ! {
    panic!("a stage read an offset past its reach; declare a wider `Reach`")
}

/// A stage with `I` inputs and `O` outputs.
pub(super) struct Closure<T, F, const D: usize, const I: usize, const O: usize> {
    update: F,
    limits: [Limits<D>; I],
    _cells: PhantomData<fn(T)>,
}

/// One row of a block.
#[derive(Clone, Copy)]
struct Row<'a, T, const D: usize, const I: usize> {
    inputs: [Neighbourhood<'a, T, D>; I],
    first: Point<D>,
    /// The global indices of its plane and of the next.
    planes: [usize; 2],
}

impl<T: Copy, const D: usize, const I: usize> Row<'_, T, D, I> {
    #[inline(always)]
    fn first_of(block: &Block<'_>, limits: &[Limits<D>; I]) -> Self {
        let (mut strides, mut index, skipped) = ([0; D], [0; D], usize::from(D == 1));
        for axis in 0..D {
            (strides[axis], index[axis]) =
                (block.strides[skipped + axis], block.index[skipped + axis]);
        }
        let blank = Neighbourhood {
            planes: std::ptr::null(),
            at: block.at,
            strides,
            limits: Limits::NONE,
            _cells: PhantomData,
        };
        let mut inputs = [blank; I];
        for input in 0..I {
            (inputs[input].planes, inputs[input].limits) = (block.inputs[input], limits[input]);
        }
        Self {
            inputs,
            first: Point { index, step: block.step },
            planes: [block.plane, after(block.plane, block.period)],
        }
    }

    #[inline(always)]
    fn next_plane(&mut self, period: usize) {
        for input in 0..I {
            self.inputs[input].planes = self.inputs[input].planes.wrapping_add(1);
        }
        self.planes = [self.planes[1], after(self.planes[1], period)];
    }

    /// A later row of the same plane, from its cell `start` on.
    #[inline(always)]
    fn moved(mut self, rows: usize, row_stride: isize, start: usize) -> Self {
        for input in 0..I {
            self.inputs[input].at += rows as isize * row_stride + start as isize;
        }
        self.first.index[D.saturating_sub(2)] += rows;
        self.first.index[D - 1] += start;
        self
    }
}

#[inline(always)]
fn after(index: usize, period: usize) -> usize {
    if index + 1 == period { 0 } else { index + 1 }
}

impl<T: Pod, F, const D: usize, const I: usize, const O: usize> Closure<T, F, D, I, O>
where
    F: Fn([Neighbourhood<'_, T, D>; I], Point<D>) -> [T; O] + Send + Sync,
{
    pub(super) fn new(reaches: [&Reach; I], update: F) -> Self {
        // The driver refuses a reach with another number of axes.
        let limits = reaches.map(|reach| Limits {
            widths: reach
                .widths(D)
                .map_or(Limits::NONE.widths, |widths| from_fn(|axis| widths[axis])),
            corners: reach.corners,
        });
        Self { update, limits, _cells: PhantomData }
    }

    /// The only call of the closure: for a cell of the row, or of the same row in a later plane.
    #[inline(always)]
    fn cell(&self, row: &Row<'_, T, D, I>, plane: usize, cell: usize) -> [T; O] {
        let Row { inputs: mut around, first: mut point, planes } = *row;
        for input in 0..I {
            around[input].planes = around[input].planes.wrapping_add(plane);
            around[input].at = around[input].at.wrapping_add(cell as isize);
        }
        if D > 1 {
            point.index[0] = planes[plane];
        }
        point.index[D - 1] = point.index[D - 1].wrapping_add(cell);
        (self.update)(around, point)
    }

    /// Output `n` goes to `out[n * PIECE..][..len]`. That `out` is a reference tells the compiler
    /// that no input is written.
    #[inline(always)]
    fn row(&self, row: &Row<'_, T, D, I>, len: usize, out: &mut [MaybeUninit<T>]) {
        for cell in 0..len {
            // SAFETY: `run_planes` passes room for `len` cells of each output.
            unsafe {
                let values = Late { function: Self::cell, stage: self }.call(row, 0, cell);
                for output in 0..O {
                    *out.as_mut_ptr().add(output * PIECE + cell).cast() = values[output];
                }
            }
        }
    }

    /// The same row of two planes, which share much of what they read. There is one output.
    #[inline(always)]
    fn two_rows(
        &self,
        row: &Row<'_, T, D, I>,
        first: &mut [MaybeUninit<T>],
        second: &mut [MaybeUninit<T>],
    ) {
        for cell in 0..first.len() {
            // SAFETY: `run_pairs` passes rows of one length.
            unsafe {
                let late = Late { function: Self::cell, stage: self };
                let values = [late.call(row, 0, cell), late.call(row, 1, cell)];
                *first.as_mut_ptr().add(cell).cast() = values[0];
                *second.as_mut_ptr().add(cell).cast() = values[1];
            }
        }
    }
}

/// A call that the compiler sees through only late.
///
/// A long closure is inlined only if it has one caller, and a loop vectorizes only if it is. But
/// each loop, for each set of vector instructions, needs a copy. Behind this call, the closure is
/// inlined into the one `cell` first, and `cell` into the copies afterwards. Likewise, a loop's
/// references keep their meaning only if it is inlined late.
struct Late<'a, S, A, B, C, R> {
    function: fn(&S, A, B, C) -> R,
    stage: &'a S,
}

impl<S, A, B, C, R> Late<'_, S, A, B, C, R> {
    /// The feature is one that all such processors have. It keeps `rustc` from inlining this.
    ///
    /// # Safety
    ///
    /// It asks nothing.
    #[inline]
    #[cfg_attr(target_arch = "x86_64", target_feature(enable = "sse2"))]
    unsafe fn call(&self, a: A, b: B, c: C) -> R {
        (self.function)(self.stage, a, b, c)
    }
}

/// The cells of the shortest vector that is worth a loop.
const fn vector_cells<T>() -> usize {
    (CACHE_LINE / 2).div_ceil(size_of::<T>())
}

vectorized! {
    /// Computes the first `pairs` pairs of planes. It takes only whole vectors, of which the last
    /// overlaps the cells before it: a loop over single cells would be slow, and would keep the
    /// closure's constants in registers twice.
    ///
    /// # Safety
    ///
    /// As for [`Kernel::run`]. There is one output, and a row holds a vector.
    unsafe fn run_pairs<T: Pod, F, const D: usize, const I: usize, const O: usize>(stage: &Closure<T, F, D, I, O>, block: &Block<'_>, pairs: usize)
    where
        F: Fn([Neighbourhood<'_, T, D>; I], Point<D>) -> [T; O] + Send + Sync,
    {
        let (output, len, vector) = (&block.outputs[0], block.len, const { vector_cells::<T>() });
        let (mut first, row_stride) = (Row::first_of(block, &stage.limits), block.row_stride());
        let most = len / (2 * vector) * (2 * vector);
        for pair in 0..pairs {
            for number in 0..if D > 2 { block.rows } else { 1 } {
                // SAFETY: the output holds the block, and is ours alone.
                unsafe {
                    let (one, other) = (output.row::<MaybeUninit<T>>(2 * pair, number), output.row::<MaybeUninit<T>>(2 * pair + 1, number));
                    let row = first.moved(number, row_stride, 0);
                    Late { function: Closure::two_rows, stage }.call(&row, from_raw_parts_mut(one, most), from_raw_parts_mut(other, most));
                    let mut done = most;
                    while done < len {
                        let start = done.min(len - vector);
                        let (one, other) = (from_raw_parts_mut(one.add(start), vector), from_raw_parts_mut(other.add(start), vector));
                        Late { function: Closure::two_rows, stage }.call(&first.moved(number, row_stride, start), one, other);
                        done += vector;
                    }
                }
            }
            first.next_plane(block.period);
            first.next_plane(block.period);
        }
    }

    /// Computes the planes from `skipped` on.
    ///
    /// # Safety
    ///
    /// As for [`Kernel::run`].
    unsafe fn run_planes<T: Pod, F, const D: usize, const I: usize, const O: usize>(stage: &Closure<T, F, D, I, O>, block: &Block<'_>, skipped: usize)
    where
        F: Fn([Neighbourhood<'_, T, D>; I], Point<D>) -> [T; O] + Send + Sync,
    {
        let (outputs, len) = (&block.outputs[..O], block.len);
        let (mut first, row_stride) = (Row::first_of(block, &stage.limits), block.row_stride());
        let mut pieces = [[MaybeUninit::<T>::uninit(); PIECE]; O];
        for _ in 0..skipped {
            first.next_plane(block.period);
        }
        for plane in skipped..block.planes {
            for number in 0..if D > 2 { block.rows } else { 1 } {
                let mut done = 0;
                while done < len {
                    let count = if O == 1 { len } else { PIECE.min(len - done) };
                    // SAFETY: the outputs hold the block, and are ours alone.
                    unsafe {
                        let target = |output: usize| from_raw_parts_mut(outputs[output].row::<MaybeUninit<T>>(plane, number).add(done), count);
                        let out = if O == 1 { target(0) } else { pieces.as_flattened_mut() };
                        Late { function: Closure::row, stage }.call(&first.moved(number, row_stride, done), count, out);
                        for output in 0..if O > 1 { O } else { 0 } {
                            target(output).copy_from_slice(&pieces[output][..count]);
                        }
                    }
                    done += count;
                }
            }
            first.next_plane(block.period);
        }
    }
}

impl<T: Pod, F, const D: usize, const I: usize, const O: usize> Kernel for Closure<T, F, D, I, O>
where
    F: Fn([Neighbourhood<'_, T, D>; I], Point<D>) -> [T; O] + Send + Sync,
{
    unsafe fn run(&self, block: &Block<'_>) {
        let mut done = 0;
        // SAFETY: the contract is the same, and the conditions hold.
        unsafe {
            if const { O == 1 && D > 1 } && block.len >= vector_cells::<T>() {
                run_pairs(self, block, block.planes / 2);
                done = block.planes / 2 * 2;
            }
            if done < block.planes {
                run_planes(self, block, done);
            }
        }
    }
}
