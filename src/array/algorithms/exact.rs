//! A sum that is rounded once, so that no order of the terms can change it.
//!
//! Every finite `f64` is a whole multiple of 2^-1074, so a long integer holds any sum exactly.
//! Adding to it costs too much to do for each term. Instead a block of terms is cut into slices of
//! 52 bits at common positions; each slice adds up in a vector loop, as plain integers.

use bytemuck::{Pod, Zeroable};
use ndarray::Dimension;
use num_traits::Float;

use super::pieces::Workers;
use super::rows::{Rows, with_vectors};
use crate::{DistributedArray, Result};

impl<T: Pod + Send + Sync + Float + Into<f64>, D: Dimension> DistributedArray<T, D> {
    /// The true sum of all cells, rounded once to the nearest `f32` or `f64`, on every rank. Its
    /// bits depend on the values alone: not on the ranks, boxes, threads or transport.
    /// **Collective.**
    ///
    /// Nothing overflows on the way. A NaN, or infinities of both signs, give NaN; a sum of zero
    /// is `0.0`, never `-0.0`.
    ///
    /// ```
    /// use ndhalo::{DistributedVector, HaloBounds};
    ///
    /// ndhalo::run(2, |comm| {
    ///     let mut v = DistributedVector::<f64>::zeros(comm, 3, HaloBounds::default())?;
    ///     v.fill_with(|i| [1e300, 0.1, -1e300][i]);
    ///     assert_eq!(v.exact_sum()?, 0.1);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), ndhalo::Error>(())
    /// ```
    pub fn exact_sum(&self) -> Result<T> {
        let (rows, stored) = (Rows::<D, 1>::longest([&self.halo]), self.stored());
        let sum_piece = |piece| {
            let (mut sum, mut block, mut filled) = (ExactSum::zeroed(), [0.0; BLOCK], 0);
            rows.visit(piece, |row| {
                let mut cells = &stored[row.within(0)];
                while let Some(taken) = cells.split_off(..cells.len().min(BLOCK - filled))
                    && !taken.is_empty()
                {
                    block[filled..].iter_mut().zip(taken).for_each(|(to, &cell)| *to = cell.into());
                    filled = (filled + taken.len()) % BLOCK;
                    if filled == 0 {
                        sum.add_block(&mut block);
                    }
                }
            });
            sum.add_block(&mut block[..filled]);
            sum
        };
        let workers = Workers::for_cells::<T>(self.comm(), rows.cells);
        let own = workers.fold(rows.cells, sum_piece, ExactSum::plus);
        let all = self.combine("`exact_sum`", size_of::<T>(), Ok(own), &ExactSum::plus)?;
        let precision = T::one().integer_decode().0.ilog2() as usize + 1;
        let rounded = all.map_or(0.0, |sum| sum.rounded(precision));
        Ok(T::from(rounded).expect("floats convert to each other"))
    }
}

/// The terms in a block. Their slices, of up to 2^51 each, must add up within an `i64`.
const BLOCK: usize = 512;

/// After this many slices, what is left of a block's terms is added one by one.
const SLICES: usize = 4;

const FRACTION_BITS: usize = 52;
const DIGIT_BITS: usize = 32;

/// Room for the 2098 positions of an `f64`, the carries of 2^64 terms, and a sign.
const DIGITS: usize = 69;

/// The greatest exponent field whose terms can be sliced without overflow.
const SLICEABLE: usize = 2043;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct ExactSum {
    /// Multiples of 2^-1074, lowest first. The spare bits let a whole piece go without carries.
    digits: [i64; DIGITS],
    /// The sum of the terms that are not finite.
    beyond: f64,
}

impl ExactSum {
    /// Adds `terms`, and leaves scraps in them.
    fn add_block(&mut self, terms: &mut [f64]) {
        with_vectors(
            #[inline(always)]
            || {
                let greatest = terms.iter().fold(0, |most, &term| most.max(exponent_field(term)));
                if greatest as usize <= SLICEABLE {
                    let mut position = greatest as usize + 1;
                    for _ in 0..SLICES {
                        let (slice, is_all) = take_slice(terms, position);
                        self.add_at(slice, position);
                        if is_all {
                            return;
                        }
                        position = position.saturating_sub(FRACTION_BITS);
                    }
                }
                terms.iter().for_each(|&term| self.add_term(term));
            },
        );
    }

