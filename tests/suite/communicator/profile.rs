//! Programs whose factors are known. They work by sleeping, so that ranks can share cores.

use std::fs;
use std::path::Path;

use ndhalo::{Communicator, ErrorKind, Result, ops};
use serde_json::{Value, json};

use super::sleep;
use crate::common::launch::Launch;
use crate::common::ring::Ring;
use crate::common::variant::{ROUTES, SHARED};
use crate::common::{Job, assert_error, for_each_job};

/// Milliseconds.
const UNIT: u64 = 40;

/// A name that needs escaping.
const ODD_NAME: &str = "\"solve\"\n</µ>";

struct Program {
    /// It takes the milliseconds in a unit of work.
    main: fn(&Communicator, u64) -> Result<()>,
    /// Load balance, serialisation and transfer.
    factors: [f64; 3],
    /// The critical path's ranks, regions and shares.
    path: &'static [(usize, &'static str, f64)],
}

/// The ranks work for one, two and three units in each step.
const IMBALANCE: Program = Program {
    main: |comm, unit| {
        let mut ring = Ring::new(comm, 1)?;
        work(comm, "assemble", unit * (comm.rank() as u64 + 1));
        ring.check_round(0)?;
        work(comm, ODD_NAME, unit * (comm.rank() as u64 + 1));
        comm.barrier()
    },
    factors: [2.0 / 3.0, 1.0, 1.0],
    path: &[(2, "assemble", 0.5), (2, ODD_NAME, 0.5)],
};

/// One rank works at a time, and each hands over in another way.
const CHAIN: Program = Program {
    main: |comm, unit| {
        let mut ring = Ring::new(comm, 1)?;
        for stage in 0..9 {
            let (rank, from, to) = (comm.rank(), stage % 3, (stage + 1) % 3);
            work(comm, ["first", "second", "third"][from], unit * u64::from(rank == from));
            match stage {
                0 | 1 if rank == from => comm.send(&vec![0u8; 1 + stage * 100_000], to, 0)?,
                0 if rank == to => drop(comm.probe(from, 0)?),
                1 if rank == to => drop(comm.receive::<u8>(from, 0)?),
                2 if rank == from => drop(comm.receive::<u8>(to, 0)?),
                2 if rank == to => comm.send_synchronous(&[0u8], from, 0)?,
                3 => ring.check_round(0)?,
                4 => drop(comm.sparse_exchange([(to, [0u8])])?),
                5 => drop(comm.begin().all_gather(vec![0u8])?.finish()?),
                6 => comm.batch().sum(&mut 0).execute()?,
                7 => {
                    ring.halo.exchange_begin(&ring.field(1))?;
                    ring.halo.exchange_finalize(&mut ring.field(1))?;
                }
                _ => {}
            }
        }
        Ok(())
    },
    factors: [1.0, 1.0 / 3.0, 1.0],
    path: &[(0, "first", 1.0 / 3.0), (1, "second", 1.0 / 3.0), (2, "third", 1.0 / 3.0)],
};

/// One rank works alone, and then spends half as long again within a collective.
const SLOW_TRANSFER: Program = Program {
    main: |comm, unit| {
        work(comm, "alone", if comm.rank() == 1 { 4 * unit } else { 0 });
        let slow = |a: [u8; 200], _| {
            sleep(if comm.rank() == 1 { 2 * unit } else { 0 });
            a
        };
        comm.scan([0; 200], slow).map(drop)
    },
    factors: [1.0 / 3.0, 1.0, 2.0 / 3.0],
    path: &[(1, "alone", 1.0)],
};

fn work(comm: &Communicator, name: &str, milliseconds: u64) {
    let _region = comm.region(name);
    sleep(milliseconds);
}

fn read(folder: &Path, name: &str) -> Value {
    serde_json::from_slice(&fs::read(folder.join(name)).unwrap()).unwrap()
}

/// Runs `main` with a profile. The process of rank 0 gets the folder.
fn profiled(
    job: &Job,
    main: impl Fn(&Communicator) -> Result<()> + Sync,
) -> Option<tempfile::TempDir> {
    let folder = tempfile::tempdir().unwrap();
    let job = job.with(|settings| settings.profile = Some(folder.path().into()));
    job.run(|comm| main(comm).map(|()| comm.rank())).unwrap().contains(&0).then_some(folder)
}

impl Program {
    fn is_shown_by(&self, profile: &Value) -> bool {
        let is_near =
            |value: &Value, theory: f64| (value.as_f64().unwrap() / theory - 1.0).abs() < 0.05;
        let parts = profile["critical_path"]["parts"].as_array().unwrap();
        let is_on_path = |&(rank, region, share): &(usize, &str, f64)| {
            let part = parts.iter().find(|part| part["rank"] == rank && part["region"] == region);
            part.is_some_and(|part| is_near(&part["share"], share))
        };
        let mut factors =
            ["load_balance", "serialisation", "transfer"].into_iter().zip(self.factors);
        factors.all(|(name, theory)| is_near(&profile[name], theory))
            && is_near(&profile["parallel_efficiency"], self.factors.iter().product())
            && self.path.iter().all(is_on_path)
    }

