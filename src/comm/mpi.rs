//! Living beside a program's own MPI calls.

use std::any::Any;
use std::sync::OnceLock;
use std::sync::atomic::Ordering;

use mpi::ffi::MPI_Comm;
use mpi::topology::SimpleCommunicator;
use parking_lot::Mutex;

use super::Communicator;
use crate::error::error;
use crate::transport::mpi::{MpiTeam, connect, lifecycle};
use crate::{Result, Settings};

/// Jobs that a program started from its own communicators, and may not close itself.
static OPEN: Mutex<Vec<Communicator>> = Mutex::new(Vec::new());

impl Communicator {
    /// Starts ndhalo on a duplicate of a program's own communicator. It ends with
    /// [`close`](Self::close), or else when the program finalizes MPI. **Collective.**
    pub fn from_mpi(comm: &impl mpi::traits::Communicator) -> Result<Self> {
        // SAFETY: the wrapper keeps its handle live.
        unsafe { Self::from_raw_mpi(comm.as_raw(), Settings::from_env()?) }
    }

    /// [`from_mpi`](Self::from_mpi) for a handle from C or Fortran, with explicit settings.
    ///
    /// # Safety
    ///
    /// `comm` is a live communicator. It stays the caller's.
    pub unsafe fn from_raw_mpi(comm: MPI_Comm, settings: Settings) -> Result<Self> {
        static HOOK: OnceLock<Result<()>> = OnceLock::new();
        // SAFETY: `comm` is live, and both halves connect its ranks.
        let comm = unsafe {
            let (transport, team) = connect(comm)?;
            HOOK.get_or_init(|| lifecycle::before_finalize(close_open_jobs)).clone()?;
            Self::unsettled(transport, team, settings)
        };
        let mut open = OPEN.lock();
        open.retain(|job| !job.runtime().closed.load(Ordering::Acquire));
        open.push(comm.clone());
        drop(open);
        comm.settle().map(|()| comm)
    }

    /// A duplicate of this communicator for the program's own MPI calls. It is an error if the
    /// ranks are threads. **Collective.**
    pub fn raw_mpi(&self) -> Result<SimpleCommunicator> {
        self.with_team(|team| match (team as &dyn Any).downcast_ref::<MpiTeam>() {
            Some(team) => team.duplicate(),
            None => {
                Err(error!(Launch, "these ranks do not run on MPI; start the program with mpirun"))
            }
        })?
    }
}

fn close_open_jobs() {
    let open = std::mem::take(&mut *OPEN.lock());
    let panic = std::thread::panicking().then(|| error!(Panicked, "panicked"));
    // MPI is being finalized, and there is no caller to return an error to.
    let _ = Communicator::close_all(&open, panic.as_ref());
}
