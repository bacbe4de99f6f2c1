//! Values in GPU memory.

use std::marker::PhantomData;
use std::sync::Arc;

use bytemuck::Pod;

use super::context::call;
use super::{Allocation, DeviceView, Gpu};
use crate::Result;
use crate::error::ensure;

/// A fixed number of values in a GPU's memory. All work on it is ordered on the stream of the
/// [`Gpu`] that it was made with. Dropping it waits for that GPU.
pub struct DeviceBuffer<T> {
    allocation: Arc<Allocation>,
    gpu: Gpu,
    len: usize,
    _values: PhantomData<T>,
}

impl<T: Pod> DeviceBuffer<T> {
    /// Allocates `len` zeroed values.
    pub fn zeroed(gpu: &Gpu, len: usize) -> Result<Self> {
        let allocation = Allocation::new(gpu.context, len.saturating_mul(size_of::<T>()))?;
        if allocation.bytes > 0 {
            // SAFETY: these are the allocation's own bytes.
            gpu.with_context(|| unsafe {
                call!(cuMemsetD8Async(allocation.address, 0, allocation.bytes, gpu.stream()))
            })?;
        }
        Ok(Self { allocation: allocation.into(), gpu: gpu.clone(), len, _values: PhantomData })
    }

    /// Allocates a copy of `values`.
    pub fn from_host(gpu: &Gpu, values: &[T]) -> Result<Self> {
        let allocation = Allocation::holding(gpu, values)?.into();
        Ok(Self { allocation, gpu: gpu.clone(), len: values.len(), _values: PhantomData })
    }

    /// Waits for the stream, and gives the values.
    pub fn to_host(&self) -> Result<Vec<T>> {
        let mut values = bytemuck::zeroed_vec(self.len);
        self.copy_to_host(&mut values).map(|()| values)
    }

    /// Replaces the values after the stream's work so far, and waits for that.
    pub fn copy_from_host(&mut self, values: &[T]) -> Result<()> {
        if self.has_bytes_for(values)? {
            self.allocation.write(&self.gpu, bytemuck::cast_slice(values))?;
        }
        Ok(())
    }

    /// Waits for the stream, and copies the values into `values`.
    pub fn copy_to_host(&self, values: &mut [T]) -> Result<()> {
        if !self.has_bytes_for(values)? {
            return Ok(());
        }
        let (Allocation { address, bytes, .. }, gpu) = (&*self.allocation, &self.gpu);
        // SAFETY: the lengths match, and `values` is borrowed until the stream is idle.
        let copy = || unsafe {
            call!(cuMemcpyDtoHAsync_v2(values.as_mut_ptr().cast(), *address, *bytes, gpu.stream()))
        };
        gpu.with_context(copy).and(gpu.synchronize())
    }

    fn has_bytes_for(&self, values: &[T]) -> Result<bool> {
        ensure!(
            values.len() == self.len,
            InvalidArgument,
            "`values` has length {}, but the GPU's buffer {}; make them equally long",
            values.len(),
            self.len
        );
        Ok(self.allocation.bytes > 0)
    }

    /// The number of values.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no values.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The address of the first value on the GPU, for the program's kernels.
    pub fn address(&self) -> u64 {
        self.allocation.address
    }

    /// Keeps the memory from being freed, for views of it that another library holds.
    pub fn allocation(&self) -> Arc<dyn Send + Sync> {
        self.allocation.clone()
    }

    /// Its GPU and stream.
    pub fn gpu(&self) -> &Gpu {
        &self.gpu
    }

    /// The values as an array with one axis.
    pub fn view(&mut self) -> DeviceView<'_> {
        DeviceView::of::<T>(&self.gpu, self.address(), std::slice::from_ref(&self.len), None)
    }

    /// The values as an array in C order: a box halo's local shape, or `[entries, values an entry]`.
    pub fn shaped<'a>(&'a mut self, shape: &'a [usize]) -> Result<DeviceView<'a>> {
        ensure!(
            shape.iter().try_fold(1, |cells: usize, &len| cells.checked_mul(len)) == Some(self.len),
            InvalidArgument,
            "`shape` is {shape:?}, but the buffer has {} values; pass a shape with as many",
            self.len
        );
        Ok(DeviceView::of::<T>(&self.gpu, self.address(), shape, None))
    }
}

impl<T> std::fmt::Debug for DeviceBuffer<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("DeviceBuffer").field("len", &self.len).field("gpu", &self.gpu).finish()
    }
}
