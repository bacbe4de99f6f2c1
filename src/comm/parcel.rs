//! A block together with the request that the transport has on it.

use super::{Block, Element};
use crate::Result;
use crate::transport::{Request, Transport};

/// Dropped in flight, it leaks its block.
pub(super) struct Parcel {
    pub block: Block<'static>,
    request: Option<Request>,
    /// The bytes that a receive in flight brings.
    incoming: Option<usize>,
}

impl Parcel {
    #[inline]
    pub(super) fn new(block: Block<'static>) -> Self {
        Self { block, request: None, incoming: None }
    }

    #[inline]
    pub(super) fn empty() -> Self {
        Self::new(Block::empty(Element::ANY))
    }

    #[inline]
    pub(super) fn is_idle(&self) -> bool {
        self.request.is_none()
    }

    pub(super) fn is_receiving(&self) -> bool {
        self.incoming.is_some()
    }

    /// Sends the block, which must then be left alone until the parcel is idle.
    #[inline]
    pub(super) fn send(&mut self, transport: &dyn Transport, to: usize, tag: u32) -> Result<()> {
        // SAFETY: we keep the block until the request completes. One that is only borrowed is
        // waited for by whoever made it `'static`.
        self.request = Some(unsafe { transport.start_send(to, tag, self.block.raw()) }?);
        Ok(())
    }

    /// Receives into the block, which must then be left alone until the parcel is idle.
    ///
    /// # Safety
    ///
    /// The message that matches has exactly so many `bytes`.
    pub(super) unsafe fn receive(
        &mut self,
        transport: &dyn Transport,
        (from, tag): (usize, u32),
        bytes: usize,
    ) -> Result<()> {
        let room = self.block.room(bytes)?;
        // SAFETY: as in `send`, and the message fits.
        self.request = Some(unsafe { transport.start_receive(Some(from), tag, room) }?);
        self.incoming = Some(bytes);
        Ok(())
    }

    /// Whether the transport has let go of the block.
    #[inline]
    pub(super) fn test(&mut self, transport: &dyn Transport) -> Result<bool> {
        if let Some(request) = self.request {
            if !transport.test(request)? {
                return Ok(false);
            }
            self.request = None;
            if let Some(bytes) = self.incoming.take() {
                // SAFETY: a parcel's receive is never cancelled, so the message has arrived.
                unsafe { self.block.set_filled(bytes) };
            }
        }
        Ok(true)
    }

    /// Frees the block, now that the transport has wound down.
    pub(super) fn discard(mut self) {
        self.request = None;
    }
}

impl Drop for Parcel {
    #[inline]
    fn drop(&mut self) {
        if !self.is_idle() {
            std::mem::forget(self.block.take());
        }
    }
}
