//! Takes each call's messages from where one launch has packed them to where the next unpacks them.

use super::abi::ALIGNMENT;
use super::calls::{Call, Listed};
use super::carrier::{Carrier, Notice};
use super::outbox::Outbox;
use super::part::Outline;
use super::pointers::{Messages, wait_until};
use super::routes::{self, Way};
use crate::cuda::{Allocation, Event, Gpu, Pinned};
use crate::error::ensure;
use crate::halo::{Direction, Phase};
use crate::{Communicator, Neighbour, Result, observe};

pub(super) struct Traffic {
    pub carrier: Carrier,
    peers: Vec<Peer>,
    /// For each layout, neighbour and end.
    entries: Vec<Vec<[usize; 2]>>,
    /// The plan's own stream, on which values come into the inbox beside the program's kernels.
    side: Gpu,
    came_in: Event,
    messages: Messages,
    /// `None` only while it is dropped.
    buffers: Option<Buffers>,
    /// Whether any neighbour is staged or takes pointers, so that the host must wait for packing.
    involves_host: bool,
    /// The half of the outbox that the latest call packed.
    half: usize,
    /// The bytes of staging that the latest call receives.
    staged_bytes: usize,
}

struct Buffers {
    outbox: Outbox,
    /// The staged values, and then the other messages that are not unpacked from an outbox.
    inbox: Allocation,
    /// Smaller inboxes and stagings, with their bytes. Freeing them would wait for the GPU.
    outgrown: Vec<(Box<dyn Send>, usize)>,
}

struct Peer {
    job_rank: usize,
    way: Way,
    /// The latest call's message to it and from it, unless they are staged.
    sent: Place,
    received: Place,
}

#[derive(Clone, Copy, Default)]
struct Place {
    /// In the outbox's half, or in the inbox.
    offset: usize,
    bytes: usize,
}

impl Peer {
    /// Whether its message is copied into the inbox, in a call or a part of one.
    fn uses_inbox(&self, phase: Phase) -> bool {
        match &self.way {
            Way::Direct(theirs) => theirs.is_far && phase != Phase::Whole,
            Way::Pointers { .. } => true,
            Way::Local | Way::Staged => false,
        }
    }
}

impl Traffic {
    /// `id` is fresh. Collective.
    pub(super) fn new(
        comm: &Communicator,
        id: u64,
        side: Gpu,
        outline: &Outline,
        entries: Vec<Vec<[usize; 2]>>,
    ) -> Result<Self> {
        let (runtime, context, ranks) = (comm.runtime(), side.context, &outline.ranks);
        let between_processes = !runtime.transport().in_process()
            && ranks.iter().any(|&rank| routes::is_near(comm, rank));
        // Where there is no IPC, such an outbox cannot be made, and an ordinary one invites nobody.
        let outbox =
            Outbox::new(context, between_processes).or_else(|_| Outbox::new(context, false));
        let (mut outbox, came_in) =
            comm.agree(outbox.and_then(|outbox| Ok((outbox, Event::new(context, false)?))))?;
        // What goes from GPU to GPU passes no log.
        runtime.note_unrepeatable();
        let (status, tag) = runtime.register_plan(id).map_err(|error| runtime.fail(error))?;
        let ways = routes::choose(comm, context, (id, tag), ranks, &mut outbox)?;
        Ok(Self {
            carrier: Carrier::new(comm, context, ranks, &ways, &entries)?,
            involves_host: ways.iter().any(|way| matches!(way, Way::Staged | Way::Pointers { .. })),
            peers: Vec::from_iter(ways.into_iter().zip(ranks).map(|(way, &rank)| Peer {
                job_rank: comm.job_rank(rank),
                way,
                sent: Place::default(),
                received: Place::default(),
            })),
            entries,
            side,
            came_in,
            messages: Messages::new(tag, status),
            buffers: Some(Buffers {
                outbox,
                inbox: Allocation::empty(context),
                outgrown: Vec::new(),
            }),
            half: 0,
            staged_bytes: 0,
        })
    }

    fn buffers(&self) -> &Buffers {
        self.buffers.as_ref().expect("it has not been dropped")
    }

    /// Whether the transport carries GPU memory to any neighbour.
    pub(super) fn gives_pointers(&self) -> bool {
        self.peers.iter().any(|peer| matches!(peer.way, Way::Pointers { .. }))
    }

    pub(super) fn half(&self) -> usize {
        self.half
    }

    /// The bytes of one field in a message.
    fn share(&self, field: &Listed, peer: usize, end: usize) -> usize {
        self.entries[field.layout][peer][end] * field.entry_bytes
    }

