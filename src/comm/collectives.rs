//! Operations on all ranks of a communicator.

use std::hash::Hash;
use std::sync::Arc;

use bytemuck::Pod;
use parking_lot::{Mutex, MutexGuard};

use super::seat::Seat;
use super::vote::{Call, Claim, PAYLOAD, PayloadOp, Vote};
use super::{Communicator, Label, Membership, Waiter};
use crate::error::error;
use crate::ops::Op;
use crate::transport::{Collective, Split, Team};
use crate::{Error, Result, signature};

/// One rank's input to the vote that opens a collective.
pub(super) struct Ballot<'a> {
    pub claim: Claim,
    pub refusal: Option<&'a Error>,
    pub payload: &'a [u8],
    /// Whether a second step follows the vote. Then no rank may stop waiting for it, even if the
    /// job fails, because the others would be left alone in that step.
    pub binding: bool,
    /// What a constructor's claim stands for.
    pub arguments: &'a str,
}

impl Ballot<'_> {
    pub(super) fn new(claim: Claim) -> Self {
        Self { claim, refusal: None, payload: &[], binding: false, arguments: "their calls" }
    }
}

const NO_PAYLOAD: PayloadOp<'static> = &|_, _| {};

impl Communicator {
    /// Returns once every rank has called it. **Collective.**
    pub fn barrier(&self) -> Result<()> {
        self.vote(&mut *self.seat()?, Ballot::new(Claim::of(Call::Barrier))).map(drop)
    }

    /// Returns `outcome` if it is `Ok` on every rank, and otherwise the lowest rank's error on
    /// all of them. Use it after a step that can fail on some ranks only. **Collective.**
    pub fn agree<T>(&self, outcome: Result<T>) -> Result<T> {
        let ballot =
            Ballot { refusal: outcome.as_ref().err(), ..Ballot::new(Claim::of(Call::Agree)) };
        self.vote(&mut *self.seat()?, ballot)?;
        outcome
    }

    /// [`agree`](Self::agree) for a constructor, which also checks that `values`, described by
    /// `arguments`, are the same on all ranks. It gives a fresh id too.
    pub(crate) fn agree_on<T>(
        &self,
        arguments: &str,
        values: &impl Hash,
        outcome: Result<T>,
    ) -> Result<(T, u64)> {
        let claim =
            Claim { len: signature::digest(&(arguments, values)), ..Claim::of(Call::SetUp) };
        let ballot = Ballot { refusal: outcome.as_ref().err(), arguments, ..Ballot::new(claim) };
        let id = self.vote(&mut *self.seat()?, ballot)?.id;
        Ok((outcome?, id))
    }

    /// Copies `data` from rank `root` into every other rank's. **Collective.**
    pub fn broadcast<T: Pod>(&self, data: &mut [T], root: usize) -> Result<()> {
        let claim =
            Claim { root: root as u64, ..Claim::with_values::<T>(Call::Broadcast, data.len()) };
        let refusal = self.check_rank(root, "`root`").err();
        let data = bytes_mut(data);
        let small = data.len() <= PAYLOAD;
        let payload: &[u8] = if small && self.rank() == root { data } else { &[] };
        let ballot =
            Ballot { refusal: refusal.as_ref(), payload, binding: !small, ..Ballot::new(claim) };
        let overlay = |lower: &[u8], upper: &mut [u8]| {
            upper.iter_mut().zip(lower).for_each(|(upper, lower)| *upper |= lower);
        };
        let mut seat = self.seat()?;
        let vote = self.vote_with(&mut seat, &overlay, ballot)?;
        if small {
            data.copy_from_slice(&vote.payload[..data.len()]);
        } else {
            // SAFETY: `data` is borrowed throughout, and the vote showed equal lengths.
            unsafe { self.complete(&mut seat, Collective::Broadcast { data, root }) };
        }
        Ok(())
    }

    /// Combines every rank's `value` in rank order, and gives all the result. `op` must be
    /// associative; rounding may depend on the transport. **Collective.**
    pub fn all_reduce<T: Pod, O: Op<T>>(&self, value: T, op: O) -> Result<T> {
        let mut values = [value];
        self.all_reduce_in_place(&mut values, op)?;
        Ok(values[0])
    }

