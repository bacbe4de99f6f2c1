//! The fixed-size all-reduce that opens every collective.
//!
//! Whatever ranks call, their votes match each other, so different calls end in an error instead
//! of a hang. A rank that leaves keeps voting, and so ends the others' collectives too.

use bytemuck::{Contiguous, Pod, Zeroable};

use super::reducer::{ByteOp, apply};
use super::{Element, Kind};
use crate::error::error;
use crate::ops::OpKind;
use crate::{Error, Result, signature};

/// A collective whose data fits this many bytes needs nothing but the vote.
pub(super) const PAYLOAD: usize = 128;

const NOBODY: u32 = u32::MAX;

/// What all ranks must have in common in a collective.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Claim {
    call: u8,
    pub op: u8,
    /// Whether the transport adds by itself, and whether the result must be confirmed.
    pub manner: [u8; 2],
    /// The root, or a digest of the counts.
    pub root: u32,
    pub element: u64,
    /// A number of values, or a digest of the arguments.
    pub len: u64,
}

impl Claim {
    #[inline]
    pub(super) fn of(kind: Kind) -> Self {
        Self { call: kind as u8, ..Self::zeroed() }
    }

    #[inline]
    pub(super) fn with_values(kind: Kind, element: Element, len: u64) -> Self {
        Self { element: element.signature, len, ..Self::of(kind) }
    }

    pub(super) fn kind(&self) -> Kind {
        Kind::from_integer(self.call).unwrap_or(Kind::Close)
    }
}

/// One rank's input to a vote. With eight bytes of payload it fits the flag's cache line on a board.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Ballot {
    pub claim: Claim,
    pub id: u64,
    pub clock: u64,
    pub refuses: u16,
    pub job_failed: u16,
    /// The bytes of the payload that may differ from zero.
    pub used: u32,
    pub payload: [u8; PAYLOAD],
}

impl Ballot {
    pub(super) const HEAD: usize = size_of::<Self>() - PAYLOAD;

    #[inline]
    pub(super) fn new(claim: Claim) -> Self {
        Self { claim, ..Self::zeroed() }
    }

    /// Puts `bytes` into the payload, from `start` on.
    #[inline]
    pub(super) fn write(&mut self, start: usize, bytes: &[u8]) {
        self.payload[start..][..bytes.len()].copy_from_slice(bytes);
        self.used = (start + bytes.len()) as u32;
    }

    /// All that matters of it.
    #[inline]
    pub(super) fn bytes(&self) -> &[u8] {
        &bytemuck::bytes_of(self)[..Self::HEAD + self.used as usize]
    }
}

/// The joined ballots of a run of ranks.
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
    /// The greatest id proposed, and the greatest clock.
    pub id: u64,
    pub clock: u64,
    pub payload: [u8; PAYLOAD],
}

/// How a rank joins payloads.
#[derive(Clone, Copy)]
pub(super) struct Tally<'a> {
    /// It applies only among ranks that all make this claim.
    pub claim: Claim,
    /// With the bytes that it takes. `None` if the rank has stopped waiting, which fails the job.
    pub op: Option<(&'a ByteOp<'a>, usize)>,
}

/// Joins payloads in which each byte is zero on all ranks but one.
pub(super) const OVERLAY: (&ByteOp<'static>, usize) = (
    &|lower, upper| upper.iter_mut().zip(lower).for_each(|(upper, lower)| *upper |= lower),
    PAYLOAD,
);

impl Vote {
    #[inline]
    pub(super) fn of(rank: usize, ballot: &Ballot) -> Self {
        let rank_if = |condition| if condition { rank as u32 } else { NOBODY };
        let leaves = ballot.claim.call == Kind::Close as u8;
        Self {
            claims: [ballot.claim; 2],
            claimants: [rank as u32, NOBODY],
            refuser: rank_if(ballot.refuses != 0),
            leaver: rank_if(leaves),
            stayer: rank_if(!leaves),
            job_failed: ballot.job_failed.into(),
            id: ballot.id,
            clock: ballot.clock,
            payload: ballot.payload,
        }
    }

    /// Joins the vote of the ranks just below ours into this one. Fails if the op panics.
    #[inline]
    pub(super) fn join(&mut self, lower: &Self, tally: Tally<'_>) -> Result<()> {
        self.refuser = lower.refuser.min(self.refuser);
        self.leaver = lower.leaver.min(self.leaver);
        self.stayer = lower.stayer.min(self.stayer);
        self.job_failed |= lower.job_failed;
        self.id = lower.id.max(self.id);
        self.clock = lower.clock.max(self.clock);
        let (dissenter, at) = match lower.is_unanimous() {
            true => (&*self, usize::from(lower.claims[0] == self.claims[0])),
            false => (lower, 1),
        };
        (self.claims, self.claimants) = (
            [lower.claims[0], dissenter.claims[at]],
            [lower.claimants[0], dissenter.claimants[at]],
        );
        let is_ours = self.is_unanimous() && self.claims[0] == tally.claim;
        if !is_ours || self.leaver != NOBODY || self.refuser != NOBODY {
            return Ok(());
        }
        let Some((op, bytes)) = tally.op else {
            self.job_failed = 1;
            return Ok(());
        };
        apply(op, &lower.payload[..bytes], &mut self.payload[..bytes])
            .inspect_err(|_| self.job_failed = 1)
    }

    fn is_unanimous(&self) -> bool {
        self.claimants[1] == NOBODY
    }

    /// Whether every rank made the same call, and can go on with it.
    #[inline]
    pub(super) fn has_passed(&self) -> bool {
        self.claimants[1] & self.refuser & self.leaver == NOBODY && !self.job_failed()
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

    /// The error of ranks that made different calls. `arguments` names what a constructor checks.
    pub(super) fn disagreement(&self, arguments: &str) -> Error {
        let ([a, b], [first, second]) = (self.claims, self.claimants);
        let kind = a.kind();
        let differ_in = |what: &str| {
            error!(
                Mismatch,
                "ranks {first} and {second} differ in {what}; pass the same on every rank"
            )
        };
        let element = |claim: Claim| signature::element_name(|known| known == claim.element);
        let op = |claim: Claim| OpKind::name_of(claim.op);
        let (what, ours, theirs) = if a.call != b.call {
            ("call", kind.to_string(), b.kind().to_string())
        } else if kind == Kind::SetUp {
            return differ_in(arguments);
        } else if kind == Kind::Batch {
            return differ_in("the collectives of a batch, or their types, lengths, roots or ops");
        } else if a.element != b.element && element(a) == element(b) {
            return differ_in(&format!("the element type of {kind}"));
        } else if a.element != b.element {
            ("element type", element(a).into(), element(b).into())
        } else if a.len != b.len {
            ("length", a.len.to_string(), b.len.to_string())
        } else if a.root != b.root && kind == Kind::ReduceScatterVarying {
            return differ_in("the `counts` of `reduce_scatter_varying`");
        } else if a.root != b.root {
            ("`root`", a.root.to_string(), b.root.to_string())
        } else if a.op != b.op {
            ("`op`", op(a), op(b))
        } else {
            return differ_in("whether they are debug builds");
        };
        let within = if a.call == b.call { kind.to_string() } else { "a collective".into() };
        error!(
            Mismatch,
            "in {within}, the {what} is {ours} on rank {first} but {theirs} on rank {second}; \
             use the same on every rank"
        )
    }
}
