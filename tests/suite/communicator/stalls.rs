//! A wait that stalls names its operation, whom it waits for, and the messages that are pending.

use std::time::Duration;

use ndhalo::{Communicator, ErrorKind, Result, ops};

use super::{on_threads_and_mpi, sleep};
use crate::common::launch::{Ending, Launch};
use crate::common::ring::Ring;
use crate::common::variant::SHARED;
use crate::common::{assert_error, count, for_each_job};

struct Deadlock {
    main: fn(&Communicator) -> Result<()>,
    /// What each rank's report says, whichever runs out of time first. Those with none return.
    reports: [&'static [&'static str]; 3],
}

const SKIPPED_EXCHANGE: Deadlock = Deadlock {
    main: |comm| {
        let mut ring = Ring::new(comm, 1)?;
        (0..if comm.rank() == 1 { 1 } else { 2 }).try_for_each(|round| ring.check_round(round))?;
        comm.barrier()
    },
    reports: [
        IN_EXCHANGE,
        &["in `barrier`", "for ranks 2, 0.", "Rank 0 waits in a halo `exchange`"],
        IN_EXCHANGE,
    ],
};

const IN_EXCHANGE: &[&str] =
    &["in a halo `exchange` (call 2 of plan", "for rank 1.", "Rank 1 waits in `barrier`"];

const FACING_RECEIVES: Deadlock = Deadlock {
    main: |comm| match comm.rank() {
        2 => Ok(()),
        rank => {
            comm.send(&[0u16; 5], 1 - rank, 9)?;
            comm.receive::<u8>(1 - rank, rank as u32).map(drop)
        }
    },
    reports: [
        &[
            "in `receive` (tag 0) for rank 1.",
            "Rank 1 waits in `receive` (tag 1) for rank 0.",
            "not been received: from rank 1 (tag 9, 10 bytes).",
            "under way: a receive from rank 1 (tag 0).",
        ],
        &[
            "in `receive` (tag 1) for rank 0.",
            "Rank 0 waits in `receive` (tag 0) for rank 1.",
            "not been received: from rank 0 (tag 9, 10 bytes).",
            "under way: a receive from rank 0 (tag 1).",
        ],
        &[],
    ],
};

const SKIPPED_COLLECTIVE: Deadlock = Deadlock {
    main: |comm| match comm.rank() {
        1 => comm.send_synchronous(&[0u8], 2, 4),
        _ => comm.all_reduce(1, ops::Plus).map(drop),
    },
    reports: [
        IN_ALL_REDUCE,
        &["in `send_synchronous` (tag 4) for rank 2.", "Rank 2 waits in `all_reduce`"],
        IN_ALL_REDUCE,
    ],
};

const IN_ALL_REDUCE: &[&str] =
    &["in `all_reduce`", "for rank 1.", "Rank 1 waits in `send_synchronous` (tag 4) for rank 2."];

const CROSSED_COMMUNICATORS: Deadlock = Deadlock {
    main: |comm| [comm.split(0, 0)?, comm.split(0, 0)?][comm.rank() % 2].barrier(),
    reports: [&["in `barrier`", "on another communicator"]; 3],
};

const DEADLOCKS: [Deadlock; 4] =
    [SKIPPED_EXCHANGE, FACING_RECEIVES, SKIPPED_COLLECTIVE, CROSSED_COMMUNICATORS];

#[test]
fn a_timeout_turns_each_deadlock_into_its_report() {
    for_each_job(3, &[SHARED], |job| {
        let job = job.with(|settings| settings.timeout = Some(Duration::from_millis(200)));
        for Deadlock { main, reports } in DEADLOCKS {
            let error = job.run(main).unwrap_err();
            let report = reports[error.rank().unwrap()];
            assert!(!report.is_empty(), "{error}");
            assert_error::<()>(
                Err(error),
                ErrorKind::TimedOut,
                &[report, &["NDHALO_TIMEOUT"]].concat(),
            );
        }
    });
}

/// The ranks all get the chance to report, since the timeout comes much later.
#[test]
fn a_deadlock_is_reported_while_it_lasts() {
    for launch in on_threads_and_mpi() {
        launch.env("NDHALO_STALL_REPORT", "0.2").env("NDHALO_TIMEOUT", "0.7").run(
            || assert_error(ndhalo::run(3, SKIPPED_COLLECTIVE.main), ErrorKind::TimedOut, &[]),
            |Ending { status, output }| {
                assert!(status.success(), "{output}");
                // Of those in the collective, only the rank just before the missing one speaks.
                assert!(!output.contains("ndhalo: rank 2 has waited"), "{output}");
                for rank in [0, 1] {
                    let start = format!("rank {rank} has waited");
                    let report = output.split("ndhalo: ").find(|text| text.starts_with(&start));
                    let says = |phrase| report.is_some_and(|report| report.contains(phrase));
                    assert!(SKIPPED_COLLECTIVE.reports[rank].iter().all(says), "{output}");
                }
            },
        );
    }
}

/// The long form waits for the default.
#[test]
fn a_slow_job_is_reported_and_goes_on() {
    let (limit, delay) = if count(0, 1) == 1 { ("", 12_500) } else { ("0.1", 600) };
    for launch in on_threads_and_mpi() {
        let main = |comm: &Communicator| {
            sleep(if comm.rank() == 2 { delay } else { 0 });
            comm.barrier()
        };
        launch.env("NDHALO_STALL_REPORT", limit).run(
            || drop(ndhalo::run(3, main).unwrap()),
            |Ending { status, output }| {
                let phrases =
                    ["in `barrier`", "for rank 2.", "Rank 2 does not answer", "It goes on"];
                let is_reported = phrases.iter().all(|phrase| output.contains(phrase));
                assert!(status.success() && is_reported, "{output}");
            },
        );
    }
}

#[test]
fn a_sender_that_runs_far_ahead_is_reported_once() {
    let main = |comm: &Communicator| {
        let message = vec![0u8; 1 << 20];
        (0..300 * comm.rank()).try_for_each(|_| comm.send(&message, 0, 6))?;
        comm.barrier()
    };
    Launch::alone().run(
        || drop(ndhalo::run(2, main).unwrap()),
        |Ending { status, output }| {
            let report =
                "rank 0 holds 256 MiB of messages that it has not received: from rank 1 (tag 6";
            assert!(status.success() && output.contains(report), "{output}");
            assert_eq!(output.matches("holds").count(), 1);
        },
    );
}
