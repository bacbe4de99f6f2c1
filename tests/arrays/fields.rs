//! Several arrays in one call.

use fastrand::Rng;
use ndhalo::ndarray::{ArrayD, Axis, IxDyn, stack};
use ndhalo::num_complex::Complex;
use ndhalo::{
    Boundary, BoxHalo, Communicator, Decomposition, DistributedArray, HaloBounds, Result, ops,
};

use crate::common::variant::{ALL, ROUTES, TUNING_CALLS};
use crate::common::{RANK_COUNTS, count, on_rank_counts};
use crate::memory::Strided;
use crate::oracle::{AxisHalo, Halo};
use crate::properties::{Expected, rng_of_rank};
use crate::random::{self, each_seed};

fn complex(value: i64) -> Complex<f64> {
    Complex::new(value as f64, -2.0 * value as f64)
}

/// Wraps, as the library's sums and negations do.
fn byte(value: i64) -> i8 {
    value as i8
}

fn check_mixed_fields(comm: &Communicator, rng: &mut Rng) -> Result<()> {
    let cells = random::decomposition(comm, &random::shape(rng), rng)?;
    let faces = cells.staggered(rng.usize(..cells.shape().len()))?;
    let unrelated = random::decomposition(comm, &random::shape(rng), rng)?;
    let decompositions = [&cells, &faces, &unrelated];
    let halos = decompositions.map(|own| random::halo(own.shape(), rng));
    let expect = |field: usize| Expected::new(decompositions[field], &halos[field], field as u64);
    let expected = [expect(0)?, expect(1)?, expect(2)?];

    let mut container = DistributedArray::<_, IxDyn>::over(&faces, halos[1].bounds())?;
    let first = BoxHalo::over(&cells, halos[0].bounds())?;
    let last = BoxHalo::over(&unrelated, halos[2].bounds().fortran_order())?;
    let mut plan = BoxHalo::join(comm, [&first, container.halo(), &last])?;
    let (byte_walls, walls) = (halos[0].walls(byte), halos[2].walls(|value| value));
    *container.walls_mut() = halos[1].walls(complex);

    let mut bytes = expected[0].before_exchange().mapv(byte);
    container.local_mut().assign(&expected[1].before_exchange().mapv(complex));
    let mut strided = Strided::random(&expected[2].before_exchange(), &mut rng_of_rank(comm, rng));
    let fields = (byte_walls.on(&mut bytes), &mut container, walls.on(strided.view()));
    if rng.bool() {
        plan.exchange(fields)?;
    } else {
        let mut exchange = plan.exchange_begin(fields)?;
        let (a, b, c) = exchange.owned();
        for (shape, own) in [a.shape(), b.shape(), c.shape()].into_iter().zip(decompositions) {
            assert!(own.owned_ranges().iter().map(|cells| cells.len()).eq(shape.iter().copied()));
        }
        exchange.finalize()?;
    }
    assert_eq!(bytes, expected[0].after_exchange().mapv(byte), "{:?}", halos[0]);
    assert_eq!(container.local(), expected[1].after_exchange().mapv(complex), "{:?}", halos[1]);
    assert_eq!(strided.view(), expected[2].after_exchange(), "{:?}", halos[2]);

    let mut floats = expected[0].before_reduce().mapv(|value| value as f64);
    container.local_mut().assign(&expected[1].before_reduce().mapv(complex));
    strided.view().assign(&expected[2].before_reduce());
    plan.reduce((&mut floats, &mut container, strided.view()), ops::Plus)?;
    assert_eq!(floats, expected[0].after_sum()?.mapv(|value| value as f64), "{:?}", halos[0]);
    assert_eq!(container.local(), expected[1].after_sum()?.mapv(complex), "{:?}", halos[1]);
    assert_eq!(strided.into_values(), expected[2].after_sum()?, "{:?}", halos[2]);
    Ok(())
}

