//! Values whose type is known only at run time, so that each operation is compiled once.

use std::alloc::{self, Layout};
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::ptr::{NonNull, slice_from_raw_parts_mut};

use bytemuck::Pod;

use crate::error::{ensure, error};
use crate::{Result, signature};

/// An element type, as ranks compare it.
#[derive(Clone, Copy, Debug)]
pub struct Element {
    pub(super) signature: u64,
    size: usize,
    align: usize,
    name: fn() -> &'static str,
}

impl Element {
    /// Bytes of whatever type was sent. Only a receive takes it.
    pub const ANY: Self = Self { signature: 0, size: 1, align: 1, name: || "any type" };

    /// Describes `T`.
    #[inline(always)]
    pub fn of<T: Pod>() -> Self {
        let (size, align) = (size_of::<T>(), align_of::<T>());
        Self { signature: signature::element::<T>(), size, align, name: std::any::type_name::<T> }
    }

    /// A type that Rust has no name for. Ranks that give the same `description` mean the same.
    /// Panics unless `align` is a power of two that divides `size`.
    pub fn described(description: &str, size: usize, align: usize) -> Self {
        assert!(
            align.is_power_of_two() && size.is_multiple_of(align),
            "values can follow each other"
        );
        let signature = signature::digest(&(description, size, align));
        Self { signature, size, align, name: || "another type" }
    }

    /// The bytes of one value.
    #[inline]
    pub fn size(&self) -> usize {
        self.size
    }

    /// The type's name in Rust.
    pub fn name(&self) -> &'static str {
        (self.name)()
    }

    pub(super) fn align(&self) -> usize {
        self.align
    }

    pub(super) fn is_any(&self) -> bool {
        self.signature == Self::ANY.signature
    }

    /// The bytes of a message, aligned as their sender's were.
    pub(super) fn any_aligned(align: usize) -> Self {
        Self { align, ..Self::ANY }
    }

    /// Several values of different types that travel as one.
    pub(super) fn compound(signature: u64, size: usize) -> Self {
        Self { signature, size, align: 1, name: || "a batch" }
    }
}

/// A list of values of one [`Element`]: a `Vec`, a slice or a mutable slice, less its type.
pub struct Block<'a> {
    element: Element,
    start: NonNull<u8>,
    /// The values that are initialised.
    len: usize,
    /// In bytes.
    capacity: usize,
    tenure: Tenure,
    _borrow: PhantomData<&'a mut [u8]>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Tenure {
    Owned,
    /// Owned, and never grown.
    Bounded,
    Shared,
    Exclusive,
}

// SAFETY: a block is plain bytes, held as a `Vec` or a slice holds them.
unsafe impl Send for Block<'_> {}
// SAFETY: as above.
unsafe impl Sync for Block<'_> {}

impl<'a> Block<'a> {
    /// No values yet. It grows to fit what it receives.
    #[inline]
    pub fn empty(element: Element) -> Self {
        let start = NonNull::dangling().with_addr(element.align.try_into().expect("not zero"));
        Self::over(element, start, 0, Tenure::Owned)
    }

    /// No values yet. It owns room for `len`, and refuses a longer message.
    pub fn with_room(element: Element, len: usize) -> Result<Self> {
        let mut block = Self::empty(element);
        block.room(len.saturating_mul(element.size))?;
        block.tenure = Tenure::Bounded;
        Ok(block)
    }

    /// Reads `bytes` as values of `element`. Panics unless they are a whole number, and aligned.
    pub fn viewing(element: Element, bytes: &'a [u8]) -> Self {
        Self::over_bytes(element, bytes.into(), Tenure::Shared)
    }

    /// [`viewing`](Self::viewing), for values that an operation may write.
    pub fn viewing_mut(element: Element, bytes: &'a mut [u8]) -> Self {
        Self::over_bytes(element, bytes.into(), Tenure::Exclusive)
    }

    fn over_bytes(element: Element, bytes: NonNull<[u8]>, tenure: Tenure) -> Self {
        let (start, len) = (bytes.cast::<u8>(), bytes.len().checked_div(element.size).unwrap_or(0));
        let is_aligned = len == 0 || start.addr().get().is_multiple_of(element.align);
        assert!(is_aligned && len * element.size == bytes.len(), "bytes are aligned, whole values");
        Self::over(element, start, len, tenure)
    }

    #[inline(always)]
    fn over(element: Element, start: NonNull<u8>, len: usize, tenure: Tenure) -> Self {
        Self { element, start, len, capacity: len * element.size, tenure, _borrow: PhantomData }
    }

    /// The type of the values.
    #[inline]
    pub fn element(&self) -> Element {
        self.element
    }

