//! Packing and unpacking in ordinary memory, on the rank's Rayon pool where that pays.

use std::collections::HashMap;
use std::ops::Range;

use parking_lot::Mutex;
use rayon::prelude::*;

use super::kernels::{Copying, Job, Kernel, Lattice, Listed};
use super::memory::{Field, Memory, Selected};
use super::selection::{Grid, Selection, Stretch};
use crate::comm::Pool;
use crate::{Communicator, Result};

/// Ordinary memory.
#[derive(Clone)]
pub struct Host {
    pool: Pool,
    threads: usize,
    /// The footprint from which the pool is used; never, with one thread.
    parallel_from: usize,
}

impl Host {
    /// The host memory of this rank, with its pool.
    pub fn of(comm: &Communicator) -> Self {
        let pool = comm.runtime().node().pool().clone();
        let threads = pool.threads();
        let parallel_from =
            if threads > 1 { comm.runtime().settings().parallel_pack } else { usize::MAX };
        Self { pool, threads, parallel_from }
    }

    /// Runs `work` on `range`, in parallel parts if it is large.
    #[inline(always)]
    fn spread(
        &self,
        selection: &Selection,
        range: Range<usize>,
        field: &Field<'_>,
        work: impl Fn(Range<usize>) + Sync,
    ) {
        match self.parts(selection, &range, field) {
            1 => work(range),
            parts => self.in_parts(range, parts, &work),
        }
    }

    #[inline(always)]
    fn parts(&self, selection: &Selection, range: &Range<usize>, field: &Field<'_>) -> usize {
        if self.threads == 1 {
            return 1;
        }
        let footprint = selection.footprint(range.len(), field.entry_bytes);
        if footprint < self.parallel_from {
            return 1;
        }
        // Several parts a thread, so that the caller takes over from a worker that wakes late.
        (footprint / (self.parallel_from / 8).max(1)).clamp(2, 4 * self.threads)
    }

    #[inline(never)]
    fn in_parts(&self, range: Range<usize>, parts: usize, work: &(dyn Fn(Range<usize>) + Sync)) {
        let step = range.len().div_ceil(parts);
        let boundary = |part: usize| range.end.min(range.start + part * step);
        self.pool.install(|| {
            (0..parts).into_par_iter().for_each(|part| work(boundary(part)..boundary(part + 1)))
        });
    }

    /// Unpacks a large selection in which positions repeat: piece by piece, and within a piece so
    /// that one thread has all the entries of a position, in order.
    ///
    /// # Safety
    ///
    /// As for [`Memory::unpack`].
    unsafe fn unpack_repeats(
        &self,
        field: &Field<'_>,
        entries: &Selected<'_, Self>,
        packed: Packed,
    ) {
        let Selected { selection, prepared, range } = entries;
        selection.for_each_stretch(range.clone(), |stretch, at| {
            let own = at..at + stretch.entries();
            // SAFETY: by this function's contract; parallel parts share no position.
            let serially = |part| unsafe { unpack_range(field, selection, part, packed) };
            let parts = self.parts(selection, &own, field);
            match stretch {
                Stretch::Grid(grid) if parts > 1 && grid.is_plainly_distinct() => {
                    self.in_parts(own, parts, &serially)
                }
                Stretch::Gather { base, indices }
                    if parts > 1 && u32::try_from(indices.len()).is_ok() =>
                {
                    let mut orders = prepared.by_destination.lock();
                    let order = &*orders.entry(own).or_insert_with(|| ByDestination::of(indices));
                    self.in_parts(0..indices.len(), parts, &|part| {
                        let part = order.next_boundary(part.start)..order.next_boundary(part.end);
                        let listed = |base, indices: &[u32]| Listed {
                            base,
                            indices: Some(indices[part.clone()].as_ptr()),
                        };
                        let to = listed(entry(field.target, base, field), &order.targets);
                        let from = listed(packed.entry(at, field), &order.sources);
                        // SAFETY: as above.
                        unsafe { field.apply(&Job::List { to, from, entries: part.len() }) };
                    });
                }
                _ => serially(own),
            }
        });
    }
}

