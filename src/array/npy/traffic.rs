//! Moves cells between the ranks and an open file, one bounded piece at a time.
//!
//! Where every rank's box lies in the file in long runs, each reads or writes its own. Otherwise
//! that would take a system call for every short row. Then each rank takes one contiguous share of
//! the file instead, and a redistribution carries each piece of it from or to its owners.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::ops::Range;

use itertools::Itertools;
use ndarray::{ArrayView, ArrayViewMut, AxisDescription, Dimension, ShapeBuilder, Slice};

use super::element::{NpyElement, swap_bytes};
use super::header::Contents;
use super::pieces::{Piece, Pieces};
use crate::array::dimension;
use crate::{Decomposition, Redistribution, Result, ops};

/// Large enough to hide the cost of planning a redistribution.
const PIECE_BYTES: usize = 4 << 20;

/// From here on, a system call for each run costs less than moving the cells between ranks.
const LONG_RUN_BYTES: usize = 16 << 10;

/// Collective.
pub(super) fn write<T: NpyElement, D: Dimension>(
    file: &File,
    contents: &Contents,
    owners: &Decomposition,
    owned: ArrayView<'_, T, D>,
) -> Result<()> {
    let mut stage = Stage::<T>::new(file, contents, owners)?;
    if stage.is_direct {
        return stage.each_own_piece(|stage, piece| {
            stage.view::<D>(piece).assign(&owned.slice_each_axis(in_owned(piece, owners)));
            stage.store(piece)
        });
    }
    stage.each_round(|stage, piece, handlers| {
        let mut cells = stage.view(piece);
        cells.fill(T::zeroed());
        Redistribution::new(owners, handlers)?.apply(owned.view(), cells)?;
        owners.comm().agree(stage.store(piece))
    })
}

/// Collective.
pub(super) fn read<T: NpyElement, D: Dimension>(
    file: &File,
    contents: &Contents,
    owners: &Decomposition,
    mut owned: ArrayViewMut<'_, T, D>,
) -> Result<()> {
    let mut stage = Stage::<T>::new(file, contents, owners)?;
    if stage.is_direct {
        return stage.each_own_piece(|stage, piece| {
            stage.load(piece)?;
            owned.slice_each_axis_mut(in_owned(piece, owners)).assign(&stage.view::<D>(piece));
            Ok(())
        });
    }
    stage.each_round(|stage, piece, handlers| {
        owners.comm().agree(stage.load(piece))?;
        Redistribution::new(handlers, owners)?.apply(stage.view(piece).view(), owned.view_mut())
    })
}

fn in_owned(piece: &Piece, owners: &Decomposition) -> impl Fn(AxisDescription) -> Slice {
    |described| {
        let axis = described.axis.index();
        let (cells, origin) = (&piece.cells[axis], owners.owned_ranges()[axis].start);
        Slice::from(cells.start - origin..cells.end - origin)
    }
}

/// Room for one piece on its way.
struct Stage<'a, T> {
    /// This rank's own handle, so no other moves its position.
    file: &'a File,
    contents: &'a Contents,
    owners: &'a Decomposition,
    /// Whether the pieces are those of this rank's box, or else of the whole array.
    is_direct: bool,
    pieces: Pieces,
    buffer: Vec<T>,
}

impl<'a, T: NpyElement> Stage<'a, T> {
    /// Collective.
    fn new(file: &'a File, contents: &'a Contents, owners: &'a Decomposition) -> Result<Self> {
        let (comm, max_cells) = (owners.comm(), PIECE_BYTES / size_of::<T>());
        let mut pieces = Pieces::new(contents, owners.owned_ranges(), max_cells);
        let is_quick = pieces.count() <= 1 || pieces.largest() * size_of::<T>() >= LONG_RUN_BYTES;
        let is_direct = comm.all_reduce(u8::from(is_quick), ops::Min)? == 1;
        if !is_direct {
            let whole = contents.shape.iter().map(|&len| 0..len).collect_vec();
            let share = contents.shape.iter().product::<usize>().div_ceil(comm.size());
            pieces = Pieces::new(contents, &whole, share.min(max_cells));
        }
        let buffer = vec![T::zeroed(); pieces.largest()];
        Ok(Self { file, contents, owners, is_direct, pieces, buffer })
    }

    /// Collective, though `step` is not.
    fn each_own_piece(
        &mut self,
        mut step: impl FnMut(&mut Self, &Piece) -> Result<()>,
    ) -> Result<()> {
        let outcome = (0..self.pieces.count()).try_for_each(|number| {
            let piece = self.pieces.get(number);
            step(self, &piece)
        });
        self.owners.comm().agree(outcome)
    }

    /// Calls `step` on all ranks together, with each one's next piece and the decomposition that
    /// those pieces form.
    fn each_round(
        &mut self,
        mut step: impl FnMut(&mut Self, &Piece, &Decomposition) -> Result<()>,
    ) -> Result<()> {
        let comm = self.owners.comm();
        let rounds = self.pieces.count().div_ceil(comm.size());
        (0..rounds).try_for_each(|round| {
            let piece = self.pieces.get(comm.rank() * rounds + round);
            let handlers = Decomposition::from_boxes(comm, self.owners.shape(), &piece.cells)?;
            step(self, &piece, &handlers)
        })
    }

    fn cells(&mut self, piece: &Piece) -> &mut [T] {
        &mut self.buffer[..piece.cells.iter().map(Range::len).product()]
    }

    fn view<D: Dimension>(&mut self, piece: &Piece) -> ArrayViewMut<'_, T, D> {
        let shape: D = dimension(piece.cells.iter().map(Range::len));
        ArrayViewMut::from_shape(shape.set_f(self.contents.fortran_order), self.cells(piece))
            .expect("the cells are as many as the shape's")
    }

    fn file_at(&self, piece: &Piece) -> Result<&'a File> {
        let mut file = self.file;
        file.seek(SeekFrom::Start(self.contents.offset_of::<T>(piece.start)))?;
        Ok(file)
    }

    fn load(&mut self, piece: &Piece) -> Result<()> {
        self.file_at(piece)?.read_exact(bytemuck::cast_slice_mut(self.cells(piece)))?;
        if self.contents.foreign_byte_order {
            swap_bytes(self.cells(piece));
        }
        Ok(())
    }

    fn store(&mut self, piece: &Piece) -> Result<()> {
        Ok(self.file_at(piece)?.write_all(bytemuck::cast_slice(self.cells(piece)))?)
    }
}
