//! One value from all the cells: a reduce with any op, the sum and the dot product.

use std::ops::Range;

use bytemuck::Pod;
use ndarray::Dimension;
use num_traits::Zero;

use super::number::Number;
use super::pieces::Workers;
use super::rows::{Rows, with_vectors};
use super::share::join;
use crate::ops::{self, Op, OpKind};
use crate::{DistributedArray, Result};

/// Independent partial results within a row. The count is the same on every processor, so the
/// bits are too.
const LANES: usize = 16;

impl<T: Pod + Send + Sync, D: Dimension> DistributedArray<T, D> {
    /// Combines all cells with `op`, and gives every rank the result; `None` if there are no cells.
    /// **Collective.**
    ///
    /// `op` must be associative. [`Plus`](ops::Plus), [`Min`](ops::Min) and [`Max`](ops::Max) take
    /// the cells in any order; other ops take the ranks in order, and each rank's cells in C order.
    pub fn all_reduce(&self, op: impl Op<T>) -> Result<Option<T>> {
        self.reduce_terms("`all_reduce`", |cell| cell, &op)
    }

    /// The sum of all cells, on every rank. Its rounding depends on the boxes and halo widths, but
    /// not on the threads; see [`exact_sum`](Self::exact_sum). **Collective.**
    pub fn sum(&self) -> Result<T>
    where
        T: Zero,
    {
        Ok(self.reduce_terms("`sum`", |cell| cell, &ops::Plus)?.unwrap_or_else(T::zero))
    }

    /// The sum of `conj(x) * y` over this array's cells `x` and the same cells `y` of `other`, on
    /// every rank. **Collective.**
    ///
    /// # Errors
    ///
    /// If `other` has another shape, or another box on any rank. Halo widths may differ.
    pub fn dot(&self, other: &Self) -> Result<T>
    where
        T: Number,
    {
        let own = self.check_same_box(other, "other").map(|()| {
            let terms = Terms {
                rows: Rows::longest([&self.halo, &other.halo]),
                arrays: [self.stored(), other.stored()],
                term: |x: T, y: T| x.conjugate() * y,
            };
            self.fold_own(&terms, &ops::Plus)
        });
        let arguments = other.halo.id();
        Ok(self.combine("`dot`", arguments, own, &ops::Plus)?.unwrap_or_else(T::zero))
    }

    /// Combines the `term` of every cell. Collective.
    #[inline]
    pub(super) fn reduce_terms<R: Pod + Send>(
        &self,
        call: &str,
        term: impl Fn(T) -> R + Sync,
        op: &impl Op<R>,
    ) -> Result<Option<R>> {
        self.combine(call, (), Ok(self.fold_own(&self.terms(term), op)), op)
    }

    #[inline(always)]
    pub(super) fn terms<R>(
        &self,
        term: impl Fn(T) -> R + Sync,
    ) -> Terms<'_, T, D, impl Fn(T, T) -> R + Sync, 1> {
        let rows = Rows::longest([&self.halo]);
        Terms { rows, arrays: [self.stored()], term: move |cell, _| term(cell) }
    }

    #[inline]
    fn fold_own<R: Copy + Send, const N: usize>(
        &self,
        terms: &Terms<'_, T, D, impl Fn(T, T) -> R + Sync, N>,
        op: &impl Op<R>,
    ) -> Option<R> {
        let cells = terms.rows.cells;
        Workers::for_cells::<T>(self.comm(), cells).fold(
            cells,
            |piece| terms.fold(piece, op),
            |lower, upper| op.combine(lower, upper),
        )
    }
}

/// A function of the cells of one array or two. With one, `term` gets each cell twice.
pub(super) struct Terms<'a, T, D, F, const N: usize> {
    pub rows: Rows<D, N>,
    arrays: [&'a [T]; N],
    term: F,
}

impl<T: Copy, D: Dimension, R: Copy, F: Fn(T, T) -> R, const N: usize> Terms<'_, T, D, F, N> {
    /// Combines the terms of a piece.
    #[inline]
    pub fn fold(&self, piece: Range<usize>, op: &impl Op<R>) -> R {
        with_vectors(
            #[inline(always)]
            || {
                let mut total = None;
                self.rows.visit(
                    piece,
                    #[inline(always)]
                    |row| {
                        let xs = &self.arrays[0][row.within(0)];
                        let ys = &self.arrays[N - 1][row.within(N - 1)];
                        total = join(total, Some(fold_row(xs, ys, &self.term, op)), op);
                    },
                );
                total.expect("a piece has cells")
            },
        )
    }
}

#[inline(always)]
fn fold_row<T: Copy, R: Copy, O: Op<R>>(xs: &[T], ys: &[T], term: impl Fn(T, T) -> R, op: &O) -> R {
    let commutes = matches!(O::KIND, OpKind::Plus | OpKind::Min | OpKind::Max);
    let (mut total, mut done) = (term(xs[0], ys[0]), 1);
    if commutes && xs.len() >= LANES {
        let (xs, ys) = (xs.as_chunks::<LANES>().0, ys.as_chunks::<LANES>().0);
        let mut lanes = [total; LANES];
        for lane in 0..LANES {
            lanes[lane] = term(xs[0][lane], ys[0][lane]);
        }
        for (xs, ys) in xs[1..].iter().zip(&ys[1..]) {
            for lane in 0..LANES {
                lanes[lane] = op.combine(lanes[lane], term(xs[lane], ys[lane]));
            }
        }
        for half in [LANES / 2, LANES / 4] {
            for lane in 0..half {
                lanes[lane] = op.combine(lanes[lane], lanes[lane + half]);
            }
        }
        // Seen through, the last steps make the compiler narrow the vectors of the loop above.
        let [a, b, c, d] = std::hint::black_box([lanes[0], lanes[1], lanes[2], lanes[3]]);
        (total, done) = (op.combine(op.combine(a, c), op.combine(b, d)), xs.len() * LANES);
    }
    for (&x, &y) in xs[done..].iter().zip(&ys[done..]) {
        total = op.combine(total, term(x, y));
    }
    total
}
