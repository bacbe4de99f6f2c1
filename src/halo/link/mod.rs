//! Links carry one plan's messages to one peer. In every call each end sends a message, even an
//! empty one: that is how both notice a mismatch, and what holds back a one-way sender.

mod local;
mod shared;
mod wire;

use std::fmt;

pub(super) use self::local::LocalLink;
pub(super) use self::shared::{SharedLink, connect_shared};
pub(super) use self::wire::WireLink;
use super::flow::Flow;
use super::header::Expectation;
use super::tuner::Choice;
use crate::Result;
use crate::comm::Runtime;

/// How a message travelled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Route {
    /// Within the rank, which is its own peer.
    Local,
    /// Packed straight into memory that the peer shares.
    SharedSlot,
    /// Through shared memory, in chunks that stay in cache.
    SharedStream,
    /// Copied once by the peer, from where it lies.
    DirectCopy,
    /// As one packed message of the transport.
    Message,
    /// As messages of the transport that are sent or received in place.
    MessageInPlace,
    /// Read by the peer's GPU from this rank's, in one process.
    DeviceCopy,
    /// The same between processes, through CUDA IPC.
    DeviceIpc,
    /// As a message of the transport, from GPU memory to GPU memory.
    DeviceMessage,
    /// From GPU memory through pinned host memory, and on by one of the host's routes.
    Staged,
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Local => "local",
            Self::SharedSlot => "shared slot",
            Self::SharedStream => "shared stream",
            Self::DirectCopy => "direct copy",
            Self::Message => "message",
            Self::MessageInPlace => "message in place",
            Self::DeviceCopy => "device copy",
            Self::DeviceIpc => "CUDA IPC",
            Self::DeviceMessage => "device message",
            Self::Staged => "staged",
        })
    }
}

/// What a look at a link found.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Step {
    Waiting,
    Moved,
    Done,
}

/// The messages of a call: the one sent, and the one received.
pub(super) type Flows<'a> = [Flow<'a>; 2];

pub(super) enum Link {
    Local(LocalLink),
    /// The wire takes over for good if a slot cannot grow.
    Remote {
        shared: Option<SharedLink>,
        wire: Box<WireLink>,
    },
}

impl Link {
    /// Sends, or offers to. It never waits.
    #[inline(always)]
    pub(super) fn begin(
        &mut self,
        flows: &Flows<'_>,
        choose: impl FnOnce() -> Choice,
    ) -> Result<()> {
        match self {
            Self::Local(local) => local.begin(flows),
            Self::Remote { shared: Some(shared), wire } => {
                shared.begin(flows, choose);
                if shared.has_diverted() { wire.take_over_send(&flows[0]) } else { Ok(()) }
            }
            Self::Remote { shared: None, wire } => wire.begin(flows),
        }
    }

    /// Makes progress without touching any field. Tells whether the message is here.
    pub(super) fn has_arrived(
        &mut self,
        runtime: &Runtime,
        expected: &Expectation,
    ) -> Result<bool> {
        match self {
            Self::Local(_) => Ok(true),
            Self::Remote { shared: Some(shared), .. } => Ok(shared.arrival(expected)?.is_some()),
            Self::Remote { shared: None, wire } => wire.has_arrived(runtime, expected),
        }
    }

    /// Makes progress, and unpacks what has come.
    #[inline(always)]
    pub(super) fn advance(&mut self, flows: &Flows<'_>, expected: &Expectation) -> Result<Step> {
        match self {
            Self::Local(local) => Ok(local.finish(flows)),
            Self::Remote { shared: Some(link), wire } => {
                let step = link.advance(flows, expected)?;
                if step != Step::Done || !(link.has_diverted() || link.peer_has_diverted()) {
                    return Ok(step);
                }
                wire.take_over(&flows[0], link.has_diverted(), link.peer_has_diverted())?;
                if let Self::Remote { shared, .. } = self {
                    *shared = None;
                }
                Ok(Step::Moved)
            }
            Self::Remote { shared: None, wire } => wire.advance(flows, expected),
        }
    }

    /// Gets back any user memory that the link has lent, once the job has failed.
    pub(super) fn take_back(&mut self, runtime: &Runtime) {
        if let Self::Remote { shared, wire } = self {
            shared.iter_mut().for_each(SharedLink::take_back);
            wire.take_back(runtime);
        }
    }

    /// Passes the buffers that are in flight to the runtime.
    pub(super) fn retire(&mut self, runtime: &Runtime) {
        if let Self::Remote { wire, .. } = self {
            wire.retire(runtime);
        }
    }

    /// Whether data may be moving that needs this rank's polls.
    #[inline]
    pub(super) fn is_in_transfer(&self) -> bool {
        matches!(self, Self::Remote { shared: None, .. })
    }

    /// The clock that came with the peer's latest message.
    pub(super) fn peer_clock(&self) -> u64 {
        match self {
            Self::Local(_) => 0,
            Self::Remote { shared, wire } => {
                shared.as_ref().map_or(0, |shared| shared.peer_clock).max(wire.peer_clock)
            }
        }
    }

    /// Whether the peer's latest message asked for trials.
    pub(super) fn peer_wants_trials(&self) -> bool {
        matches!(self, Self::Remote { shared: Some(shared), .. } if shared.peer_wants_trials)
    }

    /// The route of the latest call.
    pub(super) fn route(&self) -> Route {
        match self {
            Self::Local(_) => Route::Local,
            Self::Remote { shared: Some(shared), .. } => shared.route(),
            Self::Remote { shared: None, wire } => wire.route(),
        }
    }

    pub(super) fn buffer_bytes(&self) -> usize {
        match self {
            Self::Local(local) => local.buffer_bytes(),
            Self::Remote { shared, wire } => {
                shared.as_ref().map_or(0, SharedLink::buffer_bytes) + wire.buffer_bytes()
            }
        }
    }
}
