//! Between NumPy's arrays and the library's blocks.

use ndhalo::untyped::{Block, Element};
use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::call::PyCallArgs;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use crate::arguments::convert;
use crate::element::{Dtype, Type, with_element};
use crate::error::require;
use crate::lent::{Pin, as_array, data_of};
use crate::views::Memory;

const NUMBERS: [Type; 16] = {
    use Type::*;
    [F64, I64, F32, I32, U8, Bool, I8, I16, U16, U32, U64, F16, F128, C64, C128, C256]
};

/// Calls a function of `ndhalo._messages`.
pub(super) fn helper<'py>(
    py: Python<'py>,
    function: &str,
    arguments: impl PyCallArgs<'py>,
) -> PyResult<Bound<'py, PyAny>> {
    static MODULE: PyOnceLock<Py<PyModule>> = PyOnceLock::new();
    let module = MODULE.get_or_try_init(py, || py.import("ndhalo._messages").map(Bound::unbind))?;
    module.bind(py).call_method1(function, arguments)
}

fn element_of(number: Type) -> Element {
    with_element!(number, T => Element::of::<T>())
}

/// A message's dtype, if it is one of numbers.
pub(super) fn dtype_of<'py>(
    py: Python<'py>,
    status: &ndhalo::Status,
) -> PyResult<Option<Bound<'py, PyArrayDescr>>> {
    let number = NUMBERS.into_iter().find(|&number| status.count_of(element_of(number)).is_some());
    number.map(|number| PyArrayDescr::new(py, number.name())).transpose()
}

/// The element for rows of a dtype and shape.
pub(super) fn element_for(
    descr: &Bound<'_, PyArrayDescr>,
    row: &[usize],
    name: &str,
) -> PyResult<Element> {
    let Dtype { element, itemsize } = Dtype::of(descr, name)?;
    Ok(match element {
        Type::Byte => Element::described(
            &format!("{descr} {row:?}"),
            itemsize * row.iter().product::<usize>(),
            1,
        ),
        _ if row.is_empty() => element_of(element),
        _ => Element::described(
            &format!("{element:?} {row:?}"),
            itemsize * row.iter().product::<usize>(),
            1,
        ),
    })
}

/// An argument as an array whose values are aligned and follow each other.
pub(super) struct Plain<'py> {
    pub array: Bound<'py, PyUntypedArray>,
    /// A copy, since another thread may reshape the array.
    pub shape: Vec<usize>,
    pub descr: Bound<'py, PyArrayDescr>,
    /// Whether it is the program's own, and may be written.
    pub is_target: bool,
    pub pin: Pin<'py>,
}

impl<'py> Plain<'py> {
    /// The argument called `name`, or what `numpy.asarray` makes of it.
    pub(super) fn readable(value: &Bound<'py, PyAny>, name: &str) -> PyResult<Self> {
        let py = value.py();
        let mut array = match value.cast::<PyUntypedArray>() {
            Ok(array) => array.clone(),
            Err(_) => convert(py, "as_array", (value, name))?.cast_into()?,
        };
        if !(array.is_c_contiguous() && array.is_aligned()) {
            array = py.import("numpy")?.call_method1("copy", (array, "C"))?.cast_into()?;
        }
        let pin = Pin::new(&array)?;
        Ok(Self {
            shape: array.shape().to_vec(),
            descr: array.dtype(),
            array,
            is_target: false,
            pin,
        })
    }

    /// The array called `name`, or a copy if its memory cannot be written directly.
    pub(super) fn writable(value: &Bound<'py, PyAny>, name: &str) -> PyResult<Self> {
        let (py, array) = (value.py(), as_array(value, name)?);
        require!(
            array.getattr(intern!(py, "flags"))?.getattr(intern!(py, "writeable"))?.is_truthy()?,
            "{name} is read-only; pass a writable array, which is updated in place"
        );
        let plain = Self::readable(value, name)?;
        Ok(Self { is_target: plain.array.is(value), ..plain })
    }

    pub(super) fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// # Safety
    ///
    /// The block is used only while the array is pinned, and written only if that is a target.
    pub(super) unsafe fn block(&self, element: Element) -> Block<'static> {
        let (start, bytes) = (data_of(&self.array), self.len() * self.descr.itemsize());
        // SAFETY: by this function's contract; a contiguous array holds so many bytes.
        unsafe {
            match (bytes, self.is_target) {
                (0, true) => Block::viewing_mut(element, &mut []),
                (0, false) => Block::viewing(element, &[]),
                (_, true) => {
                    Block::viewing_mut(element, std::slice::from_raw_parts_mut(start, bytes))
                }
                (_, false) => Block::viewing(element, std::slice::from_raw_parts(start, bytes)),
            }
        }
    }
}

/// An array that takes over a block that owns its values.
pub(super) fn array_of<'py>(
    mut block: Block<'static>,
    descr: &Bound<'py, PyArrayDescr>,
    shape: &[usize],
) -> PyResult<Bound<'py, PyAny>> {
    let bytes = std::ptr::from_mut(block.bytes_mut());
    // SAFETY: moving a block does not move its values.
    unsafe { Memory::writable(bytes, block) }.into_array(descr, shape)
}

/// [`array_of`] with as many rows of a shape as the block has.
pub(super) fn rows_of<'py>(
    block: Block<'static>,
    descr: &Bound<'py, PyArrayDescr>,
    row: &[usize],
) -> PyResult<Bound<'py, PyAny>> {
    let rows = block.bytes().len().checked_div(descr.itemsize() * row.iter().product::<usize>());
    array_of(block, descr, &[&[rows.unwrap_or(0)], row].concat())
}

/// A message as a flat array: of `descr` if that is given, else of its numbers, else of bytes.
pub(super) fn received<'py>(
    py: Python<'py>,
    block: Block<'static>,
    status: &ndhalo::Status,
    descr: Option<Bound<'py, PyArrayDescr>>,
) -> PyResult<Bound<'py, PyAny>> {
    let descr = match descr {
        None => dtype_of(py, status)?,
        given => given,
    };
    rows_of(block, &descr.map_or_else(|| PyArrayDescr::new(py, "uint8"), Ok)?, &[])
}
