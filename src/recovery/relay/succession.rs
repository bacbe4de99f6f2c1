//! A process's part in the council: reporting, leading, and carrying out verdicts.

use itertools::Itertools;

use super::Core;
use super::council::{Checkpoint, Job, Message, Report, Verdict, judge};
use super::frame::{Class, Head, loose};
use super::life::{Life, Start};
use super::store::Bytes;
use crate::Result;
use crate::recovery::Event;
use crate::recovery::words::Writer;

impl Core {
    /// Whether a loss awaits its verdict.
    pub(crate) fn is_frozen(&self) -> bool {
        self.carrier.lost().len() > self.verdict
    }

    fn living(&self) -> impl Iterator<Item = usize> {
        (0..self.nodes.len()).filter(|&process| !self.carrier.is_lost(process))
    }

    pub(super) fn leader(&self) -> usize {
        self.living().next().unwrap_or(self.process)
    }

    /// Ends the job, unless it has ended.
    pub(super) fn end(&mut self, outcome: Result<()>) {
        if self.ending.is_none() {
            (self.ending, self.has_news) = (Some(outcome), true);
        }
    }

    /// Tells the leader where this process stands. The leader tells everyone of the end.
    pub(super) fn speak(&mut self) -> Result<()> {
        let leader = self.leader();
        let message = match self.ending.clone() {
            Some(outcome) if leader == self.process => {
                return self.proclaim(&Message::End(outcome));
            }
            Some(outcome) => Message::End(outcome),
            None => Message::Report(self.report()),
        };
        self.risk_in_council()?;
        self.carrier.send_to_council(leader, message.to_bytes().into());
        Ok(())
    }

    fn report(&self) -> Report {
        let life = self.life.as_ref();
        let serves_from = |life: &Life| match life.is_replaying() {
            true => u64::MAX,
            false => life.journal.serves_from(),
        };
        Report {
            lost: self.carrier.lost().to_vec(),
            verdict: self.verdict,
            rank: life.map(|life| life.rank),
            committed: self.committed,
            holds: self.snapshots.keys().copied().collect(),
            serves_from: life.map_or(0, serves_from),
            is_done: life.is_some_and(|life| life.is_done),
        }
    }

    fn proclaim(&mut self, message: &Message) -> Result<()> {
        let message = Bytes::from(message.to_bytes());
        for process in self.living().collect_vec() {
            self.risk_in_council()?;
            self.carrier.send_to_council(process, message.clone());
        }
        Ok(())
    }

    pub(super) fn hear(&mut self, from: usize, message: &[u8]) -> Result<()> {
        match Message::from_bytes(message)? {
            _ if self.ending.is_some() => {}
            Message::End(outcome) => self.end(outcome),
            // Otherwise this process has reported a later loss, and another verdict follows.
            Message::Verdict(verdict) if verdict.lost == self.carrier.lost() => {
                self.obey(verdict)?
            }
            Message::Verdict(_) => {}
            Message::Report(report) => {
                self.reports.insert(from, report);
                self.lead()?;
            }
        }
        Ok(())
    }

    /// Decides, once the reports allow it. The leader's own comes last if it learns of a loss last.
    fn lead(&mut self) -> Result<()> {
        let lost = self.carrier.lost().to_vec();
        let report_of = |process| self.reports.get(&process).filter(|report| report.lost == lost);
        if !self.is_frozen() {
            let is_done = |report: &Report| report.is_done && report.verdict == self.verdict;
            if self.roster.iter().all(|&process| report_of(process).is_some_and(is_done)) {
                self.end(Ok(()));
            }
            return Ok(());
        }
        if self.judged == lost.len() || !self.living().all(|process| report_of(process).is_some()) {
            return Ok(());
        }
        self.judged = lost.len();
        self.reports.retain(|process, _| !lost.contains(process));
        let has_disk = self.options.folder.is_some();
        let job = Job { ranks: self.roster.len(), generation: self.generation, has_disk };
        let verdict = judge(&self.reports, &lost, &job)?;
        let step = verdict.checkpoint.map(|checkpoint| checkpoint.step);
        if verdict.rolls_back {
            self.options.tell(&Event::RollingBack { lost: verdict.vacant.clone(), step });
        } else if let Some((&rank, step)) = verdict.vacant.first().zip(step) {
            self.options.tell(&Event::Replacing { rank, step });
        } else {
            self.options.tell(&Event::SpareLost { left: self.reports.len() - job.ranks });
        }
        self.proclaim(&Message::Verdict(verdict))
    }

