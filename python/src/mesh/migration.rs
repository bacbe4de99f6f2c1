//! Moving entries to new owners.

use ndhalo::Entries;
use numpy::PyUntypedArrayMethods;
use pyo3::prelude::*;

use super::entries::Entry;
use super::index_map::map_of;
use crate::arguments::{Given, check_len, integers, item_lists};
use crate::communicator::comm_of;
use crate::element::with_element;
use crate::error::{agreed, bad};
use crate::gil::{Exclusive, released};
use crate::lent::{Layout, Lent};
use crate::views::{Memory, ragged_of_items};

/// A plan that sends each entry to its rank in `destinations`. Entries arrive in the order of their
/// old ranks, and then in their old order. It never changes its input. Every call is collective.
#[pyclass(frozen, module = "ndhalo")]
pub(crate) struct Migration {
    plan: Exclusive<ndhalo::Migration>,
    comm: ndhalo::Communicator,
    leaving: usize,
    /// The entries that this rank has afterwards.
    #[pyo3(get)]
    arriving: usize,
}

impl Migration {
    fn with_plan(plan: ndhalo::Migration, comm: &ndhalo::Communicator, leaving: usize) -> Self {
        Self { arriving: plan.arriving(), plan: Exclusive::new(plan), comm: comm.clone(), leaving }
    }
}

#[pymethods]
impl Migration {
    #[new]
    fn new(comm: &Bound<'_, PyAny>, destinations: &Bound<'_, PyAny>) -> PyResult<Self> {
        let (py, comm) = (comm.py(), comm_of(comm)?);
        let ranks = agreed(py, comm, || integers(destinations, "`destinations`"))?;
        Ok(Self::with_plan(
            released(py, || ndhalo::Migration::new(comm, &ranks))?,
            comm,
            ranks.len(),
        ))
    }

    /// Takes the owned entries of one map to those of another with the same ids.
    #[staticmethod]
    fn between(old: &Bound<'_, PyAny>, new: &Bound<'_, PyAny>) -> PyResult<Self> {
        let (py, from) = (old.py(), map_of(old, "`old`")?);
        let to = agreed(py, from.comm(), || map_of(new, "`new`"))?;
        Ok(Self::with_plan(
            released(py, || ndhalo::Migration::between(from, to))?,
            from.comm(),
            from.owned_len(),
        ))
    }

    /// Moves an array with an entry for each index of its first axis, and returns this rank's new
    /// one.
    fn apply<'py>(&self, values: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let py = values.py();
        let lent = agreed(py, &self.comm, || {
            let lent = Lent::readable(values, "`values`", Layout::Contiguous)?;
            let rows = lent
                .values
                .shape()
                .first()
                .ok_or_else(|| bad!("`values` is one value; pass an array"));
            check_len(*rows?, "`values`", self.leaving, "entries").map(|()| lent)
        })?;
        let own = &lent.values;
        let moved = self.plan.call(py, |plan| {
            with_element!(own.dtype.element, T => {
                // SAFETY: it is lent throughout, has so many rows, and is only read.
                let rows = unsafe { own.rows::<T>(self.leaving) };
                plan.apply(&Entries::new(rows, own.per_entry())).map(Memory::owning)
            })
        })?;
        moved.into_array(&lent.array().dtype(), &[&[self.arriving], &own.shape()[1..]].concat())
    }

    /// Moves one list an entry, of items of a dtype and shape.
    #[pyo3(signature = (lists, dtype, item_shape=None), text_signature = "($self, lists, dtype, item_shape=())")]
    fn apply_lists<'py>(
        &self,
        lists: &Bound<'py, PyAny>,
        dtype: &Bound<'py, PyAny>,
        item_shape: Given<'_, 'py>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let py = lists.py();
        let (item, lists) = agreed(py, &self.comm, || {
            let item = Entry::parse(py, Some(dtype), item_shape, "`item_shape`")?;
            item_lists(lists, item.descr.bind(py), (&item.shape, item.bytes), "`lists`")
                .map(|lists| (item, lists))
        })?;
        item.agree(py, &self.comm)?;
        let moved = self.plan.call(py, |plan| plan.apply_lists(&lists))?;
        ragged_of_items(&moved, item.descr.bind(py), (&item.shape, item.bytes))
    }

    fn __repr__(&self) -> String {
        format!(
            "<Migration; this rank has {} entries before, and {} after>",
            self.leaving, self.arriving
        )
    }
}
