//! What leaves the post office: letters, notices and receipts.

use bytemuck::Zeroable;

use super::{Address, Completion, PostOffice, Purpose, Ticket};
use crate::Result;
use crate::comm::Block;
use crate::comm::courier::Dispatch;
use crate::comm::letter::{
    BODY_TAG, HAS_BODY, HAS_CLOCK, Heading, Label, Letter, Notice, Postscript, RECEIPT_ON_ARRIVAL,
    RECEIPT_ON_MATCH,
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
        let ticket = self.enter(Purpose::Send(address), block, 0);
        let errand = &mut self.errands[ticket.place as usize];
        errand.awaits = receipt != 0;
        let (contents, element) = (errand.data.block.bytes(), errand.data.block.element());
        let has_body =
            contents.len() > self.courier.longest_inline(address.to) && address.to != self.rank;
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
        let is_buffered = completion == Completion::Buffered;
        let copy = (has_body && is_buffered).then(|| errand.data.block.to_owned()).transpose()?;
        let to = (address.to, Some(ticket).filter(|_| !is_buffered));
        match self.courier.send(transport, to, heading, inline, postscript)? {
            Dispatch::InFlight(letter) if is_buffered => self.loose.push_back(letter),
            Dispatch::InFlight(letter) => errand.extra = letter,
            Dispatch::Queued => errand.is_queued = !is_buffered,
            Dispatch::Gone => {}
        }
        if let Some(copy) = copy {
            let mut body = Parcel::new(copy);
            body.send(transport, address.to, BODY_TAG)?;
            self.loose.push_back(body);
        } else if has_body {
            errand.data.send(transport, address.to, BODY_TAG)?;
        }
        if is_buffered {
            self.free_oldest(transport)?;
        }
        Ok(ticket)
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
