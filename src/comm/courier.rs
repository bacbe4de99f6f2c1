//! Carries letters: through shared memory to the ranks of this node, and by the transport to others.

use std::collections::{BTreeMap, VecDeque};

use bytemuck::Zeroable;

use super::letter::{Heading, LETTER_TAG, Label, Letter, Postscript};
use super::parcel::Parcel;
use super::post::Ticket;
use super::{Block, Element, Transfer};
use crate::Result;
use crate::transport::Transport;
use crate::transport::shared::Pigeonholes;

/// The longest contents that travel within a letter. Copying more costs as much as a second message.
pub(super) const INLINE: usize = 16 << 10;

/// A notice stays within Open MPI's eager limit, so that it arrives even if its sender stops.
const LONGEST_NOTICE: usize = 3968;

/// The reader copies one piece while the writer copies the next.
const PIECE: usize = 8 << 10;

/// Longer contents have left the caches, and the transport's single copy does as well.
const LONGEST_IN_PIECES: usize = 4 << 20;

const LONGEST_LETTER: usize = size_of::<Heading>() + INLINE + size_of::<Postscript>();
const _: () = assert!(LONGEST_LETTER <= Pigeonholes::LONGEST);

#[derive(Default)]
pub(super) struct Courier {
    /// Has a receive from any rank on offer, for the transport's next letter.
    inbox: Transfer,
    near: Option<Near>,
    /// For each pigeonhole that is full, what waits for it, with its send.
    backlog: BTreeMap<usize, VecDeque<(Queued, Option<Ticket>)>>,
}

