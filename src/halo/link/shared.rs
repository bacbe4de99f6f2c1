//! A peer on the same node. [`trade`] explains the protocol; this is what the rounds carry.

use std::ptr::{NonNull, slice_from_raw_parts_mut};
use std::sync::atomic::AtomicU32;

use bytemuck::{Pod, Zeroable};

use super::{Flows, Route, Step};
use crate::comm::Label;
use crate::error::error;
use crate::halo::flow::Flow;
use crate::halo::header::{Expectation, Header};
use crate::halo::kernels::prefetch_to_write;
use crate::halo::tuner::{Choice, Method};
use crate::transport::shared::trade::{self, Post, Stage, Trade};
use crate::transport::shared::{ArenaId, PeerArena, Reach, Slot, SlotAddress};
use crate::{Buffer, Communicator, Result};

/// Fits a core's own cache beside the cells that it is copied from or to.
const CHUNK_BYTES: usize = 128 << 10;

/// Past this size, a message that can be lent gains nothing from a slot that holds it whole.
const LARGEST_WHOLE_RUNS: usize = 1 << 20;

/// So much of a message is fetched at once, since unpacking would wait for one piece after another.
const PREFETCHED_BYTES: usize = 32 << 10;

/// Streamed entries must fit the smallest slot, in case it cannot grow.
const LARGEST_STREAMED_ENTRY: usize = 2048;

pub(crate) struct SharedLink {
    trade: Trade<Slot>,
    /// What we posted in this round.
    posted: Post,
    first_round: bool,
    /// An offer is worth making only to a peer that would have taken the last one.
    peer_was_flexible: bool,
    peer_has_diverted: bool,
    peer_can_read: bool,
    /// From the peer's latest header.
    pub(super) peer_clock: u64,
    pub(super) peer_wants_trials: bool,
    /// For our own header.
    wants_trials: bool,
    route: Route,
    /// The bytes of a stream that have yet to go.
    unsent: usize,
    /// In one of our slots, until the peer is known to have finished with our memory.
    lease: Option<NonNull<AtomicU32>>,
    peer: PeerArena,
    bounce: Buffer<u8>,
}

// SAFETY: the lease points into a slot that the link holds.
unsafe impl Send for SharedLink {}
// SAFETY: a shared link gives no access to it.
unsafe impl Sync for SharedLink {}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Invitation {
    arena: ArenaId,
    slot: SlotAddress,
}

/// Links this rank with each of `peers` that it can share memory with. Each makes the same call.
pub(crate) fn connect_shared(
    comm: &Communicator,
    plan: u64,
    peers: &[usize],
) -> Result<Vec<Option<SharedLink>>> {
    let (node, label) = (comm.runtime().node(), Label::Link(plan));
    let is_near = |&peer: &usize| peer != comm.rank() && node.holds(comm.job_rank(peer));
    let near: Vec<usize> = peers.iter().copied().filter(is_near).collect();

    let invite = |_| {
        let (outbox, slot) = node.arena()?.allocate(0)?;
        Some((outbox, Invitation { arena: node.arena()?.id(), slot }))
    };
    let (outboxes, invitations): (Vec<_>, Vec<_>) =
        near.iter().map(invite).map(Option::unzip).unzip();
    comm.send_labelled(near.iter().copied().zip(invitations.iter().map(Option::as_slice)), label)?;

    let mut inboxes = Vec::new();
    for &peer in &near {
        inboxes.push(comm.receive_labelled::<Invitation>(peer, label)?.first().and_then(
            |invitation| {
                let arena = node.peer_arena(comm.job_rank(peer), invitation.arena)?;
                Some((arena.attach(invitation.slot).ok()?, arena))
            },
        ));
    }
    // An empty answer refuses; otherwise it tells whether we can read the peer's private memory.
    let answer = |inbox: &Option<(Slot, PeerArena)>| {
        Vec::from_iter(inbox.as_ref().map(|(_, arena)| u8::from(arena.reach != Reach::None)))
    };
    comm.send_labelled(near.iter().copied().zip(inboxes.iter().map(answer)), label)?;

    let mut slots = outboxes.into_iter().zip(inboxes);
    let link = |peer: &usize| {
        let Some((outbox, inbox)) = is_near(peer).then(|| slots.next()).flatten() else {
            return Ok(None);
        };
        let answer = comm.receive_labelled::<u8>(*peer, label)?;
        Ok(outbox.zip(inbox).zip(answer.first()).map(|((outbox, (inbox, peer)), &can_read)| {
            SharedLink::new(Trade::new(outbox, inbox), peer, can_read != 0)
        }))
    };
    peers.iter().map(link).collect()
}

