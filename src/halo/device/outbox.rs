//! The GPU memory that a plan packs into, and that its neighbours on the node read from there.
//!
//! Calls use its two halves in turn. After packing, a rank records the half's event and sends its
//! notice. Each neighbour makes its stream wait for that event, and unpacks from the half. In a
//! split call, a neighbour on another GPU first copies its share on a second stream, so that the
//! bytes travel while its own kernels run.
//!
//! No acknowledgement is needed, because neighbours always wait for each other, even for an empty
//! message. Our packing in call `n + 2` follows our wait for the neighbour's packing in call
//! `n + 1`, which follows its unpacking in call `n`. The hosts keep the same order through the
//! notices, so an event is recorded again only after every neighbour has queued its wait.
//!
//! CUDA forbids freeing memory or events that another process has open, and dropping a plan must
//! not wait for another rank. So each reader holds a lease, and a dropped outbox is kept until all
//! its leases have ended.

use std::sync::atomic::Ordering;

use bytemuck::{Pod, Zeroable};
use parking_lot::Mutex;

use super::abi::ALIGNMENT;
use crate::Result;
use crate::comm::Runtime;
use crate::cuda::{Allocation, Context, Event, PeerAllocation, Share};
use crate::transport::shared::{ArenaId, Slot, SlotAddress};

/// CUDA carves smaller allocations out of shared blocks, and IPC would expose the whole block.
const IPC_GRANULE: usize = 2 << 20;

static RETIRED: Mutex<Vec<Exports>> = Mutex::new(Vec::new());

pub(super) struct Outbox {
    context: &'static Context,
    between_processes: bool,
    /// `None` only while it is dropped.
    exports: Option<Exports>,
    latest: Edition,
}

struct Exports {
    /// The last is in use. Neighbours may have the smaller, earlier ones open.
    allocations: Vec<Allocation>,
    packed: [Event; 2],
    leases: Vec<Slot>,
}

/// One of the allocations that an outbox has had.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Edition {
    number: u64,
    memory: Share,
    half_bytes: u64,
}

/// All that a neighbour needs to read an outbox.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Invitation {
    arena: ArenaId,
    lease: SlotAddress,
    ordinal: u64,
    packed: [Share; 2],
    edition: Edition,
}

impl Outbox {
    /// `between_processes` tells whether other processes may come to read it.
    pub(super) fn new(context: &'static Context, between_processes: bool) -> Result<Self> {
        free_retired();
        let event = || Event::new(context, between_processes);
        let exports =
            Exports { allocations: Vec::new(), packed: [event()?, event()?], leases: Vec::new() };
        let mut outbox =
            Self { context, between_processes, exports: Some(exports), latest: Edition::zeroed() };
        if between_processes {
            // Opening it shows the neighbours whether IPC works.
            outbox.reserve(1)?;
        }
        Ok(outbox)
    }

    fn exports(&self) -> &Exports {
        self.exports.as_ref().expect("it has not been dropped")
    }

    /// Makes each half at least `bytes` long.
    pub(super) fn reserve(&mut self, bytes: usize) -> Result<()> {
        let half_bytes = self.latest.half_bytes as usize;
        if bytes > half_bytes {
            // Doubling keeps the earlier allocations together smaller than the last.
            let granule = if self.between_processes { IPC_GRANULE } else { 2 * ALIGNMENT };
            let total =
                bytes.max(2 * half_bytes).saturating_mul(2).checked_next_multiple_of(granule);
            let allocation = Allocation::new(self.context, total.unwrap_or(usize::MAX))?;
            self.latest = Edition {
                number: self.latest.number + 1,
                memory: allocation.share(self.between_processes)?,
                half_bytes: allocation.bytes as u64 / 2,
            };
            self.exports.as_mut().expect("it has not been dropped").allocations.push(allocation);
        }
        Ok(())
    }

    pub(super) fn edition(&self) -> Edition {
        self.latest
    }

    /// The address of a half.
    pub(super) fn half(&self, half: usize) -> u64 {
        self.latest.memory.address + half as u64 * self.latest.half_bytes
    }

