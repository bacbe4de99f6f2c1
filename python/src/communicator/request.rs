//! The non-blocking and persistent forms.

use ndhalo::AnyRequest;
use ndhalo::observe::Kind;
use parking_lot::Mutex;
use pyo3::prelude::*;

use super::call::{Call, Reading, Tag};
use super::methods::with_operations;
use super::probe::Status;
use crate::arguments::{instance, list};
use crate::error::raised;
use crate::gil::{Exclusive, released};

/// Makes requests: `comm.begin()` those that start at once, and `comm.prepare()` those that wait for
/// `start`. Each method is the communicator's, but returns a `Request`.
#[pyclass(frozen, module = "ndhalo")]
pub(crate) struct Requests {
    pub(super) comm: ndhalo::Communicator,
    pub(super) starts: bool,
}

impl Requests {
    fn submit(this: &Bound<'_, Self>, call: Call) -> PyResult<Py<PyAny>> {
        let (py, Self { comm, starts }) = (this.py(), this.get());
        let inner = Exclusive::new(comm.prepare().barrier().map_err(raised)?);
        let request =
            Request { comm: comm.clone(), call, inner, state: Mutex::new(State::Ended(py.None())) };
        if *starts {
            request.start(py)?;
        }
        Ok(Py::new(py, request)?.into_any())
    }
}

with_operations! {
    impl Requests {}
}

/// An operation that goes on while the program does something else. It copies its values when it
/// starts, and writes its result when `test` or `wait` finds it ended; so it can be dropped at any
/// time. Once it has ended, it can be started again.
#[pyclass(frozen, module = "ndhalo")]
pub(crate) struct Request {
    comm: ndhalo::Communicator,
    call: Call,
    inner: Exclusive<AnyRequest>,
    /// Never locked while Python code runs.
    state: Mutex<State>,
}

enum State {
    Started(Reading),
    Ended(Py<PyAny>),
}

impl Request {
    fn replace(&self, state: State) -> State {
        std::mem::replace(&mut self.state.lock(), state)
    }

    /// Runs a step, and reads the result if the operation has ended.
    fn step<R: Send>(
        &self,
        py: Python<'_>,
        step: impl FnOnce(&mut AnyRequest) -> ndhalo::Result<R> + Send,
    ) -> PyResult<R> {
        let outcome = self.inner.call(py, step);
        if self.active()? || matches!(*self.state.lock(), State::Ended(_)) {
            return outcome;
        }
        let State::Started(reading) = self.replace(State::Ended(py.None())) else {
            return outcome;
        };
        let outcome = outcome.map_err(|error| reading.cause(error))?;
        let mut inner = self.inner.lock().map_err(raised)?;
        let result = self.call.result(py, inner.operation().map_err(raised)?, &reading)?;
        self.replace(State::Ended(result));
        Ok(outcome)
    }
}

#[pymethods]
impl Request {
    /// Whether it has started, and has not been found ended.
    #[getter]
    fn active(&self) -> PyResult<bool> {
        Ok(self.inner.lock().map_err(raised)?.is_active())
    }

    /// The message that a receive has taken.
    #[getter]
    fn status(&self) -> PyResult<Option<Status>> {
        Ok(self.inner.lock().map_err(raised)?.status().map(Status))
    }

    /// Starts it, with the values that its arrays have now.
    fn start(&self, py: Python<'_>) -> PyResult<()> {
        // If this start fails, the last one's result must not pass for its own.
        self.inner.call(py, |inner| {
            inner.operation()?;
            self.comm.prepare().barrier().map(|unstarted| *inner = unstarted)
        })?;
        let (operation, reading, _) =
            self.call.build(py, &self.comm, false).map_err(|mistake| {
                self.call.refuse(py, mistake, |refusal| self.comm.begin().any(refusal).map(drop))
            })?;
        self.inner.call(py, |inner| {
            *inner.operation()? = operation;
            inner.start()
        })?;
        self.replace(State::Started(reading));
        Ok(())
    }

    /// Makes progress, and tells whether it has ended.
    fn test(&self, py: Python<'_>) -> PyResult<bool> {
        self.step(py, AnyRequest::test)
    }

    /// Waits until it has ended, and returns what the blocking call would have.
    fn wait(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        self.step(py, AnyRequest::wait)?;
        Ok(match &*self.state.lock() {
            State::Ended(result) => result.clone_ref(py),
            State::Started(_) => py.None(),
        })
    }

    /// Ends a receive that no message has matched, and tells whether it did.
    fn cancel(&self, py: Python<'_>) -> PyResult<bool> {
        let is_cancelled = self.inner.call(py, |inner| Ok(inner.cancel()))?;
        if is_cancelled {
            self.replace(State::Ended(py.None()));
        }
        Ok(is_cancelled)
    }

    fn __repr__(&self) -> PyResult<String> {
        Ok(format!(
            "<Request {}, {}active>",
            self.call.kind.name(),
            if self.active()? { "" } else { "not " }
        ))
    }
}

fn requests<'py>(given: &Bound<'py, PyAny>) -> PyResult<Vec<Bound<'py, Request>>> {
    let items = list(given, "`requests`", "a list of requests")?;
    items.iter().map(|item| instance(item, "an item of `requests`").cloned()).collect()
}

/// Waits for all requests, and returns their results. If any has failed, it raises the first error.
#[pyfunction]
pub(crate) fn wait_all(requests: &Bound<'_, PyAny>) -> PyResult<Vec<Py<PyAny>>> {
    let each: Vec<_> =
        self::requests(requests)?.iter().map(|request| request.get().wait(request.py())).collect();
    each.into_iter().collect()
}

/// Waits until one of the active requests has ended, and returns its index; `None` if none is
/// active. Its `wait` then gives the result at once.
#[pyfunction]
pub(crate) fn wait_any(requests: &Bound<'_, PyAny>) -> PyResult<Option<usize>> {
    let (py, requests) = (requests.py(), self::requests(requests)?);
    let all: Vec<_> = requests.iter().map(Bound::get).collect();
    let was_active = all.iter().map(|request| request.active()).collect::<PyResult<Vec<_>>>()?;
    let outcome = released(py, || {
        let mut locked =
            all.iter().map(|request| request.inner.lock()).collect::<Result<Vec<_>, _>>()?;
        ndhalo::wait_any(&mut locked.iter_mut().map(|inner| &mut **inner).collect::<Vec<_>>())
    });
    let mut ended = all
        .iter()
        .zip(was_active)
        .filter(|(request, was)| *was && request.active().ok() == Some(false));
    match (ended.next(), outcome) {
        (Some((request, _)), Ok(index)) => request.step(py, |_| Ok(index)),
        (Some((request, _)), Err(error)) => match request.replace(State::Ended(py.None())) {
            State::Started(reading) => Err(reading.cause(error)),
            State::Ended(_) => Err(error),
        },
        (None, outcome) => outcome,
    }
}
