//! Calls in flight outlive their data and their plans, and ranks need not keep in step.

use std::mem::forget;

use ndhalo::{ErrorKind, HaloBounds, ops};

use crate::common::ring::Ring;
use crate::common::variant::{ALL, ROUTES};
use crate::common::{assert_error, for_each_job, on_rank_counts, on_ranks};

/// Ghosts of a few bytes, and more than any MPI sends eagerly.
const WIDTHS: [usize; 2] = [1, 40_000];

#[test]
fn data_may_be_freed_once_a_call_has_begun() {
    on_rank_counts(&[2], ALL, |comm| {
        for width in WIDTHS {
            let mut ring = Ring::new(comm, width)?;
            let mut doomed = ring.field(1);
            ring.halo.exchange_begin(&doomed)?;
            // A late read of the freed memory would find this.
            doomed.fill(0);
            drop(std::hint::black_box(doomed));
            comm.barrier()?;
            let mut values = ring.field(1);
            ring.halo.exchange_finalize(&mut values)?;
            ring.assert_exchanged(&values, 1);
        }
        Ok(())
    });
}

/// Rank 0 begins and gives up its plan, before rank 1 begins or after.
fn assert_peer_finishes_after(give_up: fn(Ring)) {
    on_rank_counts(&[2], ALL, |comm| {
        for (width, peer_is_late) in WIDTHS.into_iter().flat_map(|w| [(w, false), (w, true)]) {
            let mut ring = Ring::new(comm, width)?;
            let mut values = ring.field(1);
            if comm.rank() == 0 {
                ring.halo.exchange_begin(&values)?;
                give_up(ring);
                values.fill(0);
                comm.barrier()?;
                comm.barrier()?;
                assert!(values.iter().all(|&value| value == 0), "a write after the plan had gone");
                continue;
            }
            if peer_is_late {
                comm.barrier()?;
                ring.halo.exchange(&mut values)?;
            } else {
                ring.halo.exchange_begin(&values)?;
                comm.barrier()?;
                ring.halo.exchange_finalize(&mut values)?;
            }
            ring.assert_exchanged(&values, 1);
            comm.barrier()?;
        }
        Ring::new(comm, 1)?.check_round(2)
    });
}

#[test]
fn a_plan_may_be_forgotten_in_flight() {
    assert_peer_finishes_after(forget);
}

#[test]
fn a_plan_may_be_dropped_in_flight() {
    assert_peer_finishes_after(drop);
}

#[test]
fn a_plan_may_be_dropped_in_flight_on_another_thread() {
    assert_peer_finishes_after(|ring| std::thread::spawn(|| drop(ring)).join().unwrap());
}

#[test]
fn a_job_ends_well_with_calls_that_nobody_finalizes() {
    on_rank_counts(&[3], ALL, |comm| {
        for width in WIDTHS {
            let (mut by_all, mut by_one) = (Ring::new(comm, width)?, Ring::new(comm, width)?);
            by_all.halo.exchange_begin(&by_all.field(0))?;
            if comm.rank() == 1 {
                by_one.halo.exchange_begin(&by_one.field(0))?;
            }
        }
        Ring::new(comm, 1)?.check_round(1)
    });
}

#[test]
fn one_rank_does_extra_local_work() {
    on_ranks(3, |comm| {
        let alone = comm.split(comm.rank(), 0)?;
        let mut earlier = Ring::new(comm, 2)?;
        if comm.rank() == 0 {
            (0..3).try_for_each(|round| Ring::new(&alone, 2)?.check_round(round))?;
        }
        earlier.check_round(4)?;
        Ring::new(comm, 2)?.check_round(5)
    });
}

#[test]
fn a_plan_outlives_its_communicator() {
    on_ranks(3, |comm| {
        let mut ring = Ring::new(&comm.split(0, -(comm.rank() as i64))?, 2)?;
        comm.barrier()?;
        ring.check_round(1)
    });
}

#[test]
fn what_outlives_its_job_refuses_calls() {
    for_each_job(2, ROUTES, |job| {
        let leftovers = job.run(|comm| {
            Ok((comm.clone(), ndhalo::SpanHalo::new(comm, 2, HaloBounds::periodic(1))?))
        });
        for (comm, mut halo) in leftovers.unwrap() {
            let phrases = [&format!("rank {}:", comm.rank()), "job has ended", "inside `run`"];
            assert_error(halo.exchange(&mut [0; 3]), ErrorKind::CallOrder, &phrases);
            assert_error(comm.all_reduce(1, ops::Plus), ErrorKind::CallOrder, &phrases);
        }
    });
}
