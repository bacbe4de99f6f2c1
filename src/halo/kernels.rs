//! The loops that move or combine entries. Packing, unpacking and local copies all use them.

use std::marker::PhantomData;

use bytemuck::Pod;
use multiversion::target::match_target;

use super::jobs::{FROM, Job, Shape, TO, Walk};
use crate::ops::{Op, Second};

/// The memory that jobs run on.
#[derive(Clone, Copy)]
pub(super) struct Buffers {
    /// Where entry zero is, or would be.
    pub to: *mut u8,
    pub from: *const u8,
    pub entry_bytes: usize,
    /// Whether the jobs' ends trade places.
    pub packs: bool,
    /// Whether a target may come twice, so that its entries must keep their order.
    pub repeats: bool,
}

// SAFETY: these are only addresses; parallel jobs touch different entries.
unsafe impl Sync for Buffers {}

/// The loops for one element type and op.
pub(super) trait Kernel: Sync {
    /// # Safety
    ///
    /// Every entry of the jobs is valid, holds whole elements, and is not being accessed by
    /// anything else in conflict. No source entry is also a target.
    unsafe fn run(&self, jobs: &[Job], buffers: &Buffers);
}

#[repr(transparent)]
pub(super) struct Combining<T, O>(O, PhantomData<fn(T)>);

impl<T, O> Combining<T, O> {
    #[inline(always)]
    pub(super) fn of(op: &O) -> &Self {
        // SAFETY: the wrapper is transparent.
        unsafe { &*std::ptr::from_ref(op).cast() }
    }
}

impl<T: Pod, O: Op<T>> Kernel for Combining<T, O> {
    unsafe fn run(&self, jobs: &[Job], buffers: &Buffers) {
        // SAFETY: the contract is the same.
        unsafe { execute::<T, O>(jobs, buffers, &self.0) }
    }
}

/// Copies entries of any type, in the widest words that divide them.
pub(super) struct Copying;

impl Kernel for Copying {
    unsafe fn run(&self, jobs: &[Job], buffers: &Buffers) {
        // SAFETY: the contract is the same, and any bytes are valid words.
        unsafe {
            match buffers.entry_bytes.trailing_zeros() {
                3.. => execute::<u64, _>(jobs, buffers, &Second),
                2 => execute::<u32, _>(jobs, buffers, &Second),
                1 => execute::<u16, _>(jobs, buffers, &Second),
                0 => execute::<u8, _>(jobs, buffers, &Second),
            }
        }
    }
}

/// Compiles functions for each set of vector instructions, and picks one at run time.
macro_rules! vectorized {
    ($($function:item)*) => {
        $(#[multiversion::multiversion(targets("x86_64+avx512f+avx512bw+avx512vl+avx512vbmi2", "x86_64+avx2+fma"))] $function)*
    };
}

pub(crate) use vectorized;

vectorized! {
    /// The vector instructions that the kernels use on this processor.
    pub fn vector_instructions() -> &'static str {
        match_target! {
            "x86_64+avx512f" => "AVX-512",
            "x86_64+avx2+fma" => "AVX2",
            "x86_64" => "SSE2",
            "aarch64" => "NEON",
            _ => "none",
        }
    }

    /// # Safety
    ///
    /// As for [`Kernel::run`].
    unsafe fn sweep_any<T: Pod, O: Op<T>>(to: &Cursor<T>, from: &Cursor<T>, size: [usize; 3], twins: bool, op: &O) {
        // Narrow rows get loops whose width the compiler knows.
        // SAFETY: by this function's contract.
        unsafe {
            match (size[2], twins) {
                (1, false) => sweep::<T, O, 1>(to, from, size, false, op),
                (2, false) => sweep::<T, O, 2>(to, from, size, false, op),
                (3, false) => sweep::<T, O, 3>(to, from, size, false, op),
                (4, false) => sweep::<T, O, 4>(to, from, size, false, op),
                (1, true) => sweep::<T, O, 1>(to, from, size, true, op),
                (2, true) => sweep::<T, O, 2>(to, from, size, true, op),
                (3, true) => sweep::<T, O, 3>(to, from, size, true, op),
                (4, true) => sweep::<T, O, 4>(to, from, size, true, op),
                _ => sweep::<T, O, ANY_WIDTH>(to, from, size, twins, op),
            }
        }
    }

    /// # Safety
    ///
    /// As for [`Kernel::run`].
    unsafe fn walk_any<T: Pod, O: Op<T>>(to: &Cursor<T>, from: &Cursor<T>, entries: usize, values: usize, op: &O) {
        // SAFETY: by this function's contract.
        unsafe {
            match values {
                1 => walk(to, from, entries, 1, op),
                2 => walk(to, from, entries, 2, op),
                3 => walk(to, from, entries, 3, op),
                _ => walk(to, from, entries, values, op),
            }
        }
    }

    /// # Safety
    ///
    /// As for [`Kernel::run`].
    unsafe fn run_any<T: Pod, O: Op<T>>(to: *mut T, from: *const T, values: usize, op: &O) {
        // SAFETY: by this function's contract.
        unsafe { combine_run(to, from, values, op) }
    }
}

