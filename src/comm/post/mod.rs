//! One rank's sends and receives under way.
//!
//! Every wait takes in letters, whoever they are for. So two ranks that send to each other never
//! deadlock, and types and lengths are checked before any byte lands.

mod bodies;
mod matching;
mod pieces;
mod pile;
mod sending;

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use slab::Slab;

use self::bodies::Bodies;
pub(super) use self::matching::check_fit;
use self::pieces::Inflow;
use self::pile::Pile;
use super::Block;
use super::courier::Courier;
use super::letter::{LETTER_TAG, Label, Letter, Notice, Pattern, Status};
use super::parcel::Parcel;
use crate::Result;
use crate::transport::Transport;

/// Names a send or receive under way.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Ticket {
    place: u32,
    /// Tells it from others that have had its place.
    serial: u32,
}

/// When a send is complete.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Completion {
    /// At once, by a copy.
    Buffered,
    /// Once the transport has let go of it.
    Sent,
    /// Once the receiver's post office has it too.
    Arrived,
    /// Once a receive has matched it too.
    Matched,
}

/// Where a letter goes, and what it says of itself.
#[derive(Clone, Copy)]
pub(super) struct Address {
    /// A rank of the job.
    pub to: usize,
    pub context: u64,
    pub label: super::letter::Code,
    /// Our rank in the context's communicator.
    pub sender: usize,
}

#[derive(Clone, Copy)]
pub(super) enum Purpose {
    Send(Address),
    /// With the sender's rank in the job.
    Receive(Pattern, Option<usize>),
}

/// A send or receive under way.
struct Errand {
    serial: u32,
    purpose: Purpose,
    /// The caller's block.
    data: Parcel,
    /// A send's letter, or the body that was fetched before a receive asked for it.
    extra: Parcel,
    /// Whether it waits for a letter to match, or for a receipt.
    awaits: bool,
    /// Whether a send waits for room in a pigeonhole, or a receive for more pieces.
    is_with_courier: bool,
    outcome: Result<Option<Status>>,
    clock: u64,
}

/// A finished send or receive.
pub(super) struct Finished {
    pub block: Block<'static>,
    /// A receive that fails has left its letter where it was.
    pub outcome: Result<Option<Status>>,
    pub clock: u64,
}

/// What a look at the inbox found.
pub(super) enum Arrival {
    Nothing,
    Letter,
    Notice(Notice, Letter<'static>),
}

pub(super) struct PostOffice {
    rank: usize,
    pub courier: Courier,
    arrivals: u64,
    /// The letters sent less those that have come, other than notices.
    pub balance: i64,
    /// Letters that no receive has matched, in order of arrival.
    held: VecDeque<Letter<'static>>,
    pile: Pile,
    bodies: Bodies,
    /// By their source.
    inflows: FxHashMap<usize, Inflow>,
    errands: Slab<Errand>,
    errands_begun: u32,
    /// Receives that no letter has matched, oldest first.
    posted: VecDeque<Ticket>,
    /// Whether a held letter may match one of them.
    unsettled: bool,
    /// Parcels that nobody waits for.
    loose: VecDeque<Parcel>,
    /// Once the job has failed, all but notices is thrown away, so that its senders can finish.
    pub discarding: bool,
}

impl PostOffice {
    pub(super) fn new(rank: usize) -> Self {
        Self {
            rank,
            courier: Courier::default(),
            arrivals: 0,
            balance: 0,
            held: VecDeque::new(),
            pile: Pile::default(),
            bodies: Bodies::default(),
            inflows: FxHashMap::default(),
            errands: Slab::new(),
            errands_begun: 0,
            posted: VecDeque::new(),
            unsettled: false,
            loose: VecDeque::new(),
            discarding: false,
        }
    }

    #[inline]
    fn enter(&mut self, purpose: Purpose, block: Block<'static>, clock: u64) -> Ticket {
        self.errands_begun = self.errands_begun.wrapping_add(1);
        let (serial, data, extra) = (self.errands_begun, Parcel::new(block), Parcel::empty());
        let errand = Errand {
            serial,
            purpose,
            data,
            extra,
            awaits: true,
            is_with_courier: false,
            outcome: Ok(None),
            clock,
        };
        Ticket { place: self.errands.insert(errand) as u32, serial }
    }

    #[inline]
    fn errand(&mut self, ticket: Ticket) -> Option<&mut Errand> {
        ticket.among(&mut self.errands)
    }

    /// Takes in the next letter, if one has come. A look that is not `thorough` may miss a notice.
    #[inline]
    pub(super) fn next(&mut self, transport: &dyn Transport, thorough: bool) -> Result<Arrival> {
        self.settle(transport)?;
        self.flush();
        // SAFETY: whatever is kept of the letter is copied before this returns.
        let Some(letter) = (unsafe { self.courier.next(transport, thorough, self.arrivals + 1) })?
        else {
            return Ok(Arrival::Nothing);
        };
        self.arrivals += 1;
        match letter.heading.label.notice() {
            Some(Notice::Receipt) => {
                let [ticket, clock] = bytemuck::pod_read_unaligned(letter.inline.bytes());
                self.note_receipt(Ticket::from_code(ticket), clock);
            }
            Some(notice) => return Ok(Arrival::Notice(notice, letter.to_owned()?)),
            None if self.discarding => {}
            None if letter.heading.label == Label::Piece.code() => self.take_piece(&letter)?,
            None => self.admit(transport, letter)?,
        }
        Ok(Arrival::Letter)
    }

