//! What leaves the post office: letters, notices and receipts.

use bytemuck::Zeroable;

use super::{Address, Completion, PostOffice, Purpose, Ticket};
use crate::Result;
use crate::comm::Block;
use crate::comm::courier::{Dispatch, INLINE};
use crate::comm::letter::{
    BODY_TAG, HAS_BODY, HAS_CLOCK, HAS_PIECES, Heading, Label, Letter, Notice, Postscript,
    RECEIPT_ON_ARRIVAL, RECEIPT_ON_MATCH,
};
use crate::comm::parcel::Parcel;
use crate::transport::Transport;

impl PostOffice {
    /// Starts a send. If it fails, the block is gone, but the transport does not have it.
    pub fn send(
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
        // A rank that only sends never looks for letters.
        self.flush();
        let is_buffered = completion == Completion::Buffered;
        let sequel = self.sequel(address, &block, is_buffered);
        let ticket = self.enter(Purpose::Send(address), block, 0);
        self.balance += 1;
        let errand = &mut self.errands[ticket.place as usize];
        errand.awaits = receipt != 0;
        let (contents, element) = (errand.data.block.bytes(), errand.data.block.element());
        let postscript = Postscript { bytes: contents.len() as u64, ticket: ticket.code(), clock };
        let heading = Heading {
            element: element.signature as u32,
            flags: receipt | sequel | if clock > 0 { HAS_CLOCK } else { 0 },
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
        let inline = if sequel == 0 { contents } else { &[] };
        let copy = (sequel == HAS_BODY && is_buffered).then(|| errand.data.block.to_owned());
        let (copy, waiting) = (copy.transpose()?, Some(ticket).filter(|_| !is_buffered));
        let to = (address.to, waiting.filter(|_| sequel != HAS_PIECES));
        let mut dispatch = self.courier.send(transport, to, heading, inline, postscript)?;
        if sequel == HAS_PIECES {
            // SAFETY: the errand keeps the block until it is sent, and `abandon` recalls it.
            dispatch = unsafe { self.courier.send_pieces(self.rank, (to.0, waiting), contents) }?;
        }
        match dispatch {
            Dispatch::InFlight(letter) if is_buffered => self.loose.push_back(letter),
            Dispatch::InFlight(letter) => errand.extra = letter,
            Dispatch::Queued => errand.is_with_courier = !is_buffered,
            Dispatch::Gone => {}
        }
        if let Some(copy) = copy {
            let mut body = Parcel::new(copy);
            body.send(transport, address.to, BODY_TAG)?;
            self.loose.push_back(body);
        } else if sequel == HAS_BODY {
            errand.data.send(transport, address.to, BODY_TAG)?;
        }
        if is_buffered {
            self.free_oldest(transport)?;
        }
        Ok(ticket)
    }

    /// The flag for how the contents follow their letter, if they do.
    #[inline]
    fn sequel(
        &self,
        Address { to, label, .. }: Address,
        block: &Block<'_>,
        is_buffered: bool,
    ) -> u8 {
        let bytes = block.bytes().len();
        if bytes <= INLINE || to == self.rank {
            return 0;
        }
        // Pieces need the sender to stay, which one that owns its block may not, and to have nothing
        // else to copy. They cost a copy if they come before their receive, as a collective's would.
        let is_free = !block.is_owned() && self.errands.is_empty();
        let suit = label.tag().is_some() && (is_buffered || is_free);
        if suit && self.courier.takes_pieces(to, bytes) { HAS_PIECES } else { HAS_BODY }
    }

    /// Sends a notice, of which no more than fits a letter arrives.
    pub fn notify(
        &mut self,
        transport: &dyn Transport,
        to: usize,
        notice: Notice,
        contents: &[u8],
    ) -> Result<()> {
        let label = Label::Notice(notice).code();
        let heading = heading(self.rank, Address { to, context: 0, label, sender: self.rank });
        if let Dispatch::InFlight(letter) =
            self.courier.send_short(transport, to, heading, contents)?
        {
            self.loose.push_back(letter);
        }
        self.free_oldest(transport)
    }

    /// Sends what has waited for room in a pigeonhole.
    #[inline]
    pub(super) fn flush(&mut self) {
        if self.courier.has_backlog() {
            for ticket in self.courier.flush() {
                self.errand(ticket).into_iter().for_each(|errand| errand.is_with_courier = false);
            }
        }
    }

    /// Lets a send end without its receipt. A receive that has matched is not affected.
    pub fn forgo_receipt(&mut self, ticket: Ticket) {
        self.errand(ticket).into_iter().for_each(|errand| errand.awaits = false);
    }

    /// Frees the first loose parcels, if they have gone. A rank that never waits never tidies.
    fn free_oldest(&mut self, transport: &dyn Transport) -> Result<()> {
        while let Some(oldest) = self.loose.front_mut()
            && oldest.test(transport)?
        {
            self.loose.pop_front();
        }
        Ok(())
    }

    pub(super) fn give_receipt(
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

    pub(super) fn note_receipt(&mut self, ticket: Ticket, clock: u64) {
        if let Some(errand) = self.errand(ticket) {
            (errand.awaits, errand.clock) = (false, clock);
        }
    }
}

#[inline]
fn heading(source: usize, Address { context, label, sender, .. }: Address) -> Heading {
    Heading { context, label, source: source as u32, sender: sender as u32, ..Heading::zeroed() }
}
