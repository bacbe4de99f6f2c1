//! Packing and unpacking as a careful user writes them.

use std::ops::Range;

use multiversion::multiversion;
use ndhalo::Result;

use super::wrap::Wraps;
use super::{Address, Messages, Traffic};
use crate::cells::Cells;
use crate::field::Field;
use crate::pattern::{Direction, Face, cell_count};

/// The loop that suits a face.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Walk {
    Runs,
    Scattered,
    /// Evenly spaced runs of one to three cells, for a loop whose width the compiler knows.
    Narrow {
        width: usize,
        stride: usize,
    },
    /// Unevenly spaced runs, all of two cells or all of three.
    Rows {
        width: usize,
    },
}

impl Walk {
    fn of(cells: &Cells) -> Self {
        if let runs @ [first, second, ..] = cells.runs()
            && first.len <= 3
            && let Some(stride) = second.start.checked_sub(first.start)
            && runs
                .windows(2)
                .all(|pair| pair[1].len == first.len && pair[1].start == pair[0].start + stride)
        {
            Self::Narrow { width: first.len as usize, stride: stride as usize }
        } else if let runs @ [first, _, ..] = cells.runs()
            && (2..=3).contains(&first.len)
            && runs.iter().all(|run| run.len == first.len)
        {
            Self::Rows { width: first.len as usize }
        } else if cells.is_scattered() {
            Self::Scattered
        } else {
            Self::Runs
        }
    }
}

/// Faces that travel together, and their place in a buffer.
pub struct Message {
    pub address: Address,
    pub slot: Range<usize>,
    /// The cells if they are contiguous, and so can travel without a copy.
    pub contiguous: Option<Range<usize>>,
    faces: Vec<(Cells, Walk)>,
}

/// A pattern's messages and the buffers that they pass through, in which each peer's are adjacent.
pub struct Buffers {
    pub sends: Vec<Message>,
    pub receives: Vec<Message>,
    pub outbox: Field,
    pub inbox: Field,
    pub direction: Direction,
    pub wraps: Wraps,
}

impl Buffers {
    pub fn new(traffic: &Traffic) -> Result<Self> {
        let pattern = &traffic.remote;
        Ok(Self {
            sends: messages(pattern.sent(), traffic.messages),
            receives: messages(pattern.received(), traffic.messages),
            outbox: Field::zeroed(cell_count(pattern.sent()))?,
            inbox: Field::zeroed(cell_count(pattern.received()))?,
            direction: pattern.direction,
            wraps: traffic.wraps.clone(),
        })
    }

    /// Packs one send. It borrows only that send's slot, since MPI may be using the others.
    #[inline]
    pub fn pack(&mut self, index: usize, field: &mut Field) {
        let message = &self.sends[index];
        pack(message, field.cells(), self.outbox.part(message.slot.clone()));
    }

    /// Unpacks one receive.
    #[inline]
    pub fn unpack(&mut self, index: usize, field: &mut Field) {
        let message = &self.receives[index];
        let packed = self.inbox.part(message.slot.clone());
        match self.direction {
            Direction::Exchange => overwrite(message, field.cells(), packed),
            Direction::Reduce => add(message, field.cells(), packed),
        }
    }
}

fn messages(faces: &[Face], messages: Messages) -> Vec<Message> {
    let mut end = 0;
    let message = |(address, faces): (Address, Vec<&Face>)| {
        let start = end;
        end += faces.iter().map(|face| face.cells.len()).sum::<usize>();
        Message {
            address,
            slot: start..end,
            contiguous: match (faces.len(), faces[0].cells.runs()) {
                (1, [run]) => Some(run.range()),
                _ => None,
            },
            faces: faces.iter().map(|face| (face.cells.clone(), Walk::of(&face.cells))).collect(),
        }
    };
    messages.of(faces).into_iter().map(message).collect()
}

#[multiversion(targets = "simd")]
fn pack(message: &Message, array: &mut [f64], packed: &mut [f64]) {
    visit(message, array, packed, |cells, slots| slots.copy_from_slice(cells));
}

#[multiversion(targets = "simd")]
fn overwrite(message: &Message, array: &mut [f64], packed: &mut [f64]) {
    visit(message, array, packed, |cells, slots| cells.copy_from_slice(slots));
}

