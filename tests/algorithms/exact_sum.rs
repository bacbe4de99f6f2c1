//! The sum that is rounded once.

use fastrand::Rng;
use ndhalo::ndarray::{Ix1, Ix2};

use crate::cases::{RANKS, for_cases, vector_of};
use crate::common::on_rank_counts;
use crate::common::variant::SHARED;

/// An integer of up to 110 bits, of which at most `precision` matter.
fn sparse_integer(rng: &mut Rng, precision: u32, spread: u32) -> i128 {
    rng.i128(-(1 << precision)..1 << precision) << rng.u32(..=spread)
}

// Integers add exactly, and Rust rounds them to the nearest float with ties to even.
#[test]
fn it_is_the_rounded_sum_of_integers() {
    for_cases::<Ix2>(40_000, |case| {
        let spread = case.rng.u32(..57);
        let scale = case.rng.choice([5e-324, 1.0, 2f64.powi(-500), 2f64.powi(890)]).unwrap();
        let (whole, integers) = case.draw(|rng| sparse_integer(rng, 53, spread))?;
        let mut doubles = integers.zeros_like::<f64>()?;
        doubles.local_mut().fill(f64::NAN);
        doubles.map_from(&integers, |integer| integer as f64 * scale)?;
        let expected = case.values(&whole).iter().sum::<i128>() as f64 * scale;
        assert_eq!(doubles.exact_sum()?, expected);

        let (whole, singles) = case.draw(|rng| sparse_integer(rng, 24, spread) as f32)?;
        let expected = case.values(&whole).iter().map(|&x| x as i128).sum::<i128>() as f32;
        assert_eq!(singles.exact_sum()?, expected);
        Ok(())
    });
}

#[test]
fn terms_of_any_size_cancel_without_a_trace() {
    for_cases::<Ix1>(3000, |case| {
        let mut finite = || f64::from_bits(case.rng.u64(..=f64::MAX.to_bits()) >> case.rng.u8(..2));
        let survivor = finite();
        let mut terms: Vec<_> = (0..700).map(|_| finite()).flat_map(|x| [x, -x]).collect();
        terms.push(survivor);
        case.rng.shuffle(&mut terms);
        assert_eq!(vector_of(case.decomposition.comm(), &terms)?.exact_sum()?, survivor);
        Ok(())
    });
}

macro_rules! edge_cases {
    ($test:ident, $float:ident) => {
        #[test]
        fn $test() {
            let (max, infinity, nan) = ($float::MAX, $float::INFINITY, $float::NAN);
            let (tiny, ulp) = ($float::from_bits(1), $float::EPSILON);
            let half_top_ulp = (max - max.next_down()) / 2.0;
            let cases: &[(&[$float], $float)] = &[
                (&[1.0, ulp / 2.0], 1.0),
                (&[1.0 + ulp, ulp / 2.0], 1.0 + 2.0 * ulp),
                (&[1.0, ulp / 2.0, tiny], 1.0 + ulp),
                (&[-1.0, -ulp / 2.0, -tiny], -1.0 - ulp),
                (&[1.0 + ulp, ulp / 2.0, -tiny], 1.0 + ulp),
                (&[max, max, -max], max),
                (&[max, half_top_ulp], infinity),
                (&[max, half_top_ulp, -tiny], max),
                (&[-max, -max], -infinity),
                (&[max, tiny, tiny, -max], 2.0 * tiny),
                (&[$float::MIN_POSITIVE, -tiny], $float::MIN_POSITIVE.next_down()),
                (&[-0.0, -0.0], 0.0),
                (&[max, max, -infinity], -infinity),
                (&[infinity, 1.0, -infinity], nan),
                (&[1.0, -nan], nan),
            ];
            on_rank_counts(RANKS, &[SHARED], |comm| {
                for (terms, expected) in cases {
                    let sum = vector_of(comm, terms)?.exact_sum()?;
                    assert_eq!(sum.to_bits(), expected.to_bits(), "{terms:?} gave {sum:e}");
                }
                Ok(())
            });
        }
    };
}

edge_cases!(ties_overflow_subnormals_and_nan_in_f64, f64);
edge_cases!(ties_overflow_subnormals_and_nan_in_f32, f32);
