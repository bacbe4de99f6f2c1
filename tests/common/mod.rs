//! Runs one test body on threads and, with the feature `mpi`, under an MPI launcher.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `MPIRUN` | The launcher; `mpirun` by default |
//! | `OTHER_MPIRUN` | The launcher of an MPI that this build does not use |
//! | `NDHALO_TEST_MAX_MPI_RANKS` | Larger MPI jobs are left out, and reported |
//! | `NDHALO_TEST_FULL` | `1` for the long counts |

// Each test binary and set of features uses only a part of it.
#![allow(dead_code, unused_imports)]

mod errors;
pub mod launch;
pub mod mutate;
pub mod ring;
pub mod segments;
pub mod variant;
mod watchdog;

use std::io::Write;
use std::time::Duration;

use ndhalo::{Communicator, Result, Settings};

pub use self::errors::assert_error;
use self::launch::Launch;
use self::variant::{ROUTES, Variant};
use self::watchdog::with_time_limit;

const LEFT_OUT: &str = "left out of";

/// The rank counts of the property tests.
pub const RANK_COUNTS: &[usize] = &[1, 2, 3, 4, 7];

/// Runs `body` on `ranks` ranks of each transport, with and without shared memory.
pub fn on_ranks(ranks: usize, body: impl Fn(&Communicator) -> Result<()> + Sync) {
    on_rank_counts(&[ranks], ROUTES, body);
}

/// Runs `body` on each transport, rank count and variant. All counts share one MPI launch. The short
/// form gives each count only some of the variants, and under MPI each variant only one count.
pub fn on_rank_counts(
    counts: &[usize],
    variants: &[Variant],
    body: impl Fn(&Communicator) -> Result<()> + Sync,
) {
    for (ranks, variant) in pairings(counts, variants, counts.len().max(variants.len())) {
        on_threads(ranks, &[variant], |job| job.succeeds(&body));
    }
    let counts: Vec<usize> = counts.iter().copied().filter(|&ranks| mpi_can_run(ranks)).collect();
    // Processes are slow to start, and to share cores.
    let few = counts.iter().copied().filter(|ranks| (2..=4).contains(ranks));
    let few: Vec<usize> = few.collect();
    let counts = if few.is_empty() || count(0, 1) == 1 { counts } else { few };
    let pairings = pairings(&counts, variants, variants.len());
    let Some(most) = pairings.iter().map(|&(ranks, _)| ranks).max() else { return };
    under_mpi(most, variants, |job| {
        job.succeeds(|world| {
            let mut ours = pairings.iter().filter(|(_, variant)| variant.name == job.variant);
            ours.try_for_each(|&(ranks, _)| on_part_of(world, ranks, &body))
        })
    });
}

/// All pairs, or in the short form so `many`, which take the counts and the variants in turn.
fn pairings(counts: &[usize], variants: &[Variant], many: usize) -> Vec<(usize, Variant)> {
    if count(0, 1) == 1 {
        return itertools::iproduct!(counts.iter().copied(), variants.iter().copied()).collect();
    }
    let pairs = counts.iter().rev().cycle().zip(variants.iter().cycle());
    pairs.map(|(&ranks, &variant)| (ranks, variant)).take(many).collect()
}

/// Calls `test` for each transport and variant, for tests that look at how a job ends. Under MPI
/// every process calls it, all in one launch.
pub fn for_each_job(ranks: usize, variants: &[Variant], test: impl Fn(&Job)) {
    on_threads(ranks, variants, &test);
    if mpi_can_run(ranks) {
        under_mpi(ranks, variants, &test);
    }
}

/// [`for_each_job`] for tests that measure or change a whole process.
pub fn for_each_isolated_job(ranks: usize, variants: &[Variant], test: impl Fn(&Job)) {
    Launch::alone().succeeds(|| each_variant(ranks, variants, &test));
    if mpi_can_run(ranks) {
        under_mpi(ranks, variants, &test);
    }
}

/// A rank count and settings, on which closures can be run any number of times.
pub struct Job {
    pub ranks: usize,
    pub settings: Settings,
    variant: &'static str,
}

