//! Periodic pairs, resolved: each id that is an image, with the one entity that it shows.

use std::collections::BTreeMap;

use bytemuck::{Pod, Zeroable};

use super::rendezvous::{Arrivals, Inquiry, home};
use super::transform::{Crossings, Image, MAX_SEAMS};
use crate::error::{ensure, error};
use crate::{Communicator, Result, ops};

/// Corners need a few rounds. A longer chain of images is a mistake.
const MAX_ROUNDS: usize = 64;

/// Two ids that are the same entity. Any rank may list a pair, and several may.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PeriodicPair {
    /// The id whose values are the other's, transformed.
    pub image: u64,
    /// The other id. It may be an image itself, as at a corner; on the axis of a rotation it is
    /// the same id.
    pub source: u64,
    /// Which transform leads from the source to the image.
    pub seam: usize,
}

/// `id` is `other`, moved.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Link {
    id: u64,
    other: Image,
    is_image: u64,
}

/// An id's best candidate for the entity: one that is nobody's image, and then the lowest.
#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
struct Belief {
    is_image: u64,
    entity: Image,
}

/// What an id has turned out to show.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Claim {
    shown: Image,
    id: u64,
    listed_by: u64,
}

struct Member {
    belief: Belief,
    links: Vec<Image>,
    listed_by: usize,
}

/// The paired ids whose home is this rank.
pub(super) struct Seams<'a> {
    comm: &'a Communicator,
    members: BTreeMap<u64, Member>,
    /// How many seams the pairs of all ranks use.
    pub count: usize,
}

impl<'a> Seams<'a> {
    /// Collective.
    pub(super) fn new(comm: &'a Communicator, pairs: &[PeriodicPair]) -> Result<Self> {
        let count = comm.all_reduce(
            pairs.iter().map(|pair| pair.seam.saturating_add(1)).max().unwrap_or(0),
            ops::Max,
        )?;
        let mut seams = Self { comm, members: BTreeMap::new(), count };
        if count == 0 {
            return Ok(seams);
        }
        comm.agree(pairs.iter().try_for_each(|pair| {
            ensure!(
                pair.seam < MAX_SEAMS,
                InvalidArgument,
                "{pair:?} names too high a seam; number them from 0 to {}",
                MAX_SEAMS - 1
            );
            Ok(())
        }))?;
        let both_ways = pairs.iter().flat_map(|&PeriodicPair { image, source, seam }| {
            let crossings =
                if image == source { Crossings::any(seam) } else { Crossings::once(seam) };
            [
                Link {
                    id: image,
                    other: Image { id: source, crossings },
                    is_image: (image != source).into(),
                },
                Link {
                    id: source,
                    other: Image { id: image, crossings: crossings.reversed() },
                    is_image: 0,
                },
            ]
        });
        let links = Arrivals::from(comm, both_ways.map(|link| (home(comm, &link.id), link)))?;
        for (number, link) in links.items.iter().enumerate() {
            let belief = Belief { is_image: 0, entity: Image::of(link.id) };
            let member = seams.members.entry(link.id).or_insert(Member {
                belief,
                links: Vec::new(),
                listed_by: links.sender(number),
            });
            member.belief.is_image |= link.is_image;
            member.links.push(link.other);
        }
        seams.spread_beliefs()?;
        seams.check_distinct().map(|()| seams)
    }

    /// Two ids for one image would be merged without a word. Collective.
    fn check_distinct(&self) -> Result<()> {
        let claims = self.members.iter().map(|(&id, Member { belief, listed_by, .. })| {
            let claim = Claim { shown: belief.entity, id, listed_by: *listed_by as u64 };
            (home(self.comm, &claim.shown), claim)
        });
        let mut claims = Arrivals::from(self.comm, claims)?.items;
        claims.sort_unstable_by_key(|claim| (claim.shown, claim.id));
        let clash = claims.array_windows().find(|[a, b]| a.shown == b.shown);
        self.comm.agree(clash.map_or(Ok(()), |[a, b]| {
            let error = error!(InvalidArgument, "the periodic pairs put id {}, listed on rank {}, and id {}, listed on rank {}, in the same place; give each id one partner across a seam", a.id, a.listed_by, b.id, b.listed_by);
            Err(error.on_rank(a.listed_by as usize))
        }))
    }

