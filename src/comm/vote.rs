//! The fixed-size all-reduce that opens every collective.
//!
//! Whatever ranks call, their votes match each other, so different calls end in an error instead
//! of a hang. A rank that leaves keeps voting, and so ends the others' collectives too.

use bytemuck::{Contiguous, Pod, Zeroable};

use crate::error::error;
use crate::ops::OpKind;
use crate::{Error, signature};

/// A broadcast or reduction of up to this many bytes needs nothing but the vote.
pub(super) const PAYLOAD: usize = 64;

const NOBODY: u32 = u32::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Contiguous)]
#[repr(u32)]
pub(super) enum Call {
    Leave,
    Barrier,
    Agree,
    SetUp,
    Broadcast,
    AllReduce,
    Gather,
    AllGather,
    SparseExchange,
    Split,
    RawMpi,
}

impl Call {
    fn name(code: u32) -> &'static str {
        match Self::from_integer(code) {
            Some(Self::Barrier) => "`barrier`",
            Some(Self::Agree) => "`agree`",
            Some(Self::SetUp) => "a constructor",
            Some(Self::Broadcast) => "`broadcast`",
            Some(Self::AllReduce) => "`all_reduce`",
            Some(Self::Gather) => "`gather`",
            Some(Self::AllGather) => "`all_gather`",
            Some(Self::SparseExchange) => "`sparse_exchange`",
            Some(Self::Split) => "`split`",
            Some(Self::RawMpi) => "`raw_mpi`",
            Some(Self::Leave) | None => "nothing",
        }
    }
}

/// What all ranks must have in common in a collective.
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Claim {
    pub call: u32,
    pub op: u32,
    pub root: u64,
    pub element: u64,
    /// A number of values, or a constructor's digest of its arguments.
    pub len: u64,
}

impl Claim {
    pub(super) fn of(call: Call) -> Self {
        Self { call: call as u32, ..Self::zeroed() }
    }

    pub(super) fn call_name(&self) -> &'static str {
        Call::name(self.call)
    }

    pub(super) fn with_values<T>(call: Call, len: usize) -> Self {
        Self { element: signature::element::<T>(), len: len as u64, ..Self::of(call) }
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Vote {
    /// The lowest rank's claim, and that of the lowest rank that differs from it.
    claims: [Claim; 2],
    claimants: [u32; 2],
    /// The lowest rank that has an error, has left, or has not left.
    refuser: u32,
    leaver: u32,
    stayer: u32,
    job_failed: u32,
    /// The greatest id proposed.
    pub id: u64,
    pub payload: [u8; PAYLOAD],
}

/// Combines two payloads as a [`Combine`](crate::transport::Combine) does.
pub(super) type PayloadOp<'a> = &'a (dyn Fn(&[u8], &mut [u8]) + Sync);

impl Vote {
    pub(super) fn new(rank: usize, claim: Claim, refuses: bool, job_failed: bool) -> Self {
        let rank_if = |condition| if condition { rank as u32 } else { NOBODY };
        let leaves = claim.call == Call::Leave as u32;
        Self {
            claims: [claim; 2],
            claimants: [rank as u32, NOBODY],
            refuser: rank_if(refuses),
            leaver: rank_if(leaves),
            stayer: rank_if(!leaves),
            job_failed: job_failed.into(),
            ..Self::zeroed()
        }
    }

    /// Joins the votes of two runs of ranks. `op` belongs to the tallying rank's `own` claim. It is
    /// `None` if it panicked or that rank has stopped waiting; either way the job fails.
    pub(super) fn tally(lower: &Self, upper: &Self, own: Claim, op: Option<PayloadOp<'_>>) -> Self {
        let mut joined = Self {
            refuser: lower.refuser.min(upper.refuser),
            leaver: lower.leaver.min(upper.leaver),
            stayer: lower.stayer.min(upper.stayer),
            job_failed: lower.job_failed | upper.job_failed,
            id: lower.id.max(upper.id),
            payload: upper.payload,
            ..*lower
        };
        if lower.is_unanimous() {
            let differing = usize::from(lower.claims[0] == upper.claims[0]);
            joined.claims[1] = upper.claims[differing];
            joined.claimants[1] = upper.claimants[differing];
        }
        if joined.is_unanimous() && joined.claim() == own && own.call != Call::Leave as u32 {
            match op {
                Some(op) => op(&lower.payload, &mut joined.payload),
                None => joined.job_failed = 1,
            }
        }
        joined
    }

    pub(super) fn claim(&self) -> Claim {
        self.claims[0]
    }

    fn is_unanimous(&self) -> bool {
        self.claimants[1] == NOBODY
    }

    pub(super) fn refuser(&self) -> Option<usize> {
        (self.refuser != NOBODY).then_some(self.refuser as usize)
    }

    pub(super) fn leaver(&self) -> Option<usize> {
        (self.leaver != NOBODY).then_some(self.leaver as usize)
    }

    pub(super) fn all_have_left(&self) -> bool {
        self.stayer == NOBODY
    }

    pub(super) fn job_failed(&self) -> bool {
        self.job_failed != 0
    }

    /// The error, if ranks made different calls. `arguments` names what a constructor checks.
    pub(super) fn disagreement(&self, arguments: &str) -> Option<Error> {
        if self.is_unanimous() {
            return None;
        }
        let ([a, b], [first, second]) = (self.claims, self.claimants);
        let call = Call::name(a.call);
        let element = |claim: Claim| signature::element_name(|known| known == claim.element);
        let op = |claim: Claim| OpKind::name_of(claim.op as u8);
        let (what, ours, theirs) = if a.call != b.call {
            ("call", call.into(), Call::name(b.call).into())
        } else if a.call == Call::SetUp as u32 {
            return Some(error!(
                Mismatch,
                "ranks {first} and {second} differ in {arguments}; pass the same on every rank"
            ));
        } else if a.element != b.element {
            ("element type", element(a).into(), element(b).into())
        } else if a.len != b.len {
            ("length", a.len.to_string(), b.len.to_string())
        } else if a.root != b.root {
            ("`root`", a.root.to_string(), b.root.to_string())
        } else {
            ("`op`", op(a), op(b))
        };
        let within = if a.call == b.call { call } else { "a collective" };
        Some(error!(
            Mismatch,
            "in {within}, the {what} is {ours} on rank {first} but {theirs} on rank {second}; \
             use the same on every rank"
        ))
    }
}
