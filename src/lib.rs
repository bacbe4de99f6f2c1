//! Distributed arrays and halo exchange, on MPI processes or threads.

mod array;
mod buffer;
mod comm;
mod error;
mod halo;
mod launch;
mod mesh;
pub mod ops;
mod settings;
mod signature;
pub mod transport;

#[cfg(feature = "mpi")]
pub use mpi;
pub use {bytemuck, ndarray, num_complex};

pub use crate::array::{
    DistributedArray, DistributedVector, NpyElement, Number, Sortable, Storage,
};
pub use crate::buffer::Buffer;
pub use crate::comm::{Communicator, Info};
pub use crate::error::{Error, ErrorKind, Result};
pub use crate::halo::boxes::{
    Boundary, BoxBounds, BoxGroup, BoxHalo, Decomposition, Field, Fields, InFlight, MAX_AXES,
    Redistribution, Region, Side, Walled, Walls,
};
pub use crate::halo::memory::{self, Entries, Host, Memory, Values};
pub use crate::halo::{
    Group, HaloBounds, HaloImpl, IndexGroup, Neighbour, Positions, Route, SpanGroup, SpanHalo,
    UnstructuredHalo, vector_instructions,
};
pub use crate::launch::{launched_by_mpi, mpi_version, run};
pub use crate::mesh::{
    Adjacency, CellKind, FacetTag, FieldInFlight, Graph, IndexMap, Isometry, MAX_LAYERS, MAX_SEAMS,
    Mesh, MeshField, MeshPart, Migration, PeriodicPair, Ragged, RaggedField, SharedNodes,
    Transform, partition,
};
pub use crate::settings::Settings;
