//! Finds the slowest pair of ranks by timing each pair's share of the pattern on its own.

use ndhalo::{Communicator, Result};

use super::Storage;
use super::timing::{Pace, Stopwatch};
use crate::pattern::Pattern;
use crate::setting::all_gather_lists;

#[derive(Clone, Copy, Debug)]
pub struct Pair {
    /// Ascending.
    pub ranks: [usize; 2],
    /// Microseconds an exchange.
    pub time: f64,
}

/// `whole_time` is the time of the whole pattern. **Collective.**
pub fn slowest(
    comm: &Communicator,
    pattern: &Pattern,
    field: &mut impl Storage,
    whole_time: f64,
    pace: Pace<'_>,
) -> Result<Option<Pair>> {
    let rank = comm.rank();
    let peers_by_rank = all_gather_lists(comm, &pattern.peers())?;
    let pairs: Vec<_> = (peers_by_rank.iter().enumerate())
        .flat_map(|(rank, peers)| peers.iter().map(move |&peer| [rank, peer]))
        .filter(|[low, high]| low <= high)
        .collect();
    if let [ranks] = pairs[..] {
        return Ok(Some(Pair { ranks, time: whole_time }));
    }

    let mut timed = Vec::new();
    for heat in heats(&pairs, comm.size()) {
        let mine = heat.iter().find(|pair| pair.contains(&rank));
        let couple = comm.split(mine.map_or(rank, |pair| pair[0]), rank as i64)?;
        let time = mine.map(|&[low, high]| {
            let share = pattern.only_with(low + high - rank, couple.size() - 1 - couple.rank());
            let mut plan = field.plan(&couple, &share)?;
            let stopwatch = Stopwatch::new(&couple, &share, field, pace)?;
            Ok(stopwatch.race(field, &mut [plan.as_mut()])?[0])
        });
        let times = comm.all_gather(&[comm.agree(time.unwrap_or(Ok(0.0)))?])?;
        timed.extend(heat.iter().map(|&ranks| Pair { ranks, time: times[ranks[0]] }));
    }
    Ok(timed.into_iter().max_by(|a, b| a.time.total_cmp(&b.time)))
}

/// Sorts pairs into heats in which no rank appears twice. A heat's pairs run at the same time, so
/// the cost follows the number of a rank's neighbours, not the number of ranks.
fn heats(pairs: &[[usize; 2]], ranks: usize) -> Vec<Vec<[usize; 2]>> {
    let mut waiting = pairs.to_vec();
    let mut heats = Vec::new();
    while !waiting.is_empty() {
        let mut busy = vec![false; ranks];
        let heat = waiting.extract_if(.., |&mut [low, high]| {
            let free = !busy[low] && !busy[high];
            if free {
                (busy[low], busy[high]) = (true, true);
            }
            free
        });
        heats.push(heat.collect());
    }
    heats
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::field::Field;
    use crate::pattern::{Direction, Face, Layout};

    #[test]
    fn a_ring_needs_two_or_three_heats() {
        let ring = [[0, 1], [0, 3], [1, 2], [2, 3]];
        assert_eq!(heats(&ring, 4), [[[0, 1], [2, 3]], [[0, 3], [1, 2]]]);
        assert_eq!(heats(&[[0, 1], [0, 2], [1, 2]], 3).len(), 3);
    }

    #[test]
    fn the_pair_with_far_more_cells_is_the_slowest() {
        const HEAVY: usize = 1 << 20;
        let found = ndhalo::run(3, |comm| {
            let links: &[_] = match comm.rank() {
                0 => &[(1, 0, 1)],
                1 => &[(0, 0, 1), (2, 2, HEAVY)],
                _ => &[(1, 2, HEAVY)],
            };
            let pattern = Pattern {
                len: 2 + 2 * HEAVY,
                owned: links.iter().map(|&(peer, at, n)| Face::run(peer, at, n)).collect(),
                halo: links.iter().map(|&(peer, at, n)| Face::run(peer, at + n, n)).collect(),
                layout: Layout::Blocks,
                direction: Direction::Exchange,
            };
            slowest(
                comm,
                &pattern,
                &mut Field::zeroed(pattern.len)?,
                0.0,
                Pace { before_round: &|| (), is_quick: true },
            )
        });
        for pair in found.unwrap() {
            assert_eq!(pair.unwrap().ranks, [1, 2]);
        }
    }
}
