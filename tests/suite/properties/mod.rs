//! Seeded random halos against a serial oracle, bit for bit, on every route.

mod elements;
mod oracle;
mod pattern;

use std::collections::HashSet;
use std::convert::identity;

use fastrand::Rng;
use ndhalo::{Communicator, Group, HaloBounds, HaloImpl, Result, Route, SpanHalo, ops};
use parking_lot::Mutex;

use self::elements::{OddSized, OverAligned, awkward, chain, complex, inexact, larger, smaller};
use self::oracle::Oracle;
use self::pattern::{Pattern, SEEDS_FOR_ALL_KINDS};
use crate::common::variant::{ALL, Variant};
use crate::common::{RANK_COUNTS, count, on_rank_counts};

/// Calls `check` with random patterns of every kind, and gives the routes that threads took.
fn for_each_pattern(
    counts: &[usize],
    variants: &[Variant],
    check: impl Fn(&Communicator, &Pattern, &mut Oracle) -> Result<()> + Sync,
) -> HashSet<Route> {
    let routes = Mutex::new(HashSet::new());
    on_rank_counts(counts, variants, |comm| {
        (0..count(1, 8) * SEEDS_FOR_ALL_KINDS).try_for_each(|seed| {
            let pattern = Pattern::random(comm.size(), seed);
            let mut oracle = Oracle::new(comm, &pattern, seed);
            check(comm, &pattern, &mut oracle)?;
            routes.lock().extend(oracle.routes);
            Ok(())
        })
    });
    routes.into_inner()
}

/// Each op has its own element type, because a plan tunes each type afresh.
fn check_every_op(oracle: &mut Oracle, halo: &mut HaloImpl<impl Group>) -> Result<()> {
    oracle.check_exchange(halo, identity)?;
    oracle.check_reduce(halo, identity, chain, chain)?;
    oracle.check_reduce(halo, inexact, ops::Plus, |a, b| a + b)?;
    oracle.check_reduce(halo, complex, ops::Multiplies, |a, b| a * b)?;
    oracle.check_reduce(halo, awkward, ops::Max, larger)?;
    oracle.check_reduce(halo, awkward, ops::Min, smaller)?;
    oracle.check_reduce(halo, |bits| bits as u16, ops::Second, |_, b| b)
}

#[test]
fn index_halos_match_the_oracle_for_every_op() {
    let routes = for_each_pattern(RANK_COUNTS, ALL, |comm, pattern, oracle| {
        check_every_op(oracle, &mut pattern.index_halo(comm)?)
    });
    use Route::*;
    let all = [Local, SharedSlot, SharedStream, DirectCopy, Message, MessageInPlace];
    assert_eq!(routes, all.into());
}

#[test]
fn span_halos_match_the_oracle_for_every_op() {
    on_rank_counts(RANK_COUNTS, ALL, |comm| {
        let mut rng = Rng::with_seed(comm.size() as u64);
        for seed in 0..count(4, 32) {
            // From ranks that own nothing and halos that wrap many times, to long distinct runs.
            let (cells, widths) = match seed % 4 {
                0 => (0..comm.size() + 2, 0..12),
                1 => (comm.size()..4 * comm.size(), 0..12),
                2 => (40 * comm.size()..50 * comm.size(), 0..100),
                _ => (1200 * comm.size()..1300 * comm.size(), 500..600),
            };
            let (prev, next) = (rng.usize(widths.clone()), rng.usize(widths));
            let bounds = HaloBounds { prev, next, periodic: rng.usize(..3) > 0 };
            let global_len = rng.usize(cells);
            let pattern = Pattern::span(comm.size(), global_len, bounds);
            let mut halo = SpanHalo::new(comm, global_len, bounds)?;
            check_every_op(&mut Oracle::new(comm, &pattern, seed), &mut halo)?;
        }
        Ok(())
    });
}

#[test]
fn a_users_group_matches_the_oracle() {
    for_each_pattern(RANK_COUNTS, ALL, |comm, pattern, oracle| {
        let [owned, ghosts] = pattern.groups(comm.rank());
        let mut halo = HaloImpl::from_groups(comm, pattern.lens[comm.rank()], &owned, &ghosts)?;
        oracle.check_exchange(&mut halo, identity)?;
        oracle.check_reduce(&mut halo, identity, chain, chain)
    });
}

#[test]
fn structs_of_any_size_and_alignment_match_the_oracle() {
    for_each_pattern(&[1, 2], ALL, |comm, pattern, oracle| {
        let halo = &mut pattern.index_halo(comm)?;
        oracle.check_exchange(halo, |bits| bits as u8)?;
        oracle.check_exchange(halo, complex)?;
        oracle.check_exchange(halo, OddSized::sample)?;
        oracle.check_reduce(halo, OddSized::sample, OddSized::chain, OddSized::chain)?;
        oracle.check_exchange(halo, OverAligned::sample)?;
        oracle.check_reduce(halo, OverAligned::sample, OverAligned::chain, OverAligned::chain)
    });
}

#[test]
fn entries_of_several_values_match_the_oracle() {
    for_each_pattern(&[1, 3], ALL, |comm, pattern, oracle| {
        let halo = &mut pattern.index_halo(comm)?;
        for per_entry in [2, 3, 9] {
            oracle.per_entry = per_entry;
            oracle.check_exchange(halo, awkward)?;
            oracle.check_reduce(halo, identity, chain, chain)?;
        }
        Ok(())
    });
}

#[test]
fn entries_larger_than_a_slot_match_the_oracle() {
    on_rank_counts(&[2], ALL, |comm| {
        let bounds = HaloBounds::periodic(2);
        let (pattern, halo) = (Pattern::span(2, 9, bounds), &mut SpanHalo::new(comm, 9, bounds)?);
        let mut oracle = Oracle::new(comm, &pattern, 0);
        for per_entry in [255, 257, 1000] {
            oracle.per_entry = per_entry;
            oracle.check_exchange(halo, identity)?;
            oracle.check_reduce(halo, identity, chain, chain)?;
        }
        Ok(())
    });
}
