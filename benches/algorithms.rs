//! Times each algorithm beside plain `ndarray`, on one rank with one thread and in the same memory.
//! `cargo bench --bench algorithms` prints a Markdown table.

use std::hint::black_box;
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use ndhalo::ndarray::{ArrayView, ArrayViewMut, Axis, Dimension, IntoDimension, Ix1, Ix2, Zip};
use ndhalo::{Communicator, DistributedArray, HaloBounds, Result, Settings, ops};

/// The time for one cell of the table.
const BUDGET: Duration = Duration::from_millis(250);

/// A sample covers at least this many cells, so that the clock's own cost does not show.
const SAMPLE_CELLS: usize = 1 << 16;

const SMALL_SIDE: usize = 32;
const LARGE_SIDE: usize = 1024;

type Field<D> = DistributedArray<f64, D>;

/// One array to write, and two to read.
struct Contest<D> {
    arrays: [Field<D>; 3],
    /// Each algorithm's least time a call in seconds: ours, then `ndarray`'s.
    times: Vec<(&'static str, [f64; 2])>,
}

impl<D: Dimension> Contest<D> {
    fn new(comm: &Communicator, shape: impl IntoDimension<Dim = D> + Copy) -> Result<Self> {
        let x = Field::zeros(comm, shape, HaloBounds::periodic(1))?;
        let (mut y, mut z) = (x.zeros_like()?, x.zeros_like()?);
        let mut rng = fastrand::Rng::with_seed(1);
        for array in [&mut y, &mut z] {
            array.local_mut().mapv_inplace(|_| rng.f64() - 0.5);
        }
        Ok(Self { arrays: [x, y, z], times: Vec::new() })
    }

    /// Samples the two in turn. The views for `plain` are made off the clock.
    fn time<A, B>(
        &mut self,
        name: &'static str,
        ours: impl Fn(&mut Field<D>, &Field<D>, &Field<D>) -> Result<A>,
        plain: impl Fn(&mut ArrayViewMut<f64, D>, &ArrayView<f64, D>, &ArrayView<f64, D>) -> B,
    ) -> Result<()> {
        let [x, y, z] = &mut self.arrays;
        let calls = SAMPLE_CELLS.div_ceil(x.owned().len());
        let (mut least, began) = ([f64::INFINITY; 2], Instant::now());
        let mut samples = 0;
        while samples < 5 || began.elapsed() < BUDGET {
            x.copy_from(y)?;
            let ours = seconds_each(calls, || ours(black_box(x), black_box(y), black_box(z)))?;
            x.copy_from(y)?;
            let (mut x, y, z) = (x.owned_mut(), y.owned(), z.owned());
            let call = || Ok(plain(black_box(&mut x), black_box(&y), black_box(&z)));
            least = [least[0].min(ours), least[1].min(seconds_each(calls, call)?)];
            samples += 1;
        }
        self.times.push((name, least));
        Ok(())
    }

    fn time_writes(&mut self, value_at: impl Fn(D::Pattern) -> f64 + Sync) -> Result<()> {
        self.time("fill", infallible(|x| x.fill(1.5)), |x, _, _| x.fill(1.5))?;
        self.time("fill_with", infallible(|x| x.fill_with(&value_at)), |x, _, _| {
            x.indexed_iter_mut().for_each(|(index, x)| *x = value_at(index))
        })?;
        let f = |x: f64| 0.5 * x + 1.0;
        self.time("map_in_place", infallible(|x| x.map_in_place(f)), |x, _, _| x.mapv_inplace(f))?;
        self.time(
            "map_from",
            |x, y, _| x.map_from(y, f),
            |x, y, _| x.zip_mut_with(y, |x, &y| *x = f(y)),
        )?;
        self.time(
            "zip_with",
            |x, y, _| x.zip_with(y, |x, y| x + 0.5 * y),
            |x, y, _| x.scaled_add(0.5, y),
        )?;
        self.time(
            "zip_with_two",
            |x, y, z| x.zip_with_two(y, z, |x, y, z| x + y * z),
            |x, y, z| Zip::from(x).and(y).and(z).for_each(|x, y, z| *x += y * z),
        )?;
        self.time("copy_from", |x, y, _| x.copy_from(y), |x, y, _| x.assign(y))
    }

