//! MPI's own non-blocking collectives.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::{Arc, LazyLock};

use mpi::ffi;
use mpi::raw::FromRaw;
use mpi::topology::SimpleCommunicator;
use parking_lot::Mutex;

use super::calls::{self, call, enter, get};
use crate::Result;
use crate::transport::{Collective, Combine, Split, Summand, Team, ThreadSupport};

/// The reductions in flight. MPI hands its callback nothing but the datatype, so each team
/// reduces with datatypes of its own, and they are the key.
static REDUCTIONS: Mutex<Vec<Reduction>> = Mutex::new(Vec::new());

/// `MPI_IN_PLACE` is a macro, which bindings cannot see. Its value is part of these libraries' ABIs.
static IN_PLACE: LazyLock<Option<usize>> = LazyLock::new(|| match super::lifecycle::version() {
    version if version.starts_with("Open MPI") => Some(1),
    version if version.starts_with("MPICH") && size_of::<ffi::MPI_Comm>() == 4 => Some(usize::MAX),
    _ => None,
});

struct Reduction {
    datatype: ffi::MPI_Datatype,
    unit: usize,
    combine: Combine,
}

// SAFETY: the datatype is only compared.
unsafe impl Send for Reduction {}

/// # Safety
///
/// Only MPI calls this, with `count` units of a registered datatype in each buffer.
unsafe extern "C" fn combine_units(
    lower: *mut c_void,
    upper: *mut c_void,
    count: *mut c_int,
    datatype: *mut ffi::MPI_Datatype,
) {
    // SAFETY: by this function's contract.
    unsafe {
        let reductions = REDUCTIONS.lock();
        let reduction = reductions.iter().find(|reduction| reduction.datatype == *datatype);
        let Reduction { unit, combine, .. } = reduction.expect("a reduction in flight is listed");
        let len = *count as usize * unit;
        combine(
            std::slice::from_raw_parts(lower.cast(), len),
            std::slice::from_raw_parts_mut(upper.cast(), len),
        );
    }
}

pub(crate) struct MpiTeam {
    comm: ffi::MPI_Comm,
    /// Each member's rank in the job; `None` for the whole job.
    job_ranks: Option<Arc<[usize]>>,
    support: ThreadSupport,
    request: Option<ffi::MPI_Request>,
    op: Option<ffi::MPI_Op>,
    units: Vec<(usize, ffi::MPI_Datatype)>,
    /// What a reduction sends where [`IN_PLACE`] is unknown.
    contribution: Vec<u8>,
}

// SAFETY: MPI handles may be used from any thread whose turn it is.
unsafe impl Send for MpiTeam {}

impl MpiTeam {
    pub(super) fn whole_job(comm: ffi::MPI_Comm, support: ThreadSupport) -> Self {
        let (units, contribution) = Default::default();
        Self { comm, job_ranks: None, support, request: None, op: None, units, contribution }
    }

    /// A duplicate for the program's own calls. It blocks until every member calls it.
    pub(crate) fn duplicate(&self) -> Result<SimpleCommunicator> {
        let _turn = enter(self.support)?;
        // SAFETY: it is our turn, and the new communicator belongs to nobody else.
        unsafe {
            let copy = get!(MPI_Comm_dup(self.comm))?;
            // The `mpi` crate ignores return codes, so failures must be fatal again.
            call!(MPI_Comm_set_errhandler(copy, ffi::RSMPI_ERRORS_ARE_FATAL))?;
            Ok(SimpleCommunicator::from_raw(copy))
        }
    }

    /// A datatype of `unit` bytes, and an op that calls `combine` on it until the next collective ends.
    ///
    /// # Safety
    ///
    /// It is this thread's turn.
    unsafe fn enlist(
        &mut self,
        unit: usize,
        combine: Combine,
    ) -> Result<(ffi::MPI_Datatype, ffi::MPI_Op)> {
        // SAFETY: by this function's contract.
        unsafe {
            let op = match self.op {
                Some(op) => op,
                None => *self.op.insert(get!(MPI_Op_create(Some(combine_units), 0))?),
            };
            let datatype = match self.units.iter().find(|known| known.0 == unit) {
                Some(&(_, datatype)) => datatype,
                None => {
                    let datatype = calls::block_of(unit)?;
                    self.units.push((unit, datatype));
                    datatype
                }
            };
            REDUCTIONS.lock().push(Reduction { datatype, unit, combine });
            Ok((datatype, op))
        }
    }

    /// What to send for a reduction whose result replaces `data`.
    ///
    /// # Safety
    ///
    /// `data` is valid.
    unsafe fn in_place(&mut self, data: *const [u8]) -> *const c_void {
        if let Some(address) = *IN_PLACE {
            return std::ptr::without_provenance(address);
        }
        self.contribution.clear();
        // SAFETY: by this function's contract.
        self.contribution.extend_from_slice(unsafe { &*data });
        self.contribution.as_ptr().cast()
    }
}

