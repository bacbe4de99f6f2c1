//! What a box halo takes: one array, or several of any element types.

use bytemuck::Pod;
use ndarray::{ArrayBase, ArrayRef, ArrayViewMut, DataMut, Dimension, Slice};

use super::Walls;
use super::layout::BoxLayout;
use crate::Result;
use crate::ops::{Op, Second};

/// One array, borrowed exclusively.
pub struct RawField<'a, T> {
    /// The cell at index zero.
    pub(crate) first: *mut T,
    pub(crate) shape: &'a [usize],
    pub(crate) strides: &'a [isize],
    pub(crate) walls: Option<&'a Walls<'a, T>>,
    /// A container's own layout, when it is passed to another plan.
    pub(crate) layout: Option<&'a BoxLayout>,
}

impl<'a, T> RawField<'a, T> {
    /// An array with its cell at index zero at `first`, and `strides` in cells.
    ///
    /// # Safety
    ///
    /// There is a stride for each axis. The cells are aligned and lie in one allocation, and are
    /// valid and nobody else's for `'a`.
    #[inline]
    pub unsafe fn new(
        first: *mut T,
        shape: &'a [usize],
        strides: &'a [isize],
        walls: Option<&'a Walls<'a, T>>,
    ) -> Self {
        Self { first, shape, strides, walls, layout: None }
    }

    /// The cells of an array or a container.
    #[inline]
    pub fn of(field: &'a mut impl Field<Element = T>) -> Self {
        field.raw()
    }
}

/// Something done to each array of a call, in order.
pub trait Pass<O> {
    /// Handles the next array.
    fn field<T: Pod>(&mut self, field: RawField<'_, T>) -> Result<()>
    where
        O: Op<T>;
}

/// The layouts of a call's arrays, in order.
pub struct Layouts<'a>(pub(super) &'a mut dyn Iterator<Item = &'a BoxLayout>);

/// One array that a [`BoxHalo`](crate::BoxHalo) can work on: a mutable `ndarray` array or view of
/// any strides, a [`DistributedArray`](crate::DistributedArray), or either of them paired with
/// [`Walls`].
///
/// It cannot be implemented outside ndhalo.
pub trait Field {
    /// The type of a cell.
    type Element: Pod;

    /// The dimension of the array.
    type Dim: Dimension;

    #[doc(hidden)]
    fn raw(&mut self) -> RawField<'_, Self::Element>;

    #[doc(hidden)]
    fn local_view(&mut self) -> ArrayViewMut<'_, Self::Element, Self::Dim>;
}

/// The arrays of one call: a [`Field`], or a tuple, array or vector of them, nested at will. `O` is
/// the op of a reduce, which must suit every element type.
///
/// It cannot be implemented outside ndhalo.
pub trait Fields<O = Second> {
    /// Mutable views of the owned cells, arranged as the arrays are.
    type Owned<'a>
    where
        Self: 'a;

    #[doc(hidden)]
    fn each(&mut self, pass: &mut impl Pass<O>) -> Result<()>;

    #[doc(hidden)]
    fn owned(&mut self, layouts: &mut Layouts<'_>) -> Self::Owned<'_>;
}

impl<F: Field, O: Op<F::Element>> Fields<O> for F {
    type Owned<'a>
        = ArrayViewMut<'a, F::Element, F::Dim>
    where
        Self: 'a;

    #[inline(always)]
    fn each(&mut self, pass: &mut impl Pass<O>) -> Result<()> {
        pass.field(self.raw())
    }

    fn owned(&mut self, layouts: &mut Layouts<'_>) -> Self::Owned<'_> {
        let layout = layouts.0.next().expect("the call has checked the number of arrays");
        let mut view = self.local_view();
        view.slice_each_axis_inplace(|axis| Slice::from(layout.owned_in_local(axis.axis.0)));
        view
    }
}

macro_rules! ndarray_field {
    ($([$($generics:tt)*] $array:ty;)*) => {$(
        impl<T: Pod, D: Dimension, $($generics)*> Field for $array {
            type Element = T;
            type Dim = D;

            #[inline(always)]
            fn raw(&mut self) -> RawField<'_, T> {
                // The pointer comes first: taking it gives a shared array its own copy.
                let first = self.as_mut_ptr();
                RawField { first, shape: self.shape(), strides: self.strides(), walls: None, layout: None }
            }

            fn local_view(&mut self) -> ArrayViewMut<'_, T, D> {
                self.view_mut()
            }
        }
    )*};
}

ndarray_field! {
    [S: DataMut<Elem = T>] &mut ArrayBase<S, D>;
    [] &mut ArrayRef<T, D>;
    [] ArrayViewMut<'_, T, D>;
}

/// An array with the values of its boundaries, from [`Walls::on`].
pub struct Walled<'a, F, T> {
    pub(super) array: F,
    pub(super) walls: &'a Walls<'a, T>,
}

