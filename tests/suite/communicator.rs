//! Collectives and messages, against results that each rank works out alone.

use fastrand::Rng;
use ndhalo::{Communicator, Error, ErrorKind, Result, ops};

use crate::common::variant::SHARED;
use crate::common::{RANK_COUNTS, assert_error, count, on_rank_counts};

/// Nothing; on both sides of what travels with a collective's first step; past eager limits.
const LENS: [usize; 7] = [0, 1, 4, 8, 9, 100, 20_000];

/// The communicator does not use shared slots, so one variant is enough.
fn on_every_count(body: impl Fn(&Communicator) -> Result<()> + Sync) {
    on_rank_counts(RANK_COUNTS, &[SHARED], body);
}

fn values_of(rank: usize, len: usize) -> Vec<u64> {
    let mut rng = Rng::with_seed(rank as u64);
    (0..len).map(|_| rng.u64(..)).collect()
}

/// Composes the maps `x -> ax + b` that the halves stand for: associative, but not commutative.
fn compose(first: u64, second: u64) -> u64 {
    let [(a, b), (c, d)] = [first, second].map(|map| ((map >> 32) as u32 | 1, map as u32));
    u64::from(a.wrapping_mul(c)) << 32 | u64::from(b.wrapping_mul(c).wrapping_add(d))
}

#[test]
fn no_rank_leaves_a_barrier_before_all_have_come() {
    on_every_count(|comm| {
        let now = || std::time::UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64;
        for late in 0..comm.size() {
            if comm.rank() == late {
                std::thread::sleep(std::time::Duration::from_millis(2));
            }
            let came = now();
            comm.barrier()?;
            let left = now();
            assert!(comm.all_reduce(came, ops::Max)? <= left);
        }
        Ok(())
    });
}

#[test]
fn broadcast_copies_from_any_root() {
    on_every_count(|comm| {
        for (len, root) in LENS.into_iter().flat_map(|len| [(len, 0), (len, comm.size() - 1)]) {
            let mut data = values_of(comm.rank(), len);
            comm.broadcast(&mut data, root)?;
            assert!(data == values_of(root, len), "{len} values from rank {root}");
        }
        Ok(())
    });
}

#[test]
fn all_reduce_combines_in_rank_order() {
    on_every_count(|comm| {
        for len in LENS {
            let mut values = values_of(comm.rank(), len);
            comm.all_reduce_in_place(&mut values, compose)?;
            let expected = (0..comm.size()).map(|rank| values_of(rank, len)).reduce(|all, next| {
                all.into_iter().zip(next).map(|(first, second)| compose(first, second)).collect()
            });
            assert!(Some(values) == expected, "{len} values");
        }
        Ok(())
    });
}

#[test]
fn all_reduce_applies_the_built_in_ops() {
    on_every_count(|comm| {
        let (own, size) = (comm.rank() + 1, comm.size());
        assert_eq!(comm.all_reduce(own, ops::Plus)?, (1..=size).sum::<usize>());
        assert_eq!(comm.all_reduce(own, ops::Multiplies)?, (1..=size).product::<usize>());
        assert_eq!(comm.all_reduce(own, ops::Max)?, size);
        assert_eq!(comm.all_reduce(own, ops::Min)?, 1);
        assert_eq!(comm.all_reduce(own, ops::Second)?, size);
        for odd_one in 1..=size {
            let value = if own == odd_one { f64::NAN } else { own as f64 };
            assert!(comm.all_reduce(value, ops::Max)?.is_nan());
            assert!(comm.all_reduce(value, ops::Min)?.is_nan());
        }
        Ok(())
    });
}

#[test]
fn gathers_join_in_rank_order() {
    on_every_count(|comm| {
        for len in LENS {
            let (own, root) = (values_of(comm.rank(), len), len % comm.size());
            let all: Vec<u64> = (0..comm.size()).flat_map(|rank| values_of(rank, len)).collect();
            assert!(comm.all_gather(&own)? == all, "{len} values");
            assert!(comm.gather(&own, root)? == (comm.rank() == root).then_some(all));
        }
        Ok(())
    });
}

