//! Sparse exchanges in every mode, back to back.

use fastrand::Rng;
use ndhalo::{Communicator, Result, Senders};

use super::on_every_count;
use crate::common::variant::SHARED;
use crate::common::{count, dawdle, on_rank_counts};

type Lists = Vec<(usize, Vec<u32>)>;

/// Up to three lists, to any ranks. Each value tells its round and sender.
fn sent_by(rank: usize, size: usize, round: usize) -> Lists {
    let seed = round * size + rank;
    let mut rng = Rng::with_seed(seed as u64);
    let list = |number: usize| {
        let len = if rng.usize(..64) == 0 { 5_000 } else { rng.usize(..4) };
        (rng.usize(..size), vec![(4 * seed + number) as u32; len])
    };
    (0..(rank + round) % 4).map(list).collect()
}

fn sent_to(rank: usize, size: usize, round: usize) -> Lists {
    let from = |source| {
        let ours = sent_by(source, size, round).into_iter().filter(|(to, _)| *to == rank);
        ours.map(move |(_, values)| (source, values))
    };
    (0..size).flat_map(from).collect()
}

/// One exchange in which the receiver knows the senders and sizes of `expected`, or less.
fn exchange(comm: &Communicator, mode: usize, sent: Lists, expected: &Lists) -> Result<Lists> {
    let sizes: Vec<_> = expected.iter().map(|(source, list)| (*source, list.len())).collect();
    let sources: Vec<_> = expected.iter().map(|(source, _)| *source).collect();
    match mode {
        0 | 1 => comm.sparse_exchange(sent),
        2 => comm.sparse_exchange_from(sent, &sources),
        3 => {
            let mut lists: Lists =
                sizes.iter().map(|&(source, len)| (source, vec![0; len])).collect();
            let buffers = lists.iter_mut().map(|(source, list)| (*source, &mut list[..]));
            comm.sparse_exchange_into(sent, buffers).map(|()| lists)
        }
        _ => {
            let senders = [Senders::Unknown, Senders::Known(&sources), Senders::Sized(&sizes)];
            let mut memory = vec![0; sizes.iter().map(|(_, len)| len).sum()];
            let (mut free, mut placed) = (&mut memory[..], Vec::new());
            comm.sparse_exchange_with(sent, senders[mode - 4], |source, len| {
                placed.push((source, len));
                free.split_off_mut(..len).unwrap()
            })?;
            let mut rest = &memory[..];
            let list = |(source, len)| (source, rest.split_off(..len).unwrap().to_vec());
            Ok(placed.into_iter().map(list).collect())
        }
    }
}

fn check_rounds(comm: &Communicator, rounds: usize) -> Result<()> {
    let (rank, size) = (comm.rank(), comm.size());
    let (mut modes, mut delays) = (Rng::with_seed(0), Rng::with_seed(1 + rank as u64));
    for round in 0..rounds {
        let (mode, expected) = (modes.usize(..7), sent_to(rank, size, round));
        dawdle(&mut delays);
        let received = exchange(comm, mode, sent_by(rank, size, round), &expected)?;
        assert!(received == expected, "round {round}, mode {mode}");
    }
    Ok(())
}

#[test]
fn every_mode_gives_the_lists_sorted_by_source() {
    on_every_count(&[|comm| check_rounds(comm, count(100, 10_000))]);
}

#[test]
fn ten_thousand_rounds_with_random_delays_lose_and_mix_nothing() {
    on_rank_counts(&[3], &[SHARED], |comm| check_rounds(comm, 10_000));
}
