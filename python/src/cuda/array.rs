//! Containers whose cells are in GPU memory.

use std::any::Any;
use std::sync::Arc;

use ndhalo::cuda::{DeviceHalo, DeviceView, Gpu};
use ndhalo::ndarray::IxDyn;
use numpy::{PyArrayDescr, PyArrayDescrMethods};
use parking_lot::Mutex;
use pyo3::prelude::*;

use super::{DeviceCall, dlpack, helpers, on_stream, open, typed};
use crate::arguments::{Given, instance};
use crate::array::DistributedArray;
use crate::boxes::{BoxLayout, WallValues};
use crate::call::{InFlight, Neighbour, Phase};
use crate::element::{Dtype, Element, with_element};
use crate::error::{agreed, raised, require};
use crate::gil::{DroppedReleased, Exclusive, released};

type Typed<T> = ndhalo::cuda::DeviceArray<T, IxDyn>;

/// One of the library's containers, of an element type that is known at run time.
pub(super) struct Cells(Dtype, Box<dyn Any + Send>);

impl Cells {
    pub(super) fn are_records(&self) -> bool {
        self.0.record_len().is_some()
    }

    fn typed<T: Element>(&mut self) -> &mut Typed<T> {
        self.1.downcast_mut().expect("the type is the dtype's")
    }

    pub(super) fn plan_and_view(&mut self) -> ndhalo::Result<(&mut DeviceHalo, DeviceView<'_>)> {
        let element = self.0.element;
        let (plan, view) = with_element!(element, T => self.typed::<T>().plan_and_view());
        Ok((plan, typed(view, element)?))
    }
}

/// Keeps a `DeviceArray`'s cells, and their stream, for its views.
#[pyclass(frozen, name = "_DeviceMemory", module = "ndhalo._native")]
pub(crate) struct DeviceMemory {
    /// Freeing it waits for the GPU, so that is done without the GIL.
    allocation: Arc<dyn Send + Sync>,
    on: Gpu,
    #[pyo3(get)]
    address: u64,
    stream_object: Py<PyAny>,
}

#[pymethods]
impl DeviceMemory {
    #[getter]
    fn gpu(&self) -> usize {
        self.on.ordinal()
    }

    #[getter]
    fn stream(&self) -> usize {
        self.on.stream().addr()
    }

    /// A capsule for the cells at `address`. If there is a `stream`, it waits for the array's.
    fn dlpack<'py>(
        &self,
        py: Python<'py>,
        address: u64,
        shape_and_strides: [Vec<i64>; 2],
        code_and_bits: (u8, u8),
        stream: Option<usize>,
    ) -> PyResult<Bound<'py, PyAny>> {
        if let Some(stream) = stream {
            // SAFETY: the consumer keeps its stream during this call.
            unsafe { on_stream(&self.on, stream) }.wait_for(&self.on).map_err(raised)?;
        }
        dlpack::export(
            py,
            self.allocation.clone(),
            (self.gpu(), address),
            shape_and_strides,
            code_and_bits,
        )
    }
}

/// A `DistributedArray` in GPU memory, from its `to_device`. Its calls are ordered on the stream
/// that it was given there, and return once they are queued.
///
/// `owned` and `local` are views for `cupy.asarray` or `torch.from_dlpack`, which copy nothing.
#[pyclass(frozen, extends = BoxLayout, module = "ndhalo.cuda")]
pub(crate) struct DeviceArray {
    pub(super) cells: Exclusive<Cells>,
    descr: Py<PyArrayDescr>,
    memory: Mutex<Py<DeviceMemory>>,
}

