//! What the library holds and allocates. It is a binary of its own for the counting allocator.

#[path = "../common/mod.rs"]
mod common;

mod allocator;
mod huge_job;
mod leaks;
mod plan_size;
mod soak;
mod usage;
mod warm_calls;

#[global_allocator]
static ALLOCATOR: allocator::Counting = allocator::Counting;
