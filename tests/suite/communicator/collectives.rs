//! Every collective, in its blocking, non-blocking and persistent form.

use ndhalo::num_complex::Complex;
use ndhalo::{Communicator, Error, ErrorKind, Parts, Request, Requests, Result, ops};

use super::{LENS, compose, composed, now, on_every_count, sleep, values_of};
use crate::common::{assert_error, count};

#[derive(Clone, Copy, Debug)]
struct Case {
    rank: usize,
    size: usize,
    len: usize,
    root: usize,
}

impl Case {
    /// The length of an uneven part. Some are empty.
    fn uneven(self, from: usize, to: usize) -> usize {
        self.len * ((1 + from + 2 * to) % 3) / 2
    }

    /// The uneven parts that a rank has for each.
    fn counts(self, from: usize) -> Vec<usize> {
        (0..self.size).map(|to| self.uneven(from, to)).collect()
    }

    fn even_part(self, values: &[u64]) -> Vec<u64> {
        values[self.rank * self.len..][..self.len].to_vec()
    }

    fn uneven_part(self, from: usize, values: &[u64]) -> Vec<u64> {
        let start: usize = self.counts(from)[..self.rank].iter().sum();
        values[start..][..self.uneven(from, self.rank)].to_vec()
    }

    fn on_root(self, outcome: Outcome) -> Outcome {
        if self.rank == self.root { outcome } else { plain(Vec::new()) }
    }
}

/// The result, with counts if the collective gives them.
type Outcome = Parts<u64>;

fn plain(values: Vec<u64>) -> Outcome {
    Parts { values, counts: Vec::new() }
}

fn ragged(lists: &[Vec<u64>]) -> Outcome {
    Parts { values: lists.concat(), counts: lists.iter().map(Vec::len).collect() }
}

fn in_place(
    mut values: Vec<u64>,
    call: impl FnOnce(&mut Vec<u64>) -> Result<()>,
) -> Result<Outcome> {
    call(&mut values).map(|()| plain(values))
}

/// Checks that just the root has got something.
fn from_root(case: Case, outcome: Option<Outcome>) -> Outcome {
    assert_eq!(outcome.is_some(), case.rank == case.root);
    outcome.unwrap_or(plain(Vec::new()))
}

