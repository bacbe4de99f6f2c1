//! The array with one axis.

use pyo3::prelude::*;

use super::DistributedArray;
use crate::arguments::{Given, count};
use crate::communicator::comm_of;
use crate::error::agreed;

/// A `DistributedArray` with one axis of `length` cells. `halo` and `boundary` may each be a pair
/// `(prev, next)`.
#[pyclass(frozen, extends = DistributedArray, module = "ndhalo")]
pub(crate) struct DistributedVector;

#[pymethods]
impl DistributedVector {
    #[new]
    #[pyo3(
        signature = (comm, length, dtype=None, halo=None, boundary=None),
        text_signature = "(comm, length, dtype='f8', halo=1, boundary='open')"
    )]
    fn new<'py>(
        comm: &Bound<'py, PyAny>,
        length: &Bound<'py, PyAny>,
        dtype: Given<'_, 'py>,
        halo: Given<'_, 'py>,
        boundary: Given<'_, 'py>,
    ) -> PyResult<PyClassInitializer<Self>> {
        agreed(comm.py(), comm_of(comm)?, || count(length, "`length`"))?;
        let array = DistributedArray::new(comm, length, dtype, halo, boundary, None, false, None)?;
        Ok(array.add_subclass(Self))
    }
}
