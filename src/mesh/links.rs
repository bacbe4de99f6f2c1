//! Matched index lists: what a rank sends to each peer, and what it fills from each.

use bytemuck::Pod;

use super::directory::Place;
use super::ragged::split;
use super::rendezvous::by_rank;
use crate::comm::Label;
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

/// The first half of moving one list an entry, whose lengths no plan can know. Peers make the same
/// call with the same `channel`.
pub(super) fn send_lists<'a, T: Pod>(
    comm: &Communicator,
    channel: u64,
    groups: &[IndexGroup],
    list_at: impl Fn(usize) -> &'a [T],
) -> Result<()> {
    let message = |group: &IndexGroup| {
        let lists = group.indices.iter().map(|&index| list_at(index));
        (
            group.peer,
            lists.clone().map(<[T]>::len).collect::<Vec<_>>(),
            lists.flatten().copied().collect::<Vec<T>>(),
        )
    };
    let messages: Vec<_> = groups.iter().map(message).collect();
    comm.send_labelled(
        messages.iter().map(|(peer, lens, _)| (*peer, lens)),
        Label::Lists(channel),
    )?;
    comm.send_labelled(
        messages.iter().map(|(peer, _, values)| (*peer, values)),
        Label::Lists(channel),
    )
}

/// The second half. Once all have come, `take` gets each index with its list, in the groups' order.
pub(super) fn receive_lists<T: Pod>(
    comm: &Communicator,
    channel: u64,
    groups: &[IndexGroup],
    mut take: impl FnMut(usize, &[T]),
) -> Result<()> {
    let message = |group: &IndexGroup| {
        let lens = comm.receive_labelled::<usize>(group.peer, Label::Lists(channel))?;
        Ok((lens, comm.receive_labelled::<T>(group.peer, Label::Lists(channel))?))
    };
    let messages: Result<Vec<_>> = groups.iter().map(message).collect();
    for (group, (lens, values)) in
        groups.iter().zip(messages.map_err(|error| comm.runtime().fail(error))?)
    {
        group
            .indices
            .iter()
            .zip(split(&values, &lens))
            .for_each(|(&index, list)| take(index, list));
    }
    Ok(())
}