impl SharedLink {
    fn new(trade: Trade<Slot>, peer: PeerArena, peer_can_read: bool) -> Self {
        Self {
            trade,
            posted: Post { stage: Stage::Whole, flexible: false },
            first_round: true,
            peer_was_flexible: true,
            peer_has_diverted: false,
            peer_can_read,
            peer_clock: 0,
            peer_wants_trials: false,
            wants_trials: false,
            route: Route::SharedSlot,
            unsent: 0,
            lease: None,
            peer,
            bounce: Buffer::default(),
        }
    }

    #[inline(always)]
    pub(super) fn begin(&mut self, [sent, _]: &Flows<'_>, choose: impl FnOnce() -> Choice) {
        let bytes = sent.bytes();
        self.posted.flexible = sent.call.flexible;
        (self.first_round, self.wants_trials) = (true, false);
        let is_large = bytes >= sent.call.runtime.settings().large_message;
        if !(is_large && sent.call.flexible && self.peer_was_flexible && self.offer(sent, choose()))
        {
            self.post_whole(sent, bytes);
        }
    }

    #[inline(always)]
    fn post_whole(&mut self, sent: &Flow<'_>, bytes: usize) {
        self.route = Route::SharedSlot;
        if bytes > self.trade.outbox().capacity() && !self.grow(sent, bytes) {
            self.posted.flexible = false;
            return self.post_first(sent, bytes, Stage::Diverted);
        }
        // SAFETY: the outbox is ours to write, and long enough.
        unsafe { sent.pack(None, self.trade.outbox().place_for(bytes)) };
        self.post_first(sent, bytes, Stage::Whole);
    }

    #[inline(always)]
    fn post_first(&mut self, sent: &Flow<'_>, bytes: usize, stage: Stage) {
        let header =
            Header { length: bytes as u64, manner: self.wants_trials.into(), ..sent.call.header };
        // SAFETY: the outbox is ours to write, and has an aligned place for a header.
        unsafe { self.trade.outbox().header().cast::<Header>().write(header) };
        self.post(stage);
    }

    #[inline(always)]
    fn post(&mut self, stage: Stage) {
        self.posted.stage = stage;
        self.trade.post(self.posted);
    }

    #[cold]
    fn grow(&mut self, sent: &Flow<'_>, capacity: usize) -> bool {
        let arena = sent.call.runtime.node().arena();
        let Some((larger, address)) = arena.and_then(|arena| arena.allocate(capacity)) else {
            return false;
        };
        // SAFETY: the outbox is ours to write, and its inline place fits an address.
        unsafe { self.trade.outbox().inline().cast::<SlotAddress>().write(address) };
        self.trade.relocate(larger);
        true
    }

    /// Posts an offer, unless the method needs none or does not apply.
    #[inline(never)]
    fn offer(&mut self, sent: &Flow<'_>, Choice { method, wants_trials }: Choice) -> bool {
        self.wants_trials = wants_trials;
        let lends = method == Method::Lend
            || (method == Method::Whole && sent.bytes() > LARGEST_WHOLE_RUNS);
        let stage = match method {
            _ if lends && self.lend(sent) => {
                self.route = Route::DirectCopy;
                Stage::Lent
            }
            Method::Lend | Method::Stream if sent.largest_entry() <= LARGEST_STREAMED_ENTRY => {
                (self.route, self.unsent) = (Route::SharedStream, sent.bytes());
                self.write_chunk(sent)
            }
            _ => return false,
        };
        self.post_first(sent, sent.bytes(), stage);
        true
    }

