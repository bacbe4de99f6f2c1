//! A linear stencil, given as a table of offsets and weights.

use std::any::Any;
use std::collections::HashMap;
use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use itertools::Itertools;
use ndhalo::{Decomposition, ErrorKind, HaloBounds, Steps, Tuning, Weight};
use parking_lot::{Mutex, MutexGuard};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyMapping, PyRange, PyTuple};

use crate::arguments::{Given, count, count_or, counts, instance, integers, items, shown};
use crate::array::{Cells, DistributedArray, Typed};
use crate::element::types::C128;
use crate::element::{Element, Scalar, Type, with_type};
use crate::error::{agreed, bad, for_other_ranks, raised, require};
use crate::gil::{DroppedReleased, released};

type Table = Vec<(Vec<isize>, Py<PyAny>)>;
type AnyStencil = Arc<dyn Any + Send + Sync>;

/// A step that replaces each cell by a weighted sum of its neighbours.
///
/// `table` maps offsets to weights. With `previous`, a step also adds that table's terms of the
/// time level before, as for the wave equation. Products are added in the order of
/// `sorted(table)`, so the result has the bits of that sum in NumPy. Ranks may share one stencil.
///
/// `depth` (the steps between two exchanges), `tile` and `overlap` override what it would choose,
/// and never change a result.
#[pyclass(frozen, module = "ndhalo")]
pub(crate) struct Stencil {
    current: Table,
    previous: Option<Table>,
    tuning: Tuning,
    /// The library's stencil for each type met so far. It keeps its plans between calls.
    typed: DroppedReleased<Mutex<HashMap<Type, AnyStencil>>>,
}

/// Evaluates `$body` for the types that stencils are compiled for.
macro_rules! with_weight {
    ($type:expr, $T:ident => $body:expr, _ => $otherwise:expr) => {
        with_type!($type, $T in [F64 F32 C128 C64 I64 I32] => $body, _ => $otherwise)
    };
}

fn table_of(given: &Bound<'_, PyAny>, name: &str) -> PyResult<Table> {
    let table = given.cast::<PyMapping>().map_err(|_| {
        bad!("{name} is {}; pass a dictionary such as {{(0, 1): 0.25}}", shown(given))
    })?;
    let term = |item: Bound<'_, PyAny>| {
        let (offset, weight): (Bound<'_, PyAny>, Py<PyAny>) = item.extract()?;
        let steps = items(&offset)?.unwrap_or_else(|| vec![offset]).into_pyobject(item.py())?;
        Ok((integers(&steps, &format!("an offset in {name}"))?, weight))
    };
    table.items()?.into_iter().map(term).collect()
}

fn steps_of(given: Given<'_, '_>) -> PyResult<Range<usize>> {
    let Some(range) = given.filter(|given| given.is_instance_of::<PyRange>()) else {
        return Ok(0..count_or(given, "`steps`", 1)?);
    };
    require!(
        range.getattr("step")?.eq(1)?,
        "`steps` is {range}; pass a count, or a range without gaps"
    );
    Ok(count(&range.getattr("start")?, "the first of `steps`")?
        ..count(&range.getattr("stop")?, "the end of `steps`")?)
}

impl Stencil {
    fn build<T: Element + Weight>(&self, py: Python<'_>) -> PyResult<ndhalo::Stencil<T>> {
        let terms = |table: &Table| -> PyResult<Vec<_>> {
            let term = |(offset, weight): &(Vec<isize>, Py<PyAny>)| {
                Ok((
                    offset.clone(),
                    Scalar::parse(weight.bind(py), T::TYPE, "a weight")?.get::<T>(),
                ))
            };
            table.iter().map(term).collect()
        };
        let stencil = match &self.previous {
            None => ndhalo::Stencil::new(terms(&self.current)?),
            Some(previous) => {
                ndhalo::Stencil::with_previous(terms(&self.current)?, terms(previous)?)
            }
        };
        Ok(stencil.map_err(raised)?.tuned(self.tuning.clone()))
    }

    fn for_type(&self, py: Python<'_>, element: Type) -> PyResult<AnyStencil> {
        if let Some(known) = self.typed.lock().get(&element) {
            return Ok(known.clone());
        }
        let stencil: AnyStencil = with_weight!(element, T => Arc::new(self.build::<T>(py)?), _ => {
            let accepted = "float32, float64, complex64, complex128, int32 or int64";
            return Err(raised(element.unsuited("Stencil", accepted)));
        });
        Ok(self.typed.lock().entry(element).or_insert(stencil).clone())
    }
}

type Callback<'a> = (usize, &'a mut dyn FnMut(usize) -> ndhalo::Result<ControlFlow<()>>);

/// Returns the number of the next step.
fn run<T: Element + Weight>(
    stencil: &ndhalo::Stencil<T>,
    mut held: Vec<MutexGuard<'_, Cells>>,
    (steps, end): (Steps, usize),
    callback: Option<Callback<'_>>,
) -> ndhalo::Result<usize> {
    let Some((every, callback)) = callback else {
        let mut fields = held.iter_mut().map(|cells| cells.typed_mut::<T>()).collect_vec();
        return stencil.run(&mut fields, steps).map(|()| end);
    };
    // The library borrows the arrays for the whole run, and the callback must find them in their
    // containers. So they trade places with empty ones.
    let nothing = Decomposition::on_rank(held[0].typed::<T>().comm(), &[0], 0)?;
    let empty = held.iter().map(|_| Typed::<T>::over(&nothing, HaloBounds::default()));
    let taken: Vec<_> = empty.try_collect()?;
    let mut both =
        scopeguard::guard((held, taken), |(mut held, mut taken)| trade(&mut held, &mut taken));
    let (held, taken) = &mut *both;
    trade(held, &mut *taken);
    stencil.run_every(&mut taken.iter_mut().collect_vec(), steps, every, |step, fields| {
        trade(held, fields.iter_mut().map(|field| &mut **field));
        let flow = all_unlocked(held, &mut || callback(step));
        trade(held, fields.iter_mut().map(|field| &mut **field));
        flow
    })
}

