//! Values on the entries of an index map.

use std::any::Any;
use std::sync::Arc;

use ndhalo::ndarray::Ix2;
use ndhalo::recovery::State;
use ndhalo::{HaloBounds, bytemuck};
use numpy::PyArrayDescr;
use pyo3::prelude::*;

use super::IndexMap;
use super::entries::{Entry, KeptFunctions};
use super::index_map::{entries_text, map_of};
use crate::arguments::{Given, convert, count, count_or, instance, tuple_text};
use crate::array::DistributedArray;
use crate::boxes::Decomposition;
use crate::call::{Call, InFlight, Phase, call_container};
use crate::element::{Element, with_element, with_number};
use crate::error::{agreed, require};
use crate::gil::{Exclusive, released};
use crate::views::{Memory, assign, bytes_of_array, view};

/// One of the library's fields, of the type for its dtype.
type AnyField = Box<dyn Any + Send>;

fn typed<T: Element>(field: &mut AnyField) -> &mut ndhalo::MeshField<T> {
    field.downcast_mut().expect("the type is the dtype's")
}

/// A field of zeros on a mesh or graph. It owns its plan and its values: an entry of `entry_shape`
/// for each owned entry of `map`, and then for each ghost. Building it is collective.
///
/// An `op` is "plus", "max", "min", "multiplies", "second" or a function `op(current, incoming)`.
#[pyclass(frozen, module = "ndhalo")]
pub(crate) struct MeshField {
    pub field: Exclusive<AnyField>,
    map: ndhalo::IndexMap,
    entry: Arc<Entry>,
    memory: Py<Memory>,
    functions: KeptFunctions,
}

/// Runs `$body` without the GIL, with `$field` as the library's field of `$T`.
macro_rules! with_field {
    ($own:expr, $py:expr, $field:ident: $T:ident => $body:expr) => {
        $own.field.call($py, |field| {
            with_element!($own.entry.dtype.element, $T => {
                let $field = typed::<$T>(field);
                $body
            })
        })
    };
}

impl MeshField {
    /// `field` is this one's, locked.
    pub(crate) fn add_to<'a>(
        &self,
        state: State<'a>,
        name: &'a str,
        field: &'a mut AnyField,
    ) -> State<'a> {
        with_element!(self.entry.dtype.element, T => state.field(name, typed::<T>(field)))
    }

    fn holding(
        py: Python<'_>,
        mut field: AnyField,
        map: &ndhalo::IndexMap,
        entry: Arc<Entry>,
    ) -> PyResult<Self> {
        let memory = with_element!(entry.dtype.element, T => {
            let field = typed::<T>(&mut field);
            // SAFETY: the allocation keeps the values.
            unsafe { Memory::writable(std::ptr::from_mut(field.local_mut()), field.allocation()) }
        });
        Ok(Self {
            field: Exclusive::new(field),
            map: map.clone(),
            entry,
            memory: Py::new(py, memory)?,
            functions: KeptFunctions::default(),
        })
    }

    #[inline]
    fn call(&self, py: Python<'_>, call: Call<'_>) -> PyResult<()> {
        call.check(self.entry.dtype.element)?;
        with_field!(self, py, field: T => call_container!(T, field, call))
    }

    fn first_rows<'py>(&self, py: Python<'py>, rows: usize) -> PyResult<Bound<'py, PyAny>> {
        view(self.memory.bind(py), self.entry.descr.bind(py), &self.entry.rows(rows))
    }
}

#[pymethods]
impl MeshField {
    #[new]
    #[pyo3(signature = (map, dtype=None, entry_shape=None), text_signature = "(map, dtype='f8', entry_shape=())")]
    fn new(
        map: &Bound<'_, PyAny>,
        dtype: Given<'_, '_>,
        entry_shape: Given<'_, '_>,
    ) -> PyResult<Self> {
        let (py, map) = (map.py(), map_of(map, "`map`")?);
        let entry =
            agreed(py, map.comm(), || Entry::parse(py, dtype, entry_shape, "`entry_shape`"))?;
        let field = released(py, || {
            with_element!(entry.dtype.element, T => {
                Ok(Box::new(ndhalo::MeshField::<T>::zeros(map, entry.values())?) as AnyField)
            })
        })?;
        Self::holding(py, field, map, entry)
    }

