//! Where a plan's fields live. Only those who add a kind of memory need this module.

use std::ops::Range;

use bytemuck::Pod;

pub use super::host::Host;
use super::jobs::Job;
use super::kernels::{Buffers, Combining, Copying, Kernel};
pub use super::selection::{Grid, Selection, Stretch};
use crate::ops::{Op, OpKind};
use crate::{Buffer, Result, signature};

/// A kind of memory that fields live in. It packs their entries into host buffers, and back.
///
/// # Safety
///
/// An implementation touches only the entries and the packed bytes that a call names, and has
/// finished with both when the call returns.
pub unsafe trait Memory: Send + Sync + Sized + 'static {
    /// Whether fields are ordinary host memory, which transports and peers may access in place.
    const IS_HOST: bool = false;

    /// What this memory keeps for each selection, such as a copy of its indices.
    type Prepared: Send + Sync;

    /// Called once for each selection of a plan. `repeats` tells whether a position comes twice.
    fn prepare(&self, selection: &Selection, repeats: bool) -> Result<Self::Prepared>;

    /// The bytes that it holds for a selection, for reports.
    fn prepared_bytes(&self, _prepared: &Self::Prepared) -> usize {
        0
    }

    /// Copies the selected entries of the field's source to `packed`, in order.
    ///
    /// # Safety
    ///
    /// The field fits the selection's plan, and `packed` has room for the entries.
    unsafe fn pack(&self, field: &Field<'_>, entries: Selected<'_, Self>, packed: *mut u8);

    /// Combines the entries at `packed` into the selected ones of the field's target, with the
    /// result of doing so in order.
    ///
    /// # Safety
    ///
    /// The field fits the selection's plan, and `packed` holds the entries.
    unsafe fn unpack(&self, field: &Field<'_>, entries: Selected<'_, Self>, packed: *const u8);

    /// Whether [`carry`](Self::carry) can handle this pair of selections.
    fn can_carry(&self, _from: &Selection, _to: &Selection) -> bool {
        false
    }

    /// Packs and unpacks in one step, for a rank that is its own peer.
    ///
    /// # Safety
    ///
    /// The field fits both selections' plan, [`can_carry`](Self::can_carry) accepted them, and
    /// no source entry is also a target.
    unsafe fn carry(&self, _field: &Field<'_>, _from: &Selection, _to: Selected<'_, Self>) {
        unreachable!("a memory that can carry implements `carry`")
    }
}

/// A range of a selection's entries.
pub struct Selected<'a, M: Memory> {
    /// The positions.
    pub selection: &'a Selection,
    /// What [`Memory::prepare`] made of this very selection.
    pub prepared: &'a M::Prepared,
    /// Which of the selection's entries.
    pub range: Range<usize>,
}

/// One buffer's part in one call.
#[derive(Clone, Copy)]
pub struct Field<'a> {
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
        Field { op: Some((O::KIND, Combining::<T, O>::of(op))), ..self }
    }

    /// The address of the entries to read, in the field's own memory.
    pub fn source(&self) -> *const u8 {
        self.source
    }

    /// The address of the entries to write. Usually it is the source.
    pub fn target(&self) -> *mut u8 {
        self.target
    }

    /// The size of one entry.
    pub fn entry_bytes(&self) -> usize {
        self.entry_bytes
    }

    /// The op of a reduce, or `None` in an exchange.
    pub fn op(&self) -> Option<OpKind> {
        self.op.map(|(kind, _)| kind)
    }

    /// Applies the call's op to one entry on the host. An exchange copies it.
    ///
    /// # Panics
    ///
    /// If either slice is not one entry long.
    pub fn combine(&self, current: &mut [u8], incoming: &[u8]) {
        assert!(current.len() == self.entry_bytes && incoming.len() == self.entry_bytes);
        let buffers = Buffers { to: current.as_mut_ptr(), ..self.filled_from(incoming.as_ptr()) };
        // SAFETY: each slice is one entry, and they are distinct.
        unsafe { self.kernel().run(&[Job::unpacking(Stretch::Grid(Grid::run(0, 1)), 0)], &buffers) }
    }

    #[inline(always)]
    pub(super) fn filled_from(&self, from: *const u8) -> Buffers {
        Buffers { to: self.target, from, entry_bytes: self.entry_bytes, packs: false }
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
/// Both methods give the same valid values in `M`, for as long as `self` is borrowed.
pub unsafe trait Values<M: Memory = Host> {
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
unsafe impl<M: Memory, V: Values<M> + ?Sized> Values<M> for Entries<'_, V> {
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
