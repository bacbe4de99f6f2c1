//! The multigrid kernel of the NAS Parallel Benchmarks, checked against NASA's published norms.
//!
//! `cargo run --release --example npb_mg CLASS [RANKS]`

use std::time::Instant;

use ndhalo::ndarray::{Array1, Ix3, Zip, aview1, s};
use ndhalo::{
    Communicator, Decomposition, DistributedArray, Error, HaloBounds, Redistribution, Result, ops,
};

type Grid = DistributedArray<f64, Ix3>;
/// A 27-point stencil's weights for the centre, the faces, the edges and the corners.
type Stencil = [f64; 4];

const MINUS_OPERATOR: Stencil = [8.0 / 3.0, 0.0, -1.0 / 6.0, -1.0 / 12.0];
const SMOOTHER_A: Stencil = [-3.0 / 8.0, 1.0 / 32.0, -1.0 / 64.0, 0.0];
const SMOOTHER_B: Stencil = [-3.0 / 17.0, 1.0 / 33.0, -1.0 / 61.0, 0.0];
const RESTRICTION: Stencil = [1.0 / 2.0, 1.0 / 4.0, 1.0 / 8.0, 1.0 / 16.0];

/// Name, points along an axis, iterations, smoother and published norm.
type Class = (&'static str, usize, usize, Stencil, f64);
const CLASSES: [Class; 6] = [
    ("S", 32, 4, SMOOTHER_A, 0.5307707005734e-04),
    ("W", 128, 4, SMOOTHER_A, 0.6467329375339e-05),
    ("A", 256, 4, SMOOTHER_A, 0.2433365309069e-05),
    ("B", 256, 20, SMOOTHER_B, 0.1800564401355e-05),
    ("C", 512, 20, SMOOTHER_B, 0.5706732285740e-06),
    ("D", 1024, 50, SMOOTHER_B, 0.1583275060440e-09),
];
const TOLERANCE: f64 = 1e-8;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    const USAGE: &str = "usage: npb_mg CLASS [RANKS], where CLASS is S, W, A, B, C or D";
    let mut arguments = std::env::args().skip(1);
    let name = arguments.next().ok_or(USAGE)?;
    let class = CLASSES.into_iter().find(|class| class.0 == name).ok_or(USAGE)?;
    let ranks = arguments.next().map_or(Ok(4), |ranks| ranks.parse()).map_err(|_| USAGE)?;
    ndhalo::run(ranks, |comm| benchmark(comm, class))?;
    Ok(())
}

fn benchmark(comm: &Communicator, (name, side, iterations, smoother, norm): Class) -> Result<()> {
    let ranks = Decomposition::new(comm, &[side; 3])?.process_grid().expect("`new` gives a grid");
    let sides = (1..=side.ilog2()).rev().map(|power| 1 << power);
    let mut levels =
        sides.map(|side| Level::new(comm, side, &ranks)).collect::<Result<Vec<_>>>()?;
    let mut v = levels[0].u.zeros_like()?;
    place_charges(&mut v)?;

    solve(&mut levels, &v, smoother, 1)?; // NPB's untimed iteration
    levels[0].u.local_mut().fill(0.0);
    comm.barrier()?;
    let start = Instant::now();
    let [first, last] = solve(&mut levels, &v, smoother, iterations)?;
    let seconds = comm.all_reduce(start.elapsed().as_secs_f64(), ops::Max)?;

    let error = (last / norm - 1.0).abs();
    let verified = error <= TOLERANCE;
    if comm.rank() == 0 {
        let verdict = if verified { "SUCCESSFUL" } else { "FAILED" };
        println!("class {name}: {side}^3 points, {iterations} iterations, {} ranks", comm.size());
        println!("first norm    {first:.13e}");
        println!("final norm    {last:.13e}");
        println!("verification  {verdict} (relative error {error:.1e})");
        println!("seconds       {seconds:.4}");
        println!("Mop/s         {:.0}", (58 * iterations * side.pow(3)) as f64 / seconds / 1e6);
    }
    if verified { Ok(()) } else { Err(Error::other(format!("NASA's norm is {norm:e}"))) }
}