    /// Writes the address of each segment, if all can be read in place.
    fn lend(&mut self, sent: &Flow<'_>) -> bool {
        let outbox = self.trade.outbox();
        let room = outbox.capacity() / size_of::<usize>();
        let all_written = self.peer_can_read
            && sent.segments().enumerate().all(|(number, segment)| {
                let source = sent.source_of(&segment).filter(|_| number < room);
                // SAFETY: the outbox is ours to write, and has room for this address.
                source
                    .map(|source| unsafe {
                        outbox.body().cast::<usize>().add(number).write(source.expose_provenance())
                    })
                    .is_some()
            });
        if all_written {
            trade::offer(outbox.lease());
            self.lease = Some(outbox.lease().into());
        }
        all_written
    }

    /// Writes the next chunk of a stream, or an empty one if we are not streaming. The last chunk
    /// goes first: solvers sweep upwards, so it is the one still in cache.
    fn write_chunk(&mut self, sent: &Flow<'_>) -> Stage {
        let mut chunk = 0..0;
        let streaming = self.route == Route::SharedStream && self.unsent > 0;
        if streaming {
            let wanted = CHUNK_BYTES
                .min(sent.call.runtime.settings().large_message)
                .max(sent.largest_entry());
            if self.trade.outbox().capacity() < wanted {
                // Without room the chunks are only smaller.
                self.grow(sent, wanted);
            }
            let start = match self.unsent.saturating_sub(wanted.min(self.trade.outbox().capacity()))
            {
                0 => 0,
                earliest => sent.boundary_before(earliest + sent.largest_entry() - 1),
            };
            chunk = start..std::mem::replace(&mut self.unsent, start);
        }
        let outbox = self.trade.outbox();
        // SAFETY: the outbox is ours to write, and the chunk fits it.
        unsafe {
            outbox.inline().cast::<[usize; 2]>().write([chunk.start, chunk.end]);
            sent.pack(Some(chunk), outbox.body());
        }
        if streaming && self.unsent > 0 { Stage::Chunk } else { Stage::LastChunk }
    }

    /// The peer's post for this round, unless it is an offer that we decline.
    #[inline(always)]
    pub(super) fn arrival(&mut self, expected: &Expectation) -> Result<Option<Post>> {
        let post = match self.trade.peek() {
            Some(Post { stage: Stage::Relocated, .. }) => self.follow()?,
            post => post,
        };
        let Some(post) = post.filter(|post| self.posted.flexible || !post.stage.continues()) else {
            return Ok(None);
        };
        if self.first_round {
            // SAFETY: the post makes the inbox ours to read, and a first one has a header.
            let header: &Header = unsafe { &*self.trade.inbox().header().cast() };
            expected.check(header)?;
            (self.peer_clock, self.peer_wants_trials) = (header.clock, header.manner != 0);
        }
        Ok(Some(post))
    }

    #[cold]
    fn follow(&mut self) -> Result<Option<Post>> {
        loop {
            let post = self.trade.peek();
            if post.is_none_or(|post| post.stage != Stage::Relocated) {
                return Ok(post);
            }
            // A peer in a later round has finished with what we lent, and this slot is going.
            self.lease = self.lease.filter(|_| self.first_round);
            // SAFETY: the post makes the inbox ours to read, and says that it holds an address.
            let address = unsafe { self.trade.inbox().inline().cast::<SlotAddress>().read() };
            let larger = self.peer.attach(address);
            self.trade.follow(larger.map_err(|cause| {
                error!(System, "cannot map a neighbour's shared memory: {cause}")
            })?);
        }
    }

    #[inline(always)]
    pub(super) fn advance(&mut self, flows: &Flows<'_>, expected: &Expectation) -> Result<Step> {
        let Some(post) = self.arrival(expected)? else {
            return Ok(Step::Waiting);
        };
        self.peer_was_flexible = post.flexible;
        if post.stage != Stage::Whole || self.posted.stage != Stage::Whole {
            return self.advance_in_rounds(flows, post);
        }
        self.unpack_whole(&flows[1], expected.header.length as usize);
        self.trade.turn();
        Ok(Step::Done)
    }

    #[inline(always)]
    fn unpack_whole(&self, received: &Flow<'_>, bytes: usize) {
        let inbox = self.trade.inbox();
        assert!(bytes <= inbox.capacity(), "a whole message fits its slot");
        let message = inbox.place_for(bytes);
        if message != inbox.inline() {
            prefetch_to_write(message, bytes.min(PREFETCHED_BYTES));
        }
        // SAFETY: the post makes the inbox ours to read, and it holds the message.
        unsafe { received.unpack(None, message) };
    }

