//! Ghost layers by a serial search, and the check of a distributed graph against them.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use ndhalo::bytemuck::Pod;
use ndhalo::{Adjacency, Communicator, Graph, IndexMap, MAX_SEAMS, MeshField, Result, ops};

use crate::lattice::{Cell, Lattice, Point};

/// An id, and how often each seam is crossed to reach this copy of it.
pub type Vertex = (u64, [i16; MAX_SEAMS]);

pub const UNMOVED: [i16; MAX_SEAMS] = [0; MAX_SEAMS];

pub fn vertex(map: &IndexMap, local: usize) -> Vertex {
    (map.ids()[local], map.crossings(local))
}

/// All ranks' `values`, of any lengths, in rank order.
pub fn joined<T: Pod>(comm: &Communicator, values: &[T]) -> Result<Vec<T>> {
    Ok(comm.all_gather_varying(values)?.values)
}

/// A graph as one rank would hold it.
pub struct WholeGraph {
    pub edges: BTreeMap<u64, Vec<Vertex>>,
    pub owners: BTreeMap<u64, usize>,
}

impl WholeGraph {
    /// The cells that touch in space, when the mesh is repeated along its periodic axes.
    pub fn of_cells(lattice: &Lattice, adjacency: Adjacency, owners: &[usize]) -> Self {
        // By vertex, the axis joins only the cells of one copy of the sector.
        let corners = |cell: &Cell, crossings: &[i16]| {
            let moved = cell.points[..cell.corners].iter().map(|&at| lattice.moved(at, crossings));
            let joined =
                |at| if adjacency == Adjacency::Facet { lattice.collapsed(at) } else { at };
            moved.map(joined).collect_vec()
        };
        let counts = |seam| if seam < lattice.periodic.len() { -1..=1 } else { 0..=0 };
        let mut around = BTreeMap::<Point, Vec<_>>::new();
        for crossings in (0..MAX_SEAMS).map(counts).multi_cartesian_product() {
            let crossings: [i16; MAX_SEAMS] = crossings.try_into().expect("one count a seam");
            for (number, cell) in lattice.cells.iter().enumerate() {
                for corner in corners(cell, &crossings) {
                    around.entry(corner).or_default().push((number, crossings));
                }
            }
        }
        let neighbours = |cell: &Cell| {
            let own = corners(cell, &UNMOVED);
            let touching = own.iter().flat_map(|corner| &around[corner]).sorted().dedup();
            let adjacent = touching.filter(|(other, crossings)| {
                adjacency == Adjacency::Vertex
                    || share_a_facet(lattice, &own, &corners(&lattice.cells[*other], crossings))
            });
            let vertices = adjacent.map(|&(other, crossings)| (lattice.cells[other].id, crossings));
            (cell.id, vertices.filter(|&other| other != (cell.id, UNMOVED)).sorted().collect())
        };
        Self {
            edges: lattice.cells.iter().map(neighbours).collect(),
            owners: lattice.cells.iter().map(|cell| cell.id).zip(owners.iter().copied()).collect(),
        }
    }

    fn neighbours(&self, (id, here): Vertex) -> impl Iterator<Item = Vertex> {
        let moved =
            move |&(other, step): &Vertex| (other, std::array::from_fn(|i| here[i] + step[i]));
        self.edges[&id].iter().map(moved)
    }

    /// The vertices of `rank`, and then each layer of its ghosts.
    fn layers(&self, rank: usize, depth: usize) -> Vec<BTreeSet<Vertex>> {
        let owned = self.owners.iter().filter(|(_, owner)| **owner == rank);
        let mut layers: Vec<BTreeSet<_>> = vec![owned.map(|(&id, _)| (id, UNMOVED)).collect()];
        for last in 0..depth {
            let reached = layers[last].iter().flat_map(|&vertex| self.neighbours(vertex));
            let is_new = |vertex: &Vertex| !layers.iter().any(|layer| layer.contains(vertex));
            layers.push(reached.filter(is_new).collect());
        }
        layers
    }

    /// Checks the layers, owners, connectivity, interior, exchanges and reduce.
    pub fn check(&self, graph: &Graph, depth: usize) -> Result<()> {
        let map = graph.vertices();
        let layers = self.layers(map.comm().rank(), depth);
        assert_eq!(map.layers(), depth);
        let mut end = 0;
        for (number, layer) in layers.iter().enumerate() {
            assert_eq!(map.layer(number), end..end + layer.len(), "layer {number}");
            assert_eq!(*layer, map.layer(number).map(|local| vertex(map, local)).collect());
            assert!(map.layer(number).map(|local| map.owner(local)).is_sorted());
            end += layer.len();
        }
        assert_eq!((map.local_len(), graph.neighbours().len()), (end, end));
        assert_eq!(map.layer(depth + 1), end..end);

        let is_local = |other: &Vertex| layers.iter().any(|layer| layer.contains(other));
        for (local, found) in graph.neighbours().iter().enumerate() {
            let own = vertex(map, local);
            assert_eq!(map.owner(local), self.owners[&own.0]);
            let found = found.iter().map(|&other| vertex(map, other)).collect_vec();
            assert_eq!(found, self.neighbours(own).filter(is_local).collect_vec(), "{own:?}");
            let is_interior = local < map.owned_len()
                && self.neighbours(own).all(|other| layers[0].contains(&other));
            assert_eq!(local < graph.interior_len(), is_interior, "{own:?}");
        }
        check_exchanges(map)?;
        self.check_reduce(map)
    }

    fn check_reduce(&self, map: &IndexMap) -> Result<()> {
        let mut copies = MeshField::<usize>::zeros(map, 1)?;
        copies.local_mut().fill(1);
        copies.reduce(ops::Plus)?;
        let held = (0..map.comm().size()).flat_map(|rank| self.layers(rank, map.layers()));
        let counts = held.flatten().counts_by(|(id, _)| id);
        let expected = map.ids()[..map.owned_len()].iter().map(|id| counts[id]).collect_vec();
        assert_eq!(copies.owned(), expected);
        Ok(())
    }
}

/// In a conforming mesh of convex solids, three shared corners make a face. Flat cells may be
/// concave, so they need a shared edge.
fn share_a_facet(lattice: &Lattice, ours: &[Point], theirs: &[Point]) -> bool {
    if lattice.dimensions != 2 {
        return ours.iter().filter(|&corner| theirs.contains(corner)).count() >= lattice.dimensions;
    }
    let edges = |corners: &[Point]| -> BTreeSet<_> {
        corners.iter().circular_tuple_windows().map(|(&a, &b)| (a.min(b), a.max(b))).collect()
    };
    !edges(ours).is_disjoint(&edges(theirs))
}

/// An exchange to each layer fills that layer and those before it, and no other.
fn check_exchanges(map: &IndexMap) -> Result<()> {
    const UNSET: [u64; 2] = [7, 7];
    let filled_below = |end: usize| {
        let entry = |(local, &id): (usize, &u64)| if local < end { [id, !id] } else { UNSET };
        map.ids().iter().enumerate().flat_map(entry).collect_vec()
    };
    let mut field = MeshField::zeros(map, 2)?;
    // The second visit to a layer finds its plan made.
    for layer in (0..=map.layers() + 1).chain([1]) {
        field.local_mut().copy_from_slice(&filled_below(map.owned_len()));
        field.exchange_to_layer(layer)?;
        assert_eq!(field.local(), filled_below(map.layer(layer).end), "to layer {layer}");
    }
    Ok(())
}
