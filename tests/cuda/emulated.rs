//! What only the emulator can count or arrange. They fail on hardware, where the script omits them.

use std::ffi::CStr;

use ndhalo::cuda::{DeviceArray, DeviceBuffer, DeviceView, Gpu};
use ndhalo::{Boundary, BoxBounds, ErrorKind, HaloBounds, Route, Side, ops};

use crate::common::launch::Launch;
use crate::common::variant::ROUTES;
use crate::common::{assert_error, on_rank_counts};
use crate::lifetimes::{check_ring, ring};
use crate::{on_gpu_counts, on_gpus};

fn ask(name: &CStr, argument: usize) -> usize {
    // SAFETY: the emulator's own functions all take and return a size.
    let function: Option<extern "C" fn(usize) -> usize> =
        unsafe { std::mem::transmute(libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr())) };
    function.expect("the emulator is preloaded")(argument)
}

#[test]
fn a_call_is_one_launch_to_pack_and_one_to_unpack_and_uploads_no_table_twice() {
    on_gpus(|comm, gpu| {
        let bounds = BoxBounds::new(HaloBounds::periodic(2))
            .boundary(1, Boundary::AntiReflect)
            .boundary(2, Boundary::Constant);
        let mut u = DeviceArray::<f64, _>::zeros(comm, gpu, [12, 12, 12], bounds)?;
        let mut flags = u.zeros_like::<i8>()?;
        u.walls_mut().set(2, Side::Next, 1.0);
        let mut halo = u.halo().to_device(gpu)?;
        let is_staged = halo.neighbours().any(|neighbour| neighbour.route == Some(Route::Staged));
        for round in 0..3 {
            let counts = || [c"emulated_launches", c"emulated_uploads"].map(|name| ask(name, 0));
            let [launches, uploads] = counts();
            halo.exchange([DeviceView::from(&mut u), (&mut flags).into()])?;
            halo.reduce([DeviceView::from(&mut u), (&mut flags).into()], ops::Plus)?;
            assert_eq!(counts()[0] - launches, if comm.size() == 1 { 2 } else { 4 });
            assert!(round == 0 || counts()[1] - uploads == if is_staged { 2 } else { 0 });
        }
        Ok(())
    });
}

#[test]
fn ranks_take_gpus_in_turn_and_pairs_that_cannot_reach_each_other_are_staged() {
    on_rank_counts(&[4], &ROUTES[..1], |comm| {
        let gpu = Gpu::of(comm)?;
        assert_eq!(gpu.ordinal(), comm.rank() % 3);
        let direct = if ndhalo::launched_by_mpi() { Route::DeviceIpc } else { Route::DeviceCopy };
        for neighbour in ring(comm, &gpu, 0)?.0.neighbours() {
            let is_isolated = [comm.rank(), neighbour.rank].contains(&2);
            assert_eq!(neighbour.route, Some(if is_isolated { Route::Staged } else { direct }));
        }
        Ok(())
    });
}

#[test]
fn another_gpus_array_and_a_call_without_memory_are_refused() {
    on_gpu_counts(&[2], |comm, gpu| {
        let (mut halo, mut cells) = ring(comm, gpu, 1)?;
        let (mut elsewhere, shape) =
            (DeviceBuffer::<usize>::zeroed(&Gpu::new(2)?, cells.len())?, [cells.len()]);
        let phrases = ["on GPU 2", &format!("for GPU {}", gpu.ordinal())];
        assert_error(halo.exchange(&mut elsewhere), ErrorKind::InvalidArgument, &phrases);
        // SAFETY: it is refused.
        let view = unsafe { DeviceView::from_raw::<usize>(gpu, elsewhere.address(), &shape, None) };
        assert_error(view, ErrorKind::InvalidArgument, &phrases);

        let mut wide = DeviceBuffer::from_host(gpu, &vec![[comm.rank(); 8]; cells.len()])?;
        let plenty = ask(c"emulated_largest_allocation", 1 << 20);
        assert_error(halo.exchange(&mut wide), ErrorKind::System, &["memory", "bytes"]);
        ask(c"emulated_largest_allocation", plenty);
        assert_eq!(wide.to_host()?[0], [comm.rank(); 8]);
        halo.exchange(&mut wide)?;
        assert_eq!(wide.to_host()?[0], [1 - comm.rank(); 8]);
        halo.exchange(&mut cells).and_then(|()| check_ring(comm, &cells, 1))
    });
}

