//! What programs commonly do in a loop, and what each costs a recovery.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use ndhalo::ndarray::Ix2;
use ndhalo::observe::Kind;
use ndhalo::recovery::{Loop, Moment, Recovery, Stage, State};
use ndhalo::{Communicator, DistributedArray, HaloBounds, Result, Stencil, ops};

use super::{Run, losing_at, run};

type Plate = DistributedArray<f64, Ix2>;

fn plate(comm: &Communicator) -> Result<Plate> {
    let mut u = Plate::zeros(comm, [12, 10], HaloBounds::periodic(1))?;
    let first = u.owned_ranges()[0].start + u.owned_ranges()[1].start;
    u.owned_mut().iter_mut().zip(first..).for_each(|(cell, number)| *cell = (number % 7) as f64);
    Ok(u)
}

fn shift(u: &mut Plate, into: &mut Plate) -> Result<()> {
    u.exchange()?;
    let (rows, columns) = u.owned().dim();
    into.owned_mut().assign(&(&u.local().slice(ndhalo::ndarray::s![..rows, ..columns]) + 0.5));
    Ok(())
}

fn cells(u: &Plate) -> Vec<f64> {
    u.owned().iter().copied().collect()
}

/// Runs on three ranks, and checks the results against those without recovery.
fn survives(
    recovery: Recovery,
    main: impl Fn(&Communicator, &mut Loop) -> Result<Vec<f64>> + Sync + Copy,
) -> Run<Vec<f64>> {
    let (calm, rough) = (run(&Recovery::new(), 3, main), run(&recovery, 3, main));
    assert_eq!(rough.results, Ok(calm.results.unwrap()), "{}", rough.told());
    rough
}

#[track_caller]
fn assert_local(run: Run<Vec<f64>>) {
    assert!(run.has_replayed() && !run.has_rolled_back(), "{}", run.told());
}

#[test]
fn a_stencil_keeps_its_workspace_and_is_replayed() {
    let heat = Stencil::new([([0, 0], 0.6), ([0, 1], 0.2), ([-1, 0], 0.2)]).unwrap();
    assert_local(survives(losing_at(5).every(3), |comm, time| {
        let mut u = plate(comm)?;
        while time.next(8, || State::new().field("u", &mut u))?.is_some() {
            heat.apply(&mut u, 2)?;
        }
        Ok(cells(&u))
    }));
}

#[test]
fn a_checkpoint_waits_for_swapped_arrays_to_come_round() {
    let run = survives(losing_at(5).every(3), |comm, time| {
        let (mut u, mut next) = (plate(comm)?, plate(comm)?);
        while time.next(8, || State::new().field("u", &mut u))?.is_some() {
            shift(&mut u, &mut next)?;
            std::mem::swap(&mut u, &mut next);
        }
        Ok(cells(&u))
    });
    assert_eq!(run.committed(), [0, 4, 6]);
    assert_local(run);
}

#[test]
fn plans_and_communicators_of_one_step_are_replayed() {
    assert_local(survives(losing_at(5).every(3), |comm, time| {
        let (mut u, mut seen) = (plate(comm)?, HashMap::new());
        while let Some(step) =
            time.next(8, || State::new().field("u", &mut u).per_rank("seen", &mut seen))?
        {
            let mut copy = u.zeros_like()?;
            shift(&mut u, &mut copy)?;
            shift(&mut copy, &mut u)?;
            let part = comm.split((comm.rank() + step) % 2, 0)?;
            seen.insert(step, part.all_reduce(u.owned().sum(), ops::Plus)?);
        }
        Ok((0..8).map(|step| seen[&step]).collect())
    }));
}

