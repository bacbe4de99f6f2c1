//! Seeded deaths at every kind of moment. Each job must end with the bits of one that has no spares.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use itertools::Itertools;
use ndhalo::Communicator;
use ndhalo::observe::Kind;
use ndhalo::recovery::{Loop, Moment, Recovery, Stage, State};
use parking_lot::Mutex;

use super::workload::{self, Bits, STEPS};
use super::{Run, lagging, run, watch};
use crate::common::{count, variant};

/// Where the first death falls.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Place {
    Exchange,
    Reduce,
    Collective,
    Message,
    SparseExchange,
    HalfWritten,
    Checkpoint,
    FirstCheckpoint,
    SetUp,
    AfterLoop,
}

/// When a second process dies.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Sequel {
    Never,
    AtOnce,
    InRecovery,
    Later,
}

const PLACES: [Place; 10] = {
    use Place::*;
    [
        Exchange,
        Reduce,
        Collective,
        Message,
        SparseExchange,
        HalfWritten,
        Checkpoint,
        FirstCheckpoint,
        SetUp,
        AfterLoop,
    ]
};

/// So that any ten seeds in a row cover all places, and any seven all of these.
const SEQUELS: [Sequel; 7] = {
    use Sequel::*;
    [Never, AtOnce, Never, InRecovery, Never, Later, InRecovery]
};

#[derive(Clone, Copy, Debug)]
struct Schedule {
    seed: usize,
    ranks: usize,
    every: usize,
    place: Place,
    sequel: Sequel,
    victims: [usize; 2],
    step: usize,
    /// How many fitting moments each victim outlives.
    reprieves: [usize; 2],
}

impl Schedule {
    fn new(seed: usize) -> Self {
        let mut random = fastrand::Rng::with_seed(seed as u64);
        let (ranks, place) = (random.usize(2..=5), PLACES[seed % PLACES.len()]);
        let is_late = matches!(place, Place::AfterLoop | Place::SetUp);
        let sequel = match SEQUELS[seed % SEQUELS.len()] {
            Sequel::AtOnce | Sequel::Later if is_late => Sequel::Never,
            sequel => sequel,
        };
        let first = if seed.is_multiple_of(3) { 0 } else { random.usize(..ranks) };
        // In a recovery, the spare that takes over and the one that does not can die too.
        let others = 0..if sequel == Sequel::InRecovery { ranks + 2 } else { ranks };
        let second = random.choice(others.filter(|&other| other != first).collect_vec());
        let moments = match place {
            Place::AfterLoop => 4,
            // Up to a checkpoint's last moment. Rank 0 talks to all in each of its collectives.
            Place::Checkpoint if first == 0 => 3 + 12 * (ranks - 1),
            Place::Checkpoint | Place::FirstCheckpoint => 15,
            _ => 9,
        };
        // The spare that takes over is in the recovery for all of its replay.
        let later_moments = match second.cmp(&Some(ranks)) {
            std::cmp::Ordering::Less => 12,
            std::cmp::Ordering::Equal => 150,
            std::cmp::Ordering::Greater => 1,
        };
        Self {
            seed,
            ranks,
            every: random.usize(2..=5),
            place,
            sequel,
            victims: [first, second.expect("there are two ranks")],
            step: random.usize(..STEPS - 6),
            reprieves: [random.usize(..moments), random.usize(..later_moments)],
        }
    }

    fn fits(&self, at: &Moment) -> bool {
        let in_step = at.stage == Stage::Step && at.step >= self.step;
        let within = |kinds: &[Kind]| in_step && kinds.iter().any(|&it| at.operation == Some(it));
        match self.place {
            Place::Exchange => within(&[Kind::HaloExchange]),
            Place::Reduce => within(&[Kind::HaloReduce]),
            Place::Collective => within(&[
                Kind::AllReduce,
                Kind::Broadcast,
                Kind::Reduce,
                Kind::Gather,
                Kind::AllToAll,
            ]),
            Place::Message => within(&[Kind::SynchronousSend, Kind::Receive]),
            Place::SparseExchange => within(&[Kind::SparseExchange]),
            Place::HalfWritten => in_step && at.is_writing,
            Place::Checkpoint => at.stage == Stage::Checkpoint && at.step > self.step,
            Place::FirstCheckpoint => at.stage == Stage::Checkpoint,
            Place::SetUp => at.stage == Stage::SetUp && at.operation.is_some(),
            Place::AfterLoop => at.stage == Stage::AfterLoop,
        }
    }

