//! One field's halo on one rank, in local indices.

use std::ops::Range;

use itertools::Itertools;

use super::blocks::{Block, Blocks, BoxGroup, Strides};
use super::bounds::AxisBounds;
use super::decomposition::cell_count;
use super::trace::{Image, ghost_boxes};
use super::walls::Patch;
use super::{Boundary, BoxBounds, Decomposition};
use crate::error::ensure;
use crate::halo::plan::Layout;
use crate::{Result, signature};

pub(crate) struct BoxLayout {
    pub decomposition: Decomposition,
    pub bounds: BoxBounds,
    pub axes: Vec<AxisBounds>,
    /// The owned cells and the room for ghosts.
    pub local_shape: Vec<usize>,
    /// The same on all ranks for the same layout.
    pub digest: u64,
    /// Whether any rank has a wall that needs a signed type.
    pub negates: bool,
    pub patches: Vec<Patch>,
    pub(super) owned: Vec<Block>,
    pub(super) halo: Vec<Block>,
}

impl BoxLayout {
    /// Collective.
    pub(crate) fn new(decomposition: &Decomposition, bounds: BoxBounds) -> Result<Self> {
        let (shape, cells) = (decomposition.shape(), decomposition.owned_ranges());
        let resolved = bounds.resolve(shape);
        let digest = signature::digest(&(
            decomposition.id(),
            resolved.as_ref().ok(),
            bounds.star,
            bounds.fortran_order,
        ));
        let traced = resolved.and_then(|axes| {
            let local_shape = axes.iter().zip(cells).map(|(axis, cells)| axis.width[0] + cells.len() + axis.width[1]).collect_vec();
            ensure!(cell_count(&local_shape).is_some(), InvalidArgument, "with `bounds`, the local shape is {local_shape:?}, whose size overflows; use a narrower halo");
            Ok((ghost_boxes(shape, cells, &axes, bounds.star)?, axes, local_shape))
        });
        let ((boxes, axes, local_shape), _) =
            decomposition.comm().agree_on("the decomposition or `bounds`", &digest, traced)?;

        let (constants, wanted): (Vec<_>, Vec<_>) =
            boxes.into_iter().partition(|images| images.iter().any(Image::is_constant));
        let origin = axes.iter().map(|axis| axis.width[0]).collect_vec();
        let Blocks { owned, halo, images } = Blocks::request(decomposition, &origin, &wanted)?;
        Ok(Self {
            decomposition: decomposition.clone(),
            negates: axes.iter().flat_map(|axis| axis.boundary).any(Boundary::negates),
            patches: images.into_iter().chain(constants).filter_map(Patch::new).collect(),
            bounds,
            axes,
            local_shape,
            digest,
            owned,
            halo,
        })
    }

    /// Whether an array of one layout can be exchanged by the other's plan.
    pub(crate) fn suits(&self, other: &Self) -> bool {
        let of_axis = |axis: &AxisBounds| (axis.width, axis.boundary);
        self.decomposition.shape() == other.decomposition.shape()
            && self.decomposition.owned_ranges() == other.decomposition.owned_ranges()
            && self.axes.iter().map(of_axis).eq(other.axes.iter().map(of_axis))
    }

    /// The owned cells, in local indices.
    pub(crate) fn owned_in_local(&self, axis: usize) -> Range<usize> {
        let [prev, next] = self.axes[axis].width;
        prev..self.local_shape[axis] - next
    }

    pub(crate) fn contiguous(&self) -> Strides {
        Strides::contiguous(&self.local_shape, self.bounds.fortran_order)
    }

    /// The owned groups and the halo groups of an array with these strides.
    pub(crate) fn groups(&self, memory: &Strides) -> [Vec<BoxGroup>; 2] {
        [&self.owned, &self.halo].map(|blocks| {
            blocks.iter().map(|block| block.group(memory, self.bounds.fortran_order)).collect()
        })
    }

    pub(super) fn compile(&self, memory: &Strides) -> Result<Layout> {
        let [owned, halo] = self.groups(memory);
        Layout::new(self.decomposition.comm(), memory.span, &owned, &halo)
    }
}
