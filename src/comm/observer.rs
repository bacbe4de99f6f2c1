//! The one seam through which every operation can be seen. The profile attaches here.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

pub use super::kind::Kind;
use super::{Communicator, Operation, Runtime};
use crate::Error;
use crate::profile::Profile;

/// Sees what the ranks of a process do, from the start of `main` on.
///
/// ```
/// use std::sync::{Arc, Mutex};
///
/// use ndhalo::observe::{Event, Kind, Observer};
///
/// #[derive(Default)]
/// struct Sends(Mutex<Vec<(usize, usize)>>);
///
/// impl Observer for Sends {
///     fn notice(&self, rank: usize, event: &Event<'_>) {
///         if let Event::Started { operation, .. } = event
///             && operation.kind == Kind::Send
///         {
///             self.0.lock().unwrap().push((rank, operation.bytes));
///         }
///     }
/// }
///
/// let (sends, mut settings) = (Arc::new(Sends::default()), ndhalo::Settings::default());
/// settings.observe_with(sends.clone());
/// settings.run(2, |comm| match comm.rank() {
///     0 => comm.send(&[1.5, 2.5], 1, 0),
///     _ => comm.receive::<f64>(0, 0).map(drop),
/// })?;
/// assert_eq!(*sends.0.lock().unwrap(), [(0, 16)]);
/// # Ok::<(), ndhalo::Error>(())
/// ```
pub trait Observer: Send + Sync {
    /// Called on the thread where `event` happens, which waits for it. `rank`, like every rank in
    /// an event, is a rank of the whole job. It must not call ndhalo, or panic.
    fn notice(&self, rank: usize, event: &Event<'_>);
}

/// An operation, as observers see it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Record {
    /// How many operations this rank had started before it.
    pub index: u64,
    /// What it does.
    pub kind: Kind,
    /// The id of its plan or communicator, which is the same on all their ranks. The job's is zero.
    pub scope: u64,
    /// Its destination, source or root. A receive from any rank has one once it has completed.
    pub peer: Option<usize>,
    /// A program's message has one.
    pub tag: Option<u32>,
    /// What this rank gives when it starts, and what it has got when it completes. A send counts
    /// its values both times.
    pub bytes: usize,
}

/// Something that happens on a rank. An operation starts, and then completes, fails or is cancelled
/// when the program learns of that. One that was dropped in flight may have no end.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// A call that communicates begins. Such calls may nest.
    Entered(Instant),
    /// It returns.
    Left(Instant),
    /// An operation starts.
    Started {
        /// Which.
        operation: Record,
        /// The values that it gives; none for a halo call or a sparse exchange.
        contents: &'a [u8],
    },
    /// An operation has completed.
    Completed {
        /// Which.
        operation: Record,
        /// Its result; none for a halo call or a sparse exchange.
        contents: &'a [u8],
        /// The greatest of the profile's clocks that came with it, or zero.
        clock: u64,
    },
    /// An operation has ended with an error.
    Failed(Record, &'a Error),
    /// A receive was cancelled, or dropped.
    Cancelled(Record),
    /// What a halo call that is completing has exchanged with one peer.
    Traded {
        /// The plan's id.
        plan: u64,
        /// The other rank.
        peer: usize,
        /// The bytes to it.
        sent: usize,
        /// The bytes from it.
        received: usize,
    },
    /// How a halo call, or one half of it, has spent its time.
    Spent {
        /// The plan's id.
        plan: u64,
        /// On packing and sending.
        pack: Duration,
        /// On waiting for peers.
        wait: Duration,
        /// On unpacking, and on all copying of a message that is streamed or lent.
        unpack: Duration,
    },
    /// A [named region](Communicator::region) begins.
    RegionEntered(&'a str),
    /// It ends.
    RegionLeft(&'a str),
}

/// Those who watch one rank.
pub(crate) struct Observers {
    rank: usize,
    pub(super) profile: Option<Profile>,
    others: Vec<Arc<dyn Observer>>,
    operations: AtomicU64,
}

impl Observers {
    pub(crate) fn notice(&self, event: Event<'_>) {
        self.profile.iter().for_each(|profile| profile.notice(self.rank, &event));
        self.others.iter().for_each(|observer| observer.notice(self.rank, &event));
    }

    /// The index of an operation that starts now, and the clock that rides on what it sends.
    pub(crate) fn stamp(&self) -> (u64, u64) {
        let clock = self.profile.as_ref().map_or(0, Profile::clock);
        (self.operations.fetch_add(1, Ordering::Relaxed), clock)
    }
}

/// Counts as time in the library's communication until it is dropped.
pub(crate) struct Visit<'a> {
    observers: &'a Observers,
    /// The latest reading of the time, if it will do for the end.
    pub end: Option<Instant>,
}

impl<'a> Visit<'a> {
    pub(crate) fn begin(observers: &'a Observers, now: Instant) -> Self {
        observers.notice(Event::Entered(now));
        Self { observers, end: None }
    }
}

impl Drop for Visit<'_> {
    #[inline(never)]
    fn drop(&mut self) {
        self.observers.notice(Event::Left(self.end.unwrap_or_else(Instant::now)));
    }
}

