//! The library's algorithms, on cells of any type that they suit.

use std::cmp::Ordering;

use ndhalo::Result;
use ndhalo::ndarray::{Dimension, IxDyn};
use ndhalo::ops::OpKind;
use pyo3::prelude::*;

use super::Cells;
use super::cells::Typed;
use crate::element::types::F128;
use crate::element::{Scalar, ScalarBytes, Type, with_number, with_type};
use crate::gil::call_back;
use crate::ops::{AnyOp, with_op};

#[derive(Clone, Copy)]
pub(super) enum Norm {
    L1,
    L2,
    Max,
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
        with_type!(self.element(), T in [Bool I8 I16 I32 I64 U8 U16 U32 U64 F16 F32 F64 F128] => {
            let array = self.typed::<T>();
            let found = if is_least { array.min_with_index() } else { array.max_with_index() }?;
            Ok(found.map(|(value, index): (T, IxDyn)| (Scalar::of(value), index.slice().to_vec())))
        }, _ => Err(self.element().unsuited(call, "real numbers")))
    }

    /// It is exclusive if it has an `initial` value.
    pub(super) fn scan(&mut self, initial: Option<Scalar>, op: AnyOp<'_>) -> Result<()> {
        with_number!(self.element(), "scan", T => with_op!(T, op => match initial {
            None => self.typed_mut::<T>().inclusive_scan(op),
            Some(initial) => self.typed_mut::<T>().exclusive_scan(initial.get(), op),
        }))
    }

    /// Sorts take long to compile, so the other types are sorted as their [`wider`] ones.
    pub(super) fn sort(&mut self) -> Result<()> {
        with_type!(self.element(), T in [I32 I64 U64 F32 F64] => self.typed_mut::<T>().sort(), _ => {
            if self.element() != Type::F128 {
                return Err(self.element().unsuited("sort", "real numbers"));
            }
            self.sort_with(&|a, b| {
                let (a, b, is_nan) = (a.get::<F128>(), b.get(), |x: F128| x.partial_cmp(&x).is_none());
                a.partial_cmp(&b).unwrap_or_else(|| is_nan(a).cmp(&is_nan(b)))
            })
        })
    }

    pub(super) fn sort_by(&mut self, compare: &Py<PyAny>) -> Result<()> {
        self.sort_with(&|a, b| call_back(|py| compare.bind(py).call1((a, b))?.compare(0)))
    }

    /// For orders that Python decides, beside which copying the cells costs nothing.
    fn sort_with(&mut self, compare: &(dyn Fn(Scalar, Scalar) -> Ordering + Sync)) -> Result<()> {
        let element = self.element();
        with_number!(element, "sort_by", T => {
            let cells = self.typed_mut::<T>();
            let mut copy = cells.zeros_like::<ScalarBytes>()?;
            copy.owned_mut().iter_mut().zip(cells.owned()).for_each(|(to, &cell)| *to = Scalar::of(cell).bytes);
            sort_scalars(&mut copy, element, compare)?;
            cells.owned_mut().iter_mut().zip(copy.owned()).for_each(|(cell, &bytes)| *cell = Scalar { element, bytes }.get());
            Ok(())
        })
    }
}

fn sort_scalars(
    cells: &mut Typed<ScalarBytes>,
    element: Type,
    compare: &(dyn Fn(Scalar, Scalar) -> Ordering + Sync),
) -> Result<()> {
    cells.sort_by(|&a, &b| compare(Scalar { element, bytes: a }, Scalar { element, bytes: b }))
}

/// A type that holds all values of one that has no sort of its own.
pub(super) fn wider(element: Type) -> Option<Type> {
    match element {
        Type::Bool | Type::I8 | Type::I16 | Type::U8 | Type::U16 => Some(Type::I32),
        Type::U32 => Some(Type::I64),
        Type::F16 => Some(Type::F32),
        _ => None,
    }
}
