//! Choosing new owners, and moving entries to them.

use itertools::{Itertools, iproduct};
use ndhalo::{Communicator, Entries, Migration, Ragged, Result, ops, partition};

use crate::common::on_ranks;
use crate::oracle::joined;
use crate::random::{self, for_each_case, share};

/// The weight that each rank is to get.
fn loads(comm: &Communicator, destinations: &[usize], weights: Option<&[u32]>) -> Result<Vec<u64>> {
    let mut loads = vec![0; comm.size()];
    for (entry, &rank) in destinations.iter().enumerate() {
        loads[rank] += weights.map_or(1, |weights| u64::from(weights[entry]));
    }
    comm.all_reduce_in_place(&mut loads, ops::Plus).map(|()| loads)
}

#[test]
fn a_curve_balances_any_points_by_number_or_by_weight() {
    for_each_case(6, &|comm, rng| {
        let len = rng.usize(..150);
        // Few distinct coordinates make points coincide, or lie in a plane or on a line.
        let distinct = [0; 3].map(|_| [1, 2, 1000][rng.usize(..3)]);
        let scale = [1e-300, 1.0, f64::MAX][rng.usize(..3)];
        let mut part = |distinct: u32| scale * (f64::from(rng.u32(..distinct)) / 500.0 - 1.0);
        let points = (0..len).map(|_| distinct.map(&mut part)).collect_vec();
        let heaviest = [1, 50, u32::MAX][rng.usize(..3)];
        let weights = (0..len).map(|_| rng.u32(..=heaviest)).collect_vec();
        let owners = random::owners(rng, comm, len);
        let (points, weights) =
            (share(&points, &owners, comm.rank()), share(&weights, &owners, comm.rank()));

        for (weights, slack) in [(None, 1), (Some(&weights[..]), u64::from(heaviest))] {
            let loads = loads(comm, &partition::curve(comm, &points, weights)?, weights)?;
            let mean = loads.iter().sum::<u64>() as f64 / comm.size() as f64;
            let is_even = loads.iter().all(|&load| (load as f64 - mean).abs() <= slack as f64);
            assert!(is_even, "{loads:?}");
        }
        Ok(())
    });
}

#[test]
fn a_curve_cuts_a_square_into_quadrants_wherever_its_points_start() {
    on_ranks(4, |comm| {
        let points =
            iproduct!(0..8, 0..8).map(|(x, z)| [f64::from(x), 3.0, f64::from(z)]).collect_vec();
        let at_once = partition::curve(comm, if comm.rank() == 2 { &points } else { &[] }, None)?;
        let at_once = joined(comm, &at_once)?;
        let quadrants = points.iter().map(|point| (point[0] < 4.0, point[2] < 4.0));
        assert_eq!(quadrants.zip(&at_once).unique().count(), 4);
        assert_eq!(at_once.iter().unique().count(), 4);

        let owners = (0..points.len()).map(|point| point % 3).collect_vec();
        let spread = partition::curve(comm, &share(&points, &owners, comm.rank()), None)?;
        assert_eq!(spread, share(&at_once, &owners, comm.rank()));
        Ok(())
    });
}

#[test]
fn a_curve_divides_weightless_points_by_number() {
    on_ranks(3, |comm| {
        let points = [0.0, 1.0, 2.0, 3.0].map(|x| [x, comm.rank() as f64, 0.0]);
        assert_eq!(loads(comm, &partition::curve(comm, &points, Some(&[0; 4]))?, None)?, [4; 3]);
        Ok(())
    });
}

#[test]
fn a_migration_delivers_in_the_order_of_the_old_ranks() {
    for_each_case(8, &|comm, rng| {
        let len = rng.usize(..80);
        let ids = random::ids(rng, len);
        let (mut from, to) = (random::owners(rng, comm, len), random::owners(rng, comm, len));
        from.sort_unstable();
        let (before, after) = (share(&ids, &from, comm.rank()), share(&ids, &to, comm.rank()));
        let mut migration = Migration::new(comm, &share(&to, &from, comm.rank()))?;
        assert_eq!(migration.arriving(), after.len());
        assert_eq!(migration.apply(&before)?, after);
        let bytes = |ids: &[u64]| ids.iter().flat_map(|id| id.to_le_bytes()).collect_vec();
        assert_eq!(migration.apply(&Entries::new(&mut bytes(&before), 8))?, bytes(&after));
        let lists = |ids: &[u64]| -> Ragged<_> {
            ids.iter().map(|&id| vec![id; id as usize % 4]).collect()
        };
        assert_eq!(migration.apply_lists(&lists(&before))?, lists(&after));
        Ok(())
    });
}

#[cfg(feature = "metis")]
mod metis {
    use ndhalo::Graph;

    use super::*;

    const SIDE: u64 = 24;

    /// A square grid, dealt out like cards. Its edges are listed one way only.
    fn grid(comm: &Communicator) -> Result<Graph> {
        let ids = (comm.rank() as u64..SIDE * SIDE).step_by(comm.size()).collect_vec();
        let onwards = |&id: &u64| {
            let right = ((id + 1) % SIDE > 0).then_some(id + 1);
            right.into_iter().chain(Some(id + SIDE).filter(|&above| above < SIDE * SIDE))
        };
        Graph::new(comm, &ids, &ids.iter().map(onwards).collect(), 1)
    }

    fn assert_even(loads: &[u64]) {
        let total: u64 = loads.iter().sum();
        assert!(loads.iter().all(|load| 10 * load * loads.len() as u64 <= 11 * total), "{loads:?}");
    }

    #[test]
    fn parts_are_even_and_compact() {
        for ranks in [1, 2, 5, 9] {
            on_ranks(ranks, |comm| {
                let graph = grid(comm)?;
                let owned = &graph.vertices().ids()[..graph.vertices().owned_len()];
                let weights = owned.iter().map(|&id| if id < 100 { 4 } else { 1 }).collect_vec();
                for weights in [None, Some(&weights[..])] {
                    let destinations = partition::metis(&graph, weights)?;
                    assert_even(&loads(comm, &destinations, weights)?);
                    let ghosts = graph.migrate(&destinations)?.vertices().layer(1).len();
                    assert!(ghosts <= 2 * SIDE as usize, "{ghosts}");
                }
                Ok(())
            });
        }
    }

    #[test]
    fn weightless_vertices_are_divided_by_number() {
        on_ranks(3, |comm| {
            let graph = grid(comm)?;
            let weights = vec![0; graph.vertices().owned_len()];
            assert_even(&loads(comm, &partition::metis(&graph, Some(&weights))?, None)?);
            Ok(())
        });
    }

    #[test]
    fn small_and_disconnected_graphs_are_spread() {
        for_each_case(8, &|comm, rng| {
            let (len, degree) = (rng.usize(..30), rng.usize(..3));
            let (ids, owners) = (random::ids(rng, len), random::owners(rng, comm, len));
            let edges = share(&random::picks(rng, &ids, len, degree), &owners, comm.rank());
            let owned = share(&ids, &owners, comm.rank());
            let graph = Graph::new(comm, &owned, &edges.into_iter().collect(), rng.usize(..2))?;
            let loads = loads(comm, &partition::metis(&graph, None)?, None)?;
            assert_eq!(loads.iter().sum::<u64>(), len as u64);
            let most = 2 * len.div_ceil(comm.size()) as u64;
            assert!(loads.iter().all(|&load| load <= most), "{loads:?}");
            Ok(())
        });
    }
}
