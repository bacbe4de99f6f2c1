//! Moving entries to new owners.

use bytemuck::Pod;

use super::directory::{Directory, Place};
use super::links::Links;
use super::lists::{ListCall, check_items};
use super::rendezvous::by_rank;
use super::{IndexMap, Ragged};
use crate::error::{ensure, error};
use crate::halo::Direction;
use crate::halo::engine::Engine;
use crate::halo::plan::Layout;
use crate::{Communicator, IndexGroup, Result, Values};

/// A plan that takes entries from the ranks that had them to those that will. It serves any number
/// of fields, and never changes its input, so a migration that fails loses nothing.
///
/// ```
/// ndhalo::run(2, |comm| {
///     let mut migration = ndhalo::Migration::new(comm, &[1, 0, 1])?;
///     let moved = migration.apply(&[[0, 1, 2], [10, 11, 12]][comm.rank()])?;
///     assert_eq!(moved, [vec![1, 11], vec![0, 2, 10, 12]][comm.rank()]);
///     Ok(())
/// })?;
/// # Ok::<(), ndhalo::Error>(())
/// ```
pub struct Migration {
    comm: Communicator,
    engine: Engine,
    links: Links,
    channel: u64,
    /// The entries before and after.
    lens: [usize; 2],
}

impl Migration {
    /// Sends each entry to its rank in `destinations`. Entries arrive in the order of their old
    /// ranks, and then in their old order. **Collective.**
    pub fn new(comm: &Communicator, destinations: &[usize]) -> Result<Self> {
        comm.agree(check_destinations(comm, destinations, |entry| format!("entry {entry}")))?;
        let mut owned: Vec<_> = by_rank(destinations.iter().copied().zip(0..))
            .into_iter()
            .map(|(peer, indices)| IndexGroup { peer, indices })
            .collect();
        owned.sort_unstable_by_key(|group| group.peer);
        let (mut halo, mut arriving) = (Vec::new(), 0);
        for (peer, count) in
            comm.sparse_exchange(owned.iter().map(|group| (group.peer, [group.indices.len()])))?
        {
            halo.push(IndexGroup { peer, indices: (arriving..arriving + count[0]).collect() });
            arriving += count[0];
        }
        Self::build(comm, Links { owned, halo }, [destinations.len(), arriving])
    }

    /// Takes the owned entries of `from` to the owned entries of `to`. Both maps must have the same
    /// ids. **Collective.**
    pub fn between(from: &IndexMap, to: &IndexMap) -> Result<Self> {
        let comm = from.comm();
        comm.agree_on(
            "the index maps",
            &[from.0.id, to.0.id],
            comm.check_same(to.comm(), "`from` and `to`"),
        )?;
        let owned = &from.ids()[..from.owned_len()];
        let migration = Self::by_id(comm, owned, &to.ids()[..to.owned_len()])?;

        let mut is_taken = vec![false; owned.len()];
        let taken = migration.links.owned.iter().flat_map(|group| &group.indices);
        taken.for_each(|&entry| is_taken[entry] = true);
        comm.agree(owned.iter().zip(is_taken).try_for_each(|(id, is_taken)| {
            ensure!(
                is_taken,
                InvalidArgument,
                "id {id} is owned by no rank in the new map, so its values would be lost; give both maps the same ids"
            );
            Ok(())
        }))?;
        Ok(migration)
    }

    /// `to` may repeat an id, or leave one out. Collective.
    pub(crate) fn by_id(comm: &Communicator, from: &[u64], to: &[u64]) -> Result<Self> {
        let sources: Vec<Place> = Directory::new(comm, from, "id")?.locate(to, "id")?;
        Self::build(comm, Links::new(comm, (0..).zip(sources))?, [from.len(), to.len()])
    }

    /// [`new`](Self::new) for a map's owned entries, with errors that name their ids.
    pub(super) fn of_owned(map: &IndexMap, destinations: &[usize]) -> Result<Self> {
        let check = || {
            let (given, owned) = (destinations.len(), map.owned_len());
            ensure!(
                given == owned,
                InvalidArgument,
                "`destinations` has {given} ranks for {owned} owned entries; give one for each"
            );
            check_destinations(map.comm(), destinations, |entry| format!("id {}", map.ids()[entry]))
        };
        map.comm().agree(check())?;
        Self::new(map.comm(), destinations)
    }

    fn build(comm: &Communicator, links: Links, lens: [usize; 2]) -> Result<Self> {
        let ((), channel) = comm.agree_on("their migrations", &(), Ok(()))?;
        let layout = Layout::between(comm, lens, [&links.owned, &links.halo]);
        let engine = Engine::build(comm, layout.map(|layout| vec![layout]))?;
        Ok(Self { comm: comm.clone(), engine, links, channel, lens })
    }

    /// The entries that this rank has afterwards.
    pub fn arriving(&self) -> usize {
        self.lens[1]
    }

    /// Moves one field, which may be [`Entries`](crate::Entries), and returns this rank's new
    /// values. **Collective.**
    pub fn apply<V: Values + ?Sized>(&mut self, values: &V) -> Result<Vec<V::Element>> {
        // SAFETY: host values are valid while they are borrowed.
        let (source, per_entry) = (unsafe { &*values.as_raw() }, values.per_entry());
        let moved =
            bytemuck::try_zeroed_vec(self.arriving().saturating_mul(per_entry)).map_err(|()| {
                error!(System, "no memory for {} entries of {per_entry} values", self.arriving())
            });
        let mut moved = self.comm.agree(moved)?;
        self.apply_into(source, &mut moved, per_entry).map(|()| moved)
    }

    /// Collective.
    pub(super) fn apply_into<T: Pod>(
        &mut self,
        source: &[T],
        target: &mut [T],
        per_entry: usize,
    ) -> Result<()> {
        let field = self.engine.field(0, source, target, per_entry);
        let (field, _) = self.comm.agree_on(
            "the element type or the values an entry",
            &(crate::signature::element::<T>(), per_entry),
            field,
        )?;
        // SAFETY: both slices are borrowed throughout, the target exclusively.
        unsafe { self.engine.run(Direction::Exchange, &[field]) }
    }

    /// Moves one list an entry. **Collective.**
    pub fn apply_lists<T: Pod>(&mut self, lists: &Ragged<T>) -> Result<Ragged<T>> {
        Ok(self.move_lists(lists.len(), |entry| &lists[entry])?.into_iter().collect())
    }

    pub(super) fn move_lists<'a, T: Pod>(
        &self,
        len: usize,
        list_at: impl Fn(usize) -> &'a [T],
    ) -> Result<Vec<Vec<T>>> {
        let check = || {
            ensure!(
                len == self.lens[0],
                InvalidArgument,
                "`lists` has {len} lists for {} entries; give one for each",
                self.lens[0]
            );
            check_items::<T>()
        };
        self.comm.agree_on("the element type", &crate::signature::element::<T>(), check())?;
        let mut moved = vec![Vec::new(); self.arriving()];
        let Self { comm, links, channel, .. } = self;
        let call = ListCall { comm, links, channel: *channel, direction: Direction::Exchange };
        call.send(list_at)?;
        call.receive(|entry, list| moved[entry] = list.to_vec())?;
        Ok(moved)
    }
}

fn check_destinations(
    comm: &Communicator,
    destinations: &[usize],
    name: impl Fn(usize) -> String,
) -> Result<()> {
    let wrong = destinations.iter().position(|&rank| rank >= comm.size());
    wrong.map_or(Ok(()), |entry| {
        comm.check_rank(destinations[entry], &format!("the destination of {}", name(entry)))
    })
}
