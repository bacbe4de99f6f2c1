//! The library's integration tests, in one binary because each costs a link. One module a topic.

#[path = "../common/mod.rs"]
mod common;

mod index_cases;
mod lifetimes;
mod span_cases;
