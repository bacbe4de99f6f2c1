//! Lists of changing lengths on the entries of an index map.

use std::sync::Arc;

use numpy::PyArrayDescr;
use pyo3::prelude::*;

use super::IndexMap;
use super::entries::{Entry, KeptFunctions};
use super::index_map::{entries_text, map_of};
use crate::arguments::{Given, check_len, count, integers, item_lists};
use crate::error::{agreed, require};
use crate::gil::{Exclusive, released};
use crate::views::{copied, ragged_of_items};

/// A list for each owned entry of `map` and each ghost, such as the particles in each cell. Items
/// have a dtype and `item_shape`. Building it is collective.
///
/// Lists change their lengths, so what you read from it is a read-only copy: `field[entry]`,
/// `owned` and `local`. Assign to those, or `append`, to change it.
#[pyclass(frozen, module = "ndhalo")]
pub(crate) struct RaggedField {
    pub field: Exclusive<ndhalo::RaggedField<u8>>,
    map: ndhalo::IndexMap,
    item: Arc<Entry>,
    functions: KeptFunctions,
}

impl RaggedField {
    fn check_entry(&self, entry: usize) -> PyResult<usize> {
        let len = self.map.local_len();
        require!(entry < len, "there is no entry {entry}; use local indices below {len}");
        Ok(entry)
    }

    fn change(&self, py: Python<'_>, change: impl FnOnce(&mut [Vec<u8>]) + Send) -> PyResult<()> {
        self.field.call(py, |field| {
            change(field.local_mut());
            Ok(())
        })
    }

    fn first_lists<'py>(&self, py: Python<'py>, len: usize) -> PyResult<Bound<'py, PyAny>> {
        let lists = self.field.call(py, |field| {
            Ok(field.local()[..len].iter().map(|list| list.iter().copied()).collect())
        })?;
        let lists =
            ragged_of_items(&lists, self.item.descr.bind(py), (&self.item.shape, self.item.bytes))?;
        lists.getattr("values")?.call_method1("setflags", (false,)).map(|_| lists)
    }

    fn set_first_lists(&self, len: usize, lists: &Bound<'_, PyAny>) -> PyResult<()> {
        let (py, Entry { descr, shape, bytes, .. }) = (lists.py(), &*self.item);
        let lists = item_lists(lists, descr.bind(py), (shape, *bytes), "the lists")?;
        check_len(lists.len(), "the list of lists", len, "entries")?;
        self.change(py, |own| lists.iter().zip(own).for_each(|(list, own)| list.clone_into(own)))
    }
}

#[pymethods]
impl RaggedField {
    #[new]
    #[pyo3(signature = (map, dtype=None, item_shape=None), text_signature = "(map, dtype='f8', item_shape=())")]
    fn new(
        map: &Bound<'_, PyAny>,
        dtype: Given<'_, '_>,
        item_shape: Given<'_, '_>,
    ) -> PyResult<Self> {
        let (py, map) = (map.py(), map_of(map, "`map`")?);
        let item = agreed(py, map.comm(), || Entry::parse(py, dtype, item_shape, "`item_shape`"))?;
        item.agree(py, map.comm())?;
        let field = released(py, || ndhalo::RaggedField::with_items_of(map, item.bytes))?;
        Ok(Self {
            field: Exclusive::new(field),
            map: map.clone(),
            item,
            functions: KeptFunctions::default(),
        })
    }

    /// The entries that the field has.
    #[getter]
    fn map(&self) -> IndexMap {
        IndexMap(self.map.clone())
    }

    /// The type of a value.
    #[getter]
    fn dtype(&self) -> &Py<PyArrayDescr> {
        &self.item.descr
    }

