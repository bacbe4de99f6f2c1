//! Mixed plans, sizes and delays on more ranks than cores, for an hour in the full form.

use std::time::{Duration, Instant};

use fastrand::Rng;
use ndhalo::ndarray::Ix2;
use ndhalo::{Communicator, DistributedArray, HaloBounds, Result, UnstructuredHalo, ops};

use crate::common::ring::Ring;
use crate::common::variant::ROUTES;
use crate::common::{count, for_each_isolated_job};
use crate::usage::Usage;

/// A plan with its values. Each call exchanges those of a round, and checks them.
type Exercise<'a> = Box<dyn FnMut(usize) -> Result<()> + 'a>;

/// Uniform on a log scale.
fn size_up_to(most: usize, rng: &mut Rng) -> usize {
    (most as f64).powf(rng.f64()) as usize
}

fn span(comm: &Communicator, rng: &mut Rng) -> Result<Exercise<'static>> {
    let mut ring = Ring::new(comm, size_up_to(60_000, rng))?;
    Ok(Box::new(move |round| {
        if round % 3 > 0 {
            return ring.check_round(round);
        }
        let mut values = ring.field(round);
        ring.halo.exchange_begin(&values)?;
        ring.halo.exchange_finalize(&mut values)?;
        ring.assert_exchanged(&values, round);
        Ok(())
    }))
}

fn array(comm: &Communicator, rng: &mut Rng) -> Result<Exercise<'static>> {
    let (shape, width) = ([(); 2].map(|()| 5 + size_up_to(300, rng)), rng.usize(1..4));
    let mut u = DistributedArray::<usize, Ix2>::zeros(comm, shape, HaloBounds::periodic(width))?;
    Ok(Box::new(move |round| {
        let value = |row, column| row % shape[0] * shape[1] + column % shape[1] + round;
        u.fill_with(|(row, column)| value(row, column));
        u.exchange()?;
        let first = [0, 1].map(|axis| u.owned_ranges()[axis].start + shape[axis] - width);
        let is_right = |((row, column), &cell)| cell == value(first[0] + row, first[1] + column);
        assert!(u.owned().is_empty() || u.local().indexed_iter().all(is_right), "round {round}");
        Ok(())
    }))
}

/// Each rank shows random cells of the one some places before it, and adds them back.
fn indices<'a>(comm: &'a Communicator, rng: &mut Rng) -> Result<Exercise<'a>> {
    let (rank, size, shift) = (comm.rank(), comm.size(), rng.usize(..comm.size()));
    let (cells, source) = (size_up_to(50_000, rng), (rank + size - shift) % size);
    let listed: Vec<usize> = (0..size_up_to(cells, rng)).map(|_| rng.usize(..cells)).collect();
    let ghosts: Vec<usize> = (cells..cells + listed.len()).collect();
    let len = cells + listed.len();
    let mut halo =
        UnstructuredHalo::new(comm, len, [((rank + shift) % size, &listed)], [(source, &ghosts)])?;
    Ok(Box::new(move |round| {
        let value = |rank: usize, cell: usize| cell * size + rank + round;
        let mut values: Vec<usize> = (0..len).map(|cell| value(rank, cell)).collect();
        let mut expected = values.clone();
        for (&cell, &ghost) in listed.iter().zip(&ghosts) {
            expected[ghost] = value(source, cell);
            expected[cell] += value(rank, cell);
        }
        halo.exchange(&mut values)?;
        halo.reduce(&mut values, ops::Plus)?;
        assert!(values == expected, "round {round}");
        Ok(())
    }))
}

fn collectives(comm: &Communicator, rng: &mut Rng) -> Result<Exercise<'static>> {
    let (part, len) = (comm.split(comm.rank() % rng.usize(1..3), 0)?, size_up_to(5_000, rng));
    Ok(Box::new(move |round| {
        let mut sums = vec![round; len];
        part.all_reduce_in_place(&mut sums, ops::Plus)?;
        assert!(sums.iter().all(|&sum| sum == round * part.size()), "round {round}");
        let before = (part.rank() + part.size() - 1) % part.size();
        let received = part.sparse_exchange([((part.rank() + 1) % part.size(), &sums)])?;
        assert!(received == [(before, sums)], "round {round}");
        Ok(())
    }))
}

/// Uses and replaces some plans at random, and drops them all. Every rank draws the same ones.
fn episode(comm: &Communicator, seed: u64) -> Result<()> {
    let (rng, own) = (&mut Rng::with_seed(seed), &mut Rng::with_seed(!seed ^ comm.rank() as u64));
    let build = |rng: &mut Rng| match rng.usize(..4) {
        0 => span(comm, rng),
        1 => array(comm, rng),
        2 => indices(comm, rng),
        _ => collectives(comm, rng),
    };
    let mut live = (0..4).map(|_| build(rng)).collect::<Result<Vec<_>>>()?;
    for round in 0..ROUNDS {
        let chosen = rng.usize(..live.len());
        if rng.usize(..30) == 0 {
            live[chosen] = build(rng)?;
        }
        // The longest delays count as stalls, which have messages of their own.
        match own.usize(..20_000) {
            0 => std::thread::sleep(Duration::from_millis(80)),
            1..200 => std::thread::sleep(Duration::from_micros(own.u64(..500))),
            _ => {}
        }
        live[chosen](round)?;
    }
    Ok(())
}

const ROUNDS: usize = 100;

#[test]
fn mixed_plans_stay_right_and_leave_the_process_flat() {
    // With MPI there are four jobs.
    let duration = Duration::from_millis(count(400, 900_000) as u64);
    for_each_isolated_job(5, ROUTES, |job| {
        job.succeeds(|comm| {
            let mut episodes = 0;
            let mut run_for = |duration: Duration| {
                let start = Instant::now();
                while comm.all_reduce(u8::from(start.elapsed() < duration), ops::Min)? == 1 {
                    episodes += 1;
                    episode(comm, episodes)?;
                }
                // The second is for the ranks that share this process.
                comm.barrier()?;
                let usage = Usage::now();
                comm.barrier().map(|()| usage)
            };
            let before = run_for(duration / 4)?;
            let after = run_for(duration * 3 / 4)?;
            if comm.rank() == 0 {
                println!(
                    "{job}: {} rounds\nfrom {before:?}\nto {after:?}",
                    episodes as usize * ROUNDS
                );
            }
            before.assert_flat_until(&after, 8);
            Ok(())
        });
    });
}