    /// Places a new call's messages, and makes room for them. If it fails, the call can be made
    /// again.
    pub(super) fn reserve(
        &mut self,
        fields: &[Listed],
        Call { direction, phase, .. }: Call,
        carries: bool,
    ) -> Result<()> {
        let total = |bytes: &dyn Fn(&Listed) -> usize| {
            fields.iter().map(bytes).fold(0, usize::saturating_add)
        };
        let ends = [direction.source(), direction.target()];
        let staged = ends.map(|end| total(&|field| self.carrier.staged_bytes(field, end)));
        let (mut outbox_bytes, mut inbox_bytes) = (0, staged[1]);
        for number in 0..self.peers.len() {
            let [sent, received] = match self.peers[number].way {
                Way::Staged => [0; 2],
                Way::Local if carries => [0; 2],
                _ => ends.map(|end| {
                    total(&|field| self.share(field, number, end).next_multiple_of(ALIGNMENT))
                }),
            };
            let peer = &mut self.peers[number];
            peer.sent = Place { offset: outbox_bytes, bytes: sent };
            peer.received = Place { offset: inbox_bytes, bytes: received };
            outbox_bytes = outbox_bytes.saturating_add(sent);
            if peer.uses_inbox(phase) {
                inbox_bytes = inbox_bytes.saturating_add(received);
            }
        }
        self.staged_bytes = staged[1];

        let (context, Buffers { outbox, inbox, outgrown }) =
            (self.side.context, self.buffers.as_mut().expect("it has not been dropped"));
        outbox.reserve(outbox_bytes)?;
        if inbox.bytes < inbox_bytes {
            let old = inbox.bytes;
            let larger = Allocation::new(context, inbox_bytes.max(2 * old))?;
            outgrown.push((Box::new(std::mem::replace(inbox, larger)), old));
        }
        for (staging, bytes) in self.carrier.staging.iter_mut().zip(staged) {
            if staging.bytes < bytes {
                let old = staging.bytes;
                let larger = Pinned::zeroed(context, bytes.max(2 * old))?;
                outgrown.push((Box::new(std::mem::replace(staging, larger)), old));
            }
        }
        Ok(())
    }

    /// Turns to the other half of the outbox, and lists where to pack each field for each neighbour.
    pub(super) fn open(
        &mut self,
        fields: &[Listed],
        direction: Direction,
        addresses: &mut Vec<u64>,
    ) -> Result<()> {
        self.half = 1 - self.half;
        self.messages.finish_sends(&self.carrier.engine.runtime, self.half)?;
        let half = self.buffers().outbox.half(self.half);
        addresses.clear();
        addresses.extend(self.peers.iter().map(|peer| half + peer.sent.offset as u64));
        let staging = self.carrier.staging[0].start.expose_provenance() as u64;
        self.spread(fields, direction.source(), staging, addresses);
        Ok(())
    }

    /// Extends the address of each neighbour's message to those of each field in it. Staged
    /// neighbours count from `staging` instead.
    fn spread(&self, fields: &[Listed], end: usize, mut staging: u64, addresses: &mut Vec<u64>) {
        let peers = self.peers.len();
        for (field, first) in fields.iter().zip((0..).map(|number| number * peers)) {
            for (number, peer) in self.peers.iter().enumerate() {
                let bytes = self.share(field, number, end);
                if matches!(peer.way, Way::Staged) {
                    addresses[first + number] = staging;
                    staging += bytes as u64;
                }
                addresses
                    .push(addresses[first + number] + bytes.next_multiple_of(ALIGNMENT) as u64);
            }
            staging = staging.next_multiple_of(ALIGNMENT as u64);
        }
        addresses.truncate(fields.len() * peers);
    }

    /// Sends what `gpu`'s stream has been told to pack, short of the engine's messages.
    pub(super) fn send(&mut self, gpu: &Gpu, call: Call) -> Result<()> {
        let Self { carrier, peers, messages, buffers, half, .. } = self;
        let (outbox, runtime) =
            (&buffers.as_ref().expect("it has not been dropped").outbox, &carrier.engine.runtime);
        outbox.packed(*half).record(gpu)?;
        if self.involves_host {
            // The stream has then finished the last call too, which frees the staging and the inbox.
            wait_until(runtime, || outbox.packed(*half).has_passed())?;
        }
        for (peer, notice) in peers.iter().zip(&mut carrier.notices[0]) {
            let Place { offset, bytes } = peer.sent;
            let is_blocking = (call.phase == Phase::Whole).into();
            *notice = Notice {
                outbox: outbox.edition(),
                offset: offset as u64,
                bytes: bytes as u64,
                is_blocking,
            };
            if let (&Way::Pointers { tag }, 1..) = (&peer.way, bytes) {
                // SAFETY: the stream has packed them.
                unsafe {
                    messages.send(
                        runtime,
                        *half,
                        (peer.job_rank, tag),
                        outbox.half(*half) + notice.offset,
                        bytes,
                    )
                }?;
            }
        }
        Ok(())
    }

