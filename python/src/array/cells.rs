//! One of the library's containers, of an element type that is known at run time.

use std::any::Any;

use ndhalo::ndarray::IxDyn;

use crate::boxes::Recipe;
use crate::element::{Dtype, Element, with_element};
use crate::views::Memory;

pub(crate) type Typed<T> = ndhalo::DistributedArray<T, IxDyn>;

pub(crate) struct Cells {
    pub dtype: Dtype,
    array: Box<dyn Any + Send>,
}

impl Cells {
    /// Collective.
    pub(super) fn zeros(recipe: &Recipe, dtype: Dtype) -> ndhalo::Result<Self> {
        let (boxes, bounds) = recipe.parts(dtype.record_len())?;
        let array: Box<dyn Any + Send> =
            with_element!(dtype.element, T => Box::new(Typed::<T>::over(&boxes, bounds)?));
        Ok(Self { dtype, array })
    }

    /// `T` is the type for the dtype.
    #[inline]
    pub(crate) fn typed<T: Element>(&self) -> &Typed<T> {
        self.array.downcast_ref().expect("the type is the dtype's")
    }

    /// `T` is the type for the dtype.
    #[inline]
    pub(crate) fn typed_mut<T: Element>(&mut self) -> &mut Typed<T> {
        self.array.downcast_mut().expect("the type is the dtype's")
    }

    /// The local cells, for NumPy's views.
    pub(super) fn memory(&mut self) -> Memory {
        with_element!(self.dtype.element, T => {
            let array = self.typed_mut::<T>();
            let (allocation, mut local) = (array.allocation(), array.local_mut());
            let cells = std::ptr::slice_from_raw_parts_mut(local.as_mut_ptr(), local.len());
            // SAFETY: the allocation keeps the cells, which are contiguous.
            unsafe { Memory::writable(cells, allocation) }
        })
    }
}
