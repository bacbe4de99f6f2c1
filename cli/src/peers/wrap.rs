//! The direct copies of a rank that is its own neighbour.

use std::slice::{from_raw_parts, from_raw_parts_mut};

use multiversion::multiversion;

use crate::field::Field;
use crate::pattern::{Direction, Face, Layout, Pattern};

/// Two opposite boxes of one shape. They share cache lines, so one loop moves both.
#[derive(Clone)]
struct Opposites {
    sources: [usize; 2],
    targets: [usize; 2],
    /// The count and stride of the two outer axes.
    outer: [(usize, usize); 2],
    width: usize,
}

#[derive(Clone)]
pub struct Wraps {
    boxes: Vec<Opposites>,
    direction: Direction,
    len: usize,
}

impl Wraps {
    /// Divides the pattern of an array into what `rank` copies itself, and what needs messages.
    pub fn split(pattern: &Pattern, rank: usize) -> (Self, Pattern) {
        let is_own = |face: &&Face| face.peer == rank && matches!(pattern.layout, Layout::Array(_));
        let [sources, targets] = [pattern.sent(), pattern.received()].map(|faces| {
            faces.iter().filter(is_own).inspect(|face| assert!(face.cells.end() <= pattern.len))
        });
        let block = |face: &Face| face.block.clone().expect("an array's faces are boxes");
        let copies: Vec<_> = sources.map(block).zip(targets.map(block)).collect();
        let opposites = copies.as_chunks().0.iter().map(|[(from, to), (back_from, back_to)]| {
            assert!([to, back_from, back_to].iter().all(|other| other.axes == from.axes));
            let [planes, rows, (width, 1)] = from.axes[..] else {
                panic!("an array's faces have three axes, in C order");
            };
            Opposites {
                sources: [from.start, back_from.start],
                targets: [to.start, back_to.start],
                outer: [planes, rows].map(|(count, stride)| (count, stride as usize)),
                width,
            }
        });
        let Pattern { len, direction, .. } = *pattern;
        let others = |faces: &[Face]| faces.iter().filter(|face| !is_own(face)).cloned().collect();
        (
            Self { boxes: opposites.collect(), direction, len },
            Pattern { owned: others(&pattern.owned), halo: others(&pattern.halo), ..*pattern },
        )
    }

    #[inline]
    pub fn copy(&self, field: &mut Field) {
        if !self.boxes.is_empty() {
            copy_all(self, field.part(0..self.len));
        }
    }
}

#[multiversion(targets = "simd")]
fn copy_all(wraps: &Wraps, array: &mut [f64]) {
    let array = array.as_mut_ptr();
    for boxes in &wraps.boxes {
        // SAFETY: `split` checked the boxes against this length, and ghosts are never owned cells.
        unsafe {
            match wraps.direction {
                Direction::Exchange => by_width(boxes, array, |to, from| to.copy_from_slice(from)),
                Direction::Reduce => by_width(boxes, array, |to, from| {
                    to.iter_mut().zip(from).for_each(|(cell, ghost)| *cell += ghost);
                }),
            }
        }
    }
}

/// Gives narrow rows a loop whose width the compiler knows.
///
/// # Safety
/// The boxes must lie in `array`, and no source may overlap a target.
#[inline(always)]
unsafe fn by_width(boxes: &Opposites, array: *mut f64, each: impl Fn(&mut [f64], &[f64])) {
    let Opposites { sources, targets, outer: [planes, rows], .. } = *boxes;
    macro_rules! each_row {
        ($width:expr) => {
            for plane in 0..planes.0 {
                for row in 0..rows.0 {
                    let offset = plane * planes.1 + row * rows.1;
                    for side in 0..2 {
                        // SAFETY: the caller's promise.
                        unsafe {
                            each(
                                from_raw_parts_mut(array.add(targets[side] + offset), $width),
                                from_raw_parts(array.add(sources[side] + offset), $width),
                            );
                        }
                    }
                }
            }
        };
    }
    match boxes.width {
        1 => each_row!(1),
        2 => each_row!(2),
        3 => each_row!(3),
        width => each_row!(width),
    }
}
