//! The boundaries of a box halo, as a table that the unpacking kernel applies on the way.

use std::sync::Arc;

use bytemuck::{Pod, bytes_of};

use super::abi::{ALIGNMENT, Kind, Wall};
use super::calls::Listed;
use super::view::DeviceView;
use crate::cuda::{Gpu, Mirror};
use crate::error::ensure;
use crate::halo::boxes::BoxLayout;
use crate::halo::boxes::walls::{Patch, Value};
use crate::{Boundary, Result, Side, Walls, signature};

/// [`Walls`] of an element type that is known at run time.
pub(super) trait WallValues {
    fn element(&self) -> u64;

    fn check(&self, layout: &BoxLayout) -> Result<()>;

    /// Appends a wall's value, or one for each of the patch's ghosts. Gives the flags that say so.
    fn append(
        &self,
        layout: &BoxLayout,
        patch: &Patch,
        wall: (usize, Side),
        table: &mut Vec<u8>,
    ) -> u64;
}

impl<T: Pod> WallValues for Walls<'_, T> {
    fn element(&self) -> u64 {
        signature::element::<T>()
    }

    fn check(&self, layout: &BoxLayout) -> Result<()> {
        layout.check_walls(Some(self))
    }

    fn append(
        &self,
        layout: &BoxLayout,
        patch: &Patch,
        (axis, side): (usize, Side),
        table: &mut Vec<u8>,
    ) -> u64 {
        match self.get(axis, side) {
            None => 0,
            Some(Value::Uniform(value)) => {
                table.extend(bytes_of(value));
                Wall::HAS_VALUE
            }
            Some(Value::Varying(value)) => {
                layout.for_each_wall_cell(patch, axis, side, &mut |cell| {
                    table.extend(bytes_of(&value(cell)))
                });
                Wall::HAS_VALUE | Wall::VARIES
            }
        }
    }
}

/// Checks that the GPU can apply a layout's boundaries to an array.
pub(super) fn check(layout: &BoxLayout, view: &DeviceView<'_>) -> Result<()> {
    let element = &view.element;
    (element.check_boundaries)(layout)?;
    if layout.negates {
        element.check_is_number("a sign-flipped mirror")?;
        ensure!(
            element.kind != Kind::Logical,
            InvalidArgument,
            "`bounds` has a sign-flipped mirror, but logical values have no sign; use another boundary"
        );
    }
    let Some(walls) = view.walls else { return Ok(()) };
    ensure!(
        walls.element() == element.signature,
        InvalidArgument,
        "the walls have another element type than their array of {}; give them the same",
        element.name
    );
    walls.check(layout)
}

/// The walls of all the arrays of the latest exchange.
#[derive(Default)]
pub(super) struct WallTable {
    pub mirror: Mirror,
    bytes: Vec<u8>,
    /// Each array's stamp, if its walls are fixed, and their offset, unless none does anything.
    arrays: Vec<(Option<u64>, Option<usize>)>,
    /// On the GPU, once it is there.
    address: Option<u64>,
}

impl WallTable {
    /// Tells each field where its walls are. They are evaluated unless the same fixed ones are here.
    pub(super) fn prepare(
        &mut self,
        gpu: &Gpu,
        layouts: &[Arc<BoxLayout>],
        views: &[DeviceView<'_>],
        fields: &mut [Listed],
    ) -> Result<()> {
        let stamps = || views.iter().map(|view| view.walls_stamp);
        if stamps().any(|stamp| stamp.is_none())
            || stamps().ne(self.arrays.iter().map(|array| array.0))
        {
            self.address = None;
            self.arrays.clear();
            self.bytes.clear();
            // A table that is left half made must not pass for that of fewer arrays' walls.
            let mut arrays = std::mem::take(&mut self.arrays);
            for (view, field) in views.iter().zip(&*fields) {
                arrays.push((
                    view.walls_stamp,
                    append(&layouts[field.layout], view, &mut self.bytes)?,
                ));
            }
            self.arrays = arrays;
        }
        fields.iter_mut().zip(&self.arrays).for_each(|(field, array)| field.walls = array.1);
        self.mirror.reserve(gpu, self.bytes.len())
    }

    /// Gives its address for the stream's later work, which the caller has ordered after all
    /// earlier uses.
    pub(super) fn upload(&mut self, gpu: &Gpu) -> Result<u64> {
        let address = self.address.map_or_else(|| self.mirror.update(gpu, &self.bytes), Ok)?;
        Ok(*self.address.insert(address))
    }
}

/// Appends an array's walls to `table`, and gives their offset there, unless none does anything.
fn append(layout: &BoxLayout, view: &DeviceView<'_>, table: &mut Vec<u8>) -> Result<Option<usize>> {
    let walls = || {
        layout.patches.iter().flat_map(|patch| patch.walls.iter().map(move |wall| (patch, wall)))
    };
    let (start, mut any_acts) = (table.len(), false);
    table.resize(start + walls().count() * size_of::<Wall>(), 0);
    for (number, (patch, &(axis, side, kind))) in walls().enumerate() {
        let value_offset = (table.len() - start) as u64;
        let mut flags =
            view.walls.map_or(0, |values| values.append(layout, patch, (axis, side), table));
        table.resize(table.len().next_multiple_of(ALIGNMENT), 0);
        if kind == Boundary::Constant {
            flags |= Wall::CLEARS;
        } else if flags != 0 {
            view.element.check_is_number("a wall's offset")?;
        }
        if kind.negates() {
            flags |= Wall::NEGATES;
        }
        any_acts |= flags != 0;
        table[start + number * size_of::<Wall>()..][..size_of::<Wall>()]
            .copy_from_slice(bytes_of(&Wall { flags, value_offset }));
    }
    if !any_acts {
        table.truncate(start);
    }
    Ok(any_acts.then_some(start))
}
