//! Unstructured meshes and graphs: from global ids or raw cells to a working halo.

mod by_id;
mod cells;
mod directory;
mod field;
mod graph;
mod id_table;
mod index_map;
mod links;
mod lists;
mod migration;
pub mod partition;
mod ragged;
mod ragged_field;
mod rendezvous;
mod seams;
mod shared_nodes;
mod transform;

pub use self::cells::{Adjacency, CellKind, FacetTag, Mesh, MeshPart};
pub use self::field::{FieldInFlight, MeshField};
pub use self::graph::{Graph, MAX_LAYERS};
pub use self::index_map::IndexMap;
pub use self::migration::Migration;
pub use self::ragged::Ragged;
pub use self::ragged_field::RaggedField;
pub use self::seams::PeriodicPair;
pub use self::shared_nodes::SharedNodes;
pub use self::transform::{Isometry, MAX_SEAMS, Transform};
