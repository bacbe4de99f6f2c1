//! The serial oracle: `numpy.pad`, applied to the whole array axis by axis, one layer at a time.

use std::collections::VecDeque;
use std::ops::Range;

use ndhalo::Boundary::{self, *};
use ndhalo::ndarray::{Array1, ArrayD, Axis, Dimension, IxDyn, array};
use ndhalo::{BoxBounds, HaloBounds, Side, Walls};

use crate::values::noise;

pub const MOST_AXES: usize = 5;
const SIDES: [Side; 2] = [Side::Prev, Side::Next];

/// Each pair is the low side and the high side.
#[derive(Clone, Debug)]
pub struct AxisHalo {
    pub width: [usize; 2],
    pub depth: [usize; 2],
    pub boundary: [Boundary; 2],
    pub wall: [Wall; 2],
}

#[derive(Clone, Copy, Debug)]
pub enum Wall {
    Unset,
    Uniform(i64),
    Varying { seed: u64 },
}

#[derive(Clone, Debug)]
pub struct Halo {
    pub axes: Vec<AxisHalo>,
    pub star: bool,
}

/// A cell of the padded array, whose value is `sign * whole[shows] + offset`.
#[derive(Clone, Copy, Default)]
pub struct Padded {
    shows: [usize; MOST_AXES],
    sign: i64,
    offset: i64,
    past_open_side: bool,
}

/// What one cell of a rank's local array is.
#[derive(Clone, Copy)]
pub enum Local {
    Owned(Padded),
    Ghost(Padded),
    Untouched,
}

impl Padded {
    /// The global cell that it depends on, and with which sign; `None` for a constant.
    pub fn source(&self, axes: usize) -> Option<(&[usize], i64)> {
        (self.sign != 0).then(|| (&self.shows[..axes], self.sign))
    }

    pub fn value(&self, whole: &ArrayD<i64>) -> i64 {
        self.offset + self.source(whole.ndim()).map_or(0, |(cell, sign)| sign * whole[cell])
    }
}

impl AxisHalo {
    pub fn plain(width: [usize; 2], boundary: Boundary) -> Self {
        Self { width, depth: width, boundary: [boundary; 2], wall: [Wall::Unset; 2] }
    }

    fn pad(&self, lane: Vec<Padded>, axes: usize) -> Vec<Padded> {
        let (len, layers) = (lane.len(), self.depth[0].max(self.depth[1]));
        let mut lane = VecDeque::from(lane);
        for layer in 0..layers {
            let [low, high] = [0, 1].map(|side| {
                // Counts from this side's cell at the wall, on into the other side's ghosts.
                let inwards = |steps: usize| {
                    let beyond = Padded { past_open_side: true, ..Padded::default() };
                    let at = layer + steps;
                    let cell = if side == 0 { lane.get(at) } else { lane.iter().rev().nth(at) };
                    cell.copied().unwrap_or(beyond)
                };
                let at_wall = inwards(0);
                let (source, factor) = match self.boundary[side] {
                    Open => return Padded { past_open_side: true, ..at_wall },
                    Periodic => return inwards(len - 1 - layer % len),
                    Constant => (at_wall, 0),
                    Edge => (at_wall, 1),
                    Reflect => (inwards(layer + 1), 1),
                    Symmetric => (inwards(layer), 1),
                    AntiReflect => (inwards(layer + 1), -1),
                    AntiSymmetric => (inwards(layer), -1),
                    other => panic!("the oracle does not know {other:?}"),
                };
                let k = match self.wall[side] {
                    Wall::Unset => 0,
                    Wall::Uniform(value) => value,
                    Wall::Varying { seed } => noise(seed, &at_wall.shows[..axes]),
                };
                Padded { sign: factor * source.sign, offset: k + factor * source.offset, ..source }
            });
            lane.push_front(low);
            lane.push_back(high);
        }
        lane.drain(layers - self.depth[0]..layers + len + self.depth[1]).collect()
    }
}

impl Halo {
    pub fn bounds(&self) -> BoxBounds {
        let room = |axis: &AxisHalo| {
            let [prev, next] = axis.width;
            HaloBounds { prev, next, periodic: false }
        };
        let mut bounds = BoxBounds::new(self.axes.iter().map(room).collect::<Vec<_>>());
        for (axis, AxisHalo { depth, boundary, .. }) in self.axes.iter().enumerate() {
            bounds = bounds
                .depth(axis, depth[0], depth[1])
                .boundary_at(axis, Side::Prev, boundary[0])
                .boundary_at(axis, Side::Next, boundary[1]);
        }
        if self.star { bounds.star() } else { bounds }
    }

