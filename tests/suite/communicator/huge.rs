//! Messages and collectives past the 2³¹ bytes that MPI can count.

use ndhalo::{Communicator, Result, ops};

use crate::common::variant::SHARED;
use crate::common::{count, left_out, on_rank_counts};

const LEN: usize = (1 << 28) + 10;

fn ramp(first: usize, len: usize) -> Vec<usize> {
    (first..first + len).collect()
}

#[track_caller]
fn assert_ramp(values: &[usize], first: usize, len: usize) {
    assert!(values.iter().copied().eq(first..first + len));
}

#[test]
fn arrive_whole() {
    if count(0, 1) == 0 {
        return left_out("everything, as it takes 12 GiB; set NDHALO_TEST_FULL=1");
    }
    on_rank_counts(&[2], &[SHARED], |comm| in_place(comm).and_then(|()| in_parts(comm)));
}

fn in_place(comm: &Communicator) -> Result<()> {
    let mut values = Vec::new();
    match comm.rank() {
        0 => comm.send(&ramp(1, LEN), 1, 0)?,
        _ => values = comm.receive(0, 0)?,
    }
    comm.broadcast_vec(&mut values, 1)?;
    assert_ramp(&values, 1, LEN);
    comm.all_reduce_in_place(&mut values, ops::Plus)?;
    assert!(values.iter().copied().eq((1..=LEN).map(|value| 2 * value)));
    comm.scan_in_place(&mut values, ops::Plus)?;
    assert!(values.iter().copied().eq((1..=LEN).map(|value| 2 * value * (1 + comm.rank()))));
    Ok(())
}

fn in_parts(comm: &Communicator) -> Result<()> {
    let (rank, half) = (comm.rank(), LEN / 2);
    let all = comm.all_gather(&ramp(rank * half, half))?;
    assert_ramp(&all, 0, LEN);
    assert_ramp(&comm.scatter_varying(&all, &[0, LEN], 0)?, 0, rank * LEN);
    comm.all_to_all(&all)?.chunks(half).for_each(|part| assert_ramp(part, rank * half, half));
    for (_, list) in comm.sparse_exchange((rank == 0).then_some((1, &all)))? {
        assert_ramp(&list, 0, LEN);
    }
    Ok(())
}
