//! Looking at a message before it is received.

use bytemuck::Pod;

use super::letter::{Label, Letter, Pattern, Status};
use super::post::PostOffice;
use super::{Block, Communicator, Element, Kind, Operation, Waiter};
use crate::Result;

/// A message that a matched probe has set aside, so that no other receive can take it. Dropping it,
/// or failing to receive it, puts it back.
#[must_use = "dropping it puts the message back"]
pub struct Message {
    comm: Communicator,
    status: Status,
    letter: Option<Letter<'static>>,
}

type Look<R> = fn(&mut PostOffice, Pattern) -> Option<R>;

const PEEK: Look<Status> = |post, pattern| post.peek(pattern).map(Letter::status);

impl Communicator {
    /// Waits for a message that [`receive`](Self::receive) would take, and leaves it where it is.
    pub fn probe(
        &self,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
    ) -> Result<Status> {
        self.wait_and_look(from.into(), tag.into(), PEEK)
    }

    /// [`probe`](Self::probe) that does not wait.
    pub fn try_probe(
        &self,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
    ) -> Result<Option<Status>> {
        self.look_once(from.into(), tag.into(), PEEK)
    }

    /// [`probe`](Self::probe) that sets the message aside for its caller.
    pub fn matched_probe(
        &self,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
    ) -> Result<Message> {
        Ok(self.message(self.wait_and_look(from.into(), tag.into(), PostOffice::take)?))
    }

    /// [`matched_probe`](Self::matched_probe) that does not wait.
    pub fn try_matched_probe(
        &self,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
    ) -> Result<Option<Message>> {
        let letter = self.look_once(from.into(), tag.into(), PostOffice::take)?;
        Ok(letter.map(|letter| self.message(letter)))
    }

    fn message(&self, letter: Letter<'static>) -> Message {
        Message { comm: self.clone(), status: letter.status(), letter: Some(letter) }
    }

    fn look<R>(&self, from: Option<usize>, tag: Option<u32>, look: Look<R>) -> Result<Option<R>> {
        self.runtime().check()?;
        from.map_or(Ok(()), |from| self.check_rank(from, "`from`"))
            .map_err(|error| error.on_rank(self.rank()))?;
        let pattern = self.pattern(from, tag.map(|tag| Label::Message(tag).code()));
        self.runtime().collect_until(|post| Ok(look(post, pattern)))
    }

    fn look_once<R>(
        &self,
        from: Option<usize>,
        tag: Option<u32>,
        look: Look<R>,
    ) -> Result<Option<R>> {
        self.runtime().allow_timing("a probe that does not wait")?;
        let _visit = self.runtime().visit();
        let found = self.look(from, tag, look)?;
        if found.is_none() {
            self.runtime().poll();
        }
        Ok(found)
    }

    fn wait_and_look<R>(&self, from: Option<usize>, tag: Option<u32>, look: Look<R>) -> Result<R> {
        let (runtime, _visit) = (self.runtime(), self.runtime().visit());
        if from.is_none() || tag.is_none() {
            runtime.allow_timing("a probe for any rank or tag")?;
        }
        let mut waiter = Waiter::new(runtime);
        loop {
            let hopeless =
                waiter.is_stalled().then(|| self.no_sender(from, Kind::Receive)).flatten();
            match (self.look(from, tag, look)?, hopeless) {
                (Some(found), _) => return Ok(found),
                (None, Some(error)) if error.kind() == crate::ErrorKind::CallOrder => {
                    return Err(error);
                }
                (None, Some(error)) => return Err(runtime.fail(error)),
                (None, None) => {}
            }
            let label = tag.map(|tag| Label::Message(tag).code());
            waiter.pause(&|| self.awaited_message("probe", from, label))?;
        }
    }
}

impl Message {
    /// Its source, tag and length.
    pub fn status(&self) -> Status {
        self.status
    }

    /// Receives it.
    pub fn receive<T: Pod>(self) -> Result<Vec<T>> {
        self.receive_block(Block::empty(Element::of::<T>())).map(Block::into_vec)
    }

    /// Receives it into the start of `buffer`.
    pub fn receive_into<T: Pod>(self, buffer: &mut [T]) -> Result<()> {
        self.receive_block(buffer.into()).map(drop)
    }

    /// Receives it into a block of any type.
    pub fn receive_block<'a>(mut self, into: Block<'a>) -> Result<Block<'a>> {
        let (comm, Status { source, tag, .. }) = (&self.comm, self.status);
        let (runtime, _visit) = (comm.runtime(), comm.runtime().visit());
        runtime.check()?;
        let mut receive = Operation::receive(into, Some(source), Some(tag));
        comm.note_start(&mut receive);
        let letter = self.letter.take().expect("a message is received once");
        // SAFETY: the guard outlasts the receive.
        let (block, clock) = (unsafe { receive.values.take().unbounded() }, receive.clock);
        let ticket =
            runtime.at_post(|post| post.open(runtime.transport(), letter, block, clock))?;
        receive.ticket = Some(ticket);
        let _guard = scopeguard::guard(ticket, |ticket| runtime.reclaim(ticket));
        comm.wait_for_message(&mut receive).map(|()| receive.take_result())
    }
}

impl Drop for Message {
    fn drop(&mut self) {
        if let Some(letter) = self.letter.take() {
            self.comm.runtime().post.lock().give_back(letter);
        }
    }
}

impl std::fmt::Debug for Message {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Message").field(&self.status).finish()
    }
}
