//! What a call on a pattern must give, worked out serially, and the calls that are checked by it.

use std::any::type_name;
use std::collections::HashSet;

use bytemuck::{Pod, bytes_of, cast_slice};
use fastrand::Rng;
use ndhalo::ops::Op;
use ndhalo::{Communicator, Entries, Group, HaloImpl, Result, Route};

use super::pattern::Pattern;
use crate::common::count;
use crate::common::variant::TUNING_CALLS;

/// Makes a value from random bits.
pub type Sample<T> = fn(u64) -> T;

/// Makes a call on some values, split or not, and tells the routes that it took.
type MakeCall<'a, T> = &'a mut dyn FnMut(&mut [T], bool) -> Result<Vec<Route>>;

#[derive(Clone, Copy)]
pub enum Call<T> {
    Exchange,
    Reduce(fn(T, T) -> T),
}

pub struct Oracle<'a> {
    pattern: &'a Pattern,
    rank: usize,
    /// Draws alike on all ranks.
    rng: Rng,
    /// How many consecutive values make an entry.
    pub per_entry: usize,
    /// The routes that the checked calls took.
    pub routes: HashSet<Route>,
}

impl<'a> Oracle<'a> {
    pub fn new(comm: &Communicator, pattern: &'a Pattern, seed: usize) -> Self {
        let rng = Rng::with_seed(seed as u64);
        Self { pattern, rank: comm.rank(), rng, per_entry: 1, routes: HashSet::new() }
    }

    pub fn check_exchange<T: Pod>(
        &mut self,
        halo: &mut HaloImpl<impl Group>,
        sample: Sample<T>,
    ) -> Result<()> {
        let per_entry = self.per_entry;
        self.check(sample, Call::Exchange, &mut |values, is_split| {
            let values = &mut Entries::new(values, per_entry);
            if is_split {
                halo.exchange_begin(values)?;
                halo.progress()?;
                halo.exchange_finalize(values)?;
            } else {
                halo.exchange(values)?;
            }
            Ok(halo.neighbours().filter_map(|neighbour| neighbour.route).collect())
        })
    }

    /// `reference` is what `op` should do.
    pub fn check_reduce<T: Pod>(
        &mut self,
        halo: &mut HaloImpl<impl Group>,
        sample: Sample<T>,
        op: impl Op<T> + Copy,
        reference: fn(T, T) -> T,
    ) -> Result<()> {
        let per_entry = self.per_entry;
        self.check(sample, Call::Reduce(reference), &mut |values, is_split| {
            let values = &mut Entries::new(values, per_entry);
            if is_split {
                halo.reduce_begin(values)?;
                halo.reduce_finalize(values, op)?;
            } else {
                halo.reduce(values, op)?;
            }
            Ok(halo.neighbours().filter_map(|neighbour| neighbour.route).collect())
        })
    }

    /// Checks `make_call` on changing values, often enough to see each method for large messages.
    /// In every third round each rank chooses for itself whether to split its call.
    pub fn check<T: Pod>(
        &mut self,
        sample: Sample<T>,
        call: Call<T>,
        make_call: MakeCall<'_, T>,
    ) -> Result<()> {
        let len = self.pattern.lens[self.rank] * self.per_entry;
        // A slot comes back after two rounds, so three sets of values show any that are stale.
        let mut cases = Vec::new();
        for _ in 0..count(3, TUNING_CALLS) {
            let seed = self.rng.u64(..);
            let before = |rank: usize, index: usize| {
                sample(scrambled(seed ^ ((rank as u64) << 32 | index as u64)))
            };
            let values: Vec<T> = (0..len).map(|index| before(self.rank, index)).collect();
            cases.push((self.after(call, values.clone(), before), values));
        }
        for (round, (expected, values)) in (0..TUNING_CALLS).zip(cases.iter().cycle()) {
            let is_split = round % 3 == 2 && self.rng.u64(..) >> self.rank & 1 == 1;
            let mut values = values.clone();
            self.routes.extend(make_call(&mut values, is_split)?);

            if cast_slice::<T, u8>(&values) != cast_slice::<T, u8>(expected) {
                let differs =
                    |&index: &usize| bytes_of(&values[index]) != bytes_of(&expected[index]);
                let index = (0..len).find(differs).expect("they differ");
                panic!(
                    "round {round} on {} ranks: {} number {index} is {:02x?}, not {:02x?}",
                    self.pattern.lens.len(),
                    type_name::<T>(),
                    bytes_of(&values[index]),
                    bytes_of(&expected[index])
                );
            }
        }
        Ok(())
    }

    /// All reads see the values from before the call, and land by source rank, then list order.
    fn after<T: Copy>(
        &self,
        call: Call<T>,
        mut values: Vec<T>,
        before: impl Fn(usize, usize) -> T,
    ) -> Vec<T> {
        let ends = self.pattern.edges.iter().map(|edge| match call {
            Call::Exchange => (&edge.owned, &edge.ghosts),
            Call::Reduce(_) => (&edge.ghosts, &edge.owned),
        });
        let mut arriving: Vec<_> = ends.filter(|(_, target)| target.rank == self.rank).collect();
        arriving.sort_by_key(|(source, _)| source.rank);
        for (source, target) in arriving {
            for (from, to) in source.positions.iter().zip(&target.positions) {
                for offset in 0..self.per_entry {
                    let incoming = before(source.rank, from * self.per_entry + offset);
                    let current = &mut values[to * self.per_entry + offset];
                    *current = match call {
                        Call::Exchange => incoming,
                        Call::Reduce(op) => op(*current, incoming),
                    };
                }
            }
        }
        values
    }
}

/// A generator would be slow in a build without optimization.
fn scrambled(number: u64) -> u64 {
    let product = number as u128 * (number ^ 0x9e37_79b9_7f4a_7c15) as u128;
    (product ^ product >> 64) as u64
}
