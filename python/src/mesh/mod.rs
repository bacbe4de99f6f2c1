//! Meshes and graphs: from global ids or raw cells to a working halo.

mod cells;
mod entries;
mod field;
mod graph;
mod index_map;
mod isometry;
mod migration;
mod part;
mod partition;
mod ragged_field;
mod shared_nodes;

pub(crate) use self::cells::Mesh;
pub(crate) use self::field::MeshField;
pub(crate) use self::graph::Graph;
pub(crate) use self::index_map::IndexMap;
pub(crate) use self::isometry::Isometry;
pub(crate) use self::migration::Migration;
pub(crate) use self::part::MeshPart;
pub(crate) use self::partition::{curve, metis};
pub(crate) use self::ragged_field::RaggedField;
pub(crate) use self::shared_nodes::SharedNodes;
