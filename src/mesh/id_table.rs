//! Hash tables whose keys are ids.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};

use crate::signature;

/// With the usual fast hash, ids that differ only in their high bits crowd into a few buckets.
pub(super) type IdTable<K, V> = HashMap<K, V, BuildHasherDefault<IdHasher>>;

#[derive(Default)]
pub(super) struct IdHasher(u64);

impl Hasher for IdHasher {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        self.0 = signature::digest(&(self.0, bytes));
    }

    /// It takes a further round for the highest bits to reach the lowest, which choose the bucket.
    #[inline]
    fn finish(&self) -> u64 {
        signature::mix(self.0, 0)
    }
}

#[cfg(test)]
mod tests {
    use std::hash::BuildHasher;

    use itertools::Itertools;

    use super::*;

    #[test]
    fn ids_of_any_stride_spread_over_the_buckets() {
        let table = IdTable::<u64, ()>::default();
        for shift in 0..=54 {
            let bucket = |n: u64| table.hasher().hash_one(n << shift) % 1024;
            let used = (0..1024).map(bucket).unique().count();
            assert!(used > 400, "{used} buckets for a shift of {shift}");
        }
    }
}
