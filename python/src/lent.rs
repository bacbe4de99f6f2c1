//! NumPy arrays that the program lends to a call, which works on them without the GIL.

use ndhalo::Walls;
use ndhalo::foreign::RawField;
use numpy::npyffi::{_PyArray_GET_ITEM_DATA, NPY_ARRAY_WRITEABLE, PyArrayObject_fields};
use numpy::{PyArrayDescr, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::types::PyWeakrefReference;
use smallvec::SmallVec;

use crate::arguments::{convert, shown, tuple_text};
use crate::element::{Dtype, Element};
use crate::error::{bad, require};

type Array<'py> = Bound<'py, PyUntypedArray>;

fn fields_of<'a>(array: &'a Array<'_>) -> &'a PyArrayObject_fields {
    // SAFETY: it is a live array, and the callers run no Python code while they read it.
    unsafe { &*_PyArray_GET_ITEM_DATA(array.as_array_ptr()) }
}

pub(crate) fn data_of(array: &Array<'_>) -> *mut u8 {
    fields_of(array).data.cast()
}

/// The array that this one is a view of.
#[inline]
fn base_of<'py>(array: &Array<'py>) -> Option<Array<'py>> {
    // SAFETY: an array's base is null or a live object.
    unsafe { Bound::from_borrowed_ptr_or_opt(array.py(), fields_of(array).base) }?.cast_into().ok()
}

/// Keeps an array's memory where it is. A reference alone would not, since `resize` can be told to
/// ignore those; but it never moves an array that has a weak reference.
pub(crate) struct Pin<'py> {
    owner: Array<'py>,
    weak: Bound<'py, PyWeakrefReference>,
}

impl<'py> Pin<'py> {
    #[inline]
    pub(crate) fn new(array: &Array<'py>) -> PyResult<Self> {
        let mut owner = array.clone();
        while let Some(base) = base_of(&owner) {
            owner = base;
        }
        Ok(Self { weak: PyWeakrefReference::new(&owner)?, owner })
    }

    /// What to keep, for a pin that outlasts the call. It also looks behind a `memoryview` and
    /// `as_strided`, since the program goes on meanwhile.
    pub(crate) fn lasting(array: &Array<'py>) -> PyResult<[Py<PyAny>; 2]> {
        let mut pin = Self::new(array)?;
        if !fields_of(&pin.owner).base.is_null() {
            pin = Self::new(convert(array.py(), "owner_of", (&pin.owner,))?.cast()?)?;
        }
        Ok(pin.unbind())
    }

    pub(crate) fn unbind(self) -> [Py<PyAny>; 2] {
        [self.owner.into_any().unbind(), self.weak.into_any().unbind()]
    }

    /// Whether the records of `view` leave out fields of the owner's, as those of `a[["x"]]` do.
    #[cold]
    fn hides_fields(&self, view: &Array<'py>) -> PyResult<bool> {
        Ok(!self.owner.dtype().is(view.dtype())
            && convert(view.py(), "has_gaps", (view.dtype(),))?.is_truthy()?)
    }
}

/// Where an array's values are. It is a copy, since another thread may reshape the array.
pub(crate) struct Values {
    first: *mut u8,
    pub dtype: Dtype,
    /// A record's bytes lie along one more axis.
    shape: SmallVec<[usize; 4]>,
    /// In values of the Rust type.
    strides: SmallVec<[isize; 4]>,
}

// SAFETY: it is only an address; whoever follows it answers for that.
unsafe impl Send for Values {}
// SAFETY: as above.
unsafe impl Sync for Values {}

impl Values {
    /// `None` unless every value is aligned, and a whole number of values from the first.
    #[inline]
    fn of(array: &Array<'_>, dtype: Dtype) -> Option<Self> {
        let unit = (dtype.itemsize / dtype.width()).trailing_zeros();
        let mut own = Self {
            first: data_of(array),
            dtype,
            shape: SmallVec::from_slice(array.shape()),
            strides: SmallVec::from_slice(array.strides()),
        };
        for (stride, &len) in own.strides.iter_mut().zip(&own.shape) {
            if len > 1 && stride.trailing_zeros() < unit {
                return None;
            }
            *stride >>= unit;
        }
        match dtype.record_len() {
            Some(bytes) => {
                own.shape.push(bytes);
                own.strides.push(1);
            }
            None if !array.is_aligned() => return None,
            None => {}
        }
        Some(own)
    }

    /// The shape as NumPy has it.
    #[inline]
    pub(crate) fn shape(&self) -> &[usize] {
        &self.shape[..self.shape.len() - usize::from(self.dtype.record_len().is_some())]
    }

