//! The interior and the rim, and index conversions.

use fastrand::Rng;
use ndhalo::ndarray::{ArrayD, Dimension, Ix2, IxDyn, indices};
use ndhalo::{Communicator, DistributedArray, HaloBounds, Result};

use crate::common::variant::SHARED;
use crate::common::{count, on_rank_counts, on_ranks};
use crate::oracle::Halo;
use crate::random::{self, each_seed};
use crate::values::{cells_in, noise_array};

fn on_random_arrays(check: impl Fn(DistributedArray<i64, IxDyn>, &Halo) + Sync) {
    let case = |comm: &Communicator, rng: &mut Rng| -> Result<()> {
        let shape = random::shape(rng);
        let (cells, halo) = (random::decomposition(comm, &shape, rng)?, random::halo(&shape, rng));
        check(DistributedArray::over(&cells, halo.bounds())?, &halo);
        Ok(())
    };
    on_rank_counts(&[1, 2, 6], &[SHARED], |comm| {
        each_seed(comm, count(60, 2000), |rng| case(comm, rng))
    });
}

#[test]
fn the_interior_and_the_rim_tile_the_owned_cells() {
    const INTERIOR: i64 = 1;
    const RIM: i64 = 10;
    on_random_arrays(|mut u, halo| {
        let mut marks = ArrayD::<i64>::zeros(u.owned().shape());
        let rim = u.rim().into_iter().map(|region| (region, RIM));
        for (region, mark) in rim.chain([(u.interior(), INTERIOR)]) {
            cells_in(region.in_owned()).for_each(|cell| marks[&cell[..]] += mark);
            cells_in(&region.in_local()).for_each(|cell| u.local_mut()[&cell[..]] += mark);
            region.of(u.local_mut()).map_inplace(|cell| *cell += mark);
            region.of(u.owned_mut()).map_inplace(|cell| *cell += mark);
        }
        let expected = ArrayD::from_shape_fn(marks.shape(), |cell| {
            let reads_no_ghost = halo.axes.iter().enumerate().all(|(axis, halo)| {
                cell[axis] >= halo.depth[0] && cell[axis] + halo.depth[1] < marks.shape()[axis]
            });
            if reads_no_ghost { INTERIOR } else { RIM }
        });
        assert_eq!(marks, expected);
        assert_eq!((u.owned(), u.local().sum()), ((&expected * 3).view(), 3 * expected.sum()));
    });
}

#[test]
fn a_shifted_region_shows_the_neighbours_of_its_cells() {
    on_random_arrays(|u, halo| {
        let local = noise_array(1, u.local().shape());
        let offset = halo.axes.iter().enumerate().map(|(axis, halo)| match axis % 2 {
            0 => -(halo.depth[0] as isize),
            _ => halo.depth[1] as isize,
        });
        let offset: Vec<isize> = offset.collect();
        for region in u.rim().into_iter().chain([u.interior()]) {
            let neighbour = |cell: Vec<usize>| {
                let at = cell.iter().zip(&offset).map(|(at, &by)| at.wrapping_add_signed(by));
                local[&at.collect::<Vec<_>>()[..]]
            };
            let shown = region.shifted(local.view(), &offset);
            assert!(cells_in(&region.in_local()).map(neighbour).eq(shown.iter().copied()));
        }
    });
}

#[test]
fn index_conversions_are_inverses_on_the_owned_cells_only() {
    on_random_arrays(|mut u, _| {
        u.owned_mut().iter_mut().zip(1..).for_each(|(cell, number)| *cell = number);
        for (global, number) in cells_in(u.owned_ranges()).zip(1..) {
            let local = u.local_index(&global[..]).expect("the cell is owned");
            assert_eq!(u.local()[&local], number);
            assert_eq!(u.global_index(local), Some(IxDyn(&global)));
        }
        let globals = indices(u.shape()).into_iter().filter_map(|cell| u.local_index(cell));
        assert_eq!(globals.count(), u.owned().len());
        for (local, &number) in u.local().indexed_iter() {
            assert_eq!(u.global_index(local.slice()).is_some(), number != 0);
        }
        assert_eq!(u.local_index(u.shape()), None);
        assert_eq!(u.local_index(vec![0; u.shape().len() + 1]), None);
    });
}

#[test]
fn static_dimensions_give_tuples() {
    on_ranks(2, |comm| {
        let u = DistributedArray::<u8, Ix2>::zeros(comm, [6, 2], HaloBounds::open(2))?;
        assert_eq!(u.local_index([4, 1]), (comm.rank() == 1).then_some((3, 3)));
        assert_eq!(u.global_index((2, 2)), Some((3 * comm.rank(), 0)));
        Ok(())
    });
}
