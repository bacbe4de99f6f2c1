//! Ranks as MPI processes, through whichever MPI mpi4py has loaded.
//!
//! Only mpi4py's compiled methods are called. In Python code a signal handler could raise between
//! starting a request and keeping it, and MPI would then hold memory that we think is ours.

mod messages;
mod team;

use std::sync::Arc;

use ndhalo::transport::{Team, ThreadSupport, Transport};
use ndhalo::{Error, ErrorKind};
use parking_lot::Mutex;
use pyo3::intern;
use pyo3::prelude::*;

use self::messages::MpiTransport;
use self::team::MpiTeam;
pub(crate) use self::team::duplicate;
use crate::error::require;
use crate::gil::for_transport;

/// A transport and a team over duplicates of `comm`. Collective.
pub(crate) fn connect(comm: &Bound<'_, PyAny>) -> PyResult<(Box<dyn Transport>, Box<dyn Team>)> {
    let mpi = Arc::new(Mpi::load(comm.py())?);
    require!(
        comm.is_instance(&mpi.get(comm.py(), "Intracomm")?)?,
        "`comm` is no intra-communicator of mpi4py"
    );
    let transport = MpiTransport::new(mpi.clone(), comm.call_method0("Dup")?)?;
    Ok((Box::new(transport), Box::new(MpiTeam::new(mpi, comm.call_method0("Dup")?, None))))
}

/// The module `mpi4py.MPI`.
struct Mpi {
    module: Py<PyModule>,
    buffer_at: Py<PyAny>,
    byte: Py<PyAny>,
    support: ThreadSupport,
}

impl Mpi {
    fn load(py: Python<'_>) -> PyResult<Self> {
        let module = py.import("mpi4py.MPI")?;
        let level = module.call_method0("Query_thread")?;
        let support = match () {
            () if level.ge(module.getattr("THREAD_SERIALIZED")?)? => ThreadSupport::Any,
            () if level.ge(module.getattr("THREAD_FUNNELED")?)? => ThreadSupport::Funneled,
            () => ThreadSupport::Single,
        };
        Ok(Self {
            buffer_at: module.getattr("buffer")?.getattr("fromaddress")?.unbind(),
            byte: module.getattr("BYTE")?.unbind(),
            module: module.unbind(),
            support,
        })
    }

    fn get<'py>(&self, py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
        self.module.bind(py).getattr(name)
    }

    /// Calls MPI, one thread at a time: mpi4py lets go of the GIL in every call.
    fn in_turn<R>(&self, work: impl FnOnce(Python<'_>) -> PyResult<R>) -> ndhalo::Result<R> {
        static TURN: Mutex<()> = Mutex::new(());
        let is_main = |py: Python<'_>| self.get(py, "Is_thread_main")?.call0()?.is_truthy();
        if self.support != ThreadSupport::Any && !for_transport(is_main)? {
            return Err(Error::new(
                ErrorKind::Launch,
                "this MPI accepts calls only from the thread that started it; call ndhalo from that \
                 thread, or set `mpi4py.rc.thread_level` to \"serialized\"",
            ));
        }
        let _turn = TURN.lock();
        for_transport(work)
    }

    /// Memory of ours, as mpi4py takes it.
    fn buffer<'py>(&self, py: Python<'py>, bytes: *const [u8]) -> PyResult<Bound<'py, PyAny>> {
        self.buffer_at.bind(py).call1((bytes.cast::<u8>().expose_provenance(), bytes.len()))
    }

    /// Starts an operation on some bytes, which `start` gets as a buffer with its datatype.
    fn with_message<'py>(
        &self,
        py: Python<'py>,
        bytes: *const [u8],
        start: impl FnOnce((Bound<'py, PyAny>, Bound<'py, PyAny>)) -> PyResult<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let buffer = self.buffer(py, bytes)?;
        if i32::try_from(bytes.len()).is_ok() {
            return start((buffer, self.byte.bind(py).clone()));
        }
        // Before MPI 4 a count has 32 bits. MPI keeps the datatype until the operation ends.
        let block = self.block_of(py, bytes.len())?;
        let request = start((buffer, block.clone()))?;
        block.call_method0("Free").map(|_| request)
    }

    /// A committed datatype of so many contiguous bytes.
    fn block_of<'py>(&self, py: Python<'py>, len: usize) -> PyResult<Bound<'py, PyAny>> {
        const CHUNK: usize = 1 << 30;
        let (byte, rest) = (self.byte.bind(py), len % CHUNK);
        if len < CHUNK {
            return byte.call_method1("Create_contiguous", (len,))?.call_method0("Commit");
        }
        let chunk = byte.call_method1("Create_contiguous", (CHUNK,))?;
        let parts = ([len / CHUNK, rest], [0, len - rest], [&chunk, byte]);
        let block = self.get(py, "Datatype")?.call_method1("Create_struct", parts)?;
        chunk.call_method0("Free")?;
        block.call_method0("Commit")
    }
}

fn is_complete(request: &Bound<'_, PyAny>) -> PyResult<bool> {
    request.call_method0(intern!(request.py(), "Test"))?.is_truthy()
}

/// The ranks in `comm` of the members of `group`, which it frees.
fn ranks_in(comm: &Bound<'_, PyAny>, group: &Bound<'_, PyAny>) -> PyResult<Vec<usize>> {
    let whole = comm.call_method0("Get_group")?;
    let members = group.call_method1("Translate_ranks", (comm.py().None(), &whole))?;
    [group, &whole].iter().try_for_each(|group| group.call_method0("Free").map(drop))?;
    members.extract()
}
