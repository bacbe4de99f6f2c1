//! Box halos and containers against the host's, bit for bit. Its own tests hold the host to
//! `numpy.pad`.

use std::sync::atomic::{AtomicU8, Ordering};

use bytemuck::{Pod, cast_slice};
use fastrand::Rng;
use ndhalo::cuda::{DeviceArray, DeviceBuffer, DeviceVector, DeviceView, Gpu};
use ndhalo::ndarray::{ArrayD, ArrayViewMutD, Ix3, IxDyn, Slice};
use ndhalo::num_complex::{Complex32, Complex64};
use ndhalo::{
    Boundary, BoxBounds, BoxHalo, Communicator, DistributedArray, HaloBounds, Result, Side, Walls,
    ops,
};

use crate::elements::{OddSized, complex};
use crate::oracle::Halo;
use crate::random::{self, each_seed};
use crate::{cases, on_gpu_counts, on_gpus};

/// The same random cells on the host and on the GPU, permuted, stepped and reversed within a larger
/// allocation.
struct Twins<T: 'static> {
    allocation: ArrayD<T>,
    on_gpu: DeviceBuffer<T>,
    steps: Vec<isize>,
    shape: Vec<usize>,
    strides: Vec<isize>,
    walls: Walls<'static, T>,
}

impl<T: Pod> Twins<T> {
    fn new(
        gpu: &Gpu,
        shape: &[usize],
        walls: Walls<'static, T>,
        sample: fn(u64) -> T,
        rng: &mut Rng,
    ) -> Result<Self> {
        let (mut order, mut steps) = (Vec::from_iter(0..shape.len()), vec![1isize; shape.len()]);
        if rng.bool() {
            rng.shuffle(&mut order);
            steps.fill_with(|| [1, 1, -1, 2, -2][rng.usize(..5)]);
        }
        let mut room = vec![0; shape.len()];
        (0..shape.len())
            .for_each(|axis| room[order[axis]] = shape[axis] * steps[axis].unsigned_abs());
        let allocation =
            ArrayD::from_shape_simple_fn(room, || sample(rng.u64(..))).permuted_axes(order);
        let on_gpu = DeviceBuffer::from_host(gpu, allocation.as_slice_memory_order().unwrap())?;
        let mut twins =
            Self { allocation, on_gpu, steps, shape: shape.to_vec(), strides: Vec::new(), walls };
        twins.strides = twins.host().0.strides().to_vec();
        Ok(twins)
    }

    fn host(&mut self) -> (ArrayViewMutD<'_, T>, &Walls<'static, T>) {
        (
            self.allocation
                .slice_each_axis_mut(|axis| Slice::new(0, None, self.steps[axis.axis.0])),
            &self.walls,
        )
    }

    fn walled(&mut self) -> ndhalo::Walled<'_, ArrayViewMutD<'_, T>, T> {
        let (view, walls) = self.host();
        walls.on(view)
    }

    fn device(&mut self) -> Result<DeviceView<'_>> {
        let offset = self.host().0.as_ptr().addr() - self.allocation.as_ptr().addr();
        let first = self.on_gpu.address() + offset as u64;
        // SAFETY: the buffer is a copy of the allocation, and waits for the GPU when it is dropped.
        let view = unsafe {
            DeviceView::from_raw::<T>(self.on_gpu.gpu(), first, &self.shape, Some(&self.strides))
        };
        Ok(view?.with_walls(&self.walls))
    }

    fn agree(&self) -> Result<bool> {
        let on_host = self.allocation.as_slice_memory_order().unwrap();
        Ok(cast_slice::<T, u8>(&self.on_gpu.to_host()?) == cast_slice::<T, u8>(on_host))
    }
}

/// Sums of these round differently in another order.
fn real(bits: u64) -> f64 {
    if bits.is_multiple_of(16) { 0.0 } else { bits as i64 as f64 / 1e18 }
}

fn random_plan(comm: &Communicator, rng: &mut Rng) -> Result<(BoxHalo, Halo)> {
    let shape = random::shape(rng);
    let halo = random::halo(&shape, rng);
    let bounds = if rng.bool() { halo.bounds().fortran_order() } else { halo.bounds() };
    Ok((BoxHalo::over(&random::decomposition(comm, &shape, rng)?, bounds)?, halo))
}

