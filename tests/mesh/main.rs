//! Tests of graphs, meshes, their fields and their partitions. One module a topic.

#[path = "../common/mod.rs"]
mod common;

mod bad_input;
mod cases;
mod graphs;
mod ids;
mod lattice;
mod meshes;
mod oracle;
mod original_order;
mod partitions;
mod periodic_maps;
mod ragged;
mod random;
