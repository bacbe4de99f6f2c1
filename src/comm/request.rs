//! Operations that go on while the program does something else.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use bytemuck::Pod;

use super::letter::Status;
use super::seat::Tray;
use super::stall::Awaited;
use super::{Communicator, Operation, Waiter};
use crate::error::error;
use crate::{Error, Result};

/// A non-blocking or persistent operation, less its element type. It is *active* from its start
/// until a `test` or `wait` has found it ended, and can then be started again. Until then, both
/// repeat how it ended.
///
/// It owns its memory, so it can be dropped or forgotten at any time. Dropping never waits: a
/// receive that has no message yet is cancelled, and anything else goes on.
#[must_use = "a request's outcome is known only by testing it or waiting for it"]
pub struct AnyRequest {
    comm: Communicator,
    operation: Operation<'static>,
    /// A collective's way back, with its number while it is active.
    tray: Option<Tray>,
    queued_as: Option<u64>,
    /// How the latest start has gone so far; `None` before the first.
    outcome: Option<Result<()>>,
}

impl AnyRequest {
    /// A request that is not active yet. Values that the operation only borrows are copied.
    #[inline]
    pub fn new(comm: &Communicator, mut operation: Operation<'static>) -> Result<Self> {
        if !operation.values.is_owned() {
            operation.values = operation.values.to_owned()?;
        }
        Ok(Self { comm: comm.clone(), operation, tray: None, queued_as: None, outcome: None })
    }

    /// Whether it has started, and has not been found ended.
    #[inline]
    pub fn is_active(&self) -> bool {
        self.operation.ticket.is_some() || self.queued_as.is_some()
    }

    /// Starts it, without waiting. A collective takes its place in the communicator's order here.
    pub fn start(&mut self) -> Result<()> {
        self.check_idle()?;
        let outcome = self.hand_over();
        self.outcome.insert(outcome).clone()
    }

    #[inline]
    fn hand_over(&mut self) -> Result<()> {
        let (comm, _visit) = (&self.comm, self.comm.runtime().visit());
        if self.operation.kind.is_message() {
            comm.check_message(&self.operation)?;
            if !self.operation.values.is_owned() {
                self.operation.values = self.operation.values.to_owned()?;
            }
            // SAFETY: it owns its values.
            return unsafe { comm.start_message(&mut self.operation) };
        }
        let tray = self.tray.get_or_insert_default().clone();
        self.queued_as = Some(comm.enqueue(&mut self.operation, tray)?);
        Ok(())
    }

    /// Makes progress, and tells whether it has ended. If it ended with an error, returns that.
    pub fn test(&mut self) -> Result<bool> {
        let comm = self.comm.clone();
        comm.runtime().allow_timing("a request's `test`")?;
        let _visit = comm.runtime().visit();
        if self.look()? {
            return Ok(true);
        }
        comm.check().map(|()| false)
    }

    /// Waits until it has ended.
    pub fn wait(&mut self) -> Result<()> {
        self.unless_failed(Self::see_through)
    }

    /// Runs a `step` on a request that has started and not failed, and keeps an error that ends it.
    #[inline]
    fn unless_failed<R>(&mut self, step: impl FnOnce(&mut Self) -> Result<R>) -> Result<R> {
        self.outcome.clone().unwrap_or_else(|| {
            let error = error!(CallOrder, "this request has not been started; call `start` first");
            Err(error.on_rank(self.comm.rank()))
        })?;
        step(self).inspect_err(|error| {
            if !self.is_active() {
                self.outcome = Some(Err(error.clone()));
            }
        })
    }

    #[inline]
    fn see_through(&mut self) -> Result<()> {
        let Self { comm, operation, tray, queued_as, .. } = self;
        let _visit = comm.runtime().visit();
        let (Some(number), Some(tray)) = (*queued_as, tray) else {
            return comm.wait_for_message(operation);
        };
        let (mut waiter, kind) = (Waiter::in_collective(comm), operation.kind);
        while !comm.test_collective(tray, operation, queued_as)? {
            if let Err(error) = waiter.pause(&|| comm.awaited_members(kind, number)) {
                return comm
                    .test_collective(tray, operation, queued_as)?
                    .then_some(())
                    .ok_or(error);
            }
        }
        Ok(())
    }

    /// Ends a receive that no message has matched, and tells whether it did. Anything else cannot
    /// be called back, and stays active.
    pub fn cancel(&mut self) -> bool {
        self.comm.runtime().note_unrepeatable();
        self.comm.cancel_message(&mut self.operation)
    }

    /// The message that a receive has taken.
    pub fn status(&self) -> Option<Status> {
        self.operation.status()
    }

    /// As [`Operation::counts`], once it has ended.
    pub fn counts(&self) -> &[usize] {
        self.operation.counts()
    }

