//! The one traversal: the owned cells of arrays with the same box, row by row in C order.

use std::ops::Range;

use bytemuck::Pod;
use ndarray::{Dimension, Ix1, IxDyn};

use crate::error::ensure;
use crate::halo::vectorized;
use crate::{BoxHalo, DistributedArray, Result};

vectorized! {
    /// Runs `work` with the processor's vector instructions. Only what is inlined gets them, so
    /// closures on the way to a hot loop are `#[inline(always)]`.
    pub(super) fn with_vectors<R, F: FnOnce() -> R>(work: F) -> R {
        work()
    }
}

/// The owned cells of `N` arrays, whose halos may differ. Cells are numbered from zero in C order.
pub(super) struct Rows<D, const N: usize> {
    lens: D,
    strides: [D; N],
    /// Where cell zero is in each array's storage.
    origins: [usize; N],
    /// The axes that count rows. The others lie within a row.
    outer_axes: usize,
    width: usize,
    pub cells: usize,
}

/// Cells that are consecutive in every array; at least one.
pub(super) struct Row<'a, D, const N: usize> {
    starts: [usize; N],
    len: usize,
    /// The index in the box along the axes that count rows, and zero along the others.
    pub index: &'a D,
    /// The cells of the whole row that come before these.
    pub skipped: usize,
}

impl<D, const N: usize> Row<'_, D, N> {
    /// Where the cells are in the storage of one of the arrays.
    #[inline(always)]
    pub fn within(&self, array: usize) -> Range<usize> {
        self.starts[array]..self.starts[array] + self.len
    }
}

impl<D: Dimension, const N: usize> Rows<D, N> {
    /// Rows that run on across axes for as long as no ghost lies between.
    #[inline(always)]
    pub fn longest(halos: [&BoxHalo; N]) -> Self {
        let mut rows = Self::along_last_axis(halos);
        while let Some(axis) = rows.outer_axes.checked_sub(1)
            && rows.strides.iter().all(|strides| strides[axis] == rows.width)
        {
            rows.width *= rows.lens[axis];
            rows.outer_axes = axis;
        }
        rows
    }

    /// Rows in which only the last index changes.
    #[inline(always)]
    pub fn along_last_axis(halos: [&BoxHalo; N]) -> Self {
        let axes = D::NDIM.unwrap_or_else(|| halos[0].local_shape().len());
        let mut lens = D::zeros(axes);
        let (mut strides, mut origins) = (std::array::from_fn(|_| D::zeros(axes)), [0; N]);
        for (array, halo) in halos.iter().enumerate() {
            let (layout, mut stride) = (halo.layout(), 1);
            for axis in (0..axes).rev() {
                let owned = layout.owned_in_local(axis);
                (lens[axis], strides[array][axis]) = (owned.len(), stride);
                origins[array] += owned.start * stride;
                stride *= layout.local_shape[axis];
            }
        }
        let (width, cells) = (lens[axes - 1], lens.size());
        Self { lens, strides, origins, outer_axes: axes - 1, width, cells }
    }

    /// Visits the given cells in order. The first and last row may be partial.
    #[inline(always)]
    pub fn visit(&self, cells: Range<usize>, mut visitor: impl FnMut(Row<'_, D, N>)) {
        let (mut index, mut starts) = (D::zeros(self.lens.ndim()), self.origins);
        let (mut left, mut skipped) = (cells.len(), 0);
        if cells.start > 0 {
            skipped = cells.start % self.width;
            index = unravel(cells.start - skipped, &self.lens);
            for (start, strides) in starts.iter_mut().zip(&self.strides) {
                *start += (0..self.outer_axes).map(|a| index[a] * strides[a]).sum::<usize>();
            }
        }
        while left > 0 {
            let (len, mut first) = (left.min(self.width - skipped), starts);
            first.iter_mut().for_each(|start| *start += skipped);
            visitor(Row { starts: first, len, index: &index, skipped });
            (left, skipped) = (left - len, 0);
            self.advance(&mut index, &mut starts);
        }
    }

    #[inline(always)]
    fn advance(&self, index: &mut D, starts: &mut [usize; N]) {
        // With static axes the bound is a constant, so the index stays in registers.
        for axis in (0..index.ndim() - 1).rev() {
            if axis >= self.outer_axes {
                continue;
            }
            let (at, wraps) = (index[axis], index[axis] + 1 == self.lens[axis]);
            index[axis] = if wraps { 0 } else { at + 1 };
            for (start, strides) in starts.iter_mut().zip(&self.strides) {
                *start = if wraps { *start - at * strides[axis] } else { *start + strides[axis] };
            }
            if !wraps {
                return;
            }
        }
    }

    /// The index in the box of the cell with this number.
    pub fn index_of(&self, cell: usize) -> D {
        unravel(cell, &self.lens)
    }
}

/// The index of the cell that has this number in C order.
pub(super) fn unravel<D: Dimension>(mut cell: usize, shape: &D) -> D {
    let mut index = shape.clone();
    for at in index.slice_mut().iter_mut().rev() {
        (*at, cell) = (cell % *at, cell / *at);
    }
    index
}

impl<T: Pod, D: Dimension> DistributedArray<T, D> {
    /// The storage that [`Row::within`] refers to.
    #[inline(always)]
    pub(super) fn stored(&self) -> &[T] {
        &self.storage.cells
    }

    #[inline]
    pub(super) fn shares_decomposition<U: Pod>(&self, other: &DistributedArray<U, D>) -> bool {
        self.decomposition().id() == other.decomposition().id() && self.comm().is(other.comm())
    }

    /// Checks that `other`, the argument called `name`, has the same cells on this rank.
    #[inline]
    pub(super) fn check_same_box<U: Pod>(
        &self,
        other: &DistributedArray<U, D>,
        name: &str,
    ) -> Result<()> {
        if self.shares_decomposition(other) {
            return Ok(());
        }
        let check = || {
            let (ours, theirs) = (self.shape(), other.shape());
            ensure!(
                ours == theirs,
                InvalidArgument,
                "`{name}` has the shape {theirs:?}, but this array has {ours:?}; give both the same"
            );
            let (ours, theirs) = (self.owned_ranges(), other.owned_ranges());
            ensure!(
                ours == theirs || [ours, theirs].iter().all(|own| own.iter().any(Range::is_empty)),
                InvalidArgument,
                "`{name}` owns {theirs:?} here, but this array owns {ours:?}; build both over one \
                 decomposition, or `copy_from` it into an array that is"
            );
            Ok(())
        };
        check().map_err(|error| error.on_rank(self.comm().rank()))
    }
}

/// The dimensions that a vector may have: `Ix1`, or `IxDyn` with one axis.
pub trait OneAxis: Dimension {}

impl OneAxis for Ix1 {}
impl OneAxis for IxDyn {}

impl<T: Pod, D: OneAxis> DistributedArray<T, D> {
    /// All ranks have the same shape, so they agree without a vote.
    pub(super) fn check_one_axis(&self, call: &str) -> Result<()> {
        let shape = self.shape();
        ensure!(
            shape.len() == 1,
            InvalidArgument,
            "{call} is for vectors, but this array has the shape {shape:?}; use one with one axis"
        );
        Ok(())
    }

    /// A vector's owned cells are one row.
    pub(super) fn owned_row_mut(&mut self) -> &mut [T] {
        &mut self.storage.cells[self.halo.layout().owned_in_local(0)]
    }
}
