//! Which global id each local entry has, and who owns it.

use std::ops::Range;
use std::sync::Arc;

use super::directory::{Directory, Place};
use super::links::Links;
use super::lists::ListCall;
use super::seams::{PeriodicPair, Seams};
use super::transform::{Crossings, Image, MAX_SEAMS};
use crate::error::ensure;
use crate::halo::Direction;
use crate::{Communicator, Result, UnstructuredHalo};

impl UnstructuredHalo {
    /// A plan for buffers that hold the `owned` ids' entries and then the `ghosts`'. Ids are any
    /// 64-bit values in any order; each has one owner. **Collective.**
    ///
    /// ```
    /// ndhalo::run(2, |comm| {
    ///     let (owned, ghosts) = [([70, 5], [900]), ([900, 31], [5])][comm.rank()];
    ///     let mut halo = ndhalo::UnstructuredHalo::from_global_ids(comm, &owned, &ghosts)?;
    ///     let mut values = [owned[0], owned[1], 0];
    ///     halo.exchange(&mut values)?;
    ///     assert_eq!(values[2], ghosts[0]);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), ndhalo::Error>(())
    /// ```
    pub fn from_global_ids(comm: &Communicator, owned: &[u64], ghosts: &[u64]) -> Result<Self> {
        let sources = Directory::new(comm, owned, "id")?.locate(ghosts, "ghost id")?;
        Links::new(comm, (owned.len()..).zip(sources))?.plan(comm, owned.len() + ghosts.len())
    }
}

/// A rank's entries of a set with global ids: those that it owns, then its ghosts layer by layer.
/// It makes plans, and [`MeshField`](crate::MeshField)s are laid out by it. Clones are cheap.
#[derive(Clone, Debug)]
pub struct IndexMap(pub(super) Arc<Parts>);

#[derive(Debug)]
pub(super) struct Parts {
    pub comm: Communicator,
    /// The same on all ranks, and on no other map.
    pub id: u64,
    pub ids: Vec<u64>,
    /// Where the owned entries end, and then each layer.
    pub ends: Vec<usize>,
    /// For each ghost, its owner's entry.
    pub sources: Vec<Place>,
    /// The ghosts that are periodic images, by local index.
    pub images: Vec<(usize, Crossings)>,
    pub seams: usize,
    /// This rank's share of the ids that only name an image of another.
    pub aliases: Vec<(u64, Image)>,
    pub links: Links,
}

/// An index map in the making.
pub(super) struct Draft {
    pub ids: Vec<u64>,
    ends: Vec<usize>,
    sources: Vec<Place>,
    images: Vec<(usize, Crossings)>,
}

impl Draft {
    pub(super) fn owning(ids: Vec<u64>) -> Self {
        Self { ends: vec![ids.len()], ids, sources: Vec::new(), images: Vec::new() }
    }

    /// Adds a layer of ghosts, each with its id, its owner's entry and how it is reached.
    pub(super) fn add_layer(&mut self, ghosts: impl IntoIterator<Item = (u64, Place, Crossings)>) {
        for (id, source, crossings) in ghosts {
            self.images.extend((!crossings.is_none()).then_some((self.ids.len(), crossings)));
            self.ids.push(id);
            self.sources.push(source);
        }
        self.ends.push(self.ids.len());
    }

    /// Collective.
    pub(super) fn finish(
        self,
        comm: &Communicator,
        seams: usize,
        aliases: Vec<(u64, Image)>,
    ) -> Result<IndexMap> {
        let Self { ids, ends, sources, images } = self;
        let links = Links::new(comm, (ends[0]..).zip(sources.iter().copied()))?;
        let ((), id) = comm.agree_on("the number of layers", &ends.len(), Ok(()))?;
        Ok(IndexMap(Arc::new(Parts {
            comm: comm.clone(),
            id,
            ids,
            ends,
            sources,
            images,
            seams,
            aliases,
            links,
        })))
    }
}

impl IndexMap {
    /// The `owned` ids, then the `ghosts` as one layer. **Collective.**
    pub fn new(comm: &Communicator, owned: &[u64], ghosts: &[u64]) -> Result<Self> {
        Self::periodic(comm, owned, ghosts, &[])
    }

