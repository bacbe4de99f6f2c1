//! Leaving the interpreter for a library call, and coming back from within one.
//!
//! Every library call that may wait or poll runs in [`released`]. That is more than courtesy: the
//! transport over mpi4py takes the GIL while the library holds its locks, so a thread that held the
//! GIL while it asked for one of those locks would deadlock.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::fmt;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};

use ndhalo::{Error, ErrorKind};
use parking_lot::{Mutex, MutexGuard};
use pyo3::prelude::*;

use crate::error::{for_other_ranks, raised};

thread_local! {
    /// What a signal handler or an op raised during the call under way.
    static INTERRUPTION: RefCell<Option<PyErr>> = const { RefCell::new(None) };

    /// Whether this thread runs Python code while the library holds its locks.
    static UNDER_LOCKS: Cell<bool> = const { Cell::new(false) };
}

/// What the collector dropped at such a time.
static UNDROPPED: Mutex<Vec<Box<dyn Send>>> = Mutex::new(Vec::new());

/// Runs a library call without the GIL.
#[inline]
pub(crate) fn released<R: Send>(
    py: Python<'_>,
    call: impl FnOnce() -> ndhalo::Result<R> + Send,
) -> PyResult<R> {
    if UNDER_LOCKS.get() {
        return Err(raised(Error::new(
            ErrorKind::CallOrder,
            "ndhalo was called from a finalizer or signal handler that ran inside another ndhalo call; call it elsewhere",
        )));
    }
    match py.detach(|| catch_unwind(AssertUnwindSafe(call))) {
        Ok(outcome) => outcome.map_err(exception_for),
        Err(panic) => Err(thrown(panic)),
    }
}

#[cold]
fn exception_for(error: Error) -> PyErr {
    INTERRUPTION.take().unwrap_or_else(|| raised(error))
}

/// Runs Python code for a library call that has no way to take an error, such as an op. An
/// exception unwinds to the enclosing [`released`], which raises it.
pub(crate) fn call_back<R>(work: impl FnOnce(Python<'_>) -> PyResult<R>) -> R {
    Python::attach(|py| work(py).map_err(|exception| Thrown::new(py, exception)))
        .unwrap_or_else(|thrown| resume_unwind(Box::new(Box::new(thrown) as Payload)))
}

/// What the library takes for a panic with a message.
type Payload = Box<dyn std::error::Error + Send>;

/// An exception on its way out of a [`call_back`].
#[derive(Debug)]
struct Thrown {
    summary: ndhalo::Error,
    exception: Option<PyErr>,
}

impl Thrown {
    #[cold]
    fn new(py: Python<'_>, exception: PyErr) -> Self {
        let summary = for_other_ranks(exception.value(py), ErrorKind::Other);
        Self { summary, exception: Some(exception) }
    }
}

impl fmt::Display for Thrown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.summary.fmt(f)
    }
}

impl std::error::Error for Thrown {}

impl Drop for Thrown {
    /// The library has caught it, and is about to return an error in its place.
    fn drop(&mut self) {
        if let Some(exception) = self.exception.take() {
            INTERRUPTION.set(Some(exception));
        }
    }
}

/// The exception with which a [`call_back`] has unwound. Any other panic goes on.
#[cold]
pub(crate) fn thrown(mut panic: Box<dyn Any + Send>) -> PyErr {
    let thrown = panic.downcast_mut::<Payload>().and_then(|error| error.downcast_mut::<Thrown>());
    thrown.and_then(|thrown| thrown.exception.take()).unwrap_or_else(|| resume_unwind(panic))
}

/// Runs the signal handlers, from within [`released`], which raises what they do.
pub(crate) fn check_signals() -> ndhalo::Result<()> {
    let check = |py: Python<'_>| {
        py.check_signals().map_err(|exception| {
            let error = for_other_ranks(exception.value(py), ErrorKind::Interrupted);
            INTERRUPTION.set(Some(exception));
            error
        })
    };
    from_library(check).unwrap_or(Ok(()))
}

/// Takes the GIL for a transport. Fails once the interpreter is shutting down.
pub(crate) fn for_transport<R>(work: impl FnOnce(Python<'_>) -> PyResult<R>) -> ndhalo::Result<R> {
    let outcome = from_library(|py| {
        work(py).map_err(|exception| for_other_ranks(exception.value(py), ErrorKind::Transport))
    });
    outcome.unwrap_or_else(|| Err(Error::new(ErrorKind::Transport, "Python is shutting down")))
}

fn from_library<R>(work: impl FnOnce(Python<'_>) -> R) -> Option<R> {
    let was_inside = UNDER_LOCKS.replace(true);
    let outcome = Python::try_attach(work);
    UNDER_LOCKS.set(was_inside);
    outcome
}

/// Something that holds plans, and so is dropped without the GIL.
pub(crate) struct DroppedReleased<T: Send + 'static>(ManuallyDrop<T>);

impl<T: Send> DroppedReleased<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(ManuallyDrop::new(value))
    }
}

impl<T: Send> Deref for DroppedReleased<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.0
    }
}

/// How many forks lie between this process and the one that loaded the module.
static FORKS: AtomicUsize = AtomicUsize::new(0);

/// For `os.register_at_fork`.
#[pyfunction]
pub(crate) fn count_fork() {
    FORKS.fetch_add(1, Ordering::Relaxed);
}

/// A plan or container, which one call at a time may use, in the process that made it.
pub(crate) struct Exclusive<T: Send + 'static> {
    value: DroppedReleased<Mutex<T>>,
    forks: usize,
}

impl<T: Send> Exclusive<T> {
    pub(crate) fn new(value: T) -> Self {
        Self {
            value: DroppedReleased::new(Mutex::new(value)),
            forks: FORKS.load(Ordering::Relaxed),
        }
    }

    /// It never waits, since the other call may be this thread's own.
    #[inline]
    pub(crate) fn lock(&self) -> ndhalo::Result<MutexGuard<'_, T>> {
        if self.forks != FORKS.load(Ordering::Relaxed) {
            return Err(inherited());
        }
        self.value.try_lock().ok_or_else(in_use)
    }

    /// Runs a library call on the value, without the GIL.
    #[inline]
    pub(crate) fn call<R: Send>(
        &self,
        py: Python<'_>,
        call: impl FnOnce(&mut T) -> ndhalo::Result<R> + Send,
    ) -> PyResult<R> {
        released(py, || call(&mut *self.lock()?))
    }
}

#[cold]
fn inherited() -> Error {
    Error::new(
        ErrorKind::CallOrder,
        "this array or plan was made before a fork, and its ranks stayed behind; use its NumPy views here, or start a new `run`",
    )
}

#[cold]
fn in_use() -> Error {
    Error::new(
        ErrorKind::CallOrder,
        "another call is using this array or plan; pass it once, and use it from one thread at a time",
    )
}

impl<T: Send> Drop for DroppedReleased<T> {
    fn drop(&mut self) {
        // SAFETY: the value is not used again.
        drop_released(Box::new(unsafe { ManuallyDrop::take(&mut self.0) }));
    }
}

fn drop_released(value: Box<dyn Send>) {
    let mut undropped = UNDROPPED.lock();
    undropped.push(value);
    if !UNDER_LOCKS.get() {
        let values = std::mem::take(&mut *undropped);
        drop(undropped);
        Python::try_attach(|py| py.detach(|| drop(values)));
    }
}