struct Collective {
    name: &'static str,
    /// How many values a rank gives.
    len: fn(Case, usize) -> usize,
    blocking: fn(&Communicator, Vec<u64>, Case) -> Result<Outcome>,
    request: fn(Requests<'_>, Vec<u64>, Case) -> Result<Request<u64>>,
    /// From what every rank gives.
    oracle: fn(Case, &[Vec<u64>]) -> Outcome,
}

const ONE_PART: fn(Case, usize) -> usize = |case, _| case.len;
const UNEVEN_PART: fn(Case, usize) -> usize = |case, rank| case.uneven(rank, 0);
const ALL_PARTS: fn(Case, usize) -> usize = |case, _| case.len * case.size;

const COLLECTIVES: &[Collective] = &[
    Collective {
        name: "broadcast",
        len: ONE_PART,
        blocking: |comm, own, c| in_place(own, |own| comm.broadcast(own, c.root)),
        request: |form, own, c| form.broadcast(own, c.root),
        oracle: |c, all| plain(all[c.root].clone()),
    },
    Collective {
        name: "broadcast_vec",
        len: |c, rank| if rank == c.root { c.len } else { c.uneven(rank, 0) },
        blocking: |comm, own, c| in_place(own, |own| comm.broadcast_vec(own, c.root)),
        request: |form, own, c| form.broadcast_vec(own, c.root),
        oracle: |c, all| plain(all[c.root].clone()),
    },
    Collective {
        name: "reduce",
        len: ONE_PART,
        blocking: |comm, own, c| in_place(own, |own| comm.reduce_in_place(own, compose, c.root)),
        request: |form, own, c| form.reduce(own, compose, c.root),
        oracle: |c, all| plain(if c.rank == c.root { composed(all) } else { all[c.rank].clone() }),
    },
    Collective {
        name: "all_reduce",
        len: ONE_PART,
        blocking: |comm, own, _| in_place(own, |own| comm.all_reduce_in_place(own, compose)),
        request: |form, own, _| form.all_reduce(own, compose),
        oracle: |_, all| plain(composed(all)),
    },
    Collective {
        name: "scan",
        len: ONE_PART,
        blocking: |comm, own, _| in_place(own, |own| comm.scan_in_place(own, compose)),
        request: |form, own, _| form.scan(own, compose),
        oracle: |c, all| plain(composed(&all[..=c.rank])),
    },
    Collective {
        name: "exclusive_scan",
        len: ONE_PART,
        blocking: |comm, own, _| in_place(own, |own| comm.exclusive_scan_in_place(own, compose)),
        request: |form, own, _| form.exclusive_scan(own, compose),
        oracle: |c, all| plain(composed(&all[..c.rank.max(1)])),
    },
    Collective {
        name: "reduce_scatter",
        len: ALL_PARTS,
        blocking: |comm, own, _| comm.reduce_scatter(&own, compose).map(plain),
        request: |form, own, _| form.reduce_scatter(own, compose),
        oracle: |c, all| plain(c.even_part(&composed(all))),
    },
    Collective {
        name: "reduce_scatter_varying",
        len: |c, _| c.counts(0).iter().sum(),
        blocking: |comm, own, c| {
            comm.reduce_scatter_varying(&own, &c.counts(0), compose).map(plain)
        },
        request: |form, own, c| form.reduce_scatter_varying(own, &c.counts(0), compose),
        oracle: |c, all| plain(c.uneven_part(0, &composed(all))),
    },
    Collective {
        name: "gather",
        len: ONE_PART,
        blocking: |comm, own, c| Ok(from_root(c, comm.gather(&own, c.root)?.map(plain))),
        request: |form, own, c| form.gather(own, c.root),
        oracle: |c, all| c.on_root(plain(all.concat())),
    },
    Collective {
        name: "gather_varying",
        len: UNEVEN_PART,
        blocking: |comm, own, c| Ok(from_root(c, comm.gather_varying(&own, c.root)?)),
        request: |form, own, c| form.gather_varying(own, c.root),
        oracle: |c, all| c.on_root(ragged(all)),
    },
    Collective {
        name: "all_gather",
        len: ONE_PART,
        blocking: |comm, own, _| comm.all_gather(&own).map(plain),
        request: |form, own, _| form.all_gather(own),
        oracle: |_, all| plain(all.concat()),
    },
    Collective {
        name: "all_gather_varying",
        len: UNEVEN_PART,
        blocking: |comm, own, _| comm.all_gather_varying(&own),
        request: |form, own, _| form.all_gather_varying(own),
        oracle: |_, all| ragged(all),
    },
    Collective {
        name: "scatter",
        len: |c, rank| if rank == c.root { c.len * c.size } else { rank % 2 },
        blocking: |comm, own, c| comm.scatter(&own, c.root).map(plain),
        request: |form, own, c| form.scatter(own, c.root),
        oracle: |c, all| plain(c.even_part(&all[c.root])),
    },
    Collective {
        name: "scatter_varying",
        len: |c, rank| if rank == c.root { c.counts(rank).iter().sum() } else { rank % 2 },
        blocking: |comm, own, c| comm.scatter_varying(&own, &c.counts(c.rank), c.root).map(plain),
        request: |form, own, c| form.scatter_varying(own, &c.counts(c.rank), c.root),
        oracle: |c, all| plain(c.uneven_part(c.root, &all[c.root])),
    },
    Collective {
        name: "all_to_all",
        len: ALL_PARTS,
        blocking: |comm, own, _| comm.all_to_all(&own).map(plain),
        request: |form, own, _| form.all_to_all(own),
        oracle: |c, all| plain(all.iter().flat_map(|values| c.even_part(values)).collect()),
    },
    Collective {
        name: "all_to_all_varying",
        len: |c, rank| c.counts(rank).iter().sum(),
        blocking: |comm, own, c| comm.all_to_all_varying(&own, &c.counts(c.rank)),
        request: |form, own, c| form.all_to_all_varying(own, &c.counts(c.rank)),
        oracle: |c, all| ragged(&Vec::from_iter((0..c.size).map(|r| c.uneven_part(r, &all[r])))),
    },
];

fn outcome_of(request: &mut Request<u64>) -> Result<Outcome> {
    let values = request.wait()?.to_vec();
    Ok(Parts { values, counts: request.counts().to_vec() })
}

impl Collective {
    /// This rank's values in a round, and what it must get.
    fn round(&self, case: Case, round: usize) -> (Vec<u64>, Outcome) {
        let given = |rank| values_of(round * case.size + rank, (self.len)(case, rank));
        let mut all: Vec<_> = (0..case.size).map(given).collect();
        let expected = (self.oracle)(case, &all);
        (all.swap_remove(case.rank), expected)
    }

