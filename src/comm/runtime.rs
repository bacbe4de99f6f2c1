//! One rank's state, which all its communicators and plans share.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use itertools::Itertools;
use parking_lot::Mutex;

use super::ledger::{Activity, Channel, Ledger, PlanStatus};
use super::letter::{Letter, Notice};
use super::node::Node;
use super::observer::Observers;
use super::post::{Arrival, Finished, PostOffice, Ticket};
use super::replay::Replay;
use super::seat::Seat;
use super::stall::{Answer, print_whole};
use super::wait::PATIENCE;
use super::{STALL, Transfer};
use crate::error::error;
use crate::transport::{ThreadSupport, Transport};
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
    size: usize,
    settings: Settings,
    /// Set once the job has failed or this rank has left: all that a healthy call has to read.
    stopped: AtomicBool,
    /// The first failure that this rank learnt of, and whether it arose here.
    failure: OnceLock<(Error, bool)>,
    pub(super) closed: AtomicBool,
    pub(super) node: OnceLock<Node>,
    pub(super) observers: OnceLock<Observers>,
    pub(super) replay: Replay,
    pub(super) ids_proposed: AtomicU64,
    /// The teams' collectives that are moving data.
    pub(super) transfers: AtomicUsize,
    pub(super) world: Arc<Seat>,
    /// The other communicators, until every member has left them.
    pub(super) seats: Mutex<Vec<Arc<Seat>>>,
    pub(super) post: Mutex<PostOffice>,
    pub(super) ledger: Mutex<Ledger>,
    /// Transfers that nobody waits for.
    pub(super) orphans: Mutex<Vec<Transfer>>,
    stragglers: Mutex<Vec<Box<dyn Straggler>>>,
    interrupt_checked: Mutex<Instant>,
}

