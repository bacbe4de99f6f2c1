//! The dtype and shape of a field's entries, and what periodic seams do to them.

use std::hash::BuildHasher;
use std::sync::{Arc, Weak};

use ndhalo::Transform;
use ndhalo::bytemuck::{self, Pod};
use numpy::PyArrayDescr;
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::{PyTraverseError, PyVisit};

use super::Isometry;
use crate::arguments::{Given, convert, counts, list, shown, tuple_text};
use crate::element::{Dtype, Type};
use crate::error::{bad, require};
use crate::gil::{call_back, released};
use crate::views::{bytes_of_array, copied};

/// What one entry of a field, or one item of a list, is to NumPy.
pub(crate) struct Entry {
    pub dtype: Dtype,
    pub descr: Py<PyArrayDescr>,
    pub shape: Vec<usize>,
    /// Never zero.
    pub bytes: usize,
}

impl Entry {
    /// `name` is that of the argument `shape`.
    pub(super) fn parse(
        py: Python<'_>,
        dtype: Given<'_, '_>,
        shape: Given<'_, '_>,
        name: &str,
    ) -> PyResult<Arc<Self>> {
        let (dtype, descr) = Dtype::parse(py, dtype)?;
        let shape = shape.map_or(Ok(Vec::new()), |shape| counts(shape, name))?;
        let bytes = shape.iter().try_fold(dtype.itemsize, |bytes, &len| bytes.checked_mul(len));
        let bytes = bytes
            .filter(|&bytes| bytes > 0 && shape.len() <= ndhalo::MAX_AXES)
            .ok_or_else(|| {
                bad!("{name} is {}; use a few axes, of at least one value each", tuple_text(&shape))
            })?;
        Ok(Arc::new(Self { dtype, descr: descr.unbind(), shape, bytes }))
    }

    /// Checks that all ranks mean the same, where the library sees only bytes. Collective.
    pub(super) fn agree(&self, py: Python<'_>, comm: &ndhalo::Communicator) -> PyResult<()> {
        let own = self.text(py, "shape");
        let digest = rustc_hash::FxBuildHasher.hash_one(&own);
        let mut extremes = [digest, !digest];
        released(py, || comm.all_reduce_in_place(&mut extremes, ndhalo::ops::Max))?;
        require!(
            extremes[0] == !extremes[1],
            "ranks differ in their items, which here have {own}; pass the same"
        );
        Ok(())
    }

    /// How many values of the dtype's Rust type it has.
    pub(super) fn values(&self) -> usize {
        self.shape.iter().product::<usize>() * self.dtype.width()
    }

    /// The shape of an array of so many entries.
    pub(super) fn rows(&self, rows: usize) -> Vec<usize> {
        [&[rows], &self.shape[..]].concat()
    }

    /// Any number of entries from the argument called `name`, as their bytes.
    pub(super) fn rows_from(&self, given: &Bound<'_, PyAny>, name: &str) -> PyResult<Vec<u8>> {
        let rows = convert(given.py(), "as_items", (given, &self.descr, &self.shape, name))?;
        let bytes = bytes_of_array(&rows)?;
        require!(bytes.len().is_multiple_of(self.bytes), "{name} holds no whole number of items");
        Ok(bytes)
    }

    pub(super) fn text(&self, py: Python<'_>, name: &str) -> String {
        format!("dtype={}, {name}={}", self.descr.bind(py), tuple_text(&self.shape))
    }

