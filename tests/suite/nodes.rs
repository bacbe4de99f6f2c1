//! Jobs on several hosts, which are network namespaces of `scripts/mpirun-nodes`.

use std::process::Command;
use std::time::Duration;

use ndhalo::ndarray::Ix2;
use ndhalo::{Communicator, DistributedArray, HaloBounds, Result, Route, Settings, Stencil, ops};

use crate::common::launch::{Ending, Launch};
use crate::common::ring::Ring;
use crate::common::variant::TUNING_CALLS;
use crate::common::{count, left_out};

/// Four ranks, two on each host.
fn on_two_nodes(options: &str) -> Option<Launch> {
    if !ndhalo::mpi_version().is_some_and(|version| version.contains("Open MPI")) {
        left_out("several hosts, whose launcher is for Open MPI");
        return None;
    }
    Some(Launch::by(&format!("scripts/mpirun-nodes {options}"), 4))
}

fn check_rings(comm: &Communicator) -> Result<()> {
    assert_eq!(comm.info().node_ranks, 2);
    for width in [1, 600, 40_000] {
        let mut ring = Ring::new(comm, width)?;
        (0..TUNING_CALLS).try_for_each(|round| ring.check_round(round))?;
        for neighbour in ring.halo.neighbours() {
            let is_message =
                matches!(neighbour.route, Some(Route::Message | Route::MessageInPlace));
            assert_eq!(is_message, neighbour.rank / 2 != comm.rank() / 2, "{neighbour:?}");
        }
    }
    assert_eq!(comm.all_reduce(comm.rank(), ops::Plus)?, 6);
    Ok(())
}

/// Each step moves the field by one cell along both axes.
fn check_deep_halos(comm: &Communicator) -> Result<()> {
    let (side, steps) = (96, 37);
    let mut u = DistributedArray::<f64, Ix2>::zeros(comm, [side; 2], HaloBounds::periodic(1))?;
    let mut expected = u.zeros_like()?;
    u.fill_with(|(row, column)| (row * side + column) as f64);
    expected
        .fill_with(|(row, column)| ((row + steps) % side * side + (column + steps) % side) as f64);
    Stencil::new([([1, 1], 1.0)])?.apply(&mut u, steps)?;
    assert_eq!(u.owned(), expected.owned());
    Ok(())
}

#[test]
fn one_plan_mixes_shared_memory_and_tcp_at_any_delay() {
    for launch in ["", "--delay 1"].into_iter().filter_map(on_two_nodes) {
        launch.succeeds(|| {
            ndhalo::run(4, |comm| check_rings(comm).and_then(|()| check_deep_halos(comm))).unwrap();
        });
    }
}

fn set_link(state: &str) {
    assert!(Command::new("ip").args(["link", "set", "data", state]).status().unwrap().success());
}

/// Exchanges around a ring while the hosts' links are down: until they are `mended`, or for ever.
fn exchange_across_a_cut(settings: &Settings, mended: Option<Duration>) {
    let outcome = settings.run(4, |comm| {
        let mut ring = Ring::new(comm, 8)?;
        let node = comm.split_by_node()?;
        ring.check_round(0)?;
        comm.barrier()?;
        // Lets the barrier's last messages arrive.
        std::thread::sleep(Duration::from_millis(100));
        if comm.rank() % 2 == 0 {
            set_link("down");
            std::thread::spawn(move || mended.map(std::thread::sleep).map(|()| set_link("up")));
        }
        node.barrier()?;
        ring.check_round(1)
    });
    outcome.unwrap();
}

#[test]
fn a_cut_link_is_reported_with_the_peer_behind_it() {
    let Some(launch) = on_two_nodes("") else { return };
    let mut settings = Settings::default();
    settings.stall_report = Some(Duration::from_millis(400));
    launch.run(
        || exchange_across_a_cut(&settings, Some(Duration::from_millis(1300))),
        |Ending { status, output }| {
            assert!(status.success(), "the job goes on once the link is mended:\n{output}");
            for [rank, peer] in [[0, 3], [1, 2], [2, 1], [3, 0]] {
                let names_peer = |line: &str| {
                    line.contains(&format!("rank {rank} has waited"))
                        && line.contains("a halo `exchange` (call 2")
                        && line.ends_with(&format!("for rank {peer}."))
                };
                assert!(output.lines().any(names_peer), "no report from rank {rank}:\n{output}");
            }
        },
    );
}

#[test]
fn a_timeout_ends_a_job_whose_link_stays_cut() {
    if count(0, 1) == 0 {
        return left_out("the ten seconds for which a failed job waits for the others");
    }
    let Some(launch) = on_two_nodes("") else { return };
    let mut settings = Settings::default();
    settings.timeout = Some(Duration::from_secs(1));
    launch.fails(&["a halo `exchange` (call 2", "NDHALO_TIMEOUT"], || {
        exchange_across_a_cut(&settings, None)
    });
}
