//! What happens to a value as it crosses a periodic seam.

use bytemuck::{Pod, Zeroable};
use num_traits::Float;

/// A mesh may be periodic in this many directions.
pub const MAX_SEAMS: usize = 4;

/// Turns an entry's values into those of its periodic image, and back. The transforms of one mesh
/// must commute, as shifts do, or a rotation and a shift along its axis.
pub trait Transform<T>: Send + Sync {
    /// From the source to its image.
    fn apply(&self, entry: &mut [T]);

    /// From the image to its source.
    fn invert(&self, entry: &mut [T]);

    /// Whether it suits entries of this many values.
    fn suits(&self, _per_entry: usize) -> bool {
        true
    }
}

/// A pair of closures: forwards, and back.
impl<T, F: Fn(&mut [T]) + Send + Sync, G: Fn(&mut [T]) + Send + Sync> Transform<T> for (F, G) {
    fn apply(&self, entry: &mut [T]) {
        self.0(entry);
    }

    fn invert(&self, entry: &mut [T]) {
        self.1(entry);
    }
}

/// A rotation about the origin followed by a shift. As a [`Transform`] it takes entries of one to
/// three coordinates; missing ones count as zero.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Isometry {
    rotation: [[f64; 3]; 3],
    shift: [f64; 3],
}

impl Isometry {
    /// Moves points by `shift`.
    pub const fn shift(shift: [f64; 3]) -> Self {
        Self { rotation: [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0], [0.0, 0.0, 1.0]], shift }
    }

    /// Turns points anticlockwise by `radians`, about the line through `centre` along `axis`.
    ///
    /// # Panics
    ///
    /// If `axis` is zero.
    pub fn rotation(axis: [f64; 3], radians: f64, centre: [f64; 3]) -> Self {
        let length = axis[0].hypot(axis[1]).hypot(axis[2]);
        assert!(length > 0.0, "a rotation needs an axis that is not zero");
        let ([x, y, z], (sin, cos)) = (axis.map(|part| part / length), radians.sin_cos());
        let (unit, cross) = ([x, y, z], [[0.0, -z, y], [z, 0.0, -x], [-y, x, 0.0]]);
        let element = |i: usize, j: usize| {
            f64::from(i == j) * cos + sin * cross[i][j] + (1.0 - cos) * unit[i] * unit[j]
        };
        let turn =
            Self { rotation: [0, 1, 2].map(|i| [0, 1, 2].map(|j| element(i, j))), shift: [0.0; 3] };
        let turned = turn.forwards(centre);
        Self { shift: [0, 1, 2].map(|i| centre[i] - turned[i]), ..turn }
    }

    /// Multiplies points by `rotation`, whose rows are given, and then moves them by `shift`. `None`
    /// unless the numbers are finite and the matrix keeps lengths, to within rounding in a file.
    pub fn new(rotation: [[f64; 3]; 3], shift: [f64; 3]) -> Option<Self> {
        let dot = |i: usize, j: usize| (0..3).map(|k| rotation[i][k] * rotation[j][k]).sum::<f64>();
        let keeps_lengths =
            (0..3).all(|i| (0..3).all(|j| (dot(i, j) - f64::from(i == j)).abs() < 1e-6));
        (keeps_lengths && shift.iter().all(|part| part.is_finite()))
            .then_some(Self { rotation, shift })
    }

    /// The rows of the rotation, and the shift.
    pub const fn parts(&self) -> ([[f64; 3]; 3], [f64; 3]) {
        (self.rotation, self.shift)
    }

    /// The rotation alone: what velocities, forces and other vectors undergo.
    #[must_use]
    pub const fn for_vectors(self) -> Self {
        Self { shift: [0.0; 3], ..self }
    }

    fn forwards(&self, point: [f64; 3]) -> [f64; 3] {
        [0, 1, 2]
            .map(|i| (0..3).map(|j| self.rotation[i][j] * point[j]).sum::<f64>() + self.shift[i])
    }

    fn backwards(&self, point: [f64; 3]) -> [f64; 3] {
        [0, 1, 2].map(|i| (0..3).map(|j| self.rotation[j][i] * (point[j] - self.shift[j])).sum())
    }
}

