//! Arrays and arguments that do not match.

use ndhalo::ErrorKind::{InvalidArgument, Mismatch};
use ndhalo::{Decomposition, DistributedVector, HaloBounds, ops};

use crate::cases::vector_of;
use crate::common::{assert_error, on_ranks};

#[test]
fn another_shape_is_refused_and_changes_nothing() {
    on_ranks(3, |comm| {
        let (mut x, fitting) = (vector_of(comm, &[1i64; 6])?, vector_of(comm, &[2i64; 6])?);
        let longer = vector_of(comm, &[3; 7])?;
        let rank = format!("rank {}:", comm.rank());
        let refused = |outcome, name| {
            assert_error::<()>(outcome, InvalidArgument, &[&rank, name, "[7]", "give both"]);
        };
        refused(x.map_from(&longer, |y| y), "`source`");
        refused(x.zip_with(&longer, |_, y| y), "`other`");
        refused(x.zip_with_two(&longer, &fitting, |_, y, _| y), "`first`");
        refused(x.zip_with_two(&fitting, &longer, |_, y, _| y), "`second`");
        assert_error(x.copy_from(&longer), InvalidArgument, &["rank 0:", "source", "give both"]);
        assert_error(x.dot(&longer), InvalidArgument, &["rank 0:", "`other`", "give both"]);
        assert_eq!(x.dot(&fitting)?, 12);
        Ok(())
    });
}

#[test]
fn boxes_that_differ_on_some_ranks_fail_a_dot_on_all() {
    on_ranks(3, |comm| {
        let uneven = Decomposition::with_blocks(comm, &[[2, 1, 3]])?;
        let other = DistributedVector::over(&uneven, HaloBounds::default())?;
        let outcome = vector_of(comm, &[1i64; 6])?.dot(&other);
        assert_error(outcome, InvalidArgument, &["rank 1:", "`other` owns [2..3]", "`copy_from`"]);
        Ok(())
    });
}

#[test]
fn ranks_that_call_differently_all_get_an_error_and_change_nothing() {
    on_ranks(3, |comm| {
        let (mut x, y) = (vector_of(comm, &[1.0f64; 6])?, vector_of(comm, &[2.0; 6])?);
        let is_odd_one = comm.rank() == 2;
        let differ = |outcome| assert_error(outcome, Mismatch, &["ranks 0 and 2", "pass the same"]);
        differ(if is_odd_one { x.sum() } else { y.sum() }.map(drop));
        differ(if is_odd_one { x.sum() } else { x.norm_l1() }.map(drop));
        differ(x.get(usize::from(is_odd_one)).map(drop));
        differ(x.set(0, if is_odd_one { 5.0 } else { 6.0 }));
        differ(x.exclusive_scan(f64::from(is_odd_one), ops::Plus));
        differ(if is_odd_one { x.inclusive_scan(ops::Max) } else { x.inclusive_scan(ops::Plus) });
        let outside = x.set(if is_odd_one { 6 } else { 0 }, 5.0);
        assert_error(outside, InvalidArgument, &["rank 2:", "`index` is [6]", "within it"]);
        assert!(x.owned().iter().all(|&cell| cell == 1.0));
        Ok(())
    });
}
