//! Finds where global ids live.

use bytemuck::{Pod, Zeroable};

use super::rendezvous::{Arrivals, Inquiry, home};
use crate::error::{ensure, error};
use crate::{Communicator, Result};

const INDEX_BITS: u32 = 40;

/// A rank and a local index there. Places sort by rank, then index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(transparent)]
pub(super) struct Place(u64);

impl Place {
    const NOWHERE: Self = Self(u64::MAX);

    pub(super) fn new(rank: usize, index: usize) -> Self {
        Self((rank as u64) << INDEX_BITS | index as u64)
    }

    pub(super) fn rank(self) -> usize {
        (self.0 >> INDEX_BITS) as usize
    }

    pub(super) fn index(self) -> usize {
        (self.0 & ((1 << INDEX_BITS) - 1)) as usize
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Entry {
    id: u64,
    place: Place,
}

pub(super) struct Directory<'a> {
    comm: &'a Communicator,
    /// The ids whose home is this rank, sorted.
    entries: Vec<Entry>,
}

impl<'a> Directory<'a> {
    /// Collective. Fails on all ranks if an id has two owners. `what` names an id in errors.
    pub(super) fn new(comm: &'a Communicator, owned: &[u64], what: &str) -> Result<Self> {
        let entry = |(index, &id): (usize, &u64)| {
            (home(comm, &id), Entry { id, place: Place::new(comm.rank(), index) })
        };
        let mut entries = Arrivals::from(comm, owned.iter().enumerate().map(entry))?.items;
        entries.sort_unstable_by_key(|entry| entry.id);
        let twice = entries.windows(2).find(|pair| pair[0].id == pair[1].id);
        comm.agree(twice.map_or(Ok(()), |pair| {
            let (first, second) = (pair[0].place.min(pair[1].place).rank(), pair[0].place.max(pair[1].place).rank());
            let error = error!(InvalidArgument, "{what} {} is owned twice, by rank {first} and by rank {second}; give each one owner", pair[0].id);
            Err(error.on_rank(first))
        }))?;
        Ok(Self { comm, entries })
    }

    /// Where each id is owned, if anywhere. Collective.
    pub(super) fn search(
        &self,
        ids: &[u64],
    ) -> Result<impl Iterator<Item = Option<Place>> + use<>> {
        let inquiry = Inquiry::send(self.comm, ids.iter().map(|&id| (home(self.comm, &id), id)))?;
        let mut places = vec![Place::NOWHERE; inquiry.asked.items.len()];
        let mut entries = self.entries.iter().peekable();
        for (id, question) in inquiry.asked.sorted_by(|&id| id) {
            while entries.next_if(|entry| entry.id < id).is_some() {}
            if let Some(entry) = entries.peek().filter(|entry| entry.id == id) {
                places[question] = entry.place;
            }
        }
        Ok(inquiry
            .answer(&places)?
            .into_iter()
            .map(|place| Some(place).filter(|&place| place != Place::NOWHERE)))
    }

    /// Where each id is owned. Collective; fails on all ranks if one has no owner.
    pub(super) fn locate(&self, ids: &[u64], what: &str) -> Result<Vec<Place>> {
        let owned = |(place, id): (Option<Place>, _)| {
            ensure!(
                place.is_some(),
                InvalidArgument,
                "{what} {id}, which rank {} needs, is owned by no rank; list it as owned on one",
                self.comm.rank()
            );
            Ok(place.unwrap_or(Place::NOWHERE))
        };
        self.comm.agree(self.search(ids)?.zip(ids).map(owned).collect())
    }
}