    /// As [`new`](Self::new), where a ghost may be the image of an owned id. No rank owns an image.
    /// **Collective.**
    pub fn periodic(
        comm: &Communicator,
        owned: &[u64],
        ghosts: &[u64],
        pairs: &[PeriodicPair],
    ) -> Result<Self> {
        let seams = Seams::new(comm, pairs)?;
        seams.check_complete(owned.iter().chain(ghosts).copied())?;
        let directory = Directory::new(comm, owned, "id")?;
        let aliases = seams.aliases();
        let owners = directory.search(&aliases.iter().map(|alias| alias.0).collect::<Vec<_>>())?;
        comm.agree(owners.zip(&aliases).try_for_each(|(owner, (id, shown))| {
            let rank = owner.map(Place::rank);
            ensure!(
                rank.is_none(),
                InvalidArgument,
                "id {id} is a periodic image of id {}, but rank {} owns it; list images as ghosts",
                shown.id,
                rank.unwrap_or(0)
            );
            Ok(())
        }))?;
        let shown = seams.resolve(ghosts)?;
        let sources = directory
            .locate(&shown.iter().map(|image| image.id).collect::<Vec<_>>(), "ghost id")?;
        let mut draft = Draft::owning(owned.to_vec());
        draft.add_layer(
            ghosts
                .iter()
                .zip(sources)
                .zip(shown)
                .map(|((&id, source), shown)| (id, source, shown.crossings)),
        );
        draft.finish(comm, seams.count, aliases)
    }

    /// The ranks that share the set.
    pub fn comm(&self) -> &Communicator {
        &self.0.comm
    }

    /// The global id of each local entry.
    pub fn ids(&self) -> &[u64] {
        &self.0.ids
    }

    /// The entries that this rank owns. They come first.
    pub fn owned_len(&self) -> usize {
        self.0.ends[0]
    }

    /// The owned entries and all ghosts.
    pub fn local_len(&self) -> usize {
        self.0.ids.len()
    }

    /// The number of ghost layers.
    pub fn layers(&self) -> usize {
        self.0.ends.len() - 1
    }

    /// The local indices of a layer: the owned entries for zero, and none past the last.
    pub fn layer(&self, layer: usize) -> Range<usize> {
        let end_of = |layer: usize| self.0.ends[layer.min(self.layers())];
        layer.checked_sub(1).map_or(0, end_of)..end_of(layer)
    }

    /// The rank that owns a local entry.
    ///
    /// # Panics
    ///
    /// If there is no such entry.
    pub fn owner(&self, local: usize) -> usize {
        local
            .checked_sub(self.owned_len())
            .map_or(self.comm().rank(), |ghost| self.0.sources[ghost].rank())
    }

    /// How often each periodic seam is crossed from an entry's owner to here; negative if backwards.
    pub fn crossings(&self, local: usize) -> [i16; MAX_SEAMS] {
        let found = self.0.images.binary_search_by_key(&local, |image| image.0);
        found.map_or(Crossings::NONE, |at| self.0.images[at].1).counts()
    }

    /// A plan for buffers with all local entries. It copies values as they are; a
    /// [`MeshField`](crate::MeshField) applies periodic transforms too. **Collective.**
    pub fn halo(&self) -> Result<UnstructuredHalo> {
        self.halo_to_layer(self.layers())
    }

    /// A plan for the same buffers that stops after `layer`. **Collective.**
    pub fn halo_to_layer(&self, layer: usize) -> Result<UnstructuredHalo> {
        let (comm, layer) = (self.comm(), layer.min(self.layers()));
        comm.agree_on("the index map or `layer`", &(self.0.id, layer), Ok(()))?;
        if layer == self.layers() {
            return self.0.links.plan(comm, self.local_len());
        }
        let ghosts = (self.owned_len()..self.layer(layer).end).zip(self.0.sources.iter().copied());
        Links::new(comm, ghosts)?.plan(comm, self.local_len())
    }

    pub(super) fn list_call(&self, channel: u64, direction: Direction) -> ListCall<'_> {
        ListCall { comm: self.comm(), links: &self.0.links, channel, direction }
    }
}
