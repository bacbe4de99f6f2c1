//! Carries letters: through shared memory to the ranks of this node, and by the transport to others.

use std::collections::{BTreeMap, VecDeque};

use bytemuck::Zeroable;

use super::letter::{Heading, LETTER_TAG, Letter, Postscript};
use super::parcel::Parcel;
use super::post::Ticket;
use super::{Block, Element, Transfer};
use crate::Result;
use crate::transport::Transport;
use crate::transport::shared::Pigeonholes;

/// The longest contents that travel within a letter. By the transport, a whole letter stays within
/// Open MPI's eager limit.
const INLINE_NEAR: usize = 16 << 10;
const INLINE_FAR: usize = 3968;

const WRAPPING: usize = size_of::<Heading>() + size_of::<Postscript>();
const _: () = assert!(INLINE_NEAR + WRAPPING <= Pigeonholes::LONGEST);

#[derive(Default)]
pub(super) struct Courier {
    /// Has a receive from any rank on offer, for the transport's next letter.
    inbox: Transfer,
    near: Option<Near>,
    /// For each pigeonhole that is full, the letters that wait, with their sends.
    backlog: BTreeMap<usize, VecDeque<(Block<'static>, Option<Ticket>)>>,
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

    #[inline]
    pub(super) fn longest_inline(&self, to: usize) -> usize {
        if self.hole_of(to).is_some() { INLINE_NEAR } else { INLINE_FAR }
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
            self.backlog.entry(hole).or_default().push_back((letter, ticket));
            return Ok(Dispatch::Queued);
        }
        let mut parcel = Parcel::new(letter);
        parcel.send(transport, to, LETTER_TAG).map(|()| Dispatch::InFlight(parcel))
    }

    /// Sends a letter that is only a heading and as much of `contents` as fits any.
    pub(super) fn send_short(
        &mut self,
        transport: &dyn Transport,
        to: usize,
        heading: Heading,
        contents: &[u8],
    ) -> Result<Dispatch> {
        let contents = &contents[..contents.len().min(INLINE_FAR)];
        self.send(transport, (to, None), heading, contents, Postscript::zeroed())
    }

    #[inline]
    pub(super) fn has_backlog(&self) -> bool {
        !self.backlog.is_empty()
    }

    /// Sends the queued letters for which there is room now, and names their sends.
    #[cold]
    pub(super) fn flush(&mut self) -> Vec<Ticket> {
        let mut sent = Vec::new();
        if let Some(Near { holes, .. }) = &self.near {
            self.backlog.retain(|&hole, letters| {
                while let Some((_, ticket)) =
                    letters.pop_front_if(|(letter, _)| holes.write(hole, &[letter.bytes()]))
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
            self.inbox.reserve(INLINE_FAR + WRAPPING)?;
            let into = self.inbox.part(0, INLINE_FAR + WRAPPING);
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
