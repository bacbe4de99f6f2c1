//! Counts the process's live bytes, and each rank's allocations.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

static LIVE_BYTES: AtomicUsize = AtomicUsize::new(0);

thread_local!(static THREAD_BYTES: Cell<usize> = const { Cell::new(0) });
thread_local!(static RANK_TALLY: Cell<Option<&'static AtomicUsize>> = const { Cell::new(None) });

pub struct Counting;

// SAFETY: the system allocator does the work, and counting allocates nothing.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LIVE_BYTES.fetch_add(layout.size(), Relaxed);
        THREAD_BYTES.set(THREAD_BYTES.get() + layout.size());
        if let Some(tally) = RANK_TALLY.get() {
            tally.fetch_add(1, Relaxed);
        }
        // SAFETY: the contract is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        LIVE_BYTES.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the contract is the same.
        unsafe { System.dealloc(memory, layout) }
    }
}

pub fn live_bytes() -> usize {
    LIVE_BYTES.load(Relaxed)
}

/// All that this thread has allocated, whether freed or not.
pub fn bytes_of_this_thread() -> usize {
    THREAD_BYTES.get()
}

/// The allocations of all threads in the calling rank's pool.
pub struct Tally(&'static AtomicUsize);

impl Tally {
    pub fn of_this_rank() -> Self {
        let tally: &AtomicUsize = Box::leak(Box::default());
        rayon::broadcast(|_| RANK_TALLY.set(Some(tally)));
        let tally = Self(tally);
        assert_eq!(tally.during(|| drop(std::hint::black_box(Box::new(0)))), 1, "it counts");
        tally
    }

    pub fn during(&self, work: impl FnOnce()) -> usize {
        let before = self.0.load(Relaxed);
        work();
        self.0.load(Relaxed) - before
    }
}
