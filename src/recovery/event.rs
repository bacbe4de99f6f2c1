//! What recovery tells a program.

use std::fmt;
use std::path::PathBuf;

use crate::Error;
use crate::observe::Kind;

/// Something that has happened to a job. One process of the job reports it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// All ranks have committed a checkpoint in memory.
    Committed {
        /// The steps that were done.
        step: usize,
    },
    /// A checkpoint on disk is complete.
    Written {
        /// The steps that were done.
        step: usize,
        /// Its folder.
        path: PathBuf,
    },
    /// A rank is lost, and a spare takes its number while the others stay where they are.
    Replacing {
        /// The rank.
        rank: usize,
        /// The step from which the spare replays.
        step: usize,
    },
    /// That spare has sent again all that the others had received from the lost rank.
    CaughtUp {
        /// The rank.
        rank: usize,
        /// The index of the lost rank's last operation that any other had heard of.
        operation: u64,
    },
    /// The logs do not suffice, so all ranks run `main` again.
    RollingBack {
        /// The ranks that spares take over.
        lost: Vec<usize>,
        /// That of the checkpoint in memory; `None` for the disk's, or else the beginning.
        step: Option<usize>,
    },
    /// A spare has died while it waited.
    SpareLost {
        /// The spares that remain.
        left: usize,
    },
    /// A rank has died after all had finished `main`, so that no process returns its result.
    ResultLost {
        /// The rank.
        rank: usize,
    },
    /// A checkpoint on disk cannot be used. It stays where it is.
    Refused(Error),
    /// The loop goes on from a checkpoint on disk.
    Restarted {
        /// The steps that were done.
        step: usize,
        /// Its folder.
        path: PathBuf,
    },
}

impl Event {
    /// Its variant, in snake case.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Committed { .. } => "committed",
            Self::Written { .. } => "written",
            Self::Replacing { .. } => "replacing",
            Self::CaughtUp { .. } => "caught_up",
            Self::RollingBack { .. } => "rolling_back",
            Self::SpareLost { .. } => "spare_lost",
            Self::ResultLost { .. } => "result_lost",
            Self::Refused(_) => "refused",
            Self::Restarted { .. } => "restarted",
        }
    }

    /// The step of the checkpoint that it concerns.
    pub fn step(&self) -> Option<usize> {
        match *self {
            Self::Committed { step }
            | Self::Written { step, .. }
            | Self::Replacing { step, .. }
            | Self::Restarted { step, .. } => Some(step),
            Self::RollingBack { step, .. } => step,
            Self::CaughtUp { .. }
            | Self::SpareLost { .. }
            | Self::ResultLost { .. }
            | Self::Refused(_) => None,
        }
    }

    /// Whether it is part of every run, and so not printed by default.
    pub fn is_routine(&self) -> bool {
        matches!(self, Self::Committed { .. } | Self::Written { .. })
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Committed { step } => write!(f, "committed a checkpoint at step {step}"),
            Self::Written { step, path } => write!(f, "wrote {} at step {step}", path.display()),
            Self::Replacing { rank, step } => {
                write!(f, "rank {rank} is lost; a spare replays it from step {step}")
            }
            Self::CaughtUp { rank, operation } => {
                write!(f, "rank {rank} has caught up, at its operation {operation}")
            }
            Self::RollingBack { lost, step: Some(step) } => {
                write!(f, "having lost ranks {lost:?}, all roll back to step {step}")
            }
            Self::RollingBack { lost, step: None } => {
                write!(f, "having lost ranks {lost:?}, with no checkpoint in memory, all restart")
            }
            Self::SpareLost { left } => write!(f, "a spare is lost, which leaves {left}"),
            Self::ResultLost { rank } => {
                write!(f, "rank {rank} has died after the job's end, and its result with it")
            }
            Self::Refused(error) => error.fmt(f),
            Self::Restarted { step, path } => {
                write!(f, "restarting at step {step} from {}", path.display())
            }
        }
    }
}

/// What a process is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Stage {
    /// The part of `main` before the loop.
    SetUp,
    /// A step.
    Step,
    /// Making or loading a checkpoint.
    Checkpoint,
    /// The part of `main` after the loop.
    AfterLoop,
    /// Agreeing on a loss, serving a spare, or replaying.
    Recovery,
}

impl Stage {
    /// Its variant, in snake case.
    pub fn name(self) -> &'static str {
        ["set_up", "step", "checkpoint", "after_loop", "recovery"][self as usize]
    }
}

/// A moment at which a process can be [killed](super::Recovery::kill_when): before, in the middle
/// of and after each message that it sends, and when it takes one.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Moment {
    /// Its number among all processes or threads. Those of the spares come last.
    pub process: usize,
    /// The rank that it has now, unless it is a spare.
    pub rank: Option<usize>,
    /// What it is doing.
    pub stage: Stage,
    /// The steps that it has done.
    pub step: usize,
    /// The operation that it has started last.
    pub operation: Option<Kind>,
    /// Whether it has written half of a message into the memory from which the receiver reads.
    pub is_writing: bool,
}