#[test]
fn a_plan_that_outlives_a_checkpoint_makes_all_roll_back() {
    let run = survives(losing_at(5).every(3), |comm, time| {
        let (mut u, mut lazy) = (plate(comm)?, None);
        while time.next(8, || State::new().field("u", &mut u))?.is_some() {
            if lazy.is_none() {
                lazy = Some(u.zeros_like()?);
            }
            shift(&mut u, lazy.as_mut().unwrap())?;
            shift(lazy.as_mut().unwrap(), &mut u)?;
        }
        Ok(cells(&u))
    });
    assert!(run.told().contains("all roll back to step 3"), "{}", run.told());
}

#[test]
fn writing_a_file_brings_the_next_checkpoint_forward() {
    let folder = tempfile::tempdir().unwrap();
    let main = |comm: &Communicator, time: &mut Loop| {
        let (mut u, mut next) = (plate(comm)?, plate(comm)?);
        while let Some(step) = time.next(80, || State::new().field("u", &mut u))? {
            shift(&mut u, &mut next)?;
            u.swap_cells(&mut next)?;
            if step == 2 {
                u.write_npy(folder.path().join("u.npy"))?;
            }
        }
        Ok(cells(&u))
    };
    assert!(survives(losing_at(4), main).has_rolled_back());
    assert_local(survives(losing_at(75), main));
}

#[test]
fn a_wildcard_before_the_loop_makes_all_roll_back() {
    let run = survives(losing_at(2), |comm, time| {
        comm.send(&[1.0], 1, 0)?;
        let mut sum = 0.0;
        for _ in (0..3).filter(|_| comm.rank() == 1) {
            sum += comm.receive::<f64>(None, 0)?[0];
        }
        while time.next(4, || State::new().per_rank("sum", &mut sum))?.is_some() {
            sum += comm.all_reduce(sum, ops::Plus)?;
        }
        Ok(vec![sum])
    });
    assert!(run.has_rolled_back());
}

#[test]
fn a_wildcard_after_the_loop_makes_all_roll_back_if_its_rank_is_lost() {
    let in_barrier =
        |at: &Moment| at.stage == Stage::AfterLoop && at.operation == Some(Kind::Barrier);
    let recovery = Recovery::new().spares(1).kill_when(move |at| at.process == 0 && in_barrier(at));
    let run = survives(recovery, |comm, time| {
        while time.next(2, State::new)?.is_some() {}
        let mut sum = 0.0;
        comm.send(&[comm.rank() as f64], 0, 0)?;
        for _ in (0..3).filter(|_| comm.rank() == 0) {
            sum += comm.receive::<f64>(None, 0)?[0];
        }
        let sum = comm.all_reduce(sum, ops::Plus)?;
        comm.all_reduce(sum, ops::Max).and_then(|sum| comm.barrier().map(|()| vec![sum]))
    });
    assert!(run.has_rolled_back(), "{}", run.told());
}

#[test]
fn a_single_rank_starts_again() {
    let recovery =
        Recovery::new().spares(1).every(2).kill_when(|at| at.process == 0 && at.step == 4);
    let run = run(&recovery, 1, |_, time| {
        let mut sum = 0;
        while let Some(step) = time.next(6, || State::new().equal("sum", &mut sum))? {
            sum += step;
        }
        Ok(sum)
    });
    assert!(run.has_rolled_back());
    assert_eq!(run.results.unwrap(), [15]);
}

/// Each step logs some 8 kB, but that one a hundred times as much.
fn ring(comm: &Communicator, time: &mut Loop, heavy_step: usize) -> Result<Vec<f64>> {
    let (mut own, mut most) = ([comm.rank() as f64], 0);
    while let Some(step) = time.next(200, || State::new().slice("own", &mut own))? {
        let values = vec![own[0]; if step == heavy_step { 100_000 } else { 1000 }];
        let (next, previous) = ((comm.rank() + 1) % 3, (comm.rank() + 2) % 3);
        own[0] = comm.send_receive(&values, next, previous, 0)?[999] + step as f64;
        most = most.max(time.memory_bytes());
    }
    assert!(most < 600_000, "the log of 1.6 MB has taken {most} bytes");
    Ok(own.into())
}

