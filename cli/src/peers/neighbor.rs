//! Pack everything, make one neighbourhood collective call, unpack everything.

use std::ffi::c_int;

use mpi::ffi;
use mpi::raw::AsRaw;
use ndhalo::Result;

use super::packing::{Buffers, Message};
use super::{World, int};
use crate::field::Field;
use crate::measure::Contender;

/// The graph's edges in one direction. A peer's faces share one edge, because MPI libraries
/// disagree about the order of parallel ones.
#[derive(Default)]
struct Edges {
    peers: Vec<c_int>,
    counts: Vec<c_int>,
    offsets: Vec<c_int>,
    cells: usize,
}

impl Edges {
    fn new(messages: &[Message]) -> Self {
        let mut edges = Self::default();
        for of_peer in messages.chunk_by(|a, b| a.address.peer == b.address.peer) {
            let count: usize = of_peer.iter().map(|message| message.slot.len()).sum();
            edges.peers.push(of_peer[0].address.peer);
            edges.counts.push(int(count));
            edges.offsets.push(int(edges.cells));
            edges.cells += count;
        }
        edges
    }
}

pub struct Neighbor {
    graph: ffi::MPI_Comm,
    buffers: Buffers,
    incoming: Edges,
    outgoing: Edges,
}

impl Neighbor {
    /// **Collective.**
    pub fn new(world: &World, buffers: Buffers) -> Self {
        let (incoming, outgoing) = (Edges::new(&buffers.receives), Edges::new(&buffers.sends));
        // SAFETY: each list is as long as the degree given with it.
        let graph = unsafe {
            let mut graph = ffi::RSMPI_COMM_NULL;
            ffi::MPI_Dist_graph_create_adjacent(
                world.as_raw(),
                int(incoming.peers.len()),
                incoming.peers.as_ptr(),
                ffi::RSMPI_UNWEIGHTED(),
                int(outgoing.peers.len()),
                outgoing.peers.as_ptr(),
                ffi::RSMPI_UNWEIGHTED(),
                ffi::RSMPI_INFO_NULL,
                0,
                &mut graph,
            );
            graph
        };
        Self { graph, buffers, incoming, outgoing }
    }
}

impl Contender for Neighbor {
    fn name(&self) -> &'static str {
        "neighbor"
    }

    fn exchange(&mut self, field: &mut Field) -> Result<()> {
        let Self { buffers, incoming, outgoing, .. } = self;
        for index in 0..buffers.sends.len() {
            buffers.pack(index, field);
        }
        buffers.wraps.copy(field);
        // SAFETY: the edges lie within the ranges that `pointer` checked, and the call blocks.
        unsafe {
            ffi::MPI_Neighbor_alltoallv(
                buffers.outbox.pointer(0..outgoing.cells).cast(),
                outgoing.counts.as_ptr(),
                outgoing.offsets.as_ptr(),
                ffi::RSMPI_DOUBLE,
                buffers.inbox.pointer(0..incoming.cells).cast(),
                incoming.counts.as_ptr(),
                incoming.offsets.as_ptr(),
                ffi::RSMPI_DOUBLE,
                self.graph,
            );
        }
        for index in 0..buffers.receives.len() {
            buffers.unpack(index, field);
        }
        Ok(())
    }
}

impl Drop for Neighbor {
    fn drop(&mut self) {
        // SAFETY: `new` made the communicator, and nothing is in flight on it.
        unsafe { ffi::MPI_Comm_free(&mut self.graph) };
    }
}
