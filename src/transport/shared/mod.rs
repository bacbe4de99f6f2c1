//! The same-node route: memory that two ranks share, whether they are threads or processes.

mod arena;
mod board;
#[cfg_attr(not(target_os = "linux"), path = "unsupported.rs")]
mod linux;
mod slot;
pub(crate) mod trade;

pub(crate) use arena::{Arena, ArenaId, PeerArena, Reach};
pub(crate) use board::{Board, BoardId};
pub(crate) use slot::{Slot, SlotAddress};
