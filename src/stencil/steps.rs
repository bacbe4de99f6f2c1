//! Which steps a run takes.

use std::ops::Range;

use indicatif::{ProgressBar, ProgressStyle};

/// The steps of a run: a count, or a range of step numbers to go on from an earlier run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Steps {
    pub(super) numbers: Range<usize>,
    progress: bool,
}

impl Steps {
    /// The steps, with a progress bar that rank 0 draws if standard error is a terminal.
    pub fn with_progress(steps: impl Into<Self>) -> Self {
        Self { progress: true, ..steps.into() }
    }

    pub(super) fn bar(&self, rank: usize) -> Option<ProgressBar> {
        let style = || ProgressStyle::with_template("{wide_bar} step {pos} of {len}, {eta} left");
        let bar = || ProgressBar::new(self.numbers.len() as u64);
        (self.progress && rank == 0).then(|| bar().with_style(style().expect("a valid template")))
    }
}

impl From<usize> for Steps {
    fn from(count: usize) -> Self {
        (0..count).into()
    }
}

impl From<Range<usize>> for Steps {
    fn from(numbers: Range<usize>) -> Self {
        Self { numbers, progress: false }
    }
}
