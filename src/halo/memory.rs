//! The buffers that a call works on.

use bytemuck::Pod;

use super::kernels::{Buffers, Combining, Copying, Kernel};
use crate::ops::{Op, OpKind};
use crate::{Buffer, signature};

/// One buffer's part in one call.
#[derive(Clone, Copy)]
pub(crate) struct Field<'a> {
    pub(super) source: *const u8,
    pub(super) target: *mut u8,
    pub(super) entry_bytes: usize,
    /// Which of the plan's layouts it has.
    pub(super) part: usize,
    /// Identifies the element type and the values an entry.
    pub(super) signature: u64,
    pub(super) element: &'static str,
    /// `None` to copy.
    pub(super) op: Option<(OpKind, &'a dyn Kernel)>,
}

// SAFETY: a field is only addresses; whoever follows them answers for that.
unsafe impl Sync for Field<'_> {}

impl Field<'_> {
    /// Makes this a field of a reduce. `T` is its element type.
    #[inline(always)]
    pub(super) fn with_op<T: Pod, O: Op<T>>(self, op: &O) -> Field<'_> {
        Field { op: Some((op.kind(), Combining::<T, O>::of(op))), ..self }
    }

    /// The op of a reduce, or `None` in an exchange.
    pub(super) fn op(&self) -> Option<OpKind> {
        self.op.map(|(kind, _)| kind)
    }

    #[inline(always)]
    pub(super) fn filled_from(&self, from: *const u8, repeats: bool) -> Buffers {
        Buffers { to: self.target, from, entry_bytes: self.entry_bytes, packs: false, repeats }
    }

    #[inline(always)]
    pub(super) fn kernel(&self) -> &dyn Kernel {
        self.op.map_or(&Copying, |(_, kernel)| kernel)
    }
}

#[inline(always)]
pub(super) fn field_signature(element: u64, per_entry: usize) -> u64 {
    signature::mix(element, per_entry as u64)
}

/// A buffer that a plan can work on: a slice, a vector, an array, or [`Entries`].
///
/// # Safety
///
/// Both methods give the same valid values, for as long as `self` is borrowed.
pub unsafe trait Values {
    /// The type of one value.
    type Element: Pod;

    /// The values, to be read.
    fn as_raw(&self) -> *const [Self::Element];

    /// The values, to be read and written.
    fn as_raw_mut(&mut self) -> *mut [Self::Element];

    /// How many consecutive values make one entry.
    fn per_entry(&self) -> usize {
        1
    }
}

macro_rules! host_values {
    ($([$($generics:tt)*] $container:ty;)*) => {$(
        // SAFETY: both methods borrow the same slice.
        unsafe impl<T: Pod, $($generics)*> Values for $container {
            type Element = T;

            #[inline]
            fn as_raw(&self) -> *const [T] {
                &self[..]
            }

            #[inline]
            fn as_raw_mut(&mut self) -> *mut [T] {
                &mut self[..]
            }
        }
    )*};
}

host_values! {
    [] [T];
    [] &mut [T];
    [const N: usize] [T; N];
    [] Vec<T>;
    [] Box<[T]>;
    [] Buffer<T>;
}

/// A buffer with several consecutive values for each of a plan's entries.
///
/// ```
/// use ndhalo::{Entries, UnstructuredHalo, ops};
///
/// ndhalo::run(1, |comm| {
///     let mut halo = UnstructuredHalo::new(comm, 2, [(0, [0])], [(0, [1])])?;
///     let mut forces = [1.0, 2.0, 3.0, 10.0, 20.0, 30.0];
///     halo.reduce(&mut Entries::new(&mut forces, 3), ops::Plus)?;
///     assert_eq!(forces[..3], [11.0, 22.0, 33.0]);
///     Ok(())
/// })?;
/// # Ok::<(), ndhalo::Error>(())
/// ```
pub struct Entries<'a, V: ?Sized> {
    values: &'a mut V,
    per_entry: usize,
}

impl<'a, V: ?Sized> Entries<'a, V> {
    /// Takes `values` as entries of `per_entry` values each.
    pub fn new(values: &'a mut V, per_entry: usize) -> Self {
        Self { values, per_entry }
    }
}

// SAFETY: the values are the wrapped buffer's.
unsafe impl<V: Values + ?Sized> Values for Entries<'_, V> {
    type Element = V::Element;

    fn as_raw(&self) -> *const [V::Element] {
        self.values.as_raw()
    }

    fn as_raw_mut(&mut self) -> *mut [V::Element] {
        self.values.as_raw_mut()
    }

    fn per_entry(&self) -> usize {
        self.per_entry.saturating_mul(self.values.per_entry())
    }
}
