//! A program whose every step makes each kind of call, and whose result depends on all of them.

use ndhalo::ndarray::Ix2;
use ndhalo::recovery::{Loop, State};
use ndhalo::{
    Communicator, DistributedArray, HaloBounds, IndexMap, MeshField, RaggedField, Result, ops,
};

pub const STEPS: usize = 14;

/// The bits of a rank's final state, and of a sum over all.
pub type Bits = Vec<u64>;

/// Rounds, so that adding anything twice or in another order shows.
fn stir(value: f64, with: f64) -> f64 {
    (value * 0.73 + with * 0.31 + 0.1) % 8.0
}

fn total(values: &[f64]) -> f64 {
    values.iter().fold(0.0, |total, &value| stir(total, value))
}

/// `on_step` is told of each step that this rank begins.
pub fn main(comm: &Communicator, time: &mut Loop, on_step: &dyn Fn(usize)) -> Result<Bits> {
    let (rank, size) = (comm.rank(), comm.size());
    let (next, previous) = ((rank + 1) % size, (rank + size - 1) % size);
    let mut u = DistributedArray::<f64, Ix2>::zeros(comm, [4 * size, 40], HaloBounds::periodic(1))?;
    let ids = |rank: usize| [0, 1, 2].map(|at| 3 * rank as u64 + at);
    let map = IndexMap::new(comm, &ids(rank), &ids(next)[..2])?;
    let mut wide = MeshField::<f64>::zeros(&map, 40)?;
    let mut lists = RaggedField::<f64>::new(&map)?;
    let half = comm.split(rank % 2, -(rank as i64))?;
    let (mut own, mut shared) = (comm.scatter(&vec![0.5; size], 0)?[0] + rank as f64, 1.0);

    while let Some(step) = time.next(STEPS, || {
        let fields = State::new().field("u", &mut u).field("wide", &mut wide);
        fields.field("lists", &mut lists).per_rank("own", &mut own).equal("shared", &mut shared)
    })? {
        on_step(step);
        let pending = half.begin().scan(vec![own; 20], ops::Plus)?;
        u.local_mut().iter_mut().fold(own + shared, |with, cell| {
            *cell = stir(*cell, with);
            *cell
        });
        u.reduce(ops::Plus)?;
        let exchange = u.exchange_begin()?;
        wide.local_mut().iter_mut().for_each(|value| *value = stir(*value, own));
        wide.combine(ops::Plus)?;
        exchange.finalize()?;
        own = stir(total(wide.local()), u.local().sum());
        shared = comm.all_reduce(own + shared, ops::Plus)? % 8.0;

        // Long enough for a body that travels apart from its letter.
        let sent = comm.begin().send_synchronous(vec![own; 2100], next, 7)?;
        own = stir(own, comm.receive::<f64>(previous, 7)?[2099]);
        sent.finish()?;
        let root = step % size;
        let mut long = vec![own; 40];
        match step % 5 {
            0 => comm.broadcast(&mut long, root)?,
            1 => comm.reduce_in_place(&mut long, ops::Plus, root)?,
            2 => long = comm.gather(&long, root)?.unwrap_or(long),
            3 => long = comm.all_to_all(&vec![own; 8 * size])?,
            _ => {
                lists.owned_mut()[step % 3].push(own);
                lists.exchange()?;
                long = lists.local().concat();
            }
        }
        let arrivals = comm.sparse_exchange([(root, [own]), ((rank + step) % size, [shared])])?;
        long.extend(arrivals.into_iter().flat_map(|(_, list)| list));
        own = stir(stir(own, total(&long)), total(&pending.finish()?));
    }

    let sum = comm.all_reduce(own, ops::Plus)?;
    let values = u.local().into_iter().chain(wide.local()).copied().chain([own, shared, sum]);
    Ok(values.chain(lists.local().concat()).map(f64::to_bits).collect())
}
