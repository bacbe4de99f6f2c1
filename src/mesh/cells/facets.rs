//! Brings facet tags to the cells that have those facets.

use bytemuck::{Pod, Zeroable};
use itertools::Itertools;

use super::MeshPart;
use super::contacts::{Key, Keyed, look_up};
use super::kind::MAX_FACET_CORNERS;
use crate::error::ensure;
use crate::mesh::Ragged;
use crate::mesh::rendezvous::{Arrivals, home};
use crate::mesh::transform::Image;
use crate::{Communicator, Result, ops};

/// A tag on one facet of a cell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(C)]
pub struct FacetTag {
    /// The facet's number among [`CellKind::facets`](crate::CellKind::facets).
    pub facet: u64,
    /// The tag.
    pub tag: i64,
}

type FacetKey = Key<MAX_FACET_CORNERS>;

/// By the nodes' own ids: the two sides of a periodic seam keep their own tags.
fn key(corners: impl Iterator<Item = u64>) -> FacetKey {
    Key::of(corners.map(Image::of)).0
}

/// For each cell of the part, its tags, sorted. Collective.
pub(super) fn tags(comm: &Communicator, part: &MeshPart) -> Result<Ragged<FacetTag>> {
    let cells = || part.cell_kinds.iter().zip(part.cell_nodes.iter());
    if comm.all_reduce(part.facet_tags.len(), ops::Max)? == 0 {
        return Ok(cells().map(|_| []).collect());
    }
    let tagged =
        part.facet_corners.iter().map(|corners| key(corners.iter().copied())).collect_vec();
    let entries = tagged
        .iter()
        .zip(&part.facet_tags)
        .map(|(&key, &value)| (home(comm, &key), Keyed { key, value }));
    let entries = Arrivals::from(comm, entries)?.items;
    let facets: Ragged<_> = cells()
        .map(|(kind, nodes)| {
            kind.facets(nodes.len()).map(|facet| key(facet.map(|corner| nodes[corner])))
        })
        .collect();
    let found = look_up(comm, entries, facets.values().iter().copied())?;

    // A tag that reached no cell would be lost.
    let reached =
        facets.values().iter().enumerate().filter(|&(facet, _)| !found.get(facet).is_empty());
    let reached = Arrivals::from(
        comm,
        reached.map(|(_, &key)| (home(comm, &key), Keyed { key, value: 0u8 })),
    )?
    .items;
    let cells_of = look_up(comm, reached, tagged.into_iter())?;
    comm.agree(part.facet_corners.iter().enumerate().try_for_each(|(facet, corners)| {
        ensure!(!cells_of.get(facet).is_empty(), InvalidArgument, "rank {} tags the facet with the corners {corners:?}, which no cell has; tag only cells' facets, by their corner nodes", comm.rank());
        Ok(())
    }))?;

    let of_cell = |ends: &[usize]| {
        let facets = (ends[0]..ends[1]).zip(0..);
        facets
            .flat_map(|(number, facet)| {
                found.get(number).iter().map(move |&tag| FacetTag { facet, tag })
            })
            .sorted_unstable()
            .dedup()
    };
    Ok(facets.offsets().windows(2).map(of_cell).collect())
}
