//! What every error must say.

use ndhalo::{ErrorKind, Result};

/// Checks the kind, and that the message has all the `phrases`: the rank, argument and remedy.
#[track_caller]
pub fn assert_error<T>(outcome: Result<T>, kind: ErrorKind, phrases: &[&str]) {
    let Err(error) = outcome else {
        panic!("expected {kind:?} with {phrases:?}, but the call succeeded");
    };
    let message = error.to_string();
    assert!(
        error.kind() == kind && phrases.iter().all(|phrase| message.contains(phrase)),
        "expected {kind:?} with {phrases:?}, but got {:?}: {message}",
        error.kind()
    );
}
