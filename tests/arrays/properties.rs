//! Random box halos against the serial oracle.

use fastrand::Rng;
use ndhalo::ndarray::{ArrayD, IxDyn, Zip};
use ndhalo::{BoxHalo, Communicator, Decomposition, DistributedArray, Result, ops};

use crate::common::variant::{ALL, ROUTES};
use crate::common::{RANK_COUNTS, count, on_rank_counts};
use crate::memory::Strided;
use crate::oracle::{Halo, Local, Wall};
use crate::random::{self, each_seed};
use crate::values::{UNTOUCHED, noise_array, owners, part};

/// One field on one rank, as the oracle sees it.
pub struct Expected {
    decomposition: Decomposition,
    cells: ArrayD<Local>,
    whole: ArrayD<i64>,
    seed: u64,
}

impl Expected {
    pub fn new(decomposition: &Decomposition, halo: &Halo, seed: u64) -> Result<Self> {
        Ok(Self {
            decomposition: decomposition.clone(),
            cells: halo.local(&owners(decomposition)?, decomposition.owned_ranges()),
            whole: noise_array(seed, decomposition.shape()),
            seed,
        })
    }

    pub fn before_exchange(&self) -> ArrayD<i64> {
        self.cells.map(|cell| match cell {
            Local::Owned(cell) => cell.value(&self.whole),
            Local::Ghost(_) | Local::Untouched => UNTOUCHED,
        })
    }

    pub fn after_exchange(&self) -> ArrayD<i64> {
        self.cells.map(|cell| match cell {
            Local::Owned(cell) | Local::Ghost(cell) => cell.value(&self.whole),
            Local::Untouched => UNTOUCHED,
        })
    }

    pub fn before_reduce(&self) -> ArrayD<i64> {
        noise_array(self.seed ^ (1 + self.decomposition.comm().rank() as u64), self.cells.shape())
    }

    /// For an op whose order does not matter. Collective.
    pub fn after_reduce(&self, op: fn(i64, i64) -> i64, identity: i64) -> Result<ArrayD<i64>> {
        let (axes, before) = (self.whole.ndim(), self.before_reduce());
        let mut combined = ArrayD::from_elem(self.whole.shape(), identity);
        for (cell, &value) in self.cells.iter().zip(&before) {
            if let Local::Owned(cell) | Local::Ghost(cell) = cell
                && let Some((at, sign)) = cell.source(axes)
            {
                combined[at] = op(combined[at], sign * value);
            }
        }
        let cells = combined.as_slice_mut().expect("a new array is contiguous");
        self.decomposition.comm().all_reduce_in_place(cells, op)?;
        Ok(Zip::from(&self.cells).and(&before).map_collect(|cell, &before| match cell {
            Local::Owned(cell) => cell.value(&combined),
            Local::Ghost(_) | Local::Untouched => before,
        }))
    }

    pub fn after_sum(&self) -> Result<ArrayD<i64>> {
        self.after_reduce(|a, b| a + b, 0)
    }
}

/// A random plan, and what describes it.
fn random_plan(comm: &Communicator, rng: &mut Rng) -> Result<(BoxHalo, Halo)> {
    let shape = random::shape(rng);
    let halo = random::halo(&shape, rng);
    let bounds = if rng.bool() { halo.bounds().fortran_order() } else { halo.bounds() };
    let plan = match rng.usize(..6) {
        0 => BoxHalo::new(comm, &shape, bounds),
        _ => BoxHalo::over(&random::decomposition(comm, &shape, rng)?, bounds),
    };
    Ok((plan?, halo))
}

/// For choices in which ranks may differ.
pub fn rng_of_rank(comm: &Communicator, rng: &mut Rng) -> Rng {
    Rng::with_seed(rng.u64(..) ^ comm.rank() as u64)
}

fn check_calls(comm: &Communicator, rng: &mut Rng) -> Result<()> {
    let (mut plan, mut halo) = random_plan(comm, rng)?;
    let own = &mut rng_of_rank(comm, rng);
    for _ in 0..2 {
        random::change_walls(&mut halo, rng);
        let expected = Expected::new(plan.decomposition(), &halo, rng.u64(..))?;
        let walls = halo.walls(|value| value);

        let mut array = Strided::random(&expected.before_exchange(), own);
        match own.usize(..3) {
            0 => plan.exchange(walls.on(array.view()))?,
            1 => plan.exchange_begin(walls.on(array.view()))?.finalize()?,
            _ => {
                drop(plan.exchange_begin(walls.on(array.view()))?);
                plan.exchange_finalize(walls.on(array.view()))?;
            }
        }
        assert_eq!(array.into_values(), expected.after_exchange(), "{plan:?} {halo:?}");

        let mut array = Strided::random(&expected.before_reduce(), own);
        match own.usize(..3) {
            0 => plan.reduce(walls.on(array.view()), ops::Plus)?,
            1 => plan.reduce_begin(array.view(), ops::Plus)?.finalize()?,
            _ => {
                drop(plan.reduce_begin(array.view(), ops::Plus)?);
                plan.reduce_finalize(array.view(), ops::Plus)?;
            }
        }
        assert_eq!(array.into_values(), expected.after_sum()?, "{plan:?} {halo:?}");

        let mut array = Strided::random(&expected.before_reduce(), own);
        plan.reduce(array.view(), ops::Min)?;
        let least = expected.after_reduce(i64::min, i64::MAX)?;
        assert_eq!(array.into_values(), least, "{plan:?} {halo:?}");
    }
    Ok(())
}

