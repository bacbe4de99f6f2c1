//! The Hilbert curve in up to three dimensions, by Skilling's method.

/// Three coordinates of this many bits fit a distance.
const BITS: u32 = 21;

/// How far along the curve a point of the unit cube lies.
pub(super) fn distance(point: &[f64]) -> u64 {
    let mut cell = [0u32; 3];
    let cell = &mut cell[..point.len()];
    let side = f64::from(1 << BITS);
    cell.iter_mut().zip(point).for_each(|(own, part)| *own = (part * side).min(side - 1.0) as u32);

    // Each level's octant reflects or swaps the axes for all finer levels.
    for level in (1..BITS).rev() {
        let finer = (1 << level) - 1;
        for axis in 0..cell.len() {
            if cell[axis] >> level & 1 == 1 {
                cell[0] ^= finer;
            } else {
                let differing = (cell[0] ^ cell[axis]) & finer;
                cell[0] ^= differing;
                cell[axis] ^= differing;
            }
        }
    }
    // The interleaved bits are now the Gray code of the distance.
    let bits =
        (0..BITS).rev().flat_map(|level| cell.iter().map(move |part| u64::from(part >> level & 1)));
    bits.fold(0, |distance, bit| distance << 1 | (distance & 1 ^ bit))
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    #[test]
    fn the_curve_steps_from_each_cell_to_a_neighbour() {
        for axes in 1..=3 {
            let centre =
                |cell: &Vec<u32>| cell.iter().map(|&at| (f64::from(at) + 0.5) / 8.0).collect_vec();
            let cells = (0..axes)
                .map(|_| 0..8)
                .multi_cartesian_product()
                .sorted_by_key(|cell| distance(&centre(cell)));
            for (from, to) in cells.tuple_windows() {
                assert_eq!(from.iter().zip(&to).map(|(a, b)| a.abs_diff(*b)).sum::<u32>(), 1);
            }
        }
    }
}
