//! Chooses new owners. Each function gives a rank for each entry, to pass to a `migrate` or to
//! [`Migration::new`](crate::Migration::new).

mod hilbert;
#[cfg(feature = "metis")]
mod metis;

use itertools::Itertools;

#[cfg(feature = "metis")]
pub use self::metis::metis;
use super::directory::Place;
use crate::cuts::cuts;
use crate::error::ensure;
use crate::{Communicator, Result, ops};

/// Cuts a Hilbert curve through all ranks' `points` into equal parts: by number, or by `weights`.
/// No rank sees another's points. In two dimensions, leave one coordinate constant. **Collective.**
///
/// ```
/// let parts = ndhalo::run(2, |comm| {
///     let points = if comm.rank() == 0 { vec![[9.0, 0.0, 0.0], [1.0, 0.0, 0.0]] } else { vec![] };
///     ndhalo::partition::curve(comm, &points, None)
/// })?;
/// assert_eq!(parts[0], [1, 0]);
/// # Ok::<(), ndhalo::Error>(())
/// ```
pub fn curve(
    comm: &Communicator,
    points: &[[f64; 3]],
    weights: Option<&[u32]>,
) -> Result<Vec<usize>> {
    let weights = agreed_weights(comm, weights, points.len())?;
    let check = || {
        let wrong = points.iter().position(|point| !point.iter().all(|part| part.is_finite()));
        ensure!(
            wrong.is_none(),
            InvalidArgument,
            "point {} of `points` is not finite; give real coordinates",
            wrong.unwrap_or(0)
        );
        Ok(())
    };
    comm.agree(check())?;

    // Halved, so that no extent overflows; the upper corner is negated, so that one minimum serves.
    let mut corners = [f64::INFINITY; 6];
    for (corner, least) in corners.iter_mut().enumerate() {
        let scale = if corner < 3 { 0.5 } else { -0.5 };
        *least = points.iter().map(|point| scale * point[corner % 3]).fold(*least, f64::min);
    }
    comm.all_reduce_in_place(&mut corners, ops::Min)?;
    let extents = [0, 1, 2].map(|axis| -corners[axis + 3] - corners[axis]);
    let axes = (0..3).filter(|&axis| extents[axis] > 0.0).collect_vec();
    let longest = extents.into_iter().fold(0.0, f64::max);

    let keyed = points.iter().enumerate().map(|(index, point)| {
        let mut fractions = [0.0; 3];
        axes.iter()
            .zip(&mut fractions)
            .for_each(|(&axis, part)| *part = (0.5 * point[axis] - corners[axis]) / longest);
        // Points that coincide are told apart by their places, so that they can be divided too.
        let place: u64 = bytemuck::cast(Place::new(comm.rank(), index));
        let key = u128::from(hilbert::distance(&fractions[..axes.len()])) << 64 | u128::from(place);
        (key, weights[index])
    });
    split_evenly(comm, &keyed.collect_vec())
}

/// A weight for each entry. If nothing weighs anything, all count alike. Collective.
fn agreed_weights(comm: &Communicator, given: Option<&[u32]>, entries: usize) -> Result<Vec<u64>> {
    let weights =
        given.map_or(vec![1; entries], |given| given.iter().copied().map_into().collect());
    let check = || {
        ensure!(
            weights.len() == entries,
            InvalidArgument,
            "`weights` has {} weights for {entries} entries; give one for each",
            weights.len()
        );
        Ok(())
    };
    comm.agree(check())?;
    let heaviest = comm.all_reduce(weights.iter().copied().max().unwrap_or(0), ops::Max)?;
    Ok(if heaviest == 0 { vec![1; entries] } else { weights })
}

/// A rank for each of the distinct keys, such that ranks get ascending ranges of equal weight.
/// Collective.
pub(super) fn split_evenly(comm: &Communicator, weighted: &[(u128, u64)]) -> Result<Vec<usize>> {
    let sorted = weighted.iter().copied().sorted_unstable().collect_vec();
    let mut weight_before = vec![0];
    sorted.iter().for_each(|&(_, weight)| {
        weight_before.push(weight_before[weight_before.len() - 1] + weight)
    });
    let total = comm.all_reduce(weight_before[sorted.len()], ops::Plus)?;
    let ranks = comm.size() as u128;
    let targets =
        (1..ranks).map(|rank| (u128::from(total) * rank).div_ceil(ranks) as u64).collect_vec();
    let keys = sorted.into_iter().map(|(key, _)| key).collect_vec();
    let bounds = cuts(comm, (&keys, comm.rank()), &targets, |at| weight_before[at], u128::cmp)?;
    let firsts = bounds[1..].iter().map_while(|&at| keys.get(at).copied()).collect_vec();
    Ok(weighted.iter().map(|&(key, _)| firsts.partition_point(|&first| first <= key)).collect())
}