    /// The lists of the owned entries, and then of the ghosts.
    #[getter]
    fn local<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.first_lists(py, self.map.local_len())
    }

    #[setter]
    fn set_local(&self, lists: &Bound<'_, PyAny>) -> PyResult<()> {
        self.set_first_lists(self.map.local_len(), lists)
    }

    /// The lists of the owned entries.
    #[getter]
    fn owned<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.first_lists(py, self.map.owned_len())
    }

    #[setter]
    fn set_owned(&self, lists: &Bound<'_, PyAny>) -> PyResult<()> {
        self.set_first_lists(self.map.owned_len(), lists)
    }

    fn __len__(&self) -> usize {
        self.map.local_len()
    }

    fn __iter__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.local(py)?.try_iter().map(Bound::into_any)
    }

    fn __getitem__<'py>(&self, entry: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let (py, entry) = (entry.py(), self.check_entry(count(entry, "the entry")?)?);
        let bytes = self.field.call(py, |field| Ok(field.local()[entry].clone()))?;
        let list = copied(
            self.item.descr.bind(py),
            &self.item.rows(bytes.len() / self.item.bytes),
            &bytes,
        )?;
        list.call_method1("setflags", (false,)).map(|_| list)
    }

    fn __setitem__(&self, entry: &Bound<'_, PyAny>, items: &Bound<'_, PyAny>) -> PyResult<()> {
        let (py, entry) = (entry.py(), self.check_entry(count(entry, "the entry")?)?);
        let bytes = self.item.rows_from(items, "the list")?;
        self.change(py, |lists| lists[entry] = bytes)
    }

    /// Adds each of `items` to the list of its entry in `entries`.
    fn append(&self, entries: &Bound<'_, PyAny>, items: &Bound<'_, PyAny>) -> PyResult<()> {
        let (entries, bytes) =
            (integers::<usize>(entries, "`entries`")?, self.item.rows_from(items, "`items`")?);
        check_len(bytes.len() / self.item.bytes, "`items`", entries.len(), "`entries`")?;
        entries.iter().try_for_each(|&entry| self.check_entry(entry).map(drop))?;
        self.change(items.py(), |lists| {
            let items = entries.iter().zip(bytes.chunks(self.item.bytes));
            items.for_each(|(&entry, item)| lists[entry].extend_from_slice(item));
        })
    }

    /// Sets what each item undergoes across each periodic seam, as for a `MeshField`.
    fn set_transforms(&self, transforms: &Bound<'_, PyAny>) -> PyResult<()> {
        let (py, (transforms, functions)) = (transforms.py(), self.item.transforms(transforms)?);
        self.field.call(py, |field| field.set_transforms(transforms))?;
        self.functions.replace(functions);
        Ok(())
    }

    /// Replaces each ghost's list by its owner's. Collective among neighbours.
    fn exchange(&self, py: Python<'_>) -> PyResult<()> {
        self.field.call(py, ndhalo::RaggedField::exchange)
    }

    /// Moves each ghost's items to the end of its owner's list. Clear the ghosts first if they
    /// still hold copies from an exchange. Collective among neighbours.
    fn hand_over(&self, py: Python<'_>) -> PyResult<()> {
        self.field.call(py, ndhalo::RaggedField::hand_over)
    }

    /// Empties the ghosts' lists.
    fn clear_ghosts(&self, py: Python<'_>) -> PyResult<()> {
        self.field.call(py, |field| {
            field.clear_ghosts();
            Ok(())
        })
    }

    /// This field on another map of the same ids, as after a migration. Its ghosts are empty.
    /// Collective.
    fn moved_to(&self, map: &Bound<'_, PyAny>) -> PyResult<Self> {
        let py = map.py();
        let map = agreed(py, self.map.comm(), || map_of(map, "`map`"))?;
        let moved = self.field.call(py, |field| field.moved_to(map))?;
        Ok(Self {
            field: Exclusive::new(moved),
            map: map.clone(),
            item: self.item.clone(),
            functions: self.functions.shared(py),
        })
    }

    fn __traverse__(&self, visit: pyo3::PyVisit<'_>) -> Result<(), pyo3::PyTraverseError> {
        self.functions.traverse(&visit)
    }

    fn __repr__(&self, py: Python<'_>) -> String {
        format!(
            "<RaggedField {}; {}>",
            self.item.text(py, "item_shape"),
            entries_text(&self.map, "lists")
        )
    }
}
