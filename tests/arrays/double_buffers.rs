//! Containers that are swapped, or passed to plans other than their own.

use ndhalo::{
    Boundary, BoxBounds, BoxHalo, Communicator, DistributedVector, ErrorKind, HaloBounds, Result,
    Side,
};

use crate::common::{assert_error, on_ranks};

fn walled(comm: &Communicator, boundary: Boundary) -> Result<DistributedVector<f64>> {
    DistributedVector::zeros(comm, 8, BoxBounds::new(HaloBounds::open(1)).boundaries(boundary))
}

#[test]
fn wall_values_outlast_a_swap_of_cells() {
    on_ranks(2, |comm| {
        let mut u = walled(comm, Boundary::Constant)?;
        let mut next = u.zeros_like()?;
        u.walls_mut().set(0, Side::Prev, 5.0);
        for step in 0..3 {
            next.fill(step.into());
            u.swap_cells(&mut next)?;
            u.exchange()?;
            assert_eq!(u.local()[0], if comm.rank() == 0 { 5.0 } else { step.into() });
        }
        let refused = u.swap_cells(&mut walled(comm, Boundary::Edge)?);
        assert_error(refused, ErrorKind::InvalidArgument, &["`other`"]);
        Ok(())
    });
}

#[test]
fn a_plan_refuses_a_container_of_another_layout_with_the_same_local_shape() {
    on_ranks(2, |comm| {
        let (mut even, mut odd) =
            (walled(comm, Boundary::Symmetric)?, walled(comm, Boundary::AntiSymmetric)?);
        let mut both = BoxHalo::join(comm, [even.halo(), odd.halo()])?;
        assert_error(
            both.exchange((&mut odd, &mut even)),
            ErrorKind::InvalidArgument,
            &["array 0", "order"],
        );
        both.exchange((&mut even, &mut odd))?;

        let mut upwind = DistributedVector::<f64>::zeros(
            comm,
            8,
            HaloBounds { prev: 2, next: 0, periodic: true },
        )?;
        let refused = BoxHalo::new(comm, &[8], HaloBounds::periodic(1))?.exchange(&mut upwind);
        assert_error(refused, ErrorKind::InvalidArgument, &["widths"]);
        Ok(())
    });
}

#[test]
fn ranks_that_sum_different_arrays_of_one_decomposition_get_an_error() {
    on_ranks(2, |comm| {
        let first = walled(comm, Boundary::Edge)?;
        let arrays = [&first.zeros_like()?, &first];
        assert_error(arrays[comm.rank()].sum(), ErrorKind::Mismatch, &["ranks 0 and 1"]);
        Ok(())
    });
}
