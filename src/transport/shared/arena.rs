//! Where slots come from. Each rank has one arena, which its neighbours open once.

use std::collections::BTreeMap;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytemuck::{Pod, Zeroable};
use parking_lot::Mutex;

use super::linux;
use super::slot::{Slot, SlotAddress};
use crate::Buffer;

/// Slots that a thread has made and its peer has yet to pick up, by arena and offset.
static SHELF: Mutex<Shelf> = Mutex::new(BTreeMap::new());

type Shelf = BTreeMap<(u64, u64), Arc<Buffer<u8>>>;

/// What a peer needs to open an arena.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct ArenaId {
    process: u32,
    descriptor: u32,
    nonce: u64,
    nonce_address: u64,
}

pub(crate) struct Arena {
    /// `None` among threads, which use ordinary memory.
    file: Option<(Arc<File>, u32)>,
    /// Boxed so that peers can test on it whether they may read this process.
    nonce: Box<u64>,
    next_offset: AtomicU64,
    largest_slot: usize,
}

impl Arena {
    pub(crate) fn new(in_process: bool, largest_slot: usize) -> io::Result<Self> {
        let nonce = RandomState::new().hash_one(std::process::id());
        let file = (!in_process).then(|| linux::create(nonce)).transpose()?;
        let file = file.map(|(file, descriptor)| (Arc::new(file), descriptor));
        Ok(Self { file, nonce: Box::new(nonce), next_offset: AtomicU64::new(0), largest_slot })
    }

    pub(crate) fn id(&self) -> ArenaId {
        ArenaId {
            process: std::process::id(),
            descriptor: self.file.as_ref().map_or(0, |file| file.1),
            nonce: *self.nonce,
            nonce_address: &raw const *self.nonce as u64,
        }
    }

    /// Makes a slot for one peer to attach, or `None` if there is no room.
    pub(crate) fn allocate(&self, capacity: usize) -> Option<(Slot, SlotAddress)> {
        if capacity > self.largest_slot {
            return None;
        }
        let len = (Slot::OVERHEAD + capacity).next_multiple_of(linux::page_size()) as u64;
        let offset = self.next_offset.fetch_add(len, Ordering::Relaxed);
        let address = SlotAddress { offset, len };
        let slot = match &self.file {
            Some((file, _)) => {
                let reserved = linux::reserve(file, offset, len);
                let slot = reserved.and_then(|()| Slot::mapped(file.clone(), address));
                slot.inspect_err(|_| linux::free(file, offset, len)).ok()?
            }
            None => {
                let memory = Arc::new(Buffer::zeroed(len as usize).ok()?);
                SHELF.lock().insert((*self.nonce, offset), memory.clone());
                Slot::in_process(memory)
            }
        };
        Some((slot, address))
    }

    /// Opens the arena of another rank of the same job and node.
    pub(crate) fn open_peer(&self, id: ArenaId) -> io::Result<PeerArena> {
        if self.file.is_none() {
            return Ok(PeerArena { file: None, nonce: id.nonce, reach: Reach::SameProcess });
        }
        let file = linux::open(id.process, id.descriptor, id.nonce)?;
        let mut nonce = [0; 8];
        // SAFETY: `nonce` is ours to write.
        let read =
            unsafe { linux::read_process(id.process, id.nonce_address as usize, &mut nonce) };
        let readable = read.is_ok() && nonce == id.nonce.to_ne_bytes();
        let reach = if readable { Reach::Kernel(id.process) } else { Reach::None };
        Ok(PeerArena { file: Some(Arc::new(file)), nonce: id.nonce, reach })
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        SHELF.lock().retain(|&(nonce, _), _| nonce != *self.nonce);
    }
}

/// How this rank can read a peer's private memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reach {
    None,
    SameProcess,
    /// By a system call on this process.
    Kernel(u32),
}

impl Reach {
    /// Copies from the peer's `address`.
    ///
    /// # Safety
    ///
    /// `into` is valid for writes, and the peer lends as many bytes at `address`.
    pub(crate) unsafe fn read(self, address: usize, into: *mut [u8]) -> io::Result<()> {
        match self {
            // SAFETY: by this function's contract.
            Self::Kernel(process) => unsafe { linux::read_process(process, address, into) },
            Self::None | Self::SameProcess => Err(io::ErrorKind::Unsupported.into()),
        }
    }
}

#[derive(Clone)]
pub(crate) struct PeerArena {
    file: Option<Arc<File>>,
    nonce: u64,
    pub reach: Reach,
}

impl PeerArena {
    /// Attaches, once, a slot that the peer made for this rank.
    pub(crate) fn attach(&self, address: SlotAddress) -> io::Result<Slot> {
        match &self.file {
            Some(file) => Slot::mapped(file.clone(), address),
            None => {
                let memory = SHELF.lock().remove(&(self.nonce, address.offset));
                memory.map(Slot::in_process).ok_or(io::ErrorKind::NotFound.into())
            }
        }
    }
}
