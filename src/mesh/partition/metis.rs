//! Partitioning by METIS.

use itertools::Itertools;
use metis::Idx;

use super::agreed_weights;
use crate::error::error;
use crate::mesh::id_table::IdTable;
use crate::mesh::rendezvous::Inquiry;
use crate::{Error, Graph, Result};

/// METIS's manual prefers recursive bisection up to this many parts, and k-way above.
const MOST_BISECTED_PARTS: usize = 8;

/// Divides a graph's vertices evenly, by number or by `weights`, with few edges between ranks. For a
/// mesh, pass its [`cell_graph`](crate::Mesh::cell_graph). METIS is serial, so the whole graph must
/// fit rank 0 and have under 2³⁰ edges; [`curve`](super::curve) has no such limit. **Collective.**
pub fn metis(graph: &Graph, weights: Option<&[u32]>) -> Result<Vec<usize>> {
    let (map, comm) = (graph.vertices(), graph.vertices().comm());
    let weights = agreed_weights(comm, weights, map.owned_len())?;
    let owned = &map.ids()[..map.owned_len()];
    let vertices =
        Inquiry::send(comm, owned.iter().zip(weights).map(|(&id, weight)| (0, [id, weight])))?;
    let edges = owned
        .iter()
        .zip(graph.edges().iter())
        .flat_map(|(&id, others)| others.iter().map(move |other| [id, other.id]));
    let edges =
        comm.sparse_exchange([(0, edges.collect_vec())])?.into_iter().flat_map(|(_, edges)| edges);
    vertices.answer(&comm.agree(serially(&vertices.asked.items, edges, comm.size()))?)
}

/// `vertices` holds each one's id and weight.
fn serially(
    vertices: &[[u64; 2]],
    edges: impl Iterator<Item = [u64; 2]>,
    parts: usize,
) -> Result<Vec<usize>> {
    // METIS fails on one part, and leaves parts empty if there are few vertices.
    if parts == 1 || vertices.len() <= parts {
        return Ok((0..vertices.len()).map(|vertex| vertex % parts).collect());
    }
    let small = |number: usize| {
        Idx::try_from(number).map_err(|_| {
            error!(
                InvalidArgument,
                "the graph or its weights are too large for METIS; use `partition::curve`"
            )
        })
    };
    small(vertices.iter().map(|&[_, weight]| weight.max(1) as usize).sum())?;
    let numbers: IdTable<u64, Idx> = vertices.iter().map(|&[id, _]| id).zip(0..).collect();
    let known = edges.filter_map(|[from, to]| Some((*numbers.get(&from)?, *numbers.get(&to)?)));
    let arcs = known
        .filter(|(from, to)| from != to)
        .flat_map(|(from, to)| [(from, to), (to, from)])
        .sorted_unstable()
        .dedup()
        .collect_vec();
    let first_arc = |vertex| small(arcs.partition_point(|arc| (arc.0 as usize) < vertex));
    let offsets: Vec<Idx> = (0..=vertices.len()).map(first_arc).try_collect()?;
    let targets = arcs.iter().map(|arc| arc.1).collect_vec();
    let weights = vertices.iter().map(|&[_, weight]| weight as Idx).collect_vec();

    let graph = metis::Graph::new(1, small(parts)?, &offsets, &targets)
        .map_err(Error::other)?
        .set_vwgt(&weights);
    let mut owners = vec![0; vertices.len()];
    if parts <= MOST_BISECTED_PARTS {
        graph.part_recursive(&mut owners)
    } else {
        graph.part_kway(&mut owners)
    }
    .map_err(Error::other)?;
    Ok(owners.into_iter().map(|owner| owner as usize).collect())
}
