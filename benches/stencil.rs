//! Times the stencil driver on one case. `scripts/headline-stencil` runs it beside the peers.
//!
//! `stencil KERNEL f32|f64 SHAPE STEPS [ranks=N] [repeats=N] [periodic] [table] [depth=N] [tile=SHAPE]`
//! prints the seconds of the median run, planning included, the peak memory, and the sum of the field after the first.

use std::iter::once;
use std::time::Instant;

use itertools::Itertools;
use ndhalo::ndarray::IxDyn;
use ndhalo::{
    Boundary, BoxBounds, DistributedArray, HaloBounds, Reach, Result, Scheme, Stencil, Tuning,
    Weight, ops,
};
use num_traits::Float;

/// The second derivative to eighth order, from the centre outwards.
const EIGHTH_ORDER: [f64; 5] = [-205.0 / 72.0, 8.0 / 5.0, -1.0 / 5.0, 8.0 / 315.0, -1.0 / 560.0];

struct Case {
    kernel: String,
    shape: Vec<usize>,
    steps: usize,
    ranks: usize,
    repeats: usize,
    periodic: bool,
    table: bool,
    tuning: Tuning,
}

type Array<T> = DistributedArray<T, IxDyn>;

fn number<T: Float>(value: f64) -> T {
    T::from(value).expect("a float")
}

/// The peers' compilers fuse multiplications with additions unasked; the long closures ask for it.
fn run_closure<T: Float + Weight>(case: &Case, fields: &mut [&mut Array<T>]) -> Result<()> {
    let [rate, half] = [0.1, 0.5].map(number::<T>);
    let (steps, tuning) = (case.steps, case.tuning.clone());
    let scheme = match case.kernel.as_str() {
        "heat5" => {
            let rest = number::<T>(0.6);
            let heat = Scheme::<T, 2>::sweep(Reach::star(1), move |u, _| {
                rest * u[[0, 0]] + rate * ((u[[-1, 0]] + u[[1, 0]]) + (u[[0, -1]] + u[[0, 1]]))
            });
            return heat.tuned(tuning).run(fields, steps);
        }
        "heat7" => {
            let rest = number::<T>(0.4);
            Scheme::<T, 3>::sweep(Reach::star(1), move |u, _| {
                let around = (u[[-1, 0, 0]] + u[[1, 0, 0]])
                    + (u[[0, -1, 0]] + u[[0, 1, 0]])
                    + (u[[0, 0, -1]] + u[[0, 0, 1]]);
                rest * u[[0, 0, 0]] + rate * around
            })
        }
        "box27" => {
            let [centre, face, edge, corner] = BOX_WEIGHTS.map(number::<T>);
            Scheme::sweep(Reach::cube(1), move |u, _| {
                let sides = |z| (u[[z, -1, 0]] + u[[z, 1, 0]]) + (u[[z, 0, -1]] + u[[z, 0, 1]]);
                let corners = |z| (u[[z, -1, -1]] + u[[z, -1, 1]]) + (u[[z, 1, -1]] + u[[z, 1, 1]]);
                let near =
                    face.mul_add(sides(0) + (u[[-1, 0, 0]] + u[[1, 0, 0]]), centre * u[[0, 0, 0]]);
                let nearer = edge.mul_add(corners(0) + (sides(-1) + sides(1)), near);
                corner.mul_add(corners(-1) + corners(1), nearer)
            })
        }
        "wave" => {
            let weights = EIGHTH_ORDER.map(|weight| number::<T>(0.1 * weight));
            let centre = number::<T>(2.0 + 0.3 * EIGHTH_ORDER[0]);
            let reads = [(0, Reach::star(4)), (1, Reach::CENTRE)];
            let wave = Scheme::new().stage(reads, [1], move |[u, previous], _| {
                let ring = |k: isize, sum| {
                    let around = (u[[-k, 0, 0]] + u[[k, 0, 0]])
                        + (u[[0, -k, 0]] + u[[0, k, 0]])
                        + (u[[0, 0, -k]] + u[[0, 0, k]]);
                    weights[k as usize].mul_add(around, sum)
                };
                [ring(
                    4,
                    ring(3, ring(2, ring(1, centre.mul_add(u[[0, 0, 0]], -previous[[0, 0, 0]])))),
                )]
            });
            wave.swap(0, 1)
        }
        "variable" => {
            let reads = [(0, Reach::star(1)), (1, Reach::star(1))];
            Scheme::new().stage(reads, [0], move |[u, k], _| {
                let flux = |to: [isize; 3]| (k[to] + k[[0, 0, 0]]) * (u[to] - u[[0, 0, 0]]);
                let fluxes = (flux([-1, 0, 0]) + flux([1, 0, 0]))
                    + (flux([0, -1, 0]) + flux([0, 1, 0]))
                    + (flux([0, 0, -1]) + flux([0, 0, 1]));
                [u[[0, 0, 0]] + half * rate * fluxes]
            })
        }
        other => panic!("{other} is no kernel; use heat5, heat7, box27, wave or variable"),
    };
    scheme.tuned(tuning).run(fields, steps)
}

/// By the number of axes along which an offset moves.
const BOX_WEIGHTS: [f64; 4] = [0.3, 0.05, 0.02, 0.02];