#[test]
fn every_boundary_stride_and_field_matches_the_host() {
    let case = |comm: &Communicator, gpu: &Gpu, rng: &mut Rng| {
        let (first, mut first_halo) = random_plan(comm, rng)?;
        let (second, second_halo) = random_plan(comm, rng)?;
        let mut host = BoxHalo::join(comm, [&first, &second, &first])?;
        let mut device = host.to_device(gpu)?;
        let own = &mut Rng::with_seed(rng.u64(..) ^ comm.rank() as u64);
        for _ in 0..2 {
            random::change_walls(&mut first_halo, rng);
            let mut a = Twins::new(
                gpu,
                first.local_shape(),
                first_halo.walls(|k| k as f64 / 7.0),
                real,
                own,
            )?;
            let mut b = Twins::new(
                gpu,
                second.local_shape(),
                second_halo.walls(|k| k as i16),
                |bits| bits as i16 / 999,
                own,
            )?;
            let walls = first_halo.walls(|k| Complex64::new(k as f64, 0.3));
            let mut c = Twins::new(gpu, first.local_shape(), walls, complex, own)?;
            for reduces in [true, false] {
                let views = &mut [a.device()?, b.device()?, c.device()?][..];
                match (reduces, own.bool()) {
                    (false, false) => device.exchange(views),
                    (false, true) => device
                        .exchange_begin(&mut *views)
                        .and_then(|()| device.exchange_finalize(views)),
                    (true, false) => device.reduce(views, ops::Plus),
                    (true, true) => device
                        .reduce_begin(&mut *views)
                        .and_then(|()| device.reduce_finalize(views, ops::Plus)),
                }?;
                let arrays = (a.walled(), b.walled(), c.walled());
                if reduces { host.reduce(arrays, ops::Plus) } else { host.exchange(arrays) }?;
                assert_eq!(
                    [a.agree()?, b.agree()?, c.agree()?],
                    [true; 3],
                    "{reduces} {first_halo:?} {second_halo:?}"
                );
            }
        }
        Ok(())
    };
    on_gpus(|comm, gpu| {
        each_seed(comm, cases(gpu, [32, 64, 1600]) / comm.size().pow(2), |rng| case(comm, gpu, rng))
    });
}

#[test]
fn boxes_of_many_tiles_match_the_host() {
    let mirrored = BoxBounds::new(HaloBounds::open(2)).boundaries(Boundary::AntiReflect);
    let mut walls = Walls::new();
    walls.set_with(2, Side::Next, |cell| (cell[0] * 100 + cell[1]) as f32).set(1, Side::Prev, 0.5);
    let boundaries = [
        (HaloBounds::periodic(1).into(), Walls::new()),
        (HaloBounds::periodic(3).into(), Walls::new()),
        (mirrored, walls),
    ];
    on_gpus(|comm, gpu| {
        boundaries.iter().try_for_each(|(bounds, walls)| {
            let mut host = DistributedArray::<f32, Ix3>::zeros(comm, [70, 35, 6], bounds)?;
            let mut rng = Rng::with_seed(comm.rank() as u64);
            host.local_mut().map_inplace(|cell| *cell = rng.f32());
            *host.walls_mut() = walls.clone();
            let mut device = host.to_device(gpu)?;
            host.reduce(ops::Plus).and_then(|()| host.exchange())?;
            device.reduce(ops::Plus).and_then(|()| device.exchange())?;
            assert!(device.to_host()?.local() == host.local(), "{bounds:?}");
            Ok(())
        })
    });
}

