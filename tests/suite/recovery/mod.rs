//! Jobs that lose ranks, and their checkpoints and logs.

mod bad_input;
mod disk;
mod habits;
mod lagging;
mod logs;
mod schedules;
mod workload;

use std::sync::Arc;

use ndhalo::recovery::{Event, Loop, Recovery};
use ndhalo::{Communicator, Result};
use parking_lot::Mutex;

use crate::common::within_turn;

/// How a job has gone.
struct Run<R> {
    results: Result<Vec<R>>,
    events: Vec<Event>,
}

impl<R> Run<R> {
    fn has_rolled_back(&self) -> bool {
        self.events.iter().any(|event| matches!(event, Event::RollingBack { .. }))
    }

    fn has_replayed(&self) -> bool {
        self.events.iter().any(|event| matches!(event, Event::Replacing { .. }))
    }

    fn committed(&self) -> Vec<usize> {
        let step =
            |event: &Event| if let Event::Committed { step } = event { Some(*step) } else { None };
        self.events.iter().filter_map(step).collect()
    }

    /// What the job would have printed.
    fn told(&self) -> String {
        let notable = self.events.iter().filter(|event| !event.is_routine());
        notable.map(|event| format!("{event}\n")).collect()
    }
}

fn run<R: Send>(
    recovery: &Recovery,
    ranks: usize,
    main: impl Fn(&Communicator, &mut Loop) -> Result<R> + Sync,
) -> Run<R> {
    watch(recovery, |recovery| recovery.run(ranks, main))
}

fn watch<R>(recovery: &Recovery, job: impl FnOnce(&Recovery) -> Result<Vec<R>>) -> Run<R> {
    let events = Arc::new(Mutex::new(Vec::new()));
    let kept = events.clone();
    let recovery = recovery.clone().report_with(move |event| kept.lock().push(event.clone()));
    let results = within_turn(|| job(&recovery));
    Run { results, events: std::mem::take(&mut events.lock()) }
}

/// One spare, which takes over from process 1 at its first message after so many steps.
fn losing_at(step: usize) -> Recovery {
    Recovery::new().spares(1).kill_when(move |at| at.process == 1 && at.step == step)
}