fn as_point<T: Float>(entry: &mut [T], moved: impl FnOnce([f64; 3]) -> [f64; 3]) {
    let point = moved([0, 1, 2].map(|i| entry.get(i).and_then(T::to_f64).unwrap_or(0.0)));
    entry
        .iter_mut()
        .zip(point)
        .for_each(|(value, moved)| *value = T::from(moved).unwrap_or_else(T::nan));
}

impl<T: Float> Transform<T> for Isometry {
    fn apply(&self, entry: &mut [T]) {
        as_point(entry, |point| self.forwards(point));
    }

    fn invert(&self, entry: &mut [T]) {
        as_point(entry, |point| self.backwards(point));
    }

    fn suits(&self, per_entry: usize) -> bool {
        per_entry <= 3
    }
}

/// How often each seam is crossed on the way from an entity to one of its images.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub(super) struct Crossings([i16; MAX_SEAMS]);

impl Crossings {
    pub(super) const NONE: Self = Self([0; MAX_SEAMS]);

    /// The count of a seam that leaves the entity where it is, as a rotation does its axis.
    const ANY: i16 = i16::MIN;

    pub(super) fn once(seam: usize) -> Self {
        Self(std::array::from_fn(|own| (own == seam).into()))
    }

    pub(super) fn any(seam: usize) -> Self {
        Self(std::array::from_fn(|own| if own == seam { Self::ANY } else { 0 }))
    }

    fn join(self, other: Self, known: impl Fn(i16, i16) -> i16) -> Self {
        Self(std::array::from_fn(|seam| match (self.0[seam], other.0[seam]) {
            (Self::ANY, _) | (_, Self::ANY) => Self::ANY,
            (ours, theirs) => known(ours, theirs),
        }))
    }

    pub(super) fn plus(self, other: Self) -> Self {
        self.join(other, i16::wrapping_add)
    }

    pub(super) fn minus(self, other: Self) -> Self {
        self.join(other, i16::wrapping_sub)
    }

    /// Our counts, and `other`'s where ours may be any.
    pub(super) fn or(self, other: Self) -> Self {
        Self(std::array::from_fn(|seam| {
            if self.0[seam] == Self::ANY { other.0[seam] } else { self.0[seam] }
        }))
    }

    pub(super) fn counts(self) -> [i16; MAX_SEAMS] {
        self.or(Self::NONE).0
    }

    pub(super) fn is_none(self) -> bool {
        self.counts() == Self::NONE.0
    }

    /// Takes an entity's values to this image. `transforms` has one for each seam, or none.
    pub(super) fn carry<'a, T: 'a>(
        self,
        entry: &mut [T],
        transforms: impl IntoIterator<Item = &'a (impl Transform<T> + ?Sized + 'a)>,
    ) {
        for (transform, count) in transforms.into_iter().zip(self.counts()) {
            for _ in 0..count.unsigned_abs() {
                if count > 0 { transform.apply(entry) } else { transform.invert(entry) }
            }
        }
    }

    pub(super) fn reversed(self) -> Self {
        Self::NONE.minus(self)
    }
}

/// An entity, or one of its periodic images.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Image {
    pub id: u64,
    pub crossings: Crossings,
}

impl Image {
    pub(super) fn of(id: u64) -> Self {
        Self { id, crossings: Crossings::NONE }
    }

    pub(super) fn moved(self, crossings: Crossings) -> Self {
        Self { crossings: self.crossings.plus(crossings), ..self }
    }
}

#[cfg(test)]
mod tests {
    use approx::assert_abs_diff_eq;

    use super::*;

    #[test]
    fn a_rotation_turns_about_its_centre_and_back() {
        let quarter =
            Isometry::rotation([0.0, 0.0, 2.0], std::f64::consts::FRAC_PI_2, [1.0, 0.0, 0.0]);
        let (mut point, mut vector) = ([3.0, 0.0], [3.0f32, 0.0, 5.0]);
        quarter.apply(&mut point);
        quarter.for_vectors().apply(&mut vector);
        assert_abs_diff_eq!(point[..], [1.0, 2.0], epsilon = 1e-15);
        assert_abs_diff_eq!(vector[..], [0.0, 3.0, 5.0], epsilon = 1e-6);
        quarter.invert(&mut point);
        assert_abs_diff_eq!(point[..], [3.0, 0.0], epsilon = 1e-15);
    }
}
