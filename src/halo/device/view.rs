//! The arrays that a call on a GPU takes.

use bytemuck::Pod;

use super::element::{Arithmetic, Element};
use super::walls::WallValues;
use crate::cuda::{DeviceBuffer, Gpu};
use crate::error::{ensure, error};
use crate::halo::boxes::BoxLayout;
use crate::{Result, Walls};

/// An array in GPU memory, lent to a call, with the stream that work on it is ordered on.
pub struct DeviceView<'a> {
    pub(super) gpu: &'a Gpu,
    /// The address of the cell at index zero.
    pub(super) first: u64,
    pub(super) shape: &'a [usize],
    /// In elements; `None` for C order.
    pub(super) strides: Option<&'a [isize]>,
    pub(super) element: Element,
    pub(super) walls: Option<&'a dyn WallValues>,
    /// Identifies a container's walls for as long as their values are fixed.
    pub(crate) walls_stamp: Option<u64>,
    /// A container's own layout.
    pub(crate) layout: Option<&'a BoxLayout>,
}

impl<'a> DeviceView<'a> {
    /// The caller answers for the memory.
    #[inline]
    pub(crate) fn of<T: Pod>(
        gpu: &'a Gpu,
        first: u64,
        shape: &'a [usize],
        strides: Option<&'a [isize]>,
    ) -> Self {
        Self {
            gpu,
            first,
            shape,
            strides,
            element: Element::of::<T>(),
            walls: None,
            walls_stamp: None,
            layout: None,
        }
    }

    /// An array of `T` that the program allocated, whose cell at index zero is at the address
    /// `first`. `strides` count elements, and `None` means C order. Host memory and another GPU's
    /// are refused.
    ///
    /// # Safety
    ///
    /// If `first` is in this GPU's memory, so are all the cells, and they stay there until
    /// `gpu`'s stream has done the calls that take this view.
    pub unsafe fn from_raw<T: Pod>(
        gpu: &'a Gpu,
        first: u64,
        shape: &'a [usize],
        strides: Option<&'a [isize]>,
    ) -> Result<Self> {
        let view = Self::of::<T>(gpu, first, shape, strides);
        view.check_raw().map(|()| view)
    }

    /// [`from_raw`](Self::from_raw) for cells of so many `bytes`, whose type Rust does not know.
    /// They can be copied, but not combined.
    ///
    /// # Safety
    ///
    /// As for [`from_raw`](Self::from_raw).
    pub unsafe fn from_raw_records(
        gpu: &'a Gpu,
        first: u64,
        bytes: usize,
        shape: &'a [usize],
        strides: Option<&'a [isize]>,
    ) -> Result<Self> {
        let view =
            Self { element: Element::record(bytes), ..Self::of::<u8>(gpu, first, shape, strides) };
        view.check_raw().map(|()| view)
    }

    fn check_raw(&self) -> Result<()> {
        ensure!(
            self.strides.is_none_or(|strides| strides.len() == self.shape.len()),
            InvalidArgument,
            "`strides` and `shape` differ in length; give one stride an axis"
        );
        if self.shape.contains(&0) {
            return Ok(());
        }
        let owner = self.gpu.context.owner_of(self.first)?.ok_or_else(|| {
            error!(InvalidArgument, "the array is in host memory, but the plan is for a GPU; copy it there, or use a host plan")
        })?;
        check_gpu(owner, self.gpu)?;
        self.check_alignment()
    }

    fn check_alignment(&self) -> Result<()> {
        let alignment = self.element.alignment();
        ensure!(
            self.first.is_multiple_of(alignment as u64),
            InvalidArgument,
            "the array's address is no multiple of {alignment}, as {} needs; pass an aligned copy",
            self.element.name
        );
        Ok(())
    }

    /// Makes a reduce take the cells for numbers that Rust has no type for.
    pub fn computing_as(self, arithmetic: Arithmetic) -> Result<Self> {
        let view = Self { element: self.element.computing_as(arithmetic)?, ..self };
        view.check_alignment().map(|()| view)
    }

    /// Gives a box halo the values of this array's boundaries.
    #[must_use]
    pub fn with_walls<T: Pod>(self, walls: &'a Walls<'a, T>) -> Self {
        Self { walls: Some(walls), walls_stamp: None, ..self }
    }
}

pub(super) fn check_gpu(owner: usize, expected: &Gpu) -> Result<()> {
    let expected = expected.ordinal();
    ensure!(
        owner == expected,
        InvalidArgument,
        "the array is on GPU {owner}, but the plan is for GPU {expected}; copy it there, or build the plan for GPU {owner}"
    );
    Ok(())
}

impl<'a, T: Pod> From<&'a mut DeviceBuffer<T>> for DeviceView<'a> {
    fn from(buffer: &'a mut DeviceBuffer<T>) -> Self {
        buffer.view()
    }
}

/// The arrays of one call on a [`DeviceHalo`](super::DeviceHalo): a [`DeviceView`], a
/// [`DeviceBuffer`] or a [`DeviceArray`](crate::cuda::DeviceArray), or an array of them, or a slice
/// of views. Views may differ in their element types.
///
/// ```compile_fail,E0277
/// fn exchange(halo: &mut ndhalo::cuda::DeviceHalo, on_host: &mut Vec<f64>) -> ndhalo::Result<()> {
///     halo.exchange(on_host)
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not in GPU memory, but the plan is for a GPU",
    note = "copy it there with `DeviceBuffer::from_host` or `to_device`, or use a host plan"
)]
pub trait DeviceFields<'a> {
    /// One view for each array, in order.
    fn into_views(self) -> impl AsRef<[DeviceView<'a>]>;
}

#[diagnostic::do_not_recommend]
impl<'a, V: Into<DeviceView<'a>>> DeviceFields<'a> for V {
    fn into_views(self) -> impl AsRef<[DeviceView<'a>]> {
        [self.into()]
    }
}

impl<'a, V: Into<DeviceView<'a>>, const N: usize> DeviceFields<'a> for [V; N] {
    fn into_views(self) -> impl AsRef<[DeviceView<'a>]> {
        self.map(V::into)
    }
}

impl<'a> DeviceFields<'a> for &mut [DeviceView<'a>] {
    fn into_views(self) -> impl AsRef<[DeviceView<'a>]> {
        self
    }
}
