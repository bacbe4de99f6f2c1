//! A mesh as a reader delivers it.

use bytemuck::{Pod, Zeroable};

use super::CellKind;
use crate::mesh::{Isometry, PeriodicPair, Ragged};

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct NodeRecord {
    pub id: u64,
    pub position: [f64; 3],
    pub tag: i64,
}

/// Some of a mesh's nodes, cells and tagged facets, by global id. Any rank may hold any of them:
/// one rank the whole mesh, or each a slice of the file. A rank owns the cells that it adds.
///
/// ```
/// use ndhalo::{CellKind, MeshPart};
///
/// let mut part = MeshPart::new();
/// for (id, [x, y]) in (0..).zip([[0.0, 0.0], [1.0, 0.0], [0.0, 1.0]]) {
///     part.add_node(id, [x, y, 0.0], 0);
/// }
/// part.add_cell(0, CellKind::Triangle, &[0, 1, 2], 7).tag_facet(&[0, 1], 42);
/// ```
#[derive(Clone, Debug, Default)]
pub struct MeshPart {
    pub(super) nodes: Vec<NodeRecord>,
    pub(super) cell_ids: Vec<u64>,
    pub(super) cell_kinds: Vec<CellKind>,
    pub(super) cell_tags: Vec<i64>,
    pub(super) cell_nodes: Ragged<u64>,
    pub(super) facet_corners: Ragged<u64>,
    pub(super) facet_tags: Vec<i64>,
    pub(super) seams: Vec<Isometry>,
    pub(super) pairs: Vec<PeriodicPair>,
}

impl MeshPart {
    /// Nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a node. Several ranks may add the same one, alike.
    pub fn add_node(&mut self, id: u64, position: [f64; 3], tag: i64) -> &mut Self {
        self.nodes.push(NodeRecord { id, position, tag });
        self
    }

    /// Adds a cell, with the ids of its nodes.
    pub fn add_cell(&mut self, id: u64, kind: CellKind, nodes: &[u64], tag: i64) -> &mut Self {
        self.cell_ids.push(id);
        self.cell_kinds.push(kind);
        self.cell_tags.push(tag);
        self.cell_nodes.push(nodes.iter().copied());
        self
    }

    /// Tags the facet with these corner nodes, in any order, on the cells at both its sides.
    pub fn tag_facet(&mut self, corners: &[u64], tag: i64) -> &mut Self {
        self.facet_corners.push(corners.iter().copied());
        self.facet_tags.push(tag);
        self
    }

    /// Adds a periodic seam: pairs `(image, source)` of node ids, where `transform` takes each
    /// source to its image. Seams are numbered in the order added. Ranks that add any add them all
    /// in that order, each with any of the pairs.
    pub fn add_seam(
        &mut self,
        transform: Isometry,
        pairs: impl IntoIterator<Item = (u64, u64)>,
    ) -> &mut Self {
        let seam = self.seams.len();
        self.seams.push(transform);
        self.pairs.extend(pairs.into_iter().map(|(image, source)| PeriodicPair {
            image,
            source,
            seam,
        }));
        self
    }
}
