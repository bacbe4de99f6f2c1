//! Matches letters with receives, the oldest of each first.

use super::{Errand, PostOffice, Purpose, Ticket};
use crate::comm::Block;
use crate::comm::letter::{
    HAS_BODY, HAS_PIECES, Heading, Letter, Pattern, RECEIPT_ON_ARRIVAL, RECEIPT_ON_MATCH,
};
use crate::error::ensure;
use crate::transport::Transport;
use crate::{Result, signature};

impl PostOffice {
    /// Starts a receive. A receipt that it gives carries `clock`.
    pub fn receive(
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
    pub fn open(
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
    pub(super) fn settle(&mut self, transport: &dyn Transport) -> Result<()> {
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
    pub fn peek(&self, pattern: Pattern) -> Option<&Letter<'static>> {
        self.held.iter().find(|letter| pattern.matches(&letter.heading))
    }

    /// Takes that letter out of reach of other receives.
    #[inline]
    pub fn take(&mut self, pattern: Pattern) -> Option<Letter<'static>> {
        let at = self.held.iter().position(|letter| pattern.matches(&letter.heading))?;
        self.held.remove(at)
    }

    /// Takes every held letter that matches, in order.
    pub fn take_all(&mut self, pattern: Pattern, taken: &mut Vec<Letter<'static>>) {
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
    pub fn give_back(&mut self, letter: Letter<'static>) {
        let at = self.held.partition_point(|held| held.serial < letter.serial);
        self.held.insert(at, letter);
        self.unsettled = true;
    }

    /// Gives a new letter to the oldest receive that takes it, or holds it.
    pub(super) fn admit(
        &mut self,
        transport: &dyn Transport,
        mut letter: Letter<'static>,
    ) -> Result<()> {
        self.balance -= 1;
        if letter.has(HAS_BODY) {
            self.bodies.announce(&letter);
        } else if letter.has(HAS_PIECES) {
            self.expect_pieces(&letter);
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
        self.pile.note(&letter);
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
        if errand.data.block.element().is_any() && errand.data.block.grows() {
            errand.data.block = Block::empty(letter.raw_element());
        }
        let clock = std::mem::replace(&mut errand.clock, letter.postscript.clock);
        if letter.has(RECEIPT_ON_MATCH) {
            self.give_receipt(transport, &letter, clock)?;
        }
        let errand = &mut self.errands[ticket.place as usize];
        if letter.has(HAS_PIECES) {
            self.claim_pieces(&letter, ticket);
        } else if !letter.has(HAS_BODY) {
            errand.data.block.adopt(letter.inline)?;
        } else if let Some(fetched) = self.bodies.claim(transport, &letter, &mut errand.data)? {
            errand.extra = fetched;
        }
        Ok(None)
    }
}

#[inline]
pub(in crate::comm) fn check_fit(letter: &Letter<'_>, block: &Block<'_>) -> Result<()> {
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
