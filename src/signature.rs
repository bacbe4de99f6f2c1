//! Short hashes by which ranks check that they mean the same thing.

use std::any::type_name;
use std::hash::{Hash, Hasher};

/// A hash that is the same in every process, and folds to a constant for constant input.
struct Digest(u64);

impl Hasher for Digest {
    #[inline(always)]
    fn write(&mut self, bytes: &[u8]) {
        for chunk in bytes.chunks(8) {
            let mut word = [0; 8];
            word[..chunk.len()].copy_from_slice(chunk);
            self.0 = mix(self.0, u64::from_le_bytes(word));
        }
    }

    #[inline(always)]
    fn finish(&self) -> u64 {
        self.0
    }
}

#[inline(always)]
pub(crate) fn mix(state: u64, word: u64) -> u64 {
    let product = (state ^ word).wrapping_add(1).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    product ^ (product >> 32)
}

#[inline(always)]
pub(crate) fn digest(value: &(impl Hash + ?Sized)) -> u64 {
    let mut digest = Digest(0);
    value.hash(&mut digest);
    digest.finish()
}

/// Identifies an element type across ranks.
#[inline(always)]
pub(crate) fn element<T>() -> u64 {
    digest(&(type_name::<T>(), size_of::<T>()))
}

/// Names the type behind another rank's signature, where it is a primitive.
pub(crate) fn element_name(is_it: impl Fn(u64) -> bool) -> &'static str {
    macro_rules! among {
        ($($primitive:ty)*) => {
            $(if is_it(element::<$primitive>()) {
                return stringify!($primitive);
            })*
        };
    }
    among!(f64 f32 i8 i16 i32 i64 i128 isize u8 u16 u32 u64 u128 usize);
    "another type"
}
