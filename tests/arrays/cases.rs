//! Small arrays of the kinds that have broken other halo libraries. A cell holds `10 i + j`.

use ndhalo::ndarray::{Array2, Ix2, array, s};
use ndhalo::{
    Boundary, BoxBounds, Communicator, Decomposition, DistributedArray, DistributedVector,
    HaloBounds, Result, Side, ops,
};

use crate::common::on_ranks;

/// A ghost that stays as it was.
const X: i32 = -1;

type Grid = DistributedArray<i32, Ix2>;

fn exchanged(cells: &Decomposition, bounds: impl Into<BoxBounds>) -> Result<Array2<i32>> {
    let mut u = Grid::over(cells, bounds)?;
    let [top, left] = [0, 1].map(|axis| cells.owned_ranges()[axis].start);
    u.local_mut().fill(X);
    for ((i, j), cell) in u.owned_mut().indexed_iter_mut() {
        *cell = (10 * (top + i) + left + j) as i32;
    }
    u.exchange()?;
    Ok(u.local().to_owned())
}

fn quarters(comm: &Communicator) -> Result<Decomposition> {
    Decomposition::with_grid(comm, &[4, 4], &[2, 2])
}

fn assert_vector_is(mut u: DistributedVector<i32>, expected: &[i32]) -> Result<()> {
    let cells = u.owned_ranges()[0].clone();
    u.local_mut().fill(X);
    u.owned_mut().iter_mut().zip(cells).for_each(|(cell, index)| *cell = index as i32);
    u.exchange()?;
    assert_eq!(u.local().to_vec(), expected);
    Ok(())
}

#[test]
fn vectors_split_and_exchange_as_spans_do() {
    let check = |len: usize, bounds: HaloBounds, expected: &[&[i32]]| {
        on_ranks(expected.len(), |comm| {
            assert_vector_is(DistributedVector::zeros(comm, len, bounds)?, expected[comm.rank()])
        });
    };
    let (ring, unequal) =
        (HaloBounds::periodic(1), HaloBounds { prev: 1, next: 2, periodic: false });
    check(8, ring, &[&[7, 0, 1, 2, 3, 4], &[3, 4, 5, 6, 7, 0]]);
    check(1, HaloBounds::periodic(2), &[&[0; 5]]);
    check(10, ring, &[&[9, 0, 1, 2, 3], &[2, 3, 4, 5, 6], &[5, 6, 7, 8], &[7, 8, 9, 0]]);
    check(9, unequal, &[&[X, 0, 1, 2, 3, 4], &[2, 3, 4, 5, 6, 7], &[5, 6, 7, 8, X, X]]);
    check(3, HaloBounds::open(2), &[&[X, X, 0, 1, 2], &[X, 0, 1, 2, X], &[0, 1, 2, X, X], &[X; 4]]);
}

#[test]
fn a_mirror_reaches_past_a_short_block() {
    on_ranks(2, |comm| {
        let bounds = BoxBounds::new(HaloBounds::open(2)).boundaries(Boundary::Symmetric);
        let u = DistributedVector::over(&Decomposition::with_blocks(comm, &[[5, 1]])?, bounds)?;
        assert_vector_is(u, [&[1, 0, 0, 1, 2, 3, 4, 5, 5][..], &[3, 4, 5, 5, 4]][comm.rank()])
    });
}

#[test]
fn corners_cross_a_periodic_seam() {
    on_ranks(4, |comm| {
        let u = exchanged(&quarters(comm)?, HaloBounds::periodic(1))?;
        let expected = [
            array![[33, 30, 31, 32], [3, 0, 1, 2], [13, 10, 11, 12], [23, 20, 21, 22]],
            array![[31, 32, 33, 30], [1, 2, 3, 0], [11, 12, 13, 10], [21, 22, 23, 20]],
            array![[13, 10, 11, 12], [23, 20, 21, 22], [33, 30, 31, 32], [3, 0, 1, 2]],
            array![[11, 12, 13, 10], [21, 22, 23, 20], [31, 32, 33, 30], [1, 2, 3, 0]],
        ];
        assert_eq!(u, expected[comm.rank()]);
        Ok(())
    });
}

#[test]
fn an_open_grid_fills_one_corner_a_rank() {
    on_ranks(4, |comm| {
        let u = exchanged(&quarters(comm)?, HaloBounds::open(1))?;
        let expected = [
            array![[X, X, X, X], [X, 0, 1, 2], [X, 10, 11, 12], [X, 20, 21, 22]],
            array![[X, X, X, X], [1, 2, 3, X], [11, 12, 13, X], [21, 22, 23, X]],
            array![[X, 10, 11, 12], [X, 20, 21, 22], [X, 30, 31, 32], [X, X, X, X]],
            array![[11, 12, 13, X], [21, 22, 23, X], [31, 32, 33, X], [X, X, X, X]],
        ];
        assert_eq!(u, expected[comm.rank()]);
        Ok(())
    });
}

