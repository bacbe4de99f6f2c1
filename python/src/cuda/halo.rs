//! Plans for arrays in GPU memory.

use itertools::{Either, Itertools};
use ndhalo::cuda::Gpu;
use parking_lot::MutexGuard;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use super::array::{Cells, DeviceArray};
use super::lent::Lent;
use super::{DeviceCall, open};
use crate::arguments::Given;
use crate::boxes::{BoxLayout, each_walls, exchange_in_flight, flattened};
use crate::call::{InFlight, Neighbour, Phase};
use crate::error::{raised, require};
use crate::gil::{Exclusive, released};

/// A span, index or box halo for CuPy arrays, PyTorch tensors and any others that speak DLPack or
/// `__cuda_array_interface__`. A host plan's `to_device` makes one.
///
/// Its calls are those of a `BoxHalo`. They update the arrays in place, are ordered on the current
/// stream of the arrays' library, and return once they are queued. An `op` is "plus", "max", "min",
/// "multiplies" or "second".
#[pyclass(frozen, module = "ndhalo.cuda")]
pub(crate) struct DeviceHalo {
    plan: Exclusive<ndhalo::cuda::DeviceHalo>,
    gpu: Gpu,
    shapes: Shapes,
}

pub(crate) enum Shapes {
    /// One for all arrays, or in a joined plan one for each.
    Boxes(Vec<BoxLayout>),
    /// If arrays may go on past the plan's entries, their number.
    Lists { at_least: Option<usize> },
}

enum Held<'a> {
    Lent(Lent),
    Container(MutexGuard<'a, Cells>),
}

impl DeviceHalo {
    /// Collective.
    pub(crate) fn build(
        py: Python<'_>,
        comm: &ndhalo::Communicator,
        gpu: Given<'_, '_>,
        shapes: Shapes,
        to_device: impl FnOnce(&Gpu) -> ndhalo::Result<ndhalo::cuda::DeviceHalo> + Send,
    ) -> PyResult<Self> {
        let gpu = open(py, comm, gpu)?;
        Ok(Self { plan: Exclusive::new(released(py, || to_device(&gpu))?), gpu, shapes })
    }

    fn hold<'a>(
        &self,
        number: usize,
        array: &'a Bound<'_, PyAny>,
        walls: Given<'_, '_>,
    ) -> PyResult<Held<'a>> {
        if let Ok(container) = array.cast::<DeviceArray>() {
            require!(walls.is_none(), "a `DeviceArray` has its own walls; use its `set_walls`");
            let cells = container.get().cells.lock().map_err(raised)?;
            require!(
                !cells.are_records(),
                "a `DeviceArray` whose dtype is no number cannot join another plan's call; use its own calls, or pass its `local`"
            );
            return Ok(Held::Container(cells));
        }
        Ok(Held::Lent(match &self.shapes {
            Shapes::Boxes(layouts) => {
                Lent::new(array, &self.gpu, Some(&layouts[number % layouts.len()]), walls)?
            }
            Shapes::Lists { at_least } => {
                let mut lent = Lent::new(array, &self.gpu, None, walls)?;
                if let (Some(len), Some(needed)) = (lent.shape.first_mut(), at_least) {
                    *len = (*len).min(*needed);
                }
                lent
            }
        }))
    }

    fn call<'py>(
        &self,
        py: Python<'py>,
        arrays: &[Bound<'py, PyAny>],
        walls: Given<'_, 'py>,
        call: DeviceCall,
    ) -> PyResult<()> {
        let walls = each_walls(walls, arrays.len())?;
        let hold = |(number, array)| self.hold(number, array, walls(number).as_ref());
        let mut held: Vec<_> = arrays.iter().enumerate().map(hold).try_collect()?;
        let firsts = held.iter().filter_map(|held| match held {
            Held::Lent(lent) if !lent.shape.contains(&0) => Some(lent.first),
            _ => None,
        });
        require!(
            arrays.len() == 1 || firsts.into_iter().all_unique(),
            "an array is passed twice; pass each once"
        );
        let sources = Vec::from_iter(held.iter_mut().map(|held| match held {
            Held::Lent(lent) => Either::Left(&*lent),
            Held::Container(cells) => Either::Right(&mut **cells),
        }));
        self.plan.call(py, |plan| {
            let views = sources
                .into_iter()
                .map(|source| source.either(Lent::view, |cells| Ok(cells.plan_and_view()?.1)));
            call.make(plan, &mut views.collect::<ndhalo::Result<Vec<_>>>()?)
        })?;
        held.iter().try_for_each(|held| match held {
            Held::Lent(lent) => lent.give_back(py),
            Held::Container(_) => Ok(()),
        })
    }
}

