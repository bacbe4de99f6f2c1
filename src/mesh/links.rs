//! Matched index lists: what a rank sends to each peer, and what it fills from each.

use super::directory::Place;
use super::rendezvous::by_rank;
use crate::{Communicator, IndexGroup, Result, UnstructuredHalo};

#[derive(Debug)]
pub(super) struct Links {
    /// Both are sorted by peer.
    pub owned: Vec<IndexGroup>,
    pub halo: Vec<IndexGroup>,
}

impl Links {
    /// Tells the owners which of their entries feed each of our slots. Collective.
    pub(super) fn new(
        comm: &Communicator,
        slots: impl IntoIterator<Item = (usize, Place)>,
    ) -> Result<Self> {
        let lists = by_rank(
            slots.into_iter().map(|(slot, source)| (source.rank(), (slot, source.index()))),
        );
        let (mut halo, mut requests) = (Vec::new(), Vec::new());
        for (peer, pairs) in lists {
            let (indices, sources): (_, Vec<usize>) = pairs.into_iter().unzip();
            halo.push(IndexGroup { peer, indices });
            requests.push((peer, sources));
        }
        halo.sort_unstable_by_key(|group| group.peer);
        let owned = comm
            .sparse_exchange(requests)?
            .into_iter()
            .map(|(peer, indices)| IndexGroup { peer, indices });
        Ok(Self { owned: owned.collect(), halo })
    }

    /// Collective.
    pub(super) fn plan(&self, comm: &Communicator, len: usize) -> Result<UnstructuredHalo> {
        UnstructuredHalo::from_groups(comm, len, &self.owned, &self.halo)
    }
}
