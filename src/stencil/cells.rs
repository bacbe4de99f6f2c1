//! Boxes of cells, where they lie in memory, and copies between such places.

use std::ops::Range;

use itertools::Itertools;

pub(super) use crate::halo::CACHE_LINE;

/// A range of global coordinates for each axis. They run on past the ends of the array. There are
/// at least two axes: a vector gets a first one of a single cell.
pub(super) type Cells = Vec<Range<isize>>;

pub(super) fn count(cells: &[Range<isize>]) -> usize {
    cells.iter().map(Range::len).product()
}

pub(super) fn common(a: &[Range<isize>], b: &[Range<isize>]) -> Option<Cells> {
    let along = |(a, b): (&Range<isize>, &Range<isize>)| {
        Some(a.start.max(b.start)..a.end.min(b.end)).filter(|cells| !cells.is_empty())
    };
    a.iter().zip(b).map(along).collect()
}

pub(super) fn widened(cells: &[Range<isize>], margin: &[usize]) -> Cells {
    let along = |(cells, &margin): (&Range<isize>, &usize)| {
        cells.start - margin as isize..cells.end + margin as isize
    };
    cells.iter().zip(margin).map(along).collect()
}

/// Gives a vector's one axis a `first` one before it.
pub(super) fn lifted<T>(first: T, axes: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut axes = axes.into_iter().collect_vec();
    if axes.len() == 1 {
        axes.insert(0, first);
    }
    axes
}

/// The first cells of the box's runs along the axes `within`, in C order.
pub(super) fn starts(
    cells: &[Range<isize>],
    within: &[usize],
) -> impl Iterator<Item = Vec<isize>> + use<> {
    let along = |(axis, cells): (usize, &Range<isize>)| {
        cells.start..if within.contains(&axis) { cells.end.min(cells.start + 1) } else { cells.end }
    };
    cells.iter().enumerate().map(along).multi_cartesian_product()
}

/// The axis along which a plane's rows follow each other, if a plane has several.
pub(super) fn row_axis(axes: usize) -> Option<usize> {
    (axes > 2).then_some(axes - 2)
}

/// A buffer that copies read or write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Place {
    /// The plane at hand.
    Plane,
    /// A field's array.
    Array(usize),
    /// A field's deep ghosts.
    Shell(usize),
    /// Cells that are set aside for other tiles.
    Aside,
}

/// Where a box of cells lies. The last axis is contiguous.
#[derive(Clone, Debug)]
pub(super) struct View {
    pub place: Place,
    pub cells: Cells,
    pub strides: Vec<isize>,
    /// The position that the cell at coordinates zero would have.
    pub origin: isize,
}

impl View {
    /// A box in C order, from position `start` on.
    pub(super) fn contiguous(place: Place, cells: Cells, start: usize) -> Self {
        let strides = (0..cells.len()).map(|axis| count(&cells[axis + 1..]) as isize).collect();
        Self::strided(place, cells, strides, start)
    }

    pub(super) fn strided(place: Place, cells: Cells, strides: Vec<isize>, start: usize) -> Self {
        let first = cells.iter().map(|cells| cells.start).collect_vec();
        let view = Self { place, cells, strides, origin: 0 };
        Self { origin: (start as isize).wrapping_sub(view.position(&first)), ..view }
    }

    pub(super) fn position(&self, cell: &[isize]) -> isize {
        let add =
            |sum: isize, (at, &stride): (&isize, _)| sum.wrapping_add(at.wrapping_mul(stride));
        cell.iter().zip(&self.strides).fold(self.origin, add)
    }

    /// A cell's position from the first of its plane, and the stride between rows.
    pub(super) fn within_plane(&self, cell: &[isize]) -> (isize, isize) {
        let End { first, plane, row, .. } = self.end(cell);
        (first - (cell[0] - self.cells[0].start) * plane, row)
    }

    fn end(&self, first: &[isize]) -> End {
        let row = row_axis(first.len()).map_or(0, |axis| self.strides[axis]);
        End { place: self.place, first: self.position(first), plane: self.strides[0], row }
    }
}

/// One end of a copy: its first position, and its strides.
#[derive(Clone, Copy, Debug)]
pub(super) struct End {
    pub place: Place,
    pub first: isize,
    pub plane: isize,
    pub row: isize,
}

/// A copy of some rows in each of some planes.
#[derive(Clone, Debug)]
pub(super) struct Patch {
    pub planes: Range<isize>,
    pub rows: usize,
    pub len: usize,
    pub from: End,
    pub to: End,
}

impl Patch {
    /// The copies of those of `cells` that both views hold.
    pub(super) fn between(from: &View, to: &View, cells: &[Range<isize>]) -> Vec<Self> {
        let held = common(cells, &from.cells).and_then(|cells| common(&cells, &to.cells));
        let Some(cells) = held else { return Vec::new() };
        let (last, rows) = (cells.len() - 1, row_axis(cells.len()));
        let patch = |first: Vec<isize>| Self {
            planes: cells[0].clone(),
            rows: rows.map_or(1, |axis| cells[axis].len()),
            len: cells[last].len(),
            from: from.end(&first),
            to: to.end(&first),
        };
        starts(&cells, &[0, rows.unwrap_or(0), last]).map(patch).collect()
    }
}
