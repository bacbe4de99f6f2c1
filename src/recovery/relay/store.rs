//! The memory of a log: chunks that are filled from their start, and used again after a checkpoint.
//! If the node has other processes, they can map the chunks and read messages where they lie.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::{Deref, Range};
use std::sync::{Arc, Weak};

use bytemuck::{Pod, Zeroable};
use parking_lot::Mutex;

use crate::transport::shared::{Commons, CommonsId};
use crate::{Buffer, Result};

/// New chunks grow with the log between these sizes.
const SMALLEST_CHUNK: usize = 64 << 10;
const LARGEST_CHUNK: usize = 8 << 20;

/// Messages start on cache lines of their own.
const ALIGNMENT: usize = 64;

pub(super) enum Chunk {
    Heap(Vec<u8>),
    Private(Buffer<u8>),
    /// Ours, which other processes can open while we hold the file.
    Shared(Arc<Commons>, CommonsId, #[expect(dead_code, reason = "held open")] Option<File>),
    /// Another's.
    Mapped(Arc<Commons>),
}

/// Who may map a store's chunks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Readers {
    Nobody,
    Threads,
    Processes,
}

/// The chunks of ranks that are threads, whose files together would be too many to hold open.
static AMONG_THREADS: Mutex<Vec<(CommonsId, Weak<Commons>)>> = Mutex::new(Vec::new());

impl Chunk {
    fn raw(&self) -> *mut [u8] {
        match self {
            Self::Heap(bytes) => std::ptr::from_ref(&bytes[..]).cast_mut(),
            Self::Private(buffer) => buffer.as_raw(),
            Self::Shared(commons, ..) | Self::Mapped(commons) => commons.as_raw(),
        }
    }

    fn shared(len: usize, readers: Readers) -> std::io::Result<Self> {
        let (file, id) = Commons::create(len)?;
        let commons = Arc::new(Commons::open(id)?);
        commons.touch();
        if readers == Readers::Threads {
            let mut all = AMONG_THREADS.lock();
            all.retain(|(_, commons)| commons.strong_count() > 0);
            all.push((id, Arc::downgrade(&commons)));
        }
        Ok(Self::Shared(commons, id, Some(file).filter(|_| readers == Readers::Processes)))
    }

    /// Fails once its owner has died, or let go of it.
    pub fn map(id: CommonsId) -> std::io::Result<Self> {
        let known = AMONG_THREADS.lock().iter().find(|it| it.0 == id).and_then(|it| it.1.upgrade());
        known.map_or_else(|| Commons::open(id).map(Arc::new), Ok).map(Self::Mapped)
    }
}

/// A message, or a part of one. Nobody writes it while it is read.
#[derive(Clone)]
pub(crate) struct Bytes {
    chunk: Arc<Chunk>,
    range: Range<usize>,
}

/// Where another process of the node finds a message.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Place {
    pub chunk: CommonsId,
    range: [usize; 2],
}

impl Bytes {
    /// # Safety
    ///
    /// `chunk` is the one that `place` names. Its owner has finished writing the message, and
    /// leaves it alone for as long as the result is read.
    pub(super) unsafe fn at(chunk: Arc<Chunk>, Place { range: [start, end], .. }: Place) -> Self {
        assert!(start <= end && end <= chunk.raw().len(), "a message lies within its chunk");
        Self { chunk, range: start..end }
    }

    pub(super) fn place(&self) -> Option<Place> {
        let Chunk::Shared(_, chunk, _) = *self.chunk else { return None };
        Some(Place { chunk, range: [self.range.start, self.range.end] })
    }

    pub(super) fn part(&self, part: Range<usize>) -> Self {
        assert!(part.start <= part.end && part.end <= self.len(), "a part lies within its whole");
        let range = self.range.start + part.start..self.range.start + part.end;
        Self { chunk: self.chunk.clone(), range }
    }
}

