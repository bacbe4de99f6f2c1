//! Selections as work for the kernels. Jobs count in entries, so they serve every field.

use std::ops::Range;

use super::selection::{Grid, Selection, Stretch};

/// Runs of up to this many entries share their cache lines with other cells.
const NARROW: usize = 8;

/// How many later jobs are tried as a twin. A box has 26 pieces.
const TWIN_SEARCH: usize = 32;

/// The places of the two ends in a job. Packing runs the jobs of unpacking the other way.
pub(super) const TO: usize = 0;
pub(super) const FROM: usize = 1;

/// Where one end's entries lie.
#[derive(Clone, Copy)]
pub(super) struct Walk {
    pub start: usize,
    pub row_stride: isize,
    pub plane_stride: isize,
    /// From each row to its twin.
    pub twin: isize,
    /// For a list: one offset from `start` for each entry, or null if they are consecutive.
    pub indices: *const u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Shape {
    Grid {
        width: usize,
        rows: usize,
        planes: usize,
    },
    /// Two grids, swept together.
    Twins {
        width: usize,
        rows: usize,
        planes: usize,
    },
    List {
        entries: usize,
    },
}

/// Entries to take from one end and combine into the other, in order.
#[derive(Clone, Copy)]
pub(super) struct Job {
    pub ends: [Walk; 2],
    pub shape: Shape,
}

// SAFETY: the indices are a selection's, which nothing changes once it is compiled.
unsafe impl Send for Job {}
// SAFETY: as above.
unsafe impl Sync for Job {}

impl Walk {
    #[inline(always)]
    pub(super) fn listed(start: usize, indices: Option<&[u32]>) -> Self {
        let indices = indices.map_or(std::ptr::null(), <[u32]>::as_ptr);
        Self { start, row_stride: 0, plane_stride: 0, twin: 0, indices }
    }

    #[inline(always)]
    fn of(stretch: Stretch<'_>) -> Self {
        match stretch {
            Stretch::Grid(Grid { start, row_stride, plane_stride, .. }) => {
                Self { row_stride, plane_stride, ..Self::listed(start, None) }
            }
            Stretch::Gather { base, indices } => Self::listed(base, Some(indices)),
        }
    }
}

impl Job {
    /// Takes consecutive entries, from number `first` on, into a stretch.
    #[inline(always)]
    pub(super) fn unpacking(stretch: Stretch<'_>, first: usize) -> Self {
        let mut flat = Walk::listed(first, None);
        let shape = match stretch {
            Stretch::Grid(Grid { width, rows, planes, .. }) => {
                (flat.row_stride, flat.plane_stride) = (width as isize, (width * rows) as isize);
                Shape::Grid { width, rows, planes }
            }
            Stretch::Gather { indices, .. } => Shape::List { entries: indices.len() },
        };
        Self { ends: [Walk::of(stretch), flat], shape }
    }

    /// Takes one stretch into another that is as long, if they pair up.
    fn between(source: Stretch<'_>, target: Stretch<'_>) -> Option<Self> {
        let with_source = |job: Self| Self { ends: [job.ends[TO], Walk::of(source)], ..job };
        match (source, target) {
            _ if let Some(first) = source.as_run() => Some(Self::unpacking(target, first)),
            _ if let Some(first) = target.as_run() => {
                let Self { ends: [from, to], shape } = Self::unpacking(source, first);
                Some(Self { ends: [to, from], shape })
            }
            (Stretch::Grid(a), Stretch::Grid(b)) if a.has_shape_of(&b) => {
                Some(with_source(Self::unpacking(target, 0)))
            }
            (Stretch::Gather { .. }, Stretch::Gather { .. }) => {
                Some(with_source(Self::unpacking(target, 0)))
            }
            _ => None,
        }
    }

    /// Both jobs as one, if their rows lie between each other's: the two faces of an array's
    /// fastest axis share their cache lines.
    fn with_twin(&self, other: &Self) -> Option<Self> {
        let Shape::Grid { width: width @ ..=NARROW, rows: rows @ 2.., planes } = self.shape else {
            return None;
        };
        let mut ends = self.ends;
        for (own, theirs) in ends.iter_mut().zip(other.ends) {
            own.twin = theirs.start.wrapping_sub(own.start) as isize;
        }
        let strides = |job: &Self| job.ends.map(|walk| (walk.row_stride, walk.plane_stride));
        let interleaved = ends[TO].twin.unsigned_abs() < ends[TO].row_stride.unsigned_abs();
        (other.shape == self.shape && strides(self) == strides(other) && interleaved)
            .then_some(Self { ends, shape: Shape::Twins { width, rows, planes } })
    }
}

/// The jobs that unpack a whole selection, in order.
pub(super) fn unpacking(selection: &Selection) -> Vec<Job> {
    let mut jobs = Vec::new();
    selection.for_each_stretch(0..selection.entries(), |stretch, at| {
        jobs.push(Job::unpacking(stretch, at))
    });
    jobs
}

/// The jobs that take a `range` of one selection into the other, in order. They end early if
/// [`pair_up`] is false.
pub(super) fn carrying(
    from: &Selection,
    to: &Selection,
    mut range: Range<usize>,
) -> impl Iterator<Item = Job> {
    std::iter::from_fn(move || {
        let mut target = (!range.is_empty()).then(|| to.stretch_from(range.start, range.len()))?;
        let mut source = from.stretch_from(range.start, target.entries());
        while source.entries() != target.entries() {
            target = to.stretch_from(range.start, source.entries());
            source = from.stretch_from(range.start, target.entries());
        }
        range.start += target.entries();
        Job::between(source, target)
    })
}

/// Whether every range of the two selections can be carried.
pub(super) fn pair_up(from: &Selection, to: &Selection) -> bool {
    let mut at = 0;
    while at < to.entries() {
        let ((source, source_at), (target, target_at)) =
            (from.piece_around(at), to.piece_around(at));
        let are_grids = [source, target]
            .iter()
            .all(|piece| matches!(piece, Stretch::Grid(grid) if !grid.is_run()));
        if Job::between(source, target).is_none() || (are_grids && source_at != target_at) {
            return false;
        }
        at = (source_at + source.entries()).min(target_at + target.entries());
    }
    true
}

/// The same work in another order, with twins joined.
pub(super) fn fused(jobs: &[Job]) -> Box<[Job]> {
    let mut left: Vec<Option<Job>> = jobs.iter().copied().map(Some).collect();
    let fuse = |number: usize| {
        let job = left[number].take()?;
        let mut later = left[number + 1..].iter_mut().take(TWIN_SEARCH);
        let twins =
            later.find_map(|other| job.with_twin(other.as_ref()?).inspect(|_| *other = None));
        twins.or(Some(job))
    };
    (0..jobs.len()).filter_map(fuse).collect()
}
