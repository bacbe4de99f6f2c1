//! Containers: a box halo together with its storage.

mod algorithms;
mod cells;
mod vector;

use std::cmp::Ordering;

use numpy::{PyArrayDescr, PyArrayDescrMethods};
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use self::algorithms::Norm;
pub(crate) use self::cells::{Cells, Typed};
pub(crate) use self::vector::DistributedVector;
use crate::arguments::{self, Given, convert, count_or, counts, instance, shown};
use crate::boxes::{BoxLayout, Boxes, Options, Recipe, WallValues, decomposition_of};
use crate::call::{Call, InFlight, Neighbour, Phase, call_container};
use crate::communicator::comm_of;
use crate::cuda::DeviceArray;
use crate::element::{Dtype, Scalar, with_element, with_number};
use crate::error::{agreed, raised, require};
use crate::gil::{Exclusive, released};
use crate::lent::{Layout, Lent};
use crate::ops::AnyOp;
use crate::views::{Memory, assign, view};

type Extremum<'py> = Option<(Scalar, Bound<'py, PyTuple>)>;

/// An array of zeros that is spread over the ranks. Each holds a box of it, with ghosts around, in
/// C order; `owned` and `local` are NumPy views of them.
///
/// `halo` is a width, or for each axis a width or `(prev, next)`. `boundary` is arranged alike, of
/// "periodic", "open", "constant", "edge", "reflect", "symmetric", "anti_reflect" and
/// "anti_symmetric". `process_grid` overrides the split. `star` leaves out edges and corners, and
/// `depth` touches only the nearest ghosts. Every constructor is collective.
///
/// An `op` is "plus", "max", "min", "multiplies", "second" or a function `op(current, incoming)`.
#[pyclass(frozen, subclass, extends = BoxLayout, module = "ndhalo")]
pub(crate) struct DistributedArray {
    pub cells: Exclusive<Cells>,
    pub dtype: Dtype,
    descr: Py<PyArrayDescr>,
    /// The cells' memory, so that a view needs no turn with them.
    memory: Mutex<Py<Memory>>,
    comm: ndhalo::Communicator,
}

impl DistributedArray {
    fn build(
        py: Python<'_>,
        boxes: Boxes<'_, '_>,
        dtype: Given<'_, '_>,
        options: Options<'_, '_>,
    ) -> PyResult<PyClassInitializer<Self>> {
        let (recipe, plan) = Recipe::plan(py, boxes, options)?;
        let plan = Exclusive::new(plan);
        Self::zeros(py, plan.call(py, |plan| Ok(BoxLayout::new(recipe, plan)))?, dtype)
    }

    pub(crate) fn zeros(
        py: Python<'_>,
        layout: BoxLayout,
        dtype: Given<'_, '_>,
    ) -> PyResult<PyClassInitializer<Self>> {
        let comm = layout.boxes().comm().clone();
        let (dtype, descr) = agreed(py, &comm, || Dtype::parse(py, dtype))?;
        let mut cells = released(py, || Cells::zeros(&layout.recipe, dtype))?;
        let memory = Mutex::new(Py::new(py, cells.memory())?);
        let own = Self { cells: Exclusive::new(cells), dtype, descr: descr.unbind(), memory, comm };
        Ok(PyClassInitializer::from(layout).add_subclass(own))
    }

    #[inline]
    fn call(&self, py: Python<'_>, call: Call<'_>) -> PyResult<()> {
        call.check(self.dtype.element)?;
        self.cells.call(py, |cells| {
            with_element!(self.dtype.element, T => call_container!(T, cells.typed_mut::<T>(), call))
        })
    }

    /// The argument called `name`, which must have this array's dtype.
    pub(crate) fn alike<'a>(&self, other: &'a Bound<'_, PyAny>, name: &str) -> PyResult<&'a Self> {
        let (py, other) = (other.py(), instance::<Self>(other, name)?.get());
        let (ours, theirs) = (self.descr.bind(py), other.descr.bind(py));
        require!(
            self.dtype == other.dtype && ours.is_equiv_to(theirs),
            "{name} has the dtype {theirs}, but this array has {ours}; give both the same"
        );
        Ok(other)
    }

