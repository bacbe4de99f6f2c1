//! After warm-up, calls through shared memory allocate nothing.

use ndhalo::{Communicator, Group, HaloImpl, Result, UnstructuredHalo, ops};

use crate::allocator::Tally;
use crate::common::on_rank_counts;
use crate::common::ring::Ring;
use crate::common::variant::{LARGE_POOLED, LARGE_SHARED, POOLED, SHARED, TUNING_CALLS};

/// Long enough for a plan to try all its methods again.
const ROUNDS: usize = 520;

/// A rank that the system holds up makes its neighbours send it a letter, which allocates. So a
/// busy machine may need several attempts; allocating in the calls themselves fails them all.
const ATTEMPTS: usize = 8;

fn assert_no_allocations(comm: &Communicator, halo: &mut HaloImpl<impl Group>) -> Result<()> {
    let (tally, mut values) = (Tally::of_this_rank(), vec![0f64; halo.local_len()]);
    let mut round = || {
        halo.exchange(&mut values)?;
        halo.reduce(&mut values, ops::Plus)?;
        halo.exchange_begin(&values)?;
        halo.progress()?;
        halo.exchange_finalize(&mut values)?;
        halo.reduce_begin(&values)?;
        halo.reduce_finalize(&mut values, ops::Plus)
    };
    (0..TUNING_CALLS).try_for_each(|_| round())?;
    let mut counts = Vec::new();
    while counts.last() != Some(&0) {
        assert!(counts.len() < ATTEMPTS, "allocations in each {ROUNDS} rounds: {counts:?}");
        let allocations = tally.during(|| (0..ROUNDS).for_each(|_| round().unwrap()));
        counts.push(comm.all_reduce(allocations, ops::Max)?);
    }
    Ok(())
}

fn on_shared_routes(body: impl Fn(&Communicator) -> Result<()> + Sync) {
    on_rank_counts(&[1, 2], &[SHARED, LARGE_SHARED, POOLED, LARGE_POOLED], body);
}

#[test]
fn span_calls_allocate_nothing() {
    on_shared_routes(|comm| assert_no_allocations(comm, &mut Ring::new(comm, 100)?.halo));
}

#[test]
fn index_calls_allocate_nothing() {
    on_shared_routes(|comm| {
        let peer = comm.size() - 1 - comm.rank();
        // With fewer owners than ghosts, a reduce has repeats to keep in order.
        [101, 37].into_iter().try_for_each(|owners| {
            let owned: Vec<usize> = (0..101).map(|ghost| ghost * 17 % owners).collect();
            let ghosts: Vec<usize> = (0..101).map(|ghost| 101 + ghost * 23 % 101).collect();
            let mut halo = UnstructuredHalo::new(comm, 202, [(peer, owned)], [(peer, ghosts)])?;
            assert_no_allocations(comm, &mut halo)
        })
    });
}
