//! A rank that is its own peer.

use super::{Flows, Step};
use crate::{Buffer, Result};

pub(crate) struct LocalLink {
    /// Whether no position is both read and written.
    ends_are_apart: bool,
    buffer: Buffer<u8>,
}

impl LocalLink {
    pub(crate) fn new(ends_are_apart: bool) -> Self {
        Self { ends_are_apart, buffer: Buffer::default() }
    }

    /// A split call must take its values now: the user may change them before it ends.
    fn carries(&self, [_, received]: &Flows<'_>) -> bool {
        self.ends_are_apart
            && received.call.blocking
            && received.parts().all(|(_, lane)| lane.can_carry)
    }

    pub(super) fn begin(&mut self, flows: &Flows<'_>) -> Result<()> {
        if !self.carries(flows) {
            let bytes = flows[0].bytes();
            if self.buffer.len() < bytes {
                self.buffer = Buffer::zeroed(bytes)?;
            }
            // SAFETY: the buffer is ours, and long enough.
            unsafe { flows[0].pack(None, self.buffer.as_mut_ptr()) };
        }
        Ok(())
    }

    pub(super) fn finish(&mut self, flows: &Flows<'_>) -> Step {
        let [sent, received] = flows;
        if self.carries(flows) {
            for ((field, from), (_, to)) in sent.parts().zip(received.parts()) {
                // SAFETY: the engine has checked the field, and `carries` the rest.
                unsafe {
                    sent.call.memory.carry(
                        field,
                        &from.selection,
                        to.select(0..to.selection.entries()),
                    )
                };
            }
        } else {
            assert!(
                received.bytes() <= self.buffer.len(),
                "a call ends with the fields it began with"
            );
            // SAFETY: the buffer is ours, and long enough.
            unsafe { received.unpack(None, self.buffer.as_ptr()) };
        }
        Step::Done
    }

    pub(super) fn buffer_bytes(&self) -> usize {
        self.buffer.len()
    }
}