#[test]
fn constants_of_any_type_fill_more_fields_than_one_launch_takes() {
    on_gpu_counts(&[1, 2], |comm, gpu| {
        let bounds = BoxBounds::new(HaloBounds::periodic(1)).boundary(1, Boundary::Constant);
        let mut host = BoxHalo::new(comm, &[40, 5], bounds)?;
        let rng = &mut Rng::with_seed(comm.rank() as u64);
        let field = |number| {
            let mut walls = Walls::new();
            walls
                .set(1, Side::Prev, OddSized::sample(number))
                .set_with(1, Side::Next, |cell| OddSized::sample(cell[0] as u64));
            Twins::new(gpu, host.local_shape(), walls, OddSized::sample, rng)
        };
        let mut fields = (0..35).map(field).collect::<Result<Vec<_>>>()?;
        let mut views = fields.iter_mut().map(Twins::device).collect::<Result<Vec<_>>>()?;
        let mut device = host.to_device(gpu)?;
        device.exchange(&mut views[..])?;
        host.exchange(Vec::from_iter(fields.iter_mut().map(Twins::walled)))?;
        fields.iter().try_for_each(|field| field.agree().map(|agrees| assert!(agrees)))
    });
}

#[test]
fn walls_are_computed_at_each_exchange_unless_they_are_fixed() {
    static CALLS: AtomicU8 = AtomicU8::new(0);
    on_gpu_counts(&[1], |comm, gpu| {
        let bounds = BoxBounds::new(HaloBounds::open(1)).boundaries(Boundary::Constant);
        let mut u = DeviceVector::<u8>::zeros(comm, gpu, 1, bounds)?;
        let ghost =
            |u: &mut DeviceVector<u8>| u.exchange().and_then(|()| Ok(u.cells().to_host()?[0]));
        u.walls_mut().set_with(0, Side::Prev, |_| CALLS.fetch_add(1, Ordering::Relaxed));
        assert_eq!([ghost(&mut u)?, ghost(&mut u)?], [0, 1]);
        u.fix_walls();
        assert_eq!([ghost(&mut u)?, ghost(&mut u)?], [2, 2]);
        u.reduce(ops::Max)?;
        assert_eq!(ghost(&mut u)?, 2);
        u.walls_mut().set(0, Side::Prev, 9);
        assert_eq!(ghost(&mut u)?, 9);
        Ok(())
    });
}

#[test]
fn containers_move_to_the_gpu_and_back() {
    let case = |comm: &Communicator, gpu: &Gpu, rng: &mut Rng| {
        let shape = random::shape(rng);
        let (cells, halo) = (random::decomposition(comm, &shape, rng)?, random::halo(&shape, rng));
        let mut host = DistributedArray::<Complex32, IxDyn>::over(&cells, halo.bounds())?;
        let mut device = DeviceArray::over(&cells, gpu, halo.bounds())?;
        assert_eq!(device.to_host()?.local(), host.local());
        *host.walls_mut() = halo.walls(|k| Complex32::new(1.0, k as f32));
        *device.walls_mut() = host.walls().clone();
        let mut own = Rng::with_seed(comm.rank() as u64);
        host.local_mut().map_inplace(|cell| *cell = Complex32::new(own.f32(), own.f32()));

        let mut spare = device.zeros_like()?;
        spare.copy_from_host(&host)?;
        device.swap_cells(&mut spare)?;
        device.exchange_begin()?;
        while !device.progress()? {
            std::thread::yield_now();
        }
        device.exchange_finalize()?;
        device.reduce_begin().and_then(|()| device.reduce_finalize(ops::Second))?;
        host.exchange().and_then(|()| host.reduce(ops::Second))?;
        let mut back = device.to_host()?;
        assert_eq!(back.local(), host.local(), "{halo:?}");
        // The walls have come back too.
        back.exchange().and_then(|()| host.exchange())?;
        assert_eq!(back.local(), host.local(), "{halo:?}");
        Ok(())
    };
    on_gpus(|comm, gpu| {
        let mut vector = DeviceVector::<u8>::zeros(
            comm,
            gpu,
            comm.size(),
            BoxBounds::new(HaloBounds::open(1)).boundaries(Boundary::Constant),
        )?;
        vector.walls_mut().set(0, Side::Prev, 7);
        vector.exchange()?;
        assert_eq!(
            vector.to_host()?.local().to_vec(),
            [if comm.rank() == 0 { 7 } else { 0 }, 0, 0]
        );
        each_seed(comm, cases(gpu, [2, 4, 100]), |rng| case(comm, gpu, rng))
    });
}
