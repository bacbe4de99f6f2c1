//! One rank's state, which all its communicators and plans share.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use itertools::Itertools;
use parking_lot::Mutex;

use super::ledger::{Activity, Channel, Ledger, PlanStatus};
use super::node::Node;
use super::post::{Address, Heading, Label, Letter, PostOffice};
use super::seat::Seat;
use super::{STALL, Transfer};
use crate::error::error;
use crate::transport::{Completion, ThreadSupport, Transport};
use crate::{Error, Result, Settings};

/// What is left of a call whose plan was dropped in flight. Its messages must still be taken, or
/// their memory would stay until the job ends.
pub(crate) trait Straggler: Send {
    /// Tells whether nothing more will come.
    fn poll(&mut self, runtime: &Runtime) -> bool;

    /// Passes its transfers to the runtime.
    fn retire(&mut self, runtime: &Runtime);
}

pub(crate) struct Runtime {
    transport: Box<dyn Transport>,
    rank: usize,
    settings: Settings,
    /// Set once the job has failed or this rank has left: all that a healthy call has to read.
    stopped: AtomicBool,
    /// The first failure that this rank learnt of, and whether it arose here.
    failure: OnceLock<(Error, bool)>,
    pub(super) closed: AtomicBool,
    pub(super) node: OnceLock<Node>,
    ids_proposed: AtomicU64,
    pub(super) world: Arc<Mutex<Seat>>,
    /// The other communicators, until every member has left them.
    pub(super) seats: Mutex<Vec<Arc<Mutex<Seat>>>>,
    pub(super) post: Mutex<PostOffice>,
    pub(super) ledger: Mutex<Ledger>,
    /// Transfers that nobody waits for.
    pub(super) orphans: Mutex<Vec<Transfer>>,
    stragglers: Mutex<Vec<Box<dyn Straggler>>>,
    interrupt_checked: Mutex<Instant>,
}

impl Runtime {
    pub(super) fn new(transport: Box<dyn Transport>, world: Seat, settings: Settings) -> Self {
        Self {
            rank: transport.rank(),
            transport,
            settings,
            stopped: AtomicBool::new(false),
            failure: OnceLock::new(),
            closed: AtomicBool::new(false),
            node: OnceLock::new(),
            ids_proposed: AtomicU64::new(0),
            world: Arc::new(Mutex::new(world)),
            seats: Mutex::default(),
            post: Mutex::default(),
            ledger: Mutex::default(),
            orphans: Mutex::default(),
            stragglers: Mutex::default(),
            interrupt_checked: Mutex::new(Instant::now()),
        }
    }

    #[inline]
    pub(crate) fn transport(&self) -> &dyn Transport {
        &*self.transport
    }

    #[inline]
    pub(crate) fn settings(&self) -> &Settings {
        &self.settings
    }

    pub(crate) fn node(&self) -> &Node {
        self.node.get().expect("a communicator is settled before users see it")
    }

    pub(super) fn world_seat(&self) -> Arc<Mutex<Seat>> {
        self.world.clone()
    }

    /// Runs a rank's main function on its pool, if the transport may be called from there.
    pub(crate) fn in_pool<R: Send>(&self, main: impl FnOnce() -> R + Send) -> R {
        match self.transport.thread_support() {
            ThreadSupport::Any => self.node().pool().install(main),
            ThreadSupport::Single | ThreadSupport::Funneled => main(),
        }
    }

    /// A number that no rank of the job proposes again. A plan's or communicator's id is the
    /// greatest that its ranks propose.
    pub(super) fn propose_id(&self) -> u64 {
        let count = self.ids_proposed.fetch_add(1, Ordering::Relaxed) + 1;
        count * self.transport.size() as u64 + self.rank as u64
    }

    /// Enters a plan in the ledger, and gives the tag that it receives on.
    pub(crate) fn register_plan(&self, id: u64) -> Result<(Arc<PlanStatus>, u32)> {
        self.ledger.lock().register(Channel(id), self.transport.max_tag())
    }

    /// Whether this rank may still communicate.
    #[inline]
    pub(crate) fn check(&self) -> Result<()> {
        if self.stopped.load(Ordering::Acquire) { Err(self.why_stopped()) } else { Ok(()) }
    }

    /// Posts receives, unless the job has failed: then messages are being thrown away, and a
    /// receive could match one that is too long for it.
    pub(crate) fn unless_stopped(&self, post_receives: impl FnOnce() -> Result<()>) -> Result<()> {
        let _no_discarding = self.post.lock();
        self.check().and_then(|()| post_receives())
    }

    #[cold]
    fn why_stopped(&self) -> Error {
        self.failure().cloned().unwrap_or_else(|| {
            let message = "this job has ended; use communicators and plans only inside `run`, \
                           or before `close`";
            error!(CallOrder, "{message}").on_rank(self.rank)
        })
    }

    pub(super) fn stop(&self) {
        self.stopped.store(true, Ordering::Release);
    }

    pub(super) fn failure(&self) -> Option<&Error> {
        self.failure.get().map(|(error, _)| error)
    }

    pub(crate) fn failed_here(&self) -> bool {
        self.failure.get().is_some_and(|&(_, here)| here)
    }

