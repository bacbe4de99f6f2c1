//! Lists of positions in an array, and the solver's loops over them: rewrite and read.

use std::ops::Range;

use multiversion::multiversion;

/// Below this mean length, a loop for each run costs more than an index for each cell.
const SHORTEST_MEAN_RUN: usize = 8;

/// Enough independent sums to hide the latency of addition.
const RUN_SUMS: usize = 16;
const SCATTERED_SUMS: usize = 4;

/// Consecutive positions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    pub start: u32,
    pub len: u32,
}

impl Run {
    #[inline(always)]
    pub fn range(self) -> Range<usize> {
        self.start as usize..self.start as usize + self.len as usize
    }
}

/// Positions in an array, in the order in which they travel.
#[derive(Clone, Debug)]
pub struct Cells {
    positions: Vec<u32>,
    runs: Vec<Run>,
    /// One past the greatest position: checking it once stands for every bounds check.
    end: usize,
}

impl Cells {
    pub fn new(positions: Vec<u32>) -> Self {
        let runs = positions
            .chunk_by(|a, b| a + 1 == *b)
            .map(|run| Run { start: run[0], len: run.len() as u32 })
            .collect();
        let end = positions.iter().max().map_or(0, |&last| last as usize + 1);
        Self { positions, runs, end }
    }

    pub fn len(&self) -> usize {
        self.positions.len()
    }

    /// One past the greatest position.
    #[cfg(feature = "mpi")]
    pub fn end(&self) -> usize {
        self.end
    }

    pub fn positions(&self) -> &[u32] {
        &self.positions
    }

    pub fn indices(&self) -> Vec<usize> {
        self.positions.iter().map(|&at| at as usize).collect()
    }

    pub fn runs(&self) -> &[Run] {
        &self.runs
    }

    #[inline(always)]
    pub fn is_scattered(&self) -> bool {
        self.positions.len() < SHORTEST_MEAN_RUN * self.runs.len()
    }

    /// Panics unless every position lies in `array`.
    #[inline(always)]
    pub fn assert_within(&self, array: &[f64]) {
        assert!(self.end <= array.len(), "positions lie outside the array");
    }
}

/// Sets every listed cell to `value`. Out of line, so that all routes run the very same code.
#[inline(never)]
#[multiversion(targets = "simd")]
pub fn rewrite(lists: &[&Cells], array: &mut [f64], value: f64) {
    for cells in lists {
        cells.assert_within(array);
        if cells.is_scattered() {
            for &at in cells.positions() {
                // SAFETY: `assert_within` checked every position.
                unsafe { *array.get_unchecked_mut(at as usize) = value };
            }
        } else {
            for run in cells.runs() {
                array[run.range()].fill(value);
            }
        }
    }
}

/// Adds up the listed cells, in no set order. Out of line, like [`rewrite`].
#[inline(never)]
#[multiversion(targets = "simd")]
pub fn sum(lists: &[&Cells], array: &[f64]) -> f64 {
    let mut total = 0.0;
    for cells in lists {
        cells.assert_within(array);
        if cells.is_scattered() {
            // SAFETY: `assert_within` checked every position.
            let cell = |at: u32| unsafe { *array.get_unchecked(at as usize) };
            total += sum_in_lanes::<_, SCATTERED_SUMS>(cells.positions(), cell);
        } else {
            for run in cells.runs() {
                total += sum_in_lanes::<_, RUN_SUMS>(&array[run.range()], |cell| cell);
            }
        }
    }
    total
}

#[inline(always)]
fn sum_in_lanes<T: Copy, const LANES: usize>(items: &[T], value: impl Fn(T) -> f64) -> f64 {
    let (chunks, rest) = items.as_chunks::<LANES>();
    let mut total = 0.0;
    if !chunks.is_empty() {
        let mut lanes = [0.0; LANES];
        for chunk in chunks {
            for lane in 0..LANES {
                lanes[lane] += value(chunk[lane]);
            }
        }
        for lane in lanes {
            total += lane;
        }
    }
    for &item in rest {
        total += value(item);
    }
    total
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loops_visit_exactly_the_listed_cells() {
        let mut random = fastrand::Rng::with_seed(1);
        for percent in [0, 5, 50, 97, 100] {
            let cells = Cells::new((0..999).filter(|_| random.u32(0..100) < percent).collect());
            let mut array: Vec<f64> = (0..1000).map(f64::from).collect();
            let mut expected = array.clone();
            let total: u32 = cells.positions().iter().sum();
            assert_eq!(sum(&[&cells, &cells], &array), f64::from(2 * total));

            rewrite(&[&cells], &mut array, -1.0);
            cells.indices().into_iter().for_each(|at| expected[at] = -1.0);
            assert_eq!(array, expected);
        }
    }

    #[test]
    #[should_panic(expected = "outside the array")]
    fn a_short_array_is_refused() {
        sum(&[&Cells::new(vec![0, 2, 4])], &[0.0; 4]);
    }
}