#[pymethods]
impl DeviceHalo {
    /// Fills the ghosts from their owners and from the boundaries.
    #[pyo3(signature = (*arrays, walls=None))]
    fn exchange<'py>(&self, arrays: &Bound<'py, PyTuple>, walls: Given<'_, 'py>) -> PyResult<()> {
        self.call(arrays.py(), &flattened(arrays)?, walls, DeviceCall::exchange(Phase::Whole))
    }

    /// Combines the ghosts into their owners. `arrays` is one array, or a list of them.
    #[pyo3(signature = (arrays, op=None), text_signature = "($self, arrays, op='plus')")]
    fn reduce<'py>(&self, arrays: Bound<'py, PyAny>, op: Given<'_, 'py>) -> PyResult<()> {
        self.call(arrays.py(), &flattened([arrays])?, None, DeviceCall::reduce(Phase::Whole, op)?)
    }

    /// Begins an exchange with the owned cells as the stream's work so far leaves them.
    #[pyo3(signature = (*arrays, walls=None))]
    fn exchange_begin<'py>(
        this: &Bound<'py, Self>,
        arrays: &Bound<'py, PyTuple>,
        walls: Given<'_, 'py>,
    ) -> PyResult<InFlight> {
        let arrays = flattened(arrays)?;
        this.get().call(this.py(), &arrays, walls, DeviceCall::exchange(Phase::Begin))?;
        exchange_in_flight(this, &arrays, walls)
    }

    /// Begins a reduce with the ghosts as the stream's work so far leaves them.
    #[pyo3(signature = (arrays, op=None), text_signature = "($self, arrays, op='plus')")]
    fn reduce_begin<'py>(
        this: &Bound<'py, Self>,
        arrays: Bound<'py, PyAny>,
        op: Given<'_, 'py>,
    ) -> PyResult<InFlight> {
        let (py, arrays) = (this.py(), flattened([arrays])?);
        this.get().call(py, &arrays, None, DeviceCall::reduce(Phase::Begin, op)?)?;
        InFlight::new(this, "reduce_finalize", (PyTuple::new(py, &arrays)?, op), None)
    }

    /// Ends an exchange without its `InFlight`.
    #[pyo3(signature = (*arrays, walls=None))]
    fn exchange_finalize<'py>(
        &self,
        arrays: &Bound<'py, PyTuple>,
        walls: Given<'_, 'py>,
    ) -> PyResult<()> {
        self.call(arrays.py(), &flattened(arrays)?, walls, DeviceCall::exchange(Phase::Finalize))
    }

    /// Ends a reduce without its `InFlight`.
    #[pyo3(signature = (arrays, op=None), text_signature = "($self, arrays, op='plus')")]
    fn reduce_finalize<'py>(&self, arrays: Bound<'py, PyAny>, op: Given<'_, 'py>) -> PyResult<()> {
        self.call(
            arrays.py(),
            &flattened([arrays])?,
            None,
            DeviceCall::reduce(Phase::Finalize, op)?,
        )
    }

    /// Keeps a call in flight moving, without waiting. Tells whether all neighbours have begun it.
    fn progress(&self, py: Python<'_>) -> PyResult<bool> {
        self.plan.call(py, |plan| plan.progress())
    }

    /// The number of the GPU that the plan is for.
    #[getter]
    fn gpu(&self) -> usize {
        self.gpu.ordinal()
    }

    /// The ranks that this one exchanges with, in order.
    #[getter]
    fn neighbours(&self, py: Python<'_>) -> PyResult<Vec<Neighbour>> {
        self.plan.call(py, |plan| Ok(Neighbour::list(plan.neighbours())))
    }

    /// The bytes of indices and message buffers that the plan holds, on the GPU and the host.
    #[getter]
    fn memory_bytes(&self, py: Python<'_>) -> PyResult<usize> {
        self.plan.call(py, |plan| Ok(plan.memory_bytes()))
    }

    fn __repr__(&self) -> String {
        format!("<DeviceHalo on GPU {} ({})>", self.gpu.ordinal(), self.gpu.name())
    }
}
