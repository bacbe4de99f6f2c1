//! Programs that make MPI calls of their own.

use ndhalo::mpi::collective::SystemOperation;
use ndhalo::mpi::topology::Color;
use ndhalo::mpi::traits::{Communicator as _, CommunicatorCollectives, Destination, Source};
use ndhalo::mpi::{self, Threading};
use ndhalo::{Communicator, ErrorKind};

use crate::common::launch::Launch;
use crate::common::ring::Ring;
use crate::common::{assert_error, mpi_can_run};

fn sum_of_ones(comm: &impl CommunicatorCollectives) -> i32 {
    let mut sum = 0;
    comm.all_reduce_into(&1, &mut sum, SystemOperation::sum());
    sum
}

fn exchange_on(comm: &Communicator) -> ndhalo::Result<()> {
    [1, 40_000].into_iter().try_for_each(|width| Ring::new(comm, width)?.check_round(0))
}

#[test]
fn a_program_hands_over_its_world_at_any_thread_level() {
    for level in [Threading::Single, Threading::Funneled, Threading::Multiple] {
        Launch::mpi(2).succeeds(|| {
            let (universe, _) = mpi::initialize_with_threading(level).unwrap();
            let world = universe.world();
            let comm = Communicator::from_mpi(&world).unwrap();
            assert_eq!((comm.rank(), comm.size()), (world.rank() as usize, 2));
            exchange_on(&comm).unwrap();
            comm.close().unwrap();

            ndhalo::run(1, exchange_on).unwrap();
            assert_eq!(sum_of_ones(&world), 2, "MPI is still the program's");
        });
    }
}

#[test]
fn finalizing_mpi_ends_jobs_that_were_not_closed() {
    Launch::mpi(2).succeeds(|| {
        let universe = mpi::initialize().unwrap();
        let comms = [(); 2].map(|()| Communicator::from_mpi(&universe.world()).unwrap());
        let mut ring = Ring::new(&comms[1], 40_000).unwrap();
        exchange_on(&comms[0]).unwrap();
        ring.halo.exchange_begin(&ring.field(0)).unwrap();
        drop(universe);

        assert_error(comms[0].barrier(), ErrorKind::CallOrder, &["job has ended"]);
        assert_error(ring.halo.progress(), ErrorKind::CallOrder, &["job has ended"]);
        assert_error(
            ndhalo::run(1, |_| Ok(())),
            ErrorKind::Launch,
            &["before the program finalizes"],
        );
    });
}

#[test]
fn a_rank_that_finalizes_early_ends_the_others_wait() {
    Launch::mpi(2).succeeds(|| {
        let universe = mpi::initialize().unwrap();
        let comm = Communicator::from_mpi(&universe.world()).unwrap();
        let mut ring = Ring::new(&comm, 1).unwrap();
        if comm.rank() == 0 {
            assert_error(ring.check_round(0), ErrorKind::RankLeft, &["rank 1:", "still waits"]);
        }
    });
}

#[test]
fn parts_of_the_world_are_separate_jobs() {
    if mpi_can_run(3) {
        Launch::mpi(3).succeeds(|| {
            let universe = mpi::initialize().unwrap();
            let world = universe.world();
            let part = world.split_by_color(Color::with_value(world.rank() % 2)).unwrap();
            let comm = Communicator::from_mpi(&part).unwrap();
            assert_eq!(comm.size(), part.size() as usize);
            drop(part);
            exchange_on(&comm).unwrap();
            comm.close().unwrap();
        });
    }
}

#[test]
fn a_raw_communicator_has_the_same_ranks_and_its_own_messages() {
    Launch::mpi(2).succeeds(|| {
        let outcome = ndhalo::run(1, |world| {
            let reversed = world.split(0, -(world.rank() as i64))?;
            let raw = reversed.raw_mpi()?;
            assert_eq!((raw.rank() as usize, sum_of_ones(&raw)), (reversed.rank(), 2));
            if raw.rank() == 0 {
                raw.process_at_rank(1).send(&7u8);
            }
            exchange_on(&reversed)?;
            if raw.rank() == 1 {
                assert_eq!(raw.any_process().receive::<u8>().0, 7);
            }
            Ok(())
        });
        outcome.unwrap();
    });
}

#[test]
fn threads_have_no_raw_communicator() {
    let outcome = ndhalo::run(2, |comm| comm.raw_mpi().map(drop));
    assert_error(outcome, ErrorKind::Launch, &["do not run on MPI", "mpirun"]);
}