impl<F: Field> Field for Walled<'_, F, F::Element> {
    type Element = F::Element;
    type Dim = F::Dim;

    #[inline(always)]
    fn raw(&mut self) -> RawField<'_, F::Element> {
        RawField { walls: Some(self.walls), ..self.array.raw() }
    }

    fn local_view(&mut self) -> ArrayViewMut<'_, F::Element, F::Dim> {
        self.array.local_view()
    }
}

macro_rules! list_fields {
    ($([$($generics:tt)*] $list:ty => $owned:ty, |$this:ident, $view:ident| $collect:expr;)*) => {$(
        impl<O, F: Fields<O>, $($generics)*> Fields<O> for $list {
            type Owned<'a> = $owned where Self: 'a;

            #[inline]
            fn each(&mut self, pass: &mut impl Pass<O>) -> Result<()> {
                self.iter_mut().try_for_each(|fields| fields.each(pass))
            }

            fn owned<'a>(&'a mut self, layouts: &mut Layouts<'_>) -> Self::Owned<'a> {
                let ($this, $view) = (self, |fields: &'a mut F| fields.owned(layouts));
                $collect
            }
        }
    )*};
}

list_fields! {
    [const N: usize] [F; N] => [F::Owned<'a>; N], |list, view| list.each_mut().map(view);
    [] Vec<F> => Vec<F::Owned<'a>>, |list, view| list.iter_mut().map(view).collect();
    [] &mut [F] => Vec<F::Owned<'a>>, |list, view| list.iter_mut().map(view).collect();
}

/// Arrays whose element types are known only at run time. Wrap them in [`Dynamic`] for a call.
///
/// # Safety
///
/// While it is borrowed, every call of [`each`](Self::each) passes the same arrays in the same order.
pub unsafe trait DynamicFields<O = Second> {
    /// Gives `pass` each array, and stops at its first error.
    fn each(&mut self, pass: &mut impl Pass<O>) -> Result<()>;
}

/// Makes [`Fields`] of [`DynamicFields`]. A call in flight gives no views of them.
pub struct Dynamic<'a, F>(pub &'a mut F);

impl<O, F: DynamicFields<O>> Fields<O> for Dynamic<'_, F> {
    type Owned<'a>
        = ()
    where
        Self: 'a;

    #[inline]
    fn each(&mut self, pass: &mut impl Pass<O>) -> Result<()> {
        self.0.each(pass)
    }

    fn owned(&mut self, layouts: &mut Layouts<'_>) {
        // The arrays that follow in a tuple must get their own layouts.
        self.0.each(layouts).expect("skipping layouts cannot fail");
    }
}

impl<O> Pass<O> for Layouts<'_> {
    fn field<T: Pod>(&mut self, _: RawField<'_, T>) -> Result<()> {
        self.0.next();
        Ok(())
    }
}

macro_rules! tuple_fields {
    ($($F:ident $place:tt),+) => {
        impl<O, $($F: Fields<O>),+> Fields<O> for ($($F,)+) {
            type Owned<'a> = ($($F::Owned<'a>,)+) where Self: 'a;

            #[inline]
            fn each(&mut self, pass: &mut impl Pass<O>) -> Result<()> {
                $(self.$place.each(pass)?;)+
                Ok(())
            }

            fn owned(&mut self, layouts: &mut Layouts<'_>) -> Self::Owned<'_> {
                ($(self.$place.owned(layouts),)+)
            }
        }
    };
}

tuple_fields!(A 0, B 1);
tuple_fields!(A 0, B 1, C 2);
tuple_fields!(A 0, B 1, C 2, D 3);
tuple_fields!(A 0, B 1, C 2, D 3, E 4);
tuple_fields!(A 0, B 1, C 2, D 3, E 4, F 5);
tuple_fields!(A 0, B 1, C 2, D 3, E 4, F 5, G 6);
tuple_fields!(A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7);
