//! Messages that have arrived and not been received.

use ndhalo::untyped::{Block, Element};
use ndhalo::{Error, ErrorKind};
use numpy::PyArrayDescr;
use pyo3::prelude::*;

use super::values::{Plain, dtype_of, element_for, helper, received, rows_of};
use crate::arguments::Given;
use crate::element::Dtype;
use crate::error::raised;
use crate::gil::Exclusive;

/// What is known of a message.
#[pyclass(frozen, module = "ndhalo")]
pub(crate) struct Status(pub ndhalo::Status);

#[pymethods]
impl Status {
    /// The rank that sent it.
    #[getter]
    fn source(&self) -> usize {
        self.0.source
    }

    /// Its tag.
    #[getter]
    fn tag(&self) -> u32 {
        self.0.tag
    }

    /// Its length in bytes.
    #[getter]
    fn nbytes(&self) -> usize {
        self.0.bytes
    }

    /// Its dtype, if that is one of numbers.
    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyArrayDescr>>> {
        dtype_of(py, &self.0)
    }

    /// How many numbers it has, if its dtype is one of numbers.
    #[getter]
    fn size(&self, py: Python<'_>) -> PyResult<Option<usize>> {
        let element =
            self.dtype(py)?.map(|descr| element_for(&descr, &[], "a message")).transpose()?;
        Ok(element.and_then(|element| self.0.count_of(element)))
    }

    fn __repr__(&self) -> String {
        format!("Status(source={}, tag={}, nbytes={})", self.0.source, self.0.tag, self.0.bytes)
    }
}

/// A message that `matched_probe` has set aside, so that no other receive can take it. Dropping it,
/// or failing to receive it, puts it back.
#[pyclass(frozen, module = "ndhalo")]
pub(crate) struct Message {
    status: ndhalo::Status,
    inner: Exclusive<Option<ndhalo::Message>>,
}

impl From<ndhalo::Message> for Message {
    fn from(message: ndhalo::Message) -> Self {
        Self { status: message.status(), inner: Exclusive::new(Some(message)) }
    }
}

impl Message {
    fn take(&self, py: Python<'_>, into: Block<'static>) -> PyResult<Block<'static>> {
        let gone = || {
            Error::new(
                ErrorKind::CallOrder,
                "this message has been received, or put back; probe again",
            )
        };
        self.inner.call(py, |message| message.take().ok_or_else(gone)?.receive_block(into))
    }
}

#[pymethods]
impl Message {
    /// Its source, tag and length.
    #[getter]
    fn status(&self) -> Status {
        Status(self.status)
    }

    /// Receives it, as `Communicator.receive` would.
    #[pyo3(signature = (dtype=None))]
    fn receive<'py>(&self, py: Python<'py>, dtype: Given<'_, 'py>) -> PyResult<Bound<'py, PyAny>> {
        let descr =
            dtype.map(|dtype| Dtype::parse(py, Some(dtype))).transpose()?.map(|(_, descr)| descr);
        let element =
            descr.as_ref().map_or(Ok(Element::ANY), |descr| element_for(descr, &[], "`dtype`"))?;
        received(py, self.take(py, Block::empty(element))?, &self.status, descr)
    }

    /// Receives it into the start of `buffer`, in C order.
    fn receive_into(&self, buffer: &Bound<'_, PyAny>) -> PyResult<()> {
        let (py, plain) = (buffer.py(), Plain::writable(buffer, "`buffer`")?);
        let element = element_for(&plain.descr, &[], "`buffer`")?;
        if plain.is_target {
            // SAFETY: it is a target, and pinned until we return.
            return self.take(py, unsafe { plain.block(element) }).map(drop);
        }
        let block = self.take(py, Block::with_room(element, plain.len()).map_err(raised)?)?;
        helper(py, "put", (buffer, rows_of(block, &plain.descr, &[])?)).map(drop)
    }
}
