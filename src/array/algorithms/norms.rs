//! Norms of real and complex arrays, taken over all cells as if they were one vector.

use bytemuck::Pod;
use ndarray::Dimension;
use num_complex::ComplexFloat;
use num_traits::{Float, ToPrimitive};

use crate::{DistributedArray, Result, ops};

impl<T, R, D> DistributedArray<T, D>
where
    T: Pod + Send + Sync + ComplexFloat<Real = R>,
    R: Pod + Send + Sync + Float,
    D: Dimension,
{
    /// The sum of the cells' magnitudes, on every rank. **Collective.**
    pub fn norm_l1(&self) -> Result<R> {
        Ok(self.reduce_terms("`norm_l1`", T::abs, &ops::Plus)?.unwrap_or_else(R::zero))
    }

    /// The Euclidean norm, on every rank. It overflows or underflows only if the true norm does.
    /// **Collective.**
    pub fn norm_l2(&self) -> Result<R> {
        let squares = self.sum_of_squares(|cell| (cell.conj() * cell).re())?;
        // Above this, squares that underflowed are too small to show.
        let least_safe = R::min_positive_value() / R::epsilon();
        if squares.is_nan() || (squares.is_finite() && squares >= least_safe) {
            return Ok(squares.sqrt());
        }
        // Three quarters of the exponent range bring every square that matters into range, and a
        // power of two scales exactly.
        let range = ToPrimitive::to_i32(&R::max_value().log2().round()).unwrap_or(0);
        let large = (R::one() + R::one()).powi(range / 4 * 3);
        let scale = if squares.is_finite() { large } else { large.recip() };
        let scaled = |cell: T| (cell.re() * scale).powi(2) + (cell.im() * scale).powi(2);
        Ok(self.sum_of_squares(scaled)?.sqrt() / scale)
    }

    /// The largest magnitude of a cell, on every rank; NaN if a magnitude is. **Collective.**
    pub fn norm_max(&self) -> Result<R> {
        Ok(self.reduce_terms("`norm_max`", T::abs, &ops::Max)?.unwrap_or_else(R::zero))
    }

    fn sum_of_squares(&self, square: impl Fn(T) -> R + Sync) -> Result<R> {
        Ok(self.reduce_terms("`norm_l2`", square, &ops::Plus)?.unwrap_or_else(R::zero))
    }
}
