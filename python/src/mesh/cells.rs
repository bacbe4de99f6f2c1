//! Meshes: cells and their nodes, with the ghosts of both.

use std::sync::Arc;

use itertools::Itertools;
use ndhalo::{Adjacency, Ragged, partition};
use pyo3::prelude::*;

use super::graph::Source;
use super::index_map::entries_text;
use super::part::KINDS;
use super::{Graph, IndexMap, Isometry, MeshPart};
use crate::arguments::{Given, count_or, instance, integers, name_of, named};
use crate::communicator::{Communicator, comm_of};
use crate::error::agreed;
use crate::gil::released;
use crate::views::{Memory, index_array, ragged_within};

/// A rank's cells with `layers` of ghost cells, and all their nodes, built from all ranks' parts.
///
/// Cells are neighbours by `adjacency`: "facet" or "vertex". Everything is in local indices, and
/// the arrays are read-only views. Building it is collective.
#[pyclass(frozen, module = "ndhalo")]
pub(crate) struct Mesh(Arc<ndhalo::Mesh>);

type Partitioner = fn(&ndhalo::Mesh) -> ndhalo::Result<Vec<usize>>;

const PARTITIONERS: [(&str, Partitioner); 2] = [
    ("metis", |mesh| partition::metis(mesh.cell_graph(), None)),
    ("curve", |mesh| partition::curve(mesh.cells().comm(), &mesh.centres(), None)),
];

impl Mesh {
    fn from_library(mesh: ndhalo::Mesh) -> Self {
        Self(Arc::new(mesh))
    }
}

