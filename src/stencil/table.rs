//! A linear stencil, given as a table of offsets and weights.

use std::ops::{Add, ControlFlow, Mul};

use bytemuck::Pod;
use itertools::Itertools;
use ndarray::Dimension;

use super::driver::{Driver, Fields};
use super::stage::Stage;
use super::stars::star_kernel;
use super::sums::{Sums, Term};
use super::{Reach, Steps, Tuning};
use crate::error::{ensure, error};

use crate::{DistributedArray, Result};

/// A table may have this many terms. A full cube of radius 19 has fewer.
const MAX_TERMS: usize = 1 << 16;

/// A number that cells are multiplied by: any real or complex one.
pub trait Weight: Pod + Add<Output = Self> + Mul<Output = Self> + Send + Sync {}

impl<T: Pod + Add<Output = T> + Mul<Output = T> + Send + Sync> Weight for T {}

/// A step that replaces each cell by a weighted sum of its neighbours.
///
/// The products are added in the ascending order of their offsets, each rounded on its own. So the
/// result has the bits of the same sum in NumPy or in a plain loop, on any processor.
///
/// ```
/// use ndhalo::{DistributedVector, HaloBounds, Stencil};
///
/// let smooth = Stencil::new([([-1], 0.25), ([0], 0.5), ([1], 0.25)])?;
/// ndhalo::run(2, |comm| {
///     let mut u = DistributedVector::zeros(comm, 8, HaloBounds::periodic(1))?;
///     u.set([0], 16.0)?;
///     smooth.apply(&mut u, 2)?;
///     assert_eq!([u.get([0])?, u.get([7])?, u.get([6])?], [6.0, 4.0, 1.0].map(Some));
///     Ok(())
/// })?;
/// # Ok::<(), ndhalo::Error>(())
/// ```
///
/// It keeps its buffers between calls, as a [`Scheme`](crate::Scheme) does.
pub struct Stencil<T> {
    driver: Driver<'static>,
    terms: Vec<Term<T>>,
}

impl<T: Weight> Stencil<T> {
    /// A stencil from its offsets, each with its weight.
    pub fn new(table: impl IntoIterator<Item = (impl AsRef<[isize]>, T)>) -> Result<Self> {
        Self::from_terms(terms(0, table).collect())
    }

    /// A stencil over two time levels, such as the wave equation's. A step adds the terms of
    /// `current` and then those of `previous`; the current level becomes the previous one.
    pub fn with_previous(
        current: impl IntoIterator<Item = (impl AsRef<[isize]>, T)>,
        previous: impl IntoIterator<Item = (impl AsRef<[isize]>, T)>,
    ) -> Result<Self> {
        let previous = terms(1, previous).collect_vec();
        ensure!(
            !previous.is_empty(),
            InvalidArgument,
            "`previous` has no offsets; give at least one"
        );
        Self::from_terms(terms(0, current).chain(previous).collect())
    }

    fn from_terms(mut terms: Vec<Term<T>>) -> Result<Self> {
        ensure!(
            (1..=MAX_TERMS).contains(&terms.len()),
            InvalidArgument,
            "the stencil has {} offsets; give 1 to {MAX_TERMS}",
            if terms.is_empty() { "no" } else { "too many" }
        );
        terms.sort_by(|a, b| (a.level, &a.offset).cmp(&(b.level, &b.offset)));
        let first = &terms[0].offset;
        if let Some(Term { offset, .. }) =
            terms.iter().find(|term| term.offset.len() != first.len())
        {
            return Err(error!(
                InvalidArgument,
                "the offsets {first:?} and {offset:?} have different numbers of axes; give one number an axis"
            ));
        }
        let last = terms[terms.len() - 1].level;
        let reach = |level: usize| {
            let offsets = terms.iter().filter(|term| term.level == level).map(|term| &term.offset);
            (level, Reach::spanning(first.len(), offsets))
        };
        let mut driver = Driver::new(first.len());
        driver.describe(
            &terms
                .iter()
                .map(|term| (term.level, &term.offset, bytemuck::bytes_of(&term.weight)))
                .collect_vec(),
        );
        let kernel = star_kernel(&terms).unwrap_or_else(|| Box::new(Sums(terms.clone())));
        driver.compute((0..=last).map(reach).collect(), vec![last], kernel);
        if last == 1 {
            driver.push(Stage::Swap([0, 1]));
        }
        Ok(Self { driver, terms })
    }

    /// Overrides what the driver would choose.
    #[must_use]
    pub fn tuned(mut self, tuning: Tuning) -> Self {
        self.driver.tune(tuning);
        self
    }

    /// Takes `steps` steps on `u`, in place. **Collective.**
    pub fn apply<D: Dimension>(
        &self,
        u: &mut DistributedArray<T, D>,
        steps: impl Into<Steps>,
    ) -> Result<()> {
        self.run(&mut [u], steps)
    }

    /// As [`Scheme::run`](crate::Scheme::run). The fields are the current time level and, if the
    /// stencil has one, the previous. **Collective.**
    pub fn run<D: Dimension>(
        &self,
        fields: &mut Fields<'_, T, D>,
        steps: impl Into<Steps>,
    ) -> Result<()> {
        self.driver.run(fields, steps.into(), None).map(drop)
    }

    /// As [`Scheme::run_every`](crate::Scheme::run_every). **Collective.**
    pub fn run_every<D: Dimension>(
        &self,
        fields: &mut Fields<'_, T, D>,
        steps: impl Into<Steps>,
        every: usize,
        mut callback: impl FnMut(usize, &mut Fields<'_, T, D>) -> Result<ControlFlow<()>>,
    ) -> Result<usize> {
        self.driver.run(fields, steps.into(), Some((every, &mut callback)))
    }
}

fn terms<T>(
    level: usize,
    table: impl IntoIterator<Item = (impl AsRef<[isize]>, T)>,
) -> impl Iterator<Item = Term<T>> {
    let table = table.into_iter().take(MAX_TERMS + 1);
    table.map(move |(offset, weight)| Term { level, offset: offset.as_ref().to_vec(), weight })
}

impl<T: std::fmt::Debug> std::fmt::Debug for Stencil<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Stencil").field(&self.terms).finish()
    }
}
