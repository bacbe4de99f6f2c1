//! Starts and ends MPI. The command does so itself to ask for the lowest thread level that the
//! library can use: above `MPI_THREAD_SINGLE` Open MPI takes locks, which would slow the peers.

/// This process's part in the job.
pub struct Launch {
    first_process: bool,
    /// Never dropped by a panic: finalizing would wait for ranks that are waiting for this one.
    #[cfg(feature = "mpi")]
    universe: Option<std::mem::ManuallyDrop<mpi::environment::Universe>>,
}

impl Launch {
    pub fn is_first_process(&self) -> bool {
        self.first_process
    }
}

#[cfg(feature = "mpi")]
impl Launch {
    pub fn start() -> Self {
        use mpi::{Threading, traits::Communicator};

        let level = match std::thread::available_parallelism() {
            Ok(cores) if cores.get() == 1 => Threading::Single,
            _ => Threading::Serialized,
        };
        let universe = ndhalo::launched_by_mpi()
            .then(|| mpi::initialize_with_threading(level))
            .flatten()
            .map(|(universe, _)| std::mem::ManuallyDrop::new(universe));
        Self {
            first_process: universe.as_ref().is_none_or(|mpi| mpi.world().rank() == 0),
            universe,
        }
    }

    pub fn finish(self) {
        #[cfg(feature = "petsc")]
        crate::peers::finalize_petsc();
        drop(self.universe.map(std::mem::ManuallyDrop::into_inner));
    }
}

#[cfg(not(feature = "mpi"))]
impl Launch {
    pub fn start() -> Self {
        Self { first_process: true }
    }

    pub fn finish(self) {}
}