    /// Fails the job: ends every rank's waits, and refuses their later calls. Returns `error`.
    #[cold]
    pub(crate) fn fail(&self, error: Error) -> Error {
        let error = error.on_rank(self.rank);
        if self.closed.load(Ordering::Acquire) {
            return error;
        }
        // A failure that has already reached us is the cause. Nothing more can be done about a
        // transport that fails here.
        let _ = self.collect_letters();
        self.record_failure(&self.post.lock(), error.clone(), true);
        error
    }

    /// Keeps the first failure, and passes it on. It spreads in a logarithmic number of steps, so
    /// that a job whose ranks all fail at once is not flooded.
    fn record_failure(&self, _while_locked: &PostOffice, error: Error, arose_here: bool) {
        if self.failure.set((error, arose_here)).is_ok() {
            self.stop();
            let size = self.transport.size();
            let steps = (0..usize::BITS).map(|bit| 1 << bit).take_while(|&step| step < size);
            let ranks = steps.flat_map(|step| [step, size - step]).unique();
            ranks.for_each(|step| self.report_failure((self.rank + step) % size));
        }
    }

    fn report_failure(&self, to: usize) {
        if let Some(error) = self.failure() {
            // If even this cannot be sent, the failed rank aborts the job in the end.
            let _ = self.notify(to, Label::Failure, &error.to_bytes());
        }
    }

    /// Ends every process, because lent memory cannot be got back.
    pub(crate) fn abort(&self, reason: &dyn std::fmt::Display) -> ! {
        eprintln!("ndhalo: rank {} is aborting the job: {reason}", self.rank);
        self.transport.abort()
    }

    /// Tells `peer` that we wait for its `count`th message on `channel`.
    pub(crate) fn expect(&self, peer: usize, channel: Channel, count: u64) -> Result<()> {
        self.notify(peer, Label::Waiting, bytemuck::bytes_of(&[channel.0, count]))
    }

    fn notify(&self, to: usize, label: Label, contents: &[u8]) -> Result<()> {
        let address = Address { context: 0, label: label.code(), sender: self.rank as u64 };
        let letter = Letter::write(Heading { address, element: 0 }, contents)?;
        self.adopt(letter.send(self.transport(), to, Completion::Local)?);
        Ok(())
    }

    /// Keeps a transfer's buffer until the transport has let go of it. It does not communicate.
    pub(crate) fn adopt(&self, transfer: Transfer) {
        // After the job's end nothing would cancel it, so it keeps its buffer for good.
        if !transfer.is_idle() && !self.closed.load(Ordering::Acquire) {
            self.orphans.lock().push(transfer);
        }
    }

    /// Takes over a call in flight. It does not communicate.
    pub(crate) fn adopt_straggler(&self, straggler: Box<dyn Straggler>) {
        self.stragglers.lock().push(straggler);
    }

    /// Keeps the transport moving, and attends to what other ranks have sent.
    pub(crate) fn poll(&self) {
        self.poll_as(Activity::Running);
    }

    pub(super) fn poll_as(&self, activity: Activity) {
        if !self.closed.load(Ordering::Acquire)
            && let Err(error) = self.try_poll(activity).and_then(|()| self.check_interrupt())
        {
            self.fail(error);
        }
    }

    fn check_interrupt(&self) -> Result<()> {
        let Some(check) = self.settings.interrupt.as_ref().filter(|_| self.failure().is_none())
        else {
            return Ok(());
        };
        let mut checked = self.interrupt_checked.lock();
        if checked.elapsed() < STALL {
            return Ok(());
        }
        *checked = Instant::now();
        drop(checked);
        check.0()
    }

    fn try_poll(&self, activity: Activity) -> Result<()> {
        self.collect_letters()?;
        self.stragglers.lock().retain_mut(|straggler| {
            let is_over = self.check().is_err() || straggler.poll(self);
            if is_over {
                straggler.retire(self);
            }
            !is_over
        });
        let mut outcome = Ok(());
        let mut keep = |done: Result<bool>| {
            !done.unwrap_or_else(|error| {
                outcome = Err(error);
                true
            })
        };
        self.orphans.lock().retain_mut(|transfer| keep(transfer.test(self.transport())));
        self.seats.lock().retain(|seat| {
            let leaving = activity == Activity::Left || Arc::strong_count(seat) == 1;
            let seat = leaving.then(|| seat.try_lock()).flatten();
            let job_failed = self.failure().is_some();
            seat.is_none_or(|mut seat| {
                keep(seat.poll_leave(job_failed, false).map(|v| v.is_some()))
            })
        });
        outcome?;
        let verdict = self.ledger.lock().judge(activity);
        verdict.filter(|_| self.failure().is_none()).map_or(Ok(()), Err)
    }

    fn collect_letters(&self) -> Result<()> {
        const FAILURE: u64 = Label::Failure.code();
        const WAITING: u64 = Label::Waiting.code();
        let mut post = self.post.lock();
        post.admit(self.transport(), self.failure().is_some())?;
        while let Some((source, letter)) = post.next(self.transport())? {
            match letter.heading().address.label {
                FAILURE => self.record_failure(&post, Error::from_bytes(letter.contents()), false),
                WAITING => {
                    let [channel, count] = bytemuck::pod_read_unaligned(letter.contents());
                    self.ledger.lock().note_waiting(source, Channel(channel), count);
                    self.report_failure(source);
                }
                _ => {
                    *self.ledger.lock().letters_received.entry(source).or_default() += 1;
                    post.hold(letter);
                }
            }
        }
        Ok(())
    }
}