impl Runtime {
    #[inline(always)]
    pub(crate) fn observers(&self) -> Option<&Observers> {
        self.observers.get()
    }

    /// Marks a call that communicates.
    #[inline(always)]
    pub(crate) fn visit(&self) -> Option<Visit<'_>> {
        self.observers().map(|observers| Visit::begin(observers, Instant::now()))
    }
}

/// A stretch of a program that the profile knows by name. It ends when this is dropped.
#[must_use = "the region ends when this is dropped"]
#[derive(Debug)]
pub struct NamedRegion(Option<(Communicator, String)>);

impl Drop for NamedRegion {
    fn drop(&mut self) {
        if let Some((comm, name)) = &self.0 {
            comm.runtime()
                .observers()
                .inspect(|observers| observers.notice(Event::RegionLeft(name)));
        }
    }
}

impl Communicator {
    /// Names what this rank does until the result is dropped, for the profile and other observers.
    /// Time counts for the innermost region. With no observer it does nothing.
    #[inline]
    pub fn region(&self, name: &str) -> NamedRegion {
        NamedRegion(self.runtime().observers().map(|observers| {
            observers.notice(Event::RegionEntered(name));
            (self.clone(), name.into())
        }))
    }

    /// Lets the observers of the settings watch from now on. Collective over the whole job.
    pub(super) fn attach_observers(&self) -> crate::Result<()> {
        let others: Vec<_> =
            self.runtime().settings().observers.iter().map(|hook| hook.0.clone()).collect();
        let profile = Profile::begin(self)?;
        if profile.is_some() || !others.is_empty() {
            let (rank, operations) = (self.rank(), AtomicU64::new(0));
            self.runtime().observers.get_or_init(|| Observers {
                rank,
                profile,
                others,
                operations,
            });
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn note_start(&self, operation: &mut Operation<'_>) {
        if let Some(observers) = self.runtime().observers() {
            self.tell_start(observers, operation);
        }
    }

    #[inline(always)]
    pub(super) fn note_end(&self, operation: &Operation<'_>, error: Option<&Error>) {
        if let Some(observers) = self.runtime().observers() {
            self.tell_end(observers, operation, error);
        }
    }

    pub(super) fn note_cancelled(&self, operation: &Operation<'_>) {
        if let Some(observers) = self.runtime().observers() {
            observers.notice(Event::Cancelled(self.record(operation, &[])));
        }
    }

    #[cold]
    fn tell_start(&self, observers: &Observers, operation: &mut Operation<'_>) {
        (operation.index, operation.clock) = observers.stamp();
        let contents = if operation.kind == Kind::Receive { &[] } else { operation.values.bytes() };
        observers.notice(Event::Started { operation: self.record(operation, contents), contents });
    }

    #[cold]
    fn tell_end(&self, observers: &Observers, operation: &Operation<'_>, error: Option<&Error>) {
        let (contents, clock) = (operation.result().bytes(), operation.clock);
        observers.notice(match error {
            Some(error) => Event::Failed(self.record(operation, &[]), error),
            None => {
                Event::Completed { operation: self.record(operation, contents), contents, clock }
            }
        });
    }

    fn record(&self, operation: &Operation<'_>, contents: &[u8]) -> Record {
        let peer = operation.peer.or(operation.status.map(|status| status.source));
        let tag =
            operation.label.map_or(operation.status.map(|status| status.tag), |label| label.tag());
        Record {
            index: operation.index,
            kind: operation.kind,
            scope: self.0.context,
            peer: peer.filter(|&peer| peer < self.size()).map(|peer| self.job_rank(peer)),
            tag,
            bytes: contents.len() + operation.bytes_elsewhere,
        }
    }
}
