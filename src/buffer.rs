//! Zeroed storage, on huge pages where it is large enough to gain from them.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use memmap2::MmapMut;

use crate::Result;
use crate::error::{ensure, error};

const HUGE_PAGE: usize = 2 << 20;

/// Below this size, rounding up to a huge page would more than double the memory.
const HUGE_FROM: usize = HUGE_PAGE / 2;

/// The pair of cache lines that processors fetch together.
const ALIGNMENT: usize = 128;

/// A fixed-length, zeroed slice that is aligned to cache lines and, from 1 MiB up, sits on huge
/// pages where the system gives them. Containers store their values in one.
pub struct Buffer<T> {
    start: NonNull<T>,
    len: usize,
    backing: Allocation,
    _values: PhantomData<T>,
}

/// Keeps a [`Buffer`]'s memory from being freed, for views of it that another language holds.
#[derive(Clone)]
pub struct Allocation(#[expect(dead_code, reason = "held to be freed")] Option<Arc<Backing>>);

enum Backing {
    Heap(#[expect(dead_code, reason = "held to be freed")] Vec<u8>),
    Mapped(#[expect(dead_code, reason = "held to be unmapped")] MmapMut),
}

// SAFETY: a buffer owns its values, as a `Box<[T]>` does.
unsafe impl<T: Send> Send for Buffer<T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for Buffer<T> {}

impl<T: Pod> Buffer<T> {
    /// Allocates `len` zeroed values. Fails if the size overflows or the system refuses it.
    pub fn zeroed(len: usize) -> Result<Self> {
        let bytes = len.saturating_mul(size_of::<T>());
        ensure!(
            bytes <= isize::MAX as usize / 2,
            InvalidArgument,
            "{len} values of {} bytes overflow the address space; use fewer on each rank",
            size_of::<T>()
        );
        let refused = || {
            error!(
                System,
                "the system refused {bytes} bytes of memory; use more nodes or less data"
            )
        };
        let huge = bytes >= HUGE_FROM;
        let alignment = align_of::<T>().max(if huge { HUGE_PAGE } else { ALIGNMENT });
        let padded = bytes.next_multiple_of(alignment) + alignment;
        let (base, backing) = if huge {
            let mut map = MmapMut::map_anon(padded).map_err(|_| refused())?;
            // Only a hint: without huge pages the memory works all the same.
            #[cfg(target_os = "linux")]
            let _ = map.advise(memmap2::Advice::HugePage);
            (map.as_mut_ptr(), Backing::Mapped(map))
        } else {
            let mut heap = bytemuck::try_zeroed_vec(padded).map_err(|()| refused())?;
            (heap.as_mut_ptr(), Backing::Heap(heap))
        };
        let start = base.map_addr(|address| address.next_multiple_of(alignment));
        let start = NonNull::new(start.cast()).ok_or_else(refused)?;
        Ok(Self { start, len, backing: Allocation(Some(Arc::new(backing))), _values: PhantomData })
    }
}

impl<T> Buffer<T> {
    /// A hold on the memory, which stays valid until both it and the buffer have been dropped.
    pub fn allocation(&self) -> Allocation {
        self.backing.clone()
    }

    /// The values, without forming a reference that a transfer in flight would contradict.
    pub(crate) fn as_raw(&self) -> *mut [T] {
        std::ptr::slice_from_raw_parts_mut(self.start.as_ptr(), self.len)
    }
}

impl<T: Zeroable> Default for Buffer<T> {
    fn default() -> Self {
        Self { start: NonNull::dangling(), len: 0, backing: Allocation(None), _values: PhantomData }
    }
}

impl<T> Deref for Buffer<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: the backing holds `len` aligned values, and zero bytes are valid ones.
        unsafe { &*self.as_raw() }
    }
}

impl<T> DerefMut for Buffer<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`, and `self` is borrowed exclusively.
        unsafe { &mut *self.as_raw() }
    }
}

impl<T: std::fmt::Debug> std::fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        (**self).fmt(f)
    }
}
