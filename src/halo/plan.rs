//! Builds a plan from groups, and checks it across the ranks.

use std::collections::{BTreeMap, BTreeSet};

use bytemuck::Zeroable;

use super::engine::{Engine, Peer};
use super::flow::{HALO, Lane, OWNED};
use super::group::{Group, Positions};
use super::header::{Expectation, Header};
use super::host::Host;
use super::jobs;
use super::link::{Link, LocalLink, WireLink, connect_shared};
use super::overlap::Coverage;
use super::selection::Selection;
use super::tuner::Tuner;
use crate::error::{ensure, error};
use crate::{Communicator, Result};

const END_NAMES: [&str; 2] = ["`owned`", "`halo`"];

/// One field's groups, compiled: for each peer, what is owned and what is a ghost.
#[derive(Clone)]
pub(crate) struct Layout {
    /// The entries of the buffers at the two ends.
    lens: [usize; 2],
    /// Whether the two ends are in different buffers.
    two_buffers: bool,
    selections: BTreeMap<usize, [Selection; 2]>,
}

impl Layout {
    pub(crate) fn new<G: Group>(
        comm: &Communicator,
        len: usize,
        owned: &[G],
        halo: &[G],
    ) -> Result<Self> {
        Ok(Self { two_buffers: false, ..Self::between(comm, [len; 2], [owned, halo])? })
    }

    /// A layout whose exchange reads one buffer and writes another. It cannot reduce.
    pub(crate) fn between<G: Group>(
        comm: &Communicator,
        lens: [usize; 2],
        ends: [&[G]; 2],
    ) -> Result<Self> {
        let mut positions = BTreeMap::new();
        for (end, groups) in ends.into_iter().enumerate() {
            ensure!(
                lens[end] <= isize::MAX as usize,
                InvalidArgument,
                "`len` is {}, which no buffer can have; check it for overflow",
                lens[end]
            );
            for group in groups {
                let peer = group.peer();
                comm.check_rank(peer, &format!("a peer in {}", END_NAMES[end]))?;
                group.positions(
                    &mut positions.entry(peer).or_insert_with(|| lens.map(Positions::within))[end],
                );
            }
        }
        let mut selections = BTreeMap::new();
        for (peer, [owned, halo]) in positions {
            let finish = |end: usize, positions: Positions| {
                let context = format_args!("in {} for rank {peer}", END_NAMES[end]);
                positions.finish(lens[end]).map_err(|cause| cause.within(context))
            };
            let pair = [finish(OWNED, owned)?, finish(HALO, halo)?];
            if pair.iter().any(|selection| selection.entries() > 0) {
                selections.insert(peer, pair);
            }
        }
        Coverage::check_room(selections.values().flatten().map(Selection::runs).sum())?;
        Ok(Self { lens, two_buffers: true, selections })
    }

    fn coverage(&self, end: usize) -> Coverage {
        Coverage::of(self.selections.values().map(|pair| &pair[end]))
    }
}

/// What a rank tells a peer about one selection.
#[derive(Default)]
struct Outline {
    entries: usize,
    /// Where its runs end, if it is plain.
    run_ends: Option<Vec<usize>>,
}

impl Outline {
    const NOT_PLAIN: usize = usize::MAX;

    fn write(selection: &Selection, words: &mut Vec<usize>) {
        let ends = selection.plain_run_ends();
        words.extend([selection.entries(), ends.as_ref().map_or(Self::NOT_PLAIN, Vec::len)]);
        words.extend(ends.into_iter().flatten());
    }

    /// A peer that sent nothing has empty selections.
    fn read(words: &mut impl Iterator<Item = usize>) -> Self {
        let (entries, runs) = (words.next().unwrap_or(0), words.next().unwrap_or(0));
        Self { entries, run_ends: (runs != Self::NOT_PLAIN).then(|| words.take(runs).collect()) }
    }
}

type Lanes = BTreeMap<usize, Vec<[Lane; 2]>>;

