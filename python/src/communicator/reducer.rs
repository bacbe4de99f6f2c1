//! An `op` argument as the library's reducer.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use ndhalo::ops::{Op, OpKind};
use ndhalo::untyped::Reducer;
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::arguments::Given;
use crate::element::{Element, Type, with_number};
use crate::error::{for_other_ranks, raised};
use crate::ops::{AnyOp, with_op};

/// What a function raised as an op. The library keeps only its text.
pub(super) type Raised = Arc<Mutex<Option<PyErr>>>;

/// An op that outlives the call that gave it.
struct Function(Py<PyAny>, Raised);

impl<T: Element> Op<T> for Function {
    fn combine(&self, current: T, incoming: T) -> T {
        let combine = || AnyOp::Function(&self.0).combine(current, incoming);
        catch_unwind(AssertUnwindSafe(combine)).unwrap_or_else(|panic| self.keep(panic))
    }
}

impl Function {
    #[cold]
    fn keep(&self, panic: Box<dyn std::any::Any + Send>) -> ! {
        let exception = crate::gil::thrown(panic);
        let text =
            Python::attach(|py| for_other_ranks(exception.value(py), ndhalo::ErrorKind::Other));
        *self.1.lock() = Some(exception);
        resume_unwind(Box::new(text.to_string()))
    }
}

pub(super) fn reducer(
    op: Given<'_, '_>,
    number: Type,
    call: &str,
) -> PyResult<(Reducer<'static>, Option<Raised>)> {
    let py = op.map(Bound::py);
    let reducer = match (AnyOp::parse(op)?, py) {
        (AnyOp::Function(function), Some(py)) => {
            let function = Function(function.clone_ref(py), Raised::default());
            let raised = Some(function.1.clone());
            with_number!(number, call, T => Ok((Reducer::new::<T>(function), raised)))
        }
        (named, _) => {
            let op: AnyOp<'static> = AnyOp::Named(Op::<u8>::kind(&named));
            with_number!(number, call, T => Ok((with_op!(T, op => Reducer::new::<T>(op)), None)))
        }
    };
    reducer.map_err(raised)
}

/// The name of a built-in op, as an argument.
pub(super) fn op_named(py: Python<'_>, kind: OpKind) -> Bound<'_, PyAny> {
    pyo3::types::PyString::new(py, &format!("{kind:?}").to_lowercase()).into_any()
}
