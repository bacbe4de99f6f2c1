//! The same-node route: memory that ranks share, whether they are threads or processes.

mod arena;
mod board;
mod commons;
#[cfg_attr(not(target_os = "linux"), path = "unsupported.rs")]
mod linux;
mod pigeonholes;
mod slot;
pub(crate) mod trade;

pub(crate) use arena::{Arena, ArenaId, PeerArena, Reach};
pub(crate) use board::Board;
pub(crate) use commons::{Commons, CommonsId};
pub(crate) use pigeonholes::Pigeonholes;
pub(crate) use slot::{Slot, SlotAddress};
