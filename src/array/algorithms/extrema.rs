//! The least and the greatest cell, with their places.

use crate::ops::is_nan;
use std::cmp::Ordering;

use bytemuck::Pod;
use ndarray::Dimension;

use super::pieces::Workers;
use super::rows::unravel;
use super::share::Placed;
use crate::ops::{self, Op};
use crate::{DistributedArray, Result};

impl<T: Pod + Send + Sync + PartialOrd, D: Dimension> DistributedArray<T, D> {
    /// The least cell and its global index, on every rank; `None` if there are no cells. Of equal
    /// cells the first in C order wins, and NaN beats any number, as in `numpy.argmin`.
    /// **Collective.**
    pub fn min_with_index(&self) -> Result<Option<(T, D::Pattern)>> {
        self.extremum("`min_with_index`", Ordering::Less, &ops::Min)
    }

    /// The greatest cell and its global index, by the rules of
    /// [`min_with_index`](Self::min_with_index). **Collective.**
    pub fn max_with_index(&self) -> Result<Option<(T, D::Pattern)>> {
        self.extremum("`max_with_index`", Ordering::Greater, &ops::Max)
    }

    fn extremum(
        &self,
        call: &str,
        wanted: Ordering,
        op: &impl Op<T>,
    ) -> Result<Option<(T, D::Pattern)>> {
        let better = |a: Placed<T>, b: Placed<T>| {
            let (first, second) = if { a.place } < { b.place } { (a, b) } else { (b, a) };
            if beats(second.value, first.value, wanted) { second } else { first }
        };
        let best = self.combine(call, (), Ok(self.own_extremum(wanted, op)), &better)?;
        let index = |place| unravel(place, &self.global_dimension()).into_pattern();
        Ok(best.map(|best| (best.value, index(best.place))))
    }

    /// This rank's best cell, placed by its number in the global C order.
    fn own_extremum(&self, wanted: Ordering, op: &impl Op<T>) -> Option<Placed<T>> {
        // Values alone make a vector loop; only the piece that wins is searched for the place.
        let terms = self.terms(|cell| cell);
        let (rows, stored) = (&terms.rows, self.stored());
        let (best, piece) = Workers::for_cells::<T>(self.comm(), rows.cells).fold(
            rows.cells,
            |piece| (terms.fold(piece.clone(), op), piece),
            |lower, upper| if beats(upper.0, lower.0, wanted) { upper } else { lower },
        )?;
        let (mut number, mut found) = (piece.start, None);
        rows.visit(piece, |row| {
            if found.is_none() {
                let cells = &stored[row.within(0)];
                let at = cells.iter().position(|cell| *cell == best || is_nan(cell));
                found = at.map(|at| cells[at]);
                number += at.unwrap_or(cells.len());
            }
        });
        let value = found.expect("the best value is that of a cell");
        let index = rows.index_of(number);
        let axes = index.slice().iter().zip(self.owned_ranges()).zip(self.shape());
        let place = axes.fold(0, |place, ((at, owned), len)| place * len + owned.start + at);
        Some(Placed { value, place })
    }
}

/// Whether a later cell replaces an earlier one.
fn beats<T: PartialOrd>(later: T, earlier: T, wanted: Ordering) -> bool {
    later.partial_cmp(&earlier).map_or_else(|| !is_nan(&earlier), |order| order == wanted)
}
