//! Values on the entries of an index map.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use bytemuck::Pod;

use super::transform::Transform;
use super::{IndexMap, Migration};
use crate::buffer::Allocation;
use crate::error::ensure;
use crate::ops::Op;
use crate::{Buffer, Entries, Result, UnstructuredHalo, signature};

/// One transform for each seam of a map, or none.
pub(super) type Transforms<T> = Vec<Arc<dyn Transform<T>>>;

/// Checks and stores transforms for entries of `per_entry` values.
pub(super) fn checked_transforms<T, X: Transform<T> + 'static>(
    map: &IndexMap,
    per_entry: usize,
    transforms: impl IntoIterator<Item = X>,
) -> Result<Transforms<T>> {
    let transforms: Transforms<T> =
        transforms.into_iter().map(|transform| Arc::new(transform) as _).collect();
    let check = || {
        let (given, seams) = (transforms.len(), map.0.seams);
        ensure!(
            given == 0 || given >= seams,
            InvalidArgument,
            "`transforms` has {given} transforms for {seams} periodic seams; give one for each"
        );
        ensure!(
            transforms.iter().all(|transform| transform.suits(per_entry)),
            InvalidArgument,
            "`transforms` does not suit this field's number of values an entry; write a transform that does"
        );
        Ok(())
    };
    check().map_err(|error: crate::Error| error.on_rank(map.comm().rank())).map(|()| transforms)
}

/// A field on a mesh or graph. It owns its plan and its values: `per_entry` of them for each owned
/// entry, and then for each ghost.
///
/// ```
/// use ndhalo::{IndexMap, MeshField, ops};
///
/// ndhalo::run(2, |comm| {
///     let (own, other) = (comm.rank() as u64, 1 - comm.rank() as u64);
///     let mut force = MeshField::zeros(&IndexMap::new(comm, &[own], &[other])?, 2)?;
///     force.local_mut().copy_from_slice(&[1.0, 2.0, 10.0, 20.0]);
///     force.reduce(ops::Plus)?;
///     assert_eq!(force.owned(), [11.0, 22.0]);
///     Ok(())
/// })?;
/// # Ok::<(), ndhalo::Error>(())
/// ```
///
/// Exchanges and reduces follow the rules of [`HaloImpl`](crate::HaloImpl).
pub struct MeshField<T> {
    map: IndexMap,
    per_entry: usize,
    values: Buffer<T>,
    halo: UnstructuredHalo,
    /// By the layer that they stop at.
    shallow_halos: BTreeMap<usize, UnstructuredHalo>,
    pub(super) transforms: Transforms<T>,
    /// The images' own values, while a reduce has them transformed back.
    saved: Vec<T>,
}

impl<T: Pod> MeshField<T> {
    /// A field of zeros. **Collective.**
    pub fn zeros(map: &IndexMap, per_entry: usize) -> Result<Self> {
        let allocate = || {
            ensure!(
                per_entry > 0,
                InvalidArgument,
                "`per_entry` is zero; use at least one value an entry"
            );
            Buffer::zeroed(map.local_len().saturating_mul(per_entry))
        };
        let (values, _) = map.comm().agree_on(
            "the element type or `per_entry`",
            &(signature::element::<T>(), per_entry),
            allocate(),
        )?;
        let (shallow_halos, transforms, saved) = Default::default();
        Ok(Self {
            map: map.clone(),
            per_entry,
            values,
            halo: map.halo()?,
            shallow_halos,
            transforms,
            saved,
        })
    }

    /// Sets what values undergo across each periodic seam. With none, as at first, they are copied.
    /// A reduce applies the inverses.
    pub fn set_transforms(
        &mut self,
        transforms: impl IntoIterator<Item = impl Transform<T> + 'static>,
    ) -> Result<()> {
        self.transforms = checked_transforms(&self.map, self.per_entry, transforms)?;
        Ok(())
    }

    /// The entries that the field has.
    pub fn map(&self) -> &IndexMap {
        &self.map
    }

    pub(crate) fn id(&self) -> u64 {
        self.halo.id()
    }

    /// The values an entry.
    pub fn per_entry(&self) -> usize {
        self.per_entry
    }

    /// The values of the owned entries and the ghosts.
    #[inline]
    pub fn local(&self) -> &[T] {
        &self.values
    }

    /// [`local`](Self::local), to write.
    #[inline]
    pub fn local_mut(&mut self) -> &mut [T] {
        &mut self.values
    }

    /// The values of the owned entries.
    #[inline]
    pub fn owned(&self) -> &[T] {
        &self.values[..self.map.owned_len() * self.per_entry]
    }

    /// [`owned`](Self::owned), to write.
    #[inline]
    pub fn owned_mut(&mut self) -> &mut [T] {
        &mut self.values[..self.map.owned_len() * self.per_entry]
    }

    /// A hold on the memory of [`local`](Self::local).
    pub fn allocation(&self) -> Allocation {
        self.values.allocation()
    }

    /// Fills all ghosts. **Collective** among neighbours.
    #[inline]
    pub fn exchange(&mut self) -> Result<()> {
        self.halo.exchange(&mut Entries::new(&mut self.values, self.per_entry))?;
        self.transform_images(self.map.local_len(), false);
        Ok(())
    }

