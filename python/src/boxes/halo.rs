//! The halos of arrays that the program allocated.

use itertools::Itertools;
use numpy::PyUntypedArrayMethods;
use parking_lot::MutexGuard;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyTuple};
use smallvec::SmallVec;

use super::fields::{self, Field};
use super::{BoxLayout, Boxes, Options, Recipe, WallValues, decomposition_of};
use crate::arguments::{Given, check_len, list, shown};
use crate::array::{Cells, DistributedArray};
use crate::call::{Call, InFlight, Neighbour, Phase};
use crate::communicator::comm_of;
use crate::cuda::{DeviceHalo, Shapes};
use crate::error::{agreed, bad, raised, require};
use crate::gil::{Exclusive, released};
use crate::lent::{Layout, Lent};

/// A plan for the halos of your own NumPy arrays, in any order and with any strides. Each has the
/// `local_shape`: the owned cells with the ghosts around them.
///
/// `halo` is a width, or for each axis a width or `(prev, next)`. `boundary` is arranged alike, of
/// "periodic", "open", "constant", "edge", "reflect", "symmetric", "anti_reflect" and
/// "anti_symmetric". `depth`, also alike, touches only the nearest ghosts. `star` leaves out edges
/// and corners. `order="F"` tunes the plan for Fortran order. Every constructor is collective.
///
/// A call takes one array or several, of any dtypes, and sends one message to each neighbour. It is
/// collective among neighbours; the first with a dtype that is no number is collective over all.
#[pyclass(frozen, extends = BoxLayout, module = "ndhalo")]
pub(crate) struct BoxHalo {
    /// One for all arrays, or in a joined plan one for each.
    layouts: Vec<BoxLayout>,
    pub plans: Exclusive<Plans>,
}

pub(crate) struct Plans {
    pub for_numbers: ndhalo::BoxHalo,
    /// For calls with records among their arrays, by each array's record length.
    for_records: Vec<(Vec<Option<usize>>, ndhalo::BoxHalo)>,
}

impl Plans {
    fn all(&mut self) -> impl Iterator<Item = &mut ndhalo::BoxHalo> {
        self.for_records.iter_mut().map(|plan| &mut plan.1).chain([&mut self.for_numbers])
    }

    #[inline]
    fn suiting(
        &mut self,
        layouts: &[BoxLayout],
        fields: &[Field<'_>],
    ) -> ndhalo::Result<&mut ndhalo::BoxHalo> {
        let records = fields.iter().map(|field| field.dtype().record_len());
        if records.clone().all(|record| record.is_none()) {
            return Ok(&mut self.for_numbers);
        }
        let records = records.collect_vec();
        if let Some(known) = self.for_records.iter().position(|plan| plan.0 == records) {
            return Ok(&mut self.for_records[known].1);
        }
        let plan = joined(layouts[0].boxes().comm(), layouts.iter().cycle().zip(records.clone()))?;
        Ok(&mut self.for_records.push_mut((records, plan)).1)
    }
}

/// One plan for arrays of these layouts and record lengths. Collective.
fn joined<'a>(
    comm: &ndhalo::Communicator,
    arrays: impl Iterator<Item = (&'a BoxLayout, Option<usize>)>,
) -> ndhalo::Result<ndhalo::BoxHalo> {
    let halos: Vec<_> = arrays.map(|(layout, record)| layout.recipe.halo(record)).try_collect()?;
    ndhalo::BoxHalo::join(comm, &halos)
}

/// An argument that has been checked, and is held for the call.
enum Held<'a, 'py> {
    Lent(Lent<'py>, Option<WallValues>),
    Container(MutexGuard<'a, Cells>),
}

type Arrays<'py> = SmallVec<[Bound<'py, PyAny>; 4]>;

/// Lists and tuples among the arguments stand for their items.
#[inline]
pub(crate) fn flattened<'py>(
    arguments: impl IntoIterator<Item = Bound<'py, PyAny>>,
) -> PyResult<Arrays<'py>> {
    let mut arrays = Arrays::new();
    for argument in arguments {
        if argument.is_instance_of::<PyList>() || argument.is_instance_of::<PyTuple>() {
            arrays.extend(argument.try_iter()?.collect::<PyResult<Vec<_>>>()?);
        } else {
            arrays.push(argument);
        }
    }
    Ok(arrays)
}