#[test]
fn corners_past_one_open_axis_stay() {
    on_ranks(4, |comm| {
        let u = exchanged(&quarters(comm)?, [HaloBounds::open(1), HaloBounds::periodic(1)])?;
        if comm.rank() == 0 {
            assert_eq!(u, array![[X, X, X, X], [3, 0, 1, 2], [13, 10, 11, 12], [23, 20, 21, 22]]);
        }
        Ok(())
    });
}

#[test]
fn an_axis_of_components_has_no_ghosts_and_stays_whole() {
    on_ranks(2, |comm| {
        let bounds = [HaloBounds::periodic(1), HaloBounds::periodic(0)];
        let u = exchanged(Grid::zeros(comm, [8, 3], bounds)?.decomposition(), bounds)?;
        let ghosts = [array![[70, 71, 72], [40, 41, 42]], array![[30, 31, 32], [0, 1, 2]]];
        assert_eq!(u.slice(s![..;5, ..]), ghosts[comm.rank()]);
        let many_components = Grid::zeros(comm, [4, 19], bounds)?;
        assert_eq!(many_components.decomposition().process_grid(), Some(vec![2, 1]));
        Ok(())
    });
}

#[test]
fn every_row_of_a_staggered_field_gets_its_ghosts() {
    for (ranks, grid) in [(1, [1, 1]), (2, [2, 1]), (4, [2, 2])] {
        on_ranks(ranks, |comm| {
            let faces = Decomposition::with_grid(comm, &[2, 2], &grid)?.staggered(0)?;
            let bounds = BoxBounds::new(HaloBounds::open(1)).boundaries(Boundary::Edge);
            let mut u = Grid::over(&faces, bounds)?;
            u.owned_mut().fill(1);
            u.exchange()?;
            assert_eq!(u.shape(), [3, 2]);
            assert_eq!(comm.all_reduce(u.owned().len(), ops::Plus)?, 6);
            assert!(u.local().iter().all(|&cell| cell == 1), "{u:?}");
            Ok(())
        });
    }
}

#[test]
fn reduce_goes_through_corners_and_keeps_the_ghosts() {
    on_ranks(4, |comm| {
        let mut u = Grid::over(&quarters(comm)?, HaloBounds::periodic(1))?;
        u.local_mut().fill(1);
        u.reduce(ops::Plus)?;
        assert_eq!(u.local(), array![[1, 1, 1, 1], [1, 4, 4, 1], [1, 4, 4, 1], [1, 1, 1, 1]]);
        Ok(())
    });
}

#[test]
fn ghosts_are_a_copy() {
    on_ranks(2, |comm| {
        let mut u = DistributedVector::zeros(comm, 4, HaloBounds::periodic(1))?;
        u.owned_mut().fill(7);
        u.exchange()?;
        u.owned_mut().fill(13);
        comm.barrier()?;
        assert_eq!(u.local().to_vec(), [7, 13, 13, 7]);
        u.exchange()?;
        assert_eq!(u.local().to_vec(), [13; 4]);
        Ok(())
    });
}

#[test]
fn a_new_wall_value_replaces_the_old_one() {
    on_ranks(1, |comm| {
        let bounds = BoxBounds::new(HaloBounds::open(1)).boundaries(Boundary::AntiSymmetric);
        let mut u = DistributedVector::zeros(comm, 2, bounds)?;
        u.owned_mut().assign(&array![1.5, 2.0]);
        u.walls_mut().set(0, Side::Prev, 10.0).set(0, Side::Next, 20.0);
        u.exchange()?;
        assert_eq!(u.local().to_vec(), [8.5, 1.5, 2.0, 18.0]);
        u.walls_mut().set_with(0, Side::Next, |cell| cell[0] as f64);
        u.exchange()?;
        assert_eq!(u.local().to_vec(), [8.5, 1.5, 2.0, -1.0]);
        Ok(())
    });
}

#[test]
fn an_array_with_no_cells_does_nothing() {
    on_ranks(3, |comm| {
        let bounds = BoxBounds::new(HaloBounds::periodic(1)).boundary(0, Boundary::Constant);
        let mut u = Grid::zeros(comm, [0, 5], bounds)?;
        u.local_mut().fill(X);
        u.exchange()?;
        u.reduce(ops::Plus)?;
        assert!(u.owned().is_empty() && u.local().iter().all(|&cell| cell == X));
        assert_eq!(u.gather(1)?, (comm.rank() == 1).then(|| Array2::zeros((0, 5))));
        Ok(())
    });
}