    /// Fills the ghosts up to and including `layer`. **Collective**: over all ranks the first time
    /// for each layer, and then among neighbours.
    pub fn exchange_to_layer(&mut self, layer: usize) -> Result<()> {
        let halo = match self.shallow_halos.entry(layer) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(self.map.halo_to_layer(layer)?),
        };
        halo.exchange(&mut Entries::new(&mut self.values, self.per_entry))?;
        self.transform_images(self.map.layer(layer).end, false);
        Ok(())
    }

    /// Combines the ghosts into their owners. **Collective** among neighbours.
    #[inline]
    pub fn reduce(&mut self, op: impl Op<T>) -> Result<()> {
        self.with_images_undone(|halo, entries| halo.reduce(entries, op))
    }

    /// A reduce and then an exchange, after which all copies of an entry agree.
    pub fn combine(&mut self, op: impl Op<T>) -> Result<()> {
        self.reduce(op)?;
        self.exchange()
    }

    /// Begins an exchange with the owned values as they are now. It never waits.
    pub fn exchange_begin(
        &mut self,
    ) -> Result<FieldInFlight<'_, T, impl FnOnce(&mut Self) -> Result<()> + use<T>>> {
        self.halo.exchange_begin(&Entries::new(&mut self.values, self.per_entry))?;
        Ok(FieldInFlight { field: self, finish: Self::exchange_finalize })
    }

    /// Begins a reduce with the ghosts as they are now. It never waits.
    pub fn reduce_begin<O: Op<T>>(
        &mut self,
        op: O,
    ) -> Result<FieldInFlight<'_, T, impl FnOnce(&mut Self) -> Result<()> + use<T, O>>> {
        self.with_images_undone(|halo, entries| halo.reduce_begin(entries))?;
        Ok(FieldInFlight { field: self, finish: |field: &mut Self| field.reduce_finalize(op) })
    }

    /// Keeps a call in flight moving, without waiting. Tells whether all messages have arrived.
    pub fn progress(&mut self) -> Result<bool> {
        self.halo.progress()
    }

    /// Ends an exchange whose [`FieldInFlight`] was dropped.
    pub fn exchange_finalize(&mut self) -> Result<()> {
        self.halo.exchange_finalize(&mut Entries::new(&mut self.values, self.per_entry))?;
        self.transform_images(self.map.local_len(), false);
        Ok(())
    }

    /// Ends a reduce whose [`FieldInFlight`] was dropped.
    pub fn reduce_finalize(&mut self, op: impl Op<T>) -> Result<()> {
        self.halo.reduce_finalize(&mut Entries::new(&mut self.values, self.per_entry), op)
    }

    /// This field on another map of the same ids, as after a migration, with its ghosts filled. For
    /// many fields, share a [`Migration`]. **Collective.**
    pub fn moved_to(&self, map: &IndexMap) -> Result<Self> {
        let mut migration = Migration::between(&self.map, map)?;
        let mut moved =
            Self { transforms: self.transforms.clone(), ..Self::zeros(map, self.per_entry)? };
        migration.apply_into(self.owned(), moved.owned_mut(), self.per_entry)?;
        moved.exchange().map(|()| moved)
    }

    #[inline]
    fn transform_images(&mut self, below: usize, backwards: bool) {
        if self.transforms.is_empty() {
            return;
        }
        for &(local, crossings) in self.map.0.images.iter().take_while(|image| image.0 < below) {
            let entry = &mut self.values[local * self.per_entry..][..self.per_entry];
            if backwards { crossings.reversed() } else { crossings }
                .carry(entry, self.transforms.iter().map(|own| &**own));
        }
    }

    /// Transforming forwards again would round, so the ghosts are put back from a copy.
    #[inline]
    fn with_images_undone(
        &mut self,
        call: impl FnOnce(&mut UnstructuredHalo, &mut Entries<'_, Buffer<T>>) -> Result<()>,
    ) -> Result<()> {
        let per_entry = self.per_entry;
        self.saved.clear();
        if !self.transforms.is_empty() {
            self.saved.extend(
                self.map
                    .0
                    .images
                    .iter()
                    .flat_map(|image| &self.values[image.0 * per_entry..][..per_entry]),
            );
            self.transform_images(self.map.local_len(), true);
        }
        let outcome = call(&mut self.halo, &mut Entries::new(&mut self.values, per_entry));
        for (image, saved) in self.map.0.images.iter().zip(self.saved.chunks(per_entry)) {
            self.values[image.0 * per_entry..][..per_entry].copy_from_slice(saved);
        }
        outcome
    }
}

/// A call on a [`MeshField`] that is under way. Like an [`InFlight`](crate::InFlight), it gives the
/// owned values and keeps the ghosts out of reach.
#[must_use = "the call ends only with `finalize`"]
pub struct FieldInFlight<'a, T, F> {
    field: &'a mut MeshField<T>,
    finish: F,
}

impl<T: Pod, F: FnOnce(&mut MeshField<T>) -> Result<()>> FieldInFlight<'_, T, F> {
    /// The values of the owned entries.
    pub fn owned(&mut self) -> &mut [T] {
        self.field.owned_mut()
    }

    /// Keeps messages moving, without waiting. Tells whether all have arrived.
    pub fn progress(&mut self) -> Result<bool> {
        self.field.progress()
    }

    /// Waits until the neighbours have begun, and completes the call.
    pub fn finalize(self) -> Result<()> {
        (self.finish)(self.field)
    }
}
