//! Which global id each local entry has, and who owns it.

use itertools::Itertools;
use ndhalo::{MAX_SEAMS, PeriodicPair};
use pyo3::prelude::*;

use crate::arguments::{Given, count, count_or, instance, integer_rows, integers, slices};
use crate::communicator::{Communicator, comm_of};
use crate::error::agreed;
use crate::gil::released;
use crate::halos::UnstructuredHalo;
use crate::views::{Memory, index_array};

/// A rank's entries of a set with global ids: those that it owns, then its ghosts layer by layer.
///
/// `periodic` lists `(image, source, seam)` for ghosts that are images of owned ids; no rank owns
/// an image. Building it is collective.
#[pyclass(frozen, module = "ndhalo")]
pub(crate) struct IndexMap(pub ndhalo::IndexMap);

/// The argument called `name`.
pub(super) fn map_of<'a>(
    given: &'a Bound<'_, PyAny>,
    name: &str,
) -> PyResult<&'a ndhalo::IndexMap> {
    Ok(&instance::<IndexMap>(given, name)?.get().0)
}

/// A rank's share, for a `repr`.
pub(super) fn entries_text(map: &ndhalo::IndexMap, entries: &str) -> String {
    let (comm, owned) = (map.comm(), map.owned_len());
    let ghosts = map.local_len() - owned;
    format!(
        "rank {} of {} has {owned} owned {entries} and {ghosts} ghosts",
        comm.rank(),
        comm.size()
    )
}

#[pymethods]
impl IndexMap {
    #[new]
    #[pyo3(signature = (comm, owned_ids, ghost_ids, periodic=None))]
    fn new(
        comm: &Bound<'_, PyAny>,
        owned_ids: &Bound<'_, PyAny>,
        ghost_ids: &Bound<'_, PyAny>,
        periodic: Given<'_, '_>,
    ) -> PyResult<Self> {
        let (py, comm) = (comm.py(), comm_of(comm)?);
        let (owned, ghosts, pairs) = agreed(py, comm, || {
            let pairs = periodic.map(|pairs| integer_rows(pairs, "`periodic`")).transpose()?;
            Ok((integers(owned_ids, "`owned_ids`")?, integers(ghost_ids, "`ghost_ids`")?, pairs))
        })?;
        let pair =
            |[image, source, seam]: [u64; 3]| PeriodicPair { image, source, seam: seam as usize };
        let pairs = pairs.into_iter().flatten().map(pair).collect_vec();
        released(py, || ndhalo::IndexMap::periodic(comm, &owned, &ghosts, &pairs)).map(Self)
    }

    /// The ranks that share the set.
    #[getter]
    fn comm(&self) -> Communicator {
        self.0.comm().clone().into()
    }

    /// The global id of each local entry.
    #[getter]
    fn ids<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        Memory::within(self.0.clone(), ndhalo::IndexMap::ids).into_rows(py, "uint64", &[])
    }

    /// The entries that this rank owns. They come first.
    #[getter]
    fn owned_len(&self) -> usize {
        self.0.owned_len()
    }

    /// The owned entries and all ghosts.
    #[getter]
    fn local_len(&self) -> usize {
        self.0.local_len()
    }

    /// The number of ghost layers.
    #[getter]
    fn layers(&self) -> usize {
        self.0.layers()
    }

    /// The local indices of a layer: the owned entries for zero, and none past the last.
    fn layer<'py>(&self, layer: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        slices(layer.py(), &[self.0.layer(count(layer, "`layer`")?)])?.get_item(0)
    }

    /// The rank that owns each local entry.
    #[getter]
    fn owners<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        index_array(py, (0..self.0.local_len()).map(|local| self.0.owner(local)).collect())
    }

    /// For each local entry, how often each periodic seam is crossed from its owner to here;
    /// negative if backwards.
    #[getter]
    fn crossings<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let all = (0..self.0.local_len()).map(|local| self.0.crossings(local)).collect();
        Memory::owning(all).into_rows(py, "int16", &[MAX_SEAMS])
    }

    /// A plan for arrays with all local entries, which fills all ghosts or those up to `layer`. It
    /// copies values as they are; a `MeshField` applies periodic transforms too. Collective.
    #[pyo3(signature = (layer=None))]
    fn halo<'py>(
        &self,
        py: Python<'py>,
        layer: Given<'_, '_>,
    ) -> PyResult<Bound<'py, UnstructuredHalo>> {
        let layer = agreed(py, self.0.comm(), || count_or(layer, "`layer`", usize::MAX))?;
        UnstructuredHalo::with_plan(py, released(py, || self.0.halo_to_layer(layer))?)
    }

    fn __repr__(&self) -> String {
        format!("<IndexMap; {}>", entries_text(&self.0, "entries"))
    }
}
