//! The layer between a rank's runtime and the transport that lets the rank be replaced.
//!
//! # Survivors notice nothing
//!
//! The relay is the runtime's [transport](port) and [team](team). It maps ranks to processes, and
//! logs every message before it goes. A wait for a lost rank simply lasts longer: all waits poll the
//! relay, which meanwhile agrees on a spare and serves it. So survivors keep their stacks, plans and
//! half-finished calls. Collectives are made of logged messages too, so none is ever half lost.
//!
//! # Streams and eras
//!
//! Messages are numbered within *streams* whose order timing cannot change: one for each plan, team
//! and letter label. Checkpoints cut a run into *eras*, and no message crosses a cut. At each, the
//! runtime forgets its history (`comm/replay.rs`), so a rank that jumps there from its set-up sends
//! the same bytes as one that has come the long way. Era 0 is the set-up, and is logged for good.
//!
//! # Replay
//!
//! Each survivor sends the spare its log for the lost rank, and then the checksums of what it has
//! received from that rank. With all of these in hand the spare runs `main`: its set-up rebuilds the
//! plans against era 0, and its loop starts at the checkpoint. A message that a survivor already has
//! is compared and logged, but not sent; so each is applied exactly once. The first that it lacks is
//! simply the next of its stream, and the spare is live.
//!
//! # Checkpoints
//!
//! A rank sends its snapshot to its buddy, waits for those that it keeps, enters the next era, and
//! passes a barrier; only then does it *commit*, and drop the era and the snapshots before. If any
//! survivor has committed, all snapshots exist. If none has, the last checkpoint and its logs are
//! whole. The barrier belongs to the new era, so a spare repeats it from either checkpoint.
//!
//! # Agreement
//!
//! The transport tells every process of every loss in the end, and never wrongly. A process that
//! learns of one neither enters that barrier nor commits, and reports to the lowest that lives. Once all the living have
//! reported the same losses, that leader sends its [verdict](council::judge). A process obeys it only
//! if it knows of no later loss. Reports name the last verdict obeyed, so the next leader sees if one
//! has reached only some.
//!
//! One spare replays at a time, against whole logs. In every other case all *roll back*: a new
//! *generation* begins, every call of the old one fails, and all run `main` again from the snapshots.
//! The end is agreed likewise, and every process answers until all have heard of it.
//!
//! # Shared memory
//!
//! Within a node the log is the slot: the sender copies a message into its log, once, and says where
//! it lies. It says so only when the message is whole, and the pages outlive it while a reader has
//! them mapped. So a rank that dies in the middle of writing has told nobody anything.

mod carrier;
mod council;
mod frame;
mod inbox;
mod journal;
mod life;
mod port;
mod store;
mod succession;
mod team;

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use parking_lot::{Mutex, MutexGuard};

use self::carrier::{Arrival, Carrier};
pub(super) use self::council::Checkpoint;
use self::council::Report;
pub(super) use self::frame::{Class, Head};
pub(super) use self::journal::SET_UP;
use self::life::Life;
pub(super) use self::life::Start;
pub(super) use self::port::Tenure;
use self::store::Bytes;
use super::{Event, Log, Moment, Recovery, Stage};
use crate::error::{ensure, error};
use crate::transport::Transport;
use crate::{Error, Result};

/// Asking who is lost can cost more than a look for messages.
const PUMPS_PER_WATCH: u32 = 16;

/// One process's end, whether it has a rank or is a spare.
pub(super) struct Relay {
    pub transport: Arc<dyn Transport>,
    core: Mutex<Core>,
}

pub(super) struct Core {
    options: Recovery,
    transport: Arc<dyn Transport>,
    carrier: Carrier,
    process: usize,
    /// For each process, the first on its node.
    nodes: Vec<usize>,
    /// For each rank, its process, and its node when the generation began.
    roster: Vec<usize>,
    homes: Vec<usize>,
    /// How many losses the latest rollback and the latest verdict cover.
    generation: u64,
    verdict: usize,
    life: Option<Life>,
    committed: Option<Checkpoint>,
    /// By the checkpoint's id and the rank.
    snapshots: BTreeMap<(u64, usize), Bytes>,
    /// Frames that have overtaken a verdict, with their generations.
    early: Vec<(u64, Bytes)>,
    /// On the leader: each process's latest, and how many losses it has judged.
    reports: BTreeMap<usize, Report>,
    judged: usize,
    /// Whether the leader has yet to hear where this process stands.
    has_news: bool,
    ending: Option<Result<()>>,
    is_dead: bool,
    /// Whether it replays from logs that it was given, with no other process.
    is_alone: bool,
    /// The generation of the call that holds the lock.
    caller: u64,
    pumps: u32,
    arrivals: Vec<Arrival>,
}

