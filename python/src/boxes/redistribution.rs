//! Moving an array from one decomposition to another.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::Range;

use itertools::Itertools;
use numpy::{PyArrayDescrMethods, PyUntypedArrayMethods};
use pyo3::prelude::*;

use super::bounds::with_bytes;
use super::decomposition_of;
use crate::arguments::tuple_text;
use crate::element::with_element;
use crate::error::{agreed, require};
use crate::gil::{Exclusive, released};
use crate::lent::{Layout, Lent};

/// A plan that copies an array from one decomposition into another of the same shape: a transpose
/// between slabs, a load balance, a gather. Building it is collective.
#[pyclass(frozen, module = "ndhalo")]
pub(crate) struct Redistribution {
    ends: [ndhalo::Decomposition; 2],
    /// By the length of a record.
    plans: Exclusive<HashMap<Option<usize>, ndhalo::Redistribution>>,
}

#[pymethods]
impl Redistribution {
    #[new]
    fn new(source: &Bound<'_, PyAny>, target: &Bound<'_, PyAny>) -> PyResult<Self> {
        let (py, from) = (source.py(), decomposition_of(source, "`source`")?);
        let to = agreed(py, from.comm(), || decomposition_of(target, "`target`"))?;
        let plan = released(py, || ndhalo::Redistribution::new(from, to))?;
        Ok(Self { ends: [from.clone(), to.clone()], plans: Exclusive::new([(None, plan)].into()) })
    }

    /// Copies `source`, this rank's owned cells in the first decomposition, into the ranks'
    /// `target`s, their owned cells in the second. Collective among the ranks that share cells.
    fn apply(&self, source: &Bound<'_, PyAny>, target: &Bound<'_, PyAny>) -> PyResult<()> {
        let py = source.py();
        let source = Lent::readable(source, "`source`", Layout::Strided)?;
        let target = Lent::writable(target, "`target`", Layout::Strided)?;
        for ((lent, name), end) in
            [(&source, "`source`"), (&target, "`target`")].iter().zip(&self.ends)
        {
            let shape = end.owned_ranges().iter().map(Range::len).collect_vec();
            lent.check_shape(&shape, name, "the shape of this rank's box")?;
        }
        let [given, wanted] = [&source, &target].map(|lent| lent.array().dtype());
        require!(
            given.is_equiv_to(&wanted) && source.values.dtype == target.values.dtype,
            "`source` has the dtype {given}, and `target` {wanted}; give both the same"
        );
        let arrays = (source.array(), target.array());
        require!(
            !py.import("numpy")?.call_method1("shares_memory", arrays)?.is_truthy()?,
            "`source` and `target` share memory; pass two arrays"
        );
        let (from, to, record) = (&source.values, &target.values, source.values.dtype.record_len());
        self.plans.call(py, |plans| {
            let plan = match plans.entry(record) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => {
                    let [from, to] = &self.ends;
                    let ends = (with_bytes(from, record)?, with_bytes(to, record)?);
                    new.insert(ndhalo::Redistribution::new(&ends.0, &ends.1)?)
                }
            };
            // SAFETY: both are lent throughout, the target for writing, and they are distinct.
            with_element!(from.dtype.element, T => unsafe { plan.apply(from.view::<T>().view(), to.view()) })
        })?;
        target.write_back()
    }

    fn __repr__(&self) -> String {
        let [from, to] = self.ends.each_ref().map(|end| {
            end.process_grid()
                .map_or("given boxes".into(), |grid| format!("grid {}", tuple_text(&grid)))
        });
        format!("<Redistribution shape={}, from {from} to {to}>", tuple_text(self.ends[0].shape()))
    }
}
