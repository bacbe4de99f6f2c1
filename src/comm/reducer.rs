//! An op on bytes.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use bytemuck::Pod;
use num_complex::Complex;

use super::Element;
use crate::error::ensure;
use crate::ops::{self, Op, OpKind};
use crate::transport::Summand;
use crate::{Error, Result, signature};

/// Replaces each value of its second argument by its combination with that of the first, which
/// comes from lower ranks.
pub(super) type ByteOp<'a> = dyn Fn(&[u8], &mut [u8]) + Send + Sync + 'a;

/// An [`Op`], less its types.
pub struct Reducer<'a> {
    pub(super) element: Element,
    pub(super) kind: OpKind,
    /// What the transport may add up in its place.
    pub(super) sum_of: Option<Summand>,
    /// Whether it could panic, so that ranks must confirm a result that the transport combined.
    pub(super) may_panic: bool,
    pub(super) combine: Box<ByteOp<'a>>,
}

impl<'a> Reducer<'a> {
    /// Takes `op` on values of type `T`.
    #[inline]
    pub fn new<T: Pod>(op: impl Op<T> + Send + 'a) -> Self {
        let (element, kind) = (Element::of::<T>(), op.kind());
        let combine = move |lower: &[u8], upper: &mut [u8]| match Element::of::<T>().signature {
            _ if !matches!(op.kind(), OpKind::Max | OpKind::Min) => each(&op, lower, upper),
            it if it == signature::element::<f64>() => extremes::<f64>(op.kind(), lower, upper),
            it if it == signature::element::<f32>() => extremes::<f32>(op.kind(), lower, upper),
            _ => each(&op, lower, upper),
        };
        let summand = summand(element.signature);
        let is_float = matches!(summand, Some(Summand::F32 | Summand::F64));
        // A transport's integers wrap, where a debug build's must panic.
        let sum_of =
            summand.filter(|_| kind == OpKind::Plus && (is_float || !cfg!(debug_assertions)));
        let only_selects = matches!(kind, OpKind::Max | OpKind::Min | OpKind::Second);
        let is_total = summand.is_some() && kind != OpKind::Custom && (is_float || only_selects);
        let may_panic = sum_of.is_none() && !is_total;
        Self { element, kind, sum_of, may_panic, combine: Box::new(combine) }
    }

    /// [`new`](Self::new) for an op that need not be `Send`.
    #[inline]
    pub(super) fn borrowing<T: Pod>(op: &'a impl Op<T>) -> Self {
        struct Borrowed<'a, O>(&'a O);

        impl<T, O: Op<T>> Op<T> for Borrowed<'_, O> {
            #[inline(always)]
            fn kind(&self) -> OpKind {
                self.0.kind()
            }

            #[inline(always)]
            fn combine(&self, current: T, incoming: T) -> T {
                self.0.combine(current, incoming)
            }
        }

        Self::new(Borrowed(op))
    }
}

#[inline(always)]
fn each<T: Pod>(op: &impl Op<T>, lower: &[u8], upper: &mut [u8]) {
    let size = size_of::<T>().max(1);
    for (lower, upper) in lower.chunks_exact(size).zip(upper.chunks_exact_mut(size)) {
        let read = bytemuck::pod_read_unaligned;
        let combined: T = op.combine(read(lower), read(upper));
        upper.copy_from_slice(bytemuck::bytes_of(&combined));
    }
}

/// MPI's own would lose NaNs, and keeping them is slow without wide vectors.
#[multiversion::multiversion(targets("x86_64+avx512f", "x86_64+avx2"))]
fn extremes<F: Pod + PartialOrd>(kind: OpKind, lower: &[u8], upper: &mut [u8]) {
    match kind {
        OpKind::Max => each::<F>(&ops::Max, lower, upper),
        _ => each::<F>(&ops::Min, lower, upper),
    }
}

thread_local!(static IS_IN_OP: Cell<bool> = const { Cell::new(false) });

/// Runs `op`, whose panic must not unwind through the transport or a collective.
#[inline]
pub(super) fn apply(op: &ByteOp<'_>, lower: &[u8], upper: &mut [u8]) -> Result<()> {
    let was_in_op = IS_IN_OP.replace(true);
    let outcome = catch_unwind(AssertUnwindSafe(|| op(lower, upper)));
    IS_IN_OP.set(was_in_op);
    outcome.map_err(|panic| Error::from_panic(&*panic).within("the op of a reduction"))
}

/// An op runs under locks that a call from it would wait for.
#[inline]
pub(super) fn refuse_within_op() -> Result<()> {
    ensure!(
        !IS_IN_OP.get(),
        CallOrder,
        "the op of a reduction cannot communicate; do that outside it"
    );
    Ok(())
}

#[inline(always)]
fn summand(element: u64) -> Option<Summand> {
    macro_rules! among {
        ($($summand:ident: $($number:ty),*;)*) => {
            $(if $(element == signature::element::<$number>())||* {
                return Some(Summand::$summand);
            })*
        };
    }
    among! {
        F64: f64, Complex<f64>;
        F32: f32, Complex<f32>;
        I64: i64, u64;
        I32: i32, u32;
    }
    if cfg!(target_pointer_width = "64") {
        among!(I64: isize, usize;);
    }
    None
}
