//! The algorithms on whole arrays, against serial oracles.

#[path = "../common/mod.rs"]
mod common;

mod cases;
mod elementwise;
mod errors;
mod exact_sum;
mod ordering;
mod reductions;
mod threads;