    fn check(&self, comm: &Communicator, case: Case) -> Result<()> {
        let (name, (own, expected)) = (self.name, self.round(case, 0));
        assert!((self.blocking)(comm, own.clone(), case)? == expected, "{name}, {case:?}");

        // Any form matches any other.
        let mixed = match case.rank % 2 {
            0 => outcome_of(&mut (self.request)(comm.begin(), own.clone(), case)?),
            _ => (self.blocking)(comm, own.clone(), case),
        };
        assert!(mixed? == expected, "non-blocking {name}, {case:?}");

        let mut persistent = (self.request)(comm.prepare(), own, case)?;
        for (own, expected) in [self.round(case, 1), self.round(case, 2)] {
            std::iter::zip(persistent.values_mut()?, own).for_each(|(value, own)| *value = own);
            persistent.start()?;
            assert!(outcome_of(&mut persistent)? == expected, "persistent {name}, {case:?}");
        }
        Ok(())
    }
}

#[test]
fn agree_with_a_serial_oracle() {
    on_every_count(&[
        each_form_at_each_length,
        all_in_flight_at_once_end_in_any_order,
        single_values,
        built_in_ops,
        sums_that_the_transport_may_add,
        text_of_unknown_length,
        no_rank_leaves_a_barrier_before_all_have_come,
        split_orders_by_key_and_then_by_rank,
        agree_gives_every_rank_the_lowest_ranks_error,
    ]);
}

fn each_form_at_each_length(comm: &Communicator) -> Result<()> {
    let (rank, size) = (comm.rank(), comm.size());
    let is_quick = |&len: &usize| len < 2_048 || (len == 2_049 && size < 3);
    for (number, len) in
        LENS.into_iter().filter(|len| count(0, 1) == 1 || is_quick(len)).enumerate()
    {
        let case = Case { rank, size, len, root: number % size };
        COLLECTIVES.iter().try_for_each(|collective| collective.check(comm, case))?;
    }
    Ok(())
}

fn all_in_flight_at_once_end_in_any_order(comm: &Communicator) -> Result<()> {
    let (rank, size, mut pending) = (comm.rank(), comm.size(), Vec::new());
    for (collective, len) in itertools::iproduct!(COLLECTIVES, [1, 2_500 / size]) {
        let case = Case { rank, size, len, root: size / 2 };
        let (own, expected) = collective.round(case, pending.len());
        pending.push((collective.name, (collective.request)(comm.begin(), own, case)?, expected));
    }
    if rank % 2 == 1 {
        comm.barrier()?;
    }
    let mut barrier = (rank % 2 == 0).then(|| comm.begin().barrier()).transpose()?;
    fastrand::Rng::with_seed(rank as u64).shuffle(&mut pending);
    for (name, mut request, expected) in pending {
        assert!(outcome_of(&mut request)? == expected, "{name}");
    }
    barrier.iter_mut().try_for_each(|barrier| barrier.wait())
}

fn single_values(comm: &Communicator) -> Result<()> {
    let (rank, last) = (comm.rank(), comm.size() - 1);
    let all = values_of(0, comm.size());
    let before = |end: usize| all[..end].iter().copied().reduce(compose);
    assert_eq!(Some(comm.all_reduce(all[rank], compose)?), before(last + 1));
    assert_eq!(comm.reduce(all[rank], compose, last)?, before(last + 1).filter(|_| rank == last));
    assert_eq!(Some(comm.scan(all[rank], compose)?), before(rank + 1));
    assert_eq!(comm.exclusive_scan(all[rank], compose)?, before(rank));
    Ok(())
}

fn built_in_ops(comm: &Communicator) -> Result<()> {
    let (own, size) = (comm.rank() + 1, comm.size());
    assert_eq!(comm.all_reduce(own, ops::Plus)?, (1..=size).sum::<usize>());
    assert_eq!(comm.all_reduce(own, ops::Multiplies)?, (1..=size).product::<usize>());
    assert_eq!(comm.all_reduce(own, ops::Max)?, size);
    assert_eq!(comm.all_reduce(own, ops::Min)?, 1);
    assert_eq!(comm.all_reduce(own, ops::Second)?, size);
    for (odd_one, len) in itertools::iproduct!(1..=size, [1, 100]) {
        let mut extremes =
            [(); 2].map(|()| vec![if own == odd_one { f64::NAN } else { own as f64 }; len]);
        comm.all_reduce_in_place(&mut extremes[0], ops::Max)?;
        comm.all_reduce_in_place(&mut extremes[1], ops::Min)?;
        assert!(extremes.iter().flatten().all(|extreme| extreme.is_nan()));
    }
    Ok(())
}

fn sums_that_the_transport_may_add(comm: &Communicator) -> Result<()> {
    let (own, total) = (comm.rank() as i32 + 1, (1..=comm.size() as i32).sum::<i32>());
    macro_rules! check {
        ($($number:expr),*) => {$(
            let times = |factor: i32| Vec::from_iter((-50..50).map(|at| $number(at * factor)));
            let (mut on_all, mut on_root) = (times(own), times(own));
            comm.all_reduce_in_place(&mut on_all, ops::Plus)?;
            comm.reduce_in_place(&mut on_root, ops::Plus, 0)?;
            assert!(on_all == times(total) && on_root == times(if own == 1 { total } else { own }));
        )*};
    }
    check!(f64::from, i64::from, i32::from, |x| Complex::new(x as f32, 2.0 * x as f32));
    Ok(())
}

fn text_of_unknown_length(comm: &Communicator) -> Result<()> {
    for (repeats, root) in [(0, 0), (3, comm.size() - 1), (9_000, comm.size() / 2)] {
        let mut text = if comm.rank() == root { "µs ".repeat(repeats) } else { "stale".into() };
        comm.broadcast_string(&mut text, root)?;
        assert!(text == "µs ".repeat(repeats));
    }
    Ok(())
}

fn no_rank_leaves_a_barrier_before_all_have_come(comm: &Communicator) -> Result<()> {
    let mut persistent = comm.prepare().barrier()?;
    for (late, is_blocking) in itertools::iproduct!(0..comm.size(), [true, false]) {
        sleep(if comm.rank() == late { 2 } else { 0 });
        let came = now();
        match is_blocking {
            true => comm.barrier()?,
            false => persistent.start().and_then(|()| persistent.wait())?,
        }
        let left = now();
        assert!(comm.all_reduce(came, ops::Max)? <= left);
    }
    Ok(())
}

fn split_orders_by_key_and_then_by_rank(comm: &Communicator) -> Result<()> {
    let (color, key) = (|rank: usize| rank % 2, |rank: usize| -(rank as i64 / 3));
    let part = comm.split(color(comm.rank()), key(comm.rank()))?;
    let mut members: Vec<usize> =
        (0..comm.size()).filter(|&rank| color(rank) == color(comm.rank())).collect();
    members.sort_by_key(|&rank| key(rank));
    assert_eq!(part.all_gather(&[comm.rank()])?, members);
    assert_eq!((members[part.rank()], part.size()), (comm.rank(), members.len()));
    // All are on one node.
    assert_eq!(part.split_by_node()?.all_gather(&[comm.rank()])?, members);

    members.reverse();
    assert_eq!(part.split(0, -(part.rank() as i64))?.all_gather(&[comm.rank()])?, members);
    Ok(())
}

fn agree_gives_every_rank_the_lowest_ranks_error(comm: &Communicator) -> Result<()> {
    let (rank, lowest) = (comm.rank(), comm.size() / 2);
    let outcome = if rank < lowest { Ok(()) } else { Err(Error::other(format!("no {rank}"))) };
    let message = format!("rank {lowest}: no {lowest}");
    assert_error(comm.agree(outcome), ErrorKind::Other, &[&message]);
    assert_eq!(comm.agree(Ok(rank))?, rank);
    Ok(())
}
