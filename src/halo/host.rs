//! Packing and unpacking in ordinary memory, on the rank's Rayon pool where that pays.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::OnceLock;

use parking_lot::Mutex;
use rayon::prelude::*;

use super::jobs::{self, Job, Shape, Walk};
use super::kernels::{Buffers, Copying, Kernel};
use super::memory::Field;
use super::selection::{Selection, Stretch};
use crate::Communicator;
use crate::comm::Pool;

/// Ordinary memory.
pub(super) struct Host {
    pool: Pool,
    threads: usize,
    /// The footprint from which the pool is used.
    parallel_from: usize,
}

/// What [`Host`] keeps for a selection.
pub(super) struct Prepared {
    repeats: bool,
    /// From this size of entry on, the whole selection goes to the pool.
    parallel_entry: usize,
    /// For the whole selection, in any order.
    fused: Box<[Job]>,
    /// The same in order, if that matters and differs.
    ordered: Option<Box<[Job]>>,
    /// For a rank that is its own peer, built at the first call.
    carrying: OnceLock<Box<[Job]>>,
    /// For ranges of entries, built when they are first unpacked in parallel.
    by_destination: Mutex<HashMap<Range<usize>, ByDestination>>,
}

impl Prepared {
    pub(super) fn bytes(&self) -> usize {
        let lists = [Some(&self.fused), self.ordered.as_ref(), self.carrying.get()];
        let orders = self.by_destination.lock().keys().map(Range::len).sum::<usize>();
        lists.into_iter().flatten().map(|jobs| size_of_val(&**jobs)).sum::<usize>()
            + orders * 2 * size_of::<u32>()
    }
}

/// A range of a selection's entries.
pub(super) struct Selected<'a> {
    pub selection: &'a Selection,
    /// What [`Host::prepare`] made of this very selection.
    pub prepared: &'a Prepared,
    pub range: Range<usize>,
}

impl Host {
    /// The host memory of this rank, with its pool.
    pub(super) fn of(comm: &Communicator) -> Self {
        let pool = comm.runtime().node().pool().clone();
        Self {
            threads: pool.threads(),
            pool,
            parallel_from: comm.runtime().settings().parallel_pack,
        }
    }

    /// Into how many parallel parts a range of entries is divided.
    fn parts(&self, selection: &Selection, range: &Range<usize>, buffers: &Buffers) -> usize {
        if self.threads == 1 {
            return 1;
        }
        let footprint = selection.footprint(range.len(), buffers.entry_bytes);
        if footprint < self.parallel_from {
            return 1;
        }
        // Several parts a thread, so that the caller takes over from a worker that wakes late.
        (footprint / (self.parallel_from / 8).max(1)).clamp(2, 4 * self.threads)
    }

    /// Whether these entries are a whole selection that one thread handles: the usual case.
    #[inline(always)]
    fn is_simple(entries: &Selected<'_>, buffers: &Buffers) -> bool {
        entries.range.len() == entries.selection.entries()
            && buffers.entry_bytes < entries.prepared.parallel_entry
    }

    fn in_parts(&self, range: Range<usize>, parts: usize, work: &(dyn Fn(Range<usize>) + Sync)) {
        if parts == 1 {
            return work(range);
        }
        let step = range.len().div_ceil(parts);
        let boundary = |part: usize| range.end.min(range.start + part * step);
        self.pool.install(|| {
            (0..parts).into_par_iter().for_each(|part| work(boundary(part)..boundary(part + 1)))
        });
    }

    /// Packs or unpacks any range of entries.
    ///
    /// # Safety
    ///
    /// As for [`Self::pack`] or [`Self::unpack`].
    #[inline(never)]
    unsafe fn run_range(&self, kernel: &dyn Kernel, entries: Selected<'_>, buffers: &Buffers) {
        let Selected { selection, prepared, range } = entries;
        let serially = |part| {
            // SAFETY: by this function's contract; parallel parts write no position twice.
            selection.for_each_stretch(part, |stretch, at| unsafe {
                kernel.run(&[Job::unpacking(stretch, at)], buffers)
            });
        };
        let parts = self.parts(selection, &range, buffers);
        if parts == 1 || !buffers.repeats {
            return self.in_parts(range, parts, &serially);
        }
        // Positions repeat: go piece by piece, and give one thread all the entries of a position.
        selection.for_each_stretch(range, |stretch, at| {
            let own = at..at + stretch.entries();
            let parts = self.parts(selection, &own, buffers);
            match stretch {
                Stretch::Grid(grid) if grid.is_plainly_distinct() => {
                    self.in_parts(own, parts, &serially)
                }
                Stretch::Gather { base, indices }
                    if parts > 1 && u32::try_from(indices.len()).is_ok() =>
                {
                    let mut orders = prepared.by_destination.lock();
                    let order = &*orders.entry(own).or_insert_with(|| ByDestination::of(indices));
                    // SAFETY: as above.
                    self.in_parts(0..indices.len(), parts, &|part| unsafe {
                        kernel.run(&[order.job(part, base, at)], buffers)
                    });
                }
                _ => serially(own),
            }
        });
    }
}

