//! Choosing new owners.

use ndhalo::partition;
use pyo3::prelude::*;

use super::Graph;
use crate::arguments::{self, Given, instance, integers};
use crate::communicator::comm_of;
use crate::error::agreed;
use crate::gil::released;
use crate::views::index_array;

fn weights_of(given: Given<'_, '_>) -> PyResult<Option<Vec<u32>>> {
    given.map(|given| integers(given, "`weights`")).transpose()
}

/// A rank for each of `points`, from cutting a Hilbert curve through all ranks' into equal parts:
/// by number, or by integer `weights`. No rank sees another's points. Collective.
#[pyfunction]
#[pyo3(signature = (comm, points, weights=None))]
pub(crate) fn curve<'py>(
    comm: &Bound<'py, PyAny>,
    points: &Bound<'py, PyAny>,
    weights: Given<'_, 'py>,
) -> PyResult<Bound<'py, PyAny>> {
    let (py, comm) = (comm.py(), comm_of(comm)?);
    let (points, weights) =
        agreed(py, comm, || Ok((arguments::points(points, "`points`")?, weights_of(weights)?)))?;
    index_array(py, released(py, || partition::curve(comm, &points, weights.as_deref()))?)
}

/// A rank for each owned vertex, even by number or by integer `weights`, with few edges between
/// ranks. For a mesh, pass its `cell_graph`. The whole graph must fit rank 0. Collective.
#[pyfunction]
#[pyo3(signature = (graph, weights=None))]
pub(crate) fn metis<'py>(
    graph: &Bound<'py, PyAny>,
    weights: Given<'_, 'py>,
) -> PyResult<Bound<'py, PyAny>> {
    let (py, graph) = (graph.py(), instance::<Graph>(graph, "`graph`")?.get().graph());
    let weights = agreed(py, graph.vertices().comm(), || weights_of(weights))?;
    index_array(py, released(py, || partition::metis(graph, weights.as_deref()))?)
}