    /// The number of values.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no values.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The values' bytes.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the block holds `len` initialised values.
        unsafe { &*self.raw() }
    }

    /// The values' bytes. Panics if the block was made from a shared slice.
    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        assert!(self.is_writable(), "a block that is written is not shared");
        // SAFETY: as in `bytes`, and they are ours alone.
        unsafe { &mut *self.raw() }
    }

    /// A block that owns a copy of the values.
    pub fn to_owned(&self) -> Result<Block<'static>> {
        let mut copy = Block::empty(self.element);
        copy.fill(self.bytes())?;
        copy.len = self.len;
        Ok(copy)
    }

    /// The values. Panics if they are not `T`s.
    pub fn as_slice<T: Pod>(&self) -> &[T] {
        self.expect::<T>();
        bytemuck::try_cast_slice(self.bytes()).unwrap_or_default()
    }

    /// The values. Panics if they are not `T`s, or are shared.
    pub fn as_mut_slice<T: Pod>(&mut self) -> &mut [T] {
        self.expect::<T>();
        bytemuck::try_cast_slice_mut(self.bytes_mut()).unwrap_or_default()
    }

    /// The values, without a copy if the block owns them. Panics if they are not `T`s; those
    /// received as [`Element::ANY`] need only have their size and alignment.
    #[inline]
    pub fn into_vec<T: Pod>(self) -> Vec<T> {
        self.expect::<T>();
        let size = size_of::<T>();
        if size == 0 {
            return vec![T::zeroed(); self.len];
        }
        if !self.is_owned() || !self.capacity.is_multiple_of(size) {
            return self.as_slice().to_vec();
        }
        let block = ManuallyDrop::new(self);
        let (start, len) = (block.start.as_ptr().cast(), block.bytes().len() / size);
        // SAFETY: the memory is ours, from the global allocator, with `T`'s alignment and a whole
        // number of them; any bytes are a valid `T`.
        unsafe { Vec::from_raw_parts(start, len, block.capacity / size) }
    }

    #[inline(always)]
    fn expect<T: Pod>(&self) {
        let Element { signature, size, align, .. } = self.element;
        let is_same = signature == signature::element::<T>() && size == size_of::<T>();
        assert!(
            (is_same || self.element.is_any()) && align == align_of::<T>(),
            "a block is read as the type that it holds"
        );
    }

    #[inline]
    pub(super) fn raw(&self) -> *mut [u8] {
        slice_from_raw_parts_mut(self.start.as_ptr(), self.len * self.element.size)
    }

    pub(super) fn is_writable(&self) -> bool {
        self.tenure != Tenure::Shared
    }

    pub(super) fn is_owned(&self) -> bool {
        matches!(self.tenure, Tenure::Owned | Tenure::Bounded)
    }

    pub(super) fn grows(&self) -> bool {
        self.tenure == Tenure::Owned
    }

    /// Leaves an empty block in its place.
    #[inline]
    pub(super) fn take(&mut self) -> Self {
        std::mem::replace(self, Self::empty(self.element))
    }

    pub(super) fn clear(&mut self) {
        self.len = 0;
    }

    /// Whether it can be made to hold so many bytes.
    #[inline]
    pub(super) fn check_room(&self, bytes: usize) -> Result<()> {
        ensure!(
            self.is_writable(),
            InvalidArgument,
            "the buffer is read-only; pass a writable one"
        );
        ensure!(
            self.grows() || bytes <= self.capacity,
            InvalidArgument,
            "the message has {} values, but the buffer has room for {}; pass a longer one",
            bytes / self.element.size.max(1),
            self.capacity / self.element.size.max(1)
        );
        Ok(())
    }

    /// Forgets the values, and gives room for `bytes` new ones, which may be uninitialised.
    #[inline]
    pub(super) fn room(&mut self, bytes: usize) -> Result<*mut [u8]> {
        self.check_room(bytes)?;
        self.len = 0;
        if bytes > self.capacity {
            drop(self.take());
            let layout = Layout::from_size_align(bytes, self.element.align).ok();
            // SAFETY: the size is not zero.
            let start = layout.and_then(|layout| NonNull::new(unsafe { alloc::alloc(layout) }));
            self.start = start.ok_or_else(|| {
                error!(System, "the system refused {bytes} bytes of memory for a message")
            })?;
            self.capacity = bytes;
        }
        Ok(slice_from_raw_parts_mut(self.start.as_ptr(), bytes))
    }

    /// # Safety
    ///
    /// So many bytes of the [`room`](Self::room) have been written.
    #[inline]
    pub(super) unsafe fn set_filled(&mut self, bytes: usize) {
        self.len = bytes.checked_div(self.element.size).unwrap_or(0);
    }

    /// Replaces the values by a copy of `bytes`.
    #[inline]
    pub(super) fn fill(&mut self, bytes: &[u8]) -> Result<()> {
        self.fill_from(&[bytes])
    }

    /// Replaces the values by `parts`, joined.
    #[inline]
    pub(super) fn fill_from(&mut self, parts: &[&[u8]]) -> Result<()> {
        let room = self.room(parts.iter().map(|part| part.len()).sum())?;
        let mut at = room.cast::<u8>();
        // SAFETY: the room is as long as all parts.
        unsafe {
            for part in parts {
                at.copy_from(part.as_ptr(), part.len());
                at = at.add(part.len());
            }
            self.set_filled(room.len());
        }
        Ok(())
    }

    /// Writes `piece` at `start` of so many `bytes` of new values, which are there after the last.
    ///
    /// # Safety
    ///
    /// Earlier calls with the same `bytes` have written all before `start`, and nothing else has
    /// changed the block since.
    pub(super) unsafe fn fill_piece(
        &mut self,
        bytes: usize,
        start: usize,
        piece: &[u8],
    ) -> Result<()> {
        let (room, end) = (self.room(bytes)?, start + piece.len());
        assert!(end <= bytes, "the pieces add up to their message");
        // SAFETY: the piece is within the room, which only the first call can have replaced.
        unsafe {
            room.cast::<u8>().add(start).copy_from(piece.as_ptr(), piece.len());
            self.set_filled(if end == bytes { bytes } else { 0 });
        }
        Ok(())
    }

    /// Replaces the values by a message's, without a copy if we can own its memory.
    pub(super) fn adopt(&mut self, mut message: Block<'static>) -> Result<()> {
        if !(self.grows() && message.grows() && self.element.align == message.element.align) {
            return self.fill(message.bytes());
        }
        let bytes = message.bytes().len();
        message.element = self.element;
        // SAFETY: it held so many bytes before.
        unsafe { message.set_filled(bytes) };
        *self = message;
        Ok(())
    }

    /// A view of some bytes of the values, or of the room if it is `writable`.
    ///
    /// # Safety
    ///
    /// While the view is used, this block lives and does not grow, and the bytes are used as a
    /// shared or exclusive borrow allows. They are initialised unless it is only written.
    pub(super) unsafe fn lend(&self, bytes: Range<usize>, writable: bool) -> Block<'static> {
        assert!(bytes.start <= bytes.end && bytes.end <= self.capacity, "a view is within a block");
        assert!(!writable || self.is_writable(), "a block that is written is not shared");
        // SAFETY: the offset is within the block.
        let start = unsafe { self.start.add(bytes.start) };
        let tenure = if writable { Tenure::Exclusive } else { Tenure::Shared };
        let len = bytes.len().checked_div(self.element.size).unwrap_or(0);
        let mut view = Block::over(self.element, start, len, tenure);
        if writable {
            view.len = 0;
        }
        view
    }

    /// # Safety
    ///
    /// What the block borrows outlives every use of the result.
    #[inline]
    pub(super) unsafe fn unbounded(self) -> Block<'static> {
        // SAFETY: only the lifetime changes.
        unsafe { std::mem::transmute(self) }
    }
}

