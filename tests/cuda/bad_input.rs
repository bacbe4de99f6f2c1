//! What is refused says why, changes nothing, and leaves the plan usable.

use ndhalo::ErrorKind::{CallOrder, InvalidArgument, Mismatch, System};
use ndhalo::cuda::{Arithmetic, DeviceArray, DeviceBuffer, DeviceView, Gpu};
use ndhalo::num_complex::Complex64;
use ndhalo::ops::{self, OpKind};
use ndhalo::{Boundary, BoxBounds, BoxHalo, DistributedArray, HaloBounds, Side, SpanHalo, Walls};

use crate::common::assert_error;
use crate::common::launch::Launch;
use crate::lifetimes::{check_ring, ring};
use crate::on_gpu_counts;

#[test]
fn bad_arrays_ops_and_orders_are_refused() {
    on_gpu_counts(&[2], |comm, gpu| {
        let (mut halo, mut cells) = ring(comm, gpu, 1)?;
        let (len, before) = ([cells.len()], cells.to_host()?);
        let refused =
            |outcome, phrases: &[&str]| assert_error::<()>(outcome, InvalidArgument, phrases);
        let rank = &format!("rank {}", comm.rank());

        refused(
            halo.exchange(&mut DeviceBuffer::<u8>::zeroed(gpu, 5)?),
            &[rank, "[5]", "60000 entries"],
        );
        refused(halo.exchange(&mut [][..]), &["0 arrays"]);
        refused(halo.exchange(&mut DeviceBuffer::<()>::zeroed(gpu, len[0])?), &["0 bytes"]);
        refused(halo.exchange(cells.view().with_walls(&Walls::<usize>::new())), &["no box halo"]);
        refused(halo.reduce(&mut cells, OpKind::Custom), &[rank, "`op`", "built-in"]);
        refused(
            halo.reduce(&mut DeviceBuffer::<[u8; 3]>::zeroed(gpu, len[0])?, ops::Plus),
            &["[u8; 3]", "arithmetic"],
        );
        refused(
            halo.reduce(&mut DeviceBuffer::<Complex64>::zeroed(gpu, len[0])?, ops::Max),
            &["no order"],
        );
        refused(cells.shaped(&[7, 7]).map(drop), &["`shape`", "60000 values"]);
        refused(cells.view().computing_as(Arithmetic::Half).map(drop), &["2 bytes", "have 8"]);
        refused(cells.copy_from_host(&[1]), &["length 1"]);
        // SAFETY: each is either refused, or within the buffer.
        unsafe {
            let on_host = before.as_ptr().addr() as u64;
            refused(
                DeviceView::from_raw::<usize>(gpu, on_host, &len, None).map(drop),
                &["host memory"],
            );
            refused(
                DeviceView::from_raw::<u32>(gpu, cells.address() + 2, &len, None).map(drop),
                &["multiple of 4"],
            );
            refused(
                DeviceView::from_raw::<u32>(gpu, cells.address(), &len, Some(&[])).map(drop),
                &["`strides`"],
            );
            refused(
                halo.exchange(DeviceView::from_raw::<u32>(gpu, cells.address(), &len, Some(&[2]))?),
                &["contiguous"],
            );
        }
        assert_error(halo.exchange_finalize(&mut cells), CallOrder, &["`exchange_begin` first"]);

        halo.exchange_begin(&mut cells)?;
        assert_error(halo.exchange(&mut cells), CallOrder, &["still in flight"]);
        assert_error(halo.reduce_finalize(&mut cells, ops::Plus), CallOrder, &["cannot finish"]);
        refused(
            halo.exchange_finalize(&mut DeviceBuffer::<Complex64>::zeroed(gpu, len[0])?),
            &["pass the same"],
        );
        assert!(cells.to_host()? == before);
        halo.exchange_finalize(&mut cells).and_then(|()| check_ring(comm, &cells, 1))
    });
}

#[test]
fn bad_boxes_and_set_ups_are_refused() {
    on_gpu_counts(&[2], |comm, gpu| {
        let plan = |boundary| {
            BoxHalo::new(comm, &[4], BoxBounds::new(HaloBounds::open(1)).boundaries(boundary))
        };
        let [edge, flipped] = [plan(Boundary::Edge)?, plan(Boundary::AntiSymmetric)?];
        assert_error(
            [&edge, &flipped][comm.rank()].to_device(gpu),
            Mismatch,
            &["the plan that they take to the GPU"],
        );
        let [mut edge, mut flipped] = [edge.to_device(gpu)?, flipped.to_device(gpu)?];
        let refused =
            |outcome, phrases: &[&str]| assert_error::<()>(outcome, InvalidArgument, phrases);
        let (mut narrow, mut wide) =
            (DeviceBuffer::from_host(gpu, &[1u8, 2, 3, 4])?, DeviceBuffer::<i128>::zeroed(gpu, 4)?);
        refused(edge.exchange(narrow.shaped(&[2, 2])?), &["local shape [4]"]);
        refused(flipped.exchange(&mut narrow), &["u8 has no sign"]);
        refused(flipped.exchange(&mut wide), &["i128", "arithmetic"]);
        refused(
            edge.exchange(narrow.view().with_walls(&Walls::<f64>::new())),
            &["another element type"],
        );
        refused(
            edge.exchange(narrow.view().with_walls(Walls::new().set(1, Side::Prev, 1u8))),
            &["axis 1"],
        );
        let mut offsets = Walls::new();
        offsets.set(0, Side::Prev, 1i128).set(0, Side::Next, 1);
        refused(edge.exchange(wide.view().with_walls(&offsets)), &["offset", "arithmetic"]);
        assert_eq!(narrow.to_host()?, [1, 2, 3, 4]);

        let mut small = DeviceArray::<f64, _>::zeros(comm, gpu, [4], HaloBounds::open(1))?;
        refused(
            small.copy_from_host(&DistributedArray::zeros(comm, [4], HaloBounds::open(2))?),
            &["`other`"],
        );
        refused(Gpu::new(999).map(drop), &["no GPU 999"]);
        let huge = SpanHalo::new(comm, 1 << 33, HaloBounds::periodic(1 << 31))?;
        refused(huge.to_device(gpu).map(drop), &["at most 2147483647"]);
        Ok(())
    });
}

#[test]
fn running_out_of_memory_is_an_error_on_every_rank() {
    on_gpu_counts(&[2], |comm, gpu| {
        let (mut halo, mut cells) = ring(comm, gpu, 1)?;
        for len in [1 << 40, usize::MAX] {
            assert_error(DeviceBuffer::<f64>::zeroed(gpu, len), System, &["out of memory"]);
        }
        let on_one_rank = ndhalo::Decomposition::on_rank(comm, &[1 << 40], 1)?;
        let array =
            DeviceArray::<f64, ndhalo::ndarray::Ix1>::over(&on_one_rank, gpu, HaloBounds::open(1));
        assert_error(array, System, &["rank 1", "out of memory"]);
        halo.exchange(&mut cells).and_then(|()| check_ring(comm, &cells, 1))
    });
}

#[test]
fn without_a_gpu_every_rank_is_told() {
    Launch::alone().env("CUDA_VISIBLE_DEVICES", "").env("EMULATED_GPUS", "0").succeeds(|| {
        let errors = ndhalo::run(2, |comm| Ok(Gpu::of(comm))).unwrap();
        errors.into_iter().for_each(|error| assert_error(error, System, &["finds no GPU"]));
    });
}
