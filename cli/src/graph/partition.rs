//! Splits a graph among the ranks with METIS, and works out each rank's halo.

use std::collections::{BTreeMap, BTreeSet};

use ndhalo::{Communicator, Result, partition};

use super::Graph;
use crate::pattern::{Direction, Face, Layout, Pattern};

/// This rank's part of the graph that rank 0 passes. **Collective.**
pub fn split(comm: &Communicator, graph: Option<&Graph>) -> Result<ndhalo::Graph> {
    let (vertices, mut arcs) = graph.map_or((0, &[][..]), |graph| (graph.vertices, &graph.arcs));
    let ids: Vec<_> = (0..vertices as u64).collect();
    let neighbours = ids.iter().map(|&id| {
        let own;
        (own, arcs) = arcs.split_at(arcs.partition_point(|arc| u64::from(arc[0]) == id));
        own.iter().map(|arc| u64::from(arc[1]))
    });
    let whole = ndhalo::Graph::new(comm, &ids, &neighbours.collect(), 1)?;
    whole.migrate(&partition::metis(&whole, None)?)
}

/// The halo of an array that holds the part's vertices in the file's order, then its ghosts, by
/// owner and in order. The library's own order would turn many gathers into plain copies.
pub fn pattern(part: &ndhalo::Graph) -> Pattern {
    let map = part.vertices();
    let mut in_file_order: Vec<_> = map.layer(0).collect();
    in_file_order.sort_unstable_by_key(|&vertex| map.ids()[vertex]);

    // The graph is undirected, so a peer needs exactly the vertices beside one of its own.
    let mut links = BTreeMap::<usize, (BTreeSet<u32>, BTreeSet<usize>)>::new();
    for (position, vertex) in (0..).zip(in_file_order) {
        for &ghost in part.neighbours()[vertex].iter().filter(|&&other| other >= map.owned_len()) {
            let (sent, ghosts) = links.entry(map.owner(ghost)).or_default();
            sent.insert(position);
            ghosts.insert(ghost);
        }
    }
    let (mut len, mut owned, mut halo) = (map.owned_len(), Vec::new(), Vec::new());
    for (peer, (sent, ghosts)) in links {
        owned.push(Face::listed(peer, Vec::from_iter(sent)));
        halo.push(Face::run(peer, len, ghosts.len()));
        len += ghosts.len();
    }
    Pattern { len, owned, halo, layout: Layout::Indices, direction: Direction::Exchange }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn random_graph(random: &mut fastrand::Rng, vertices: u32) -> Graph {
        let edges = (0..2 * vertices).map(|_| [random.u32(0..vertices), random.u32(0..vertices)]);
        Graph::new(vertices as usize, edges.flat_map(|[a, b]| [[a, b], [b, a]]).collect())
    }

    #[test]
    fn ghosts_are_exactly_the_neighbours_owned_elsewhere() {
        let mut random = fastrand::Rng::with_seed(5);
        for ranks in [1, 2, 3, 4, 7, 12] {
            let graph = random_graph(&mut random, 150);
            let parts = ndhalo::run(ranks, |comm| {
                let part = split(comm, (comm.rank() == 0).then_some(&graph))?;
                let map = part.vertices();
                Ok((map.ids()[map.layer(0)].to_vec(), pattern(&part)))
            });
            let (owned, patterns): (Vec<_>, Vec<_>) = parts.unwrap().into_iter().unzip();
            let owner = |v: u32| owned.iter().position(|ids| ids.contains(&v.into())).unwrap();
            let vertices_of = |rank| (0..150).filter(|&v| owner(v) == rank).collect::<Vec<_>>();

            for (rank, mine) in patterns.iter().enumerate() {
                let mut array = vertices_of(rank);
                assert!(array.len().abs_diff(150 / ranks) <= 3, "unbalanced");
                for face in &mine.halo {
                    let source = patterns[face.peer].owned.iter().find(|sent| sent.peer == rank);
                    let (theirs, end) = (vertices_of(face.peer), array.len());
                    array.extend(source.unwrap().cells.indices().iter().map(|&at| theirs[at]));
                    assert_eq!(face.cells.indices(), Vec::from_iter(end..array.len()));
                }
                let neighbours =
                    graph.arcs.iter().filter(|arc| owner(arc[0]) == rank).map(|arc| arc[1]);
                let needed: BTreeSet<_> = neighbours.chain(vertices_of(rank)).collect();
                assert_eq!(mine.len, needed.len());
                assert_eq!(BTreeSet::from_iter(array), needed);
            }
        }
    }
}
