//! What the kernels know of element types and ops.

use std::any::{TypeId, type_name};

use bytemuck::Pod;
use num_complex::Complex;

use super::abi::{Kind, Op};
use crate::error::{ensure, error};
use crate::halo::boxes::BoxLayout;
use crate::ops::{self, OpKind};
use crate::{Result, signature};

const NUMBERS: &str = "use an integer of up to 64 bits, `f32`, `f64` or a complex number";

/// An element type, known at run time.
#[derive(Clone, Copy)]
pub(super) struct Element {
    pub name: &'static str,
    pub signature: u64,
    pub bytes: usize,
    pub kind: Kind,
    /// Checks that a layout's boundaries suit the type.
    pub check_boundaries: fn(&BoxLayout) -> Result<()>,
}

/// What a GPU can compute in, although Rust has no type for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Arithmetic {
    /// IEEE's 16-bit floats.
    Half,
    /// The upper half of an `f32`.
    Bfloat16,
    /// Bytes that are true unless zero. `Plus` and `Max` are *or*; `Multiplies` and `Min` are *and*.
    Logical,
}

impl Element {
    #[inline]
    pub(super) fn of<T: Pod>() -> Self {
        macro_rules! is_among {
            ($($number:ty),+) => { [$(TypeId::of::<$number>()),+].contains(&TypeId::of::<T>()) };
        }
        let kind = match () {
            () if is_among!(u8, u16, u32, u64, usize) => Kind::Unsigned,
            () if is_among!(i8, i16, i32, i64, isize) => Kind::Signed,
            () if is_among!(f32, f64) => Kind::Real,
            () if is_among!(Complex<f32>, Complex<f64>) => Kind::Complex,
            () => Kind::Opaque,
        };
        Self {
            name: type_name::<T>(),
            signature: signature::element::<T>(),
            bytes: size_of::<T>(),
            kind,
            check_boundaries: |layout| layout.check_walls::<T>(None),
        }
    }

    pub(super) fn record(bytes: usize) -> Self {
        let (name, signature) = ("a record", signature::digest(&("a record", bytes)));
        Self { name, signature, bytes, kind: Kind::Opaque, check_boundaries: |_| Ok(()) }
    }

    pub(super) fn computing_as(self, arithmetic: Arithmetic) -> Result<Self> {
        let (kind, bytes) = match arithmetic {
            Arithmetic::Half => (Kind::Half, 2),
            Arithmetic::Bfloat16 => (Kind::Bfloat16, 2),
            Arithmetic::Logical => (Kind::Logical, 1),
        };
        ensure!(
            self.bytes == bytes,
            InvalidArgument,
            "{arithmetic:?} numbers have {bytes} bytes, but the array's cells have {}; pass an array of that size",
            self.bytes
        );
        Ok(Self { kind, ..self })
    }

    /// What the kernels need: they load a number's parts whole, and anything else as they can.
    pub(super) fn alignment(&self) -> usize {
        match self.kind {
            Kind::Opaque => 1,
            Kind::Complex => self.bytes / 2,
            _ => self.bytes,
        }
    }

    /// `purpose` says what needs arithmetic.
    pub(super) fn check_is_number(&self, purpose: &str) -> Result<()> {
        ensure!(
            self.kind != Kind::Opaque,
            InvalidArgument,
            "{purpose} needs arithmetic, which the GPU does not have for {}; {NUMBERS}",
            self.name
        );
        Ok(())
    }

    /// The kernels' op for a reduce with `kind`.
    pub(super) fn op(&self, kind: OpKind) -> Result<Op> {
        let op = match kind {
            OpKind::Second => return Ok(Op::Copy),
            OpKind::Plus => Op::Plus,
            OpKind::Max => Op::Max,
            OpKind::Min => Op::Min,
            OpKind::Multiplies => Op::Multiplies,
            OpKind::Custom => {
                return Err(error!(
                    InvalidArgument,
                    "`op` is the program's own function, which a GPU cannot run; use one of the five built-in ops"
                ));
            }
        };
        self.check_is_number("`op`")?;
        ensure!(
            self.kind != Kind::Complex || matches!(op, Op::Plus | Op::Multiplies),
            InvalidArgument,
            "`op` is {kind:?}, but complex numbers have no order; use another op"
        );
        Ok(op)
    }
}

/// An op that a GPU can run: one of the five in [`ops`], or its [`OpKind`].
///
/// ```compile_fail,E0277
/// # use ndhalo::cuda::{DeviceBuffer, DeviceHalo};
/// fn reduce(halo: &mut DeviceHalo, values: &mut DeviceBuffer<f64>) -> ndhalo::Result<()> {
///     halo.reduce(values, |current: f64, incoming: f64| current - incoming)
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "a GPU cannot run `{Self}` as the op of a reduce",
    note = "use `ops::Plus`, `Max`, `Min`, `Multiplies` or `Second`; closures run only on the host"
)]
pub trait DeviceOp {
    /// Which op it is.
    fn op_kind(&self) -> OpKind;
}

impl DeviceOp for OpKind {
    fn op_kind(&self) -> OpKind {
        *self
    }
}

macro_rules! device_ops {
    ($($name:ident)*) => {$(
        impl DeviceOp for ops::$name {
            fn op_kind(&self) -> OpKind {
                OpKind::$name
            }
        }
    )*};
}

device_ops!(Plus Max Min Multiplies Second);
