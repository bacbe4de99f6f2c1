//! Random schemes on random layouts. The closures hash all that they see, so any slip shows.

use std::array::from_fn;

use fastrand::Rng;
use ndhalo::Boundary::{Open, Periodic};
use ndhalo::{
    Communicator, Decomposition, Neighbourhood, Point, Reach, Result, Scheme, Side, Tuning,
};

use super::plain::{Array, fill, sweep, twin};
use crate::common::variant::{LARGE_POOLED, MESSAGES, POOLED, SHARED};
use crate::common::{count, on_rank_counts};
use crate::oracle::Halo;
use crate::random::{self, each_seed};
use crate::values::noise;

#[derive(Clone, Debug)]
enum Stage<const D: usize> {
    Compute { reads: [(usize, Vec<[isize; D]>); 2], writes: Vec<usize> },
    Swap(usize, usize),
}

fn hashes<const D: usize>(
    reads: &[(usize, Vec<[isize; D]>); 2],
    read: impl Fn(usize, [isize; D]) -> i64,
    index: &[usize],
    step: usize,
) -> [i64; 2] {
    let mix =
        |hash: i64, value: i64| (hash ^ value).wrapping_mul(0x2545_f491_4f6c_dd1d).rotate_left(23);
    let mut hash = index.iter().fold(step as i64, |hash, &at| mix(hash, at as i64));
    for (input, (_, offsets)) in reads.iter().enumerate() {
        hash = offsets.iter().fold(hash, |hash, &offset| mix(hash, read(input, offset)));
    }
    [hash, mix(hash, 1)]
}

fn offsets<const D: usize>(halo: &Halo, rng: &mut Rng) -> Vec<[isize; D]> {
    let is_star = halo.star || rng.bool();
    let offset = |rng: &mut Rng| {
        let only = rng.usize(..D);
        from_fn(|axis| {
            let [prev, next] = halo.axes[axis].depth.map(|depth| depth as isize);
            if is_star && axis != only { 0 } else { rng.isize(-prev..=next) }
        })
    };
    (0..rng.usize(..6)).map(|_| offset(rng)).collect()
}

fn stages<const D: usize>(halos: &[Halo], rng: &mut Rng) -> Vec<Stage<D>> {
    let stage = |number: usize| {
        let mut fields: Vec<_> = (0..halos.len()).collect();
        rng.shuffle(&mut fields);
        if number > 0 && fields.len() > 1 && rng.usize(..3) == 0 {
            return Stage::Swap(fields[0], fields[1]);
        }
        let read =
            [if number == 0 { halos.len() - 1 } else { fields[0] }, rng.usize(..halos.len())];
        fields.truncate(rng.usize(1..=2));
        Stage::Compute {
            reads: read.map(|field| (field, offsets(&halos[field], rng))),
            writes: fields,
        }
    };
    (0..1 + halos.len()).map(stage).collect()
}

fn scheme<const D: usize>(stages: &[Stage<D>]) -> Scheme<'_, i64, D> {
    stages.iter().fold(Scheme::new(), |scheme, stage| match stage {
        Stage::Swap(first, second) => scheme.swap(*first, *second),
        Stage::Compute { reads, writes } => {
            let reaches = reads.clone().map(|(field, offsets)| (field, Reach::of(offsets)));
            let both = move |around: [Neighbourhood<'_, i64, D>; 2], point: Point<D>| {
                hashes(reads, |input, offset| around[input][offset], &point.index, point.step)
            };
            match writes[..] {
                [only] => {
                    scheme.stage(reaches, [only], move |around, point| [both(around, point)[0]])
                }
                _ => scheme.stage(reaches, [writes[0], writes[1]], both),
            }
        }
    })
}

fn plain_step<const D: usize>(
    stages: &[Stage<D>],
    fields: &mut [Array<i64>],
    step: usize,
) -> Result<()> {
    for stage in stages {
        let (writes, values) = match stage {
            Stage::Swap(a, b) => {
                (vec![*a, *b], sweep(fields, |read, _| [read(*b, &[0; D]), read(*a, &[0; D])])?)
            }
            Stage::Compute { reads, writes } => {
                let values = sweep(fields, |read, index| {
                    hashes(reads, |input, offset| read(reads[input].0, &offset), index, step)
                })?;
                (writes.clone(), values)
            }
        };
        for (output, field) in writes.into_iter().enumerate() {
            fields[field].owned_mut().assign(&values.map(|values| values[output]));
        }
    }
    Ok(())
}

