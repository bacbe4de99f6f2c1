//! The memory that processes share is private, never outlives them, and may be scarce.

use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use ndhalo::{Route, Settings};

use crate::common::launch::{Ending, Launch};
use crate::common::ring::Ring;
use crate::common::segments::segments_of;

fn within_an_exchanging_job(body: impl Fn(&ndhalo::Communicator) + Sync) {
    let outcome = Settings::default().run(1, |comm| {
        let mut ring = Ring::new(comm, 1000)?;
        ring.check_round(0)?;
        assert_eq!(ring.route(), Route::SharedSlot);
        body(comm);
        comm.barrier()
    });
    outcome.unwrap();
}

#[test]
fn segments_are_private_and_have_no_name_to_leave_behind() {
    Launch::mpi(2).succeeds(|| {
        // SAFETY: it has no preconditions.
        unsafe { libc::umask(0) };
        within_an_exchanging_job(|_| {
            let segments = segments_of("self");
            assert_eq!(segments.len(), 2, "our own and the neighbour's");
            assert!(segments.iter().all(|file| (file.mode() & 0o777, file.nlink()) == (0o600, 0)));
        });
        assert_eq!(segments_of("self").len(), 0);
    });
}

#[test]
fn no_segment_outlives_a_killed_rank() {
    const PROCESS: &str = "holds segments: ";
    let program = || {
        within_an_exchanging_job(|comm| {
            let processes = comm.all_gather(&[std::process::id()]).unwrap();
            if comm.rank() == 1 {
                processes.iter().for_each(|process| println!("\n{PROCESS}{process}"));
                // SAFETY: it only ends this process.
                unsafe { libc::raise(libc::SIGKILL) };
            }
        });
    };
    Launch::mpi(2).run(program, |Ending { status, output }| {
        let processes: Vec<_> =
            output.lines().filter_map(|line| line.strip_prefix(PROCESS)).collect();
        assert!(!status.success() && processes.len() == 2, "{status}:\n{output}");
        // A launcher may return while the survivor is still dying.
        let start = Instant::now();
        while processes.iter().any(|process| !segments_of(process).is_empty()) {
            assert!(start.elapsed() < Duration::from_secs(60), "a rank outlives its job");
            std::thread::sleep(Duration::from_millis(10));
        }
        let names = std::fs::read_dir("/dev/shm").unwrap().map(|file| file.unwrap().file_name());
        assert_eq!(names.filter(|name| name.to_string_lossy().contains("ndhalo")).count(), 0);
    });
}

/// What `ulimit -f` does. MPI has started by now, and made its own files.
fn limit_file_size(bytes: u64) {
    let limit = libc::rlimit { rlim_cur: bytes, rlim_max: bytes };
    // SAFETY: `limit` is valid for the call.
    assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_FSIZE, &limit) }, 0);
}

#[test]
fn mpi_carries_what_a_file_size_limit_keeps_out_of_shared_memory() {
    Launch::mpi(2).succeeds(|| {
        for (limit, routes) in
            [(64 << 10, [Route::SharedSlot, Route::Message]), (0, [Route::Message, Route::Message])]
        {
            let outcome = Settings::default().run(1, |comm| {
                if comm.rank() == 1 {
                    limit_file_size(limit);
                }
                for (width, route) in [10, 10_000].into_iter().zip(routes) {
                    let mut ring = Ring::new(comm, width)?;
                    (0..3).try_for_each(|round| ring.check_round(round))?;
                    assert_eq!(ring.route(), route, "width {width}, limit {limit}");
                }
                Ok(())
            });
            outcome.unwrap();
        }
    });
}

#[test]
fn one_rank_without_shared_memory_is_reached_by_messages() {
    Launch::mpi(2).succeeds(|| {
        let mut settings = Settings::default();
        settings.shared_memory = ndhalo::run(1, |comm| Ok(comm.rank())).unwrap() == [0];
        let route = settings.run(1, |comm| {
            let mut ring = Ring::new(comm, 10)?;
            ring.check_round(0).map(|()| ring.route())
        });
        assert_eq!(route.unwrap(), [Route::Message]);
    });
}
