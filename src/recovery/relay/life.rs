//! A process's time as one rank in one generation: what it sends, logs and takes.

use std::time::{Duration, Instant};

use rustc_hash::{FxHashMap, FxHashSet};

use super::Core;
use super::carrier::Dispatch;
use super::council::{Checkpoint, buddies};
use super::frame::{Class, Head, contents, loose};
use super::inbox::{Inbox, Key, alias};
use super::journal::{Journal, SET_UP, diverged};
use super::store::{Bytes, Readers, Store};
use crate::Result;
use crate::comm::replay::Mail;
use crate::error::error;
use crate::observe::Kind;
use crate::recovery::words::{Reader, checksum};
use crate::recovery::{Event, Stage};

/// A replay that stands still for so many looks of a stalled wait, and so long, will never go on.
const STALLED_LOOKS: u32 = 1000;
const STALLED_TIME: Duration = Duration::from_millis(500);

/// What the log's own records add to each frame.
const BOOKKEEPING: usize = 64;

/// How a process comes to run `main`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Start {
    /// With all the others, from the disk or the beginning.
    Afresh,
    /// With all the others, from their snapshots.
    RollBack(Checkpoint),
    /// Alone, against the others' logs.
    Replay(Checkpoint),
}

pub(crate) struct Life {
    pub rank: usize,
    pub start: Start,
    /// Each rank's node when the generation began, and its buddy.
    pub nodes: Vec<usize>,
    pub buddies: Vec<usize>,
    pub era: u64,
    pub stage: Stage,
    pub step: usize,
    /// The operations started, and the last of them.
    pub operations: u64,
    pub kind: Option<Kind>,
    /// What this era has logged or would have, which is the same in a replay.
    pub logged: usize,
    /// The plans' messages sent in this era, less those taken.
    pub balance: i64,
    /// Whether the rank has done something in this era that no replay could repeat.
    pub is_unrepeatable: bool,
    /// Until it has looked at its node, a spare may send other things than the lost rank did.
    pub is_settled: bool,
    pub(super) journal: Journal,
    pub(super) inbox: Inbox,
    pub(super) store: Store,
    pub(super) is_done: bool,
    /// For each other rank, its latest operation that this one has heard of.
    pub(super) heard: FxHashMap<usize, u64>,
    /// On a spare: who has greeted it, and the latest operation that they had heard of.
    pub(super) greeters: FxHashSet<usize>,
    horizon: u64,
    /// Since when a stalled wait has seen nothing move, and for how many looks.
    idle: Option<(Instant, u32)>,
}

impl Life {
    pub(super) fn new(rank: usize, start: Start, nodes: Vec<usize>, readers: Readers) -> Self {
        Self {
            rank,
            start,
            buddies: buddies(&nodes),
            nodes,
            era: SET_UP,
            stage: Stage::SetUp,
            step: 0,
            operations: 0,
            kind: None,
            logged: 0,
            balance: 0,
            is_unrepeatable: false,
            is_settled: false,
            journal: Journal::default(),
            inbox: Inbox::default(),
            store: Store::new(readers),
            is_done: false,
            heard: FxHashMap::default(),
            greeters: FxHashSet::default(),
            horizon: 0,
            idle: None,
        }
    }

    pub(super) fn awaits_greetings(&self) -> bool {
        matches!(self.start, Start::Replay(_)) && self.greeters.len() + 1 < self.nodes.len()
    }

    pub fn is_replaying(&self) -> bool {
        self.awaits_greetings() || self.journal.owes(u64::MAX)
    }

    /// Fails if the lost rank had sent more by the end of this era.
    pub fn check_repaid(&self, era: u64) -> Result<()> {
        match self.journal.owes(era) {
            true => Err(diverged(format_args!("after {} steps it has sent less", self.step))),
            false => Ok(()),
        }
    }

    pub fn enter(&mut self, era: u64) -> Result<()> {
        self.check_repaid(self.era)?;
        (self.era, self.logged, self.balance, self.is_unrepeatable) = (era, 0, 0, false);
        self.inbox.enter(era);
        Ok(())
    }

    /// A loss in this era makes all roll back.
    pub fn spoil(&mut self) {
        self.journal.spoil(self.era);
    }

