//! What every kind of halo has in common: its six calls, calls in flight, and neighbours.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

use numpy::{PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use pyo3::{PyTraverseError, PyVisit};

use crate::lent::Pin;
use crate::ops::AnyOp;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Phase {
    Whole,
    Begin,
    Finalize,
}

/// An exchange, or a reduce with its op.
#[derive(Clone, Copy)]
pub(crate) struct Call<'a> {
    pub phase: Phase,
    pub op: Option<AnyOp<'a>>,
}

impl<'a> Call<'a> {
    #[inline]
    pub(crate) fn exchange(phase: Phase) -> Self {
        Self { phase, op: None }
    }

    #[inline]
    pub(crate) fn reduce(phase: Phase, op: Option<&'a Bound<'_, PyAny>>) -> PyResult<Self> {
        Ok(Self { phase, op: Some(AnyOp::parse(op)?) })
    }

    #[inline]
    pub(crate) fn check(self, element: crate::element::Type) -> PyResult<()> {
        self.op.map_or(Ok(()), |op| op.check(element).map(drop))
    }
}

/// Makes a [`Call`] on a container of `$T`, whose `begin` methods return a guard.
macro_rules! call_container {
    ($T:ty, $container:expr, $call:expr) => {{
        use $crate::call::Phase;
        let (container, call) = ($container, $call);
        match (call.op, call.phase) {
            (None, Phase::Whole) => container.exchange(),
            (None, Phase::Begin) => container.exchange_begin().map(drop),
            (None, Phase::Finalize) => container.exchange_finalize(),
            (Some(op), phase) => $crate::ops::with_op!($T, op => match phase {
                Phase::Whole => container.reduce(op),
                Phase::Begin => container.reduce_begin(op).map(drop),
                Phase::Finalize => container.reduce_finalize(op),
            }),
        }
    }};
}

pub(crate) use call_container;

/// An exchange or reduce that has begun. As a `with` block, it is finalized at the end.
///
/// The call has already taken the values that it sends, so the owned cells may be read and written
/// meanwhile. If the block raises, nothing waits: the call stays in flight until `finalize`.
#[pyclass(frozen, module = "ndhalo")]
pub(crate) struct InFlight {
    owner: Py<PyAny>,
    /// The owner's method that ends the call.
    method: &'static str,
    unfinished: Mutex<Option<Arguments>>,
    turn: Turn,
}

/// An owner's address, and a digest of the arrays' dtypes: records have plans of their own.
type PlanKey = (usize, usize);

/// The number of each plan's latest call, for as long as its `InFlight` lives.
static LATEST: Mutex<BTreeMap<PlanKey, u64>> = Mutex::new(BTreeMap::new());

/// Tells a call from later ones on its plan, since the program may have finalized it by hand.
struct Turn(PlanKey, u64);

impl Turn {
    fn next(plan: PlanKey) -> Self {
        static CALLS: AtomicU64 = AtomicU64::new(0);
        let number = CALLS.fetch_add(1, Ordering::Relaxed);
        LATEST.lock().insert(plan, number);
        Self(plan, number)
    }

    fn is_over(&self) -> bool {
        LATEST.lock().get(&self.0) != Some(&self.1)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        if !self.is_over() {
            LATEST.lock().remove(&self.0);
        }
    }
}

struct Arguments {
    positional: Py<PyTuple>,
    keywords: Option<Py<PyDict>>,
    pins: Vec<[Py<PyAny>; 2]>,
}

