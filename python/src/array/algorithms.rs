//! The library's algorithms, on cells of any type that they suit.

use std::cmp::Ordering;

use ndhalo::Result;
use ndhalo::ndarray::{Dimension, IxDyn};
use ndhalo::ops::OpKind;
use pyo3::prelude::*;

use super::Cells;
use crate::element::{Element, Scalar, Type, with_number, with_type};
use crate::gil::call_back;
use crate::ops::{AnyOp, with_op};

#[derive(Clone, Copy)]
pub(super) enum Norm {
    L1,
    L2,
    Max,
}

/// Evaluates `$body` for the types that have an order.
macro_rules! with_ordered {
    ($type:expr, $call:expr, $T:ident => $body:expr) => {
        with_type!($type, $T in [Bool I8 I16 I32 I64 U8 U16 U32 U64 F16 F32 F64 F128] => $body,
            _ => Err($type.unsuited($call, "real numbers")))
    };
}

impl Cells {
    fn element(&self) -> Type {
        self.dtype.element
    }

    pub(super) fn get(&self, index: &[usize]) -> Result<Option<Scalar>> {
        with_number!(self.element(), "get", T => Ok(self.typed::<T>().get(index)?.map(Scalar::of)))
    }

    pub(super) fn set(&mut self, index: &[usize], value: Scalar) -> Result<()> {
        with_number!(self.element(), "set", T => self.typed_mut::<T>().set(index, value.get()))
    }

    pub(super) fn all_reduce(&self, op: AnyOp<'_>) -> Result<Option<Scalar>> {
        with_number!(self.element(), "all_reduce", T => {
            Ok(with_op!(T, op => self.typed::<T>().all_reduce(op))?.map(Scalar::of))
        })
    }

    pub(super) fn sum(&self) -> Result<Scalar> {
        let zero = with_type!(self.element(), T in [
            I8 I16 I32 I64 U8 U16 U32 U64 F16 F32 F64 F128 C64 C128 C256
        ] => Scalar::of::<T>(ndhalo::bytemuck::Zeroable::zeroed()),
            _ => return Err(self.element().unsuited("sum", "integers, floats or complex numbers")));
        Ok(self.all_reduce(AnyOp::Named(OpKind::Plus))?.unwrap_or(zero))
    }

    pub(super) fn exact_sum(&self) -> Result<Scalar> {
        with_type!(self.element(), T in [F32 F64] => self.typed::<T>().exact_sum().map(Scalar::of),
            _ => Err(self.element().unsuited("exact_sum", "float32 or float64")))
    }

    /// `other` has the same dtype.
    pub(super) fn dot(&self, other: &Self) -> Result<Scalar> {
        with_type!(self.element(), T in [I8 I16 I32 I64 U8 U16 U32 U64 F16 F32 F64 F128 C64 C128] => {
            self.typed::<T>().dot(other.typed()).map(Scalar::of)
        }, _ => Err(self.element().unsuited("dot", "integers, floats, complex64 or complex128")))
    }

    pub(super) fn norm(&self, norm: Norm) -> Result<Scalar> {
        with_type!(self.element(), T in [F32 F64 C64 C128] => match norm {
            Norm::L1 => self.typed::<T>().norm_l1(),
            Norm::L2 => self.typed::<T>().norm_l2(),
            Norm::Max => self.typed::<T>().norm_max(),
        }.map(Scalar::of), _ => {
            Err(self.element().unsuited("norm", "float32, float64, complex64 or complex128"))
        })
    }

    pub(super) fn extremum(&self, wanted: Ordering) -> Result<Option<(Scalar, Vec<usize>)>> {
        let is_least = wanted == Ordering::Less;
        let call = if is_least { "min_with_index" } else { "max_with_index" };
        with_ordered!(self.element(), call, T => {
            let array = self.typed::<T>();
            let found = if is_least { array.min_with_index() } else { array.max_with_index() }?;
            Ok(found.map(|(value, index): (T, IxDyn)| (Scalar::of(value), index.slice().to_vec())))
        })
    }

    /// It is exclusive if it has an `initial` value.
    pub(super) fn scan(&mut self, initial: Option<Scalar>, op: AnyOp<'_>) -> Result<()> {
        with_number!(self.element(), "scan", T => with_op!(T, op => match initial {
            None => self.typed_mut::<T>().inclusive_scan(op),
            Some(initial) => self.typed_mut::<T>().exclusive_scan(initial.get(), op),
        }))
    }

    pub(super) fn sort(&mut self) -> Result<()> {
        with_type!(self.element(), T in [I8 I16 I32 I64 U8 U16 U32 U64 F32 F64] => self.typed_mut::<T>().sort(),
        _ => with_ordered!(self.element(), "sort", T => self.sort_with(&|&a: &T, &b: &T| {
            let is_nan = |value: T| value.partial_cmp(&value).is_none();
            a.partial_cmp(&b).unwrap_or_else(|| is_nan(a).cmp(&is_nan(b)))
        })))
    }

    pub(super) fn sort_by(&mut self, compare: &Py<PyAny>) -> Result<()> {
        let order =
            |a: Scalar, b: Scalar| call_back(|py| compare.bind(py).call1((a, b))?.compare(0));
        with_number!(self.element(), "sort_by", T => {
            self.sort_with(&|&a: &T, &b: &T| order(Scalar::of(a), Scalar::of(b)))
        })
    }

    fn sort_with<T: Element>(
        &mut self,
        compare: &(dyn Fn(&T, &T) -> Ordering + Sync),
    ) -> Result<()> {
        self.typed_mut().sort_by(compare)
    }
}
