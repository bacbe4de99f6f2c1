//! Messages between two processes.

use std::collections::HashMap;
use std::sync::Arc;

use ndhalo::transport::{Envelope, Request, ThreadSupport, Transport};
use ndhalo::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyByteArray;

use super::{Mpi, is_complete, ranks_in};
use crate::gil::for_transport;

pub(super) struct MpiTransport {
    mpi: Arc<Mpi>,
    comm: Py<PyAny>,
    rank: usize,
    size: usize,
    max_tag: u32,
    any_source: i32,
    /// Locked only within a turn, so never waited for.
    traffic: Mutex<Traffic>,
}

/// Everything in flight. A message left over would match a receive on whichever communicator
/// reuses this one's context, so `wind_down` must account for each.
#[derive(Default)]
struct Traffic {
    pending: HashMap<usize, Pending, rustc_hash::FxBuildHasher>,
    started: usize,
    sent_less_received: i64,
    /// While winding down: a sum over all ranks, and where it will be.
    audit: Option<(Py<PyAny>, Py<PyByteArray>)>,
    /// Whether ULFM is known to be on, and the agreement that ends a job with spares.
    has_ulfm: bool,
    meeting: Option<Py<PyAny>>,
}

struct Pending {
    request: Py<PyAny>,
    state: State,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Sending,
    Receiving,
    Cancelled,
}

impl MpiTransport {
    /// Takes `comm` for its own.
    pub(super) fn new(mpi: Arc<Mpi>, comm: Bound<'_, PyAny>) -> PyResult<Self> {
        let (world, key) = (mpi.get(comm.py(), "COMM_WORLD")?, mpi.get(comm.py(), "TAG_UB")?);
        Ok(Self {
            rank: comm.call_method0("Get_rank")?.extract()?,
            size: comm.call_method0("Get_size")?.extract()?,
            max_tag: world.call_method1("Get_attr", (key,))?.extract()?,
            any_source: mpi.get(comm.py(), "ANY_SOURCE")?.extract()?,
            comm: comm.unbind(),
            traffic: Mutex::default(),
            mpi,
        })
    }

    fn in_turn<R>(
        &self,
        work: impl FnOnce(&Bound<'_, PyAny>, &mut Traffic) -> PyResult<R>,
    ) -> Result<R> {
        self.mpi.in_turn(|py| work(self.comm.bind(py), &mut self.traffic.lock()))
    }

    fn arrival(&self, comm: &Bound<'_, PyAny>) -> PyResult<Option<Envelope>> {
        let (tag, status) =
            (self.mpi.get(comm.py(), "ANY_TAG")?, self.mpi.get(comm.py(), "Status")?.call0()?);
        if !comm.call_method1("Iprobe", (self.any_source, tag, &status))?.is_truthy()? {
            return Ok(None);
        }
        Ok(Some(Envelope {
            source: status.getattr("source")?.extract()?,
            tag: status.getattr("tag")?.extract()?,
            len: status.call_method1("Get_elements", (&self.mpi.byte,))?.extract()?,
        }))
    }

    /// Cancels receives and discards arrivals. Tells whether nothing is pending here.
    fn settle(&self, comm: &Bound<'_, PyAny>, traffic: &mut Traffic) -> PyResult<bool> {
        while let Some(Envelope { source, tag, len }) = self.arrival(comm)? {
            let mut sink = vec![0; len];
            // It cannot block for long, since the sender is winding down too.
            self.mpi.with_message(comm.py(), &raw mut sink[..], |message| {
                comm.call_method1("Recv", (message, source, tag))
            })?;
            traffic.sent_less_received -= 1;
        }
        for request in traffic.pending.keys().copied().map(Request).collect::<Vec<_>>() {
            traffic.cancel(comm.py(), request)?;
            traffic.test(comm.py(), &self.mpi, request)?;
        }
        Ok(traffic.pending.is_empty())
    }
}

impl Traffic {
    fn track(&mut self, request: Bound<'_, PyAny>, state: State) -> Request {
        self.started += 1;
        self.sent_less_received += if state == State::Sending { 1 } else { -1 };
        self.pending.insert(self.started, Pending { request: request.unbind(), state });
        Request(self.started)
    }

    fn test(&mut self, py: Python<'_>, mpi: &Mpi, Request(number): Request) -> PyResult<bool> {
        let Some(Pending { request, state }) = self.pending.get(&number) else { return Ok(true) };
        let is_over = if *state == State::Cancelled {
            let status = mpi.get(py, "Status")?.call0()?;
            let is_over = request.bind(py).call_method1("Test", (&status,))?.is_truthy()?;
            if is_over && status.call_method0("Is_cancelled")?.is_truthy()? {
                self.sent_less_received += 1;
            }
            is_over
        } else {
            is_complete(request.bind(py))?
        };
        if is_over {
            self.pending.remove(&number);
        }
        Ok(is_over)
    }

