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

use crate::common::variant::{ROUTES, Variant};

/// Runs `body` on 1, 2 and 4 ranks of each transport: with shared memory, which opens the direct
/// routes, and without it.
fn on_gpus(body: impl Fn(&Communicator, &Gpu) -> Result<()> + Sync) {
    on_gpu_counts(&[1, 2, 4], body);
}

fn on_gpu_counts(counts: &[usize], body: impl Fn(&Communicator, &Gpu) -> Result<()> + Sync) {
    on_gpu_variants(counts, ROUTES, body);
}

fn on_gpu_variants(
    counts: &[usize],
    variants: &[Variant],
    body: impl Fn(&Communicator, &Gpu) -> Result<()> + Sync,
) {
    let body = |comm: &Communicator| body(comm, &Gpu::of(comm)?);
    // A single rank uses neither transport nor route, so once is enough.
    let several = counts.strip_prefix(&[1]).unwrap_or(counts);
    if several != counts && !common::launch::is_replaying() {
        ndhalo::run(1, body).unwrap();
    }
    common::on_rank_counts(several, variants, body);
}

fn is_emulated(gpu: &Gpu) -> bool {
    gpu.name() == "an emulator"
}

/// How many cases to try. The emulator is slow, and only hardware has races to find.
fn cases(gpu: &Gpu, [emulated, on_hardware, full]: [usize; 3]) -> usize {
    common::count(if is_emulated(gpu) { emulated } else { on_hardware }, full)
}
