//! What a box halo looks like: its widths, its shape, and what lies past the array's ends.

use super::decomposition::MAX_CELLS;
use crate::error::ensure;
use crate::{HaloBounds, Result};

/// A halo may be this many times as deep as an axis that it wraps round or mirrors.
const MAX_WRAPS: usize = 1024;

/// One end of an axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Side {
    /// Towards index zero.
    Prev,
    /// Towards the last index.
    Next,
}

/// What ghosts past an end of the array hold, shown for the cells `a b c`. `k` is the side's value
/// in [`Walls`](crate::Walls), zero unless set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Boundary {
    /// `b c | a b c`. Both sides of an axis are periodic, or neither.
    Periodic,
    /// They are never written.
    Open,
    /// `k k | a b c`
    Constant,
    /// `k+a k+a | a b c`
    Edge,
    /// `k+c k+b | a b c`: a mirror through the first cell.
    Reflect,
    /// `k+b k+a | a b c`: a mirror on the first cell's face.
    Symmetric,
    /// `k-c k-b | a b c`, for signed types.
    AntiReflect,
    /// `k-b k-a | a b c`, for signed types.
    AntiSymmetric,
}

impl Boundary {
    pub(crate) fn negates(self) -> bool {
        matches!(self, Self::AntiReflect | Self::AntiSymmetric)
    }

    pub(super) fn takes_value(self) -> bool {
        !matches!(self, Self::Periodic | Self::Open)
    }

    /// For a mirror, how many cells at the wall it leaves out of the image.
    pub(super) fn mirror_gap(self) -> Option<usize> {
        match self {
            Self::Reflect | Self::AntiReflect => Some(1),
            Self::Symmetric | Self::AntiSymmetric => Some(0),
            Self::Periodic | Self::Open | Self::Constant | Self::Edge => None,
        }
    }
}

