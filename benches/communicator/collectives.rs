//! Collectives. The bytes are those of each part. MPI is told all counts, which ndhalo finds out.

use std::hint::black_box;

use ndhalo::ops::{Max, Plus};
use ndhalo::{Communicator, Result};

use crate::plain::{Plain, mpi};
use crate::{Case, LENS, Step};

const NEVER_CARRIED: usize = usize::MAX;
const SUMS: usize = 8;

/// A collective on `parts` times `len` values of each rank's, of which a vote would have to carry
/// `carried` times `len`.
macro_rules! case {
    ($name:literal, $parts:literal, $carried:expr, |$p:ident, $request:ident| $theirs:expr, |$comm:ident, $values:ident| $ours:expr) => {
        Case {
            name: $name,
            lens: &LENS,
            calls: 1,
            theirs: |len| {
                Plain::new(len).collective(len.saturating_mul($carried), |$p, $request| $theirs)
            },
            ours: |comm, len| on_values(comm, $parts * len, |$comm, $values| $ours),
        }
    };
}

pub const CASES: &[Case] = &[
    Case {
        name: "barrier",
        lens: &[0],
        calls: 1,
        theirs: |_| Plain::new(0).collective(0, |_, _| {}),
        ours: |comm, _| Ok(Box::new(|| comm.barrier())),
    },
    case!(
        "broadcast",
        1,
        1,
        |p, request| mpi!(MPI_Ibcast(p.from, p.n, p.kind, 0, p.world, request)),
        |comm, values| comm.broadcast(values, 0)
    ),
    case!(
        "all_reduce, sum",
        1,
        1,
        |p, request| mpi!(MPI_Iallreduce(
            p.in_place(),
            p.into,
            p.n,
            p.kind,
            p.sum,
            p.world,
            request
        )),
        |comm, values| comm.all_reduce_in_place(values, Plus)
    ),
    case!(
        "all_reduce, max",
        1,
        1,
        |p, request| mpi!(MPI_Iallreduce(
            p.in_place(),
            p.into,
            p.n,
            p.kind,
            ndhalo::mpi::ffi::RSMPI_MAX,
            p.world,
            request
        )),
        |comm, values| comm.all_reduce_in_place(values, Max)
    ),
    Case {
        name: "all_reduce, persistent",
        lens: &LENS,
        calls: 1,
        theirs: |len| {
            Plain::new(len).collective(len, |p, request| {
                mpi!(MPI_Iallreduce(p.in_place(), p.into, p.n, p.kind, p.sum, p.world, request));
            })
        },
        ours: |comm, len| {
            let mut sum = comm.prepare().all_reduce(vec![1.0; len], Plus)?;
            Ok(Box::new(move || sum.start().and_then(|()| sum.wait().map(drop))))
        },
    },
    case!(
        "reduce",
        1,
        1,
        |p, request| mpi!(MPI_Ireduce(
            if p.rank == 0 { p.in_place() } else { p.from },
            p.into,
            p.n,
            p.kind,
            p.sum,
            0,
            p.world,
            request
        )),
        |comm, values| comm.reduce_in_place(values, Plus, 0)
    ),
    case!(
        "scan",
        1,
        2,
        |p, request| mpi!(MPI_Iscan(p.in_place(), p.into, p.n, p.kind, p.sum, p.world, request)),
        |comm, values| comm.scan_in_place(values, Plus)
    ),
    case!(
        "exclusive_scan",
        1,
        2,
        |p, request| mpi!(MPI_Iexscan(p.in_place(), p.into, p.n, p.kind, p.sum, p.world, request)),
        |comm, values| comm.exclusive_scan_in_place(values, Plus)
    ),
    case!(
        "reduce_scatter",
        2,
        2,
        |p, request| mpi!(MPI_Ireduce_scatter_block(
            p.from, p.into, p.n, p.kind, p.sum, p.world, request
        )),
        |comm, values| comm.reduce_scatter(values, Plus)
    ),
    case!(
        "gather",
        1,
        2,
        |p, request| mpi!(MPI_Igather(
            p.from, p.n, p.kind, p.into, p.n, p.kind, 0, p.world, request
        )),
        |comm, values| comm.gather(values, 0)
    ),
    case!(
        "all_gather",
        1,
        2,
        |p, request| mpi!(MPI_Iallgather(
            p.from, p.n, p.kind, p.into, p.n, p.kind, p.world, request
        )),
        |comm, values| comm.all_gather(values)
    ),
    case!(
        "scatter",
        2,
        NEVER_CARRIED,
        |p, request| mpi!(MPI_Iscatter(
            p.from, p.n, p.kind, p.into, p.n, p.kind, 0, p.world, request
        )),
        |comm, values| comm.scatter(values, 0)
    ),
    case!(
        "all_to_all",
        2,
        4,
        |p, request| mpi!(MPI_Ialltoall(
            p.from, p.n, p.kind, p.into, p.n, p.kind, p.world, request
        )),
        |comm, values| comm.all_to_all(values)
    ),
    case!(
        "gather_varying",
        1,
        NEVER_CARRIED,
        |p, request| mpi!(MPI_Igatherv(
            p.from,
            p.n,
            p.kind,
            p.into,
            p.counts.as_ptr(),
            p.offsets.as_ptr(),
            p.kind,
            0,
            p.world,
            request
        )),
        |comm, values| comm.gather_varying(values, 0)
    ),
    case!(
        "all_gather_varying",
        1,
        NEVER_CARRIED,
        |p, request| mpi!(MPI_Iallgatherv(
            p.from,
            p.n,
            p.kind,
            p.into,
            p.counts.as_ptr(),
            p.offsets.as_ptr(),
            p.kind,
            p.world,
            request
        )),
        |comm, values| comm.all_gather_varying(values)
    ),
    case!(
        "scatter_varying",
        2,
        NEVER_CARRIED,
        |p, request| mpi!(MPI_Iscatterv(
            p.from,
            p.counts.as_ptr(),
            p.offsets.as_ptr(),
            p.kind,
            p.into,
            p.n,
            p.kind,
            0,
            p.world,
            request
        )),
        |comm, values| comm.scatter_varying(values, &[values.len() / 2; 2], 0)
    ),
    case!(
        "all_to_all_varying",
        2,
        NEVER_CARRIED,
        |p, request| {
            let (counts, offsets) = (p.counts.as_ptr(), p.offsets.as_ptr());
            mpi!(MPI_Ialltoallv(
                p.from, counts, offsets, p.kind, p.into, counts, offsets, p.kind, p.world, request
            ));
        },
        |comm, values| comm.all_to_all_varying(values, &[values.len() / 2; 2])
    ),
];

pub const BESIDE_BLOCKING: &[Case] = &[
    Case {
        name: "One sum",
        lens: &[1],
        calls: 1,
        theirs: |len| Plain::new(len).step(blocking_sum),
        ours: |comm, _| Ok(Box::new(|| comm.all_reduce(black_box(1.0), Plus).map(drop))),
    },
    Case {
        name: "Eight sums, in a batch",
        lens: &[SUMS],
        calls: 1,
        theirs: |_| Plain::new(1).step(|p| (0..SUMS).for_each(|_| blocking_sum(p))),
        ours: |comm, len| {
            on_values(comm, len, |comm, sums| {
                sums.iter_mut().fold(comm.batch(), |batch, sum| batch.sum(sum)).execute()
            })
        },
    },
];

fn blocking_sum(p: &mut Plain) {
    mpi!(MPI_Allreduce(p.from, p.into, p.n, p.kind, p.sum, p.world));
}

fn on_values<'a, R>(
    comm: &'a Communicator,
    len: usize,
    call: impl Fn(&Communicator, &mut [f64]) -> Result<R> + 'a,
) -> Result<Step<'a>> {
    let mut values = vec![1.0; len];
    Ok(Box::new(move || call(comm, &mut values).map(|result| drop(black_box(result)))))
}
