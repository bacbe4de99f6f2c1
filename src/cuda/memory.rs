//! Untyped memory: on a GPU, pinned on the host, or a neighbour's. Freeing any of it first waits
//! for the GPU, as `cuMemFree` is free to, so no queued kernel outlives its memory.

use std::ffi::c_char;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use cudarc::driver::sys::{self, CUresult};

use super::Gpu;
use super::context::{Context, call, check, get};
use crate::Result;
use crate::error::ensure;

/// How another rank of the node finds an allocation or an event.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Share {
    /// In its owner's process.
    pub address: u64,
    has_handle: u64,
    handle: [c_char; 64],
}

impl Share {
    pub(super) fn new(address: u64, handle: Option<Result<[c_char; 64]>>) -> Result<Self> {
        let has_handle = handle.is_some().into();
        Ok(Self { address, has_handle, handle: handle.unwrap_or(Ok([0; 64]))? })
    }

    /// For another process.
    pub(super) fn handle(&self) -> Option<[c_char; 64]> {
        (self.has_handle != 0).then_some(self.handle)
    }
}

pub(crate) struct Allocation {
    context: &'static Context,
    /// Zero if it is empty.
    pub address: u64,
    pub bytes: usize,
}

impl Allocation {
    pub(crate) fn empty(context: &'static Context) -> Self {
        Self { context, address: 0, bytes: 0 }
    }

    /// Its contents are arbitrary.
    pub(crate) fn new(context: &'static Context, bytes: usize) -> Result<Self> {
        if bytes == 0 {
            return Ok(Self::empty(context));
        }
        let (_current, mut address) = (context.enter()?, 0);
        // SAFETY: the context is current.
        let code = unsafe { sys::cuMemAlloc_v2(&mut address, bytes.min(isize::MAX as usize / 2)) };
        ensure!(
            code != CUresult::CUDA_ERROR_OUT_OF_MEMORY,
            System,
            "GPU {} is out of memory, and refused {bytes} bytes; use more GPUs or less data",
            context.ordinal
        );
        check("cuMemAlloc", code).map(|()| Self { context, address, bytes })
    }

    /// It is ready for work on any stream.
    pub(crate) fn holding<T: Pod>(gpu: &Gpu, values: &[T]) -> Result<Self> {
        let allocation = Self::new(gpu.context, size_of_val(values))?;
        if !values.is_empty() {
            allocation.write(gpu, bytemuck::cast_slice(values))?;
        }
        Ok(allocation)
    }

    /// Copies `bytes` to the start, and waits until they are there.
    pub(super) fn write(&self, gpu: &Gpu, bytes: &[u8]) -> Result<()> {
        // SAFETY: the bytes are borrowed until the stream is idle.
        unsafe { self.start_write(gpu, bytes) }.and(gpu.synchronize())
    }

    /// Queues a copy of `bytes` to the start.
    ///
    /// # Safety
    ///
    /// The bytes stay valid and unchanged until the copy is done.
    pub(crate) unsafe fn start_write(&self, gpu: &Gpu, bytes: *const [u8]) -> Result<()> {
        assert!(bytes.len() <= self.bytes, "a copy fits its target");
        // SAFETY: by this function's contract.
        gpu.with_context(|| unsafe {
            call!(cuMemcpyHtoDAsync_v2(self.address, bytes.cast(), bytes.len(), gpu.stream()))
        })
    }

    /// Queues a copy of the bytes at `source`, on any GPU, to `target` in this allocation.
    ///
    /// # Safety
    ///
    /// The source stays valid and unchanged until the copy is done.
    pub(crate) unsafe fn start_copy(
        &self,
        gpu: &Gpu,
        target: Range<usize>,
        source: u64,
    ) -> Result<()> {
        assert!(target.end <= self.bytes, "a copy fits its target");
        let address = self.address + target.start as u64;
        // SAFETY: by this function's contract.
        gpu.with_context(|| unsafe {
            call!(cuMemcpyAsync(address, source, target.len(), gpu.stream()))
        })
    }

    pub(crate) fn share(&self, between_processes: bool) -> Result<Share> {
        let _current = self.context.enter()?;
        // SAFETY: the address is the start of a live allocation.
        let export =
            || unsafe { get!(cuIpcGetMemHandle(self.address)) }.map(|handle| handle.reserved);
        Share::new(self.address, between_processes.then(export))
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if self.bytes > 0 {
            // SAFETY: the allocation is ours, and idle.
            self.context.release_when_idle(|| unsafe { call!(cuMemFree_v2(self.address)) });
        }
    }
}

/// An allocation of another rank of the node, which our kernels can read.
pub(crate) struct PeerAllocation {
    context: &'static Context,
    pub address: u64,
    is_mapped: bool,
}

impl PeerAllocation {
    /// # Safety
    ///
    /// A rank of this node shared the allocation, and keeps it until this is dropped.
    pub(crate) unsafe fn open(context: &'static Context, share: &Share) -> Result<Self> {
        let Some(reserved) = share.handle() else {
            return Ok(Self { context, address: share.address, is_mapped: false });
        };
        let _current = context.enter()?;
        let flags = sys::CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS as u32;
        // SAFETY: by this function's contract.
        let address =
            unsafe { get!(cuIpcOpenMemHandle_v2(sys::CUipcMemHandle { reserved }, flags)) }?;
        Ok(Self { context, address, is_mapped: true })
    }
}

impl Drop for PeerAllocation {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and idle.
        let unmap = || unsafe { call!(cuIpcCloseMemHandle(self.address)) };
        self.context.release_when_idle(|| if self.is_mapped { unmap() } else { Ok(()) });
    }
}

/// Page-locked host memory. With unified addressing, kernels reach it at the same address.
pub(crate) struct Pinned {
    context: &'static Context,
    pub start: *mut u8,
    pub bytes: usize,
}

// SAFETY: it only hands out its address; whoever follows that answers for it.
unsafe impl Send for Pinned {}
// SAFETY: as above.
unsafe impl Sync for Pinned {}

impl Pinned {
    pub(crate) fn empty(context: &'static Context) -> Self {
        Self { context, start: std::ptr::dangling_mut(), bytes: 0 }
    }

    pub(crate) fn zeroed(context: &'static Context, bytes: usize) -> Result<Self> {
        let _current = context.enter()?;
        // SAFETY: the context is current, and the bytes are written only once they are ours.
        unsafe {
            let start = get!(cuMemHostAlloc(bytes, sys::CU_MEMHOSTALLOC_DEVICEMAP))
                .map_err(|cause| {
                    cause.within(format_args!("cannot pin {bytes} bytes of host memory"))
                })?
                .cast::<u8>();
            start.write_bytes(0, bytes);
            Ok(Self { context, start, bytes })
        }
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        if self.bytes > 0 {
            // SAFETY: the allocation is ours, and idle.
            self.context.release_when_idle(|| unsafe { call!(cuMemFreeHost(self.start.cast())) });
        }
    }
}