    /// Once the engine's messages are here: orders `gpu`'s stream after the arrival of all values,
    /// and lists where to unpack each field from for each neighbour.
    pub(super) fn receive(
        &mut self,
        gpu: &Gpu,
        fields: &[Listed],
        Call { direction, phase, .. }: Call,
        addresses: &mut Vec<u64>,
    ) -> Result<()> {
        let Self { carrier, peers, messages, buffers, half, .. } = self;
        let (Buffers { outbox, inbox, .. }, runtime) =
            (buffers.as_ref().expect("it has not been dropped"), &carrier.engine.runtime);
        let mut uses_side = self.staged_bytes > 0;
        if uses_side {
            let staged =
                std::ptr::slice_from_raw_parts(carrier.staging[1].start, self.staged_bytes);
            // SAFETY: the next call writes the staging only once this one has been unpacked.
            unsafe { inbox.start_write(&self.side, staged) }?;
        }
        let mut all_will_receive = true;
        addresses.clear();
        for (peer, notice) in peers.iter_mut().zip(&carrier.notices[1]) {
            let uses_inbox = peer.uses_inbox(phase);
            let Peer { job_rank, way, sent, received } = peer;
            ensure!(
                matches!(way, Way::Local | Way::Staged) || notice.bytes == received.bytes as u64,
                Mismatch,
                "a neighbour passed other arrays: it sends {} bytes, and this rank expects {}; make the same call on every rank",
                notice.bytes,
                received.bytes
            );
            if let Some(observers) = runtime.observers().filter(|_| !matches!(way, Way::Staged)) {
                // The engine has seen only the notices.
                let (plan, sent, received) = (carrier.engine.id, sent.bytes, received.bytes);
                observers.notice(observe::Event::Traded { plan, peer: *job_rank, sent, received });
            }
            let in_inbox = inbox.address + received.offset as u64;
            addresses.push(match way {
                Way::Local => outbox.half(*half) + sent.offset as u64,
                Way::Direct(theirs) if uses_inbox && received.bytes > 0 => {
                    // Our own packing follows the last unpacking from the inbox.
                    outbox.packed(*half).hold_back(&self.side)?;
                    theirs.packed(*half).hold_back(&self.side)?;
                    let source = theirs.half(&notice.outbox, *half)? + notice.offset;
                    let target = received.offset..received.offset + received.bytes;
                    // SAFETY: the notice matches, and the half is kept until we have unpacked.
                    unsafe { inbox.start_copy(&self.side, target, source) }?;
                    uses_side = true;
                    in_inbox
                }
                Way::Direct(theirs) => {
                    theirs.packed(*half).hold_back(gpu)?;
                    theirs.half(&notice.outbox, *half)? + notice.offset
                }
                Way::Pointers { .. } => {
                    all_will_receive &= notice.is_blocking != 0;
                    if received.bytes > 0 {
                        // SAFETY: `send` has waited for the last unpacking, and the notice matches.
                        unsafe { messages.receive(runtime, *job_rank, in_inbox, received.bytes) }?;
                    }
                    in_inbox
                }
                Way::Staged => 0,
            });
        }
        if uses_side {
            self.came_in.record(&self.side)?;
            self.came_in.hold_back(gpu)?;
        }
        messages.finish_receives(runtime)?;
        if all_will_receive {
            // Leaving a send unfinished could hold the neighbour up until our next call.
            messages.finish_sends(runtime, *half)?;
        }
        self.spread(fields, direction.target(), self.buffers().inbox.address, addresses);
        Ok(())
    }

    pub(super) fn neighbours(&self, ranks: &[usize]) -> impl Iterator<Item = Neighbour> {
        let in_process = self.carrier.engine.runtime.transport().in_process();
        self.peers.iter().zip(ranks).enumerate().map(move |(number, (peer, &rank))| {
            let [owned, halo] =
                [0, 1].map(|end| self.entries.iter().map(|entries| entries[number][end]).sum());
            Neighbour { rank, owned, halo, route: Some(peer.way.route(in_process)) }
        })
    }

    pub(super) fn memory_bytes(&self) -> usize {
        let Buffers { outbox, inbox, outgrown } = self.buffers();
        let outgrown: usize = outgrown.iter().map(|(_, bytes)| bytes).sum();
        let staging: usize = self.carrier.staging.iter().map(|staging| staging.bytes).sum();
        outbox.bytes() + inbox.bytes + staging + outgrown + self.carrier.engine.memory_bytes()
    }
}

impl Drop for Traffic {
    fn drop(&mut self) {
        let engine = &self.carrier.engine;
        let may_get_more = engine.in_flight.is_some() && self.gives_pointers();
        // Our leases end first, so that the last of a process's ranks frees all their outboxes.
        self.peers.clear();
        self.messages.leave_behind(&engine.runtime, may_get_more, || Box::new(self.buffers.take()));
    }
}