    #[inline]
    fn add_term(&mut self, term: f64) {
        if !term.is_finite() {
            self.beyond += term;
            return;
        }
        let exponent = exponent_field(term) as usize;
        let fraction = (term.to_bits() & ((1 << FRACTION_BITS) - 1)) as i64;
        let magnitude = fraction | i64::from(exponent > 0) << FRACTION_BITS;
        self.add_at(if term < 0.0 { -magnitude } else { magnitude }, exponent.saturating_sub(1));
    }

    /// Adds `value` times 2^(`position` - 1074).
    #[inline]
    fn add_at(&mut self, value: i64, position: usize) {
        let shifted = i128::from(value) << (position % DIGIT_BITS);
        let digits = &mut self.digits[position / DIGIT_BITS..][..3];
        digits[0] += i64::from(shifted as u32);
        digits[1] += i64::from((shifted >> DIGIT_BITS) as u32);
        digits[2] += (shifted >> (2 * DIGIT_BITS)) as i64;
    }

    fn plus(mut self, other: Self) -> Self {
        self.digits.iter_mut().zip(other.digits).for_each(|(digit, other)| *digit += other);
        self.beyond += other.beyond;
        self.carry();
        self
    }

    /// Brings every digit within its bits, except the last, which keeps the sign.
    fn carry(&mut self) {
        let mut carried = 0;
        for digit in &mut self.digits[..DIGITS - 1] {
            let whole = *digit + carried;
            (*digit, carried) = (i64::from(whole as u32), whole >> DIGIT_BITS);
        }
        self.digits[DIGITS - 1] += carried;
    }

    /// The nearest value of `precision` bits, with ties to even. A sum that is subnormal in the
    /// terms' type is exact there, so the conversion to that type does not round again.
    fn rounded(mut self, precision: usize) -> f64 {
        if self.beyond != 0.0 {
            // The bits of a computed NaN depend on its operands.
            return if self.beyond.is_nan() { f64::NAN } else { self.beyond };
        }
        self.carry();
        let is_negative = self.digits[DIGITS - 1] < 0;
        if is_negative {
            self.digits.iter_mut().for_each(|digit| *digit = -*digit);
            self.carry();
        }
        let Some(top) = self.digits.iter().rposition(|&digit| digit != 0) else {
            return 0.0;
        };
        // Three digits hold more than the precision; lower ones only break ties.
        let low = top.saturating_sub(2);
        let digits = self.digits[low..=top].iter().rev();
        let head = digits.fold(0, |head, &digit| head << DIGIT_BITS | digit as u128);
        let has_tail = self.digits[..low].iter().any(|&digit| digit != 0);
        let dropped = (head.ilog2() as usize + 1).saturating_sub(precision);
        let (kept, unit) = (head >> dropped, 1 << dropped);
        let twice_rest = 2 * (head % unit);
        let rounds_up = twice_rest > unit || (twice_rest == unit && (has_tail || kept % 2 == 1));
        let exponent = (low * DIGIT_BITS + dropped) as i32 - 1074;
        // In two steps, because the power itself may be out of range.
        let magnitude = (kept as u64 + u64::from(rounds_up)) as f64
            * power_of_two(exponent / 2)
            * power_of_two(exponent - exponent / 2);
        if is_negative { -magnitude } else { magnitude }
    }
}

/// Takes from each term the nearest multiple of the unit 2^(`position` - 1074); no term may exceed
/// 2^51 units. Returns the units taken, and whether nothing is left.
#[inline(always)]
fn take_slice(terms: &mut [f64], position: usize) -> (i64, bool) {
    // Around 1.5 * 2^52 units, floats are one unit apart, and their bits count the units.
    let anchor_bits = (position as u64 + 1) << FRACTION_BITS | 1 << (FRACTION_BITS - 1);
    let anchor = f64::from_bits(anchor_bits);
    let (mut units, mut left) = (0u64, 0);
    for term in terms {
        let anchored = *term + anchor;
        *term -= anchored - anchor;
        units = units.wrapping_add(anchored.to_bits().wrapping_sub(anchor_bits));
        left |= term.to_bits();
    }
    (units as i64, left << 1 == 0)
}

#[inline(always)]
fn exponent_field(value: f64) -> u32 {
    (value.to_bits() >> FRACTION_BITS) as u32 & 0x7ff
}

fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << FRACTION_BITS)
}
