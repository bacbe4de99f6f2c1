//! Plans from global ids, and nodes that several ranks share.

use std::collections::BTreeMap;

use itertools::Itertools;
use ndhalo::{Entries, SharedNodes, UnstructuredHalo, ops};

use crate::common::on_ranks;
use crate::oracle::joined;
use crate::random::{self, for_each_case, share};

#[test]
fn ghosts_may_repeat_and_be_owned_here() {
    for_each_case(15, &|comm, rng| {
        let len = rng.usize(..200);
        let (ids, owners) = (random::ids(rng, len), random::owners(rng, comm, len));
        let ghosts = random::picks(rng, &ids, comm.size(), 80);
        let (owned, own_ghosts) = (share(&ids, &owners, comm.rank()), &ghosts[comm.rank()]);
        let mut halo = UnstructuredHalo::from_global_ids(comm, &owned, own_ghosts)?;

        let mut values = [owned.clone(), vec![7; own_ghosts.len()]].concat();
        halo.exchange(&mut values)?;
        assert_eq!(values, [&owned[..], own_ghosts].concat());

        let mut copies = [vec![0; owned.len()], vec![1; own_ghosts.len()]].concat();
        halo.reduce(&mut copies, ops::Plus)?;
        let count = |id| ghosts.iter().flatten().filter(|&ghost| ghost == id).count();
        assert_eq!(copies[..owned.len()], owned.iter().map(count).collect_vec());
        Ok(())
    });
}

#[test]
fn shared_nodes_have_one_owner_one_number_and_the_same_bits() {
    for_each_case(15, &|comm, rng| {
        let len = rng.usize(..40);
        let ids = random::ids(rng, len);
        let held = random::picks(rng, &ids, comm.size(), 50);
        let own = &held[comm.rank()];
        let mut nodes = SharedNodes::new(comm, own)?;

        let owned = (0..own.len()).filter(|&local| nodes.is_owned(local)).collect_vec();
        assert!(owned.iter().all(|&local| !own[..local].contains(&own[local])));
        let owning = owned.iter().map(|&local| [own[local], comm.rank() as u64]).collect_vec();
        let owning = joined(comm, &owning)?;
        let distinct = held.iter().flatten().copied().sorted().dedup().collect_vec();
        assert_eq!(owning.iter().map(|&[id, _]| id).sorted().collect_vec(), distinct);
        assert_eq!(nodes.global_len(), distinct.len() as u64);
        for (local, &id) in own.iter().enumerate() {
            assert_eq!(owning[nodes.numbers()[local] as usize], [id, nodes.owner(local) as u64]);
        }

        // Terms of very different sizes make a sum depend on its order.
        let mut term = |_| (rng.f64() - 0.5) * 10f64.powi(rng.i32(-6..6));
        let terms = held.iter().map(|ids| ids.iter().map(&mut term).collect_vec()).collect_vec();
        let mut sums = BTreeMap::<u64, [f64; 2]>::new();
        for (&id, term) in held.iter().flatten().zip(terms.iter().flatten()) {
            let [sum, copies] = sums.entry(id).or_default();
            (*sum, *copies) = (*sum + term, *copies + 1.0);
        }
        let mut values = terms[comm.rank()].iter().flat_map(|&term| [term, 1.0]).collect_vec();
        nodes.combine(&mut Entries::new(&mut values, 2), ops::Plus)?;
        let everywhere = joined(comm, &values)?;
        let mut first_copies = BTreeMap::new();
        for (id, copy) in held.iter().flatten().zip_eq(everywhere.chunks(2)) {
            assert!((copy[0] - sums[id][0]).abs() < 1e-8 && copy[1] == sums[id][1]);
            assert_eq!(*first_copies.entry(id).or_insert(copy[0].to_bits()), copy[0].to_bits());
        }
        Ok(())
    });
}

#[test]
fn nodes_that_all_ranks_share_are_spread_evenly() {
    on_ranks(4, |comm| {
        let ids = (0..4000).map(|n| n << 32).collect_vec();
        let nodes = SharedNodes::new(comm, &ids)?;
        let owned = (0..ids.len()).filter(|&local| nodes.is_owned(local)).count();
        assert!((850..1150).contains(&owned), "{owned}");
        Ok(())
    });
}
