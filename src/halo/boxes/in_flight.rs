//! A call on a box halo that has begun, and holds its arrays until it ends.

use super::BoxHalo;
use super::calls::{Phase, layout_index};
use super::fields::{Fields, Layouts};
use crate::Result;
use crate::ops::Second;

/// An exchange or reduce that is under way. The owned cells can be read and written through it;
/// the call has already taken the values that it sends.
///
/// ```
/// use ndhalo::{DistributedVector, HaloBounds};
///
/// ndhalo::run(2, |comm| {
///     let mut u = DistributedVector::zeros(comm, 8, HaloBounds::periodic(1))?;
///     u.owned_mut().fill(7);
///     let mut exchange = u.exchange_begin()?;
///     exchange.owned().fill(13);
///     exchange.finalize()?;
///     assert_eq!(u.local().to_vec(), [7, 13, 13, 13, 13, 7]);
///     Ok(())
/// })?;
/// # Ok::<(), ndhalo::Error>(())
/// ```
///
/// The ghosts are out of reach meanwhile:
///
/// ```compile_fail,E0502
/// # use ndhalo::{DistributedVector, HaloBounds};
/// # ndhalo::run(2, |comm| {
/// let mut u = DistributedVector::<f64>::zeros(comm, 8, HaloBounds::periodic(1))?;
/// let exchange = u.exchange_begin()?;
/// let ghost = u.local()[0];
/// exchange.finalize()
/// # });
/// ```
///
/// Dropping or forgetting it is safe and never waits. The call then stays in flight, until
/// `exchange_finalize` or `reduce_finalize` ends it or the plan is dropped.
#[must_use = "the call ends only with `finalize`"]
pub struct InFlight<'a, F, O = Second> {
    halo: &'a mut BoxHalo,
    fields: F,
    op: O,
    finish: fn(&mut BoxHalo, &mut F, &O) -> Result<()>,
}

impl<'a, F: Fields> InFlight<'a, F> {
    pub(super) fn exchange(halo: &'a mut BoxHalo, mut fields: F) -> Result<Self> {
        halo.call_exchange(&mut fields, Phase::Begin)?;
        Ok(Self {
            halo,
            fields,
            op: Second,
            finish: |halo, fields, _| halo.call_exchange(fields, Phase::Finalize),
        })
    }
}

impl<'a, F: Fields<O>, O> InFlight<'a, F, O> {
    pub(super) fn reduce(halo: &'a mut BoxHalo, mut fields: F, op: O) -> Result<Self> {
        halo.call_reduce(&mut fields, &op, Phase::Begin)?;
        Ok(Self {
            halo,
            fields,
            op,
            finish: |halo, fields, op| halo.call_reduce(fields, op, Phase::Finalize),
        })
    }

    /// Mutable views of the arrays' owned cells.
    pub fn owned(&mut self) -> F::Owned<'_> {
        let layouts = &self.halo.layouts;
        let mut in_order = (0..).map(|number| &*layouts[layout_index(layouts, number)]);
        self.fields.owned(&mut Layouts(&mut in_order))
    }

    /// Keeps messages moving, without waiting. Tells whether all have arrived.
    pub fn progress(&mut self) -> Result<bool> {
        self.halo.progress()
    }

    /// Waits until the neighbours have begun, and completes the call.
    pub fn finalize(mut self) -> Result<()> {
        (self.finish)(self.halo, &mut self.fields, &self.op)
    }
}
