//! A box halo's positions and boundaries, in the terms of a GPU plan.

use super::blocks::{Block, Strides};
use super::layout::BoxLayout;
use super::walls::Patch;
use super::{BoxHalo, MAX_AXES, Side};
use crate::Result;
use crate::cuda::{DeviceHalo, Gpu};
use crate::halo::device::{Behind, Strip};
use crate::halo::{Group, Positions};

impl BoxHalo {
    /// The same plan for arrays in `gpu`'s memory. **Collective.**
    pub fn to_device(&self, gpu: &Gpu) -> Result<DeviceHalo> {
        let contiguous = self
            .layouts
            .iter()
            .map(|layout| Ok((layout.contiguous(), layout.strips(&layout.contiguous())?)));
        DeviceHalo::build(
            self.decomposition().comm(),
            gpu,
            &self.engine,
            self.layouts.clone(),
            contiguous.collect(),
        )
    }
}

impl BoxLayout {
    /// The owned strips and the ghosts' of an array with these strides.
    pub(crate) fn strips(&self, memory: &Strides) -> Result<[Vec<Strip>; 2]> {
        let strip = |block: &Block, peer, behind| {
            let mut positions = Positions::within(memory.span);
            block.group(memory, self.bounds.fortran_order).positions(&mut positions);
            Ok(Strip { peer, selection: positions.finish(memory.span)?, behind })
        };
        let owned =
            self.owned.iter().map(|block| strip(block, Some(block.peer), Behind::default()));

        // Patches come in the order of their blocks, and constants, which have none, last.
        let patches = self.patches.iter().scan(0, |first_wall, patch| {
            let behind = Behind {
                first_wall: *first_wall,
                walls: patch.walls.len() as u32,
                negates: patch.negates(),
            };
            *first_wall += behind.walls;
            Some((patch, behind))
        });
        let (mut patches, mut ghosts) = (patches.peekable(), Vec::new());
        for block in &self.halo {
            let patch =
                patches.next_if(|(patch, _)| Block::of_ghosts(block.peer, &patch.images) == *block);
            ghosts.push(strip(
                block,
                Some(block.peer),
                patch.map_or_else(Behind::default, |(_, behind)| behind),
            ));
        }
        ghosts.extend(
            patches.map(|(patch, behind)| strip(&Block::of_ghosts(0, &patch.images), None, behind)),
        );
        Ok([owned.collect::<Result<_>>()?, ghosts.into_iter().collect::<Result<_>>()?])
    }

    /// Visits the cell at a wall that each of a patch's ghosts leads to, in its strip's order.
    pub(crate) fn for_each_wall_cell(
        &self,
        patch: &Patch,
        axis: usize,
        side: Side,
        visit: &mut dyn FnMut(&[usize]),
    ) {
        let (images, mut cell) = (&patch.images, [0; MAX_AXES]);
        for mut number in 0..images.iter().map(|image| image.local.len()).product() {
            for from_fastest in 0..images.len() {
                let along = if self.bounds.fortran_order {
                    from_fastest
                } else {
                    images.len() - 1 - from_fastest
                };
                cell[along] = images[along].cell_at(number % images[along].local.len());
                number /= images[along].local.len();
            }
            cell[axis] = self.cell_at_wall(axis, side);
            visit(&cell[..images.len()]);
        }
    }
}
