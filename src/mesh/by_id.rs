//! Fields in the order of their ids: the original numbering, however the mesh has been divided.

use std::path::Path;

use bytemuck::{Pod, Zeroable};
use itertools::Itertools;
use ndarray::{ArrayView2, Ix2};

use super::partition::split_evenly;
use super::rendezvous::Arrivals;
use super::transform::Image;
use super::{IndexMap, MeshField, Migration};
use crate::error::{ensure, error};
use crate::{Decomposition, DistributedArray, HaloBounds, NpyElement, Result};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Row {
    id: u64,
    shown: Image,
}

/// This rank's block of all ids, in ascending order.
struct Rows {
    rows: Vec<Row>,
    decomposition: Decomposition,
}

impl Rows {
    fn of(map: &IndexMap, per_entry: usize) -> Result<Self> {
        let comm = map.comm();
        comm.agree_on("the index map", &map.0.id, Ok(()))?;
        let owned = map.ids()[..map.owned_len()].iter().map(|&id| (id, Image::of(id)));
        let unsorted = owned
            .chain(map.0.aliases.iter().copied())
            .map(|(id, shown)| Row { id, shown })
            .collect_vec();
        let destinations =
            split_evenly(comm, &unsorted.iter().map(|row| (row.id.into(), 1)).collect_vec())?;
        let mut rows = Arrivals::from(comm, destinations.into_iter().zip(unsorted))?.items;
        rows.sort_unstable_by_key(|row| row.id);
        let decomposition =
            Decomposition::with_blocks(comm, &[comm.all_gather(&[rows.len()])?, vec![per_entry]])?;
        Ok(Self { rows, decomposition })
    }

    fn zeros<T: Pod>(&self) -> Result<DistributedArray<T, Ix2>> {
        DistributedArray::over(&self.decomposition, HaloBounds::default())
    }
}

fn cells_of<T: Pod>(array: &mut DistributedArray<T, Ix2>) -> &mut [T] {
    array.local_mut().into_slice().expect("a container is contiguous")
}

impl<T: Pod> MeshField<T> {
    /// An array with a row of `per_entry` values for each id, in ascending order of id. Periodic
    /// images that have ids of their own have rows too. **Collective.**
    pub fn to_array(&self) -> Result<DistributedArray<T, Ix2>> {
        let (map, per_entry) = (self.map(), self.per_entry());
        let rows = Rows::of(map, per_entry)?;
        let (mut array, wanted) =
            (rows.zeros()?, rows.rows.iter().map(|row| row.shown.id).collect_vec());
        let cells = cells_of(&mut array);
        Migration::by_id(map.comm(), &map.ids()[..map.owned_len()], &wanted)?.apply_into(
            self.owned(),
            cells,
            per_entry,
        )?;
        for (row, entry) in rows.rows.iter().zip(cells.chunks_mut(per_entry)) {
            row.shown.crossings.carry(entry, self.transforms.iter().map(|own| &**own));
        }
        Ok(array)
    }

    /// Sets the owned entries from an array laid out as by [`to_array`](Self::to_array), with any
    /// decomposition. **Collective.**
    pub fn set_from_array(&mut self, array: &DistributedArray<T, Ix2>) -> Result<()> {
        self.set_by_id(|rows| rows.redistribute_from(array))
    }

    /// All values, laid out as by [`to_array`](Self::to_array), on rank `root`. **Collective.**
    pub fn gather(&self, root: usize) -> Result<Option<Vec<T>>> {
        Ok(self.to_array()?.gather(root)?.map(|whole| whole.into_raw_vec_and_offset().0))
    }

    /// Sets the owned entries from `whole`, which rank `root` passes, laid out as by
    /// [`gather`](Self::gather). **Collective.**
    pub fn scatter(&mut self, whole: Option<&[T]>, root: usize) -> Result<()> {
        self.set_by_id(|rows| {
            let shape = (rows.shape()[0], rows.shape()[1]);
            let view = |whole| {
                let len = <[T]>::len(whole);
                ensure!(
                    len == shape.0 * shape.1,
                    InvalidArgument,
                    "`whole` has {len} values; pass {} for each of the {} ids",
                    shape.1,
                    shape.0
                );
                ArrayView2::from_shape(shape, whole)
                    .map_err(|cause| error!(InvalidArgument, "{cause}"))
            };
            let whole = rows
                .comm()
                .agree(whole.filter(|_| rows.comm().rank() == root).map(view).transpose())?;
            rows.scatter(whole, root)
        })
    }

    fn set_by_id(
        &mut self,
        fill: impl FnOnce(&mut DistributedArray<T, Ix2>) -> Result<()>,
    ) -> Result<()> {
        let (map, per_entry) = (self.map().clone(), self.per_entry());
        let rows = Rows::of(&map, per_entry)?;
        let mut array = rows.zeros()?;
        fill(&mut array)?;
        let ids = rows.rows.iter().map(|row| row.id).collect_vec();
        Migration::by_id(map.comm(), &ids, &map.ids()[..map.owned_len()])?.apply_into(
            cells_of(&mut array),
            self.owned_mut(),
            per_entry,
        )
    }
}

impl<T: NpyElement> MeshField<T> {
    /// Writes [`to_array`](Self::to_array) as a `.npy` file. **Collective.**
    pub fn write_npy(&self, path: impl AsRef<Path>) -> Result<()> {
        self.to_array()?.write_npy(path)
    }

    /// Sets the owned entries from such a file, on any rank count and partition. **Collective.**
    pub fn read_npy(&mut self, path: impl AsRef<Path>) -> Result<()> {
        self.set_by_id(|rows| rows.read_npy(path))
    }
}
