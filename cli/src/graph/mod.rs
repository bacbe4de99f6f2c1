//! A user's graph as a halo pattern: read, partitioned, and dealt out to the ranks.

mod lines;
mod matrix_market;
mod metis_format;
mod partition;

use std::path::Path;

use ndhalo::{Communicator, Error, Result, ops};

use self::lines::ParseError;
use crate::on_first_rank;
use crate::pattern::{Pattern, cell_count};

#[derive(Clone, Copy, Debug)]
pub struct Counts {
    pub vertices: usize,
    /// Undirected, without loops.
    pub edges: usize,
    /// Over all ranks.
    pub ghosts: usize,
}

/// An undirected graph without loops or repeated edges.
#[derive(Debug, PartialEq, Eq)]
struct Graph {
    vertices: usize,
    /// Every edge in both directions, ascending.
    arcs: Vec<[u32; 2]>,
}

impl Graph {
    /// Drops loops and repeats; `arcs` must hold both directions of each edge.
    fn new(vertices: usize, mut arcs: Vec<[u32; 2]>) -> Self {
        arcs.retain(|[from, to]| from != to);
        arcs.sort_unstable();
        arcs.dedup();
        Self { vertices, arcs }
    }

    fn edges(&self) -> usize {
        self.arcs.len() / 2
    }

    fn parse(text: &str) -> Result<Self, ParseError> {
        let text = text.trim_start_matches('\u{feff}');
        if text.trim_end().contains('\r') && !text.trim_end().contains('\n') {
            let problem = "the lines end in CR alone; save the file with LF or CRLF line ends";
            return Err(ParseError { line: 1, problem: problem.into() });
        }
        if matrix_market::has_banner(text) {
            matrix_market::parse(text)
        } else {
            metis_format::parse(text)
        }
    }
}

/// Reads and partitions the file on rank 0, and gives each rank its part. **Collective.**
pub fn distribute(comm: &Communicator, path: &Path) -> Result<(Pattern, Counts)> {
    let read = || -> Result<_, Box<dyn std::error::Error>> {
        let graph = Graph::parse(&String::from_utf8_lossy(&std::fs::read(path)?))?;
        let (vertices, ranks) = (graph.vertices, comm.size());
        if vertices < ranks {
            return Err(format!(
                "{ranks} ranks cannot share {vertices} vertices; use fewer ranks or a larger graph"
            )
            .into());
        }
        Ok(graph)
    };
    let named = |problem| Error::other(format!("{}: {problem}", path.display()));
    let graph = on_first_rank(comm, || read().map_err(named))?;
    let mut sizes = graph.as_ref().map_or([0; 2], |graph| [graph.vertices, graph.edges()]);
    comm.broadcast(&mut sizes, 0)?;

    let pattern = partition::pattern(&partition::split(comm, graph.as_ref())?);
    let [vertices, edges] = sizes;
    let ghosts = comm.all_reduce(cell_count(&pattern.halo), ops::Plus)?;
    Ok((pattern, Counts { vertices, edges, ghosts }))
}

#[cfg(test)]
mod tests;
