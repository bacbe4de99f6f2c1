//! Plans, communicators and whole jobs can come and go for ever.

use ndhalo::{Communicator, Result};

use crate::common::ring::Ring;
use crate::common::variant::{ROUTES, SHARED};
use crate::common::{count, for_each_isolated_job};
use crate::usage::Usage;

/// The full form has more cycles than the 2048 communicators that MPICH has room for.
fn assert_flat_over(cycle: impl Fn(&Communicator, usize) -> Result<()> + Sync) {
    for_each_isolated_job(2, ROUTES, |job| {
        job.succeeds(|comm| {
            let cycles = |count| {
                (0..count).try_for_each(|number| cycle(comm, number))?;
                comm.barrier()
            };
            cycles(600)?;
            let before = Usage::now();
            cycles(count(700, 100_000))?;
            before.assert_flat();
            comm.barrier()
        });
    });
}

#[test]
fn plans_leave_nothing_behind() {
    assert_flat_over(|comm, number| Ring::new(comm, [1, 600][number % 2])?.check_round(number));
}

#[test]
fn plans_dropped_in_flight_leave_nothing_behind() {
    assert_flat_over(|comm, number| {
        let mut ring = Ring::new(comm, [1, 600][number % 2])?;
        ring.halo.exchange_begin(&ring.field(number))
    });
}

#[test]
fn communicators_leave_nothing_behind() {
    assert_flat_over(|comm, number| comm.split(comm.rank() * (number % 2), 0)?.barrier());
}

#[test]
fn jobs_leave_nothing_behind() {
    for_each_isolated_job(2, &[SHARED], |job| {
        let jobs = |count| {
            (0..count).for_each(|_| job.succeeds(|comm| Ring::new(comm, 600)?.check_round(0)));
        };
        jobs(50);
        let before = Usage::now();
        jobs(count(100, 5_000));
        before.assert_flat();
    });
}
