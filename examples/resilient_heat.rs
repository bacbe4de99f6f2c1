//! Heat in a periodic box, which survives the loss of a rank. The last line is a checksum of the
//! final field, which no failure and no rank count changes.
//!
//! `cargo run --release --example resilient_heat -- --steps 1000 --spares 1 --kill 2@700`

mod resilient;

use std::time::Instant;

use ndhalo::ndarray::Ix3;
use ndhalo::recovery::{Loop, State};
use ndhalo::{BoxBounds, Communicator, DistributedArray, HaloBounds, Result};

/// The time step over the square of the cell's width. The scheme is stable up to a sixth.
const RATE: f64 = 0.125;

type Field = DistributedArray<f64, Ix3>;

fn main() -> Result<()> {
    let resilient::Options { steps, shape, ranks, recovery } = resilient::options()?;
    let reports = recovery.run(ranks, |comm, time| simulate(comm, time, shape, steps))?;
    // Printed here, because a spare or a rollback repeats what `main` does.
    reports.iter().flatten().for_each(|report| println!("{report}"));
    Ok(())
}

fn simulate(
    comm: &Communicator,
    time: &mut Loop,
    shape: [usize; 3],
    steps: usize,
) -> Result<Option<String>> {
    let mut u = Field::zeros(comm, shape, BoxBounds::new(HaloBounds::periodic(1)).star())?;
    let mut next = u.zeros_like()?;
    u.fill_with(|(i, j, k)| ((i * i + 3 * j * k + 7 * k) % 101) as f64);
    if comm.rank() == 0 {
        println!("{steps} steps on {} ranks", comm.size());
    }

    let started = Instant::now();
    while time.next(steps, || State::new().field("u", &mut u))?.is_some() {
        u.exchange()?;
        diffuse(&u, &mut next);
        u.swap_cells(&mut next)?;
    }
    let (seconds, memory) = (started.elapsed().as_secs_f64(), time.memory_bytes() >> 20);

    let first = [0, 1, 2].map(|axis| u.owned_ranges()[axis].start);
    let index = |(i, j, k)| ((first[0] + i) * shape[1] + first[1] + j) * shape[2] + first[2] + k;
    let owned = u.owned();
    let checksum = resilient::checksum(comm, owned.indexed_iter().map(|(at, &u)| (index(at), u)))?;
    let report = format!("{seconds:.3} s, {memory} MiB for recovery\nchecksum {checksum:016x}");
    Ok((comm.rank() == 0).then_some(report))
}

fn diffuse(u: &Field, next: &mut Field) {
    let (planes, rows, row) = u.local().dim();
    let (u, plane) = (u.local().to_slice().expect("it is contiguous"), rows * row);
    let next = next.local_mut().into_slice().expect("it is contiguous");
    for start in (1..planes - 1).flat_map(|i| (1..rows - 1).map(move |j| i * plane + j * row + 1)) {
        // Slices of one length let the compiler drop the checks, and use vectors.
        let (len, at) = (row - 2, |start: usize| &u[start..][..row - 2]);
        let (cell, next) = (at(start), &mut next[start..][..len]);
        let (a, b, c, d) = (at(start - 1), at(start + 1), at(start - row), at(start + row));
        let (e, f) = (at(start - plane), at(start + plane));
        for k in 0..len {
            let around = a[k] + b[k] + c[k] + d[k] + e[k] + f[k];
            next[k] = cell[k] + RATE * (around - 6.0 * cell[k]);
        }
    }
}
