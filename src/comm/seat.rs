//! This rank's end of one communicator's collectives.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use bytemuck::Zeroable;
use parking_lot::Mutex;

use super::vote::{Call, Claim, PayloadOp, Vote};
use crate::Result;
use crate::transport::{Collective, Combine, Team};

/// The collective under way. A vote can outlive its call, and the op must not.
struct Current {
    claim: Claim,
    op: Option<PayloadOp<'static>>,
    /// A panic of the op, which must not unwind through the transport.
    panic: Option<Box<dyn Any + Send>>,
}

pub(super) struct Seat {
    pub team: Box<dyn Team>,
    rank: usize,
    /// How many votes have begun. It is the same on every member.
    pub round: u64,
    /// A leaked box while the team may touch it.
    vote: *mut Vote,
    voting: bool,
    current: Arc<Mutex<Current>>,
    tally: Combine,
}

// SAFETY: `vote` is owned, like a box.
unsafe impl Send for Seat {}

impl Seat {
    pub(super) fn new(team: Box<dyn Team>, rank: usize) -> Self {
        let current =
            Arc::new(Mutex::new(Current { claim: Claim::zeroed(), op: None, panic: None }));
        let shared = current.clone();
        let tally: Combine = Arc::new(move |lower, upper| {
            let read = bytemuck::pod_read_unaligned;
            let mut current = shared.lock();
            let (claim, op) = (current.claim, current.op);
            let tally = |op| Vote::tally(&read(lower), &read(upper), claim, op);
            let joined = catch_unwind(AssertUnwindSafe(|| tally(op))).unwrap_or_else(|panic| {
                current.panic = Some(panic);
                tally(None)
            });
            upper.copy_from_slice(bytemuck::bytes_of(&joined));
        });
        let vote = Box::into_raw(Box::new(Vote::zeroed()));
        Self { team, rank, round: 0, vote, voting: false, current, tally }
    }

    /// Runs `work` with `op` as the way to combine payloads.
    pub(super) fn with_op<R>(&mut self, op: PayloadOp<'_>, work: impl FnOnce(&mut Self) -> R) -> R {
        // SAFETY: the op is called only under the lock, and the guard takes it out
        // before the borrow ends.
        let op = unsafe { std::mem::transmute::<PayloadOp<'_>, PayloadOp<'static>>(op) };
        self.current.lock().op = Some(op);
        let _guard = scopeguard::guard(self.current.clone(), |current| current.lock().op = None);
        let result = work(self);
        let panic = self.current.lock().panic.take();
        panic.map_or(result, |panic| resume_unwind(panic))
    }

    /// The op of the enclosing [`with_op`](Self::with_op), for a reduction that ends within it.
    pub(super) fn current_op(&self) -> Combine {
        let current = self.current.clone();
        Arc::new(move |lower, upper| {
            let mut current = current.lock();
            if let Some(op) = current.op.filter(|_| current.panic.is_none()) {
                current.panic = catch_unwind(AssertUnwindSafe(|| op(lower, upper))).err();
            }
        })
    }

    pub(super) fn start_vote(&mut self, vote: Vote) -> Result<()> {
        assert!(!self.voting, "a vote is abandoned only when the job has failed");
        self.round += 1;
        self.current.lock().claim = vote.claim();
        let data = std::ptr::slice_from_raw_parts_mut(self.vote.cast(), size_of::<Vote>());
        let combine = self.tally.clone();
        // SAFETY: no vote is in flight, so the box is ours; `drop` leaks it if one is. Every
        // member opens every collective with a vote.
        unsafe {
            self.vote.write(vote);
            self.team.start(Collective::AllReduce { data, unit: data.len(), combine })?;
        }
        self.voting = true;
        Ok(())
    }

    pub(super) fn poll_vote(&mut self) -> Result<Option<Vote>> {
        self.voting = !self.team.test()?;
        // SAFETY: the team has let go of the box.
        Ok((!self.voting).then(|| unsafe { self.vote.read() }))
    }

    /// Votes to leave until every member does; then frees the team, and returns the last vote.
    pub(super) fn poll_leave(&mut self, job_failed: bool, refuses: bool) -> Result<Option<Vote>> {
        if !self.voting {
            self.start_vote(Vote::new(self.rank, Claim::of(Call::Leave), refuses, job_failed))?;
        }
        let last = self.poll_vote()?.filter(Vote::all_have_left);
        if last.is_some() {
            self.team.release();
        }
        Ok(last)
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        if !self.voting {
            // SAFETY: it came from a box, and the team has let go of it.
            drop(unsafe { Box::from_raw(self.vote) });
        }
    }
}
