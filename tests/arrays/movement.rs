//! Scatter, gather and redistribution, between any two decompositions.

use fastrand::Rng;
use ndhalo::ndarray::ArrayD;
use ndhalo::{Communicator, Redistribution, Result};

use crate::common::variant::{LARGE_MESSAGES, LARGE_SHARED, MESSAGES, ROUTES, SHARED};
use crate::common::{RANK_COUNTS, count, on_rank_counts};
use crate::memory::Strided;
use crate::properties::rng_of_rank;
use crate::random::{self, each_seed};
use crate::values::{UNTOUCHED, noise_array, part, spread, with_holes};

#[test]
fn scatter_and_gather_move_the_whole_array_and_leave_the_ghosts() {
    let case = |comm: &Communicator, rng: &mut Rng| {
        let shape = random::shape(rng);
        let (cells, whole) = (random::decomposition(comm, &shape, rng)?, noise_array(1, &shape));
        let mut u = spread(&ArrayD::<i64>::zeros(whole.shape()), &cells)?;
        let (root, mut given) = (rng.usize(..comm.size()), Strided::random(&whole, rng));
        u.scatter((comm.rank() == root).then_some(given.view().view()), root)?;
        assert_eq!(u.local(), spread(&whole, &cells)?.local());

        let (root, expected) = (rng.usize(..comm.size()), with_holes(&whole, &cells, 0)?);
        assert_eq!(u.gather(root)?, (comm.rank() == root).then_some(expected));
        Ok(())
    };
    on_rank_counts(RANK_COUNTS, ROUTES, |comm| {
        each_seed(comm, count(8, 1000), |rng| case(comm, rng))
    });
}

fn check_redistribution(comm: &Communicator, rng: &mut Rng) -> Result<()> {
    let shape = random::shape(rng);
    let from = random::decomposition(comm, &shape, rng)?;
    let to = random::decomposition(comm, &shape, rng)?;
    let (mut plan, own) = (Redistribution::new(&from, &to)?, &mut rng_of_rank(comm, rng));
    let blank = ArrayD::from_elem(&shape[..], UNTOUCHED);
    for seed in 0..3 {
        let whole = noise_array(seed, &shape);
        let mut source = Strided::random(&part(&whole, from.owned_ranges()).to_owned(), own);
        let mut target = Strided::random(&part(&blank, to.owned_ranges()).to_owned(), own);
        plan.apply(source.view().view(), target.view())?;
        let expected = with_holes(&whole, &from, UNTOUCHED)?;
        assert_eq!(target.into_values(), part(&expected, to.owned_ranges()), "{from:?} {to:?}");
        if seed == 0 {
            let mut container = spread(&blank, &to)?;
            container.redistribute_from(&spread(&whole, &from)?)?;
            assert_eq!(container.local(), spread(&expected, &to)?.local());
        }
    }
    Ok(())
}

#[test]
fn a_redistribution_copies_every_cell_that_has_an_owner() {
    on_rank_counts(RANK_COUNTS, &[SHARED, MESSAGES, LARGE_SHARED, LARGE_MESSAGES], |comm| {
        each_seed(comm, count(5, 1000), |rng| check_redistribution(comm, rng))
    });
    on_rank_counts(&[27], ROUTES, |comm| {
        each_seed(comm, count(2, 100), |rng| check_redistribution(comm, rng))
    });
}

#[test]
fn a_broadcast_view_can_be_scattered() {
    on_rank_counts(&[1, 4], ROUTES, |comm| {
        let row = noise_array(1, &[6]);
        let rows = row.broadcast(vec![5, 6]).expect("the last axes agree");
        let mut u =
            spread(&ArrayD::<i64>::zeros(vec![5, 6]), &ndhalo::Decomposition::new(comm, &[5, 6])?)?;
        u.scatter(Some(rows.view()), 0)?;
        assert_eq!(u.owned(), part(&rows.to_owned(), u.owned_ranges()));
        Ok(())
    });
}
