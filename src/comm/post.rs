//! Matches letters with receives.
//!
//! One receive from any source is always on offer, for the next letter. So two ranks that send to
//! each other never deadlock, and types and lengths are checked before any byte lands.
//!
//! A long letter's body travels apart, from the sender's memory straight into the receiver's. The
//! bodies from one source share a tag, so their receives are posted in order, each of the length
//! that its letter gave: none is ever too short. A body that nobody has asked for is fetched into
//! memory of its own if a later one is wanted first, or if this rank is waiting for something else.

use std::collections::{BTreeMap, VecDeque};

use bytemuck::Zeroable;
use rustc_hash::FxHashMap;
use slab::Slab;

use super::letter::{
    BODY_TAG, HAS_BODY, HAS_CLOCK, Heading, INLINE, LETTER_TAG, LONGEST_LETTER, Label, Letter,
    Notice, Pattern, Postscript, RECEIPT_ON_ARRIVAL, RECEIPT_ON_MATCH, Status,
};
use super::parcel::Parcel;
use super::{Block, Element, Transfer};
use crate::error::ensure;
use crate::transport::Transport;
use crate::{Result, signature};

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

/// A body for which no receive has been posted.
struct Unclaimed {
    bytes: usize,
    element: Element,
    overdue: bool,
}

/// What a look at the inbox found.
pub(super) enum Arrival {
    Nothing,
    Letter,
    Notice(Notice, Letter<'static>),
}

pub(super) struct PostOffice {
    rank: usize,
    inbox: Transfer,
    arrivals: u64,
    /// Letters that no receive has matched, in order of arrival.
    held: VecDeque<Letter<'static>>,
    /// By their source and their letter's serial.
    unclaimed: BTreeMap<(usize, u64), Unclaimed>,
    fetched: FxHashMap<u64, Parcel>,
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
            inbox: Transfer::default(),
            arrivals: 0,
            held: VecDeque::new(),
            unclaimed: BTreeMap::new(),
            fetched: FxHashMap::default(),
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
        let errand =
            Errand { serial, purpose, data, extra, awaits: true, outcome: Ok(None), clock };
        Ticket { place: self.errands.insert(errand) as u32, serial }
    }

    #[inline]
    fn errand(&mut self, ticket: Ticket) -> Option<&mut Errand> {
        self.errands.get_mut(ticket.place as usize).filter(|errand| errand.serial == ticket.serial)
    }

    /// Starts a send. If it fails, the block is gone, but the transport does not have it.
    pub(super) fn send(
        &mut self,
        transport: &dyn Transport,
        address: Address,
        block: Block<'static>,
        completion: Completion,
        clock: u64,
    ) -> Result<Ticket> {
        let receipt = match completion {
            Completion::Buffered | Completion::Sent => 0,
            Completion::Arrived => RECEIPT_ON_ARRIVAL,
            Completion::Matched => RECEIPT_ON_MATCH,
        };
        let ticket = self.enter(Purpose::Send(address), block, 0);
        let errand = &mut self.errands[ticket.place as usize];
        errand.awaits = receipt != 0;
        let (contents, element) = (errand.data.block.bytes(), errand.data.block.element());
        let has_body = contents.len() > INLINE && address.to != self.rank;
        let postscript = Postscript { bytes: contents.len() as u64, ticket: ticket.code(), clock };
        let heading = Heading {
            element: element.signature as u32,
            flags: receipt
                | if has_body { HAS_BODY } else { 0 }
                | if clock > 0 { HAS_CLOCK } else { 0 },
            align_log2: element.align().ilog2() as u8,
            ..heading(self.rank, address)
        };
        if address.to == self.rank {
            // SAFETY: the errand keeps the block, and `admit` only reads the view, until it returns.
            let inline = unsafe { errand.data.block.lend(0..contents.len(), false) };
            self.arrivals += 1;
            self.admit(transport, Letter { heading, postscript, serial: self.arrivals, inline })?;
            return Ok(ticket);
        }
        let inline = if has_body { &[] } else { contents };
        let letter = post_letter(transport, address.to, heading, inline, postscript)?;
        if completion != Completion::Buffered {
            errand.extra = letter;
            if has_body {
                errand.data.send(transport, address.to, BODY_TAG)?;
            }
            return Ok(ticket);
        }
        if has_body {
            let mut body = Parcel::new(errand.data.block.to_owned()?);
            body.send(transport, address.to, BODY_TAG)?;
            self.let_go(transport, body)?;
        }
        self.let_go(transport, letter).map(|()| ticket)
    }

