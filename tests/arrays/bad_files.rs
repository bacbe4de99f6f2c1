//! Files that cannot be read or written: every rank gets an error that names the file and the
//! cause, and neither the array nor the old file changes.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use ndhalo::ErrorKind::{self, InvalidArgument, Mismatch, System};
use ndhalo::ndarray::{Ix2, IxDyn};
use ndhalo::{Communicator, Decomposition, DistributedArray, HaloBounds, Result};

use crate::common::mutate::{self, mutated};
use crate::common::variant::MESSAGES;
use crate::common::{assert_error, for_each_isolated_job, on_ranks};
use crate::npy_fixtures::{Folder, npy, with_header};

type Grid = DistributedArray<f64, Ix2>;

fn sevens(comm: &Communicator) -> Result<Grid> {
    let mut u = Grid::zeros(comm, [3, 4], HaloBounds::open(1))?;
    u.local_mut().fill(7.0);
    Ok(u)
}

fn good_file() -> Vec<u8> {
    npy(1, "<f8", false, &[3, 4], &[0; 96])
}

fn in_folder(body: impl Fn(&Communicator, &Folder) -> Result<()> + Sync) {
    on_ranks(3, |comm| Folder::with(comm, |folder| body(comm, folder)));
}

#[track_caller]
fn assert_unreadable(u: &mut Grid, path: &Path, kind: ErrorKind, cause: &str) {
    let phrases = ["cannot read", path.to_str().unwrap(), cause];
    assert_error(u.read_npy(path), kind, &phrases);
    assert_error(Grid::from_npy(u.comm(), path, HaloBounds::open(1)), kind, &phrases);
    assert!(u.local().iter().all(|&cell| cell == 7.0));
}

#[test]
fn a_file_that_is_cut_anywhere() {
    in_folder(|comm, folder| {
        let mut u = sevens(comm)?;
        for version in [1, 2] {
            let file = npy(version, "<f8", false, &[3, 4], &[0; 96]);
            for len in (0..14).chain([60, 127, 128, 129, file.len() - 8, file.len() - 1]) {
                let path = folder.file("u.npy", &file[..len])?;
                assert_unreadable(&mut u, &path, InvalidArgument, "truncated");
            }
        }
        Ok(())
    });
}