impl DeviceArray {
    /// Collective.
    pub(crate) fn copy_of<'py>(
        host: &Bound<'py, DistributedArray>,
        gpu: Given<'_, 'py>,
        stream: Given<'_, 'py>,
    ) -> PyResult<Bound<'py, Self>> {
        let (py, layout, dtype) = (host.py(), host.as_super().get(), host.get().dtype);
        let handle = agreed(py, layout.boxes().comm(), || {
            helpers(py)?.call_method1("stream_handle", (stream,))?.extract()
        })?;
        // SAFETY: the array's memory keeps the stream's object.
        let gpu = unsafe { on_stream(&open(py, layout.boxes().comm(), gpu)?, handle) };
        let cells = host.get().cells.call(py, |cells| {
            Ok(with_element!(dtype.element, T => Cells(dtype, Box::new(cells.typed::<T>().to_device(&gpu)?))))
        })?;
        let stream = stream.map_or_else(|| py.None(), |stream| stream.clone().unbind());
        Self::with_cells(layout, cells, host.getattr("dtype")?.cast_into()?, stream)
    }

    fn with_cells<'py>(
        layout: &BoxLayout,
        mut cells: Cells,
        descr: Bound<'py, PyArrayDescr>,
        stream_object: Py<PyAny>,
    ) -> PyResult<Bound<'py, Self>> {
        let (py, memory) = (
            descr.py(),
            with_element!(cells.0.element, T => {
                cells.typed::<T>().fix_walls();
                let buffer = cells.typed::<T>().cells();
                DeviceMemory { allocation: Arc::new(DroppedReleased::new(buffer.allocation())), on: buffer.gpu().clone(), address: buffer.address(), stream_object }
            }),
        );
        let own = Self {
            cells: Exclusive::new(cells),
            descr: descr.unbind(),
            memory: Mutex::new(Py::new(py, memory)?),
        };
        Bound::new(py, PyClassInitializer::from(layout.clone()).add_subclass(own))
    }

    fn call(&self, py: Python<'_>, call: DeviceCall) -> PyResult<()> {
        self.cells.call(py, |cells| {
            let (plan, view) = cells.plan_and_view()?;
            call.make(plan, &mut [view])
        })
    }

    fn check_dtype(&self, other: &Bound<'_, PyAny>) -> PyResult<()> {
        let (ours, theirs) = (self.descr.bind(other.py()), other.getattr("dtype")?.cast_into()?);
        require!(
            ours.is_equiv_to(&theirs),
            "`other` has the dtype {theirs}, but this array has {ours}; give both the same"
        );
        Ok(())
    }

    fn copy(&self, other: &Bound<'_, PyAny>, to_host: bool) -> PyResult<()> {
        let host = instance::<DistributedArray>(other, "`other`")?.get();
        self.check_dtype(other)?;
        self.cells.call(other.py(), |cells| with_element!(cells.0.element, T => {
            let (device, mut host) = (cells.typed::<T>(), host.cells.lock()?);
            if to_host { device.copy_to_host(host.typed_mut()) } else { device.copy_from_host(host.typed()) }
        }))
    }

    fn view<'py>(
        this: &Bound<'py, Self>,
        cells: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, own) = (this.py(), this.get());
        let memory = own.memory.lock().clone_ref(py);
        helpers(py)?.call_method1(
            "DeviceCells",
            (memory, &own.descr, &this.as_super().get().local_shape, cells),
        )
    }
}

#[pymethods]
impl DeviceArray {
    /// An array of zeros with this one's boxes, bounds, dtype and stream. Its wall values are zero
    /// too. Collective.
    fn zeros_like<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, Self>> {
        let (py, own) = (this.py(), this.get());
        let cells = own.cells.call(py, |cells| {
            Ok(with_element!(cells.0.element, T => Cells(cells.0, Box::new(cells.typed::<T>().zeros_like::<T>()?))))
        })?;
        let stream = own.memory.lock().get().stream_object.clone_ref(py);
        Self::with_cells(this.as_super().get(), cells, own.descr.bind(py).clone(), stream)
    }

    /// A copy in host memory, with the ghosts and the wall values. Collective.
    fn to_host<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, DistributedArray>> {
        let (py, own) = (this.py(), this.get());
        let host =
            DistributedArray::zeros(py, this.as_super().get().clone(), Some(own.descr.bind(py)))?;
        let host = Bound::new(py, host)?;
        own.copy(&host, true)?;
        let copy = &host.get().cells;
        own.cells.call(py, |cells| {
            with_element!(cells.0.element, T => copy.lock()?.typed_mut::<T>().set_walls(cells.typed::<T>().walls().clone()))
        })?;
        Ok(host)
    }

    /// Waits for the stream, and copies this rank's cells and ghosts into a `DistributedArray` like
    /// this one.
    fn copy_to_host(&self, other: &Bound<'_, PyAny>) -> PyResult<()> {
        self.copy(other, true)
    }

    /// Takes this rank's cells and ghosts from a `DistributedArray` like this one.
    fn copy_from_host(&self, other: &Bound<'_, PyAny>) -> PyResult<()> {
        self.copy(other, false)
    }

    /// The type of a cell.
    #[getter]
    fn dtype(&self, py: Python<'_>) -> Py<PyArrayDescr> {
        self.descr.clone_ref(py)
    }

    /// The number of the GPU that holds it.
    #[getter]
    fn gpu(&self) -> usize {
        self.memory.lock().get().gpu()
    }

