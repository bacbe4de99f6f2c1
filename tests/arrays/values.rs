//! Cell values that any rank can work out from a global index.

use std::ops::Range;

use ndhalo::bytemuck::Pod;
use ndhalo::ndarray::{ArrayD, ArrayViewD, Dimension, IxDyn, Slice, indices};
use ndhalo::{Communicator, Decomposition, DistributedArray, HaloBounds, Result};

/// What ghosts hold before a call. No other value comes near it.
pub const UNTOUCHED: i64 = -7_777_777;

/// From 1 to 9973, so that sums stay exact in an `f32`.
pub fn noise(seed: u64, index: &[usize]) -> i64 {
    let mix = |state: u64, &at: &usize| fastrand::Rng::with_seed(state ^ at as u64).u64(..);
    1 + (index.iter().fold(mix(seed, &0), mix) % 9973) as i64
}

pub fn noise_array(seed: u64, shape: &[usize]) -> ArrayD<i64> {
    ArrayD::from_shape_fn(shape, |index| noise(seed, index.slice()))
}

pub fn part<'a, T>(whole: &'a ArrayD<T>, cells: &[Range<usize>]) -> ArrayViewD<'a, T> {
    whole.slice_each_axis(|axis| Slice::from(cells[axis.axis.0].clone()))
}

/// An array that owns its part of `whole`, between unequal ghosts of zero.
pub fn spread<T: Pod>(
    whole: &ArrayD<T>,
    decomposition: &Decomposition,
) -> Result<DistributedArray<T, IxDyn>> {
    let bounds = HaloBounds { prev: 1, next: 0, periodic: false };
    let mut array = DistributedArray::over(decomposition, bounds)?;
    array.owned_mut().assign(&part(whole, decomposition.owned_ranges()));
    Ok(array)
}

/// Every rank's box.
pub fn all_boxes(comm: &Communicator, own: &[Range<usize>]) -> Result<Vec<Vec<Range<usize>>>> {
    let ends: Vec<_> = own.iter().map(|cells| [cells.start, cells.end]).collect();
    let ranges = |ends: &[[usize; 2]]| ends.iter().map(|&[start, end]| start..end).collect();
    Ok(comm.all_gather(&ends)?.chunks(own.len()).map(ranges).collect())
}

/// The rank that says it owns each cell, or `None` in a hole.
pub fn owners(decomposition: &Decomposition) -> Result<ArrayD<Option<usize>>> {
    let boxes = all_boxes(decomposition.comm(), decomposition.owned_ranges())?;
    let mut owners = ArrayD::from_elem(decomposition.shape(), None);
    for (rank, cells) in boxes.iter().enumerate() {
        for cell in cells_in(cells) {
            assert_eq!(owners[&cell[..]].replace(rank), None, "{cell:?} has two owners");
        }
    }
    Ok(owners)
}

/// `whole`, with `filler` in the holes.
pub fn with_holes<T: Copy>(
    whole: &ArrayD<T>,
    decomposition: &Decomposition,
    filler: T,
) -> Result<ArrayD<T>> {
    let mut whole = whole.clone();
    let fill = |cell: &mut T, owner: &Option<usize>| *cell = owner.map_or(filler, |_| *cell);
    whole.zip_mut_with(&owners(decomposition)?, fill);
    Ok(whole)
}

pub fn cells_in(cells: &[Range<usize>]) -> impl Iterator<Item = Vec<usize>> {
    let shape: Vec<usize> = cells.iter().map(Range::len).collect();
    let shifted =
        move |at: IxDyn| at.slice().iter().zip(cells).map(|(at, c)| c.start + at).collect();
    indices(shape).into_iter().map(shifted)
}
