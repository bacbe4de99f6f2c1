//! How a program is started decides what its ranks are, and a launch that cannot work says so.

use ndhalo::ErrorKind::InvalidArgument;

use crate::common::assert_error;
use crate::common::launch::Launch;

fn assert_runs_on_threads() {
    let places = ndhalo::run(3, |comm| Ok((comm.rank(), comm.info().transport))).unwrap();
    assert_eq!(places, [0, 1, 2].map(|rank| (rank, "threads".to_owned())));
}

#[test]
fn one_process_in_a_batch_shell_uses_threads() {
    let shell = Launch::alone().env("SLURM_JOB_ID", "7").env("SLURM_NTASKS", "64");
    shell.env("SLURM_PROCID", "0").succeeds(assert_runs_on_threads);
}

#[test]
fn a_rank_count_out_of_range_is_refused() {
    for ranks in [0, usize::MAX] {
        assert_error(ndhalo::run(ranks, |_| Ok(())), InvalidArgument, &["`ranks`", "1 to"]);
    }
}

#[test]
fn the_environment_changes_the_settings() {
    Launch::alone().env("NDHALO_SHARED_MEMORY", "0").env("NDHALO_THREADS", "3").succeeds(|| {
        let info = ndhalo::run(1, |comm| Ok(comm.info())).unwrap().remove(0);
        assert_eq!((info.shared_memory, info.pool_threads), (false, 3));
    });
}

#[test]
fn a_bad_setting_is_refused_by_name() {
    for (name, value) in
        [("NDHALO_SHARED_MEMORY", "yes"), ("NDHALO_THREADS", "0"), ("NDHALO_LARGEST_SLOT", "-1")]
    {
        Launch::alone().env(name, value).succeeds(|| {
            assert_error(ndhalo::run(1, |_| Ok(())), InvalidArgument, &[name, value, "set it to"]);
        });
    }
}

#[cfg(not(feature = "mpi"))]
mod without_mpi {
    use super::*;
    use crate::common::left_out;

    fn assert_refused() {
        let phrases = ["2 processes", "has no MPI", "feature `mpi`"];
        assert_error(ndhalo::run(2, |_| Ok(())), ndhalo::ErrorKind::Launch, &phrases);
    }

    #[test]
    fn every_kind_of_launcher_is_noticed() {
        for (name, value) in [
            ("OMPI_COMM_WORLD_SIZE", "2"),
            ("PMI_SIZE", "2"),
            ("SLURM_STEP_NUM_TASKS", "2"),
            ("PMIX_RANK", "1"),
        ] {
            Launch::alone().env(name, value).succeeds(assert_refused);
        }
    }

    #[test]
    fn a_real_launcher_may_start_only_one_process() {
        for variable in ["MPIRUN", "OTHER_MPIRUN"] {
            let Ok(launcher) = std::env::var(variable) else {
                left_out(format_args!("a launcher, as {variable} is not set"));
                continue;
            };
            Launch::by(&launcher, 2).succeeds(assert_refused);
            Launch::by(&launcher, 1).succeeds(assert_runs_on_threads);
        }
    }
}

#[cfg(feature = "mpi")]
mod with_mpi {
    use ndhalo::{Communicator, Result};

    use super::*;
    use crate::common::{count, left_out};

    /// Ends the process as a `main` does that returns what `run` gives it.
    fn main_running(body: impl Fn(&Communicator) -> Result<()> + Sync) {
        if let Err(error) = ndhalo::run(1, body) {
            eprintln!("Error: {error:?}");
            std::process::exit(1);
        }
    }

    #[test]
    fn the_world_is_the_launchers_whatever_is_asked_for() {
        Launch::mpi(2).succeeds(|| {
            for ranks in [1, 5] {
                let seen = ndhalo::run(ranks, |comm| Ok((comm.size(), comm.info().transport)));
                assert_eq!(seen.unwrap(), [(2, "MPI".to_owned())]);
            }
        });
    }

    #[test]
    fn the_other_mpis_launcher_is_refused() {
        let Ok(launcher) = std::env::var("OTHER_MPIRUN") else {
            return left_out("everything, as OTHER_MPIRUN is not set");
        };
        let phrases = ["started 2 processes", "use the launcher of the MPI", "MPICC"];
        Launch::by(&launcher, 2).fails(&phrases, || main_running(|_| Ok(())));
    }

    #[test]
    fn a_panic_fails_the_launch() {
        Launch::mpi(2).fails(&["rank 1: panicked: no luck"], || {
            main_running(|comm| if comm.rank() == 1 { panic!("no luck") } else { comm.barrier() });
        });
    }

    #[test]
    fn an_early_return_fails_the_launch() {
        Launch::mpi(2).fails(&["rank 1: returned"], || {
            main_running(|comm| if comm.rank() == 1 { Ok(()) } else { comm.barrier() });
        });
    }

    #[test]
    fn an_exit_inside_run_fails_the_launch() {
        Launch::mpi(2).fails(&["exited inside `run`"], || {
            main_running(
                |comm| if comm.rank() == 1 { std::process::exit(0) } else { comm.barrier() },
            );
        });
    }

    #[test]
    fn an_exit_between_runs_fails_the_launch() {
        Launch::mpi(2).fails(&["rank 1 is exiting", "equally often"], || {
            if ndhalo::run(1, |comm| Ok(comm.rank())).unwrap() == [0] {
                main_running(Communicator::barrier);
            }
        });
    }

    #[test]
    fn a_failure_ends_ranks_that_never_call_the_library_again() {
        if count(0, 1) == 0 {
            return left_out("everything, as it waits for seconds; set NDHALO_TEST_FULL=1");
        }
        Launch::mpi(2).fails(&["rank 1", "no luck", "aborting"], || {
            main_running(|comm| {
                if comm.rank() == 1 {
                    panic!("no luck");
                }
                loop {
                    std::thread::park();
                }
            });
        });
    }
}
