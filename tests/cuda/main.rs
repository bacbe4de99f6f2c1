//! Halos on a GPU. They fail without one, so `cargo test` leaves them to two scripts:
//! `scripts/test-gpu` runs them on hardware, and `scripts/test-cuda` on `emulator.cpp`.

#[path = "../common/mod.rs"]
mod common;

// The host's generators and oracles, of which these tests use a part.
#[allow(dead_code)]
#[path = "../suite/properties/elements.rs"]
mod elements;
#[allow(dead_code)]
#[path = "../suite/properties/oracle.rs"]
mod list_oracle;
#[allow(dead_code)]
#[path = "../arrays/oracle.rs"]
mod oracle;
#[path = "../suite/properties/pattern.rs"]
mod pattern;
#[path = "../arrays/random.rs"]
mod random;
#[allow(dead_code)]
#[path = "../arrays/values.rs"]
mod values;

mod bad_input;
mod boxes;
mod compiling;
mod emulated;
mod lifetimes;
mod lists;
mod streams;

use ndhalo::cuda::Gpu;
use ndhalo::{Communicator, Result};

use crate::common::variant::ROUTES;

/// Runs `body` on 1, 2 and 4 ranks of each transport: with shared memory, which opens the direct
/// routes, and without it.
fn on_gpus(body: impl Fn(&Communicator, &Gpu) -> Result<()> + Sync) {
    on_gpu_counts(&[1, 2, 4], body);
}

fn on_gpu_counts(counts: &[usize], body: impl Fn(&Communicator, &Gpu) -> Result<()> + Sync) {
    common::on_rank_counts(counts, ROUTES, |comm| body(comm, &Gpu::of(comm)?));
}
