//! Splits a graph among ranks with METIS, and works out each rank's halo.

use std::collections::BTreeMap;
use std::error::Error;

use metis::Idx;

use super::Graph;
use crate::pattern::{Direction, Face, Layout, Pattern};

/// METIS's manual prefers recursive bisection up to this many parts, and k-way above.
const MOST_BISECTED_PARTS: usize = 8;

/// One rank's share. Its array holds its vertices in order, then its ghosts, by owner and in order.
#[derive(Clone, Debug, Default)]
pub struct Part {
    vertices: u32,
    links: BTreeMap<u32, Link>,
}

#[derive(Clone, Debug, Default)]
struct Link {
    /// The positions of the vertices that the peer keeps as ghosts.
    sent: Vec<u32>,
    ghosts: u32,
}

pub fn split(graph: &Graph, ranks: usize) -> Result<Vec<Part>, Box<dyn Error>> {
    if graph.vertices < ranks {
        let vertices = graph.vertices;
        return Err(format!(
            "{ranks} ranks cannot share {vertices} vertices; use fewer ranks or a larger graph"
        )
        .into());
    }
    Ok(parts(graph, &owners(graph, ranks)?, ranks))
}

fn owners(graph: &Graph, ranks: usize) -> Result<Vec<Idx>, Box<dyn Error>> {
    let first_arc = |vertex| graph.arcs.partition_point(|arc| (arc[0] as usize) < vertex);
    let offsets = (0..=graph.vertices).map(|vertex| Idx::try_from(first_arc(vertex)));
    let offsets = offsets.collect::<Result<Vec<_>, _>>()?;
    let neighbours: Vec<_> = graph.arcs.iter().map(|arc| arc[1] as Idx).collect();
    let partitioner = metis::Graph::new(1, ranks.try_into()?, &offsets, &neighbours)?;
    let mut owners = vec![0; graph.vertices];
    if ranks <= MOST_BISECTED_PARTS {
        partitioner.part_recursive(&mut owners)?;
    } else {
        partitioner.part_kway(&mut owners)?;
    }
    Ok(owners)
}

fn parts(graph: &Graph, owners: &[Idx], ranks: usize) -> Vec<Part> {
    let mut parts = vec![Part::default(); ranks];
    let mut positions = Vec::with_capacity(graph.vertices);
    for &owner in owners {
        positions.push(parts[owner as usize].vertices);
        parts[owner as usize].vertices += 1;
    }
    for arc in &graph.arcs {
        let [owner, peer] = arc.map(|vertex| owners[vertex as usize] as u32);
        if owner == peer {
            continue;
        }
        let position = positions[arc[0] as usize];
        let sent = &mut parts[owner as usize].links.entry(peer).or_default().sent;
        // Arcs are sorted, so a vertex's repeats are adjacent.
        if sent.last() != Some(&position) {
            sent.push(position);
            parts[peer as usize].links.entry(owner).or_default().ghosts += 1;
        }
    }
    parts
}

impl Part {
    /// The message that [`pattern`] reads.
    pub fn to_words(&self) -> Vec<u32> {
        let mut words = vec![self.vertices];
        for (&peer, link) in &self.links {
            words.extend([peer, link.ghosts, link.sent.len() as u32]);
            words.extend(&link.sent);
        }
        words
    }
}

/// The halo of the part that [`Part::to_words`] wrote.
pub fn pattern(words: &[u32]) -> Pattern {
    let (mut len, mut links) = (words[0] as usize, &words[1..]);
    let (mut owned, mut halo) = (Vec::new(), Vec::new());
    while let Some((head, rest)) = links.split_first_chunk::<3>() {
        let [peer, ghosts, sent] = head.map(|word| word as usize);
        owned.push(Face::listed(peer, rest[..sent].to_vec()));
        halo.push(Face::run(peer, len, ghosts));
        len += ghosts;
        links = &rest[sent..];
    }
    Pattern { len, owned, halo, layout: Layout::Indices, direction: Direction::Exchange }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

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
            let owners = owners(&graph, ranks).unwrap();
            let owner = |vertex: u32| owners[vertex as usize] as usize;
            let vertices_of = |rank| (0..150).filter(|&v| owner(v) == rank).collect::<Vec<_>>();
            let patterns: Vec<_> = parts(&graph, &owners, ranks)
                .iter()
                .map(|part| pattern(&part.to_words()))
                .collect();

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
