//! Ops that are chosen at run time.
//!
//! Loops for every op and type would take minutes to compile. So only the [`Common`] pairs get
//! their own, and the rest share one loop a type, which calls [`AnyOp`] for each value.

use ndhalo::ops::{Op, OpKind};
use pyo3::prelude::*;
use pyo3::types::PyString;

use crate::arguments::named;
use crate::element::{Element, Scalar, Type};
use crate::error::require;
use crate::gil::call_back;

const NAMES: [(&str, OpKind); 5] = [
    ("plus", OpKind::Plus),
    ("max", OpKind::Max),
    ("min", OpKind::Min),
    ("multiplies", OpKind::Multiplies),
    ("second", OpKind::Second),
];

/// The `op` argument of a call.
#[derive(Clone, Copy)]
pub(crate) enum AnyOp<'a> {
    Named(OpKind),
    Function(&'a Py<PyAny>),
}

impl<'a> AnyOp<'a> {
    /// A name or a function; `"plus"` by default.
    #[inline]
    pub(crate) fn parse(op: Option<&'a Bound<'_, PyAny>>) -> PyResult<Self> {
        match op {
            None => Ok(Self::Named(OpKind::Plus)),
            Some(op) if !op.is_instance_of::<PyString>() && op.is_callable() => {
                Ok(Self::Function(op.as_unbound()))
            }
            Some(op) => named(op, "`op`", &NAMES).map(Self::Named),
        }
    }

    /// Checks that it can combine values of this type.
    #[inline]
    pub(crate) fn check(self, element: Type) -> PyResult<Self> {
        require!(
            element != Type::Byte || matches!(self, Self::Named(OpKind::Second)),
            "the dtype is {}, so the only `op` is \"second\"; reduce each field of numbers, as in `values[\"name\"]`",
            element.name()
        );
        Ok(self)
    }

    /// Whether [`Common`] has a loop for this op and type.
    #[inline]
    pub(crate) fn is_common(self, element: Type) -> bool {
        matches!(self, Self::Named(kind) if is_common(kind as u8, element))
    }
}

impl<T: Element> Op<T> for AnyOp<'_> {
    fn kind(&self) -> OpKind {
        match *self {
            Self::Named(kind) => kind,
            Self::Function(_) => OpKind::Custom,
        }
    }

    #[inline(never)]
    fn combine(&self, current: T, incoming: T) -> T {
        match *self {
            Self::Named(kind) => T::apply(kind, current, incoming),
            Self::Function(function) => {
                call_function(function, Scalar::of(current), Scalar::of(incoming), T::TYPE).get()
            }
        }
    }
}

fn call_function(function: &Py<PyAny>, current: Scalar, incoming: Scalar, element: Type) -> Scalar {
    call_back(|py| {
        let combined = function.bind(py).call1((current, incoming))?;
        Scalar::parse(&combined, element, "the result of `op`")
    })
}

/// The op whose [`OpKind`] has this code, for the types that have their own loops for it.
#[derive(Clone, Copy)]
pub(crate) struct Common<const CODE: u8>;

pub(crate) const PLUS: u8 = OpKind::Plus as u8;
pub(crate) const MAX: u8 = OpKind::Max as u8;
pub(crate) const MIN: u8 = OpKind::Min as u8;

pub(crate) const fn is_common(code: u8, element: Type) -> bool {
    match element {
        Type::F64 | Type::F32 | Type::I64 | Type::I32 => matches!(code, PLUS | MAX | MIN),
        Type::C128 | Type::C64 => code == PLUS,
        _ => false,
    }
}

impl<T: Element, const CODE: u8> Op<T> for Common<CODE> {
    const KIND: OpKind = match CODE {
        PLUS => OpKind::Plus,
        MAX => OpKind::Max,
        _ => OpKind::Min,
    };

    #[inline(always)]
    fn combine(&self, current: T, incoming: T) -> T {
        T::apply(<Self as Op<T>>::KIND, current, incoming)
    }
}

/// Evaluates `$body` with `$op` as the quickest form of that [`AnyOp`] for the type `$T`. The
/// branches that a constant rules out are never compiled.
macro_rules! with_op {
    ($T:ty, $op:ident => $body:expr) => {
        $crate::ops::with_op!(@each $T, $op, $body, PLUS MAX MIN)
    };
    (@each $T:ty, $op:ident, $body:expr, $($code:ident)*) => {'chosen: {
        $(if const { $crate::ops::is_common($crate::ops::$code, <$T as $crate::element::Element>::TYPE) } {
            if matches!($op, $crate::ops::AnyOp::Named(kind) if kind as u8 == $crate::ops::$code) {
                let $op = $crate::ops::Common::<{ $crate::ops::$code }>;
                break 'chosen $body;
            }
        })*
        $body
    }};
}

pub(crate) use with_op;