    /// Only receives: MPI libraries cannot cancel sends.
    fn cancel(&mut self, py: Python<'_>, Request(number): Request) -> PyResult<()> {
        if let Some(pending) = self.pending.get_mut(&number)
            && pending.state == State::Receiving
        {
            pending.state = State::Cancelled;
            pending.request.call_method0(py, "Cancel")?;
        }
        Ok(())
    }
}

// SAFETY: MPI touches a buffer only within its length, and until its request completes.
unsafe impl Transport for MpiTransport {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.size
    }

    fn name(&self) -> String {
        "mpi4py".into()
    }

    fn max_tag(&self) -> u32 {
        self.max_tag
    }

    fn thread_support(&self) -> ThreadSupport {
        self.mpi.support
    }

    fn takes_device_pointers(&self) -> bool {
        let ask = |py: Python<'_>| {
            py.import("ndhalo._cuda")?
                .call_method1("mpi_takes_pointers", (&self.mpi.module,))?
                .is_truthy()
        };
        self.mpi.in_turn(ask).unwrap_or(false)
    }

    unsafe fn start_send(&self, to: usize, tag: u32, data: *const [u8]) -> Result<Request> {
        self.in_turn(|comm, traffic| {
            let start =
                |message| comm.call_method1(intern!(comm.py(), "Isend"), (message, to, tag));
            Ok(traffic.track(self.mpi.with_message(comm.py(), data, start)?, State::Sending))
        })
    }

    unsafe fn start_receive(
        &self,
        from: Option<usize>,
        tag: u32,
        into: *mut [u8],
    ) -> Result<Request> {
        self.in_turn(|comm, traffic| {
            let from = from.map_or(self.any_source, |from| from as i32);
            let start =
                |message| comm.call_method1(intern!(comm.py(), "Irecv"), (message, from, tag));
            Ok(traffic.track(self.mpi.with_message(comm.py(), into, start)?, State::Receiving))
        })
    }

    fn probe(&self) -> Result<Option<Envelope>> {
        self.in_turn(|comm, _| self.arrival(comm))
    }

    fn test(&self, request: Request) -> Result<bool> {
        self.in_turn(|comm, traffic| traffic.test(comm.py(), &self.mpi, request))
    }

    fn cancel(&self, request: Request) {
        // A request that cannot be cancelled stays pending, which the caller's tests show.
        let _ = self.in_turn(|comm, traffic| traffic.cancel(comm.py(), request));
    }

    fn wind_down(&self) -> Result<bool> {
        self.in_turn(|comm, traffic| {
            let (py, is_settled) = (comm.py(), self.settle(comm, traffic)?);
            let Some((request, sums)) = &traffic.audit else {
                let own = [traffic.sent_less_received, i64::from(!is_settled)];
                let sums = PyByteArray::new(py, ndhalo::bytemuck::bytes_of(&own));
                let message = (&sums, self.mpi.get(py, "INT64_T")?);
                let request =
                    comm.call_method1("Iallreduce", (self.mpi.get(py, "IN_PLACE")?, message))?;
                traffic.audit = Some((request.unbind(), sums.unbind()));
                return Ok(false);
            };
            if !is_complete(request.bind(py))? {
                return Ok(false);
            }
            let is_balanced = sums.bind(py).to_vec().iter().all(|&byte| byte == 0);
            traffic.audit = None;
            if is_balanced {
                comm.call_method0("Free")?;
            }
            Ok(is_balanced)
        })
    }

    fn lost(&self) -> Result<Vec<usize>> {
        let lost = self.in_turn(|comm, traffic| {
            let py = comm.py();
            if !traffic.has_ulfm {
                traffic.has_ulfm =
                    py.import("ndhalo._mpi")?.call_method0("has_ulfm")?.is_truthy()?;
            }
            if !traffic.has_ulfm || !comm.call_method0(intern!(py, "Ack_failed"))?.is_truthy()? {
                return Ok(traffic.has_ulfm.then(Vec::new));
            }
            ranks_in(comm, &comm.call_method0("Get_failed")?).map(Some)
        })?;
        let remedy =
            "mpi4py's MPI is running without ULFM; use Open MPI 5 and `mpirun --with-ft ulfm`";
        lost.ok_or_else(|| Error::new(ErrorKind::Launch, remedy))
    }

    fn meet(&self) -> Result<bool> {
        self.in_turn(|comm, traffic| {
            let Some(request) = &traffic.meeting else {
                let start = comm.py().import("ndhalo._mpi")?.call_method1("begin_meeting", (comm,));
                traffic.meeting = Some(start?.unbind());
                return Ok(false);
            };
            // An agreement is complete too when it reports a death that not all had known of.
            Ok(is_complete(request.bind(comm.py())).unwrap_or(true))
        })
    }

    fn abort(&self) -> ! {
        let _ = for_transport(|py| {
            self.mpi.get(py, "COMM_WORLD")?.call_method1("Abort", (1,)).map(drop)
        });
        std::process::exit(1)
    }
}
