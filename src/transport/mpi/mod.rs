//! Ranks as MPI processes.

mod calls;
pub(crate) mod lifecycle;
mod team;
mod ulfm;

use std::ffi::c_int;

use mpi::ffi;
use parking_lot::Mutex;

use self::calls::{Bytes, call, enter, get};
pub(crate) use self::team::MpiTeam;
use super::{Envelope, Request, Team, ThreadSupport, Transport};
use crate::Result;
use crate::error::ensure;

/// A transport and a team over duplicates of `comm`. Collective.
///
/// # Safety
///
/// `comm` is a live communicator.
pub(crate) unsafe fn connect(comm: ffi::MPI_Comm) -> Result<(Box<dyn Transport>, Box<dyn Team>)> {
    let support = lifecycle::thread_support()?;
    let turn = enter(support)?;
    // SAFETY: it is our turn, and `comm` is live.
    unsafe {
        ensure!(
            get!(MPI_Comm_test_inter(comm))? == 0,
            InvalidArgument,
            "`comm` is an inter-communicator; merge it with MPI_Intercomm_merge first"
        );
        let (rank, size) =
            (get!(MPI_Comm_rank(comm))? as usize, get!(MPI_Comm_size(comm))? as usize);
        let max_tag = calls::max_tag()?;
        drop(turn);
        let traffic = Mutex::new(Traffic::new(calls::duplicate(comm, support)?));
        let team = MpiTeam::whole_job(calls::duplicate(comm, support)?, support);
        Ok((Box::new(MpiTransport { rank, size, max_tag, support, traffic }), Box::new(team)))
    }
}

struct MpiTransport {
    rank: usize,
    size: usize,
    max_tag: u32,
    support: ThreadSupport,
    traffic: Mutex<Traffic>,
}

/// Everything in flight. A message left over would match a receive on whichever communicator
/// reuses this one's context, so `wind_down` must account for each.
struct Traffic {
    comm: ffi::MPI_Comm,
    pending: Vec<Option<Pending>>,
    free_places: Vec<usize>,
    sent_less_received: i64,
    /// While winding down: this rank's balance and whether it has requests, then the job's sums.
    audit: Option<(ffi::MPI_Request, Box<[[i64; 2]; 2]>)>,
    meeting: ulfm::Meeting,
}

struct Pending {
    request: ffi::MPI_Request,
    is_receive: bool,
    cancelled: bool,
}

// SAFETY: MPI handles may be used from any thread whose turn it is.
unsafe impl Send for Traffic {}

impl MpiTransport {
    /// Runs `work` in this thread's turn, which every method of `Traffic` relies on.
    fn in_turn<R>(&self, work: impl FnOnce(&mut Traffic) -> Result<R>) -> Result<R> {
        let _turn = enter(self.support)?;
        work(&mut self.traffic.lock())
    }
}

impl Traffic {
    fn new(comm: ffi::MPI_Comm) -> Self {
        let (pending, free_places, meeting) = Default::default();
        Self { comm, pending, free_places, sent_less_received: 0, audit: None, meeting }
    }

    fn track(&mut self, request: ffi::MPI_Request, is_receive: bool) -> Request {
        let place = self.free_places.pop().unwrap_or_else(|| {
            self.pending.push(None);
            self.pending.len() - 1
        });
        self.pending[place] = Some(Pending { request, is_receive, cancelled: false });
        self.sent_less_received += if is_receive { -1 } else { 1 };
        Request(place)
    }

    /// # Safety
    ///
    /// As for [`Transport::start_receive`].
    unsafe fn receive(
        &mut self,
        from: Option<usize>,
        tag: u32,
        into: *mut [u8],
    ) -> Result<Request> {
        // SAFETY: it is our turn, and the caller lends `into`.
        let request = unsafe {
            let bytes = Bytes::new(into.len())?;
            let (from, tag) =
                (from.map_or(ffi::RSMPI_ANY_SOURCE, |from| from as c_int), tag as c_int);
            get!(MPI_Irecv(into.cast(), bytes.count, bytes.datatype, from, tag, self.comm))
        }?;
        Ok(self.track(request, true))
    }

    fn probe(&mut self) -> Result<Option<Envelope>> {
        let mut found = 0;
        // SAFETY: it is our turn, and the status is read only when MPI has filled it.
        unsafe {
            let status =
                get!(MPI_Iprobe(ffi::RSMPI_ANY_SOURCE, ffi::RSMPI_ANY_TAG, self.comm, &mut found))?;
            if found == 0 {
                return Ok(None);
            }
            Ok(Some(Envelope {
                source: status.MPI_SOURCE as usize,
                tag: status.MPI_TAG as u32,
                len: get!(MPI_Get_elements_x(&status, ffi::RSMPI_UINT8_T))? as usize,
            }))
        }
    }

