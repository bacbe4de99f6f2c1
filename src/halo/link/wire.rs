//! A peer that is reached through the transport.
//!
//! Each call posts one receive for the peer's first message, as long as the longest so far. A
//! message that fits travels with its header. A longer one follows its header, and raises the
//! limit on both sides. So no receive is ever too short, even when ranks disagree.
//!
//! A large message with contiguous ends is offered instead: the header goes alone, and if the peer
//! turns out to be flexible, each segment travels in place.

use super::{Flows, Route, Step};
use crate::Result;
use crate::comm::{Runtime, Transfer};
use crate::halo::flow::{Direction, Flow};
use crate::halo::header::{Expectation, Header};

/// Where the payload starts in a buffer. The header comes just before it.
const PAYLOAD: usize = 64;
const HEADER: usize = PAYLOAD - size_of::<Header>();

// The bits of a header's manner.
const FOLLOWS: u16 = 1;
const OFFERED: u16 = 2;
const BLOCKING: u16 = 4;
const FLEXIBLE: u16 = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Sending {
    Nothing,
    Offered,
    /// The peer posted its receive when it began.
    Expected,
    /// The peer posts its receive only when it next looks at this link.
    Unexpected,
    InPlace,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Receiving {
    Nothing,
    First,
    /// The peer's offer, which we take once we have the fields at hand.
    Offer,
    Packed,
    InPlace,
}

pub(crate) struct WireLink {
    /// The peer's rank in the job, with the tag that it receives on, and with ours.
    to: (usize, u32),
    from: (usize, u32),
    outgoing: Transfer,
    incoming: Transfer,
    /// The longest payloads that may travel with their header.
    send_limit: usize,
    receive_limit: usize,
    first_limit: usize,
    sending: Sending,
    receiving: Receiving,
    flexible: bool,
    /// From the peer's latest header.
    peer_manner: u16,
    pub(super) peer_clock: u64,
    route: Route,
}

impl WireLink {
    /// `entries` is the length of the pair's longest list, which both know.
    pub(crate) fn new(job_rank: usize, [their_tag, our_tag]: [u32; 2], entries: usize) -> Self {
        let limit = entries.saturating_mul(size_of::<f64>()).clamp(256, 256 << 10);
        Self {
            to: (job_rank, their_tag),
            from: (job_rank, our_tag),
            outgoing: Transfer::default(),
            incoming: Transfer::default(),
            send_limit: limit,
            receive_limit: limit,
            first_limit: limit,
            sending: Sending::Nothing,
            receiving: Receiving::Nothing,
            flexible: false,
            peer_manner: FLEXIBLE,
            peer_clock: 0,
            route: Route::Message,
        }
    }

    /// Both ends do this between the same two calls.
    pub(crate) fn forget_history(&mut self) {
        (self.send_limit, self.receive_limit) = (self.first_limit, self.first_limit);
        self.peer_manner = FLEXIBLE;
    }

    pub(super) fn begin(&mut self, [sent, _]: &Flows<'_>) -> Result<()> {
        let call = sent.call;
        self.flexible = call.flexible;
        self.post_first_receive(call.runtime)?;
        let manner =
            if call.blocking { BLOCKING } else { 0 } | if call.flexible { FLEXIBLE } else { 0 };
        if call.flexible && self.peer_manner & FLEXIBLE != 0 && gains_in_place(sent) {
            self.offer(sent, manner)
        } else {
            self.send_packed(sent, manner)
        }
    }

    /// Sends what a shared link had no room for. The peer has no receive posted for it.
    #[cold]
    pub(super) fn take_over_send(&mut self, sent: &Flow<'_>) -> Result<()> {
        self.send_packed(sent, 0)?;
        self.sending = Sending::Unexpected;
        Ok(())
    }

    /// Takes on the rest of a call whose shared link has ended.
    #[cold]
    pub(super) fn take_over(
        &mut self,
        sent: &Flow<'_>,
        to_send: bool,
        to_receive: bool,
    ) -> Result<()> {
        if to_send && self.sending == Sending::Nothing {
            self.take_over_send(sent)?;
        }
        if to_receive { self.post_first_receive(sent.call.runtime) } else { Ok(()) }
    }

    fn post_first_receive(&mut self, runtime: &Runtime) -> Result<()> {
        self.incoming.reserve(PAYLOAD + self.receive_limit)?;
        let into = self.incoming.part(HEADER, size_of::<Header>() + self.receive_limit);
        self.receiving = Receiving::First;
        // SAFETY: the bytes are the transfer's own, and the peer keeps to the limit.
        runtime.unless_stopped(|| unsafe {
            self.incoming.receive(runtime.transport(), self.from, into)
        })
    }

    /// # Safety
    ///
    /// As for [`Transfer::send`].
    unsafe fn send(&mut self, runtime: &Runtime, data: *const [u8]) -> Result<()> {
        // SAFETY: the contract is the same.
        unsafe { self.outgoing.send(runtime.transport(), self.to, data) }
    }

    /// Sends the header, and with it the first `attached` bytes of the payload.
    fn send_header(&mut self, sent: &Flow<'_>, manner: u16, attached: usize) -> Result<()> {
        let header = Header { length: sent.bytes() as u64, manner, ..sent.call.header };
        self.outgoing.bytes_mut()[HEADER..PAYLOAD].copy_from_slice(bytemuck::bytes_of(&header));
        // SAFETY: the bytes are the transfer's own, and are not written again in this call.
        unsafe {
            self.send(sent.call.runtime, self.outgoing.part(HEADER, size_of::<Header>() + attached))
        }
    }

    fn send_packed(&mut self, sent: &Flow<'_>, manner: u16) -> Result<()> {
        let bytes = sent.bytes();
        self.route = Route::Message;
        self.outgoing.reserve(PAYLOAD + bytes)?;
        if bytes > self.send_limit {
            self.send_header(sent, manner | FOLLOWS, 0)?;
            return self.send_following(sent);
        }
        // SAFETY: the buffer is ours, idle, and long enough.
        unsafe { sent.pack(None, self.outgoing.part(PAYLOAD, bytes).cast()) };
        self.sending = Sending::Expected;
        self.send_header(sent, manner, bytes)
    }

    fn send_following(&mut self, sent: &Flow<'_>) -> Result<()> {
        let payload = self.outgoing.part(PAYLOAD, sent.bytes());
        (self.sending, self.route) = (Sending::Unexpected, Route::Message);
        self.send_limit = self.send_limit.max(payload.len());
        // SAFETY: the bytes are the transfer's own, and only its header is in flight.
        unsafe {
            sent.pack(None, payload.cast());
            self.send(sent.call.runtime, payload)
        }
    }

    fn offer(&mut self, sent: &Flow<'_>, manner: u16) -> Result<()> {
        // The system gives a large buffer no pages until they are written.
        self.outgoing.reserve(PAYLOAD + sent.bytes())?;
        (self.sending, self.route) = (Sending::Offered, Route::MessageInPlace);
        self.send_header(sent, manner | OFFERED, 0)?;
        for segment in sent.segments().filter(|segment| sent.source_of(segment).is_none()) {
            let packed = self.outgoing.part(PAYLOAD + segment.bytes.start, segment.bytes.len());
            // SAFETY: the bytes are the transfer's own, and only its header is in flight.
            unsafe { sent.pack(Some(segment.bytes), packed.cast()) };
        }
        Ok(())
    }

    pub(super) fn has_arrived(
        &mut self,
        runtime: &Runtime,
        expected: &Expectation,
    ) -> Result<bool> {
        if !self.incoming.test(runtime.transport())? {
            // Keeps large sends moving.
            self.outgoing.test(runtime.transport())?;
            return Ok(false);
        }
        if self.receiving != Receiving::First {
            return Ok(true);
        }
        let header: Header = bytemuck::pod_read_unaligned(&self.incoming.bytes()[HEADER..PAYLOAD]);
        expected.check(&header)?;
        (self.peer_manner, self.peer_clock) = (header.manner, header.clock);
        let offered = header.manner & OFFERED != 0;
        self.receiving =
            if offered && self.flexible { Receiving::Offer } else { Receiving::Packed };
        if self.receiving == Receiving::Offer || header.manner & (OFFERED | FOLLOWS) == 0 {
            return Ok(true);
        }
        let bytes = header.length as usize;
        self.receive_limit = self.receive_limit.max(bytes);
        self.incoming.reserve(PAYLOAD + bytes)?;
        let into = self.incoming.part(PAYLOAD, bytes);
        // SAFETY: the bytes are the transfer's own, and as many as the header announced.
        runtime.unless_stopped(|| unsafe {
            self.incoming.receive(runtime.transport(), self.from, into)
        })?;
        Ok(false)
    }

    pub(super) fn advance(
        &mut self,
        [sent, received]: &Flows<'_>,
        expected: &Expectation,
    ) -> Result<Step> {
        let runtime = sent.call.runtime;
        let mut arrived = self.has_arrived(runtime, expected)?;
        if self.receiving == Receiving::First {
            return Ok(Step::Waiting);
        }
        if self.receiving == Receiving::Offer {
            self.receive_in_place(received)?;
            arrived = false;
        }
        if self.sending == Sending::Offered {
            if self.peer_manner & FLEXIBLE != 0 {
                self.send_in_place(sent)
            } else {
                self.send_following(sent)
            }?;
        }
        if !arrived {
            return Ok(Step::Waiting);
        }
        self.unpack(received);
        // Leaving a send unfinished could hold the peer up until our next call. But a peer that is
        // not in a blocking call may not look at this link before we have returned.
        if !self.outgoing.test(runtime.transport())? {
            if self.sending != Sending::Unexpected || self.peer_manner & BLOCKING != 0 {
                return Ok(Step::Waiting);
            }
            runtime.adopt(std::mem::take(&mut self.outgoing));
        }
        self.sending = Sending::Nothing;
        Ok(Step::Done)
    }

    fn send_in_place(&mut self, sent: &Flow<'_>) -> Result<()> {
        self.sending = Sending::InPlace;
        for segment in sent.segments() {
            let packed = self.outgoing.part(PAYLOAD + segment.bytes.start, segment.bytes.len());
            // SAFETY: a flexible call writes none of its sources, and ends only when this transfer
            // is idle.
            unsafe { self.send(sent.call.runtime, sent.source_of(&segment).unwrap_or(packed)) }?;
        }
        Ok(())
    }

    fn receive_in_place(&mut self, received: &Flow<'_>) -> Result<()> {
        let runtime = received.call.runtime;
        self.incoming.reserve(PAYLOAD + received.bytes())?;
        self.receiving = Receiving::InPlace;
        runtime.unless_stopped(|| {
            received.segments().try_for_each(|segment| {
                let packed = self.incoming.part(PAYLOAD + segment.bytes.start, segment.bytes.len());
                let into = received.target_of(&segment).unwrap_or(packed);
                // SAFETY: a flexible call touches these targets in no other way, and ends only
                // when this transfer is idle. The headers matched, so the peer cuts as we do.
                unsafe { self.incoming.receive(runtime.transport(), self.from, into) }
            })
        })
    }

    fn unpack(&mut self, received: &Flow<'_>) {
        let unpack = |bytes: std::ops::Range<usize>| {
            let packed = self.incoming.part(PAYLOAD + bytes.start, bytes.len());
            // SAFETY: the buffer is ours, idle, and holds these bytes.
            unsafe { received.unpack(Some(bytes), packed.cast()) };
        };
        match std::mem::replace(&mut self.receiving, Receiving::Nothing) {
            Receiving::Packed => unpack(0..received.bytes()),
            Receiving::InPlace => {
                let packed =
                    received.segments().filter(|segment| received.target_of(segment).is_none());
                packed.for_each(|segment| unpack(segment.bytes));
            }
            Receiving::Nothing | Receiving::First | Receiving::Offer => {}
        }
    }

    pub(super) fn take_back(&mut self, runtime: &Runtime) {
        if self.receiving == Receiving::InPlace {
            self.incoming.reclaim(runtime);
        }
        if self.sending == Sending::InPlace {
            self.outgoing.reclaim(runtime);
        }
    }

    pub(super) fn retire(&mut self, runtime: &Runtime) {
        runtime.adopt(std::mem::take(&mut self.outgoing));
        runtime.adopt(std::mem::take(&mut self.incoming));
    }

    pub(super) fn route(&self) -> Route {
        self.route
    }

    pub(super) fn buffer_bytes(&self) -> usize {
        self.outgoing.capacity() + self.incoming.capacity()
    }
}

/// Whether sending in segments saves a copy that is worth their extra messages.
fn gains_in_place(sent: &Flow<'_>) -> bool {
    let large = sent.call.runtime.settings().large_message;
    let lands_in_place = sent.call.direction == Direction::Exchange;
    sent.bytes() >= large
        && sent.bytes() / sent.segments().count().max(1) >= large / 2
        && sent.parts().any(|(_, lane)| lane.is_plain || (lane.peer_is_plain && lands_in_place))
}
