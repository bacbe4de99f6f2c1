//! What the boundaries do to ghosts once they have arrived: fill, negate, add an offset.

use std::any::{TypeId, type_name};
use std::sync::Arc;

use bytemuck::{Pod, cast};
use num_complex::Complex;

use super::bounds::{Boundary, Side};
use super::decomposition::MAX_AXES;
use super::fields::{RawField, Walled};
use super::layout::BoxLayout;
use super::trace::Image;
use crate::Result;
use crate::error::ensure;

/// The constants and offsets of an array's boundaries: the `k` of each [`Boundary`]. They can
/// change between calls.
///
/// ```
/// use ndhalo::{Boundary, BoxBounds, DistributedArray, HaloBounds, Side};
///
/// ndhalo::run(1, |comm| {
///     let bounds = BoxBounds::new(HaloBounds::open(1)).boundaries(Boundary::Constant);
///     let mut u = DistributedArray::zeros(comm, [2, 3], bounds)?;
///     u.walls_mut().set(1, Side::Next, 9.0).set_with(0, Side::Prev, |cell| cell[1] as f64);
///     u.exchange()?;
///     assert_eq!(u.local().row(0).to_vec(), [0.0, 0.0, 1.0, 2.0, 9.0]);
///     Ok(())
/// })?;
/// # Ok::<(), ndhalo::Error>(())
/// ```
#[derive(Clone)]
pub struct Walls<'a, T> {
    values: Vec<(usize, Side, Value<'a, T>)>,
}

#[derive(Clone)]
pub(crate) enum Value<'a, T> {
    Uniform(T),
    Varying(Profile<'a, T>),
}

type Profile<'a, T> = Arc<dyn Fn(&[usize]) -> T + Send + Sync + 'a>;

impl<T> Default for Walls<'_, T> {
    fn default() -> Self {
        Self { values: Vec::new() }
    }
}

impl<'a, T> Walls<'a, T> {
    /// Every constant and offset is zero.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives a side the same value all along.
    pub fn set(&mut self, axis: usize, side: Side, value: T) -> &mut Self {
        self.replace(axis, side, Value::Uniform(value))
    }

    /// Gives a side values that vary along it. Each exchange calls `value` with the global index of
    /// the cell at the wall. For edges and corners, that is the cell which the other axes'
    /// boundaries lead to, so the index is always within the array.
    pub fn set_with(
        &mut self,
        axis: usize,
        side: Side,
        value: impl Fn(&[usize]) -> T + Send + Sync + 'a,
    ) -> &mut Self {
        self.replace(axis, side, Value::Varying(Arc::new(value)))
    }

    /// Pairs these values with an array, for a call on a [`BoxHalo`](crate::BoxHalo).
    pub fn on<F>(&self, array: F) -> Walled<'_, F, T> {
        Walled { array, walls: self }
    }

    fn replace(&mut self, axis: usize, side: Side, value: Value<'a, T>) -> &mut Self {
        self.values.retain(|old| (old.0, old.1) != (axis, side));
        self.values.push((axis, side, value));
        self
    }

    pub(crate) fn get(&self, axis: usize, side: Side) -> Option<&Value<'a, T>> {
        self.values.iter().find(|entry| (entry.0, entry.1) == (axis, side)).map(|entry| &entry.2)
    }
}

/// Returns `$result` if `T` is one of the listed types. The tests on the type fold away.
macro_rules! return_if_among {
    ([$($number:ty),+], $values:ident => $result:expr) => {$(
        if TypeId::of::<T>() == TypeId::of::<$number>() {
            let $values = $values.map(cast::<T, $number>);
            return Some(cast::<$number, T>($result));
        }
    )+};
}

#[inline(always)]
fn negated<T: Pod>(value: T) -> Option<T> {
    let x = [value];
    return_if_among!([f64, f32, Complex<f64>, Complex<f32>], x => -x[0]);
    return_if_among!([i8, i16, i32, i64, i128, isize], x => x[0].wrapping_neg());
    None
}

#[inline(always)]
fn sum<T: Pod>(a: T, b: T) -> Option<T> {
    let x = [a, b];
    return_if_among!([f64, f32, Complex<f64>, Complex<f32>], x => x[0] + x[1]);
    return_if_among!([i8, i16, i32, i64, i128, isize], x => x[0].wrapping_add(x[1]));
    return_if_among!([u8, u16, u32, u64, u128, usize], x => x[0].wrapping_add(x[1]));
    None
}

/// What a wall makes of the value that it shows, given its own `value` if it has one.
#[inline(always)]
pub(crate) fn through_wall<T: Pod>(kind: Boundary, shown: T, value: Option<T>) -> T {
    if kind == Boundary::Constant {
        return value.unwrap_or(T::zeroed());
    }
    let shown = negated(shown).filter(|_| kind.negates()).unwrap_or(shown);
    value.and_then(|value| sum(value, shown)).unwrap_or(shown)
}

/// A box of ghosts that lie behind the same walls.
pub(crate) struct Patch {
    pub(super) images: Vec<Image>,
    /// Each wall's axis, side and kind, in the order that they apply: axis by axis, as in
    /// `numpy.pad`, from the last constant on.
    pub walls: Vec<(usize, Side, Boundary)>,
}

