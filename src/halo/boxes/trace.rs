//! Follows ghosts through the boundaries to the cells that they show. Pure arithmetic, with no
//! communicator.

use std::ops::Range;

use itertools::Itertools;

use super::bounds::{AxisBounds, Boundary, Side};
use crate::Result;
use crate::error::ensure;

/// A rank's halo may consist of this many boxes. A box halo of twelve axes has half as many.
const MAX_BOXES: usize = 1 << 20;

/// Consecutive local cells of one axis, which show evenly spaced global cells.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Image {
    pub local: Range<usize>,
    /// The global cell that the first shows; behind a constant, the cell at that wall.
    pub cell: usize,
    /// From one shown cell to the next: 1, -1 or 0.
    pub step: isize,
    /// The walls that a value passes on its way from the cell, in order.
    pub walls: Vec<(Side, Boundary)>,
}

impl Image {
    pub(super) fn plain(local: usize, cells: &Range<usize>) -> Self {
        Self { local: local..local + cells.len(), cell: cells.start, step: 1, walls: Vec::new() }
    }

    pub(super) fn is_constant(&self) -> bool {
        matches!(self.walls[..], [(_, Boundary::Constant), ..])
    }

    /// The global cell that the `offset`th local one shows.
    #[inline]
    pub(super) fn cell_at(&self, offset: usize) -> usize {
        self.cell.wrapping_add_signed(offset as isize * self.step)
    }

    pub(super) fn cells(&self) -> Range<usize> {
        let last = self.cell_at(self.local.len() - 1);
        self.cell.min(last)..self.cell.max(last) + 1
    }

    /// The part that shows cells of `block`, which holds some of them.
    pub(super) fn within(&self, block: &Range<usize>) -> Self {
        let (start, end) = (self.cells().start.max(block.start), self.cells().end.min(block.end));
        let (skipped, len) = match self.step {
            1 => (start - self.cell, end - start),
            -1 => (self.cell + 1 - end, end - start),
            _ => (0, self.local.len()),
        };
        let first = self.local.start + skipped;
        Self { local: first..first + len, cell: self.cell_at(skipped), ..self.clone() }
    }
}

/// The images that make up the global `coordinates`, of which the first is at `local`. Those past
/// an open side are left out.
pub(crate) fn trace(
    coordinates: Range<isize>,
    local: usize,
    len: usize,
    boundary: [Boundary; 2],
) -> Vec<Image> {
    let (last, mut images) = (len as isize - 1, Vec::new());
    let mut at = coordinates.start;
    while at < coordinates.end {
        let (mut cell, mut step, mut count, mut walls) = (at, 1, coordinates.end - at, Vec::new());
        let shown = loop {
            // The image ends where its cells would cross a wall.
            count = count.min(match step {
                1 if cell < 0 => -cell,
                1 if cell <= last => last + 1 - cell,
                -1 if cell > last => cell - last,
                -1 if cell >= 0 => cell + 1,
                _ => count,
            });
            let (side, wall, outward) = match cell {
                ..0 => (Side::Prev, 0, -1),
                _ if cell > last => (Side::Next, last, 1),
                _ => break true,
            };
            let kind = boundary[side as usize];
            (cell, step) = match (kind, kind.mirror_gap()) {
                (Boundary::Open, _) => break false,
                (Boundary::Periodic, _) => (cell.rem_euclid(last + 1), step),
                (_, Some(gap)) => (2 * wall - cell + outward * (1 - gap as isize), -step),
                (_, None) => (wall, 0),
            };
            walls.extend(kind.takes_value().then_some((side, kind)));
        };
        if shown {
            walls.reverse();
            let start = local + (at - coordinates.start) as usize;
            images.push(Image {
                local: start..start + count as usize,
                cell: cell as usize,
                step,
                walls,
            });
        }
        at += count;
    }
    images
}

/// The ghosts around the `owned` cells, as boxes with one image an axis. A rank that owns nothing
/// has none.
pub(super) fn ghost_boxes(
    shape: &[usize],
    owned: &[Range<usize>],
    axes: &[AxisBounds],
    star: bool,
) -> Result<Vec<Vec<Image>>> {
    if owned.iter().any(Range::is_empty) {
        return Ok(Vec::new());
    }
    // For each axis, the owned cells and then the ghosts.
    let images = |((&len, cells), bounds): ((&usize, &Range<usize>), &AxisBounds)| {
        let (start, end) = (cells.start as isize, cells.end as isize);
        let ([room, _], [prev, next]) = (bounds.width, bounds.depth);
        let mut images = vec![Image::plain(room, cells)];
        images.extend(trace(start - prev as isize..start, room - prev, len, bounds.boundary));
        images.extend(trace(end..end + next as isize, room + cells.len(), len, bounds.boundary));
        images
    };
    let images = shape.iter().zip(owned).zip(axes).map(images).collect_vec();
    if star {
        let face = |axis: usize, ghosts: &Image| {
            images
                .iter()
                .enumerate()
                .map(|(other, images)| if other == axis { ghosts } else { &images[0] }.clone())
                .collect()
        };
        let ghosts = images
            .iter()
            .enumerate()
            .flat_map(|(axis, images)| images[1..].iter().map(move |ghosts| (axis, ghosts)));
        return Ok(ghosts.map(|(axis, ghosts)| face(axis, ghosts)).collect());
    }
    let boxes = images.iter().fold(1, |boxes: usize, images| boxes.saturating_mul(images.len()));
    ensure!(
        boxes <= MAX_BOXES,
        InvalidArgument,
        "`bounds` gives a halo of over {MAX_BOXES} separate boxes; use a star, or a narrower halo"
    );
    Ok(images.into_iter().multi_cartesian_product().skip(1).collect())
}

#[cfg(test)]
mod tests {
    use super::Boundary::*;
    use super::*;

    fn shown(len: usize, width: isize, boundary: Boundary) -> Vec<usize> {
        let images = trace(-width..len as isize + width, 0, len, [boundary; 2]);
        images
            .iter()
            .flat_map(|image| (0..image.local.len()).map(|offset| image.cell_at(offset)))
            .collect()
    }

    /// The expected values are those of `numpy.pad(numpy.arange(3), 5, mode)`.
    #[test]
    fn halos_wider_than_the_axis_agree_with_numpy() {
        assert_eq!(shown(3, 5, Periodic), [1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1]);
        assert_eq!(shown(3, 5, Edge), [0, 0, 0, 0, 0, 0, 1, 2, 2, 2, 2, 2, 2]);
        assert_eq!(shown(3, 5, Reflect), [1, 0, 1, 2, 1, 0, 1, 2, 1, 0, 1, 2, 1]);
        assert_eq!(shown(3, 5, Symmetric), [1, 2, 2, 1, 0, 0, 1, 2, 2, 1, 0, 0, 1]);
        assert_eq!(shown(3, 5, Open), [0, 1, 2]);
    }
}
