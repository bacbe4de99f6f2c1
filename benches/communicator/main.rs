//! Each call of the communicator beside the MPI call beneath it, on two ranks. Prints Markdown.
//! `scripts/headline-communicator` builds and launches it.
//!
//! An argument keeps only the calls whose names contain it.

mod collectives;
mod messages;
mod plain;
mod report;

use std::alloc::{GlobalAlloc, Layout, System};
use std::time::Instant;

use ndhalo::mpi::traits::AsRaw;
use ndhalo::mpi::{self, Threading};
use ndhalo::{Communicator, Error, Result, Settings, ops};

use crate::report::Row;

const ROUNDS: usize = 21;
const ROUND_SECONDS: f64 = 1e-3;

/// In values of eight bytes.
const LENS: [usize; 5] = [1, 100, 1_000, 10_000, 150_000];

/// One call, or one round trip.
type Step<'a> = Box<dyn FnMut() -> Result<()> + 'a>;

struct Case {
    name: &'static str,
    lens: &'static [usize],
    /// How many calls follow each other in a step.
    calls: usize,
    theirs: fn(usize) -> Step<'static>,
    ours: fn(&Communicator, usize) -> Result<Step<'_>>,
}

/// Puts large buffers at the start of a page. On Zen 3 a copy is three times slower between addresses
/// that differ by a few bytes in their pages, which would fall on either side by chance.
struct PageAligned;

#[global_allocator]
static ALLOCATOR: PageAligned = PageAligned;

fn page_aligned(layout: Layout) -> Layout {
    if layout.size() < 4096 { layout } else { layout.align_to(4096).unwrap_or(layout) }
}

// SAFETY: it only raises alignments, alike in both calls.
unsafe impl GlobalAlloc for PageAligned {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the contract is the same.
        unsafe { System.alloc(page_aligned(layout)) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: the contract is the same.
        unsafe { System.dealloc(start, page_aligned(layout)) }
    }
}

fn main() -> Result<()> {
    let (universe, _) =
        mpi::initialize_with_threading(Threading::Serialized).expect("MPI starts once");
    let job = |shared_memory| {
        let mut settings = Settings::from_env()?;
        settings.shared_memory = shared_memory;
        // SAFETY: the world is live.
        unsafe { Communicator::from_raw_mpi(universe.world().as_raw(), settings) }
    };
    let (by_mpi, comm) = (job(false)?, job(true)?);
    if comm.size() != 2 {
        return Err(Error::other("run this under `mpirun -n 2`"));
    }
    let filter = std::env::args().skip(1).find(|argument| !argument.starts_with('-'));
    let is_wanted = |case: &&Case| filter.as_ref().is_none_or(|filter| case.name.contains(filter));
    let measure = |case: &'static Case| {
        let at_len = |&len: &usize| {
            let steps = [(case.theirs)(len), (case.ours)(&comm, len)?, (case.ours)(&by_mpi, len)?];
            Ok(race(&comm, steps)?.map(|time| time * 1e6 / case.calls as f64))
        };
        Ok(Row { name: case.name, times: case.lens.iter().map(at_len).collect::<Result<_>>()? })
    };
    let calls = messages::CASES.iter().chain(collectives::CASES).filter(is_wanted);
    let calls = calls.map(measure).collect::<Result<Vec<_>>>()?;
    let sums = collectives::BESIDE_BLOCKING.iter().filter(is_wanted);
    let sums = sums.map(measure).collect::<Result<Vec<_>>>()?;
    if comm.rank() == 0 {
        report::calls("By default", &calls, 1);
        if comm.info().node_ranks > 1 {
            report::calls("Without shared memory", &calls, 2);
        }
        report::sums(&sums);
    }
    Ok(())
}

/// The steps take turns. Gives each one's median seconds, on the slower rank.
fn race<const N: usize>(comm: &Communicator, mut steps: [Step<'_>; N]) -> Result<[f64; N]> {
    let time = |step: &mut Step<'_>, repeats: usize| {
        step()?;
        comm.barrier()?;
        let start = Instant::now();
        (0..repeats).try_for_each(|_| step())?;
        comm.all_reduce(start.elapsed().as_secs_f64() / repeats as f64, ops::Max)
    };
    let repeats = ((ROUND_SECONDS / time(&mut steps[0], 8)?) as usize).max(4);
    let mut times = [[0.0; ROUNDS]; N];
    for round in 0..ROUNDS {
        for (step, times) in steps.iter_mut().zip(&mut times) {
            times[round] = time(step, repeats)?;
        }
    }
    Ok(times.map(|mut times| *times.select_nth_unstable_by(ROUNDS / 2, f64::total_cmp).1))
}

/// Rank 0 sends and then receives; rank 1 the other way round.
fn ping_pong<'a>(rank: usize, mut half: impl FnMut(bool) -> Result<()> + 'a) -> Step<'a> {
    Box::new(move || half(rank == 0).and_then(|()| half(rank != 0)))
}
