//! Converting arguments, with errors that say what was given and what is accepted. Whatever NumPy
//! does best is in `ndhalo/_convert.py`.

use std::ops::Range;
use std::path::PathBuf;

use itertools::Itertools;
use ndhalo::Ragged;
use ndhalo::bytemuck::{self, Pod};
use numpy::PyArrayDescr;
use pyo3::PyClass;
use pyo3::call::PyCallArgs;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PySlice, PyString, PyTuple};

use crate::error::{bad, require};
use crate::views::bytes_of_array;

/// An argument that may be left out.
pub(crate) type Given<'a, 'py> = Option<&'a Bound<'py, PyAny>>;

/// Calls a function of `ndhalo._convert`.
pub(crate) fn convert<'py>(
    py: Python<'py>,
    function: &str,
    arguments: impl PyCallArgs<'py>,
) -> PyResult<Bound<'py, PyAny>> {
    static MODULE: PyOnceLock<Py<PyModule>> = PyOnceLock::new();
    let module = MODULE.get_or_try_init(py, || py.import("ndhalo._convert").map(Bound::unbind))?;
    module.bind(py).call_method1(function, arguments)
}

/// A short `repr`, for an error.
pub(crate) fn shown(value: &Bound<'_, PyAny>) -> String {
    convert(value.py(), "shown", (value,)).map_or_else(|_| "?".into(), |text| text.to_string())
}

/// Numbers as Python prints a tuple of them.
pub(crate) fn tuple_text(numbers: &[usize]) -> String {
    format!("({}{})", numbers.iter().join(", "), if numbers.len() == 1 { "," } else { "" })
}

/// An argument of one of our classes.
pub(crate) fn instance<'a, 'py, C: PyClass>(
    value: &'a Bound<'py, PyAny>,
    name: &str,
) -> PyResult<&'a Bound<'py, C>> {
    value
        .cast()
        .map_err(|_| bad!("{name} is {}; pass an `ndhalo.{}`", shown(value), <C as PyClass>::NAME))
}

/// One of the `choices`, by its name.
#[inline]
pub(crate) fn named<T: Copy>(
    value: &Bound<'_, PyAny>,
    name: &str,
    choices: &[(&str, T)],
) -> PyResult<T> {
    let text = value.cast::<PyString>().ok().and_then(|text| text.to_str().ok());
    let choice = choices.iter().find(|choice| Some(choice.0) == text);
    choice.map(|choice| choice.1).ok_or_else(|| {
        let accepted = choices.iter().map(|choice| format!("{:?}", choice.0)).join(", ");
        bad!("{name} is {}; use one of {accepted}", shown(value))
    })
}

/// The name of one of the `choices`.
pub(crate) fn name_of<T: PartialEq>(choice: T, choices: &[(&'static str, T)]) -> &'static str {
    choices.iter().find(|named| named.1 == choice).map_or("?", |named| named.0)
}

/// A whole number that is not negative.
pub(crate) fn count(value: &Bound<'_, PyAny>, name: &str) -> PyResult<usize> {
    value
        .extract()
        .ok()
        .filter(|_| !value.is_instance_of::<PyBool>())
        .ok_or_else(|| bad!("{name} is {}; use an integer from 0 to {}", shown(value), usize::MAX))
}

/// [`count`] for an argument with a default.
pub(crate) fn count_or(
    value: Option<&Bound<'_, PyAny>>,
    name: &str,
    default: usize,
) -> PyResult<usize> {
    value.map_or(Ok(default), |value| count(value, name))
}

/// Whether it is a list, a tuple, an array or the like, and not a number or a string.
fn is_list(value: &Bound<'_, PyAny>) -> bool {
    !value.is_instance_of::<PyString>() && value.len().is_ok()
}

/// The items of a short list, such as one with an item for each axis; `None` if it is no list.
pub(crate) fn items<'py>(value: &Bound<'py, PyAny>) -> PyResult<Option<Vec<Bound<'py, PyAny>>>> {
    const MOST: usize = 1 << 16;
    if !is_list(value) {
        return Ok(None);
    }
    let items: Vec<_> = value.try_iter()?.take(MOST + 1).try_collect()?;
    require!(items.len() <= MOST, "{} has too many items; pass at most {MOST}", shown(value));
    Ok(Some(items))
}

/// [`items`] of an argument that must have some.
pub(crate) fn list<'py>(
    value: &Bound<'py, PyAny>,
    name: &str,
    accepted: &str,
) -> PyResult<Vec<Bound<'py, PyAny>>> {
    items(value)?.ok_or_else(|| bad!("{name} is {}; pass {accepted}", shown(value)))
}