/// The halo of an array. It starts from one [`HaloBounds`] for all axes, or one for each; wherever
/// bounds are asked for, those will do too.
///
/// ```
/// use ndhalo::{Boundary, BoxBounds, HaloBounds, Side};
///
/// let channel = BoxBounds::new([HaloBounds::periodic(2), HaloBounds::open(1)])
///     .boundary(1, Boundary::AntiSymmetric)
///     .boundary_at(1, Side::Next, Boundary::Constant)
///     .star();
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct BoxBounds {
    widths: Widths,
    /// Applied in order. An axis of `None` is every axis.
    changes: Vec<(Option<usize>, Change)>,
    pub(crate) star: bool,
    pub(super) fortran_order: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Widths {
    Same(HaloBounds),
    Each(Vec<HaloBounds>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Change {
    Boundary(Side, Boundary),
    Depth([usize; 2]),
}

/// One axis's halo. Arrays are indexed by [`Side`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct AxisBounds {
    /// The ghosts that the array has room for.
    pub width: [usize; 2],
    /// Those of them, nearest the owned cells, that calls touch.
    pub depth: [usize; 2],
    pub boundary: [Boundary; 2],
}

impl BoxBounds {
    /// A halo with faces, edges and corners.
    pub fn new(bounds: impl Into<Self>) -> Self {
        bounds.into()
    }

    fn from_widths(widths: Widths) -> Self {
        Self { widths, changes: Vec::new(), star: false, fortran_order: false }
    }

    fn change(mut self, axis: Option<usize>, change: Change) -> Self {
        self.changes.push((axis, change));
        self
    }

    fn on_both_sides(self, axis: Option<usize>, boundary: Boundary) -> Self {
        self.change(axis, Change::Boundary(Side::Prev, boundary))
            .change(axis, Change::Boundary(Side::Next, boundary))
    }

    /// Sets both sides of every axis.
    #[must_use]
    pub fn boundaries(self, boundary: Boundary) -> Self {
        self.on_both_sides(None, boundary)
    }

    /// Sets both sides of one axis.
    #[must_use]
    pub fn boundary(self, axis: usize, boundary: Boundary) -> Self {
        self.on_both_sides(Some(axis), boundary)
    }

    /// Sets one side of one axis.
    #[must_use]
    pub fn boundary_at(self, axis: usize, side: Side, boundary: Boundary) -> Self {
        self.change(Some(axis), Change::Boundary(side, boundary))
    }

    /// Touches only the nearest `prev` and `next` ghosts of an axis, though the array has room for
    /// more. Zero leaves a side out, with its edges and corners.
    #[must_use]
    pub fn depth(self, axis: usize, prev: usize, next: usize) -> Self {
        self.change(Some(axis), Change::Depth([prev, next]))
    }

    /// Touches only the faces, not the edges and corners.
    #[must_use]
    pub fn star(self) -> Self {
        Self { star: true, ..self }
    }

    /// Tunes a [`BoxHalo`](crate::BoxHalo) for arrays whose first axis is the fastest. Arrays of
    /// any order work either way.
    #[must_use]
    pub fn fortran_order(self) -> Self {
        Self { fortran_order: true, ..self }
    }

    pub(crate) fn is_fortran_order(&self) -> bool {
        self.fortran_order
    }

    /// Each axis's bounds, checked against the global shape.
    pub(crate) fn resolve(&self, shape: &[usize]) -> Result<Vec<AxisBounds>> {
        let count = shape.len();
        let widths = match &self.widths {
            Widths::Same(bounds) => vec![*bounds; count],
            Widths::Each(bounds) => bounds.clone(),
        };
        ensure!(
            widths.len() == count,
            InvalidArgument,
            "`bounds` has {} axes, but the shape has {count}; give one `HaloBounds` an axis",
            widths.len()
        );
        let start = |HaloBounds { prev, next, periodic }| AxisBounds {
            width: [prev, next],
            depth: [prev, next],
            boundary: [if periodic { Boundary::Periodic } else { Boundary::Open }; 2],
        };
        let mut axes: Vec<_> = widths.into_iter().map(start).collect();
        for &(axis, change) in &self.changes {
            ensure!(
                axis.is_none_or(|axis| axis < count),
                InvalidArgument,
                "`bounds` names axis {}, but the shape has {count}; count axes from zero",
                axis.unwrap_or(0)
            );
            for bounds in &mut axes[axis.map_or(0..count, |axis| axis..axis + 1)] {
                match change {
                    Change::Boundary(side, boundary) => bounds.boundary[side as usize] = boundary,
                    Change::Depth(depth) => bounds.depth = depth,
                }
            }
        }
        axes.iter()
            .zip(shape)
            .enumerate()
            .try_for_each(|(axis, (bounds, &len))| bounds.check(axis, len))?;
        Ok(axes)
    }
}

impl AxisBounds {
    fn check(&self, axis: usize, len: usize) -> Result<()> {
        let Self { width, depth, boundary } = *self;
        ensure!(
            (boundary[0] == Boundary::Periodic) == (boundary[1] == Boundary::Periodic),
            InvalidArgument,
            "in `bounds`, axis {axis} is periodic on one side only ({boundary:?}); make both sides periodic, or neither"
        );
        for (side, other) in [(0, 1), (1, 0)] {
            let (width, depth, kind) = (width[side], depth[side], boundary[side]);
            ensure!(
                width <= MAX_CELLS,
                InvalidArgument,
                "in `bounds`, axis {axis} has a width of {width}, which overflows; use a narrower halo"
            );
            ensure!(
                depth <= width,
                InvalidArgument,
                "in `bounds`, axis {axis} has a depth of {depth} but a width of {width}; keep the depth within the width"
            );
            if depth == 0 || len == 0 {
                continue;
            }
            if let Some(gap) = kind.mirror_gap() {
                // Past its cells, a mirror shows the ghosts of the other side.
                let shows_other_side = len > gap
                    && boundary[other] != Boundary::Open
                    && boundary[other].mirror_gap().is_none_or(|gap| len > gap);
                ensure!(
                    depth <= len - gap || shows_other_side,
                    InvalidArgument,
                    "in `bounds`, axis {axis} is {kind:?} to a depth of {depth}, but has only {} cells to mirror; use a narrower halo or another boundary",
                    len - gap
                );
            }
            ensure!(
                depth / MAX_WRAPS <= len
                    || (kind != Boundary::Periodic && kind.mirror_gap().is_none()),
                InvalidArgument,
                "in `bounds`, axis {axis} has a depth of {depth}, over {MAX_WRAPS} times its {len} cells; use a narrower halo"
            );
        }
        Ok(())
    }
}

impl From<HaloBounds> for BoxBounds {
    fn from(bounds: HaloBounds) -> Self {
        Self::from_widths(Widths::Same(bounds))
    }
}

impl From<&[HaloBounds]> for BoxBounds {
    fn from(bounds: &[HaloBounds]) -> Self {
        Self::from_widths(Widths::Each(bounds.to_vec()))
    }
}

impl<const N: usize> From<[HaloBounds; N]> for BoxBounds {
    fn from(bounds: [HaloBounds; N]) -> Self {
        bounds[..].into()
    }
}

impl From<Vec<HaloBounds>> for BoxBounds {
    fn from(bounds: Vec<HaloBounds>) -> Self {
        bounds[..].into()
    }
}

impl From<&BoxBounds> for BoxBounds {
    fn from(bounds: &BoxBounds) -> Self {
        bounds.clone()
    }
}