impl InFlight {
    /// A call that has just begun, and that `owner.method(*positional, **keywords)` ends.
    pub(crate) fn new<'py>(
        owner: &Bound<'py, PyAny>,
        method: &'static str,
        positional: impl IntoPyObject<
            'py,
            Target = PyTuple,
            Output = Bound<'py, PyTuple>,
            Error: Into<PyErr>,
        >,
        keywords: Option<Bound<'py, PyDict>>,
    ) -> PyResult<Self> {
        let positional = positional.into_pyobject(owner.py()).map_err(Into::into)?;
        let (mut pins, mut dtypes) = (Vec::new(), 0_usize);
        for argument in &positional {
            let listed = argument.cast::<PyTuple>().ok().into_iter().flatten();
            let items = listed.chain([argument.clone()]);
            for array in items.filter_map(|item| item.cast_into::<PyUntypedArray>().ok()) {
                let dtype = array.dtype();
                dtypes = dtypes.rotate_left(19) ^ dtype.itemsize() << 8 ^ usize::from(dtype.kind());
                pins.push(Pin::lasting(&array)?);
            }
        }
        let keywords = keywords.map(Bound::unbind);
        let arguments = Arguments { positional: positional.unbind(), keywords, pins };
        let turn = Turn::next((owner.as_ptr().addr(), dtypes));
        Ok(Self {
            owner: owner.clone().unbind(),
            method,
            unfinished: Mutex::new(Some(arguments)),
            turn,
        })
    }

    fn is_finalized(&self) -> bool {
        self.unfinished.lock().is_none() || self.turn.is_over()
    }
}

#[pymethods]
impl InFlight {
    /// Keeps messages moving, without waiting. Tells whether all have arrived.
    fn progress(&self, py: Python<'_>) -> PyResult<bool> {
        Ok(self.is_finalized() || self.owner.bind(py).call_method0("progress")?.is_truthy()?)
    }

    /// Waits until the neighbours have begun, and completes the call. A second time does nothing.
    fn finalize(&self, py: Python<'_>) -> PyResult<()> {
        let arguments = self.unfinished.lock().take();
        let Some(arguments) = arguments.filter(|_| !self.turn.is_over()) else { return Ok(()) };
        let keywords = arguments.keywords.as_ref().map(|keywords| keywords.bind(py));
        let ended =
            self.owner.bind(py).call_method(self.method, arguments.positional.bind(py), keywords);
        // A call that was refused can be made again.
        ended.map(drop).inspect_err(|_| *self.unfinished.lock() = Some(arguments))
    }

    fn __enter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    fn __exit__(
        &self,
        kind: &Bound<'_, PyAny>,
        _exception: &Bound<'_, PyAny>,
        _traceback: &Bound<'_, PyAny>,
    ) -> PyResult<()> {
        if kind.is_none() { self.finalize(kind.py()) } else { Ok(()) }
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.owner)?;
        let unfinished = self.unfinished.try_lock();
        let Some(Some(arguments)) = unfinished.as_deref() else { return Ok(()) };
        visit.call(&arguments.positional)?;
        visit.call(&arguments.keywords)?;
        arguments.pins.iter().flatten().try_for_each(|pin| visit.call(pin))
    }

    fn __repr__(&self) -> String {
        let call = self.method.trim_end_matches("_finalize");
        format!("<InFlight {call}, {}>", if self.is_finalized() { "finalized" } else { "begun" })
    }
}

/// A rank that a plan exchanges with.
#[pyclass(frozen, get_all, module = "ndhalo")]
pub(crate) struct Neighbour {
    /// Its rank.
    rank: usize,
    /// The owned entries that an exchange sends to it.
    owned: usize,
    /// The ghosts that an exchange fills from it.
    halo: usize,
    /// How the latest call's message travelled to it; `None` before the first call.
    route: Option<String>,
}

impl Neighbour {
    /// For a plan that counts `width` entries for each cell.
    pub(crate) fn list_of_records(
        mut neighbours: Vec<ndhalo::Neighbour>,
        width: usize,
    ) -> Vec<Self> {
        for neighbour in &mut neighbours {
            neighbour.owned /= width;
            neighbour.halo /= width;
        }
        Self::list(neighbours.into_iter())
    }

    pub(crate) fn list(neighbours: impl Iterator<Item = ndhalo::Neighbour>) -> Vec<Self> {
        let convert = |ndhalo::Neighbour { rank, owned, halo, route, .. }| Self {
            rank,
            owned,
            halo,
            route: route.map(|route| route.to_string()),
        };
        neighbours.map(convert).collect()
    }
}

#[pymethods]
impl Neighbour {
    fn __repr__(&self) -> String {
        let Self { rank, owned, halo, route } = self;
        let route = route.as_ref().map_or("None".into(), |route| format!("'{route}'"));
        format!("Neighbour(rank={rank}, owned={owned}, halo={halo}, route={route})")
    }
}