    /// The entries that the field has.
    #[getter]
    fn map(&self) -> IndexMap {
        IndexMap(self.map.clone())
    }

    /// The type of a value.
    #[getter]
    fn dtype(&self) -> &Py<PyArrayDescr> {
        &self.entry.descr
    }

    /// A view of the owned entries and the ghosts.
    #[getter]
    fn local<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.first_rows(py, self.map.local_len())
    }

    #[setter]
    fn set_local(&self, values: &Bound<'_, PyAny>) -> PyResult<()> {
        assign(self.local(values.py())?, values)
    }

    /// A view of the owned entries.
    #[getter]
    fn owned<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.first_rows(py, self.map.owned_len())
    }

    #[setter]
    fn set_owned(&self, values: &Bound<'_, PyAny>) -> PyResult<()> {
        assign(self.owned(values.py())?, values)
    }

    /// Sets what an entry undergoes across each periodic seam: an `Isometry`, or a pair of
    /// functions that return it moved forwards and back. With none, as at first, it is copied.
    fn set_transforms(&self, transforms: &Bound<'_, PyAny>) -> PyResult<()> {
        let (py, (transforms, functions)) = (transforms.py(), self.entry.transforms(transforms)?);
        with_field!(self, py, field: T => field.set_transforms(transforms))?;
        self.functions.replace(functions);
        Ok(())
    }

    /// Fills all ghosts. Collective among neighbours.
    fn exchange(&self, py: Python<'_>) -> PyResult<()> {
        self.call(py, Call::exchange(Phase::Whole))
    }

    /// Fills the ghosts up to and including `layer`. Collective: over all ranks the first time for
    /// each layer, and then among neighbours.
    fn exchange_to_layer(&self, layer: &Bound<'_, PyAny>) -> PyResult<()> {
        let (py, layer) = (layer.py(), count(layer, "`layer`")?);
        with_field!(self, py, field: T => field.exchange_to_layer(layer))
    }

    /// Combines the ghosts into their owners. Collective among neighbours.
    #[pyo3(signature = (op=None), text_signature = "($self, op='plus')")]
    fn reduce(&self, py: Python<'_>, op: Given<'_, '_>) -> PyResult<()> {
        self.call(py, Call::reduce(Phase::Whole, op)?)
    }

    /// A reduce and then an exchange, after which all copies of an entry agree.
    #[pyo3(signature = (op=None), text_signature = "($self, op='plus')")]
    fn combine(&self, py: Python<'_>, op: Given<'_, '_>) -> PyResult<()> {
        self.reduce(py, op).and_then(|()| self.exchange(py))
    }

    /// Begins an exchange with the owned values as they are now. It never waits.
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
        with_field!(self, py, field: T => field.progress())
    }

    /// This field on another map of the same ids, as after a migration, with its ghosts filled.
    /// Collective.
    fn moved_to(&self, map: &Bound<'_, PyAny>) -> PyResult<Self> {
        let py = map.py();
        let map = agreed(py, self.map.comm(), || map_of(map, "`map`"))?;
        let moved =
            with_field!(self, py, field: T => Ok(Box::new(field.moved_to(map)?) as AnyField))?;
        let functions = self.functions.shared(py);
        Ok(Self { functions, ..Self::holding(py, moved, map, self.entry.clone())? })
    }

    /// An entry for each id, in ascending order of id, on rank `root`; `None` on the others.
    /// Collective.
    #[pyo3(signature = (root=None), text_signature = "($self, root=0)")]
    fn gather<'py>(
        &self,
        py: Python<'py>,
        root: Given<'_, '_>,
    ) -> PyResult<Option<Bound<'py, PyAny>>> {
        let root = agreed(py, self.map.comm(), || count_or(root, "`root`", 0))?;
        let whole = with_field!(self, py, field: T => {
            Ok(field.gather(root)?.map(|whole| (whole.len() / field.per_entry(), Memory::owning(whole))))
        })?;
        let array = |(rows, whole): (_, Memory)| {
            whole.into_array(self.entry.descr.bind(py), &self.entry.rows(rows))
        };
        whole.map(array).transpose()
    }

    /// Sets the owned entries from `whole`, which rank `root` passes, laid out as by `gather`.
    /// Collective.
    #[pyo3(signature = (whole, root=None), text_signature = "($self, whole, root=0)")]
    fn scatter(&self, whole: &Bound<'_, PyAny>, root: Given<'_, '_>) -> PyResult<()> {
        let (py, comm) = (whole.py(), self.map.comm());
        let (whole, root) = agreed(py, comm, || {
            let root = count_or(root, "`root`", 0)?;
            Ok((
                (root == comm.rank())
                    .then(|| self.entry.rows_from(whole, "`whole`"))
                    .transpose()?,
                root,
            ))
        })?;
        with_field!(self, py, field: T => {
            field.scatter(whole.map(|bytes| bytemuck::pod_collect_to_vec(&bytes)).as_deref(), root)
        })
    }

    /// A distributed array with a flat row of values for each id, in ascending order of id.
    /// Collective.
    fn to_array<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, DistributedArray>> {
        let (boxes, cells) = self.field.call(py, |field| {
            with_number!(self.entry.dtype.element, "to_array", T => {
                let array = typed::<T>(field).to_array()?;
                Ok((array.decomposition().clone(), Memory::owning(array.owned().iter().copied().collect())))
            })
        })?;
        let (descr, no_halo) = (self.entry.descr.bind(py), 0_u8.into_pyobject(py)?);
        let shape: Vec<_> = boxes.owned_ranges().iter().map(|cells| cells.len()).collect();
        let boxes = Bound::new(py, Decomposition(boxes))?;
        let array = DistributedArray::over(&boxes, Some(descr), Some(&no_halo), None, false, None)?;
        array.setattr("owned", cells.into_array(descr, &shape)?).map(|()| array)
    }

    /// Sets the owned entries from an array laid out as by `to_array`, with any decomposition.
    /// Collective.
    fn set_from_array(&self, array: &Bound<'_, PyAny>) -> PyResult<()> {
        let py = array.py();
        let (boxes, bytes) = agreed(py, self.map.comm(), || {
            let boxes = instance::<DistributedArray>(array, "`array`")?.as_super().get().boxes();
            let shape = boxes.shape();
            require!(
                shape.len() == 2,
                "`array` has the shape {}; pass one with a row for each id",
                tuple_text(shape)
            );
            let cells =
                convert(py, "as_values", (array.getattr("owned")?, &self.entry.descr, "`array`"))?;
            Ok((boxes, bytes_of_array(&cells)?))
        })?;
        self.field.call(py, |field| {
            with_number!(self.entry.dtype.element, "set_from_array", T => {
                let mut rows = ndhalo::DistributedArray::<T, Ix2>::over(boxes, HaloBounds::default())?;
                let cells = rows.local_mut().into_slice().expect("a container is contiguous");
                bytemuck::cast_slice_mut(cells).copy_from_slice(&bytes);
                typed::<T>(field).set_from_array(&rows)
            })
        })
    }

    /// Writes `to_array` as a `.npy` file. Collective.
    fn write_npy(&self, path: &Bound<'_, PyAny>) -> PyResult<()> {
        self.to_array(path.py())?.call_method1("write_npy", (path,)).map(drop)
    }

    /// Sets the owned entries from such a file, on any rank count and partition. Collective.
    fn read_npy(&self, path: &Bound<'_, PyAny>) -> PyResult<()> {
        let rows = self.to_array(path.py())?;
        rows.call_method1("read_npy", (path,))?;
        self.set_from_array(&rows)
    }

    fn __traverse__(&self, visit: pyo3::PyVisit<'_>) -> Result<(), pyo3::PyTraverseError> {
        self.functions.traverse(&visit)
    }

    /// Otherwise NumPy would make an array of one object.
    #[pyo3(signature = (dtype=None, copy=None))]
    fn __array__(&self, dtype: Given<'_, '_>, copy: Given<'_, '_>) -> PyResult<()> {
        let _ = (dtype, copy);
        Err(crate::error::bad!(
            "a `MeshField` is spread over the ranks; use its `owned` or `local`, or `gather` it"
        ))
    }

    fn __repr__(&self, py: Python<'_>) -> String {
        let entry = self.entry.text(py, "entry_shape");
        format!("<MeshField {entry}; {}>", entries_text(&self.map, "entries"))
    }
}
