//! Ghost discovery on random graphs, before and after a migration.

use itertools::Itertools;
use ndhalo::{Graph, MAX_LAYERS};

use crate::common::on_ranks;
use crate::oracle::{UNMOVED, WholeGraph};
use crate::random::{self, for_each_case, share};

#[test]
fn layers_equal_a_serial_search() {
    for_each_case(12, &|comm, rng| {
        let (len, depth) = (rng.usize(..60), rng.usize(..6));
        let (ids, owners) = (random::ids(rng, len), random::owners(rng, comm, len));
        // Edges are one-way, and some repeat or are loops.
        let edges = random::picks(rng, &ids, len, 3);
        let unmoved = |list: &Vec<u64>| list.iter().map(|&other| (other, UNMOVED)).collect();
        let mut whole = WholeGraph {
            edges: ids.iter().copied().zip(edges.iter().map(unmoved)).collect(),
            owners: ids.iter().copied().zip(owners.iter().copied()).collect(),
        };
        let owned = share(&ids, &owners, comm.rank());
        let neighbours = share(&edges, &owners, comm.rank()).into_iter().collect();
        let graph = Graph::new(comm, &owned, &neighbours, depth)?;
        whole.check(&graph, depth)?;
        let permuted = graph.permutation().iter().map(|&given| owned[given]).collect_vec();
        assert_eq!(permuted, graph.vertices().ids()[..owned.len()]);

        whole.owners = ids.iter().copied().zip(random::owners(rng, comm, len)).collect();
        let destinations = permuted.iter().map(|id| whole.owners[id]).collect_vec();
        whole.check(&graph.migrate(&destinations)?, depth)
    });
}

#[test]
fn layers_past_the_end_of_the_graph_are_empty() {
    on_ranks(3, |comm| {
        let id = comm.rank() as u64;
        let graph = Graph::new(comm, &[id], &[[(id + 1) % 3]].into_iter().collect(), MAX_LAYERS)?;
        let map = graph.vertices();
        assert_eq!(map.ids(), [id, (id + 1) % 3, (id + 2) % 3]);
        assert_eq!((map.layers(), map.layer(2), map.layer(MAX_LAYERS)), (MAX_LAYERS, 2..3, 3..3));
        Ok(())
    });
}
