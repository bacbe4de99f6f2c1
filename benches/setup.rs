//! Set-up from global ids beside a sort of the same ids, on two ranks. Prints a Markdown table.

use std::hint::black_box;
use std::time::Instant;

use fastrand::Rng;
use itertools::iproduct;
use ndhalo::{Communicator, Error, Result, UnstructuredHalo, ops};

const HEADING: &str = "\
    | Ids | Owned a rank | Sort (ms) | Set-up (ms) | Ratio | Peak bytes an id |\n\
    |---|--:|--:|--:|--:|--:|\n";
const RANKS: usize = 2;
/// The ids that a rank owns, and the runs to take the median of.
const SIZES: [(u64, usize); 4] = [(10_000, 101), (100_000, 31), (1_000_000, 7), (10_000_000, 3)];
const OWNED_IDS_A_GHOST: usize = 10;
const CLUSTER: u64 = 1024;
const STRIDE: u64 = 1 << 20;

/// Gives each entry of the whole set its id.
type Numbering = fn(u64) -> u64;

const NUMBERINGS: [(&str, Numbering); 3] = [
    ("random", scramble),
    ("clustered", |entry| scramble(entry / CLUSTER) / CLUSTER * CLUSTER + entry % CLUSTER),
    ("strided", |entry| entry * STRIDE),
];

fn scramble(number: u64) -> u64 {
    Rng::with_seed(number).u64(..)
}

fn main() -> Result<()> {
    // Only `cargo bench` passes this flag; under `cargo test` the smallest size is enough.
    let is_timed = std::env::args().any(|argument| argument == "--bench");
    let sizes = if is_timed { &SIZES[..] } else { &SIZES[..1] };
    let mut heading = Some(HEADING);
    for ((name, numbering), &(owned_len, runs)) in iproduct!(NUMBERINGS, sizes) {
        // Each row has a job of its own, so that it inherits no buffers.
        let rows = ndhalo::run(RANKS, |comm| {
            let cells = measure(comm, numbering, owned_len, runs)?;
            Ok((comm.rank() == 0).then_some(cells))
        })?;
        if let Some(cells) = &rows[0] {
            println!("{}| {name} | {owned_len} | {cells} |", heading.take().unwrap_or_default());
        }
    }
    Ok(())
}

/// The table's cells from the sort's time onwards.
fn measure(
    comm: &Communicator,
    numbering: Numbering,
    owned_len: u64,
    runs: usize,
) -> Result<String> {
    let mut random = Rng::with_seed(comm.rank() as u64);
    let mut shuffled_ids_of = |rank: usize| {
        let first = rank as u64 * owned_len;
        let mut ids: Vec<_> = (first..first + owned_len).map(numbering).collect();
        random.shuffle(&mut ids);
        ids
    };
    let mut ids = shuffled_ids_of(comm.rank());
    ids.extend(&shuffled_ids_of((comm.rank() + 1) % comm.size())[..ids.len() / OWNED_IDS_A_GHOST]);
    let (owned, ghosts) = ids.split_at(owned_len as usize);
    let ids_in_process = ids.len() * if ndhalo::launched_by_mpi() { 1 } else { comm.size() };

    let set_up = || UnstructuredHalo::from_global_ids(comm, owned, ghosts);
    let bytes = peak_bytes(comm, || set_up().map(drop))?;
    let bytes = bytes.map_or("unknown".into(), |all| format!("{:.0}", all / ids_in_process as f64));

    let mut scratch = ids.clone();
    let (mut sorts, mut setups) = (Vec::new(), Vec::new());
    for _ in 0..runs {
        timed(comm, &mut sorts, || black_box(&mut scratch).sort_unstable())?;
        let mut halo = timed(comm, &mut setups, set_up)??;

        // The check also leaves the ids shuffled for the next sort.
        scratch[..owned.len()].copy_from_slice(owned);
        halo.exchange(&mut scratch)?;
        comm.agree((scratch == ids).then_some(()).ok_or(Error::other("the ghosts are wrong")))?;
    }
    let median = |mut times: Vec<f64>| *times.select_nth_unstable_by(runs / 2, f64::total_cmp).1;
    let (sort, setup) = (median(sorts), median(setups));
    Ok(format!("{sort:.2} | {setup:.2} | {:.1} | {bytes}", setup / sort))
}

/// Runs `work` on all ranks at once, and adds the slowest one's milliseconds to `times`.
fn timed<T>(comm: &Communicator, times: &mut Vec<f64>, work: impl FnOnce() -> T) -> Result<T> {
    comm.barrier()?;
    let start = Instant::now();
    let outcome = work();
    times.push(comm.all_reduce(start.elapsed().as_secs_f64() * 1e3, ops::Max)?);
    Ok(outcome)
}

/// By how many bytes `work` raises the process's resident memory at most, where Linux tells. A
/// counting allocator would miss the library's large buffers, which it maps itself.
fn peak_bytes(comm: &Communicator, work: impl FnOnce() -> Result<()>) -> Result<Option<f64>> {
    let high_water_mark = || {
        let status = std::fs::read_to_string("/proc/self/status").ok()?;
        let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
        Some(1024.0 * kibibytes.split_whitespace().next()?.parse::<f64>().ok()?)
    };
    comm.barrier()?;
    // Freed memory that is still resident would be reused unseen.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it releases only what is free.
    let _ = unsafe { libc::malloc_trim(0) };
    comm.barrier()?;
    let restarted = std::fs::write("/proc/self/clear_refs", "5").ok();
    let before = restarted.and_then(|()| high_water_mark());
    comm.barrier()?;
    work()?;
    comm.barrier()?;
    Ok(before.zip(high_water_mark()).map(|(before, peak)| peak - before))
}