/// One end of a job in memory, with strides in elements.
struct Cursor<T> {
    start: *mut T,
    row_stride: isize,
    plane_stride: isize,
    twin: isize,
    indices: *const u32,
}

impl<T> Cursor<T> {
    #[inline(always)]
    fn new(base: *const u8, walk: &Walk, per_entry: usize) -> Self {
        let elements = |entries: isize| entries * per_entry as isize;
        Self {
            start: base.cast::<T>().cast_mut().wrapping_add(walk.start * per_entry),
            row_stride: elements(walk.row_stride),
            plane_stride: elements(walk.plane_stride),
            twin: elements(walk.twin),
            indices: walk.indices,
        }
    }

    fn reversed(self, planes: usize, rows: usize) -> Self {
        let last =
            (planes - 1) as isize * self.plane_stride + (rows - 1) as isize * self.row_stride;
        let start = self.start.wrapping_offset(last);
        Self { start, row_stride: -self.row_stride, plane_stride: -self.plane_stride, ..self }
    }
}

const ANY_WIDTH: usize = 0;

/// More narrow rows than this overflow a core's own cache.
const MANY_ROWS: usize = 2048;

const ROWS_AHEAD: isize = 16;

/// So do the cache lines of longer lists.
const MANY_ENTRIES: usize = 1 << 14;

const ENTRIES_AHEAD: usize = 64;

pub(crate) const CACHE_LINE: usize = 64;

/// Lists this short cost less than choosing a loop for them.
const TINY: usize = 8;

/// # Safety
///
/// As for [`Kernel::run`].
#[inline]
unsafe fn execute<T: Pod, O: Op<T>>(jobs: &[Job], buffers: &Buffers, op: &O) {
    let per_entry = buffers.entry_bytes / size_of::<T>();
    let [to, from] = if buffers.packs { [FROM, TO] } else { [TO, FROM] };
    for Job { ends, shape } in jobs {
        let (to, from) = (
            Cursor::new(buffers.to, &ends[to], per_entry),
            Cursor::new(buffers.from, &ends[from], per_entry),
        );
        // SAFETY: by this function's contract.
        unsafe {
            match *shape {
                Shape::List { entries: entries @ ..=TINY } if per_entry == 1 => {
                    walk::<T, O>(&to, &from, entries, 1, op)
                }
                Shape::List { entries: entries @ MANY_ENTRIES.. }
                    if is_sparse([to.indices, from.indices], entries, buffers.entry_bytes) =>
                {
                    match per_entry {
                        1 => walk_far(&to, &from, entries, 1, !buffers.repeats, op),
                        _ => walk_far(&to, &from, entries, per_entry, !buffers.repeats, op),
                    }
                }
                Shape::List { entries } => walk_any(&to, &from, entries, per_entry, op),
                Shape::Grid { width, rows: 1, planes: 1 } => {
                    run_any(to.start, from.start, width * per_entry, op)
                }
                Shape::Grid { width, rows, planes } | Shape::Twins { width, rows, planes } => {
                    // Solvers sweep upwards, so the last rows are the ones still in cache; and
                    // unpacking then starts where packing has just been.
                    let backwards = buffers.packs && planes * rows >= MANY_ROWS;
                    let [to, from] = [to, from]
                        .map(|end| if backwards { end.reversed(planes, rows) } else { end });
                    let twins = matches!(shape, Shape::Twins { .. });
                    sweep_any(&to, &from, [planes, rows, width * per_entry], twins, op);
                }
            }
        }
    }
}

/// Raw pointers keep this a vector loop. Slices would turn a copy into `memcpy`, whose
/// `rep movsb` is several times slower on some processors when the two ends are aligned unalike.
#[inline(always)]
unsafe fn combine_run<T: Pod, O: Op<T>>(to: *mut T, from: *const T, values: usize, op: &O) {
    for at in 0..values {
        // SAFETY: the caller's runs hold `values` elements, though perhaps unaligned.
        unsafe {
            let combined = op.combine(to.add(at).read_unaligned(), from.add(at).read_unaligned());
            to.add(at).write_unaligned(combined);
        }
    }
}

/// Reading a whole row before writing any lets the compiler move it in one piece.
#[inline(always)]
unsafe fn combine_row<T: Pod, O: Op<T>, const WIDTH: usize>(
    to: *mut T,
    from: *const T,
    values: usize,
    op: &O,
) {
    // SAFETY: the caller's rows hold `WIDTH` elements, or else `values`.
    unsafe {
        if WIDTH == ANY_WIDTH {
            return combine_run(to, from, values, op);
        }
        let (to, from) = (to.cast::<[T; WIDTH]>(), from.cast::<[T; WIDTH]>());
        let (mut row, incoming) = (to.read_unaligned(), from.read_unaligned());
        (0..WIDTH).for_each(|at| row[at] = op.combine(row[at], incoming[at]));
        to.write_unaligned(row);
    }
}

