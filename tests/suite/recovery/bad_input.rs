//! Jobs that cannot go on end with a clear error, and never with a wrong result.

use std::sync::atomic::{AtomicU64, Ordering};

use ndhalo::ErrorKind::{
    CallOrder, InvalidArgument, Mismatch, Other, Panicked, RankLeft, RankLost,
};
use ndhalo::recovery::{Loop, Recovery, Stage, State};
use ndhalo::{Communicator, Error, Result, Settings, ops, wait_any};

use super::{losing_at, run};
use crate::common::assert_error;

/// Six steps of a sum, and of `step`.
fn with_step(
    comm: &Communicator,
    time: &mut Loop,
    step: impl Fn(usize) -> Result<u64>,
) -> Result<u64> {
    let mut sum = 0;
    while let Some(number) = time.next(6, || State::new().equal("sum", &mut sum))? {
        sum += comm.all_reduce(step(number)?, ops::Plus)?;
    }
    Ok(sum)
}

fn summing(comm: &Communicator, time: &mut Loop) -> Result<u64> {
    with_step(comm, time, |_| Ok(1))
}

#[test]
fn with_no_spare_left_the_job_ends_and_restarts_from_disk() {
    let twice = |at: &ndhalo::recovery::Moment| [(1, 1), (2, 5)].contains(&(at.process, at.step));
    let recovery = Recovery::new().spares(1).every(2).kill_when(twice);
    assert_error(run(&recovery, 3, summing).results, RankLost, &["[2]", "spares"]);

    let folder = tempfile::tempdir().unwrap();
    let results = run(&recovery.folder(folder.path()), 3, summing).results;
    assert_error(results, RankLost, &["[2]", "start the job again"]);
    let again = run(&Recovery::new().folder(folder.path()), 3, summing);
    assert!(again.told().contains("restarting at step 4"), "{}", again.told());
    assert_eq!(again.results.unwrap(), [18; 3]);
}

#[test]
fn a_rank_and_its_buddy_together_need_the_disk() {
    let recovery = Recovery::new().spares(2).every(2).kill_when(|at| {
        (at.process, at.step) == (1, 5) || (at.process, at.stage) == (2, Stage::Recovery)
    });
    assert_error(run(&recovery, 4, summing).results, RankLost, &["rank 1 and its buddy", "folder"]);

    let folder = tempfile::tempdir().unwrap();
    let run = run(&recovery.folder(folder.path()).disk_every(3), 4, summing);
    assert!(run.told().contains("restarting at step 3"), "{}", run.told());
    assert_eq!(run.results.unwrap(), [24; 4]);
}

#[test]
fn calls_that_depend_on_timing_are_refused_inside_the_loop() {
    for recovery in [Recovery::new(), Recovery::new().spares(1)] {
        let run = run(&recovery, 2, |comm, time| {
            let other = 1 - comm.rank();
            with_step(comm, time, |_| {
                let mut requests = [comm.begin().receive::<u8>(other, 0)?];
                for (outcome, call) in [
                    (comm.receive::<u8>(None, 0).map(drop), "a receive from any rank"),
                    (comm.receive::<u8>(other, None).map(drop), "with any tag"),
                    (comm.begin().receive::<u8>(None, 0).map(drop), "a receive from any rank"),
                    (comm.probe(None, 0).map(drop), "a probe for any"),
                    (comm.try_matched_probe(other, 0).map(drop), "a probe that does not wait"),
                    (requests[0].test().map(drop), "`test`"),
                    (wait_any(&mut requests).map(drop), "`wait_any`"),
                ] {
                    assert_error(outcome, CallOrder, &[call, "depends on timing"]);
                }
                comm.send(&[1u8], other, 0)?;
                Ok(requests[0].wait()?[0].into())
            })?;
            comm.send_receive(&[5u8], other, None, 0)
        });
        assert_eq!(run.results.unwrap(), [[5], [5]]);
    }
}

#[test]
fn a_step_that_is_not_deterministic_fails_its_replay() {
    let hidden = AtomicU64::new(0);
    let other_values = run(&losing_at(3), 3, |comm, time| {
        with_step(comm, time, |_| Ok(hidden.fetch_add(1, Ordering::Relaxed)))
    });
    assert_error(other_values.results, Mismatch, &["rank 1", "differs from the log", "all_reduce"]);

    let lives = AtomicU64::new(0);
    let other_calls = run(&losing_at(3), 3, |comm, time| {
        let is_spare = lives.fetch_add(1, Ordering::Relaxed) == 3;
        with_step(comm, time, |_| if is_spare { Ok(comm.receive::<u64>(0, 9)?[0]) } else { Ok(1) })
    });
    assert_error(other_calls.results, Mismatch, &["differs from the log", "waits in `receive`"]);
}

