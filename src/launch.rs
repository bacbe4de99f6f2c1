//! Starting the ranks, and collecting how they ended.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;

use crate::error::error;
use crate::transport::{Launch, Team, Transport, thread_job};
use crate::{Communicator, Error, Result, Settings};

/// Runs `main` on `ranks` threads or, under an MPI launcher, once on each process of the MPI
/// world, whatever `ranks` is. Returns the results of this process's ranks, in rank order.
///
/// If any rank panics or returns an error, the others' waits end and every process gets an
/// error. `main` runs inside the rank's Rayon pool, so its parallel iterators use the rank's own
/// cores.
///
/// ```
/// let sums = ndhalo::run(3, |comm| comm.all_reduce(comm.rank(), ndhalo::ops::Plus))?;
/// assert_eq!(sums, [3, 3, 3]);
/// # Ok::<(), ndhalo::Error>(())
/// ```
pub fn run<R: Send>(
    ranks: usize,
    main: impl Fn(&Communicator) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    Settings::from_env()?.run(ranks, main)
}

/// Whether [`run`] would use the MPI world.
pub fn launched_by_mpi() -> bool {
    cfg!(feature = "mpi") && Launch::detect().is_some()
}

/// The name and version of the MPI that this build uses, if it has one.
pub fn mpi_version() -> Option<String> {
    #[cfg(feature = "mpi")]
    return Some(crate::transport::mpi::lifecycle::version());
    #[cfg(not(feature = "mpi"))]
    None
}

impl Settings {
    /// [`run`] with these settings.
    pub fn run<R: Send>(
        &self,
        ranks: usize,
        main: impl Fn(&Communicator) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        let endings = launch(ranks, &|transport, team| self.run_rank(transport, team, &main))?;
        let first_hand = endings.iter().filter(|ending| ending.first_hand);
        if let Some(cause) = first_hand.filter_map(|ending| ending.result.as_ref().err()).next() {
            return Err(cause.clone());
        }
        let (results, jobs): (Vec<_>, Vec<_>) =
            endings.into_iter().map(|e| (e.result, e.job)).unzip();
        let results = results.into_iter().collect::<Result<_>>()?;
        jobs.into_iter().collect::<Result<()>>().map(|()| results)
    }

    fn run_rank<R: Send>(
        &self,
        transport: Box<dyn Transport>,
        team: Box<dyn Team>,
        main: Main<'_, R>,
    ) -> Ending<R> {
        let comm = Communicator::unsettled(transport, team, self.clone());
        let result = comm.settle().and_then(|()| guarded(&comm, || main(&comm)));
        let result = result.map_err(|error| error.on_rank(comm.rank()));
        let job = comm.close_with(result.as_ref().err());
        Ending { result, job, first_hand: comm.failed_here() }
    }
}

/// What each process or thread does with its ends of the job.
type Work<'a, R> = &'a (dyn Fn(Box<dyn Transport>, Box<dyn Team>) -> R + Sync);

/// Does `work` on so many `threads` or, under an MPI launcher, on this process.
pub(crate) fn launch<R: Send>(threads: usize, work: Work<'_, R>) -> Result<Vec<R>> {
    match Launch::detect() {
        #[cfg(feature = "mpi")]
        Some(launch) => {
            let world = crate::transport::mpi::lifecycle::World::join(&launch)?;
            // SAFETY: the world is live while MPI runs, which `join` has checked.
            let (transport, team) = unsafe { crate::transport::mpi::connect(world.raw()) }?;
            Ok(vec![work(transport, team)])
        }
        #[cfg(not(feature = "mpi"))]
        Some(Launch { variable, processes: processes @ 2.. }) => Err(error!(
            Launch,
            "a launcher started {processes} processes ({variable}), but this build has no \
             MPI; build with the cargo feature `mpi`, or start one process, which uses threads"
        )),
        _ => launch_threads(threads, work),
    }
}

fn launch_threads<R: Send>(count: usize, work: Work<'_, R>) -> Result<Vec<R>> {
    let ends = thread_job(count)?;
    // No rank starts until all exist, or they would wait for one that the system refused.
    let all_exist = OnceLock::<bool>::new();
    std::thread::scope(|scope| {
        let spawn = |(transport, team)| {
            let rank = || all_exist.wait().then(|| work(transport, team));
            std::thread::Builder::new().spawn_scoped(scope, rank)
        };
        let threads: std::io::Result<Vec<_>> = ends.into_iter().map(spawn).collect();
        all_exist.get_or_init(|| threads.is_ok());
        let threads =
            threads.map_err(|cause| error!(System, "cannot start {count} threads: {cause}"))?;
        let join = |thread: std::thread::ScopedJoinHandle<'_, _>| {
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        };
        Ok(threads.into_iter().filter_map(join).collect())
    })
}

/// Runs a rank's `main` in its pool, where a panic becomes an error.
pub(crate) fn guarded<R: Send>(
    comm: &Communicator,
    main: impl FnOnce() -> Result<R> + Send,
) -> Result<R> {
    let outcome = comm.runtime().in_pool(|| catch_unwind(AssertUnwindSafe(main)));
    outcome.unwrap_or_else(|panic| Err(Error::from_panic(&*panic)))
}

type Main<'a, R> = &'a (dyn Fn(&Communicator) -> Result<R> + Sync);

struct Ending<R> {
    result: Result<R>,
    /// An error if another rank's closure failed.
    job: Result<()>,
    /// Whether the job's failure began on this rank, rather than reaching it from another.
    first_hand: bool,
}