impl<T: Pod> From<Vec<T>> for Block<'_> {
    #[inline]
    fn from(values: Vec<T>) -> Self {
        let mut values = ManuallyDrop::new(values);
        let start = NonNull::new(values.as_mut_ptr().cast()).expect("a vector is never null");
        let mut block = Self::over(Element::of::<T>(), start, values.len(), Tenure::Owned);
        block.capacity = values.capacity() * size_of::<T>();
        block
    }
}

impl<'a, T: Pod> From<&'a [T]> for Block<'a> {
    #[inline]
    fn from(values: &'a [T]) -> Self {
        Self::over(Element::of::<T>(), NonNull::from(values).cast(), values.len(), Tenure::Shared)
    }
}

impl<'a, T: Pod> From<&'a mut [T]> for Block<'a> {
    #[inline]
    fn from(values: &'a mut [T]) -> Self {
        let len = values.len();
        Self::over(Element::of::<T>(), NonNull::from(values).cast(), len, Tenure::Exclusive)
    }
}

impl Drop for Block<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.is_owned() && self.capacity > 0 {
            // SAFETY: the memory came from the global allocator with this layout.
            unsafe {
                let layout = Layout::from_size_align_unchecked(self.capacity, self.element.align);
                alloc::dealloc(self.start.as_ptr(), layout);
            }
        }
    }
}

impl std::fmt::Debug for Block<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Block({} of {})", self.len, self.element.name())
    }
}