impl Engine {
    /// Collective. An error in any rank's `layouts` is returned on all.
    pub(crate) fn build(comm: &Communicator, layouts: Result<Vec<Layout>>) -> Result<Self> {
        let count = layouts.as_ref().map_or(0, Vec::len);
        let (mut layouts, id) =
            comm.agree_on("the plan that they build, or its number of fields", &count, layouts)?;
        let (runtime, memory) = (comm.runtime().clone(), Host::of(comm));
        let (status, tag) = runtime.register_plan(id).map_err(|error| runtime.fail(error))?;

        let mut repeats = [false; 2];
        let mut ends_are_apart = true;
        for layout in &layouts {
            let [owned, halo] = [OWNED, HALO].map(|end| layout.coverage(end));
            repeats = [repeats[OWNED] || owned.has_repeats(), repeats[HALO] || halo.has_repeats()];
            ends_are_apart &= layout.two_buffers || !owned.meets(&halo);
        }
        let outlines = exchange_outlines(comm, &layouts, tag)?;
        let their_tags: BTreeMap<_, _> = outlines
            .iter()
            .filter_map(|(&peer, words)| Some((peer, *words.first()? as u32)))
            .collect();
        let lanes = comm.agree(pair_up(comm, &memory, &mut layouts, outlines, repeats))?;

        let ranks: Vec<usize> = lanes.keys().copied().collect();
        let shared = connect_shared(comm, id, &ranks)?;
        let entries = |lanes: &[[Lane; 2]]| {
            lanes
                .iter()
                .map(|pair| pair[OWNED].selection.entries().max(pair[HALO].selection.entries()))
                .sum::<usize>()
        };
        let longest = lanes.values().map(|lanes| entries(lanes)).max().unwrap_or(0);
        let peer = |((rank, lanes), shared): ((usize, Vec<[Lane; 2]>), _)| {
            let job_rank = comm.job_rank(rank);
            let link = if rank == comm.rank() {
                Link::Local(LocalLink::new(ends_are_apart))
            } else {
                Link::Remote {
                    shared,
                    wire: Box::new(WireLink::new(
                        job_rank,
                        [their_tags[&rank], tag],
                        entries(&lanes),
                    )),
                }
            };
            let expected = Expectation { header: Header::zeroed(), peer: rank, element: "" };
            Peer { job_rank, lanes, link, expected, pending: false }
        };
        let peers = lanes.into_iter().zip(shared).map(peer).collect();
        Ok(Self {
            runtime,
            memory,
            rank: comm.rank(),
            id,
            status,
            lens: layouts.iter().map(|layout| layout.lens).collect(),
            layouts: count,
            peers,
            repeats,
            ends_are_apart,
            largest_entry: (usize::MAX >> 12) / longest.max(1),
            calls: 0,
            in_flight: None,
            polling_since: None,
            tuner: Tuner::default(),
        })
    }

    /// Adds a layout that lists the same cells as layout `base` at other positions, as the next
    /// part. It needs no communication, since the peers' messages stay the same.
    pub(crate) fn add_variant(&mut self, base: usize, mut layout: Layout) {
        let variant = |peer: &Peer| {
            let [owned, halo] = layout.selections.remove(&peer.expected.peer).unwrap_or_default();
            let lane = |end: usize, selection: Selection| {
                let base = &peer.lanes[base][end];
                assert_eq!(
                    selection.entries(),
                    base.selection.entries(),
                    "a variant has its base's cells"
                );
                let ends_at_cuts =
                    |ends: Vec<usize>| ends.iter().all(|end| base.cuts.contains(end));
                let is_plain = selection.plain_run_ends().is_some_and(ends_at_cuts);
                Lane::new(
                    &self.memory,
                    selection,
                    self.repeats[end],
                    base.cuts.clone(),
                    [is_plain, base.peer_is_plain],
                )
            };
            paired([lane(OWNED, owned), lane(HALO, halo)], peer.expected.peer == self.rank)
        };
        let lanes: Vec<_> = self.peers.iter().map(variant).collect();
        self.peers.iter_mut().zip(lanes).for_each(|(peer, pair)| peer.lanes.push(pair));
        self.lens.push(layout.lens);
    }

