//! MPI's own non-blocking collectives.

use std::any::Any;
use std::collections::BTreeMap;
use std::ptr::slice_from_raw_parts;
use std::sync::Arc;

use ndhalo::transport::{Collective, Combine, Split, Summand, Team};
use ndhalo::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use super::{Mpi, is_complete, ranks_in};

/// The reductions in flight, by the handle of their datatype. MPI hands its callback nothing else,
/// so each team reduces with datatypes of its own.
static REDUCTIONS: Mutex<BTreeMap<usize, Combine>> = Mutex::new(BTreeMap::new());

/// The function behind our one MPI op: mpi4py has room for only a few.
#[pyfunction]
fn combine_units(
    lower: &Bound<'_, PyAny>,
    upper: &Bound<'_, PyAny>,
    datatype: &Bound<'_, PyAny>,
) -> PyResult<()> {
    let handle = handle_of(datatype)?;
    let combine = REDUCTIONS.lock().get(&handle).cloned().expect("a reduction in flight is listed");
    let len = lower.len()?;
    let [lower, upper] = [lower, upper].map(|units| units.getattr("address")?.extract::<usize>());
    let (lower, upper) = (lower?, upper?);
    // SAFETY: only mpi4py calls this, with two distinct buffers that are equally long.
    datatype.py().detach(|| unsafe {
        combine(
            std::slice::from_raw_parts(std::ptr::with_exposed_provenance(lower), len),
            std::slice::from_raw_parts_mut(std::ptr::with_exposed_provenance_mut(upper), len),
        );
    });
    Ok(())
}

fn handle_of(datatype: &Bound<'_, PyAny>) -> PyResult<usize> {
    datatype.getattr("handle")?.extract()
}

pub(super) struct MpiTeam {
    mpi: Arc<Mpi>,
    comm: Py<PyAny>,
    /// Each member's rank in the job; `None` for the whole job.
    job_ranks: Option<Vec<usize>>,
    request: Option<Py<PyAny>>,
    /// The handle under which the collective in flight is listed, if it is a reduction.
    listed: Option<usize>,
    /// A datatype for each size of unit.
    units: BTreeMap<usize, Py<PyAny>>,
}

/// A duplicate of a team's communicator, for the program's own calls. Collective.
pub(crate) fn duplicate(team: &dyn Team) -> Result<Py<PyAny>> {
    let team = (team as &dyn Any).downcast_ref::<MpiTeam>().ok_or_else(|| {
        Error::new(
            ErrorKind::Launch,
            "these ranks do not run on MPI; start the program with mpirun",
        )
    })?;
    team.mpi.in_turn(|py| team.comm.call_method0(py, "Dup"))
}

impl MpiTeam {
    /// Takes `comm` for its own.
    pub(super) fn new(
        mpi: Arc<Mpi>,
        comm: Bound<'_, PyAny>,
        job_ranks: Option<Vec<usize>>,
    ) -> Self {
        let (comm, units) = (comm.unbind(), BTreeMap::new());
        Self { mpi, comm, job_ranks, request: None, listed: None, units }
    }

