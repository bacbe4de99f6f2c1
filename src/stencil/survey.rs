//! Finds out whether the ranks' wall values are alike.
//!
//! In its margin, a rank applies the boundaries in its neighbours' place. That is right only if
//! they would do the same: if all ranks give a wall the same value, and if the ghosts of an open
//! side, which hold whatever the program put there, all hold the same.

use std::ops::Range;

use bytemuck::Pod;
use itertools::Itertools;

use super::cells::{Place, View, starts};
use crate::halo::boxes::BoxLayout;
use crate::halo::boxes::walls::Value;
use crate::{Boundary, Communicator, Result, Side, Walls, ops};

pub(super) const SIDES: [Side; 2] = [Side::Prev, Side::Next];

/// What kind of value a side has.
const UNSET: u8 = 1;
const UNIFORM: u8 = 2;
const VARYING: u8 = 3;

/// For each field, axis and side, a record: a kind and a value. The ranks keep the greatest of each
/// byte, and of its complement; they are alike if those two fit together.
pub(super) struct Survey {
    bytes: Vec<[u8; 2]>,
    record_len: usize,
    axes: usize,
}

impl Survey {
    pub(super) fn new(axes: usize, cell_bytes: usize) -> Self {
        Self { bytes: Vec::new(), record_len: 1 + cell_bytes, axes }
    }

    /// Enters the next field, which is read to `widths`, and maybe at `corners`.
    pub(super) fn enter<T: Pod>(
        &mut self,
        layout: &BoxLayout,
        cells: &[u8],
        walls: &Walls<'_, T>,
        widths: &[[usize; 2]],
        corners: bool,
    ) {
        for (axis, side) in (0..self.axes).cartesian_product(SIDES) {
            self.bytes.extend(std::iter::repeat_n([0; 2], self.record_len));
            if widths[axis][side as usize] == 0 && widths[axis][1 - side as usize] == 0 {
                continue;
            }
            match (layout.axes[axis].boundary[side as usize], walls.get(axis, side)) {
                (Boundary::Open, _) => self.note_ghosts(
                    layout,
                    cells,
                    &open_ghosts(layout, axis, side, widths, corners),
                ),
                (_, None) => self.note(UNSET, &[]),
                (_, Some(Value::Uniform(value))) => self.note(UNIFORM, bytemuck::bytes_of(value)),
                (_, Some(Value::Varying(_))) => self.note(VARYING, &[]),
            }
        }
    }

    fn note_ghosts(&mut self, layout: &BoxLayout, cells: &[u8], ghosts: &[Range<isize>]) {
        let local = layout.local_shape.iter().map(|&len| 0..len as isize).collect();
        let local = View::contiguous(Place::Array(0), local, 0);
        let (last, cell_bytes) = (ghosts.len() - 1, self.record_len - 1);
        let row = |first: Vec<isize>| {
            cells[local.position(&first) as usize * cell_bytes..]
                .chunks(cell_bytes)
                .take(ghosts[last].len())
        };
        starts(ghosts, &[last])
            .flat_map(row)
            .dedup()
            .take(2)
            .for_each(|ghost| self.note(UNIFORM, ghost));
    }

    fn note(&mut self, kind: u8, value: &[u8]) {
        let start = self.bytes.len() - self.record_len;
        for (most, &byte) in self.bytes[start..].iter_mut().zip([kind].iter().chain(value)) {
            *most = [most[0].max(byte), most[1].max(!byte)];
        }
    }

    /// Tells whether all ranks' values are alike. Collective.
    pub(super) fn conclude(&mut self, comm: &Communicator) -> Result<bool> {
        comm.all_reduce_in_place(self.bytes.as_flattened_mut(), ops::Max)?;
        Ok(self.bytes.iter().all(|&[most, complement]| most <= !complement))
    }

    /// The value of an open side's ghosts, if any are read.
    pub(super) fn value<T: Pod>(&self, field: usize, axis: usize, side: Side) -> Option<T> {
        let start = ((field * self.axes + axis) * 2 + side as usize) * self.record_len;
        let record =
            self.bytes[start..][..self.record_len].iter().map(|most| most[0]).collect_vec();
        (record[0] == UNIFORM).then(|| bytemuck::pod_read_unaligned(&record[1..]))
    }
}

/// This rank's ghosts past an open side that are read, in local indices.
fn open_ghosts(
    layout: &BoxLayout,
    axis: usize,
    side: Side,
    widths: &[[usize; 2]],
    corners: bool,
) -> Vec<Range<isize>> {
    let along = |other: usize| {
        let (owned, [prev, next]) = (layout.owned_in_local(other), widths[other]);
        let cells = &layout.decomposition.owned_ranges()[other];
        let beyond = [cells.start, layout.decomposition.shape()[other] - cells.end];
        let range = match side {
            _ if owned.is_empty() => 0..0,
            _ if other != axis && corners => owned.start - prev..owned.end + next,
            _ if other != axis => owned,
            Side::Prev => owned.start - prev..owned.start - beyond[0].min(prev),
            Side::Next => owned.end + beyond[1].min(next)..owned.end + next,
        };
        range.start as isize..range.end as isize
    };
    (0..widths.len()).map(along).collect()
}
