//! Where one communicator's votes are held: on a board in shared memory, or by its team.

use std::sync::Arc;

use bytemuck::Zeroable;
use parking_lot::Mutex;

use super::Kind;
use super::reducer::{ByteOp, apply};
use super::vote::{Ballot, Claim, Tally, Vote};
use crate::transport::shared::Board;
use crate::transport::{Collective, Combine, Team};
use crate::{Error, Result};

const _: () = assert!(size_of::<Ballot>() <= Board::NOTE_BYTES);

/// What the team combines with. A vote can outlive its call, and the op must not.
struct Current {
    tally: Tally<'static>,
    /// How the op has panicked.
    failure: Option<Error>,
}

/// Lets the team use an op until it is dropped.
pub(super) struct Loan(Arc<Mutex<Current>>);

impl Loan {
    /// Fails if the op has panicked.
    pub(super) fn end(self) -> Result<()> {
        self.0.lock().failure.take().map_or(Ok(()), Err)
    }

    /// The op, for a reduction that ends within the loan.
    pub(super) fn combine(&self) -> Combine {
        let current = self.0.clone();
        Arc::new(move |lower, upper| {
            let mut current = current.lock();
            if let Some((op, _)) = current.tally.op.filter(|_| current.failure.is_none()) {
                current.failure = apply(op, lower, upper).err();
            }
        })
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.0.lock().tally.op = None;
    }
}

pub(super) struct Table {
    pub team: Box<dyn Team>,
    /// All members take it up after the same vote.
    pub board: Option<Board>,
    rank: usize,
    /// How many votes have begun. It is the same on every member.
    pub round: u64,
    /// A leaked box while the team may touch it.
    vote: *mut Vote,
    voting: bool,
    current: Arc<Mutex<Current>>,
    join: Combine,
}

// SAFETY: `vote` is owned, like a box.
unsafe impl Send for Table {}

impl Table {
    pub(super) fn new(team: Box<dyn Team>, rank: usize) -> Self {
        let tally = Tally { claim: Claim::zeroed(), op: None };
        let current = Arc::new(Mutex::new(Current { tally, failure: None }));
        let shared = current.clone();
        let join: Combine = Arc::new(move |lower, upper| {
            let mut joined: Vote = bytemuck::pod_read_unaligned(upper);
            let mut current = shared.lock();
            if let Err(error) = joined.join(&bytemuck::pod_read_unaligned(lower), current.tally) {
                current.failure = Some(error);
            }
            upper.copy_from_slice(bytemuck::bytes_of(&joined));
        });
        let vote = Box::into_raw(Box::new(Vote::zeroed()));
        Self { team, board: None, rank, round: 0, vote, voting: false, current, join }
    }

    /// Has the team combine with `op` among ranks that make `claim`.
    ///
    /// # Safety
    ///
    /// The loan is dropped while `op` lives.
    pub(super) unsafe fn lend(&self, claim: Claim, op: (&ByteOp<'_>, usize)) -> Loan {
        let tally = Tally { claim, op: Some(op) };
        // SAFETY: the op is called only under the lock, and the loan takes it out in time.
        self.current.lock().tally = unsafe { std::mem::transmute::<Tally<'_>, Tally<'_>>(tally) };
        Loan(self.current.clone())
    }

    #[inline]
    pub(super) fn start_vote(&mut self, ballot: &Ballot) -> Result<()> {
        assert!(!self.voting, "a vote is abandoned only when the job has failed");
        self.round += 1;
        if let Some(board) = &mut self.board {
            board.pin(ballot.bytes());
        } else {
            let data = std::ptr::slice_from_raw_parts_mut(self.vote.cast(), size_of::<Vote>());
            let (unit, combine) = (data.len(), self.join.clone());
            // SAFETY: no vote is in flight, so the box is ours; `drop` leaks it if one is. Every
            // member opens every collective with a vote.
            unsafe {
                self.vote.write(Vote::of(self.rank, ballot));
                self.team.start(Collective::Reduce {
                    data,
                    unit,
                    combine,
                    sum_of: None,
                    root: None,
                })?;
            }
        }
        self.voting = true;
        Ok(())
    }

    /// Whether the vote is complete.
    #[inline]
    pub(super) fn test_vote(&mut self) -> Result<bool> {
        self.voting = match &mut self.board {
            Some(board) => !board.is_full(),
            None => !self.team.test()?,
        };
        Ok(!self.voting)
    }

    /// The outcome of a complete vote. A team has used the `tally` that it was lent.
    #[inline]
    pub(super) fn count(&self, tally: Tally<'_>) -> Result<Vote> {
        assert!(!self.voting, "a vote is counted once it is complete");
        let Some(board) = &self.board else {
            // SAFETY: the team has let go of the box.
            return Ok(unsafe { self.vote.read() });
        };
        let vote_of = |rank: usize| {
            let (note, mut ballot) = (board.note_of(rank), Ballot::zeroed());
            let bytes = bytemuck::bytes_of_mut(&mut ballot);
            bytes[..Ballot::HEAD].copy_from_slice(&note[..Ballot::HEAD]);
            let used = ballot.used as usize;
            ballot.payload[..used].copy_from_slice(&note[Ballot::HEAD..][..used]);
            Vote::of(rank, &ballot)
        };
        let mut joined = vote_of(0);
        for rank in 1..board.members() {
            let lower = std::mem::replace(&mut joined, vote_of(rank));
            joined.join(&lower, tally)?;
        }
        Ok(joined)
    }

    /// Votes to leave until every member does; then frees the team, and returns the last vote.
    pub(super) fn poll_leave(&mut self, job_failed: bool, refuses: bool) -> Result<Option<Vote>> {
        let claim = Claim::of(Kind::Close);
        if !self.voting {
            let (job_failed, refuses) = (job_failed.into(), refuses.into());
            self.current.lock().tally.claim = claim;
            self.start_vote(&Ballot { job_failed, refuses, ..Ballot::new(claim) })?;
        }
        if !self.test_vote()? {
            return Ok(None);
        }
        let last = Some(self.count(Tally { claim, op: None })?).filter(Vote::all_have_left);
        if last.is_some() {
            self.team.release();
            self.board = None;
        }
        Ok(last)
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        if !self.voting || self.board.is_some() {
            // SAFETY: it came from a box, and the team has let go of it.
            drop(unsafe { Box::from_raw(self.vote) });
        }
    }
}
