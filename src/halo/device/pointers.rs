//! Messages from GPU memory to GPU memory, through a transport that takes them.
//!
//! A rank sends as it begins. It receives only once the neighbour's notice has matched, so no
//! receive is ever too short. A send may outlast its call, as the neighbour may not have come to
//! receive it; but the neighbour has done so before it begins its next.

use std::sync::Arc;

use crate::Result;
use crate::comm::{Awaited, PlanStatus, Runtime, Straggler, Transfer, Waiter};

pub(super) struct Messages {
    /// The tag that we receive on, and what keeps it ours.
    tag: (u32, Arc<PlanStatus>),
    /// For each half of the outbox.
    sends: [Transfer; 2],
    receives: Transfer,
}

impl Messages {
    pub(super) fn new(tag: u32, status: Arc<PlanStatus>) -> Self {
        Self { tag: (tag, status), sends: Default::default(), receives: Transfer::default() }
    }

    /// # Safety
    ///
    /// The bytes are in this `half` of the outbox, and packed.
    pub(super) unsafe fn send(
        &mut self,
        runtime: &Runtime,
        half: usize,
        to: (usize, u32),
        address: u64,
        bytes: usize,
    ) -> Result<()> {
        // SAFETY: a half is packed again, or freed, only once its sends are complete.
        unsafe { self.sends[half].send(runtime.transport(), to, region(address, bytes)) }
    }

    /// # Safety
    ///
    /// The bytes are the inbox's, the GPU is not using them, and the neighbour has sent as many.
    pub(super) unsafe fn receive(
        &mut self,
        runtime: &Runtime,
        from: usize,
        address: u64,
        bytes: usize,
    ) -> Result<()> {
        // SAFETY: the inbox is read, or freed, only once its receives are complete.
        runtime.unless_stopped(|| unsafe {
            self.receives.receive(runtime.transport(), (from, self.tag.0), region(address, bytes))
        })
    }

    pub(super) fn finish_sends(&mut self, runtime: &Runtime, half: usize) -> Result<()> {
        wait_until(runtime, || self.sends[half].test(runtime.transport()))
    }

    pub(super) fn finish_receives(&mut self, runtime: &Runtime) -> Result<()> {
        wait_until(runtime, || self.receives.test(runtime.transport()))
    }

    /// Keeps `memory` until the transport has let go of it. It does not communicate.
    pub(super) fn leave_behind(
        &mut self,
        runtime: &Runtime,
        in_flight: bool,
        memory: impl FnOnce() -> Box<dyn Send>,
    ) {
        if in_flight {
            // A message may still come that nobody receives. No other plan must take it for its own.
            std::mem::forget(self.tag.1.clone());
        }
        let [even, odd] = &mut self.sends;
        let transfers = [even, odd, &mut self.receives].map(std::mem::take);
        if !transfers.iter().all(Transfer::is_idle) {
            runtime.adopt_straggler(Box::new(Lent { transfers, memory: Some(memory()) }));
        }
    }
}

fn region(address: u64, bytes: usize) -> *mut [u8] {
    std::ptr::slice_from_raw_parts_mut(
        std::ptr::with_exposed_provenance_mut(address as usize),
        bytes,
    )
}

/// Waits for something that needs no other rank to make a call, and keeps other plans moving.
pub(super) fn wait_until(
    runtime: &Runtime,
    mut is_done: impl FnMut() -> Result<bool>,
) -> Result<()> {
    let mut waiter = Waiter::new(runtime).in_transfer(true);
    while !is_done()? {
        waiter.pause(&|| Awaited::peers("a halo call's transfer of GPU memory", []))?;
    }
    Ok(())
}

struct Lent {
    transfers: [Transfer; 3],
    memory: Option<Box<dyn Send>>,
}

impl Straggler for Lent {
    fn poll(&mut self, runtime: &Runtime) -> bool {
        self.transfers
            .iter_mut()
            .all(|transfer| transfer.test(runtime.transport()).unwrap_or(false))
    }

    fn retire(&mut self, runtime: &Runtime) {
        if !self.poll(runtime) {
            // The job is over, and nothing will say when the transport has let go.
            std::mem::forget(self.memory.take());
            self.transfers.iter_mut().for_each(|transfer| runtime.adopt(std::mem::take(transfer)));
        }
    }
}