    /// `deaths` counts those in this process.
    fn recovery(self, deaths: Arc<AtomicUsize>) -> Recovery {
        let outlived = [0, 0].map(AtomicUsize::new);
        let variants = [variant::SHARED, variant::MESSAGES, variant::LARGE_SHARED];
        let settings = variants[self.seed / 3 % variants.len()].settings();
        let recovery = Recovery::new().spares(3).every(self.every).settings(settings);
        recovery.kill_when(move |at| {
            let Some(victim) = self.victims.iter().position(|&victim| victim == at.process) else {
                return false;
            };
            let mut reprieve = self.reprieves[victim];
            let fits = match self.sequel {
                _ if victim == 0 => self.fits(at),
                Sequel::Never => false,
                Sequel::AtOnce if ndhalo::launched_by_mpi() => self.fits(at),
                Sequel::AtOnce => {
                    reprieve = 0;
                    deaths.load(Ordering::SeqCst) > 0
                }
                Sequel::InRecovery => at.stage == Stage::Recovery,
                Sequel::Later => at.step >= STEPS - 2 && at.stage == Stage::Step,
            };
            let dies = fits && outlived[victim].fetch_add(1, Ordering::SeqCst) >= reprieve;
            deaths.fetch_add(dies.into(), Ordering::SeqCst);
            dies
        })
    }

    /// Whether one victim keeps the other's checkpoint, so that only the disk may have it.
    fn takes_a_buddy(&self) -> bool {
        let [first, second] = self.victims;
        let distance = first.abs_diff(second);
        self.sequel != Sequel::Never
            && second < self.ranks
            && [1, self.ranks - 1].contains(&distance)
    }

    /// Also tells how many have died, and how often each rank has begun each step in this process.
    fn run(self, folder: &std::path::Path) -> (Run<Bits>, usize, Vec<[usize; STEPS]>) {
        let deaths = Arc::default();
        let mut recovery = self.recovery(Arc::clone(&deaths));
        if self.takes_a_buddy() {
            recovery = recovery.folder(folder).disk_every(6);
        }
        let begun = Mutex::new(vec![[0; STEPS]; self.ranks]);
        let main = |comm: &Communicator, time: &mut Loop| {
            workload::main(comm, time, &|step| begun.lock()[comm.rank()][step] += 1)
        };
        let mut random = fastrand::Rng::with_seed(!self.seed as u64);
        let run = if random.bool() || ndhalo::launched_by_mpi() {
            run(&recovery, self.ranks, main)
        } else {
            let lags =
                (0..self.ranks + 3).map(|_| random.u64(..2) * random.u64(..20)).collect_vec();
            watch(&recovery, |recovery| lagging::run(recovery, &lags, &main))
        };
        (run, deaths.load(Ordering::SeqCst), begun.into_inner())
    }

    fn assert_no_survivor_repeats(
        &self,
        begun: &[[usize; STEPS]],
        ranks: impl Iterator<Item = usize>,
    ) {
        for rank in ranks.filter(|&rank| rank != self.victims[0]) {
            assert_eq!(begun[rank], [1; STEPS], "rank {rank} in {self:?}");
        }
    }
}

fn undisturbed(ranks: usize) -> Vec<Bits> {
    run(&Recovery::new(), ranks, |comm, time| workload::main(comm, time, &drop)).results.unwrap()
}

