//! The element types that the algorithms know more about than their bytes.

use std::cmp::Ordering;
use std::ops::{Mul, Neg};

use bytemuck::Pod;
use num_complex::Complex;
use num_traits::{Num, Zero};

/// An element of a [`dot`](crate::DistributedArray::dot) product: an integer, a float or a complex
/// number.
pub trait Number: Pod + Send + Sync + Zero + Mul<Output = Self> {
    /// The complex conjugate. A real number is its own.
    #[inline(always)]
    fn conjugate(self) -> Self {
        self
    }
}

impl<T: Number + Num + Neg<Output = T>> Number for Complex<T> {
    #[inline(always)]
    fn conjugate(self) -> Self {
        self.conj()
    }
}

/// An element that [`sort`](crate::DistributedArray::sort) orders without a comparator: an integer
/// or a float.
pub trait Sortable: Pod + Send + Sync {
    /// An integer of the same size and alignment.
    type Key: Pod + Ord + Send + Sync;

    /// A key in the value's order. Different bits give different keys.
    fn to_key(self) -> Self::Key;

    /// The inverse of [`to_key`](Self::to_key).
    fn from_key(key: Self::Key) -> Self;

    /// The order of the keys.
    #[inline(always)]
    fn order(&self, other: &Self) -> Ordering {
        self.to_key().cmp(&other.to_key())
    }
}

macro_rules! integers {
    ($($integer:ty)*) => {$(
        impl Number for $integer {}

        impl Sortable for $integer {
            type Key = Self;

            #[inline(always)]
            fn to_key(self) -> Self {
                self
            }

            #[inline(always)]
            fn from_key(key: Self) -> Self {
                key
            }
        }
    )*};
}

integers!(i8 i16 i32 i64 i128 isize u8 u16 u32 u64 u128 usize);

// Inverting the negative floats, and the sign of the others, gives IEEE's total order. Counting
// from minus infinity then wraps the negative NaNs round to the end, as NumPy has them.
macro_rules! floats {
    ($($float:ty: $key:ty),*) => {$(
        impl Number for $float {}

        impl Sortable for $float {
            type Key = $key;

            #[inline(always)]
            fn to_key(self) -> $key {
                let (bits, sign) = (self.to_bits(), !(<$key>::MAX >> 1));
                let ordered = if bits & sign == 0 { bits ^ sign } else { !bits };
                ordered.wrapping_sub(!Self::NEG_INFINITY.to_bits())
            }

            #[inline(always)]
            fn from_key(key: $key) -> Self {
                let ordered = key.wrapping_add(!Self::NEG_INFINITY.to_bits());
                let sign = !(<$key>::MAX >> 1);
                Self::from_bits(if ordered & sign == 0 { !ordered } else { ordered ^ sign })
            }
        }
    )*};
}

floats!(f32: u32, f64: u64);