/// What [`Host`] keeps for a selection.
pub struct Prepared {
    repeats: bool,
    /// For ranges of entries, built when they are first unpacked in parallel.
    by_destination: Mutex<HashMap<Range<usize>, ByDestination>>,
}

/// A gather's entries, sorted by position and then by their order.
struct ByDestination {
    targets: Vec<u32>,
    sources: Vec<u32>,
}

impl ByDestination {
    fn of(indices: &[u32]) -> Self {
        let mut sources: Vec<u32> = (0..indices.len() as u32).collect();
        sources.par_sort_by_key(|&source| indices[source as usize]);
        Self { targets: sources.iter().map(|&source| indices[source as usize]).collect(), sources }
    }

    /// The first entry from `at` on that starts a new position.
    fn next_boundary(&self, at: usize) -> usize {
        at.checked_sub(1).map_or(0, |before| {
            self.targets.partition_point(|&target| target <= self.targets[before])
        })
    }
}

/// Consecutive entries, of which the one numbered `first` is at `start`.
#[derive(Clone, Copy)]
struct Packed {
    start: *mut u8,
    first: usize,
}

// SAFETY: parallel parts touch different entries.
unsafe impl Sync for Packed {}

impl Packed {
    #[inline(always)]
    fn entry(self, number: usize, field: &Field<'_>) -> *mut u8 {
        entry(self.start, number - self.first, field)
    }
}

#[inline(always)]
fn entry(base: *const u8, position: usize, field: &Field<'_>) -> *mut u8 {
    base.cast_mut().wrapping_add(position * field.entry_bytes)
}

#[inline(always)]
fn lattice(base: *const u8, grid: &Grid, field: &Field<'_>) -> Lattice {
    let bytes = field.entry_bytes as isize;
    Lattice {
        start: entry(base, grid.start, field),
        row_stride: grid.row_stride * bytes,
        plane_stride: grid.plane_stride * bytes,
    }
}

/// The job that takes consecutive entries at `flat` into a stretch of `base`.
#[inline(always)]
fn scatter(base: *const u8, stretch: Stretch<'_>, flat: *mut u8, field: &Field<'_>) -> Job {
    match stretch {
        Stretch::Grid(grid @ Grid { width, rows, planes, .. }) => {
            let row_stride = (width * field.entry_bytes) as isize;
            let from =
                Lattice { start: flat, row_stride, plane_stride: row_stride * rows as isize };
            Job::Grid { to: lattice(base, &grid, field), from, width, rows, planes }
        }
        Stretch::Gather { base: first, indices } => Job::List {
            to: Listed { base: entry(base, first, field), indices: Some(indices.as_ptr()) },
            from: Listed { base: flat, indices: None },
            entries: indices.len(),
        },
    }
}

/// The job that takes a stretch of `base` into consecutive entries at `flat`.
#[inline(always)]
fn gather(base: *const u8, stretch: Stretch<'_>, flat: *mut u8, field: &Field<'_>) -> Job {
    match scatter(base, stretch, flat, field) {
        Job::Grid { to, from, width, rows, planes } => {
            Job::Grid { to: from, from: to, width, rows, planes }
        }
        Job::List { to, from, entries } => Job::List { to: from, from: to, entries },
    }
}

/// # Safety
///
/// As for [`Memory::unpack`], and nothing else touches these positions meanwhile.
#[inline(always)]
unsafe fn unpack_range(
    field: &Field<'_>,
    selection: &Selection,
    range: Range<usize>,
    packed: Packed,
) {
    selection.for_each_stretch(range, |stretch, at| {
        // SAFETY: by this function's contract.
        unsafe { field.apply(&scatter(field.target, stretch, packed.entry(at, field), field)) };
    });
}

