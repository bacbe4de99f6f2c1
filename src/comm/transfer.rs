//! A buffer together with the requests that the transport has on it.

use super::Runtime;
use crate::transport::{Request, Transport};
use crate::{Buffer, Result};

/// Dropped with requests pending, it leaks its buffer; hand it to
/// [`Runtime::adopt`] instead.
#[derive(Default)]
pub(crate) struct Transfer {
    buffer: Buffer<u8>,
    requests: Vec<Request>,
}

impl Transfer {
    #[inline]
    pub(crate) fn is_idle(&self) -> bool {
        self.requests.is_empty()
    }

    #[inline]
    pub(crate) fn capacity(&self) -> usize {
        self.buffer.as_raw().len()
    }

    /// Makes the buffer at least `len` long. Its contents may be lost.
    #[inline]
    pub(crate) fn reserve(&mut self, len: usize) -> Result<()> {
        if self.capacity() < len {
            assert!(self.is_idle(), "a buffer in flight cannot grow");
            self.buffer = Buffer::default();
            self.buffer = Buffer::zeroed(len)?;
        }
        Ok(())
    }

    /// `len` bytes of the buffer, from `start` on.
    #[inline]
    pub(crate) fn part(&self, start: usize, len: usize) -> *mut [u8] {
        let whole = self.buffer.as_raw();
        assert!(start + len <= whole.len(), "a transfer stays within its buffer");
        std::ptr::slice_from_raw_parts_mut(whole.cast::<u8>().wrapping_add(start), len)
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        assert!(self.is_idle(), "a buffer in flight cannot be read");
        &self.buffer
    }

    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        assert!(self.is_idle(), "a buffer in flight cannot be written");
        &mut self.buffer
    }

    /// # Safety
    ///
    /// `data` is part of the buffer, or stays valid until this transfer is idle. Nothing writes
    /// it until then.
    pub(crate) unsafe fn send(
        &mut self,
        transport: &dyn Transport,
        (to, tag): (usize, u32),
        data: *const [u8],
    ) -> Result<()> {
        // SAFETY: by this function's contract.
        self.requests.push(unsafe { transport.start_send(to, tag, data) }?);
        Ok(())
    }

    /// # Safety
    ///
    /// `into` is part of the buffer, or stays valid until this transfer is idle. Nothing touches
    /// it until then, and the message fits it.
    pub(crate) unsafe fn receive(
        &mut self,
        transport: &dyn Transport,
        (from, tag): (usize, u32),
        into: *mut [u8],
    ) -> Result<()> {
        // SAFETY: the contract is the same.
        unsafe { self.receive_from(transport, Some(from), tag, into) }
    }

    /// [`receive`](Self::receive), from any rank if `from` is `None`.
    ///
    /// # Safety
    ///
    /// As for `receive`.
    #[inline]
    pub(super) unsafe fn receive_from(
        &mut self,
        transport: &dyn Transport,
        from: Option<usize>,
        tag: u32,
        into: *mut [u8],
    ) -> Result<()> {
        // SAFETY: by this function's contract.
        self.requests.push(unsafe { transport.start_receive(from, tag, into) }?);
        Ok(())
    }

    /// Whether every request is complete.
    #[inline]
    pub(crate) fn test(&mut self, transport: &dyn Transport) -> Result<bool> {
        while let Some(&request) = self.requests.last() {
            if !transport.test(request)? {
                return Ok(false);
            }
            self.requests.pop();
        }
        Ok(true)
    }

    /// The last goes first, or the message for a cancelled receive could match a shorter one.
    pub(crate) fn cancel(&self, transport: &dyn Transport) {
        self.requests.iter().rev().for_each(|&request| transport.cancel(request));
    }

    /// Waits, once the job has failed, until the transport has let go of everything.
    pub(crate) fn reclaim(&mut self, runtime: &Runtime) {
        self.cancel(runtime.transport());
        runtime.wait_for_memory(&mut || self.test(runtime.transport()));
    }

    /// Frees the buffer, now that the transport has wound down.
    pub(super) fn discard(mut self) {
        self.requests.clear();
    }
}

impl Drop for Transfer {
    fn drop(&mut self) {
        if !self.is_idle() {
            std::mem::forget(std::mem::take(&mut self.buffer));
        }
    }
}
