//! A low wave that sloshes in a closed basin, on a staggered grid, with two stages a step. Checks
//! that the water's volume stays, and its surface against the analytic one.
//!
//! `cargo run --release --example shallow_water [RANKS]`

use std::f64::consts::PI;
use std::ops::ControlFlow;

use ndhalo::ndarray::Ix2;
use ndhalo::{
    Boundary, BoxBounds, Communicator, DistributedArray, Error, HaloBounds, Reach, Scheme,
};

const SHAPE: [usize; 2] = [96, 128];
const HALF_WAVES: [f64; 2] = [1.0, 2.0];
/// Fewer in a debug build, which is far slower.
const STEPS: usize = if cfg!(debug_assertions) { 100 } else { 1000 };
/// In metres and seconds.
const CELL: f64 = 100.0;
const DEPTH: f64 = 10.0;
const AMPLITUDE: f64 = 0.01;
const TIME_STEP: f64 = 4.0;
const GRAVITY: f64 = 9.81;
/// Of the amplitude. The scheme's own error is about half of this.
const TOLERANCE: f64 = 4e-3;

/// The surface is at a cell's centre. Each velocity is on its face towards the next cell.
const SURFACE: usize = 0;
const SOUTH: usize = 1;
const EAST: usize = 2;
const BOTTOM: usize = 3;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let ranks = std::env::args().nth(1).map_or(Ok(4), |ranks| ranks.parse());
    ndhalo::run(ranks.map_err(|_| "usage: shallow_water [RANKS]")?, simulate)?;
    Ok(())
}

fn simulate(comm: &Communicator) -> ndhalo::Result<()> {
    // With no slope across the last face, and no flow through the first, the basin is closed.
    let bounds = |boundary| BoxBounds::new(HaloBounds::open(1)).boundaries(boundary);
    let mut surface = DistributedArray::<f64, Ix2>::zeros(comm, SHAPE, bounds(Boundary::Edge))?;
    let mut south = DistributedArray::over(surface.decomposition(), bounds(Boundary::Constant))?;
    let (mut east, mut bottom) = (south.zeros_like()?, surface.zeros_like()?);
    bottom.owned_mut().fill(DEPTH);
    Scheme::new()
        .stage([], [SURFACE], |[], cell| [exact(cell.index, 0)])
        .run(&mut [&mut surface], 1)?;

    let rate = TIME_STEP / CELL;
    let reads = [(SURFACE, Reach::star(1)), (SOUTH, Reach::CENTRE), (EAST, Reach::CENTRE)];
    let step = Scheme::new().stage(reads, [SOUTH, EAST], |[h, v, u], _| {
        [
            v[[0, 0]] - GRAVITY * rate * (h[[1, 0]] - h[[0, 0]]),
            u[[0, 0]] - GRAVITY * rate * (h[[0, 1]] - h[[0, 0]]),
        ]
    });
    let reads = [
        (SURFACE, Reach::CENTRE),
        (SOUTH, Reach::star(1)),
        (EAST, Reach::star(1)),
        (BOTTOM, Reach::star(1)),
    ];
    let step = step.stage(reads, [SURFACE], |[h, v, u, d], _| {
        let depth = |towards| 0.5 * (d[[0, 0]] + d[towards]);
        let out = depth([1, 0]) * v[[0, 0]] + depth([0, 1]) * u[[0, 0]];
        let into = depth([-1, 0]) * v[[-1, 0]] + depth([0, -1]) * u[[0, -1]];
        [h[[0, 0]] - rate * (out - into)]
    });
    step.run_every(
        &mut [&mut surface, &mut south, &mut east, &mut bottom],
        STEPS,
        250,
        |step, fields| {
            let rise = fields[SURFACE].sum()? / (SHAPE[0] * SHAPE[1]) as f64;
            if comm.rank() == 0 {
                println!("step {step}: the mean surface has risen by {rise:.1e} m");
            }
            if rise.abs() < 1e-15 {
                Ok(ControlFlow::Continue(()))
            } else {
                Err(Error::other("water was lost"))
            }
        },
    )?;

    let Some(whole) = surface.gather(0)? else { return Ok(()) };
    let errors = whole.indexed_iter().map(|(cell, h)| (h - exact(cell.into(), STEPS)).abs());
    let error = errors.max_by(f64::total_cmp).expect("the basin has cells") / AMPLITUDE;
    println!("{STEPS} steps on {} ranks: largest error {error:.2e} of the amplitude", comm.size());
    if error < TOLERANCE { Ok(()) } else { Err(Error::other("the error is too large")) }
}

/// The water is at rest half a step before the start, when the velocities are first known.
fn exact(cell: [usize; 2], step: usize) -> f64 {
    let [down, across] = [0, 1].map(|axis| PI * HALF_WAVES[axis] / SHAPE[axis] as f64);
    let frequency = (GRAVITY * DEPTH).sqrt() * down.hypot(across) / CELL;
    let shape = (down * (cell[0] as f64 + 0.5)).cos() * (across * (cell[1] as f64 + 0.5)).cos();
    AMPLITUDE * shape * (frequency * TIME_STEP * (step as f64 + 0.5)).cos()
}
