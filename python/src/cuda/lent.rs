//! Another library's array on a GPU, for the length of a call.

use std::any::Any;

use ndhalo::Walls;
use ndhalo::cuda::{Arithmetic, DeviceView, Gpu};
use numpy::PyArrayDescr;
use pyo3::intern;
use pyo3::prelude::*;

use super::{helpers, on_stream, typed};
use crate::arguments::Given;
use crate::boxes::{BoxLayout, WallValues};
use crate::element::{Dtype, with_element};
use crate::error::{bad, require};
use crate::gil::released;
use crate::lent::overlaps_itself;

/// CUDA's default stream.
const LEGACY_STREAM: usize = 1;

pub(super) struct Lent {
    /// On the stream that the array's library works on, or if that is unknown, on the default one.
    gpu: Gpu,
    knows_stream: bool,
    pub first: u64,
    pub shape: Vec<usize>,
    strides: Option<Vec<isize>>,
    dtype: Dtype,
    /// NumPy has no such type, so the dtype is a record's.
    is_bfloat16: bool,
    /// `Walls` of the dtype's type.
    walls: Option<Box<dyn Any + Send + Sync>>,
    _keeper: Py<PyAny>,
}

/// The `Description` of `_cuda.py`.
#[derive(FromPyObject)]
struct Described<'py>(
    u64,
    Vec<usize>,
    Option<Vec<isize>>,
    Bound<'py, PyArrayDescr>,
    bool,
    Option<usize>,
    Py<PyAny>,
);

impl Lent {
    /// `layout` is the array's in a box halo.
    pub(super) fn new(
        array: &Bound<'_, PyAny>,
        gpu: &Gpu,
        layout: Option<&BoxLayout>,
        walls: Given<'_, '_>,
    ) -> PyResult<Self> {
        let described =
            helpers(array.py())?.call_method1(intern!(array.py(), "describe"), (array,))?;
        let Described(first, shape, strides, descr, is_bfloat16, stream, keeper) =
            described.extract()?;
        require!(
            !strides.as_ref().is_some_and(|strides| overlaps_itself(&shape, strides)),
            "the array's cells share memory, as those of a broadcast one do; pass a copy"
        );
        let dtype = Dtype::of(&descr, "the array")?;
        let walls = match (walls, layout) {
            (None, _) => None,
            (Some(walls), Some(layout)) if dtype.record_len().is_none() => {
                let walls = WallValues::parse(walls, layout.boxes().shape(), &descr)?;
                Some(
                    with_element!(dtype.element, T => Box::new(walls.typed::<T>()) as Box<dyn Any + Send + Sync>),
                )
            }
            (Some(_), _) => {
                return Err(bad!(
                    "on a GPU, `walls` needs a box halo and a dtype of NumPy's numbers; leave it out"
                ));
            }
        };
        // SAFETY: the protocols oblige the array's library to keep the stream as long as the array.
        let gpu = unsafe { on_stream(gpu, stream.unwrap_or(LEGACY_STREAM)) };
        Ok(Self {
            gpu,
            knows_stream: stream.is_some(),
            first,
            shape,
            strides,
            dtype,
            is_bfloat16,
            walls,
            _keeper: keeper,
        })
    }

    /// After a call. Only waiting can order it before the later work of an unknown stream.
    pub(super) fn give_back(&self, py: Python<'_>) -> PyResult<()> {
        if self.knows_stream { Ok(()) } else { released(py, || self.gpu.synchronize()) }
    }

    pub(super) fn view(&self) -> ndhalo::Result<DeviceView<'_>> {
        let Self { gpu, first, shape, .. } = self;
        let strides = self.strides.as_deref();
        // SAFETY: the array's library vouches for the cells, and frees them in its stream's order,
        // or after `give_back`.
        unsafe {
            if let Some(bytes) = self.dtype.record_len() {
                let view = DeviceView::from_raw_records(gpu, *first, bytes, shape, strides)?;
                return if self.is_bfloat16 {
                    view.computing_as(Arithmetic::Bfloat16)
                } else {
                    Ok(view)
                };
            }
            let view = with_element!(self.dtype.element, T => {
                let view = DeviceView::from_raw::<T>(gpu, *first, shape, strides)?;
                match self.walls.as_ref().and_then(|walls| walls.downcast_ref::<Walls<'static, T>>()) {
                    Some(walls) => view.with_walls(walls),
                    None => view,
                }
            });
            typed(view, self.dtype.element)
        }
    }
}
