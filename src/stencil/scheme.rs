//! A time step made of closures.

use std::marker::PhantomData;
use std::ops::ControlFlow;

use bytemuck::Pod;
use ndarray::Dimension;

use super::closure::Closure;
use super::driver::{Driver, Fields};
use super::stage::Stage;
use super::{Neighbourhood, Point, Reach, Steps, Tuning};
use crate::Result;

/// A time step on fields of `T` with `D` axes: a list of stages, each a closure.
///
/// [`run`](Self::run) gives the bits of the plain loop, which for each stage exchanges the fields
/// that it reads and then sweeps over the owned cells. It gets there faster, by taking several
/// steps on a tile while that is in cache. For this a closure must be pure, and the same on all
/// ranks: it may be called for a cell more than once, and on a rank that does not own the cell.
///
/// ```
/// use ndhalo::{DistributedArray, HaloBounds, Reach, Scheme};
///
/// let heat = Scheme::<f64, 2>::sweep(Reach::star(1), |u, _| {
///     0.6 * u[[0, 0]] + 0.1 * (u[[-1, 0]] + u[[1, 0]] + u[[0, -1]] + u[[0, 1]])
/// });
/// ndhalo::run(4, |comm| {
///     let mut u = DistributedArray::zeros(comm, [64, 64], HaloBounds::periodic(1))?;
///     u.set([0, 0], 1.0)?;
///     heat.run(&mut [&mut u], 100)?;
///     assert!((u.sum()? - 1.0).abs() < 1e-12);
///     Ok(())
/// })?;
/// # Ok::<(), ndhalo::Error>(())
/// ```
///
/// A scheme keeps each rank's plan and buffers from one run to the next on the same arrays, until
/// it is dropped.
pub struct Scheme<'a, T, const D: usize> {
    driver: Driver<'a>,
    _cells: PhantomData<fn(T)>,
}

impl<'a, T: Pod + Send + Sync, const D: usize> Scheme<'a, T, D> {
    /// A step with no stages yet.
    pub fn new() -> Self {
        const { assert!(D > 0, "an array has at least one axis") };
        Self { driver: Driver::new(D), _cells: PhantomData }
    }

    /// A step that replaces each cell of one field.
    pub fn sweep(
        reach: Reach,
        update: impl Fn(Neighbourhood<'_, T, D>, Point<D>) -> T + Send + Sync + 'a,
    ) -> Self {
        Self::new().stage([(0, reach)], [0], move |[u], point| [update(u, point)])
    }

    /// Adds a stage. `reads` and `writes` name fields by their place in the list that
    /// [`run`](Self::run) gets. For each cell, `update` gets the fields in `reads` as they were
    /// before this stage, and returns the values of those in `writes`.
    ///
    /// A field that no stage writes is a coefficient: its owned cells never change.
    #[must_use]
    pub fn stage<const I: usize, const O: usize>(
        mut self,
        reads: [(usize, Reach); I],
        writes: [usize; O],
        update: impl Fn([Neighbourhood<'_, T, D>; I], Point<D>) -> [T; O] + Send + Sync + 'a,
    ) -> Self {
        let kernel = Closure::new(reads.each_ref().map(|(_, reach)| reach), update);
        self.driver.compute(reads.into(), writes.into(), Box::new(kernel));
        self
    }

    /// Adds a stage in which two fields trade their owned cells, at no cost. For two time levels,
    /// write the new one over the previous, and swap that with the current.
    #[must_use]
    pub fn swap(mut self, first: usize, second: usize) -> Self {
        self.driver.push(Stage::Swap([first, second]));
        self
    }

    /// Overrides what the driver would choose.
    #[must_use]
    pub fn tuned(mut self, tuning: Tuning) -> Self {
        self.driver.tune(tuning);
        self
    }

    /// Takes `steps` on the `fields`, in place. Their ghosts are stale afterwards. **Collective.**
    ///
    /// All fields have the same decomposition, and each a halo as deep as the stages read it.
    ///
    /// # Panics
    ///
    /// If a closure does. The fields are then partly updated.
    pub fn run<A: Dimension>(
        &self,
        fields: &mut Fields<'_, T, A>,
        steps: impl Into<Steps>,
    ) -> Result<()> {
        self.driver.run(fields, steps.into(), None).map(drop)
    }

    /// [`run`](Self::run), with a callback after each `every` steps and after the last. It gets the
    /// number of the next step, and may read and change the fields. The run ends when it returns
    /// `Break`, which all ranks must do together. Returns the number of the next step.
    /// **Collective.**
    pub fn run_every<A: Dimension>(
        &self,
        fields: &mut Fields<'_, T, A>,
        steps: impl Into<Steps>,
        every: usize,
        mut callback: impl FnMut(usize, &mut Fields<'_, T, A>) -> Result<ControlFlow<()>>,
    ) -> Result<usize> {
        self.driver.run(fields, steps.into(), Some((every, &mut callback)))
    }
}

impl<T: Pod + Send + Sync, const D: usize> Default for Scheme<'_, T, D> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T, const D: usize> std::fmt::Debug for Scheme<'_, T, D> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Scheme").field(&self.driver.stages()).finish()
    }
}
