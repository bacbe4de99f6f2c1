//! Single cells, by global index.

use bytemuck::{Pod, bytes_of};
use ndarray::{Dimension, IntoDimension};

use crate::error::error;
use crate::{DistributedArray, Result, ops};

impl<T: Pod, D: Dimension> DistributedArray<T, D> {
    /// The cell at a global index, on every rank; `None` in a hole. **Collective**, with the same
    /// `index` on all ranks.
    pub fn get(&self, index: impl IntoDimension<Dim = D>) -> Result<Option<T>> {
        let index = index.into_dimension();
        let own = self.stored_at(&index).map(|at| at.map(|at| self.stored()[at]));
        self.combine("`get`", index.slice(), own, &ops::Second)
    }

    /// Writes the cell at a global index. **Collective**, with the same `index` and `value` on all
    /// ranks. A rank writes its own cells more cheaply through [`local_index`](Self::local_index).
    ///
    /// # Errors
    ///
    /// If `index` is outside the shape, or in a hole.
    pub fn set(&mut self, index: impl IntoDimension<Dim = D>, value: T) -> Result<()> {
        let index = index.into_dimension();
        let (own, index) = (self.stored_at(&index), index.slice());
        if self.combine("`set`", (index, bytes_of(&value)), own.clone(), &ops::Second)?.is_none() {
            let error = error!(
                InvalidArgument,
                "`index` is {index:?}, which is in a hole; name a cell that some rank owns"
            );
            return Err(error.on_rank(self.comm().rank()));
        }
        if let Some(at) = own? {
            self.storage.cells[at] = value;
        }
        Ok(())
    }

    /// Where a global cell is in the storage, if this rank owns it.
    fn stored_at(&self, index: &D) -> Result<Option<usize>> {
        self.decomposition().check_index(index.slice())?;
        Ok(self.local_index(index.clone()).map(|local| {
            let (local, shape) = (local.into_dimension(), self.storage.shape.slice());
            local.slice().iter().zip(shape).fold(0, |before, (at, len)| before * len + at)
        }))
    }
}
