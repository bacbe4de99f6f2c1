//! Poisson's equation on the unit square, by linear finite elements on triangles. The solution is
//! zero on the left and right, and has a given flux through the bottom and top. Checks that the
//! error falls with the square of the cell's width.
//!
//! `cargo run --release --example poisson [RANKS]`

mod solver;

use std::f64::consts::PI;

use itertools::{iproduct, izip};
use ndhalo::{Adjacency, CellKind, Communicator, Error, Mesh, MeshField, MeshPart, Result};
use ndhalo::{ops, partition};

/// The squares along a side of each mesh. Each square is two triangles. A debug build is far slower.
const SIDES: &[u64] = if cfg!(debug_assertions) { &[16, 32] } else { &[16, 32, 64, 128] };
const ORDER_TOLERANCE: f64 = 0.1;

// The tags of the boundary's facets.
const FIXED: i64 = 1;
const BOTTOM: i64 = 2;
const TOP: i64 = 3;

fn exact([x, y, _]: [f64; 3]) -> f64 {
    (PI * x).sin() * y.exp()
}

/// Minus the Laplacian of the exact solution.
fn source(position: [f64; 3]) -> f64 {
    (PI * PI - 1.0) * exact(position)
}

/// The exact solution's outward derivative.
fn flux(tag: i64, position: [f64; 3]) -> f64 {
    if tag == TOP { exact(position) } else { -exact(position) }
}

fn main() -> Result<()> {
    let ranks = std::env::args().nth(1).map_or(Ok(4), |ranks| ranks.parse());
    ndhalo::run(ranks.map_err(|_| Error::other("usage: poisson [RANKS]"))?, refine).map(drop)
}

fn refine(comm: &Communicator) -> Result<()> {
    let mut errors = Vec::new();
    for &side in SIDES {
        // Assembly by reduce needs no ghost cells, only the nodes that ranks share.
        let strips = Mesh::new(comm, &strip(comm, side), Adjacency::Facet, 0)?;
        let mesh = strips.migrate(&partition::curve(comm, &strips.centres(), None)?)?;
        let (u, iterations) = solve(&mesh)?;
        let squares = izip!(u.owned(), mesh.positions()).map(|(u, &at)| (u - exact(at)).powi(2));
        let error = comm.all_reduce(squares.sum::<f64>(), ops::Plus)?.sqrt() / (side + 1) as f64;
        if comm.rank() == 0 {
            println!(
                "{:5} triangles: {iterations:3} iterations, error {error:.3e}",
                2 * side * side
            );
        }
        errors.push(error);
    }
    let orders: Vec<_> = errors.windows(2).map(|pair| (pair[0] / pair[1]).log2()).collect();
    if comm.rank() == 0 {
        println!("Orders of convergence on {} ranks: {orders:.2?}", comm.size());
    }
    let is_second_order = orders.iter().all(|order| (order - 2.0).abs() < ORDER_TOLERANCE);
    if is_second_order { Ok(()) } else { Err(Error::other("the convergence is not second order")) }
}

/// This rank's rows of the mesh, as a reader would deliver a slice of a file.
fn strip(comm: &Communicator, side: u64) -> MeshPart {
    let [start, end] = [0, 1].map(|next| side * (comm.rank() as u64 + next) / comm.size() as u64);
    let node = |row: u64, column: u64| row * (side + 1) + column;
    let mut part = MeshPart::new();
    for (row, column) in iproduct!(start..=end, 0..=side) {
        let [x, y] = [column, row].map(|index| index as f64 / side as f64);
        // The rows grow thinner towards the top, where the solution is largest.
        part.add_node(node(row, column), [x, y * (3.0 - y) / 2.0, 0.0], 0);
    }
    for (row, column) in iproduct!(start..end, 0..side) {
        let [a, b, c, d] = [(0, 0), (0, 1), (1, 1), (1, 0)].map(|(i, j)| node(row + i, column + j));
        part.add_cell(2 * a, CellKind::Triangle, &[a, b, c], 0);
        part.add_cell(2 * a + 1, CellKind::Triangle, &[a, c, d], 0);
    }
    // Any rank may tag any facet.
    for i in start..end {
        part.tag_facet(&[node(i, 0), node(i + 1, 0)], FIXED)
            .tag_facet(&[node(i, side), node(i + 1, side)], FIXED)
            .tag_facet(&[node(0, i), node(0, i + 1)], BOTTOM)
            .tag_facet(&[node(side, i), node(side, i + 1)], TOP);
    }
    part
}

