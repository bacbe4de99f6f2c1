//! A distributed graph, with its ghosts.

use std::sync::Arc;

use pyo3::prelude::*;

use super::IndexMap;
use super::index_map::entries_text;
use crate::arguments::{Given, count_or, integer_lists, integers};
use crate::communicator::comm_of;
use crate::error::agreed;
use crate::gil::released;
use crate::views::{Memory, ragged_within};

/// A rank's part of a distributed graph or sparse matrix, with `layers` of ghosts.
///
/// `neighbours` lists the global ids that each of `owned_ids` needs: as lists, a `Ragged`, an array
/// with a row each, or a SciPy CSR matrix. The owned vertices are reordered so that the interior
/// comes first. Building it is collective.
#[pyclass(frozen, module = "ndhalo")]
#[derive(Clone)]
pub(crate) struct Graph(pub(super) Source);

#[derive(Clone)]
pub(super) enum Source {
    Own(Arc<ndhalo::Graph>),
    CellsOf(Arc<ndhalo::Mesh>),
}

impl Graph {
    pub(super) fn graph(&self) -> &ndhalo::Graph {
        match &self.0 {
            Source::Own(graph) => graph,
            Source::CellsOf(mesh) => mesh.cell_graph(),
        }
    }
}

impl From<ndhalo::Graph> for Graph {
    fn from(graph: ndhalo::Graph) -> Self {
        Self(Source::Own(Arc::new(graph)))
    }
}

#[pymethods]
impl Graph {
    #[new]
    #[pyo3(
        signature = (comm, owned_ids, neighbours, layers=None),
        text_signature = "(comm, owned_ids, neighbours, layers=1)"
    )]
    fn new(
        comm: &Bound<'_, PyAny>,
        owned_ids: &Bound<'_, PyAny>,
        neighbours: &Bound<'_, PyAny>,
        layers: Given<'_, '_>,
    ) -> PyResult<Self> {
        let (py, comm) = (comm.py(), comm_of(comm)?);
        let (owned, neighbours, layers) = agreed(py, comm, || {
            let neighbours = integer_lists(neighbours, "`neighbours`")?;
            Ok((integers(owned_ids, "`owned_ids`")?, neighbours, count_or(layers, "`layers`", 1)?))
        })?;
        released(py, || ndhalo::Graph::new(comm, &owned, &neighbours, layers)).map(Self::from)
    }

    /// The local vertices: their ids, layers and plans.
    #[getter]
    fn vertices(&self) -> IndexMap {
        IndexMap(self.graph().vertices().clone())
    }

    /// For each owned vertex, its position in the input.
    #[getter]
    fn permutation<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        Memory::within(self.clone(), |own| own.graph().permutation()).into_rows(py, "intp", &[])
    }

    /// The first this many vertices have only owned neighbours, and need not wait for an exchange.
    #[getter]
    fn interior_len(&self) -> usize {
        self.graph().interior_len()
    }

    /// Each local vertex's neighbours as local indices, in the order given. Only the outermost
    /// layer's lists can be incomplete.
    #[getter]
    fn neighbours<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        ragged_within(py, self.clone(), |own| own.graph().neighbours(), ("intp", &[]))
    }

    /// The graph after each owned vertex has gone to its rank in `destinations`. Collective.
    fn migrate(&self, destinations: &Bound<'_, PyAny>) -> PyResult<Self> {
        let (py, comm) = (destinations.py(), self.graph().vertices().comm());
        let ranks = agreed(py, comm, || integers(destinations, "`destinations`"))?;
        released(py, || self.graph().migrate(&ranks)).map(Self::from)
    }

    fn __repr__(&self) -> String {
        format!("<Graph; {}>", entries_text(self.graph().vertices(), "vertices"))
    }
}
