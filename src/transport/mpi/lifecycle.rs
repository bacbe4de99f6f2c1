//! Starting MPI, and finalizing it at exit if we started it.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use mpi::ffi;

use super::calls::{self, call, enter, get};
use crate::Result;
use crate::error::ensure;
use crate::transport::{Launch, ThreadSupport};

/// Set if we started MPI: a private duplicate of the world, for the roll call.
static ROLL_CALL: OnceLock<Handle> = OnceLock::new();

static BEFORE_FINALIZE: OnceLock<fn()> = OnceLock::new();

static RUNNING: AtomicBool = AtomicBool::new(false);

struct Handle(ffi::MPI_Comm);

// SAFETY: MPI handles may be used from any thread whose turn it is.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

/// The MPI library's name and version.
pub(crate) fn version() -> String {
    let text = mpi::environment::library_version().unwrap_or_default();
    let first_phrase = text.split([',', '\n', '\0']).next().unwrap_or_default();
    first_phrase.split_whitespace().collect::<Vec<_>>().join(" ")
}

pub(super) fn thread_support() -> Result<ThreadSupport> {
    ensure!(
        mpi::environment::is_initialized() && !mpi::environment::is_finalized(),
        Launch,
        "MPI is not running; use ndhalo before the program finalizes MPI"
    );
    Ok(match mpi::environment::threading_support() {
        mpi::Threading::Single => ThreadSupport::Single,
        mpi::Threading::Funneled => ThreadSupport::Funneled,
        mpi::Threading::Serialized | mpi::Threading::Multiple => ThreadSupport::Any,
    })
}

/// This process's part in one `run` on the MPI world.
pub(crate) struct World(());

impl World {
    /// Starts MPI unless it is running, and checks that it is the launcher's. Collective.
    pub(crate) fn join(launch: &Launch) -> Result<Self> {
        ensure!(
            !RUNNING.swap(true, Ordering::AcqRel),
            CallOrder,
            "`run` is already running in this process; under MPI, call it once at a time"
        );
        let world = Self(());
        if !mpi::environment::is_initialized() {
            start()?;
        }
        let support = thread_support()?;
        let _turn = enter(support)?;
        // SAFETY: MPI is running, and it is our turn.
        let size = unsafe { get!(MPI_Comm_size(world.raw())) }? as usize;
        ensure!(
            size >= launch.processes,
            Launch,
            "the launcher started {} processes ({}), but {} sees a job of {size}; use the \
             launcher of the MPI that this program was built with, or rebuild with MPICC set to \
             the launcher's mpicc",
            launch.processes,
            launch.variable,
            version()
        );
        // SAFETY: as above.
        let [exiting, _] = unsafe { roll_call([-1, 1]) }?;
        ensure!(
            exiting < 0,
            RankLeft,
            "rank {exiting} is exiting instead of calling `run`; call `run` equally often on \
             every rank"
        );
        Ok(world)
    }

    pub(crate) fn raw(&self) -> ffi::MPI_Comm {
        // SAFETY: the constant never changes.
        unsafe { ffi::RSMPI_COMM_WORLD }
    }
}

impl Drop for World {
    fn drop(&mut self) {
        RUNNING.store(false, Ordering::Release);
    }
}

fn start() -> Result<()> {
    use std::ptr::null_mut;
    // SAFETY: MPI has not started, and `RUNNING` keeps our other threads out.
    unsafe {
        // With less than this, ranks stay on the calling thread, or pack without Rayon.
        get!(MPI_Init_thread(null_mut(), null_mut(), ffi::RSMPI_THREAD_SERIALIZED))?;
        let roll_call = Handle(calls::duplicate(ffi::RSMPI_COMM_WORLD, ThreadSupport::Any)?);
        ROLL_CALL.get_or_init(|| roll_call);
        libc::atexit(finalize_at_exit);
    }
    Ok(())
}

/// The greatest exiting rank or -1, and whether any rank is starting a run. Without this, a rank
/// that exits between two runs would wait in `MPI_Finalize` for ranks that wait for it.
///
/// # Safety
///
/// MPI is running, and it is this thread's turn.
unsafe fn roll_call(own: [i32; 2]) -> Result<[i32; 2]> {
    let mut all = own;
    if let Some(Handle(comm)) = ROLL_CALL.get() {
        let (own, into) = (own.as_ptr().cast(), all.as_mut_ptr().cast());
        // SAFETY: by this function's contract; both arrays hold two integers.
        unsafe { call!(MPI_Allreduce(own, into, 2, ffi::RSMPI_INT32_T, ffi::RSMPI_MAX, *comm)) }?;
    }
    Ok(all)
}

extern "C" fn finalize_at_exit() {
    if mpi::environment::is_finalized() {
        return;
    }
    if RUNNING.load(Ordering::Acquire) {
        eprintln!("ndhalo: a process exited inside `run`; return from the closure instead");
        abort();
    }
    if let Some(hook) = BEFORE_FINALIZE.get() {
        hook();
    }
    // SAFETY: MPI is running, and no run is using it.
    unsafe {
        let rank = get!(MPI_Comm_rank(ffi::RSMPI_COMM_WORLD)).unwrap_or(0);
        while roll_call([rank, 0]).is_ok_and(|[_, any_running]| any_running != 0) {}
        ffi::MPI_Finalize();
    }
}

pub(crate) fn abort() -> ! {
    static ABORTING: AtomicBool = AtomicBool::new(false);
    // SAFETY: both calls only end the process. MPICH's abort runs the exit handlers, which must
    // not start it again.
    unsafe {
        if !ABORTING.swap(true, Ordering::AcqRel) {
            ffi::MPI_Abort(ffi::RSMPI_COMM_WORLD, 1);
        }
        libc::_exit(1)
    }
}

/// Has `hook` run before MPI is finalized, by whomever. It may run twice.
pub(crate) fn before_finalize(hook: fn()) -> Result<()> {
    unsafe extern "C" fn on_delete(
        _: ffi::MPI_Comm,
        _: c_int,
        _: *mut c_void,
        _: *mut c_void,
    ) -> c_int {
        BEFORE_FINALIZE.get().inspect(|hook| hook());
        ffi::MPI_SUCCESS as c_int
    }

    let _turn = enter(thread_support()?)?;
    BEFORE_FINALIZE.get_or_init(|| hook);
    let mut key = 0;
    // SAFETY: it is our turn. The standard has `MPI_Finalize` delete this attribute first.
    unsafe {
        unsafe extern "C" fn never_copy(
            _: ffi::MPI_Comm,
            _: c_int,
            _: *mut c_void,
            _: *mut c_void,
            _: *mut c_void,
            copied: *mut c_int,
        ) -> c_int {
            // SAFETY: MPI passes a valid flag.
            unsafe { *copied = 0 };
            ffi::MPI_SUCCESS as c_int
        }
        let nothing = std::ptr::null_mut();
        call!(MPI_Comm_create_keyval(Some(never_copy), Some(on_delete), &mut key, nothing))?;
        call!(MPI_Comm_set_attr(ffi::RSMPI_COMM_SELF, key, nothing))
    }
}