#[test]
fn exchanges_and_reduces_match_the_oracle() {
    on_rank_counts(RANK_COUNTS, ROUTES, |comm| {
        each_seed(comm, count(16, 3000), |rng| check_calls(comm, rng))
    });
}

#[test]
fn they_match_on_many_ranks() {
    on_rank_counts(&[8, 12, 27], ROUTES, |comm| {
        each_seed(comm, count(2, 300), |rng| check_calls(comm, rng))
    });
}

#[test]
fn they_match_on_the_paths_of_large_messages() {
    on_rank_counts(&[2, 6], &ALL[ROUTES.len()..], |comm| {
        each_seed(comm, count(5, 500), |rng| check_calls(comm, rng))
    });
}

/// `<exchange(x) - exchange(0), y> = <x, reduce(y)>`. It uses the oracle for the inputs only.
#[test]
fn reduce_is_the_adjoint_of_the_linear_part_of_exchange() {
    let case = |comm: &Communicator, rng: &mut Rng| {
        let (mut plan, halo) = random_plan(comm, rng)?;
        let (walls, owned) = (halo.walls(|value| value), plan.owned_region());
        let zeros = ArrayD::<i64>::zeros(plan.local_shape());
        let (whole, cells) = (plan.decomposition().shape(), plan.decomposition().owned_ranges());
        let mut x = zeros.clone();
        owned.of(x.view_mut()).assign(&part(&noise_array(rng.u64(..), whole), cells));
        let y = noise_array(rng_of_rank(comm, rng).u64(..), plan.local_shape());

        let (mut exchanged, mut constant, mut reduced) = (x.clone(), zeros, y.clone());
        plan.exchange((walls.on(&mut exchanged), walls.on(&mut constant)))?;
        plan.reduce(walls.on(&mut reduced), ops::Plus)?;
        let forward = comm.all_reduce(((exchanged - constant) * y).sum(), ops::Plus)?;
        assert_eq!(forward, comm.all_reduce((x * reduced).sum(), ops::Plus)?, "{halo:?}");
        Ok(())
    };
    on_rank_counts(&[1, 2, 3, 4, 7, 27], ROUTES, |comm| {
        each_seed(comm, count(32, 6000) / comm.size(), |rng| case(comm, rng))
    });
}

#[test]
fn containers_match_the_oracle() {
    let case = |comm: &Communicator, rng: &mut Rng| {
        let shape = random::shape(rng);
        let (cells, mut halo) =
            (random::decomposition(comm, &shape, rng)?, random::halo(&shape, rng));
        let mut array = DistributedArray::<i64, IxDyn>::over(&cells, halo.bounds())?;
        for is_split in [false, true] {
            random::change_walls(&mut halo, rng);
            *array.walls_mut() = halo.walls(|value| value);
            let expected = Expected::new(&cells, &halo, rng.u64(..))?;
            array.local_mut().assign(&expected.before_exchange());
            if is_split { array.exchange_begin()?.finalize() } else { array.exchange() }?;
            assert_eq!(array.local(), expected.after_exchange(), "{halo:?}");
            array.local_mut().assign(&expected.before_reduce());
            if is_split {
                array.reduce_begin(ops::Plus)?.finalize()
            } else {
                array.reduce(ops::Plus)
            }?;
            assert_eq!(array.local(), expected.after_sum()?, "{halo:?}");
        }

        // A copy has the bounds, but walls of its own.
        halo.axes.iter_mut().for_each(|axis| axis.wall = [Wall::Unset; 2]);
        let (mut floats, expected) = (array.zeros_like::<f32>()?, Expected::new(&cells, &halo, 1)?);
        floats.local_mut().assign(&expected.before_exchange().mapv(|cell| cell as f32));
        floats.exchange()?;
        assert_eq!(floats.local().mapv(|cell| cell as i64), expected.after_exchange(), "{halo:?}");
        Ok(())
    };
    on_rank_counts(RANK_COUNTS, ROUTES, |comm| {
        each_seed(comm, count(10, 1000), |rng| case(comm, rng))
    });
}

/// Mirrors and short periodic axes copy within a rank, and must not wait until the end to read.
#[test]
fn a_split_exchange_sends_the_cells_as_they_were_at_its_beginning() {
    let case = |comm: &Communicator, rng: &mut Rng| {
        let (mut plan, halo) = random_plan(comm, rng)?;
        let expected = Expected::new(plan.decomposition(), &halo, rng.u64(..))?;
        let mut array = Strided::random(&expected.before_exchange(), rng);
        let walls = halo.walls(|value| value);
        let mut exchange = plan.exchange_begin(walls.on(array.view()))?;
        exchange.owned().fill(13);
        exchange.finalize()?;
        let mut after = expected.after_exchange();
        plan.owned_region().of(after.view_mut()).fill(13);
        assert_eq!(array.into_values(), after, "{plan:?} {halo:?}");
        Ok(())
    };
    on_rank_counts(&[1, 2, 4], ROUTES, |comm| {
        each_seed(comm, count(15, 1000), |rng| case(comm, rng))
    });
}
