//! Containers: a halo plan together with its storage.

mod algorithms;
#[cfg(feature = "cuda")]
pub(crate) mod device;
mod foreign;
mod indices;
mod movement;
mod npy;

use bytemuck::Pod;
use ndarray::{ArrayView, ArrayViewMut, Dimension, IntoDimension, Ix1, Slice};

pub use self::algorithms::{Number, Sortable};
pub use self::npy::NpyElement;
use crate::error::{ensure, error};
use crate::halo::boxes::fields::RawField;
use crate::halo::boxes::{BoxLayout, Strides};
use crate::ops::Op;
use crate::{
    BoxBounds, BoxHalo, Buffer, Communicator, Decomposition, Field, InFlight, Region, Result, Walls,
};

/// An array that is spread over the ranks. Each holds a box of it, with ghosts around, in C order.
///
/// ```
/// use ndhalo::ndarray::Ix2;
/// use ndhalo::{DistributedArray, HaloBounds, ops};
///
/// ndhalo::run(4, |comm| {
///     let mut u = DistributedArray::<f64, Ix2>::zeros(comm, [4, 4], HaloBounds::periodic(1))?;
///     u.owned_mut().fill(1.0);
///     u.exchange()?; // owners -> ghosts
///     u.reduce(ops::Plus)?; // ghosts -> owners
///     assert!(u.owned().iter().all(|&cell| cell == 4.0));
///     Ok(())
/// })?;
/// # Ok::<(), ndhalo::Error>(())
/// ```
///
/// Exchanges and reduces follow the rules of [`HaloImpl`](crate::HaloImpl).
pub struct DistributedArray<T: 'static, D> {
    halo: BoxHalo,
    storage: Storage<T, D>,
}

/// The array with one axis.
pub type DistributedVector<T> = DistributedArray<T, Ix1>;

/// A container's local cells and wall values, as its calls in flight hold them.
pub struct Storage<T: 'static, D> {
    cells: Buffer<T>,
    shape: D,
    memory: Strides,
    walls: Walls<'static, T>,
}

impl<T: Pod, D: Dimension> DistributedArray<T, D> {
    /// An array of zeros, divided as by [`BoxHalo::new`]. **Collective.**
    pub fn zeros(
        comm: &Communicator,
        shape: impl IntoDimension<Dim = D>,
        bounds: impl Into<BoxBounds>,
    ) -> Result<Self> {
        Self::with_halo(BoxHalo::new(comm, shape.into_dimension().slice(), bounds)?)
    }

    /// An array of zeros with the boxes of a decomposition. **Collective.**
    pub fn over(decomposition: &Decomposition, bounds: impl Into<BoxBounds>) -> Result<Self> {
        Self::with_halo(BoxHalo::over(decomposition, bounds)?)
    }

    /// An array of zeros, of any element type, with this one's boxes and bounds. Its wall values
    /// are zero too. **Collective.**
    pub fn zeros_like<U: Pod>(&self) -> Result<DistributedArray<U, D>> {
        DistributedArray::with_halo(BoxHalo::join(self.comm(), [&self.halo])?)
    }

    /// Swaps the cells of two arrays with the same boxes and bounds, as between time steps. Unlike
    /// `std::mem::swap`, it leaves each its own wall values.
    pub fn swap_cells(&mut self, other: &mut Self) -> Result<()> {
        check_suits(&self.halo, &other.halo)?;
        std::mem::swap(&mut self.storage.cells, &mut other.storage.cells);
        Ok(())
    }

    fn with_halo(halo: BoxHalo) -> Result<Self> {
        let local = halo.local_shape();
        let allocate = || {
            check_container::<T, D>(&halo)?;
            let (cells, memory) =
                (Buffer::zeroed(local.iter().product())?, Strides::contiguous(local, false));
            Ok(Storage {
                cells,
                shape: dimension(local.iter().copied()),
                memory,
                walls: Walls::new(),
            })
        };
        let element = crate::signature::element::<T>();
        let (storage, _) =
            halo.decomposition().comm().agree_on("the element type", &element, allocate())?;
        Ok(Self { halo, storage })
    }

    /// The ranks that share the array.
    pub fn comm(&self) -> &Communicator {
        self.decomposition().comm()
    }

    /// Who owns what.
    pub fn decomposition(&self) -> &Decomposition {
        self.halo.decomposition()
    }

    /// The array's plan, to [`join`](BoxHalo::join) with others.
    pub fn halo(&self) -> &BoxHalo {
        &self.halo
    }

    /// The global shape.
    pub fn shape(&self) -> &[usize] {
        self.decomposition().shape()
    }