fn trade<'a, T: Element>(
    held: &mut [MutexGuard<'_, Cells>],
    arrays: impl IntoIterator<Item = &'a mut Typed<T>>,
) {
    held.iter_mut().zip(arrays).for_each(|(cells, array)| std::mem::swap(cells.typed_mut(), array));
}

fn all_unlocked<R>(held: &mut [MutexGuard<'_, Cells>], work: &mut dyn FnMut() -> R) -> R {
    match held.split_first_mut() {
        None => work(),
        Some((first, rest)) => MutexGuard::unlocked(first, || all_unlocked(rest, work)),
    }
}

#[pymethods]
impl Stencil {
    #[new]
    #[pyo3(signature = (table, previous=None, *, depth=None, tile=None, overlap=None))]
    fn new(
        table: &Bound<'_, PyAny>,
        previous: Given<'_, '_>,
        depth: Given<'_, '_>,
        tile: Given<'_, '_>,
        overlap: Option<bool>,
    ) -> PyResult<Self> {
        let stencil = Self {
            current: table_of(table, "`table`")?,
            previous: previous.map(|previous| table_of(previous, "`previous`")).transpose()?,
            tuning: Tuning {
                depth: depth.map(|depth| count(depth, "`depth`")).transpose()?,
                tile: tile.map(|tile| counts(tile, "`tile`")).transpose()?,
                overlap,
            },
            typed: DroppedReleased::new(Mutex::default()),
        };
        // Any table that suits some array suits this type.
        stencil.build::<C128>(table.py()).map(|_| stencil)
    }

    /// Takes `steps` steps on `u`, in place, and returns the number of the next step. Collective.
    ///
    /// `steps` is a count, or a range of step numbers to go on from an earlier call. `previous` is
    /// the time level before, if the stencil has one. `callback(steps_done)` is called after `every`
    /// steps and at the end; it may use and change the arrays, and stops the run if it returns
    /// `True` on all ranks. With `progress`, rank 0 draws a bar on a terminal.
    #[pyo3(
        signature = (u, steps=None, *, previous=None, callback=None, every=None, progress=false),
        text_signature = "($self, u, steps=1, *, previous=None, callback=None, every=1, progress=False)"
    )]
    fn apply<'py>(
        &self,
        u: &Bound<'py, PyAny>,
        steps: Given<'_, 'py>,
        previous: Given<'_, 'py>,
        callback: Given<'_, 'py>,
        every: Given<'_, 'py>,
        progress: bool,
    ) -> PyResult<usize> {
        let (py, u) = (u.py(), instance::<DistributedArray>(u, "`u`")?);
        let (comm, element) = (u.as_super().get().boxes().comm(), u.get().dtype.element);
        let (stencil, arrays, steps, every) = agreed(py, comm, || {
            require!(
                previous.is_some() == self.previous.is_some(),
                "pass `previous` to `apply` if, and only if, the stencil has a table for it"
            );
            let previous =
                previous.map(|previous| u.get().alike(previous, "`previous`")).transpose()?;
            if let Some(callback) = callback {
                require!(
                    callback.is_callable(),
                    "`callback` is {}; pass a function",
                    shown(callback)
                );
            }
            let arrays = [u.get()].into_iter().chain(previous).collect_vec();
            Ok((
                self.for_type(py, element)?,
                arrays,
                steps_of(steps)?,
                count_or(every, "`every`", 1)?,
            ))
        })?;
        let end = steps.end;
        let steps = if progress { Steps::with_progress(steps) } else { steps.into() };

        let mut exception = None;
        let mut call_back = callback.map(Bound::as_unbound).map(|callback| {
            |step| {
                Python::attach(|py| {
                    let stops =
                        callback.call1(py, (step,)).map(|said| said.extract(py).unwrap_or(false));
                    let flow = stops.map(|stops| {
                        if stops { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
                    });
                    flow.map_err(|raised| {
                        for_other_ranks(exception.insert(raised).value(py), ErrorKind::Other)
                    })
                })
            }
        });
        let outcome = released(py, || {
            let held = arrays.iter().map(|array| array.cells.lock()).try_collect()?;
            let callback = call_back.as_mut().map(|call_back| (every, call_back as _));
            with_weight!(element, T => {
                run::<T>(stencil.downcast_ref().expect("it is for this type"), held, (steps, end), callback)
            }, _ => unreachable!("other types have been refused"))
        });
        exception.map_or(outcome, Err)
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        let text = |table: &Table| {
            let terms = PyDict::new(py);
            table.iter().try_for_each(|(offset, weight)| {
                terms.set_item(PyTuple::new(py, offset)?, weight)
            })?;
            PyResult::Ok(terms.to_string())
        };
        let tables: Vec<_> =
            [&self.current].into_iter().chain(&self.previous).map(text).try_collect()?;
        Ok(format!("Stencil({})", tables.join(", previous=")))
    }
}
