//! NumPy arrays that we make.

use std::any::Any;
use std::ptr::{self, NonNull};

use ndhalo::Ragged;
use ndhalo::bytemuck::{self, Pod};
use numpy::npyffi::{self, NPY_ARRAY_WRITEABLE, NpyTypes, PY_ARRAY_API};
use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;

use crate::error::require;
use crate::lent::data_of;

/// The memory behind a view. NumPy keeps it as the view's `base`.
#[pyclass(frozen, module = "ndhalo._native", name = "_Memory")]
pub(crate) struct Memory {
    start: Address,
    len: usize,
    is_writable: bool,
    _owner: Box<dyn Any + Send + Sync>,
}

struct Address(*mut u8);

// SAFETY: it is only an address; whoever follows it answers for that.
unsafe impl Send for Address {}
// SAFETY: as above.
unsafe impl Sync for Address {}

impl Memory {
    /// # Safety
    ///
    /// The values may be read and written for as long as `owner` lives.
    pub(crate) unsafe fn writable<T: Pod>(values: *mut [T], owner: impl Any + Send + Sync) -> Self {
        let (start, len) = (Address(values.cast()), values.len() * size_of::<T>());
        Self { start, len, is_writable: true, _owner: Box::new(owner) }
    }

    /// Values that Python gets to keep.
    pub(crate) fn owning<T: Pod + Send + Sync>(mut values: Vec<T>) -> Self {
        let raw = ptr::slice_from_raw_parts_mut(values.as_mut_ptr(), values.len());
        // SAFETY: moving a vector does not move its values.
        unsafe { Self::writable(raw, values) }
    }

    /// Values within something that never changes, to be read only.
    pub(crate) fn within<O: Any + Send + Sync, T: Pod>(
        owner: O,
        part: impl FnOnce(&O) -> &[T],
    ) -> Self {
        let owner = std::sync::Arc::new(owner);
        let values = ptr::from_ref(part(&owner)).cast_mut();
        // SAFETY: the borrow could last as long as the owner does, and nothing will be written.
        Self { is_writable: false, ..unsafe { Self::writable(values, owner) } }
    }

    /// All of it, as an array in C order.
    pub(crate) fn into_array<'py>(
        self,
        descr: &Bound<'py, PyArrayDescr>,
        shape: &[usize],
    ) -> PyResult<Bound<'py, PyAny>> {
        view(&Bound::new(descr.py(), self)?, descr, shape)
    }

    /// All of it, as rows of the given shape and of the dtype with this name.
    pub(crate) fn into_rows<'py>(
        self,
        py: Python<'py>,
        dtype: &str,
        row: &[usize],
    ) -> PyResult<Bound<'py, PyAny>> {
        let descr = PyArrayDescr::new(py, dtype)?;
        let rows = self.len / (descr.itemsize() * row.iter().product::<usize>());
        self.into_array(&descr, &[&[rows], row].concat())
    }
}

/// The start of the memory, as an array in C order that keeps it alive.
pub(crate) fn view<'py>(
    memory: &Bound<'py, Memory>,
    descr: &Bound<'py, PyArrayDescr>,
    shape: &[usize],
) -> PyResult<Bound<'py, PyAny>> {
    let (py, own) = (memory.py(), memory.get());
    let bytes = shape.iter().try_fold(descr.itemsize(), |bytes, &len| bytes.checked_mul(len));
    // A structured dtype is mutable, so this is not checked once and for all.
    require!(
        bytes.is_some_and(|bytes| bytes <= own.len) && !descr.has_object(),
        "the dtype has changed to {descr} since the array was made; leave it as it is"
    );
    // An empty vector's address need not suit the dtype.
    let start =
        if own.len == 0 { NonNull::<u128>::dangling().as_ptr().cast() } else { own.start.0 };
    // SAFETY: the memory holds the array, and lives as long as it does. Both calls take over the
    // references that they are given.
    unsafe {
        let array = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            npyffi::get_type_object(py, NpyTypes::PyArray_Type),
            descr.clone().into_dtype_ptr(),
            shape.len() as _,
            shape.as_ptr().cast_mut().cast(),
            ptr::null_mut(),
            start.cast(),
            if own.is_writable { NPY_ARRAY_WRITEABLE } else { 0 },
            ptr::null_mut(),
        );
        let array = Bound::from_owned_ptr_or_err(py, array)?;
        let base = memory.clone().into_ptr();
        if PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_ptr().cast(), base) < 0 {
            return Err(PyErr::fetch(py));
        }
        Ok(array)
    }
}

