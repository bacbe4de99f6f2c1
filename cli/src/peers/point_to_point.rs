//! Point-to-point messages: receives posted first, contiguous faces without a copy, and each
//! message unpacked as it arrives.

use std::ffi::{c_int, c_void};
use std::ops::Range;

use mpi::ffi;
use mpi::raw::AsRaw;
use ndhalo::Result;

use super::packing::Buffers;
use super::{Address, World, null_requests};
use crate::field::Field;
use crate::measure::Contender;
use crate::pattern::Direction;

/// What starts or prepares a receive or a send: `MPI_Irecv`, `MPI_Send_init` and the like.
type Post<Data> = unsafe extern "C" fn(
    Data,
    c_int,
    ffi::MPI_Datatype,
    c_int,
    c_int,
    ffi::MPI_Comm,
    *mut ffi::MPI_Request,
) -> c_int;

struct Transfers {
    world: World,
    buffers: Buffers,
    /// The receives, then the sends.
    requests: Vec<ffi::MPI_Request>,
}

impl Transfers {
    fn new(world: &World, buffers: Buffers) -> Self {
        let requests = null_requests(buffers.receives.len() + buffers.sends.len());
        Self { world: world.clone(), buffers, requests }
    }

    fn receives(&self) -> Range<usize> {
        0..self.buffers.receives.len()
    }

    fn sends(&self) -> Range<usize> {
        0..self.buffers.sends.len()
    }

    /// The cells that a receive may land in directly.
    fn landing(&self, index: usize) -> Option<Range<usize>> {
        let cells = self.buffers.receives[index].contiguous.clone();
        cells.filter(|_| self.buffers.direction == Direction::Exchange)
    }

    /// # Safety
    /// The request must not be active once `field` is gone.
    #[inline(always)]
    unsafe fn receive(&mut self, index: usize, field: &Field, post: Post<*mut c_void>) {
        let message = &self.buffers.receives[index];
        let data = match self.landing(index) {
            Some(cells) => field.pointer(cells),
            None => self.buffers.inbox.pointer(message.slot.clone()),
        };
        // SAFETY: `pointer` checked the length, and the caller vouches for the lifetime.
        unsafe { self.post(post, data.cast(), message.slot.len(), message.address, index) }
    }

    /// # Safety
    /// As for [`Self::receive`].
    #[inline(always)]
    unsafe fn send(&mut self, index: usize, field: &Field, post: Post<*const c_void>) {
        let message = &self.buffers.sends[index];
        let data = match message.contiguous.clone() {
            Some(cells) => field.pointer(cells),
            None => self.buffers.outbox.pointer(message.slot.clone()),
        };
        let request = self.receives().end + index;
        // SAFETY: `pointer` checked the length, and the caller vouches for the lifetime.
        unsafe {
            self.post(post, data.cast_const().cast(), message.slot.len(), message.address, request)
        }
    }

    /// # Safety
    /// `data` must point to `len` cells whenever the request is active.
    #[inline(always)]
    unsafe fn post<Data>(
        &mut self,
        post: Post<Data>,
        data: Data,
        len: usize,
        to: Address,
        request: usize,
    ) {
        let request = &mut self.requests[request];
        // SAFETY: the caller's promise; the communicator is live.
        unsafe {
            post(
                data,
                super::int(len),
                ffi::RSMPI_DOUBLE,
                to.peer,
                to.tag,
                self.world.as_raw(),
                request,
            )
        };
    }

    #[inline(always)]
    fn pack(&mut self, index: usize, field: &mut Field) {
        if self.buffers.sends[index].contiguous.is_none() {
            self.buffers.pack(index, field);
        }
    }

    /// Makes the direct copies, then completes every request, all of which must be active.
    #[inline(always)]
    fn unpack_on_arrival(&mut self, field: &mut Field) {
        self.buffers.wraps.copy(field);
        let count = self.requests.len();
        for _ in 0..count {
            let mut done = 0;
            // SAFETY: the array holds `count` valid requests.
            unsafe {
                ffi::MPI_Waitany(
                    count as c_int,
                    self.requests.as_mut_ptr(),
                    &mut done,
                    ffi::RSMPI_STATUS_IGNORE,
                )
            };
            let done = done as usize;
            if self.receives().contains(&done) && self.landing(done).is_none() {
                self.buffers.unpack(done, field);
            }
        }
    }
}

/// `MPI_Irecv` and `MPI_Isend`.
pub struct Isend(Transfers);

impl Isend {
    pub fn new(world: &World, buffers: Buffers) -> Self {
        Self(Transfers::new(world, buffers))
    }
}

impl Contender for Isend {
    fn name(&self) -> &'static str {
        "isend"
    }

    fn exchange(&mut self, field: &mut Field) -> Result<()> {
        let transfers = &mut self.0;
        for index in transfers.receives() {
            // SAFETY: the request completes before this call returns.
            unsafe { transfers.receive(index, field, ffi::MPI_Irecv) };
        }
        for index in transfers.sends() {
            transfers.pack(index, field);
            // SAFETY: the request completes before this call returns.
            unsafe { transfers.send(index, field, ffi::MPI_Isend) };
        }
        transfers.unpack_on_arrival(field);
        Ok(())
    }
}

/// The same messages through persistent requests, which are tied to one field.
pub struct Persistent {
    transfers: Transfers,
    field_base: *mut f64,
}

impl Persistent {
    pub fn new(world: &World, buffers: Buffers, field: &Field) -> Self {
        let mut transfers = Transfers::new(world, buffers);
        // SAFETY: the requests are active only within `exchange`, which holds this same field.
        unsafe {
            transfers
                .receives()
                .for_each(|index| transfers.receive(index, field, ffi::MPI_Recv_init));
            transfers.sends().for_each(|index| transfers.send(index, field, ffi::MPI_Send_init));
        }
        Self { transfers, field_base: field.pointer(0..0) }
    }
}

impl Contender for Persistent {
    fn name(&self) -> &'static str {
        "persistent"
    }

    fn exchange(&mut self, field: &mut Field) -> Result<()> {
        assert_eq!(field.pointer(0..0), self.field_base, "not the requests' field");
        let transfers = &mut self.transfers;
        let receives = transfers.receives().end;
        // SAFETY: the requests are inactive, and complete before this call returns.
        unsafe {
            if receives > 0 {
                ffi::MPI_Startall(receives as c_int, transfers.requests.as_mut_ptr());
            }
            for index in transfers.sends() {
                transfers.pack(index, field);
                ffi::MPI_Start(&mut transfers.requests[receives + index]);
            }
        }
        transfers.unpack_on_arrival(field);
        Ok(())
    }
}

impl Drop for Persistent {
    fn drop(&mut self) {
        for request in &mut self.transfers.requests {
            // SAFETY: `new` made the request, and it is inactive.
            unsafe { ffi::MPI_Request_free(request) };
        }
    }
}
