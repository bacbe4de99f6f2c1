//! The constants and offsets of boundaries.

use ndhalo::{Side, Walls, bytemuck};
use numpy::{PyArrayDescr, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arguments::{convert, count, named, shown};
use crate::element::{Dtype, Element};
use crate::error::{bad, require};
use crate::views::bytes_of_array;

/// A copy of a dictionary from `(axis, side)` to values.
pub(crate) struct WallValues(Vec<Wall>);

struct Wall {
    axis: usize,
    side: Side,
    /// As many axes as the library's array has, each whole or of length one.
    shape: Vec<usize>,
    bytes: Vec<u8>,
}

impl WallValues {
    /// For arrays of a global shape and dtype.
    pub(crate) fn parse(
        walls: &Bound<'_, PyAny>,
        global_shape: &[usize],
        descr: &Bound<'_, PyArrayDescr>,
    ) -> PyResult<Self> {
        let misshapen = || {
            bad!("`walls` is {}; pass a dictionary such as {{(0, \"prev\"): 1.5}}", shown(walls))
        };
        let record = Dtype::of(descr, "the array")?.record_len();
        let wall = |(key, value): (Bound<'_, PyAny>, Bound<'_, PyAny>)| {
            let (axis, side): (Bound<'_, PyAny>, Bound<'_, PyAny>) =
                key.extract().map_err(|_| misshapen())?;
            let (axis, axes) = (count(&axis, "an axis in `walls`")?, global_shape.len());
            require!(
                axis < axes,
                "`walls` names axis {axis}, but the array has {axes}; count from zero"
            );
            let side =
                named(&side, "a side in `walls`", &[("prev", Side::Prev), ("next", Side::Next)])?;
            let mut along = global_shape.to_vec();
            along.remove(axis);
            let values =
                convert(walls.py(), "as_wall", (value, descr, along, "a value in `walls`"))?;
            let mut shape = values.cast::<PyUntypedArray>()?.shape().to_vec();
            shape.insert(axis, 1);
            shape.extend(record);
            Ok(Wall { axis, side, shape, bytes: bytes_of_array(&values)? })
        };
        let walls = walls.cast::<PyDict>().map_err(|_| misshapen())?.copy()?;
        walls.iter().map(wall).collect::<PyResult<_>>().map(Self)
    }

    /// `T` is the type for the dtype that they were parsed with.
    pub(crate) fn typed<T: Element>(&self) -> Walls<'static, T> {
        let mut walls = Walls::new();
        for Wall { axis, side, shape, bytes } in &self.0 {
            let (values, shape): (Vec<T>, _) = (bytemuck::pod_collect_to_vec(bytes), shape.clone());
            match values[..] {
                [value] => walls.set(*axis, *side, value),
                _ => walls
                    .set_with(*axis, *side, move |cell| values[broadcast_position(cell, &shape)]),
            };
        }
        walls
    }
}

fn broadcast_position(cell: &[usize], shape: &[usize]) -> usize {
    cell.iter()
        .zip(shape)
        .fold(0, |before, (&at, &len)| before * len + if len > 1 { at } else { 0 })
}
