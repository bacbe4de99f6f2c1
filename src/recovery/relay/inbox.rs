//! The frames that have come and have not been taken. Those of a later era wait for it.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::frame::{Class, Head, contents};
use super::store::Bytes;
use crate::comm::replay::{BODY_TAG, Mail};
use crate::signature::mix;

/// One message: its source, its stream, and its number in that.
pub(super) type Key = (usize, u64, u64);

#[derive(Default)]
pub(super) struct Inbox {
    era: u64,
    later: Vec<Bytes>,
    messages: FxHashMap<Key, Bytes>,
    /// For each source and stream, the messages that have been asked for.
    asked: FxHashMap<(usize, u64), u64>,
    /// For each source, the bodies that have come.
    bodies: FxHashMap<usize, u64>,
    /// From all sources.
    letters: VecDeque<Bytes>,
    /// By their source and stream: the tickets that await receipts, or receipts that have come first.
    tickets: FxHashMap<(usize, u64), [u8; 8]>,
    receipts: FxHashMap<(usize, u64), Bytes>,
}

/// What stands for a letter's ticket, which is not the same in a replay.
pub(super) fn alias(stream: u64, number: u64) -> u64 {
    mix(stream, number)
}

impl Inbox {
    pub fn enter(&mut self, era: u64) {
        self.era = era;
        self.asked.clear();
        self.bodies.clear();
        std::mem::take(&mut self.later).into_iter().for_each(|frame| self.admit(frame));
    }

    pub fn admit(&mut self, frame: Bytes) {
        let head = Head::of(&frame);
        if head.era > self.era {
            return self.later.push(frame);
        }
        let (source, contents) = (head.source as usize, contents(&frame));
        match head.class() {
            Class::Letter => {
                let letter = head.letter_bytes as usize;
                if contents.len() > letter {
                    let count = self.bodies.entry(source).or_default();
                    let key = (source, Class::Plan.stream(BODY_TAG.into()), *count);
                    *count += 1;
                    self.messages.insert(key, contents.part(letter..contents.len()));
                }
                self.letters.push_back(contents.part(0..letter));
            }
            Class::Notice => self.letters.push_back(contents),
            Class::Receipt => {
                self.receipts.insert((source, head.stream), contents);
                self.match_receipt((source, head.stream));
            }
            _ => drop(self.messages.insert((source, head.stream, head.number), contents)),
        }
    }

    /// Has the receipt that quotes `alias` delivered with `ticket` in its place.
    pub fn await_receipt(&mut self, source: usize, alias: u64, ticket: [u8; 8]) {
        let line = (source, Class::Receipt.stream(alias));
        self.tickets.insert(line, ticket);
        self.match_receipt(line);
    }

    fn match_receipt(&mut self, line: (usize, u64)) {
        if self.tickets.contains_key(&line)
            && let Some(receipt) = self.receipts.remove(&line)
            && let Some(ticket) = self.tickets.remove(&line)
            && let Mail::Receipt { ticket: at } = Mail::of(&receipt)
        {
            let mut receipt = receipt.to_vec();
            receipt[at].copy_from_slice(&ticket);
            self.letters.push_back(receipt.into());
        }
    }

    /// Names the next message of a stream.
    pub fn ask(&mut self, source: usize, stream: u64) -> Key {
        let count = self.asked.entry((source, stream)).or_default();
        (source, stream, std::mem::replace(count, *count + 1))
    }

    pub fn take(&mut self, key: Key) -> Option<Bytes> {
        self.messages.remove(&key)
    }

    pub fn take_letter(&mut self) -> Option<Bytes> {
        self.letters.pop_front()
    }
}
