//! Sorting a vector: sort each block, cut it where the blocks of the result begin, and merge.

use std::cmp::Ordering;

use bytemuck::Pod;
use itertools::Itertools;
use rayon::slice::ParallelSliceMut;

use super::number::Sortable;
use super::pieces::Workers;
use super::rows::OneAxis;
use crate::cuts::cuts;
use crate::error::error;
use crate::{DistributedArray, Result, ops};

impl<T: Pod + Send + Sync, D: OneAxis> DistributedArray<T, D> {
    /// Sorts the cells in rising order; `-0.0` comes before `0.0`, and NaNs come last. Every rank
    /// keeps its box, and holes are skipped. **Collective.**
    pub fn sort(&mut self) -> Result<()>
    where
        T: Sortable,
    {
        self.sort_blocks("`sort`", T::order, |workers, cells| {
            // Integers compare faster, and equal keys are equal bits, so stability cannot show.
            let keys: &mut [T::Key] = bytemuck::cast_slice_mut(cells);
            keys.iter_mut().for_each(|key| *key = bytemuck::cast::<_, T>(*key).to_key());
            match workers.pool() {
                Some(pool) => pool.install(|| keys.par_sort_unstable()),
                None => keys.sort_unstable(),
            }
            keys.iter_mut().for_each(|key| *key = bytemuck::cast(T::from_key(*key)));
        })
    }

    /// Sorts the cells by `compare`. Equal cells keep their order, so the result does not depend on
    /// the ranks. Every rank keeps its box, and holes are skipped. **Collective.**
    ///
    /// `compare` must be a total order, and the same on all ranks. Otherwise the call may panic as
    /// [`slice::sort_by`] does, return an error, or leave any order; it loses no cell.
    pub fn sort_by(&mut self, compare: impl Fn(&T, &T) -> Ordering + Sync) -> Result<()> {
        self.sort_blocks("`sort_by`", &compare, |workers, cells| {
            sort_stably(workers, cells, &compare);
        })
    }

    fn sort_blocks(
        &mut self,
        call: &str,
        compare: impl Fn(&T, &T) -> Ordering + Sync,
        sort_block: impl FnOnce(Workers<'_>, &mut [T]),
    ) -> Result<()> {
        self.check_one_axis(call)?;
        let (comm, owned) = (self.comm().clone(), self.owned_ranges()[0].clone());
        let holds_cells = (!owned.is_empty()).then_some(1usize);
        let holders = self.combine(call, (), Ok(holds_cells), &ops::Plus)?;
        let (workers, cells) = (Workers::for_cells::<T>(&comm, owned.len()), self.owned_row_mut());
        sort_block(workers, cells);
        if holders.is_none_or(|holders| holders == 1) {
            return Ok(());
        }

        let blocks = comm.all_gather(&[[owned.start, owned.len()]])?;
        let holders = (0..comm.size()).filter(|&rank| blocks[rank][1] > 0);
        let holders = holders.sorted_by_key(|&rank| blocks[rank][0]).collect_vec();
        let ends = holders[..holders.len() - 1].iter().scan(0, |end, &rank| {
            *end += blocks[rank][1] as u64;
            Some(*end)
        });
        let cuts =
            cuts(&comm, (cells, owned.start), &ends.collect_vec(), |at| at as u64, &compare)?;
        comm.agree(cuts.is_sorted().then_some(()).ok_or_else(|| {
            error!(
                InvalidArgument,
                "`compare` contradicts itself; pass one total order, such as `f64::total_cmp`, on all ranks"
            )
        }))?;

        let parts = holders.iter().zip(cuts.windows(2)).map(|(&rank, cut)| (rank, cut[0]..cut[1]));
        let (kept, sent): (Vec<_>, Vec<_>) =
            parts.filter(|(_, part)| !part.is_empty()).partition(|&(rank, _)| rank == comm.rank());
        let mut runs =
            comm.sparse_exchange(sent.into_iter().map(|(to, part)| (to, &cells[part])))?;
        if runs.is_empty() {
            return Ok(());
        }
        runs.extend(kept.into_iter().map(|(rank, part)| (rank, cells[part].to_vec())));
        runs.sort_by_key(|&(rank, _)| blocks[rank][0]);
        let mut filled = 0;
        for (_, run) in runs {
            cells[filled..][..run.len()].copy_from_slice(&run);
            filled += run.len();
        }
        // The stable sort finds the runs, and merges them.
        sort_stably(workers, cells, &compare);
        Ok(())
    }
}

fn sort_stably<T: Send>(
    workers: Workers<'_>,
    cells: &mut [T],
    compare: &(impl Fn(&T, &T) -> Ordering + Sync),
) {
    match workers.pool() {
        Some(pool) => pool.install(|| cells.par_sort_by(compare)),
        None => cells.sort_by(compare),
    }
}