enum Queued {
    Letter(Block<'static>),
    /// With the heading of each, and the bytes that have gone.
    Pieces(Heading, Block<'static>, usize),
}

impl Queued {
    /// Writes what there is room for, and tells whether that was all.
    fn write(&mut self, holes: &Pigeonholes, hole: usize) -> bool {
        match self {
            Self::Letter(letter) => holes.write(hole, &[letter.bytes()]),
            Self::Pieces(heading, contents, sent) => {
                *sent += write_pieces(holes, hole, *heading, &contents.bytes()[*sent..]);
                *sent == contents.bytes().len()
            }
        }
    }
}

/// Gives the bytes for which there was room.
fn write_pieces(holes: &Pigeonholes, hole: usize, heading: Heading, contents: &[u8]) -> usize {
    let is_written = |piece: &&[u8]| {
        let heading = Heading { inline: piece.len() as u16, ..heading };
        holes.write(hole, &[bytemuck::bytes_of(&heading), piece])
    };
    contents.chunks(PIECE).take_while(is_written).map(<[u8]>::len).sum()
}

struct Near {
    holes: Pigeonholes,
    /// The job's ranks that have one, in order; `None` if all do.
    ranks: Option<Vec<usize>>,
}

/// What has become of a letter.
pub(super) enum Dispatch {
    Gone,
    /// Until [`Courier::flush`] names its ticket.
    Queued,
    InFlight(Parcel),
}

impl Courier {
    /// From now on, letters among `ranks` go through `holes`. They all do this after the same vote,
    /// before any has sent a letter whose order matters.
    pub(super) fn use_pigeonholes(&mut self, holes: Pigeonholes, ranks: Option<Vec<usize>>) {
        self.near = Some(Near { holes, ranks });
    }

    #[inline]
    fn hole_of(&self, rank: usize) -> Option<(&Pigeonholes, usize)> {
        let Near { holes, ranks } = self.near.as_ref()?;
        Some((holes, ranks.as_ref().map_or(Some(rank), |ranks| ranks.binary_search(&rank).ok())?))
    }

    /// Whether so many `bytes` can follow a letter in pieces.
    pub(super) fn takes_pieces(&self, to: usize, bytes: usize) -> bool {
        bytes <= LONGEST_IN_PIECES && self.hole_of(to).is_some()
    }

    /// Sends a letter whose contents are not too long for it. It never waits.
    #[inline]
    pub(super) fn send(
        &mut self,
        transport: &dyn Transport,
        (to, ticket): (usize, Option<Ticket>),
        heading: Heading,
        inline: &[u8],
        postscript: Postscript,
    ) -> Result<Dispatch> {
        let heading = Heading { inline: inline.len() as u16, ..heading };
        let postscript = if heading.flags == 0 { &[] } else { bytemuck::bytes_of(&postscript) };
        let (parts, hole) = ([bytemuck::bytes_of(&heading), inline, postscript], self.hole_of(to));
        if hole.is_some_and(|(holes, hole)| {
            !self.backlog.contains_key(&hole) && holes.write(hole, &parts)
        }) {
            return Ok(Dispatch::Gone);
        }
        let mut letter = Block::empty(Element::ANY);
        letter.fill_from(&parts)?;
        if let Some((_, hole)) = hole {
            self.backlog.entry(hole).or_default().push_back((Queued::Letter(letter), ticket));
            return Ok(Dispatch::Queued);
        }
        let mut parcel = Parcel::new(letter);
        parcel.send(transport, to, LETTER_TAG).map(|()| Dispatch::InFlight(parcel))
    }

    /// Sends the contents of the letter that `source` has just sent. With no ticket, it copies what
    /// must wait.
    ///
    /// # Safety
    ///
    /// With a ticket, `contents` stay as they are until `flush` names it, or it is recalled.
    pub(super) unsafe fn send_pieces(
        &mut self,
        source: usize,
        (to, ticket): (usize, Option<Ticket>),
        mut contents: &[u8],
    ) -> Result<Dispatch> {
        let (holes, hole) = self.hole_of(to).expect("pieces go through a pigeonhole");
        let heading =
            Heading { label: Label::Piece.code(), source: source as u32, ..Heading::zeroed() };
        if !self.backlog.contains_key(&hole) {
            contents = &contents[write_pieces(holes, hole, heading, contents)..];
        }
        if contents.is_empty() {
            return Ok(Dispatch::Gone);
        }
        let rest = Block::viewing(Element::ANY, contents);
        // SAFETY: by this function's contract.
        let rest = if ticket.is_some() { unsafe { rest.unbounded() } } else { rest.to_owned()? };
        self.backlog.entry(hole).or_default().push_back((Queued::Pieces(heading, rest, 0), ticket));
        Ok(Dispatch::Queued)
    }

    /// Lets go of a send's memory. Its pieces then never end, so the job must have failed.
    pub(super) fn recall(&mut self, send: Ticket) {
        for queue in self.backlog.values_mut() {
            queue.retain(|queued| !matches!(queued, (Queued::Pieces(..), Some(of)) if *of == send));
        }
    }

    /// Sends a letter that is only a heading and as much of `contents` as fits a notice.
    pub(super) fn send_short(
        &mut self,
        transport: &dyn Transport,
        to: usize,
        heading: Heading,
        contents: &[u8],
    ) -> Result<Dispatch> {
        let contents = &contents[..contents.len().min(LONGEST_NOTICE)];
        self.send(transport, (to, None), heading, contents, Postscript::zeroed())
    }

    #[inline]
    pub(super) fn has_backlog(&self) -> bool {
        !self.backlog.is_empty()
    }

    /// Sends what there is room for now, and names the sends that have nothing left.
    #[inline(never)]
    pub(super) fn flush(&mut self) -> Vec<Ticket> {
        let mut sent = Vec::new();
        if let Some(Near { holes, .. }) = &self.near {
            self.backlog.retain(|&hole, letters| {
                while let Some((_, ticket)) =
                    letters.pop_front_if(|(queued, _)| queued.write(holes, hole))
                {
                    sent.extend(ticket);
                }
                !letters.is_empty()
            });
        }
        sent
    }

    /// The next letter that has come. If all ranks are near, only a `thorough` look asks the transport.
    ///
    /// # Safety
    ///
    /// The letter is not used after the next call on the courier, other than to send.
    #[inline]
    pub(super) unsafe fn next(
        &mut self,
        transport: &dyn Transport,
        thorough: bool,
        serial: u64,
    ) -> Result<Option<Letter<'static>>> {
        if let Some(Near { holes, ranks }) = &mut self.near {
            // SAFETY: only whole letters are written, and this one stays until the next call.
            let letter = holes.read().map(|bytes| unsafe { Letter::read(bytes, serial) });
            if letter.is_some() || (ranks.is_none() && !thorough) {
                return Ok(letter);
            }
        }
        // The receive is posted here, not when the last one ended, where it would delay a reply.
        if self.inbox.is_idle() {
            self.inbox.reserve(LONGEST_LETTER)?;
            let into = self.inbox.part(0, LONGEST_LETTER);
            // SAFETY: the bytes are the transfer's own, and no letter by the transport is longer.
            unsafe { self.inbox.receive_from(transport, None, LETTER_TAG, into) }?;
        }
        // SAFETY: a letter has arrived, and only the next call lends the inbox again.
        Ok(self.inbox.test(transport)?.then(|| unsafe { Letter::read(self.inbox.bytes(), serial) }))
    }

    /// Takes no more letters.
    pub(super) fn close(&self, transport: &dyn Transport) {
        self.inbox.cancel(transport);
        self.near.iter().for_each(|near| near.holes.close());
    }

    /// Frees everything, now that the transport has wound down.
    pub(super) fn discard(self) {
        self.inbox.discard();
    }
}