    /// This rank's cells with the ghosts around them. The view is contiguous.
    #[inline]
    pub fn local(&self) -> ArrayView<'_, T, D> {
        // SAFETY: the buffer holds the cells of this shape, whose size was checked.
        unsafe {
            ArrayView::from_shape_ptr(self.storage.shape.clone(), self.storage.cells.as_ptr())
        }
    }

    /// [`local`](Self::local), to write.
    #[inline]
    pub fn local_mut(&mut self) -> ArrayViewMut<'_, T, D> {
        self.storage.view_mut()
    }

    pub(crate) fn cells(&self) -> &[T] {
        &self.storage.cells
    }

    pub(crate) fn cells_mut(&mut self) -> &mut [T] {
        &mut self.storage.cells
    }

    /// The cells that this rank owns.
    #[inline]
    pub fn owned(&self) -> ArrayView<'_, T, D> {
        let mut view = self.local();
        view.slice_each_axis_inplace(|axis| {
            Slice::from(self.halo.layout().owned_in_local(axis.axis.0))
        });
        view
    }

    /// [`owned`](Self::owned), to write.
    #[inline]
    pub fn owned_mut(&mut self) -> ArrayViewMut<'_, T, D> {
        let mut view = self.storage.view_mut();
        view.slice_each_axis_inplace(|axis| {
            Slice::from(self.halo.layout().owned_in_local(axis.axis.0))
        });
        view
    }

    /// The owned cells from which a stencil as deep as the halo reads no ghost.
    pub fn interior(&self) -> Region {
        self.halo.interior()
    }

    /// The other owned cells, as boxes that do not overlap.
    pub fn rim(&self) -> Vec<Region> {
        self.halo.rim()
    }

    /// The constants and offsets of the boundaries.
    pub fn walls(&self) -> &Walls<'static, T> {
        &self.storage.walls
    }

    /// [`walls`](Self::walls), to set.
    pub fn walls_mut(&mut self) -> &mut Walls<'static, T> {
        &mut self.storage.walls
    }

    /// Fills the ghosts from their owners and from the boundaries. **Collective** among neighbours.
    #[inline]
    pub fn exchange(&mut self) -> Result<()> {
        self.halo.exchange(&mut self.storage)
    }

    /// Combines the ghosts into the cells that they show, as [`BoxHalo::reduce`] does.
    /// **Collective** among neighbours.
    #[inline]
    pub fn reduce(&mut self, op: impl Op<T>) -> Result<()> {
        self.halo.reduce(&mut self.storage, op)
    }

    /// Begins an exchange with the owned cells as they are now. It never waits.
    pub fn exchange_begin(&mut self) -> Result<InFlight<'_, &mut Storage<T, D>>> {
        self.halo.exchange_begin(&mut self.storage)
    }

    /// Begins a reduce with the ghosts as they are now. It never waits.
    pub fn reduce_begin<O: Op<T>>(&mut self, op: O) -> Result<InFlight<'_, &mut Storage<T, D>, O>> {
        self.halo.reduce_begin(&mut self.storage, op)
    }

    /// Ends an exchange whose [`InFlight`] was dropped.
    pub fn exchange_finalize(&mut self) -> Result<()> {
        self.halo.exchange_finalize(&mut self.storage)
    }

    /// Ends a reduce whose [`InFlight`] was dropped.
    pub fn reduce_finalize(&mut self, op: impl Op<T>) -> Result<()> {
        self.halo.reduce_finalize(&mut self.storage, op)
    }
}

/// Checks that a container of these types can have this plan.
fn check_container<T: Pod, D: Dimension>(halo: &BoxHalo) -> Result<()> {
    let axes = halo.local_shape().len();
    ensure!(
        D::NDIM.is_none_or(|own| own == axes),
        InvalidArgument,
        "the decomposition has {axes} axes, but the array's type has {}; use `Ix{axes}` or `IxDyn`",
        D::NDIM.unwrap_or(0)
    );
    ensure!(
        !halo.bounds().is_fortran_order(),
        InvalidArgument,
        "`bounds` asks for Fortran order, but a container is in C order; use a `BoxHalo` on an array of your own"
    );
    halo.layout().check_walls::<T>(None)
}

/// Checks that the arrays of two plans can trade their cells.
fn check_suits(own: &BoxHalo, other: &BoxHalo) -> Result<()> {
    if own.layout().suits(other.layout()) {
        return Ok(());
    }
    let error = error!(
        InvalidArgument,
        "`other` has other boxes, widths or boundaries; make it with `zeros_like`"
    );
    Err(error.on_rank(own.decomposition().comm().rank()))
}

fn dimension<D: Dimension>(lens: impl ExactSizeIterator<Item = usize>) -> D {
    let mut dimension = D::zeros(lens.len());
    dimension.slice_mut().iter_mut().zip(lens).for_each(|(own, len)| *own = len);
    dimension
}

impl<T: Pod, D: Dimension> Storage<T, D> {
    #[inline]
    fn view_mut(&mut self) -> ArrayViewMut<'_, T, D> {
        // SAFETY: the buffer holds the cells of this shape, whose size was checked.
        unsafe { ArrayViewMut::from_shape_ptr(self.shape.clone(), self.cells.as_mut_ptr()) }
    }

    #[inline(always)]
    fn as_raw_field<'a>(&'a mut self, layout: Option<&'a BoxLayout>) -> RawField<'a, T> {
        let (first, walls) = (self.cells.as_mut_ptr(), Some(&self.walls));
        RawField {
            first,
            shape: self.shape.slice(),
            strides: self.memory.as_slice(),
            walls,
            layout,
        }
    }
}

impl<T: Pod, D: Dimension> Field for &mut Storage<T, D> {
    type Element = T;
    type Dim = D;

    #[inline(always)]
    fn raw(&mut self) -> RawField<'_, T> {
        self.as_raw_field(None)
    }

    fn local_view(&mut self) -> ArrayViewMut<'_, T, D> {
        self.view_mut()
    }
}

impl<T: Pod, D: Dimension> Field for &mut DistributedArray<T, D> {
    type Element = T;
    type Dim = D;

    #[inline(always)]
    fn raw(&mut self) -> RawField<'_, T> {
        self.storage.as_raw_field(Some(self.halo.layout()))
    }

    fn local_view(&mut self) -> ArrayViewMut<'_, T, D> {
        self.local_mut()
    }
}

impl<T: Pod + std::fmt::Debug, D: Dimension> std::fmt::Debug for DistributedArray<T, D> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("DistributedArray")
            .field("halo", &self.halo)
            .field("local", &self.local())
            .finish()
    }
}
