//! Cuts a box into boxes that are each one run of a file. Pure arithmetic, with no communicator.

use std::ops::Range;

use itertools::Itertools;

use super::header::Contents;

/// The pieces of a box, numbered in the order of the file.
pub(super) struct Pieces {
    /// The slowest in the file first.
    axes: Vec<Cut>,
}

struct Cut {
    axis: usize,
    global_len: usize,
    cells: Range<usize>,
    /// How many of them one piece takes.
    step: usize,
}

pub(super) struct Piece {
    /// In global indices.
    pub cells: Vec<Range<usize>>,
    /// How many cells lie before it in the file.
    pub start: usize,
}

impl Cut {
    fn count(&self) -> usize {
        self.cells.len().div_ceil(self.step)
    }
}

impl Pieces {
    /// No piece has more than `max_cells`, or one if that is zero.
    pub(super) fn new(contents: &Contents, cells: &[Range<usize>], max_cells: usize) -> Self {
        let mut fastest_first = (0..cells.len()).collect_vec();
        if !contents.fortran_order {
            fastest_first.reverse();
        }
        let mut room = max_cells;
        let cut = |axis: usize| {
            let (global_len, cells) = (contents.shape[axis], cells[axis].clone());
            let step = room.min(cells.len()).max(1);
            // A run goes on into the next axis only if it has covered this one.
            room = if step == global_len { room / step } else { 1 };
            Cut { axis, global_len, cells, step }
        };
        let mut axes = fastest_first.into_iter().map(cut).collect_vec();
        axes.reverse();
        Self { axes }
    }

    pub(super) fn count(&self) -> usize {
        self.axes.iter().map(Cut::count).product()
    }

    /// The cells of the largest piece.
    pub(super) fn largest(&self) -> usize {
        self.axes.iter().map(|cut| cut.step).product()
    }

    /// Past the last, pieces are empty.
    pub(super) fn get(&self, mut number: usize) -> Piece {
        let mut piece = Piece { cells: vec![0..0; self.axes.len()], start: 0 };
        if number < self.count() {
            let mut stride = 1;
            for cut in self.axes.iter().rev() {
                let first = cut.cells.start + number % cut.count() * cut.step;
                piece.cells[cut.axis] = first..cut.cells.end.min(first + cut.step);
                piece.start += first * stride;
                (number, stride) = (number / cut.count(), stride * cut.global_len);
            }
        }
        piece
    }
}