    /// A view of this rank's cells with the ghosts around them. It is contiguous.
    #[getter]
    fn local<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        Self::view(this, None)
    }

    /// A view of the cells that this rank owns.
    #[getter]
    fn owned<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        Self::view(this, Some(this.as_super().get().owned.in_local(this.py())?.into_any()))
    }

    /// The ranks that this one exchanges with, in order.
    #[getter]
    fn neighbours(&self, py: Python<'_>) -> PyResult<Vec<Neighbour>> {
        self.cells.call(py, |cells| {
            let width = cells.0.width();
            Ok(Neighbour::list_of_records(cells.plan_and_view()?.0.neighbours().collect(), width))
        })
    }

    /// Replaces the constants and offsets of the boundaries, as `DistributedArray.set_walls` does.
    fn set_walls(this: &Bound<'_, Self>, walls: &Bound<'_, PyAny>) -> PyResult<()> {
        let (py, own) = (this.py(), this.get());
        let walls =
            WallValues::parse(walls, this.as_super().get().boxes().shape(), own.descr.bind(py))?;
        own.cells.call(py, |cells| {
            with_element!(cells.0.element, T => {
                let array = cells.typed::<T>();
                array.set_walls(walls.typed()).map(|()| array.fix_walls())
            })
        })
    }

    /// Swaps the cells of two arrays with the same boxes and bounds, as between time steps. Each
    /// keeps its wall values. Views follow the cells, so take them anew.
    fn swap_cells(&self, other: &Bound<'_, PyAny>) -> PyResult<()> {
        let (py, theirs) = (other.py(), instance::<Self>(other, "`other`")?.get());
        self.check_dtype(other)?;
        if std::ptr::eq(self, theirs) {
            return Ok(());
        }
        released(py, || {
            let [mut ours, mut theirs] = [self.cells.lock()?, theirs.cells.lock()?];
            with_element!(ours.0.element, T => ours.typed::<T>().swap_cells(theirs.typed()))
        })?;
        std::mem::swap(&mut *self.memory.lock(), &mut *theirs.memory.lock());
        Ok(())
    }

    /// Fills the ghosts from their owners and from the boundaries. Collective among neighbours.
    fn exchange(&self, py: Python<'_>) -> PyResult<()> {
        self.call(py, DeviceCall::exchange(Phase::Whole))
    }

    /// Combines the ghosts into the cells that they show. Collective among neighbours.
    #[pyo3(signature = (op=None), text_signature = "($self, op='plus')")]
    fn reduce(&self, py: Python<'_>, op: Given<'_, '_>) -> PyResult<()> {
        self.call(py, DeviceCall::reduce(Phase::Whole, op)?)
    }

    /// Begins an exchange with the owned cells as the stream's work so far leaves them.
    fn exchange_begin(this: &Bound<'_, Self>) -> PyResult<InFlight> {
        this.get().call(this.py(), DeviceCall::exchange(Phase::Begin))?;
        InFlight::new(this, "exchange_finalize", (), None)
    }

    /// Begins a reduce with the ghosts as the stream's work so far leaves them.
    #[pyo3(signature = (op=None), text_signature = "($self, op='plus')")]
    fn reduce_begin<'py>(this: &Bound<'py, Self>, op: Given<'_, 'py>) -> PyResult<InFlight> {
        this.get().call(this.py(), DeviceCall::reduce(Phase::Begin, op)?)?;
        InFlight::new(this, "reduce_finalize", (op,), None)
    }

    /// Ends an exchange without its `InFlight`.
    fn exchange_finalize(&self, py: Python<'_>) -> PyResult<()> {
        self.call(py, DeviceCall::exchange(Phase::Finalize))
    }

    /// Ends a reduce without its `InFlight`.
    #[pyo3(signature = (op=None), text_signature = "($self, op='plus')")]
    fn reduce_finalize(&self, py: Python<'_>, op: Given<'_, '_>) -> PyResult<()> {
        self.call(py, DeviceCall::reduce(Phase::Finalize, op)?)
    }

    /// Keeps a call in flight moving, without waiting. Tells whether all neighbours have begun it.
    fn progress(&self, py: Python<'_>) -> PyResult<bool> {
        self.cells.call(py, |cells| cells.plan_and_view()?.0.progress())
    }

    fn __repr__(this: &Bound<'_, Self>) -> String {
        let own = this.get();
        this.as_super().get().text(
            "DeviceArray",
            &format!("dtype={}, gpu={}, ", own.descr.bind(this.py()), own.gpu()),
        )
    }
}