    /// How many values of the Rust type one row along the first axis has.
    #[inline]
    pub(crate) fn per_entry(&self) -> usize {
        self.shape[1..].iter().product()
    }

    /// From the first value to the one at the lowest address.
    fn lowest(&self) -> isize {
        let reaches = self.strides.iter().zip(&self.shape);
        reaches.map(|(stride, &len)| stride.min(&0) * (len as isize - 1)).sum()
    }

    /// Whether both begin with the same value, in their own order or in memory.
    pub(crate) fn coincides_with(&self, other: &Self) -> bool {
        let start = |own: &Self| {
            own.first
                .wrapping_offset(own.lowest() * (own.dtype.itemsize / own.dtype.width()) as isize)
        };
        !self.shape.contains(&0)
            && !other.shape.contains(&0)
            && (self.first == other.first || start(self) == start(other))
    }

    /// Whether two indices may name one value, as only `as_strided` can arrange.
    fn overlaps_itself(&self) -> bool {
        overlaps_itself(&self.shape, &self.strides)
    }

    /// # Safety
    ///
    /// The array is still lent, for writing.
    #[inline]
    pub(crate) unsafe fn field<'a, T: Element>(
        &'a self,
        walls: Option<&'a Walls<'a, T>>,
    ) -> RawField<'a, T> {
        assert!(T::TYPE == self.dtype.element);
        // SAFETY: by this function's contract; `of` has checked the alignment.
        unsafe { RawField::new(self.first.cast(), &self.shape, &self.strides, walls) }
    }

    /// The first `entries` rows.
    ///
    /// # Safety
    ///
    /// The array is still lent, as [`Layout::Contiguous`], and has so many rows. The slice is
    /// written only if it was lent for that.
    #[inline]
    pub(crate) unsafe fn rows<'a, T: Element>(&self, entries: usize) -> &'a mut [T] {
        assert!(T::TYPE == self.dtype.element);
        match entries * self.per_entry() {
            0 => &mut [],
            // SAFETY: by this function's contract.
            len => unsafe { std::slice::from_raw_parts_mut(self.first.cast(), len) },
        }
    }

    /// # Safety
    ///
    /// The array is still lent. The view is written only if it was lent for that.
    pub(crate) unsafe fn view<'a, T: Element>(&self) -> ndhalo::ndarray::ArrayViewMutD<'a, T> {
        use ndhalo::ndarray::{ArrayViewMutD, Axis, IxDyn, ShapeBuilder};

        assert!(T::TYPE == self.dtype.element);
        if self.shape.contains(&0) {
            return ArrayViewMutD::from_shape(&self.shape[..], &mut []).expect("it has no values");
        }
        // `ndarray` starts from the lowest address, with strides that are not negative.
        let lowest = self.lowest();
        let strides: Vec<_> = self.strides.iter().map(|stride| stride.unsigned_abs()).collect();
        let shape = IxDyn(&self.shape).strides(IxDyn(&strides));
        // SAFETY: by this function's contract; no two indices name one value.
        let mut view =
            unsafe { ArrayViewMutD::from_shape_ptr(shape, self.first.cast::<T>().offset(lowest)) };
        let backwards = (0..strides.len()).filter(|&axis| self.strides[axis] < 0);
        backwards.for_each(|axis| view.invert_axis(Axis(axis)));
        view
    }
}

/// How a call needs an array to lie in memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Layout {
    Strided,
    Contiguous,
}

/// An array that has been checked and pinned. If it does not lie in memory as the call needs, a
/// copy stands in for it until [`write_back`](Self::write_back).
pub(crate) struct Lent<'py> {
    pub values: Values,
    array: Array<'py>,
    stand_in: Option<Array<'py>>,
    _pin: Pin<'py>,
}

/// The argument called `name`, which must be an array itself: a call would update a copy in vain.
#[inline]
pub(crate) fn as_array<'a, 'py>(
    value: &'a Bound<'py, PyAny>,
    name: &str,
) -> PyResult<&'a Array<'py>> {
    value.cast().map_err(|_| {
        let kind = value.get_type().name().map_or_else(|_| "?".into(), |kind| kind.to_string());
        if crate::cuda::is_on_gpu(value) {
            return bad!("{name} is in GPU memory, but the call is for the host; copy it here, or use a plan from `to_device`");
        }
        bad!(
            "{name} is {}, of type {kind}; pass a NumPy array, which is updated in place",
            shown(value)
        )
    })
}

