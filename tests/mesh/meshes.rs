//! Random meshes, plain and periodic, before and after a migration.

use std::collections::{BTreeMap, BTreeSet};

use approx::assert_abs_diff_eq;
use fastrand::Rng;
use itertools::Itertools;
use ndhalo::{Adjacency, Communicator, FacetTag, Mesh, MeshField, Result, ops};

use crate::lattice::{Cell, Lattice, Point, Shape, tag};
use crate::oracle::{UNMOVED, WholeGraph, joined};
use crate::random::{self, for_each_case, share};

const ROUNDING: f64 = 1e-9;

#[test]
fn mixed_cells_in_one_to_three_dimensions() {
    for_each_case(8, &|comm, rng| build_and_migrate(comm, rng, Shape::Box));
}

#[test]
fn periodic_boxes_from_one_cell_wide() {
    for_each_case(8, &|comm, rng| build_and_migrate(comm, rng, Shape::PeriodicBox));
}

#[test]
fn sectors_of_a_ring() {
    for_each_case(3, &|comm, rng| build_and_migrate(comm, rng, Shape::Sector));
}

#[test]
fn sectors_with_their_axis() {
    for_each_case(4, &|comm, rng| build_and_migrate(comm, rng, Shape::SectorWithAxis));
}

fn build_and_migrate(comm: &Communicator, rng: &mut Rng, shape: Shape) -> Result<()> {
    let lattice = Lattice::random(rng, shape);
    let adjacency = if rng.bool() { Adjacency::Facet } else { Adjacency::Vertex };
    // With several seams the ghosts never run out.
    let depth = rng.usize(..if lattice.periodic.len() > 1 { 3 } else { 5 });
    let ids = lattice.cells.iter().map(|cell| cell.id).collect_vec();
    let owners = random::owners(rng, comm, ids.len());
    let mut whole = WholeGraph::of_cells(&lattice, adjacency, &owners);
    let check = |whole: &WholeGraph, mesh: &Mesh| {
        whole.check(mesh.cell_graph(), depth)?;
        let checker = Checker::new(&lattice, mesh);
        checker.cells();
        checker.node_layers();
        checker.node_owners()?;
        checker.assembly()?;
        checker.positions_by_exchange()
    };

    let mesh = Mesh::new(comm, &lattice.part(rng, comm, &owners), adjacency, depth)?;
    let positions = check(&whole, &mesh)?;
    let given = share(&ids, &owners, comm.rank());
    let owned = mesh.cell_graph().permutation().iter().map(|&at| given[at]).collect_vec();
    assert_eq!(owned, mesh.cells().ids()[..given.len()]);

    whole.owners = ids.iter().copied().zip(random::owners(rng, comm, ids.len())).collect();
    let moved = mesh.migrate(&owned.iter().map(|id| whole.owners[id]).collect_vec())?;
    check(&whole, &moved)?;
    let positions = positions.moved_to(moved.nodes())?;
    assert_abs_diff_eq!(positions.local(), moved.positions().as_flattened(), epsilon = ROUNDING);
    Ok(())
}

/// A rank's mesh beside the whole one.
struct Checker<'a> {
    lattice: &'a Lattice,
    mesh: &'a Mesh,
    /// For each local cell.
    cells: Vec<&'a Cell>,
    /// For each local cell, where its nodes lie.
    points: Vec<Vec<Point>>,
    point_of_id: BTreeMap<u64, Point>,
}

impl<'a> Checker<'a> {
    fn new(lattice: &'a Lattice, mesh: &'a Mesh) -> Self {
        let by_id: BTreeMap<_, _> = lattice.cells.iter().map(|cell| (cell.id, cell)).collect();
        let cells = mesh.cells().ids().iter().map(|id| by_id[id]).collect_vec();
        let placed = |(local, cell): (usize, &&Cell)| {
            let crossings = mesh.cells().crossings(local);
            cell.points.iter().map(|&at| lattice.collapsed(lattice.moved(at, &crossings))).collect()
        };
        let points = cells.iter().enumerate().map(placed).collect();
        let point_of_id = lattice.node_ids.iter().map(|(&point, &id)| (id, point)).collect();
        Self { lattice, mesh, cells, points, point_of_id }
    }

    fn owned_points(&self) -> impl Iterator<Item = Point> {
        let nodes = self.mesh.nodes();
        nodes.ids()[..nodes.owned_len()].iter().map(|id| self.point_of_id[id])
    }

