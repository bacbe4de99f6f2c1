//! Between global indices and a rank's own.

use std::ops::Range;

use bytemuck::Pod;
use ndarray::{Dimension, IntoDimension};

use super::{DistributedArray, dimension};

impl<T: Pod, D: Dimension> DistributedArray<T, D> {
    /// The global indices that this rank owns, along each axis.
    pub fn owned_ranges(&self) -> &[Range<usize>] {
        self.decomposition().owned_ranges()
    }

    /// Where a global cell is in [`local`](Self::local), if this rank owns it.
    pub fn local_index(&self, global: impl IntoDimension<Dim = D>) -> Option<D::Pattern> {
        self.convert(global, |at, global, local| {
            global.contains(&at).then(|| at - global.start + local.start)
        })
    }

    /// The global index of a cell of [`local`](Self::local), unless it is a ghost.
    pub fn global_index(&self, local: impl IntoDimension<Dim = D>) -> Option<D::Pattern> {
        self.convert(local, |at, global, local| {
            local.contains(&at).then(|| at - local.start + global.start)
        })
    }

    /// Maps each axis's index, given the owned cells there in global and in local indices.
    fn convert(
        &self,
        index: impl IntoDimension<Dim = D>,
        along: impl Fn(usize, &Range<usize>, Range<usize>) -> Option<usize>,
    ) -> Option<D::Pattern> {
        let mut index =
            Some(index.into_dimension()).filter(|index| index.ndim() == self.shape().len())?;
        for (axis, at) in index.slice_mut().iter_mut().enumerate() {
            *at = along(*at, &self.owned_ranges()[axis], self.halo.layout().owned_in_local(axis))?;
        }
        Some(index.into_pattern())
    }

    pub(super) fn global_dimension(&self) -> D {
        dimension(self.shape().iter().copied())
    }
}
