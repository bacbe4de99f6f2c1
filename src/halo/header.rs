//! What a message says about itself, so that ranks that call different things get an error.

use bytemuck::{Pod, Zeroable};

use super::flow::Direction;
use super::memory::field_signature;
use crate::error::error;
use crate::ops::OpKind;
use crate::transport::shared::Slot;
use crate::{Error, signature};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Header {
    pub plan: u32,
    /// How many calls the plan has had, this one included.
    pub call: u32,
    /// The fields' element types and values an entry.
    pub layout: u32,
    pub direction: u8,
    /// An [`OpKind`], or zero in an exchange and in a reduce whose op is not known yet.
    pub op: u8,
    /// The link's own.
    pub manner: u16,
    /// The bytes of the whole message.
    pub length: u64,
    /// The profile's clock, or zero.
    pub clock: u64,
}

const _: () = assert!(size_of::<Header>() == Slot::HEADER_BYTES);

/// What a link expects of its peer in the call under way.
#[derive(Clone, Copy)]
pub(super) struct Expectation {
    pub header: Header,
    pub peer: usize,
    /// Our own element type, for messages.
    pub element: &'static str,
}

impl Expectation {
    #[inline(always)]
    pub(super) fn check(&self, theirs: &Header) -> Result<(), Error> {
        let ours = &self.header;
        let key = |header: &Header| {
            (header.plan, header.call, header.layout, header.direction, header.length)
        };
        if key(ours) == key(theirs) && (ours.op == theirs.op || ours.op == 0 || theirs.op == 0) {
            return Ok(());
        }
        Err(self.mismatch(theirs))
    }

    #[cold]
    fn mismatch(&self, theirs: &Header) -> Error {
        let (ours, peer) = (&self.header, self.peer);
        let call = |header: &Header| {
            if header.direction == Direction::Exchange as u8 { "exchange" } else { "reduce" }
        };
        let difference = if (ours.plan, ours.call) != (theirs.plan, theirs.call) {
            format!(
                "is at call {} of plan {}, and this rank at call {} of plan {}",
                theirs.call, theirs.plan, ours.call, ours.plan
            )
        } else if ours.direction != theirs.direction {
            format!("called `{}` on this plan, and this rank `{}`", call(theirs), call(ours))
        } else if (ours.layout, ours.length) != (theirs.layout, theirs.length) {
            let element =
                signature::element_name(|known| field_signature(known, 1) as u32 == theirs.layout);
            // Equal lengths tell nothing: between GPUs they are only those of a notice.
            let [sent, expected] = [theirs, ours].map(|header| match header.length {
                _ if ours.length == theirs.length => String::new(),
                length => format!("{length} bytes of "),
            });
            format!(
                "passed `values` with another element type or number of values an entry: it sends \
                 {sent}{element}, and this rank expects {expected}{}",
                self.element
            )
        } else {
            format!(
                "reduces with {} as `op`, and this rank with {}",
                OpKind::name_of(theirs.op),
                OpKind::name_of(ours.op)
            )
        };
        error!(Mismatch, "rank {peer} {difference}; make the same call on every rank")
    }
}
