//! A user's own kind of memory, which the library must never read or write itself.

use ndhalo::memory::{Field, Selected, Selection};
use ndhalo::{Memory, Result, Values};

/// Holds every bit inverted, so a copy that bypasses `pack` or `unpack` gives wrong values.
pub struct Inverted;

pub struct InvertedVec(Vec<u64>);

impl InvertedVec {
    pub fn upload(values: &[u64]) -> Self {
        Self(values.iter().map(|value| !value).collect())
    }

    pub fn download(&self, values: &mut [u64]) {
        values.iter_mut().zip(&self.0).for_each(|(value, stored)| *value = !stored);
    }
}

// SAFETY: both methods borrow the same vector.
unsafe impl Values<Inverted> for InvertedVec {
    type Element = u64;

    fn as_raw(&self) -> *const [u64] {
        &self.0[..]
    }

    fn as_raw_mut(&mut self) -> *mut [u64] {
        &mut self.0[..]
    }
}

// SAFETY: both calls touch only the selected entries and their packed bytes.
unsafe impl Memory for Inverted {
    type Prepared = Vec<usize>;

    fn prepare(&self, selection: &Selection, repeats: bool) -> Result<Vec<usize>> {
        let positions = selection.positions(0..selection.entries());
        let distinct: std::collections::HashSet<_> = positions.iter().collect();
        assert_eq!(repeats, distinct.len() < positions.len());
        Ok(positions)
    }

    unsafe fn pack(&self, field: &Field<'_>, entries: Selected<'_, Self>, packed: *mut u8) {
        let size = field.entry_bytes();
        let bytes =
            entries.prepared[entries.range].iter().flat_map(|at| at * size..(at + 1) * size);
        for (to, from) in bytes.enumerate() {
            // SAFETY: the field holds the entries, and `packed` has room for them.
            unsafe { *packed.add(to) = !*field.source().add(from) };
        }
    }

    unsafe fn unpack(&self, field: &Field<'_>, entries: Selected<'_, Self>, packed: *const u8) {
        let size = field.entry_bytes();
        let invert = |entry: &mut [u8]| entry.iter_mut().for_each(|byte| *byte = !*byte);
        for (number, position) in entries.prepared[entries.range].iter().enumerate() {
            // SAFETY: the field and `packed` each hold this entry, and are distinct.
            let (current, incoming) = unsafe {
                (
                    std::slice::from_raw_parts_mut(field.target().add(position * size), size),
                    std::slice::from_raw_parts(packed.add(number * size), size),
                )
            };
            invert(current);
            field.combine(current, incoming);
            invert(current);
        }
    }
}
