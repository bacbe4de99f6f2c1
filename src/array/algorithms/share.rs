//! One all-reduce that combines the ranks' results, and also finds out whether their calls agree.

use std::hash::Hash;

use bytemuck::{Pod, Zeroable};
use ndarray::Dimension;

use crate::error::error;
use crate::ops::{Op, OpKind};
use crate::{DistributedArray, Result, signature};

/// A value and a number that says where it is. It is packed so that any `T` leaves no padding.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub(super) struct Placed<T> {
    pub value: T,
    pub place: usize,
}

/// What a run of ranks contributes.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
struct Share<T> {
    value: T,
    /// A digest of the call.
    claim: u64,
    state: u8,
}

const EMPTY: u8 = 0;
const FULL: u8 = 1;
const REFUSED: u8 = 2;

struct Joining<'a, O>(&'a O);

impl<T: Pod, O: Op<T>> Op<Share<T>> for Joining<'_, O> {
    const KIND: OpKind = O::KIND;

    fn kind(&self) -> OpKind {
        self.0.kind()
    }

    fn combine(&self, lower: Share<T>, upper: Share<T>) -> Share<T> {
        match (lower.state, upper.state) {
            _ if { lower.claim } != { upper.claim } => Share { state: REFUSED, ..lower },
            (FULL, FULL) => Share { value: self.0.combine(lower.value, upper.value), ..lower },
            (REFUSED, _) | (_, EMPTY) => lower,
            _ => upper,
        }
    }
}

impl<T: Pod, D: Dimension> DistributedArray<T, D> {
    /// Combines the ranks' `own` results in rank order, skipping those that have none. If a rank
    /// has an error, or another array, `call` or `arguments`, all get an error. Collective.
    #[inline]
    pub(super) fn combine<R: Pod>(
        &self,
        call: &str,
        arguments: impl Hash,
        own: Result<Option<R>>,
        op: &impl Op<R>,
    ) -> Result<Option<R>> {
        let claim = signature::digest(&(call, self.halo.id(), arguments));
        let (value, state) = match own {
            Ok(Some(value)) => (value, FULL),
            Ok(None) => (R::zeroed(), EMPTY),
            Err(_) => (R::zeroed(), REFUSED),
        };
        let all = self.comm().all_reduce(Share { value, claim, state }, Joining(op))?;
        if all.state == REFUSED {
            return Err(self.refusal(claim, own.map(drop)));
        }
        Ok((all.state == FULL).then_some(all.value))
    }

    /// Only a call that fails pays for the second round, which says why.
    #[cold]
    fn refusal(&self, claim: u64, own: Result<()>) -> crate::Error {
        let what = "the algorithm, the array, or an argument such as `index`, `value` or `op`";
        let agreed = self.comm().agree_on(what, &claim, own);
        agreed.err().unwrap_or_else(|| error!(Mismatch, "ranks differ in {what}"))
    }
}

/// Combines two values of which either may be missing.
#[inline(always)]
pub(super) fn join<T>(lower: Option<T>, upper: Option<T>, op: &impl Op<T>) -> Option<T> {
    match (lower, upper) {
        (Some(lower), Some(upper)) => Some(op.combine(lower, upper)),
        (lower, upper) => lower.or(upper),
    }
}
