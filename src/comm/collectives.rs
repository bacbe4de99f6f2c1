//! The blocking collectives. Each builds an [`Operation`], and reads its result.

use std::hash::Hash;

use bytemuck::Pod;

use super::session::Motion;
use super::vote::Claim;
use super::{Communicator, Kind, Operation, Parts, Reducer};
use crate::error::error;
use crate::ops::{self, Op};
use crate::{Error, Result, signature};

impl Communicator {
    /// Returns once every rank has called it. **Collective.**
    pub fn barrier(&self) -> Result<()> {
        self.perform(&mut Operation::barrier())
    }

    /// Returns `outcome` if it is `Ok` on every rank, and otherwise the lowest rank's error on
    /// all of them. Use it after a step that can fail on some ranks only. **Collective.**
    pub fn agree<T>(&self, outcome: Result<T>) -> Result<T> {
        self.just_vote(Claim::of(Kind::Agree), outcome.as_ref().err(), "").and(outcome)
    }

    /// [`agree`](Self::agree) for a constructor, which also checks that `values`, described by
    /// `arguments`, are the same on all ranks. It gives a fresh id too.
    pub(crate) fn agree_on<T>(
        &self,
        arguments: &str,
        values: &impl Hash,
        outcome: Result<T>,
    ) -> Result<(T, u64)> {
        let mut claim = Claim::of(Kind::SetUp);
        claim.len = signature::digest(&(arguments, values));
        let id = self.just_vote(claim, outcome.as_ref().err(), arguments)?;
        Ok((outcome?, id))
    }

    /// A collective that is only a vote. It gives a fresh id.
    pub(super) fn just_vote(
        &self,
        claim: Claim,
        refusal: Option<&Error>,
        arguments: &str,
    ) -> Result<u64> {
        self.collective(&mut Operation::bare(claim.kind()), async |session, _| {
            Ok(session.vote(&mut Motion { arguments, ..Motion::new(claim, refusal) }).await?.id)
        })
    }

    /// Copies `data` from rank `root` into every other rank's. **Collective.**
    pub fn broadcast<T: Pod>(&self, data: &mut [T], root: usize) -> Result<()> {
        self.perform(&mut Operation::broadcast(data, root))
    }

    /// [`broadcast`](Self::broadcast) of a list whose length only `root` knows. **Collective.**
    pub fn broadcast_vec<T: Pod>(&self, data: &mut Vec<T>, root: usize) -> Result<()> {
        let mut broadcast = Operation::broadcast_vec(std::mem::take(data), root);
        let outcome = self.perform(&mut broadcast);
        *data = broadcast.take_result().into_vec();
        outcome
    }

    /// [`broadcast_vec`](Self::broadcast_vec) for text. **Collective.**
    pub fn broadcast_string(&self, text: &mut String, root: usize) -> Result<()> {
        let mut bytes = text.clone().into_bytes();
        self.broadcast_vec(&mut bytes, root)?;
        *text = String::from_utf8(bytes).map_err(|_| {
            error!(
                Mismatch,
                "rank {root} broadcast bytes that are not text; use `broadcast_string` there too"
            )
        })?;
        Ok(())
    }

    /// Combines every rank's `value` in rank order, and gives all the result. `op` must be
    /// associative; rounding may depend on the transport. **Collective.**
    #[inline]
    pub fn all_reduce<T: Pod, O: Op<T>>(&self, value: T, op: O) -> Result<T> {
        let mut values = [value];
        self.all_reduce_in_place(&mut values, op).map(|()| values[0])
    }

    /// [`all_reduce`](Self::all_reduce) on each element of `values`. **Collective.**
    #[inline]
    pub fn all_reduce_in_place<T: Pod, O: Op<T>>(&self, values: &mut [T], op: O) -> Result<()> {
        self.perform(&mut Operation::all_reduce(values, Reducer::borrowing(&op)))
    }

    /// [`all_reduce`](Self::all_reduce) whose result only `root` gets. **Collective.**
    pub fn reduce<T: Pod>(&self, value: T, op: impl Op<T>, root: usize) -> Result<Option<T>> {
        let mut values = [value];
        self.reduce_in_place(&mut values, op, root)?;
        Ok((self.rank() == root).then_some(values[0]))
    }

    /// [`reduce`](Self::reduce) on each element of `values`, which change only on `root`.
    /// **Collective.**
    pub fn reduce_in_place<T: Pod>(
        &self,
        values: &mut [T],
        op: impl Op<T>,
        root: usize,
    ) -> Result<()> {
        self.perform(&mut Operation::reduce(values, Reducer::borrowing(&op), root))
    }

    /// Combines the `value`s of the ranks up to this one, itself included. **Collective.**
    pub fn scan<T: Pod>(&self, value: T, op: impl Op<T>) -> Result<T> {
        let mut values = [value];
        self.scan_in_place(&mut values, op).map(|()| values[0])
    }