impl<'py> Lent<'py> {
    /// The argument called `name`, to be read and written.
    #[inline]
    pub(crate) fn writable(
        value: &Bound<'py, PyAny>,
        name: &str,
        layout: Layout,
    ) -> PyResult<Self> {
        let array = as_array(value, name)?;
        let pin = Pin::new(array)?;
        let mut dtype = Self::check_writable(array, name)?;
        let mut hides_fields = false;
        if dtype.record_len().is_some() {
            // That runs Python code, during which another thread may change the array.
            hides_fields = pin.hides_fields(array)?;
            dtype = Dtype::of(&array.dtype(), name)?;
        }
        let values = Self::in_place(array, dtype, layout);
        require!(
            array.is_contiguous() || !values.as_ref().is_some_and(Values::overlaps_itself),
            "{name} has strides that make its cells overlap; pass an array whose cells are distinct"
        );
        Self::or_copy(values.filter(|_| !hides_fields), array, dtype, pin)
    }

    /// The argument called `name`, or what `numpy.asarray` makes of it, to be read only.
    pub(crate) fn readable(
        value: &Bound<'py, PyAny>,
        name: &str,
        layout: Layout,
    ) -> PyResult<Self> {
        let array = convert(value.py(), "as_array", (value, name))?;
        let array = array.cast()?;
        let pin = Pin::new(array)?;
        let dtype = Dtype::of(&array.dtype(), name)?;
        let values = Self::in_place(array, dtype, layout).filter(|own| !own.overlaps_itself());
        Self::or_copy(values, array, dtype, pin)
    }

    /// The argument called `name` as values of a dtype and shape, to be read only.
    pub(crate) fn converted(
        value: &Bound<'py, PyAny>,
        descr: &Bound<'py, PyArrayDescr>,
        shape: &[usize],
        name: &str,
        layout: Layout,
    ) -> PyResult<Self> {
        let array = convert(value.py(), "as_values", (value, descr, name, shape))?;
        Self::readable(&array, name, layout)
    }

    #[inline]
    fn check_writable(array: &Array<'py>, name: &str) -> PyResult<Dtype> {
        require!(
            fields_of(array).flags & NPY_ARRAY_WRITEABLE != 0,
            "{name} is read-only; pass a writable array, which is updated in place"
        );
        Dtype::of(&array.dtype(), name)
    }

    #[inline]
    fn in_place(array: &Array<'py>, dtype: Dtype, layout: Layout) -> Option<Values> {
        Values::of(array, dtype).filter(|_| layout == Layout::Strided || array.is_c_contiguous())
    }

    #[inline]
    fn or_copy(
        values: Option<Values>,
        array: &Array<'py>,
        dtype: Dtype,
        _pin: Pin<'py>,
    ) -> PyResult<Self> {
        if let Some(values) = values {
            return Ok(Self { values, array: array.clone(), stand_in: None, _pin });
        }
        let copy = array.py().import("numpy")?.call_method1("copy", (array, "C"))?.cast_into()?;
        let values = Values::of(&copy, dtype).filter(|_| copy.dtype().is(array.dtype()));
        let values = values.ok_or_else(|| bad!("an array changed its dtype during a call"))?;
        Ok(Self { values, array: array.clone(), stand_in: Some(copy), _pin })
    }

    /// Brings the program's array up to date, after a call that has written.
    #[inline]
    pub(crate) fn write_back(&self) -> PyResult<()> {
        match &self.stand_in {
            None => Ok(()),
            Some(copy) => convert(copy.py(), "write_back", (&self.array, copy)).map(drop),
        }
    }

    pub(crate) fn stand_in(&self) -> Option<&Array<'py>> {
        self.stand_in.as_ref()
    }

    pub(crate) fn array(&self) -> &Array<'py> {
        &self.array
    }

    /// Checks the shape of the argument called `name`; `expected` says what it should be.
    #[inline]
    pub(crate) fn check_shape(&self, shape: &[usize], name: &str, expected: &str) -> PyResult<()> {
        require!(
            self.values.shape().iter().eq(shape),
            "{name} has the shape {}; pass an array of {expected}, {}",
            tuple_text(self.values.shape()),
            tuple_text(shape)
        );
        Ok(())
    }
}

/// Whether two of an array's cells may lie in the same place. `strides` count cells.
pub(crate) fn overlaps_itself(shape: &[usize], strides: &[isize]) -> bool {
    let axes = strides.iter().map(|stride| stride.unsigned_abs()).zip(shape);
    let mut axes: SmallVec<[_; 4]> = axes.filter(|axis| *axis.1 > 1).collect();
    axes.sort_unstable();
    let reach = axes.into_iter().try_fold(1usize, |reach, (stride, len)| {
        stride.checked_mul(len - 1)?.checked_add(reach).filter(|_| stride >= reach)
    });
    reach.is_none() && !shape.contains(&0)
}
