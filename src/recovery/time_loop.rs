//! The loop that counts the steps, and makes and loads the checkpoints between them.

use std::fmt;

use super::disk::{Folder, Numbers};
use super::relay::{Checkpoint, SET_UP, Start, Tenure};
use super::schedule::{Audit, Schedule};
use super::state::Part;
use super::words::{Reader, Writer};
use super::{Event, Log, Recovery, Stage, State};
use crate::comm::replay::Counters;
use crate::comm::{Awaited, Waiter};
use crate::error::{ensure, error};
use crate::{Communicator, Result, ops};

/// The era in which all ranks load their state together. No spare replays it.
const LOADING: u64 = SET_UP + 1;

/// The one time loop of a job's `main`.
///
/// A step must depend on nothing but its number, the [`State`], and what `main` has set up before the
/// loop; and it must finish all communication that it begins. Calls whose result depends on timing
/// are refused until the loop has ended or is dropped.
pub struct Loop {
    comm: Communicator,
    options: Recovery,
    /// If the job has spares.
    tenure: Option<Tenure>,
    folder: Option<Folder>,
    phase: Phase,
    /// The steps done, and all that there are.
    step: usize,
    steps: usize,
    schedule: Schedule,
    /// The plans of the state's fields when the loop began, and the runtime's counters then.
    plans: Vec<u64>,
    set_up: Counters,
    pub(super) last_step: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Before,
    Within,
    After,
}

/// What a snapshot has beside the state, for a spare to go on as the lost rank would.
pub(super) struct Bookmark {
    pub pool_threads: usize,
    operations: u64,
    counters: Counters,
    numbers: Numbers,
}

impl Bookmark {
    fn write(&self, writer: &mut Writer<'_>) {
        writer.size(self.pool_threads).number(self.operations);
        writer.number(self.counters.ids).number(self.counters.tags.into());
        writer.number(self.numbers.first).number(self.numbers.next);
    }

    pub fn read(reader: &mut Reader<'_>) -> Result<Self> {
        Ok(Self {
            pool_threads: reader.size()?,
            operations: reader.number()?,
            counters: Counters { ids: reader.number()?, tags: reader.number()? as u32 },
            numbers: Numbers { first: reader.number()?, next: reader.number()? },
        })
    }
}

impl Loop {
    pub(super) fn new(comm: &Communicator, options: &Recovery, tenure: Option<Tenure>) -> Self {
        Self {
            comm: comm.clone(),
            options: options.clone(),
            tenure,
            folder: options.folder.clone().map(Folder::new),
            phase: Phase::Before,
            step: 0,
            steps: 0,
            schedule: Schedule::default(),
            plans: Vec::new(),
            set_up: Counters::default(),
            last_step: None,
        }
    }

