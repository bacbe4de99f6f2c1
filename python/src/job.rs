//! The pieces from which `ndhalo/_run.py` and `ndhalo/_mpi.py` start and end a job.

use ndhalo::ErrorKind;
use ndhalo::transport::{Launch, Team, Transport, thread_job};
use parking_lot::Mutex;
use pyo3::exceptions::PyKeyboardInterrupt;
use pyo3::prelude::*;

use crate::arguments::count;
use crate::communicator::Communicator;
use crate::error::{bad, for_other_ranks, raised};
use crate::gil::released;
use crate::settings::Settings;

type Ends = (Box<dyn Transport>, Box<dyn Team>);

/// One rank's place in a job that has not started.
#[pyclass(frozen, module = "ndhalo._native", name = "_Seat")]
pub(crate) struct Seat(Mutex<Option<(Ends, ndhalo::Settings)>>);

impl Seat {
    pub(crate) fn take(&self) -> PyResult<(Ends, ndhalo::Settings)> {
        self.0.lock().take().ok_or_else(|| bad!("this rank has already started"))
    }
}

#[pymethods]
impl Seat {
    /// A seat for each of so many threads.
    #[staticmethod]
    fn for_threads(
        ranks: &Bound<'_, PyAny>,
        settings: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Vec<Self>> {
        let settings = Settings::resolve(settings)?;
        let ends = thread_job(count(ranks, "`ranks`")?).map_err(raised)?;
        Ok(ends.into_iter().map(|ends| Self(Mutex::new(Some((ends, settings.clone()))))).collect())
    }

    /// This process's seat among those of an mpi4py communicator. Collective.
    #[staticmethod]
    fn for_mpi(comm: &Bound<'_, PyAny>, settings: Option<&Bound<'_, PyAny>>) -> PyResult<Self> {
        let settings = Settings::resolve(settings)?;
        Ok(Self(Mutex::new(Some((crate::mpi::connect(comm)?, settings)))))
    }

    /// Collective.
    fn start(&self, py: Python<'_>) -> PyResult<Communicator> {
        let ((transport, team), settings) = self.take()?;
        // SAFETY: both ends were made together, as were those of the other ranks.
        let start = || unsafe { ndhalo::Communicator::from_transport(transport, team, settings) };
        released(py, start).map(Communicator::from)
    }
}

/// If a launcher started this process: the variable that says so, and the least number of processes.
#[pyfunction(name = "_launch")]
pub(crate) fn launch() -> Option<(&'static str, usize)> {
    Launch::detect().map(|launch| (launch.variable, launch.processes))
}

pub(crate) fn failure(exception: &Bound<'_, PyAny>) -> ndhalo::Error {
    let is_interrupt = exception.is_instance_of::<PyKeyboardInterrupt>();
    for_other_ranks(exception, if is_interrupt { ErrorKind::Interrupted } else { ErrorKind::Other })
}

/// Ends every wait in a job.
#[pyfunction(name = "_fail")]
pub(crate) fn fail(comm: &Communicator, exception: &Bound<'_, PyAny>) -> PyResult<()> {
    let error = failure(exception);
    released(exception.py(), || Ok(comm.0.fail(error))).map(drop)
}

/// Whether the job has failed, and that began on this rank.
#[pyfunction(name = "_failed_here")]
pub(crate) fn failed_here(comm: &Communicator) -> bool {
    comm.0.failed_here()
}

/// Leaves jobs, with this rank's exception if it has one. Collective.
#[pyfunction(name = "_leave")]
pub(crate) fn leave(
    py: Python<'_>,
    jobs: Vec<Bound<'_, Communicator>>,
    exception: Option<&Bound<'_, PyAny>>,
) -> PyResult<()> {
    let jobs: Vec<_> = jobs.iter().map(|job| job.get().0.clone()).collect();
    let error = exception.map(failure);
    released(py, || ndhalo::Communicator::close_all(&jobs, error.as_ref()))
}
