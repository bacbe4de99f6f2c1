//! Checkpoints on disk: restarts on other rank counts, and files that are not as they should be.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use ndhalo::ErrorKind::{Damaged, InvalidArgument, Mismatch, System};
use ndhalo::ndarray::{Ix1, Ix2};
use ndhalo::recovery::{Form, Loop, Piece, Recovery, State};
use ndhalo::{
    Communicator, DistributedArray, HaloBounds, IndexMap, MeshField, RaggedField, Result, ops,
};

use super::{Run, run};
use crate::common::launch::Launch;
use crate::common::{assert_error, mpi_can_run};

const SHAPE: [usize; 2] = [6, 5];
const IDS: u64 = 9;

/// Has a hook run at each checkpoint.
struct Tripwire<'a>(&'a dyn Fn());

impl Piece for Tripwire<'_> {
    fn form(&self) -> Form<'_> {
        Form::Equal
    }

    fn element(&self) -> String {
        "nothing".into()
    }

    fn save(&self) -> Result<Cow<'_, [u8]>> {
        self.0();
        Ok(Cow::default())
    }

    fn load(&mut self, _: &[u8]) -> Result<()> {
        Ok(())
    }
}

/// Moves each cell one down and adds the step, so that every value is known in closed form. Checks
/// them all, ghosts included, and gives the first step that it took.
fn shifting(
    comm: &Communicator,
    time: &mut Loop,
    steps: usize,
    on_save: &dyn Fn(usize),
) -> Result<usize> {
    let cell = |row: usize, column: usize, done: usize| {
        ((row + SHAPE[0] * done - done) % SHAPE[0] * 100 + column + (0..done).sum::<usize>()) as f64
    };
    let mut u = DistributedArray::<f64, Ix2>::zeros(comm, SHAPE, HaloBounds::periodic(1))?;
    let (top, left) = (u.owned_ranges()[0].start, u.owned_ranges()[1].start);
    u.owned_mut().indexed_iter_mut().for_each(|((i, j), it)| *it = cell(top + i, left + j, 0));
    u.exchange()?;
    let owned = (0..IDS).rev().filter(|id| *id as usize % comm.size() == comm.rank()).collect_vec();
    let map = IndexMap::new(comm, &owned, &Vec::from_iter((comm.rank() > 0).then_some(0)))?;
    let (mut powers, mut lists) =
        (MeshField::<u32>::zeros(&map, 2)?, RaggedField::<u16>::new(&map)?);
    let (mut history, mut first) = ((f64::NAN, Vec::<String>::new()), None);

    loop {
        let done = history.1.len();
        let hook = || on_save(done);
        let Some(step) = time.next(steps, || {
            let fields = State::new().field("u", &mut u).field("powers", &mut powers);
            let lists = fields.field("lists", &mut lists);
            lists.equal("history", &mut history).field("tripwire", Tripwire(&hook))
        })?
        else {
            break;
        };
        first.get_or_insert(step);
        let (rows, columns) = u.owned().dim();
        let above = u.local().slice(ndhalo::ndarray::s![..rows, 1..=columns]).to_owned();
        u.owned_mut().assign(&(above + step as f64));
        u.exchange()?;
        for ((entry, list), &id) in
            powers.owned_mut().chunks_mut(2).zip(lists.owned_mut()).zip(&owned)
        {
            (entry[0], entry[1]) = (entry[0] + id as u32 + 1, entry[1] * 2 + 1);
            list.extend((step as u64 % 3 == id % 3).then_some(step as u16));
        }
        powers.exchange().and_then(|()| lists.exchange())?;
        history.1.push(step.to_string());
    }

    for ((i, j), &value) in u.local().indexed_iter() {
        assert_eq!(
            value,
            cell(top + i + SHAPE[0] - 1, (left + j + SHAPE[1] - 1) % SHAPE[1], steps)
        );
    }
    for ((entry, list), &id) in powers.local().chunks(2).zip(lists.local()).zip(map.ids()) {
        assert_eq!(entry, [steps as u32 * (id as u32 + 1), (1 << steps) - 1]);
        assert_eq!(*list, (id as u16 % 3..steps as u16).step_by(3).collect_vec());
    }
    assert!(history.0.is_nan());
    assert_eq!(history.1, (0..steps).map(|step| step.to_string()).collect_vec());
    Ok(first.unwrap_or(steps))
}

fn in_folder(folder: &Path) -> Recovery {
    Recovery::new().folder(folder).every(2)
}

