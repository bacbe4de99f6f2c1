//! What most programs need of their job: dividing work, taking turns, input, and the time.

use std::io::Write;
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use super::letter::Label;
use super::vote::Claim;
use super::{Communicator, Kind};
use crate::Result;
use crate::error::error;

/// Where part number `part` starts when `len` things are cut into `parts`. The first `len % parts`
/// have one more than the others.
pub(crate) fn even_start(len: usize, parts: usize, part: usize) -> usize {
    part * (len / parts) + part.min(len % parts)
}

impl Communicator {
    /// This rank's share of `0..jobs`. Shares follow each other in rank order, and the first ranks
    /// have one more if need be. It does not communicate.
    pub fn share_of(&self, jobs: usize) -> Range<usize> {
        let start = |rank| even_start(jobs, self.size(), rank);
        start(self.rank())..start(self.rank() + 1)
    }

    /// Runs `work` on one rank after another, in rank order, and flushes standard output after
    /// each. All return when the last has finished. If it fails on a rank, the later ones skip it,
    /// and all get that error. **Collective.**
    pub fn in_turn<R>(&self, work: impl FnOnce() -> Result<R>) -> Result<R> {
        let (rank, claim) = (self.rank(), Claim::of(Kind::InTurn));
        self.just_vote(claim, None, "")?;
        let may_run = match rank.checked_sub(1) {
            Some(before) => self.receive_labelled::<u8>(before, Label::Turn)? == [1],
            None => true,
        };
        let flush = |result| std::io::stdout().flush().map(|()| result).map_err(Into::into);
        let outcome = may_run.then(|| work().and_then(flush));
        let goes_on = [u8::from(matches!(outcome, Some(Ok(_))))];
        self.send_labelled((rank + 1 < self.size()).then_some((rank + 1, goes_on)), Label::Turn)?;
        self.just_vote(claim, outcome.as_ref().and_then(|outcome| outcome.as_ref().err()), "")?;
        outcome.expect("a rank skips its turn only after an error")
    }

    /// Reads a file on rank 0, and gives every rank its bytes, or the error. Only rank 0's `path` is
    /// used. **Collective.**
    pub fn read_file(&self, path: impl AsRef<Path>) -> Result<Vec<u8>> {
        let path = path.as_ref();
        let read = if self.rank() == 0 { std::fs::read(path) } else { Ok(Vec::new()) };
        let mut bytes = self.agree(
            read.map_err(|cause| error!(System, "cannot read {}: {cause}", path.display())),
        )?;
        self.broadcast_vec(&mut bytes, 0).map(|()| bytes)
    }

    /// [`read_file`](Self::read_file) for UTF-8 text. **Collective.**
    pub fn read_text(&self, path: impl AsRef<Path>) -> Result<String> {
        String::from_utf8(self.read_file(&path)?).map_err(|cause| {
            error!(
                InvalidArgument,
                "{} is not text: {cause}; use `read_file`",
                path.as_ref().display()
            )
        })
    }

    /// The wall time since the job started, by a clock that never goes back. The ranks started
    /// theirs together, as they left a collective.
    pub fn elapsed(&self) -> Duration {
        self.runtime().node().started.elapsed()
    }
}