    /// [`scan`](Self::scan) on each element of `values`. **Collective.**
    pub fn scan_in_place<T: Pod>(&self, values: &mut [T], op: impl Op<T>) -> Result<()> {
        self.perform(&mut Operation::scan(values, Reducer::borrowing(&op)))
    }

    /// Combines the `value`s of the ranks below this one. Rank 0 gets `None`. **Collective.**
    pub fn exclusive_scan<T: Pod>(&self, value: T, op: impl Op<T>) -> Result<Option<T>> {
        let mut values = [value];
        self.exclusive_scan_in_place(&mut values, op)?;
        Ok((self.rank() > 0).then_some(values[0]))
    }

    /// [`exclusive_scan`](Self::exclusive_scan) on each element of `values`, which stay as they are
    /// on rank 0. **Collective.**
    pub fn exclusive_scan_in_place<T: Pod>(&self, values: &mut [T], op: impl Op<T>) -> Result<()> {
        self.perform(&mut Operation::exclusive_scan(values, Reducer::borrowing(&op)))
    }

    /// The sum of the lower ranks' `count`s, and of all. Collective.
    pub(crate) fn offset_and_total(&self, count: u64) -> Result<(u64, u64)> {
        Ok((self.scan(count, ops::Plus)? - count, self.all_reduce(count, ops::Plus)?))
    }

    /// Combines each element of `values` over the ranks, and gives each rank an equal part of the
    /// result, in rank order. **Collective.**
    pub fn reduce_scatter<T: Pod>(&self, values: &[T], op: impl Op<T>) -> Result<Vec<T>> {
        self.result_of(Operation::reduce_scatter(values, Reducer::borrowing(&op)))
    }

    /// [`reduce_scatter`](Self::reduce_scatter) that gives rank `r` `counts[r]` values. All ranks
    /// pass the same `counts`. **Collective.**
    pub fn reduce_scatter_varying<T: Pod>(
        &self,
        values: &[T],
        counts: &[usize],
        op: impl Op<T>,
    ) -> Result<Vec<T>> {
        self.result_of(Operation::reduce_scatter_varying(values, counts, Reducer::borrowing(&op)))
    }

    /// Joins every rank's `values`, which are equally long, in rank order on rank `root`. The
    /// others get `None`. **Collective.**
    pub fn gather<T: Pod>(&self, values: &[T], root: usize) -> Result<Option<Vec<T>>> {
        let all = self.result_of(Operation::gather(values, root))?;
        Ok((self.rank() == root).then_some(all))
    }

    /// [`gather`](Self::gather) of lists of any lengths. **Collective.**
    pub fn gather_varying<T: Pod>(&self, values: &[T], root: usize) -> Result<Option<Parts<T>>> {
        let all = self.parts_of(Operation::gather_varying(values, root))?;
        Ok((self.rank() == root).then_some(all))
    }

    /// Joins every rank's `values`, which are equally long, in rank order on all ranks.
    /// **Collective.**
    pub fn all_gather<T: Pod>(&self, values: &[T]) -> Result<Vec<T>> {
        self.result_of(Operation::all_gather(values))
    }

    /// [`all_gather`](Self::all_gather) of lists of any lengths. **Collective.**
    pub fn all_gather_varying<T: Pod>(&self, values: &[T]) -> Result<Parts<T>> {
        self.parts_of(Operation::all_gather_varying(values))
    }

    /// Gives each rank an equal part of `root`'s `values`, in rank order. The others' `values` are
    /// not read, and may be empty. **Collective.**
    pub fn scatter<T: Pod>(&self, values: &[T], root: usize) -> Result<Vec<T>> {
        self.result_of(Operation::scatter(values, root))
    }

    /// [`scatter`](Self::scatter) that gives rank `r` `counts[r]` values. Only `root`'s `counts` are
    /// read. **Collective.**
    pub fn scatter_varying<T: Pod>(
        &self,
        values: &[T],
        counts: &[usize],
        root: usize,
    ) -> Result<Vec<T>> {
        self.result_of(Operation::scatter_varying(values, counts, root))
    }

    /// Sends each rank an equal part of `values`, and joins the parts that come here, both in rank
    /// order. **Collective.**
    pub fn all_to_all<T: Pod>(&self, values: &[T]) -> Result<Vec<T>> {
        self.result_of(Operation::all_to_all(values))
    }

    /// [`all_to_all`](Self::all_to_all) that sends rank `r` `counts[r]` values. Nobody needs to know
    /// how many will come. **Collective.**
    pub fn all_to_all_varying<T: Pod>(&self, values: &[T], counts: &[usize]) -> Result<Parts<T>> {
        self.parts_of(Operation::all_to_all_varying(values, counts))
    }

    fn parts_of<T: Pod>(&self, mut operation: Operation<'_>) -> Result<Parts<T>> {
        self.perform(&mut operation)?;
        let counts = std::mem::take(&mut operation.counts);
        Ok(Parts { values: operation.take_result().into_vec(), counts })
    }
}