#[test]
fn split_orders_by_key_and_then_by_rank() {
    on_every_count(|comm| {
        let (color, key) = (|rank: usize| rank % 2, |rank: usize| -(rank as i64 / 3));
        let part = comm.split(color(comm.rank()), key(comm.rank()))?;
        let mut members: Vec<usize> =
            (0..comm.size()).filter(|&rank| color(rank) == color(comm.rank())).collect();
        members.sort_by_key(|&rank| key(rank));
        assert_eq!(part.all_gather(&[comm.rank()])?, members);
        assert_eq!((members[part.rank()], part.size()), (comm.rank(), members.len()));

        members.reverse();
        assert_eq!(part.split(0, -(part.rank() as i64))?.all_gather(&[comm.rank()])?, members);
        Ok(())
    });
}

#[test]
fn sparse_exchanges_back_to_back_keep_apart() {
    on_every_count(|comm| {
        let sent_by = |rank: usize, round: usize| {
            let mut rng = Rng::with_seed((round * comm.size() + rank) as u64);
            let message = |_| {
                let len = if rng.usize(..16) == 0 { 20_000 } else { rng.usize(..4) };
                (rng.usize(..comm.size()), vec![rng.u32(..); len])
            };
            (0..(rank + round) % 4).map(message).collect::<Vec<_>>()
        };
        for round in 0..count(40, 2_000) {
            let to_us = |source| {
                let ours = sent_by(source, round).into_iter().filter(|(to, _)| *to == comm.rank());
                ours.map(move |(_, values)| (source, values))
            };
            let expected: Vec<_> = (0..comm.size()).flat_map(to_us).collect();
            assert!(
                comm.sparse_exchange(sent_by(comm.rank(), round))? == expected,
                "round {round}"
            );
        }
        Ok(())
    });
}

#[test]
fn all_ranks_may_send_before_any_receives() {
    on_every_count(|comm| {
        let (next, before) = neighbours(comm);
        for len in [0, 1, 500_000] {
            comm.send(&values_of(comm.rank(), len), next, 0)?;
            assert!(comm.receive::<u64>(before, 0)? == values_of(before, len), "{len} values");
        }
        Ok(())
    });
}

#[test]
fn messages_keep_their_order_within_a_tag_and_communicator() {
    on_every_count(|comm| {
        let ((next, before), twin) = (neighbours(comm), comm.split(0, 0)?);
        let streams = [(comm, 0), (comm, u32::MAX), (&twin, 0)];
        for len in LENS.into_iter().rev() {
            for (stream, (comm, tag)) in streams.into_iter().enumerate() {
                comm.send(&values_of(stream, len), next, tag)?;
            }
        }
        for (stream, (comm, tag)) in streams.into_iter().enumerate().rev() {
            for len in LENS.into_iter().rev() {
                assert!(comm.receive::<u64>(before, tag)? == values_of(stream, len));
            }
        }
        Ok(())
    });
}

#[test]
fn agree_gives_every_rank_the_lowest_ranks_error() {
    on_every_count(|comm| {
        let (rank, lowest) = (comm.rank(), comm.size() / 2);
        let outcome = if rank < lowest { Ok(()) } else { Err(Error::other(format!("no {rank}"))) };
        let message = format!("rank {lowest}: no {lowest}");
        assert_error(comm.agree(outcome), ErrorKind::Other, &[&message]);
        assert_eq!(comm.agree(Ok(rank))?, rank);
        Ok(())
    });
}

/// The next rank on a ring, and the one before.
fn neighbours(comm: &Communicator) -> (usize, usize) {
    ((comm.rank() + 1) % comm.size(), (comm.rank() + comm.size() - 1) % comm.size())
}
