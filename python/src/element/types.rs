//! The Rust type for each of NumPy's, named as in [`Type`].

use std::cmp::Ordering;
use std::ops::{Add, Mul};

use half::f16;
use ndhalo::bytemuck::{Pod, Zeroable};
use ndhalo::num_complex::Complex;
use ndhalo::ops::{self, Op, OpKind};
use ndhalo::{NpyElement, Number};
use num_traits::Zero;
use pyo3::prelude::*;

use super::{Element, Scalar, Type};
use crate::gil::call_back;

pub(crate) type I8 = i8;
pub(crate) type I16 = i16;
pub(crate) type I32 = i32;
pub(crate) type I64 = i64;
pub(crate) type U8 = u8;
pub(crate) type U16 = u16;
pub(crate) type U32 = u32;
pub(crate) type U64 = u64;
pub(crate) type F32 = f32;
pub(crate) type F64 = f64;
pub(crate) type C64 = Complex<f32>;
pub(crate) type C128 = Complex<f64>;

#[derive(Clone, Copy, PartialEq, PartialOrd, Pod, Zeroable)]
#[bytemuck(crate = "ndhalo::bytemuck")]
#[repr(transparent)]
pub(crate) struct Bool(u8);

#[derive(Clone, Copy, PartialEq, PartialOrd, Pod, Zeroable)]
#[bytemuck(crate = "ndhalo::bytemuck")]
#[repr(transparent)]
pub(crate) struct F16(f16);

/// `longdouble`, which Rust lacks. NumPy does its arithmetic, one value at a time.
#[derive(Clone, Copy, Pod, Zeroable)]
#[bytemuck(crate = "ndhalo::bytemuck")]
#[repr(transparent)]
pub(crate) struct F128([u64; 2]);

#[derive(Clone, Copy, Pod, Zeroable)]
#[bytemuck(crate = "ndhalo::bytemuck")]
#[repr(transparent)]
pub(crate) struct C256([F128; 2]);

/// One byte of a record. The library does not take it for a number.
#[derive(Clone, Copy, Pod, Zeroable)]
#[bytemuck(crate = "ndhalo::bytemuck")]
#[repr(transparent)]
pub(crate) struct Byte(u8);

macro_rules! elements {
    ($($($T:ident $name:literal),+ => $apply:expr $(, $canonical:expr)?;)+) => {
        $(elements!(@each [$($T $name),+] $apply, [$($canonical)?]);)+
    };
    (@each [$($T:ident $name:literal),+] $apply:expr, $canonical:tt) => {$(
        impl Element for $T {
            const TYPE: Type = Type::$T;
            const NAME: &'static str = $name;

            #[inline(always)]
            fn apply(op: OpKind, current: Self, incoming: Self) -> Self {
                $apply(op, current, incoming)
            }

            elements!(@canonical $canonical);
        }
    )+};
    (@canonical [$($canonical:expr)?]) => {$(
        fn canonical(self) -> Self {
            $canonical(self)
        }
    )?};
}

elements! {
    I8 "int8", I16 "int16", I32 "int32", I64 "int64" => real;
    U8 "uint8", U16 "uint16", U32 "uint32", U64 "uint64" => real;
    F32 "float32", F64 "float64" => real;
    F16 "float16" => |op, a: F16, b: F16| F16(real(op, a.0, b.0));
    C64 "complex64", C128 "complex128" => complex;
    F128 "longdouble" => by_numpy, F128::without_padding;
    C256 "clongdouble" => by_numpy, |value: C256| C256(value.0.map(F128::without_padding));
    Bool "bool" => logical;
    Byte "structured, or no number" => |_, _, incoming| incoming;
}

#[inline(always)]
fn real<T: PartialOrd + Add<Output = T> + Mul<Output = T>>(op: OpKind, a: T, b: T) -> T {
    match op {
        OpKind::Plus => ops::Plus.combine(a, b),
        OpKind::Multiplies => ops::Multiplies.combine(a, b),
        OpKind::Max => ops::Max.combine(a, b),
        OpKind::Min => ops::Min.combine(a, b),
        OpKind::Second | OpKind::Custom => b,
    }
}

/// NumPy orders complex numbers by their real parts, and then by the imaginary ones.
#[inline(always)]
fn complex<R: num_traits::float::FloatCore>(
    op: OpKind,
    a: Complex<R>,
    b: Complex<R>,
) -> Complex<R> {
    let keeping = |wanted| {
        let wins = b.is_nan() || (b.re, b.im).partial_cmp(&(a.re, a.im)) == Some(wanted);
        if wins && !a.is_nan() { b } else { a }
    };
    match op {
        OpKind::Plus => a + b,
        OpKind::Multiplies => a * b,
        OpKind::Max => keeping(Ordering::Greater),
        OpKind::Min => keeping(Ordering::Less),
        OpKind::Second | OpKind::Custom => b,
    }
}

fn logical(op: OpKind, a: Bool, b: Bool) -> Bool {
    match op {
        OpKind::Plus | OpKind::Max => Bool((a.0 != 0 || b.0 != 0).into()),
        OpKind::Multiplies | OpKind::Min => Bool((a.0 != 0 && b.0 != 0).into()),
        OpKind::Second | OpKind::Custom => b,
    }
}

fn by_numpy<T: Element>(op: OpKind, a: T, b: T) -> T {
    let ufunc = match op {
        OpKind::Plus => "add",
        OpKind::Multiplies => "multiply",
        OpKind::Max => "maximum",
        OpKind::Min => "minimum",
        OpKind::Second | OpKind::Custom => return b,
    };
    let combined = call_back(|py| {
        let combined = py.import("numpy")?.call_method1(ufunc, (Scalar::of(a), Scalar::of(b)))?;
        Scalar::parse(&combined, T::TYPE, "the result")
    });
    combined.get()
}

impl F128 {
    /// On x86 only ten bytes count. The others may differ between ranks that mean the same.
    fn without_padding(self) -> Self {
        if cfg!(target_arch = "x86_64") { Self([self.0[0], self.0[1] & 0xFFFF]) } else { self }
    }
}

impl PartialEq for F128 {
    fn eq(&self, other: &Self) -> bool {
        self.partial_cmp(other) == Some(Ordering::Equal)
    }
}

impl PartialOrd for F128 {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        call_back(|py| {
            let (a, b) = (Scalar::of(*self).into_pyobject(py)?, Scalar::of(*other));
            let orders = [Ordering::Less, Ordering::Equal, Ordering::Greater];
            let holds = [a.lt(b)?, a.eq(b)?, a.gt(b)?];
            Ok(orders.into_iter().zip(holds).find(|order| order.1).map(|order| order.0))
        })
    }
}

macro_rules! arithmetic {
    ($($T:ident)+) => {$(
        impl Add for $T {
            type Output = Self;

            fn add(self, other: Self) -> Self {
                Self::apply(OpKind::Plus, self, other)
            }
        }

        impl Mul for $T {
            type Output = Self;

            fn mul(self, other: Self) -> Self {
                Self::apply(OpKind::Multiplies, self, other)
            }
        }

        impl Zero for $T {
            fn zero() -> Self {
                Self::zeroed()
            }

            fn is_zero(&self) -> bool {
                *self == Self::zeroed()
            }
        }

        impl Number for $T {}
    )+};
}

arithmetic!(F16 F128);

macro_rules! npy_elements {
    ($($T:ident $kind:literal),+) => {$(
        impl NpyElement for $T {
            const KIND: char = $kind;
        }
    )+};
}

npy_elements!(Bool 'b', F16 'f', F128 'f', C256 'c');