/// Most fields of a case agree on which axes are periodic, as deep rounds need.
fn halo(shape: &[usize], like: Option<&Halo>, rng: &mut Rng) -> Halo {
    let wraps =
        |halo: &Halo| halo.axes.iter().map(|axis| axis.boundary[0] == Periodic).collect::<Vec<_>>();
    let (may_differ, may_be_open) = (rng.usize(..10) == 0, rng.usize(..3) == 0);
    loop {
        let halo = random::halo(shape, rng);
        let is_open = halo.axes.iter().any(|axis| axis.boundary.contains(&Open));
        let is_narrow =
            halo.axes.iter().flat_map(|axis| axis.depth).all(|depth| depth <= 12 / shape.len());
        if is_narrow
            && (may_be_open || !is_open)
            && (may_differ || like.is_none_or(|like| wraps(like) == wraps(&halo)))
        {
            return halo;
        }
    }
}

fn field(decomposition: &Decomposition, halo: &Halo, rng: &mut Rng) -> Result<Array<i64>> {
    let mut array = Array::over(decomposition, halo.bounds())?;
    *array.walls_mut() = halo.walls(|value| value);
    let (seed, rank) = (rng.u64(..), decomposition.comm().rank() as i64);
    // Ghosts that no exchange writes, and walls, may differ from cell to cell and from rank to rank.
    match rng.usize(..16) {
        0 => array.local_mut().iter_mut().zip(0..).for_each(|(cell, number)| *cell = number),
        1 => array.local_mut().fill(rank),
        2 if !matches!(halo.axes[0].boundary[0], Open | Periodic) => {
            _ = array.walls_mut().set(0, Side::Prev, rank)
        }
        _ => array.local_mut().fill(seed as i64),
    }
    fill(&mut array, |cell| noise(seed, cell));
    Ok(array)
}

fn case<const D: usize>(comm: &Communicator, rng: &mut Rng) -> Result<()> {
    let shape: [usize; D] = from_fn(|_| rng.usize(1..=[300, 24, 9, 5][D - 1]));
    let decomposition = random::decomposition(comm, &shape, rng)?;
    let mut halos: Vec<Halo> = Vec::new();
    for _ in 0..rng.usize(1..=3) {
        halos.push(halo(&shape, halos.first(), rng));
    }
    let mut stages = stages::<D>(&halos, rng);
    stages.truncate(rng.usize(1..=stages.len()));
    let tuning = Tuning {
        depth: (rng.usize(..4) > 0).then(|| rng.usize(1..=[9, 6, 3, 2][D - 1])),
        tile: (rng.usize(..4) > 0)
            .then(|| shape.iter().map(|&len| rng.usize(len.div_ceil(4)..=len + len / 2)).collect()),
        overlap: Some(rng.bool()),
    };
    let scheme = scheme(&stages).tuned(tuning.clone());

    let mut fields =
        halos.iter().map(|halo| field(&decomposition, halo, rng)).collect::<Result<Vec<_>>>()?;
    let mut expected = fields.iter().map(twin).collect::<Result<Vec<_>>>()?;
    let addresses = |fields: &[Array<i64>]| {
        fields.iter().map(|field| field.local().as_ptr()).collect::<Vec<_>>()
    };
    let (before, mut step) = (addresses(&fields), rng.usize(..100));
    // The second run often finds the first one's plan.
    for _ in 0..2 {
        let steps = step..step + rng.usize(..=7);
        scheme.run(&mut fields.iter_mut().collect::<Vec<_>>(), steps.clone())?;
        steps.clone().try_for_each(|step| plain_step(&stages, &mut expected, step))?;
        for (field, expected) in fields.iter().zip(&expected) {
            assert!(
                field.owned() == expected.owned(),
                "{shape:?}, {steps:?}, {tuning:?}, {stages:?}, {halos:?}"
            );
        }
        step = steps.end;
    }
    assert_eq!(addresses(&fields), before);
    Ok(())
}

fn cases(comm: &Communicator, cases: usize) -> Result<()> {
    each_seed(comm, cases, |rng| match rng.usize(..8) {
        0 => case::<1>(comm, rng),
        1..=3 => case::<2>(comm, rng),
        4..=6 => case::<3>(comm, rng),
        _ => case::<4>(comm, rng),
    })
}

#[test]
fn one_rank_gives_the_bits_of_the_plain_loop() {
    on_rank_counts(&[1], &[POOLED], |comm| cases(comm, count(60, 10_000)));
}

#[test]
fn several_ranks_give_the_bits_of_the_plain_loop() {
    on_rank_counts(&[2, 3, 6], &[SHARED], |comm| cases(comm, count(20, 2000)));
}

#[test]
fn so_do_messages_and_several_threads_a_rank() {
    on_rank_counts(&[4], &[MESSAGES, LARGE_POOLED], |comm| cases(comm, count(10, 1000)));
}
