//! Runs a user's closure over rows of cells, in loops that the compiler can vectorize.

// Iterator adapters may be compiled in another unit, and are then inlined too late for the
// compiler to learn that a row's output is apart from its inputs.
#![expect(clippy::needless_range_loop)]

use std::array::from_fn;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::Index;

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

    /// The only call of the closure. Output `n` goes to `out[n * PIECE..][..len]`. That `out` is a
    /// reference tells the compiler that no input is written.
    #[inline(always)]
    fn row(&self, row: &Row<'_, T, D, I>, len: usize, out: &mut [MaybeUninit<T>]) {
        let Row { inputs, first } = *row;
        for cell in 0..len {
            let (mut around, mut point) = (inputs, first);
            for input in 0..I {
                around[input].at = around[input].at.wrapping_add(cell as isize);
            }
            point.index[D - 1] = point.index[D - 1].wrapping_add(cell);
            let values = (self.update)(around, point);
            for output in 0..O {
                // SAFETY: `run_rows` passes room for `len` cells of each output.
                unsafe { *out.as_mut_ptr().add(output * PIECE + cell).cast() = values[output] };
            }
        }
    }
}

/// A call that the compiler sees through only late.
///
/// A long closure is inlined only if it has one caller, and the loop vectorizes only if it is. But
/// each set of vector instructions needs its own copy of the loop. Behind this call, the closure
/// is inlined into the one `row` first, and `row` into the copies afterwards.
struct LateCall<'a, S, R, T> {
    function: fn(&S, &R, usize, &mut [T]),
    stage: &'a S,
}

impl<S, R, T> LateCall<'_, S, R, T> {
    /// The feature is one that all such processors have. It keeps `rustc` from inlining this.
    ///
    /// # Safety
    ///
    /// It asks nothing.
    #[inline]
    #[cfg_attr(target_arch = "x86_64", target_feature(enable = "sse2"))]
    unsafe fn call(&self, row: &R, len: usize, out: &mut [T]) {
        (self.function)(self.stage, row, len, out);
    }
}

/// The next run of cells of a row, of which `done` are. The compiler's loop ends with single cells,
/// so a last cache line that overlaps those before it is quicker than more than a few of them.
#[inline(always)]
fn next_run<T>(done: usize, len: usize, longest: usize) -> (usize, usize) {
    let (line, left) = ((CACHE_LINE / size_of::<T>()).max(1), (len - done).min(longest));
    match left % line {
        rest if rest <= 2 || len < line => (done, left),
        rest if left > rest => (done, left - rest),
        _ => (len - line, line),
    }
}

vectorized! {
    /// # Safety
    ///
    /// As for [`Kernel::run`].
    unsafe fn run_rows<T: Pod, F, const D: usize, const I: usize, const O: usize>(closure: &Closure<T, F, D, I, O>, block: &Block<'_>)
    where
        F: Fn([Neighbourhood<'_, T, D>; I], Point<D>) -> [T; O] + Send + Sync,
    {
        let skipped = usize::from(D == 1);
        let (inputs, outputs) = (&block.inputs[..I], &block.outputs[..O]);
        let (mut strides, mut index) = ([0; D], [0; D]);
        for axis in 0..D {
            (strides[axis], index[axis]) = (block.strides[skipped + axis], block.index[skipped + axis]);
        }
        let (row_stride, len) = (block.row_stride(), block.len);
        let mut pieces = [[MaybeUninit::<T>::uninit(); PIECE]; O];
        let mut plane_index = block.plane;
        for plane in 0..block.planes {
            if D > 1 {
                index[0] = plane_index;
                plane_index = if plane_index + 1 == block.period { 0 } else { plane_index + 1 };
            }
            for number in 0..if D > 2 { block.rows } else { 1 } {
                let mut done = 0;
                while done < len {
                    let (start, count) = next_run::<T>(done, len, if O == 1 { len } else { PIECE });
                    let at = block.at + number as isize * row_stride + start as isize;
                    let blank = Neighbourhood { planes: std::ptr::null(), at, strides, limits: Limits::NONE, _cells: PhantomData };
                    let mut row = Row { inputs: [blank; I], first: Point { index, step: block.step } };
                    for input in 0..I {
                        row.inputs[input].planes = inputs[input].wrapping_add(plane);
                        row.inputs[input].limits = closure.limits[input];
                    }
                    row.first.index[D.saturating_sub(2)] += number;
                    row.first.index[D - 1] += start;
                    // SAFETY: the outputs hold the block, and are ours alone.
                    unsafe {
                        let target = |output: usize| outputs[output].row::<MaybeUninit<T>>(plane, number).add(start);
                        let out = if O == 1 { std::slice::from_raw_parts_mut(target(0), count) } else { pieces.as_flattened_mut() };
                        LateCall { function: Closure::row, stage: closure }.call(&row, count, out);
                        for output in 0..if O > 1 { O } else { 0 } {
                            target(output).copy_from_nonoverlapping(pieces[output].as_ptr(), count);
                        }
                    }
                    done = start + count;
                }
            }
        }
    }
}

impl<T: Pod, F, const D: usize, const I: usize, const O: usize> Kernel for Closure<T, F, D, I, O>
where
    F: Fn([Neighbourhood<'_, T, D>; I], Point<D>) -> [T; O] + Send + Sync,
{
    unsafe fn run(&self, block: &Block<'_>) {
        // SAFETY: the contract is the same.
        unsafe { run_rows(self, block) }
    }
}
