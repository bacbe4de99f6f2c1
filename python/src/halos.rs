//! Halos of plain buffers: spans and lists of indices.

use ndhalo::{Entries, HaloImpl, IndexGroup};
use numpy::PyUntypedArrayMethods;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyMapping;

use crate::arguments::{Given, convert, count, integers, shown, tuple_text};
use crate::boxes::{decomposition_of, span_bounds};
use crate::call::{Call, InFlight, Neighbour, Phase};
use crate::communicator::comm_of;
use crate::cuda::{DeviceHalo, Shapes};
use crate::element::with_element;
use crate::error::{agreed, bad, require};
use crate::gil::{Exclusive, released};
use crate::lent::{Layout, Lent, Values, as_array};
use crate::ops::with_op;
use crate::views::index_array;

pub(crate) enum Plan {
    Span(ndhalo::SpanHalo),
    Indices(ndhalo::UnstructuredHalo),
    Shared(ndhalo::SharedNodes),
}

/// Evaluates `$body` with `$halo` as the library's halo within a `&mut Plan`.
macro_rules! with_halo {
    ($plan:expr, $halo:ident => $body:expr) => {{
        let halo = match $plan {
            Plan::Span(halo) => Err(halo),
            Plan::Indices(halo) => Ok(halo),
            Plan::Shared(nodes) => Ok(nodes.halo()),
        };
        match halo {
            Ok($halo) => $body,
            Err($halo) => $body,
        }
    }};
}

/// # Safety
///
/// `values` is lent, contiguous and for writing, and has at least the plan's entries.
#[inline]
unsafe fn run<G: ndhalo::Group>(
    halo: &mut HaloImpl<G>,
    values: &Values,
    call: Call<'_>,
) -> ndhalo::Result<()> {
    with_element!(values.dtype.element, T => {
        // SAFETY: by this function's contract.
        let rows = unsafe { values.rows::<T>(halo.local_len()) };
        let entries = &mut Entries::new(rows, values.per_entry());
        match (call.op, call.phase) {
            (None, Phase::Whole) => halo.exchange(entries),
            (None, Phase::Begin) => halo.exchange_begin(entries),
            (None, Phase::Finalize) => halo.exchange_finalize(entries),
            (Some(_), Phase::Begin) => halo.reduce_begin(entries),
            (Some(op), Phase::Whole) => with_op!(T, op => halo.reduce(entries, op)),
            (Some(op), Phase::Finalize) => with_op!(T, op => halo.reduce_finalize(entries, op)),
        }
    })
}

/// A plan for moving values between owners and their ghosts. It holds no data: one plan serves any
/// number of arrays, of any dtype.
///
/// An array has an entry for each index of its first axis, so further axes travel together. Calls
/// are collective among neighbours. An `op` is "plus", "max", "min", "multiplies", "second" or a
/// function `op(current, incoming)`.
#[pyclass(frozen, subclass, module = "ndhalo")]
pub(crate) struct Halo {
    pub plan: Exclusive<Plan>,
    len: usize,
    /// Whether arrays may go on past the plan's entries, because it was not told their length.
    takes_longer: bool,
    /// The owned entries and the ghosts that calls touch, as arrays.
    positions: PyOnceLock<[Py<PyAny>; 2]>,
}

impl Halo {
    pub(crate) fn new(mut plan: Plan) -> Self {
        let len = with_halo!(&mut plan, halo => halo.local_len());
        Self { plan: Exclusive::new(plan), len, takes_longer: false, positions: PyOnceLock::new() }
    }

    #[inline]
    fn check_shape(&self, shape: &[usize]) -> PyResult<()> {
        let fits = |&len: &usize| len == self.len || (self.takes_longer && len > self.len);
        require!(
            shape.first().is_some_and(fits),
            "`values` has the shape {}; pass an array with {}{} entries along its first axis",
            tuple_text(shape),
            if self.takes_longer { "at least " } else { "" },
            self.len
        );
        Ok(())
    }

