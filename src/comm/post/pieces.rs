//! Contents that follow their letter through shared memory in pieces, with nothing from their source
//! in between. They go straight into a receive that has come before the first, and otherwise into
//! memory of their own.

use super::{PostOffice, Ticket};
use crate::Result;
use crate::comm::Block;
use crate::comm::letter::Letter;
use crate::comm::parcel::Parcel;

/// The pieces of one letter.
pub(super) struct Inflow {
    serial: u64,
    bytes: usize,
    arrived: usize,
    /// Unless they go straight into the receive.
    own: Option<Block<'static>>,
    receive: Option<Ticket>,
}

impl PostOffice {
    pub(super) fn expect_pieces(&mut self, letter: &Letter<'_>) {
        let (serial, own) = (letter.serial, Some(Block::empty(letter.raw_element())));
        let inflow = Inflow { serial, bytes: letter.bytes(), arrived: 0, own, receive: None };
        self.inflows.insert(letter.source(), inflow);
    }

    /// Gives a receive the pieces of the letter that it has matched.
    pub(super) fn claim_pieces(&mut self, letter: &Letter<'_>, ticket: Ticket) {
        let errand = &mut self.errands[ticket.place as usize];
        match self.inflows.get_mut(&letter.source()).filter(|inflow| inflow.serial == letter.serial)
        {
            Some(inflow) => {
                (inflow.receive, errand.is_with_courier) = (Some(ticket), true);
                inflow.own.take_if(|_| inflow.arrived == 0);
            }
            None => {
                errand.extra = self.bodies.fetched.remove(&letter.serial).expect("all have come");
            }
        }
    }

    pub(super) fn take_piece(&mut self, piece: &Letter<'_>) -> Result<()> {
        let inflow = self.inflows.get_mut(&piece.source()).expect("pieces follow their letter");
        let mut errand = inflow.receive.and_then(|ticket| ticket.among(&mut self.errands));
        let (start, contents) = (inflow.arrived, piece.inline.bytes());
        // A receive that was abandoned takes no more.
        if let Some(block) = inflow.own.as_mut().or(errand.as_mut().map(|to| &mut to.data.block)) {
            // SAFETY: all earlier pieces went into this block, which is used for nothing else.
            unsafe { block.fill_piece(inflow.bytes, start, contents) }?;
        }
        inflow.arrived += contents.len();
        if inflow.arrived == inflow.bytes {
            let whole = inflow.own.take().map_or_else(Parcel::empty, Parcel::new);
            if let Some(errand) = errand {
                (errand.extra, errand.is_with_courier) = (whole, false);
            } else if inflow.receive.is_none() {
                self.bodies.fetched.insert(inflow.serial, whole);
            }
            self.inflows.remove(&piece.source());
        }
        Ok(())
    }
}