/// What a process that is not running `main` should do.
pub(super) enum Duty {
    Wait,
    Run(u64),
    End(Result<()>),
}

impl Relay {
    /// `near` lists the other processes that can share memory with this one.
    pub fn new(
        options: &Recovery,
        transport: Arc<dyn Transport>,
        nodes: Vec<usize>,
        near: Vec<usize>,
    ) -> Arc<Self> {
        let (process, ranks) = (transport.rank(), nodes.len() - options.spares);
        let mut core = Core {
            options: options.clone(),
            transport: transport.clone(),
            carrier: Carrier::new(transport.clone(), near),
            process,
            roster: (0..ranks).collect(),
            homes: nodes[..ranks].to_vec(),
            nodes,
            generation: 0,
            verdict: 0,
            life: None,
            committed: None,
            snapshots: BTreeMap::new(),
            early: Vec::new(),
            reports: BTreeMap::new(),
            judged: 0,
            has_news: false,
            ending: None,
            is_dead: false,
            is_alone: false,
            caller: 0,
            pumps: 0,
            arrivals: Vec::new(),
        };
        core.life = (process < ranks).then(|| core.new_life(process, Start::Afresh));
        Arc::new(Self { transport, core: Mutex::new(core) })
    }

    /// One that replays the rank of `own` from the `others`' logs, on a transport with no peers.
    pub fn alone(
        options: &Recovery,
        transport: Arc<dyn Transport>,
        own: &Log,
        others: &[&Log],
    ) -> Result<Arc<Self>> {
        let relay = Self::new(&options.clone().spares(0), transport, own.nodes.clone(), Vec::new());
        let mut core = relay.core.lock();
        let checkpoint = Checkpoint { generation: 0, era: own.era, step: own.first_step };
        let mut life = core.new_life(own.rank, Start::Replay(checkpoint));
        life.greeters.extend(others.iter().map(|log| log.rank));
        for head in own.frames.iter().map(|frame| Head::of(frame)) {
            life.journal.expect(head.era, (head.destination as usize, head.stream), head.checksum);
        }
        (core.life, core.is_alone) = (Some(life), true);
        core.snapshots.insert((checkpoint.id(), own.rank), own.snapshot.clone().into());
        let frames = others.iter().flat_map(|log| &log.frames);
        for frame in frames.filter(|frame| Head::of(frame).destination as usize == own.rank) {
            core.admit(frame.clone().into())?;
        }
        drop(core);
        Ok(relay)
    }

    /// The core, for a call of `main` in `generation`. Fails if that is over.
    fn enter(&self, generation: u64) -> Result<MutexGuard<'_, Core>> {
        let mut core = self.core.lock();
        core.caller = generation;
        core.check().map(|()| core)
    }

    /// Makes progress outside `main`, and tells too whether messages are on their way. `ran` is the
    /// generation in which the process has last run `main`.
    pub fn attend(&self, ran: Option<u64>) -> (Duty, bool) {
        let mut core = self.core.lock();
        core.pumps = PUMPS_PER_WATCH - 1;
        core.pump();
        let is_ready = |life: &Life| match life.start {
            Start::Afresh => true,
            Start::RollBack(checkpoint) | Start::Replay(checkpoint) => {
                core.snapshots.contains_key(&(checkpoint.id(), life.rank))
                    && !life.awaits_greetings()
            }
        };
        let is_due = ran != Some(core.generation) && core.life.as_ref().is_some_and(is_ready);
        let duty = match &core.ending {
            Some(outcome) => Duty::End(outcome.clone()),
            None if is_due => Duty::Run(core.generation),
            None => Duty::Wait,
        };
        (duty, core.is_frozen() || !core.carrier.is_idle())
    }

    /// Takes note of how `main` has ended in `generation`.
    pub fn finish(&self, generation: u64, outcome: Result<()>) {
        if let Ok(mut core) = self.enter(generation) {
            match outcome {
                Ok(()) => (core.life().is_done, core.has_news) = (true, true),
                Err(error) => core.end(Err(error)),
            }
        }
    }

    pub fn fail(&self, error: Error) {
        self.core.lock().end(Err(error));
    }

    /// The rank with which this process has ended the job.
    pub fn rank(&self) -> Option<usize> {
        let core = self.core.lock();
        core.life.as_ref().filter(|_| !core.is_dead).map(|life| life.rank)
    }

    /// Reports the ranks that have died after a job's good end, as far as that is known yet.
    pub fn tell_of_late_losses(&self) {
        let mut core = self.core.lock();
        if !core.is_dead && core.ending == Some(Ok(())) && core.carrier.watch().is_ok() {
            let lost = core.roster.iter().positions(|&process| core.carrier.is_lost(process));
            for rank in lost.filter(|_| core.leader() == core.process) {
                core.options.tell(&Event::ResultLost { rank });
            }
        }
    }

    pub fn is_dead(&self) -> bool {
        self.core.lock().is_dead
    }
}

