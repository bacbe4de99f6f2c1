//! Ghosts of any depth, kept apart from the arrays that they surround.

use std::ops::Range;

use itertools::Itertools;

use super::blocks::Blocks;
use super::bounds::AxisBounds;
use super::trace::{Image, ghost_boxes};
use super::{Boundary, BoxGroup, BoxLayout};
use crate::halo::Direction;
use crate::halo::engine::Engine;
use crate::halo::memory::Field;
use crate::halo::plan::Layout;
use crate::{Buffer, Communicator, Result};

/// The ghosts wanted around one contiguous array. None lie behind a wall.
pub(crate) struct Wish<'a> {
    pub layout: &'a BoxLayout,
    /// For each axis, the depth on both sides and whether the axis is periodic.
    pub axes: Vec<(usize, bool)>,
}

/// A box of ghosts, contiguous in C order.
pub(crate) struct Piece {
    /// In global coordinates, which run on past the ends of a periodic axis.
    pub cells: Vec<Range<isize>>,
    /// Its first cell in the buffer.
    pub start: usize,
}

/// The ghosts of several arrays, and the plan that fills them.
pub(crate) struct Shells {
    engine: Engine,
    cell_bytes: usize,
    pub pieces: Vec<Vec<Piece>>,
    pub buffers: Vec<Buffer<u8>>,
}

impl Shells {
    /// Collective.
    pub(crate) fn new(comm: &Communicator, wishes: &[Wish<'_>], cell_bytes: usize) -> Result<Self> {
        let (mut layouts, mut pieces, mut buffers) = (Vec::new(), Vec::new(), Vec::new());
        for Wish { layout, axes } in wishes {
            let (shape, owned) =
                (layout.decomposition.shape(), layout.decomposition.owned_ranges());
            let bounds = axes.iter().map(|&(depth, periodic)| AxisBounds {
                width: [depth; 2],
                depth: [depth; 2],
                boundary: [if periodic { Boundary::Periodic } else { Boundary::Open }; 2],
            });
            let wanted = comm.agree(ghost_boxes(shape, owned, &bounds.collect_vec(), false))?;
            let origin = layout.axes.iter().map(|axis| axis.width[0]).collect_vec();
            let blocks = Blocks::request(&layout.decomposition, &origin, &wanted)?;

            let (mut own, mut halo, mut len) = (Vec::new(), Vec::new(), 0);
            let memory = layout.contiguous();
            for (block, images) in blocks.halo.iter().zip(&blocks.images) {
                let global = |(axis, image): (usize, &Image)| {
                    let first = owned[axis].start as isize - axes[axis].0 as isize;
                    first + image.local.start as isize..first + image.local.end as isize
                };
                let count = images.iter().map(|image| image.local.len()).product();
                own.push(Piece {
                    cells: images.iter().enumerate().map(global).collect(),
                    start: len,
                });
                halo.push(BoxGroup { peer: block.peer, start: len, axes: vec![(count, 1)] });
                len += count;
            }
            let sent = blocks.owned.iter().map(|block| block.group(&memory, false)).collect_vec();
            layouts.push(Layout::between(comm, [memory.span, len], [&sent, &halo]));
            buffers.push(comm.agree(Buffer::zeroed(len.saturating_mul(cell_bytes)))?);
            pieces.push(own);
        }
        let engine = Engine::build(comm, layouts.into_iter().collect())?;
        Ok(Self { engine, cell_bytes, pieces, buffers })
    }

    fn fields(&self, arrays: &[*mut [u8]]) -> Result<Vec<Field<'static>>> {
        let field = |(part, (&array, buffer)): (usize, (&*mut [u8], &Buffer<u8>))| {
            self.engine.field(part, array, buffer.as_raw(), self.cell_bytes)
        };
        arrays.iter().zip(&self.buffers).enumerate().map(field).collect()
    }

    /// Fills the ghosts.
    ///
    /// # Safety
    ///
    /// `arrays` are the local cells of the wishes' arrays, in order, and nothing writes them.
    pub(crate) unsafe fn exchange(&mut self, arrays: &[*mut [u8]]) -> Result<()> {
        // SAFETY: by this function's contract; the buffers are ours.
        unsafe { self.engine.run(Direction::Exchange, &self.fields(arrays)?) }
    }

    /// Takes the cells that others want, and never waits.
    ///
    /// # Safety
    ///
    /// As for [`exchange`](Self::exchange).
    pub(crate) unsafe fn begin(&mut self, arrays: &[*mut [u8]]) -> Result<()> {
        // SAFETY: as above.
        unsafe { self.engine.begin(Direction::Exchange, &self.fields(arrays)?) }
    }

    /// # Safety
    ///
    /// As for [`exchange`](Self::exchange).
    pub(crate) unsafe fn finalize(&mut self, arrays: &[*mut [u8]]) -> Result<()> {
        // SAFETY: as above.
        unsafe { self.engine.finalize(Direction::Exchange, &self.fields(arrays)?) }
    }
}