impl Patch {
    /// `None` for ghosts that lie behind no wall.
    pub(super) fn new(images: Vec<Image>) -> Option<Self> {
        let of_axis = |(axis, image): (usize, &Image)| {
            image.walls.clone().into_iter().map(move |(side, kind)| (axis, side, kind))
        };
        let mut walls: Vec<_> = images.iter().enumerate().flat_map(of_axis).collect();
        walls.drain(..walls.iter().rposition(|wall| wall.2 == Boundary::Constant).unwrap_or(0));
        (!walls.is_empty()).then_some(Self { images, walls })
    }

    /// Whether the ghosts show their cells negated.
    pub(super) fn negates(&self) -> bool {
        self.walls[0].2 != Boundary::Constant
            && self.walls.iter().filter(|wall| wall.2.negates()).count() % 2 == 1
    }

    /// Replaces each ghost by `update(ghost, the global cell that it shows)`.
    ///
    /// # Safety
    ///
    /// The field has the local shape of this patch's layout, and is ours to write.
    #[inline(always)]
    unsafe fn update<T: Pod>(
        &self,
        field: &RawField<'_, T>,
        mut update: impl FnMut(T, &mut [usize]) -> T,
    ) {
        let (images, strides) = (&self.images[..], field.strides);
        // The inner loop takes the axis that is nearest in memory, unless it is too short to pay.
        let inner = (0..images.len())
            .min_by_key(|&axis| (images[axis].local.len() < 4, strides[axis].unsigned_abs()))
            .unwrap_or(0);
        let (mut offsets, mut cell) = ([0; MAX_AXES], [0; MAX_AXES]);
        loop {
            let mut row = field.first;
            for (axis, image) in images.iter().enumerate() {
                row = row
                    .wrapping_offset((image.local.start + offsets[axis]) as isize * strides[axis]);
                cell[axis] = image.cell_at(offsets[axis]);
            }
            for offset in 0..images[inner].local.len() {
                cell[inner] = images[inner].cell_at(offset);
                // SAFETY: by this function's contract; the patch is within the local shape.
                unsafe {
                    let ghost = row.offset(offset as isize * strides[inner]);
                    *ghost = update(*ghost, &mut cell[..images.len()]);
                }
            }
            let has_more =
                |&axis: &usize| axis != inner && offsets[axis] + 1 < images[axis].local.len();
            let Some(axis) = (0..images.len()).rfind(has_more) else { return };
            offsets[axis] += 1;
            offsets[axis + 1..].fill(0);
        }
    }
}

impl BoxLayout {
    /// Checks that the boundaries can be applied to this field.
    #[inline]
    pub(crate) fn check_walls<T: Pod>(&self, walls: Option<&Walls<'_, T>>) -> Result<()> {
        let (zero, element) = (T::zeroed(), type_name::<T>());
        ensure!(
            !self.negates || negated(zero).is_some(),
            InvalidArgument,
            "`bounds` has a sign-flipped mirror, but {element} has no sign; use a signed integer, a float or a complex number"
        );
        for &(axis, side, _) in walls.map_or(&[][..], |walls| &walls.values) {
            let axes = self.axes.len();
            ensure!(
                axis < axes,
                InvalidArgument,
                "the walls give a value to axis {axis}, but the array has {axes}; count axes from zero"
            );
            let kind = self.axes[axis].boundary[side as usize];
            ensure!(
                kind.takes_value(),
                InvalidArgument,
                "the walls give a value to side {side:?} of axis {axis}, which is no constant, edge or mirror; set that boundary in `bounds`"
            );
            ensure!(
                kind == Boundary::Constant || sum(zero, zero).is_some(),
                InvalidArgument,
                "the walls give an offset to side {side:?} of axis {axis}, but {element} is no number; use an integer, a float or a complex number"
            );
        }
        Ok(())
    }

    pub(super) fn cell_at_wall(&self, axis: usize, side: Side) -> usize {
        if side == Side::Prev { 0 } else { self.decomposition.shape()[axis] - 1 }
    }

    /// Finishes an exchange.
    ///
    /// # Safety
    ///
    /// The field has the local shape, and is ours to write.
    pub(super) unsafe fn apply_walls<T: Pod>(&self, field: &RawField<'_, T>) {
        for patch in &self.patches {
            for &(axis, side, kind) in &patch.walls {
                let through = |ghost: T, value: T| through_wall(kind, ghost, Some(value));
                let wall = self.cell_at_wall(axis, side);
                // SAFETY: the contract is the same.
                unsafe {
                    match field.walls.and_then(|walls| walls.get(axis, side)) {
                        Some(&Value::Uniform(value)) => {
                            patch.update(field, |ghost, _| through(ghost, value))
                        }
                        Some(Value::Varying(value)) => patch.update(field, |ghost, cell| {
                            cell[axis] = wall;
                            through(ghost, value(cell))
                        }),
                        None if kind == Boundary::Constant || kind.negates() => {
                            patch.update(field, |ghost, _| through_wall(kind, ghost, None))
                        }
                        None => {}
                    }
                }
            }
        }
    }

    /// Negates the ghosts that show their cells negated. A reduce does so before it sends them, and
    /// again after, which restores them exactly.
    ///
    /// # Safety
    ///
    /// As for [`apply_walls`](Self::apply_walls).
    pub(super) unsafe fn flip_signs<T: Pod>(&self, field: &RawField<'_, T>) {
        for patch in self.patches.iter().filter(|patch| patch.negates()) {
            // SAFETY: the contract is the same.
            unsafe { patch.update(field, |ghost, _| negated(ghost).unwrap_or(ghost)) };
        }
    }
}