impl Core {
    /// Whether the caller's run of `main` goes on.
    fn check(&self) -> Result<()> {
        ensure!(!self.is_dead, RankLost, "this rank has been killed");
        self.ending
            .clone()
            .map_or(Ok(()), |outcome| outcome.and(Err(error!(CallOrder, "this job has ended"))))?;
        ensure!(
            self.caller == self.generation,
            RankLost,
            "a rank is lost, and the job rolls back; return this error from `main`"
        );
        Ok(())
    }

    /// Takes in what has come, and does what the council needs.
    fn pump(&mut self) {
        if !self.is_dead
            && !self.is_alone
            && let Err(error) = self.try_pump()
            && !self.is_dead
        {
            self.end(Err(error));
        }
    }

    fn try_pump(&mut self) -> Result<()> {
        self.pumps = self.pumps.wrapping_add(1);
        let watched = match self.pumps.is_multiple_of(PUMPS_PER_WATCH) {
            true => self.carrier.watch(),
            false => Ok(false),
        };
        self.has_news |= watched != Ok(false);
        let mut arrivals = std::mem::take(&mut self.arrivals);
        self.carrier.advance(&mut arrivals);
        for arrival in arrivals.drain(..) {
            let outcome = match arrival {
                Arrival::Council(from, message) => self.hear(from, &message),
                Arrival::Frame { generation, frame } => self.sort(generation, frame),
            };
            match outcome {
                Err(error) if self.is_dead => return Err(error),
                Err(error) => self.end(Err(error)),
                Ok(()) => {}
            }
        }
        self.arrivals = arrivals;
        if std::mem::take(&mut self.has_news) {
            self.speak()?;
        }
        watched.map(drop)
    }

    fn sort(&mut self, generation: u64, frame: Bytes) -> Result<()> {
        if generation == self.generation && self.life.is_some() {
            return self.admit(frame);
        }
        if generation >= self.generation {
            self.early.push((generation, frame));
        }
        Ok(())
    }

    pub fn snapshot(&mut self, checkpoint: Checkpoint) -> Bytes {
        let rank = self.life().rank;
        self.snapshots[&(checkpoint.id(), rank)].clone()
    }

    /// A copy of the log, and of the snapshot that it starts from.
    pub fn log(&mut self) -> Result<Log> {
        let checkpoint = self.committed.filter(|it| it.generation == self.generation);
        let checkpoint = checkpoint
            .ok_or_else(|| error!(CallOrder, "there is no log before the loop's first step"))?;
        let (snapshot, life) = (self.snapshot(checkpoint).to_vec(), self.life());
        Ok(Log {
            rank: life.rank,
            nodes: life.nodes.clone(),
            era: checkpoint.era,
            first_step: checkpoint.step,
            step: life.step,
            is_whole: life.journal.serves_from() <= checkpoint.era,
            snapshot,
            frames: life.journal.sent(checkpoint.era).map(|frame| frame.to_vec()).collect(),
        })
    }

    fn moment(&self, is_writing: bool) -> Moment {
        let life = self.life.as_ref();
        let in_main = life.filter(|life| !self.is_frozen() && !life.is_replaying());
        Moment {
            process: self.process,
            rank: life.map(|life| life.rank),
            stage: in_main.map_or(Stage::Recovery, |life| life.stage),
            step: life.map_or(0, |life| life.step),
            operation: life.and_then(|life| life.kind),
            is_writing,
        }
    }

    fn is_doomed(&self, is_writing: bool) -> bool {
        self.options.killer.as_ref().is_some_and(|kills| kills.0(&self.moment(is_writing)))
    }

    /// Dies here, if the program asks for that.
    fn risk(&mut self) -> Result<()> {
        if self.is_doomed(false) { Err(self.die()) } else { Ok(()) }
    }

    /// The same in a recovery. The job's end is none: its results must not be lost.
    fn risk_in_council(&mut self) -> Result<()> {
        let is_ending = self.ending.is_some() || self.carrier.lost().is_empty();
        let is_ending = is_ending || self.life.as_ref().is_some_and(|life| life.is_done);
        let moment = || Moment { stage: Stage::Recovery, ..self.moment(false) };
        let killer = self.options.killer.as_ref().filter(|_| !is_ending);
        if killer.is_some_and(|kills| kills.0(&moment())) { Err(self.die()) } else { Ok(()) }
    }

    fn die(&mut self) -> Error {
        self.transport.die();
        self.is_dead = true;
        self.end(Ok(()));
        error!(RankLost, "this rank has been killed")
    }
}
