//! Where to cut the ranks' sorted blocks so that the parts have given sizes: for sorts and partitions.
//!
//! Cells are ordered by value and then by block and position, so no two are equal and duplicates need
//! no care. Each cut is a quickselect over all ranks, and all cuts share their all-reduces. A round
//! takes as pivot the median of one rank's remaining cells, drawing the rank in proportion to their
//! number. So the rounds are logarithmic in the vector's length, whatever its order.

use std::cmp::Ordering;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use itertools::{Itertools, izip};

use crate::{Communicator, Result, ops, signature};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
struct Pivot<T> {
    value: T,
    block: usize,
    position: usize,
    /// The highest bid wins; zero stands for no pivot.
    bid: f64,
}

/// Cuts this rank's `sorted` block once for each of the ascending `targets`, where the cells before
/// the cut first weigh that much over all ranks. Returns the bounds of the parts. `block` differs on
/// each rank that has cells, and `weight_before` takes a position in it. Collective.
pub(crate) fn cuts<T: Pod>(
    comm: &Communicator,
    (sorted, block): (&[T], usize),
    targets: &[u64],
    weight_before: impl Fn(usize) -> u64,
    compare: impl Fn(&T, &T) -> Ordering,
) -> Result<Vec<usize>> {
    // The cells that may still fall on either side of each cut.
    let mut windows = vec![0..sorted.len(); targets.len()];
    for round in 0usize.. {
        let propose = |(cut, window): (usize, &Range<usize>)| {
            if window.is_empty() {
                return Pivot::zeroed();
            }
            let median = window.start.midpoint(window.end);
            let bid = bid(window.len(), [comm.rank(), round, cut]);
            Pivot { value: sorted[median], block, position: median, bid }
        };
        let mut pivots = windows.iter().enumerate().map(propose).collect_vec();
        let higher = |a: Pivot<T>, b: Pivot<T>| if { b.bid } > { a.bid } { b } else { a };
        comm.all_reduce_in_place(&mut pivots, higher)?;
        if pivots.iter().all(|pivot| { pivot.bid } == 0.0) {
            break;
        }

        // How many cells here come before the pivot, and how many do not come after it.
        let locate = |(pivot, window): (&Pivot<T>, &Range<usize>)| {
            let Pivot { value, block: theirs, position, .. } = *pivot;
            if theirs == block && window.contains(&position) {
                return [position, position + 1];
            }
            let precedes = |cell: &T| compare(cell, &value).then(block.cmp(&theirs)).is_lt();
            [window.start + sorted[window.clone()].partition_point(precedes); 2]
        };
        let counts = pivots.iter().zip(&windows).map(locate).collect_vec();
        let mut totals = counts.iter().map(|&[before, _]| weight_before(before)).collect_vec();
        comm.all_reduce_in_place(&mut totals, ops::Plus)?;
        for (window, [before, through], total, target) in
            izip!(&mut windows, counts, totals, targets)
        {
            if total < *target { window.start = through } else { window.end = before }
        }
    }
    let inner = windows.into_iter().map(|window| window.start);
    Ok([0].into_iter().chain(inner).chain([sorted.len()]).collect())
}

/// A positive number whose chance to be the highest is in proportion to `weight`.
fn bid(weight: usize, seed: [usize; 3]) -> f64 {
    let random = signature::mix(signature::digest(&seed), 0) as u32;
    let uniform = (f64::from(random) + 0.5) / (f64::from(u32::MAX) + 1.0);
    weight as f64 / -uniform.ln()
}
