//! What is refused: every rank gets an error that names the cause, and no data changes.

use ndhalo::Boundary::*;
use ndhalo::ErrorKind::{InvalidArgument, Mismatch};
use ndhalo::ndarray::{Array2, Ix2, Ix3};
use ndhalo::{
    BoxBounds, BoxHalo, Communicator, Decomposition, DistributedArray, HaloBounds, Result, Side,
    Walls, ops,
};

use crate::common::{assert_error, on_ranks};

type Grid<T = i32> = DistributedArray<T, Ix2>;

fn open(width: usize) -> BoxBounds {
    BoxBounds::new(HaloBounds::open(width))
}

/// Runs `refused` on four ranks, and checks that they can go on after it.
fn refusing(refused: impl Fn(&Communicator) -> Result<()> + Sync) {
    on_ranks(4, |comm| {
        refused(comm)?;
        let mut u = Grid::zeros(comm, [4, 4], HaloBounds::periodic(1))?;
        u.owned_mut().fill(1);
        u.exchange()?;
        assert_eq!(u.local().sum(), 16);
        Ok(())
    });
}

#[test]
fn a_process_grid_that_does_not_fit_the_ranks() {
    refusing(|comm| {
        for grid in [&[3, 1][..], &[4], &[2, 2, 1], &[0, 4], &[], &[usize::MAX / 2 + 3, 2]] {
            let outcome = Decomposition::with_grid(comm, &[8, 8], grid);
            assert_error(outcome, InvalidArgument, &["`grid`", &format!("{grid:?}"), "4 ranks"]);
        }
        for sizes in [&[&[4, 4][..], &[8]], &[&[2, 2, 2, 2], &[]]] {
            let outcome = Decomposition::with_blocks(comm, sizes);
            assert_error(outcome, InvalidArgument, &["`sizes`", "4 ranks"]);
        }
        Ok(())
    });
}

#[test]
fn arguments_that_differ_between_ranks() {
    refusing(|comm| {
        let odd = usize::from(comm.rank() == 2);
        let differ =
            |outcome: Result<()>, what| assert_error(outcome, Mismatch, &["0 and 2", what]);
        differ(Grid::<i32>::zeros(comm, [8, 8 + odd], open(1)).map(drop), "`shape`");
        differ(Decomposition::new(comm, &[8, 8][odd..]).map(drop), "`shape`");
        differ(Decomposition::from_boxes(comm, &[8, 8 + odd], &[0..0, 0..0]).map(drop), "`shape`");
        differ(Decomposition::with_grid(comm, &[8, 8], &[[2, 2], [4, 1]][odd]).map(drop), "`grid`");
        differ(Decomposition::with_blocks(comm, &[[1, 1, 1 + odd, 2 - odd]]).map(drop), "`sizes`");
        let cells = Decomposition::new(comm, &[8, 8])?;
        differ(cells.staggered(odd).map(drop), "`axis`");
        for other in [open(2), open(1).star(), open(1).boundaries(Edge), open(1).depth(0, 0, 1)] {
            differ(BoxHalo::over(&cells, [&open(1), &other][odd]).map(drop), "`bounds`");
        }
        let halos = [BoxHalo::over(&cells, open(1))?, BoxHalo::over(&cells, open(2))?];
        differ(BoxHalo::join(comm, [&halos[odd], &halos[1 - odd]]).map(drop), "`halos`");
        let typed = match odd {
            0 => Grid::<i32>::over(&cells, open(1)).map(drop),
            _ => Grid::<f32>::over(&cells, open(1)).map(drop),
        };
        differ(typed, "element type");
        Ok(())
    });
}

#[test]
fn boxes_that_overlap_or_leave_the_array() {
    refusing(|comm| {
        let with_last = |rows| {
            let rows = if comm.rank() == 3 { rows } else { 2 * comm.rank()..2 * comm.rank() + 2 };
            Decomposition::from_boxes(comm, &[8, 3], &[rows, 0..3])
        };
        assert_error(with_last(5..8), InvalidArgument, &["overlap", "rank 2", "rank 3", "5..8"]);
        assert_error(with_last(0..1), InvalidArgument, &["overlap", "rank 0", "rank 3"]);
        assert_error(with_last(6..9), InvalidArgument, &["rank 3", "`owned`", "6..9"]);
        with_last(1..1).map(drop)
    });
}

