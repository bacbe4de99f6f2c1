//! Letters: every message that is not a halo's. They share one tag and say what they are, so any
//! wait can take them in, and two ranks that send to each other never deadlock.

use std::collections::{BTreeMap, VecDeque};

use bytemuck::{Pod, Zeroable};

use super::Transfer;
use crate::Result;
use crate::transport::{Completion, Transport};

pub(super) const LETTER_TAG: u32 = 0;

/// What a letter is for, within its communicator.
#[derive(Clone, Copy)]
pub(crate) enum Label {
    /// A program's message, by tag.
    Message(u32),
    /// Part of the sparse exchange that is this collective.
    Sparse(u64),
    /// The error with which a rank refused this collective.
    Refusal(u64),
    /// Part of setting up this plan's links.
    Link(u64),
    /// Lists of entries, on this channel.
    Lists(u64),
    /// Part of the prefix sum that has this id.
    Scan(u64),
    /// The job has failed.
    Failure,
    /// The sender is waiting for the receiver.
    Waiting,
}

impl Label {
    pub(super) const fn code(self) -> u64 {
        let (kind, number) = match self {
            Self::Message(tag) => (0, tag as u64),
            Self::Sparse(round) => (1, round),
            Self::Refusal(round) => (2, round),
            Self::Link(plan) => (3, plan),
            Self::Failure => (4, 0),
            Self::Waiting => (5, 0),
            Self::Lists(channel) => (6, channel),
            Self::Scan(id) => (7, id),
        };
        number << 3 | kind
    }
}

#[derive(Clone, Copy, Pod, Zeroable, PartialEq, Eq, PartialOrd, Ord)]
#[repr(C)]
pub(super) struct Address {
    pub context: u64,
    pub label: u64,
    /// The sender's rank in the context's communicator.
    pub sender: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Heading {
    pub address: Address,
    pub element: u64,
}

/// A letter's bytes: its heading, then its contents.
pub(super) struct Letter(Transfer);

impl Letter {
    pub(super) fn write(heading: Heading, contents: &[u8]) -> Result<Self> {
        let mut transfer = Transfer::with_len(size_of::<Heading>() + contents.len())?;
        let (head, rest) = transfer.bytes_mut().split_at_mut(size_of::<Heading>());
        head.copy_from_slice(bytemuck::bytes_of(&heading));
        rest.copy_from_slice(contents);
        Ok(Self(transfer))
    }

    pub(super) fn heading(&self) -> Heading {
        bytemuck::pod_read_unaligned(&self.0.bytes()[..size_of::<Heading>()])
    }

    pub(super) fn contents(&self) -> &[u8] {
        &self.0.bytes()[size_of::<Heading>()..]
    }

    pub(super) fn send(
        self,
        transport: &dyn Transport,
        to: usize,
        completion: Completion,
    ) -> Result<Transfer> {
        let mut transfer = self.0;
        let bytes = transfer.part(0, transfer.bytes().len());
        // SAFETY: the bytes are the transfer's own, and nothing writes a letter twice.
        unsafe { transfer.send(transport, (to, LETTER_TAG), bytes, completion) }?;
        Ok(transfer)
    }
}

#[derive(Default)]
pub(super) struct PostOffice {
    /// Each with its source and tag.
    arriving: VecDeque<(usize, u32, Transfer)>,
    held: BTreeMap<Address, VecDeque<Letter>>,
}

impl PostOffice {
    /// Starts to receive whatever has come. With `everything`, messages that are no letters are
    /// taken and thrown away, so that their senders can finish.
    pub(super) fn admit(&mut self, transport: &dyn Transport, everything: bool) -> Result<()> {
        while let Some(envelope) = transport.probe((!everything).then_some(LETTER_TAG))? {
            let mut transfer = Transfer::with_len(envelope.len)?;
            let into = transfer.part(0, envelope.len);
            // SAFETY: the bytes are the transfer's own, and as many as the probe showed. Nobody
            // else takes letters; and `everything` is asked only when halos have stopped.
            unsafe { transfer.receive(transport, (envelope.source, envelope.tag), into) }?;
            self.arriving.push_back((envelope.source, envelope.tag, transfer));
        }
        Ok(())
    }

    /// The next letter that has wholly arrived, with its source. Each source's stay in order.
    pub(super) fn next(&mut self, transport: &dyn Transport) -> Result<Option<(usize, Letter)>> {
        let mut behind = Vec::new();
        let mut at = 0;
        while let Some((source, _, transfer)) = self.arriving.get_mut(at) {
            if behind.contains(source) || !transfer.test(transport)? {
                behind.push(*source);
                at += 1;
            } else if let Some((source, LETTER_TAG, transfer)) = self.arriving.remove(at) {
                return Ok(Some((source, Letter(transfer))));
            }
        }
        Ok(None)
    }

    pub(super) fn is_quiet(&self) -> bool {
        self.arriving.is_empty()
    }

    pub(super) fn hold(&mut self, letter: Letter) {
        self.held.entry(letter.heading().address).or_default().push_back(letter);
    }

    /// Takes the oldest letter for `address`, unless `check` refuses it.
    pub(super) fn take(
        &mut self,
        address: Address,
        check: impl FnOnce(&Letter) -> Result<()>,
    ) -> Result<Option<Letter>> {
        let Some(queue) = self.held.get_mut(&address) else {
            return Ok(None);
        };
        check(&queue[0])?;
        let letter = queue.pop_front();
        if queue.is_empty() {
            self.held.remove(&address);
        }
        Ok(letter)
    }

    /// Takes the letters of all senders, in rank order.
    pub(super) fn take_all(&mut self, context: u64, label: Label) -> Vec<Letter> {
        let from = |sender| Address { context, label: label.code(), sender };
        let senders: Vec<_> = self.held.range(from(0)..=from(u64::MAX)).map(|e| *e.0).collect();
        senders.iter().filter_map(|address| self.held.remove(address)).flatten().collect()
    }

    /// Frees everything, now that the transport has wound down.
    pub(super) fn clear(&mut self) {
        self.arriving.drain(..).for_each(|(_, _, transfer)| transfer.discard());
        self.held.clear();
    }
}