    /// A busy machine stretches sleeps and waits, and then the program is not the theory's. So it
    /// tries again with longer work.
    fn check(&self, job: &Job) {
        let mut profile = None;
        for unit in [1, 2, 4, 8, 16].map(|times| times * UNIT) {
            profile = profiled(job, |comm| (self.main)(comm, unit))
                .map(|folder| read(folder.path(), "profile.json"));
            let misses =
                u8::from(profile.as_ref().is_some_and(|profile| !self.is_shown_by(profile)));
            if job.run(|comm| comm.all_reduce(misses, ops::Max)).unwrap()[0] == 0 {
                return;
            }
        }
        panic!("{job}: expected {:?} and {:?}, but got {profile:#?}", self.factors, self.path);
    }
}

#[test]
fn factors_are_within_five_percent_of_the_theorys() {
    for_each_job(3, ROUTES, |job| {
        CHAIN.check(job);
        if job.settings.shared_memory {
            IMBALANCE.check(job);
            SLOW_TRANSFER.check(job);
        }
    });
}

const CALLS: usize = 2_000;

fn many_calls(comm: &Communicator) -> Result<()> {
    let (mut ring, long_name) = (Ring::new(comm, 4)?, "€".repeat(10_000));
    for round in 0..CALLS {
        let _region = comm.region(if round == 0 { &long_name } else { ODD_NAME });
        sleep(if round == CALLS - 9 && comm.rank() == 1 { UNIT } else { 0 });
        ring.check_round(round)?;
    }
    Ok(())
}

#[test]
fn the_files_show_plans_and_stay_small() {
    for_each_job(2, &[SHARED], |job| {
        let Some(folder) = profiled(job, many_calls) else { return };
        let plan = &read(folder.path(), "profile.json")["plans"][0]["ranks"][0];
        let bytes = CALLS * 2 * 4 * size_of::<u64>();
        assert_eq!(
            plan["peers"],
            json!([{"peer": 1, "bytes_sent": bytes, "bytes_received": bytes}])
        );
        let seconds = |key: &str| plan[key].as_f64().unwrap();
        assert!(plan["calls"] == CALLS && seconds("wait_seconds") > 0.8e-3 * UNIT as f64, "{plan}");
        assert!(seconds("pack_seconds") > 0.0 && seconds("unpack_seconds") > 0.0, "{plan}");

        let timeline = read(folder.path(), "timeline.json");
        let events = timeline["traceEvents"].as_array().unwrap();
        let slices: Vec<_> = events.iter().filter(|event| event["ph"] == "X").collect();
        let left_out = timeline["otherData"]["slices_left_out"].as_u64().unwrap() as usize;
        assert!(slices.len() == 2_000 && slices.len() + left_out >= 4 * CALLS);
        assert!(slices.iter().any(|slice| slice["name"] == "€".repeat(66)));
        // The late, long wait is kept, and so is its cause.
        for (thread, name) in [(1, "halo exchange"), (2, ODD_NAME)] {
            let is_long = |slice: &Value| slice["dur"].as_f64().unwrap() > 0.8e3 * UNIT as f64;
            assert!(slices.iter().any(|s| s["tid"] == thread && s["name"] == name && is_long(s)));
        }

        let text = fs::read_to_string(folder.path().join("summary.txt")).unwrap();
        let phrases = ["load balance", "by rank: rank ", r#"\"solve\"\n</µ>"#, "2000 calls"];
        assert!(phrases.iter().all(|phrase| text.contains(phrase)), "{text}");
    });
}

#[test]
fn a_folder_that_cannot_be_written_is_reported_at_the_start() {
    for_each_job(2, &[SHARED], |job| {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("file"), "").unwrap();
        fs::create_dir_all(folder.path().join("taken/timeline.json")).unwrap();
        for name in ["file", "file/below", "taken"] {
            let job = job.with(|settings| settings.profile = Some(folder.path().join(name)));
            let phrases = ["cannot write the profile", name, "NDHALO_PROFILE"];
            assert_error(job.run::<()>(|_| panic!("main has run")), ErrorKind::System, &phrases);
        }
    });
}

#[test]
fn the_variable_is_all_it_takes() {
    let parent = tempfile::tempdir().unwrap();
    let folder = parent.path().join("new/folder");
    Launch::alone().env("NDHALO_PROFILE", folder.to_str().unwrap()).run(
        || drop(ndhalo::run(2, Communicator::barrier).unwrap()),
        |ending| {
            assert!(ending.output.contains("parallel efficiency"), "{}", ending.output);
            assert_eq!(read(&folder, "profile.json")["operations"]["barrier"]["started"], 2);
        },
    );
}
