//! Turns the cells that a rank wants into groups, on that rank and on their owners.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::Decomposition;
use super::trace::Image;
use crate::Result;
use crate::halo::{Group, Positions};

/// A peer and a strided box of local positions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BoxGroup {
    /// The rank at the other end.
    pub peer: usize,
    /// The first position.
    pub start: usize,
    /// Each axis's count and stride, the slowest first.
    pub axes: Vec<(usize, isize)>,
}

impl Group for BoxGroup {
    fn peer(&self) -> usize {
        self.peer
    }

    fn positions(&self, out: &mut Positions) {
        out.push_box(self.start, &self.axes);
    }
}

/// Where an array's cells lie in memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Strides {
    /// Zero along an axis of one cell, where they mean nothing.
    strides: Vec<isize>,
    /// From the lowest address to the first cell, and to past the highest, in elements.
    pub origin: usize,
    pub span: usize,
}

impl Strides {
    pub(crate) fn of(shape: &[usize], strides: &[isize]) -> Self {
        let is_empty = shape.contains(&0);
        let strides = shape
            .iter()
            .zip(strides)
            .map(|(&len, &stride)| if len > 1 && !is_empty { stride } else { 0 })
            .collect_vec();
        let reaches = shape.iter().zip(&strides).map(|(&len, &stride)| (len as isize - 1) * stride);
        let origin = reaches.clone().filter(|&reach| reach < 0).map(isize::unsigned_abs).sum();
        let span = if is_empty { 0 } else { 1 + reaches.map(isize::unsigned_abs).sum::<usize>() };
        Self { strides, origin, span }
    }

    pub(crate) fn contiguous(shape: &[usize], fortran_order: bool) -> Self {
        let faster = |axis: usize| if fortran_order { &shape[..axis] } else { &shape[axis + 1..] };
        let strides = (0..shape.len()).map(|axis| faster(axis).iter().product::<usize>() as isize);
        Self::of(shape, &strides.collect_vec())
    }

    /// Whether an array of the same shape with these `strides` lies in memory alike.
    #[inline]
    pub(crate) fn matches(&self, shape: &[usize], strides: &[isize]) -> bool {
        self.span == 0
            || (shape.iter().zip(strides).zip(&self.strides))
                .all(|((&len, theirs), ours)| len == 1 || theirs == ours)
    }

    pub(crate) fn as_slice(&self) -> &[isize] {
        &self.strides
    }
}

/// A group in local indices, for an array of any strides.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Block {
    pub peer: usize,
    /// Each axis's first index, count and step.
    axes: Vec<(usize, usize, isize)>,
}

impl Block {
    pub(super) fn of_ghosts(peer: usize, images: &[Image]) -> Self {
        Self {
            peer,
            axes: images.iter().map(|image| (image.local.start, image.local.len(), 1)).collect(),
        }
    }

    /// Both ends must list their cells in the same order, whatever their own strides.
    pub(super) fn group(&self, memory: &Strides, fortran_order: bool) -> BoxGroup {
        let along = || self.axes.iter().zip(&memory.strides);
        let offset = along().map(|(&(first, ..), stride)| first as isize * stride).sum();
        let mut axes =
            along().map(|(&(_, count, step), stride)| (count, step * stride)).collect_vec();
        if fortran_order {
            axes.reverse();
        }
        BoxGroup { peer: self.peer, start: memory.origin.wrapping_add_signed(offset), axes }
    }
}

pub(super) struct Blocks {
    pub owned: Vec<Block>,
    pub halo: Vec<Block>,
    /// What each block of `halo` shows.
    pub images: Vec<Vec<Image>>,
}

impl Blocks {
    /// Asks the owners in `source` for the `wanted` boxes; parts in holes are left out. Each rank's
    /// owned cells begin at its local index `origin`. Collective.
    pub(super) fn request(
        source: &Decomposition,
        origin: &[usize],
        wanted: &[Vec<Image>],
    ) -> Result<Self> {
        let queries =
            wanted.iter().map(|images| images.iter().map(Image::cells).collect()).collect_vec();
        let (mut halo, mut images) = (Vec::new(), Vec::new());
        let mut requests: BTreeMap<usize, Vec<[isize; 3]>> = BTreeMap::new();
        for (whole, owners) in wanted.iter().zip(source.owners_of(&queries)?) {
            for (peer, cells) in owners {
                let part = whole
                    .iter()
                    .zip(&cells)
                    .map(|(image, cells)| image.within(cells))
                    .collect_vec();
                let request = part.iter().zip(&cells).map(|(image, cells)| {
                    [(image.cell - cells.start) as isize, image.local.len() as isize, image.step]
                });
                requests.entry(peer).or_default().extend(request);
                halo.push(Block::of_ghosts(peer, &part));
                images.push(part);
            }
        }
        let mut owned = Vec::new();
        for (peer, request) in source.comm().sparse_exchange(requests)? {
            owned.extend(request.chunks(origin.len()).map(|axes| {
                let local = |(&[first, count, step], origin): (&[isize; 3], _)| {
                    (origin + first as usize, count as usize, step)
                };
                Block { peer, axes: axes.iter().zip(origin).map(local).collect() }
            }));
        }
        Ok(Self { owned, halo, images })
    }
}