/// Gives the residual's norm before and after the iterations. `levels` starts with the finest.
fn solve(levels: &mut [Level], v: &Grid, smoother: Stencil, iterations: usize) -> Result<[f64; 2]> {
    levels[0].update_residual(Some(v))?;
    let first = root_mean_square(&levels[0].r)?;
    for _ in 0..iterations {
        v_cycle(levels, Some(v), smoother)?;
        levels[0].update_residual(Some(v))?;
    }
    Ok([first, root_mean_square(&levels[0].r)?])
}

/// Improves `u` on the first of `levels`. Only the finest level has a `v`.
fn v_cycle(levels: &mut [Level], v: Option<&Grid>, smoother: Stencil) -> Result<()> {
    let (level, coarser) = levels.split_first_mut().expect("there is always a level");
    if !coarser.is_empty() {
        level.restrict_to(&mut coarser[0].r)?;
        coarser[0].u.local_mut().fill(0.0);
        v_cycle(coarser, None, smoother)?;
        level.prolong_from(&coarser[0].u)?;
        level.update_residual(v)?;
    }
    add_stencil(&mut level.u, smoother, &level.r, 1);
    level.u.exchange()
}

/// Every step leaves the ghosts of what it wrote up to date.
struct Level {
    u: Grid,
    r: Grid,
    /// Only where this level's blocks do not lie over those of the next coarser one.
    realigned: Option<Realigned>,
}

/// A grid whose blocks are the coarser level's doubled, and the plans that copy to and from it.
struct Realigned {
    grid: Grid,
    there: Redistribution,
    back: Redistribution,
}

impl Level {
    fn new(comm: &Communicator, side: usize, ranks: &[usize]) -> Result<Self> {
        let own: Vec<_> = ranks.iter().map(|&ranks| blocks(side, ranks)).collect();
        let aligned: Vec<_> = ranks.iter().map(|&ranks| doubled_blocks(side, ranks)).collect();
        let cells = Decomposition::with_blocks(comm, &own)?;
        let mut realigned = None;
        if side > 2 && own != aligned {
            let aligned = Decomposition::with_blocks(comm, &aligned)?;
            realigned = Some(Realigned {
                grid: Grid::over(&aligned, HaloBounds::periodic(1))?,
                there: Redistribution::new(&cells, &aligned)?,
                back: Redistribution::new(&aligned, &cells)?,
            });
        }
        let u = Grid::over(&cells, HaloBounds::periodic(1))?;
        Ok(Self { r: u.zeros_like()?, u, realigned })
    }

    /// `r = v - A u`, or with no `v`, `r = r - A u`.
    fn update_residual(&mut self, v: Option<&Grid>) -> Result<()> {
        if let Some(v) = v {
            self.r.local_mut().assign(&v.local());
        }
        add_stencil(&mut self.r, MINUS_OPERATOR, &self.u, 1);
        self.r.exchange()
    }

    fn restrict_to(&mut self, coarse: &mut Grid) -> Result<()> {
        let mut fine = &self.r;
        if let Some(Realigned { grid, there, .. }) = &mut self.realigned {
            there.apply(fine.owned(), grid.owned_mut())?;
            grid.exchange()?;
            fine = grid;
        }
        coarse.local_mut().fill(0.0);
        add_stencil(coarse, RESTRICTION, fine, 2);
        coarse.exchange()
    }

    fn prolong_from(&mut self, coarse: &Grid) -> Result<()> {
        if let Some(Realigned { grid, there, back }) = &mut self.realigned {
            there.apply(self.u.owned(), grid.owned_mut())?;
            add_interpolated(grid, coarse);
            back.apply(grid.owned(), self.u.owned_mut())?;
        } else {
            add_interpolated(&mut self.u, coarse);
        }
        self.u.exchange()
    }
}

/// The sizes of the blocks along an axis; on the coarsest levels some are empty. Large levels accept
/// slightly uneven blocks that line up, so that only small levels are ever realigned.
fn blocks(side: usize, ranks: usize) -> Vec<usize> {
    if side >= 16 * ranks {
        return doubled_blocks(side, ranks);
    }
    (0..ranks).map(|rank| side / ranks + usize::from(rank < side % ranks)).collect()
}

fn doubled_blocks(side: usize, ranks: usize) -> Vec<usize> {
    blocks(side / 2, ranks).iter().map(|size| 2 * size).collect()
}

