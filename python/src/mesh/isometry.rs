//! The transform of a periodic seam.

use pyo3::prelude::*;

use crate::arguments::{Given, convert, shown, values_of};
use crate::error::{bad, require};
use crate::views::Memory;

/// A rotation about the origin by a 3×3 `matrix`, followed by a shift by `offset`. Vectors may have
/// one to three coordinates; missing ones count as zero.
#[pyclass(frozen, eq, module = "ndhalo")]
#[derive(PartialEq)]
pub(crate) struct Isometry(pub ndhalo::Isometry);

fn vector(given: Given<'_, '_>, name: &str) -> PyResult<[f64; 3]> {
    let Some(given) = given else { return Ok([0.0; 3]) };
    Ok(values_of(&convert(given.py(), "as_vector", (given, name))?)?[0])
}

#[pymethods]
impl Isometry {
    #[new]
    #[pyo3(signature = (matrix, offset=None))]
    fn new(matrix: &Bound<'_, PyAny>, offset: Given<'_, '_>) -> PyResult<Self> {
        let rows =
            values_of(&convert(matrix.py(), "as_values", (matrix, "f8", "`matrix`", (3, 3)))?)?;
        ndhalo::Isometry::new(rows[0], vector(offset, "`offset`")?).map(Self).ok_or_else(|| {
            bad!("`matrix` is {:?}, which changes lengths; pass a rotation", rows[0])
        })
    }

    /// Moves points by `offset`.
    #[staticmethod]
    fn shift(offset: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Self(ndhalo::Isometry::shift(vector(Some(offset), "`offset`")?)))
    }

    /// Turns points anticlockwise by `radians`, about the line through `centre` along `axis`.
    #[staticmethod]
    #[pyo3(signature = (axis, radians, centre=None))]
    fn rotation(
        axis: &Bound<'_, PyAny>,
        radians: &Bound<'_, PyAny>,
        centre: Given<'_, '_>,
    ) -> PyResult<Self> {
        let axis = vector(Some(axis), "`axis`")?;
        require!(axis != [0.0; 3], "`axis` is zero; give a direction");
        let angle = radians.extract().ok().filter(|angle: &f64| angle.is_finite());
        let angle =
            angle.ok_or_else(|| bad!("`radians` is {}; give a finite number", shown(radians)))?;
        Ok(Self(ndhalo::Isometry::rotation(axis, angle, vector(centre, "`centre`")?)))
    }

    /// The rotation alone: what velocities, forces and other vectors undergo.
    fn for_vectors(&self) -> Self {
        Self(self.0.for_vectors())
    }

    /// The rotation.
    #[getter]
    fn matrix<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        Memory::owning(self.0.parts().0.to_vec()).into_rows(py, "float64", &[3])
    }

    /// The shift.
    #[getter]
    fn offset<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        Memory::owning(self.0.parts().1.to_vec()).into_rows(py, "float64", &[])
    }

    fn __repr__(&self) -> String {
        let (matrix, offset) = self.0.parts();
        if self.0 == ndhalo::Isometry::shift(offset) {
            format!("Isometry.shift({offset:?})")
        } else {
            format!("Isometry({matrix:?}, {offset:?})")
        }
    }
}
