//! What a rank shares with the others on its node: cores and memory.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Instant;

use bytemuck::{Pod, Zeroable};
use parking_lot::Mutex;
use rayon::{ThreadPool, ThreadPoolBuilder};

use super::{Communicator, Kind};
use crate::Result;
use crate::error::error;
use crate::transport::shared::{Arena, ArenaId, PeerArena};
use crate::transport::{Split, ThreadSupport};

/// A rank's main function runs on its pool, so it gets more than a main thread's usual stack.
const STACK_BYTES: usize = 16 << 20;

const MAX_POOL_THREADS: usize = 1024;

pub(crate) struct Node {
    /// The job's ranks that are here, in order.
    ranks: Vec<usize>,
    cores: Vec<usize>,
    has_own_core: bool,
    pub(super) started: Instant,
    pool: Pool,
    arena: Option<Arena>,
    peer_arenas: Mutex<HashMap<usize, PeerArena>>,
}

/// A rank's Rayon pool, if it may have threads.
#[derive(Clone)]
pub(crate) struct Pool(Option<Arc<ThreadPool>>);

impl Pool {
    pub(crate) fn threads(&self) -> usize {
        self.0.as_ref().map_or(1, |pool| pool.current_num_threads())
    }

    pub(crate) fn install<R: Send>(&self, work: impl FnOnce() -> R + Send) -> R {
        match &self.0 {
            Some(pool) => pool.install(work),
            None => work(),
        }
    }

    /// Runs `work` on this thread, and what it spawns on the pool.
    pub(crate) fn in_place_scope<'a>(&self, work: impl FnOnce(&rayon::Scope<'a>)) {
        self.0.as_ref().expect("a rank with several threads has a pool").in_place_scope(work);
    }
}

impl Communicator {
    /// Finds this rank's share of its node. Collective over the whole job.
    pub(crate) fn settle(&self) -> Result<()> {
        let (runtime, settings) = (self.runtime(), self.runtime().settings());
        let neighbours = self.split_by(Kind::SplitByNode, Ok(Split::Node))?;
        let binding = CoreSet::of_this_thread();
        let bindings = neighbours.all_gather(&[binding])?;
        let share = binding.share_among(&bindings, usable_cores());

        let threads = settings.pool_threads.map_or((share as usize).max(1), NonZeroUsize::get);
        let pool = match runtime.transport().thread_support() {
            ThreadSupport::Single => Ok(None),
            _ => start_pool(self.rank(), threads).map(Some),
        };
        let pool = Pool(self.agree(pool)?);
        // Without an arena the transport carries everything.
        let arena = || Arena::new(runtime.transport().in_process(), settings.largest_slot).ok();
        runtime.node.get_or_init(|| Node {
            ranks: (0..neighbours.size()).map(|rank| neighbours.job_rank(rank)).collect(),
            cores: binding.cores().collect(),
            has_own_core: share >= 1.0,
            started: Instant::now(),
            pool,
            arena: settings.shared_memory.then(arena).flatten(),
            peer_arenas: Mutex::default(),
        });
        neighbours.put_up_pigeonholes()?;
        self.put_up_board()?;
        self.attach_observers()
    }
}

fn start_pool(rank: usize, threads: usize) -> Result<Arc<ThreadPool>> {
    if threads > MAX_POOL_THREADS {
        return Err(error!(
            InvalidArgument,
            "a pool of {threads} threads is too large; use at most {MAX_POOL_THREADS}"
        ));
    }
    let builder = ThreadPoolBuilder::new().num_threads(threads).stack_size(STACK_BYTES);
    let pool = builder.thread_name(move |_| format!("rank {rank}")).build();
    pool.map(Arc::new).map_err(|cause| error!(System, "cannot start {threads} threads: {cause}"))
}

impl Node {
    pub(crate) fn ranks(&self) -> &[usize] {
        &self.ranks
    }

    pub(crate) fn holds(&self, job_rank: usize) -> bool {
        self.ranks.binary_search(&job_rank).is_ok()
    }

    pub(crate) fn cores(&self) -> &[usize] {
        &self.cores
    }

    /// Whether spinning would keep no other rank from running.
    #[inline]
    pub(crate) fn has_own_core(&self) -> bool {
        self.has_own_core
    }

    pub(crate) fn pool(&self) -> &Pool {
        &self.pool
    }

    pub(crate) fn arena(&self) -> Option<&Arena> {
        self.arena.as_ref()
    }

    /// A neighbour's arena, if the system lets us open it.
    pub(crate) fn peer_arena(&self, job_rank: usize, id: ArenaId) -> Option<PeerArena> {
        Some(match self.peer_arenas.lock().entry(job_rank) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(new) => new.insert(self.arena()?.open_peer(id).ok()?).clone(),
        })
    }
}

/// The cores that this thread can keep busy; fewer than its binding under a CPU quota.
fn usable_cores() -> usize {
    std::thread::available_parallelism().map_or(1, NonZeroUsize::get)
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct CoreSet([u64; 16]);

impl CoreSet {
    const CAPACITY: usize = 1024;

    fn new(cores: impl IntoIterator<Item = usize>) -> Self {
        let mut set = Self::zeroed();
        cores.into_iter().for_each(|core| set.0[core / 64] |= 1 << (core % 64));
        set
    }

    fn of_this_thread() -> Self {
        #[cfg(target_os = "linux")]
        if let Ok(binding) = rustix::thread::sched_getaffinity(None) {
            return Self::new((0..Self::CAPACITY).filter(|&core| binding.is_set(core)));
        }
        Self::new(0..usable_cores().min(Self::CAPACITY))
    }

    fn has(&self, core: usize) -> bool {
        self.0[core / 64] >> (core % 64) & 1 == 1
    }

    fn cores(&self) -> impl Iterator<Item = usize> {
        (0..Self::CAPACITY).filter(|&core| self.has(core))
    }

    /// Our cores, each divided among the ranks that are bound to it.
    fn share_among(&self, bindings: &[Self], usable: usize) -> f64 {
        // A spare's list has the lost rank's cores in place of its own.
        let users = |core| bindings.iter().filter(|binding| binding.has(core)).count().max(1);
        let share: f64 = self.cores().map(|core| 1.0 / users(core) as f64).sum();
        let quota = (usable as f64 / self.cores().count() as f64).min(1.0);
        // Thirds must add up to one.
        share * quota + 1e-9
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn threads(bindings: &[std::ops::Range<usize>], usable: usize) -> usize {
        let bindings: Vec<_> = bindings.iter().cloned().map(CoreSet::new).collect();
        bindings[0].share_among(&bindings, usable) as usize
    }

    #[test]
    fn a_rank_gets_its_share_of_the_cores_it_is_bound_to() {
        assert_eq!(threads(&[0..1, 1..2], 1), 1);
        assert_eq!(threads(&[0..12, 0..12, 0..12], 12), 4);
        assert_eq!(threads(&[0..8, 0..8, 8..16, 8..16], 8), 4);
        assert_eq!(threads(&[0..2, 0..2, 0..2], 2), 0);
    }

    #[test]
    fn a_cpu_quota_shrinks_the_share() {
        assert_eq!(threads(&[0..128, 0..128], 4), 2);
    }
}