    /// Sends a notice, of which no more than fits a letter arrives.
    pub(super) fn notify(
        &mut self,
        transport: &dyn Transport,
        to: usize,
        notice: Notice,
        contents: &[u8],
    ) -> Result<()> {
        let label = Label::Notice(notice).code();
        let heading = heading(self.rank, Address { to, context: 0, label, sender: self.rank });
        let contents = &contents[..contents.len().min(INLINE)];
        let letter = post_letter(transport, to, heading, contents, Postscript::zeroed())?;
        self.let_go(transport, letter)
    }

    /// Keeps a parcel until the transport has finished with it.
    fn let_go(&mut self, transport: &dyn Transport, parcel: Parcel) -> Result<()> {
        self.loose.push_back(parcel);
        // A rank that never waits never tidies.
        while let Some(oldest) = self.loose.front_mut()
            && oldest.test(transport)?
        {
            self.loose.pop_front();
        }
        Ok(())
    }

    /// Starts a receive. A receipt that it gives carries `clock`.
    pub(super) fn receive(
        &mut self,
        transport: &dyn Transport,
        pattern: Pattern,
        source: Option<usize>,
        block: Block<'static>,
        clock: u64,
    ) -> Result<Ticket> {
        self.settle(transport)?;
        let ticket = self.enter(Purpose::Receive(pattern, source), block, clock);
        if !self.match_held(transport, ticket, pattern)? {
            self.posted.push_back(ticket);
        }
        Ok(ticket)
    }

    /// Starts to receive a letter that was [taken](Self::take). If it does not fit, it is held again.
    pub(super) fn open(
        &mut self,
        transport: &dyn Transport,
        letter: Letter<'static>,
        block: Block<'static>,
        clock: u64,
    ) -> Result<Ticket> {
        let Heading { context, label, sender, .. } = letter.heading;
        let pattern = Pattern { context, label: Some(label), sender: Some(sender as usize) };
        let ticket = self.enter(Purpose::Receive(pattern, Some(letter.source())), block, clock);
        if let Some(letter) = self.deliver(transport, letter, ticket)? {
            self.give_back(letter);
        }
        Ok(ticket)
    }

    /// Whether a held letter has ended the receive's wait.
    fn match_held(
        &mut self,
        transport: &dyn Transport,
        ticket: Ticket,
        pattern: Pattern,
    ) -> Result<bool> {
        let Some(letter) = self.take(pattern) else {
            return Ok(false);
        };
        if let Some(letter) = self.deliver(transport, letter, ticket)? {
            self.give_back(letter);
        }
        Ok(true)
    }

    /// Offers letters that were given back to the receives that wait.
    #[inline]
    fn settle(&mut self, transport: &dyn Transport) -> Result<()> {
        if self.unsettled {
            for ticket in std::mem::take(&mut self.posted) {
                if let Some(&mut Errand { purpose: Purpose::Receive(pattern, _), .. }) =
                    self.errand(ticket)
                    && !self.match_held(transport, ticket, pattern)?
                {
                    self.posted.push_back(ticket);
                }
            }
            self.unsettled = false;
        }
        Ok(())
    }

