//! The element types that NumPy and Rust share.

use bytemuck::Pod;
use num_complex::Complex;

/// An element type that `.npy` files can hold. For one of NumPy's that Rust lacks, such as
/// `float16`, implement it on a wrapper of the same size.
pub trait NpyElement: Pod {
    /// NumPy's `dtype.kind`: `i`, `u`, `f` or `c` for numbers, `b` for truth values.
    const KIND: char;
}

macro_rules! npy_elements {
    ($($kind:literal: $($element:ty),+;)+) => {$($(
        impl NpyElement for $element {
            const KIND: char = $kind;
        }
    )+)+};
}

npy_elements! {
    'i': i8, i16, i32, i64, isize;
    'u': u8, u16, u32, u64, usize;
    'f': f32, f64;
    'c': Complex<f32>, Complex<f64>;
}

/// NumPy's name for the type, without the byte order: `f8`.
pub(super) fn type_code<T: NpyElement>() -> String {
    format!("{}{}", T::KIND, size_of::<T>())
}

/// Turns cells of the other byte order into this machine's.
pub(super) fn swap_bytes<T: NpyElement>(cells: &mut [T]) {
    let parts = if T::KIND == 'c' { 2 } else { 1 };
    let bytes: &mut [u8] = bytemuck::cast_slice_mut(cells);
    bytes.chunks_exact_mut(size_of::<T>() / parts).for_each(<[u8]>::reverse);
}
