//! What bindings to other languages need of a container, since they cannot hold a borrow of it.

use bytemuck::Pod;
use ndarray::Dimension;

use super::DistributedArray;
use crate::buffer::Allocation;
use crate::{Result, Walls};

impl<T: Pod, D: Dimension> DistributedArray<T, D> {
    /// A hold on the memory of [`local`](Self::local).
    pub fn allocation(&self) -> Allocation {
        self.storage.cells.allocation()
    }

    /// Keeps a call in flight moving, without waiting. Tells whether all messages have arrived.
    pub fn progress(&mut self) -> Result<bool> {
        self.halo.progress()
    }

    /// Replaces all constants and offsets of the boundaries, unless they do not suit the bounds.
    pub fn set_walls(&mut self, walls: Walls<'static, T>) -> Result<()> {
        let checked = self.halo.layout().check_walls(Some(&walls));
        checked.map_err(|error| error.on_rank(self.comm().rank()))?;
        self.storage.walls = walls;
        Ok(())
    }
}
