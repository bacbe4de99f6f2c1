//! Heat in a square plate whose edges are held at zero. The interior is updated while the ghosts
//! travel. Checks the result against the analytic decay, and draws it in `heat.png`.
//!
//! `cargo run --release --example heat [RANKS]`

use std::f64::consts::PI;
use std::fs::File;

use ndhalo::ndarray::{Array2, ArrayView2, ArrayViewMut2, Ix2, Zip};
use ndhalo::{Boundary, BoxBounds, Communicator, DistributedArray, Error, HaloBounds, Region};

const SIDE: usize = 384;
/// Fewer in a debug build, which is far slower.
const STEPS: usize = if cfg!(debug_assertions) { 30 } else { 2000 };
/// The time step over the square of the cell's width. The scheme is stable up to 0.25.
const RATE: f64 = 0.2;
/// Sine waves that make up the first temperature: half waves along each axis, and amplitude.
const MODES: [(f64, f64, f64); 3] = [(1.0, 1.0, 0.3), (3.0, 2.0, 0.8), (4.0, 7.0, 1.5)];
/// The scheme's own error is about half of this.
const TOLERANCE: f64 = 2e-4;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let ranks = std::env::args().nth(1).map_or(Ok(4), |ranks| ranks.parse());
    ndhalo::run(ranks.map_err(|_| "usage: heat [RANKS]")?, simulate)?;
    Ok(())
}

fn simulate(comm: &Communicator) -> ndhalo::Result<()> {
    // A ghost that is the negative of its cell puts a zero on the face between them.
    let bounds = BoxBounds::new(HaloBounds::open(1)).boundaries(Boundary::AntiSymmetric).star();
    let mut u = DistributedArray::<f64, Ix2>::zeros(comm, [SIDE, SIDE], bounds)?;
    let mut next = u.zeros_like()?;
    let (top, left) = (u.owned_ranges()[0].start, u.owned_ranges()[1].start);
    for ((row, column), cell) in u.owned_mut().indexed_iter_mut() {
        *cell = exact(top + row, left + column, 0);
    }

    let (interior, rim) = (u.interior(), u.rim());
    for _ in 0..STEPS {
        let mut exchange = u.exchange_begin()?;
        diffuse(&interior, exchange.owned().view(), next.owned_mut());
        exchange.finalize()?;
        for region in &rim {
            diffuse(region, u.local(), next.owned_mut());
        }
        u.swap_cells(&mut next)?;
    }

    let Some(plate) = u.gather(0)? else { return Ok(()) };
    let errors = plate.indexed_iter().map(|((i, j), cell)| (cell - exact(i, j, STEPS)).abs());
    let error = errors.max_by(f64::total_cmp).expect("the plate has cells");
    draw(&plate, "heat.png").map_err(|cause| Error::other(format!("heat.png: {cause}")))?;
    println!("{STEPS} steps on {} ranks: largest error {error:.2e}; drew heat.png", comm.size());
    if error < TOLERANCE { Ok(()) } else { Err(Error::other("the error is too large")) }
}

fn diffuse(region: &Region, u: ArrayView2<f64>, next: ArrayViewMut2<f64>) {
    let at = |offset: [isize; 2]| region.shifted(u, &offset);
    Zip::from(region.of(next))
        .and(at([0, 0]))
        .and(at([-1, 0]))
        .and(at([1, 0]))
        .and(at([0, -1]))
        .and(at([0, 1]))
        .for_each(|next, &cell, &up, &down, &left, &right| {
            *next = cell + RATE * (up + down + left + right - 4.0 * cell);
        });
}

/// The temperature at a cell's centre by the heat equation, under which each mode decays alone.
fn exact(row: usize, column: usize, steps: usize) -> f64 {
    let mode = |(down, across, amplitude): (f64, f64, f64)| {
        let [down, across] = [down, across].map(|half_waves| PI * half_waves / SIDE as f64);
        let decay = (-(down * down + across * across) * RATE * steps as f64).exp();
        let shape = (down * (row as f64 + 0.5)).sin() * (across * (column as f64 + 0.5)).sin();
        amplitude * decay * shape
    };
    MODES.into_iter().map(mode).sum()
}

/// Red is above zero, and blue below.
fn draw(plate: &Array2<f64>, path: &str) -> Result<(), png::EncodingError> {
    let extreme = plate.fold(0.0, |extreme, cell| cell.abs().max(extreme));
    let colour = |&cell: &f64| {
        let full = if cell > 0.0 { [178.0, 24.0, 43.0] } else { [33.0, 102.0, 172.0] };
        full.map(|full| (255.0 + (full - 255.0) * cell.abs() / extreme) as u8)
    };
    let mut encoder = png::Encoder::new(File::create(path)?, SIDE as u32, SIDE as u32);
    encoder.set_color(png::ColorType::Rgb);
    let mut writer = encoder.write_header()?;
    writer.write_image_data(&plate.iter().flat_map(colour).collect::<Vec<_>>())?;
    writer.finish()
}
