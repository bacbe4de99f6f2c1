//! A plan's memory follows its ghosts, not its buffers.

use ndhalo::{Group, HaloBounds, HaloImpl, Result, SpanHalo, UnstructuredHalo, ops};

use crate::common::on_ranks;
use crate::common::variant::TUNING_CALLS;

/// What a neighbour costs even with one ghost.
const BYTES_PER_NEIGHBOUR: usize = 8 << 10;

const GHOST_COUNTS: [usize; 4] = [2, 600, 20_000, 70_000];

/// Uses the plan in every way on 8-byte values, and then weighs it.
fn assert_within(multiple: usize, mut halo: HaloImpl<impl Group>) -> Result<()> {
    let mut values = vec![0f64; halo.local_len()];
    for _ in 0..TUNING_CALLS {
        halo.exchange(&mut values)?;
        halo.reduce(&mut values, ops::Plus)?;
    }
    halo.exchange_begin(&values)?;
    halo.exchange_finalize(&mut values)?;

    let ghost_bytes: usize = halo.neighbours().map(|peer| peer.halo * size_of::<f64>()).sum();
    let most = multiple * ghost_bytes + BYTES_PER_NEIGHBOUR * halo.neighbours().count();
    let bytes = halo.memory_bytes();
    assert!((ghost_bytes..=most).contains(&bytes), "{bytes} bytes for ghosts of {ghost_bytes}");
    Ok(())
}

#[test]
fn a_span_plan_holds_a_small_multiple_of_its_ghosts() {
    on_ranks(2, |comm| {
        GHOST_COUNTS.into_iter().try_for_each(|ghosts| {
            assert_within(2, SpanHalo::new(comm, 1 << 20, HaloBounds::periodic(ghosts / 2))?)
        })
    });
}

#[test]
fn an_index_plan_holds_a_small_multiple_of_its_ghosts() {
    on_ranks(2, |comm| {
        let (peer, half) = (1 - comm.rank(), 1 << 18);
        GHOST_COUNTS.into_iter().try_for_each(|ghosts| {
            let mut rng = fastrand::Rng::with_seed(0);
            let owned: Vec<usize> = (0..ghosts).map(|_| rng.usize(..half)).collect();
            let mut scattered: Vec<usize> = (half..half + ghosts).collect();
            rng.shuffle(&mut scattered);
            let halo = UnstructuredHalo::new(comm, 2 * half, [(peer, owned)], [(peer, scattered)])?;
            assert_within(3, halo)
        })
    });
}
