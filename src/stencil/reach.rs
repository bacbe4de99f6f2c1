//! How far a stage reads around a cell.

use crate::Result;
use crate::error::ensure;

/// The neighbours of a cell that a stage may read in one field.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reach {
    widths: Widths,
    pub(super) corners: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Widths {
    Same(usize),
    Each(Vec<[usize; 2]>),
}

impl Reach {
    /// The cell itself, and no neighbour.
    pub const CENTRE: Self = Self::star(0);

    /// Up to `radius` cells along any one axis.
    pub const fn star(radius: usize) -> Self {
        Self { widths: Widths::Same(radius), corners: false }
    }

    /// Up to `radius` cells along all axes at once.
    pub const fn cube(radius: usize) -> Self {
        Self { widths: Widths::Same(radius), corners: true }
    }

    /// The smallest star or box that holds the cell and these offsets.
    pub fn of<const D: usize>(offsets: impl IntoIterator<Item = [isize; D]>) -> Self {
        Self::spanning(D, offsets)
    }

    pub(super) fn spanning(axes: usize, offsets: impl IntoIterator<Item: AsRef<[isize]>>) -> Self {
        let (mut widths, mut corners) = (vec![[0; 2]; axes], false);
        for offset in offsets {
            corners |= offset.as_ref().iter().filter(|&&step| step != 0).count() > 1;
            for (width, &step) in widths.iter_mut().zip(offset.as_ref()) {
                let side = usize::from(step > 0);
                width[side] = width[side].max(step.unsigned_abs());
            }
        }
        Self { widths: Widths::Each(widths), corners }
    }

    /// Whether it holds offsets along several axes at once, given its `widths`.
    pub(super) fn has_corners(&self, widths: &[[usize; 2]]) -> bool {
        self.corners && widths.iter().filter(|&&width| width != [0; 2]).count() > 1
    }

    /// The cells towards each end of each axis.
    pub(super) fn widths(&self, axes: usize) -> Result<Vec<[usize; 2]>> {
        match &self.widths {
            Widths::Same(radius) => Ok(vec![[*radius; 2]; axes]),
            Widths::Each(widths) => {
                ensure!(
                    widths.len() == axes,
                    InvalidArgument,
                    "the offsets have {} axes, but the arrays have {axes}; give one number an axis",
                    widths.len()
                );
                Ok(widths.clone())
            }
        }
    }
}
