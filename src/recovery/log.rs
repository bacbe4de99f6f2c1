//! A copy of a rank's operation log, to keep, print or replay.

use std::fmt;

use super::relay::{Class, Head, SET_UP};
use super::words::{Reader, SEAL_BYTES, Seal, Writer, malformed};
use crate::Result;
use crate::observe::Kind;

const MARK: &[u8; 8] = b"NDHALOLG";

/// What one rank has sent in its set-up and since a checkpoint, with its state at that checkpoint.
/// It comes from [`Loop::log`](super::Loop::log), and goes to
/// [`Recovery::replay`](super::Recovery::replay). It prints a line for each message.
#[derive(Clone, PartialEq, Eq)]
pub struct Log {
    pub(super) rank: usize,
    /// Each rank's node.
    pub(super) nodes: Vec<usize>,
    pub(super) era: u64,
    pub(super) first_step: usize,
    pub(super) step: usize,
    pub(super) is_whole: bool,
    pub(super) snapshot: Vec<u8>,
    pub(super) frames: Vec<Vec<u8>>,
}

/// One message of a [`Log`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry<'a> {
    /// The index of the operation that the rank had started last. It counts from the start of `main`.
    pub operation: u64,
    /// What that operation does.
    pub kind: Kind,
    /// The steps that were done; `None` in the set-up.
    pub step: Option<usize>,
    /// The rank of the job that it went to.
    pub to: usize,
    /// What was sent, with the library's headers.
    pub contents: &'a [u8],
}

impl Log {
    /// The rank whose log it is.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The steps that it covers.
    pub fn steps(&self) -> std::ops::Range<usize> {
        self.first_step..self.step
    }

    /// The messages, in the order sent.
    pub fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        let heads = self.frames.iter().map(|frame| (Head::of(frame), &frame[Head::BYTES..]));
        heads.filter(|(head, _)| head.class() != Class::Receipt).map(|(head, contents)| Entry {
            operation: head.operation,
            kind: head.kind(),
            step: (head.era != SET_UP).then_some(head.step as usize),
            to: head.destination as usize,
            contents,
        })
    }

    /// The log as a file's contents, which the same build of the program can replay.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut writer = Writer::default();
        writer.size(self.rank).sizes(&self.nodes).number(self.era).size(self.first_step);
        writer.size(self.step).number(self.is_whole.into()).bytes(&self.snapshot);
        for frame in &self.frames {
            writer.bytes(frame);
        }
        let parts = writer.parts();
        [&[&Seal::over(&parts).to_bytes(MARK)[..]], &parts[..]].concat().concat()
    }

    /// Reads what [`to_bytes`](Self::to_bytes) gave. Fails if it is truncated, corrupt or newer.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Self::read(bytes).map_err(|error| error.within("cannot read the log"))
    }

    fn read(bytes: &[u8]) -> Result<Self> {
        Seal::read(MARK, bytes, bytes.len() as u64)?.check(&bytes[SEAL_BYTES..])?;
        let mut reader = Reader(&bytes[SEAL_BYTES..]);
        let mut log = Self {
            rank: reader.size()?,
            nodes: reader.sizes()?,
            era: reader.number()?,
            first_step: reader.size()?,
            step: reader.size()?,
            is_whole: reader.number()? != 0,
            snapshot: reader.bytes()?.to_vec(),
            frames: Vec::new(),
        };
        while !reader.0.is_empty() {
            let frame = Some(reader.bytes()?).filter(|frame| frame.len() >= Head::BYTES);
            log.frames.push(frame.ok_or_else(malformed)?.to_vec());
        }
        Ok(log)
    }
}

impl fmt::Display for Log {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "rank {} of {}, steps {:?}", self.rank, self.nodes.len(), self.steps())?;
        writeln!(f, "operation     step       to      bytes  call")?;
        self.entries().try_for_each(|Entry { operation, kind, step, to, contents }| {
            let step = step.map_or("set-up".into(), |step| step.to_string());
            writeln!(f, "{operation:>9} {step:>8} {to:>8} {:>10}  {}", contents.len(), kind.name())
        })
    }
}

impl fmt::Debug for Log {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Log(rank {}, steps {:?}, {} messages)",
            self.rank,
            self.steps(),
            self.frames.len()
        )
    }
}