impl Runtime {
    pub(super) fn new(transport: Box<dyn Transport>, world: Arc<Seat>, settings: Settings) -> Self {
        Self {
            rank: transport.rank(),
            size: transport.size(),
            post: Mutex::new(PostOffice::new(transport.rank())),
            transport,
            settings,
            stopped: AtomicBool::new(false),
            failure: OnceLock::new(),
            closed: AtomicBool::new(false),
            node: OnceLock::new(),
            replay: Replay::default(),
            ids_proposed: AtomicU64::new(0),
            observers: OnceLock::new(),
            transfers: AtomicUsize::new(0),
            world,
            seats: Mutex::default(),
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

    /// This rank's number in the job.
    #[inline]
    pub(crate) fn rank(&self) -> usize {
        self.rank
    }

    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.size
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
        count * self.size as u64 + self.rank as u64
    }

    /// Enters a plan in the ledger, and gives the tag that it receives on.
    pub(crate) fn register_plan(&self, id: u64) -> Result<(Arc<PlanStatus>, u32)> {
        // Frees what dropped plans have left, even if no wait is ever long enough to poll.
        self.poll();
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
        // A failure that has already reached us is the cause. Nothing more can be done about a
        // transport that fails here.
        let mut post = self.post.lock();
        if !self.closed.load(Ordering::Acquire) {
            while self.take_in(&mut post, true) == Ok(true) {}
            self.record_failure(&mut post, error.clone(), true);
        }
        error
    }

    /// Keeps the first failure, and passes it on. It spreads in a logarithmic number of steps, so
    /// that a job whose ranks all fail at once is not flooded.
    fn record_failure(&self, post: &mut PostOffice, error: Error, arose_here: bool) {
        if self.failure.set((error, arose_here)).is_ok() {
            self.stop();
            post.discarding = true;
            let steps = (0..usize::BITS).map(|bit| 1 << bit).take_while(|&step| step < self.size);
            let ranks = steps.flat_map(|step| [step, self.size - step]).unique();
            ranks.for_each(|step| self.report_failure(post, (self.rank + step) % self.size));
        }
    }

    fn report_failure(&self, post: &mut PostOffice, to: usize) {
        if let Some(error) = self.failure() {
            // If even this cannot be sent, the failed rank aborts the job in the end.
            let _ = post.notify(self.transport(), to, Notice::Failure, &error.to_bytes());
        }
    }

    /// Ends every process, because lent memory cannot be got back.
    pub(crate) fn abort(&self, reason: &dyn std::fmt::Display) -> ! {
        print_whole(format!("ndhalo: rank {} is aborting the job: {reason}", self.rank));
        self.transport.abort()
    }

    /// Ranks that are outside the library cannot hear of our failure, and might never come back.
    /// Threads cannot be ended without their process, so they are only told.
    pub(super) fn give_up_on_others(&self, error: &Error) {
        let reason = format!("{error} (other ranks have not stopped after {PATIENCE:?})");
        if !self.transport.in_process() {
            self.abort(&reason);
        }
        print_whole(format!("ndhalo: {reason}"));
    }

    /// Waits, in a job that has failed, until the transport `has_let_go` of a caller's memory.
    pub(super) fn wait_for_memory(&self, has_let_go: &mut dyn FnMut() -> Result<bool>) {
        let since = Instant::now();
        while !has_let_go().unwrap_or_else(|error| self.abort(&error)) {
            if since.elapsed() > PATIENCE {
                let cause = self.why_stopped();
                self.abort(&format_args!(
                    "{cause} (and the transport still holds this rank's data)"
                ));
            }
            // A peer may be waiting likewise, for us to throw its data away.
            let _ = self.attend_to_post();
            std::thread::yield_now();
        }
    }

    /// Ends an errand that its call has not seen through, and gets back what it has borrowed.
    pub(super) fn reclaim(&self, ticket: Ticket) {
        if !self.post.lock().knows(ticket) {
            return;
        }
        if self.check().is_ok() {
            self.fail(error!(Panicked, "panicked with a message under way"));
        }
        self.wait_for_memory(&mut || {
            let mut post = self.post.lock();
            let has_let_go = match self.closed.load(Ordering::Acquire) {
                true => !post.knows(ticket),
                false => post.has_returned(self.transport(), ticket)?,
            };
            Ok(has_let_go.then(|| post.abandon(ticket)).is_some())
        });
    }

    /// Tells `peer` that we wait for its `count`th call on `channel`.
    pub(crate) fn expect(&self, peer: usize, channel: Channel, count: u64) -> Result<()> {
        self.notify(peer, Notice::Waiting, bytemuck::bytes_of(&[channel.0, count]))
    }

    pub(super) fn notify(&self, to: usize, notice: Notice, contents: &[u8]) -> Result<()> {
        self.at_post(|post| post.notify(self.transport(), to, notice, contents))
    }

    /// Runs `work` on the post office. If it fails, so does the job.
    #[inline]
    pub(super) fn at_post<R>(&self, work: impl FnOnce(&mut PostOffice) -> Result<R>) -> Result<R> {
        let mut post = self.post.lock();
        if self.closed.load(Ordering::Acquire) {
            return Err(self.why_stopped());
        }
        let outcome = work(&mut post);
        drop(post);
        outcome.map_err(|error| self.fail(error))
    }

    /// Takes in the letters that have come, until `look` finds something.
    #[inline]
    pub(super) fn collect_until<R>(
        &self,
        mut look: impl FnMut(&mut PostOffice) -> Result<Option<R>>,
    ) -> Result<Option<R>> {
        self.at_post(|post| {
            loop {
                let found = look(post)?;
                if found.is_some() || !self.take_in(post, false)? {
                    return Ok(found);
                }
            }
        })
    }

    /// Ends an errand if it is complete.
    #[inline]
    pub(super) fn finish_errand(&self, ticket: Ticket) -> Result<Option<Finished>> {
        self.collect_until(|post| post.finish(self.transport(), ticket))
    }

    /// Whether no letter is on its way that needs this rank's polls.
    pub(super) fn is_quiet(&self) -> bool {
        self.at_post(|post| Ok(post.is_quiet(self.transport()))).unwrap_or(true)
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

    /// Calls the program's interrupt hook, if that is due.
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
        self.attend_to_post()?;
        self.world.advance();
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
            if activity != Activity::Left && Arc::strong_count(seat) > 1 {
                seat.advance();
                return true;
            }
            // Such a vote would fall in any era, and a logged team has nothing to free.
            if self.replay.keeper.get().is_some() {
                seat.advance();
                return Arc::strong_count(seat) > 1;
            }
            keep(seat.poll_leave(self.failure().is_some(), false).map(|vote| vote.is_some()))
        });
        outcome?;
        let mut ledger = self.ledger.lock();
        let verdict = ledger.judge(activity);
        let watchers = if activity == Activity::Left {
            std::mem::take(&mut ledger.watchers)
        } else {
            Vec::new()
        };
        drop(ledger);
        watchers.into_iter().try_for_each(|rank| self.notify(rank, Notice::Gone, &[]))?;
        verdict.filter(|_| self.failure().is_none()).map_or(Ok(()), Err)
    }

    fn attend_to_post(&self) -> Result<()> {
        self.at_post(|post| {
            while self.take_in(post, true)? {}
            post.tidy(self.transport())
        })
    }

    /// Takes in the next letter, and tells whether there was one.
    #[inline]
    fn take_in(&self, post: &mut PostOffice, thorough: bool) -> Result<bool> {
        match post.next(self.transport(), thorough)? {
            Arrival::Nothing => return Ok(false),
            Arrival::Letter => {
                post.has_piled_up().inspect(|&bytes| self.report_pile(post, bytes));
            }
            Arrival::Notice(notice, letter) => self.heed(post, notice, &letter),
        }
        Ok(true)
    }

    #[cold]
    fn heed(&self, post: &mut PostOffice, notice: Notice, letter: &Letter<'_>) {
        let (source, contents) = (letter.source(), letter.inline.bytes());
        let mut ledger = self.ledger.lock();
        match notice {
            Notice::Failure => self.record_failure(post, Error::from_bytes(contents), false),
            Notice::Waiting => {
                let [channel, count] = bytemuck::pod_read_unaligned(contents);
                ledger.note_waiting(source, Channel(channel), count);
            }
            Notice::Watching => ledger.watchers.push(source),
            Notice::Gone => drop(ledger.gone.insert(source)),
            Notice::Enquiry => drop(ledger.enquirers.insert(source)),
            Notice::Answer => drop(ledger.answers.insert(source, Answer::from_bytes(contents))),
            Notice::Fatal => ledger.is_silenced = true,
            Notice::Receipt => unreachable!("the post office keeps receipts"),
        }
        // A rank that waits for us hears of a failure from us, whoever else is out of reach.
        if matches!(notice, Notice::Waiting | Notice::Watching) {
            self.report_failure(post, source);
        }
    }
}
