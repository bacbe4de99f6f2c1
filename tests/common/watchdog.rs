//! Turns a hang into a failure that names its test.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

/// Far longer than any test takes on a busy machine.
pub(super) fn time_limit() -> Duration {
    Duration::from_secs(super::count(120, 3600) as u64)
}

/// Ends the process if `work` does not return, since threads cannot be stopped.
pub(super) fn with_time_limit<R>(work: impl FnOnce() -> R) -> R {
    let (working, ended) = channel::<()>();
    let test = super::test_name();
    let watchdog = std::thread::spawn(move || {
        if ended.recv_timeout(time_limit()) == Err(RecvTimeoutError::Timeout) {
            super::report(&format!("{test} hangs: no end after {:?}", time_limit()));
            std::process::abort();
        }
    });
    let result = work();
    drop(working);
    watchdog.join().expect("the watchdog does not panic");
    result
}
