//! A rank that panics or leaves early ends every wait, and the job reports why.

use std::time::{Duration, Instant};

use ndhalo::{Communicator, Error, ErrorKind, Result, ops, wait_any};

use crate::common::ring::Ring;
use crate::common::variant::{ALL, ROUTES, SHARED};
use crate::common::{assert_error, for_each_job};

/// What a rank has when it starts to wait.
struct Rank<'a> {
    world: &'a Communicator,
    part: Communicator,
    ring: Ring,
}

type Wait = fn(&mut Rank) -> Result<()>;

/// Each of them waits for rank 1.
const WAITS: &[(&str, Wait)] = &[
    ("barrier", |rank| rank.world.barrier()),
    ("barrier of a part", |rank| rank.part.barrier()),
    ("broadcast", |rank| rank.world.broadcast(&mut vec![0u64; 10_000], 1)),
    ("small all_reduce", |rank| rank.world.all_reduce(1u64, ops::Plus).map(drop)),
    ("large all_reduce", |rank| rank.world.all_reduce_in_place(&mut [1u64; 999], ops::Plus)),
    ("gather", |rank| rank.world.gather(&[1u64], 0).map(drop)),
    ("split", |rank| rank.world.split(0, 0).map(drop)),
    ("receive", |rank| rank.world.receive::<u64>(1, 0).map(drop)),
    ("synchronous send", |rank| rank.world.send_synchronous(&vec![1u64; 50_000], 1, 0)),
    ("probe", |rank| rank.world.probe(1, 0).map(drop)),
    ("request", |rank| rank.world.begin().all_gather(vec![1u64; 999])?.finish().map(drop)),
    ("wait_any", |rank| wait_any(&mut [rank.world.begin().receive::<u8>(1, 0)?]).map(drop)),
    ("sparse_exchange", |rank| rank.world.sparse_exchange([(1, vec![1u64; 50_000])]).map(drop)),
    ("set-up", |rank| Ring::new(rank.world, 1).map(drop)),
    ("exchange", |rank| rank.ring.check_round(0)),
    ("reduce", |Rank { ring, .. }| ring.halo.reduce(&mut ring.field(0), ops::Plus)),
    ("finalize", |Rank { ring, .. }| {
        ring.halo.exchange_begin(&ring.field(0))?;
        ring.halo.exchange_finalize(&mut ring.field(0))
    }),
];

/// A wait that the user writes. It gives up at last, so that a hang fails only its own test.
const PROGRESS_LOOP: (&str, Wait) = ("progress", |Rank { ring, .. }| {
    ring.halo.exchange_begin(&ring.field(0))?;
    let start = Instant::now();
    while !ring.halo.progress()? {
        assert!(start.elapsed() < Duration::from_secs(20), "a loop on `progress` never ends");
        std::thread::yield_now();
    }
    Ok(())
});

/// Rank 1 ends with `leave` while the two others are in each of the `waits`.
fn assert_waits_end(
    waits: &[(&str, Wait)],
    leave: fn() -> Result<()>,
    kind: ErrorKind,
    phrases: &[&str],
) {
    for_each_job(3, ROUTES, |job| {
        for (name, wait) in waits {
            println!("{job}: waiting in {name}");
            let outcome = job.run(|world| {
                let part = world.split(0, 0)?;
                let mut rank = Rank { world, part, ring: Ring::new(world, 2000)? };
                if world.rank() != 1 {
                    world.send(&[0u8], 1, 1)?;
                    return Err(wait(&mut rank).expect_err("a wait ended without rank 1"));
                }
                // Otherwise the others could hear of the failure before they start to wait.
                world.receive::<u8>(0, 1).and(world.receive::<u8>(2, 1))?;
                leave()
            });
            assert_error(outcome, kind, phrases);
        }
    });
}

#[test]
fn a_panic_ends_every_wait() {
    let waits = [WAITS, &[PROGRESS_LOOP]].concat();
    assert_waits_end(&waits, || panic!("no luck"), ErrorKind::Panicked, &["rank 1:", "no luck"]);
}

#[test]
fn an_error_ends_every_wait() {
    let waits = [WAITS, &[PROGRESS_LOOP]].concat();
    assert_waits_end(
        &waits,
        || Err(Error::other("no luck")),
        ErrorKind::Other,
        &["rank 1: no luck"],
    );
}