#[test]
fn a_call_without_memory_for_its_walls_can_be_made_again() {
    on_gpu_counts(&[1], |comm, gpu| {
        let bounds = BoxBounds::new(HaloBounds::open(1)).boundaries(Boundary::Constant);
        let mut u = DeviceArray::<u64, _>::zeros(comm, gpu, [1, 1000], bounds)?;
        u.exchange()?;
        u.walls_mut().set_with(0, Side::Prev, |cell| cell[1] as u64);
        let plenty = ask(c"emulated_largest_allocation", 4096);
        assert_error(u.exchange(), ErrorKind::System, &["memory", "bytes"]);
        ask(c"emulated_largest_allocation", plenty);
        u.exchange()?;
        assert_eq!(u.to_host()?.local()[[0, 1000]], 999);
        Ok(())
    });
}

#[test]
fn a_split_call_fetches_from_another_gpu_beside_the_programs_kernels() {
    on_rank_counts(&[2], &ROUTES[..1], |comm| {
        let (mut halo, mut cells) = ring(comm, &Gpu::of(comm)?, 0)?;
        let before = ask(c"emulated_copies", 0);
        halo.exchange_begin(&mut cells).and_then(|()| halo.exchange_finalize(&mut cells))?;
        check_ring(comm, &cells, 0)?;
        halo.exchange(&mut cells)?;
        assert_eq!(ask(c"emulated_copies", 0) - before, 1);
        Ok(())
    });
}

#[test]
fn another_gpus_stream_and_one_that_captures_are_refused() {
    let check = |comm: &ndhalo::Communicator| {
        let (gpu, elsewhere) = (&Gpu::of(comm)?, Gpu::new(1)?);
        let (mut halo, mut cells) = ring(comm, gpu, 1)?;
        // SAFETY: the stream is live, and is refused.
        let foreign = &unsafe { gpu.on_stream(elsewhere.stream()) };
        let shape = [cells.len()];
        // SAFETY: these are the buffer's cells.
        let misplaced =
            unsafe { DeviceView::from_raw::<usize>(foreign, cells.address(), &shape, None) }?;
        assert_error(halo.exchange(misplaced), ErrorKind::InvalidArgument, &["not one of GPU 0"]);
        let array = DeviceArray::<u8, _>::zeros(comm, foreign, [4], HaloBounds::open(1));
        assert_error(array, ErrorKind::InvalidArgument, &["not one of GPU 0"]);

        ask(c"emulated_toggle_capture", gpu.stream().addr());
        assert_error(halo.exchange(&mut cells), ErrorKind::InvalidArgument, &["capturing"]);
        ask(c"emulated_toggle_capture", gpu.stream().addr());
        halo.exchange(&mut cells).and_then(|()| check_ring(comm, &cells, 1))
    };
    Launch::alone().succeeds(|| drop(ndhalo::run(1, check).unwrap()));
}

#[test]
fn an_nvrtc_that_is_newer_than_the_driver_is_named() {
    Launch::alone().env("EMULATED_DRIVER", "12080").succeeds(|| {
        let outcome = ndhalo::run(1, |comm| ring(comm, &Gpu::of(comm)?, 0).map(drop));
        assert_error(outcome, ErrorKind::System, &["version 13.0", "CUDA 12"]);
    });
}

#[test]
fn dropped_plans_free_all_their_memory() {
    let check = |ranks| {
        let job = |comm: &ndhalo::Communicator| {
            let gpu = Gpu::of(comm)?;
            let (mut halo, mut cells) = ring(comm, &gpu, 0)?;
            halo.exchange(&mut cells).and_then(|()| halo.reduce_begin(&mut cells))?;
            assert!(halo.memory_bytes() > size_of::<usize>() * cells.len());
            if ndhalo::launched_by_mpi() {
                // A process frees what its neighbours have let go of when it next drops a plan.
                drop(halo);
                comm.barrier()?;
                ndhalo::SpanHalo::new(comm, 0, HaloBounds::default())?.to_device(&gpu)?;
            }
            Ok(())
        };
        ndhalo::run(ranks, job).unwrap();
        assert_eq!(ask(c"emulated_allocations", 0), 0);
    };
    Launch::alone().succeeds(|| check(4));
    if crate::common::mpi_can_run(2) {
        Launch::mpi(2).succeeds(|| check(2));
    }
}
