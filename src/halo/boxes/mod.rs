//! Halos of arrays with any number of axes.

mod blocks;
mod bounds;
mod calls;
#[cfg(feature = "mpi")]
mod cartesian;
mod decomposition;
#[cfg(feature = "cuda")]
mod device;
mod directory;
pub(crate) mod fields;
mod grid;
mod in_flight;
mod layout;
mod partition;
mod region;
pub(crate) mod shell;
pub(crate) mod trace;
mod transfer;
pub(crate) mod walls;

use std::sync::Arc;

use itertools::Itertools;

pub use self::blocks::BoxGroup;
pub(crate) use self::blocks::Strides;
pub use self::bounds::{Boundary, BoxBounds, Side};
use self::calls::{FieldList, Variant};
#[cfg(feature = "cuda")]
pub(super) use self::calls::{MAX_VARIANTS, check_array, check_count};
pub(super) use self::decomposition::MAX_CELLS;
pub use self::decomposition::{Decomposition, MAX_AXES};
pub use self::fields::{Field, Fields, Walled};
pub use self::in_flight::InFlight;
pub(crate) use self::layout::BoxLayout;
pub use self::region::Region;
pub use self::transfer::Redistribution;
pub use self::walls::Walls;
use super::engine::Engine;
use super::{Neighbour, Phase};
use crate::error::ensure;
use crate::{Communicator, Result};

/// A plan for the halos of arrays that the program allocated, in any order and with any strides.
/// Each array has the [`local_shape`](Self::local_shape): the owned cells with the ghosts around
/// them. The rules of [`HaloImpl`](crate::HaloImpl) hold here too.
///
/// ```
/// use ndhalo::ndarray::{Array2, ShapeBuilder};
/// use ndhalo::{BoxHalo, HaloBounds};
///
/// ndhalo::run(4, |comm| {
///     let mut halo = BoxHalo::new(comm, &[8, 8], HaloBounds::periodic(1))?;
///     let mut density = Array2::from_elem((6, 6), comm.rank() as f64);
///     let mut flags = Array2::from_elem((6, 6).f(), comm.rank() as u8);
///     halo.exchange((&mut density, &mut flags))?; // one message a neighbour
///     assert_eq!(flags[[0, 0]], 3 - comm.rank() as u8);
///     Ok(())
/// })?;
/// # Ok::<(), ndhalo::Error>(())
/// ```
pub struct BoxHalo {
    engine: Engine,
    layouts: Vec<Arc<BoxLayout>>,
    /// One for each layout as a contiguous array, then those for other strides met since.
    variants: Vec<Variant>,
    fields: FieldList,
}

impl BoxHalo {
    /// A plan for a global `shape`, divided as by [`Decomposition::new`]. Axes with no ghosts, such
    /// as one of components, stay whole where that leaves no rank empty. **Collective.**
    pub fn new(comm: &Communicator, shape: &[usize], bounds: impl Into<BoxBounds>) -> Result<Self> {
        let bounds = bounds.into();
        let axes = bounds.resolve(shape).unwrap_or_default();
        let has_ghosts =
            (0..shape.len()).map(|axis| axes.get(axis).is_some_and(|axis| axis.width != [0, 0]));
        Self::over(&Decomposition::cutting(comm, shape, &has_ghosts.collect_vec())?, bounds)
    }

    /// A plan for the boxes of a decomposition. **Collective.**
    pub fn over(decomposition: &Decomposition, bounds: impl Into<BoxBounds>) -> Result<Self> {
        Self::build(
            decomposition.comm(),
            vec![Arc::new(BoxLayout::new(decomposition, bounds.into())?)],
        )
    }

