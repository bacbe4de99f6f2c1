//! A set of ranks.

use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arguments::{count, shown};
use crate::error::{agreed, bad};
use crate::gil::released;

/// A set of ranks, and this rank's place among them. `ndhalo.run` passes one to each rank.
///
/// A method marked collective must be called by every rank, in the same order.
#[pyclass(frozen, weakref, module = "ndhalo")]
pub(crate) struct Communicator(pub ndhalo::Communicator);

impl From<ndhalo::Communicator> for Communicator {
    fn from(comm: ndhalo::Communicator) -> Self {
        Self(comm)
    }
}

/// The `comm` argument of a constructor.
pub(crate) fn comm_of<'a>(comm: &'a Bound<'_, PyAny>) -> PyResult<&'a ndhalo::Communicator> {
    comm.cast::<Communicator>().map(|comm| &comm.get().0).map_err(|_| {
        bad!(
            "`comm` is {}; pass the communicator from `ndhalo.run`, or wrap one of mpi4py's with `ndhalo.Communicator.from_mpi`",
            shown(comm)
        )
    })
}

fn mpi_jobs(py: Python<'_>) -> PyResult<Bound<'_, PyModule>> {
    py.import("ndhalo._mpi")
}

#[pymethods]
impl Communicator {
    /// Starts ndhalo on a duplicate of an mpi4py communicator. It ends with `close`, at the end of
    /// a `with` block, or else before MPI is finalized. Collective.
    #[staticmethod]
    #[pyo3(signature = (comm, settings=None))]
    fn from_mpi<'py>(
        comm: &Bound<'py, PyAny>,
        settings: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        mpi_jobs(comm.py())?.call_method1("open_job", (comm, settings))
    }

    /// Ends a job from `from_mpi`, and with it all its communicators and plans. Collective.
    fn close(this: &Bound<'_, Self>) -> PyResult<()> {
        mpi_jobs(this.py())?.call_method1("close_job", (this, None::<bool>)).map(drop)
    }

    fn __enter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    fn __exit__(
        this: &Bound<'_, Self>,
        _kind: &Bound<'_, PyAny>,
        exception: &Bound<'_, PyAny>,
        _traceback: &Bound<'_, PyAny>,
    ) -> PyResult<()> {
        mpi_jobs(this.py())?.call_method1("close_job", (this, exception)).map(drop)
    }

    /// A duplicate of this communicator for your own mpi4py calls. Collective.
    fn raw_mpi(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        released(py, || self.0.with_team(crate::mpi::duplicate)?)
    }

    /// This rank's number, from zero.
    #[getter]
    fn rank(&self) -> usize {
        self.0.rank()
    }

    /// The number of ranks.
    #[getter]
    fn size(&self) -> usize {
        self.0.size()
    }

    /// How this rank is running: `transport`, `shared_memory`, `pool_threads`, `cores` and
    /// `node_ranks`.
    fn info<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let (info, all) = (self.0.info(), PyDict::new(py));
        all.set_item("transport", info.transport)?;
        all.set_item("shared_memory", info.shared_memory)?;
        all.set_item("pool_threads", info.pool_threads)?;
        all.set_item("cores", info.cores)?;
        all.set_item("node_ranks", info.node_ranks)?;
        Ok(all)
    }

    /// Returns once every rank has called it. Collective.
    fn barrier(&self, py: Python<'_>) -> PyResult<()> {
        released(py, || self.0.barrier())
    }

    /// Divides the ranks by `color`. Within each part they are ordered by `key`, then by their
    /// rank here. Collective.
    #[pyo3(signature = (color, key=None), text_signature = "($self, color, key=0)")]
    fn split(&self, color: &Bound<'_, PyAny>, key: Option<&Bound<'_, PyAny>>) -> PyResult<Self> {
        let py = color.py();
        let (color, key) = agreed(py, &self.0, || {
            let key = key.map_or(Ok(0), |key| {
                key.extract().map_err(|_| bad!("`key` is {}; use an integer", shown(key)))
            })?;
            Ok((count(color, "`color`")?, key))
        })?;
        released(py, || self.0.split(color, key)).map(Self)
    }

    fn __repr__(&self) -> String {
        let (rank, size) = (self.0.rank(), self.0.size());
        format!("<Communicator rank {rank} of {size}, on {}>", self.0.info().transport)
    }
}