    #[inline(never)]
    fn advance_in_rounds(&mut self, [sent, received]: &Flows<'_>, post: Post) -> Result<Step> {
        if self.posted.stage.continues() && !post.flexible {
            self.lease = None;
            self.post_whole(sent, sent.bytes());
        }
        match post.stage {
            Stage::Whole => self.unpack_whole(received, received.bytes()),
            Stage::Chunk | Stage::LastChunk => {
                let inbox = self.trade.inbox();
                // SAFETY: the post makes the inbox ours to read, and says that it holds a chunk.
                unsafe {
                    let [start, end] = inbox.inline().cast::<[usize; 2]>().read();
                    assert!(end - start <= inbox.capacity(), "a chunk fits its slot");
                    received.unpack(Some(start..end), inbox.body());
                }
            }
            Stage::Lent if !self.borrow(received)? => return Ok(Step::Waiting),
            Stage::Diverted => self.peer_has_diverted = true,
            Stage::Lent | Stage::Relocated => {}
        }
        if !std::mem::take(&mut self.first_round) {
            self.lease = None;
        }
        self.trade.turn();
        if !self.posted.stage.continues() && !post.stage.continues() {
            return Ok(Step::Done);
        }
        let stage = self.write_chunk(sent);
        self.post(stage);
        Ok(Step::Moved)
    }

    /// Unpacks from the peer's own memory. If the peer has taken it back, the job has failed, and
    /// the reason is on its way.
    fn borrow(&mut self, received: &Flow<'_>) -> Result<bool> {
        let inbox = self.trade.inbox();
        if !trade::claim(inbox.lease()) {
            return Ok(false);
        }
        let _release = scopeguard::guard(inbox.lease(), trade::release);
        let reach = self.peer.reach;
        let failed = |cause| error!(System, "cannot read a neighbour's memory: {cause}");
        for (number, segment) in received.segments().enumerate() {
            assert!(
                (number + 1) * size_of::<usize>() <= inbox.capacity(),
                "the addresses fit their slot"
            );
            // SAFETY: the inbox holds an address for each segment, and the lease keeps the bytes
            // there valid and unchanged. Our own targets are ours to write in a flexible call.
            unsafe {
                let address = inbox.body().cast::<usize>().add(number).read();
                if reach == Reach::SameProcess {
                    received
                        .unpack(Some(segment.bytes), std::ptr::with_exposed_provenance(address));
                } else if let Some(target) = received.target_of(&segment) {
                    reach.read(address, target).map_err(failed)?;
                } else {
                    let step = CHUNK_BYTES.max(received.largest_entry());
                    if self.bounce.len() < step {
                        self.bounce = Buffer::zeroed(step)?;
                    }
                    let mut at = segment.bytes.start;
                    while at < segment.bytes.end {
                        let end = received.boundary_before(segment.bytes.end.min(at + step));
                        let bounce = slice_from_raw_parts_mut(self.bounce.as_mut_ptr(), end - at);
                        reach.read(address + (at - segment.bytes.start), bounce).map_err(failed)?;
                        received.unpack(Some(at..end), bounce.cast());
                        at = end;
                    }
                }
            }
        }
        Ok(true)
    }

    pub(super) fn take_back(&mut self) {
        if let Some(lease) = self.lease.take() {
            // SAFETY: `lease` is cleared before its slot is let go.
            while !trade::revoke(unsafe { lease.as_ref() }) {
                std::thread::yield_now();
            }
        }
    }

    #[inline(always)]
    pub(super) fn has_diverted(&self) -> bool {
        self.posted.stage == Stage::Diverted
    }

    #[inline(always)]
    pub(super) fn peer_has_diverted(&self) -> bool {
        self.peer_has_diverted
    }

    pub(super) fn route(&self) -> Route {
        self.route
    }

    /// Half of the pair's, since the peer counts them too.
    pub(super) fn buffer_bytes(&self) -> usize {
        (self.trade.outbox().capacity() + self.trade.inbox().capacity()) / 2 + self.bounce.len()
    }
}