    fn time_reductions(
        &mut self,
        dot: impl Fn(&ArrayView<f64, D>, &ArrayView<f64, D>) -> f64,
    ) -> Result<()> {
        self.time(
            "all_reduce",
            |_, y, _| y.all_reduce(|a: f64, b: f64| a + b + a * b),
            |_, y, _| y.fold(0.0, |a, b| a + b + a * b),
        )?;
        self.time("sum", |_, y, _| y.sum(), |_, y, _| y.sum())?;
        self.time("exact_sum", |_, y, _| y.exact_sum(), |_, y, _| y.sum())?;
        self.time("dot", |_, y, z| y.dot(z), |_, y, z| dot(y, z))?;
        self.time("norm_l1", |_, y, _| y.norm_l1(), |_, y, _| y.fold(0.0, |a, y| a + y.abs()))?;
        self.time("norm_l2", |_, y, _| y.norm_l2(), |_, y, _| dot(y, y).sqrt())?;
        self.time(
            "norm_max",
            |_, y, _| y.norm_max(),
            |_, y, _| y.fold(0.0, |most, y| y.abs().max(most)),
        )?;
        self.time(
            "min_with_index",
            |_, y, _| y.min_with_index(),
            |_, y, _| y.indexed_iter().reduce(|a, b| if b.1 < a.1 { b } else { a }).map(|a| a.0),
        )?;
        self.time(
            "max_with_index",
            |_, y, _| y.max_with_index(),
            |_, y, _| y.indexed_iter().reduce(|a, b| if b.1 > a.1 { b } else { a }).map(|a| a.0),
        )
    }
}

fn infallible<D>(
    write: impl Fn(&mut Field<D>),
) -> impl Fn(&mut Field<D>, &Field<D>, &Field<D>) -> Result<()> {
    move |x, _, _| {
        write(x);
        Ok(())
    }
}

fn seconds_each<R>(calls: usize, mut call: impl FnMut() -> Result<R>) -> Result<f64> {
    let began = Instant::now();
    for _ in 0..calls {
        black_box(call()?);
    }
    Ok(began.elapsed().as_secs_f64() / calls as f64)
}

fn vector(comm: &Communicator, len: usize) -> Result<Vec<(&'static str, [f64; 2])>> {
    let mut contest = Contest::<Ix1>::new(comm, len)?;
    contest.time_writes(|i| f64::from(i as i32))?;
    contest.time_reductions(|y, z| y.dot(z))?;
    // Repeated scans overflow to infinity, which costs no more to add.
    contest.time(
        "inclusive_scan",
        |x, _, _| x.inclusive_scan(ops::Plus),
        |x, _, _| x.accumulate_axis_inplace(Axis(0), |before, x| *x += before),
    )?;
    contest.time(
        "exclusive_scan",
        |x, _, _| x.exclusive_scan(0.0, ops::Plus),
        |x, _, _| x.iter_mut().fold(0.0, |total, x| total + std::mem::replace(x, total)),
    )?;
    // Each call first restores the disorder.
    let sort_plainly = |sort: fn(&mut [f64])| {
        move |x: &mut ArrayViewMut<f64, Ix1>, y: &ArrayView<f64, Ix1>, _: &ArrayView<f64, Ix1>| {
            x.assign(y);
            sort(x.as_slice_mut().expect("a vector is contiguous"));
        }
    };
    contest.time(
        "sort",
        |x, y, _| x.copy_from(y).and_then(|()| x.sort()),
        sort_plainly(|cells| cells.sort_unstable_by(f64::total_cmp)),
    )?;
    contest.time(
        "sort_by",
        |x, y, _| x.copy_from(y).and_then(|()| x.sort_by(f64::total_cmp)),
        sort_plainly(|cells| cells.sort_by(f64::total_cmp)),
    )?;
    if len < SAMPLE_CELLS {
        contest.time("get", |_, y, _| y.get(7), |_, y, _| y[7])?;
        contest.time("set", |x, _, _| x.set(7, 1.0), |x, _, _| x[7] = 1.0)?;
    }
    Ok(contest.times)
}

fn grid(comm: &Communicator, side: usize) -> Result<Vec<(&'static str, [f64; 2])>> {
    let mut contest = Contest::<Ix2>::new(comm, [side, side])?;
    contest.time_writes(|(i, j)| f64::from((i + j) as i32))?;
    contest.time_reductions(|y, z| {
        Zip::from(y.rows()).and(z.rows()).fold(0.0, |a, y, z| a + y.dot(&z))
    })?;
    Ok(contest.times)
}

fn main() -> Result<()> {
    let mut settings = Settings::default();
    settings.pool_threads = Some(NonZeroUsize::MIN);
    settings.run(1, |comm| {
        let [small, large] = [SMALL_SIDE, LARGE_SIDE].map(|side| side * side);
        let columns = [
            vector(comm, small)?,
            vector(comm, large)?,
            grid(comm, SMALL_SIDE)?,
            grid(comm, LARGE_SIDE)?,
        ];
        println!("ndhalo's time over ndarray's (and ndhalo's in µs), on `f64` with a halo of 1.\n");
        println!("| Algorithm | {small} | {large} | {SMALL_SIDE}² | {LARGE_SIDE}² |");
        println!("|---|---:|---:|---:|---:|");
        for (row, (name, _)) in columns[0].iter().enumerate() {
            let show = |(_, [ours, plain]): &(_, [f64; 2])| {
                format!("{:.2} ({:.2})", ours / plain, ours * 1e6)
            };
            let cells =
                columns.each_ref().map(|times| times.get(row).map_or_else(String::new, show));
            println!("| `{name}` | {} |", cells.join(" | "));
        }
        Ok(())
    })?;
    Ok(())
}