    #[inline]
    pub(crate) fn call(&self, values: &Bound<'_, PyAny>, call: Call<'_>) -> PyResult<()> {
        if !as_array(values, "`values`")?.is_c_contiguous() {
            return self.call_on_strided(values, call);
        }
        let lent = Lent::writable(values, "`values`", Layout::Contiguous)?;
        let own = &lent.values;
        self.check_shape(own.shape())?;
        call.check(own.dtype.element)?;
        self.plan.call(values.py(), |plan| {
            with_halo!(plan, halo => {
                // SAFETY: it is lent throughout, and its shape has been checked.
                unsafe { run(halo, own, call) }
            })
        })?;
        if call.phase == Phase::Begin { Ok(()) } else { lent.write_back() }
    }

    /// Copies only the entries that the call touches to a contiguous array, and back.
    #[cold]
    fn call_on_strided(&self, values: &Bound<'_, PyAny>, call: Call<'_>) -> PyResult<()> {
        let py = values.py();
        let lent = Lent::writable(values, "`values`", Layout::Strided)?;
        self.check_shape(lent.values.shape())?;
        if let Some(copy) = lent.stand_in() {
            self.call(copy, call)?;
            return if call.phase == Phase::Begin { Ok(()) } else { lent.write_back() };
        }
        let positions = self.positions.get_or_try_init(py, || {
            let [owned, ghosts] =
                self.plan.call(py, |plan| Ok(with_halo!(plan, halo => halo.positions())))?;
            PyResult::Ok([index_array(py, owned)?.unbind(), index_array(py, ghosts)?.unbind()])
        })?;
        let compact = convert(py, "with_rows_of", (values, positions))?;
        self.call(&compact, call)?;
        let written = &positions[usize::from(call.op.is_none())];
        if call.phase == Phase::Begin {
            Ok(())
        } else {
            convert(py, "write_back", (values, compact, written)).map(drop)
        }
    }

    pub(crate) fn text(this: &Bound<'_, Self>) -> PyResult<String> {
        let ranks = this.get().neighbours(this.py())?.len();
        let (class, len) = (this.get_type().name()?, this.get().len);
        Ok(format!(
            "<{class} of {len} entries, with {ranks} neighbour{}>",
            if ranks == 1 { "" } else { "s" }
        ))
    }
}

#[pymethods]
impl Halo {
    /// Copies owned entries into their ghosts.
    fn exchange(&self, values: &Bound<'_, PyAny>) -> PyResult<()> {
        self.call(values, Call::exchange(Phase::Whole))
    }

    /// Combines ghosts into their owners: `owner = op(owner, ghost)`. The ghosts stay as they are.
    #[pyo3(signature = (values, op=None), text_signature = "($self, values, op='plus')")]
    fn reduce(&self, values: &Bound<'_, PyAny>, op: Given<'_, '_>) -> PyResult<()> {
        self.call(values, Call::reduce(Phase::Whole, op)?)
    }

