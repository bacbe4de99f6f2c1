//! Which rank owns which box.

use std::ops::Range;

use itertools::Itertools;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::arguments::{
    count, count_or, counts, instance, integer_lists, ranges, slices, tuple_text,
};
use crate::communicator::{Communicator, comm_of};
use crate::error::agreed;
use crate::gil::released;

/// A global shape, divided into one box of cells a rank. A box may be empty.
///
/// It divides `shape` evenly over `process_grid`, in row-major rank order. By default it chooses
/// the grid that cuts the least surface. Every constructor is collective.
#[pyclass(frozen, module = "ndhalo")]
pub(crate) struct Decomposition(pub ndhalo::Decomposition);

/// The argument called `name`.
pub(crate) fn decomposition_of<'a>(
    given: &'a Bound<'_, PyAny>,
    name: &str,
) -> PyResult<&'a ndhalo::Decomposition> {
    Ok(&instance::<Decomposition>(given, name)?.get().0)
}

/// A rank's box, for a `repr`.
pub(super) fn box_text(boxes: &ndhalo::Decomposition) -> String {
    let ranges = boxes.owned_ranges().iter().map(|range| format!("{}:{}", range.start, range.end));
    let comm = boxes.comm();
    format!("rank {} of {} owns [{}]", comm.rank(), comm.size(), { ranges }.join(", "))
}

#[pymethods]
impl Decomposition {
    #[new]
    #[pyo3(signature = (comm, shape, process_grid=None))]
    fn new(
        comm: &Bound<'_, PyAny>,
        shape: &Bound<'_, PyAny>,
        process_grid: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Self> {
        let (py, comm) = (comm.py(), comm_of(comm)?);
        let (shape, grid) = agreed(py, comm, || {
            let grid = process_grid.map(|grid| counts(grid, "`process_grid`"));
            Ok((counts(shape, "`shape`")?, grid.transpose()?))
        })?;
        let divide = || match grid {
            None => ndhalo::Decomposition::new(comm, &shape),
            Some(grid) => ndhalo::Decomposition::with_grid(comm, &shape, &grid),
        };
        released(py, divide).map(Self)
    }

    /// Divides each axis into blocks of the given sizes, which may be zero.
    #[staticmethod]
    fn with_blocks(comm: &Bound<'_, PyAny>, sizes: &Bound<'_, PyAny>) -> PyResult<Self> {
        let (py, comm) = (comm.py(), comm_of(comm)?);
        let sizes = agreed(py, comm, || integer_lists(sizes, "`sizes`"))?;
        released(py, || ndhalo::Decomposition::with_blocks(comm, &sizes.iter().collect_vec()))
            .map(Self)
    }

    /// Lets each rank name its own box: a slice, a range or `(start, stop)` for each axis. Boxes
    /// must not overlap, and may leave holes; a ghost over a hole is never written.
    #[staticmethod]
    fn from_boxes(
        comm: &Bound<'_, PyAny>,
        shape: &Bound<'_, PyAny>,
        owned: &Bound<'_, PyAny>,
    ) -> PyResult<Self> {
        let (py, comm) = (comm.py(), comm_of(comm)?);
        let (shape, owned) =
            agreed(py, comm, || Ok((counts(shape, "`shape`")?, ranges(owned, "`owned`")?)))?;
        released(py, || ndhalo::Decomposition::from_boxes(comm, &shape, &owned)).map(Self)
    }

    /// Gives rank `root` the whole array.
    #[staticmethod]
    #[pyo3(signature = (comm, shape, root=None), text_signature = "(comm, shape, root=0)")]
    fn on_rank(
        comm: &Bound<'_, PyAny>,
        shape: &Bound<'_, PyAny>,
        root: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Self> {
        let (py, comm) = (comm.py(), comm_of(comm)?);
        let (shape, root) =
            agreed(py, comm, || Ok((counts(shape, "`shape`")?, count_or(root, "`root`", 0)?)))?;
        released(py, || ndhalo::Decomposition::on_rank(comm, &shape, root)).map(Self)
    }

    /// The same boxes with one more cell at the end of `axis`: the faces or nodes of these cells.
    /// A periodic axis has as many faces as cells, and needs no staggering.
    fn staggered(&self, axis: &Bound<'_, PyAny>) -> PyResult<Self> {
        let py = axis.py();
        let axis = agreed(py, self.0.comm(), || count(axis, "`axis`"))?;
        released(py, || self.0.staggered(axis)).map(Self)
    }

    /// The ranks that share the array.
    #[getter]
    fn comm(&self) -> Communicator {
        self.0.comm().clone().into()
    }

    /// The global shape.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.shape())
    }

    /// This rank's box, as slices of the global array.
    #[getter]
    fn owned_slices<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        slices(py, self.0.owned_ranges())
    }

    /// The shape of this rank's box.
    #[getter]
    fn owned_shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.owned_ranges().iter().map(Range::len))
    }

    /// The blocks along each axis, if the boxes form a grid.
    #[getter]
    fn process_grid<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyTuple>>> {
        self.0.process_grid().map(|grid| PyTuple::new(py, grid)).transpose()
    }

    /// The rank that owns a cell, or `None` in a hole. Collective if the decomposition was built
    /// `from_boxes`; ranks may ask about different cells.
    fn owner(&self, index: &Bound<'_, PyAny>) -> PyResult<Option<usize>> {
        // A rank with a bad index still takes part.
        let parsed = counts(index, "`index`");
        let at = parsed.as_deref().unwrap_or_default();
        let owner = released(index.py(), || self.0.owner(at));
        parsed.and(owner)
    }

    /// Every rank's `owned_slices`, in rank order. Collective.
    fn all_boxes<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyTuple>>> {
        let own = self.0.owned_ranges().iter().map(|range| [range.start, range.end]).collect_vec();
        let all = released(py, || self.0.comm().all_gather(&own))?;
        let all = all.into_iter().map(|[start, end]| start..end).collect_vec();
        all.chunks(own.len()).map(|ranges| slices(py, ranges)).collect()
    }

    fn __repr__(&self) -> String {
        let grid =
            self.0.process_grid().map(|grid| format!(", process_grid={}", tuple_text(&grid)));
        let (shape, grid) = (tuple_text(self.0.shape()), grid.unwrap_or_default());
        format!("<Decomposition shape={shape}{grid}; {}>", box_text(&self.0))
    }
}