fn shift(folder: &Path, ranks: usize, steps: usize) -> Run<usize> {
    run(&in_folder(folder), ranks, |comm, time| shifting(comm, time, steps, &drop))
}

fn files(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let list = |folder: &Path| fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let paths = list(folder).flat_map(|checkpoint| list(&checkpoint));
    paths.map(|path| (path.strip_prefix(folder).unwrap().into(), fs::read(path).unwrap())).collect()
}

fn folder_of(files: &BTreeMap<PathBuf, Vec<u8>>) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (path, bytes) in files {
        fs::create_dir_all(folder.path().join(path).parent().unwrap()).unwrap();
        fs::write(folder.path().join(path), bytes).unwrap();
    }
    folder
}

#[test]
fn a_job_goes_on_with_any_rank_count() {
    let folder = tempfile::tempdir().unwrap();
    for (ranks, steps, first) in
        [(3, 7, 0), (3, 9, 6), (4, 10, 8), (1, 12, 10), (6, 12, 12), (2, 15, 12)]
    {
        assert_eq!(shift(folder.path(), ranks, steps).results.unwrap(), vec![first; ranks]);
    }
    // The first run has removed its own first, and no run another's.
    let kept = files(folder.path()).into_keys().filter(|path| path.ends_with("manifest"));
    let names = (2..=7).map(|number| PathBuf::from(format!("checkpoint-00000{number}/manifest")));
    assert_eq!(kept.collect_vec(), names.collect_vec());
    assert_error(shift(folder.path(), 2, 13).results, InvalidArgument, &["step 14", "the 13"]);
}

#[test]
fn equal_hash_maps_count_as_equal() {
    let folder = tempfile::tempdir().unwrap();
    let main = |_: &Communicator, time: &mut Loop| {
        let mut squares = std::collections::HashMap::new();
        while let Some(step) = time.next(20, || State::new().equal("squares", &mut squares))? {
            squares.insert(step, step * step);
        }
        Ok(squares.values().sum::<usize>())
    };
    for ranks in [3, 2] {
        let results = run(&in_folder(folder.path()).every(20), ranks, main).results;
        assert_eq!(results.unwrap(), vec![2470; ranks]);
    }
}

