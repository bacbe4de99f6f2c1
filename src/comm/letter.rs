//! Letters: every message that is not a halo's. They share one tag and say what they are, so any
//! wait can take them in.
//!
//! | Part | When |
//! |---|---|
//! | [`Heading`] | Always |
//! | The contents | If they are 16 KiB at most; longer ones follow in pieces, or as a body on [`BODY_TAG`] |
//! | [`Postscript`] | If the heading has any flag |

use bytemuck::{Pod, Zeroable};

use super::{Block, Element};

pub(crate) const LETTER_TAG: u32 = 0;
pub(crate) const BODY_TAG: u32 = 1;

/// What a letter is for, within its communicator.
#[derive(Clone, Copy)]
pub(crate) enum Label {
    /// A program's message, by tag.
    Message(u32),
    /// Part of the collective that began after this many votes.
    Collective(u64),
    /// The error with which a rank refused this vote.
    Refusal(u64),
    /// Part of setting up this plan's links.
    Link(u64),
    /// Lists of entries, on this channel.
    Lists(u64),
    /// It is the receiver's turn.
    Turn,
    /// What the sender's profile has recorded.
    Profile,
    /// Part of the contents of the sender's last other letter.
    Piece,
    /// For the receiver's runtime, not for a call.
    Notice(Notice),
}

/// What one runtime tells another.
#[derive(Clone, Copy, PartialEq, Eq, bytemuck::Contiguous)]
#[repr(u8)]
pub(crate) enum Notice {
    /// The job has failed.
    Failure,
    /// The sender is waiting for a call on a plan.
    Waiting,
    /// The sender has the letter that asked for this.
    Receipt,
    /// The sender wants to hear when the receiver is gone.
    Watching,
    /// The sender has left, and sends no more messages.
    Gone,
    /// The sender asks what the receiver is waiting for.
    Enquiry,
    Answer,
    /// The sender is printing a fatal error, so the receiver need not.
    Fatal,
}

const KIND_BITS: u32 = 4;
const MESSAGE: u64 = 0;
const NOTICE: u64 = 1;

impl Label {
    #[inline]
    pub(super) const fn code(self) -> Code {
        let (kind, number) = match self {
            Self::Message(tag) => (MESSAGE, tag as u64),
            Self::Notice(notice) => (NOTICE, notice as u64),
            Self::Collective(round) => (2, round),
            Self::Refusal(round) => (3, round),
            Self::Link(plan) => (4, plan),
            Self::Lists(channel) => (5, channel),
            Self::Turn => (6, 0),
            Self::Profile => (7, 0),
            Self::Piece => (8, 0),
        };
        Code(number << KIND_BITS | kind)
    }
}

/// A [`Label`] as it travels.
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub(super) struct Code(u64);

impl Code {
    #[inline]
    fn number_if(self, kind: u64) -> Option<u64> {
        (self.0 % (1 << KIND_BITS) == kind).then_some(self.0 >> KIND_BITS)
    }

    /// The tag, if this is a program's message.
    #[inline]
    pub(super) fn tag(self) -> Option<u32> {
        self.number_if(MESSAGE).map(|tag| tag as u32)
    }

    #[inline]
    pub(super) fn notice(self) -> Option<Notice> {
        bytemuck::Contiguous::from_integer(self.number_if(NOTICE)? as u8)
    }
}

/// The letters that a receive takes. `None` is any sender, or any of a program's tags.
#[derive(Clone, Copy)]
pub(super) struct Pattern {
    pub context: u64,
    pub label: Option<Code>,
    pub sender: Option<usize>,
}

impl Pattern {
    #[inline]
    pub(super) fn matches(&self, heading: &Heading) -> bool {
        self.context == heading.context
            && self.label.map_or(heading.label.tag().is_some(), |label| label == heading.label)
            && self.sender.is_none_or(|sender| sender == heading.sender as usize)
    }
}

// The flags of a heading.
pub(super) const HAS_BODY: u8 = 1;
pub(super) const HAS_CLOCK: u8 = 2;
pub(super) const RECEIPT_ON_ARRIVAL: u8 = 4;
pub(super) const RECEIPT_ON_MATCH: u8 = 8;
pub(super) const HAS_PIECES: u8 = 16;

/// With a few values it shares a cache line with MPI's own header.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Heading {
    pub context: u64,
    pub label: Code,
    /// The sender's rank in the job, and in the context's communicator.
    pub source: u32,
    pub sender: u32,
    pub element: u32,
    /// The bytes of contents that come with it.
    pub inline: u16,
    pub flags: u8,
    pub align_log2: u8,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Postscript {
    pub bytes: u64,
    /// What a receipt must quote.
    pub ticket: u64,
    pub clock: u64,
}

/// A letter that has arrived. If it has a body, the post office keeps track of that.
pub(super) struct Letter<'a> {
    pub heading: Heading,
    pub postscript: Postscript,
    /// Its place in the order of arrival.
    pub serial: u64,
    pub inline: Block<'a>,
}

impl<'a> Letter<'a> {
    /// Reads the letter with which `bytes` start.
    ///
    /// # Safety
    ///
    /// They stay unchanged for as long as the letter is used.
    #[inline]
    pub(super) unsafe fn read(bytes: &[u8], serial: u64) -> Self {
        let (heading, rest) = bytes.split_at(size_of::<Heading>());
        let heading: Heading = bytemuck::pod_read_unaligned(heading);
        let (contents, rest) = rest.split_at(heading.inline.into());
        let postscript = match heading.flags {
            0 => Postscript { bytes: contents.len() as u64, ..Postscript::zeroed() },
            _ => bytemuck::pod_read_unaligned(&rest[..size_of::<Postscript>()]),
        };
        // SAFETY: by this function's contract.
        let inline = unsafe { Block::viewing(Element::ANY, contents).unbounded() };
        Self { heading, postscript, serial, inline }
    }

    /// A copy that a `Vec` of the sender's type can take over.
    pub(super) fn to_owned(&self) -> crate::Result<Letter<'static>> {
        let mut inline = Block::empty(self.raw_element());
        inline.fill(self.inline.bytes())?;
        Ok(Letter {
            inline,
            heading: self.heading,
            postscript: self.postscript,
            serial: self.serial,
        })
    }

    pub(super) fn raw_element(&self) -> Element {
        Element::any_aligned(1 << self.heading.align_log2)
    }

    pub(super) fn has(&self, flag: u8) -> bool {
        self.heading.flags & flag != 0
    }

    pub(super) fn bytes(&self) -> usize {
        self.postscript.bytes as usize
    }

    pub(super) fn source(&self) -> usize {
        self.heading.source as usize
    }

    #[inline]
    pub(super) fn status(&self) -> Status {
        let Heading { sender, label, element, .. } = self.heading;
        let (source, tag) = (sender as usize, label.tag().unwrap_or(0));
        Status { source, tag, bytes: self.bytes(), element }
    }
}

/// What is known of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status {
    /// The rank that sent it.
    pub source: usize,
    /// Its tag.
    pub tag: u32,
    /// Its length in bytes.
    pub bytes: usize,
    element: u32,
}

impl Status {
    /// The number of values, if they are `T`s.
    pub fn count<T: Pod>(&self) -> Option<usize> {
        self.count_of(Element::of::<T>())
    }

    /// The number of values, if they are of this type.
    pub fn count_of(&self, element: Element) -> Option<usize> {
        (self.element == element.signature as u32).then(|| self.bytes / element.size().max(1))
    }
}