    /// Lists a reduction, and gives its datatype and op.
    fn list<'py>(
        &mut self,
        py: Python<'py>,
        unit: usize,
        combine: Combine,
    ) -> PyResult<[Bound<'py, PyAny>; 2]> {
        static OP: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let op = OP.get_or_try_init(py, || {
            let in_rank_order = (wrap_pyfunction!(combine_units, py)?, false);
            self.mpi.get(py, "Op")?.call_method1("Create", in_rank_order).map(Bound::unbind)
        })?;
        let datatype = match self.units.get(&unit) {
            Some(known) => known.bind(py).clone(),
            None => self.mpi.block_of(py, unit)?,
        };
        self.units.insert(unit, datatype.clone().unbind());
        let handle = *self.listed.insert(handle_of(&datatype)?);
        REDUCTIONS.lock().insert(handle, combine);
        Ok([datatype, op.bind(py).clone()])
    }

    fn request_for<'py>(
        &mut self,
        py: Python<'py>,
        collective: Collective,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (mpi, comm) = (self.mpi.clone(), self.comm.bind(py).clone());
        let bytes = |bytes: *const [u8]| PyResult::Ok((mpi.buffer(py, bytes)?, mpi.byte.bind(py)));
        let rank: usize = comm.call_method0("Get_rank")?.extract()?;
        let size: usize = comm.call_method0("Get_size")?.extract()?;
        match collective {
            Collective::Reduce { data, unit, combine, sum_of, root } => {
                let [datatype, op] = match sum_of {
                    Some(summand) => [mpi.get(py, datatype_of(summand))?, mpi.get(py, "SUM")?],
                    None => self.list(py, unit, combine)?,
                };
                let (own, in_place) = ((mpi.buffer(py, data)?, datatype), mpi.get(py, "IN_PLACE")?);
                match root {
                    None => comm.call_method1("Iallreduce", (in_place, own, op)),
                    Some(root) if root == rank => {
                        comm.call_method1("Ireduce", (in_place, own, op, root))
                    }
                    Some(root) => comm.call_method1("Ireduce", (own, py.None(), op, root)),
                }
            }
            Collective::Broadcast { data, root } => {
                comm.call_method1("Ibcast", (bytes(data)?, root))
            }
            Collective::Gather { data, into, root } => {
                let parts = if root.is_none_or(|root| root == rank) { size } else { 0 };
                let all = bytes(slice_from_raw_parts(into, parts * data.len()))?;
                match root {
                    Some(root) => comm.call_method1("Igather", (bytes(data)?, all, root)),
                    None => comm.call_method1("Iallgather", (bytes(data)?, all)),
                }
            }
            Collective::AllToAll { data, into } => {
                let into = bytes(slice_from_raw_parts(into, data.len()))?;
                comm.call_method1("Ialltoall", (bytes(data)?, into))
            }
        }
    }
}

fn datatype_of(summand: Summand) -> &'static str {
    match summand {
        Summand::F32 => "FLOAT",
        Summand::F64 => "DOUBLE",
        Summand::I32 => "UINT32_T",
        Summand::I64 => "UINT64_T",
    }
}

// SAFETY: MPI touches a collective's buffers only within their lengths, until it completes.
unsafe impl Team for MpiTeam {
    unsafe fn start(&mut self, collective: Collective) -> Result<()> {
        let request = self.mpi.clone().in_turn(|py| Ok(self.request_for(py, collective)?.unbind()));
        self.request = Some(request?);
        Ok(())
    }

    fn test(&mut self) -> Result<bool> {
        self.mpi.in_turn(|py| {
            if let Some(request) = &self.request
                && !is_complete(request.bind(py))?
            {
                return Ok(false);
            }
            self.request = None;
            self.listed.take().map(|handle| REDUCTIONS.lock().remove(&handle));
            Ok(true)
        })
    }

    fn split(&mut self, split: Split) -> Result<(Box<dyn Team>, Vec<usize>)> {
        self.mpi.in_turn(|py| {
            let comm = self.comm.bind(py);
            let part = match split {
                Split::By { color, key } => comm.call_method1("Split", (color, key)),
                Split::Node => {
                    comm.call_method1("Split_type", (self.mpi.get(py, "COMM_TYPE_SHARED")?,))
                }
            }?;
            let mut job_ranks = ranks_in(comm, &part.call_method0("Get_group")?)?;
            if let Some(ours) = &self.job_ranks {
                job_ranks.iter_mut().for_each(|member| *member = ours[*member]);
            }
            let team = Self::new(self.mpi.clone(), part, Some(job_ranks.clone()));
            Ok((Box::new(team) as _, job_ranks))
        })
    }

    fn release(&mut self) {
        // A handle that cannot be freed lasts until MPI is finalized.
        let _ = self.mpi.in_turn(|py| {
            let mut handles = self.units.values().chain([&self.comm]);
            handles.try_for_each(|handle| handle.call_method0(py, "Free").map(drop))
        });
    }
}
