//! Where a rank's cells and ghosts are.

use std::ops::Range;

use itertools::{Itertools, izip};
use numpy::PyUntypedArrayMethods;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use super::decomposition::box_text;
use super::{Decomposition, Recipe};
use crate::arguments::{check_len, counts, integers, slices, tuple_text};
use crate::communicator::Communicator;
use crate::error::{bad, require};
use crate::lent::as_array;

/// What a `BoxHalo` and a `DistributedArray` share: a rank's box, with the ghosts around it.
#[pyclass(frozen, subclass, module = "ndhalo")]
#[derive(Clone)]
pub(crate) struct BoxLayout {
    pub recipe: Recipe,
    pub local_shape: Vec<usize>,
    pub owned: Region,
    interior: Region,
    rim: Vec<Region>,
}

impl BoxLayout {
    /// `halo` was built from `recipe`, for numbers.
    pub(crate) fn new(recipe: Recipe, halo: &ndhalo::BoxHalo) -> Self {
        let local_shape = halo.local_shape().to_vec();
        let owned_shape = halo.owned_region().in_owned().iter().map(Range::len).collect_vec();
        let region = |cells| Region { cells, shapes: [owned_shape.clone(), local_shape.clone()] };
        Self {
            recipe,
            owned: region(halo.owned_region()),
            interior: region(halo.interior()),
            rim: halo.rim().into_iter().map(region).collect(),
            local_shape,
        }
    }

    pub(crate) fn boxes(&self) -> &ndhalo::Decomposition {
        &self.recipe.decomposition
    }

    /// A `repr`, with any further `details` after the shape.
    pub(crate) fn text(&self, class: &str, details: &str) -> String {
        let (shape, bounds) = (tuple_text(self.boxes().shape()), self.recipe.bounds.text());
        format!("<{class} shape={shape}, {details}{bounds}; {}>", box_text(self.boxes()))
    }

    /// Moves an index from one range of each axis to another, if it lies within the first.
    fn convert<'py>(
        &self,
        index: &Bound<'py, PyAny>,
        [from, to]: [&[Range<usize>]; 2],
    ) -> PyResult<Option<Bound<'py, PyTuple>>> {
        let at = counts(index, "`index`")?;
        check_len(at.len(), "`index`", from.len(), "axes")?;
        let moved = izip!(at, from, to)
            .map(|(at, from, to)| from.contains(&at).then(|| at - from.start + to.start));
        moved.collect::<Option<Vec<_>>>().map(|moved| PyTuple::new(index.py(), moved)).transpose()
    }
}

#[pymethods]
impl BoxLayout {
    /// The ranks that share the array.
    #[getter]
    fn comm(&self) -> Communicator {
        self.boxes().comm().clone().into()
    }

    /// Who owns what.
    #[getter]
    fn decomposition(&self) -> Decomposition {
        Decomposition(self.boxes().clone())
    }

    /// The global shape.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.boxes().shape())
    }

    /// The number of axes.
    #[getter]
    fn ndim(&self) -> usize {
        self.local_shape.len()
    }

    /// The shape of this rank's cells together with their ghosts.
    #[getter]
    fn local_shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, &self.local_shape)
    }

    /// This rank's box, as slices of the global array.
    #[getter]
    fn owned_slices<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        slices(py, self.boxes().owned_ranges())
    }

    /// The ghosts `(prev, next)` along each axis.
    #[getter]
    fn halo<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.recipe.bounds.widths.iter().map(|&[prev, next]| (prev, next)))
    }

    /// The boundaries `(prev, next)` of each axis.
    #[getter]
    fn boundary<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.recipe.bounds.boundary_names())
    }

    /// All the owned cells.
    #[getter]
    fn owned_region(&self) -> Region {
        self.owned.clone()
    }

    /// The owned cells from which a stencil as deep as the halo reads no ghost. It may be empty.
    #[getter]
    fn interior(&self) -> Region {
        self.interior.clone()
    }

    /// The other owned cells, as boxes that do not overlap.
    #[getter]
    fn rim(&self) -> Vec<Region> {
        self.rim.clone()
    }

    /// Where a global cell is in the local array, if this rank owns it.
    fn local_index<'py>(&self, index: &Bound<'py, PyAny>) -> PyResult<Option<Bound<'py, PyTuple>>> {
        self.convert(index, [self.boxes().owned_ranges(), &self.owned.cells.in_local()])
    }

    /// The global index of a cell of the local array, unless it is a ghost.
    fn global_index<'py>(
        &self,
        index: &Bound<'py, PyAny>,
    ) -> PyResult<Option<Bound<'py, PyTuple>>> {
        self.convert(index, [&self.owned.cells.in_local(), self.boxes().owned_ranges()])
    }
}

/// A box of a rank's owned cells, for overlapping work with an exchange.
#[pyclass(frozen, module = "ndhalo")]
#[derive(Clone)]
pub(crate) struct Region {
    cells: ndhalo::Region,
    /// Of the owned view, and of the local one.
    shapes: [Vec<usize>; 2],
}

#[pymethods]
impl Region {
    /// The cells, as slices of the owned view.
    #[getter]
    fn in_owned<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        slices(py, self.cells.in_owned())
    }

    /// The cells, as slices of the local array, which includes the ghosts.
    #[getter]
    pub(crate) fn in_local<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        slices(py, &self.cells.in_local())
    }

    /// Whether it has no cells.
    #[getter]
    fn is_empty(&self) -> bool {
        self.cells.is_empty()
    }

    /// A view of these cells in an owned or a local array; or of their neighbours at an `offset`.
    #[pyo3(signature = (array, offset=None))]
    fn of<'py>(
        &self,
        array: &Bound<'py, PyAny>,
        offset: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (shape, [owned, local]) = (as_array(array, "`array`")?.shape().to_vec(), &self.shapes);
        require!(
            [owned, local].contains(&&shape),
            "`array` has the shape {}; pass the owned cells, {}, or the local array, {}",
            tuple_text(&shape),
            tuple_text(owned),
            tuple_text(local)
        );
        let mut cells =
            if &shape == local { self.cells.in_local() } else { self.cells.in_owned().to_vec() };
        if let Some(offset) = offset.filter(|_| !self.is_empty()) {
            let steps: Vec<i64> = integers(offset, "`offset`")?;
            check_len(steps.len(), "`offset`", shape.len(), "axes")?;
            for (cells, &step, len) in izip!(&mut cells, &steps, shape) {
                let start = cells.start.checked_add_signed(step as isize);
                let start = start.filter(|&start| start <= len - cells.len()).ok_or_else(|| {
                    bad!("`offset` is {steps:?}, which leaves `array`; stay within the ghosts of a local array")
                })?;
                *cells = start..start + cells.len();
            }
        }
        array.get_item(slices(array.py(), &cells)?)
    }

    fn __repr__(&self) -> String {
        let ranges = self.cells.in_owned().iter().map(|own| format!("{}:{}", own.start, own.end));
        format!("<Region [{}] of the owned cells>", { ranges }.join(", "))
    }
}