    /// [`all_reduce`](Self::all_reduce) on each element of `values`. **Collective.**
    pub fn all_reduce_in_place<T: Pod, O: Op<T>>(&self, values: &mut [T], op: O) -> Result<()> {
        let claim =
            Claim { op: O::KIND as u32, ..Claim::with_values::<T>(Call::AllReduce, values.len()) };
        let (count, unit) = (values.len(), size_of::<T>().max(1));
        let combine = |lower: &[u8], upper: &mut [u8]| {
            let pairs = lower.chunks_exact(unit).zip(upper.chunks_exact_mut(unit));
            for (lower, upper) in pairs.take(count * size_of::<T>() / unit) {
                let read = bytemuck::pod_read_unaligned;
                let combined: T = op.combine(read(lower), read(upper));
                upper.copy_from_slice(bytemuck::bytes_of(&combined));
            }
        };
        let data = bytes_mut(values);
        let mut seat = self.seat()?;
        let _op_may_panic = scopeguard::guard_on_unwind((), |()| {
            self.runtime().fail(error!(Panicked, "the op of an `all_reduce` panicked"));
        });
        if data.len() <= PAYLOAD {
            let vote = self.vote_with(
                &mut seat,
                &combine,
                Ballot { payload: data, ..Ballot::new(claim) },
            )?;
            data.copy_from_slice(&vote.payload[..data.len()]);
            return Ok(());
        }
        self.vote(&mut seat, Ballot { binding: true, ..Ballot::new(claim) })?;
        seat.with_op(&combine, |seat| {
            // MPI counts units in 32 bits.
            for data in data.chunks_mut(unit.saturating_mul(1 << 30)) {
                let combine = seat.current_op();
                // SAFETY: `data` is borrowed throughout, and the vote showed equal lengths.
                unsafe { self.complete(seat, Collective::AllReduce { data, unit, combine }) };
            }
        });
        // If the op has panicked on any rank, the result is wrong on all.
        self.vote(&mut seat, Ballot::new(claim)).map(drop)
    }

    /// Joins every rank's `values`, which are equally long, in rank order on rank `root`. The
    /// others get `None`. **Collective.**
    pub fn gather<T: Pod>(&self, values: &[T], root: usize) -> Result<Option<Vec<T>>> {
        let all = self.gather_to(values, Some(root))?;
        Ok((self.rank() == root).then_some(all))
    }

    /// Joins every rank's `values`, which are equally long, in rank order on all ranks.
    /// **Collective.**
    pub fn all_gather<T: Pod>(&self, values: &[T]) -> Result<Vec<T>> {
        self.gather_to(values, None)
    }

    fn gather_to<T: Pod>(&self, values: &[T], root: Option<usize>) -> Result<Vec<T>> {
        let call = if root.is_some() { Call::Gather } else { Call::AllGather };
        let claim =
            Claim { root: root.unwrap_or(0) as u64, ..Claim::with_values::<T>(call, values.len()) };
        let parts = if root.is_none_or(|root| root == self.rank()) { self.size() } else { 0 };
        let all = self.check_rank(root.unwrap_or(0), "`root`").and_then(|()| {
            bytemuck::try_zeroed_vec::<T>(values.len().saturating_mul(parts)).map_err(|()| {
                error!(System, "no memory to gather {parts} times {} values", values.len())
            })
        });
        let mut seat = self.seat()?;
        self.vote(
            &mut seat,
            Ballot { refusal: all.as_ref().err(), binding: true, ..Ballot::new(claim) },
        )?;
        let mut all = all?;
        let (data, into) = (bytes(values), all.as_mut_ptr().cast());
        // SAFETY: both are borrowed throughout, and the vote showed equal lengths.
        unsafe { self.complete(&mut seat, Collective::Gather { data, into, root }) };
        Ok(all)
    }

    /// Divides the ranks by `color`. Within each part they are ordered by `key`, then by their
    /// rank here. Both must fit 32 signed bits. **Collective.**
    pub fn split(&self, color: usize, key: i64) -> Result<Self> {
        self.split_by(match (color.try_into(), key.try_into()) {
            (Ok(color), Ok(key)) => Ok(Split::By { color, key }),
            _ => Err(error!(
                InvalidArgument,
                "`color` is {color} and `key` is {key}; use values that fit 32 signed bits"
            )),
        })
    }

    pub(super) fn split_by(&self, split: Result<Split>) -> Result<Self> {
        let runtime = self.runtime().clone();
        // Frees the communicators that all have dropped: MPI has room for only so many.
        runtime.poll();
        let mut seat = self.seat()?;
        let (_blocking, context) =
            self.enter_blocking(&mut seat, Call::Split, split.clone().err())?;
        let (team, job_ranks) = seat.team.split(split?).map_err(|error| runtime.fail(error))?;
        let own = self.job_rank(self.rank());
        let rank =
            job_ranks.iter().position(|&member| member == own).expect("a rank is in its part");
        let seat = Arc::new(Mutex::new(Seat::new(team, rank)));
        runtime.seats.lock().push(seat.clone());
        let size = job_ranks.len();
        Ok(Self(Arc::new(Membership {
            runtime,
            seat,
            context,
            rank,
            size,
            job_ranks: Some(job_ranks),
        })))
    }

    /// Runs `work` on this communicator's team once every rank is known to be doing so, which lets
    /// it make a blocking collective call of the transport's own. **Collective.**
    pub fn with_team<R>(&self, work: impl FnOnce(&dyn Team) -> R) -> Result<R> {
        let mut seat = self.seat()?;
        let _blocking = self.enter_blocking(&mut seat, Call::RawMpi, None)?;
        Ok(work(&*seat.team))
    }