    /// One for each item of a list: an `Isometry`, or a pair of functions.
    pub(super) fn transforms(
        self: &Arc<Self>,
        given: &Bound<'_, PyAny>,
    ) -> PyResult<(Vec<EntryTransform>, Py<SeamFunctions>)> {
        let mut functions = Vec::new();
        let parse = |one: &Bound<'_, PyAny>| {
            let way = match (one.cast::<Isometry>(), one.extract::<[Bound<'_, PyAny>; 2]>()) {
                (Ok(isometry), _) => {
                    require!(
                        matches!(self.dtype.element, Type::F32 | Type::F64) && self.values() <= 3,
                        "an `Isometry` takes up to three float32 or float64 values, but these have {}; pass a pair of functions",
                        self.text(one.py(), "shape")
                    );
                    Way::Isometry(isometry.get().0)
                }
                (_, Ok(pair)) if pair.iter().all(Bound::is_callable) => Way::Functions(
                    Arc::downgrade(functions.push_mut(Arc::new(pair.map(Bound::unbind)))),
                ),
                _ => {
                    let accepted = "an `Isometry`, or a pair of functions: forwards and back";
                    return Err(bad!(
                        "`transforms` has {}; pass for each seam {accepted}",
                        shown(one)
                    ));
                }
            };
            Ok(EntryTransform { entry: self.clone(), way })
        };
        let each = list(given, "`transforms`", "a list with one for each seam")?;
        let transforms = each.iter().map(parse).collect::<PyResult<_>>()?;
        Ok((transforms, Py::new(given.py(), SeamFunctions(functions))?))
    }
}

/// Owns the functions of a field's transforms where Python's collector can see them: they are often
/// methods of the object that holds the field.
#[pyclass(frozen, module = "ndhalo._native", name = "_SeamFunctions")]
pub(super) struct SeamFunctions(Vec<Arc<[Py<PyAny>; 2]>>);

#[pymethods]
impl SeamFunctions {
    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.0.iter().flat_map(|pair| pair.iter()).try_for_each(|function| visit.call(function))
    }
}

/// A field's hold on the functions that its transforms call.
#[derive(Default)]
pub(super) struct KeptFunctions(Mutex<Option<Py<SeamFunctions>>>);

impl KeptFunctions {
    pub(super) fn replace(&self, functions: Py<SeamFunctions>) {
        // Dropping the old ones may run any code, so the lock is released first.
        let old = self.0.lock().replace(functions);
        drop(old);
    }

    pub(super) fn shared(&self, py: Python<'_>) -> Self {
        Self(Mutex::new(self.0.lock().as_ref().map(|functions| functions.clone_ref(py))))
    }

    pub(super) fn traverse(&self, visit: &PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.0.try_lock().map_or(Ok(()), |functions| visit.call(&*functions))
    }
}

/// A transform that sees entries as their [`Entry`] describes them, whatever type holds the bytes.
pub(super) struct EntryTransform {
    entry: Arc<Entry>,
    way: Way,
}

enum Way {
    Isometry(ndhalo::Isometry),
    Functions(Weak<[Py<PyAny>; 2]>),
}

fn move_point<F: Pod + num_traits::Float>(
    isometry: &ndhalo::Isometry,
    bytes: &mut [u8],
    backwards: bool,
) {
    let mut point = [F::zero(); 3];
    let point = &mut point[..bytes.len() / size_of::<F>()];
    bytemuck::cast_slice_mut(point).copy_from_slice(bytes);
    if backwards {
        isometry.invert(point)
    } else {
        isometry.apply(point)
    }
    bytes.copy_from_slice(bytemuck::cast_slice(point));
}

impl EntryTransform {
    fn carry(&self, bytes: &mut [u8], backwards: bool) {
        let Entry { dtype, descr, shape, .. } = &*self.entry;
        match &self.way {
            Way::Isometry(isometry) if dtype.element == Type::F32 => {
                move_point::<f32>(isometry, bytes, backwards)
            }
            Way::Isometry(isometry) => move_point::<f64>(isometry, bytes, backwards),
            Way::Functions(functions) => {
                let moved = call_back(|py| {
                    let functions = functions.upgrade();
                    let functions =
                        functions.ok_or_else(|| bad!("the transforms changed during a call"))?;
                    let entry = copied(descr.bind(py), shape, bytes)?;
                    let moved = functions[usize::from(backwards)].call1(py, (entry,))?;
                    bytes_of_array(&convert(
                        py,
                        "as_values",
                        (moved, descr, "a transform's result", shape),
                    )?)
                });
                bytes.copy_from_slice(&moved);
            }
        }
    }
}

impl<T: Pod> Transform<T> for EntryTransform {
    fn apply(&self, entry: &mut [T]) {
        self.carry(bytemuck::cast_slice_mut(entry), false);
    }

    fn invert(&self, entry: &mut [T]) {
        self.carry(bytemuck::cast_slice_mut(entry), true);
    }
}