    pub fn walls<T: 'static>(&self, convert: fn(i64) -> T) -> Walls<'static, T> {
        let mut walls = Walls::new();
        for (axis, halo) in self.axes.iter().enumerate() {
            for (side, wall) in SIDES.into_iter().zip(halo.wall) {
                match wall {
                    Wall::Unset => &mut walls,
                    Wall::Uniform(value) => walls.set(axis, side, convert(value)),
                    Wall::Varying { seed } => {
                        walls.set_with(axis, side, move |cell| convert(noise(seed, cell)))
                    }
                };
            }
        }
        walls
    }

    fn pad(&self, shape: &[usize]) -> ArrayD<Padded> {
        let mut padded = ArrayD::from_shape_fn(shape, |index| {
            let mut cell = Padded { sign: 1, ..Padded::default() };
            cell.shows[..shape.len()].copy_from_slice(index.slice());
            cell
        });
        for (axis, halo) in self.axes.iter().enumerate() {
            let mut grown = padded.raw_dim();
            grown[axis] += halo.depth[0] + halo.depth[1];
            let mut grown = ArrayD::default(grown);
            for (mut to, from) in
                grown.lanes_mut(Axis(axis)).into_iter().zip(padded.lanes(Axis(axis)))
            {
                to.assign(&Array1::from(halo.pad(from.to_vec(), shape.len())));
            }
            padded = grown;
        }
        padded
    }

    /// The local array of a rank that has the `owned` cells.
    pub fn local(&self, owners: &ArrayD<Option<usize>>, owned: &[Range<usize>]) -> ArrayD<Local> {
        let padded = self.pad(owners.shape());
        let along = || self.axes.iter().zip(owned);
        let shape = along().map(|(halo, cells)| halo.width[0] + cells.len() + halo.width[1]);
        ArrayD::from_shape_fn(shape.collect::<Vec<_>>(), |mut index: IxDyn| {
            let mut axes_outside = 0;
            for (at, (halo, cells)) in index.slice_mut().iter_mut().zip(along()) {
                let (first, end) = (halo.width[0], halo.width[0] + cells.len());
                if cells.is_empty() || !(first - halo.depth[0]..end + halo.depth[1]).contains(at) {
                    return Local::Untouched;
                }
                axes_outside += usize::from(!(first..end).contains(at));
                *at = *at + halo.depth[0] + cells.start - first;
            }
            let cell = padded[index];
            let in_hole = || cell.source(owned.len()).is_some_and(|(at, _)| owners[at].is_none());
            match axes_outside {
                0 => Local::Owned(cell),
                2.. if self.star => Local::Untouched,
                _ if cell.past_open_side || in_hole() => Local::Untouched,
                _ => Local::Ghost(cell),
            }
        })
    }
}

fn padded_values(whole: &ArrayD<i64>, axes: Vec<AxisHalo>) -> ArrayD<i64> {
    Halo { axes, star: false }.pad(whole.shape()).map(|cell| cell.value(whole))
}

/// The expected values are those of `numpy.pad([1, 2, 4], (7, 5), mode)`.
#[test]
fn it_agrees_with_numpy_far_past_the_axis() {
    for (boundary, expected) in [
        (Periodic, [4, 1, 2, 4, 1, 2, 4, 1, 2, 4, 1, 2, 4, 1, 2]),
        (Edge, [1, 1, 1, 1, 1, 1, 1, 1, 2, 4, 4, 4, 4, 4, 4]),
        (Reflect, [2, 4, 2, 1, 2, 4, 2, 1, 2, 4, 2, 1, 2, 4, 2]),
        (Symmetric, [1, 1, 2, 4, 4, 2, 1, 1, 2, 4, 4, 2, 1, 1, 2]),
    ] {
        let axes = vec![AxisHalo::plain([7, 5], boundary)];
        assert_eq!(padded_values(&array![1, 2, 4].into_dyn(), axes).flatten().to_vec(), expected);
    }
}

/// NumPy padded axis 0 by `(1, 2)` with the constants 8 and 9, and then axis 1 by `(2, 1)` with
/// `reflect`.
#[test]
fn it_agrees_with_numpy_in_the_corners() {
    let wall = [8, 9].map(Wall::Uniform);
    let axes = vec![
        AxisHalo { wall, ..AxisHalo::plain([1, 2], Constant) },
        AxisHalo::plain([2, 1], Reflect),
    ];
    let expected = array![
        [8, 8, 8, 8, 8, 8],
        [3, 2, 1, 2, 3, 2],
        [6, 5, 4, 5, 6, 5],
        [9, 9, 9, 9, 9, 9],
        [9, 9, 9, 9, 9, 9]
    ];
    assert_eq!(padded_values(&array![[1, 2, 3], [4, 5, 6]].into_dyn(), axes), expected.into_dyn());
}