/// Writes into a view, as a property's setter does; `view += 1` needs one.
pub(crate) fn assign(view: Bound<'_, PyAny>, values: &Bound<'_, PyAny>) -> PyResult<()> {
    crate::arguments::convert(view.py(), "assign", (view, values.as_unbound())).map(drop)
}

/// An array with a copy of these bytes.
pub(crate) fn copied<'py>(
    descr: &Bound<'py, PyArrayDescr>,
    shape: &[usize],
    bytes: &[u8],
) -> PyResult<Bound<'py, PyAny>> {
    // Wide enough a type to align any dtype.
    Memory::owning(bytemuck::pod_collect_to_vec::<u8, u128>(bytes)).into_array(descr, shape)
}

/// Local indices or ranks, as an array of `intp`.
pub(crate) fn index_array(py: Python<'_>, indices: Vec<usize>) -> PyResult<Bound<'_, PyAny>> {
    Memory::owning(indices).into_rows(py, "intp", &[])
}

/// An `ndhalo.Ragged`.
pub(crate) fn ragged<'py>(
    offsets: Bound<'py, PyAny>,
    values: Bound<'py, PyAny>,
) -> PyResult<Bound<'py, PyAny>> {
    offsets.py().import("ndhalo._ragged")?.call_method1("Ragged", (offsets, values))
}

/// An `ndhalo.Ragged` that shows lists within something that never changes. Each value is a row of
/// the given dtype and shape.
pub(crate) fn ragged_within<'py, O: Any + Clone + Send + Sync, T: Pod>(
    py: Python<'py>,
    owner: O,
    lists: fn(&O) -> &Ragged<T>,
    (dtype, row): (&str, &[usize]),
) -> PyResult<Bound<'py, PyAny>> {
    let offsets = Memory::within(owner.clone(), |owner| lists(owner).offsets());
    let values = Memory::within(owner, |owner| lists(owner).values());
    ragged(offsets.into_rows(py, "intp", &[])?, values.into_rows(py, dtype, row)?)
}

/// An `ndhalo.Ragged` with a copy of lists of bytes, as items of a dtype and shape.
pub(crate) fn ragged_of_items<'py>(
    lists: &Ragged<u8>,
    descr: &Bound<'py, PyArrayDescr>,
    (item_shape, item_bytes): (&[usize], usize),
) -> PyResult<Bound<'py, PyAny>> {
    let offsets = lists.offsets().iter().map(|offset| offset / item_bytes).collect();
    let shape = [&[lists.values().len() / item_bytes], item_shape].concat();
    ragged(index_array(descr.py(), offsets)?, copied(descr, &shape, lists.values())?)
}

/// A copy of the bytes of an array in C order.
pub(crate) fn bytes_of_array(array: &Bound<'_, PyAny>) -> PyResult<Vec<u8>> {
    let array = array.cast::<PyUntypedArray>()?;
    require!(array.is_c_contiguous(), "an array is not contiguous; use `numpy.ascontiguousarray`");
    let len = array.len() * array.dtype().itemsize();
    if len == 0 {
        return Ok(Vec::new());
    }
    // SAFETY: a contiguous array holds these bytes, and nothing can free them while we have the GIL.
    Ok(unsafe { std::slice::from_raw_parts(data_of(array), len) }.to_vec())
}
