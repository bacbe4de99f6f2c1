//! Lists of changing lengths on the entries of an index map.

use bytemuck::Pod;

use super::field::{Transforms, checked_transforms};
use super::lists::check_items;
use super::transform::Transform;
use super::{IndexMap, Migration};
use crate::error::ensure;
use crate::halo::Direction;
use crate::{Result, signature};

/// A list for each owned entry and each ghost, such as the particles in each cell. Lengths may
/// change between calls.
///
/// ```
/// use ndhalo::{IndexMap, RaggedField};
///
/// ndhalo::run(2, |comm| {
///     let (own, other) = (comm.rank() as u64, 1 - comm.rank() as u64);
///     let mut particles = RaggedField::new(&IndexMap::new(comm, &[own], &[other])?)?;
///     particles.local_mut()[1].push(own); // it has moved into the neighbour's cell
///     particles.hand_over()?;
///     assert_eq!(particles.local(), [vec![other], vec![]]);
///     Ok(())
/// })?;
/// # Ok::<(), ndhalo::Error>(())
/// ```
pub struct RaggedField<T> {
    map: IndexMap,
    lists: Vec<Vec<T>>,
    per_item: usize,
    channel: u64,
    transforms: Transforms<T>,
}

impl<T: Pod> RaggedField<T> {
    /// A field of empty lists. **Collective.**
    pub fn new(map: &IndexMap) -> Result<Self> {
        Self::with_items_of(map, 1)
    }

    /// A field of empty lists, in which `per_item` consecutive values make one item. **Collective.**
    pub fn with_items_of(map: &IndexMap, per_item: usize) -> Result<Self> {
        let check = || {
            ensure!(
                per_item > 0,
                InvalidArgument,
                "`per_item` is zero; use at least one value an item"
            );
            check_items::<T>()
        };
        let ((), channel) = map.comm().agree_on(
            "the index map, the element type or the values an item",
            &(map.0.id, signature::element::<T>(), per_item),
            check(),
        )?;
        Ok(Self {
            map: map.clone(),
            lists: vec![Vec::new(); map.local_len()],
            per_item,
            channel,
            transforms: Vec::new(),
        })
    }

    /// Sets what each item undergoes across each periodic seam; a transform gets one at a time.
    pub fn set_transforms(
        &mut self,
        transforms: impl IntoIterator<Item = impl Transform<T> + 'static>,
    ) -> Result<()> {
        self.transforms = checked_transforms(&self.map, self.per_item, transforms)?;
        Ok(())
    }

    /// The entries that the field has.
    pub fn map(&self) -> &IndexMap {
        &self.map
    }

    pub(crate) fn id(&self) -> u64 {
        self.channel
    }

    pub(crate) fn per_item(&self) -> usize {
        self.per_item
    }

    /// The lists of the owned entries, and then of the ghosts.
    pub fn local(&self) -> &[Vec<T>] {
        &self.lists
    }

    /// [`local`](Self::local), to write.
    pub fn local_mut(&mut self) -> &mut [Vec<T>] {
        &mut self.lists
    }

    /// The lists of the owned entries.
    pub fn owned(&self) -> &[Vec<T>] {
        &self.lists[..self.map.owned_len()]
    }

    /// [`owned`](Self::owned), to write.
    pub fn owned_mut(&mut self) -> &mut [Vec<T>] {
        &mut self.lists[..self.map.owned_len()]
    }

    /// Replaces each ghost's list by its owner's. **Collective** among neighbours.
    pub fn exchange(&mut self) -> Result<()> {
        let call = self.map.list_call(self.channel, Direction::Exchange);
        call.send(|entry| &self.lists[entry])?;
        call.receive(|ghost, list| list.clone_into(&mut self.lists[ghost]))?;
        self.transform_images(false);
        Ok(())
    }

    /// Moves each ghost's items to the end of its owner's list, in the order of their ranks. Clear
    /// the ghosts first if they still hold copies from an exchange. **Collective** among neighbours.
    pub fn hand_over(&mut self) -> Result<()> {
        self.transform_images(true);
        let call = self.map.list_call(self.channel, Direction::Reduce);
        call.send(|ghost| &self.lists[ghost])?;
        call.receive(|entry, list| self.lists[entry].extend_from_slice(list))?;
        self.clear_ghosts();
        Ok(())
    }

    /// Empties the ghosts' lists.
    pub fn clear_ghosts(&mut self) {
        self.lists[self.map.owned_len()..].iter_mut().for_each(Vec::clear);
    }

    /// This field on another map of the same ids, as after a migration. Its ghosts are empty.
    /// **Collective.**
    pub fn moved_to(&self, map: &IndexMap) -> Result<Self> {
        let mut lists = Migration::between(&self.map, map)?
            .move_lists(self.map.owned_len(), |entry| &self.lists[entry])?;
        lists.resize(map.local_len(), Vec::new());
        Ok(Self {
            lists,
            transforms: self.transforms.clone(),
            ..Self::with_items_of(map, self.per_item)?
        })
    }

    fn transform_images(&mut self, backwards: bool) {
        for &(local, crossings) in &self.map.0.images {
            let crossings = if backwards { crossings.reversed() } else { crossings };
            self.lists[local]
                .chunks_exact_mut(self.per_item)
                .for_each(|item| crossings.carry(item, self.transforms.iter().map(|own| &**own)));
        }
    }
}