    /// The oldest held letter that matches.
    pub(super) fn peek(&self, pattern: Pattern) -> Option<&Letter<'static>> {
        self.held.iter().find(|letter| pattern.matches(&letter.heading))
    }

    /// Takes that letter out of reach of other receives.
    #[inline]
    pub(super) fn take(&mut self, pattern: Pattern) -> Option<Letter<'static>> {
        let at = self.held.iter().position(|letter| pattern.matches(&letter.heading))?;
        self.held.remove(at)
    }

    /// Takes every held letter that matches, in order.
    pub(super) fn take_all(&mut self, pattern: Pattern, taken: &mut Vec<Letter<'static>>) {
        if self.peek(pattern).is_some() {
            for _ in 0..self.held.len() {
                match self.held.pop_front() {
                    Some(letter) if pattern.matches(&letter.heading) => taken.push(letter),
                    other => self.held.extend(other),
                }
            }
        }
    }

    /// Holds a taken letter again, in its old place. It does not communicate.
    pub(super) fn give_back(&mut self, letter: Letter<'static>) {
        let at = self.held.partition_point(|held| held.serial < letter.serial);
        self.held.insert(at, letter);
        self.unsettled = true;
    }

    /// Takes in the next letter, if one has come.
    pub(super) fn next(&mut self, transport: &dyn Transport) -> Result<Arrival> {
        self.settle(transport)?;
        // The receive is posted here, not when the last one ended, where it would delay a reply.
        if self.inbox.is_idle() {
            self.inbox.reserve(LONGEST_LETTER)?;
            let into = self.inbox.part(0, LONGEST_LETTER);
            // SAFETY: the bytes are the transfer's own, and no letter is longer.
            unsafe { self.inbox.receive_from(transport, None, LETTER_TAG, into) }?;
        }
        if !self.inbox.test(transport)? {
            return Ok(Arrival::Nothing);
        }
        self.arrivals += 1;
        // SAFETY: a letter has arrived, and only the next call lends the inbox again.
        let letter = unsafe { Letter::read(self.inbox.bytes().as_ptr(), self.arrivals) };
        match letter.heading.label.notice() {
            Some(Notice::Receipt) => {
                let [ticket, clock] = bytemuck::pod_read_unaligned(letter.inline.bytes());
                self.note_receipt(Ticket::from_code(ticket), clock);
            }
            Some(notice) => return Ok(Arrival::Notice(notice, letter.to_owned()?)),
            None if self.discarding => {}
            None => self.admit(transport, letter)?,
        }
        Ok(Arrival::Letter)
    }

    /// Gives a new letter to the oldest receive that takes it, or holds it.
    fn admit(&mut self, transport: &dyn Transport, mut letter: Letter<'static>) -> Result<()> {
        if letter.has(HAS_BODY) {
            let (bytes, element) = (letter.bytes(), letter.raw_element());
            let body = Unclaimed { bytes, element, overdue: false };
            self.unclaimed.insert((letter.source(), letter.serial), body);
        }
        if letter.has(RECEIPT_ON_ARRIVAL) {
            self.give_receipt(transport, &letter, 0)?;
        }
        while let Some(at) = self.posted.iter().position(|ticket| {
            let purpose = &self.errands[ticket.place as usize].purpose;
            matches!(purpose, Purpose::Receive(pattern, _) if pattern.matches(&letter.heading))
        }) {
            let ticket = self.posted.remove(at).expect("the position is in the queue");
            match self.deliver(transport, letter, ticket)? {
                Some(refused) => letter = refused,
                None => return Ok(()),
            }
        }
        self.held.push_back(letter.to_owned()?);
        Ok(())
    }

    /// Ends a receive's wait. A letter that does not fit is its error, and comes back.
    #[inline]
    fn deliver(
        &mut self,
        transport: &dyn Transport,
        letter: Letter<'static>,
        ticket: Ticket,
    ) -> Result<Option<Letter<'static>>> {
        if self.discarding {
            return Ok(None);
        }
        let errand = &mut self.errands[ticket.place as usize];
        errand.awaits = false;
        errand.outcome = check_fit(&letter, &errand.data.block).map(|()| Some(letter.status()));
        if errand.outcome.is_err() {
            return Ok(Some(letter));
        }
        if errand.data.block.element().is_any() && errand.data.block.is_owned() {
            errand.data.block = Block::empty(letter.raw_element());
        }
        let clock = std::mem::replace(&mut errand.clock, letter.postscript.clock);
        if letter.has(RECEIPT_ON_MATCH) {
            self.give_receipt(transport, &letter, clock)?;
        }
        if letter.has(HAS_BODY) {
            self.claim_body(transport, &letter, ticket)?;
        } else {
            self.errands[ticket.place as usize].data.block.adopt(letter.inline)?;
        }
        Ok(None)
    }

    fn claim_body(
        &mut self,
        transport: &dyn Transport,
        letter: &Letter<'_>,
        ticket: Ticket,
    ) -> Result<()> {
        let source = letter.source();
        while let Some((&earlier, _)) =
            self.unclaimed.range((source, 0)..(source, letter.serial)).next()
        {
            self.fetch(transport, earlier)?;
        }
        let errand = &mut self.errands[ticket.place as usize];
        if let Some(body) = self.unclaimed.remove(&(source, letter.serial)) {
            // SAFETY: it is the source's next body, whose length its letter gave.
            return unsafe { errand.data.receive(transport, (source, BODY_TAG), body.bytes) };
        }
        errand.extra = self.fetched.remove(&letter.serial).expect("a body is unclaimed or fetched");
        Ok(())
    }

    /// Receives a source's first unclaimed body into memory of its own.
    fn fetch(&mut self, transport: &dyn Transport, (source, serial): (usize, u64)) -> Result<()> {
        let body = &self.unclaimed[&(source, serial)];
        let mut parcel = Parcel::new(Block::empty(body.element));
        // SAFETY: it is the source's next body, whose length its letter gave.
        unsafe { parcel.receive(transport, (source, BODY_TAG), body.bytes) }?;
        self.unclaimed.remove(&(source, serial));
        self.fetched.insert(serial, parcel);
        Ok(())
    }

    fn give_receipt(
        &mut self,
        transport: &dyn Transport,
        letter: &Letter<'_>,
        clock: u64,
    ) -> Result<()> {
        let ticket = letter.postscript.ticket;
        if letter.source() == self.rank {
            self.note_receipt(Ticket::from_code(ticket), clock);
            return Ok(());
        }
        self.notify(
            transport,
            letter.source(),
            Notice::Receipt,
            bytemuck::bytes_of(&[ticket, clock]),
        )
    }

    fn note_receipt(&mut self, ticket: Ticket, clock: u64) {
        if let Some(errand) = self.errand(ticket) {
            (errand.awaits, errand.clock) = (false, clock);
        }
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
        if !(errand.extra.test(transport)? && errand.data.test(transport)?) || errand.awaits {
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
        } else if !self.unclaimed.is_empty() {
            // A body gets one more chance to be claimed, which saves a copy.
            let is_overdue = |body: &mut Unclaimed| std::mem::replace(&mut body.overdue, true);
            let bodies = self.unclaimed.iter_mut();
            let overdue: Vec<_> =
                bodies.filter_map(|(&key, body)| is_overdue(body).then_some(key)).collect();
            overdue.into_iter().try_for_each(|key| self.fetch(transport, key))?;
        }
        let errands = self.errands.iter_mut().filter(|(_, errand)| errand.data.is_receiving());
        let receiving = errands.map(|(_, errand)| &mut errand.data);
        for parcel in self.loose.iter_mut().chain(self.fetched.values_mut()).chain(receiving) {
            parcel.test(transport)?;
        }
        self.loose.retain(|parcel| !parcel.is_idle());
        Ok(())
    }

    fn parcels(&mut self) -> impl Iterator<Item = &mut Parcel> {
        let errands = self.errands.iter_mut();
        let of_errands = errands.flat_map(|(_, errand)| [&mut errand.data, &mut errand.extra]);
        of_errands.chain(self.fetched.values_mut()).chain(&mut self.loose)
    }

    /// Whether no data is coming in that needs this rank's polls.
    pub(super) fn is_quiet(&mut self, transport: &dyn Transport) -> bool {
        // A transport that fails here fails the next poll too.
        self.parcels().all(|parcel| !parcel.is_receiving() || parcel.test(transport) != Ok(false))
    }

    /// The letters that no receive has taken.
    pub(super) fn held(&self) -> impl Iterator<Item = &Letter<'static>> {
        self.held.iter()
    }

    /// The errands that are not complete, with the bytes of their blocks.
    pub(super) fn pending(&self) -> impl Iterator<Item = (Purpose, usize)> {
        let errands = self.errands.iter().map(|(_, errand)| errand);
        errands
            .filter(|errand| errand.awaits || !errand.data.is_idle())
            .map(|errand| (errand.purpose, errand.data.block.raw().len()))
    }

    /// Takes no more letters.
    pub(super) fn close(&mut self, transport: &dyn Transport) {
        self.inbox.cancel(transport);
    }

    /// Frees everything, now that the transport has wound down.
    pub(super) fn clear(&mut self) {
        self.parcels().for_each(|parcel| std::mem::replace(parcel, Parcel::empty()).discard());
        std::mem::replace(self, Self::new(self.rank)).inbox.discard();
    }
}