const RETURNED: &[&str] = &["rank 1:", "still waits", "make the same"];

#[test]
fn an_early_return_ends_every_wait() {
    assert_waits_end(WAITS, || Ok(()), ErrorKind::RankLeft, RETURNED);
}

#[test]
fn an_early_return_ends_a_loop_on_progress() {
    assert_waits_end(&[PROGRESS_LOOP], || Ok(()), ErrorKind::RankLeft, RETURNED);
}

#[test]
fn dropping_a_plan_or_communicator_ends_the_wait_on_it() {
    for_each_job(2, ROUTES, |job| {
        let outcome = job.run(|comm| {
            let ring = Some(Ring::new(comm, 1)?).filter(|_| comm.rank() == 0);
            ring.map_or_else(|| comm.barrier(), |mut ring| ring.check_round(0))
        });
        assert_error(outcome, ErrorKind::RankLeft, &["rank 1:", "dropped its plan"]);

        let outcome = job.run(|comm| {
            let part = Some(comm.split(0, 0)?).filter(|_| comm.rank() == 0);
            part.as_ref().unwrap_or(comm).barrier()
        });
        assert_error(outcome, ErrorKind::RankLeft, &["rank 1:", "dropped its communicator"]);
    });
}

/// The calls in which a plan streams, lends, and packs whole.
const CALLS_OF_EACH_METHOD: [usize; 3] = [0, 6, 11];

#[test]
fn a_panic_ends_a_wait_that_has_lent_memory() {
    for_each_job(2, ALL, |job| {
        for fatal_call in CALLS_OF_EACH_METHOD {
            let outcome = job.run(|comm| {
                let mut ring = Ring::new(comm, 1000)?;
                (0..fatal_call).try_for_each(|round| ring.check_round(round))?;
                if comm.rank() == 1 {
                    comm.receive::<u8>(0, 0)?;
                    std::thread::sleep(Duration::from_millis(2));
                    panic!("no luck");
                }
                comm.send(&[0u8], 1, 0)?;
                ring.check_round(fatal_call)
            });
            assert_error(outcome, ErrorKind::Panicked, &["rank 1:", "no luck"]);
        }
    });
}

/// Both ranks fail while the message is under way.
#[test]
fn a_failure_within_a_long_message_never_gives_a_part_of_it() {
    for_each_job(2, ROUTES, |job| {
        let outcome = job.run(|comm| {
            let values = vec![comm.rank(); 100_000];
            if comm.rank() == 0 {
                comm.send_buffered(&values, 1, 0)?;
                return Err(Error::other("no luck"));
            }
            comm.probe(0, 0)?;
            let mut receive = comm.begin().receive_into(values, 0, 0)?;
            comm.fail(Error::other("no luck"));
            assert!(receive.wait().map_or(true, |values| values == [0; 100_000]));
            comm.check()
        });
        assert_error(outcome, ErrorKind::Other, &["no luck"]);
    });
}

#[test]
fn a_panic_in_a_halo_op_ends_the_job_on_every_route() {
    for_each_job(2, ALL, |job| {
        for fatal_call in CALLS_OF_EACH_METHOD {
            let outcome = job.run(|comm| {
                let mut ring = Ring::new(comm, 1000)?;
                (0..).try_for_each(|call| {
                    let is_fatal = comm.rank() == 1 && call == fatal_call;
                    let op = |a: u64, b: u64| if is_fatal { panic!("no luck") } else { a ^ b };
                    ring.halo.reduce(&mut ring.field(call), op)
                })
            });
            assert_error(outcome, ErrorKind::Panicked, &["rank 1:", "panicked"]);
        }
    });
}

#[test]
fn a_panic_in_the_op_of_an_all_reduce_ends_the_job() {
    for_each_job(3, &[SHARED], |job| {
        for len in [1, 10_000] {
            let op = |_: u64, _: u64| panic!("no luck");
            let outcome = job.run(|comm| {
                comm.all_reduce_in_place(&mut vec![0; len], op)?;
                comm.barrier()
            });
            assert_error(outcome, ErrorKind::Panicked, &["rank ", "panicked"]);
        }
        job.succeeds(|comm| Ring::new(comm, 1)?.check_round(0));
    });
}