#[pymethods]
impl Mesh {
    #[new]
    #[pyo3(
        signature = (comm, part, adjacency=None, layers=None),
        text_signature = "(comm, part, adjacency='facet', layers=1)"
    )]
    fn new(
        comm: &Bound<'_, PyAny>,
        part: &Bound<'_, PyAny>,
        adjacency: Given<'_, '_>,
        layers: Given<'_, '_>,
    ) -> PyResult<Self> {
        let (py, comm) = (comm.py(), comm_of(comm)?);
        let (part, adjacency, layers) = agreed(py, comm, || {
            let choices = [("facet", Adjacency::Facet), ("vertex", Adjacency::Vertex)];
            let adjacency = adjacency.map(|given| named(given, "`adjacency`", &choices));
            let adjacency = adjacency.unwrap_or(Ok(Adjacency::Facet))?;
            Ok((instance::<MeshPart>(part, "`part`")?, adjacency, count_or(layers, "`layers`", 1)?))
        })?;
        let mesh =
            part.get().0.call(py, |own| ndhalo::Mesh::new(comm, &own.part, adjacency, layers));
        mesh.map(Self::from_library)
    }

    /// A partitioned mesh with ghosts, from a `meshio.Mesh` or the path of a file that meshio
    /// reads. Only rank 0's `mesh` counts. Collective.
    ///
    /// The cells are the elements of the highest dimension, with ids from zero in the order of their
    /// blocks; a node's id is its row in `points`. Gmsh's physical tags become the tags of cells,
    /// facets and nodes, and with `periodic` its periodic links become seams. `partition` is
    /// "metis" or "curve".
    #[staticmethod]
    #[pyo3(
        signature = (comm, mesh, adjacency=None, layers=None, *, partition=None, periodic=true),
        text_signature = "(comm, mesh, adjacency='facet', layers=1, *, partition='metis', periodic=True)"
    )]
    fn from_meshio(
        comm: &Bound<'_, PyAny>,
        mesh: &Bound<'_, PyAny>,
        adjacency: Given<'_, '_>,
        layers: Given<'_, '_>,
        partition: Given<'_, '_>,
        periodic: bool,
    ) -> PyResult<Self> {
        let (py, ranks) = (comm.py(), comm_of(comm)?);
        let (part, divide) = agreed(py, ranks, || {
            let divide = partition.map(|given| named(given, "`partition`", &PARTITIONERS));
            let divide = divide.unwrap_or(Ok(PARTITIONERS[0].1))?;
            let part = match ranks.rank() {
                0 => py.import("ndhalo._meshio")?.call_method1("part_of", (mesh, periodic))?,
                _ => py.get_type::<MeshPart>().call0()?,
            };
            Ok((part, divide))
        })?;
        let whole = Self::new(comm, &part, adjacency, layers)?;
        if ranks.size() == 1 {
            return Ok(whole);
        }
        released(py, || whole.0.migrate(&divide(&whole.0)?)).map(Self::from_library)
    }

    /// The ranks that share the mesh.
    #[getter]
    fn comm(&self) -> Communicator {
        self.0.cells().comm().clone().into()
    }

    /// The local cells: the interior, the other owned ones, then each layer. Across a periodic seam
    /// one cell can appear several times.
    #[getter]
    fn cells(&self) -> IndexMap {
        IndexMap(self.0.cells().clone())
    }

    /// The cells' neighbours, their interior and their permutation.
    #[getter]
    fn cell_graph(&self) -> Graph {
        Graph(Source::CellsOf(self.0.clone()))
    }

    /// The local nodes. Layer 1 holds the owned cells' nodes that others own, and periodic images;
    /// layer `k + 1` those that cell layer `k` adds.
    #[getter]
    fn nodes(&self) -> IndexMap {
        IndexMap(self.0.nodes().clone())
    }

    /// Each cell's nodes, in the order given.
    #[getter]
    fn cell_nodes<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        ragged_within(py, self.0.clone(), |mesh| mesh.cell_nodes(), ("intp", &[]))
    }

    /// The name of each cell's kind.
    #[getter]
    fn kinds<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let names = self.0.kinds().iter().map(|&kind| name_of(kind, &KINDS)).collect_vec();
        py.import("numpy")?.call_method1("array", (names, "U"))
    }

    /// Each cell's tag.
    #[getter]
    fn cell_tags<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        Memory::within(self.0.clone(), |mesh| mesh.cell_tags()).into_rows(py, "int64", &[])
    }

    /// Every facet of every cell, cell after cell: the cell of each, and its corner nodes in turn.
    /// A facet between two local cells comes once for each.
    fn facets<'py>(&self, py: Python<'py>) -> PyResult<(Bound<'py, PyAny>, Bound<'py, PyAny>)> {
        let (cells, corners): (Vec<_>, Ragged<_>) = (0..self.0.cells().local_len())
            .flat_map(|cell| self.0.facets(cell).map(move |corners| (cell, corners)))
            .unzip();
        let corners = ragged_within(py, Arc::new(corners), |all| all, ("intp", &[]))?;
        Ok((index_array(py, cells)?, corners))
    }

    /// For each cell, a row `(facet, tag)` for each tag on a facet, which counts within the cell.
    #[getter]
    fn facet_tags<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        ragged_within(py, self.0.clone(), |mesh| mesh.facet_tags(), ("int64", &[2]))
    }

    /// Each node's three coordinates. Across a periodic seam they are transformed, so that cells
    /// fit together.
    #[getter]
    fn positions<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        Memory::within(self.0.clone(), |mesh| mesh.positions()).into_rows(py, "float64", &[3])
    }

    /// Each node's tag.
    #[getter]
    fn node_tags<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        Memory::within(self.0.clone(), |mesh| mesh.node_tags()).into_rows(py, "int64", &[])
    }

    /// The transform of each periodic seam.
    #[getter]
    fn seams(&self) -> Vec<Isometry> {
        self.0.seams().iter().copied().map(Isometry).collect()
    }

    /// The mean of each owned cell's nodes, for `partition.curve`.
    fn centres<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        Memory::owning(self.0.centres()).into_rows(py, "float64", &[3])
    }

    /// The mesh after each owned cell has gone to its rank in `destinations`, with all tags. Move
    /// fields with their `moved_to`. Collective.
    fn migrate(&self, destinations: &Bound<'_, PyAny>) -> PyResult<Self> {
        let py = destinations.py();
        let ranks = agreed(py, self.0.cells().comm(), || integers(destinations, "`destinations`"))?;
        released(py, || self.0.migrate(&ranks)).map(Self::from_library)
    }

    fn __repr__(&self) -> String {
        let nodes = self.0.nodes().local_len();
        format!("<Mesh; {}, on {nodes} nodes>", entries_text(self.0.cells(), "cells"))
    }
}