    pub fn memory_bytes(&self) -> usize {
        self.store.memory_bytes()
    }

    /// # Safety
    ///
    /// Every rank has committed this rank's latest checkpoint.
    pub unsafe fn recycle(&mut self) {
        // SAFETY: the contract is the same.
        unsafe { self.store.recycle() }
    }

    pub(super) fn stamp(&self, head: Head) -> Head {
        let mut head = head;
        (head.era, head.source, head.step) = (self.era, self.rank as u32, self.step as u64);
        head.operation = self.operations.saturating_sub(1);
        head.is_spoiled = self.journal.is_spoiled(self.era).into();
        head.kind = self.kind.unwrap_or(Kind::SetUp) as u8;
        head
    }
}

impl Core {
    pub(crate) fn life(&mut self) -> &mut Life {
        self.life.as_mut().expect("a process that runs `main` has a rank")
    }

    /// Sends a plan's or a team's message.
    pub(super) fn send(
        &mut self,
        class: Class,
        (to, name): (usize, u64),
        message: &[u8],
    ) -> Result<Option<Dispatch>> {
        self.life().balance += i64::from(class == Class::Plan);
        let head = self.head(class, class.stream(name), to);
        self.log_and_send(head, &[message]).map(|(_, dispatch)| dispatch)
    }

    pub(super) fn send_letter(
        &mut self,
        to: usize,
        mut letter: Vec<u8>,
        body: &[u8],
    ) -> Result<Option<Dispatch>> {
        let head = match Mail::of(&letter) {
            Mail::Notice => {
                let head = self.life().stamp(Head::new(Class::Notice, 0, to));
                return Ok(self.dispatch(to, loose(&head, &[&letter])));
            }
            Mail::Receipt { ticket } => {
                let alias = bytemuck::pod_read_unaligned(&letter[ticket]);
                self.head(Class::Receipt, Class::Receipt.stream(alias), to)
            }
            Mail::Letter { channel, ticket, wants_receipt, .. } => {
                let mut head = self.head(Class::Letter, Class::Letter.stream(channel), to);
                head.letter_bytes = letter.len() as u32;
                if let Some(at) = ticket {
                    let alias = alias(head.stream, head.number);
                    let ticket = bytemuck::pod_read_unaligned(&letter[at.clone()]);
                    letter[at].copy_from_slice(&alias.to_ne_bytes());
                    if wants_receipt {
                        self.life().inbox.await_receipt(to, alias, ticket);
                    }
                }
                head
            }
        };
        self.log_and_send(head, &[&letter, body]).map(|(_, dispatch)| dispatch)
    }

    /// Keeps this rank's part of `checkpoint`, and sends it to its buddy.
    pub(crate) fn send_snapshot(&mut self, checkpoint: Checkpoint, parts: &[&[u8]]) -> Result<()> {
        let life = self.life();
        let (rank, buddy) = (life.rank, life.buddies[life.rank]);
        let head = self.head(Class::Snapshot, Class::Snapshot.stream(0), buddy);
        let (frame, _) = self.log_and_send(head, parts)?;
        self.snapshots.insert((checkpoint.id(), rank), contents(&frame));
        Ok(())
    }

    fn head(&mut self, class: Class, stream: u64, to: usize) -> Head {
        let life = self.life();
        let mut head = life.stamp(Head::new(class, stream, to));
        head.number = life.journal.next_number(&head);
        head
    }

