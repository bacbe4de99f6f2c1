//! Nodes that several ranks hold and none owns yet.

use pyo3::prelude::*;

use crate::arguments::{Given, integers};
use crate::call::{Call, Phase};
use crate::communicator::comm_of;
use crate::error::agreed;
use crate::gil::released;
use crate::halos::{Halo, Plan};
use crate::views::Memory;

/// Gives every id one owning copy, in arrays that stay in the program's own order. As a `Halo`, its
/// ghosts are all the other copies.
///
/// `ids` has one id for each local entry, and may repeat one. Building it is collective.
#[pyclass(frozen, extends = Halo, module = "ndhalo")]
pub(crate) struct SharedNodes {
    /// Whether each local entry is its node's owning copy: the one to count in a dot product.
    #[pyo3(get)]
    is_owned: Py<PyAny>,
    /// The rank that owns each local entry's node.
    #[pyo3(get)]
    owners: Py<PyAny>,
    /// Each local entry's number among all nodes. They count from zero with no gaps, and each
    /// rank's own are consecutive.
    #[pyo3(get)]
    numbers: Py<PyAny>,
    /// The number of distinct nodes.
    #[pyo3(get)]
    global_len: u64,
}

fn read_only<T: ndhalo::bytemuck::Pod + Send + Sync>(
    py: Python<'_>,
    values: impl Iterator<Item = T>,
    dtype: &str,
) -> PyResult<Py<PyAny>> {
    Memory::within(Vec::from_iter(values), Vec::as_slice)
        .into_rows(py, dtype, &[])
        .map(Bound::unbind)
}

#[pymethods]
impl SharedNodes {
    #[new]
    fn new(comm: &Bound<'_, PyAny>, ids: &Bound<'_, PyAny>) -> PyResult<PyClassInitializer<Self>> {
        let (py, comm) = (comm.py(), comm_of(comm)?);
        let ids = agreed(py, comm, || integers(ids, "`ids`"))?;
        let nodes = released(py, || ndhalo::SharedNodes::new(comm, &ids))?;
        let own = Self {
            is_owned: read_only(py, (0..ids.len()).map(|at| u8::from(nodes.is_owned(at))), "bool")?,
            owners: read_only(py, (0..ids.len()).map(|at| nodes.owner(at)), "intp")?,
            numbers: read_only(py, nodes.numbers().iter().copied(), "int64")?,
            global_len: nodes.global_len(),
        };
        Ok(PyClassInitializer::from(Halo::new(Plan::Shared(nodes))).add_subclass(own))
    }

    /// Combines all copies of each node with `op`, and leaves the same bits in every one.
    /// Collective among neighbours.
    #[pyo3(signature = (values, op=None), text_signature = "($self, values, op='plus')")]
    fn combine(
        this: &Bound<'_, Self>,
        values: &Bound<'_, PyAny>,
        op: Given<'_, '_>,
    ) -> PyResult<()> {
        let halo = this.as_super().get();
        halo.call(values, Call::reduce(Phase::Whole, op)?)?;
        halo.call(values, Call::exchange(Phase::Whole))
    }
}
