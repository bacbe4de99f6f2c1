//! Running totals of a vector, in global order.

use bytemuck::{Pod, bytes_of};
use itertools::Itertools;

use super::pieces::Workers;
use super::rows::{OneAxis, with_vectors};
use super::share::{Placed, join};
use crate::ops::Op;
use crate::{Communicator, DistributedArray, Result};

impl<T: Pod + Send + Sync, D: OneAxis> DistributedArray<T, D> {
    /// Replaces each cell with the combination of all cells up to it, itself included. Holes are
    /// skipped. `op` must be associative, and need not be commutative. **Collective.**
    ///
    /// ```
    /// use ndhalo::{DistributedVector, HaloBounds, ops};
    ///
    /// ndhalo::run(3, |comm| {
    ///     let mut v = DistributedVector::<u32>::zeros(comm, 10, HaloBounds::default())?;
    ///     v.fill(2);
    ///     v.inclusive_scan(ops::Plus)?;
    ///     assert_eq!(v.get(9)?, Some(20));
    ///     Ok(())
    /// })?;
    /// # Ok::<(), ndhalo::Error>(())
    /// ```
    pub fn inclusive_scan(&mut self, op: impl Op<T>) -> Result<()> {
        self.scan("`inclusive_scan`", None, &op)
    }

    /// Replaces each cell with the combination of `initial` and all cells before it. Otherwise as
    /// [`inclusive_scan`](Self::inclusive_scan). **Collective**, with the same `initial` on all
    /// ranks.
    pub fn exclusive_scan(&mut self, initial: T, op: impl Op<T>) -> Result<()> {
        self.scan("`exclusive_scan`", Some(initial), &op)
    }

    /// Scans each piece on its own, and then puts in front of it all that comes before. The scan is
    /// exclusive if it has an `initial` value.
    fn scan<O: Op<T>>(&mut self, call: &str, initial: Option<T>, op: &O) -> Result<()> {
        self.check_one_axis(call)?;
        let (comm, owned) = (self.comm().clone(), self.owned_ranges()[0].clone());
        let (len, is_exclusive) = (self.shape()[0], initial.is_some());
        // The first start, the last start, and whether they rise in between.
        let starts = (!owned.is_empty()).then_some([owned.start, owned.start, 1]);
        let rising = |[first, last, a]: [usize; 3], [next, end, b]: [usize; 3]| {
            [first, end, a & b & usize::from(last < next)]
        };
        let arguments = (op.kind() as u8, initial.as_ref().map(bytes_of));
        let Some([_, _, rises]) = self.combine(call, arguments, Ok(starts), &rising)? else {
            return Ok(());
        };

        let (workers, cells) = (Workers::for_cells::<T>(&comm, owned.len()), self.owned_row_mut());
        let totals = workers.map_mut(cells, |(_, piece)| scan_piece(piece, is_exclusive, op));
        let total = totals.iter().copied().reduce(|lower, upper| op.combine(lower, upper));
        let before = if rises == 1 {
            before_in_rank_order(&comm, total, op)?
        } else {
            let own = total.map(|value| Placed { value, place: owned.start });
            before_in_box_order(&comm, own, len, op)?
        };
        let carries = carries(join(initial, before, op), totals, op);
        workers.map_mut(cells, |(number, piece)| {
            let Some(carry) = carries[number] else { return };
            let (first, rest) = piece.split_at_mut(is_exclusive.into());
            first.fill(carry);
            with_vectors(
                #[inline(always)]
                move || {
                    for cell in rest {
                        *cell = op.combine(carry, *cell);
                    }
                },
            );
        });
        Ok(())
    }
}

/// Returns the piece's total. An exclusive scan leaves the first cell for the carry to replace.
fn scan_piece<T: Copy>(piece: &mut [T], is_exclusive: bool, op: &impl Op<T>) -> T {
    let mut total = piece[0];
    if is_exclusive {
        for cell in &mut piece[1..] {
            (*cell, total) = (total, op.combine(total, *cell));
        }
    } else {
        for cell in &mut piece[1..] {
            total = op.combine(total, *cell);
            *cell = total;
        }
    }
    total
}

/// What comes before each of the `totals`.
fn carries<T: Copy>(
    mut before: Option<T>,
    totals: impl IntoIterator<Item = T>,
    op: &impl Op<T>,
) -> Vec<Option<T>> {
    let carry = |total| {
        let after = join(before, Some(total), op);
        std::mem::replace(&mut before, after)
    };
    totals.into_iter().map(carry).collect()
}

/// Combines the totals of the lower ranks. Collective.
fn before_in_rank_order<T: Pod>(
    comm: &Communicator,
    own: Option<T>,
    op: &impl Op<T>,
) -> Result<Option<T>> {
    // A place of zero stands for no total.
    let wrap = |total: Option<T>| Placed {
        value: total.unwrap_or(T::zeroed()),
        place: total.is_some().into(),
    };
    let unwrap = |total: Placed<T>| (total.place != 0).then_some(total.value);
    let combine = |lower, upper| wrap(join(unwrap(lower), unwrap(upper), op));
    Ok(comm.exclusive_scan(wrap(own), combine)?.and_then(unwrap))
}

/// Combines the totals of the boxes that start before ours. Each total goes to the rank that would
/// own its start in an even split, where rank order is global order. Collective.
fn before_in_box_order<T: Pod>(
    comm: &Communicator,
    own: Option<Placed<T>>,
    len: usize,
    op: &impl Op<T>,
) -> Result<Option<T>> {
    let share = len.div_ceil(comm.size());
    let boxes = comm.sparse_exchange(own.map(|own| (own.place / share, [own])))?;
    let boxes = boxes.into_iter().sorted_by_key(|(_, total)| total[0].place);
    let (ranks, totals): (Vec<_>, Vec<_>) =
        boxes.map(|(rank, total)| (rank, total[0].value)).unzip();
    let total = totals.iter().copied().reduce(|lower, upper| op.combine(lower, upper));
    let carries = carries(before_in_rank_order(comm, total, op)?, totals, op);
    let answers =
        comm.sparse_exchange(ranks.into_iter().zip(carries.iter().map(Option::as_slice)))?;
    Ok(answers.first().and_then(|(_, carry)| carry.first().copied()))
}
