//! Distributed arrays and halo exchange, on MPI processes or threads.
//!
//! | To | Start from |
//! |---|---|
//! | Start the ranks | [`run`], [`Communicator`] |
//! | Write a stencil solver | [`DistributedArray`]; or [`BoxHalo`] on arrays of your own |
//! | Take many time steps at once | [`Stencil`], [`Scheme`] |
//! | Write a mesh or sparse-matrix code | [`Mesh`], [`Graph`], [`MeshField`], [`SharedNodes`] |
//! | Exchange ghosts in plain buffers | [`SpanHalo`], [`UnstructuredHalo`], or [`HaloImpl`] with your own [`Group`] |
//! | Survive the loss of a rank | [`recovery`] |
//!
//! A rank *owns* some entries, and its *halo* holds *ghosts*: copies of entries that others own. An
//! *exchange* copies owners into ghosts, and a *reduce* combines ghosts into owners with one of the
//! [`ops`]. A call marked **Collective** must be made by every rank, in the same order.

mod array;
mod buffer;
mod comm;
#[cfg(feature = "cuda")]
pub mod cuda;
mod cuts;
mod error;
mod halo;
mod launch;
mod mesh;
pub mod ops;
mod profile;
pub mod recovery;
mod settings;
mod signature;
mod stencil;
pub mod transport;

#[cfg(feature = "mpi")]
pub use mpi;
pub use {bytemuck, ndarray, num_complex};

pub use crate::array::{
    DistributedArray, DistributedVector, NpyElement, Number, Sortable, Storage,
};
pub use crate::buffer::Buffer;
pub use crate::comm::{
    AnyRequest, Batch, Communicator, Info, Message, Parts, Request, Requests, Senders, Status,
    wait_all, wait_any,
};
pub use crate::error::{Error, ErrorKind, Result};
pub use crate::halo::boxes::{
    Boundary, BoxBounds, BoxGroup, BoxHalo, Decomposition, Field, Fields, InFlight, MAX_AXES,
    Redistribution, Region, Side, Walled, Walls,
};
pub use crate::halo::{
    Entries, Group, HaloBounds, HaloImpl, IndexGroup, Neighbour, Positions, Route, SpanGroup,
    SpanHalo, UnstructuredHalo, Values, vector_instructions,
};
pub use crate::launch::{launched_by_mpi, mpi_version, run};
pub use crate::mesh::{
    Adjacency, CellKind, FacetTag, FieldInFlight, Graph, IndexMap, Isometry, MAX_LAYERS, MAX_SEAMS,
    Mesh, MeshField, MeshPart, Migration, PeriodicPair, Ragged, RaggedField, SharedNodes,
    Transform, partition,
};
pub use crate::settings::Settings;
pub use crate::stencil::{Neighbourhood, Point, Reach, Scheme, Stencil, Steps, Tuning, Weight};

/// For bindings to other languages: arrays that they allocated, and memory that they view.
pub mod foreign {
    pub use crate::buffer::Allocation;
    pub use crate::halo::boxes::fields::{Dynamic, DynamicFields, Pass, RawField};
}

/// The one seam through which every operation can be seen. The profile attaches here.
pub mod observe {
    pub use crate::comm::observer::{Event, Kind, NamedRegion, Observer, Record};
}

/// Messages and collectives whose element type is chosen at run time, as bindings need them.
pub mod untyped {
    pub use crate::comm::{Block, Element, Operation, Reducer};
}

/// The examples of the README and the manual, as tests.
#[cfg(doctest)]
mod manual {
    macro_rules! pages {
        ($($name:ident: $path:literal,)*) => {$(
            #[doc = include_str!($path)]
            mod $name {}
        )*};
    }

    pages! {
        readme: "../README.md",
        algorithms: "../docs/algorithms.md",
        arrays: "../docs/arrays.md",
        communicator: "../docs/communicator.md",
        files: "../docs/files.md",
        halos: "../docs/halos.md",
        meshes: "../docs/meshes.md",
        profile: "../docs/profile.md",
        recovery: "../docs/recovery.md",
        running: "../docs/running.md",
        stencils: "../docs/stencils.md",
    }

    #[cfg(feature = "cuda")]
    pages! { gpu: "../docs/gpu.md", }
}
