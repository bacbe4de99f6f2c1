//! Messages between two ranks, and the sparse exchange that is built from them.

use std::any::type_name;

use bytemuck::Pod;

use super::collectives::{Ballot, bytes};
use super::post::{Address, Heading, Label, Letter};
use super::vote::{Call, Claim};
use super::{Channel, Communicator, Transfer, Waiter};
use crate::error::{ensure, error};
use crate::transport::Completion;
use crate::{Result, signature};

impl Communicator {
    /// Sends `values` to rank `to`. Messages with the same tag arrive in order.
    ///
    /// A long message may wait until the receiver is inside any ndhalo call, but not for the
    /// matching `receive`: two ranks can send to each other first, at any size.
    pub fn send<T: Pod>(&self, values: &[T], to: usize, tag: u32) -> Result<()> {
        self.check_rank(to, "`to`").map_err(|error| error.on_rank(self.rank()))?;
        self.send_labelled([(to, values)], Label::Message(tag))
    }

    /// Waits for the next message from rank `from` with this `tag`, whatever its length. One of
    /// another element type is an error, and stays to be received.
    pub fn receive<T: Pod>(&self, from: usize, tag: u32) -> Result<Vec<T>> {
        self.check_rank(from, "`from`").map_err(|error| error.on_rank(self.rank()))?;
        self.receive_labelled(from, Label::Message(tag))
    }

    /// Sends each list to its rank, and returns the lists that others sent here, sorted by source.
    /// Receivers need not know their senders, and the cost follows the messages, not the job.
    /// **Collective.**
    ///
    /// ```
    /// let received = ndhalo::run(3, |comm| {
    ///     let to_rank_zero = (comm.rank() > 0).then_some((0, vec![7u8; comm.rank()]));
    ///     comm.sparse_exchange(to_rank_zero)
    /// })?;
    /// assert_eq!(received[0], [(1, vec![7]), (2, vec![7, 7])]);
    /// # Ok::<(), ndhalo::Error>(())
    /// ```
    pub fn sparse_exchange<T: Pod>(
        &self,
        messages: impl IntoIterator<Item = (usize, impl AsRef<[T]>)>,
    ) -> Result<Vec<(usize, Vec<T>)>> {
        let mut messages: Vec<_> = messages.into_iter().collect();
        let refusal =
            messages.iter().find_map(|(to, _)| self.check_rank(*to, "a destination").err());
        if refusal.is_some() {
            messages.clear();
        }
        // Non-blocking consensus: a rank votes once its messages are delivered, so when the vote
        // ends, all have been.
        let mut seat = self.seat()?;
        let label = Label::Sparse(seat.round);
        self.dispatch(messages, label, Completion::Delivered)?;
        let claim = Claim::with_values::<T>(Call::SparseExchange, 0);
        let vote = self.vote(&mut seat, Ballot { refusal: refusal.as_ref(), ..Ballot::new(claim) });

        let runtime = self.runtime();
        let mut waiter = Waiter::new(runtime);
        runtime.poll();
        while !runtime.post.lock().is_quiet() {
            waiter.pause()?;
        }
        let letters = runtime.post.lock().take_all(self.0.context, label);
        vote?;
        runtime.check()?;
        let open = |letter: Letter| (letter.heading().address.sender as usize, values_of(&letter));
        Ok(letters.into_iter().map(open).collect())
    }

    /// The sum of the lower ranks' `count`s, and of all. Collective.
    pub(crate) fn offset_and_total(&self, count: u64) -> Result<(u64, u64)> {
        let ((), id) = self.agree_on("their calls", &(), Ok(()))?;
        let (rank, mut up_to_here) = (self.rank(), count);
        for step in (0..usize::BITS).map(|bit| 1 << bit).take_while(|&step| step < self.size()) {
            let onwards = (rank + step < self.size()).then_some((rank + step, [up_to_here]));
            self.send_labelled(onwards, Label::Scan(id))?;
            if let Some(from) = rank.checked_sub(step) {
                up_to_here += self.receive_labelled::<u64>(from, Label::Scan(id))?[0];
            }
        }
        Ok((up_to_here - count, self.all_reduce(count, crate::ops::Plus)?))
    }

    pub(crate) fn send_labelled<T: Pod, L: AsRef<[T]>>(
        &self,
        messages: impl IntoIterator<Item = (usize, L)>,
        label: Label,
    ) -> Result<()> {
        self.dispatch(messages, label, Completion::Local)
    }

    /// Sends letters, and waits for the sends to complete.
    fn dispatch<T: Pod, L: AsRef<[T]>>(
        &self,
        messages: impl IntoIterator<Item = (usize, L)>,
        label: Label,
        completion: Completion,
    ) -> Result<()> {
        let runtime = self.runtime();
        runtime.check()?;
        let heading = Heading {
            address: self.address(self.rank(), label),
            element: signature::element::<T>(),
        };
        let mut sends = scopeguard::guard(Vec::<Transfer>::new(), |sends| {
            sends.into_iter().for_each(|transfer| runtime.adopt(transfer));
        });
        let send_all = || {
            for (to, values) in messages {
                let letter = Letter::write(heading, bytes(values.as_ref()))?;
                if to == self.rank() {
                    runtime.post.lock().hold(letter);
                } else {
                    let to = self.job_rank(to);
                    sends.push(letter.send(runtime.transport(), to, completion)?);
                    *runtime.ledger.lock().letters_sent.entry(to).or_default() += 1;
                }
            }
            let mut waiter = Waiter::new(runtime).in_transfer(true);
            for transfer in sends.iter_mut() {
                while !transfer.test(runtime.transport())? {
                    runtime.poll();
                    waiter.pause()?;
                }
            }
            Ok(())
        };
        send_all().map_err(|error| runtime.fail(error))
    }

    pub(crate) fn receive_labelled<T: Pod>(&self, from: usize, label: Label) -> Result<Vec<T>> {
        let (runtime, peer) = (self.runtime(), self.job_rank(from));
        let check_type = |letter: &Letter| {
            let element = letter.heading().element;
            ensure!(
                element == signature::element::<T>(),
                Mismatch,
                "rank {from} sent {}, but `receive` asks for {}; use the same element type",
                signature::element_name(|known| known == element),
                type_name::<T>()
            );
            Ok(())
        };
        let mut waiter = Waiter::new(runtime);
        let mut announced = None;
        runtime.check()?;
        loop {
            runtime.poll();
            // Counted before the look below, so that a letter between the two is not awaited.
            let next =
                runtime.ledger.lock().letters_received.get(&peer).map_or(1, |count| count + 1);
            let letter = runtime.post.lock().take(self.address(from, label), check_type);
            if let Some(letter) = letter.map_err(|error| error.on_rank(self.rank()))? {
                return Ok(values_of(&letter));
            }
            if from == self.rank() {
                let remedy = "send first, or receive from another rank";
                let error = error!(
                    CallOrder,
                    "`from` is this rank, which has sent itself nothing; {remedy}"
                );
                return Err(error.on_rank(from));
            }
            if waiter.is_stalled() && announced.replace(next) != Some(next) {
                runtime.expect(peer, Channel::LETTERS, next)?;
            }
            waiter.pause()?;
        }
    }

    fn address(&self, sender: usize, label: Label) -> Address {
        Address { context: self.0.context, label: label.code(), sender: sender as u64 }
    }
}

fn values_of<T: Pod>(letter: &Letter) -> Vec<T> {
    letter
        .contents()
        .chunks_exact(size_of::<T>().max(1))
        .map(bytemuck::pod_read_unaligned)
        .collect()
}
