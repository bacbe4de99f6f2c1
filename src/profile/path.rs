//! The critical path, from one word on each message and a bounded record on each rank.
//!
//! A rank's *clock* advances while it works, stands still while it communicates, and jumps to any
//! later clock that a message brings. So it shows the length of the longest chain of work that
//! leads here, and the greatest at the end is the critical path's.
//!
//! To learn what that chain is made of, the clock's axis has *marks*. The word on a message also
//! names the rank whose work took the chain across the latest mark. A rank that crosses one notes
//! its region, and the rank that crossed the mark before. Following those notes back from the end
//! samples the critical path exactly, once at each mark. Marks spread out as floating-point numbers
//! do, so a long run keeps little more than a short one.

use std::collections::BTreeMap;

/// Each doubling of the clock has this many marks.
const MARKS_PER_OCTAVE: u64 = 1024;

/// The ticks between the first marks.
const FINEST: u64 = 256;

/// The latest marks cover all but 1/128 of the path.
const MARKS_KEPT: usize = 7 * MARKS_PER_OCTAVE as usize;

/// A note is a rank above this many bits of region.
pub(super) const REGION_BITS: u32 = 12;

/// How a clock and a rank share a word.
#[derive(Clone, Copy)]
pub(super) struct Scale {
    rank_bits: u32,
}

impl Scale {
    pub(super) const MAX_RANKS: usize = 1 << (u32::BITS - REGION_BITS);

    pub(super) fn of(ranks: usize) -> Self {
        Self { rank_bits: ranks.next_power_of_two().ilog2() }
    }

    /// A tick is a nanosecond, or more if a word would otherwise not last for seven weeks.
    fn tick_bits(self) -> u32 {
        self.rank_bits.saturating_sub(12)
    }

    fn split(self, stamp: u64) -> (u64, u32) {
        (stamp >> self.rank_bits, (stamp % (1 << self.rank_bits)) as u32)
    }

    /// The nanoseconds that a stamp's clock shows.
    pub(super) fn nanoseconds(self, stamp: u64) -> u64 {
        self.split(stamp).0 << self.tick_bits()
    }
}

/// The number of the last mark that is not after `ticks`.
fn mark_before(ticks: u64) -> usize {
    let steps = ticks / FINEST;
    let octave = (steps / MARKS_PER_OCTAVE).checked_ilog2().unwrap_or(0);
    (u64::from(octave) * MARKS_PER_OCTAVE + (steps >> octave)) as usize
}

fn ticks_at(mark: usize) -> u64 {
    let octave = (mark as u64 / MARKS_PER_OCTAVE).saturating_sub(1);
    ((mark as u64 - octave * MARKS_PER_OCTAVE) << octave) * FINEST
}

pub(super) struct Clock {
    scale: Scale,
    rank: u32,
    ticks: u64,
    /// The rank whose work crossed the latest mark.
    crosser: u32,
    /// By mark. Those that this rank has jumped over are never read.
    notes: Vec<u32>,
}

impl Clock {
    pub(super) fn new(rank: usize, scale: Scale) -> Self {
        Self { scale, rank: rank as u32, ticks: 0, crosser: rank as u32, notes: Vec::new() }
    }

    /// Counts work in `region` between two times in nanoseconds.
    pub(super) fn work(&mut self, [from, to]: [u64; 2], region: u32) {
        let (before, bits) = (mark_before(self.ticks), self.scale.tick_bits());
        self.ticks += (to >> bits) - (from >> bits);
        let latest = mark_before(self.ticks);
        if latest > before {
            self.notes.resize(before + 1, 0);
            self.notes.push(self.crosser << REGION_BITS | region);
            self.notes.resize(latest + 1, self.rank << REGION_BITS | region);
            self.crosser = self.rank;
        }
    }

    /// What a message carries. Greater stamps have later clocks.
    pub(super) fn stamp(&self) -> u64 {
        self.ticks << self.scale.rank_bits | u64::from(self.crosser)
    }

    pub(super) fn receive(&mut self, stamp: u64) {
        if stamp > self.stamp() {
            (self.ticks, self.crosser) = self.scale.split(stamp);
        }
    }

    /// The notes worth keeping, after the mark of the first.
    pub(super) fn notes(&self) -> (usize, &[u32]) {
        let first = self.notes.len().saturating_sub(MARKS_KEPT);
        (first, &self.notes[first..])
    }
}

/// The share of each rank and region in the chain that ends with `stamp`, from every rank's
/// [`notes`](Clock::notes).
pub(super) fn trace(stamp: u64, notes: &[(usize, &[u32])]) -> BTreeMap<(usize, u32), f64> {
    let (ticks, mut rank) = Scale::of(notes.len()).split(stamp);
    let last = mark_before(ticks);
    let first = (last + 1).saturating_sub(MARKS_KEPT).max(1);
    let (covered, mut shares) = (ticks_at(last) - ticks_at(first - 1), BTreeMap::new());
    for mark in (first..=last).rev() {
        let (offset, notes) = notes[rank as usize];
        let (note, span) = (notes[mark - offset], ticks_at(mark) - ticks_at(mark - 1));
        *shares.entry((rank as usize, note % (1 << REGION_BITS))).or_default() +=
            span as f64 / covered as f64;
        rank = note >> REGION_BITS;
    }
    shares
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marks_and_ticks_are_inverse() {
        for mark in 0..30_000 {
            assert_eq!(mark_before(ticks_at(mark)), mark);
            assert_eq!(mark_before(ticks_at(mark + 1) - 1), mark);
        }
    }

    /// The oracle carries a whole breakdown of the chain on every message.
    #[test]
    fn the_samples_agree_with_the_whole_chain() {
        for (seed, ranks, longest) in
            [(1, 1, 1_000), (2, 3, 50_000), (3, 7, 40_000_000), (4, 5_000, 9_000_000)]
        {
            let (mut random, scale) = (fastrand::Rng::with_seed(seed), Scale::of(ranks));
            let mut clocks: Vec<_> = (0..ranks).map(|rank| Clock::new(rank, scale)).collect();
            let mut chains = vec![BTreeMap::<(usize, u32), u64>::new(); ranks];
            let mut times = vec![0; ranks];
            for _ in 0..20_000 {
                let [from, to] = [(); 2].map(|()| ranks - 1 - random.usize(..ranks.min(7)));
                let (region, work) =
                    (random.u32(..2), random.u64(..longest) * (1 + from as u64 % 3));
                clocks[from].work([times[from], times[from] + work], region);
                times[from] += work;
                *chains[from].entry((from, region)).or_default() += work;
                let stamp = clocks[from].stamp();
                clocks[to].receive(stamp);
                if chains[from].values().sum::<u64>() > chains[to].values().sum() {
                    chains[to] = chains[from].clone();
                }
            }
            let chain = chains.iter().max_by_key(|chain| chain.values().sum::<u64>()).unwrap();
            let length = chain.values().sum::<u64>() as f64;
            let stamp = clocks.iter().map(Clock::stamp).max().unwrap();
            assert!((scale.nanoseconds(stamp) as f64 / length - 1.0).abs() < 1e-6);
            let shares = trace(stamp, &clocks.iter().map(Clock::notes).collect::<Vec<_>>());
            assert!(shares.keys().all(|key| chain.contains_key(key)));
            for (key, &work) in chain {
                let share = shares.get(key).unwrap_or(&0.0);
                assert!((share - work as f64 / length).abs() < 0.03, "{key:?} of {ranks}: {share}");
            }
        }
    }
}
