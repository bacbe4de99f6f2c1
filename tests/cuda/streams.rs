//! Calls are ordered on their arrays' streams, and wait for nothing else.

use std::sync::atomic::{AtomicU32, Ordering};

use fastrand::Rng;
use ndhalo::cuda::{DeviceBuffer, DeviceView, Gpu, Kernel, driver};
use ndhalo::{Communicator, HaloBounds, Result, Route, SpanHalo, ops};

use crate::{cases, is_emulated, on_gpu_counts, on_gpus};

pub const KERNELS: &str = include_str!("kernels.cu");

/// Holds streams until it is opened.
pub struct Gate {
    kernel: Kernel,
    flags: &'static [AtomicU32; 2],
}

impl Gate {
    pub fn new(gpu: &Gpu) -> Result<Self> {
        let mut pinned = std::ptr::null_mut();
        // SAFETY: the memory is zeroed before its first use, and never freed.
        let flags = gpu.with_context(|| unsafe {
            driver::cuMemHostAlloc(&mut pinned, 8, driver::CU_MEMHOSTALLOC_DEVICEMAP)
                .result()
                .unwrap();
            pinned.cast::<u64>().write(0);
            Ok(&*pinned.cast())
        })?;
        Ok(Self { kernel: Kernel::compile(gpu, KERNELS, "gate")?, flags })
    }

    pub fn hold(&self, gpu: &Gpu) -> Result<()> {
        // SAFETY: the kernel takes the flags' address.
        unsafe { self.kernel.launch(gpu, 1, 1, &self.flags.as_ptr().expose_provenance()) }
    }

    /// Checks that nothing has waited for the gate.
    pub fn open(&self) {
        assert_eq!(self.flags[1].load(Ordering::SeqCst), 0, "a call waited for a held stream");
        self.flags[0].store(1, Ordering::SeqCst);
    }
}

/// The same values on the host and on the GPU, each with its plan.
struct Stepper {
    host: SpanHalo,
    values: Vec<u64>,
    buffer: DeviceBuffer<u64>,
    kernel: Kernel,
}

impl Stepper {
    fn new(comm: &Communicator, gpu: &Gpu, bounds: HaloBounds) -> Result<Self> {
        let host = SpanHalo::new(comm, 3000 * comm.size(), bounds)?;
        let values = vec![comm.rank() as u64 + 1; host.local_len()];
        let (buffer, kernel) =
            (DeviceBuffer::from_host(gpu, &values)?, Kernel::compile(gpu, KERNELS, "advance")?);
        Ok(Self { host, values, buffer, kernel })
    }

    fn advance(&mut self, gpu: &Gpu) -> Result<()> {
        let len = self.values.len();
        self.values
            .iter_mut()
            .zip(0..)
            .for_each(|(value, at)| *value = value.wrapping_mul(31).wrapping_add(at));
        // SAFETY: the kernel takes the buffer's address and length.
        unsafe {
            self.kernel.launch(
                gpu,
                len.div_ceil(256) as u32,
                256,
                &[self.buffer.address(), len as u64],
            )
        }
    }

    fn check(&self) -> Result<()> {
        self.buffer.to_host().map(|values| assert!(values == self.values))
    }
}

/// An outbox that is packed again too early, or read too early, changes the result. Traffic that
/// runs one way has no other reason to wait.
#[test]
fn many_queued_steps_keep_their_order_with_no_wait_between() {
    on_gpus(|comm, gpu| {
        let mut rng = Rng::with_seed(comm.rank() as u64);
        for (bounds, reduces) in [
            (HaloBounds::periodic(2000), true),
            (HaloBounds { prev: 2000, next: 0, periodic: false }, false),
        ] {
            let mut stepper = Stepper::new(comm, gpu, bounds)?;
            let mut halo = stepper.host.to_device(gpu)?;
            for step in 0..cases(gpu, [8, 40, 1000]) {
                stepper.advance(gpu)?;
                if rng.bool() {
                    halo.exchange(&mut stepper.buffer)?;
                    stepper.host.exchange(&mut stepper.values)?;
                    stepper.advance(gpu)?;
                } else {
                    halo.exchange_begin(&mut stepper.buffer)?;
                    stepper.host.exchange_begin(&stepper.values)?;
                    stepper.advance(gpu)?;
                    halo.exchange_finalize(&mut stepper.buffer)?;
                    stepper.host.exchange_finalize(&mut stepper.values)?;
                }
                if reduces && step % 3 == 0 {
                    halo.reduce(&mut stepper.buffer, ops::Plus)?;
                    stepper.host.reduce(&mut stepper.values, u64::wrapping_add)?;
                }
            }
            stepper.check()?;
        }
        Ok(())
    });
}