#[test]
fn joined_fields_keep_their_types_shapes_and_boundaries() {
    on_rank_counts(RANK_COUNTS, ROUTES, |comm| {
        each_seed(comm, count(6, 600), |rng| check_mixed_fields(comm, rng))
    });
}

/// As in a lattice Boltzmann code: each population needs only the ghosts that it streams from.
#[test]
fn interleaved_components_have_their_own_depths() {
    let depths = [[0, 0], [1, 0], [0, 1]];
    let population = |number: usize| {
        let axis = |depth, boundary| AxisHalo { depth, ..AxisHalo::plain([1, 1], boundary) };
        let axes = vec![
            axis(depths[number / 3], Boundary::Periodic),
            axis(depths[number % 3], Boundary::Symmetric),
        ];
        Halo { axes, star: false }
    };
    on_rank_counts(&[1, 4], ALL, |comm| {
        let cells = Decomposition::new(comm, &[24, 22])?;
        let (mut plans, mut expected) = (Vec::new(), Vec::new());
        for number in 0..9 {
            plans.push(BoxHalo::over(&cells, population(number).bounds())?);
            expected.push(Expected::new(&cells, &population(number), number as u64)?);
        }
        let interleaved = |layers: Vec<ArrayD<i64>>| {
            let views: Vec<_> = layers.iter().map(|layer| layer.view()).collect();
            stack(Axis(2), &views).expect("the shapes agree").as_standard_layout().into_owned()
        };
        let mut plan = BoxHalo::join(comm, &plans)?;
        let sums = expected.iter().map(Expected::after_sum).collect::<Result<Vec<_>>>()?;
        for _ in 0..TUNING_CALLS {
            let mut f = interleaved(expected.iter().map(Expected::before_exchange).collect());
            plan.exchange(f.axis_iter_mut(Axis(2)).collect::<Vec<_>>())?;
            assert_eq!(f, interleaved(expected.iter().map(Expected::after_exchange).collect()));
            let mut f = interleaved(expected.iter().map(Expected::before_reduce).collect());
            plan.reduce(f.axis_iter_mut(Axis(2)).collect::<Vec<_>>(), ops::Plus)?;
            assert_eq!(f, interleaved(sums.clone()));
        }
        Ok(())
    });
}

#[test]
fn swapped_buffers_share_one_plan() {
    on_rank_counts(&[1, 4], ALL, |comm| {
        let halo = Halo { axes: vec![AxisHalo::plain([2, 1], Boundary::Periodic); 2], star: false };
        let mut plan = BoxHalo::new(comm, &[30, 26], halo.bounds())?;
        let (zeros, own) =
            (ArrayD::zeros(plan.local_shape()), &mut Rng::with_seed(comm.rank() as u64));
        let mut buffers = [(); 2].map(|()| Strided::random(&zeros, own));
        for step in 0..TUNING_CALLS {
            let expected = Expected::new(plan.decomposition(), &halo, step as u64)?;
            let [current, other] = &mut buffers;
            let resting = other.view().to_owned();
            current.view().assign(&expected.before_exchange());
            plan.exchange(current.view())?;
            assert_eq!(current.view(), expected.after_exchange());
            assert_eq!(other.view(), resting);
            buffers.swap(0, 1);
        }
        Ok(())
    });
}

#[test]
fn a_plan_outlasts_more_strides_than_it_remembers() {
    on_rank_counts(&[2], ROUTES, |comm| {
        let mut plan = BoxHalo::new(comm, &[4], HaloBounds::periodic(1))?;
        let (own, other) = (comm.rank(), 1 - comm.rank());
        for stride in 1..600 {
            let mut table = ArrayD::from_elem(vec![4, stride], own + stride);
            plan.exchange(table.index_axis_mut(Axis(1), 0))?;
            let expected = [other, own, own, other].map(|rank| rank + stride);
            assert!(table.index_axis(Axis(1), 0).iter().eq(&expected));
        }
        Ok(())
    });
}
