//! Meshes: cells and their nodes, with the ghosts of both.

mod contacts;
mod facets;
mod kind;
mod nodes;
mod part;

use bytemuck::{Contiguous, Pod, Zeroable};
use itertools::Itertools;

pub use self::facets::FacetTag;
pub use self::kind::CellKind;
use self::kind::MAX_FACET_CORNERS;
use self::nodes::Node;
pub use self::part::MeshPart;
use super::seams::Seams;
use super::{Graph, IndexMap, Isometry, MAX_SEAMS, Migration, PeriodicPair, Ragged};
use crate::error::ensure;
use crate::halo::Direction;
use crate::{Communicator, Result, ops};

/// When two cells are neighbours.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Adjacency {
    /// They share a face, or in two dimensions an edge.
    Facet,
    /// They share a corner.
    Vertex,
}

/// A rank's cells with layers of ghost cells, and all their nodes. Everything is in local indices.
///
/// ```
/// use ndhalo::{Adjacency, CellKind, Mesh, MeshPart, partition};
///
/// ndhalo::run(2, |comm| {
///     let mut part = MeshPart::new();
///     if comm.rank() == 0 {
///         (0..=4).for_each(|id| _ = part.add_node(id, [id as f64, 0.0, 0.0], 0));
///         (0..4).for_each(|id| _ = part.add_cell(id, CellKind::Line, &[id, id + 1], 0));
///     }
///     let whole = Mesh::new(comm, &part, Adjacency::Facet, 1)?;
///     let mesh = whole.migrate(&partition::curve(comm, &whole.centres(), None)?)?;
///     assert_eq!(mesh.cells().ids(), [[0, 1, 2], [3, 2, 1]][comm.rank()]);
///     Ok(())
/// })?;
/// # Ok::<(), ndhalo::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Mesh {
    graph: Graph,
    adjacency: Adjacency,
    kinds: Vec<CellKind>,
    cell_tags: Vec<i64>,
    facet_tags: Ragged<FacetTag>,
    cell_nodes: Ragged<usize>,
    nodes: IndexMap,
    positions: Vec<[f64; 3]>,
    node_tags: Vec<i64>,
    seams: Vec<Isometry>,
    /// What a migration needs beyond the above.
    pairs: Vec<PeriodicPair>,
    loose: Vec<Node>,
}

impl Mesh {
    /// Builds the mesh from all ranks' parts, with `layers` of ghost cells. Each node goes to one of
    /// the ranks whose cells use it. **Collective.**
    pub fn new(
        comm: &Communicator,
        part: &MeshPart,
        adjacency: Adjacency,
        layers: usize,
    ) -> Result<Self> {
        comm.agree_on("`adjacency` or `layers`", &(adjacency, layers), check(part))?;
        let transforms = agreed_seams(comm, part)?;
        let seams = Seams::new(comm, &part.pairs)?;
        seams.check_complete(part.nodes.iter().map(|node| node.id))?;
        let found = nodes::find(comm, part, &seams)?;
        let facet_tags = facets::tags(comm, part)?;
        let edges = contacts::neighbours(comm, part, &found.cell_nodes, adjacency)?;
        let graph = Graph::discover(comm, &part.cell_ids, &edges, layers, seams.count, "cell")?;

        let headings: Ragged<_> = part
            .cell_kinds
            .iter()
            .zip(&part.cell_tags)
            .map(|(&kind, &tag)| [kind as i64, tag])
            .collect();
        let headings = with_ghosts(&graph, &headings)?;
        let numbered = nodes::number(
            graph.vertices(),
            &with_ghosts(&graph, &found.cell_nodes)?,
            &found.loose,
            &seams,
            &transforms,
        )?;
        Ok(Self {
            adjacency,
            kinds: headings.iter().map(|heading| kind_of(heading[0])).collect(),
            cell_tags: headings.iter().map(|heading| heading[1]).collect(),
            facet_tags: with_ghosts(&graph, &facet_tags)?,
            graph,
            cell_nodes: numbered.cell_nodes,
            nodes: numbered.map,
            positions: numbered.records.iter().map(|record| record.position).collect(),
            node_tags: numbered.records.iter().map(|record| record.tag).collect(),
            seams: transforms,
            pairs: part.pairs.clone(),
            loose: found.loose,
        })
    }

    /// The local cells: the interior, the other owned ones, then each layer. Across a periodic seam
    /// one cell can appear several times.
    pub fn cells(&self) -> &IndexMap {
        self.graph.vertices()
    }

    /// The cells' neighbours, their interior and their permutation.
    pub fn cell_graph(&self) -> &Graph {
        &self.graph
    }

    /// The local nodes. Layer 1 holds the owned cells' nodes that others own, and periodic images;
    /// layer `k + 1` those that cell layer `k` adds. A node that only cells across a seam use may
    /// have the id and tag of a periodic partner.
    pub fn nodes(&self) -> &IndexMap {
        &self.nodes
    }

    /// Each cell's nodes, in the order given.
    pub fn cell_nodes(&self) -> &Ragged<usize> {
        &self.cell_nodes
    }

    /// Each cell's shape.
    pub fn kinds(&self) -> &[CellKind] {
        &self.kinds
    }

    /// Each cell's tag.
    pub fn cell_tags(&self) -> &[i64] {
        &self.cell_tags
    }

    /// Each cell's tagged facets.
    pub fn facet_tags(&self) -> &Ragged<FacetTag> {
        &self.facet_tags
    }

    /// Each node's position. Across a periodic seam it is transformed, so that cells fit together.
    pub fn positions(&self) -> &[[f64; 3]] {
        &self.positions
    }

    /// Each node's tag.
    pub fn node_tags(&self) -> &[i64] {
        &self.node_tags
    }

