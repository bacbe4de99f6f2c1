//! Memory that several ranks of a node all map. It goes when the last of them lets go.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::sync::atomic::AtomicU64;

use bytemuck::{Pod, Zeroable};
use memmap2::MmapRaw;

use super::linux;

/// What the ranks need to open it, while its maker holds the file.
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct CommonsId {
    process: u32,
    descriptor: u32,
    nonce: u64,
}

/// One rank's view. The memory starts as zeros.
pub(crate) struct Commons(MmapRaw);

impl Commons {
    pub(crate) fn create(bytes: usize) -> io::Result<(File, CommonsId)> {
        let process = std::process::id();
        let nonce = RandomState::new().hash_one(process);
        let (file, descriptor) = linux::create(nonce)?;
        linux::reserve(&file, 0, bytes as u64)?;
        Ok((file, CommonsId { process, descriptor, nonce }))
    }

    pub(crate) fn open(id: CommonsId) -> io::Result<Self> {
        MmapRaw::map_raw(&linux::open(id.process, id.descriptor, id.nonce)?).map(Self)
    }

    pub(crate) fn as_raw(&self) -> *mut [u8] {
        std::ptr::slice_from_raw_parts_mut(self.0.as_mut_ptr(), self.0.len())
    }

    /// Maps all pages now, which costs less than a fault for each.
    pub(crate) fn touch(&self) {
        // Only a hint: older kernels lack it.
        #[cfg(target_os = "linux")]
        let _ = self.0.advise(memmap2::Advice::PopulateWrite);
    }

    /// The address of `len` bytes.
    #[inline]
    pub(super) fn at(&self, offset: usize, len: usize) -> *mut u8 {
        assert!(offset + len <= self.0.len(), "shared memory is used within its bounds");
        self.0.as_mut_ptr().wrapping_add(offset)
    }

    /// # Safety
    ///
    /// `offset` is a multiple of eight, and every rank only ever accesses that word atomically.
    #[inline]
    pub(super) unsafe fn word(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: by this function's contract.
        unsafe { AtomicU64::from_ptr(self.at(offset, size_of::<u64>()).cast()) }
    }
}