#[inline(always)]
unsafe fn sweep<T: Pod, O: Op<T>, const WIDTH: usize>(
    to: &Cursor<T>,
    from: &Cursor<T>,
    [planes, rows, values]: [usize; 3],
    twins: bool,
    op: &O,
) {
    let prefetches = WIDTH != ANY_WIDTH && planes * rows >= MANY_ROWS;
    let sparse = if to.row_stride.abs() > from.row_stride.abs() { to } else { from };
    for plane in 0..planes as isize {
        let mut target = to.start.wrapping_offset(plane * to.plane_stride);
        let mut source = from.start.wrapping_offset(plane * from.plane_stride);
        let mut ahead = sparse
            .start
            .wrapping_offset(plane * sparse.plane_stride + ROWS_AHEAD * sparse.row_stride);
        for _ in 0..rows {
            if prefetches {
                prefetch(ahead);
                ahead = ahead.wrapping_offset(sparse.row_stride);
            }
            // SAFETY: these are rows of the caller's job.
            unsafe {
                combine_row::<T, O, WIDTH>(target, source, values, op);
                if twins {
                    combine_row::<T, O, WIDTH>(
                        target.offset(to.twin),
                        source.offset(from.twin),
                        values,
                        op,
                    );
                }
            }
            target = target.wrapping_offset(to.row_stride);
            source = source.wrapping_offset(from.row_stride);
        }
    }
}

#[inline(always)]
fn prefetch<T>(address: *const T) {
    // SAFETY: a prefetch is only a hint, valid for any address.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    let _ = address;
}

/// Takes over the cache lines of a slot, which this rank is about to read and will then write.
#[inline(always)]
pub(super) fn prefetch_to_write(start: *const u8, bytes: usize) {
    for line in (0..bytes).step_by(CACHE_LINE).map(|at| start.wrapping_add(at)) {
        // SAFETY: it is only a hint, valid for any address. The intrinsic would need a target
        // feature, though processors without it ignore the instruction.
        #[cfg(target_arch = "x86_64")]
        unsafe {
            std::arch::asm!("prefetchw [{}]", in(reg) line, options(nostack, readonly, preserves_flags));
        }
        let _ = line;
    }
}

#[inline(always)]
unsafe fn walk<T: Pod, O: Op<T>>(
    to: &Cursor<T>,
    from: &Cursor<T>,
    entries: usize,
    values: usize,
    op: &O,
) {
    let (
        &Cursor { start: to, indices: targets, .. },
        &Cursor { start: from, indices: sources, .. },
    ) = (to, from);
    // SAFETY: these are entries of the caller's job, which has an index for each.
    unsafe {
        let pair = |target: usize, source: usize| {
            combine_run(to.add(target * values), from.add(source * values), values, op)
        };
        let index = |indices: *const u32, at: usize| *indices.add(at) as usize;
        if targets.is_null() {
            (0..entries).for_each(|at| pair(at, index(sources, at)));
        } else if sources.is_null() {
            (0..entries).for_each(|at| pair(index(targets, at), at));
        } else {
            (0..entries).for_each(|at| pair(index(targets, at), index(sources, at)));
        }
    }
}

/// Whether a list has indices at one end, whose entries lie about a cache line apart or more. In
/// denser ones, fetching ahead only costs.
///
/// # Safety
///
/// The list has so many entries, and at least [`MANY_ENTRIES`].
unsafe fn is_sparse(ends: [*const u32; 2], entries: usize, entry_bytes: usize) -> bool {
    let indices = match ends.map(<*const u32>::is_null) {
        [false, true] => ends[0],
        [true, false] => ends[1],
        _ => return false,
    };
    // SAFETY: by this function's contract.
    let sample = (0..entries).step_by(entries / 16).map(|at| unsafe { *indices.add(at) });
    let (low, high) = sample.fold((u32::MAX, 0), |(low, high), at| (at.min(low), at.max(high)));
    (high - low) as usize * entry_bytes >= entries * CACHE_LINE
}

/// A [`walk`] of a long list, with indices at one end. It goes `backwards` for the reason that a
/// sweep does.
#[inline(always)]
unsafe fn walk_far<T: Pod, O: Op<T>>(
    to: &Cursor<T>,
    from: &Cursor<T>,
    entries: usize,
    values: usize,
    backwards: bool,
    op: &O,
) {
    let gathers = to.indices.is_null();
    let (listed, flat) = if gathers { (from, to.start) } else { (to, from.start) };
    let &Cursor { start, indices, .. } = listed;
    // SAFETY: these are entries of the caller's job, which has an index for each.
    unsafe {
        let cell = |at: usize| start.add(*indices.add(at) as usize * values);
        let visit = |at: usize, ahead: usize| {
            prefetch(cell(ahead));
            match gathers {
                true => combine_run(flat.add(at * values), cell(at), values, op),
                false => combine_run(cell(at), flat.add(at * values), values, op),
            }
        };
        if backwards {
            (ENTRIES_AHEAD..entries).rev().for_each(|at| visit(at, at - ENTRIES_AHEAD));
            (0..ENTRIES_AHEAD).for_each(|at| visit(at, at));
        } else {
            (0..entries).for_each(|at| visit(at, (at + ENTRIES_AHEAD).min(entries - 1)));
        }
    }
}