#[test]
fn the_memory_bound_forces_early_checkpoints() {
    let run = survives(losing_at(150).log_limit(200_000), |comm, time| ring(comm, time, 200));
    let steps = run.committed();
    assert!(steps.len() > 8 && steps.windows(2).all(|pair| pair[1] - pair[0] < 25), "{steps:?}");
    assert_local(run);
}

#[test]
fn a_log_that_overflows_makes_all_roll_back() {
    let run = survives(losing_at(3).log_limit(200_000), |comm, time| ring(comm, time, 2));
    assert!(run.told().contains("all roll back to step 0"), "{}", run.told());
}

#[test]
fn collectives_on_many_ranks_go_through_a_tree() {
    let main = |comm: &Communicator, time: &mut Loop| {
        let mut all = Vec::new();
        while let Some(step) = time.next(3, || State::new().per_rank("all", &mut all))? {
            let mut own = vec![comm.rank() + step; 20];
            all.extend(comm.all_gather(&own)?);
            all.extend(comm.gather(&own, 17)?.unwrap_or_default());
            comm.broadcast(&mut own, 18 - step)?;
            all.push(comm.all_reduce(own[0] + comm.rank(), ops::Plus)?);
        }
        Ok(all)
    };
    let inner_node = Recovery::new().spares(1).kill_when(|at| at.process == 16 && at.step == 1);
    assert_eq!(run(&inner_node, 19, main).results, run(&Recovery::new(), 19, main).results);
}

#[test]
fn one_loss_after_another_is_replayed_each_time() {
    let recovery = Recovery::new().spares(3).kill_when(|at| {
        at.stage == Stage::Step && [(1, 2), (2, 5), (3, 8)].contains(&(at.process, at.step))
    });
    let run = survives(recovery, |comm, time| {
        let mut own = comm.rank() as f64;
        while time.next(10, || State::new().per_rank("own", &mut own))?.is_some() {
            own += comm.all_reduce(own, ops::Plus)?;
        }
        Ok(vec![own])
    });
    assert_eq!(run.told().matches("has caught up").count(), 3, "{}", run.told());
    assert_local(run);
}

#[test]
fn a_replay_keeps_the_file_that_the_lost_rank_wrote() {
    let main = |comm: &Communicator, time: &mut Loop| {
        let mut seen = HashMap::new();
        while let Some(step) = time.next(31, || State::new().per_rank("seen", &mut seen))? {
            seen.insert(step, comm.all_reduce(step as f64, ops::Plus)?);
        }
        Ok((0..31).map(|step| seen[&step]).collect())
    };
    let folder = tempfile::tempdir().unwrap();
    let manifest = folder.path().join("checkpoint-000001/manifest");
    let on_disk = Recovery::new().folder(folder.path()).every(30);
    assert_local(survives(
        on_disk.clone().spares(1).kill_when(move |at| at.process == 1 && manifest.exists()),
        main,
    ));
    assert!(survives(on_disk, main).told().contains("restarting at step 30"));
}

#[cfg(target_os = "linux")]
#[test]
fn spares_wait_without_burning_a_core() {
    let seconds_of_work = || {
        let status = std::fs::read_to_string("/proc/self/stat").unwrap();
        let fields = status.rsplit(')').next().unwrap().split_whitespace();
        fields.skip(11).take(2).map(|ticks| ticks.parse::<f64>().unwrap() / 100.0).sum::<f64>()
    };
    crate::common::launch::Launch::alone().succeeds(|| {
        let shares = Recovery::new().spares(2).run(1, |_, _| {
            let (before, started) = (seconds_of_work(), Instant::now());
            std::thread::sleep(Duration::from_millis(500));
            Ok((seconds_of_work() - before) / started.elapsed().as_secs_f64())
        });
        assert!(shares.as_ref().unwrap()[0] < 0.1, "{shares:?} of a core");
    });
}