#[multiversion(targets = "simd")]
fn add(message: &Message, array: &mut [f64], packed: &mut [f64]) {
    visit(message, array, packed, |cells, slots| {
        for (cell, slot) in cells.iter_mut().zip(slots) {
            *cell += *slot;
        }
    });
}

/// Calls `each` with every piece of the faces and the equally long piece of `packed` that is its.
#[inline(always)]
fn visit(
    message: &Message,
    array: &mut [f64],
    mut packed: &mut [f64],
    each: impl Fn(&mut [f64], &mut [f64]) + Copy,
) {
    for (cells, walk) in &message.faces {
        let slots;
        (slots, packed) = packed.split_at_mut(cells.len());
        visit_face(cells, *walk, array, slots, each);
    }
}

#[inline(always)]
fn visit_face(
    cells: &Cells,
    walk: Walk,
    array: &mut [f64],
    mut packed: &mut [f64],
    each: impl Fn(&mut [f64], &mut [f64]),
) {
    cells.assert_within(array);
    match walk {
        Walk::Runs => {
            for run in cells.runs() {
                let slots;
                (slots, packed) = packed.split_at_mut(run.len as usize);
                each(&mut array[run.range()], slots);
            }
        }
        Walk::Scattered => {
            let starts = cells.positions().iter().map(|&at| at as usize);
            // SAFETY: `assert_within` checked every position.
            unsafe { visit_rows::<1>(starts, array, packed, each) }
        }
        Walk::Rows { width } => {
            let starts = cells.runs().iter().map(|run| run.start as usize);
            // SAFETY: `Walk::of` found every run to be this wide, and `assert_within` checked them.
            unsafe {
                match width {
                    2 => visit_rows::<2>(starts, array, packed, each),
                    _ => visit_rows::<3>(starts, array, packed, each),
                }
            }
        }
        Walk::Narrow { width, stride } => {
            let first = cells.positions()[0] as usize;
            let starts = (0..cells.runs().len()).map(|row| first + row * stride);
            // SAFETY: `Walk::of` found these rows to be the runs, which `assert_within` checked.
            unsafe {
                match width {
                    1 => visit_rows::<1>(starts, array, packed, each),
                    2 => visit_rows::<2>(starts, array, packed, each),
                    _ => visit_rows::<3>(starts, array, packed, each),
                }
            }
        }
    }
}

/// # Safety
/// `WIDTH` cells from each of `starts` must lie in `array`.
#[inline(always)]
unsafe fn visit_rows<const WIDTH: usize>(
    starts: impl Iterator<Item = usize>,
    array: &mut [f64],
    packed: &mut [f64],
    each: impl Fn(&mut [f64], &mut [f64]),
) {
    for (start, slots) in starts.zip(packed.as_chunks_mut::<WIDTH>().0) {
        // SAFETY: the caller's promise.
        each(unsafe { array.get_unchecked_mut(start..start + WIDTH) }, slots);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_walk_packs_overwrites_and_adds() {
        let rows = |width| Face::block(0, 3, &[(5, 11), (width, 1)]);
        let narrow = |width| Walk::Narrow { width, stride: 11 };
        for (face, walk) in [
            (rows(1), narrow(1)),
            (rows(2), narrow(2)),
            (rows(3), narrow(3)),
            (Face::block(0, 1, &[(2, 30), (3, 5), (2, 1)]), Walk::Rows { width: 2 }),
            (rows(4), Walk::Scattered),
            (rows(9), Walk::Runs),
            (Face::listed(0, vec![9, 2, 4]), Walk::Scattered),
            (Face::run(0, 7, 20), Walk::Runs),
        ] {
            let indices = face.cells.indices();
            let message = &messages(&[face], Messages::OneAFace)[0];
            assert_eq!(message.faces[0].1, walk);
            let mut array: Vec<_> = (0..60).map(f64::from).collect();
            let mut packed = vec![0.0; indices.len()];
            let scaled = |factor| -> Vec<_> {
                (0..60)
                    .map(|at| at as f64 * if indices.contains(&at) { factor } else { 1.0 })
                    .collect()
            };

            pack(message, &mut array, &mut packed);
            assert!(packed.iter().map(|&value| value as usize).eq(indices.clone()));
            add(message, &mut array, &mut packed);
            assert_eq!(array, scaled(2.0));
            overwrite(message, &mut array, &mut packed);
            assert_eq!(array, scaled(1.0));
        }
    }
}