    /// The number of the next step, or `None` once so many `steps` are done. The first call may load
    /// the state, and then gives the step after its checkpoint. `state` is called only when it is
    /// needed, and names the same things each time. An error ends the loop. **Collective.**
    pub fn next<'a>(
        &mut self,
        steps: usize,
        state: impl FnOnce() -> State<'a>,
    ) -> Result<Option<usize>> {
        let mut state = Some(state);
        let next = self.advance(steps, &mut || state.take().expect("it is needed once")());
        if !matches!(next, Ok(Some(_))) {
            self.end();
        }
        next
    }

    /// Ends a loop that was left early, so that any call is allowed again.
    pub fn end(&mut self) {
        if std::mem::replace(&mut self.phase, Phase::After) == Phase::Within {
            self.comm.runtime().set_in_loop(false);
            // A generation that is over has no stage.
            let _ = self.set_stage(Stage::AfterLoop);
        }
    }

    /// A copy of what this rank has logged in its set-up and since the last checkpoint. Only a job
    /// with spares logs.
    pub fn log(&self) -> Result<Log> {
        let unlogged = || error!(CallOrder, "a job without spares keeps no log; give it one");
        self.tenure.as_ref().ok_or_else(unlogged)?.core()?.log()
    }

    /// The bytes that this rank has allocated for its log and its own snapshots.
    pub fn memory_bytes(&self) -> usize {
        let core = self.tenure.as_ref().and_then(|tenure| tenure.core().ok());
        core.map_or(0, |mut core| core.life().memory_bytes())
    }

    fn advance<'a>(
        &mut self,
        steps: usize,
        state: &mut dyn FnMut() -> State<'a>,
    ) -> Result<Option<usize>> {
        match self.phase {
            Phase::After => {
                let remedy = "`main` has only one, so tell its phases apart by the step's number";
                return Err(error!(CallOrder, "the loop has ended; {remedy}"));
            }
            Phase::Before => {
                self.steps = steps;
                self.begin(steps, &mut state())?;
            }
            Phase::Within => {
                ensure!(
                    steps == self.steps,
                    InvalidArgument,
                    "`steps` is {steps}, but the loop began with {}; pass the same, and `break` to \
                     end it early",
                    self.steps
                );
                self.step += 1;
                self.set_stage(Stage::Step)?;
                if Some(self.step) != self.last_step || self.step >= steps {
                    self.tend(state)?;
                }
            }
        }
        self.set_stage(Stage::Step)?;
        Ok(Some(self.step).filter(|&step| step < steps && Some(step) != self.last_step))
    }

    fn set_stage(&self, stage: Stage) -> Result<()> {
        if let Some(tenure) = &self.tenure {
            let mut core = tenure.core()?;
            (core.life().stage, core.life().step) = (stage, self.step);
        }
        Ok(())
    }

    fn begin(&mut self, steps: usize, state: &mut State<'_>) -> Result<()> {
        let comm = self.comm.clone();
        let checked = state.check(&comm).and_then(|()| {
            let was_in_loop = comm.runtime().set_in_loop(true);
            ensure!(!was_in_loop, CallOrder, "another loop is running in this job; end it first");
            self.phase = Phase::Within;
            Ok(())
        });
        let arguments = (self.options.digest(), steps, state.digest());
        comm.agree_on("their recovery's options, `steps` or the state", &arguments, checked)?;
        let Some(tenure) = self.tenure.clone() else {
            self.folder.as_ref().map(|_| self.check_cut("the set-up")).transpose()?;
            return self.load_from_disk(steps, state);
        };
        self.check_cut("the set-up")?;
        (self.plans, self.set_up) = (state.plans(), comm.runtime().counters());
        self.set_stage(Stage::Checkpoint)?;
        let start = tenure.core()?.life().start;
        let (Start::RollBack(checkpoint) | Start::Replay(checkpoint)) = start else {
            self.enter(&tenure, LOADING, self.set_up)?;
            self.load_from_disk(steps, state)?;
            return self.checkpoint(&tenure, state);
        };
        let snapshot = tenure.core()?.snapshot(checkpoint);
        let mut reader = Reader(&snapshot);
        let (bookmark, part) = (Bookmark::read(&mut reader)?, Part::read(reader)?);
        self.step = checkpoint.step;
        if let Start::Replay(_) = start {
            state.load_own(&part)?;
            self.folder.iter_mut().for_each(|folder| folder.numbers = bookmark.numbers);
            tenure.core()?.life().operations = bookmark.operations;
            return self.open(&tenure, checkpoint, bookmark.counters, false);
        }
        self.enter(&tenure, LOADING, self.set_up)?;
        state.load(&comm, &[part], comm.size())?;
        if let Some(folder) = &mut self.folder {
            folder.survey(&comm)?;
            folder.numbers.first = bookmark.numbers.first;
        }
        self.checkpoint(&tenure, state)
    }

    fn load_from_disk(&mut self, steps: usize, state: &mut State<'_>) -> Result<()> {
        if let Some(folder) = &mut self.folder {
            self.step = folder.restart(&self.comm, steps, state, &self.options)?;
        }
        self.schedule = Schedule::since(self.step);
        Ok(())
    }

    /// Makes the checkpoints that are due after a step.
    fn tend<'a>(&mut self, state: &mut dyn FnMut() -> State<'a>) -> Result<()> {
        let is_disk_due = self.schedule.is_disk_due(self.step, &self.options);
        let Some(tenure) = self.tenure.clone() else {
            if is_disk_due {
                self.check_cut("a step")?;
                self.write(&state())?;
            }
            return Ok(());
        };
        let mut core = tenure.core()?;
        let (logged, is_unrepeatable) = (core.life().logged, core.life().is_unrepeatable.into());
        drop(core);
        let Some([logged, longest_step]) = self.schedule.note(self.step, logged, &self.options)
        else {
            return Ok(());
        };
        let state = state();
        let is_displaced = (state.plans() != self.plans).into();
        let mut audit = Audit { logged, longest_step, is_unrepeatable, is_displaced };
        let figures = bytemuck::cast_mut::<_, [usize; 4]>(&mut audit);
        self.comm.all_reduce_in_place(figures, ops::Max)?;
        // SAFETY: each rank has committed before it came to this audit.
        unsafe { tenure.core()?.life().recycle() };
        if !self.schedule.decide(self.step, audit, &self.options) {
            return Ok(());
        }
        self.set_stage(Stage::Checkpoint)?;
        self.check_cut("a step")?;
        if is_disk_due {
            self.write(&state)?;
        }
        self.checkpoint(&tenure, &state)
    }

    fn write(&mut self, state: &State<'_>) -> Result<()> {
        self.schedule = Schedule::since(self.step);
        let Some(folder) = self.folder.as_mut().filter(|_| self.last_step.is_none()) else {
            return Ok(());
        };
        let path = folder.write(&self.comm, self.step, state)?;
        self.tell(&Event::Written { step: self.step, path });
        Ok(())
    }

    fn tell(&self, event: &Event) {
        if self.comm.rank() == 0 {
            self.options.tell(event);
        }
    }

    /// Checks that no message would cross a checkpoint. Collective.
    fn check_cut(&self, what: &str) -> Result<()> {
        let mut balance = self.comm.runtime().unfinished();
        if let Some(tenure) = &self.tenure {
            balance += tenure.core()?.life().balance;
        }
        ensure!(
            self.comm.all_reduce(balance, ops::Plus)? == 0,
            CallOrder,
            "{what} has left a message or a call in flight, which no checkpoint can hold; finish \
             each where it is begun"
        );
        Ok(())
    }

    fn enter(&self, tenure: &Tenure, era: u64, counters: Counters) -> Result<()> {
        self.comm.runtime().begin_era(era, counters);
        tenure.core()?.life().enter(era)?;
        // A sparse exchange counts on its letters being in once its vote has ended.
        self.comm.check()
    }

    /// Makes a checkpoint in memory. Collective.
    fn checkpoint(&mut self, tenure: &Tenure, state: &State<'_>) -> Result<()> {
        let runtime = self.comm.runtime();
        let mut pieces = Writer::default();
        self.comm.agree(state.write(&mut pieces))?;
        // Dropped communicators go at a poll.
        self.comm.check()?;
        // A spare's set-up would not give it these plans and communicators.
        let is_out_of_reach = runtime.has_plans_since(self.set_up)
            || tenure.has_young_teams()
            || state.plans() != self.plans;
        let counters = runtime.counters();
        let (mut head, mut core) = (Writer::default(), tenure.core()?);
        let bookmark = Bookmark {
            pool_threads: runtime.node().pool().threads(),
            operations: core.life().operations,
            counters,
            numbers: self.folder.as_ref().map(|folder| folder.numbers).unwrap_or_default(),
        };
        bookmark.write(&mut head);
        let (generation, era) = (tenure.generation, core.life().era + 1);
        let checkpoint = Checkpoint { generation, era, step: self.step };
        core.send_snapshot(checkpoint, &[head.parts(), pieces.parts()].concat())?;
        drop(core);
        // No rank may commit what the reports that await a verdict do not list.
        self.wait(&mut || {
            tenure.core().map(|mut it| it.holds_wards(checkpoint) && !it.is_frozen())
        })?;
        self.open(tenure, checkpoint, counters, is_out_of_reach)?;
        self.tell(&Event::Committed { step: self.step });
        Ok(())
    }

    /// Enters the era of a checkpoint whose snapshots this rank holds, and commits it. Collective.
    fn open(
        &mut self,
        tenure: &Tenure,
        checkpoint: Checkpoint,
        counters: Counters,
        is_out_of_reach: bool,
    ) -> Result<()> {
        self.set_stage(Stage::Checkpoint)?;
        self.enter(tenure, checkpoint.era, counters)?;
        if is_out_of_reach {
            tenure.core()?.life().spoil();
        }
        self.comm.barrier()?;
        self.schedule = Schedule::since(self.step);
        self.wait(&mut || {
            let mut core = tenure.core()?;
            Ok((!core.is_frozen()).then(|| core.commit(checkpoint)).is_some())
        })
    }

    fn wait(&self, is_over: &mut dyn FnMut() -> Result<bool>) -> Result<()> {
        let mut waiter = Waiter::new(self.comm.runtime()).in_transfer(true);
        while !is_over()? {
            waiter.pause(&|| Awaited::peers("a checkpoint", []))?;
        }
        Ok(())
    }
}

impl Drop for Loop {
    fn drop(&mut self) {
        self.end();
    }
}

impl fmt::Debug for Loop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Loop({} steps done)", self.step)
    }
}
