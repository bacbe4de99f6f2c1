//! Brings each cell its nodes, and numbers a rank's nodes.

use bytemuck::{Pod, Zeroable};
use itertools::Itertools;

use super::part::{MeshPart, NodeRecord};
use crate::error::{ensure, error};
use crate::mesh::directory::Directory;
use crate::mesh::id_table::IdTable;
use crate::mesh::index_map::{Draft, IndexMap};
use crate::mesh::rendezvous::{Arrivals, Inquiry, home};
use crate::mesh::seams::Seams;
use crate::mesh::shared_nodes::pick_owner;
use crate::mesh::transform::Image;
use crate::mesh::{Isometry, MAX_SEAMS, Ragged};
use crate::{Communicator, Result};

const MISSING: u64 = u64::MAX;

/// A node as a cell sees it.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Node {
    pub record: NodeRecord,
    /// The node itself, unless it is a periodic image.
    pub shown: Image,
    /// A rank whose cells use this id.
    owner: u64,
}

pub(super) struct Found {
    /// For each cell of the part.
    pub cell_nodes: Ragged<Node>,
    /// Nodes of no cell, which stay at their homes.
    pub loose: Vec<Node>,
}

/// Collective.
pub(super) fn find(comm: &Communicator, part: &MeshPart, seams: &Seams<'_>) -> Result<Found> {
    let records =
        Arrivals::from(comm, part.nodes.iter().map(|&node| (home(comm, &node.id), node)))?;
    let order = records.sorted_by(|node| node.id);
    let differ = |pair: &&[(u64, usize)]| {
        let bytes = |at: usize| bytemuck::bytes_of(&records.items[pair[at].1]);
        pair[0].0 == pair[1].0 && bytes(0) != bytes(1)
    };
    comm.agree(order.windows(2).find(differ).map_or(Ok(()), |pair| {
        let [first, second] = [0, 1].map(|at| records.sender(pair[at].1));
        let error = error!(InvalidArgument, "node {} has one position or tag on rank {first} and another on rank {second}; add it alike, or once", pair[0].0);
        Err(error.on_rank(first))
    }))?;
    let node = |record: NodeRecord, owner: usize| Node {
        record,
        shown: seams.shown_by(record.id),
        owner: owner as u64,
    };
    let mut unused: IdTable<u64, NodeRecord> =
        records.items.iter().map(|&record| (record.id, record)).collect();

    let used = part.cell_nodes.values().iter().copied().sorted_unstable().dedup().collect_vec();
    let inquiry = Inquiry::send(comm, used.iter().map(|&id| (home(comm, &id), id)))?;
    let mut answers = vec![Node { owner: MISSING, ..Node::zeroed() }; inquiry.asked.items.len()];
    for users in inquiry.asked.sorted_by(|&id| id).chunk_by(|a, b| a.0 == b.0) {
        if let Some(record) = unused.remove(&users[0].0) {
            let owner = inquiry.asked.sender(pick_owner(record.id, users.iter()).1);
            users.iter().for_each(|user| answers[user.1] = node(record, owner));
        }
    }
    let nodes: IdTable<u64, Node> = used.into_iter().zip(inquiry.answer(&answers)?).collect();
    comm.agree(part.cell_ids.iter().zip(part.cell_nodes.iter()).try_for_each(|(cell, ids)| {
        let missing = ids.iter().find(|id| nodes[id].owner == MISSING);
        ensure!(
            missing.is_none(),
            InvalidArgument,
            "cell {cell} on rank {} names node {}, which no rank has; add that node",
            comm.rank(),
            missing.unwrap_or(&0)
        );
        Ok(())
    }))?;
    Ok(Found {
        cell_nodes: part
            .cell_nodes
            .with_values(part.cell_nodes.values().iter().map(|id| nodes[id]).collect()),
        loose: unused
            .into_values()
            .sorted_unstable_by_key(|record| record.id)
            .map(|record| node(record, comm.rank()))
            .collect(),
    })
}

pub(super) struct Numbered {
    pub map: IndexMap,
    /// For each local node.
    pub records: Vec<NodeRecord>,
    /// For each local cell.
    pub cell_nodes: Ragged<usize>,
}

/// Numbers the nodes of the local `cells`: the owned ones, the owned cells' others, and then those
/// that each layer of cells adds. Collective.
pub(super) fn number(
    cells: &IndexMap,
    cell_nodes: &Ragged<Node>,
    loose: &[Node],
    seams: &Seams<'_>,
    transforms: &[Isometry],
) -> Result<Numbered> {
    let comm = cells.comm();
    let mut placed = cell_nodes.values().to_vec();
    for &(cell, crossings) in &cells.0.images {
        for node in &mut placed[cell_nodes.offsets()[cell]..cell_nodes.offsets()[cell + 1]] {
            node.shown = node.shown.moved(crossings);
            crossings.carry(&mut node.record.position, transforms);
        }
    }
    let nodes_of_layer = |layer: usize| {
        let cells = cells.layer(layer);
        &placed[cell_nodes.offsets()[cells.start]..cell_nodes.offsets()[cells.end]]
    };

    let is_ours =
        |node: &&Node| node.owner == comm.rank() as u64 && node.shown.id == node.record.id;
    let owned = nodes_of_layer(0)
        .iter()
        .chain(loose)
        .filter(is_ours)
        .unique_by(|node| node.shown)
        .collect_vec();
    let mut local: IdTable<Image, usize> = owned.iter().map(|node| node.shown).zip(0..).collect();
    let mut records = owned.iter().map(|node| node.record).collect_vec();
    let mut draft = Draft::owning(records.iter().map(|record| record.id).collect());
    let directory = Directory::new(comm, &draft.ids, "node")?;
    for layer in 0..=cells.layers() {
        let new = nodes_of_layer(layer)
            .iter()
            .filter(|node| !local.contains_key(&node.shown))
            .unique_by(|node| node.shown)
            .collect_vec();
        let sources =
            directory.locate(&new.iter().map(|node| node.shown.id).collect_vec(), "node")?;
        let ghosts = sources.into_iter().zip(new).sorted_by_key(|ghost| ghost.0).collect_vec();
        local.extend(ghosts.iter().map(|(_, node)| node.shown).zip(records.len()..));
        records.extend(ghosts.iter().map(|(_, node)| node.record));
        draft.add_layer(
            ghosts.iter().map(|&(source, node)| (node.record.id, source, node.shown.crossings)),
        );
    }
    let numbers = cell_nodes.with_values(placed.iter().map(|node| local[&node.shown]).collect());
    // A cell across a seam may have come first, with a partner's id and tag and a rounded position.
    let ghosts = cells.owned_len()..cells.local_len();
    for cell in ghosts.filter(|&cell| cells.crossings(cell) == [0; MAX_SEAMS]) {
        for (&number, node) in numbers[cell].iter().zip(&cell_nodes[cell]) {
            (records[number], draft.ids[number]) = (node.record, node.record.id);
        }
    }
    Ok(Numbered {
        map: draft.finish(comm, seams.count, seams.aliases())?,
        records,
        cell_nodes: numbers,
    })
}
