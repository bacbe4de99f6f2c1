//! Element types, random values of them, and what the ops should do to them.

use bytemuck::{Pod, Zeroable};
use num_complex::Complex64;

/// Rounds differently in another order. Its NaNs are all alike, since Rust does not say which
/// payload arithmetic keeps.
pub fn inexact(bits: u64) -> f64 {
    match bits % 64 {
        0 => f64::NAN,
        1 => -0.0,
        _ => (bits >> 11) as f64 / (1u64 << 51) as f64 - 2.0,
    }
}

/// Has many ties that only their bits tell apart.
pub fn awkward(bits: u64) -> f32 {
    match bits % 8 {
        0 => f32::from_bits(f32::NAN.to_bits() | (bits >> 32) as u32),
        1 | 2 => 0.0,
        3 | 4 => -0.0,
        5 => f32::INFINITY.copysign(bits as i64 as f32),
        _ => bits as i64 as f32,
    }
}

pub fn complex(bits: u64) -> Complex64 {
    Complex64::from_polar(1.0, bits as f64)
}

pub fn larger(current: f32, incoming: f32) -> f32 {
    match current.partial_cmp(&incoming) {
        None if incoming.is_nan() => incoming,
        Some(std::cmp::Ordering::Less) => incoming,
        _ => current,
    }
}

pub fn smaller(current: f32, incoming: f32) -> f32 {
    -larger(-current, -incoming)
}

/// Neither commutative nor associative, so any change of order shows.
pub fn chain(current: u64, incoming: u64) -> u64 {
    current.wrapping_mul(31).wrapping_add(incoming)
}

/// Has no alignment, and a size that divides no chunk or cache line.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct OddSized([u8; 7]);

impl OddSized {
    pub fn sample(bits: u64) -> Self {
        Self(std::array::from_fn(|byte| bits.to_le_bytes()[byte]))
    }

    pub fn chain(self, incoming: Self) -> Self {
        Self(std::array::from_fn(|at| self.0[at].wrapping_mul(3) ^ incoming.0[6 - at]))
    }
}

/// Is aligned more strictly than any message buffer.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(128))]
pub struct OverAligned([u64; 16]);

impl OverAligned {
    pub fn sample(bits: u64) -> Self {
        Self(std::array::from_fn(|at| bits.rotate_left(at as u32)))
    }

    pub fn chain(self, incoming: Self) -> Self {
        Self(std::array::from_fn(|at| chain(self.0[at], incoming.0[at])))
    }
}
