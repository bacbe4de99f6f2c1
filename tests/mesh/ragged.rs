//! Lists whose lengths change between calls.

use std::collections::BTreeMap;

use itertools::Itertools;
use ndhalo::{ErrorKind, IndexMap, RaggedField};

use crate::common::variant::ROUTES;
use crate::common::{assert_error, for_each_job};
use crate::random::{self, for_each_case, share};

#[test]
fn lists_follow_a_serial_model_through_exchanges_hand_overs_and_moves() {
    for_each_case(5, &|comm, rng| {
        let len = rng.usize(..30);
        let ids = random::ids(rng, len);
        let mut whole: BTreeMap<u64, Vec<u16>> = ids.iter().map(|&id| (id, Vec::new())).collect();
        let mut earlier: Option<RaggedField<u16>> = None;
        let items = (0..999).collect_vec();
        for _ in 0..3 {
            let owned = share(&ids, &random::owners(rng, comm, len), comm.rank());
            let ghosts = random::picks(rng, &ids, comm.size(), 12);
            let map = IndexMap::new(comm, &owned, &ghosts[comm.rank()])?;
            let mut field =
                earlier.map_or_else(|| RaggedField::new(&map), |old| old.moved_to(&map))?;
            for longest in [3, 2000, 0, 5] {
                assert_eq!(field.owned(), owned.iter().map(|id| &whole[id][..]).collect_vec());
                assert!(field.local()[owned.len()..].iter().all(Vec::is_empty));

                whole = ids.iter().copied().zip(random::picks(rng, &items, len, longest)).collect();
                field
                    .owned_mut()
                    .iter_mut()
                    .zip(&owned)
                    .for_each(|(list, id)| list.clone_from(&whole[id]));
                field.exchange()?;
                assert_eq!(field.local(), map.ids().iter().map(|id| &whole[id][..]).collect_vec());

                for (rank, ghosts) in ghosts.iter().enumerate() {
                    let leaving = random::picks(rng, &items, ghosts.len(), 3);
                    for (id, list) in ghosts.iter().zip(&leaving) {
                        whole.entry(*id).or_default().extend(list);
                    }
                    if rank == comm.rank() {
                        field.local_mut()[owned.len()..].clone_from_slice(&leaving);
                    }
                }
                field.hand_over()?;
            }
            earlier = Some(field);
        }
        Ok(())
    });
}

#[test]
fn an_exchange_against_a_hand_over_is_an_error() {
    for_each_job(2, ROUTES, |job| {
        // With ghosts on one rank only, both ranks send, or both only wait.
        for ghosts in [[&[1][..], &[0]], [&[1], &[]], [&[], &[0]]] {
            let outcome = job.run(|comm| {
                let map = IndexMap::new(comm, &[comm.rank() as u64], ghosts[comm.rank()])?;
                let mut field = RaggedField::<u8>::new(&map)?;
                if comm.rank() == 0 { field.exchange() } else { field.hand_over() }
            });
            assert_error(outcome, ErrorKind::Mismatch, &["`exchange`", "`hand_over`"]);
        }
    });
}

#[test]
fn a_neighbour_that_returns_early_ends_the_wait() {
    for_each_job(2, ROUTES, |job| {
        let outcome = job.run(|comm| {
            let own = comm.rank() as u64;
            let mut field = RaggedField::<u8>::new(&IndexMap::new(comm, &[own], &[1 - own])?)?;
            if own == 0 { field.exchange() } else { Ok(()) }
        });
        assert_error(outcome, ErrorKind::RankLeft, &["rank 1"]);
    });
}
