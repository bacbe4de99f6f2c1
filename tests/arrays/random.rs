//! Seeded shapes, decompositions and halos. All ranks draw the same ones.

use std::ops::Range;

use fastrand::Rng;
use ndhalo::Boundary::{self, *};
use ndhalo::{Communicator, Decomposition, Result};

use crate::oracle::{AxisHalo, Halo, MOST_AXES, Wall};

/// Runs `case` with each seed, and names the seed if it fails.
pub fn each_seed(
    comm: &Communicator,
    cases: usize,
    case: impl Fn(&mut Rng) -> Result<()>,
) -> Result<()> {
    (0..cases).try_for_each(|number| {
        let seed = (comm.size() * 1_000_000 + number) as u64;
        let named = scopeguard::guard((), |()| eprintln!("failed with the seed {seed}"));
        case(&mut Rng::with_seed(seed))?;
        scopeguard::ScopeGuard::into_inner(named);
        Ok(())
    })
}

/// More axes are shorter, so that all cases are about as quick.
pub fn shape(rng: &mut Rng) -> Vec<usize> {
    let axes = rng.usize(1..=MOST_AXES);
    let longest = [40, 14, 7, 4, 3][axes - 1];
    (0..axes).map(|_| rng.usize(1..=longest)).collect()
}

pub fn decomposition(comm: &Communicator, shape: &[usize], rng: &mut Rng) -> Result<Decomposition> {
    let axis = rng.usize(..shape.len());
    if shape[axis] > 1 && rng.usize(..5) == 0 {
        let mut cells = shape.to_vec();
        cells[axis] -= 1;
        return decomposition(comm, &cells, rng)?.staggered(axis);
    }
    let grid = grid(comm.size(), shape.len(), rng);
    match rng.usize(..9) {
        0 | 1 => Decomposition::new(comm, shape),
        2 | 3 => Decomposition::with_grid(comm, shape, &grid),
        4 | 5 => {
            let sizes = shape.iter().zip(grid).map(|(&len, count)| block_sizes(len, count, rng));
            Decomposition::with_blocks(comm, &sizes.collect::<Vec<_>>())
        }
        6 => Decomposition::on_rank(comm, shape, rng.usize(..comm.size())),
        _ => Decomposition::from_boxes(comm, shape, &boxes(shape, comm.size(), rng)[comm.rank()]),
    }
}

pub fn grid(mut ranks: usize, axes: usize, rng: &mut Rng) -> Vec<usize> {
    let mut grid = vec![1; axes];
    while let Some(factor) = (2..=ranks).find(|&factor| ranks.is_multiple_of(factor)) {
        grid[rng.usize(..axes)] *= factor;
        ranks /= factor;
    }
    grid
}

/// Some may be empty.
fn block_sizes(len: usize, count: usize, rng: &mut Rng) -> Vec<usize> {
    let mut cuts: Vec<_> = (1..count).map(|_| rng.usize(..=len)).chain([0, len]).collect();
    cuts.sort_unstable();
    cuts.windows(2).map(|ends| ends[1] - ends[0]).collect()
}

/// Boxes that form no grid. Up to two more are cut than there are ranks; those are the holes.
fn boxes(shape: &[usize], ranks: usize, rng: &mut Rng) -> Vec<Vec<Range<usize>>> {
    let mut boxes: Vec<Vec<_>> = vec![shape.iter().map(|&len| 0..len).collect()];
    for _ in 1..ranks + rng.usize(..3) {
        let size = |cells: &&mut Vec<Range<usize>>| cells.iter().map(Range::len).product::<usize>();
        let low = boxes.iter_mut().max_by_key(size).expect("there is a box");
        let (axis, mut high) = (rng.usize(..shape.len()), low.clone());
        let cut = rng.usize(low[axis].start..=low[axis].end);
        (low[axis].end, high[axis].start) = (cut, cut);
        boxes.push(high);
    }
    rng.shuffle(&mut boxes);
    boxes
}

pub fn halo(shape: &[usize], rng: &mut Rng) -> Halo {
    let mut axes: Vec<_> = shape.iter().map(|_| AxisHalo::plain([0, 0], Open)).collect();
    // One axis may be much wider than its cells; if all were, the corners would be huge.
    let (wide, usual) = (rng.usize(..2 * shape.len()), [6, 4, 3, 2, 1][shape.len() - 1]);
    for (axis, (halo, &len)) in axes.iter_mut().zip(shape).enumerate() {
        let widest = if axis == wide { 2 * len + 3 } else { usual };
        halo.width = [(); 2].map(|()| rng.usize(..=widest).max(usize::from(rng.bool())));
        halo.depth =
            halo.width.map(|width| if rng.usize(..4) == 0 { rng.usize(..=width) } else { width });
        halo.boundary = loop {
            let boundary = boundaries(rng);
            if (0..2).all(|side| has_cells_to_mirror(boundary, side, halo.depth[side], len)) {
                break boundary;
            }
        };
    }
    let mut halo = Halo { axes, star: rng.usize(..3) == 0 };
    change_walls(&mut halo, rng);
    halo
}

pub fn change_walls(halo: &mut Halo, rng: &mut Rng) {
    for axis in &mut halo.axes {
        axis.wall = axis.boundary.map(|boundary| match (boundary, rng.usize(..3)) {
            (Periodic | Open, _) | (_, 0) => Wall::Unset,
            (_, 1) => Wall::Uniform(rng.i64(-99..100)),
            _ => Wall::Varying { seed: rng.u64(..) },
        });
    }
}

fn boundaries(rng: &mut Rng) -> [Boundary; 2] {
    const ONE_SIDED: [Boundary; 7] =
        [Open, Constant, Edge, Reflect, Symmetric, AntiReflect, AntiSymmetric];
    if rng.usize(..4) == 0 { [Periodic; 2] } else { [(); 2].map(|()| ONE_SIDED[rng.usize(..7)]) }
}

fn has_cells_to_mirror(boundary: [Boundary; 2], side: usize, depth: usize, len: usize) -> bool {
    let skips_wall = |boundary| matches!(boundary, Reflect | AntiReflect);
    let reach = match boundary[side] {
        Reflect | AntiReflect => depth + 1,
        Symmetric | AntiSymmetric => depth,
        _ => 0,
    };
    reach <= len
        || !(boundary[1 - side] == Open || (len == 1 && boundary.into_iter().any(skips_wall)))
}