#[test]
fn a_message_may_not_cross_a_checkpoint() {
    let folder = tempfile::tempdir().unwrap();
    for recovery in [Recovery::new().spares(1), Recovery::new().folder(folder.path())] {
        let run = run(&recovery.every(2), 2, |comm, time| {
            with_step(comm, time, |step| {
                let last =
                    (step > 0).then(|| comm.receive::<u64>(1 - comm.rank(), 0)).transpose()?;
                comm.send(&[1u64], 1 - comm.rank(), 0).map(|()| last.map_or(0, |last| last[0]))
            })
        });
        assert_error(run.results, CallOrder, &["a step has left a message"]);
    }
}

#[test]
fn a_second_loop_is_refused() {
    let twice = run(&Recovery::new(), 2, |comm, time| summing(comm, time).and(summing(comm, time)));
    assert_error(twice.results, CallOrder, &["the loop has ended"]);
    let longer =
        run(&Recovery::new(), 2, |_, time| time.next(3, State::new).and(time.next(4, State::new)));
    assert_error(longer.results, InvalidArgument, &["`steps` is 4", "began with 3"]);
}

#[test]
fn a_job_that_loses_every_thread_fails() {
    let recovery = Recovery::new().spares(1).kill_when(|at| at.stage == Stage::Checkpoint);
    assert_error(run(&recovery, 1, summing).results, RankLost, &["all threads"]);
}

#[test]
fn a_program_that_fails_or_leaves_ends_the_job_and_its_spares() {
    let ending = |end: fn() -> Result<u64>| {
        let main = |comm: &Communicator, time: &mut Loop| match comm.rank() {
            1 => time.next(6, State::new).and_then(|_| end()),
            _ => time.next(6, State::new).and_then(|_| comm.all_reduce(1, ops::Plus)),
        };
        run(&Recovery::new().spares(2), 3, main).results
    };
    assert_error(ending(|| Err(Error::other("no luck"))), Other, &["rank 1: no luck"]);
    assert_error(ending(|| panic!("on purpose")), Panicked, &["rank 1", "on purpose"]);
    assert_error(ending(|| Ok(0)), RankLeft, &["rank 1", "returned"]);
}

#[test]
fn bad_options_and_states_are_refused() {
    let refusal = |recovery: Recovery| run(&recovery, 2, summing).results;
    assert_error(refusal(Recovery::new().every(0)), InvalidArgument, &["`every`"]);
    assert_error(refusal(Recovery::new().disk_every(5)), InvalidArgument, &["`folder`"]);
    assert_error(refusal(Recovery::new().spares(usize::MAX)), InvalidArgument, &["4096"]);
    assert_error(refusal(Recovery::new().kill_when(|_| true)), InvalidArgument, &["`spares`"]);
    let mut settings = Settings::default();
    settings.profile = Some("unused".into());
    assert_error(
        refusal(Recovery::new().spares(1).settings(settings)),
        InvalidArgument,
        &["PROFILE"],
    );

    let run = run(&Recovery::new(), 2, |comm, time| {
        let (mut a, mut b, mut other) = (0, 0, Recovery::new().time_loop(comm)?);
        let twice = time.next(1, || State::new().equal("a", &mut a).equal("a", &mut b));
        assert_error(twice, InvalidArgument, &["\"a\" twice"]);
        assert_error(other.next(comm.rank(), State::new), Mismatch, &["`steps`"]);
        assert_error(Recovery::new().spares(1).time_loop(comm), InvalidArgument, &["spares"]);
        assert_error(time.log(), CallOrder, &["without spares"]);
        Ok(())
    });
    run.results.unwrap();
}

#[cfg(feature = "mpi")]
#[test]
fn spares_need_an_mpi_with_ulfm() {
    crate::common::launch::Launch::mpi(3).succeeds(|| {
        let results = Recovery::new().spares(1).run(0, |_, _| Err::<(), _>(Error::other("it ran")));
        assert_error(results, ndhalo::ErrorKind::Launch, &["spares", "without ULFM", "--with-ft"]);
    });
}