    fn test(&mut self, Request(place): Request) -> Result<bool> {
        let Some(pending) = &mut self.pending[place] else {
            return Ok(true);
        };
        // SAFETY: it is our turn, and tracked requests are live.
        let Some(status) = (unsafe { calls::test(&mut pending.request) })? else {
            return Ok(false);
        };
        // SAFETY: the status is that of a completed request.
        if pending.cancelled && unsafe { get!(MPI_Test_cancelled(&status)) }? != 0 {
            self.sent_less_received += 1;
        }
        self.pending[place] = None;
        self.free_places.push(place);
        Ok(true)
    }

    /// Only receives: MPI libraries cannot cancel sends.
    fn cancel(&mut self, Request(place): Request) -> Result<()> {
        match &mut self.pending[place] {
            Some(pending) if pending.is_receive && !pending.cancelled => {
                pending.cancelled = true;
                // SAFETY: it is our turn, and tracked requests are live.
                unsafe { call!(MPI_Cancel(&mut pending.request)) }
            }
            _ => Ok(()),
        }
    }

    /// Cancels receives and discards arrivals. Reports whether nothing is pending here.
    fn settle(&mut self) -> Result<bool> {
        while let Some(Envelope { source, tag, len }) = self.probe()? {
            let mut sink = vec![0; len];
            // SAFETY: `sink` fits the message, and outlives the receive. It cannot block for
            // long, since the sender is winding down too.
            let request = unsafe { self.receive(Some(source), tag, &raw mut sink[..]) }?;
            while !self.test(request)? {
                std::thread::yield_now();
            }
        }
        let mut settled = true;
        for request in (0..self.pending.len()).map(Request) {
            self.cancel(request)?;
            settled &= self.test(request)?;
        }
        Ok(settled)
    }

    fn wind_down(&mut self) -> Result<bool> {
        let settled = self.settle()?;
        // SAFETY: it is our turn, and the boxed sums stay put until their request completes.
        unsafe {
            let Some((request, sums)) = &mut self.audit else {
                let mut sums = Box::new([[self.sent_less_received, i64::from(!settled)], [0; 2]]);
                let (own, all) = (sums[0].as_ptr().cast(), sums[1].as_mut_ptr().cast());
                let (int, sum) = (ffi::RSMPI_INT64_T, ffi::RSMPI_SUM);
                let request = get!(MPI_Iallreduce(own, all, 2, int, sum, self.comm))?;
                self.audit = Some((request, sums));
                return Ok(false);
            };
            if calls::test(request)?.is_none() {
                return Ok(false);
            }
            let balanced = sums[1] == [0, 0];
            self.audit = None;
            if balanced {
                call!(MPI_Comm_free(&mut self.comm))?;
            }
            Ok(balanced)
        }
    }
}

// SAFETY: MPI touches a buffer only within the count given, and until its request completes.
unsafe impl Transport for MpiTransport {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.size
    }

    fn name(&self) -> String {
        "MPI".into()
    }

    fn max_tag(&self) -> u32 {
        self.max_tag
    }

    fn thread_support(&self) -> ThreadSupport {
        self.support
    }

    fn takes_device_pointers(&self) -> bool {
        self.in_turn(|_| Ok(calls::supports_cuda())).unwrap_or(false)
    }

    unsafe fn start_send(&self, to: usize, tag: u32, data: *const [u8]) -> Result<Request> {
        let (to, tag) = (to as c_int, tag as c_int);
        self.in_turn(|traffic| {
            // SAFETY: it is our turn, and the caller lends `data`.
            let request = unsafe {
                let bytes = Bytes::new(data.len())?;
                let (data, count, datatype) = (data.cast(), bytes.count, bytes.datatype);
                get!(MPI_Isend(data, count, datatype, to, tag, traffic.comm))
            }?;
            Ok(traffic.track(request, false))
        })
    }

    unsafe fn start_receive(
        &self,
        from: Option<usize>,
        tag: u32,
        into: *mut [u8],
    ) -> Result<Request> {
        // SAFETY: the contract is the same.
        self.in_turn(|traffic| unsafe { traffic.receive(from, tag, into) })
    }

    fn probe(&self) -> Result<Option<Envelope>> {
        self.in_turn(Traffic::probe)
    }

    fn test(&self, request: Request) -> Result<bool> {
        self.in_turn(|traffic| traffic.test(request))
    }

    fn cancel(&self, request: Request) {
        // A request that cannot be cancelled stays pending, which the caller's tests show.
        let _ = self.in_turn(|traffic| traffic.cancel(request));
    }

    fn wind_down(&self) -> Result<bool> {
        self.in_turn(Traffic::wind_down)
    }

    fn lost(&self) -> Result<Vec<usize>> {
        // SAFETY: it is our turn, and the communicator is live.
        self.in_turn(|traffic| unsafe { ulfm::lost(traffic.comm) })
    }

    fn meet(&self) -> Result<bool> {
        // SAFETY: as in `lost`.
        self.in_turn(|traffic| unsafe { traffic.meeting.attend(traffic.comm) })
    }

    fn abort(&self) -> ! {
        lifecycle::abort()
    }
}
