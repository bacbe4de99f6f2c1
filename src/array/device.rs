//! Containers whose cells are in GPU memory.

use std::marker::PhantomData;
use std::sync::atomic::{AtomicU64, Ordering};

use bytemuck::Pod;
use ndarray::{Dimension, IntoDimension, Ix1};

use super::{DistributedArray, check_container, check_suits};
use crate::cuda::{DeviceBuffer, DeviceHalo, DeviceOp, DeviceView, Gpu};
use crate::{BoxBounds, BoxHalo, Communicator, Decomposition, Neighbour, Result, Walls};

/// A [`DistributedArray`] in GPU memory: this rank's box with the ghosts around it, in C order.
/// Its calls follow the rules of [`DeviceHalo`], on the stream of the [`Gpu`] that it was made with.
///
/// ```no_run
/// use ndhalo::cuda::Gpu;
/// use ndhalo::{DistributedArray, HaloBounds};
///
/// ndhalo::run(4, |comm| {
///     let mut u = DistributedArray::zeros(comm, [64, 64], HaloBounds::periodic(1))?;
///     u.owned_mut().fill(1.0);
///     let mut on_gpu = u.to_device(&Gpu::of(comm)?)?;
///     on_gpu.exchange()?;
///     assert!(on_gpu.to_host()?.local().iter().all(|&cell| cell == 1.0));
///     Ok(())
/// })?;
/// # Ok::<(), ndhalo::Error>(())
/// ```
pub struct DeviceArray<T: 'static, D> {
    plan: DeviceHalo,
    storage: Storage<T>,
    _dimension: PhantomData<D>,
}

/// The array with one axis.
pub type DeviceVector<T> = DeviceArray<T, Ix1>;

struct Storage<T: 'static> {
    halo: BoxHalo,
    cells: DeviceBuffer<T>,
    walls: Walls<'static, T>,
    /// While the walls are fixed, a number that no others have had.
    walls_stamp: Option<u64>,
}

impl<T: Pod> Storage<T> {
    fn view(&mut self) -> DeviceView<'_> {
        let (cells, layout) = (&self.cells, self.halo.layout());
        let mut view = DeviceView::of::<T>(cells.gpu(), cells.address(), &layout.local_shape, None);
        view = view.with_walls(&self.walls);
        (view.layout, view.walls_stamp) = (Some(layout), self.walls_stamp);
        view
    }
}

impl<T: Pod, D: Dimension> DistributedArray<T, D> {
    /// A copy in `gpu`'s memory, with the ghosts and the wall values. **Collective.**
    pub fn to_device(&self, gpu: &Gpu) -> Result<DeviceArray<T, D>> {
        let halo = BoxHalo::join(self.comm(), [&self.halo])?;
        let mut array = DeviceArray::with_halo(gpu, halo, |_| {
            DeviceBuffer::from_host(gpu, &self.storage.cells)
        })?;
        array.storage.walls = self.storage.walls.clone();
        Ok(array)
    }
}

impl<T: Pod, D: Dimension> DeviceArray<T, D> {
    /// An array of zeros, divided as by [`BoxHalo::new`]. **Collective.**
    pub fn zeros(
        comm: &Communicator,
        gpu: &Gpu,
        shape: impl IntoDimension<Dim = D>,
        bounds: impl Into<BoxBounds>,
    ) -> Result<Self> {
        Self::zeroed(gpu, BoxHalo::new(comm, shape.into_dimension().slice(), bounds)?)
    }

    /// An array of zeros with the boxes of a decomposition. **Collective.**
    pub fn over(
        decomposition: &Decomposition,
        gpu: &Gpu,
        bounds: impl Into<BoxBounds>,
    ) -> Result<Self> {
        Self::zeroed(gpu, BoxHalo::over(decomposition, bounds)?)
    }

    /// An array of zeros, of any element type, with this one's boxes, bounds and stream. Its wall
    /// values are zero too. **Collective.**
    pub fn zeros_like<U: Pod>(&self) -> Result<DeviceArray<U, D>> {
        DeviceArray::zeroed(self.gpu(), BoxHalo::join(self.comm(), [self.halo()])?)
    }

    fn zeroed(gpu: &Gpu, halo: BoxHalo) -> Result<Self> {
        Self::with_halo(gpu, halo, |len| DeviceBuffer::zeroed(gpu, len))
    }

    fn with_halo(
        gpu: &Gpu,
        halo: BoxHalo,
        allocate: impl FnOnce(usize) -> Result<DeviceBuffer<T>>,
    ) -> Result<Self> {
        let cells = check_container::<T, D>(&halo)
            .and_then(|()| gpu.check_stream())
            .and_then(|()| allocate(halo.local_shape().iter().product()));
        let element = crate::signature::element::<T>();
        let (cells, _) =
            halo.decomposition().comm().agree_on("the element type", &element, cells)?;
        Ok(Self {
            plan: halo.to_device(gpu)?,
            storage: Storage { halo, cells, walls: Walls::new(), walls_stamp: None },
            _dimension: PhantomData,
        })
    }

