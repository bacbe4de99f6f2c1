//! One block of memory that two ranks share.
//!
//! | Bytes | Contents |
//! |---|---|
//! | 0–127 | The lease, and how many ranks have let go |
//! | 128–191 | The flag, the message's header, and a payload of up to 24 bytes |
//! | 192– | A longer payload |

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use bytemuck::{Pod, Zeroable};
use memmap2::{MmapOptions, MmapRaw};

use super::linux;
use super::trade::{Flagged, Word};
use crate::Buffer;

const LEASE: usize = 0;
const DEPARTURES: usize = 4;
const FLAG: usize = 128;
const HEADER: usize = FLAG + 8;
const INLINE: usize = HEADER + Slot::HEADER_BYTES;
const BODY: usize = FLAG + 64;

/// A slot's place in its maker's arena.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct SlotAddress {
    pub(super) offset: u64,
    pub(super) len: u64,
}

pub(crate) struct Slot {
    start: *mut u8,
    capacity: usize,
    backing: Box<Backing>,
}

enum Backing {
    InProcess(#[expect(dead_code, reason = "held to be freed")] Arc<Buffer<u8>>),
    File(#[expect(dead_code, reason = "held to be unmapped")] MmapRaw, Arc<File>, SlotAddress),
}

// SAFETY: the memory belongs to no thread; the trade protocol orders all access to it.
unsafe impl Send for Slot {}
// SAFETY: a shared slot gives out only atomics and raw pointers.
unsafe impl Sync for Slot {}

impl Slot {
    pub(super) const OVERHEAD: usize = BODY;
    pub(crate) const HEADER_BYTES: usize = 32;

    pub(super) fn in_process(memory: Arc<Buffer<u8>>) -> Self {
        let (start, capacity) = (memory.as_raw().cast(), memory.as_raw().len() - BODY);
        Self { start, capacity, backing: Box::new(Backing::InProcess(memory)) }
    }

    pub(super) fn mapped(file: Arc<File>, address: SlotAddress) -> io::Result<Self> {
        let len = address.len as usize;
        let map = MmapOptions::new().offset(address.offset).len(len).populate().map_raw(&*file)?;
        let start = map.as_mut_ptr();
        Ok(Self {
            start,
            capacity: len - BODY,
            backing: Box::new(Backing::File(map, file, address)),
        })
    }

    #[inline(always)]
    fn word(&self, offset: usize) -> &AtomicU32 {
        // SAFETY: the offsets used are aligned, in bounds, and only ever accessed atomically.
        unsafe { AtomicU32::from_ptr(self.start.add(offset).cast()) }
    }

    pub(crate) fn lease(&self) -> &AtomicU32 {
        self.word(LEASE)
    }

    /// Room for [`Self::HEADER_BYTES`], aligned to eight.
    #[inline(always)]
    pub(crate) fn header(&self) -> *mut u8 {
        self.start.wrapping_add(HEADER)
    }

    /// Room for 24 bytes on the flag's cache line, aligned to eight.
    #[inline(always)]
    pub(crate) fn inline(&self) -> *mut u8 {
        self.start.wrapping_add(INLINE)
    }

    /// Room for [`Self::capacity`] bytes, aligned to a cache line.
    #[inline(always)]
    pub(crate) fn body(&self) -> *mut u8 {
        self.start.wrapping_add(BODY)
    }

    /// Where a whole message of `len` bytes goes.
    #[inline(always)]
    pub(crate) fn place_for(&self, len: usize) -> *mut u8 {
        if len <= BODY - INLINE { self.inline() } else { self.body() }
    }

    #[inline(always)]
    pub(crate) fn capacity(&self) -> usize {
        self.capacity
    }
}

impl Flagged for Slot {
    #[inline(always)]
    fn flag(&self) -> &impl Word {
        self.word(FLAG)
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        // The maker may let go before its peer has attached, so the second to go frees the pages.
        if let Backing::File(_, file, address) = &*self.backing
            && self.word(DEPARTURES).fetch_add(1, Ordering::AcqRel) == 1
        {
            linux::free(file, address.offset, address.len);
        }
    }
}