/// The job for as many entries from `at` on as both selections have in one stretch, and their
/// number.
fn carry_job(
    field: &Field<'_>,
    from: &Selection,
    to: &Selection,
    at: usize,
    limit: usize,
) -> (Job, usize) {
    let mut target = to.stretch_from(at, limit);
    let mut source = from.stretch_from(at, target.entries());
    while source.entries() != target.entries() {
        target = to.stretch_from(at, source.entries());
        source = from.stretch_from(at, target.entries());
    }
    let job = match (source, target) {
        _ if let Some(start) = target.as_run() => {
            gather(field.source, source, entry(field.target, start, field), field)
        }
        _ if let Some(start) = source.as_run() => {
            scatter(field.target, target, entry(field.source, start, field), field)
        }
        (Stretch::Grid(source), Stretch::Grid(target @ Grid { width, rows, planes, .. }))
            if source.has_shape_of(&target) =>
        {
            let (to, from) =
                (lattice(field.target, &target, field), lattice(field.source, &source, field));
            Job::Grid { to, from, width, rows, planes }
        }
        (Stretch::Gather { base: source, indices: sources }, Stretch::Gather { base, indices }) => {
            Job::List {
                to: Listed {
                    base: entry(field.target, base, field),
                    indices: Some(indices.as_ptr()),
                },
                from: Listed {
                    base: entry(field.source, source, field),
                    indices: Some(sources.as_ptr()),
                },
                entries: indices.len(),
            }
        }
        _ => unreachable!("`can_carry` accepts only pieces that pair up"),
    };
    (job, target.entries())
}

// SAFETY: the jobs cover exactly the selected entries, and parallel parts are joined.
unsafe impl Memory for Host {
    const IS_HOST: bool = true;

    type Prepared = Prepared;

    fn prepare(&self, _: &Selection, repeats: bool) -> Result<Prepared> {
        Ok(Prepared { repeats, by_destination: Mutex::default() })
    }

    #[inline(always)]
    unsafe fn pack(&self, field: &Field<'_>, entries: Selected<'_, Self>, packed: *mut u8) {
        let packed = &Packed { start: packed, first: entries.range.start };
        self.spread(
            entries.selection,
            entries.range,
            field,
            #[inline(always)]
            |part| {
                entries.selection.for_each_stretch(part, |stretch, at| {
                    let job = gather(field.source, stretch, packed.entry(at, field), field);
                    // SAFETY: by this function's contract; parts fill different bytes of `packed`.
                    unsafe { Copying.run(&job, field.entry_bytes) };
                });
            },
        );
    }

    #[inline(always)]
    unsafe fn unpack(&self, field: &Field<'_>, entries: Selected<'_, Self>, packed: *const u8) {
        let packed = &Packed { start: packed.cast_mut(), first: entries.range.start };
        let Selected { selection, prepared, ref range } = entries;
        // SAFETY: by this function's contract; without repeats, parts share no position.
        unsafe {
            match self.parts(selection, range, field) {
                1 => unpack_range(field, selection, entries.range, *packed),
                _ if prepared.repeats => self.unpack_repeats(field, &entries, *packed),
                parts => self.in_parts(entries.range, parts, &|part| {
                    unpack_range(field, selection, part, *packed)
                }),
            }
        }
    }

    fn can_carry(&self, from: &Selection, to: &Selection) -> bool {
        let mut at = 0;
        while at < to.entries() {
            let ((source, source_at), (target, target_at)) =
                (from.piece_around(at), to.piece_around(at));
            let pair_up = match (source, target) {
                _ if source.as_run().is_some() || target.as_run().is_some() => true,
                (Stretch::Grid(a), Stretch::Grid(b)) => {
                    source_at == target_at && a.has_shape_of(&b)
                }
                (Stretch::Gather { .. }, Stretch::Gather { .. }) => true,
                _ => false,
            };
            if !pair_up {
                return false;
            }
            at = (source_at + source.entries()).min(target_at + target.entries());
        }
        true
    }

    unsafe fn carry(&self, field: &Field<'_>, from: &Selection, to: Selected<'_, Self>) {
        let carry_range = |range: Range<usize>| {
            let mut at = range.start;
            while at < range.end {
                let (job, entries) = carry_job(field, from, to.selection, at, range.end - at);
                // SAFETY: by this function's contract; without repeats, parts share no position.
                unsafe { field.apply(&job) };
                at += entries;
            }
        };
        if to.prepared.repeats {
            carry_range(to.range.clone());
        } else {
            self.spread(to.selection, to.range.clone(), field, carry_range);
        }
    }
}
