//! Seeded inputs, which every rank draws alike.

use fastrand::Rng;
use itertools::Itertools;
use ndhalo::{Communicator, Result};

use crate::common::variant::ROUTES;
use crate::common::{count, on_rank_counts};

/// Runs `case` on 1 to 7 ranks with `cases` seeds each, or many more for the long counts.
pub fn for_each_case(cases: usize, case: &(dyn Fn(&Communicator, &mut Rng) -> Result<()> + Sync)) {
    on_rank_counts(&[1, 2, 3, 4, 5, 6, 7], ROUTES, |comm| {
        (0..count(cases.div_ceil(3), 40 * cases)).try_for_each(|number| {
            let seed = (8 * number + comm.size()) as u64;
            let report = scopeguard::guard((), |()| eprintln!("{comm:?} fails on seed {seed}"));
            case(comm, &mut Rng::with_seed(seed))?;
            scopeguard::ScopeGuard::into_inner(report);
            Ok(())
        })
    });
}

/// Distinct ids in any order: dense, sparse, clustered, strided, or at the ends of the range.
pub fn ids(rng: &mut Rng, len: usize) -> Vec<u64> {
    let style = rng.u8(..5);
    let id = |n: u64| match style {
        0 => n,
        1 => rng.u64(..),
        2 => (n % 3) << 61 | (n / 3),
        3 => n << 48,
        _ => [n / 4, u64::MAX - n / 4, (1 << 63) + n / 4, (1 << 63) - 1 - n / 4][n as usize % 4],
    };
    let mut ids = (0..).map(id).unique().take(len).collect_vec();
    rng.shuffle(&mut ids);
    ids
}

/// A rank for each entry, scattered or in blocks. Often some ranks get none.
pub fn owners(rng: &mut Rng, comm: &Communicator, len: usize) -> Vec<usize> {
    let mut ranks = (0..comm.size()).collect_vec();
    rng.shuffle(&mut ranks);
    if rng.bool() {
        ranks.truncate(rng.usize(1..=comm.size()));
    }
    let mut owners = (0..len).map(|_| ranks[rng.usize(..ranks.len())]).collect_vec();
    if rng.bool() {
        owners.sort_unstable();
    }
    owners
}

/// The `items` whose owner is `rank`.
pub fn share<T: Clone>(items: &[T], owners: &[usize], rank: usize) -> Vec<T> {
    owners.iter().positions(|&owner| owner == rank).map(|item| items[item].clone()).collect()
}

/// For each of `lists` lists, up to `most` of the `items`, with repeats.
pub fn picks<T: Copy>(rng: &mut Rng, items: &[T], lists: usize, most: usize) -> Vec<Vec<T>> {
    let list = |_| (0..rng.usize(..=most)).filter_map(|_| rng.choice(items).copied()).collect();
    (0..lists).map(list).collect()
}