    /// Begins an exchange with the owned entries as they are now. It never waits.
    fn exchange_begin<'py>(
        this: &Bound<'py, Self>,
        values: &Bound<'py, PyAny>,
    ) -> PyResult<InFlight> {
        this.get().call(values, Call::exchange(Phase::Begin))?;
        InFlight::new(this, "exchange_finalize", (values,), None)
    }

    /// Begins a reduce with the ghosts as they are now. It never waits.
    #[pyo3(signature = (values, op=None), text_signature = "($self, values, op='plus')")]
    fn reduce_begin<'py>(
        this: &Bound<'py, Self>,
        values: &Bound<'py, PyAny>,
        op: Given<'_, 'py>,
    ) -> PyResult<InFlight> {
        this.get().call(values, Call::reduce(Phase::Begin, op)?)?;
        InFlight::new(this, "reduce_finalize", (values, op), None)
    }

    /// Ends an exchange without its `InFlight`.
    fn exchange_finalize(&self, values: &Bound<'_, PyAny>) -> PyResult<()> {
        self.call(values, Call::exchange(Phase::Finalize))
    }

    /// Ends a reduce without its `InFlight`.
    #[pyo3(signature = (values, op=None), text_signature = "($self, values, op='plus')")]
    fn reduce_finalize(&self, values: &Bound<'_, PyAny>, op: Given<'_, '_>) -> PyResult<()> {
        self.call(values, Call::reduce(Phase::Finalize, op)?)
    }

    /// The same plan for arrays on a GPU: this rank's own, or the one with that number. Collective.
    #[pyo3(signature = (gpu=None))]
    fn to_device(&self, py: Python<'_>, gpu: Given<'_, '_>) -> PyResult<DeviceHalo> {
        let comm = self.plan.call(py, |plan| Ok(with_halo!(plan, halo => halo.comm().clone())))?;
        let shapes = Shapes::Lists { at_least: self.takes_longer.then_some(self.len) };
        DeviceHalo::build(py, &comm, gpu, shapes, |gpu| {
            let mut plan = self.plan.lock()?;
            with_halo!(&mut *plan, halo => halo.to_device(gpu))
        })
    }

    /// Keeps a call in flight moving, without waiting. Tells whether all messages have arrived.
    fn progress(&self, py: Python<'_>) -> PyResult<bool> {
        self.plan.call(py, |plan| with_halo!(plan, halo => halo.progress()))
    }

    /// The entries that an array must have, ghosts included.
    #[getter]
    fn local_len(&self) -> usize {
        self.len
    }

    /// The ranks that this one exchanges with, in order.
    #[getter]
    fn neighbours(&self, py: Python<'_>) -> PyResult<Vec<Neighbour>> {
        self.plan.call(py, |plan| Ok(with_halo!(plan, halo => Neighbour::list(halo.neighbours()))))
    }

    /// The bytes of indices and message buffers that the plan holds at present.
    #[getter]
    fn memory_bytes(&self, py: Python<'_>) -> PyResult<usize> {
        self.plan.call(py, |plan| Ok(with_halo!(plan, halo => halo.memory_bytes())))
    }

    fn __repr__(this: &Bound<'_, Self>) -> PyResult<String> {
        Self::text(this)
    }
}

/// The halo of a vector whose arrays hold `[prev ghosts | owned cells | next ghosts]`.
///
/// `length` cells are split evenly: the first `length % size` ranks own one more. `halo` is a width
/// or `(prev, next)`, and `boundary` is "periodic" or "open". Building it is collective.
#[pyclass(frozen, extends = Halo, module = "ndhalo")]
pub(crate) struct SpanHalo;

#[pymethods]
impl SpanHalo {
    #[new]
    #[pyo3(
        signature = (comm, length, halo=None, boundary=None),
        text_signature = "(comm, length, halo=1, boundary='open')"
    )]
    fn new(
        comm: &Bound<'_, PyAny>,
        length: &Bound<'_, PyAny>,
        halo: Given<'_, '_>,
        boundary: Given<'_, '_>,
    ) -> PyResult<PyClassInitializer<Self>> {
        let (py, comm) = (comm.py(), comm_of(comm)?);
        let (len, bounds) =
            agreed(py, comm, || Ok((count(length, "`length`")?, span_bounds(halo, boundary)?)))?;
        let plan = released(py, || ndhalo::SpanHalo::new(comm, len, bounds))?;
        Ok(PyClassInitializer::from(Halo::new(Plan::Span(plan))).add_subclass(Self))
    }

    /// A plan for the spans of a decomposition with one axis.
    #[staticmethod]
    #[pyo3(
        signature = (decomposition, halo=None, boundary=None),
        text_signature = "(decomposition, halo=1, boundary='open')"
    )]
    fn over<'py>(
        decomposition: &Bound<'py, PyAny>,
        halo: Given<'_, '_>,
        boundary: Given<'_, '_>,
    ) -> PyResult<Bound<'py, Self>> {
        let (py, spans) = (decomposition.py(), decomposition_of(decomposition, "`decomposition`")?);
        let bounds = agreed(py, spans.comm(), || span_bounds(halo, boundary))?;
        let plan = released(py, || ndhalo::SpanHalo::over(spans, bounds))?;
        Bound::new(py, PyClassInitializer::from(Halo::new(Plan::Span(plan))).add_subclass(Self))
    }
}