impl Job {
    /// The same job, with other settings.
    pub fn with(&self, change: impl FnOnce(&mut Settings)) -> Self {
        let mut settings = self.settings.clone();
        change(&mut settings);
        Self { settings, ..*self }
    }

    pub fn run<R: Send>(&self, body: impl Fn(&Communicator) -> Result<R> + Sync) -> Result<Vec<R>> {
        with_time_limit(|| self.settings.run(self.ranks, body))
    }

    #[track_caller]
    pub fn succeeds(&self, body: impl Fn(&Communicator) -> Result<()> + Sync) {
        if let Err(error) = self.run(body) {
            panic!("{self}: {error}");
        }
    }
}

impl std::fmt::Display for Job {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let transport = if ndhalo::launched_by_mpi() { "MPI processes" } else { "threads" };
        write!(f, "{} {transport}, {}", self.ranks, self.variant)
    }
}

/// `short`, or `full` if the long counts are asked for.
pub fn count(short: usize, full: usize) -> usize {
    if std::env::var("NDHALO_TEST_FULL").is_ok_and(|value| value == "1") { full } else { short }
}

/// A random delay, which is mostly none.
pub fn dawdle(rng: &mut fastrand::Rng) {
    match rng.usize(..256) {
        0 => std::thread::sleep(Duration::from_micros(rng.u64(..300))),
        1..16 => std::thread::yield_now(),
        16..64 => (0..rng.usize(..200)).for_each(|_| std::hint::spin_loop()),
        _ => {}
    }
}

/// Reports what a test does not cover in this run.
pub fn left_out(what: impl std::fmt::Display) {
    if !launch::is_replaying() {
        report(&format!("{LEFT_OUT} {}: {what}", test_name()));
    }
}

/// `eprintln!` would be captured, and shown only on failure.
fn report(line: &str) {
    std::io::stderr().write_all(format!("{line}\n").as_bytes()).expect("stderr is open");
}

/// Whether this build has MPI, and may launch so many ranks.
pub fn mpi_can_run(ranks: usize) -> bool {
    if !cfg!(feature = "mpi") {
        return false;
    }
    let most = std::env::var("NDHALO_TEST_MAX_MPI_RANKS")
        .map_or(usize::MAX, |most| most.parse().expect("NDHALO_TEST_MAX_MPI_RANKS is a number"));
    if ranks > most {
        left_out(format_args!("{ranks} MPI ranks, as NDHALO_TEST_MAX_MPI_RANKS is {most}"));
    }
    ranks <= most
}

fn test_name() -> String {
    std::thread::current().name().expect("a test's thread has its name").to_owned()
}

pub fn on_threads(ranks: usize, variants: &[Variant], test: impl Fn(&Job)) {
    if !launch::is_replaying() {
        let _turn = launch::take_turn();
        each_variant(ranks, variants, test);
    }
}

fn under_mpi(ranks: usize, variants: &[Variant], test: impl Fn(&Job)) {
    Launch::mpi(ranks).succeeds(|| {
        assert!(ndhalo::launched_by_mpi(), "the launcher went unnoticed");
        each_variant(ranks, variants, test);
    });
}

fn each_variant(ranks: usize, variants: &[Variant], test: impl Fn(&Job)) {
    for variant in variants {
        test(&Job { ranks, settings: variant.settings(), variant: variant.name });
    }
}

/// The part is in reverse order, so that confusing its ranks with the job's shows.
fn on_part_of(
    world: &Communicator,
    ranks: usize,
    body: impl Fn(&Communicator) -> Result<()>,
) -> Result<()> {
    if ranks == world.size() {
        return body(world);
    }
    let takes_part = world.rank() < ranks;
    let part = world.split(takes_part.into(), -(world.rank() as i64))?;
    if takes_part { body(&part) } else { Ok(()) }
}

/// Runs a job that the test starts itself, alone and within the time limit.
pub fn within_turn<R>(job: impl FnOnce() -> R) -> R {
    let _turn = launch::take_turn();
    with_time_limit(job)
}
