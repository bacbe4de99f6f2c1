//! Moving an array from one decomposition to another.

use std::ops::Range;
use std::ptr::{slice_from_raw_parts, slice_from_raw_parts_mut};

use bytemuck::Pod;
use itertools::Itertools;
use ndarray::{ArrayView, ArrayViewMut, Dimension};

use super::Decomposition;
use super::blocks::{Block, Blocks, Strides};
use super::calls::MAX_VARIANTS;
use super::trace::Image;
use crate::Result;
use crate::error::ensure;
use crate::halo::Direction;
use crate::halo::engine::Engine;
use crate::halo::plan::Layout;

/// A plan that copies an array from one decomposition into another of the same shape: a transpose
/// between slabs, a load balance, a gather. Build it once to use it often.
///
/// ```
/// use ndhalo::{Decomposition, DistributedArray, HaloBounds, Redistribution};
/// use ndhalo::ndarray::Ix2;
///
/// ndhalo::run(2, |comm| {
///     let rows = Decomposition::with_grid(comm, &[4, 4], &[2, 1])?;
///     let columns = Decomposition::with_grid(comm, &[4, 4], &[1, 2])?;
///     let mut a = DistributedArray::<usize, Ix2>::over(&rows, HaloBounds::default())?;
///     let mut b = DistributedArray::<usize, Ix2>::over(&columns, HaloBounds::open(1))?;
///     a.owned_mut().fill(comm.rank());
///     Redistribution::new(&rows, &columns)?.apply(a.owned(), b.owned_mut())?;
///     assert_eq!(b.owned().column(0).to_vec(), [0, 0, 1, 1]);
///     Ok(())
/// })?;
/// # Ok::<(), ndhalo::Error>(())
/// ```
pub struct Redistribution {
    engine: Engine,
    decompositions: [Decomposition; 2],
    blocks: [Vec<Block>; 2],
    /// The engine's parts: for contiguous arrays, then for the other strides met since.
    variants: Vec<[Strides; 2]>,
}

impl Redistribution {
    /// Cells in a hole of `from` are left as they are. **Collective.**
    pub fn new(from: &Decomposition, to: &Decomposition) -> Result<Self> {
        let comm = from.comm();
        let check = || {
            comm.check_same(to.comm(), "`from` and `to`")?;
            ensure!(
                from.shape() == to.shape(),
                InvalidArgument,
                "the source has the shape {:?}, and the target {:?}; give both the same",
                from.shape(),
                to.shape()
            );
            Ok(())
        };
        comm.agree_on("the decompositions", &[from.id(), to.id()], check())?;
        let cells = to.owned_ranges();
        let wanted = (!cells.iter().any(Range::is_empty))
            .then(|| cells.iter().map(|cells| Image::plain(0, cells)).collect());
        let Blocks { owned, halo, .. } =
            Blocks::request(from, &vec![0; cells.len()], wanted.as_slice())?;

        let (decompositions, blocks) = ([from.clone(), to.clone()], [owned, halo]);
        let contiguous =
            [from, to].map(|own| Strides::contiguous(&owned_shape(own).collect_vec(), false));
        let layout = compile(from, &blocks, &contiguous).map(|layout| vec![layout]);
        let engine = Engine::build(comm, layout)?;
        Ok(Self { engine, decompositions, blocks, variants: vec![contiguous] })
    }

    /// Copies `source`, this rank's owned cells in `from`, into the ranks' `target`s, their owned
    /// cells in `to`. **Collective** among the ranks that share cells.
    pub fn apply<T: Pod, D: Dimension>(
        &mut self,
        source: ArrayView<'_, T, D>,
        mut target: ArrayViewMut<'_, T, D>,
    ) -> Result<()> {
        let arrays = [(source.shape(), source.strides()), (target.shape(), target.strides())];
        let part = self.part_for(arrays).map_err(|error| self.engine.refuse(error))?;
        let [read, written] = &self.variants[part];
        let source = slice_from_raw_parts(source.as_ptr().wrapping_sub(read.origin), read.span);
        let target = slice_from_raw_parts_mut(
            target.as_mut_ptr().wrapping_sub(written.origin),
            written.span,
        );
        let field = self.engine.field(part, source, target, 1)?;
        // SAFETY: both views are borrowed throughout, the target exclusively; so they are distinct.
        unsafe { self.engine.run(Direction::Exchange, &[field]) }
    }

    fn part_for(&mut self, arrays: [(&[usize], &[isize]); 2]) -> Result<usize> {
        for ((&(shape, _), own), name) in
            arrays.iter().zip(&self.decompositions).zip(["source", "target"])
        {
            ensure!(
                shape.iter().copied().eq(owned_shape(own)),
                InvalidArgument,
                "`{name}` has the shape {shape:?}; pass this rank's owned cells, of shape {:?}",
                owned_shape(own).collect_vec()
            );
        }
        let fits = |variant: &[Strides; 2]| {
            variant
                .iter()
                .zip(arrays)
                .all(|(memory, (shape, strides))| memory.matches(shape, strides))
        };
        if let Some(part) = self.variants.iter().position(fits) {
            return Ok(part);
        }
        let memory = arrays.map(|(shape, strides)| Strides::of(shape, strides));
        if self.variants.len() > MAX_VARIANTS {
            self.variants.truncate(1);
            self.engine.forget_variants();
        }
        self.engine.add_variant(0, compile(&self.decompositions[0], &self.blocks, &memory)?);
        self.variants.push(memory);
        Ok(self.variants.len() - 1)
    }
}

fn owned_shape(decomposition: &Decomposition) -> impl Iterator<Item = usize> {
    decomposition.owned_ranges().iter().map(Range::len)
}

fn compile(
    from: &Decomposition,
    blocks: &[Vec<Block>; 2],
    memory: &[Strides; 2],
) -> Result<Layout> {
    let [owned, halo] = [0, 1]
        .map(|end| blocks[end].iter().map(|block| block.group(&memory[end], false)).collect_vec());
    Layout::between(from.comm(), [memory[0].span, memory[1].span], [&owned, &halo])
}