/// The halo of an unstructured mesh or a sparse matrix, from lists of local indices.
///
/// `owned` maps each rank to the entries that it needs from this one, and `halo` to the ghosts that
/// it fills. Indices may repeat. With `local_len`, arrays must have exactly so many entries;
/// without, at least enough for the indices. Building it is collective.
#[pyclass(frozen, extends = Halo, module = "ndhalo")]
pub(crate) struct UnstructuredHalo;

impl UnstructuredHalo {
    pub(crate) fn with_plan(
        py: Python<'_>,
        plan: ndhalo::UnstructuredHalo,
    ) -> PyResult<Bound<'_, Self>> {
        Bound::new(py, PyClassInitializer::from(Halo::new(Plan::Indices(plan))).add_subclass(Self))
    }
}

/// A mapping from ranks to indices, or pairs of them.
fn groups(given: Given<'_, '_>, name: &str) -> PyResult<Vec<IndexGroup>> {
    let Some(given) = given else { return Ok(Vec::new()) };
    let misshapen = || bad!("{name} is {}; pass a dictionary from ranks to indices", shown(given));
    let pairs = given
        .cast::<PyMapping>()
        .map_or(Ok(given.clone()), |map| map.items().map(Bound::into_any))?;
    let group = |pair: PyResult<Bound<'_, PyAny>>| {
        let [peer, indices]: [Bound<'_, PyAny>; 2] = pair?.extract().map_err(|_| misshapen())?;
        let peer = count(&peer, &format!("a rank in {name}"))?;
        Ok(IndexGroup { peer, indices: integers(&indices, &format!("{name} for rank {peer}"))? })
    };
    pairs.try_iter().map_err(|_| misshapen())?.map(group).collect()
}

#[pymethods]
impl UnstructuredHalo {
    #[new]
    #[pyo3(signature = (comm, owned=None, halo=None, *, local_len=None))]
    fn new(
        comm: &Bound<'_, PyAny>,
        owned: Given<'_, '_>,
        halo: Given<'_, '_>,
        local_len: Given<'_, '_>,
    ) -> PyResult<PyClassInitializer<Self>> {
        let (py, comm) = (comm.py(), comm_of(comm)?);
        let (owned, halo, len) = agreed(py, comm, || {
            let len = local_len.map(|len| count(len, "`local_len`")).transpose()?;
            Ok((groups(owned, "`owned`")?, groups(halo, "`halo`")?, len))
        })?;
        let highest = owned.iter().chain(&halo).flat_map(|group| &group.indices).max();
        let least = highest.map_or(0, |index| index.saturating_add(1));
        let plan =
            released(py, || HaloImpl::from_groups(comm, len.unwrap_or(least), &owned, &halo))?;
        let plan = Halo { takes_longer: len.is_none(), ..Halo::new(Plan::Indices(plan)) };
        Ok(PyClassInitializer::from(plan).add_subclass(Self))
    }

    /// A plan for arrays that hold the entries of `owned_ids`, and then those of `ghost_ids`. Ids
    /// are any integers from 0 to 2**64 - 1, in any order; each has one owner. Collective.
    #[staticmethod]
    fn from_global_ids<'py>(
        comm: &Bound<'py, PyAny>,
        owned_ids: &Bound<'py, PyAny>,
        ghost_ids: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, Self>> {
        let (py, comm) = (comm.py(), comm_of(comm)?);
        let (owned, ghosts) = agreed(py, comm, || {
            Ok((integers(owned_ids, "`owned_ids`")?, integers(ghost_ids, "`ghost_ids`")?))
        })?;
        Self::with_plan(py, released(py, || HaloImpl::from_global_ids(comm, &owned, &ghosts))?)
    }
}
