//! What a user may tune.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arguments::{count, instance, path, shown};
use crate::error::{bad, raised};
use crate::gil::check_signals;

/// How ranks move data. What is not given comes from the `NDHALO_*` variables, or else is the
/// default. No setting changes a result.
#[pyclass(frozen, module = "ndhalo")]
pub(crate) struct Settings(ndhalo::Settings);

/// Declares each setting once: its documentation, how it is parsed, and how it is shown.
macro_rules! settings {
    ($($(#[doc = $doc:literal])+ $name:ident: $shown:ty = $parse:expr, $show:expr;)+) => {
        #[pymethods]
        impl Settings {
            #[new]
            #[pyo3(signature = (*, $($name = None),+))]
            #[expect(clippy::too_many_arguments, reason = "they are keywords")]
            fn new($($name: Option<&Bound<'_, PyAny>>),+) -> PyResult<Self> {
                let mut settings = ndhalo::Settings::from_env().map_err(raised)?;
                $(if let Some(value) = $name {
                    settings.$name = $parse(value, concat!("`", stringify!($name), "`"))?;
                })+
                Ok(Self(settings))
            }

            $(
                $(#[doc = $doc])+
                #[getter]
                fn $name(&self) -> $shown {
                    $show(self.0.$name.clone())
                }
            )+

            /// A copy whose ranks call `observer` with an `ndhalo.Event` whenever an operation
            /// starts or ends. It must not call ndhalo.
            fn observed_by(&self, observer: Py<PyAny>) -> Self {
                let mut settings = self.0.clone();
                settings.observe_with(std::sync::Arc::new(crate::communicator::Callback(observer)));
                Self(settings)
            }

            fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
                let values = PyDict::new(py);
                $(values.set_item(stringify!($name), self.$name())?;)+
                let values = values.iter().map(|(name, value)| Ok(format!("{name}={}", value.repr()?)));
                Ok(format!("Settings({})", values.collect::<PyResult<Vec<_>>>()?.join(", ")))
            }
        }
    };
}

settings! {
    /// Whether ranks on one node use shared memory.
    shared_memory: bool = switch, same;
    /// The most bytes that one shared slot may hold.
    largest_slot: usize = count, same;
    /// The threads with which each rank packs and sweeps; `None` for its share of the cores.
    pool_threads: Option<NonZeroUsize> = threads, same;
    /// From this many bytes on, a message may be streamed or sent in place.
    large_message: usize = count, same;
    /// From this many bytes of cache lines touched, packing uses the rank's threads.
    parallel_pack: usize = count, same;
    /// Whether an MPI that takes pointers to GPU memory is given them.
    device_pointers: bool = switch, same;
    /// A wait of this many seconds reports what it waits for; 0 for never.
    stall_report: f64 = time_limit, seconds;
    /// A wait of this many seconds fails the job; 0 for never.
    timeout: f64 = time_limit, seconds;
    /// The folder into which the job writes its profile when it ends.
    profile: Option<PathBuf> = folder, same;
}

impl Settings {
    /// The library's settings, with waits that Ctrl-C ends.
    pub(crate) fn resolve(given: Option<&Bound<'_, PyAny>>) -> PyResult<ndhalo::Settings> {
        let mut settings = match given {
            None => ndhalo::Settings::from_env().map_err(raised)?,
            Some(given) => instance::<Self>(given, "`settings`")?.get().0.clone(),
        };
        settings.interrupt_with(check_signals);
        Ok(settings)
    }
}

fn same<T>(value: T) -> T {
    value
}

fn switch(value: &Bound<'_, PyAny>, name: &str) -> PyResult<bool> {
    value.extract().map_err(|_| bad!("{name} is {}; use True or False", shown(value)))
}

fn threads(value: &Bound<'_, PyAny>, name: &str) -> PyResult<Option<NonZeroUsize>> {
    let threads = NonZeroUsize::new(count(value, name)?);
    threads.map(Some).ok_or_else(|| bad!("{name} is 0; use at least one thread"))
}

fn folder(value: &Bound<'_, PyAny>, name: &str) -> PyResult<Option<PathBuf>> {
    path(value, name).map(Some)
}

fn time_limit(value: &Bound<'_, PyAny>, name: &str) -> PyResult<Option<Duration>> {
    let limit = value.extract().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let limit = limit.ok_or_else(|| {
        bad!("{name} is {}; use a number of seconds, or 0 for never", shown(value))
    })?;
    Ok(Some(limit).filter(|limit| !limit.is_zero()))
}

fn seconds(limit: Option<Duration>) -> f64 {
    limit.unwrap_or_default().as_secs_f64()
}
