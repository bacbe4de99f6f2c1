//! The communicator, against results that each rank works out alone.

mod bad_input;
mod batches;
mod collectives;
mod helpers;
mod huge;
mod messages;
mod observer;
mod profile;
mod requests;
mod sparse;
mod stalls;

use std::sync::LazyLock;

use fastrand::Rng;
use ndhalo::{Communicator, Result};

use crate::common::launch::Launch;
use crate::common::variant::ROUTES;
use crate::common::{mpi_can_run, on_rank_counts};

/// Nothing; both sides of the values of eight bytes that fit a vote, and a letter; and more than fit
/// a queue in shared memory.
const LENS: [usize; 9] = [0, 1, 2, 15, 16, 17, 2_048, 2_049, 20_000];

/// A part of a test. Parts share their launch, which takes longer than they do.
type Check = fn(&Communicator) -> Result<()>;

/// Runs the `checks` on 1, 2, 3 and 7 ranks, with and without shared memory.
fn on_every_count(checks: &[Check]) {
    on_rank_counts(&[1, 2, 3, 7], ROUTES, |comm| one_by_one(comm, checks));
}

/// No check sees the next one's messages.
fn one_by_one(comm: &Communicator, checks: &[Check]) -> Result<()> {
    checks.iter().try_for_each(|check| check(comm).and_then(|()| comm.barrier()))
}

/// Programs of their own, for three ranks.
fn on_threads_and_mpi() -> impl Iterator<Item = Launch> {
    [Launch::alone()].into_iter().chain(mpi_can_run(3).then(|| Launch::mpi(3)))
}

/// Random values. They are drawn once, since tests are not optimised.
fn values_of(seed: usize, len: usize) -> Vec<u64> {
    static DRAWN: LazyLock<Vec<u64>> = LazyLock::new(|| {
        let mut rng = Rng::with_seed(0);
        (0..150_000).map(|_| rng.u64(..)).collect()
    });
    DRAWN[seed * 3..][..len].to_vec()
}

/// Composes the maps `x -> ax + b` that the halves stand for: associative, but not commutative.
fn compose(first: u64, second: u64) -> u64 {
    let (a, b) = ((first >> 32) as u32 | 1, first as u32);
    let (c, d) = ((second >> 32) as u32 | 1, second as u32);
    u64::from(a.wrapping_mul(c)) << 32 | u64::from(b.wrapping_mul(c).wrapping_add(d))
}

/// Composes equally long lists in order, element by element.
fn composed(lists: impl IntoIterator<Item = impl AsRef<[u64]>>) -> Vec<u64> {
    let lists = lists.into_iter().map(|list| list.as_ref().to_vec());
    let each =
        |all: Vec<u64>, next| std::iter::zip(all, next).map(|(a, b)| compose(a, b)).collect();
    lists.reduce(each).unwrap_or_default()
}

/// The next rank on a ring, and the one before.
fn neighbours(comm: &Communicator) -> (usize, usize) {
    ((comm.rank() + 1) % comm.size(), (comm.rank() + comm.size() - 1) % comm.size())
}

fn sleep(milliseconds: u64) {
    std::thread::sleep(std::time::Duration::from_millis(milliseconds));
}

/// The time by a clock that all processes share.
fn now() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64
}