#[test]
fn a_file_that_holds_something_else() {
    let plain = |descr, shape: &[usize]| npy(1, descr, false, shape, &[0; 96]);
    let records = "{'descr': [('a', '<f8')], 'fortran_order': False, 'shape': (3, 4)}";
    let negative = "{'descr': '<f8', 'fortran_order': False, 'shape': (-3, 4)}";
    let files = [
        (plain("<i8", &[3, 4]), "'<i8', but the array's is f64"),
        (plain("<f4", &[3, 4]), "'<f4'"),
        (plain("<c8", &[3, 4]), "'<c8'"),
        (plain("|O", &[3, 4]), "'|O'"),
        (with_header(1, records, &[0; 96]), "[('a', '<f8')]"),
        (plain("<f8", &[12]), "[12], but the array's type has 2 axes"),
        (plain("<f8", &[1 << 20, 1 << 20]), "truncated"),
        (plain("<f8", &[usize::MAX / 2 + 7, 2]), "truncated"),
        (plain("<f8", &[2, 4]), "needs only"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\xff{}".to_vec(), "truncated"),
        (with_header(2, &" ".repeat(1 << 18), &[]), "too many"),
        (with_header(1, &"(".repeat(5000), &[]), "header"),
        (with_header(1, negative, &[]), "shape"),
        (with_header(1, "{'descr': '<f8'}", &[]), "fortran_order"),
        ([b"\x93NUMPY\x04", &good_file()[7..]].concat(), "version"),
        (b"1.0, 2.0\n3.0, 4.0\n".to_vec(), "no `.npy` file"),
    ];
    in_folder(|comm, folder| {
        let mut u = sevens(comm)?;
        for (file, cause) in &files {
            assert_unreadable(&mut u, &folder.file("u.npy", file)?, InvalidArgument, cause);
        }
        let transposed = folder.file("u.npy", &plain("<f8", &[4, 3]))?;
        assert_error(u.read_npy(transposed), InvalidArgument, &["u.npy", "[4, 3]", "[3, 4]"]);
        assert!(u.local().iter().all(|&cell| cell == 7.0));
        let scalar = folder.file("u.npy", &npy(1, "<f8", false, &[], &[0; 8]))?;
        let outcome = DistributedArray::<f64, IxDyn>::from_npy(comm, scalar, HaloBounds::open(1));
        assert_error(outcome, InvalidArgument, &["u.npy", "0 axes"]);
        Ok(())
    });
}

#[test]
fn a_path_that_leads_to_no_file() {
    in_folder(|comm, folder| {
        let mut u = sevens(comm)?;
        folder.prepare(|| {
            fs::create_dir(folder.path("folder"))?;
            symlink("loop", folder.path("loop"))
        })?;
        assert_unreadable(&mut u, &folder.path("missing.npy"), System, "No such file");
        assert_unreadable(&mut u, &folder.path("folder"), InvalidArgument, "no regular file");
        for (name, kind, cause) in [
            ("missing/u.npy", System, "folder is missing"),
            ("folder", InvalidArgument, "no regular file"),
            ("loop", InvalidArgument, "links"),
        ] {
            assert_error(u.write_npy(folder.path(name)), kind, &["cannot write", name, cause]);
        }
        folder.assert_holds_only(&["folder", "loop"])
    });
}

#[test]
fn ranks_that_name_different_files_or_arrays() {
    in_folder(|comm, folder| {
        let paths = [folder.file("a.npy", &good_file())?, folder.file("b.npy", &good_file())?];
        let (mut arrays, odd) = ([sevens(comm)?, sevens(comm)?], usize::from(comm.rank() == 2));
        let phrases = ["rank 2", "a.npy", "b.npy", "`path`"];
        assert_error(arrays[0].read_npy(&paths[odd]), Mismatch, &phrases);
        assert_error(arrays[0].write_npy(&paths[odd]), Mismatch, &phrases);
        assert_error(Grid::from_npy(comm, &paths[odd], HaloBounds::open(1)), Mismatch, &phrases);
        assert_error(arrays[odd].write_npy(&paths[0]), Mismatch, &["a.npy", "the array"]);
        assert!(arrays[0].local().iter().all(|&cell| cell == 7.0));
        assert_eq!([fs::read(&paths[0])?, fs::read(&paths[1])?], [good_file(), good_file()]);
        folder.assert_holds_only(&["a.npy", "b.npy"])
    });
}

/// Makes this process's writes past `bytes` in a file fail, as on a full disk.
fn limit_file_size(bytes: libc::rlim_t) {
    let limit = libc::rlimit { rlim_cur: bytes, rlim_max: bytes };
    // SAFETY: ignoring a signal runs no code, and `limit` outlives the call.
    unsafe {
        libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
        assert_eq!(libc::setrlimit(libc::RLIMIT_FSIZE, &limit), 0);
    }
}

#[test]
fn a_write_that_fails_on_the_last_rank_leaves_the_old_file() {
    // The limit would apply to shared memory too.
    for_each_isolated_job(3, &[MESSAGES], |job| {
        job.succeeds(|comm| {
            Folder::with(comm, |folder| {
                let old = folder.file("old.npy", &good_file())?;
                limit_file_size(60_000);
                for grid in [[3, 1], [1, 3]] {
                    let cells = Decomposition::with_grid(comm, &[90, 90], &grid)?;
                    let u = Grid::over(&cells, HaloBounds::open(1))?;
                    for name in ["old.npy", "new.npy"] {
                        let outcome = u.write_npy(folder.path(name));
                        assert_error(outcome, System, &["rank 2", name, "too large"]);
                        assert_eq!(fs::read(&old)?, good_file());
                        folder.assert_holds_only(&["old.npy"])?;
                    }
                }
                Ok(())
            })
        });
    });
}

#[test]
fn a_mutated_file_is_read_or_refused() {
    let header = "{'descr': '<f8', 'fortran_order': False, 'shape': (3, 4), }";
    let read = |comm: &Communicator| {
        Folder::with(comm, |folder| {
            let (rng, mut accepted) = (&mut fastrand::Rng::with_seed(0), 0);
            for case in 0..mutate::cases(300) {
                let file = match case % 3 {
                    0 => mutated(&good_file(), rng),
                    version => {
                        let header =
                            String::from_utf8_lossy(&mutated(header.as_bytes(), rng)).into_owned();
                        with_header(version as u8, &header, &[0; 96])
                    }
                };
                let path = folder.file("u.npy", &file)?;
                match DistributedArray::<f64, IxDyn>::from_npy(comm, path, HaloBounds::default()) {
                    Ok(u) => {
                        accepted += 1;
                        assert!(8 * u.owned().len() < file.len(), "{}", file.escape_ascii());
                    }
                    Err(error) => assert_eq!(
                        error.kind(),
                        InvalidArgument,
                        "{}: {error}",
                        file.escape_ascii()
                    ),
                }
            }
            assert!(accepted > 0, "some mutations are harmless");
            Ok(())
        })
    };
    ndhalo::run(1, read).unwrap();
}
