//! The pool changes no bit of any result.

use std::num::NonZeroUsize;

use ndhalo::ndarray::Ix3;
use ndhalo::{
    Communicator, DistributedArray, DistributedVector, HaloBounds, Result, Settings, ops,
};

/// Values of many sizes, so that another order of additions would round differently.
fn rough(seed: usize) -> f64 {
    (seed as f64).sin() * f64::from(1 << (seed % 20))
}

fn results(comm: &Communicator) -> Result<Vec<f64>> {
    let mut x = DistributedArray::<f64, Ix3>::zeros(comm, [37, 41, 43], HaloBounds::open(1))?;
    let mut y = DistributedArray::over(x.decomposition(), HaloBounds::default())?;
    x.fill_with(|(i, j, k)| rough(10_000 * i + 100 * j + k));
    y.map_from(&x, |x| x / 3.0)?;
    x.zip_with(&y, |x, y| x + y)?;
    let (greatest, (i, j, k)) = x.max_with_index()?.expect("there are cells");
    let mut results = vec![x.sum()?, x.exact_sum()?, x.dot(&y)?, x.norm_l2()?, greatest];
    results.extend([i, j, k].map(|at| at as f64).iter().chain(x.local()));

    let mut v = DistributedVector::zeros(comm, 50_000, HaloBounds::open(1))?;
    v.fill_with(rough);
    v.inclusive_scan(ops::Plus)?;
    results.extend(v.local());
    v.sort_by(|a, b| (a / 1e4).round().total_cmp(&(b / 1e4).round()))?;
    results.extend(v.local());
    v.sort()?;
    results.extend(v.local());
    Ok(results)
}

#[test]
fn results_are_the_same_on_any_number_of_threads() -> Result<()> {
    let on_threads = |threads| {
        let mut settings = Settings::default();
        (settings.pool_threads, settings.parallel_pack) = (NonZeroUsize::new(threads), 0);
        settings.run(2, results)
    };
    let serial = on_threads(1)?;
    for threads in [2, 3] {
        assert!(on_threads(threads)? == serial, "{threads} threads changed a result");
    }
    Ok(())
}
