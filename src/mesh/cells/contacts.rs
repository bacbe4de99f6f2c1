//! Finds the cells that share a facet or a vertex, across ranks and periodic seams.

use bytemuck::{Pod, Zeroable};
use itertools::Itertools;

use super::kind::MAX_FACET_CORNERS;
use super::nodes::Node;
use super::{Adjacency, MeshPart};
use crate::mesh::Ragged;
use crate::mesh::rendezvous::{Arrivals, Inquiry, home};
use crate::mesh::transform::{Crossings, Image};
use crate::{Communicator, Result};

/// Up to `N` corners, the same from every cell that has them: sorted, distinct, padded with the
/// last, and moved so that the first crosses no seam.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub(super) struct Key<const N: usize>([Image; N]);

impl<const N: usize> Key<N> {
    /// The key, and how far from it these corners lie.
    pub(super) fn of(corners: impl Iterator<Item = Image>) -> (Self, Crossings) {
        let (mut sorted, mut count) = ([Image::zeroed(); N], 0);
        for corner in corners {
            if !sorted[..count].contains(&corner) {
                sorted[count] = corner;
                count += 1;
            }
        }
        sorted[..count].sort_unstable();
        let base = sorted[..count]
            .iter()
            .rfold(Crossings::NONE, |later, corner| corner.crossings.or(later));
        (Self(std::array::from_fn(|at| sorted[at.min(count - 1)].moved(base.reversed()))), base)
    }

    fn corners(&self) -> usize {
        self.0.iter().dedup().count()
    }
}

/// A key with a value, padded by neither.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub(super) struct Keyed<K, V> {
    pub key: K,
    pub value: V,
}

/// For each cell of the part, its neighbours, sorted. Collective.
pub(super) fn neighbours(
    comm: &Communicator,
    part: &MeshPart,
    cell_nodes: &Ragged<Node>,
    adjacency: Adjacency,
) -> Result<Ragged<Image>> {
    let cells = || part.cell_kinds.iter().zip(cell_nodes.iter());
    match adjacency {
        Adjacency::Facet => {
            let keys = cells().map(|(kind, nodes)| {
                kind.facets(nodes.len()).filter_map(|facet| {
                    // A face that has collapsed to an edge, or an edge to a point, joins nothing.
                    let fewest = facet.len().min(3);
                    let shown = facet.map(|corner| nodes[corner].shown);
                    Some(Key::<MAX_FACET_CORNERS>::of(shown))
                        .filter(|(key, _)| key.corners() >= fewest)
                })
            });
            through(comm, &part.cell_ids, &keys.collect())
        }
        Adjacency::Vertex => {
            let keys = cells().map(|(kind, nodes)| {
                nodes[..kind.corners(nodes.len())]
                    .iter()
                    .map(|node| Key::<1>::of([node.shown].into_iter()))
            });
            through(comm, &part.cell_ids, &keys.collect())
        }
    }
}

/// Cells are neighbours if they have a key in common.
fn through<const N: usize>(
    comm: &Communicator,
    ids: &[u64],
    keys: &Ragged<(Key<N>, Crossings)>,
) -> Result<Ragged<Image>> {
    let holders = ids.iter().zip(keys.iter()).flat_map(|(&id, keys)| {
        keys.iter().map(move |&(key, base)| {
            (home(comm, &key), Keyed { key, value: Image { id, crossings: base.reversed() } })
        })
    });
    let holders = Arrivals::from(comm, holders)?.items;
    let lists = look_up(comm, holders, keys.values().iter().map(|&(key, _)| key))?;
    let mut keyed = keys.values().iter().enumerate();
    let of_cell = |(&id, keys): (&u64, &[_])| {
        let around = keyed.by_ref().take(keys.len()).flat_map(|(number, &(_, base))| {
            lists.get(number).iter().map(move |other| other.moved(base))
        });
        around.filter(|&other| other != Image::of(id)).sorted_unstable().dedup()
    };
    Ok(ids.iter().zip(keys.iter()).map(of_cell).collect())
}

/// The values that each of some keys has. Keys that repeat share a list.
pub(super) struct Lookup<V> {
    lists: Ragged<V>,
    list_of: Vec<usize>,
}

impl<V> Lookup<V> {
    pub(super) fn get(&self, key: usize) -> &[V] {
        &self.lists[self.list_of[key]]
    }
}

/// Looks `keys` up among the entries that all ranks hold at their homes. Collective.
pub(super) fn look_up<const N: usize, V: Pod>(
    comm: &Communicator,
    mut entries: Vec<Keyed<Key<N>, V>>,
    keys: impl Iterator<Item = Key<N>>,
) -> Result<Lookup<V>> {
    let sorted = keys.zip(0..).sorted_unstable().collect_vec();
    let mut list_of = vec![0; sorted.len()];
    let distinct = sorted.chunk_by(|a, b| a.0 == b.0).enumerate().map(
        |(list, same): (usize, &[(Key<N>, usize)])| {
            same.iter().for_each(|&(_, key)| list_of[key] = list);
            (home(comm, &same[0].0), same[0].0)
        },
    );
    let inquiry = Inquiry::send(comm, distinct)?;
    entries.sort_unstable_by_key(|entry| entry.key);
    let values = |&key: &Key<N>| {
        let from = &entries[entries.partition_point(|entry| { entry.key } < key)..];
        from.iter().take_while(move |entry| { entry.key } == key).map(|entry| entry.value)
    };
    Ok(Lookup {
        lists: inquiry.answer_lists(&inquiry.asked.items.iter().map(values).collect())?,
        list_of,
    })
}
