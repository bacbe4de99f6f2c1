//! A D3Q19 lattice Boltzmann flow: a shear wave, oblique to all three axes, that decays in a
//! periodic box. Only the populations that cross a face are sent, in one message a neighbour.
//!
//! `cargo run --release --example lattice_boltzmann [RANKS]`

use std::array::from_fn;
use std::f64::consts::TAU;

use ndhalo::ndarray::{Array3, indices};
use ndhalo::{BoxBounds, BoxHalo, Communicator, Decomposition, Error, HaloBounds, ops};

const SHAPE: [usize; 3] = [48, 40, 32];
/// Fewer in a debug build, which is far slower.
const STEPS: usize = if cfg!(debug_assertions) { 5 } else { 100 };
const RELAXATION_TIME: f64 = 0.8;
const VISCOSITY: f64 = (RELAXATION_TIME - 0.5) / 3.0;
/// The scheme's own error is two thirds of this.
const TOLERANCE: f64 = 0.01;

#[rustfmt::skip]
const VELOCITIES: [[isize; 3]; 19] = [
    [0, 0, 0],
    [1, 0, 0], [-1, 0, 0], [0, 1, 0], [0, -1, 0], [0, 0, 1], [0, 0, -1],
    [1, 1, 0], [-1, -1, 0], [1, -1, 0], [-1, 1, 0],
    [1, 0, 1], [-1, 0, -1], [1, 0, -1], [-1, 0, 1],
    [0, 1, 1], [0, -1, -1], [0, 1, -1], [0, -1, 1],
];

type Vector = [f64; 3];
/// One array for each of `VELOCITIES`, with room for ghosts.
type Populations = [Array3<f64>; 19];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let ranks = std::env::args().nth(1).map_or(Ok(4), |ranks| ranks.parse());
    ndhalo::run(ranks.map_err(|_| "usage: lattice_boltzmann [RANKS]")?, simulate)?;
    Ok(())
}

fn simulate(comm: &Communicator) -> ndhalo::Result<()> {
    let cells = Decomposition::new(comm, &SHAPE)?;
    let halos = VELOCITIES.iter().map(|velocity| BoxHalo::over(&cells, upwind(velocity)));
    let mut halo = BoxHalo::join(comm, &halos.collect::<ndhalo::Result<Vec<_>>>()?)?;

    let (owned, ranges) = (halo.owned_region(), cells.owned_ranges());
    let local_shape: [usize; 3] = from_fn(|axis| halo.local_shape()[axis]);
    // The index of each owned cell in the local arrays, and in the whole box.
    let sites = || {
        indices(from_fn::<_, 3, _>(|axis| ranges[axis].len())).into_iter().map(|(i, j, k)| {
            ([i + 1, j + 1, k + 1], from_fn(|axis| ranges[axis].start + [i, j, k][axis]))
        })
    };
    let mut f: Populations = from_fn(|_| Array3::zeros(local_shape));
    let mut next = f.clone();
    for (at, global) in sites() {
        relax(&mut f, at, (1.0, exact(global, 0)), 1.0);
    }

    for _ in 0..STEPS {
        halo.exchange(f.each_mut())?;
        for ((from, to), velocity) in f.iter().zip(&mut next).zip(VELOCITIES) {
            owned.of(to.view_mut()).assign(&owned.shifted(from.view(), &velocity.map(|c| -c)));
        }
        // The plan holds no data, so it serves whichever arrays it is given.
        std::mem::swap(&mut f, &mut next);
        for (at, _) in sites() {
            let flow = moments(&f, at);
            relax(&mut f, at, flow, 1.0 / RELAXATION_TIME);
        }
    }

    let mut squares = [0.0; 2];
    for (at, global) in sites() {
        let (found, wanted) = (moments(&f, at).1, exact(global, STEPS));
        let miss = from_fn(|axis| found[axis] - wanted[axis]);
        squares = [squares[0] + dot(miss, miss), squares[1] + dot(wanted, wanted)];
    }
    comm.all_reduce_in_place(&mut squares, ops::Plus)?;
    let error = (squares[0] / squares[1]).sqrt();
    if comm.rank() == 0 {
        println!("{STEPS} steps on {} ranks: relative error {error:.3e}", comm.size());
    }
    if error < TOLERANCE { Ok(()) } else { Err(Error::other("the error is too large")) }
}

/// A population needs ghosts only on the sides that it comes from.
fn upwind(velocity: &[isize; 3]) -> BoxBounds {
    (0..3).fold(BoxBounds::new(HaloBounds::periodic(1)), |bounds, axis| {
        bounds.depth(axis, usize::from(velocity[axis] > 0), usize::from(velocity[axis] < 0))
    })
}

/// The density and the velocity of the fluid in a cell.
fn moments(f: &Populations, at: [usize; 3]) -> (f64, Vector) {
    let (mut density, mut momentum) = (0.0, [0.0; 3]);
    for (population, velocity) in f.iter().zip(VELOCITIES) {
        density += population[at];
        momentum = from_fn(|axis| momentum[axis] + population[at] * velocity[axis] as f64);
    }
    (density, momentum.map(|momentum| momentum / density))
}

/// Moves a cell's populations the given share of the way to the equilibrium of a flow.
fn relax(f: &mut Populations, at: [usize; 3], (density, u): (f64, Vector), share: f64) {
    for (population, velocity) in f.iter_mut().zip(VELOCITIES) {
        let axes_crossed = velocity.iter().filter(|&&c| c != 0).count();
        let weight = [1.0 / 3.0, 1.0 / 18.0, 1.0 / 36.0][axes_crossed];
        let along = 3.0 * dot(velocity.map(|c| c as f64), u);
        let equilibrium = weight * density * (1.0 + along + 0.5 * along * along - 1.5 * dot(u, u));
        population[at] += share * (equilibrium - population[at]);
    }
}

/// The velocity by the Navier-Stokes equations. It lies across the wave, so only viscosity acts.
fn exact(cell: [usize; 3], steps: usize) -> Vector {
    let wave = SHAPE.map(|len| TAU / len as f64);
    let across = [1.0 / wave[0], 1.0 / wave[1], -2.0 / wave[2]];
    let decay = (-VISCOSITY * dot(wave, wave) * steps as f64).exp();
    across.map(|part| 1e-3 * part * decay * dot(wave, cell.map(|at| at as f64)).sin())
}

fn dot(a: Vector, b: Vector) -> f64 {
    a[0] * b[0] + a[1] * b[1] + a[2] * b[2]
}
