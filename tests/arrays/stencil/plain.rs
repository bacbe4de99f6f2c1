//! The oracle: one exchange and one sweep at a time.

use ndhalo::bytemuck::Pod;
use ndhalo::ndarray::{ArrayD, Dimension, IxDyn};
use ndhalo::{DistributedArray, Result};

pub type Array<T> = DistributedArray<T, IxDyn>;

/// Exchanges the fields, and gives `update(read, global index)` for each owned cell. `read` takes a
/// field and an offset.
pub fn sweep<T: Pod, R>(
    fields: &mut [Array<T>],
    update: impl Fn(&dyn Fn(usize, &[isize]) -> T, &[usize]) -> R,
) -> Result<ArrayD<R>> {
    fields.iter_mut().try_for_each(Array::exchange)?;
    let corner = |field: &Array<T>| field.halo().owned_region().in_local();
    let (corners, locals): (Vec<_>, Vec<_>) =
        fields.iter().map(|field| (corner(field), field.local())).unzip();
    let owned = fields[0].owned_ranges();
    Ok(ArrayD::from_shape_fn(fields[0].owned().raw_dim(), |cell| {
        let read = |field: usize, offset: &[isize]| {
            let along = |axis: usize| {
                (corners[field][axis].start + cell[axis]).strict_add_signed(offset[axis])
            };
            locals[field][&(0..offset.len()).map(along).collect::<Vec<_>>()[..]]
        };
        update(
            &read,
            &cell.slice().iter().zip(owned).map(|(at, owned)| owned.start + at).collect::<Vec<_>>(),
        )
    }))
}

/// An array with the same cells, ghosts and walls.
pub fn twin<T: Pod>(array: &Array<T>) -> Result<Array<T>> {
    let mut twin = array.zeros_like()?;
    twin.local_mut().assign(&array.local());
    *twin.walls_mut() = array.walls().clone();
    Ok(twin)
}

/// Sets each owned cell from its global index.
pub fn fill<T: Pod>(array: &mut Array<T>, value: impl Fn(&[usize]) -> T) {
    let owned = array.owned_ranges().to_vec();
    for (cell, own) in array.owned_mut().indexed_iter_mut() {
        *own = value(
            &cell
                .slice()
                .iter()
                .zip(&owned)
                .map(|(at, owned)| owned.start + at)
                .collect::<Vec<_>>(),
        );
    }
}