/// Gives each array's walls by its number, from one dictionary for all `arrays` or a list.
#[inline]
pub(crate) fn each_walls<'a, 'py>(
    walls: Given<'a, 'py>,
    arrays: usize,
) -> PyResult<impl Fn(usize) -> Option<Bound<'py, PyAny>> + use<'a, 'py>> {
    let each = walls.filter(|walls| !walls.is_instance_of::<PyDict>());
    let each = each
        .map(|walls| list(walls, "`walls`", "a dictionary, or one for each array"))
        .transpose()?;
    if let Some(each) = &each {
        check_len(each.len(), "`walls`", arrays, "arrays")?;
    }
    Ok(move |number: usize| {
        each.as_ref().map(|each| &each[number]).or(walls).filter(|walls| !walls.is_none()).cloned()
    })
}

pub(crate) fn exchange_in_flight<'py>(
    halo: &Bound<'py, PyAny>,
    arrays: &[Bound<'py, PyAny>],
    walls: Given<'_, 'py>,
) -> PyResult<InFlight> {
    let keywords =
        walls.map(|walls| pyo3::types::IntoPyDict::into_py_dict([("walls", walls)], halo.py()));
    InFlight::new(
        halo,
        "exchange_finalize",
        PyTuple::new(halo.py(), arrays)?,
        keywords.transpose()?,
    )
}

impl BoxHalo {
    fn build(
        py: Python<'_>,
        boxes: Boxes<'_, '_>,
        options: Options<'_, '_>,
    ) -> PyResult<PyClassInitializer<Self>> {
        let (recipe, plan) = Recipe::plan(py, boxes, options)?;
        Ok(Self::with_plan(vec![BoxLayout::new(recipe, &plan)], plan))
    }

    fn with_plan(layouts: Vec<BoxLayout>, plan: ndhalo::BoxHalo) -> PyClassInitializer<Self> {
        let plans = Exclusive::new(Plans { for_numbers: plan, for_records: Vec::new() });
        PyClassInitializer::from(layouts[0].clone()).add_subclass(Self { layouts, plans })
    }

    #[inline]
    fn hold<'a, 'py>(
        &self,
        array: &'a Bound<'py, PyAny>,
        layout: &BoxLayout,
        walls: Given<'_, 'py>,
    ) -> PyResult<Held<'a, 'py>> {
        if !array.is_exact_instance_of::<numpy::PyUntypedArray>()
            && let Ok(container) = array.cast::<DistributedArray>()
        {
            require!(
                walls.is_none(),
                "a `DistributedArray` has its own walls; use its `set_walls`"
            );
            return Ok(Held::Container(container.get().cells.lock().map_err(raised)?));
        }
        let lent = Lent::writable(array, "the array", Layout::Strided)?;
        let expected = if lent.values.shape().len() > layout.local_shape.len() {
            "each component, such as `array[..., 0]`, with the local shape"
        } else {
            "the local shape, with the ghosts"
        };
        lent.check_shape(&layout.local_shape, "the array", expected)?;
        let parse = |walls| WallValues::parse(walls, layout.boxes().shape(), &lent.array().dtype());
        let walls = walls.map(parse).transpose()?;
        Ok(Held::Lent(lent, walls))
    }

    /// A whole call with one argument. The usual one, a plain array of numbers, needs no lists.
    #[inline]
    fn call_on_one(&self, argument: &Bound<'_, PyAny>, call: Call<'_>) -> PyResult<()> {
        let py = argument.py();
        if let [layout] = &self.layouts[..]
            && argument.is_exact_instance_of::<numpy::PyUntypedArray>()
            && let Ok(lent) = &Lent::writable(argument, "the array", Layout::Strided)
            && lent.values.dtype.record_len().is_none()
            && lent.values.shape().iter().eq(&layout.local_shape)
        {
            call.check(lent.values.dtype.element)?;
            // SAFETY: it is lent for writing throughout.
            let mut fields = [unsafe { Field::lent(&lent.values, None) }];
            self.plans.call(py, |plans| fields::run(&mut plans.for_numbers, &mut fields, call))?;
            return lent.write_back();
        }
        self.call(py, &flattened([argument.clone()])?, None, call)
    }

