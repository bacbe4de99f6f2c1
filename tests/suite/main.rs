//! The library's integration tests, in one binary because each costs a link. One module a topic.

#[path = "../common/mod.rs"]
mod common;

mod bad_arguments;
mod communicator;
mod failures;
mod index_cases;
mod launching;
mod lifetimes;
mod mismatches;
#[cfg(feature = "mpi")]
mod nodes;
#[cfg(feature = "mpi")]
mod own_mpi;
mod properties;
mod recovery;
mod routes;
#[cfg(feature = "mpi")]
mod segments;
mod span_cases;
mod stress;
