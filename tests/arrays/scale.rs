//! Many ranks, and arrays and faces past what 32 bits can count.

use ndhalo::ndarray::{Array2, Ix2, Ix3, s};
use ndhalo::{
    BoxHalo, Communicator, Decomposition, DistributedArray, HaloBounds, Result, Stencil, ops,
};

use crate::common::variant::ROUTES;
use crate::common::{count, left_out, on_rank_counts, on_threads};

fn check_a_solver(comm: &Communicator) -> Result<()> {
    let shape = [37, 41, 29];
    let value = |cell: [usize; 3]| {
        (0..3).fold(0, |value, axis| value * shape[axis] + cell[axis] % shape[axis]) as f64
    };
    let mut u = DistributedArray::<f64, Ix3>::zeros(comm, shape, HaloBounds::periodic(1))?;
    u.fill_with(|cell| value(cell.into()));
    let first = [0, 1, 2].map(|axis| u.owned_ranges()[axis].start);

    let steps = 5;
    Stencil::new([([1, 1, 1], 1.0)])?.apply(&mut u, steps)?;
    u.exchange()?;
    for (at, &cell) in u.local().indexed_iter() {
        let at: [usize; 3] = at.into();
        assert_eq!(cell, value([0, 1, 2].map(|axis| first[axis] + at[axis] + steps - 1)));
    }

    let with_ghosts = comm.all_reduce(u.local().sum(), ops::Plus)?;
    u.reduce(ops::Plus)?;
    assert_eq!(u.sum()?, with_ghosts);
    Ok(())
}

#[test]
fn a_solver_is_right_on_many_threads() {
    on_threads(count(64, 256), &ROUTES[..count(1, 2)], |job| job.succeeds(check_a_solver));
}

#[test]
fn a_solver_is_right_on_many_processes() {
    on_rank_counts(&[count(12, 64)], ROUTES, check_a_solver);
}

/// Only the cells near the faces are touched, so the system gives the rest no memory.
#[test]
fn a_local_array_has_more_than_2_to_the_32_cells() {
    on_rank_counts(&[2], &ROUTES[..count(1, 2)], |comm| {
        let (rows, columns) = (1100, 1 << 22);
        let slabs = Decomposition::with_grid(comm, &[2 * rows, columns], &[2, 1])?;
        let mut halo = BoxHalo::over(&slabs, [HaloBounds::periodic(1); 2])?;
        let mut u = Array2::<u8>::zeros((rows + 2, columns + 2));
        assert!(u.len() > 1 << 32);
        let value =
            |rank: usize, row: usize, end: usize| (1 + rank + 2 * end + 4 * (row % 60)) as u8;
        for row in 1..=rows {
            u[[row, 1]] = value(comm.rank(), row, 0);
            u[[row, columns]] = value(comm.rank(), row, 1);
        }
        halo.exchange(&mut u)?;
        for row in 0..rows + 2 {
            let owner = if (1..=rows).contains(&row) { comm.rank() } else { 1 - comm.rank() };
            let [low, high] = [0, 1].map(|end| value(owner, (row + rows - 1) % rows + 1, end));
            assert_eq!(
                [0, 1, columns, columns + 1].map(|column| u[[row, column]]),
                [high, low, high, low]
            );
        }
        Ok(())
    });
}

/// One way only, which keeps the memory to about 14 GiB.
#[test]
fn a_face_has_more_than_2_gib() {
    let columns = count(1 << 12, (1 << 28) + 1000);
    if columns < 1 << 28 {
        left_out("the full size of the face");
    }
    on_rank_counts(&[2], ROUTES, |comm| {
        let slabs = Decomposition::with_grid(comm, &[2, columns], &[2, 1])?;
        let bounds = [HaloBounds { prev: 1, next: 0, periodic: false }, HaloBounds::default()];
        let mut u = DistributedArray::<u64, Ix2>::over(&slabs, bounds)?;
        // Blocking calls and split ones take different routes.
        for round in 0..2 {
            if comm.rank() == 0 {
                u.fill_with(|(_, column)| column as u64 + round);
            }
            if round == 0 { u.exchange() } else { u.exchange_begin()?.finalize() }?;
            let ghosts = u.local().slice_move(s![0, ..]);
            assert!(comm.rank() == 0 || ghosts.iter().copied().eq(round..columns as u64 + round));
        }
        Ok(())
    });
}
