//! Packing, unpacking and plan set-up. One rank is its own peer, so no time goes to waiting and
//! the other cores are the pool's. After Criterion's report it prints a Markdown table.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use criterion::{BenchmarkId, Criterion, Throughput};
use itertools::Itertools;
use ndhalo::{Communicator, Group, HaloImpl, Positions, Settings, ops};
use parking_lot::Mutex;

/// Ghosts that fit the first cache, and that are far past where the pool takes over.
const GHOST_COUNTS: [usize; 2] = [256, 1 << 20];

const POOL_THREADS: [usize; 2] = [1, 2];

/// Owned entries are at most this far apart on average.
const SPREAD: usize = 4;

/// For each row of the table and each of its columns, the calls so far and their time.
type Totals = BTreeMap<String, BTreeMap<[usize; 2], (u64, Duration)>>;
static TOTALS: Mutex<Totals> = Mutex::new(BTreeMap::new());

enum Cells {
    Strided { start: usize, count: usize, stride: usize },
    Listed(Vec<usize>),
}

impl Group for Cells {
    fn peer(&self) -> usize {
        0
    }

    fn positions(&self, out: &mut Positions) {
        match self {
            Self::Strided { start, count, stride } => {
                out.push_box(*start, &[(*count, *stride as isize)]);
            }
            Self::Listed(indices) => out.push_indices(indices),
        }
    }
}

/// Owned entries in the first half of a buffer, and ghosts laid out alike in the second.
struct Case {
    kind: &'static str,
    ghosts: usize,
    ends: [Cells; 2],
}

impl Case {
    fn all() -> impl Iterator<Item = Self> {
        GHOST_COUNTS.into_iter().flat_map(|count| {
            let strided = |stride| move |start| Cells::Strided { start, count, stride };
            let scattered = |start| {
                let mut indices: Vec<usize> = (start..start + SPREAD * count).collect();
                fastrand::Rng::with_seed(0).shuffle(&mut indices);
                indices.truncate(count);
                Cells::Listed(indices)
            };
            let starts = [0, SPREAD * count];
            [
                ("span", starts.map(strided(1))),
                ("strided", starts.map(strided(SPREAD))),
                ("index", starts.map(scattered)),
            ]
            .map(|(kind, ends)| Self { kind, ghosts: count, ends })
        })
    }

    fn plan(&self, comm: &Communicator) -> HaloImpl<Cells> {
        let (owned, ghosts) = self.ends.split_at(1);
        HaloImpl::from_groups(comm, 2 * SPREAD * self.ghosts, owned, ghosts).unwrap()
    }
}

#[derive(Clone, Copy)]
enum Step {
    Pack,
    Unpack,
    Combine,
}

impl Step {
    /// Makes a whole split call, and gives the time of this step's half. It includes one reading
    /// of the clock.
    fn time(self, halo: &mut HaloImpl<Cells>, values: &mut [f64]) -> ndhalo::Result<Duration> {
        let start = Instant::now();
        match self {
            Self::Pack | Self::Unpack => halo.exchange_begin(values)?,
            Self::Combine => halo.reduce_begin(values)?,
        }
        let middle = Instant::now();
        match self {
            Self::Pack | Self::Unpack => halo.exchange_finalize(values)?,
            Self::Combine => halo.reduce_finalize(values, ops::Plus)?,
        }
        Ok(if matches!(self, Self::Pack) { middle - start } else { middle.elapsed() })
    }
}

fn bench_calls(criterion: &mut Criterion, comm: &Communicator, case: &Case) {
    let mut halo = case.plan(comm);
    let mut values = vec![1.0; halo.local_len()];
    let pool = format!("pool of {}", comm.info().pool_threads);
    for (name, step) in [("pack", Step::Pack), ("unpack", Step::Unpack), ("combine", Step::Combine)]
    {
        let mut group = criterion.benchmark_group(format!("{name}/{}", case.kind));
        group.throughput(Throughput::Bytes((case.ghosts * size_of::<f64>()) as u64));
        group.bench_function(BenchmarkId::new(case.ghosts.to_string(), &pool), |bencher| {
            bencher.iter_custom(|calls| {
                let time = (0..calls).map(|_| step.time(&mut halo, &mut values).unwrap()).sum();
                let mut totals = TOTALS.lock();
                let row = totals.entry(format!("{name}, {}", case.kind)).or_default();
                let total = row.entry([case.ghosts, comm.info().pool_threads]).or_default();
                *total = (total.0 + calls, total.1 + time);
                time
            });
        });
    }
}

fn bench_set_up(criterion: &mut Criterion, comm: &Communicator, case: &Case) {
    let mut group = criterion.benchmark_group("set-up");
    group.throughput(Throughput::Elements(case.ghosts as u64));
    group.bench_function(BenchmarkId::new(case.kind, case.ghosts), |bencher| {
        bencher.iter(|| case.plan(comm));
    });
}

/// Runs `bench` for every case, on a rank with a pool of `threads`.
fn run_cases(
    threads: usize,
    bench: fn(&mut Criterion, &Communicator, &Case),
) -> ndhalo::Result<()> {
    let mut settings = Settings::from_env()?;
    settings.pool_threads = NonZeroUsize::new(threads);
    let rank = |comm: &Communicator| {
        let mut criterion = Criterion::default()
            .warm_up_time(Duration::from_millis(500))
            .measurement_time(Duration::from_secs(2))
            .configure_from_args();
        Case::all().for_each(|case| bench(&mut criterion, comm, &case));
        Ok(())
    };
    settings.run(1, rank).map(drop)
}

fn print_table() {
    println!("| Step | 256 entries: pool of 1 | Pool of 2 | 2²⁰ entries: pool of 1 | Pool of 2 |");
    println!("|---|--:|--:|--:|--:|");
    for (step, row) in TOTALS.lock().iter() {
        let mean = |&(calls, time): &(u64, Duration)| format!("{:.1?}", time.div_f64(calls as f64));
        println!("| {step} | {} |", row.values().map(mean).join(" | "));
    }
}

fn main() -> ndhalo::Result<()> {
    POOL_THREADS.into_iter().try_for_each(|threads| run_cases(threads, bench_calls))?;
    run_cases(1, bench_set_up).map(|()| print_table())
}
