//! Groups, compiled: runs, strided runs and gathers. All index arithmetic of the engine is here.

use std::ops::Range;

/// `planes` × `rows` runs of `width` consecutive positions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grid {
    /// The first position.
    pub start: usize,
    /// The length of each run.
    pub width: usize,
    /// The runs in a plane.
    pub rows: usize,
    /// From one run to the next.
    pub row_stride: isize,
    /// The number of planes.
    pub planes: usize,
    /// From one plane to the next.
    pub plane_stride: isize,
}

impl Grid {
    pub(super) fn run(start: usize, width: usize) -> Self {
        Self { start, width, rows: 1, row_stride: 0, planes: 1, plane_stride: 0 }
    }

    /// The number of positions.
    #[inline]
    pub fn entries(&self) -> usize {
        self.width * self.rows * self.planes
    }

    #[inline]
    pub(super) fn is_run(&self) -> bool {
        self.rows * self.planes == 1
    }

    pub(super) fn has_shape_of(&self, other: &Self) -> bool {
        (self.width, self.rows, self.planes) == (other.width, other.rows, other.planes)
    }

    /// Whether the strides show that no position comes twice.
    pub(super) fn is_plainly_distinct(&self) -> bool {
        let plane_extent = (self.rows - 1) * self.row_stride.unsigned_abs() + self.width;
        (self.rows == 1 || self.row_stride.unsigned_abs() >= self.width)
            && (self.planes == 1 || self.plane_stride.unsigned_abs() >= plane_extent)
    }

    fn row_start(&self, plane: usize, row: usize) -> usize {
        self.start.wrapping_add_signed(
            plane as isize * self.plane_stride + row as isize * self.row_stride,
        )
    }

    /// Each run, in order.
    pub fn runs(self) -> impl Iterator<Item = Range<usize>> {
        let starts = move |plane| (0..self.rows).map(move |row| self.row_start(plane, row));
        (0..self.planes).flat_map(starts).map(move |start| start..start + self.width)
    }

    /// The largest grid that begins at entry `from` and has at most `limit` entries.
    #[inline]
    pub(super) fn part(&self, from: usize, limit: usize) -> Self {
        if from == 0 && limit >= self.entries() {
            return *self;
        }
        let (column, rows_before) = (from % self.width, from / self.width);
        let (plane, row) = (rows_before / self.rows, rows_before % self.rows);
        let start = self.row_start(plane, row) + column;
        let whole_rows = limit / self.width;
        if column > 0 || whole_rows == 0 {
            Self::run(start, limit.min(self.width - column))
        } else if row > 0 || whole_rows < self.rows {
            Self { start, rows: whole_rows.min(self.rows - row), planes: 1, ..*self }
        } else {
            Self { start, planes: (whole_rows / self.rows).min(self.planes - plane), ..*self }
        }
    }
}

/// Positions that one kernel call handles.
#[derive(Clone, Copy, Debug)]
pub enum Stretch<'a> {
    /// Regular positions.
    Grid(Grid),
    /// The positions `base + index`.
    Gather {
        /// What all the indices count from.
        base: usize,
        /// One for each entry.
        indices: &'a [u32],
    },
}

impl Stretch<'_> {
    /// The number of positions.
    #[inline]
    pub fn entries(&self) -> usize {
        match self {
            Self::Grid(grid) => grid.entries(),
            Self::Gather { indices, .. } => indices.len(),
        }
    }

    /// The largest stretch that begins at entry `from` and has at most `limit` entries.
    #[inline]
    pub(super) fn part(&self, from: usize, limit: usize) -> Self {
        match *self {
            Self::Grid(grid) => Self::Grid(grid.part(from, limit)),
            Self::Gather { base, indices } => {
                Self::Gather { base, indices: &indices[from..indices.len().min(from + limit)] }
            }
        }
    }

    #[inline]
    pub(super) fn as_run(&self) -> Option<usize> {
        match self {
            Self::Grid(grid) if grid.is_run() => Some(grid.start),
            _ => None,
        }
    }

    fn for_each_run(&self, mut visit: impl FnMut(Range<usize>)) {
        match *self {
            Self::Grid(grid) => grid.runs().for_each(visit),
            Self::Gather { base, indices } => {
                indices.iter().map(|&index| base + index as usize).for_each(|at| visit(at..at + 1));
            }
        }
    }
}

#[derive(Clone, Debug)]
struct Piece {
    /// The entries before this piece.
    offset: usize,
    shape: Shape,
}

#[derive(Clone, Debug)]
enum Shape {
    Grid(Grid),
    Gather { base: usize, indices: Range<usize> },
}

/// All that one rank sends to one peer, or receives from it, as an ordered list of positions.
/// Every position is within the buffer that the plan was built for.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pieces: Vec<Piece>,
    indices: Vec<u32>,
    entries: usize,
    runs: usize,
}

/// A selection of more runs than this is packed, however long they are.
const MAX_PLAIN_RUNS: usize = 8;

impl Selection {
    /// The number of positions.
    #[inline]
    pub fn entries(&self) -> usize {
        self.entries
    }