    /// The operation, with its values and result. It is an error while the request is active.
    pub fn operation(&mut self) -> Result<&mut Operation<'static>> {
        self.check_idle().map(|()| &mut self.operation)
    }

    #[inline]
    fn check_idle(&self) -> Result<()> {
        if self.is_active() {
            let kind = self.operation.kind;
            let error = error!(CallOrder, "this {kind} is still active; `wait` for it first");
            return Err(error.on_rank(self.comm.rank()));
        }
        Ok(())
    }

    #[inline]
    fn look(&mut self) -> Result<bool> {
        self.unless_failed(|Self { comm, operation, tray, queued_as, .. }| match tray {
            Some(tray) if queued_as.is_some() => comm.test_collective(tray, operation, queued_as),
            _ => comm.test_message(operation),
        })
    }

    fn awaited(&self) -> Awaited {
        match self.queued_as {
            Some(number) => self.comm.awaited_members(self.operation.kind, number),
            None => self.comm.awaited(&self.operation),
        }
    }

    fn hopeless(&self) -> Option<Error> {
        self.operation.ticket.and_then(|_| self.comm.hopeless(&self.operation))
    }
}

impl Communicator {
    /// Whether a queued collective has ended. If so, `operation` gets it back.
    fn test_collective(
        &self,
        tray: &Tray,
        operation: &mut Operation<'static>,
        queued_as: &mut Option<u64>,
    ) -> Result<bool> {
        self.0.seat.advance();
        let Some((ended, outcome)) = tray.lock().take() else {
            return Ok(false);
        };
        (*operation, *queued_as) = (ended, None);
        self.note_end(operation, outcome.as_ref().err());
        outcome.map(|()| true)
    }
}

impl Drop for AnyRequest {
    #[inline]
    fn drop(&mut self) {
        if self.operation.ticket.is_some()
            && !self.comm.cancel_message(&mut self.operation)
            && let Some(ticket) = self.operation.ticket
        {
            self.comm.runtime().post.lock().abandon(ticket);
        }
    }
}

impl std::fmt::Debug for AnyRequest {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let state = if self.is_active() { "active" } else { "not active" };
        write!(f, "Request({}, {state})", self.operation.kind)
    }
}

/// A non-blocking or persistent operation on values of type `T`, from
/// [`begin`](Communicator::begin) or [`prepare`](Communicator::prepare). It is an [`AnyRequest`]
/// too.
#[must_use = "a request's outcome is known only by testing it or waiting for it"]
#[derive(Debug)]
pub struct Request<T>(AnyRequest, PhantomData<Vec<T>>);

impl<T: Pod> Request<T> {
    #[inline]
    pub(super) fn typed(request: AnyRequest) -> Self {
        Self(request, PhantomData)
    }

    /// Waits until it has ended, and shows the result: what the blocking call would have returned
    /// or written. That of a send is the values sent.
    pub fn wait(&mut self) -> Result<&[T]> {
        self.0.wait().map(|()| self.0.operation.result().as_slice())
    }

    /// [`wait`](Self::wait) that gives the result away.
    pub fn finish(mut self) -> Result<Vec<T>> {
        self.0.wait().map(|()| self.0.operation.take_result().into_vec())
    }

    /// The values that it was given, to fill before the next start. It is an error while the
    /// request is active.
    pub fn values_mut(&mut self) -> Result<&mut [T]> {
        Ok(self.0.operation()?.values.as_mut_slice())
    }
}

impl<T> Deref for Request<T> {
    type Target = AnyRequest;

    fn deref(&self) -> &AnyRequest {
        &self.0
    }
}

impl<T> DerefMut for Request<T> {
    fn deref_mut(&mut self) -> &mut AnyRequest {
        &mut self.0
    }
}

impl<T> AsMut<AnyRequest> for Request<T> {
    fn as_mut(&mut self) -> &mut AnyRequest {
        self
    }
}

impl AsMut<Self> for AnyRequest {
    fn as_mut(&mut self) -> &mut Self {
        self
    }
}

/// Waits until all `requests` have ended, and returns the first error; each one's `wait` has its own.
/// Those of different element
/// types go in as `&mut *request`.
pub fn wait_all(requests: &mut [impl AsMut<AnyRequest>]) -> Result<()> {
    let mut outcome = Ok(());
    for request in requests {
        outcome = outcome.and(request.as_mut().wait());
    }
    outcome
}

/// Waits until one of the active `requests` has ended, and gives its index; `None` if none is
/// active.
pub fn wait_any(requests: &mut [impl AsMut<AnyRequest>]) -> Result<Option<usize>> {
    let all = requests.iter_mut().map(AsMut::as_mut).enumerate();
    wait_for_one(&mut all.filter(|(_, request)| request.is_active()).collect::<Vec<_>>())
}

fn wait_for_one(active: &mut [(usize, &mut AnyRequest)]) -> Result<Option<usize>> {
    let Some(comm) = active.first().map(|(_, request)| request.comm.clone()) else {
        return Ok(None);
    };
    comm.runtime().allow_timing("`wait_any`")?;
    let (mut waiter, _visit) = (Waiter::new(comm.runtime()), comm.runtime().visit());
    let mut paused = Ok(());
    loop {
        for (index, request) in active.iter_mut() {
            if request.look()? {
                return Ok(Some(*index));
            }
        }
        paused?;
        if waiter.is_stalled()
            && active[1..].iter().all(|(_, request)| request.hopeless().is_some())
            && let Some(error) = active[0].1.hopeless()
        {
            return Err(comm.runtime().fail(error));
        }
        paused =
            waiter.pause(&|| Awaited::any_of(active.iter().map(|(_, request)| request.awaited())));
    }
}