    /// Opens a collective whose second step blocks this process's transport, and gives a fresh id.
    /// Two of them at once could block different processes in different orders.
    pub(super) fn enter_blocking(
        &self,
        seat: &mut Seat,
        call: Call,
        refusal: Option<Error>,
    ) -> Result<(Option<MutexGuard<'static, ()>>, u64)> {
        static BLOCKING: Mutex<()> = Mutex::new(());
        let turn = (!self.runtime().transport().in_process()).then(|| BLOCKING.try_lock());
        let refusal = refusal.or(matches!(turn, Some(None)).then(|| {
            error!(
                CallOrder,
                "another thread of this process is making a communicator; make one at a time"
            )
        }));
        let ballot =
            Ballot { refusal: refusal.as_ref(), binding: true, ..Ballot::new(Claim::of(call)) };
        Ok((turn.flatten(), self.vote(seat, ballot)?.id))
    }

    pub(super) fn seat(&self) -> Result<MutexGuard<'_, Seat>> {
        self.runtime().check()?;
        let seat = self.0.seat.try_lock().ok_or_else(|| {
            let remedy = "run one at a time, or give each thread its own communicator with `split`";
            error!(CallOrder, "another collective is running on this communicator; {remedy}")
                .on_rank(self.rank())
        })?;
        // The job may have ended while the seat was taken.
        self.runtime().check().map(|()| seat)
    }

    pub(super) fn vote(&self, seat: &mut Seat, ballot: Ballot<'_>) -> Result<Vote> {
        self.vote_with(seat, NO_PAYLOAD, ballot)
    }

    /// Opens a collective. It succeeds on all ranks or on none, unless the job fails.
    fn vote_with(&self, seat: &mut Seat, op: PayloadOp<'_>, ballot: Ballot<'_>) -> Result<Vote> {
        let runtime = self.runtime();
        let mut own = Vote::new(self.rank(), ballot.claim, ballot.refusal.is_some(), false);
        own.id = runtime.propose_id();
        own.payload[..ballot.payload.len()].copy_from_slice(ballot.payload);
        let is_whole_job = self.size() == runtime.transport().size();
        let mut waiter =
            if is_whole_job { Waiter::for_all_ranks(runtime) } else { Waiter::new(runtime) };
        let count = |seat: &mut Seat| {
            seat.start_vote(own)?;
            loop {
                match seat.poll_vote()? {
                    Some(vote) => return Ok::<_, Error>(vote),
                    None if ballot.binding => waiter.idle(),
                    None => waiter.pause()?,
                }
            }
        };
        let vote = if self.size() == 1 { Ok(own) } else { seat.with_op(op, count) };
        let vote = vote.map_err(|error| runtime.fail(error))?;
        // The reason is on its way from the rank that failed.
        if vote.job_failed() {
            loop {
                waiter.pause()?;
            }
        }
        if let Some(leaver) = vote.leaver() {
            let error = error!(
                RankLeft,
                "returned, or dropped its communicator, while rank {} still waits for it in {}; \
                 make the same collective calls on every rank",
                self.rank(),
                ballot.claim.call_name()
            );
            return Err(runtime.fail(error.on_rank(leaver)));
        }
        if let Some(refuser) = vote.refuser() {
            return Err(self.share_refusal(seat.round, refuser, ballot.refusal)?);
        }
        if let Some(error) = vote.disagreement(ballot.arguments) {
            return Err(error);
        }
        Ok(vote)
    }

    /// Gives every rank the refuser's error.
    fn share_refusal(&self, round: u64, refuser: usize, own: Option<&Error>) -> Result<Error> {
        let label = Label::Refusal(round);
        let Some(error) = own.filter(|_| self.rank() == refuser) else {
            return Ok(Error::from_bytes(&self.receive_labelled(refuser, label)?));
        };
        let error = error.clone().on_rank(refuser);
        let bytes = error.to_bytes();
        let others = (0..self.size()).filter(|&rank| rank != refuser);
        self.send_labelled(others.map(|rank| (rank, &bytes)), label)?;
        Ok(error)
    }

    /// Runs the step that follows a binding vote.
    ///
    /// # Safety
    ///
    /// The collective's memory is valid, and the vote showed that all ranks start the same one.
    unsafe fn complete(&self, seat: &mut Seat, collective: Collective) {
        let runtime = self.runtime();
        // A collective cannot be cancelled, so after an error its memory cannot be got back.
        // SAFETY: by this function's contract; we return only once it is complete.
        unsafe { seat.team.start(collective) }.unwrap_or_else(|error| runtime.abort(&error));
        let mut waiter = Waiter::new(runtime).in_transfer(true);
        while !seat.team.test().unwrap_or_else(|error| runtime.abort(&error)) {
            waiter.idle();
        }
    }
}

/// Unlike `bytemuck::cast_slice`, it takes values of no size.
pub(super) fn bytes<T: Pod>(values: &[T]) -> &[u8] {
    bytemuck::try_cast_slice(values).unwrap_or_default()
}

fn bytes_mut<T: Pod>(values: &mut [T]) -> &mut [u8] {
    bytemuck::try_cast_slice_mut(values).unwrap_or_default()
}