fn run_table<T: Float + Weight>(case: &Case, fields: &mut [&mut Array<T>]) -> Result<()> {
    let axes = case.shape.len();
    let star = |centre: f64, rings: &[f64]| {
        let arms = (0..axes).cartesian_product(1..=rings.len()).cartesian_product([-1, 1]).map(
            |((axis, ring), sign)| {
                (
                    (0..axes)
                        .map(|own| if own == axis { sign * ring as isize } else { 0 })
                        .collect_vec(),
                    rings[ring - 1],
                )
            },
        );
        once((vec![0; axes], centre))
            .chain(arms)
            .map(|(offset, weight)| (offset, number::<T>(weight)))
            .collect_vec()
    };
    let stencil = match case.kernel.as_str() {
        "heat5" | "heat7" => Stencil::new(star(1.0 - 0.2 * axes as f64, &[0.1])),
        "box27" => Stencil::new((0..3).map(|_| -1..=1).multi_cartesian_product().map(|offset| {
            let weight = BOX_WEIGHTS[offset.iter().filter(|&&step| step != 0).count()];
            (offset, number(weight))
        })),
        "wave" => {
            let [centre, rings @ ..] = EIGHTH_ORDER.map(|weight| 0.1 * weight);
            Stencil::with_previous(star(2.0 + 3.0 * centre, &rings), [([0; 3], -T::one())])
        }
        other => panic!("{other} has no table"),
    };
    stencil?.tuned(case.tuning.clone()).run(fields, case.steps)
}

/// The seconds of the median run, and the sum of the field after the first.
fn time<T: Float + Weight>(case: &Case) -> Result<(f64, f64)> {
    let results = ndhalo::run(case.ranks, |comm| {
        let boundary = if case.periodic { Boundary::Periodic } else { Boundary::Constant };
        let radius = if case.kernel == "wave" { 4 } else { 1 };
        let bounds = BoxBounds::new(HaloBounds::open(radius)).boundaries(boundary);
        let mut arrays = vec![Array::<T>::zeros(comm, &case.shape[..], bounds)?];
        if ["wave", "variable"].contains(&case.kernel.as_str()) {
            arrays.push(arrays[0].zeros_like()?);
        }
        for array in &mut arrays {
            let owned = array.decomposition().owned_ranges().to_vec();
            let rows = owned[..owned.len() - 1].iter().cloned().multi_cartesian_product();
            for (mut row, index) in array.owned_mut().rows_mut().into_iter().zip(rows) {
                let first = index.iter().sum::<usize>() + owned[owned.len() - 1].start;
                row.iter_mut()
                    .zip(first..)
                    .for_each(|(cell, sum)| *cell = number(0.5 + (sum % 16) as f64 / 32.0));
            }
        }
        let (mut times, mut sum) = (Vec::new(), None);
        for _ in 0..case.repeats {
            let mut fields = arrays.iter_mut().collect_vec();
            comm.barrier()?;
            let start = Instant::now();
            if case.table { run_table(case, &mut fields) } else { run_closure(case, &mut fields) }?;
            times.push(comm.all_reduce(start.elapsed().as_secs_f64(), ops::Max)?);
            if sum.is_none() {
                let own = arrays[0]
                    .owned()
                    .fold(0.0, |sum, cell| sum + cell.to_f64().unwrap_or(f64::NAN));
                sum = Some(comm.all_reduce(own, ops::Plus)?);
            }
        }
        times.sort_by(f64::total_cmp);
        Ok((times[times.len() / 2], sum.expect("there is a run")))
    })?;
    Ok(results[0])
}

fn main() -> Result<()> {
    let words = std::env::args().skip(1).filter(|word| word != "--bench").collect_vec();
    let words = if words.is_empty() {
        "heat7 f64 128x128x128 48".split(' ').map(String::from).collect()
    } else {
        words
    };
    let [kernel, element, shape, steps, options @ ..] = &words[..] else {
        panic!("give a kernel, an element type, a shape such as 384x384x384, and the steps");
    };
    let count = |text: &str| text.parse::<usize>().expect("a count");
    let sizes = |text: &str| text.split('x').map(count).collect_vec();
    let option = |name: &str| options.iter().find_map(|option| option.strip_prefix(name));
    let case = Case {
        kernel: kernel.clone(),
        shape: sizes(shape),
        steps: count(steps),
        ranks: option("ranks=").map_or(1, count),
        repeats: option("repeats=").map_or(3, count),
        periodic: option("periodic").is_some(),
        table: option("table").is_some(),
        tuning: Tuning {
            depth: option("depth=").map(count),
            tile: option("tile=").map(sizes),
            overlap: None,
        },
    };
    let (seconds, sum) = if element == "f32" { time::<f32>(&case) } else { time::<f64>(&case) }?;
    let rate = (case.shape.iter().product::<usize>() * case.steps) as f64 / seconds / 1e9;
    let status = std::fs::read_to_string("/proc/self/status")?;
    let peak =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")).expect("Linux reports it");
    println!("{seconds:.6} s, {rate:.3} Gcell/s, peak {}, sum {sum:e}", peak.trim());
    Ok(())
}