    fn call<'py>(
        &self,
        py: Python<'py>,
        arrays: &[Bound<'py, PyAny>],
        walls: Given<'_, 'py>,
        call: Call<'_>,
    ) -> PyResult<()> {
        match self.layouts.len() {
            1 => require!(!arrays.is_empty(), "there are no arrays; pass at least one"),
            joined => check_len(arrays.len(), "the list of arrays", joined, "joined halos")?,
        }
        let walls = each_walls(walls, arrays.len())?;
        let mut held = SmallVec::<[Held<'_, 'py>; 2]>::new();
        for (number, (array, layout)) in arrays.iter().zip(self.layouts.iter().cycle()).enumerate()
        {
            held.push(self.hold(array, layout, walls(number).as_ref())?);
        }
        let mut fields = SmallVec::<[Field<'_>; 4]>::new();
        for held in &mut held {
            let field = match held {
                Held::Container(cells) => Field::Container(cells),
                Held::Lent(lent, walls) => {
                    let is_same = |other: &Field<'_>| matches!(other, Field::Lent(other, _) if other.coincides_with(&lent.values));
                    require!(
                        !fields.iter().any(is_same),
                        "an array is passed twice; pass each once"
                    );
                    // SAFETY: it is lent for writing until `held` is dropped.
                    unsafe { Field::lent(&lent.values, walls.as_ref()) }
                }
            };
            call.check(field.dtype().element)?;
            fields.push(field);
        }
        self.plans.call(py, |plans| {
            fields::run(plans.suiting(&self.layouts, &fields)?, &mut fields, call)
        })?;
        drop(fields);
        held.iter().try_for_each(|held| match held {
            Held::Lent(lent, _) if call.phase != Phase::Begin => lent.write_back(),
            _ => Ok(()),
        })
    }
}

#[pymethods]
impl BoxHalo {
    #[new]
    #[pyo3(
        signature = (comm, shape, halo=None, boundary=None, *, process_grid=None, star=false, depth=None, order=None),
        text_signature = "(comm, shape, halo=1, boundary='open', *, process_grid=None, star=False, depth=None, order='C')"
    )]
    #[expect(clippy::too_many_arguments, reason = "they are keywords")]
    fn new<'py>(
        comm: &Bound<'py, PyAny>,
        shape: &Bound<'py, PyAny>,
        halo: Given<'_, 'py>,
        boundary: Given<'_, 'py>,
        process_grid: Given<'_, 'py>,
        star: bool,
        depth: Given<'_, 'py>,
        order: Given<'_, 'py>,
    ) -> PyResult<PyClassInitializer<Self>> {
        let boxes = Boxes::Shape(comm_of(comm)?, shape, process_grid);
        Self::build(comm.py(), boxes, Options { halo, boundary, depth, order, star })
    }

    /// A plan for the boxes of a decomposition.
    #[staticmethod]
    #[pyo3(
        signature = (decomposition, halo=None, boundary=None, *, star=false, depth=None, order=None),
        text_signature = "(decomposition, halo=1, boundary='open', *, star=False, depth=None, order='C')"
    )]
    fn over<'py>(
        decomposition: &Bound<'py, PyAny>,
        halo: Given<'_, 'py>,
        boundary: Given<'_, 'py>,
        star: bool,
        depth: Given<'_, 'py>,
        order: Given<'_, 'py>,
    ) -> PyResult<Bound<'py, Self>> {
        let (py, boxes) = (decomposition.py(), decomposition_of(decomposition, "`decomposition`")?);
        let options = Options { halo, boundary, depth, order, star };
        Bound::new(py, Self::build(py, Boxes::Over(boxes), options)?)
    }

    /// A plan on the grid of an mpi4py `Cartcomm`. Axes that are periodic there are periodic here,
    /// whatever `boundary` says; no other may be. The job ends before MPI is finalized.
    #[staticmethod]
    #[pyo3(
        signature = (cartesian, shape, halo=None, boundary=None, *, star=false, depth=None, order=None),
        text_signature = "(cartesian, shape, halo=1, boundary='open', *, star=False, depth=None, order='C')"
    )]
    fn from_cartesian<'py>(
        cartesian: &Bound<'py, PyAny>,
        shape: &Bound<'py, PyAny>,
        halo: Given<'_, 'py>,
        boundary: Given<'_, 'py>,
        star: bool,
        depth: Given<'_, 'py>,
        order: Given<'_, 'py>,
    ) -> PyResult<Bound<'py, Self>> {
        let py = cartesian.py();
        let opened = py.import("ndhalo._mpi")?.call_method1("open_grid", (cartesian,))?;
        let (comm, grid, periods): (Bound<'py, PyAny>, Bound<'py, PyAny>, Vec<bool>) =
            opened.extract()?;
        let options = Options { halo, boundary, depth, order, star };
        let boundary = agreed(py, comm_of(&comm)?, || {
            options.parse(periods.len())?.with_periods(py, &periods)
        })?;
        let boxes = Boxes::Shape(comm_of(&comm)?, shape, Some(&grid));
        Bound::new(py, Self::build(py, boxes, Options { boundary: Some(&boundary), ..options })?)
    }

    /// A plan that takes one array for each of `halos`, in order, and still sends one message a
    /// neighbour. They are `BoxHalo`s or `DistributedArray`s, and may differ in shape, depth and
    /// boundaries. The attributes are those of the first.
    #[staticmethod]
    fn join<'py>(
        comm: &Bound<'py, PyAny>,
        halos: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, Self>> {
        let (py, comm) = (comm.py(), comm_of(comm)?);
        let layouts_of =
            |halo: &Bound<'py, PyAny>| match (halo.cast::<Self>(), halo.cast::<BoxLayout>()) {
                (Ok(halo), _) => Ok(halo.get().layouts.clone()),
                (_, Ok(layout)) => Ok(vec![layout.get().clone()]),
                _ => Err(bad!(
                    "`halos` has {}; join `BoxHalo`s and `DistributedArray`s",
                    shown(halo)
                )),
            };
        let layouts: Vec<BoxLayout> = agreed(py, comm, || {
            list(halos, "`halos`", "a list of them")?.iter().map(layouts_of).flatten_ok().collect()
        })?;
        let plan = released(py, || joined(comm, layouts.iter().map(|layout| (layout, None))))?;
        Bound::new(py, Self::with_plan(layouts, plan))
    }

    /// Fills the ghosts from their owners and from the boundaries.
    ///
    /// `walls` holds the boundaries' constants and offsets, as `DistributedArray.set_walls` takes
    /// them: one dictionary for all arrays, or a list with one or `None` for each.
    #[pyo3(
        signature = (first=None, /, *others, walls=None),
        text_signature = "($self, *arrays, walls=None)"
    )]
    fn exchange<'py>(
        &self,
        first: Given<'_, 'py>,
        others: &Bound<'py, PyTuple>,
        walls: Given<'_, 'py>,
    ) -> PyResult<()> {
        let (py, call, is_alone) = (others.py(), Call::exchange(Phase::Whole), others.is_empty());
        match first {
            Some(array) if is_alone && walls.is_none() => self.call_on_one(array, call),
            None if is_alone => self.call(py, &[], walls, call),
            _ => {
                let first = first.map_or_else(|| py.None().into_bound(py), Bound::clone);
                self.call(py, &flattened([first].into_iter().chain(others))?, walls, call)
            }
        }
    }

    /// Combines each ghost into the cell that it shows: `cell = op(cell, ghost)`, with the ghost
    /// negated behind a sign-flipped mirror. `arrays` is one array, or a list of them.
    #[pyo3(signature = (arrays, op=None), text_signature = "($self, arrays, op='plus')")]
    fn reduce(&self, arrays: &Bound<'_, PyAny>, op: Given<'_, '_>) -> PyResult<()> {
        self.call_on_one(arrays, Call::reduce(Phase::Whole, op)?)
    }

    /// Begins an exchange with the owned cells as they are now. It waits only in the
    /// plan's first call with a dtype that is no number.
    #[pyo3(signature = (*arrays, walls=None))]
    fn exchange_begin<'py>(
        this: &Bound<'py, Self>,
        arrays: &Bound<'py, PyTuple>,
        walls: Given<'_, 'py>,
    ) -> PyResult<InFlight> {
        let (py, arrays) = (this.py(), flattened(arrays)?);
        this.get().call(py, &arrays, walls, Call::exchange(Phase::Begin))?;
        exchange_in_flight(this, &arrays, walls)
    }

    /// Begins a reduce with the ghosts as they are now. It waits only in the
    /// plan's first call with a dtype that is no number.
    #[pyo3(signature = (arrays, op=None), text_signature = "($self, arrays, op='plus')")]
    fn reduce_begin<'py>(
        this: &Bound<'py, Self>,
        arrays: Bound<'py, PyAny>,
        op: Given<'_, 'py>,
    ) -> PyResult<InFlight> {
        let (py, arrays) = (this.py(), flattened([arrays])?);
        this.get().call(py, &arrays, None, Call::reduce(Phase::Begin, op)?)?;
        InFlight::new(this, "reduce_finalize", (PyTuple::new(py, &arrays)?, op), None)
    }

    /// Ends an exchange without its `InFlight`.
    #[pyo3(signature = (*arrays, walls=None))]
    fn exchange_finalize<'py>(
        &self,
        arrays: &Bound<'py, PyTuple>,
        walls: Given<'_, 'py>,
    ) -> PyResult<()> {
        self.call(arrays.py(), &flattened(arrays)?, walls, Call::exchange(Phase::Finalize))
    }

    /// Ends a reduce without its `InFlight`.
    #[pyo3(signature = (arrays, op=None), text_signature = "($self, arrays, op='plus')")]
    fn reduce_finalize<'py>(&self, arrays: Bound<'py, PyAny>, op: Given<'_, 'py>) -> PyResult<()> {
        self.call(arrays.py(), &flattened([arrays])?, None, Call::reduce(Phase::Finalize, op)?)
    }

    /// The same plan for arrays on a GPU: this rank's own, or the one with that number. Collective.
    #[pyo3(signature = (gpu=None))]
    fn to_device(&self, py: Python<'_>, gpu: Given<'_, '_>) -> PyResult<DeviceHalo> {
        let (comm, shapes) = (self.layouts[0].boxes().comm(), Shapes::Boxes(self.layouts.clone()));
        DeviceHalo::build(py, comm, gpu, shapes, |gpu| {
            self.plans.lock()?.for_numbers.to_device(gpu)
        })
    }

    /// Keeps a call in flight moving, without waiting. Tells whether all messages have arrived.
    fn progress(&self, py: Python<'_>) -> PyResult<bool> {
        self.plans
            .call(py, |plans| plans.all().try_fold(true, |all, plan| Ok(plan.progress()? && all)))
    }

    /// The ranks that this one exchanges with, in order.
    #[getter]
    fn neighbours(&self, py: Python<'_>) -> PyResult<Vec<Neighbour>> {
        self.plans.call(py, |plans| Ok(Neighbour::list(plans.for_numbers.neighbours())))
    }

    /// The bytes of indices and message buffers that the plan holds at present.
    #[getter]
    fn memory_bytes(&self, py: Python<'_>) -> PyResult<usize> {
        self.plans.call(py, |plans| Ok(plans.all().map(|plan| plan.memory_bytes()).sum()))
    }

    fn __repr__(&self) -> String {
        match &self.layouts[..] {
            [only] => only.text("BoxHalo", ""),
            all => format!(
                "<BoxHalo joining {}>",
                all.iter().map(|one| one.text("BoxHalo", "")).join(", ")
            ),
        }
    }
}