    pub(crate) fn forget_variants(&mut self) {
        self.lens.truncate(self.layouts);
        self.peers.iter_mut().for_each(|peer| peer.lanes.truncate(self.layouts));
    }
}

impl Lane {
    fn new(
        memory: &Host,
        selection: Selection,
        may_repeat: bool,
        cuts: Vec<usize>,
        [is_plain, peer_is_plain]: [bool; 2],
    ) -> Self {
        let prepared =
            memory.prepare(&selection, may_repeat && Coverage::of([&selection]).has_repeats());
        Self { selection, prepared, cuts, is_plain, peer_is_plain, can_carry: false }
    }
}

fn paired(mut pair: [Lane; 2], is_own_peer: bool) -> [Lane; 2] {
    for end in [OWNED, HALO] {
        pair[end].can_carry =
            is_own_peer && jobs::pair_up(&pair[1 - end].selection, &pair[end].selection);
    }
    pair
}

/// Tells each peer the tag that we receive on and our selections for it, and returns theirs.
fn exchange_outlines(
    comm: &Communicator,
    layouts: &[Layout],
    tag: u32,
) -> Result<BTreeMap<usize, Vec<usize>>> {
    let peers: BTreeSet<usize> =
        layouts.iter().flat_map(|layout| layout.selections.keys().copied()).collect();
    let nothing = Default::default();
    let outline = |&peer: &usize| {
        let mut words = vec![tag as usize];
        let selections =
            layouts.iter().flat_map(|layout| layout.selections.get(&peer).unwrap_or(&nothing));
        selections.for_each(|selection| Outline::write(selection, &mut words));
        (peer, words)
    };
    let mut outlines: BTreeMap<_, _> = peers.iter().map(|&peer| (peer, Vec::new())).collect();
    outlines.extend(comm.sparse_exchange(peers.iter().map(outline))?);
    Ok(outlines)
}

/// Takes the selections out of `layouts`, and matches each with the peer's other end.
fn pair_up(
    comm: &Communicator,
    memory: &Host,
    layouts: &mut [Layout],
    outlines: BTreeMap<usize, Vec<usize>>,
    repeats: [bool; 2],
) -> Result<Lanes> {
    let mut lanes = Lanes::new();
    for (peer, words) in outlines {
        let mut words = words.into_iter().skip(1);
        for layout in layouts.iter_mut() {
            let [owned, halo] = layout.selections.remove(&peer).unwrap_or_default();
            let (their_owned, their_halo) = (Outline::read(&mut words), Outline::read(&mut words));
            let lane = |end: usize, selection: Selection, theirs: Outline| {
                let entries = selection.entries();
                if entries != theirs.entries {
                    let (ours, other, rank) = (END_NAMES[end], END_NAMES[1 - end], comm.rank());
                    return Err(error!(
                        Mismatch,
                        "{ours} on rank {rank} lists {entries} entries for rank {peer}, but {other} on rank {peer} \
                         lists {} for rank {rank}; make the two lists equally long",
                        theirs.entries
                    ));
                }
                let run_ends = selection.plain_run_ends();
                let (is_plain, peer_is_plain) = (run_ends.is_some(), theirs.run_ends.is_some());
                let cuts: BTreeSet<usize> = run_ends
                    .into_iter()
                    .chain(theirs.run_ends)
                    .flatten()
                    .chain([0, entries])
                    .collect();
                Ok(Lane::new(
                    memory,
                    selection,
                    repeats[end],
                    cuts.into_iter().collect(),
                    [is_plain, peer_is_plain],
                ))
            };
            let pair = [lane(OWNED, owned, their_halo)?, lane(HALO, halo, their_owned)?];
            lanes.entry(peer).or_default().push(paired(pair, peer == comm.rank()));
        }
    }
    Ok(lanes)
}