    pub(super) fn knows(&mut self, ticket: Ticket) -> bool {
        self.errand(ticket).is_some()
    }

    /// Whether a receive still has no letter, or a send no receipt.
    pub(super) fn awaits(&mut self, ticket: Ticket) -> bool {
        self.errand(ticket).is_some_and(|errand| errand.awaits)
    }

    /// Ends an errand that is complete. If the ticket is unknown, the job has ended.
    #[inline]
    pub(super) fn finish(
        &mut self,
        transport: &dyn Transport,
        ticket: Ticket,
    ) -> Result<Option<Finished>> {
        let Some(errand) = self.errand(ticket) else {
            return Ok(None);
        };
        if !(errand.extra.test(transport)? && errand.data.test(transport)?)
            || errand.awaits
            || errand.is_with_courier
        {
            return Ok(None);
        }
        if matches!(errand.purpose, Purpose::Receive(..)) && !errand.extra.block.is_empty() {
            errand.data.block.adopt(errand.extra.block.take())?;
        }
        let Errand { mut data, outcome, clock, .. } = self.errands.remove(ticket.place as usize);
        Ok(Some(Finished { block: data.block.take(), outcome, clock }))
    }

    /// Whether the transport has let go of any memory that the errand has only borrowed.
    pub(super) fn has_returned(
        &mut self,
        transport: &dyn Transport,
        ticket: Ticket,
    ) -> Result<bool> {
        let lent = self.errand(ticket).filter(|errand| !errand.data.block.is_owned());
        lent.map_or(Ok(true), |errand| errand.data.test(transport))
    }

    /// Forgets an errand: a receive matches no more, and what is in flight goes on. Returns the
    /// block unless it is in flight. It does not communicate.
    pub(super) fn abandon(&mut self, ticket: Ticket) -> Option<Block<'static>> {
        self.errand(ticket)?;
        self.posted.retain(|&posted| posted != ticket);
        self.courier.recall(ticket);
        let Errand { mut data, extra, .. } = self.errands.remove(ticket.place as usize);
        let block = data.is_idle().then(|| data.block.take());
        self.loose.extend([data, extra].into_iter().filter(|parcel| !parcel.is_idle()));
        block
    }

    /// What a rank does when it has time: frees parcels, and lets blocked senders finish.
    pub(super) fn tidy(&mut self, transport: &dyn Transport) -> Result<()> {
        if self.discarding {
            // Letters are left to the inbox.
            while let Some(stray) = transport.probe()?.filter(|stray| stray.tag != LETTER_TAG) {
                let mut sink = Parcel::empty();
                // SAFETY: the probe showed its length, and nobody else posts receives any more.
                unsafe { sink.receive(transport, (stray.source, stray.tag), stray.len) }?;
                self.loose.push_back(sink);
            }
        } else {
            self.bodies.fetch_overdue(transport)?;
        }
        let errands = self.errands.iter_mut().filter(|(_, errand)| errand.data.is_receiving());
        let receiving = errands.map(|(_, errand)| &mut errand.data);
        for parcel in self.loose.iter_mut().chain(self.bodies.fetched.values_mut()).chain(receiving)
        {
            parcel.test(transport)?;
        }
        self.loose.retain(|parcel| !parcel.is_idle());
        Ok(())
    }

    fn parcels(&mut self) -> impl Iterator<Item = &mut Parcel> {
        let errands = self.errands.iter_mut();
        let of_errands = errands.flat_map(|(_, errand)| [&mut errand.data, &mut errand.extra]);
        of_errands.chain(self.bodies.fetched.values_mut()).chain(&mut self.loose)
    }

    /// Whether nothing is on its way that needs this rank's polls.
    pub(super) fn is_quiet(&mut self, transport: &dyn Transport) -> bool {
        // A transport that fails here fails the next poll too.
        !self.courier.has_backlog()
            && (self.inflows.is_empty() || self.discarding)
            && self
                .parcels()
                .all(|parcel| !parcel.is_receiving() || parcel.test(transport) != Ok(false))
    }

    /// The letters that no receive has taken.
    pub(super) fn held(&self) -> impl Iterator<Item = &Letter<'static>> {
        self.held.iter()
    }

    /// The errands that are not complete, with the bytes of their blocks.
    pub(super) fn pending(&self) -> impl Iterator<Item = (Purpose, usize)> {
        let errands = self.errands.iter().map(|(_, errand)| errand);
        errands
            .filter(|errand| errand.awaits || errand.is_with_courier || !errand.data.is_idle())
            .map(|errand| (errand.purpose, errand.data.block.raw().len()))
    }

    /// Frees everything, now that the transport has wound down.
    pub(super) fn clear(&mut self) {
        self.parcels().for_each(|parcel| std::mem::replace(parcel, Parcel::empty()).discard());
        std::mem::replace(self, Self::new(self.rank)).courier.discard();
    }
}

impl Ticket {
    #[inline]
    fn among(self, errands: &mut Slab<Errand>) -> Option<&mut Errand> {
        errands.get_mut(self.place as usize).filter(|errand| errand.serial == self.serial)
    }

    fn code(self) -> u64 {
        bytemuck::cast([self.place, self.serial])
    }

    fn from_code(code: u64) -> Self {
        let [place, serial] = bytemuck::cast(code);
        Self { place, serial }
    }
}