#[test]
fn one_plan_serves_arrays_on_different_streams() {
    on_gpus(|comm, gpu| {
        let (other, bounds) = (&Gpu::new(gpu.ordinal())?, HaloBounds::periodic(2000));
        // SAFETY: this is the default stream.
        let default = &unsafe { gpu.on_stream(std::ptr::null_mut()) };
        let [a, b, c] =
            &mut [gpu, other, default].map(|gpu| Stepper::new(comm, gpu, bounds).unwrap());
        let mut halo = a.host.to_device(gpu)?;
        for step in 0..cases(gpu, [3, 12, 12]) {
            for (stepper, gpu) in [(&mut *a, gpu), (b, other), (c, default)] {
                stepper.advance(gpu)?;
                stepper.host.exchange(&mut stepper.values)?;
                if step % 4 != 0 {
                    halo.exchange_begin(&mut stepper.buffer)?;
                    halo.exchange_finalize(&mut stepper.buffer)?;
                }
            }
            if step % 4 == 0 {
                halo.exchange([&mut a.buffer, &mut b.buffer, &mut c.buffer])?;
            }
        }
        [c, b, a].into_iter().try_for_each(|stepper| stepper.check())
    });
}

#[test]
fn a_call_waits_for_no_other_stream_and_on_direct_routes_not_for_its_own() {
    on_gpu_counts(&[1, 2], |comm, gpu| {
        let mut stepper = Stepper::new(comm, gpu, HaloBounds::periodic(5))?;
        let mut halo = stepper.host.to_device(gpu)?;
        let (unrelated, gates) = (Gpu::new(gpu.ordinal())?, [Gate::new(gpu)?, Gate::new(gpu)?]);
        // Between processes, the emulator runs a stream as soon as a neighbour could wait for it.
        let is_direct = |route| {
            route == Route::Local
                || route == Route::DeviceCopy
                || (route == Route::DeviceIpc && !is_emulated(gpu))
        };
        let is_direct = halo.neighbours().filter_map(|neighbour| neighbour.route).all(is_direct);
        let mut step = |stepper: &mut Stepper| {
            stepper.advance(gpu)?;
            halo.exchange_begin(&mut stepper.buffer)?;
            halo.exchange_finalize(&mut stepper.buffer)?;
            halo.reduce(&mut stepper.buffer, ops::Max)?;
            stepper.host.exchange(&mut stepper.values)?;
            stepper.host.reduce(&mut stepper.values, ops::Max)
        };
        step(&mut stepper).and_then(|()| stepper.check())?;
        comm.barrier()?;

        gates[0].hold(&unrelated)?;
        step(&mut stepper).and_then(|()| stepper.check())?;
        gates[0].open();
        if is_direct {
            comm.barrier()?;
            gates[1].hold(gpu)?;
            step(&mut stepper)?;
            gates[1].open();
        }
        stepper.check().and_then(|()| comm.barrier())
    });
}

#[test]
fn a_call_may_end_on_another_stream_than_it_began_on() {
    on_gpu_counts(&[1, 2], |comm, gpu| {
        let mut stepper = Stepper::new(comm, gpu, HaloBounds::periodic(2000))?;
        let (mut halo, other) = (stepper.host.to_device(gpu)?, Gpu::new(gpu.ordinal())?);
        stepper.advance(gpu)?;
        halo.exchange_begin(&mut stepper.buffer)?;
        let shape = [stepper.values.len()];
        // SAFETY: these are the buffer's cells, and it outlives the wait below.
        halo.exchange_finalize(unsafe {
            DeviceView::from_raw::<u64>(&other, stepper.buffer.address(), &shape, None)
        }?)?;
        other.synchronize()?;
        stepper.host.exchange(&mut stepper.values).and_then(|()| stepper.check())
    });
}
