//! The calls of `calls.py`, from Rust. Prints each one's name and microseconds.

use std::time::Instant;

use ndhalo::ndarray::{ArrayD, IxDyn};
use ndhalo::{
    BoxHalo, Communicator, DistributedArray, HaloBounds, Result, Stencil, UnstructuredHalo, ops,
};

const ROUNDS: usize = 9;

fn time(
    comm: &Communicator,
    name: &str,
    calls: usize,
    mut call: impl FnMut() -> Result<()>,
) -> Result<()> {
    let mut rounds = [0.0; ROUNDS];
    for round in &mut rounds {
        comm.barrier()?;
        let start = Instant::now();
        (0..calls).try_for_each(|_| call())?;
        *round = comm.all_reduce(start.elapsed().as_secs_f64() * 1e6 / calls as f64, ops::Max)?;
    }
    rounds.sort_by(f64::total_cmp);
    if comm.rank() == 0 {
        println!("{name}\t{}", rounds[ROUNDS / 2]);
    }
    Ok(())
}

fn main() -> Result<()> {
    let rank = |comm: &Communicator| {
        let (bounds, peer) = (HaloBounds::periodic(1), 1 - comm.rank());
        let mut u = DistributedArray::<f64, _>::zeros(comm, IxDyn(&[16, 8, 8]), bounds)?;
        time(comm, "DistributedArray.exchange", 20_000, || u.exchange())?;

        let mut halo = BoxHalo::new(comm, &[16, 8, 8], bounds)?;
        let mut cells = ArrayD::<f64>::zeros(halo.local_shape());
        time(comm, "BoxHalo.exchange", 20_000, || halo.exchange(&mut cells))?;

        let mut halo = UnstructuredHalo::new(comm, 8, [(peer, [0, 2, 3])], [(peer, [5, 6, 7])])?;
        let mut values = vec![0.0f64; 8];
        time(comm, "UnstructuredHalo.exchange", 20_000, || halo.exchange(&mut values))?;
        time(comm, "UnstructuredHalo.reduce", 20_000, || halo.reduce(&mut values, ops::Plus))?;

        let mut u = DistributedArray::<f64, _>::zeros(comm, IxDyn(&[1024, 1024]), bounds)?;
        u.fill(1.0);
        let heat = [([0, 0], 0.6), ([0, 1], 0.1), ([0, -1], 0.1), ([1, 0], 0.1), ([-1, 0], 0.1)];
        let heat = Stencil::new(heat)?;
        time(comm, "Stencil.apply", 1, || heat.apply(&mut u, 200))
    };
    ndhalo::run(2, rank).map(drop)
}