    /// Calls `visit` with stretches that cover `range` in order, each with its first entry's
    /// number.
    #[inline(always)]
    pub fn for_each_stretch<'a>(
        &'a self,
        range: Range<usize>,
        mut visit: impl FnMut(Stretch<'a>, usize),
    ) {
        let mut at = range.start;
        let first = if at == 0 { 0 } else { self.piece_at(at) };
        for piece in &self.pieces[first..] {
            let whole = self.stretch(piece);
            while at < range.end.min(piece.offset + whole.entries()) {
                let part = whole.part(at - piece.offset, range.end - at);
                visit(part, at);
                at += part.entries();
            }
            if at >= range.end {
                break;
            }
        }
    }

    /// The positions of the entries in `range`.
    pub(super) fn positions(&self, range: Range<usize>) -> Vec<usize> {
        let mut positions = Vec::with_capacity(range.len());
        self.for_each_stretch(range, |stretch, _| {
            stretch.for_each_run(|run| positions.extend(run))
        });
        positions
    }

    /// The largest stretch that begins at entry `at` and has at most `limit` entries.
    #[inline]
    pub(super) fn stretch_from(&self, at: usize, limit: usize) -> Stretch<'_> {
        let piece = &self.pieces[self.piece_at(at)];
        self.stretch(piece).part(at - piece.offset, limit)
    }

    /// The whole piece that holds entry `at`, with its first entry's number.
    pub(super) fn piece_around(&self, at: usize) -> (Stretch<'_>, usize) {
        let piece = &self.pieces[self.piece_at(at)];
        (self.stretch(piece), piece.offset)
    }

    #[inline]
    fn piece_at(&self, entry: usize) -> usize {
        self.pieces.partition_point(|piece| piece.offset <= entry) - 1
    }

    #[inline(always)]
    fn stretch(&self, piece: &Piece) -> Stretch<'_> {
        match &piece.shape {
            Shape::Grid(grid) => Stretch::Grid(*grid),
            Shape::Gather { base, indices } => {
                Stretch::Gather { base: *base, indices: &self.indices[indices.clone()] }
            }
        }
    }

    /// Roughly the bytes of cache lines that `entries` of these positions touch.
    #[inline]
    pub(super) fn footprint(&self, entries: usize, entry_bytes: usize) -> usize {
        let runs = if entries == self.entries {
            self.runs
        } else {
            entries / (self.entries / self.runs.max(1)).max(1)
        };
        entries * entry_bytes + runs * 48
    }

    pub(super) fn runs(&self) -> usize {
        self.runs
    }

    pub(super) fn for_each_run(&self, mut visit: impl FnMut(Range<usize>)) {
        self.pieces.iter().for_each(|piece| self.stretch(piece).for_each_run(&mut visit));
    }

    /// Where each run ends, in entries, if there are only a few runs.
    pub(super) fn plain_run_ends(&self) -> Option<Vec<usize>> {
        let end = |piece: &Piece| match piece.shape {
            Shape::Grid(grid) if grid.is_run() => Some(piece.offset + grid.width),
            _ => None,
        };
        (self.pieces.len() <= MAX_PLAIN_RUNS).then(|| self.pieces.iter().map(end).collect())?
    }

    /// The indices of all its gathers, in order.
    #[cfg(feature = "cuda")]
    pub(super) fn indices(&self) -> &[u32] {
        &self.indices
    }

    pub(super) fn heap_bytes(&self) -> usize {
        size_of_val(&self.pieces[..]) + size_of_val(&self.indices[..])
    }

    pub(super) fn push_grid(&mut self, grid: Grid) {
        match self.pieces.last_mut().map(|piece| &mut piece.shape) {
            Some(Shape::Grid(last))
                if last.is_run() && grid.is_run() && last.start + last.width == grid.start =>
            {
                last.width += grid.width;
            }
            _ => {
                self.pieces.push(Piece { offset: self.entries, shape: Shape::Grid(grid) });
                self.runs += grid.rows * grid.planes;
            }
        }
        self.entries += grid.entries();
    }

    pub(super) fn push_index(&mut self, position: usize) {
        let index = position as u32;
        let (own_base, at) = (position - index as usize, self.indices.len());
        match self.pieces.last_mut().map(|piece| &mut piece.shape) {
            Some(Shape::Gather { base, indices }) if *base == own_base => indices.end += 1,
            _ => {
                let shape = Shape::Gather { base: own_base, indices: at..at + 1 };
                self.pieces.push(Piece { offset: self.entries, shape });
            }
        }
        self.indices.push(index);
        self.entries += 1;
        self.runs += 1;
    }

    pub(super) fn finished(mut self) -> Self {
        // A short run on its own is still a run: its entries may be large.
        if let [Piece { shape: Shape::Gather { base, .. }, .. }] = self.pieces[..]
            && self.indices.windows(2).all(|pair| pair[0].checked_add(1) == Some(pair[1]))
        {
            let run = Grid::run(base + self.indices[0] as usize, self.entries);
            self = Self::default();
            self.push_grid(run);
        }
        self.pieces.shrink_to_fit();
        self.indices.shrink_to_fit();
        self
    }
}
