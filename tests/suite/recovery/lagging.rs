//! Threads that learn of a loss at different times, as processes do.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use itertools::Itertools;
use ndhalo::recovery::{Loop, Recovery};
use ndhalo::transport::{Envelope, Request, ThreadSupport, Transport, thread_job};
use ndhalo::{Communicator, Error, ErrorKind, Result};

/// Hears of nothing until `lag` after it could have. As under ULFM, its probes then fail until it has
/// asked who is lost.
struct Lagging {
    inner: Box<dyn Transport>,
    lag: Duration,
    first_loss: OnceLock<Instant>,
    acknowledged: AtomicUsize,
}

impl Lagging {
    fn known(&self) -> Result<Vec<usize>> {
        let lost = self.inner.lost()?;
        let has_heard = || self.first_loss.get_or_init(Instant::now).elapsed() >= self.lag;
        Ok(if !lost.is_empty() && has_heard() { lost } else { Vec::new() })
    }
}

macro_rules! forward {
    ($($name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {$(
        fn $name(&self, $($argument: $type),*) -> $result {
            self.inner.$name($($argument),*)
        }
    )*};
}

// SAFETY: the inner transport moves all bytes.
unsafe impl Transport for Lagging {
    forward! {
        rank() -> usize;
        size() -> usize;
        name() -> String;
        max_tag() -> u32;
        thread_support() -> ThreadSupport;
        in_process() -> bool;
        test(request: Request) -> Result<bool>;
        cancel(request: Request) -> ();
        meet() -> Result<bool>;
        die() -> ();
    }

    unsafe fn start_send(&self, to: usize, tag: u32, data: *const [u8]) -> Result<Request> {
        // SAFETY: the contract is the same.
        unsafe { self.inner.start_send(to, tag, data) }
    }

    unsafe fn start_receive(
        &self,
        from: Option<usize>,
        tag: u32,
        into: *mut [u8],
    ) -> Result<Request> {
        // SAFETY: the contract is the same.
        unsafe { self.inner.start_receive(from, tag, into) }
    }

    fn probe(&self) -> Result<Option<Envelope>> {
        match self.known()?.len() > self.acknowledged.load(Ordering::Relaxed) {
            true => Err(Error::new(ErrorKind::Transport, "a loss awaits acknowledgement")),
            false => self.inner.probe(),
        }
    }

    fn lost(&self) -> Result<Vec<usize>> {
        self.known().inspect(|lost| self.acknowledged.store(lost.len(), Ordering::Relaxed))
    }
}

/// [`Recovery::run`] on a thread for each of the `lags`, in milliseconds. One that panics is lost.
pub fn run<R: Send>(
    recovery: &Recovery,
    lags: &[u64],
    main: &(dyn Fn(&Communicator, &mut Loop) -> Result<R> + Sync),
) -> Result<Vec<R>> {
    let endings = std::thread::scope(|scope| {
        let spawn = |((inner, team), &lag)| {
            scope.spawn(move || {
                let (lag, (first_loss, acknowledged)) =
                    (Duration::from_millis(lag), Default::default());
                let transport = Box::new(Lagging { inner, lag, first_loss, acknowledged });
                let mut result = None;
                let mut main = |comm: &Communicator, mut time: Loop| {
                    main(comm, &mut time).map(|own| result = Some(own))
                };
                // SAFETY: all ends were made together.
                unsafe { recovery.serve(transport, team, &mut main) }.map(|rank| rank.zip(result))
            })
        };
        let threads =
            thread_job(lags.len()).unwrap().into_iter().zip(lags).map(spawn).collect_vec();
        threads.into_iter().filter_map(|thread| thread.join().ok()).collect_vec()
    });
    let results: Vec<_> = endings.into_iter().flatten_ok().try_collect()?;
    Ok(results.into_iter().sorted_by_key(|(rank, _)| *rank).map(|(_, own)| own).collect())
}