/// Each rank adds its own cells' terms to their nodes, ghosts included. A reduce then brings the
/// ghosts' sums to their owners.
fn solve(mesh: &Mesh) -> Result<(MeshField<f64>, usize)> {
    let (map, positions) = (mesh.nodes(), mesh.positions());
    let (mut load, mut diagonal) = (MeshField::<f64>::zeros(map, 1)?, MeshField::zeros(map, 1)?);
    let mut is_fixed = MeshField::<u8>::zeros(map, 1)?;
    let mut elements = Vec::new();
    for (nodes, tags) in izip!(mesh.cell_nodes().iter(), mesh.facet_tags().iter()) {
        let nodes = [nodes[0], nodes[1], nodes[2]];
        let (area, stiffness) = element(nodes.map(|node| positions[node]));
        for (corner, node) in nodes.into_iter().enumerate() {
            load.local_mut()[node] += source(positions[node]) * area / 3.0;
            diagonal.local_mut()[node] += stiffness[corner][corner];
        }
        for tagged in tags {
            // A triangle's facet k joins corner k to the next.
            let ends = [0, 1].map(|next| nodes[(tagged.facet as usize + next) % 3]);
            let [from, to] = ends.map(|node| positions[node]);
            let length = (to[0] - from[0]).hypot(to[1] - from[1]);
            for node in ends {
                match tagged.tag {
                    FIXED => is_fixed.local_mut()[node] = 1,
                    tag => load.local_mut()[node] += flux(tag, positions[node]) * length / 2.0,
                }
            }
        }
        elements.push((nodes, stiffness));
    }
    load.reduce(ops::Plus)?;
    diagonal.reduce(ops::Plus)?;
    // A node's owner may have none of its tagged facets.
    is_fixed.reduce(ops::Max)?;

    // With no load and no product at the fixed nodes, the solver leaves them at zero.
    let fixed: Vec<_> = (0..map.owned_len()).filter(|&node| is_fixed.owned()[node] == 1).collect();
    let clear_fixed = |values: &mut [f64]| fixed.iter().for_each(|&node| values[node] = 0.0);
    clear_fixed(load.owned_mut());
    solver::solve(map, diagonal.owned(), load.owned(), |x, y| {
        x.exchange()?;
        let (x, sums) = (x.local(), y.local_mut());
        sums.fill(0.0);
        for (nodes, stiffness) in &elements {
            for (&node, row) in izip!(nodes, stiffness) {
                sums[node] += izip!(row, nodes).map(|(a, &other)| a * x[other]).sum::<f64>();
            }
        }
        y.reduce(ops::Plus)?;
        clear_fixed(y.owned_mut());
        Ok(())
    })
}

/// A triangle's area and stiffness matrix.
fn element(corners: [[f64; 3]; 3]) -> (f64, [[f64; 3]; 3]) {
    let opposite_edges = [(1, 2), (2, 0), (0, 1)];
    let edges = opposite_edges.map(|(i, j)| [0, 1].map(|axis| corners[j][axis] - corners[i][axis]));
    let area = (edges[0][0] * edges[1][1] - edges[0][1] * edges[1][0]).abs() / 2.0;
    (area, edges.map(|a| edges.map(|b| (a[0] * b[0] + a[1] * b[1]) / (4.0 * area))))
}
