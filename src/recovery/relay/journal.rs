//! A rank's log: the frames that it has sent, and the checksums of those that it has received.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::frame::Head;
use super::store::Bytes;
use crate::error::error;
use crate::recovery::words::{Reader, Writer};
use crate::{Error, Result};

/// The era of the set-up, which is never trimmed.
pub(crate) const SET_UP: u64 = 0;

/// Another rank, and a stream between it and this one.
type Line = (usize, u64);

#[derive(Default)]
struct Era {
    sent: Vec<Bytes>,
    counts: FxHashMap<Line, u64>,
    received: FxHashMap<Line, Vec<u32>>,
    /// On a spare: what the others had received from the lost rank, and how much of it is to come.
    expected: FxHashMap<Line, Vec<u32>>,
    unrepeated: usize,
    is_spoiled: bool,
}

#[derive(Default)]
pub(super) struct Journal(BTreeMap<u64, Era>);

impl Journal {
    fn era(&mut self, era: u64) -> &mut Era {
        self.0.entry(era).or_default()
    }

    /// The set-up, and the eras from `first` on.
    fn replayed_from(&self, first: u64) -> impl Iterator<Item = (&u64, &Era)> {
        self.0.iter().filter(move |&(&era, _)| era == SET_UP || era >= first)
    }

    pub fn next_number(&mut self, head: &Head) -> u64 {
        let line = (head.destination as usize, head.stream);
        let count = self.era(head.era).counts.entry(line).or_default();
        std::mem::replace(count, *count + 1)
    }

    pub fn keep(&mut self, era: u64, frame: Bytes) {
        self.era(era).sent.push(frame);
    }

    /// Whether the receiver already has this frame from the lost rank. Fails if it has another.
    pub fn is_repeat(&mut self, head: &Head) -> Result<bool> {
        let era = self.era(head.era);
        let expected = era.expected.get(&(head.destination as usize, head.stream));
        let Some(&checksum) = expected.and_then(|all| all.get(head.number as usize)) else {
            return Ok(false);
        };
        if checksum != head.checksum {
            return Err(diverged(format_args!(
                "in operation {} ({}), after {} steps, it sends rank {} other values",
                head.operation,
                head.kind().name(),
                head.step,
                head.destination
            )));
        }
        era.unrepeated -= 1;
        Ok(true)
    }

    pub fn note_received(&mut self, head: &Head) {
        let line = (head.source as usize, head.stream);
        let checksums = self.era(head.era).received.entry(line).or_default();
        assert_eq!(checksums.len() as u64, head.number, "each frame arrives once, in order");
        checksums.push(head.checksum);
    }

    /// Whether some of what the lost rank sent up to `era` has not been sent again.
    pub fn owes(&self, era: u64) -> bool {
        self.0.range(..=era).any(|(_, era)| era.unrepeated > 0)
    }

    pub fn spoil(&mut self, era: u64) {
        self.era(era).is_spoiled = true;
    }

    pub fn is_spoiled(&self, era: u64) -> bool {
        self.0.get(&era).is_some_and(|era| era.is_spoiled)
    }

    /// The first era from which a spare could replay against this log.
    pub fn serves_from(&self) -> u64 {
        let mut spoiled = self.0.iter().filter(|(_, era)| era.is_spoiled).map(|(&era, _)| era);
        match spoiled.clone().next() {
            Some(SET_UP) => u64::MAX,
            _ => spoiled.next_back().map_or(0, |era| era + 1),
        }
    }

    pub fn trim(&mut self, first: u64) {
        self.0.retain(|&era, _| era == SET_UP || era >= first);
    }

    /// What a replay from the era `first` can need, in the order sent.
    pub fn sent(&self, first: u64) -> impl Iterator<Item = &Bytes> {
        self.replayed_from(first).flat_map(|(_, era)| &era.sent)
    }

    /// Lists what has come from `rank`, for its spare to [`expect`](Self::expect).
    pub fn write_received(&self, rank: usize, first: u64, writer: &mut Writer<'_>) {
        for (&number, era) in self.replayed_from(first) {
            for ((_, stream), checksums) in era.received.iter().filter(|(line, _)| line.0 == rank) {
                writer
                    .number(number)
                    .number(*stream)
                    .numbers(checksums.iter().map(|&it| it.into()));
            }
        }
    }

    pub fn read_expected(&mut self, rank: usize, mut reader: Reader<'_>) -> Result<()> {
        while !reader.0.is_empty() {
            let (era, stream) = (reader.number()?, reader.number()?);
            reader
                .numbers()?
                .into_iter()
                .for_each(|it| self.expect(era, (rank, stream), it as u32));
        }
        Ok(())
    }

    pub fn expect(&mut self, era: u64, line: Line, checksum: u32) {
        let era = self.era(era);
        era.expected.entry(line).or_default().push(checksum);
        era.unrepeated += 1;
    }
}

pub(super) fn diverged(how: impl std::fmt::Display) -> Error {
    error!(
        Mismatch,
        "the replay differs from the log: {how}; make the set-up deterministic, and each step \
         depend only on the state that it names"
    )
}
