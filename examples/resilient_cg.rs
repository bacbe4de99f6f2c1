//! Conjugate gradients on the graph of a box's seven-point Laplacian, which survives the loss of a
//! rank. It stops early once it has converged. The last line is a checksum of the solution, which
//! no failure changes.
//!
//! `cargo run --release --example resilient_cg -- --spares 1 --every 20 --kill 0@50`

mod resilient;

use itertools::izip;
use ndhalo::recovery::{Loop, State};
use ndhalo::{Communicator, Graph, MeshField, Result, ops};

/// The residual's norm at which to stop, relative to the right-hand side's.
const TOLERANCE: f64 = 1e-12;

fn main() -> Result<()> {
    let resilient::Options { steps, shape, ranks, recovery } = resilient::options()?;
    let reports = recovery.run(ranks, |comm, time| solve(comm, time, shape, steps))?;
    reports.iter().flatten().for_each(|report| println!("{report}"));
    Ok(())
}

fn solve(
    comm: &Communicator,
    time: &mut Loop,
    [planes, rows, row]: [usize; 3],
    steps: usize,
) -> Result<Option<String>> {
    let points = comm.share_of(planes * rows * row);
    let neighbours = points.clone().map(|point| {
        [(1, row), (row, rows), (row * rows, planes)].into_iter().flat_map(move |(stride, len)| {
            let place = point / stride % len;
            let below = (place > 0).then(|| point - stride);
            below.into_iter().chain((place + 1 < len).then_some(point + stride)).map(|it| it as u64)
        })
    });
    let ids: Vec<_> = points.map(|point| point as u64).collect();
    let graph = Graph::new(comm, &ids, &neighbours.collect(), 1)?;
    let map = graph.vertices();
    let zeros = || MeshField::<f64>::zeros(map, 1);
    let (mut x, mut residual, mut direction) = (zeros()?, zeros()?, zeros()?);
    let dot = |a: &[f64], b: &[f64]| {
        comm.all_reduce(izip!(a, b).map(|(a, b)| a * b).sum::<f64>(), ops::Plus)
    };
    izip!(residual.owned_mut(), map.ids()).for_each(|(b, id)| *b = (1 + id % 7) as f64);
    direction.owned_mut().copy_from_slice(residual.owned());
    let first = dot(residual.owned(), residual.owned())?;
    let (mut square, mut product) = (first, vec![0.0; map.owned_len()]);
    if comm.rank() == 0 {
        println!("{steps} steps on {} ranks", comm.size());
    }

    while let Some(_step) = time.next(steps, || {
        let fields = State::new().field("x", &mut x).field("residual", &mut residual);
        fields.field("direction", &mut direction).equal("square", &mut square)
    })? {
        if square <= first * TOLERANCE.powi(2) {
            break;
        }
        direction.exchange()?;
        let p = direction.local();
        for (q, own, neighbours) in izip!(&mut product, p, graph.neighbours().iter()) {
            *q = 6.0 * own - neighbours.iter().map(|&at| p[at]).sum::<f64>();
        }
        let length = square / dot(direction.owned(), &product)?;
        for (x, r, p, q) in izip!(x.owned_mut(), residual.owned_mut(), p, &product) {
            (*x, *r) = (*x + length * p, *r - length * q);
        }
        let last = std::mem::replace(&mut square, dot(residual.owned(), residual.owned())?);
        for (p, r) in izip!(direction.owned_mut(), residual.owned()) {
            *p = r + square / last * *p;
        }
    }

    let values = izip!(map.ids(), x.owned()).map(|(&id, &x)| (id as usize, x));
    let (checksum, residual) = (resilient::checksum(comm, values)?, (square / first).sqrt());
    Ok((comm.rank() == 0).then(|| format!("residual {residual:.1e}\nchecksum {checksum:016x}")))
}