    /// The transform of each periodic seam.
    pub fn seams(&self) -> &[Isometry] {
        &self.seams
    }

    /// The corner nodes of each facet of a local cell, in the order of [`CellKind::facets`].
    ///
    /// # Panics
    ///
    /// If there is no such cell.
    pub fn facets(&self, cell: usize) -> impl Iterator<Item = impl Iterator<Item = usize>> {
        let nodes = &self.cell_nodes[cell];
        self.kinds[cell].facets(nodes.len()).map(|corners| corners.map(|corner| nodes[corner]))
    }

    /// The mean of each owned cell's nodes, for [`partition::curve`](crate::partition::curve).
    pub fn centres(&self) -> Vec<[f64; 3]> {
        let mean = |nodes: &[usize]| {
            [0, 1, 2].map(|axis| {
                nodes.iter().map(|&node| self.positions[node][axis]).sum::<f64>()
                    / nodes.len() as f64
            })
        };
        self.cell_nodes.iter().take(self.cells().owned_len()).map(mean).collect()
    }

    /// The mesh after each owned cell has gone to its rank in `destinations`, with all tags. Move
    /// fields with [`MeshField::moved_to`](crate::MeshField::moved_to). **Collective.**
    pub fn migrate(&self, destinations: &[usize]) -> Result<Self> {
        let (cells, owned) = (self.cells(), self.cells().owned_len());
        let mut migration = Migration::of_owned(cells, destinations)?;
        let node_id = |&node: &usize| self.nodes.ids()[node];
        let headings = (0..owned)
            .map(|cell| [cells.ids()[cell] as i64, self.kinds[cell] as i64, self.cell_tags[cell]]);
        let headings = migration.apply(&headings.collect_vec())?;
        let cell_nodes = migration.apply_lists(
            &self.cell_nodes.iter().take(owned).map(|nodes| nodes.iter().map(node_id)).collect(),
        )?;

        // Only cells need to move: nodes, tags and pairs may be listed on any rank.
        let mut part =
            MeshPart { seams: self.seams.clone(), pairs: self.pairs.clone(), ..MeshPart::new() };
        for (&[id, kind, tag], nodes) in headings.iter().zip(cell_nodes.iter()) {
            part.add_cell(id as u64, kind_of(kind), nodes, tag);
        }
        part.nodes.extend(self.loose.iter().map(|node| node.record));
        for node in 0..self.nodes.layer(1).end {
            part.add_node(node_id(&node), self.positions[node], self.node_tags[node]);
        }
        for (cell, tags) in self.facet_tags.iter().enumerate().take(owned) {
            for &FacetTag { facet, tag } in tags {
                let corners = self.facets(cell).nth(facet as usize).into_iter().flatten();
                part.tag_facet(&corners.map(|corner| node_id(&corner)).collect_vec(), tag);
            }
        }
        Self::new(cells.comm(), &part, self.adjacency, cells.layers())
    }
}

fn kind_of(code: i64) -> CellKind {
    CellKind::from_integer(code as u32).expect("ranks send only kinds that they have")
}

fn check(part: &MeshPart) -> Result<()> {
    for ((id, kind), nodes) in
        part.cell_ids.iter().zip(&part.cell_kinds).zip(part.cell_nodes.iter())
    {
        let (given, corners) = (nodes.len(), kind.corners(nodes.len()));
        ensure!(
            given >= corners,
            InvalidArgument,
            "cell {id} is a {kind:?} with {given} nodes; list its {corners} corners"
        );
    }
    for corners in part.facet_corners.iter() {
        ensure!(
            (1..=MAX_FACET_CORNERS).contains(&corners.len()),
            InvalidArgument,
            "the facet {corners:?} is tagged; list only a facet's corners, at most {MAX_FACET_CORNERS}"
        );
    }
    ensure!(
        part.seams.len() <= MAX_SEAMS,
        InvalidArgument,
        "the part has {} periodic seams; join those with the same transform, to at most {MAX_SEAMS}",
        part.seams.len()
    );
    Ok(())
}

/// The seams of the ranks that have any, which must be the same. Collective.
fn agreed_seams(comm: &Communicator, part: &MeshPart) -> Result<Vec<Isometry>> {
    let has_seams = !part.seams.is_empty();
    let root = comm.all_reduce(if has_seams { comm.rank() } else { comm.size() }, ops::Min)?;
    if root == comm.size() {
        return Ok(Vec::new());
    }
    let (mut count, mut seams) = ([part.seams.len()], part.seams.clone());
    comm.broadcast(&mut count, root)?;
    seams.resize(count[0], Isometry::zeroed());
    comm.broadcast(&mut seams, root)?;
    let check = || {
        ensure!(
            !has_seams || seams == part.seams,
            Mismatch,
            "ranks {root} and {} add different periodic seams; add the same transforms in the same order",
            comm.rank()
        );
        Ok(())
    };
    comm.agree(check()).map(|()| seams)
}

/// From a list for each cell of the part to one for each local cell. Collective.
fn with_ghosts<T: Pod>(graph: &Graph, given: &Ragged<T>) -> Result<Ragged<T>> {
    let (cells, owned) = (graph.vertices(), |cell: usize| &given[graph.permutation()[cell]]);
    let mut ghosts = vec![Vec::new(); cells.local_len() - cells.owned_len()];
    let call = cells.list_call(cells.0.id, Direction::Exchange);
    call.send(owned)?;
    call.receive(|ghost, list| ghosts[ghost - cells.owned_len()] = list.to_vec())?;
    let lists = (0..cells.owned_len()).map(owned).chain(ghosts.iter().map(Vec::as_slice));
    Ok(lists.map(|list| list.iter().copied()).collect())
}