    /// A plan that takes one array for each of `halos`, in order, and still sends one message a
    /// neighbour. They may differ in shape, depth and boundaries. **Collective.**
    pub fn join<'a>(
        comm: &Communicator,
        halos: impl IntoIterator<Item = &'a Self>,
    ) -> Result<Self> {
        let layouts = halos.into_iter().flat_map(|halo| halo.layouts.iter().cloned()).collect_vec();
        let digests = layouts.iter().map(|layout| layout.digest).collect_vec();
        let check = || {
            ensure!(!layouts.is_empty(), InvalidArgument, "`halos` is empty; join at least one");
            layouts.iter().try_for_each(|layout| {
                comm.check_same(layout.decomposition.comm(), "`comm` and `halos`")
            })
        };
        comm.agree_on("`halos`", &digests, check())?;
        Self::build(comm, layouts)
    }

    fn build(comm: &Communicator, layouts: Vec<Arc<BoxLayout>>) -> Result<Self> {
        let contiguous =
            |(layout, own): (usize, &Arc<BoxLayout>)| Variant { layout, memory: own.contiguous() };
        let variants = layouts.iter().enumerate().map(contiguous).collect_vec();
        let compiled =
            layouts.iter().zip(&variants).map(|(layout, variant)| layout.compile(&variant.memory));
        let engine = Engine::build(comm, compiled.collect())?;
        Ok(Self { engine, layouts, variants, fields: FieldList::default() })
    }

    /// Fills the ghosts from their owners and from the boundaries.
    #[inline]
    pub fn exchange(&mut self, mut fields: impl Fields) -> Result<()> {
        self.call_exchange(&mut fields, Phase::Whole)
    }

    /// Combines each ghost into the cell that it shows: `cell = op(cell, ghost)`, with the ghost
    /// negated behind a sign-flipped mirror. Constants give nothing back, and offsets play no part.
    /// With [`Plus`](crate::ops::Plus) this is the adjoint of the exchange.
    #[inline]
    pub fn reduce<O>(&mut self, mut fields: impl Fields<O>, op: O) -> Result<()> {
        self.call_reduce(&mut fields, &op, Phase::Whole)
    }

    /// Begins an exchange with the owned cells as they are now. It never waits.
    pub fn exchange_begin<F: Fields>(&mut self, fields: F) -> Result<InFlight<'_, F>> {
        InFlight::exchange(self, fields)
    }

    /// Begins a reduce with the ghosts as they are now. It never waits.
    pub fn reduce_begin<F: Fields<O>, O>(
        &mut self,
        fields: F,
        op: O,
    ) -> Result<InFlight<'_, F, O>> {
        InFlight::reduce(self, fields, op)
    }

    /// Ends an exchange whose [`InFlight`] was dropped.
    pub fn exchange_finalize(&mut self, mut fields: impl Fields) -> Result<()> {
        self.call_exchange(&mut fields, Phase::Finalize)
    }

    /// Ends a reduce whose [`InFlight`] was dropped.
    pub fn reduce_finalize<O>(&mut self, mut fields: impl Fields<O>, op: O) -> Result<()> {
        self.call_reduce(&mut fields, &op, Phase::Finalize)
    }

    /// Keeps a call in flight moving, without waiting. Tells whether all messages have arrived.
    pub fn progress(&mut self) -> Result<bool> {
        self.engine.progress()
    }

    /// Who owns what. Here and below, a joined plan speaks of its first array.
    pub fn decomposition(&self) -> &Decomposition {
        &self.layout().decomposition
    }

    /// The bounds that the plan was built with.
    pub fn bounds(&self) -> &BoxBounds {
        &self.layout().bounds
    }

    /// The shape that an array must have: the owned cells and the room for ghosts.
    pub fn local_shape(&self) -> &[usize] {
        &self.layout().local_shape
    }

    /// All the owned cells.
    pub fn owned_region(&self) -> Region {
        self.layout().whole()
    }

    /// The owned cells from which a stencil as deep as the halo reads no ghost. It may be empty.
    pub fn interior(&self) -> Region {
        self.layout().interior()
    }

    /// The other owned cells, as boxes that do not overlap.
    pub fn rim(&self) -> Vec<Region> {
        self.layout().rim()
    }

    /// The ranks that this one exchanges with, in order.
    pub fn neighbours(&self) -> impl Iterator<Item = Neighbour> {
        self.engine.neighbours()
    }

    /// The bytes of indices and message buffers that the plan holds at present.
    pub fn memory_bytes(&self) -> usize {
        self.engine.memory_bytes()
    }

    /// Fails if a call is in flight.
    pub(crate) fn check_idle(&self) -> Result<()> {
        self.engine.check_idle()
    }

    /// The same on all ranks, and on no other plan.
    pub(crate) fn id(&self) -> u64 {
        self.engine.id
    }

    pub(crate) fn layout(&self) -> &BoxLayout {
        &self.layouts[0]
    }
}

impl std::fmt::Debug for BoxHalo {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("BoxHalo")
            .field("shape", &self.decomposition().shape())
            .field("owned", &self.decomposition().owned_ranges())
            .field("local_shape", &self.local_shape())
            .finish_non_exhaustive()
    }
}
