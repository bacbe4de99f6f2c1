//! Between the library's errors and Python's exceptions.

use ndhalo::{Communicator, ErrorKind};
use pyo3::prelude::*;

use crate::gil::released;

/// An `ndhalo.ArgumentError` from a format string.
macro_rules! bad {
    ($($message:tt)+) => {
        $crate::error::raised(ndhalo::Error::new(ndhalo::ErrorKind::InvalidArgument, format_args!($($message)+)))
    };
}

/// Returns an `ndhalo.ArgumentError` unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::error::bad!($($message)+));
        }
    };
}

pub(crate) use {bad, require};

fn errors(py: Python<'_>) -> PyResult<Bound<'_, PyModule>> {
    py.import("ndhalo._errors")
}

/// The `ndhalo.Error` for one of the library's.
#[cold]
pub(crate) fn raised(error: ndhalo::Error) -> PyErr {
    Python::attach(|py| {
        let details = (error.to_string(), format!("{:?}", error.kind()), error.rank());
        let exception = errors(py).and_then(|errors| errors.call_method1("from_library", details));
        exception.map_or_else(|failure| failure, PyErr::from_value)
    })
}

/// What other ranks are told of an exception.
pub(crate) fn for_other_ranks(exception: &Bound<'_, PyAny>, kind: ErrorKind) -> ndhalo::Error {
    let text =
        errors(exception.py()).and_then(|errors| errors.call_method1("summary", (exception,)));
    match text {
        Ok(text) => ndhalo::Error::new(kind, text),
        Err(_) => ndhalo::Error::new(kind, "an exception that cannot be printed"),
    }
}

/// Converts the arguments of a collective call. If that fails on any rank, it fails on all.
pub(crate) fn agreed<T>(
    py: Python<'_>,
    comm: &Communicator,
    convert: impl FnOnce() -> PyResult<T>,
) -> PyResult<T> {
    let converted = convert();
    agree(py, comm, converted.as_ref().err())?;
    converted
}

/// An exception that is not ours, such as a `MemoryError`, is left for the caller to raise.
fn agree(py: Python<'_>, comm: &Communicator, failure: Option<&PyErr>) -> PyResult<()> {
    let own = failure.map(|failure| for_other_ranks(failure.value(py), ErrorKind::InvalidArgument));
    let outcome = released(py, || comm.agree(own.map_or(Ok(()), Err)));
    match failure {
        Some(failure) if !failure.is_instance(py, &errors(py)?.getattr("Error")?) => Ok(()),
        _ => outcome,
    }
}
