//! Surviving the loss of a rank: a time loop with checkpoints, an operation log and spare ranks.
//!
//! ```
//! use ndhalo::ndarray::Ix1;
//! use ndhalo::recovery::{Recovery, State};
//! use ndhalo::{DistributedArray, HaloBounds, ops};
//!
//! let recovery = Recovery::new().spares(1).kill_when(|at| at.process == 2 && at.step == 7);
//! let sums = recovery.run(3, |comm, time| {
//!     let mut u = DistributedArray::<u64, Ix1>::zeros(comm, 6, HaloBounds::periodic(1))?;
//!     while let Some(step) = time.next(10, || State::new().field("u", &mut u))? {
//!         u.exchange()?;
//!         let left = u.local()[0];
//!         u.owned_mut().fill(left + step as u64);
//!     }
//!     comm.all_reduce(u.owned().sum(), ops::Plus)
//! })?;
//! assert_eq!(sums, [6 * 45; 3]);
//! # Ok::<(), ndhalo::Error>(())
//! ```

mod disk;
mod event;
mod log;
mod member;
mod relay;
mod schedule;
mod state;
mod time_loop;
mod words;

use std::path::PathBuf;
use std::sync::Arc;

use itertools::Itertools;

pub use self::event::{Event, Moment, Stage};
pub use self::log::{Entry, Log};
pub use self::state::{Form, Piece, State};
pub use self::time_loop::Loop;
use crate::error::ensure;
use crate::launch::{guarded, launch};
use crate::settings::Hook;
use crate::transport::{Team, Transport};
use crate::{Communicator, Result, Settings, signature};

/// The `main` of a process, less its result.
type Main<'a> = &'a mut dyn FnMut(&Communicator, Loop) -> Result<()>;

/// How a job protects itself. With no spares and no folder, it does not.
#[derive(Clone, Debug)]
#[must_use]
pub struct Recovery {
    spares: usize,
    folder: Option<PathBuf>,
    every: Option<usize>,
    disk_every: Option<usize>,
    log_limit: usize,
    settings: Option<Settings>,
    reporter: Option<Hook<Reporter>>,
    killer: Option<Hook<Killer>>,
}

type Reporter = dyn Fn(&Event) + Send + Sync;
type Killer = dyn Fn(&Moment) -> bool + Send + Sync;

impl Default for Recovery {
    fn default() -> Self {
        Self::new()
    }
}

impl Recovery {
    /// The defaults.
    pub fn new() -> Self {
        let (folder, every, disk_every, settings, reporter, killer) = Default::default();
        let log_limit = 256 << 20;
        Self { spares: 0, folder, every, disk_every, log_limit, settings, reporter, killer }
    }

    /// So many ranks can be lost. Under MPI the spares are the launcher's last processes, and it must
    /// have ULFM; otherwise they are further threads.
    pub fn spares(self, spares: usize) -> Self {
        Self { spares, ..self }
    }

    /// Writes checkpoints into this folder, which all ranks share, and starts from its last good one.
    pub fn folder(self, folder: impl Into<PathBuf>) -> Self {
        Self { folder: Some(folder.into()), ..self }
    }

    /// The steps between checkpoints. By default there are 500 in memory, and 5000 on disk.
    pub fn every(self, steps: usize) -> Self {
        Self { every: Some(steps), ..self }
    }

    /// The steps between checkpoints on disk, if they differ from [`every`](Self::every).
    pub fn disk_every(self, steps: usize) -> Self {
        Self { disk_every: Some(steps), ..self }
    }

    /// The most bytes that a rank logs between checkpoints, and in its set-up; 256 MiB by default. A
    /// log that comes near it forces an early checkpoint.
    pub fn log_limit(self, bytes: usize) -> Self {
        Self { log_limit: bytes, ..self }
    }

    /// The ranks' settings, in place of [`Settings::from_env`].
    pub fn settings(self, settings: Settings) -> Self {
        Self { settings: Some(settings), ..self }
    }

    /// Gives every event to `report`, which must not call ndhalo. By default those that are not
    /// [routine](Event::is_routine) go to standard error.
    pub fn report_with(self, report: impl Fn(&Event) + Send + Sync + 'static) -> Self {
        Self { reporter: Some(Hook(Arc::new(report))), ..self }
    }

