//! This rank's end of one communicator's collectives, which run one at a time, in order.
//!
//! Each collective is written once, as an `async` function on a [`Session`]. A blocking call polls
//! it on its own stack. A non-blocking one puts it in the seat's queue, which every wait advances.

use std::collections::VecDeque;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Waker};

use parking_lot::{Mutex, MutexGuard};

use super::reducer::refuse_within_op;
use super::session::Session;
use super::table::Table;
use super::vote::Vote;
use super::{Communicator, Operation, Waiter};
use crate::Result;
use crate::error::error;
use crate::transport::Team;

pub(super) struct Seat {
    /// Whether a blocking collective holds the desk. Others hold it only for a moment.
    in_call: AtomicBool,
    desk: Mutex<Desk>,
}

/// Where a non-blocking collective is put when it has ended.
pub(super) type Tray = Arc<Mutex<Option<(Operation<'static>, Result<()>)>>>;

struct Desk {
    /// The running collective has it otherwise.
    table: Option<Box<Table>>,
    running: Option<Running>,
    queue: VecDeque<Queued>,
    /// How many collectives have been called.
    calls: u64,
}

struct Queued {
    comm: Communicator,
    operation: Operation<'static>,
    tray: Tray,
}

struct Running(Pin<Box<dyn Future<Output = Box<Table>>>>);

// SAFETY: it is `Send` but for pointers into the blocks that it owns.
unsafe impl Send for Running {}

impl Drop for Desk {
    fn drop(&mut self) {
        // The transport may still have its memory.
        std::mem::forget(self.running.take());
    }
}

impl Desk {
    /// Makes progress on the queue, and gives the table once that is empty.
    #[inline]
    fn advance(&mut self) -> Option<&mut Table> {
        loop {
            if let Some(Running(running)) = &mut self.running {
                self.table = Some(step(running.as_mut())?);
                self.running = None;
            }
            let Some(Queued { comm, mut operation, tray }) = self.queue.pop_front() else {
                return self.table.as_deref_mut();
            };
            let mut table = self.table.take()?;
            self.running = Some(Running(Box::pin(async move {
                let mut session = Session::new(&comm, &mut table, operation.clock, false);
                let outcome = session.perform(&mut operation).await;
                operation.clock = session.clock;
                *tray.lock() = Some((operation, outcome));
                table
            })));
        }
    }
}

#[inline]
fn step<R>(future: Pin<&mut (impl Future<Output = R> + ?Sized)>) -> Option<R> {
    match future.poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(result) => Some(result),
        Poll::Pending => None,
    }
}

impl Seat {
    pub(super) fn new(team: Box<dyn Team>, rank: usize) -> Arc<Self> {
        let table = Some(Box::new(Table::new(team, rank)));
        let desk = Desk { table, running: None, queue: VecDeque::new(), calls: 0 };
        Arc::new(Self { in_call: AtomicBool::new(false), desk: Mutex::new(desk) })
    }

    /// Makes progress on the non-blocking collectives, unless somebody else is doing so.
    pub(super) fn advance(&self) {
        if let Some(mut desk) = self.desk.try_lock() {
            desk.advance();
        }
    }

    /// Whether a collective has not ended.
    pub(super) fn is_busy(&self) -> bool {
        self.desk.try_lock().is_none_or(|mut desk| desk.advance().is_none())
    }

    /// Counts the votes from zero again, as every member does between the same two collectives.
    pub(super) fn restart_rounds(&self) {
        self.desk.lock().table.iter_mut().for_each(|table| table.round = 0);
    }

    /// [`Table::poll_leave`], once all collectives have ended.
    pub(super) fn poll_leave(&self, job_failed: bool, refuses: bool) -> Result<Option<Vote>> {
        let mut desk = self.desk.try_lock();
        let table = desk.as_mut().and_then(|desk| desk.advance());
        table.map_or(Ok(None), |table| table.poll_leave(job_failed, refuses))
    }
}

impl Communicator {
    /// Takes the desk for the next collective.
    #[inline]
    fn desk(&self) -> Result<MutexGuard<'_, Desk>> {
        refuse_within_op()?;
        let seat = &self.0.seat;
        let mut desk = loop {
            self.runtime().check()?;
            if let Some(desk) = seat.desk.try_lock() {
                break desk;
            }
            if seat.in_call.load(Ordering::Relaxed) {
                let remedy =
                    "run one at a time, or give each thread its own communicator with `split`";
                let error = error!(
                    CallOrder,
                    "another collective is running on this communicator; {remedy}"
                );
                return Err(error.on_rank(self.rank()));
            }
            std::thread::yield_now();
        };
        // The job may have ended while the desk was taken.
        self.runtime().check()?;
        desk.calls += 1;
        Ok(desk)
    }

    /// The way of every blocking collective: `steps` carry out `operation`.
    #[inline]
    pub(super) fn collective<'a, R>(
        &self,
        operation: &mut Operation<'a>,
        steps: impl AsyncFnOnce(&mut Session<'_>, &mut Operation<'a>) -> Result<R>,
    ) -> Result<R> {
        let (runtime, in_call) = (self.runtime(), &self.0.seat.in_call);
        let _visit = runtime.visit();
        let mut desk = self.desk()?;
        in_call.store(true, Ordering::Relaxed);
        let _in_call = scopeguard::guard((), |()| in_call.store(false, Ordering::Relaxed));
        self.note_start(operation);
        let (kind, number) = (operation.kind, desk.calls);
        let awaited = || self.awaited_members(kind, number);
        let mut waiter = Waiter::in_collective(self);
        let outcome = 'call: {
            let table = loop {
                if let Some(table) = desk.advance() {
                    break table;
                }
                if let Err(error) = waiter.pause(&awaited) {
                    break 'call Err(error);
                }
            };
            let mut session = Session::new(self, table, operation.clock, true);
            let outcome = {
                let mut steps = pin!(steps(&mut session, operation));
                loop {
                    match step(steps.as_mut()) {
                        Some(outcome) => break outcome,
                        None => waiter.idle(&awaited),
                    }
                }
            };
            operation.clock = session.clock;
            outcome
        };
        self.note_end(operation, outcome.as_ref().err());
        outcome
    }

    /// Queues a collective, and gives its number. If that is refused, it stays where it is.
    pub(super) fn enqueue(&self, operation: &mut Operation<'static>, tray: Tray) -> Result<u64> {
        let mut desk = self.desk()?;
        self.note_start(operation);
        let operation = std::mem::replace(operation, Operation::bare(operation.kind));
        desk.queue.push_back(Queued { comm: self.clone(), operation, tray });
        desk.advance();
        Ok(desk.calls)
    }
}
