//! Ranks that make different calls on one plan get an error, never each other's bytes.

use bytemuck::cast_slice_mut;
use ndhalo::ErrorKind::{InvalidArgument, Mismatch};
use ndhalo::{Entries, Result, SpanHalo, UnstructuredHalo, ops};

use crate::common::ring::Ring;
use crate::common::variant::{ALL, ROUTES};
use crate::common::{assert_error, for_each_job};

type Call = fn(&mut SpanHalo, &mut [u64]) -> Result<()>;

const EXCHANGE: Call = |halo, values| halo.exchange(values);

/// Ranks 0 and 1 make the two `calls`, while rank 2 waits for them elsewhere.
fn assert_mismatch(calls: [Call; 2], phrases: &[&str]) {
    let phrases = [phrases, &["rank 0", "rank 1", "make the same call on every rank"]].concat();
    for_each_job(3, ALL, |job| {
        // After five calls a plan goes from streams to direct copies.
        for (width, good_calls) in [(1, 0), (600, 0), (600, 5)] {
            let outcomes = job.run(|comm| {
                let mut ring = Ring::new(&comm.split(comm.rank() / 2, 0)?, width)?;
                let mut values = ring.field(0);
                // The job must not fail while rank 2 is still building its plan.
                if comm.rank() == 0 {
                    comm.receive::<u8>(2, 0)?;
                }
                let outcome = match calls.get(comm.rank()) {
                    Some(call) => (0..good_calls)
                        .try_for_each(|round| ring.check_round(round))
                        .and_then(|()| call(&mut ring.halo, &mut values)),
                    None => comm.send(&[0u8], 0, 0).and_then(|()| comm.barrier()),
                };
                Ok((outcome, values == ring.field(0)))
            });
            for (outcome, is_unchanged) in outcomes.unwrap() {
                assert_error(outcome, Mismatch, &phrases);
                assert!(is_unchanged, "{job}: a mismatched message was written");
            }
        }
    });
}

#[test]
fn element_types_of_one_size() {
    let floats: Call = |halo, values| halo.exchange(cast_slice_mut::<_, f64>(values));
    assert_mismatch([EXCHANGE, floats], &["`values`", "element type"]);
}

#[test]
fn element_types_of_different_sizes() {
    let bytes: Call = |halo, values| {
        let len = values.len();
        halo.exchange(&mut cast_slice_mut::<_, u8>(values)[..len])
    };
    assert_mismatch([bytes, EXCHANGE], &["`values`", "element type"]);
}

#[test]
fn the_same_bytes_as_another_number_of_values() {
    let halves: Call = |halo, values| {
        let entries = &mut Entries::new(cast_slice_mut::<_, u32>(values), 2);
        halo.exchange_begin(entries).and_then(|()| halo.exchange_finalize(entries))
    };
    assert_mismatch([EXCHANGE, halves], &["`values`", "values an entry"]);
}

#[test]
fn an_exchange_against_a_reduce() {
    let reduce: Call = |halo, values| halo.reduce(values, ops::Plus);
    assert_mismatch([EXCHANGE, reduce], &["`exchange`", "`reduce`"]);
}

#[test]
fn different_ops() {
    let calls: [Call; 2] = [
        |halo, values| halo.reduce(values, ops::Plus),
        |halo, values| halo.reduce(values, ops::Max),
    ];
    assert_mismatch(calls, &["`op`", "Plus", "Max"]);
}

#[test]
fn a_one_way_sender_hears_of_the_mismatch_too() {
    for_each_job(2, ROUTES, |job| {
        let outcomes = job.run(|comm| {
            let (owned, ghosts) = ((1, [0]), (0, [0]));
            let is_sender = comm.rank() == 0;
            let (owned, ghosts) = (is_sender.then_some(owned), (!is_sender).then_some(ghosts));
            let mut halo = UnstructuredHalo::new(comm, 1, owned, ghosts)?;
            Ok(if is_sender { halo.exchange(&mut [1u32]) } else { halo.exchange(&mut [1f32]) })
        });
        for outcome in outcomes.unwrap() {
            assert_error(outcome, Mismatch, &["`values`", "element type"]);
        }
    });
}

#[test]
fn a_refused_call_ends_the_neighbours_wait_with_its_reason() {
    for_each_job(2, ROUTES, |job| {
        let outcomes = job.run(|comm| {
            let mut ring = Ring::new(comm, 2)?;
            let outcome = ring.halo.exchange(&mut ring.field(0)[comm.rank()..]);
            Ok([outcome, comm.barrier()])
        });
        for outcome in outcomes.unwrap().into_iter().flatten() {
            assert_error(outcome, InvalidArgument, &["rank 1:", "`values`", "length 8"]);
        }
    });
}