/// Adds to `out` the stencil at every point of `input`, or with a `step` of 2 at its odd points.
fn add_stencil(out: &mut Grid, [centre, face, edge, corner]: Stencil, input: &Grid, step: usize) {
    let (mut out, input) = (out.owned_mut(), input.local());
    let (_, rows, len) = input.dim();
    let input = input.as_slice().expect("the local view is contiguous");
    let row = |k: usize, j: usize| &input[(k * rows + j) * len..][..len];
    // What a column of nine points gives to the point on it, and to the points on either side.
    let (mut own, mut beside) = (vec![0.0; len], vec![0.0; len]);
    Zip::indexed(out.rows_mut()).for_each(|(k, j), mut out| {
        let (k, j) = (step * (k + 1), step * (j + 1));
        let (own, beside, middle) = (&mut own[..len], &mut beside[..len], row(k, j));
        let near = [row(k - 1, j), row(k + 1, j), row(k, j - 1), row(k, j + 1)];
        let far = [row(k - 1, j - 1), row(k - 1, j + 1), row(k + 1, j - 1), row(k + 1, j + 1)];
        for i in 0..len {
            let near = near[0][i] + near[1][i] + near[2][i] + near[3][i];
            let far = far[0][i] + far[1][i] + far[2][i] + far[3][i];
            own[i] = centre * middle[i] + face * near + edge * far;
            beside[i] = face * middle[i] + edge * near + corner * far;
        }
        if !out.is_empty() {
            Zip::from(&mut out)
                .and(aview1(&own[step..len - 1]).slice(s![..;step]))
                .and(aview1(&beside[step - 1..len - 2]).slice(s![..;step]))
                .and(aview1(&beside[step + 1..]).slice(s![..;step]))
                .for_each(|out, own, before, after| *out += own + before + after);
        }
    });
}

/// Adds `coarse`, interpolated trilinearly, to a grid whose blocks are its own doubled.
fn add_interpolated(fine: &mut Grid, coarse: &Grid) {
    // The local indices of the coarse points round a fine one; an odd one has the same on both sides.
    let around = |fine: usize| [fine.div_ceil(2), fine / 2 + 1];
    let (mut fine, coarse) = (fine.owned_mut(), coarse.local());
    let mut line = Array1::zeros(coarse.dim().2);
    Zip::indexed(fine.rows_mut()).for_each(|(k, j), mut fine| {
        line.fill(0.0);
        for k in around(k) {
            for j in around(j) {
                line += &coarse.slice(s![k, j, ..]);
            }
        }
        for (i, point) in fine.iter_mut().enumerate() {
            let [before, after] = around(i);
            *point += (line[before] + line[after]) / 8.0;
        }
    });
}

fn root_mean_square(grid: &Grid) -> Result<f64> {
    let squares = grid.owned().fold(0.0, |sum, point| sum + point * point);
    let points: usize = grid.shape().iter().product();
    Ok((grid.comm().all_reduce(squares, ops::Plus)? / points as f64).sqrt())
}

/// Draws a number for each point, then puts +1 at the ten largest, -1 at the ten smallest, and 0
/// elsewhere.
fn place_charges(v: &mut Grid) -> Result<()> {
    const SEED: u64 = 314_159_265;
    const MULTIPLIER: u64 = 5u64.pow(13);
    let (side, owned) = (v.shape()[0], v.owned_ranges().to_vec());
    Zip::indexed(v.owned_mut().rows_mut()).for_each(|(k, j), row| {
        let skipped = ((owned[0].start + k) * side + owned[1].start + j) * side + owned[2].start;
        let mut state = SEED.wrapping_mul(MULTIPLIER.wrapping_pow(skipped as u32));
        for point in row {
            state = state.wrapping_mul(MULTIPLIER);
            *point = (state % (1 << 46)) as f64;
        }
    });
    let high = tenth_largest(v.comm(), v.owned().iter().copied())?;
    let low = -tenth_largest(v.comm(), v.owned().iter().map(|draw| -draw))?;
    v.owned_mut().mapv_inplace(|draw| f64::from(draw >= high) - f64::from(draw <= low));
    Ok(())
}

fn tenth_largest(comm: &Communicator, values: impl Iterator<Item = f64>) -> Result<f64> {
    let keep = |mut ten: [f64; 10], value| {
        if value > ten[0] {
            ten[0] = value;
            ten.sort_by(f64::total_cmp);
        }
        ten
    };
    let none = [f64::NEG_INFINITY; 10];
    Ok(comm.all_gather(&values.fold(none, keep))?.into_iter().fold(none, keep)[0])
}
