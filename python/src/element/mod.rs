//! NumPy's dtypes as Rust types.

pub(crate) mod types;

use ndhalo::bytemuck::{self, Pod};
use ndhalo::ops::OpKind;
use numpy::{PyArrayDescr, PyArrayDescrMethods};
use pyo3::intern;
use pyo3::prelude::*;

use crate::arguments;
use crate::error::{bad, require};
use crate::views::{bytes_of_array, copied};

/// Names one of the Rust types in [`types`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Type {
    Bool,
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    F16,
    F32,
    F64,
    F128,
    C64,
    C128,
    C256,
    /// Any dtype that is no number, such as a structured one: a *record* of so many bytes.
    Byte,
}

/// Evaluates `$body` with `$T` as the Rust type for `$type`, if that is one of those listed.
macro_rules! with_type {
    ($type:expr, $T:ident in [$($listed:ident)*] => $body:expr $(, _ => $otherwise:expr)? $(,)?) => {
        match $type {
            $($crate::element::Type::$listed => {
                type $T = $crate::element::types::$listed;
                $body
            })*
            $(_ => $otherwise,)?
        }
    };
}

/// [`with_type`] for every type.
macro_rules! with_element {
    ($type:expr, $T:ident => $body:expr) => {
        $crate::element::with_type!($type, $T in [
            Bool I8 I16 I32 I64 U8 U16 U32 U64 F16 F32 F64 F128 C64 C128 C256 Byte
        ] => $body)
    };
}

/// [`with_type`] for every type but records, which get an error that names `$call`.
macro_rules! with_number {
    ($type:expr, $call:expr, $T:ident => $body:expr) => {
        $crate::element::with_type!($type, $T in [
            Bool I8 I16 I32 I64 U8 U16 U32 U64 F16 F32 F64 F128 C64 C128 C256
        ] => $body, _ => Err($type.unsuited($call, "numbers")))
    };
}

pub(crate) use {with_element, with_number, with_type};

impl Type {
    /// NumPy's name for it.
    pub(crate) fn name(self) -> &'static str {
        with_element!(self, T => T::NAME)
    }

    #[cold]
    pub(crate) fn unsuited(self, call: &str, accepted: &str) -> ndhalo::Error {
        let message = format!("`{call}` takes {accepted}, but the dtype is {}", self.name());
        ndhalo::Error::new(ndhalo::ErrorKind::InvalidArgument, message)
    }
}

/// One of the [`types`].
pub(crate) trait Element: Pod + Send + Sync {
    const TYPE: Type;
    const NAME: &'static str;

    /// Applies one of the ops that have names, as NumPy's ufunc would.
    fn apply(op: OpKind, current: Self, incoming: Self) -> Self;

    /// Clears the bytes that are no part of the value.
    fn canonical(self) -> Self {
        self
    }
}

/// A dtype that ndhalo takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Dtype {
    pub element: Type,
    pub itemsize: usize,
}

impl Dtype {
    /// Checks the dtype of the argument called `name`.
    #[inline]
    pub(crate) fn of(descr: &Bound<'_, PyArrayDescr>, name: &str) -> PyResult<Self> {
        use Type::*;
        let itemsize = descr.itemsize();
        let element = match (descr.kind(), itemsize) {
            (b'b', 1) => Bool,
            (b'i', 1) => I8,
            (b'i', 2) => I16,
            (b'i', 4) => I32,
            (b'i', 8) => I64,
            (b'u', 1) => U8,
            (b'u', 2) => U16,
            (b'u', 4) => U32,
            (b'u', 8) => U64,
            (b'f', 2) => F16,
            (b'f', 4) => F32,
            (b'f', 8) => F64,
            (b'f', 16) => F128,
            (b'c', 8) => C64,
            (b'c', 16) => C128,
            (b'c', 32) => C256,
            _ => Byte,
        };
        if element == Byte || descr.is_native_byteorder() == Some(false) {
            check_unusual(descr, name)?;
        }
        Ok(Self { element, itemsize })
    }

    /// Anything that `numpy.dtype` takes; `float64` by default.
    pub(crate) fn parse<'py>(
        py: Python<'py>,
        given: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<(Self, Bound<'py, PyArrayDescr>)> {
        let descr = arguments::convert(py, "as_dtype", (given.map(Bound::as_unbound),))?
            .cast_into::<PyArrayDescr>()?;
        Ok((Self::of(&descr, "`dtype`")?, descr))
    }

    /// The bytes of a record; `None` for a number.
    #[inline]
    pub(crate) fn record_len(self) -> Option<usize> {
        (self.element == Type::Byte).then_some(self.itemsize)
    }

    /// How many values of the Rust type make one of NumPy's.
    #[inline]
    pub(crate) fn width(self) -> usize {
        self.record_len().unwrap_or(1)
    }
}

#[cold]
fn check_unusual(descr: &Bound<'_, PyArrayDescr>, name: &str) -> PyResult<()> {
    require!(
        !descr.has_object(),
        "{name} has the dtype {descr}, which holds Python objects; use numbers, or a structured dtype of numbers"
    );
    require!(
        descr.getattr(intern!(descr.py(), "isnative"))?.is_truthy()?,
        "{name} has the byte-swapped dtype {descr}; use the machine's byte order, as from `astype(dtype.newbyteorder(\"=\"))`"
    );
    require!(descr.itemsize() > 0, "{name} has the dtype {descr}, of no size; use one with a size");
    if descr.has_subarray() {
        return Err(bad!("{name} is the subarray dtype {descr}; use its base, and add axes"));
    }
    Ok(())
}

/// A number of any type, on its way to or from Python.
#[derive(Clone, Copy)]
pub(crate) struct Scalar {
    pub element: Type,
    pub bytes: ScalarBytes,
}

/// Room for the widest number.
pub(crate) type ScalarBytes = [u8; 32];

impl Scalar {
    pub(crate) fn of<T: Element>(value: T) -> Self {
        let mut bytes = [0; 32];
        bytes[..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&value));
        Self { element: T::TYPE, bytes }
    }

    /// Converts the argument called `name`, unless that would change its kind of number.
    pub(crate) fn parse(value: &Bound<'_, PyAny>, element: Type, name: &str) -> PyResult<Self> {
        if element == Type::Byte {
            return Err(bad!("{name} must be a number, but the dtype is {}", element.name()));
        }
        let array = arguments::convert(value.py(), "as_values", (value, element.name(), name, ()))?;
        let given = bytes_of_array(&array)?;
        let mut bytes = [0; 32];
        bytes[..given.len()].copy_from_slice(&given);
        Ok(Self { element, bytes })
    }

    pub(crate) fn get<T: Element>(self) -> T {
        bytemuck::pod_read_unaligned::<T>(&self.bytes[..size_of::<T>()]).canonical()
    }
}

impl<'py> IntoPyObject<'py> for Scalar {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        let descr = PyArrayDescr::new(py, self.element.name())?;
        copied(&descr, &[], &self.bytes[..descr.itemsize()])?.get_item(())
    }
}