    fn cells(&self) {
        let Self { lattice, mesh, .. } = self;
        for (local, cell) in self.cells.iter().enumerate() {
            assert_eq!((mesh.kinds()[local], mesh.cell_tags()[local]), (cell.kind, tag(cell.id)));
            let tags = lattice.facets(cell).into_iter().zip(0..).flat_map(|(corners, facet)| {
                let tags = lattice.facet_tags.get(&corners).into_iter().flatten();
                tags.map(move |&tag| FacetTag { facet, tag })
            });
            assert_eq!(mesh.facet_tags()[local], tags.collect_vec());

            for (&node, &point) in mesh.cell_nodes()[local].iter().zip_eq(&self.points[local]) {
                let (id, position) = (mesh.nodes().ids()[node], mesh.positions()[node]);
                assert_eq!(mesh.node_tags()[node], tag(id));
                assert_eq!(lattice.entity(self.point_of_id[&id]), lattice.entity(point));
                assert_abs_diff_eq!(position[..], lattice.position(point), epsilon = ROUNDING);
                if mesh.cells().crossings(local) == UNMOVED {
                    assert_eq!((id, position), (lattice.node_ids[&point], lattice.position(point)));
                }
            }
        }
    }

    /// Each point is one local node, in the first layer that needs it.
    fn node_layers(&self) {
        let (cells, nodes) = (self.mesh.cells(), self.mesh.nodes());
        let mut known: BTreeMap<Point, usize> = self.owned_points().zip(0..).collect();
        assert_eq!(nodes.layers(), cells.layers() + 1);
        for layer in 0..=cells.layers() {
            for cell in cells.layer(layer) {
                for (&node, &point) in self.mesh.cell_nodes()[cell].iter().zip(&self.points[cell]) {
                    assert_eq!(*known.entry(point).or_insert(node), node);
                }
            }
            let end = nodes.layer(layer + 1).end;
            assert_eq!(known.values().copied().sorted().collect_vec(), (0..end).collect_vec());
        }
    }

    /// Each node that is no image has one owner, which uses it if any cell does.
    fn node_owners(&self) -> Result<()> {
        let (lattice, nodes) = (self.lattice, self.mesh.nodes());
        let owned = joined(nodes.comm(), &self.owned_points().collect_vec())?;
        let entities = lattice.node_ids.keys().copied().filter(|&at| lattice.entity(at) == at);
        assert_eq!(owned.into_iter().sorted().collect_vec(), entities.collect_vec());
        let used: BTreeSet<_> = lattice.cells.iter().flat_map(|cell| &cell.points).collect();
        let used_here: BTreeSet<_> =
            self.points[..self.mesh.cells().owned_len()].iter().flatten().collect();
        assert!(self.owned_points().all(|at| used_here.contains(&at) == used.contains(&at)));
        Ok(())
    }

    /// Each cell adds to each of its nodes a vector that turns with the seams: the sum at a node
    /// has the number of cells there, and points as it should.
    fn assembly(&self) -> Result<()> {
        let Self { lattice, mesh, .. } = self;
        let vector = |[x, y, z]: Point| {
            let [inner, outer] = [y, y + 1].map(|y| lattice.position([x, y, z]));
            let outwards = f64::from(!lattice.is_on_axis([x, y, z]));
            [outwards * (outer[0] - inner[0]), outwards * (outer[1] - inner[1]), 1.0]
        };
        let mut sums = MeshField::<f64>::zeros(mesh.nodes(), 3)?;
        sums.set_transforms(mesh.seams().iter().map(|seam| seam.for_vectors()))?;
        for cell in 0..mesh.cells().owned_len() {
            for (&node, &point) in mesh.cell_nodes()[cell].iter().zip(&self.points[cell]) {
                let sum = &mut sums.local_mut()[3 * node..];
                sum.iter_mut().zip(vector(point)).for_each(|(sum, part)| *sum += part);
            }
        }
        let ghosts = sums.local()[sums.owned().len()..].to_vec();
        sums.reduce(ops::Plus)?;
        assert_eq!(sums.local()[sums.owned().len()..], ghosts);

        let all = lattice.cells.iter().flat_map(|cell| &cell.points);
        let uses = all.counts_by(|&point| lattice.entity(point));
        let total = |point| vector(point).map(|part| part * *uses.get(&point).unwrap_or(&0) as f64);
        let expected = self.owned_points().flat_map(total).collect_vec();
        assert_abs_diff_eq!(sums.owned(), &expected[..], epsilon = ROUNDING);
        Ok(())
    }

    /// The seams take the owned nodes' positions to all ghosts, and to the images' own ids.
    fn positions_by_exchange(&self) -> Result<MeshField<f64>> {
        let (mesh, expected) = (self.mesh, self.mesh.positions().as_flattened());
        let mut field = MeshField::zeros(mesh.nodes(), 3)?;
        field.set_transforms(mesh.seams().to_vec())?;
        field.owned_mut().copy_from_slice(&expected[..3 * mesh.nodes().owned_len()]);
        field.exchange()?;
        assert_abs_diff_eq!(field.local(), expected, epsilon = ROUNDING);
        if let Some(whole) = field.gather(0)? {
            let by_id = self.point_of_id.values().flat_map(|&at| self.lattice.position(at));
            assert_abs_diff_eq!(whole[..], by_id.collect_vec(), epsilon = ROUNDING);
        }
        Ok(field)
    }
}
