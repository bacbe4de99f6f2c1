//! Random arrays that every rank draws alike: any boxes, holes, empty ranks and halo widths.

use std::fmt::Debug;
use std::ops::Range;

use fastrand::Rng;
use ndhalo::bytemuck::Pod;
use ndhalo::ndarray::{Array, ArrayView, Dimension, IntoDimension, Slice};
use ndhalo::{Communicator, Decomposition, DistributedArray, HaloBounds, Result};

use crate::common::variant::SHARED;
use crate::common::{count, on_rank_counts};

pub const RANKS: &[usize] = &[1, 2, 3, 7];

type Cells = Vec<Range<usize>>;

pub struct Case<D> {
    pub rng: Rng,
    pub decomposition: Decomposition,
    shape: D,
    /// Every rank's box.
    boxes: Vec<Cells>,
}

/// Runs `body` on cases of up to `most_cells`, on each rank count.
pub fn for_cases<D: Dimension>(
    most_cells: usize,
    body: impl Fn(&mut Case<D>) -> Result<()> + Sync,
) {
    on_rank_counts(RANKS, &[SHARED], |comm| {
        (0..count(6, 400) as u64).try_for_each(|seed| {
            let _on_failure = scopeguard::guard_on_unwind((), |()| eprintln!("seed {seed}"));
            body(&mut Case::new(comm, 100 * seed + comm.size() as u64, most_cells)?)
        })
    });
}

impl<D: Dimension> Case<D> {
    fn new(comm: &Communicator, seed: u64, most_cells: usize) -> Result<Self> {
        let mut rng = Rng::with_seed(seed);
        let mut shape = D::zeros(D::NDIM.unwrap_or_else(|| rng.usize(1..=4)));
        let longest = (most_cells as f64).powf(1.0 / shape.ndim() as f64) as usize;
        for len in shape.slice_mut() {
            *len = if rng.u8(..8) == 0 { rng.usize(..3) } else { rng.usize(1..=longest) };
        }
        let decomposition = if rng.u8(..3) == 0 {
            Decomposition::new(comm, shape.slice())?
        } else {
            random_boxes(comm, shape.slice(), &mut rng)?
        };
        let own: Vec<_> = decomposition.owned_ranges().iter().map(|r| [r.start, r.end]).collect();
        let all = comm.all_gather(&own)?;
        let boxes = all.chunks(own.len()).map(|ends| ends.iter().map(|&[a, b]| a..b).collect());
        Ok(Self { rng, decomposition, shape, boxes: boxes.collect() })
    }

    /// A whole array of drawn values, and the same spread over the ranks.
    pub fn draw<T: Pod>(
        &mut self,
        mut value: impl FnMut(&mut Rng) -> T,
    ) -> Result<(Array<T, D>, DistributedArray<T, D>)> {
        let whole = Array::from_shape_simple_fn(self.shape.clone(), || value(&mut self.rng));
        let mut width = || if self.rng.bool() { 0 } else { self.rng.usize(..4) };
        let bounds = |_| HaloBounds { prev: width(), next: width(), periodic: false };
        let bounds: Vec<_> = (0..whole.ndim()).map(bounds).collect();
        let mut array = DistributedArray::over(&self.decomposition, bounds)?;
        array.local_mut().fill(ghost());
        array.owned_mut().assign(&self.own_part(&whole));
        Ok((whole, array))
    }

    pub fn is_owned(&self, index: &D) -> bool {
        let holds = |cells: &Cells| cells.iter().zip(index.slice()).all(|(r, at)| r.contains(at));
        self.boxes.iter().any(holds)
    }

    /// The cells outside the holes, in C order.
    pub fn cells<T: Copy>(&self, whole: &Array<T, D>) -> Vec<(D, T)> {
        let cells = whole.indexed_iter().map(|(index, &value)| (index.into_dimension(), value));
        cells.filter(|(index, _)| self.is_owned(index)).collect()
    }

    pub fn values<T: Copy>(&self, whole: &Array<T, D>) -> Vec<T> {
        self.cells(whole).into_iter().map(|(_, value)| value).collect()
    }

    /// Each rank's cells, in rank order.
    pub fn values_by_rank<T: Copy>(&self, whole: &Array<T, D>) -> Vec<T> {
        self.boxes.iter().flat_map(|cells| part(whole, cells)).copied().collect()
    }

    /// `whole` with `values` in the cells outside the holes.
    pub fn refilled<T: Copy>(&self, whole: &Array<T, D>, values: Vec<T>) -> Array<T, D> {
        let mut refilled = whole.clone();
        for ((index, _), value) in self.cells(whole).into_iter().zip(values) {
            refilled[index] = value;
        }
        refilled
    }

    /// Checks the owned cells, and that no ghost was written.
    #[track_caller]
    pub fn assert_holds<T: Pod + PartialEq + Debug>(
        &self,
        array: &DistributedArray<T, D>,
        whole: &Array<T, D>,
    ) {
        assert_eq!(array.owned(), self.own_part(whole));
        for (index, &cell) in array.local().indexed_iter() {
            assert!(array.global_index(index).is_some() || cell == ghost(), "a ghost changed");
        }
    }

    fn own_part<'a, T>(&self, whole: &'a Array<T, D>) -> ArrayView<'a, T, D> {
        part(whole, self.decomposition.owned_ranges())
    }
}

fn part<'a, T, D: Dimension>(
    whole: &'a Array<T, D>,
    cells: &[Range<usize>],
) -> ArrayView<'a, T, D> {
    whole.slice_each_axis(|axis| Slice::from(cells[axis.axis.0].clone()))
}

/// A large value, which spoils any result that reads it.
fn ghost<T: Pod>() -> T {
    ndhalo::bytemuck::pod_read_unaligned(&vec![0x5a; size_of::<T>()])
}

/// Cuts the shape at random, drops one box half the time, and deals the rest out of order.
pub fn random_boxes(comm: &Communicator, shape: &[usize], rng: &mut Rng) -> Result<Decomposition> {
    let mut boxes: Vec<Cells> = vec![shape.iter().map(|&len| 0..len).collect()];
    for _ in 1..comm.size() + usize::from(rng.bool()) {
        let (which, axis) = (rng.usize(..boxes.len()), rng.usize(..shape.len()));
        let mut upper = boxes[which].clone();
        let cut = rng.usize(upper[axis].start..=upper[axis].end);
        (boxes[which][axis].end, upper[axis].start) = (cut, cut);
        boxes.push(upper);
    }
    rng.shuffle(&mut boxes);
    Decomposition::from_boxes(comm, shape, &boxes[comm.rank()])
}

/// The vector of `values`, evenly spread.
pub fn vector_of<T: Pod + Send + Sync>(
    comm: &Communicator,
    values: &[T],
) -> Result<ndhalo::DistributedVector<T>> {
    let mut vector = DistributedArray::zeros(comm, values.len(), HaloBounds::open(1))?;
    vector.fill_with(|at| values[at]);
    Ok(vector)
}

pub fn small(rng: &mut Rng) -> i64 {
    rng.i64(-50..50)
}

/// Composes the maps `x -> a * x + b`, which is associative but not commutative.
pub fn compose([a, b]: [u32; 2], [c, d]: [u32; 2]) -> [u32; 2] {
    [a.wrapping_mul(c), b.wrapping_mul(c).wrapping_add(d)]
}

/// An invertible map for [`compose`], so that no cell's effect is lost.
pub fn affine(rng: &mut Rng) -> [u32; 2] {
    [rng.u32(..) | 1, rng.u32(..)]
}
