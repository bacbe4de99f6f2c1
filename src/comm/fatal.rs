//! Ending the job with one message, however many ranks have it.
//!
//! No collective can choose who speaks, since the others may never come. So a rank silences those
//! above it, and gives those below a moment to silence it. It does not fail the job meanwhile, or
//! they would get that error before they reach their own.

use std::fmt::Display;
use std::io::Write;
use std::time::{Duration, Instant};

use super::Communicator;
use super::letter::Notice;
use super::stall::print_whole;
use super::wait::PATIENCE;

/// How long a lower rank has to come with an error of its own.
const GRACE: Duration = Duration::from_secs(1);

/// For each doubling of its number, a rank stays quiet this long. If all ranks call, only the first
/// few then write to all the others.
const STAGGER: Duration = Duration::from_millis(20);

/// Lets the launcher pass the message on before it ends the job.
const LAST_WORDS: Duration = Duration::from_millis(50);

impl Communicator {
    /// Prints `message` and ends every process of the job with status 1. Any number of ranks may
    /// call it: only the lowest prints, of those that do so within a second of the first.
    pub fn fatal(&self, message: impl Display) -> ! {
        let (runtime, called) = (self.runtime(), Instant::now());
        let (rank, size) = (runtime.rank(), runtime.size());
        // There is nobody to tell if these fail, and the job ends all the same.
        let _ = std::io::stdout().flush();
        let silence = |mut ranks: std::ops::Range<usize>| {
            let _ = ranks.try_for_each(|other| runtime.notify(other, Notice::Fatal, &[]));
        };
        let listen_until = |end: Instant| loop {
            runtime.poll();
            if Instant::now() >= end {
                break !runtime.ledger.lock().is_silenced;
            }
            std::thread::sleep(Duration::from_millis(1));
        };
        if listen_until(called + STAGGER * (rank + 1).ilog2()) {
            silence(rank + 1..size);
        }
        if rank > 0 && !listen_until(called + GRACE) || runtime.ledger.lock().is_silenced {
            // The speaker ends this process, unless it has died.
            listen_until(called + PATIENCE);
        }
        silence(0..rank);
        print_whole(format!("ndhalo: fatal error on rank {rank}: {message}"));
        if runtime.transport().in_process() {
            std::process::exit(1);
        }
        listen_until(Instant::now() + LAST_WORDS);
        runtime.transport().abort()
    }
}