#[test]
fn bounds_that_mean_nothing() {
    refusing(|comm| {
        let deep_mirror = open(4).boundary_at(1, Side::Next, Symmetric);
        for (shape, bounds, phrases) in [
            ([8, 8], open(1).boundary_at(1, Side::Prev, Periodic), ["axis 1", "one side only"]),
            ([8, 1], open(1).boundaries(Reflect), ["axis 1", "0 cells to mirror"]),
            ([1, 8], open(1).boundaries(AntiReflect), ["axis 0", "0 cells to mirror"]),
            ([8, 3], deep_mirror, ["axis 1", "3 cells to mirror"]),
            ([8, 8], open(1).depth(0, 2, 1), ["axis 0", "depth of 2"]),
            ([8, 8], open(1).boundary(2, Edge), ["axis 2", "`bounds`"]),
            ([8, 8], BoxBounds::new([HaloBounds::open(1); 3]), ["3 axes", "`bounds`"]),
            ([8, 8], open(usize::MAX), ["overflows", "`bounds`"]),
            ([8, 8], BoxBounds::new(HaloBounds::periodic(1 << 30)), ["narrower", "`bounds`"]),
            ([usize::MAX, 2], open(1), ["overflows", "`shape`"]),
        ] {
            assert_error(Grid::<i32>::zeros(comm, shape, bounds), InvalidArgument, &phrases);
        }
        Ok(())
    });
}

#[test]
fn a_type_that_does_not_suit_the_container() {
    refusing(|comm| {
        let cells = Decomposition::new(comm, &[8, 8])?;
        let unsigned = Grid::<u8>::over(&cells, open(1).boundaries(AntiSymmetric));
        assert_error(unsigned, InvalidArgument, &["u8", "no sign"]);
        let cube = DistributedArray::<f64, Ix3>::over(&cells, open(1));
        assert_error(cube, InvalidArgument, &["2 axes", "Ix2"]);
        Ok(())
    });
}

#[test]
fn a_refused_call_changes_no_array_and_can_be_made_again() {
    refusing(|comm| {
        let mut halo = BoxHalo::new(comm, &[4, 4], open(1).boundaries(AntiSymmetric))?;
        let start = Array2::from_shape_fn((4, 4), |(i, j)| (10 * i + j) as i32);
        let (mut good, mut small) = (start.clone(), Array2::<i32>::ones((2, 2)));
        let wrong_shape = ["array 1", "[2, 2]", "[4, 4]"];
        assert_error(halo.exchange((&mut good, &mut small)), InvalidArgument, &wrong_shape);
        assert_error(
            halo.reduce((&mut good, &mut small), ops::Plus),
            InvalidArgument,
            &wrong_shape,
        );
        let mut unsigned = Array2::<u32>::ones((4, 4));
        assert_error(halo.exchange((&mut good, &mut unsigned)), InvalidArgument, &["u32", "sign"]);
        let mut walls = Walls::new();
        walls.set(2, Side::Prev, 1);
        assert_error(halo.exchange(walls.on(&mut good)), InvalidArgument, &["axis 2"]);
        let mut pair = BoxHalo::join(comm, [&halo, &halo])?;
        assert_error(pair.exchange(&mut good), InvalidArgument, &["`fields`", "for 2"]);
        assert_eq!(good, start);

        halo.exchange(&mut good)?;
        assert_ne!(good, start);
        Ok(())
    });
}

#[test]
fn a_refused_scatter_or_redistribution_changes_nothing() {
    refusing(|comm| {
        let mut u = Grid::zeros(comm, [4, 4], open(1))?;
        u.local_mut().fill(7);
        let wide = Array2::zeros((4, 5));
        assert_error(u.scatter(Some(wide.view()), 1), InvalidArgument, &["rank 1", "[4, 5]"]);
        assert_error(u.scatter(None, 2), InvalidArgument, &["rank 2", "`whole`"]);
        assert_error(u.gather(4), InvalidArgument, &["`root`"]);
        assert_error(u.gather(comm.rank() % 2), Mismatch, &["`root`"]);
        let other = Grid::zeros(comm, [4, 5], open(1))?;
        assert_error(u.redistribute_from(&other), InvalidArgument, &["[4, 5]", "[4, 4]"]);
        assert_error(u.decomposition().owner(&[4, 0]), InvalidArgument, &["`index`", "[4, 0]"]);
        assert!(u.local().iter().all(|&cell| cell == 7));
        Ok(())
    });
}
