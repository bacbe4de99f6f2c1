//! Parts of a rank's owned cells, for overlapping work with an exchange.

use std::ops::Range;

use ndarray::{ArrayBase, Dimension, RawData, Slice};

use super::layout::BoxLayout;

/// A box of a rank's owned cells.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Region {
    ranges: Vec<Range<usize>>,
    /// The owned cells, in local indices.
    owned: Vec<Range<usize>>,
    local_shape: Vec<usize>,
}

impl Region {
    /// The cells along each axis, as indices of the owned view.
    pub fn in_owned(&self) -> &[Range<usize>] {
        &self.ranges
    }

    /// The cells along each axis, as indices of the local view, which includes the ghosts.
    pub fn in_local(&self) -> Vec<Range<usize>> {
        let shifted = |(cells, owned): (&Range<usize>, &Range<usize>)| {
            owned.start + cells.start..owned.start + cells.end
        };
        self.ranges.iter().zip(&self.owned).map(shifted).collect()
    }

    /// Whether it has no cells.
    pub fn is_empty(&self) -> bool {
        self.ranges.iter().any(Range::is_empty)
    }

    /// Narrows an owned view or a local view to this region.
    ///
    /// # Panics
    ///
    /// If the view has neither shape.
    pub fn of<S: RawData, D: Dimension>(&self, view: ArrayBase<S, D>) -> ArrayBase<S, D> {
        let shift = [0; super::MAX_AXES];
        self.shifted(view, &shift[..self.ranges.len()])
    }

    /// Narrows an owned view or a local view to the neighbours of this region's cells at an offset.
    ///
    /// # Panics
    ///
    /// If the view has neither shape, or does not hold those neighbours.
    pub fn shifted<S: RawData, D: Dimension>(
        &self,
        mut view: ArrayBase<S, D>,
        offset: &[isize],
    ) -> ArrayBase<S, D> {
        let is_local = view.shape() == self.local_shape;
        assert!(
            is_local || view.shape().iter().copied().eq(self.owned.iter().map(Range::len)),
            "a view of shape {:?} is neither this rank's owned cells nor its local array",
            view.shape()
        );
        assert_eq!(offset.len(), self.ranges.len(), "an offset has one number an axis");
        view.slice_each_axis_inplace(|described| {
            let axis = described.axis.0;
            let cells = &self.ranges[axis];
            if self.is_empty() {
                return Slice::from(0..cells.len());
            }
            let start = cells.start + if is_local { self.owned[axis].start } else { 0 };
            let start = start
                .checked_add_signed(offset[axis])
                .filter(|start| start + cells.len() <= described.len);
            let start = start.unwrap_or_else(|| {
                panic!("the offset {offset:?} reaches past the view on axis {axis}")
            });
            Slice::from(start..start + cells.len())
        });
        view
    }
}

impl BoxLayout {
    fn region(&self, ranges: Vec<Range<usize>>) -> Region {
        let owned = (0..ranges.len()).map(|axis| self.owned_in_local(axis)).collect();
        Region { ranges, owned, local_shape: self.local_shape.clone() }
    }

    pub(super) fn whole(&self) -> Region {
        self.region((0..self.axes.len()).map(|axis| 0..self.owned_in_local(axis).len()).collect())
    }

    pub(super) fn interior(&self) -> Region {
        let inner = |axis: usize| {
            let (len, [prev, next]) = (self.owned_in_local(axis).len(), self.axes[axis].depth);
            let start = prev.min(len);
            start..len.saturating_sub(next).max(start)
        };
        self.region((0..self.axes.len()).map(inner).collect())
    }

    pub(super) fn rim(&self) -> Vec<Region> {
        let interior = self.interior().ranges;
        let mut rest = self.whole().ranges;
        let mut rim = Vec::new();
        for (axis, inner) in interior.into_iter().enumerate() {
            for slab in [0..inner.start, inner.end..rest[axis].end] {
                rest[axis] = slab;
                rim.push(self.region(rest.clone()));
            }
            rest[axis] = inner;
        }
        rim.retain(|region| !region.is_empty());
        rim
    }
}
