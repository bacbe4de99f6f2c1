//! Named regions, and observers written in Python.

use ndhalo::observe::{Event, NamedRegion, Observer};
use parking_lot::Mutex;
use pyo3::prelude::*;

use super::values::helper;

/// Names what a rank does within a `with` block.
#[pyclass(frozen, module = "ndhalo._native", name = "_NamedRegion")]
pub(crate) struct RegionScope {
    comm: ndhalo::Communicator,
    name: String,
    open: Mutex<Vec<NamedRegion>>,
}

impl RegionScope {
    pub(super) fn new(comm: ndhalo::Communicator, name: String) -> Self {
        Self { comm, name, open: Mutex::default() }
    }
}

#[pymethods]
impl RegionScope {
    fn __enter__(&self) {
        let region = self.comm.region(&self.name);
        self.open.lock().push(region);
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<'_, PyAny>) {
        let region = self.open.lock().pop();
        drop(region);
    }
}

/// A function that gets an `ndhalo.Event` when an operation starts or ends.
pub(crate) struct Callback(pub Py<PyAny>);

impl Observer for Callback {
    fn notice(&self, rank: usize, event: &Event<'_>) {
        let (stage, operation) = match *event {
            Event::Started { operation, .. } => ("started", operation),
            Event::Completed { operation, .. } => ("completed", operation),
            Event::Failed(operation, _) => ("failed", operation),
            Event::Cancelled(operation) => ("cancelled", operation),
            _ => return,
        };
        let (kind, op) = (operation.kind.name(), operation);
        Python::try_attach(|py| {
            let event = helper(
                py,
                "Event",
                (rank, stage, op.index, kind, op.scope, op.peer, op.tag, op.bytes),
            );
            if let Err(exception) = event.and_then(|event| self.0.call1(py, (event,))) {
                exception.write_unraisable(py, Some(self.0.bind(py)));
            }
        });
    }
}
