//! Looking at a message before it is received.

use bytemuck::Pod;

use super::letter::{Letter, Pattern, Status};
use super::post::PostOffice;
use super::reducer::refuse_within_op;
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

/// Finds a letter, and tells the probe what it says.
type Look<R> = fn(&mut PostOffice, Pattern, &mut Operation<'_>) -> Option<R>;

const PEEK: Look<Status> = |post, pattern, probe| Some(probe.sees(post.peek(pattern)?));

const TAKE: Look<Letter<'static>> = |post, pattern, probe| {
    let letter = post.take(pattern)?;
    probe.sees(&letter);
    Some(letter)
};

impl Operation<'_> {
    fn sees(&mut self, letter: &Letter<'_>) -> Status {
        (self.clock, self.bytes_elsewhere) = (letter.postscript.clock, letter.bytes());
        *self.status.insert(letter.status())
    }
}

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
        Ok(self.message(self.wait_and_look(from.into(), tag.into(), TAKE)?))
    }

    /// [`matched_probe`](Self::matched_probe) that does not wait.
    pub fn try_matched_probe(
        &self,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
    ) -> Result<Option<Message>> {
        let letter = self.look_once(from.into(), tag.into(), TAKE)?;
        Ok(letter.map(|letter| self.message(letter)))
    }

    fn message(&self, letter: Letter<'static>) -> Message {
        Message { comm: self.clone(), status: letter.status(), letter: Some(letter) }
    }

    fn look<R>(&self, probe: &mut Operation<'_>, look: Look<R>) -> Result<Option<R>> {
        self.runtime().check().and_then(|()| refuse_within_op())?;
        let checked = probe.peer.map_or(Ok(()), |from| self.check_rank(from, "`from`"));
        checked.map_err(|error| error.on_rank(self.rank()))?;
        let pattern = self.pattern(probe.peer, probe.label);
        self.runtime().collect_until(|post| Ok(look(post, pattern, probe)))
    }

    /// Observers see it only if it finds something.
    fn look_once<R>(
        &self,
        from: Option<usize>,
        tag: Option<u32>,
        look: Look<R>,
    ) -> Result<Option<R>> {
        self.runtime().allow_timing("a probe that does not wait")?;
        let _visit = self.runtime().visit();
        let mut probe = Operation::bare(Kind::Probe).between(from, tag);
        let found = self.look(&mut probe, look)?;
        if found.is_some() {
            let clock = probe.clock;
            self.note_start(&mut probe);
            probe.clock = clock;
            self.note_end(&probe, None);
        } else {
            self.runtime().poll();
        }
        Ok(found)
    }

    fn wait_and_look<R>(&self, from: Option<usize>, tag: Option<u32>, look: Look<R>) -> Result<R> {
        let (runtime, _visit) = (self.runtime(), self.runtime().visit());
        if from.is_none() || tag.is_none() {
            runtime.allow_timing("a probe for any rank or tag")?;
        }
        let (mut probe, mut waiter) =
            (Operation::bare(Kind::Probe).between(from, tag), Waiter::new(runtime));
        self.note_start(&mut probe);
        let mut wait = || loop {
            let hopeless =
                waiter.is_stalled().then(|| self.no_sender(from, Kind::Receive)).flatten();
            match (self.look(&mut probe, look)?, hopeless) {
                (Some(found), _) => return Ok(found),
                (None, Some(error)) => return Err(runtime.fail(error)),
                (None, None) => waiter.pause(&|| self.awaited(&probe))?,
            }
        };
        let outcome = wait();
        self.note_end(&probe, outcome.as_ref().err());
        outcome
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