/// A shape or an index: one count, or one for each axis.
pub(crate) fn counts(value: &Bound<'_, PyAny>, name: &str) -> PyResult<Vec<usize>> {
    if is_list(value) { integers(value, name) } else { Ok(vec![count(value, name)?]) }
}

/// The types that [`integers`] converts to.
pub(crate) trait Integer: Pod {
    const DTYPE: &'static str;
}

macro_rules! integer_types {
    ($($T:ty: $dtype:literal),*) => {$(
        impl Integer for $T {
            const DTYPE: &'static str = $dtype;
        }
    )*};
}

integer_types!(usize: "uintp", u64: "uint64", u32: "uint32", i64: "int64", isize: "intp");

/// A flat list of integers of any dtype, each within the range of `T`.
pub(crate) fn integers<T: Integer>(value: &Bound<'_, PyAny>, name: &str) -> PyResult<Vec<T>> {
    values_of(&convert(value.py(), "as_integers", (value, T::DTYPE, name))?)
}

/// Rows of `N` integers.
pub(crate) fn integer_rows<T: Integer, const N: usize>(
    value: &Bound<'_, PyAny>,
    name: &str,
) -> PyResult<Vec<[T; N]>> {
    values_of(&convert(value.py(), "as_integer_rows", (value, T::DTYPE, N, name))?)
}

/// A copy of an array that `ndhalo._convert` made of the dtype of `T`.
pub(crate) fn values_of<T: Pod>(array: &Bound<'_, PyAny>) -> PyResult<Vec<T>> {
    Ok(bytemuck::pod_collect_to_vec(&bytes_of_array(array)?))
}

/// Lists of integers: a `Ragged`, an array with a row each, or any lists.
pub(crate) fn integer_lists<T: Integer>(
    value: &Bound<'_, PyAny>,
    name: &str,
) -> PyResult<Ragged<T>> {
    let lists = convert(value.py(), "as_integer_lists", (value, T::DTYPE, name))?;
    ragged_of(&lists, 1)
}

/// Lists of items of a dtype and shape, as lists of their bytes.
pub(crate) fn item_lists(
    value: &Bound<'_, PyAny>,
    descr: &Bound<'_, PyArrayDescr>,
    (item_shape, item_bytes): (&[usize], usize),
    name: &str,
) -> PyResult<Ragged<u8>> {
    ragged_of(&convert(value.py(), "as_item_lists", (value, descr, item_shape, name))?, item_bytes)
}

/// A copy of a `Ragged` whose items are `per_item` values of `T`.
fn ragged_of<T: Pod>(lists: &Bound<'_, PyAny>, per_item: usize) -> PyResult<Ragged<T>> {
    let offsets: Vec<usize> = integers(&lists.getattr("offsets")?, "`offsets`")?;
    let values: Vec<T> = values_of(&lists.getattr("values")?)?;
    let list = |ends: &[usize]| {
        let list = values.get(ends[0].saturating_mul(per_item)..ends[1].saturating_mul(per_item));
        let list = list.ok_or_else(|| bad!("`offsets` do not rise to the number of `values`"))?;
        Ok(list.iter().copied())
    };
    offsets.windows(2).map(list).collect()
}

/// Points of one to three coordinates, a row each.
pub(crate) fn points(value: &Bound<'_, PyAny>, name: &str) -> PyResult<Vec<[f64; 3]>> {
    values_of(&convert(value.py(), "as_points", (value, name))?)
}

/// A box: for each axis a slice, a range or `(start, stop)`.
pub(crate) fn ranges(value: &Bound<'_, PyAny>, name: &str) -> PyResult<Vec<Range<usize>>> {
    let ends = integer_rows(&convert(value.py(), "ends_of", (value,))?, name)?;
    Ok(ends.into_iter().map(|[start, end]| start..end).collect())
}

/// A tuple of slices, to index an array with.
pub(crate) fn slices<'py>(
    py: Python<'py>,
    ranges: &[Range<usize>],
) -> PyResult<Bound<'py, PyTuple>> {
    let slice = |range: &Range<usize>| py.get_type::<PySlice>().call1((range.start, range.end));
    PyTuple::new(py, ranges.iter().map(slice).collect::<PyResult<Vec<_>>>()?)
}

pub(crate) fn path(value: &Bound<'_, PyAny>, name: &str) -> PyResult<PathBuf> {
    value.extract().map_err(|_| bad!("{name} is {}; pass a string or a path", shown(value)))
}

/// Checks that a list has one item for each of `expected` things.
pub(crate) fn check_len(len: usize, name: &str, expected: usize, things: &str) -> PyResult<()> {
    require!(len == expected, "{name} has {len} items for {expected} {things}; give one for each");
    Ok(())
}
