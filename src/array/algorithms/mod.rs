//! Algorithms on whole arrays. They read and write owned cells only.

mod access;
mod elementwise;
mod exact;
mod extrema;
mod norms;
mod number;
mod pieces;
mod reductions;
mod rows;
mod scan;
mod share;
mod sort;

pub use self::number::{Number, Sortable};
