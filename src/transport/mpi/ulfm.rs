//! User-level failure mitigation. Its functions are looked up at run time, so that one build serves
//! an MPI with them and one without.

use std::ffi::{CStr, c_int, c_void};
use std::sync::LazyLock;

use mpi::ffi::{self, MPI_Comm, MPI_Group, MPI_Request};

use super::calls::{self, check, get};
use crate::Result;
use crate::error::error;

struct Functions {
    ack_failed: unsafe extern "C" fn(MPI_Comm, c_int, *mut c_int) -> c_int,
    get_failed: unsafe extern "C" fn(MPI_Comm, *mut MPI_Group) -> c_int,
    iagree: unsafe extern "C" fn(MPI_Comm, *mut c_int, *mut MPI_Request) -> c_int,
}

fn symbol(name: &CStr) -> Option<*mut c_void> {
    // SAFETY: the name ends with a zero.
    Some(unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) }).filter(|found| !found.is_null())
}

/// MPI must be running.
fn functions() -> Result<&'static Functions> {
    // SAFETY: where the symbols exist, they have these types. Open MPI has the functions even when
    // it was started without them, and says so in a flag.
    #[expect(clippy::missing_transmute_annotations, reason = "the fields have the types")]
    static FUNCTIONS: LazyLock<Option<Functions>> = LazyLock::new(|| unsafe {
        symbol(c"ompi_ftmpi_enabled").filter(|flag| flag.cast::<bool>().read())?;
        Some(Functions {
            ack_failed: std::mem::transmute(symbol(c"MPIX_Comm_ack_failed")?),
            get_failed: std::mem::transmute(symbol(c"MPIX_Comm_get_failed")?),
            iagree: std::mem::transmute(symbol(c"MPIX_Comm_iagree")?),
        })
    });
    FUNCTIONS.as_ref().ok_or_else(|| {
        error!(
            Launch,
            "{} is running without ULFM; use Open MPI 5 and `mpirun --with-ft ulfm`",
            super::lifecycle::version()
        )
    })
}

/// The ranks that have died. Acknowledging them lets probes for any source go on.
///
/// # Safety
///
/// It is this thread's turn, and `comm` is live.
pub(super) unsafe fn lost(comm: MPI_Comm) -> Result<Vec<usize>> {
    let (functions, mut count) = (functions()?, 0);
    // SAFETY: by this function's contract.
    unsafe {
        let all = get!(MPI_Comm_size(comm))?;
        check("MPIX_Comm_ack_failed", (functions.ack_failed)(comm, all, &mut count))?;
        if count == 0 {
            return Ok(Vec::new());
        }
        let mut group = ffi::RSMPI_GROUP_EMPTY;
        check("MPIX_Comm_get_failed", (functions.get_failed)(comm, &mut group))?;
        Ok(calls::ranks_in(comm, group)?.into_iter().map(|rank| rank as usize).collect())
    }
}

/// A barrier among the living.
#[derive(Default)]
pub(super) struct Meeting(Option<MPI_Request>);

impl Meeting {
    /// Whether all have come.
    ///
    /// # Safety
    ///
    /// It is this thread's turn, and `comm` is live and the same each time.
    pub(super) unsafe fn attend(&mut self, comm: MPI_Comm) -> Result<bool> {
        // SAFETY: by this function's contract; the agreement's flag is never freed, and Open MPI's
        // is a `bool` that only `MPI_Finalize` reads.
        unsafe {
            let Some(request) = &mut self.0 else {
                // The fence in `MPI_Finalize` can wait for the dead for good, and this takes its place.
                symbol(c"ompi_async_mpi_finalize").inspect(|flag| flag.cast::<bool>().write(true));
                let (flag, request) =
                    (Box::leak(Box::new(1)), self.0.insert(ffi::RSMPI_REQUEST_NULL));
                return check("MPIX_Comm_iagree", (functions()?.iagree)(comm, flag, request))
                    .map(|()| false);
            };
            // An agreement is complete too when it reports a death that not all had known of.
            Ok(!matches!(calls::test(request), Ok(None)))
        }
    }
}
