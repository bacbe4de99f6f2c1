//! Conjugate gradients with a diagonal preconditioner, on any [`IndexMap`].

use itertools::izip;
use ndhalo::{Error, IndexMap, MeshField, Result, ops};

/// The residual's norm at which to stop, relative to the right-hand side's.
const TOLERANCE: f64 = 1e-10;
const MOST_ITERATIONS: usize = 100_000;

/// Solves `A x = b` for a symmetric positive definite `A`, and counts the iterations. `diagonal`
/// and `b` hold the owned entries. `multiply(x, y)` sets the owned entries of `y` to `A x`; it
/// fills the ghosts of `x` itself. **Collective.**
pub fn solve(
    map: &IndexMap,
    diagonal: &[f64],
    b: &[f64],
    mut multiply: impl FnMut(&mut MeshField<f64>, &mut MeshField<f64>) -> Result<()>,
) -> Result<(MeshField<f64>, usize)> {
    let zeros = || MeshField::<f64>::zeros(map, 1);
    let (mut x, mut direction, mut product) = (zeros()?, zeros()?, zeros()?);
    let mut residual = b.to_vec();
    let (mut goal, mut last_weighted) = (None, f64::INFINITY);

    for iteration in 0..MOST_ITERATIONS {
        // The residual's plain and preconditioned squares share one collective.
        let mut sums = izip!(&residual, diagonal)
            .fold([0.0; 2], |[plain, weighted], (r, d)| [plain + r * r, weighted + r * r / d]);
        map.comm().all_reduce_in_place(&mut sums, ops::Plus)?;
        let [plain, weighted] = sums;
        if plain.sqrt() <= *goal.get_or_insert(TOLERANCE * plain.sqrt()) {
            return Ok((x, iteration));
        }

        let carried = weighted / last_weighted;
        for (p, r, d) in izip!(direction.owned_mut(), &residual, diagonal) {
            *p = r / d + carried * *p;
        }
        last_weighted = weighted;

        multiply(&mut direction, &mut product)?;
        let curvature = izip!(direction.owned(), product.owned()).map(|(p, q)| p * q).sum::<f64>();
        let step = weighted / map.comm().all_reduce(curvature, ops::Plus)?;
        if !step.is_finite() || step <= 0.0 {
            return Err(Error::other("the matrix is not positive definite"));
        }
        for (x, r, p, q) in izip!(x.owned_mut(), &mut residual, direction.owned(), product.owned())
        {
            *x += step * p;
            *r -= step * q;
        }
    }
    Err(Error::other(format!("no convergence in {MOST_ITERATIONS} iterations")))
}
