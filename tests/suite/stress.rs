//! Many calls, with ranks as far out of step as the rules allow.

use fastrand::Rng;
use ndhalo::{Communicator, Entries, Result, UnstructuredHalo, ops};

use crate::common::ring::Ring;
use crate::common::variant::{ALL, LARGE_MESSAGES, LARGE_SHARED, MESSAGES, ROUTES, SHARED};
use crate::common::{count, dawdle, on_rank_counts};

/// Each rank feeds the next, and nothing flows back to hold the first one up.
struct Chain {
    halo: UnstructuredHalo,
    rank: usize,
}

impl Chain {
    fn new(comm: &Communicator) -> Result<Self> {
        let rank = comm.rank();
        let owned = (rank + 1 < comm.size()).then_some((rank + 1, [0]));
        let ghosts = rank.checked_sub(1).map(|before| (before, [1]));
        Ok(Self { halo: UnstructuredHalo::new(comm, 2, owned, ghosts)?, rank })
    }

    fn check_round(&mut self, round: usize, per_entry: usize, is_split: bool) -> Result<()> {
        let entry = |rank: usize| (0..per_entry).map(move |offset| [round, rank, offset]);
        let mut values: Vec<_> = entry(self.rank).chain(entry(self.rank)).collect();
        let entries = &mut Entries::new(&mut values, per_entry);
        if is_split {
            self.halo.exchange_begin(entries)?;
            self.halo.exchange_finalize(entries)?;
        } else {
            self.halo.exchange(entries)?;
        }
        let expected = entry(self.rank).chain(entry(self.rank.saturating_sub(1)));
        assert!(values.into_iter().eq(expected), "wrong values in round {round}");
        Ok(())
    }
}

#[test]
fn plans_in_flight_end_in_any_order_despite_random_delays() {
    const CALLS_PER_ROUND: usize = 5;
    on_rank_counts(&[2, 3], &[SHARED, MESSAGES, LARGE_SHARED, LARGE_MESSAGES], |comm| {
        let mut rng = Rng::with_seed(comm.rank() as u64);
        let mut split = [Ring::new(comm, 1)?, Ring::new(comm, 7)?, Ring::new(comm, 300)?];
        let (mut blocking, mut chain) = (Ring::new(comm, 24)?, Chain::new(comm)?);
        let mut order = [0, 1, 2];
        for round in 0..count(2_000, 1_000_000) / CALLS_PER_ROUND {
            let mut fields = split.each_ref().map(|ring| ring.field(round));
            rng.shuffle(&mut order);
            for plan in order {
                dawdle(&mut rng);
                split[plan].halo.exchange_begin(&fields[plan])?;
            }
            // Some plans end before the blocking calls, and the others after them.
            rng.shuffle(&mut order);
            let blocking_turn = rng.usize(..order.len());
            for (turn, plan) in order.into_iter().enumerate() {
                dawdle(&mut rng);
                if turn == blocking_turn {
                    blocking.check_round(round)?;
                    chain.check_round(round, 1 + round % 5, rng.bool())?;
                }
                split[rng.usize(..order.len())].halo.progress()?;
                split[plan].halo.exchange_finalize(&mut fields[plan])?;
                split[plan].assert_exchanged(&fields[plan], round);
            }
        }
        Ok(())
    });
}

#[test]
fn a_one_way_sender_never_overruns_a_slow_receiver() {
    on_rank_counts(&[3], ALL, |comm| {
        let (mut rng, mut chain) = (Rng::with_seed(comm.rank() as u64), Chain::new(comm)?);
        (0..count(500, 100_000)).try_for_each(|round| {
            (0..comm.rank() * 4).for_each(|_| dawdle(&mut rng));
            chain.check_round(round, 4, rng.bool())
        })
    });
}

#[test]
fn entries_grow_and_shrink_on_one_plan() {
    on_rank_counts(&[3], ALL, |comm| {
        let mut rng = Rng::with_seed(comm.rank() as u64);
        for _ in 0..count(1, 50) {
            let mut chain = Chain::new(comm)?;
            let growing = std::iter::successors(Some(1), |size| Some(size * 3 / 2 + 1));
            let sizes = growing.take_while(|&size| size < 30_000).flat_map(|size| [size, 1]);
            for (round, per_entry) in sizes.enumerate() {
                dawdle(&mut rng);
                chain.check_round(round, per_entry, rng.bool())?;
            }
        }
        Ok(())
    });
}

/// With more ranks than cores, a wait that does not yield would exhaust the time limit.
#[test]
fn twenty_seven_ranks_keep_moving() {
    on_rank_counts(&[27], ROUTES, |comm| {
        let mut ring = Ring::new(comm, 3)?;
        for round in 0..count(60, 5_000) {
            ring.check_round(round)?;
            assert_eq!(comm.all_reduce(round, ops::Plus)?, 27 * round);
        }
        Ok(())
    });
}
