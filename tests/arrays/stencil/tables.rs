//! `Stencil`, whose sums must round as the plain loop's do.

use std::fmt::Debug;

use fastrand::Rng;
use ndhalo::Boundary::{AntiReflect, Edge, Periodic};
use ndhalo::num_complex::Complex;
use ndhalo::{BoxBounds, Communicator, DistributedVector, HaloBounds, Result, Stencil, Weight};

use super::plain::{Array, fill, sweep, twin};
use crate::common::variant::SHARED;
use crate::common::{count, on_rank_counts};
use crate::random::each_seed;
use crate::values::noise;

fn case<T: Weight + PartialEq + Debug>(
    comm: &Communicator,
    rng: &mut Rng,
    number: fn(f64) -> T,
) -> Result<()> {
    // Rows of every length, and tables that take several passes.
    let mut shape: Vec<_> = (0..rng.usize(..3)).map(|_| rng.usize(3..6)).collect();
    shape.push(rng.usize(3..150));
    let bounds = BoxBounds::new(HaloBounds::open(2))
        .boundaries([Periodic, Edge, AntiReflect][rng.usize(..3)]);
    let table = |rng: &mut Rng, terms: usize| {
        let term = |_| (shape.iter().map(|_| rng.isize(-2..=2)).collect(), number(rng.f64() - 0.5));
        (0..terms).map(term).collect::<Vec<(Vec<isize>, T)>>()
    };
    let lens = [[1, 7, 33][rng.usize(..3)], rng.usize(..3) / 2];
    let [mut current, previous] = lens.map(|terms| table(rng, terms));
    if rng.bool() {
        // The nearest neighbours, with or without the centre, have a loop of their own.
        let axes = shape.len();
        current = table(rng, 2 * axes + 1);
        for (number, (offset, _)) in current.iter_mut().enumerate() {
            *offset = (0..axes)
                .map(|axis| if axis == number / 2 { [1, -1][number % 2] } else { 0 })
                .collect();
        }
        current.truncate(2 * axes + rng.usize(..2));
    }
    let (stencil, levels) = match previous.len() {
        0 => (Stencil::new(current.clone())?, 1),
        _ => (Stencil::with_previous(current.clone(), previous.clone())?, 2),
    };
    let (mut fields, mut expected) = (Vec::new(), Vec::new());
    for seed in 0..levels {
        let mut field = Array::zeros(comm, &shape[..], &bounds)?;
        fill(&mut field, |cell| number(noise(seed, cell) as f64 / 7.0));
        expected.push(twin(&field)?);
        fields.push(field);
    }

    current.sort_by(|a, b| a.0.cmp(&b.0));
    let steps = rng.usize(1..5);
    stencil.run(&mut fields.iter_mut().collect::<Vec<_>>(), steps)?;
    for _ in 0..steps {
        let next = sweep(&mut expected, |read, _| {
            let terms =
                current.iter().map(|term| (0, term)).chain(previous.iter().map(|term| (1, term)));
            terms
                .map(|(level, (offset, weight))| *weight * read(level, offset))
                .reduce(|sum, term| sum + term)
        })?;
        expected.rotate_right(1);
        expected[0].owned_mut().assign(&next.map(|sum| sum.expect("there is a term")));
    }
    for (field, expected) in fields.iter().zip(&expected) {
        assert_eq!(field.owned(), expected.owned());
    }
    Ok(())
}

#[test]
fn tables_give_the_bits_of_the_plain_loop() {
    on_rank_counts(&[1, 2], &[SHARED], |comm| {
        each_seed(comm, count(30, 1500), |rng| match rng.usize(..3) {
            0 => case(comm, rng, |value| value as f32),
            1 => case(comm, rng, |value| value),
            _ => case(comm, rng, |value| Complex::new(value, 0.25 - value)),
        })
    });
}

#[test]
fn a_point_spreads_into_binomial_coefficients() {
    let sum_of_two = Stencil::new([([0], 1_u64), ([-1], 1)]).unwrap();
    on_rank_counts(&[3], &[SHARED], |comm| {
        let mut u = DistributedVector::zeros(comm, 100, HaloBounds::open(1))?;
        u.set([0], 1)?;
        sum_of_two.apply(&mut u, 60)?;
        assert_eq!(
            [u.get([30])?, u.get([60])?, u.get([61])?],
            [118_264_581_564_861_424, 1, 0].map(Some)
        );
        Ok(())
    });
}
