//! Messages between two ranks.

use bytemuck::Pod;

use super::letter::{Label, Status};
use super::{Block, Communicator, Element, Operation};
use crate::Result;

impl Communicator {
    /// Sends `values` to rank `to`. One rank's messages reach another in order.
    ///
    /// It may wait until the receiver waits in any ndhalo call, but not for the matching `receive`:
    /// two ranks can send to each other first, at any size.
    #[inline]
    pub fn send<T: Pod>(&self, values: &[T], to: usize, tag: u32) -> Result<()> {
        self.perform(&mut Operation::send(values, to, tag))
    }

    /// [`send`](Self::send) that returns only once a receive has matched the message.
    #[inline]
    pub fn send_synchronous<T: Pod>(&self, values: &[T], to: usize, tag: u32) -> Result<()> {
        self.perform(&mut Operation::send_synchronous(values, to, tag))
    }

    /// [`send`](Self::send) that copies `values`, and never waits. It needs no buffer attached.
    /// MPI may move the copy only while this rank is in an ndhalo call.
    #[inline]
    pub fn send_buffered<T: Pod>(&self, values: &[T], to: usize, tag: u32) -> Result<()> {
        self.perform(&mut Operation::send_buffered(values, to, tag))
    }

    /// Waits for the next message from rank `from` with this `tag`, whatever its length. `None`
    /// stands for any rank or tag. A message of another element type is an error, and stays to be
    /// received.
    #[inline]
    pub fn receive<T: Pod>(
        &self,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
    ) -> Result<Vec<T>> {
        self.result_of(Operation::receive(Vec::<T>::new(), from.into(), tag.into()))
    }

    /// [`receive`](Self::receive) into the start of `buffer`. A message that is too long for it is
    /// an error, and stays to be received.
    #[inline]
    pub fn receive_into<T: Pod>(
        &self,
        buffer: &mut [T],
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
    ) -> Result<Status> {
        let mut receive = Operation::receive(buffer, from.into(), tag.into());
        self.perform(&mut receive).map(|()| receive.received())
    }

    /// Sends `values` to rank `to` while it receives from rank `from`, both with this `tag`.
    pub fn send_receive<T: Pod>(
        &self,
        values: &[T],
        to: usize,
        from: impl Into<Option<usize>>,
        tag: u32,
    ) -> Result<Vec<T>> {
        let receive = Operation::receive(Vec::<T>::new(), from.into(), Some(tag));
        let mut both = [Operation::send(values, to, tag), receive];
        self.perform_all(&mut both).map(|()| both[1].take_result().into_vec())
    }

    /// [`send_receive`](Self::send_receive) into the start of `buffer`.
    pub fn send_receive_into<T: Pod>(
        &self,
        values: &[T],
        to: usize,
        buffer: &mut [T],
        from: impl Into<Option<usize>>,
        tag: u32,
    ) -> Result<Status> {
        let receive = Operation::receive(buffer, from.into(), Some(tag));
        let mut both = [Operation::send(values, to, tag), receive];
        self.perform_all(&mut both).map(|()| both[1].received())
    }

    #[inline]
    pub(super) fn result_of<T: Pod>(&self, mut operation: Operation<'_>) -> Result<Vec<T>> {
        self.perform(&mut operation).map(|()| operation.take_result().into_vec())
    }

    pub(crate) fn send_labelled<T: Pod, L: AsRef<[T]>>(
        &self,
        messages: impl IntoIterator<Item = (usize, L)>,
        label: Label,
    ) -> Result<()> {
        let messages: Vec<_> = messages.into_iter().collect();
        self.send_blocks(
            &mut messages.iter().map(|(to, values)| (*to, values.as_ref().into())),
            label,
        )
    }

    fn send_blocks(
        &self,
        messages: &mut dyn Iterator<Item = (usize, Block<'_>)>,
        label: Label,
    ) -> Result<()> {
        let send = |(to, values)| Operation::send(values, to, 0).labelled(label);
        self.perform_all(&mut messages.map(send).collect::<Vec<_>>())
    }

    pub(crate) fn receive_labelled<T: Pod>(&self, from: usize, label: Label) -> Result<Vec<T>> {
        let values = Block::empty(Element::of::<T>());
        self.result_of(Operation::receive(values, Some(from), None).labelled(label))
    }
}
