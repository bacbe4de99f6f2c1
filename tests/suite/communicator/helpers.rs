//! Dividing work, taking turns, input, the clock, and fatal errors.

use itertools::Itertools;
use ndhalo::{Communicator, Error, ErrorKind, Result};

use super::{now, on_every_count, on_threads_and_mpi, sleep, values_of};
use crate::common::launch::Ending;
use crate::common::{assert_error, count};

#[test]
fn serve_any_number_of_ranks() {
    on_every_count(&[
        shares_are_even_and_cover_all_jobs,
        turns_follow_each_other,
        an_error_in_a_turn_reaches_all,
        only_rank_zero_reads_a_file,
        the_clock_keeps_time,
    ]);
}

fn shares_are_even_and_cover_all_jobs(comm: &Communicator) -> Result<()> {
    for jobs in [0, 1, 6, 7, 100, usize::MAX] {
        let share = comm.share_of(jobs);
        let shares = comm.all_gather(&[[share.start, share.end]])?;
        assert!(shares[0][0] == 0 && shares[comm.size() - 1][1] == jobs);
        assert!(shares.iter().tuple_windows().all(|(a, b)| a[1] == b[0]));
        let lens = shares.iter().map(|[start, end]| end - start).collect_vec();
        assert!(lens.iter().rev().is_sorted() && lens[0] - lens[comm.size() - 1] <= 1);
    }
    Ok(())
}

fn turns_follow_each_other(comm: &Communicator) -> Result<()> {
    let turn = comm.in_turn(|| {
        let start = now();
        sleep(1);
        Ok([start, now()])
    })?;
    let (returned, turns) = (now(), comm.all_gather(&turn)?);
    assert!(turns.iter().chain([&returned]).is_sorted());
    Ok(())
}

fn an_error_in_a_turn_reaches_all(comm: &Communicator) -> Result<()> {
    let (unlucky, mut has_run) = (comm.size() / 2, false);
    let outcome = comm.in_turn(|| {
        has_run = true;
        if comm.rank() == unlucky { Err(Error::other("no luck")) } else { Ok(()) }
    });
    assert_error(outcome, ErrorKind::Other, &[&format!("rank {unlucky}: no luck")]);
    assert_eq!(has_run, comm.rank() <= unlucky);
    Ok(())
}

fn only_rank_zero_reads_a_file(comm: &Communicator) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("input");
    for len in [0, 3, 1_000] {
        let text = values_of(0, len).iter().join(" µ\n");
        if comm.rank() == 0 {
            std::fs::write(&path, &text)?;
        }
        assert!(comm.read_file(&path)? == text.as_bytes() && comm.read_text(&path)? == text);
    }
    Ok(())
}

fn the_clock_keeps_time(comm: &Communicator) -> Result<()> {
    let (outer, start) = (std::time::Instant::now(), comm.elapsed());
    sleep(2);
    let passed = comm.elapsed() - start;
    assert!(passed.as_millis() >= 2 && passed <= outer.elapsed());
    Ok(())
}

#[test]
fn a_fatal_error_prints_once_from_the_lowest_rank_that_has_it() {
    for callers in [&[0, 1, 2][..], &[2], &[1, 2]].into_iter().take(count(2, 3)) {
        for launch in on_threads_and_mpi() {
            let main = |comm: &Communicator| {
                comm.barrier()?;
                if callers.contains(&comm.rank()) {
                    // The lowest comes last.
                    sleep(if comm.rank() == callers[0] { 100 } else { 0 });
                    comm.fatal(format_args!("no input for {}", comm.rank()));
                }
                comm.barrier()
            };
            launch.run(
                || drop(ndhalo::run(3, main)),
                |Ending { status, output }| {
                    let line = format!("fatal error on rank {0}: no input for {0}", callers[0]);
                    assert!(!status.success() && output.contains(&line), "{status}:\n{output}");
                    assert_eq!(output.matches("no input").count(), 1, "{output}");
                },
            );
        }
    }
}
