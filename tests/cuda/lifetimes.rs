//! The engine's rules hold for plans on a GPU: any order, dropping, leaving and mismatches.

use ndhalo::cuda::{DeviceBuffer, DeviceHalo, Gpu};
use ndhalo::{Communicator, ErrorKind, HaloBounds, Result, SpanHalo, ops};

use crate::common::variant::ROUTES;
use crate::common::{assert_error, for_each_job};
use crate::on_gpu_counts;

/// More than MPI sends before the receiver asks.
const WIDTH: usize = 20_000;

/// A ring, and cells that hold this rank's number plus `offset`.
pub fn ring(
    comm: &Communicator,
    gpu: &Gpu,
    offset: usize,
) -> Result<(DeviceHalo, DeviceBuffer<usize>)> {
    let halo =
        SpanHalo::new(comm, WIDTH * comm.size(), HaloBounds::periodic(WIDTH))?.to_device(gpu)?;
    Ok((halo, DeviceBuffer::from_host(gpu, &vec![comm.rank() + offset; 3 * WIDTH])?))
}

pub fn check_ring(comm: &Communicator, cells: &DeviceBuffer<usize>, offset: usize) -> Result<()> {
    let expected = [comm.size() - 1, 0, 1]
        .map(|step| vec![(comm.rank() + step) % comm.size() + offset; WIDTH]);
    cells.to_host().map(|cells| assert!(cells == expected.concat()))
}

#[test]
fn plans_end_in_any_order_and_outlive_a_neighbours_drop() {
    on_gpu_counts(&[2, 4], |comm, gpu| {
        let mut rings = [ring(comm, gpu, 0)?, ring(comm, gpu, 10)?, ring(comm, gpu, 20)?];
        for _ in 0..3 {
            rings.iter_mut().try_for_each(|(halo, cells)| halo.exchange_begin(cells))?;
            for turn in 0..3 {
                let number = (turn + comm.rank()) % 3;
                let (halo, cells) = &mut rings[number];
                halo.exchange_finalize(&mut *cells)
                    .and_then(|()| check_ring(comm, cells, 10 * number))?;
            }
        }

        // Rank 0 drops a plan in flight, and one that it has finished, before the others finalize.
        let mut rings = vec![ring(comm, gpu, 30)?, ring(comm, gpu, 30)?];
        rings.iter_mut().try_for_each(|(halo, cells)| halo.exchange_begin(cells))?;
        if comm.rank() == 0 {
            let (halo, cells) = &mut rings[0];
            halo.exchange_finalize(cells)?;
            rings.clear();
        }
        // This would take their memory, if it were free.
        let _later = ring(comm, gpu, 40)?;
        rings.iter_mut().try_for_each(|(halo, cells)| {
            halo.exchange_finalize(&mut *cells).and_then(|()| check_ring(comm, cells, 30))
        })
    });
}

#[test]
fn ranks_that_disagree_or_leave_get_an_error_and_keep_their_values() {
    type Deviation = fn(&mut DeviceHalo, &Gpu) -> Result<()>;
    fn zeros<T: bytemuck::Pod>(gpu: &Gpu) -> DeviceBuffer<T> {
        DeviceBuffer::zeroed(gpu, 3 * WIDTH).unwrap()
    }
    let cases: [(Deviation, ErrorKind, &[&str]); 4] = [
        (
            |halo, gpu| halo.reduce(&mut zeros::<u16>(gpu), ops::Plus),
            ErrorKind::Mismatch,
            &["u16", "usize"],
        ),
        (
            |halo, gpu| halo.reduce(&mut zeros::<usize>(gpu), ops::Max),
            ErrorKind::Mismatch,
            &["Max", "Plus"],
        ),
        (
            |halo, gpu| halo.exchange(&mut zeros::<usize>(gpu)),
            ErrorKind::Mismatch,
            &["`exchange`", "`reduce`"],
        ),
        (|_, _| Ok(()), ErrorKind::RankLeft, &["rank 1", "rank 0 still waits"]),
    ];
    for_each_job(2, ROUTES, |job| {
        for (deviate, kind, phrases) in cases {
            let outcome = job.run(|comm| {
                let gpu = &Gpu::of(comm)?;
                let (mut halo, mut cells) = ring(comm, gpu, 1)?;
                if comm.rank() == 1 {
                    return deviate(&mut halo, gpu);
                }
                let outcome = halo.reduce(&mut cells, ops::Plus);
                assert!(cells.to_host()?.iter().all(|&cell| cell == 1));
                outcome
            });
            assert_error(outcome, kind, phrases);
        }
    });
}
