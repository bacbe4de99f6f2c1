//! Solves `A x = 1` by conjugate gradients, for a symmetric positive definite Matrix Market file or
//! a generated matrix. The interior rows are multiplied while the ghosts travel. Checks the
//! residual with a serial product.
//!
//! `cargo run --release --example conjugate_gradients [MATRIX.mtx] [SOLUTION.npy] [RANKS]`

mod matrix_market;
mod solver;

use std::ops::Range;

use itertools::izip;
use ndhalo::ndarray::Array1;
use ndhalo::{Communicator, Error, Graph, Ragged};
use sprs::{CsMat, TriMat};

const USAGE: &str = "usage: conjugate_gradients [MATRIX.mtx] [SOLUTION.npy] [RANKS]";
/// Looser than the solver's, whose running residual drifts from the true one.
const TOLERANCE: f64 = 1e-6;

fn main() -> ndhalo::Result<()> {
    let mut arguments: Vec<String> = std::env::args().skip(1).collect();
    let ranks = arguments.pop_if(|last| last.parse::<usize>().is_ok());
    let ranks = ranks.map_or(Ok(4), |ranks| ranks.parse()).map_err(Error::other)?;
    let output = arguments.pop_if(|last| last.ends_with(".npy"));
    let matrix = match &arguments[..] {
        [] => grid_laplacian(100),
        [path] if !path.starts_with('-') => {
            matrix_market::read(path).map_err(|cause| Error::other(format!("{path}: {cause}")))?
        }
        _ => return Err(Error::other(USAGE)),
    };
    ndhalo::run(ranks, |comm| solve(comm, &matrix, output.as_deref())).map(drop)
}

fn solve(comm: &Communicator, matrix: &CsMat<f64>, output: Option<&str>) -> ndhalo::Result<()> {
    // Each rank takes a block of rows. Their columns say which ghosts it needs.
    let [start, end] = [0, 1].map(|next| matrix.rows() * (comm.rank() + next) / comm.size());
    let rows: Vec<_> = matrix.outer_iterator().take(end).skip(start).collect();
    let ids: Vec<_> = (start as u64..end as u64).collect();
    let columns = rows.iter().map(|row| row.indices().iter().map(|&column| column as u64));
    let graph = Graph::new(comm, &ids, &columns.collect(), 1)?;

    // The graph has put the interior rows first, and kept the order within each row.
    let order = graph.permutation().iter();
    let values: Ragged<f64> = order.clone().map(|&row| rows[row].data().iter().copied()).collect();
    let diagonal: Vec<_> = order.map(|&row| *rows[row].get(start + row).unwrap_or(&0.0)).collect();
    let multiply_rows = |rows: Range<usize>, x: &[f64], y: &mut [f64]| {
        for row in rows {
            y[row] = izip!(&values[row], &graph.neighbours()[row]).map(|(a, &at)| a * x[at]).sum();
        }
    };

    let ones = vec![1.0; rows.len()];
    let (x, iterations) = solver::solve(graph.vertices(), &diagonal, &ones, |x, y| {
        let mut exchange = x.exchange_begin()?;
        multiply_rows(0..graph.interior_len(), exchange.owned(), y.owned_mut());
        exchange.finalize()?;
        multiply_rows(graph.interior_len()..rows.len(), x.local(), y.owned_mut());
        Ok(())
    })?;

    // Files and gathers are in the order of the ids: the matrix's own numbering.
    if let Some(path) = output {
        x.write_npy(path)?;
    }
    let Some(x) = x.gather(0)? else { return Ok(()) };
    let (unknowns, ranks) = (x.len(), comm.size());
    let residual = matrix * &Array1::from(x) - 1.0;
    let residual = (residual.dot(&residual) / unknowns as f64).sqrt();
    println!("{unknowns} rows on {ranks} ranks: {iterations} iterations, residual {residual:.1e}");
    if residual < TOLERANCE { Ok(()) } else { Err(Error::other("the residual is too large")) }
}

/// The five-point Laplacian of a square grid.
fn grid_laplacian(side: usize) -> CsMat<f64> {
    let mut matrix = TriMat::new((side * side, side * side));
    for point in 0..side * side {
        matrix.add_triplet(point, point, 4.0);
        for stride in [1, side].into_iter().filter(|stride| point / stride % side > 0) {
            matrix.add_triplet(point, point - stride, -1.0);
            matrix.add_triplet(point - stride, point, -1.0);
        }
    }
    matrix.to_csr()
}