    /// A copy in host memory, with the ghosts and the wall values. **Collective.**
    pub fn to_host(&self) -> Result<DistributedArray<T, D>> {
        let mut array = DistributedArray::with_halo(BoxHalo::join(self.comm(), [self.halo()])?)?;
        self.comm().agree(self.copy_to_host(&mut array))?;
        array.storage.walls = self.storage.walls.clone();
        Ok(array)
    }

    /// Waits for the stream, and copies this rank's cells and ghosts into an array like this one.
    pub fn copy_to_host(&self, other: &mut DistributedArray<T, D>) -> Result<()> {
        check_suits(self.halo(), &other.halo)?;
        self.storage.cells.copy_to_host(&mut other.storage.cells)
    }

    /// Takes this rank's cells and ghosts from an array like this one, and waits for the stream.
    pub fn copy_from_host(&mut self, other: &DistributedArray<T, D>) -> Result<()> {
        check_suits(self.halo(), &other.halo)?;
        self.storage.cells.copy_from_host(&other.storage.cells)
    }

    /// Swaps the cells of two arrays with the same boxes and bounds, as between time steps. The
    /// cells take their stream with them, and each array keeps its wall values.
    pub fn swap_cells(&mut self, other: &mut Self) -> Result<()> {
        check_suits(self.halo(), other.halo())?;
        std::mem::swap(&mut self.storage.cells, &mut other.storage.cells);
        Ok(())
    }

    /// The ranks that share the array.
    pub fn comm(&self) -> &Communicator {
        self.halo().decomposition().comm()
    }

    /// Its GPU and stream.
    pub fn gpu(&self) -> &Gpu {
        self.storage.cells.gpu()
    }

    /// The host's plan for it, which tells its shapes and regions, and can be joined with others.
    pub fn halo(&self) -> &BoxHalo {
        &self.storage.halo
    }

    /// The address of the local array on the GPU, for the program's kernels.
    pub fn address(&self) -> u64 {
        self.storage.cells.address()
    }

    /// The local array as plain values.
    pub fn cells(&self) -> &DeviceBuffer<T> {
        &self.storage.cells
    }

    /// The ranks that this one exchanges with, and the routes to them.
    pub fn neighbours(&self) -> impl Iterator<Item = Neighbour> {
        self.plan.neighbours()
    }

    /// The constants and offsets of the boundaries.
    pub fn walls(&self) -> &Walls<'static, T> {
        &self.storage.walls
    }

    /// [`walls`](Self::walls), to set.
    pub fn walls_mut(&mut self) -> &mut Walls<'static, T> {
        self.storage.walls_stamp = None;
        &mut self.storage.walls
    }

    /// Says that the walls' functions keep giving the same values, until the walls are next set.
    /// Exchanges then keep those on the GPU, and do not compute them on the host each time.
    pub fn fix_walls(&mut self) {
        static STAMPS: AtomicU64 = AtomicU64::new(0);
        self.storage.walls_stamp = Some(STAMPS.fetch_add(1, Ordering::Relaxed));
    }

    /// Replaces the walls, unless they do not suit the boundaries.
    pub fn set_walls(&mut self, walls: Walls<'static, T>) -> Result<()> {
        let checked = self.halo().layout().check_walls(Some(&walls));
        checked
            .map(|()| *self.walls_mut() = walls)
            .map_err(|error| error.on_rank(self.comm().rank()))
    }

    /// The array's own plan, and the array as that takes it, for a call on a changed view.
    pub fn plan_and_view(&mut self) -> (&mut DeviceHalo, DeviceView<'_>) {
        (&mut self.plan, self.storage.view())
    }

    /// See [`DeviceHalo::exchange`]. **Collective** among neighbours, as are the calls below.
    pub fn exchange(&mut self) -> Result<()> {
        self.plan.exchange(self.storage.view())
    }

    /// See [`DeviceHalo::reduce`].
    pub fn reduce(&mut self, op: impl DeviceOp) -> Result<()> {
        self.plan.reduce(self.storage.view(), op)
    }

    /// See [`DeviceHalo::exchange_begin`].
    pub fn exchange_begin(&mut self) -> Result<()> {
        self.plan.exchange_begin(self.storage.view())
    }

    /// See [`DeviceHalo::exchange_finalize`].
    pub fn exchange_finalize(&mut self) -> Result<()> {
        self.plan.exchange_finalize(self.storage.view())
    }

    /// See [`DeviceHalo::reduce_begin`].
    pub fn reduce_begin(&mut self) -> Result<()> {
        self.plan.reduce_begin(self.storage.view())
    }

    /// See [`DeviceHalo::reduce_finalize`].
    pub fn reduce_finalize(&mut self, op: impl DeviceOp) -> Result<()> {
        self.plan.reduce_finalize(self.storage.view(), op)
    }

    /// See [`DeviceHalo::progress`].
    pub fn progress(&mut self) -> Result<bool> {
        self.plan.progress()
    }
}

impl<'a, T: Pod, D> From<&'a mut DeviceArray<T, D>> for DeviceView<'a> {
    fn from(array: &'a mut DeviceArray<T, D>) -> Self {
        array.storage.view()
    }
}

impl<T, D> std::fmt::Debug for DeviceArray<T, D> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("DeviceArray")
            .field("halo", &self.storage.halo)
            .field("cells", &self.storage.cells)
            .finish()
    }
}
