//! The command under an MPI launcher.
#![cfg(feature = "mpi")]

mod common;
#[path = "common/launcher.rs"]
mod launcher;

use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};

use common::*;
use serde_json::Value;

fn ndhalo(ranks: usize, arguments: &[&str]) -> Command {
    let mut command = launcher::mpirun(ranks, NDHALO);
    command
        .arg(arguments[0])
        .args((arguments[0] == "bench").then_some("--quick"))
        .args(&arguments[1..]);
    command
}

/// MPI spins while it waits, so jobs that share cores crawl.
fn one_job_at_a_time() -> MutexGuard<'static, ()> {
    static CORES: Mutex<()> = Mutex::new(());
    CORES.lock().unwrap_or_else(PoisonError::into_inner)
}

fn assert_peers_timed(line: &Value) {
    let case = line["case"].as_str().unwrap();
    let (reduces, fields) = (case.ends_with("reduce"), case.starts_with("fields"));
    let (fills_box, petsc) = (case.starts_with("box") && !reduces, cfg!(feature = "petsc"));
    for (peer, applies) in [
        ("isend", !fields),
        ("persistent", !fields),
        ("datatype", !fields && !reduces),
        ("neighbor", !fields),
        ("petscsf", !fields && petsc),
        ("sweeps", fills_box),
        ("dmda", fills_box && petsc),
        ("separate", fields),
    ] {
        assert_eq!(line[peer].is_f64(), applies, "{peer}: {line}");
    }
    assert_eq!(line["mpi"].as_str(), ndhalo::mpi_version().as_deref());
}

#[test]
fn info_is_printed_once() {
    let _cores = one_job_at_a_time();
    let text = printed(&mut ndhalo(3, &["info"]));
    let ranks: Vec<_> =
        text.lines().filter_map(|line| line.strip_prefix("ranks:")).map(str::trim).collect();
    assert_eq!(ranks, ["3"]);
}

#[test]
fn every_peer_moves_every_shape() {
    let _cores = one_job_at_a_time();
    for ranks in [1, 2] {
        run_every_shape(&mut ndhalo(ranks, &["bench"]), ranks).iter().for_each(assert_peers_timed);
    }
}

#[test]
fn three_ranks_form_a_ring() {
    let _cores = one_job_at_a_time();

    let table = printed(&mut ndhalo(3, &["bench", "--case", "cube 16 8 1"]));
    assert!(table.contains("best peer") && table.contains("Geometric mean"), "{table}");
}

#[test]
fn four_ranks_form_a_grid() {
    let _cores = one_job_at_a_time();
    assert_peers_timed(&json_lines(&mut ndhalo(4, &["bench", "--case", "box 8 4"]))[0]);
}

#[test]
fn every_peer_moves_a_graph() {
    let _cores = one_job_at_a_time();
    let folder = tempfile::tempdir().unwrap();
    let graph = write(folder.path(), "clique", &clique());
    for ranks in [1, 2] {
        run_clique(&mut ndhalo(ranks, &["bench"]), &graph, ranks)
            .iter()
            .for_each(assert_peers_timed);
    }
}

#[test]
fn errors_are_printed_once() {
    let _cores = one_job_at_a_time();
    let folder = tempfile::tempdir().unwrap();
    let cut = write(folder.path(), "cut", "3 2\n2\n1 3\n");
    assert_refused(ndhalo(3, &["bench", "--graph"]).arg(cut), "line 3: the file ends here");
    assert_refused(&mut ndhalo(2, &["bench", "--case", "span 0"]), "at least 1");
    assert_refused(&mut ndhalo(2, &["bench", "--ranks", "3"]), "leave --ranks out");
}