    fn obey(&mut self, verdict: Verdict) -> Result<()> {
        let Verdict { lost, rolls_back, roster, vacant, checkpoint, holders } = verdict;
        (self.verdict, self.roster) = (lost.len(), roster);
        let rank = self.roster.iter().position(|&process| process == self.process);
        if rolls_back {
            (self.generation, self.committed) = (lost.len() as u64, checkpoint);
            self.carrier.begin_generation(self.generation);
            self.homes = self.roster.iter().map(|&process| self.nodes[process]).collect();
            self.snapshots.retain(|&(id, _), _| checkpoint.is_some_and(|it| it.id() == id));
            let start = checkpoint.map_or(Start::Afresh, Start::RollBack);
            self.life = rank.map(|rank| self.new_life(rank, start));
            for (rank, holder) in holders.into_iter().enumerate() {
                if let Some(checkpoint) = checkpoint.filter(|_| holder == self.process) {
                    self.hand_over(checkpoint, rank, rank)?;
                }
            }
        } else if let Some((&vacant, checkpoint)) = vacant.first().zip(checkpoint) {
            if holders[vacant] == self.process {
                self.hand_over(checkpoint, vacant, vacant)?;
            }
            if rank == Some(vacant) {
                self.life = Some(self.new_life(vacant, Start::Replay(checkpoint)));
                self.committed = Some(checkpoint);
            } else if rank.is_some() {
                self.serve(vacant, checkpoint)?;
            }
        }
        self.has_news = self.life.as_ref().is_some_and(|life| life.is_done);
        let early = std::mem::take(&mut self.early);
        early.into_iter().try_for_each(|(generation, frame)| self.sort(generation, frame))
    }

    pub(super) fn new_life(&self, rank: usize, start: Start) -> Life {
        Life::new(rank, start, self.homes.clone(), self.carrier.readers())
    }

    /// Sends rank `to` the snapshot of `rank`.
    fn hand_over(&mut self, checkpoint: Checkpoint, rank: usize, to: usize) -> Result<()> {
        if self.roster[to] != self.process {
            self.risk_in_council()?;
            let mut head = Head::new(Class::Handover, checkpoint.id(), to);
            head.number = rank as u64;
            let frame = loose(&head, &[&self.snapshots[&(checkpoint.id(), rank)]]);
            self.carrier.send_copy(self.roster[to], frame);
        }
        Ok(())
    }

    /// Gives the spare that takes `vacant` all that it needs from this rank.
    fn serve(&mut self, vacant: usize, checkpoint: Checkpoint) -> Result<()> {
        let (spare, life) = (self.roster[vacant], self.life());
        let (rank, is_ward) = (life.rank, life.buddies[life.rank] == vacant);
        let is_for_it = |frame: &&Bytes| Head::of(frame).destination as usize == vacant;
        let mut frames = life.journal.sent(checkpoint.era).filter(is_for_it).cloned().collect_vec();
        let mut greeting = Writer::default();
        greeting.number(life.heard.get(&vacant).copied().unwrap_or(0));
        life.journal.write_received(vacant, checkpoint.era, &mut greeting);
        frames.push(loose(&life.stamp(Head::new(Class::Greeting, 0, vacant)), &greeting.parts()));
        if is_ward {
            self.hand_over(checkpoint, rank, vacant)?;
        }
        for frame in frames {
            self.risk_in_council()?;
            // This rank may commit, and write over its log, before the spare has read it.
            self.carrier.send_copy(spare, frame);
        }
        Ok(())
    }

    /// Whether this rank has the snapshots of all whose buddy it is.
    pub(crate) fn holds_wards(&mut self, checkpoint: Checkpoint) -> bool {
        let life = self.life();
        let wards = life.buddies.iter().positions(|&buddy| buddy == life.rank).collect_vec();
        wards.into_iter().all(|ward| self.snapshots.contains_key(&(checkpoint.id(), ward)))
    }

    /// Lets go of all that comes before a checkpoint whose parts all ranks are known to hold.
    pub(crate) fn commit(&mut self, checkpoint: Checkpoint) {
        assert!(!self.is_frozen(), "what a rank has reported stays true until the verdict");
        self.committed = Some(checkpoint);
        self.snapshots.retain(|&(id, _), _| id >= checkpoint.id());
        self.carrier.forget_unused_chunks();
        let life = self.life();
        life.journal.trim(checkpoint.era);
        life.store.retire(checkpoint.era);
    }
}