    fn agreed_op<'a>(&self, py: Python<'_>, op: Given<'a, '_>) -> PyResult<AnyOp<'a>> {
        agreed(py, &self.comm, || AnyOp::parse(op))
    }

    fn extremum<'py>(&self, py: Python<'py>, wanted: Ordering) -> PyResult<Extremum<'py>> {
        let found = self.cells.call(py, |cells| cells.extremum(wanted))?;
        found.map(|(value, index)| Ok((value, PyTuple::new(py, index)?))).transpose()
    }
}

#[pymethods]
impl DistributedArray {
    #[new]
    #[pyo3(
        signature = (comm, shape, dtype=None, halo=None, boundary=None, *, process_grid=None, star=false, depth=None),
        text_signature = "(comm, shape, dtype='f8', halo=1, boundary='open', *, process_grid=None, star=False, depth=None)"
    )]
    #[expect(clippy::too_many_arguments, reason = "they are keywords")]
    fn new<'py>(
        comm: &Bound<'py, PyAny>,
        shape: &Bound<'py, PyAny>,
        dtype: Given<'_, 'py>,
        halo: Given<'_, 'py>,
        boundary: Given<'_, 'py>,
        process_grid: Given<'_, 'py>,
        star: bool,
        depth: Given<'_, 'py>,
    ) -> PyResult<PyClassInitializer<Self>> {
        let boxes = Boxes::Shape(comm_of(comm)?, shape, process_grid);
        Self::build(comm.py(), boxes, dtype, Options { halo, boundary, depth, order: None, star })
    }

    /// An array of zeros with the boxes of a decomposition.
    #[staticmethod]
    #[pyo3(
        signature = (decomposition, dtype=None, halo=None, boundary=None, *, star=false, depth=None),
        text_signature = "(decomposition, dtype='f8', halo=1, boundary='open', *, star=False, depth=None)"
    )]
    pub(crate) fn over<'py>(
        decomposition: &Bound<'py, PyAny>,
        dtype: Given<'_, 'py>,
        halo: Given<'_, 'py>,
        boundary: Given<'_, 'py>,
        star: bool,
        depth: Given<'_, 'py>,
    ) -> PyResult<Bound<'py, Self>> {
        let (py, boxes) = (decomposition.py(), decomposition_of(decomposition, "`decomposition`")?);
        let options = Options { halo, boundary, depth, order: None, star };
        Bound::new(py, Self::build(py, Boxes::Over(boxes), dtype, options)?)
    }

    /// An array with the shape, dtype and cells of a `.npy` file, which the ranks read in parallel.
    #[staticmethod]
    #[pyo3(
        signature = (comm, path, halo=None, boundary=None, *, process_grid=None, star=false, depth=None),
        text_signature = "(comm, path, halo=1, boundary='open', *, process_grid=None, star=False, depth=None)"
    )]
    fn from_npy<'py>(
        comm: &Bound<'py, PyAny>,
        path: &Bound<'py, PyAny>,
        halo: Given<'_, 'py>,
        boundary: Given<'_, 'py>,
        process_grid: Given<'_, 'py>,
        star: bool,
        depth: Given<'_, 'py>,
    ) -> PyResult<Bound<'py, Self>> {
        let (py, ranks) = (comm.py(), comm_of(comm)?);
        let file = agreed(py, ranks, || arguments::path(path, "`path`"))?;
        let (code, shape) = released(py, || ranks.npy_type_and_shape(&file))?;
        require!(
            code.starts_with(['b', 'i', 'u', 'f', 'c']) && !shape.is_empty(),
            "cannot read {file:?}: it holds no array of numbers; save one with at least one axis"
        );
        let (dtype, shape) = (code.into_pyobject(py)?.into_any(), shape.into_pyobject(py)?);
        let array =
            Self::new(comm, &shape, Some(&dtype), halo, boundary, process_grid, star, depth)?;
        let array = Bound::new(py, array)?;
        array.get().read_npy(path).map(|()| array)
    }

    /// An array of zeros with this one's boxes and bounds, and by default its dtype. Its wall
    /// values are zero too. Collective.
    #[pyo3(signature = (dtype=None))]
    fn zeros_like<'py>(
        this: &Bound<'py, Self>,
        dtype: Given<'_, 'py>,
    ) -> PyResult<Bound<'py, Self>> {
        let (py, layout) = (this.py(), this.as_super().get().clone());
        let dtype = dtype.unwrap_or_else(|| this.get().descr.bind(py));
        Bound::new(py, Self::zeros(py, layout, Some(dtype))?)
    }

    /// A copy on a GPU, with the ghosts and the wall values: on this rank's own, or the one with that
    /// number. Its calls are ordered on `stream`, or else on CUDA's default stream. Collective.
    #[pyo3(signature = (gpu=None, stream=None))]
    fn to_device<'py>(
        this: &Bound<'py, Self>,
        gpu: Given<'_, 'py>,
        stream: Given<'_, 'py>,
    ) -> PyResult<Bound<'py, DeviceArray>> {
        DeviceArray::copy_of(this, gpu, stream)
    }

    /// The type of a cell.
    #[getter]
    fn dtype(&self, py: Python<'_>) -> Py<PyArrayDescr> {
        self.descr.clone_ref(py)
    }

    /// A view of this rank's cells with the ghosts around them. It is contiguous.
    #[getter]
    fn local<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        let (py, own) = (this.py(), this.get());
        let memory = own.memory.lock().bind(py).clone();
        view(&memory, own.descr.bind(py), &this.as_super().get().local_shape)
    }

    #[setter]
    fn set_local(this: &Bound<'_, Self>, values: &Bound<'_, PyAny>) -> PyResult<()> {
        assign(Self::local(this)?, values)
    }

    /// A view of the cells that this rank owns.
    #[getter]
    fn owned<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        Self::local(this)?.get_item(this.as_super().get().owned.in_local(this.py())?)
    }

    #[setter]
    fn set_owned(this: &Bound<'_, Self>, values: &Bound<'_, PyAny>) -> PyResult<()> {
        assign(Self::owned(this)?, values)
    }

    /// The ranks that this one exchanges with, in order.
    #[getter]
    fn neighbours(&self, py: Python<'_>) -> PyResult<Vec<Neighbour>> {
        let all = self.cells.call(py, |cells| {
            Ok(with_element!(self.dtype.element, T => cells.typed::<T>().halo().neighbours().collect::<Vec<_>>()))
        })?;
        Ok(Neighbour::list_of_records(all, self.dtype.width()))
    }

    /// Replaces the constants and offsets of the boundaries, which are zero at first.
    ///
    /// `walls` maps `(axis, "prev" or "next")` to a value, or to an array that broadcasts to the
    /// whole wall: the global shape without that axis. The values are copied.
    fn set_walls(this: &Bound<'_, Self>, walls: &Bound<'_, PyAny>) -> PyResult<()> {
        let (py, own) = (this.py(), this.get());
        let walls =
            WallValues::parse(walls, this.as_super().get().boxes().shape(), own.descr.bind(py))?;
        own.cells.call(py, |cells| {
            with_element!(own.dtype.element, T => cells.typed_mut::<T>().set_walls(walls.typed()))
        })
    }

    /// Swaps the cells of two arrays with the same boxes and bounds, as between time steps. Each
    /// keeps its wall values. Views follow the cells, so take them anew.
    fn swap_cells(&self, other: &Bound<'_, PyAny>) -> PyResult<()> {
        let (py, other) = (other.py(), self.alike(other, "`other`")?);
        if std::ptr::eq(self, other) {
            return Ok(());
        }
        let mut both =
            self.cells.lock().and_then(|own| Ok([own, other.cells.lock()?])).map_err(raised)?;
        let [ours, theirs] = &mut both;
        with_element!(self.dtype.element, T => ours.typed_mut::<T>().swap_cells(theirs.typed_mut()))
            .map_err(raised)?;
        let ours = self.memory.lock().clone_ref(py);
        let theirs = std::mem::replace(&mut *other.memory.lock(), ours);
        *self.memory.lock() = theirs;
        Ok(())
    }

    /// Fills the ghosts from their owners and from the boundaries. Collective among neighbours.
    fn exchange(&self, py: Python<'_>) -> PyResult<()> {
        self.call(py, Call::exchange(Phase::Whole))
    }

    /// Combines each ghost into the cell that it shows: `cell = op(cell, ghost)`, with the ghost
    /// negated behind a sign-flipped mirror. Collective among neighbours.
    #[pyo3(signature = (op=None), text_signature = "($self, op='plus')")]
    fn reduce(&self, py: Python<'_>, op: Given<'_, '_>) -> PyResult<()> {
        self.call(py, Call::reduce(Phase::Whole, op)?)
    }

    /// Begins an exchange with the owned cells as they are now. It never waits.
    fn exchange_begin(this: &Bound<'_, Self>) -> PyResult<InFlight> {
        this.get().call(this.py(), Call::exchange(Phase::Begin))?;
        InFlight::new(this, "exchange_finalize", (), None)
    }

    /// Begins a reduce with the ghosts as they are now. It never waits.
    #[pyo3(signature = (op=None), text_signature = "($self, op='plus')")]
    fn reduce_begin<'py>(this: &Bound<'py, Self>, op: Given<'_, 'py>) -> PyResult<InFlight> {
        this.get().call(this.py(), Call::reduce(Phase::Begin, op)?)?;
        InFlight::new(this, "reduce_finalize", (op,), None)
    }

    /// Ends an exchange without its `InFlight`.
    fn exchange_finalize(&self, py: Python<'_>) -> PyResult<()> {
        self.call(py, Call::exchange(Phase::Finalize))
    }

    /// Ends a reduce without its `InFlight`.
    #[pyo3(signature = (op=None), text_signature = "($self, op='plus')")]
    fn reduce_finalize(&self, py: Python<'_>, op: Given<'_, '_>) -> PyResult<()> {
        self.call(py, Call::reduce(Phase::Finalize, op)?)
    }

    /// Keeps a call in flight moving, without waiting. Tells whether all messages have arrived.
    fn progress(&self, py: Python<'_>) -> PyResult<bool> {
        self.cells.call(
            py,
            |cells| with_element!(self.dtype.element, T => cells.typed_mut::<T>().progress()),
        )
    }

    /// The whole array on rank `root`, with zeros in any holes; `None` on the others. Collective.
    #[pyo3(signature = (root=None), text_signature = "($self, root=0)")]
    fn gather<'py>(
        this: &Bound<'py, Self>,
        root: Given<'_, 'py>,
    ) -> PyResult<Option<Bound<'py, PyAny>>> {
        let (py, own) = (this.py(), this.get());
        let root = agreed(py, &own.comm, || count_or(root, "`root`", 0))?;
        let whole = own.cells.call(py, |cells| {
            with_element!(own.dtype.element, T => {
                let whole = cells.typed::<T>().gather(root)?;
                Ok(whole.map(|whole| Memory::owning(whole.into_raw_vec_and_offset().0)))
            })
        })?;
        let shape = this.as_super().get().boxes().shape();
        whole.map(|whole| whole.into_array(own.descr.bind(py), shape)).transpose()
    }

    /// Fills the owned cells from `whole`, which rank `root` passes; other ranks' is ignored.
    /// Collective.
    #[pyo3(signature = (whole, root=None), text_signature = "($self, whole, root=0)")]
    fn scatter(
        this: &Bound<'_, Self>,
        whole: &Bound<'_, PyAny>,
        root: Given<'_, '_>,
    ) -> PyResult<()> {
        let (py, own) = (this.py(), this.get());
        let (whole, root) = agreed(py, &own.comm, || {
            let (root, shape) =
                (count_or(root, "`root`", 0)?, this.as_super().get().boxes().shape());
            let lend =
                || Lent::converted(whole, own.descr.bind(py), shape, "`whole`", Layout::Strided);
            Ok(((root == own.comm.rank()).then(lend).transpose()?, root))
        })?;
        let whole = whole.as_ref().map(|whole| &whole.values);
        own.cells.call(py, |cells| {
            with_element!(own.dtype.element, T => {
                // SAFETY: it is lent throughout, and only read.
                let whole = whole.map(|whole| unsafe { whole.view::<T>() });
                cells.typed_mut::<T>().scatter(whole.as_ref().map(|whole| whole.view()), root)
            })
        })
    }

    /// Copies the owned cells of `source`, which has the same shape and dtype and any
    /// decomposition. Cells travel only if the boxes differ. Collective, unless both arrays are
    /// over one decomposition.
    fn copy_from(&self, source: &Bound<'_, PyAny>) -> PyResult<()> {
        let (py, source) = (source.py(), self.alike(source, "`source`")?);
        if std::ptr::eq(self, source) {
            return Ok(());
        }
        self.cells.call(py, |cells| {
            let source = source.cells.lock()?;
            with_element!(self.dtype.element, T => cells.typed_mut::<T>().copy_from(source.typed()))
        })
    }

    /// Sets every owned cell to `value`.
    fn fill(this: &Bound<'_, Self>, value: &Bound<'_, PyAny>) -> PyResult<()> {
        Self::set_owned(this, value)
    }

    /// Sets the owned cells to `function(i, j, ...)`. It is called once, with arrays of the global
    /// indices that broadcast against each other.
    fn fill_with(this: &Bound<'_, Self>, function: &Bound<'_, PyAny>) -> PyResult<()> {
        require!(
            function.is_callable(),
            "`function` is {}; pass a function of the indices",
            shown(function)
        );
        let py = this.py();
        let owned = arguments::slices(py, this.as_super().get().boxes().owned_ranges())?;
        let indices = convert(py, "open_grid", (owned,))?.cast_into::<PyTuple>()?;
        Self::set_owned(this, &function.call1(indices)?)
    }

    /// The cell at a global index, on every rank; `None` in a hole. Collective.
    fn get(&self, index: &Bound<'_, PyAny>) -> PyResult<Option<Scalar>> {
        let py = index.py();
        let index = agreed(py, &self.comm, || counts(index, "`index`"))?;
        self.cells.call(py, |cells| cells.get(&index))
    }

    /// Writes the cell at a global index. Collective, with the same arguments on every rank.
    fn set(&self, index: &Bound<'_, PyAny>, value: &Bound<'_, PyAny>) -> PyResult<()> {
        let py = index.py();
        let (index, value) = agreed(py, &self.comm, || {
            Ok((counts(index, "`index`")?, Scalar::parse(value, self.dtype.element, "`value`")?))
        })?;
        self.cells.call(py, |cells| cells.set(&index, value))
    }

    /// All cells combined by an associative `op`, on every rank; `None` if there are no cells.
    /// Collective.
    #[pyo3(signature = (op=None), text_signature = "($self, op='plus')")]
    fn all_reduce(&self, py: Python<'_>, op: Given<'_, '_>) -> PyResult<Option<Scalar>> {
        let op = self.agreed_op(py, op)?;
        self.cells.call(py, |cells| cells.all_reduce(op))
    }

    /// The sum of all cells in their own dtype, on every rank. Collective.
    fn sum(&self, py: Python<'_>) -> PyResult<Scalar> {
        self.cells.call(py, |cells| cells.sum())
    }

    /// The true sum of all cells, rounded once: its bits depend on the values alone. Collective.
    fn exact_sum(&self, py: Python<'_>) -> PyResult<Scalar> {
        self.cells.call(py, |cells| cells.exact_sum())
    }

    /// The sum of `conj(x) * y` over this array's cells and those of `other`, which has the same
    /// boxes. Collective.
    fn dot(&self, other: &Bound<'_, PyAny>) -> PyResult<Scalar> {
        let (py, other) = (other.py(), self.alike(other, "`other`")?);
        self.cells.call(py, |cells| {
            if std::ptr::eq(self, other) {
                cells.dot(cells)
            } else {
                cells.dot(&*other.cells.lock()?)
            }
        })
    }

    /// The sum of the cells' magnitudes. Collective.
    fn norm_l1(&self, py: Python<'_>) -> PyResult<Scalar> {
        self.cells.call(py, |cells| cells.norm(Norm::L1))
    }

    /// The Euclidean norm of all cells. It overflows only if the true norm does. Collective.
    fn norm_l2(&self, py: Python<'_>) -> PyResult<Scalar> {
        self.cells.call(py, |cells| cells.norm(Norm::L2))
    }

    /// The largest magnitude of a cell. Collective.
    fn norm_max(&self, py: Python<'_>) -> PyResult<Scalar> {
        self.cells.call(py, |cells| cells.norm(Norm::Max))
    }

    /// The least cell and its global index, as by `numpy.argmin`; `None` if there are no cells.
    /// Collective.
    fn min_with_index<'py>(&self, py: Python<'py>) -> PyResult<Extremum<'py>> {
        self.extremum(py, Ordering::Less)
    }

    /// The greatest cell and its global index, as by `numpy.argmax`; `None` if there are no cells.
    /// Collective.
    fn max_with_index<'py>(&self, py: Python<'py>) -> PyResult<Extremum<'py>> {
        self.extremum(py, Ordering::Greater)
    }

    /// Replaces each cell of a vector with the combination of all up to it, itself included.
    /// Collective.
    #[pyo3(signature = (op=None), text_signature = "($self, op='plus')")]
    fn inclusive_scan(&self, py: Python<'_>, op: Given<'_, '_>) -> PyResult<()> {
        let op = self.agreed_op(py, op)?;
        self.cells.call(py, |cells| cells.scan(None, op))
    }

    /// Replaces each cell of a vector with the combination of `initial` and all before it.
    /// Collective.
    #[pyo3(signature = (initial, op=None), text_signature = "($self, initial, op='plus')")]
    fn exclusive_scan(&self, initial: &Bound<'_, PyAny>, op: Given<'_, '_>) -> PyResult<()> {
        let py = initial.py();
        let (initial, op) = agreed(py, &self.comm, || {
            Ok((Scalar::parse(initial, self.dtype.element, "`initial`")?, AnyOp::parse(op)?))
        })?;
        self.cells.call(py, |cells| cells.scan(Some(initial), op))
    }

    /// Sorts a vector in rising order, with NaNs last. Every rank keeps its box. Collective.
    fn sort(this: &Bound<'_, Self>) -> PyResult<()> {
        let (py, own) = (this.py(), this.get());
        let Some(wider) = algorithms::wider(own.dtype.element) else {
            return own.cells.call(py, Cells::sort);
        };
        let copy = Self::zeros_like(this, Some(&wider.name().into_pyobject(py)?.into_any()))?;
        Self::set_owned(&copy, &Self::owned(this)?)?;
        Self::sort(&copy)?;
        Self::owned(this)?.set_item(py.Ellipsis(), Self::owned(&copy)?)
    }

    /// Sorts a vector by `compare(a, b)`, which is negative, zero or positive. Equal cells keep
    /// their order. Collective.
    fn sort_by(&self, compare: &Bound<'_, PyAny>) -> PyResult<()> {
        let py = compare.py();
        let compare = agreed(py, &self.comm, || {
            require!(
                compare.is_callable(),
                "`compare` is {}; pass a function of two cells",
                shown(compare)
            );
            Ok(compare.as_unbound())
        })?;
        self.cells.call(py, |cells| cells.sort_by(compare))
    }

    /// Writes the owned cells of all ranks to one `.npy` file, which is replaced only once all of
    /// it is on disk. Collective.
    fn write_npy(&self, path: &Bound<'_, PyAny>) -> PyResult<()> {
        let file = agreed(path.py(), &self.comm, || arguments::path(path, "`path`"))?;
        self.cells.call(path.py(), |cells| {
            with_number!(self.dtype.element, "write_npy", T => cells.typed::<T>().write_npy(file))
        })
    }

    /// Fills the owned cells from a `.npy` file of this shape and dtype. Collective.
    fn read_npy(&self, path: &Bound<'_, PyAny>) -> PyResult<()> {
        let file = agreed(path.py(), &self.comm, || arguments::path(path, "`path`"))?;
        self.cells.call(path.py(), |cells| {
            with_number!(self.dtype.element, "read_npy", T => cells.typed_mut::<T>().read_npy(file))
        })
    }

    /// Otherwise NumPy would make an array of one object.
    #[pyo3(signature = (dtype=None, copy=None))]
    fn __array__(&self, dtype: Given<'_, '_>, copy: Given<'_, '_>) -> PyResult<()> {
        let _ = (dtype, copy);
        Err(crate::error::bad!(
            "a `DistributedArray` is spread over the ranks; use its `owned` or `local`, or `gather` it"
        ))
    }

    fn __repr__(this: &Bound<'_, Self>) -> PyResult<String> {
        let dtype = format!("dtype={}, ", this.get().descr.bind(this.py()));
        Ok(this.as_super().get().text(&this.get_type().name()?.to_string(), &dtype))
    }
}