/// A gather's entries, sorted by position and then by their order.
struct ByDestination {
    targets: Vec<u32>,
    sources: Vec<u32>,
}

impl ByDestination {
    fn of(indices: &[u32]) -> Self {
        let mut sources: Vec<u32> = (0..indices.len() as u32).collect();
        sources.sort_by_key(|&source| indices[source as usize]);
        Self { targets: sources.iter().map(|&source| indices[source as usize]).collect(), sources }
    }

    /// Unpacks the positions whose first entries are in `part`. The gather counts from `base`, and
    /// begins at entry `first` of its selection.
    fn job(&self, part: Range<usize>, base: usize, first: usize) -> Job {
        let next_position = |at: usize| {
            at.checked_sub(1).map_or(0, |before| {
                self.targets.partition_point(|&target| target <= self.targets[before])
            })
        };
        let part = next_position(part.start)..next_position(part.end);
        let ends = [
            Walk::listed(base, Some(&self.targets[part.clone()])),
            Walk::listed(first, Some(&self.sources[part.clone()])),
        ];
        Job { ends, shape: Shape::List { entries: part.len() } }
    }
}

/// Where entry zero would be, if `packed` holds the entries from number `first` on.
#[inline(always)]
fn origin(packed: *const u8, first: usize, field: &Field<'_>) -> *mut u8 {
    packed.cast_mut().wrapping_sub(first * field.entry_bytes)
}

impl Host {
    /// `repeats` tells whether a position comes twice.
    pub(super) fn prepare(&self, selection: &Selection, repeats: bool) -> Prepared {
        let ordered = jobs::unpacking(selection);
        let fused = jobs::fused(&ordered);
        let ordered = (repeats && fused.len() < ordered.len()).then(|| ordered.into());
        let entries = selection.entries();
        let parallel_entry = match self.threads {
            1 => usize::MAX,
            _ => self
                .parallel_from
                .saturating_sub(selection.footprint(entries, 0))
                .div_ceil(entries.max(1)),
        };
        Prepared {
            repeats,
            parallel_entry,
            fused,
            ordered,
            carrying: OnceLock::new(),
            by_destination: Mutex::default(),
        }
    }

    /// Copies the selected entries of the field's source to `packed`, in order.
    ///
    /// # Safety
    ///
    /// The field fits the selection's plan, and `packed` has room for the entries.
    #[inline(always)]
    pub(super) unsafe fn pack(&self, field: &Field<'_>, entries: Selected<'_>, packed: *mut u8) {
        let to = origin(packed, entries.range.start, field);
        let buffers = Buffers {
            to,
            from: field.source,
            entry_bytes: field.entry_bytes,
            packs: true,
            repeats: false,
        };
        // SAFETY: by this function's contract.
        unsafe {
            if Self::is_simple(&entries, &buffers) {
                Copying.run(&entries.prepared.fused, &buffers);
            } else {
                self.run_range(&Copying, entries, &buffers);
            }
        }
    }

    /// Combines the entries at `packed` into the selected ones of the field's target, with the
    /// result of doing so in order.
    ///
    /// # Safety
    ///
    /// The field fits the selection's plan, and `packed` holds the entries.
    #[inline(always)]
    pub(super) unsafe fn unpack(
        &self,
        field: &Field<'_>,
        entries: Selected<'_>,
        packed: *const u8,
    ) {
        let buffers =
            field.filled_from(origin(packed, entries.range.start, field), entries.prepared.repeats);
        let Prepared { fused, ordered, .. } = entries.prepared;
        // SAFETY: by this function's contract.
        unsafe {
            if Self::is_simple(&entries, &buffers) {
                field.kernel().run(ordered.as_ref().unwrap_or(fused), &buffers);
            } else {
                self.run_range(field.kernel(), entries, &buffers);
            }
        }
    }

    /// Packs and unpacks in one step, for a rank that is its own peer.
    ///
    /// # Safety
    ///
    /// The field fits both selections' plan, they [`pair_up`](jobs::pair_up), and no source entry
    /// is also a target.
    pub(super) unsafe fn carry(&self, field: &Field<'_>, from: &Selection, to: Selected<'_>) {
        let repeats = to.prepared.repeats;
        let buffers = field.filled_from(field.source, repeats);
        // SAFETY: by this function's contract; without repeats, parts share no position.
        let run = |jobs: &[Job]| unsafe { field.kernel().run(jobs, &buffers) };
        if Self::is_simple(&to, &buffers) || (repeats && to.range.len() == to.selection.entries()) {
            run(to.prepared.carrying.get_or_init(|| {
                let ordered: Vec<Job> = jobs::carrying(from, to.selection, to.range).collect();
                if repeats { ordered.into() } else { jobs::fused(&ordered) }
            }));
        } else {
            let parts = if repeats { 1 } else { self.parts(to.selection, &to.range, &buffers) };
            self.in_parts(to.range, parts, &|part| {
                jobs::carrying(from, to.selection, part).for_each(|job| run(&[job]))
            });
        }
    }
}
