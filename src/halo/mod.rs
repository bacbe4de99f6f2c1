//! Halos: plans that move values between owners and their ghosts.

pub(crate) mod boxes;
#[cfg(feature = "cuda")]
pub(crate) mod device;
pub(crate) mod engine;
mod flow;
mod group;
mod header;
mod host;
mod jobs;
mod kernels;
mod link;
pub(crate) mod memory;
mod overlap;
mod phase;
pub(crate) mod plan;
mod selection;
mod span;
mod tuner;
mod unstructured;

use std::marker::PhantomData;

use self::engine::Engine;
pub use self::engine::Neighbour;
pub(crate) use self::flow::Direction;
pub use self::group::{Group, Positions};
pub use self::kernels::vector_instructions;
pub(crate) use self::kernels::{CACHE_LINE, vectorized};
pub use self::link::Route;
use self::memory::Field;
pub use self::memory::{Entries, Values};
use self::phase::Phase;
use self::plan::Layout;
pub use self::span::{HaloBounds, SpanGroup, SpanHalo};
pub use self::unstructured::{IndexGroup, UnstructuredHalo};
use crate::ops::Op;
use crate::{Communicator, Result};

/// A plan for moving values between owners and their ghosts. It holds no data: one plan serves any
/// number of buffers, of any [`Pod`](bytemuck::Pod) element type.
///
/// Within a call, all values are read before any is written. Where several reach one position,
/// they do so in the order of their source ranks and then of their lists, so results have the same
/// bits on every route.
///
/// Calls are **collective** among neighbours, which make the same calls on a plan in the same
/// order. Different plans may be in flight together, and end in any order. A call that is refused
/// for its arguments changes nothing and can be made again; any other error fails the job.
/// Dropping a plan never waits, even with a call in flight.
pub struct HaloImpl<G: Group> {
    engine: Engine,
    comm: Communicator,
    _groups: PhantomData<fn(G)>,
}

impl<G: Group> HaloImpl<G> {
    pub(crate) fn id(&self) -> u64 {
        self.engine.id
    }

    /// A plan for buffers of `len` entries. An exchange sends the `owned` groups' entries, and
    /// fills the `halo` groups'. **Collective.**
    pub fn from_groups(comm: &Communicator, len: usize, owned: &[G], halo: &[G]) -> Result<Self> {
        let layouts = Layout::new(comm, len, owned, halo).map(|layout| vec![layout]);
        Ok(Self { engine: Engine::build(comm, layouts)?, comm: comm.clone(), _groups: PhantomData })
    }

    /// Copies owned entries into their ghosts.
    #[inline]
    pub fn exchange<V: Values + ?Sized>(&mut self, values: &mut V) -> Result<()> {
        let field = self.writable(values)?;
        // SAFETY: `values` is borrowed exclusively throughout.
        unsafe { self.engine.run(Direction::Exchange, &[field]) }
    }

    /// Combines ghosts into their owners: `owner = op(owner, ghost)`. The ghosts stay as they are.
    #[inline]
    pub fn reduce<V: Values + ?Sized>(
        &mut self,
        values: &mut V,
        op: impl Op<V::Element>,
    ) -> Result<()> {
        let field = self.writable(values)?.with_op::<V::Element, _>(&op);
        // SAFETY: `values` is borrowed exclusively throughout.
        unsafe { self.engine.run(Direction::Reduce, &[field]) }
    }

    /// Sends the owned entries as they are now. It never waits, and keeps no hold on `values`.
    pub fn exchange_begin<V: Values + ?Sized>(&mut self, values: &V) -> Result<()> {
        let field = self.readable(values)?;
        // SAFETY: `values` is borrowed while it is read.
        unsafe { self.engine.begin(Direction::Exchange, &[field]) }
    }

    /// Waits until the neighbours have begun, and fills the ghosts.
    pub fn exchange_finalize<V: Values + ?Sized>(&mut self, values: &mut V) -> Result<()> {
        let field = self.writable(values)?;
        // SAFETY: `values` is borrowed exclusively throughout.
        unsafe { self.engine.finalize(Direction::Exchange, &[field]) }
    }

    /// Sends the ghosts as they are now. It never waits, and keeps no hold on `values`.
    pub fn reduce_begin<V: Values + ?Sized>(&mut self, values: &V) -> Result<()> {
        let field = self.readable(values)?;
        // SAFETY: `values` is borrowed while it is read.
        unsafe { self.engine.begin(Direction::Reduce, &[field]) }
    }

    /// Waits until the neighbours have begun, and combines their ghosts into the owned entries.
    pub fn reduce_finalize<V: Values + ?Sized>(
        &mut self,
        values: &mut V,
        op: impl Op<V::Element>,
    ) -> Result<()> {
        let field = self.writable(values)?.with_op::<V::Element, _>(&op);
        // SAFETY: `values` is borrowed exclusively throughout.
        unsafe { self.engine.finalize(Direction::Reduce, &[field]) }
    }

    /// Keeps messages moving between a `begin` and its `finalize`, without waiting. Tells whether
    /// all have arrived.
    pub fn progress(&mut self) -> Result<bool> {
        self.engine.progress()
    }

    /// The ranks that share the plan.
    pub fn comm(&self) -> &Communicator {
        &self.comm
    }

    /// The entries that a buffer must have, ghosts included.
    pub fn local_len(&self) -> usize {
        self.engine.lens[0][0]
    }

    /// The entries that calls touch: the owned ones, and the ghosts. They may repeat.
    pub fn positions(&self) -> [Vec<usize>; 2] {
        [0, 1].map(|end| {
            let selections = self.engine.peers.iter().map(|peer| &peer.lanes[0][end].selection);
            selections.flat_map(|own| own.positions(0..own.entries())).collect()
        })
    }

    /// The ranks that this one exchanges with, in order.
    pub fn neighbours(&self) -> impl Iterator<Item = Neighbour> {
        self.engine.neighbours()
    }

    /// The bytes of indices and message buffers that the plan holds at present.
    pub fn memory_bytes(&self) -> usize {
        self.engine.memory_bytes()
    }

    #[inline(always)]
    fn readable<V: Values + ?Sized>(&self, values: &V) -> Result<Field<'static>> {
        let raw = values.as_raw();
        self.engine.field(0, raw, raw.cast_mut(), values.per_entry())
    }

    #[inline(always)]
    fn writable<V: Values + ?Sized>(&self, values: &mut V) -> Result<Field<'static>> {
        let (per_entry, raw) = (values.per_entry(), values.as_raw_mut());
        self.engine.field(0, raw, raw, per_entry)
    }
}

impl<G: Group> std::fmt::Debug for HaloImpl<G> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let neighbours: Vec<_> = self.neighbours().collect();
        f.debug_struct("HaloImpl")
            .field("local_len", &self.local_len())
            .field("neighbours", &neighbours)
            .finish()
    }
}
