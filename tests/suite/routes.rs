//! Each route is really taken when it should be, so the other tests cover what they claim to.

use std::collections::HashSet;

use ndhalo::Route::{self, DirectCopy, Message, MessageInPlace, SharedSlot, SharedStream};
use ndhalo::{Communicator, Result};

use crate::common::ring::Ring;
use crate::common::variant::{self, TUNING_CALLS, Variant};
use crate::common::{for_each_job, left_out, on_rank_counts, on_ranks};

/// Ghosts that fit a slot's first page, that do not, and that are large by default.
const SMALL: usize = 2;
const MEDIUM: usize = 1000;
const LARGE: usize = 40_000;

fn routes_taken(comm: &Communicator, width: usize) -> Result<HashSet<Route>> {
    let mut ring = Ring::new(comm, width)?;
    (0..TUNING_CALLS).map(|round| ring.check_round(round).map(|()| ring.route())).collect()
}

fn assert_routes(variants: &[Variant], width: usize, expected: &[Route]) {
    for_each_job(2, variants, |job| {
        let outcomes = job.run(|comm| Ok((routes_taken(comm, width)?, can_read_peer(comm)?)));
        for (taken, can_read_peer) in outcomes.unwrap() {
            let mut expected = HashSet::from_iter(expected.iter().copied());
            if !can_read_peer && expected.remove(&DirectCopy) {
                left_out("direct copies, as this system lets no process read another's memory");
            }
            assert_eq!(taken, expected, "{job}");
        }
    });
}

fn can_read_peer(comm: &Communicator) -> Result<bool> {
    static BYTE: u8 = 1;
    let places = comm.all_gather(&[[std::process::id() as usize, &raw const BYTE as usize]])?;
    let [process, address] = places[1 - comm.rank()];
    let mut byte = 0u8;
    let local = libc::iovec { iov_base: (&raw mut byte).cast(), iov_len: 1 };
    let remote = libc::iovec { iov_base: address as *mut _, iov_len: 1 };
    // SAFETY: `local` is our own byte, and the kernel checks `remote`.
    let read = unsafe { libc::process_vm_readv(process as libc::pid_t, &local, 1, &remote, 1, 0) };
    Ok(read == 1 || !ndhalo::launched_by_mpi())
}

#[test]
fn a_rank_is_its_own_peer_locally() {
    on_ranks(1, |comm| {
        assert_eq!(routes_taken(comm, SMALL)?, [Route::Local].into());
        Ok(())
    });
}

#[test]
fn neighbours_pack_into_shared_slots_by_default() {
    assert_routes(&[variant::SHARED, variant::POOLED], MEDIUM, &[SharedSlot]);
}

#[test]
fn large_messages_try_every_shared_method() {
    let all = [SharedStream, DirectCopy, SharedSlot];
    assert_routes(&[variant::SHARED], LARGE, &all);
    assert_routes(&[variant::LARGE_SHARED, variant::LARGE_POOLED], MEDIUM, &all);
}

#[test]
fn without_shared_memory_only_large_messages_go_in_place() {
    assert_routes(&[variant::MESSAGES], MEDIUM, &[Message]);
    assert_routes(&[variant::MESSAGES, variant::LARGE_MESSAGES], LARGE, &[MessageInPlace]);
}

#[test]
fn the_transport_takes_what_a_slot_cannot_hold() {
    assert_routes(&[variant::FIXED_SLOTS], SMALL, &[SharedSlot]);
    assert_routes(&[variant::FIXED_SLOTS], MEDIUM, &[Message]);
}

#[test]
fn split_calls_never_lend_the_users_memory() {
    on_rank_counts(&[2], variant::ALL, |comm| {
        let mut ring = Ring::new(comm, MEDIUM)?;
        for round in 0..TUNING_CALLS {
            let mut values = ring.field(round);
            ring.halo.exchange_begin(&values)?;
            while !ring.halo.progress()? {
                std::thread::yield_now();
            }
            ring.halo.exchange_finalize(&mut values)?;
            ring.assert_exchanged(&values, round);
            assert!(matches!(ring.route(), SharedSlot | Message), "{}", ring.route());
        }
        Ok(())
    });
}

#[test]
fn a_rank_runs_in_a_pool_of_the_size_asked_for() {
    on_rank_counts(&[2], &[variant::POOLED], |comm| {
        assert_eq!((comm.info().pool_threads, rayon::current_num_threads()), (3, 3));
        Ok(())
    });
}
