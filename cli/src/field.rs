//! Arrays on huge pages, whatever their size, so that no route pays for more TLB misses than another.

use std::ops::Range;

use ndhalo::{Buffer, Result};

const HUGE_PAGE_CELLS: usize = (2 << 20) / size_of::<f64>();

/// Every access goes through one pointer, which persistent MPI requests may therefore keep.
pub struct Field {
    base: *mut f64,
    len: usize,
    /// Whether a timed step has found wrong values.
    pub was_wrong: bool,
    _storage: Buffer<f64>,
}

impl Field {
    pub fn zeroed(len: usize) -> Result<Self> {
        let mut storage = Buffer::zeroed(len.max(1).next_multiple_of(HUGE_PAGE_CELLS))?;
        Ok(Self { base: storage.as_mut_ptr(), len, was_wrong: false, _storage: storage })
    }

    pub fn cells(&mut self) -> &mut [f64] {
        self.part(0..self.len)
    }

    pub fn part(&mut self, range: Range<usize>) -> &mut [f64] {
        // SAFETY: `pointer` checks the range, and the storage stays in place as long as `self`.
        unsafe { std::slice::from_raw_parts_mut(self.pointer(range.clone()), range.len()) }
    }

    /// A pointer to the cells `range`, valid for as long as the field.
    pub fn pointer(&self, range: Range<usize>) -> *mut f64 {
        assert!(range.start <= range.end && range.end <= self.len);
        self.base.wrapping_add(range.start)
    }
}
