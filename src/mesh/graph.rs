//! Finds layers of ghosts by following a graph's edges.

use itertools::Itertools;

use super::directory::Directory;
use super::id_table::IdTable;
use super::index_map::{Draft, IndexMap};
use super::migration::Migration;
use super::ragged::Ragged;
use super::rendezvous::Inquiry;
use super::transform::Image;
use crate::error::ensure;
use crate::{Communicator, Result, ops};

/// The most ghost layers that can be asked for.
pub const MAX_LAYERS: usize = 1000;

/// A rank's part of a distributed graph or sparse matrix, with its ghosts.
///
/// The owned vertices are reordered so that the interior comes first. Each ghost layer is sorted
/// by owner, so that messages land in runs.
///
/// ```
/// ndhalo::run(3, |comm| {
///     // The path 0 - 1 - ... - 8, three vertices a rank.
///     let ids = [0, 1, 2].map(|i| 3 * comm.rank() as u64 + i);
///     let neighbours = ids.iter().map(|&id| (0..9).filter(move |&other| id.abs_diff(other) == 1));
///     let graph = ndhalo::Graph::new(comm, &ids, &neighbours.collect(), 2)?;
///     let map = graph.vertices();
///     if comm.rank() == 1 {
///         assert_eq!(map.ids(), [4, 3, 5, 2, 6, 1, 7]);
///         assert_eq!((graph.interior_len(), map.layer(2)), (1, 5..7));
///     }
///     Ok(())
/// })?;
/// # Ok::<(), ndhalo::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Graph {
    vertices: IndexMap,
    permutation: Vec<usize>,
    interior_len: usize,
    neighbours: Ragged<usize>,
    /// The owned vertices' edges, including those that lead to no local vertex.
    edges: Ragged<Image>,
}

impl Graph {
    /// `neighbours` lists the global ids that each of the `owned` vertices needs. Edges may be
    /// one-way, repeated, or loops. **Collective.**
    pub fn new(
        comm: &Communicator,
        owned: &[u64],
        neighbours: &Ragged<u64>,
        layers: usize,
    ) -> Result<Self> {
        let edges =
            neighbours.with_values(neighbours.values().iter().copied().map(Image::of).collect());
        Self::discover(comm, owned, &edges, layers, 0, "vertex")
    }

    /// `what` names a vertex in errors. Collective.
    pub(super) fn discover(
        comm: &Communicator,
        owned: &[u64],
        edges: &Ragged<Image>,
        layers: usize,
        seams: usize,
        what: &str,
    ) -> Result<Self> {
        let check = || {
            ensure!(
                layers <= MAX_LAYERS,
                InvalidArgument,
                "`layers` is {layers}; use at most {MAX_LAYERS}"
            );
            ensure!(
                edges.len() == owned.len(),
                InvalidArgument,
                "`neighbours` has {} lists for {} owned ids; give one for each",
                edges.len(),
                owned.len()
            );
            Ok(())
        };
        comm.agree_on("`layers`", &layers, check())?;

        let mut local: IdTable<Image, usize> =
            owned.iter().copied().map(Image::of).zip(0..).collect();
        let (mut permutation, rim): (Vec<_>, Vec<_>) = (0..owned.len())
            .partition(|&vertex| edges[vertex].iter().all(|other| local.contains_key(other)));
        let interior_len = permutation.len();
        permutation.extend(rim);
        let mut draft = Draft::owning(permutation.iter().map(|&given| owned[given]).collect());
        local.extend(draft.ids.iter().copied().map(Image::of).zip(0..));
        let edges: Ragged<_> =
            permutation.iter().map(|&given| edges[given].iter().copied()).collect();

        let directory = Directory::new(comm, &draft.ids, what)?;
        let mut ghost_edges = Ragged::new();
        let mut reached = edges.values()[edges.offsets()[interior_len]..].to_vec();
        if layers == 0 {
            // No layer will look for these neighbours, but one that nobody owns is still a mistake.
            let ids = reached.iter().map(|vertex| vertex.id).sorted_unstable().dedup();
            directory.locate(&ids.collect_vec(), what)?;
        }
        let mut is_exhausted = false;
        for _ in 0..layers {
            reached.retain(|vertex| !local.contains_key(vertex));
            reached.sort_unstable();
            reached.dedup();
            is_exhausted = is_exhausted || comm.all_reduce(reached.len(), ops::Max)? == 0;
            if is_exhausted {
                draft.add_layer([]);
                continue;
            }
            let sources =
                directory.locate(&reached.iter().map(|vertex| vertex.id).collect_vec(), what)?;
            let layer = sources.into_iter().zip(reached).sorted_unstable().collect_vec();
            local.extend(layer.iter().map(|ghost| ghost.1).zip(draft.ids.len()..));
            draft.add_layer(
                layer.iter().map(|&(source, ghost)| (ghost.id, source, ghost.crossings)),
            );

            let inquiry = Inquiry::send(
                comm,
                layer.iter().map(|(source, _)| (source.rank(), source.index())),
            )?;
            let lists = inquiry.answer_lists(
                &inquiry.asked.items.iter().map(|&vertex| edges[vertex].iter().copied()).collect(),
            )?;
            let start = ghost_edges.values().len();
            ghost_edges.extend(
                lists.iter().zip(&layer).map(|(list, (_, ghost))| {
                    list.iter().map(|other| other.moved(ghost.crossings))
                }),
            );
            reached = ghost_edges.values()[start..].to_vec();
        }
        let neighbours = edges
            .iter()
            .chain(ghost_edges.iter())
            .map(|list| list.iter().filter_map(|other| local.get(other).copied()))
            .collect();
        Ok(Self {
            vertices: draft.finish(comm, seams, Vec::new())?,
            permutation,
            interior_len,
            neighbours,
            edges,
        })
    }

    /// The local vertices: their ids, layers and plans.
    pub fn vertices(&self) -> &IndexMap {
        &self.vertices
    }

    /// For each owned vertex, its position in the input.
    pub fn permutation(&self) -> &[usize] {
        &self.permutation
    }

    /// The first this many vertices have only owned neighbours, and need not wait for an exchange.
    pub fn interior_len(&self) -> usize {
        self.interior_len
    }

    /// Each local vertex's neighbours as local indices, in the order given. Only the outermost
    /// layer's lists can be incomplete.
    pub fn neighbours(&self) -> &Ragged<usize> {
        &self.neighbours
    }

    /// The graph after each owned vertex has gone to its rank in `destinations`. Move fields with
    /// [`Migration::between`]. **Collective.**
    pub fn migrate(&self, destinations: &[usize]) -> Result<Self> {
        let (map, comm) = (&self.vertices, self.vertices.comm());
        let mut migration = Migration::of_owned(map, destinations)?;
        let owned = migration.apply(&map.ids()[..map.owned_len()])?;
        Self::discover(
            comm,
            &owned,
            &migration.apply_lists(&self.edges)?,
            map.layers(),
            map.0.seams,
            "vertex",
        )
    }

    #[cfg(feature = "metis")]
    pub(super) fn edges(&self) -> &Ragged<Image> {
        &self.edges
    }
}