impl From<Vec<u8>> for Bytes {
    fn from(bytes: Vec<u8>) -> Self {
        Self { range: 0..bytes.len(), chunk: Arc::new(Chunk::Heap(bytes)) }
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        let start = self.chunk.raw().cast::<u8>().wrapping_add(self.range.start);
        // SAFETY: the range lies within the chunk, and has been written. Our own store does not use
        // a chunk again while we hold it; for another's, see `at`.
        unsafe { std::slice::from_raw_parts(start, self.range.len()) }
    }
}

pub(super) struct Store {
    readers: Readers,
    /// For each era, its chunks, and the bytes that are used of the last.
    eras: BTreeMap<u64, (Vec<Arc<Chunk>>, usize)>,
    /// Those of past eras, in which a buddy may still have a checkpoint.
    retired: Vec<Arc<Chunk>>,
    free: Vec<Arc<Chunk>>,
}

impl Store {
    pub fn new(readers: Readers) -> Self {
        Self { readers, eras: BTreeMap::new(), retired: Vec::new(), free: Vec::new() }
    }

    /// Keeps `len` bytes, which `write` fills, until `era` is retired.
    pub fn append(
        &mut self,
        era: u64,
        len: usize,
        write: impl FnOnce(&mut [u8]) -> Result<()>,
    ) -> Result<Bytes> {
        let (chunks, used) = self.eras.entry(era).or_default();
        if chunks.last().is_none_or(|chunk| *used + len > chunk.raw().len()) {
            let fitting = self.free.iter().position(|chunk| chunk.raw().len() >= len);
            chunks.push(match fitting {
                Some(at) => self.free.remove(at),
                None => {
                    let so_far: usize = chunks.iter().map(|chunk| chunk.raw().len()).sum();
                    let each = len.next_multiple_of(ALIGNMENT);
                    let wanted = so_far.max(each.saturating_mul(8));
                    // Messages are mostly of one length, so none of the chunk goes unused.
                    let count = wanted.clamp(SMALLEST_CHUNK, LARGEST_CHUNK) / each;
                    allocate(each * count.max(1), self.readers)?
                }
            });
            *used = 0;
        }
        let (chunk, range) = (chunks[chunks.len() - 1].clone(), *used..*used + len);
        *used = range.end.next_multiple_of(ALIGNMENT);
        let start = chunk.raw().cast::<u8>().wrapping_add(range.start);
        // SAFETY: the range lies within the chunk, and no `Bytes` that is still read covers it.
        write(unsafe { std::slice::from_raw_parts_mut(start, len) })?;
        Ok(Bytes { chunk, range })
    }

    /// Ends the eras before `era`, and frees the chunks that none has needed since the last call.
    pub fn retire(&mut self, era: u64) {
        let past = self.eras.extract_if(1..era, |_, _| true);
        self.retired.extend(past.flat_map(|(_, (chunks, _))| chunks));
        self.free.clear();
    }

    /// Lets the retired chunks be written again.
    ///
    /// # Safety
    ///
    /// Every rank has committed the checkpoint that retired them.
    pub unsafe fn recycle(&mut self) {
        let unread = self.retired.drain(..).filter(|chunk| Arc::strong_count(chunk) == 1);
        self.free.extend(unread);
        self.free.sort_by_key(|chunk| chunk.raw().len());
    }

    pub fn memory_bytes(&self) -> usize {
        let in_use = self.eras.values().flat_map(|(chunks, _)| chunks);
        in_use.chain(&self.retired).chain(&self.free).map(|chunk| chunk.raw().len()).sum()
    }
}

fn allocate(len: usize, readers: Readers) -> Result<Arc<Chunk>> {
    // Without room to share, the transport carries the messages.
    let shared = (readers != Readers::Nobody).then(|| Chunk::shared(len, readers).ok()).flatten();
    Ok(Arc::new(shared.map_or_else(|| Buffer::zeroed(len).map(Chunk::Private), Ok)?))
}
