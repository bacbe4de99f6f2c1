//! Reduces, sums, dot products, norms and extrema.

use approx::assert_relative_eq;
use ndhalo::ndarray::{Ix2, IxDyn};
use ndhalo::num_complex::Complex64;
use ndhalo::ops;

use crate::cases::{RANKS, affine, compose, for_cases, small, vector_of};
use crate::common::on_rank_counts;
use crate::common::variant::SHARED;

#[test]
fn integer_reductions_are_exact() {
    for_cases::<IxDyn>(3000, |case| {
        let ((x, xs), (y, ys)) = (case.draw(small)?, case.draw(small)?);
        let (x, y) = (case.values(&x), case.values(&y));
        assert_eq!(xs.sum()?, x.iter().sum::<i64>());
        assert_eq!(xs.dot(&ys)?, x.iter().zip(&y).map(|(x, y)| x * y).sum::<i64>());
        assert_eq!(xs.all_reduce(ops::Max)?, x.iter().copied().max());
        Ok(())
    });
}

#[test]
fn a_custom_op_takes_the_ranks_in_order() {
    for_cases::<Ix2>(40_000, |case| {
        let (whole, array) = case.draw(affine)?;
        let expected = case.values_by_rank(&whole).into_iter().reduce(compose);
        assert_eq!(array.all_reduce(compose)?, expected);
        Ok(())
    });
}

#[test]
fn complex_dots_conjugate_and_norms_take_magnitudes() {
    for_cases::<Ix2>(2000, |case| {
        let complex = |rng: &mut _| Complex64::new(small(rng) as f64, small(rng) as f64);
        let ((x, xs), (y, ys)) = (case.draw(complex)?, case.draw(complex)?);
        let (x, y) = (case.values(&x), case.values(&y));
        assert_eq!(xs.dot(&ys)?, x.iter().zip(&y).map(|(x, y)| x.conj() * y).sum());
        let magnitudes = x.iter().map(|x| x.norm());
        assert_relative_eq!(xs.norm_l1()?, magnitudes.clone().sum(), max_relative = 1e-12);
        assert_eq!(xs.norm_l2()?, x.iter().map(Complex64::norm_sqr).sum::<f64>().sqrt());
        assert_eq!(xs.norm_max()?, magnitudes.fold(0.0, f64::max));
        Ok(())
    });
}

#[test]
fn the_two_norm_holds_over_the_whole_range() {
    on_rank_counts(RANKS, &[SHARED], |comm| {
        for unit in [5e-324, 1e-300, 1e-160, 1.0, 1e154, 3e307, 0.0] {
            let norm = vector_of(comm, &[3.0 * unit, 0.0, -4.0 * unit])?.norm_l2()?;
            assert_relative_eq!(norm, 5.0f64 * unit, epsilon = 0.0, max_relative = 1e-15);
        }
        for unit in [1e-45, 1e-22, 1e19, 6e37] {
            let norm = vector_of(comm, &[3.0 * unit, -4.0 * unit])?.norm_l2()?;
            assert_relative_eq!(norm, 5.0f32 * unit, epsilon = 0.0, max_relative = 1e-6);
        }
        let complex = vector_of(comm, &[Complex64::new(3e200, 4e200)])?;
        assert_relative_eq!(complex.norm_l2()?, 5e200, max_relative = 1e-15);
        assert_eq!(vector_of(comm, &[f64::MAX; 2])?.norm_l2()?, f64::INFINITY);
        assert_eq!(vector_of(comm, &[1.0, f64::NEG_INFINITY])?.norm_l2()?, f64::INFINITY);
        let spoilt = vector_of(comm, &[1.0, f64::NAN, 2.0])?;
        assert!(spoilt.norm_l1()?.is_nan() && spoilt.norm_l2()?.is_nan());
        assert!(spoilt.norm_max()?.is_nan());
        Ok(())
    });
}

#[test]
fn extrema_are_the_first_in_c_order_and_nan_wins() {
    for_cases::<Ix2>(40_000, |case| {
        let (spread, nan_odds) = (1 << case.rng.u32(..16), 1 << case.rng.u32(6..24));
        let (whole, array) = case.draw(|rng| {
            if rng.u32(..nan_odds) == 0 { f32::NAN } else { rng.i32(-spread..spread) as f32 }
        })?;
        let cells = case.cells(&whole);
        for (found, sign) in [(array.min_with_index()?, 1.0), (array.max_with_index()?, -1.0)] {
            let least = cells.iter().min_by(|a, b| (sign * a.1).total_cmp(&(sign * b.1)));
            let expected = cells.iter().find(|(_, value)| value.is_nan()).or(least);
            assert_eq!(
                found.map(|(value, index)| (value.to_bits(), index)),
                expected.map(|(index, value)| (value.to_bits(), (index[0], index[1])))
            );
        }
        Ok(())
    });
}

#[test]
fn an_array_without_cells_has_zero_sums_and_no_extrema() {
    on_rank_counts(RANKS, &[SHARED], |comm| {
        let empty = vector_of::<f64>(comm, &[])?;
        assert_eq!([empty.sum()?, empty.exact_sum()?, empty.dot(&empty)?], [0.0; 3]);
        assert_eq!([empty.norm_l1()?, empty.norm_l2()?, empty.norm_max()?], [0.0; 3]);
        assert_eq!((empty.min_with_index()?, empty.all_reduce(ops::Plus)?), (None, None));
        Ok(())
    });
}
