//! What one rank's relay sends another's: a head, and then the contents.

use bytemuck::{Contiguous, Pod, Zeroable};

use super::store::Bytes;
use crate::observe::Kind;
use crate::signature::mix;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Contiguous)]
#[repr(u8)]
pub(crate) enum Class {
    /// A plan's message.
    Plan,
    /// A part of a team's collective.
    Team,
    /// A letter, and then its body if it has one.
    Letter,
    Receipt,
    /// A rank's state, for its buddy.
    Snapshot,
    // The log keeps none of the following.
    /// A notice, whose sending depends on timing.
    Notice,
    /// A snapshot for a process that has just got its rank.
    Handover,
    /// What the sender has received from the lost rank. It follows the sender's log.
    Greeting,
}

impl Class {
    pub(super) fn is_logged(self) -> bool {
        self as u8 <= Self::Snapshot as u8
    }

    /// Names the messages that come in the same order in every run.
    pub(super) fn stream(self, name: u64) -> u64 {
        mix(mix(0, self as u64), name)
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Head {
    pub era: u64,
    pub stream: u64,
    /// Its place in its stream, between its two ranks and in its era.
    pub number: u64,
    /// The sender's latest operation, and its steps done.
    pub operation: u64,
    pub step: u64,
    pub source: u32,
    pub destination: u32,
    /// Of the contents.
    pub checksum: u32,
    /// How many of the contents are a letter.
    pub letter_bytes: u32,
    pub class: u8,
    pub kind: u8,
    /// Whether the sender could not be replayed in this era. Its own log would not live to say so.
    pub is_spoiled: u8,
    _unused: [u8; 5],
}

impl Head {
    pub(crate) const BYTES: usize = size_of::<Self>();

    pub(super) fn new(class: Class, stream: u64, destination: usize) -> Self {
        Self { class: class as u8, stream, destination: destination as u32, ..Self::zeroed() }
    }

    pub(crate) fn of(frame: &[u8]) -> Self {
        bytemuck::pod_read_unaligned(&frame[..Self::BYTES])
    }

    pub(crate) fn class(&self) -> Class {
        Class::from_integer(self.class).unwrap_or(Class::Notice)
    }

    pub(crate) fn kind(&self) -> Kind {
        Kind::from_integer(self.kind).unwrap_or(Kind::SetUp)
    }
}

pub(super) fn contents(frame: &Bytes) -> Bytes {
    frame.part(Head::BYTES..frame.len())
}

/// A frame outside the log.
pub(super) fn loose(head: &Head, contents: &[&[u8]]) -> Bytes {
    [&[bytemuck::bytes_of(head)], contents].concat().concat().into()
}
