//! One rank's state, which all its communicators and plans share.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::Transfer;
use super::ledger::{Activity, Channel, Ledger, PlanStatus};
use super::node::Node;
use super::post::{Address, Heading, LETTER_TAG, Label, Letter, PostOffice};
use super::seat::Seat;
use crate::error::error;
use crate::transport::{Completion, ThreadSupport, Transport};
use crate::{Error, Result, Settings};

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
    /// Ids of plans and communicators. Ranks agree on the greatest, so no pair shares one twice.
    pub(super) next_id: AtomicU64,
    pub(super) world: Arc<Mutex<Seat>>,
    /// The other communicators, until every member has left them.
    pub(super) seats: Mutex<Vec<Arc<Mutex<Seat>>>>,
    pub(super) post: Mutex<PostOffice>,
    pub(super) ledger: Mutex<Ledger>,
    /// Transfers that nobody waits for.
    pub(super) orphans: Mutex<Vec<Transfer>>,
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
            next_id: AtomicU64::new(Channel::LETTERS.0 + 1),
            world: Arc::new(Mutex::new(world)),
            seats: Mutex::default(),
            post: Mutex::default(),
            ledger: Mutex::default(),
            orphans: Mutex::default(),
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

    /// Enters a plan in the ledger, and gives the tag for its messages.
    pub(crate) fn register_plan(&self, id: u64) -> (Arc<PlanStatus>, u32) {
        let tag = LETTER_TAG + 1 + (id % u64::from(self.transport.max_tag())) as u32;
        (self.ledger.lock().register(Channel(id)), tag)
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
        // If another rank has told everyone already, we need not. Nothing more can be done about
        // a transport that fails here or below.
        let _ = self.collect_letters();
        if self.failure.set((error.clone(), true)).is_ok() {
            self.stop();
            for rank in (0..self.transport.size()).filter(|&rank| rank != self.rank) {
                let _ = self.notify(rank, Label::Failure, &error.to_bytes());
            }
        }
        error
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
        if !transfer.is_idle() {
            self.orphans.lock().push(transfer);
        }
    }

    /// Keeps the transport moving, and attends to what other ranks have sent.
    pub(crate) fn poll(&self) {
        self.poll_as(Activity::Running);
    }

    pub(super) fn poll_as(&self, activity: Activity) {
        if !self.closed.load(Ordering::Acquire)
            && let Err(error) = self.try_poll(activity)
        {
            self.fail(error);
        }
    }

    fn try_poll(&self, activity: Activity) -> Result<()> {
        self.collect_letters()?;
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
                FAILURE => {
                    self.failure.get_or_init(|| (Error::from_bytes(letter.contents()), false));
                    self.stop();
                }
                WAITING => {
                    let [channel, count] = bytemuck::pod_read_unaligned(letter.contents());
                    self.ledger.lock().note_waiting(source, Channel(channel), count);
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