/// Three ranks wrote it, after four steps of `shifting`. It must never be written anew.
#[test]
fn the_first_format_version_can_be_read() {
    let kept = files(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/suite/recovery/version-1"));
    for ranks in [3, 2] {
        assert_eq!(shift(folder_of(&kept).path(), ranks, 5).results.unwrap(), vec![4; ranks]);
    }
}

#[test]
fn a_damaged_checkpoint_is_refused_by_name_and_kept() {
    let folder = tempfile::tempdir().unwrap();
    shift(folder.path(), 2, 4).results.unwrap();
    let sound = files(folder.path());
    let older = sound[Path::new("checkpoint-000001/rank-1")].clone();
    type Damage<'a> = &'a dyn Fn(&mut Vec<u8>);
    let damages: [(&str, Damage<'_>, &str); 9] = [
        ("rank-1", &|bytes| bytes.truncate(200), "truncated to 200 of"),
        ("rank-0", &|bytes| bytes.clear(), "truncated to 0 bytes"),
        ("rank-1", &|bytes| bytes[300] ^= 4, "checksum does not match"),
        ("rank-0", &|bytes| bytes.push(b'\n'), "corrupt"),
        ("rank-0", &|bytes| bytes[8] = 2, "newer format version 2"),
        ("rank-1", &|bytes| bytes.clone_from(&older), "another checkpoint"),
        ("manifest", &|bytes| bytes[24] ^= 1, "checksum does not match"),
        ("manifest", &|bytes| bytes[8] = 9, "newer format version 9"),
        ("manifest", &|bytes| bytes[0] = b'#', "another kind of file"),
    ];
    for (file, damage, phrase) in damages {
        let (mut damaged, name) = (sound.clone(), format!("checkpoint-000002/{file}"));
        damage(damaged.get_mut(Path::new(&name)).unwrap());
        let folder = folder_of(&damaged);
        let run = shift(folder.path(), 3, 5);
        let told = run.told();
        assert!(
            [&name, phrase, "restarting at step 2"].iter().all(|it| told.contains(it)),
            "{told}"
        );
        assert_eq!(run.results.unwrap(), [2; 3]);
        let after = files(folder.path());
        assert!(damaged.iter().all(|(path, bytes)| after[path] == *bytes));

        damaged.retain(|path, _| path.starts_with("checkpoint-000002"));
        let results = shift(folder_of(&damaged).path(), 2, 5).results;
        assert_error(results, Damaged, &["no good checkpoint", &name, phrase]);
    }
    fs::remove_file(folder.path().join("checkpoint-000002/rank-1")).unwrap();
    assert!(shift(folder.path(), 2, 3).told().contains("checkpoint-000002/rank-1: it is missing"));
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_leaves_the_last_checkpoint_whole() {
    for file in ["rank-1", "manifest"] {
        let folder = tempfile::tempdir().unwrap();
        let fill_disk = |done| {
            let draft = folder.path().join(format!("checkpoint-000003/{file}.draft"));
            if done == 6 && !draft.is_symlink() {
                // Whichever rank comes second finds it there.
                let _ = std::os::unix::fs::symlink("/dev/full", draft);
            }
        };
        let full =
            run(&in_folder(folder.path()), 2, |comm, time| shifting(comm, time, 9, &fill_disk));
        assert_error(
            full.results,
            System,
            &[file, "No space left", "last checkpoint on disk stays"],
        );
        assert_eq!(files(folder.path()).len(), 2 * 3);
        assert_eq!(shift(folder.path(), 3, 5).results.unwrap(), [4; 3]);
    }
}

#[test]
fn a_job_killed_while_it_writes_restarts_on_another_rank_count() {
    let launches = [Some(Launch::alone()), mpi_can_run(3).then(|| Launch::mpi(3))];
    for launch in launches.into_iter().flatten() {
        // The launched program has its own, which stays empty.
        let own = tempfile::tempdir().unwrap();
        let folder = std::env::var_os("FOLDER").map_or(own.path().into(), PathBuf::from);
        let half_written = folder.join("checkpoint-000003/rank-0");
        let program = || {
            fs::remove_dir(own.path()).unwrap();
            let ended = in_folder(&folder).run(3, |comm, time| {
                shifting(comm, time, 9, &|done| {
                    while (done, comm.rank()) == (6, 2) {
                        if half_written.exists() {
                            // SAFETY: it only ends this process, and with it the launcher's job.
                            unsafe { libc::raise(libc::SIGKILL) };
                        }
                        std::thread::yield_now();
                    }
                })
            });
            panic!("the job has survived: {ended:?}");
        };
        launch.env("FOLDER", folder.to_str().unwrap()).run(program, |ending| {
            assert!(!ending.status.success() && half_written.exists(), "{}", ending.output);
            let run = shift(&folder, 2, 9);
            assert!(run.told().contains("checkpoint-000003 was never finished"), "{}", run.told());
            assert_eq!(run.results.unwrap(), [4; 2]);
        });
    }
}

#[test]
fn a_state_that_does_not_suit_its_checkpoint_is_refused_by_name() {
    type Names = for<'a> fn(&'a mut DistributedArray<f64, Ix1>, &'a mut u64) -> State<'a>;
    let start = |folder: &Path, ranks, len: usize, state: Names| {
        let main = |comm: &Communicator, time: &mut Loop| {
            let mut u = DistributedArray::zeros(comm, len, HaloBounds::default())?;
            let mut seed = comm.rank() as u64;
            while time.next(2, || state(&mut u, &mut seed))?.is_some() {}
            comm.all_reduce(seed, ops::Max)
        };
        run(&in_folder(folder), ranks, main).results
    };
    let own: Names = |u, seed| State::new().field("u", u).per_rank("seed", seed);
    let equal: Names = |u, seed| State::new().equal("seed", seed).field("u", u);
    let folders = [own, equal].map(|state| {
        let folder = tempfile::tempdir().unwrap();
        start(folder.path(), 2, 8, state).unwrap();
        folder
    });
    let [of_own, of_equal] = folders.each_ref().map(|folder| folder.path());
    assert_error(start(of_own, 3, 8, own), Mismatch, &["checkpoint-000001", "\"seed\"", "start 2"]);
    assert_error(start(of_equal, 3, 8, equal), Mismatch, &["\"seed\"", "declared equal"]);
    assert_error(start(of_own, 2, 9, own), Mismatch, &["\"u\"", "[8]", "[9]"]);
    assert_error(start(of_own, 2, 8, equal), Mismatch, &["\"seed\" as a value per rank"]);
    let fewer: Names = |u, _| State::new().field("u", u);
    assert_error(start(of_own, 2, 8, fewer), Mismatch, &["\"seed\"", "does not name"]);
    assert_error(
        start(&of_own.join("checkpoint-000001/manifest"), 2, 8, own),
        System,
        &["cannot keep"],
    );
}