    /// Each id takes its partners' best belief, until none changes.
    fn spread_beliefs(&mut self) -> Result<()> {
        let comm = self.comm;
        let partners = self.members.values().flat_map(|member| &member.links);
        let inquiry = Inquiry::send(comm, partners.map(|other| (home(comm, &other.id), other.id)))?;
        for round in 1.. {
            let beliefs: Vec<_> =
                inquiry.asked.items.iter().map(|id| self.members[id].belief).collect();
            let mut beliefs = inquiry.answer(&beliefs)?.into_iter();
            let (mut changed, mut conflict) = (None, None);
            for (&id, Member { belief, links, listed_by }) in &mut self.members {
                let before = *belief;
                for (link, theirs) in links.iter().zip(&mut beliefs) {
                    let offered = theirs.entity.moved(link.crossings);
                    if (theirs.is_image, offered.id) < (belief.is_image, belief.entity.id) {
                        *belief = Belief { entity: offered, ..theirs };
                    } else if offered.id == belief.entity.id {
                        let difference = offered.crossings.minus(belief.entity.crossings);
                        if difference.is_none() {
                            belief.entity = belief.entity.moved(difference);
                        } else {
                            conflict = Some((id, *listed_by));
                        }
                    }
                }
                changed = changed.or((*belief != before).then_some((id, *listed_by)));
            }
            let is_settled = comm.all_reduce(u8::from(changed.is_none()), ops::Min)? == 1;
            if is_settled || round == MAX_ROUNDS {
                return comm.agree(conflict.or(changed).map_or(Ok(()), |(id, rank)| {
                    let error = error!(InvalidArgument, "the periodic pairs of id {id}, listed on rank {rank}, contradict each other or form an endless chain; check their directions and seams");
                    Err(error.on_rank(rank))
                }));
            }
        }
        Ok(())
    }

    /// What each id shows: itself, unless it is an image. Collective.
    pub(super) fn resolve(&self, ids: &[u64]) -> Result<Vec<Image>> {
        if self.count == 0 {
            return Ok(ids.iter().copied().map(Image::of).collect());
        }
        let inquiry = Inquiry::send(self.comm, ids.iter().map(|&id| (home(self.comm, &id), id)))?;
        inquiry.answer(&inquiry.asked.items.iter().map(|&id| self.shown_by(id)).collect::<Vec<_>>())
    }

    /// What an id whose home is this rank shows.
    pub(super) fn shown_by(&self, id: u64) -> Image {
        self.members.get(&id).map_or(Image::of(id), |member| member.belief.entity)
    }

    /// The images whose home is this rank, each with what it shows.
    pub(super) fn aliases(&self) -> Vec<(u64, Image)> {
        let all = self.members.iter().map(|(&id, member)| (id, member.belief.entity));
        all.filter(|(id, entity)| *id != entity.id).collect()
    }

    /// Checks that both halves of every pair are among some rank's `ids`. Collective.
    pub(super) fn check_complete(&self, ids: impl IntoIterator<Item = u64>) -> Result<()> {
        if self.count == 0 {
            return Ok(());
        }
        let mut known =
            Arrivals::from(self.comm, ids.into_iter().map(|id| (home(self.comm, &id), id)))?.items;
        known.sort_unstable();
        let missing = self.members.iter().find(|(id, _)| known.binary_search(id).is_err());
        self.comm.agree(missing.map_or(Ok(()), |(id, Member { links, listed_by, .. })| {
            let partner = links[0].id;
            let error = error!(InvalidArgument, "rank {listed_by} pairs id {id} with id {partner}, but no rank has id {id}; add it, or drop the periodic pair");
            Err(error.on_rank(*listed_by))
        }))
    }
}