impl Ticket {
    fn code(self) -> u64 {
        bytemuck::cast([self.place, self.serial])
    }

    fn from_code(code: u64) -> Self {
        let [place, serial] = bytemuck::cast(code);
        Self { place, serial }
    }
}

#[inline]
fn heading(source: usize, Address { context, label, sender, .. }: Address) -> Heading {
    Heading { context, label, source: source as u32, sender: sender as u32, ..Heading::zeroed() }
}

#[inline]
fn post_letter(
    transport: &dyn Transport,
    to: usize,
    heading: Heading,
    inline: &[u8],
    postscript: Postscript,
) -> Result<Parcel> {
    let heading = Heading { inline: inline.len() as u16, ..heading };
    let postscript = if heading.flags == 0 { &[] } else { bytemuck::bytes_of(&postscript) };
    let mut letter = Parcel::empty();
    letter.block.fill_from(&[bytemuck::bytes_of(&heading), inline, postscript])?;
    letter.send(transport, to, LETTER_TAG).map(|()| letter)
}

#[inline]
pub(super) fn check_fit(letter: &Letter<'_>, block: &Block<'_>) -> Result<()> {
    let (sent, wanted, from) = (letter.heading.element, block.element(), letter.heading.sender);
    ensure!(
        wanted.is_any() || sent == wanted.signature as u32,
        Mismatch,
        "rank {from} sent {}, but `receive` asks for {}; use the same element type",
        signature::element_name(|known| known as u32 == sent),
        wanted.name()
    );
    block.check_room(letter.bytes()).map_err(|error| error.within(format_args!("from rank {from}")))
}
