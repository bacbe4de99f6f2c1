//! Heat in a square plate whose edges are held at zero, on GPUs. The interior's kernel runs while
//! the ghosts travel. Checks the result against the exact decay.
//!
//! `cargo run --release --features cuda --example heat_gpu [RANKS [SIDE]]`

use std::f64::consts::PI;

use ndhalo::bytemuck::{Pod, Zeroable};
use ndhalo::cuda::{DeviceArray, Gpu, Kernel};
use ndhalo::ndarray::Ix2;
use ndhalo::{Boundary, BoxBounds, Communicator, DistributedArray, Error, HaloBounds, Region, ops};

const STEPS: i32 = 200;
/// The time step over the square of the cell's width. The scheme is stable up to 0.25.
const RATE: f64 = 0.2;
/// The half waves of the first temperature along each axis.
const WAVES: [f64; 2] = [3.0, 5.0];
const THREADS: u32 = 256;

/// The argument of the kernel in `diffuse.cu`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[bytemuck(crate = "ndhalo::bytemuck")]
#[repr(C)]
struct Step {
    u: u64,
    next: u64,
    corner: [usize; 2],
    shape: [usize; 2],
    row_length: usize,
    rate: f64,
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let argument =
        |number, default| std::env::args().nth(number).map_or(Ok(default), |text| text.parse());
    let (Ok(ranks), Ok(side)) = (argument(1, 1), argument(2, 2048)) else {
        return Err("usage: heat_gpu [RANKS [SIDE]]".into());
    };
    ndhalo::run(ranks, |comm| simulate(comm, side))?;
    Ok(())
}

fn simulate(comm: &Communicator, side: usize) -> ndhalo::Result<()> {
    let gpu = Gpu::of(comm)?;
    let kernel = comm.agree(Kernel::compile(&gpu, include_str!("diffuse.cu"), "diffuse"))?;
    // A ghost that is the negative of its cell puts a zero on the face between them.
    let bounds = BoxBounds::new(HaloBounds::open(1)).boundaries(Boundary::AntiSymmetric).star();
    let mut start = DistributedArray::<f64, Ix2>::zeros(comm, [side, side], bounds)?;
    let angles = WAVES.map(|waves| PI * waves / side as f64);
    let (top, left) = (start.owned_ranges()[0].start, start.owned_ranges()[1].start);
    for ((row, column), cell) in start.owned_mut().indexed_iter_mut() {
        let wave = |axis: usize, index: usize| (angles[axis] * (index as f64 + 0.5)).sin();
        *cell = wave(0, top + row) * wave(1, left + column);
    }

    let mut u = start.to_device(&gpu)?;
    let mut next = u.zeros_like()?;
    let (interior, rim) = (start.interior(), start.rim());
    for _ in 0..STEPS {
        u.exchange_begin()?;
        diffuse(kernel, &interior, &u, &mut next)?;
        u.exchange_finalize()?;
        rim.iter().try_for_each(|region| diffuse(kernel, region, &u, &mut next))?;
        u.swap_cells(&mut next)?;
    }

    // The scheme shrinks such a wave by the same factor in every step.
    let factor = 1.0 - 2.0 * RATE * (2.0 - angles[0].cos() - angles[1].cos());
    let errors = &u.to_host()?.owned() - &start.owned() * factor.powi(STEPS);
    let error = comm.all_reduce(
        errors.fold(0.0, |most, error| ops::Op::combine(&ops::Max, most, error.abs())),
        ops::Max,
    )?;
    if comm.rank() == 0 {
        println!(
            "{STEPS} steps on {} ranks of {}: largest error {error:.2e}",
            comm.size(),
            gpu.name()
        );
    }
    if error < 1e-12 { Ok(()) } else { Err(Error::other("the error is too large")) }
}

fn diffuse(
    kernel: Kernel,
    region: &Region,
    u: &DeviceArray<f64, Ix2>,
    next: &mut DeviceArray<f64, Ix2>,
) -> ndhalo::Result<()> {
    let cells = region.in_local();
    let step = Step {
        u: u.address(),
        next: next.address(),
        corner: [cells[0].start, cells[1].start],
        shape: [cells[0].len(), cells[1].len()],
        row_length: u.halo().local_shape()[1],
        rate: RATE,
    };
    let blocks = (step.shape[0] * step.shape[1]).div_ceil(THREADS as usize) as u32;
    // SAFETY: the region's cells are owned, so they and their neighbours are in both arrays.
    unsafe { kernel.launch(u.gpu(), blocks, THREADS, &step) }
}
