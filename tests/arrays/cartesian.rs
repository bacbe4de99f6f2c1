//! Box halos on a program's own Cartesian communicator.

use ndhalo::Boundary::{Edge, Periodic};
use ndhalo::mpi::traits::Communicator as _;
use ndhalo::{BoxHalo, ErrorKind, HaloBounds};

use crate::common::launch::Launch;
use crate::common::{assert_error, mpi_can_run};
use crate::oracle::{AxisHalo, Halo};
use crate::properties::Expected;

fn check_grid(grid: [i32; 2]) {
    let universe = ndhalo::mpi::initialize().expect("MPI has not started");
    let world = universe.world();
    let cartesian = world.create_cartesian_communicator(&grid, &[false, true], true);
    let cartesian = cartesian.expect("every rank is in the grid");
    let halo = |second| Halo {
        axes: vec![AxisHalo::plain([2, 1], Edge), AxisHalo::plain([1, 3], second)],
        star: false,
    };

    // The communicator's periodic axis wins over the bounds.
    let mut plan = BoxHalo::from_cartesian(&cartesian, &[6, 12], halo(Edge).bounds()).unwrap();
    let coordinates = cartesian.get_layout().coords;
    for (axis, len) in [6, 12].into_iter().enumerate() {
        let [start, end] =
            [0, 1].map(|end| ((coordinates[axis] + end) * len / grid[axis]) as usize);
        assert_eq!(plan.decomposition().owned_ranges()[axis], start..end);
    }
    let expected = Expected::new(plan.decomposition(), &halo(Periodic), 1).unwrap();
    let mut array = expected.before_exchange();
    plan.exchange(&mut array).unwrap();
    assert_eq!(array, expected.after_exchange());

    let refused = BoxHalo::from_cartesian(&cartesian, &[6, 12], HaloBounds::periodic(1));
    assert_error(refused, ErrorKind::InvalidArgument, &["axis 0", "`cartesian`"]);
    let refused = BoxHalo::from_cartesian(&cartesian, &[6], HaloBounds::open(1));
    assert_error(refused, ErrorKind::InvalidArgument, &["1 axes"]);
}

#[test]
fn blocks_follow_the_coordinates_and_the_periods() {
    for grid in [[1, 2], [2, 3]] {
        let ranks = (grid[0] * grid[1]) as usize;
        if mpi_can_run(ranks) {
            Launch::mpi(ranks).succeeds(|| check_grid(grid));
        }
    }
}