    pub(super) fn packed(&self, half: usize) -> &Event {
        &self.exports().packed[half]
    }

    /// For one neighbour. `None` without IPC where it is needed, or memory to keep a lease in.
    pub(super) fn invite(&mut self, runtime: &Runtime) -> Option<Invitation> {
        if !self.between_processes && !runtime.transport().in_process() {
            return None;
        }
        let [even, odd] = [0, 1].map(|half| self.packed(half).share(self.between_processes).ok());
        let (packed, arena) = ([even?, odd?], runtime.node().arena()?);
        let (slot, lease) = arena.allocate(0)?;
        self.exports.as_mut()?.leases.push(slot);
        let ordinal = self.context.ordinal as u64;
        Some(Invitation { arena: arena.id(), lease, ordinal, packed, edition: self.latest })
    }

    pub(super) fn bytes(&self) -> usize {
        self.exports().allocations.iter().map(|allocation| allocation.bytes).sum()
    }
}

impl Drop for Outbox {
    fn drop(&mut self) {
        RETIRED.lock().extend(self.exports.take());
        free_retired();
    }
}

fn free_retired() {
    let is_unread = |exports: &mut Exports| {
        exports.leases.iter().all(|slot| slot.lease().load(Ordering::Acquire) == 0)
    };
    // Freeing waits for the GPU, so it comes after the lock.
    let unread: Vec<_> = RETIRED.lock().extract_if(.., is_unread).collect();
    drop(unread);
}

/// A neighbour's outbox. Its fields drop in order, so the lease ends when all else is closed.
pub(super) struct PeerOutbox {
    context: &'static Context,
    /// The last is in use. Closing the others would wait for the GPU.
    editions: Vec<PeerAllocation>,
    latest: u64,
    packed: [Event; 2],
    /// Whether it may be on another GPU. Between processes, the GPUs' numbers do not tell.
    pub is_far: bool,
    lease: Option<Lease>,
}

impl Drop for PeerOutbox {
    fn drop(&mut self) {
        if self.context.wait_until_idle().is_err() {
            // Queued work may still read it, so its owner must keep it.
            std::mem::forget(self.lease.take());
        }
    }
}

struct Lease(Slot);

impl Drop for Lease {
    fn drop(&mut self) {
        self.0.lease().store(0, Ordering::Release);
    }
}

impl PeerOutbox {
    /// `None` if this GPU cannot read it. The neighbour keeps it at least until it has our answer.
    pub(super) fn open(
        runtime: &Runtime,
        context: &'static Context,
        job_rank: usize,
        invitation: &Invitation,
    ) -> Option<Self> {
        let lease = Lease(
            runtime.node().peer_arena(job_rank, invitation.arena)?.attach(invitation.lease).ok()?,
        );
        lease.0.lease().store(1, Ordering::Release);
        let (in_process, ordinal) = (runtime.transport().in_process(), invitation.ordinal as usize);
        if in_process {
            context.reach(ordinal).ok()?;
        }
        // SAFETY: the lease keeps the events.
        let [even, odd] =
            invitation.packed.map(|share| unsafe { Event::open(context, &share) }.ok());
        let mut outbox = Self {
            context,
            editions: Vec::new(),
            latest: 0,
            packed: [even?, odd?],
            is_far: !in_process || ordinal != context.ordinal,
            lease: Some(lease),
        };
        outbox.half(&invitation.edition, 0).ok().map(|_| outbox)
    }

    /// The address of a half of the `edition` that the neighbour uses now.
    pub(super) fn half(&mut self, edition: &Edition, half: usize) -> Result<u64> {
        if edition.number != self.latest {
            // SAFETY: the lease keeps every edition.
            self.editions.push(unsafe { PeerAllocation::open(self.context, &edition.memory) }?);
            self.latest = edition.number;
        }
        Ok(self.editions.last().map_or(0, |memory| memory.address)
            + half as u64 * edition.half_bytes)
    }

    pub(super) fn packed(&self, half: usize) -> &Event {
        &self.packed[half]
    }
}