// SAFETY: MPI touches a collective's buffers only within their counts, until it completes.
unsafe impl Team for MpiTeam {
    unsafe fn start(&mut self, collective: Collective) -> Result<()> {
        let _turn = enter(self.support)?;
        let comm = self.comm;
        // SAFETY: it is our turn, and the caller lends the memory, whose lengths fit an `int`. A
        // `contribution` stays put until the next start.
        let request = unsafe {
            let byte = ffi::RSMPI_UINT8_T;
            match collective {
                Collective::Reduce { data, unit, combine, sum_of, root } => {
                    let (unit, (kind, op)) = match sum_of {
                        Some(Summand::F32) => (4, (ffi::RSMPI_FLOAT, ffi::RSMPI_SUM)),
                        Some(Summand::F64) => (8, (ffi::RSMPI_DOUBLE, ffi::RSMPI_SUM)),
                        Some(Summand::I32) => (4, (ffi::RSMPI_UINT32_T, ffi::RSMPI_SUM)),
                        Some(Summand::I64) => (8, (ffi::RSMPI_UINT64_T, ffi::RSMPI_SUM)),
                        None => (unit, self.enlist(unit, combine)?),
                    };
                    let (n, rank) = ((data.len() / unit) as c_int, get!(MPI_Comm_rank(comm))?);
                    match root.map(|root| root as c_int) {
                        None => get!(MPI_Iallreduce(
                            self.in_place(data),
                            data.cast(),
                            n,
                            kind,
                            op,
                            comm
                        )),
                        Some(root) if root == rank => {
                            get!(MPI_Ireduce(
                                self.in_place(data),
                                data.cast(),
                                n,
                                kind,
                                op,
                                root,
                                comm
                            ))
                        }
                        Some(root) => {
                            get!(MPI_Ireduce(data.cast(), null_mut(), n, kind, op, root, comm))
                        }
                    }
                }
                Collective::Broadcast { data, root } => {
                    get!(MPI_Ibcast(data.cast(), data.len() as c_int, byte, root as c_int, comm))
                }
                Collective::Gather { data, into, root } => {
                    let (data, into, n) = (data.cast(), into.cast(), data.len() as c_int);
                    match root {
                        Some(root) => {
                            get!(MPI_Igather(data, n, byte, into, n, byte, root as c_int, comm))
                        }
                        None => get!(MPI_Iallgather(data, n, byte, into, n, byte, comm)),
                    }
                }
                Collective::AllToAll { data, into } => {
                    let n = data.len() as c_int / get!(MPI_Comm_size(comm))?;
                    get!(MPI_Ialltoall(data.cast(), n, byte, into.cast(), n, byte, comm))
                }
            }
        }?;
        self.request = Some(request);
        Ok(())
    }

    fn test(&mut self) -> Result<bool> {
        let Some(request) = &mut self.request else {
            return Ok(true);
        };
        let _turn = enter(self.support)?;
        // SAFETY: it is our turn, and the request is live.
        if unsafe { calls::test(request) }?.is_none() {
            return Ok(false);
        }
        self.request = None;
        REDUCTIONS.lock().retain(|listed| self.units.iter().all(|own| own.1 != listed.datatype));
        self.contribution.clear();
        self.contribution.shrink_to(4096);
        Ok(true)
    }

    fn split(&mut self, split: Split) -> Result<(Box<dyn Team>, Vec<usize>)> {
        let _turn = enter(self.support)?;
        // SAFETY: it is our turn, and every member is making this call.
        let (comm, members) = unsafe {
            let comm = match split {
                Split::By { color, key } => get!(MPI_Comm_split(self.comm, color, key)),
                Split::Node => {
                    let (shared, info) = (ffi::RSMPI_COMM_TYPE_SHARED, ffi::RSMPI_INFO_NULL);
                    get!(MPI_Comm_split_type(self.comm, shared, 0, info))
                }
            }?;
            (comm, calls::ranks_in(self.comm, get!(MPI_Comm_group(comm))?)?)
        };
        let job_rank = |member: c_int| match &self.job_ranks {
            Some(job_ranks) => job_ranks[member as usize],
            None => member as usize,
        };
        let job_ranks: Vec<usize> = members.into_iter().map(job_rank).collect();
        let mut team = Self::whole_job(comm, self.support);
        team.job_ranks = Some(job_ranks[..].into());
        Ok((Box::new(team), job_ranks))
    }

    fn release(&mut self) {
        let Ok(_turn) = enter(self.support) else {
            return;
        };
        // SAFETY: it is our turn, we made these handles, and nothing is in flight on them.
        unsafe {
            for (_, mut datatype) in self.units.drain(..) {
                ffi::MPI_Type_free(&mut datatype);
            }
            if let Some(mut op) = self.op.take() {
                ffi::MPI_Op_free(&mut op);
            }
            ffi::MPI_Comm_free(&mut self.comm);
        }
    }
}

impl Drop for MpiTeam {
    fn drop(&mut self) {
        if self.request.is_some() {
            std::mem::forget(std::mem::take(&mut self.contribution));
        }
    }
}
