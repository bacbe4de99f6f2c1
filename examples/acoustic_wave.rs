//! A standing sound wave in a box with hard walls, to eighth order in space, on two time levels.
//! Checks the pressure against the analytic one.
//!
//! `cargo run --release --example acoustic_wave [RANKS]`

use std::f64::consts::PI;

use ndhalo::ndarray::Ix3;
use ndhalo::{
    Boundary, BoxBounds, Communicator, DistributedArray, Error, HaloBounds, Reach, Scheme, Steps,
};

const SHAPE: [usize; 3] = [24, 32, 40];
const HALF_WAVES: [f64; 3] = [2.0, 3.0, 5.0];
/// Fewer in a debug build, which is far slower.
const STEPS: usize = if cfg!(debug_assertions) { 12 } else { 300 };
/// The cells that sound crosses in a step.
const COURANT: f64 = 0.1;
/// The second derivative, from the centre outwards.
const WEIGHTS: [f64; 5] = [-205.0 / 72.0, 8.0 / 5.0, -1.0 / 5.0, 8.0 / 315.0, -1.0 / 560.0];
/// The time step's own error is about half of this. Second order in space would give 0.07.
const TOLERANCE: f64 = 4e-3;

const PRESSURE: usize = 0;
const PREVIOUS: usize = 1;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let ranks = std::env::args().nth(1).map_or(Ok(4), |ranks| ranks.parse());
    ndhalo::run(ranks.map_err(|_| "usage: acoustic_wave [RANKS]")?, simulate)?;
    Ok(())
}

fn simulate(comm: &Communicator) -> ndhalo::Result<()> {
    let walls = BoxBounds::new(HaloBounds::open(4)).boundaries(Boundary::Symmetric).star();
    let mut pressure = DistributedArray::<f64, Ix3>::zeros(comm, SHAPE, walls)?;
    let mut previous = pressure.zeros_like()?;
    // A stage that reads nothing sets cells from their indices.
    let start = Scheme::new().stage([], [PRESSURE, PREVIOUS], |[], cell| {
        [0.0, -1.0].map(|step| exact(cell.index, step))
    });
    start.run(&mut [&mut pressure, &mut previous], 1)?;

    let reads = [(PRESSURE, Reach::star(4)), (PREVIOUS, Reach::CENTRE)];
    let leapfrog = Scheme::new().stage(reads, [PREVIOUS], |[p, previous], _| {
        let mut laplacian = 3.0 * WEIGHTS[0] * p[[0, 0, 0]];
        for k in 1..5 {
            let around = p[[-k, 0, 0]]
                + p[[k, 0, 0]]
                + p[[0, -k, 0]]
                + p[[0, k, 0]]
                + p[[0, 0, -k]]
                + p[[0, 0, k]];
            laplacian += WEIGHTS[k as usize] * around;
        }
        [2.0 * p[[0, 0, 0]] - previous[[0, 0, 0]] + COURANT * COURANT * laplacian]
    });
    leapfrog
        .swap(PRESSURE, PREVIOUS)
        .run(&mut [&mut pressure, &mut previous], Steps::with_progress(STEPS))?;

    let Some(whole) = pressure.gather(0)? else { return Ok(()) };
    let errors = whole.indexed_iter().map(|(cell, p)| (p - exact(cell.into(), STEPS as f64)).abs());
    let error = errors.max_by(f64::total_cmp).expect("the box has cells");
    println!("{STEPS} steps on {} ranks: largest error {error:.2e}", comm.size());
    if error < TOLERANCE { Ok(()) } else { Err(Error::other("the error is too large")) }
}

fn exact(cell: [usize; 3], step: f64) -> f64 {
    let numbers = [0, 1, 2].map(|axis| PI * HALF_WAVES[axis] / SHAPE[axis] as f64);
    let frequency = COURANT * numbers.iter().map(|number| number * number).sum::<f64>().sqrt();
    let shape: f64 =
        numbers.iter().zip(cell).map(|(number, at)| (number * (at as f64 + 0.5)).cos()).product();
    shape * (frequency * step).cos()
}
