//! Operations that are queued, and then carried out together.

use ndhalo::observe::Kind;
use ndhalo::ops::OpKind;
use ndhalo::untyped::Operation;
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::call::{Call, Reading, Tag};
use super::methods::with_operations;
use super::reducer::op_named;
use crate::gil::released;

/// Queued operations. Each method is the communicator's, but copies its values and returns the
/// batch; `execute` gives the results.
#[pyclass(frozen, module = "ndhalo")]
pub(crate) struct Batch {
    comm: ndhalo::Communicator,
    queue: Mutex<Vec<(Call, PyResult<Ready>)>>,
}

type Ready = (Operation<'static>, Reading);

impl Batch {
    pub(super) fn on(comm: ndhalo::Communicator) -> Self {
        Self { comm, queue: Mutex::default() }
    }

    /// A bad argument waits for `execute`, where the other ranks can hear of it.
    pub(super) fn push(&self, py: Python<'_>, call: Call) {
        let built = call.build(py, &self.comm, false);
        let ready = built.map(|(operation, reading, _)| (operation, reading));
        self.queue.lock().push((call, ready));
    }

    fn submit(this: &Bound<'_, Self>, call: Call) -> PyResult<Py<PyAny>> {
        this.get().push(this.py(), call);
        Ok(this.clone().into_any().unbind())
    }

    fn reduce_by(
        this: &Bound<'_, Self>,
        values: Option<Py<PyAny>>,
        op: OpKind,
    ) -> PyResult<Py<PyAny>> {
        let op = Some(op_named(this.py(), op).unbind());
        Self::submit(this, Call { values, op, ..Call::of(Kind::AllReduce) })
    }
}

with_operations! {
    impl Batch {
        /// `all_reduce` with "plus".
        #[pyo3(signature = (values))]
        fn sum(this: &Bound<'_, Self>, values: Option<Py<PyAny>>) -> PyResult<Py<PyAny>> {
            Self::reduce_by(this, values, OpKind::Plus)
        }

        /// `all_reduce` with "max".
        #[pyo3(signature = (values))]
        fn max(this: &Bound<'_, Self>, values: Option<Py<PyAny>>) -> PyResult<Py<PyAny>> {
            Self::reduce_by(this, values, OpKind::Max)
        }

        /// `all_reduce` with "min".
        #[pyo3(signature = (values))]
        fn min(this: &Bound<'_, Self>, values: Option<Py<PyAny>>) -> PyResult<Py<PyAny>> {
            Self::reduce_by(this, values, OpKind::Min)
        }

        /// Carries out what is queued, and returns each result in order. Small all-reduces travel as
        /// one, and all messages are under way at once. Collective if any operation is. If it fails,
        /// the error's `results` has those of the operations that succeeded, by their place.
        pub(super) fn execute(&self, py: Python<'_>) -> PyResult<Vec<Py<PyAny>>> {
            let queue = std::mem::take(&mut *self.queue.lock());
            let (calls, ready): (Vec<_>, Vec<_>) = queue.into_iter().unzip();
            let ready = ready.into_iter().collect::<PyResult<(Vec<_>, Vec<_>)>>();
            let (mut operations, readings) =
                ready.map_err(|mistake| match calls.iter().find(|call| !call.is_message()) {
                    Some(call) => call.refuse(py, mistake, |refusal| self.comm.perform_all(&mut [refusal])),
                    None => mistake,
                })?;
            let outcome = released(py, || self.comm.perform_all(&mut operations));
            let each = calls.iter().zip(&readings).zip(&mut operations);
            let Err(error) = outcome else {
                return each.map(|((call, reading), operation)| call.result(py, operation, reading)).collect();
            };
            let results = PyDict::new(py);
            for (place, ((call, reading), operation)) in each.enumerate() {
                if operation.has_succeeded() {
                    results.set_item(place, call.result(py, operation, reading)?)?;
                }
            }
            let error = readings.iter().fold(error, |error, reading| reading.cause(error));
            error.value(py).setattr("results", results)?;
            Err(error)
        }
    }
}