#[test]
fn every_schedule_ends_with_the_same_bits() {
    let expected = (2..=5).map(undisturbed).collect_vec();
    let (mut singles, mut doubles, mut replays, mut rollbacks) = (0, 0, 0, 0);
    let seeds = count(42, 500);
    for schedule in (0..seeds).map(Schedule::new) {
        let (run, deaths, begun) = schedule.run(tempfile::tempdir().unwrap().path());
        let context = format!("{schedule:?}\n{}", run.told());
        let results = run.results.as_ref().unwrap_or_else(|error| panic!("{error} in {context}"));
        assert!(*results == expected[schedule.ranks - 2], "other bits in {context}");
        assert!(deaths > 0, "nobody died in {context}");
        if deaths == 1 && schedule.sequel != Sequel::Later {
            schedule.assert_no_survivor_repeats(&begun, 0..schedule.ranks);
        }
        (singles, doubles) =
            (singles + usize::from(deaths == 1), doubles + usize::from(deaths == 2));
        replays += usize::from(run.has_replayed());
        rollbacks += usize::from(run.has_rolled_back());
    }
    println!("{singles} single deaths, {doubles} double; {replays} replays, {rollbacks} rollbacks");
    assert!([singles, doubles, replays, rollbacks].iter().all(|&runs| runs >= seeds / 5));
}

/// A spare dies just before a checkpoint. Rank 0 hears of it last, and could commit by then.
#[test]
fn no_rank_commits_what_an_earlier_report_does_not_list() {
    thread_local!(static HAS_RANK: std::cell::Cell<bool> = const { std::cell::Cell::new(false) });
    static DOOMED_SPARES: AtomicUsize = AtomicUsize::new(0);
    let mut settings = ndhalo::Settings::default();
    settings.interrupt_with(|| {
        match !HAS_RANK.get() && DOOMED_SPARES.swap(0, Ordering::SeqCst) > 0 {
            true => std::panic::resume_unwind(Box::new(())),
            false => Ok(()),
        }
    });
    let main = |comm: &Communicator, time: &mut Loop| {
        HAS_RANK.set(true);
        while let Some(step) = time.next(4, State::new)? {
            DOOMED_SPARES.fetch_add(usize::from((comm.rank(), step) == (0, 1)), Ordering::SeqCst);
            for _ in (0..100).filter(|_| step == 1) {
                std::thread::sleep(std::time::Duration::from_millis(2));
                comm.check()?;
            }
        }
        Ok(comm.rank())
    };
    let recovery = Recovery::new().spares(2).every(2).settings(settings);
    let run = watch(&recovery, |recovery| lagging::run(recovery, &[400, 0, 0, 0, 0], &main));
    assert_eq!(run.told(), "a spare is lost, which leaves 1\n");
    assert_eq!(run.results.unwrap(), [0, 1, 2]);
}

/// The same schedules with real deaths. The launcher's last three processes are the spares.
#[cfg(feature = "mpi")]
#[test]
#[ignore = "scripts/test-recovery runs it under an MPI with ULFM"]
fn a_schedule_under_ulfm() {
    let variable = |name| std::env::var(name).expect("scripts/test-recovery sets it");
    let seed: usize = variable("NDHALO_TEST_SEED").parse().unwrap();
    let size = ndhalo::run(0, |comm| Ok(comm.size())).unwrap()[0];
    let same_kind = (seed..).step_by(PLACES.len() * SEQUELS.len());
    let schedule = same_kind.map(Schedule::new).find(|it| it.ranks + 3 == size).unwrap();
    let calm = run(&Recovery::new().spares(3), 0, |comm, time| {
        let bits = workload::main(comm, time, &drop)?;
        Ok(comm.all_gather_varying(&bits)?.iter().map(<[u64]>::to_vec).collect_vec())
    });
    // The spares have no result, and may need any rank's.
    let mut expected = calm.results.unwrap().pop().unwrap_or(vec![Vec::new(); schedule.ranks]);
    let process = ndhalo::run(0, |comm| Ok(comm.rank())).unwrap()[0];
    for bits in &mut expected {
        let own = &*bits;
        let share = |comm: &Communicator| {
            let mut bits = own.clone();
            comm.broadcast_vec(&mut bits, 0).map(|()| bits)
        };
        *bits = ndhalo::run(0, share).unwrap().remove(0);
    }

    let (run, _, begun) = schedule.run(variable("NDHALO_TEST_FOLDER").as_ref());
    print!("{}", run.told());
    for bits in run.results.unwrap() {
        let rank = expected.iter().position(|own| *own == bits).expect("they are some rank's bits");
        if schedule.sequel == Sequel::Never && rank == process {
            schedule.assert_no_survivor_repeats(&begun, rank..rank + 1);
        }
        println!("rank {rank} has the same bits");
    }
}
