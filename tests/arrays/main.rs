//! Tests of box halos, decompositions, distributed arrays, their files and their time steps. One module a topic.

#[path = "../common/mod.rs"]
mod common;

mod bad_files;
mod bad_input;
#[cfg(feature = "mpi")]
mod cartesian;
mod cases;
mod decompositions;
mod double_buffers;
mod fields;
mod files;
mod memory;
mod movement;
mod npy_fixtures;
mod oracle;
mod properties;
mod random;
mod regions;
mod scale;
mod stencil;
mod values;
