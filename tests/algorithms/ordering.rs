//! Scans and sorts, which follow the global order of a vector.

use ndhalo::ndarray::Ix1;

use crate::cases::{RANKS, affine, compose, for_cases, vector_of};
use crate::common::on_rank_counts;
use crate::common::variant::SHARED;

#[test]
fn scans_follow_the_global_order() {
    for_cases::<Ix1>(25_000, |case| {
        for initial in [None, Some([3, 5])] {
            let (whole, mut vector) = case.draw(affine)?;
            match initial {
                Some(initial) => vector.exclusive_scan(initial, compose)?,
                None => vector.inclusive_scan(compose)?,
            }
            let mut running: Vec<_> = initial.into_iter().chain(case.values(&whole)).collect();
            (1..running.len()).for_each(|at| running[at] = compose(running[at - 1], running[at]));
            case.assert_holds(&vector, &case.refilled(&whole, running));
        }
        Ok(())
    });
}

#[test]
fn a_sort_keeps_the_boxes_whatever_the_duplicates_and_first_order() {
    for_cases::<Ix1>(3000, |case| {
        let (spread, slope, mut trend) = (1 << case.rng.u32(..12), case.rng.i32(-1..=1), 0);
        let (whole, mut vector) = case.draw(|rng| {
            trend += slope;
            trend + rng.i32(0..spread)
        })?;
        vector.sort()?;
        let mut sorted = case.values(&whole);
        sorted.sort();
        case.assert_holds(&vector, &case.refilled(&whole, sorted));
        Ok(())
    });
}

#[test]
fn a_sort_by_comparator_is_stable() {
    for_cases::<Ix1>(1000, |case| {
        let keys = 1 << case.rng.u32(..8);
        let (whole, mut vector) = case.draw(|rng| [rng.u32(..keys), rng.u32(..)])?;
        let falling = |a: &[u32; 2], b: &[u32; 2]| b[0].cmp(&a[0]);
        vector.sort_by(falling)?;
        let mut sorted = case.values(&whole);
        sorted.sort_by(falling);
        case.assert_holds(&vector, &case.refilled(&whole, sorted));
        Ok(())
    });
}

#[test]
fn floats_sort_with_nans_of_either_sign_last() {
    let (infinity, nan) = (f64::INFINITY, f64::NAN);
    let sorted = [-infinity, -2.0, -5e-324, -0.0, 0.0, 1.5, f64::MAX, infinity, nan, -nan];
    on_rank_counts(RANKS, &[SHARED], |comm| {
        let mut vector = vector_of(comm, &[9, 4, 0, 8, 3, 7, 1, 6, 2, 5].map(|at| sorted[at]))?;
        vector.sort()?;
        let expected = sorted[vector.owned_ranges()[0].clone()].iter().map(|x| x.to_bits());
        assert!(vector.owned().iter().map(|x| x.to_bits()).eq(expected), "{vector:?}");
        Ok(())
    });
}

#[test]
fn ranks_with_opposite_comparators_lose_no_cell() {
    on_rank_counts(&[3, 7], &[SHARED], |comm| {
        let mut values: Vec<u32> = (0..200).collect();
        fastrand::Rng::with_seed(1).shuffle(&mut values);
        let (mut vector, is_odd) = (vector_of(comm, &values)?, comm.rank() % 2 == 1);
        if let Err(error) = vector.sort_by(|a, b| if is_odd { b.cmp(a) } else { a.cmp(b) }) {
            assert!(error.to_string().contains("`compare` contradicts itself"), "{error}");
        }
        vector.sort()?;
        assert!(vector.owned().iter().map(|&x| x as usize).eq(vector.owned_ranges()[0].clone()));
        Ok(())
    });
}