    /// To test a program with spares: a process dies at the first moment for which `is_doomed` says
    /// so. An MPI process gets a `SIGKILL`. A thread falls silent, and its calls fail.
    pub fn kill_when(self, is_doomed: impl Fn(&Moment) -> bool + Send + Sync + 'static) -> Self {
        Self { killer: Some(Hook(Arc::new(is_doomed))), ..self }
    }

    /// [`run`](crate::run) for a `main` that has a [`Loop`]. A spare that takes a rank runs `main`
    /// too, and in a rollback all run it again. An MPI process that ends as a spare has no result.
    pub fn run<R: Send>(
        &self,
        ranks: usize,
        main: impl Fn(&Communicator, &mut Loop) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        self.check()?;
        if self.spares == 0 {
            return self.own_settings()?.run(ranks, |comm| main(comm, &mut self.time_loop(comm)?));
        }
        // No ranks at all are refused as in any run.
        let threads = if ranks == 0 { 0 } else { ranks.saturating_add(self.spares) };
        let endings = launch(threads, &|transport, team| {
            let mut result = None;
            let mut run = |comm: &Communicator, mut time: Loop| {
                guarded(comm, || main(comm, &mut time)).map(|own| result = Some(own))
            };
            // SAFETY: the launch has made all ends together.
            let rank = unsafe { self.serve(transport, team, &mut run) }?;
            Ok(rank.zip(result))
        })?;
        let results: Vec<_> = endings.into_iter().flatten_ok().collect::<Result<_>>()?;
        ensure!(
            results.len() == ranks || crate::launched_by_mpi(),
            RankLost,
            "all threads have been killed, the spares too"
        );
        Ok(results.into_iter().sorted_by_key(|(rank, _)| *rank).map(|(_, own)| own).collect())
    }

    /// A loop that has checkpoints only on disk, for a job that has been started in any way.
    pub fn time_loop(&self, comm: &Communicator) -> Result<Loop> {
        self.check()?;
        ensure!(
            self.spares == 0,
            InvalidArgument,
            "a job that has started cannot be given spares; start it with `Recovery::run`"
        );
        Ok(Loop::new(comm, self, None))
    }

    /// One process's part in a job with spares, on a program's own transport. It calls `main` on this
    /// thread whenever the process has a rank to run, and returns the rank that it has in the end.
    ///
    /// # Safety
    ///
    /// As for [`Communicator::from_transport`].
    pub unsafe fn serve(
        &self,
        transport: Box<dyn Transport>,
        team: Box<dyn Team>,
        main: Main<'_>,
    ) -> Result<Option<usize>> {
        member::serve(self, transport.into(), team, main)
    }

    /// Runs one `rank` again, alone on this thread, from the `logs` that all ranks took at one step.
    /// Its loop goes from their checkpoint to that step. It is an error if it sends anything else
    /// than it did. The options must be those of the run.
    pub fn replay<R: Send>(
        &self,
        logs: &[Log],
        rank: usize,
        main: impl Fn(&Communicator, &mut Loop) -> Result<R> + Sync,
    ) -> Result<R> {
        let mut result = None;
        member::replay(self, logs, rank, &mut |comm, mut time| {
            guarded(comm, || main(comm, &mut time)).map(|own| result = Some(own))
        })?;
        Ok(result.expect("`main` has succeeded"))
    }

    fn check(&self) -> Result<()> {
        for (name, steps) in [("every", self.every), ("disk_every", self.disk_every)] {
            ensure!(steps != Some(0), InvalidArgument, "`{name}` is 0; use at least one step");
        }
        ensure!(
            self.disk_every.is_none() || self.folder.is_some(),
            InvalidArgument,
            "`disk_every` is set, but `folder` is not; name a folder for the checkpoints"
        );
        ensure!(
            self.killer.is_none() || self.spares > 0,
            InvalidArgument,
            "`kill_when` is set, but `spares` is 0; give the job one"
        );
        Ok(())
    }

    /// Of what must be the same on all processes.
    fn digest(&self) -> u64 {
        let Self { spares, every, disk_every, log_limit, .. } = self;
        signature::digest(&(spares, self.folder.is_some(), every, disk_every, log_limit))
    }

    fn own_settings(&self) -> Result<Settings> {
        self.settings.clone().map_or_else(Settings::from_env, Ok)
    }

    fn tell(&self, event: &Event) {
        match &self.reporter {
            Some(report) => report.0(event),
            None if event.is_routine() => {}
            None => crate::comm::print_whole(format!("ndhalo: {event}")),
        }
    }
}
