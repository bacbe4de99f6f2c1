//! The loops that move or combine entries. Packing, unpacking and local copies all use them.

use std::marker::PhantomData;

use bytemuck::Pod;

use multiversion::target::match_target;

use crate::ops::{Op, Second};

/// Rows of a grid in memory, with strides in bytes.
#[derive(Clone, Copy)]
pub(super) struct Lattice {
    pub start: *mut u8,
    pub row_stride: isize,
    pub plane_stride: isize,
}

/// Entries in memory: at the given indices, or else consecutive.
#[derive(Clone, Copy)]
pub(super) struct Listed {
    pub base: *mut u8,
    pub indices: Option<*const u32>,
}

/// Entries to take `from` one place and combine into another, in order.
#[derive(Clone, Copy)]
pub(super) enum Job {
    Grid { to: Lattice, from: Lattice, width: usize, rows: usize, planes: usize },
    List { to: Listed, from: Listed, entries: usize },
}

/// The loops for one element type and op.
pub(super) trait Kernel: Sync {
    /// # Safety
    ///
    /// Every entry of the job is valid, holds whole elements, and is not being accessed by
    /// anything else in conflict. No source entry is also a target.
    unsafe fn run(&self, job: &Job, entry_bytes: usize);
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
    unsafe fn run(&self, job: &Job, entry_bytes: usize) {
        // SAFETY: the contract is the same.
        unsafe { execute::<T, O>(job, entry_bytes / size_of::<T>(), &self.0) }
    }
}

/// Copies entries of any type, in the widest words that divide them.
pub(super) struct Copying;

impl Kernel for Copying {
    #[inline]
    unsafe fn run(&self, job: &Job, entry_bytes: usize) {
        // SAFETY: the contract is the same, and any bytes are valid words.
        unsafe {
            match entry_bytes.trailing_zeros() {
                0 => execute::<u8, _>(job, entry_bytes, &Second),
                1 => execute::<u16, _>(job, entry_bytes / 2, &Second),
                2 => execute::<u32, _>(job, entry_bytes / 4, &Second),
                _ => execute::<u64, _>(job, entry_bytes / 8, &Second),
            }
        }
    }
}

/// Compiles functions for each set of vector instructions, and picks one at run time.
macro_rules! vectorized {
    ($($function:item)*) => {
        $(#[multiversion::multiversion(targets("x86_64+avx512f+avx512bw+avx512vl+avx512vbmi2", "x86_64+avx2"))] $function)*
    };
}

pub(crate) use vectorized;

vectorized! {
    /// The vector instructions that the kernels use on this processor.
    pub fn vector_instructions() -> &'static str {
        match_target! {
            "x86_64+avx512f" => "AVX-512",
            "x86_64+avx2" => "AVX2",
            "x86_64" => "SSE2",
            "aarch64" => "NEON",
            _ => "none",
        }
    }

    /// # Safety
    ///
    /// As for [`Kernel::run`], with entries of `per_entry` elements.
    unsafe fn execute<T: Pod, O: Op<T>>(job: &Job, per_entry: usize, op: &O) {
        // Narrow rows and entries get loops whose width the compiler knows.
        // SAFETY: by this function's contract.
        unsafe {
            match *job {
                Job::Grid { to, from, width, rows, planes } => match width * per_entry {
                    1 => sweep::<T, O>(to, from, [planes, rows, 1], op),
                    2 => sweep::<T, O>(to, from, [planes, rows, 2], op),
                    3 => sweep::<T, O>(to, from, [planes, rows, 3], op),
                    4 => sweep::<T, O>(to, from, [planes, rows, 4], op),
                    values => sweep::<T, O>(to, from, [planes, rows, values], op),
                },
                Job::List { to, from, entries } => match per_entry {
                    1 => walk::<T, O>(to, from, entries, 1, op),
                    2 => walk::<T, O>(to, from, entries, 2, op),
                    3 => walk::<T, O>(to, from, entries, 3, op),
                    _ => walk::<T, O>(to, from, entries, per_entry, op),
                },
            }
        }
    }
}

/// Raw pointers keep this a vector loop. Slices would turn a copy into `memcpy`, whose
/// `rep movsb` is several times slower on some processors when the two ends are aligned unalike.
#[inline(always)]
unsafe fn combine_run<T: Pod, O: Op<T>>(to: *mut u8, from: *const u8, values: usize, op: &O) {
    let (to, from) = (to.cast::<T>(), from.cast::<T>());
    for at in 0..values {
        // SAFETY: the caller's runs hold `values` elements, though perhaps unaligned.
        unsafe {
            let combined = op.combine(to.add(at).read_unaligned(), from.add(at).read_unaligned());
            to.add(at).write_unaligned(combined);
        }
    }
}

#[inline(always)]
unsafe fn sweep<T: Pod, O: Op<T>>(
    to: Lattice,
    from: Lattice,
    [planes, rows, values]: [usize; 3],
    op: &O,
) {
    for plane in 0..planes as isize {
        let mut target = to.start.wrapping_offset(plane * to.plane_stride);
        let mut source = from.start.wrapping_offset(plane * from.plane_stride);
        for _ in 0..rows {
            // SAFETY: these are rows of the caller's job.
            unsafe { combine_run::<T, O>(target, source, values, op) };
            target = target.wrapping_offset(to.row_stride);
            source = source.wrapping_offset(from.row_stride);
        }
    }
}

#[inline(always)]
unsafe fn walk<T: Pod, O: Op<T>>(to: Listed, from: Listed, entries: usize, values: usize, op: &O) {
    let entry_bytes = values * size_of::<T>();
    // SAFETY: these are entries of the caller's job, which has an index for each.
    unsafe {
        let pair = |target: usize, source: usize| {
            let (to, from) =
                (to.base.add(target * entry_bytes), from.base.add(source * entry_bytes));
            combine_run::<T, O>(to, from, values, op);
        };
        let index = |indices: *const u32, at: usize| *indices.add(at) as usize;
        match (to.indices, from.indices) {
            (None, Some(from)) => (0..entries).for_each(|at| pair(at, index(from, at))),
            (Some(to), None) => (0..entries).for_each(|at| pair(index(to, at), at)),
            (Some(to), Some(from)) => {
                (0..entries).for_each(|at| pair(index(to, at), index(from, at)))
            }
            (None, None) => combine_run::<T, O>(to.base, from.base, entries * values, op),
        }
    }
}