    fn log_and_send(
        &mut self,
        mut head: Head,
        parts: &[&[u8]],
    ) -> Result<(Bytes, Option<Dispatch>)> {
        self.risk()?;
        let (class, to) = (head.class(), head.destination as usize);
        let len = Head::BYTES + parts.iter().map(|part| part.len()).sum::<usize>();
        let (limit, is_frozen) = (self.options.log_limit, self.is_frozen());
        let (dies_writing, life) = (self.is_doomed(true), self.life());
        // Equal states need not have equal bytes, and a receipt goes whenever its letter has come.
        if life.is_settled && !matches!(class, Class::Snapshot | Class::Receipt) {
            head.checksum = checksum(parts);
            life.logged += len + BOOKKEEPING;
        }
        life.idle = None;
        // Once this rank has reported that its log serves, it must.
        let frame = if life.logged <= limit || class == Class::Snapshot || is_frozen {
            // A snapshot outlives the era that it ends.
            let era = life.era + u64::from(class == Class::Snapshot);
            let frame = life.store.append(era, len, |mut room| {
                let head = [bytemuck::bytes_of(&head)];
                for part in head.iter().chain(parts) {
                    let part = &part[..part.len() / if dies_writing { 2 } else { 1 }];
                    room.split_off_mut(..part.len()).unwrap_or_default().copy_from_slice(part);
                }
                Ok(())
            })?;
            life.journal.keep(life.era, frame.clone());
            frame
        } else {
            life.spoil();
            loose(&head, parts)
        };
        if dies_writing {
            return Err(self.die());
        }
        let (is_alone, life) = (self.is_alone, self.life());
        let dispatch = if life.journal.is_repeat(&head)? {
            if !life.is_replaying() && !is_alone {
                let event = Event::CaughtUp { rank: life.rank, operation: life.horizon };
                self.options.tell(&event);
            }
            None
        } else if to == life.rank {
            None
        } else {
            self.dispatch(to, frame.clone())
        };
        self.risk().map(|()| (frame, dispatch))
    }

    fn dispatch(&mut self, to: usize, frame: Bytes) -> Option<Dispatch> {
        let process = *self.roster.get(to).filter(|_| !self.is_alone)?;
        self.carrier.send(process, frame)
    }

    /// Takes in a frame of this generation.
    pub(super) fn admit(&mut self, frame: Bytes) -> Result<()> {
        let (head, generation) = (Head::of(&frame), self.generation);
        let (source, class, life) = (head.source as usize, head.class(), self.life());
        if class.is_logged() {
            life.journal.note_received(&head);
            life.heard.insert(source, head.operation);
            if head.is_spoiled != 0 {
                life.journal.spoil(head.era);
            }
        }
        match class {
            Class::Greeting => {
                let mut reader = Reader(&frame[Head::BYTES..]);
                life.horizon = life.horizon.max(reader.number()?);
                life.journal.read_expected(source, reader)?;
                life.greeters.insert(source);
            }
            Class::Snapshot => {
                let id = Checkpoint { generation, era: head.era + 1, step: 0 }.id();
                self.snapshots.insert((id, source), contents(&frame));
            }
            Class::Handover => {
                self.snapshots.insert((head.stream, head.number as usize), contents(&frame));
            }
            _ => life.inbox.admit(frame),
        }
        Ok(())
    }

    /// A message that has been asked for, if it has come.
    pub(super) fn take(&mut self, key: Key) -> Result<Option<Bytes>> {
        let mut message = self.life().inbox.take(key);
        if message.is_none() {
            self.pump();
            self.check()?;
            message = self.life().inbox.take(key);
        }
        self.having_taken(message)
    }

    pub(super) fn take_letter(&mut self) -> Result<Option<Bytes>> {
        self.pump();
        self.check()?;
        let letter = self.life().inbox.take_letter();
        self.having_taken(letter)
    }

    fn having_taken(&mut self, message: Option<Bytes>) -> Result<Option<Bytes>> {
        if message.is_some() {
            self.life().idle = None;
            self.risk()?;
        }
        Ok(message)
    }

    /// All that the lost rank received before its last send is here. So a replay that waits before
    /// that send is waiting for something else.
    pub(super) fn note_stall(&mut self) -> Result<()> {
        let is_idle = self.carrier.is_idle() && !self.is_frozen();
        let (is_alone, life) = (self.is_alone, self.life());
        let (since, looks) = life.idle.unwrap_or((Instant::now(), 0));
        life.idle = is_idle.then_some((since, looks.saturating_add(1)));
        let call = life.kind.unwrap_or(Kind::SetUp);
        match is_idle && looks > STALLED_LOOKS && since.elapsed() > STALLED_TIME {
            true if life.is_replaying() => Err(diverged(format_args!(
                "after {} steps it waits in {call} for what the lost rank did not",
                life.step
            ))),
            true if is_alone => Err(error!(
                CallOrder,
                "the logs end before {call} after {} steps; end the replay with the loop",
                life.step
            )),
            _ => Ok(()),
        }
    }
}
