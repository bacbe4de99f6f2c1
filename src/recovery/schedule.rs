//! When checkpoints fall due. Nothing here depends on timing, so a replay decides as the run did.

use super::Recovery;

const MEMORY_EVERY: usize = 500;
const DISK_EVERY: usize = 5000;

/// The ranks compare their logs at least this often, in steps.
const LONGEST_GAP: usize = 64;

/// Arrays that take turns under one name come round within so many steps.
const MOST_DELAY: usize = 3;

/// The greatest of each over all ranks.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct Audit {
    /// The bytes logged since the checkpoint, and in any one step.
    pub logged: usize,
    pub longest_step: usize,
    /// Whether a loss would now make all roll back.
    pub is_unrepeatable: usize,
    /// Whether the state's fields have other plans than those that the set-up gave them.
    pub is_displaced: usize,
}

/// From one checkpoint to the next.
#[derive(Default)]
pub(super) struct Schedule {
    first_step: usize,
    next_audit: usize,
    logged: usize,
    longest_step: usize,
    delay: usize,
}

impl Schedule {
    pub fn since(first_step: usize) -> Self {
        Self { first_step, ..Self::default() }
    }

    fn has_passed_multiple(&self, step: usize, every: usize) -> bool {
        step / every > self.first_step / every
    }

    pub fn is_disk_due(&self, step: usize, options: &Recovery) -> bool {
        let every = options.disk_every.or(options.every).unwrap_or(DISK_EVERY);
        options.folder.is_some() && self.has_passed_multiple(step, every)
    }

    fn is_due(&self, step: usize, options: &Recovery) -> bool {
        self.has_passed_multiple(step, options.every.unwrap_or(MEMORY_EVERY))
            || self.is_disk_due(step, options)
    }

    /// Notes what has been `logged` after `step` steps, and gives this rank's figures if an audit
    /// is due.
    pub fn note(&mut self, step: usize, logged: usize, options: &Recovery) -> Option<[usize; 2]> {
        self.longest_step = self.longest_step.max(logged - self.logged);
        self.logged = logged;
        (step >= self.next_audit || self.is_due(step, options))
            .then_some([logged, self.longest_step])
    }

    /// Whether to make a checkpoint now.
    pub fn decide(&mut self, step: usize, audit: Audit, options: &Recovery) -> bool {
        let room = options.log_limit.saturating_sub(audit.logged);
        let steps_left = room / audit.longest_step.max(1);
        if steps_left > MOST_DELAY && audit.is_unrepeatable == 0 && !self.is_due(step, options) {
            // Steps may grow twice as long before the log overflows.
            self.next_audit = step + ((steps_left - MOST_DELAY) / 2).clamp(1, LONGEST_GAP);
            return false;
        }
        (self.next_audit, self.delay) = (step + 1, self.delay + 1);
        audit.is_displaced == 0 || self.delay > MOST_DELAY
    }
}
