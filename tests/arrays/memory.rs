//! Arrays in every memory order that `ndarray` has.

use fastrand::Rng;
use ndhalo::ndarray::{ArrayD, ArrayViewMutD, Axis, Slice};

/// An array inside a larger allocation, whose other cells nothing may touch.
pub struct Strided {
    allocation: ArrayD<i64>,
    slices: Vec<Slice>,
}

const BETWEEN: i64 = i64::MIN + 5;

impl Strided {
    /// A copy of `values` in C order, Fortran order, or permuted, stepped and reversed.
    pub fn random(values: &ArrayD<i64>, rng: &mut Rng) -> Self {
        let (axes, style) = (values.ndim(), rng.usize(..4));
        let mut slowest_first: Vec<usize> = (0..axes).collect();
        match style {
            0 => {}
            1 => slowest_first.reverse(),
            _ => rng.shuffle(&mut slowest_first),
        }
        let step = |_| if style == 3 { [1, 1, -1, 2, -2, 3][rng.usize(..6)] } else { 1 };
        let steps: Vec<isize> = (0..axes).map(step).collect();
        let room = |&axis: &usize| values.len_of(Axis(axis)) * steps[axis].unsigned_abs();
        let mut places = vec![0; axes];
        slowest_first.iter().enumerate().for_each(|(place, &axis)| places[axis] = place);
        let allocation =
            ArrayD::from_elem(slowest_first.iter().map(room).collect::<Vec<_>>(), BETWEEN);
        let mut strided = Self {
            allocation: allocation.permuted_axes(places),
            slices: steps.iter().map(|&step| Slice::new(0, None, step)).collect(),
        };
        strided.view().assign(values);
        strided
    }

    pub fn view(&mut self) -> ArrayViewMutD<'_, i64> {
        self.allocation.slice_each_axis_mut(|axis| self.slices[axis.axis.0])
    }

    /// The cells, after a check that nothing between them has changed.
    #[track_caller]
    pub fn into_values(mut self) -> ArrayD<i64> {
        let values = self.view().to_owned();
        self.view().fill(BETWEEN);
        assert!(self.allocation.iter().all(|&cell| cell == BETWEEN), "a write missed the array");
        values
    }
}
