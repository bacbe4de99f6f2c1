//! Keeps a rank's threads at hand. Waking one that sleeps takes as long as a small round.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use rayon::Yield;
use scopeguard::defer;

use crate::comm::Pool;

/// A thread that has no work spins at first, then yields, and after `PATIENCE` naps.
const SPIN: Duration = Duration::from_micros(20);
const PATIENCE: Duration = Duration::from_millis(2);

const NAP: Duration = Duration::from_micros(100);

/// Does the pool's work as it comes, until `is_over`.
fn serve_until(is_over: impl Fn() -> bool) {
    let mut since = Instant::now();
    while !is_over() {
        if rayon::yield_now() == Some(Yield::Executed) {
            since = Instant::now();
        } else if since.elapsed() < SPIN {
            (0..8).for_each(|_| std::hint::spin_loop());
        } else if since.elapsed() < PATIENCE {
            thread::yield_now();
        } else {
            thread::sleep(NAP);
        }
    }
}

/// Runs `work` on this thread, while enough others stay awake to make `threads`.
pub(super) fn keeping_awake<R>(pool: &Pool, threads: usize, work: impl FnOnce() -> R) -> R {
    if threads == 1 {
        return work();
    }
    let (is_over, leader, mut result) = (AtomicBool::new(false), thread::current().id(), None);
    pool.in_place_scope(|scope| {
        for _ in 1..threads {
            // The leader may pick this up while it waits for something else, and must not stay.
            scope.spawn(|_| {
                serve_until(|| is_over.load(Ordering::Relaxed) || thread::current().id() == leader)
            });
        }
        defer!(is_over.store(true, Ordering::Relaxed));
        result = Some(work());
    });
    result.expect("the scope has run")
}

/// Runs `own` on this thread and the `others` on the pool, and waits without falling asleep.
pub(super) fn together(
    pool: &Pool,
    others: impl Iterator<Item: FnOnce() + Send>,
    own: impl FnOnce(),
) {
    let mut others = others.peekable();
    if others.peek().is_none() {
        return own();
    }
    let unfinished = &AtomicUsize::new(0);
    pool.in_place_scope(|scope| {
        for work in others {
            unfinished.fetch_add(1, Ordering::Relaxed);
            scope.spawn(move |_| {
                defer!(unfinished.fetch_sub(1, Ordering::Relaxed););
                work();
            });
        }
        own();
        serve_until(|| unfinished.load(Ordering::Relaxed) == 0);
    });
}
