//! A long letter's body travels apart, from the sender's memory straight into the receiver's.
//!
//! The bodies from one source share a tag, so their receives are posted in order, each of the length
//! that its letter gave: none is ever too short. A body that nobody has asked for is fetched into
//! memory of its own if a later one is wanted first, or if this rank is waiting for something else.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::Result;
use crate::comm::letter::{BODY_TAG, Letter};
use crate::comm::parcel::Parcel;
use crate::comm::{Block, Element};
use crate::transport::Transport;

/// The bodies of letters that no receive has taken.
#[derive(Default)]
pub(super) struct Bodies {
    /// By their source and their letter's serial.
    unclaimed: BTreeMap<(usize, u64), Unclaimed>,
    /// By their letter's serial.
    pub fetched: FxHashMap<u64, Parcel>,
}

/// A body for which no receive has been posted.
struct Unclaimed {
    bytes: usize,
    element: Element,
    overdue: bool,
}

impl Bodies {
    /// Notes the body of a letter that has just arrived.
    pub(super) fn announce(&mut self, letter: &Letter<'_>) {
        let body =
            Unclaimed { bytes: letter.bytes(), element: letter.raw_element(), overdue: false };
        self.unclaimed.insert((letter.source(), letter.serial), body);
    }

    /// Starts to receive a letter's body `into` a parcel, or gives the one that has fetched it.
    pub(super) fn claim(
        &mut self,
        transport: &dyn Transport,
        letter: &Letter<'_>,
        into: &mut Parcel,
    ) -> Result<Option<Parcel>> {
        let source = letter.source();
        while let Some((&earlier, _)) =
            self.unclaimed.range((source, 0)..(source, letter.serial)).next()
        {
            self.fetch(transport, earlier)?;
        }
        if let Some(body) = self.unclaimed.remove(&(source, letter.serial)) {
            // SAFETY: it is the source's next body, whose length its letter gave.
            return unsafe { into.receive(transport, (source, BODY_TAG), body.bytes) }
                .map(|()| None);
        }
        Ok(Some(self.fetched.remove(&letter.serial).expect("a body is unclaimed or fetched")))
    }

    /// Fetches those that were unclaimed at the last call too. One more chance saves a copy.
    pub(super) fn fetch_overdue(&mut self, transport: &dyn Transport) -> Result<()> {
        let is_overdue = |body: &mut Unclaimed| std::mem::replace(&mut body.overdue, true);
        let bodies = self.unclaimed.iter_mut();
        let overdue: Vec<_> =
            bodies.filter_map(|(&key, body)| is_overdue(body).then_some(key)).collect();
        overdue.into_iter().try_for_each(|key| self.fetch(transport, key))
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
}
