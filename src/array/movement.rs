//! Moving a whole array: to one rank, from one rank, or into other boxes.

use bytemuck::Pod;
use ndarray::{Array, ArrayView, Dimension};

use super::DistributedArray;
use crate::error::{ensure, error};
use crate::{Decomposition, Redistribution, Result};

impl<T: Pod, D: Dimension> DistributedArray<T, D> {
    /// Copies the owned cells of `source`, which has the same shape and any decomposition. To do so
    /// often between different decompositions, keep a [`Redistribution`]. **Collective.**
    pub fn redistribute_from(&mut self, source: &Self) -> Result<()> {
        Redistribution::new(source.decomposition(), self.decomposition())?
            .apply(source.owned(), self.owned_mut())
    }

    /// Fills the owned cells from `whole`, which rank `root` passes; other ranks' is ignored.
    /// **Collective.**
    pub fn scatter(&mut self, whole: Option<ArrayView<'_, T, D>>, root: usize) -> Result<()> {
        let on_root = Decomposition::on_rank(self.comm(), self.shape(), root)?;
        let check = || {
            if self.comm().rank() != root {
                return Ok(ArrayView::from_shape(D::zeros(self.shape().len()), &[])
                    .expect("no cells need no room"));
            }
            let whole = whole.ok_or_else(|| {
                error!(InvalidArgument, "`whole` is `None` on the root; pass the whole array there")
            })?;
            ensure!(
                whole.shape() == self.shape(),
                InvalidArgument,
                "`whole` has the shape {:?}; pass an array of the global shape {:?}",
                whole.shape(),
                self.shape()
            );
            Ok(whole)
        };
        let whole = self.comm().agree(check())?;
        Redistribution::new(&on_root, self.decomposition())?.apply(whole, self.owned_mut())
    }

    /// The whole array on rank `root`, with zeros in any holes; `None` on the others.
    /// **Collective.**
    pub fn gather(&self, root: usize) -> Result<Option<Array<T, D>>> {
        let on_root = Decomposition::on_rank(self.comm(), self.shape(), root)?;
        let is_root = self.comm().rank() == root;
        let shape = if is_root { self.global_dimension() } else { D::zeros(self.shape().len()) };
        let cells = bytemuck::try_zeroed_vec(shape.size()).map_err(|()| {
            error!(
                System,
                "no memory to gather an array of shape {:?}; write it to a file instead",
                self.shape()
            )
        });
        let mut whole = Array::from_shape_vec(shape, self.comm().agree(cells)?)
            .expect("the vector fits the shape");
        Redistribution::new(self.decomposition(), &on_root)?
            .apply(self.owned(), whole.view_mut())?;
        Ok(is_root.then_some(whole))
    }
}
