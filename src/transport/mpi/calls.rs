//! Calling MPI's C interface: one thread at a time, with return codes and sizes past 2³¹.

use std::ffi::{CStr, c_int};
use std::mem::MaybeUninit;

use mpi::ffi;
use parking_lot::{Mutex, MutexGuard};

use crate::Result;
use crate::error::{ensure, error};
use crate::transport::ThreadSupport;

/// Calls an MPI function, and turns its return code into a `Result`.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::transport::mpi::calls::check(stringify!($function), mpi::ffi::$function($($argument),*))
    };
}

/// Calls an MPI function whose last argument receives its result.
macro_rules! get {
    ($function:ident($($argument:expr),* $(,)?)) => {{
        let mut result = std::mem::MaybeUninit::zeroed();
        $crate::transport::mpi::calls::call!($function($($argument,)* result.as_mut_ptr()))
            .map(|()| result.assume_init())
    }};
}

pub(super) use {call, get};

pub(super) fn check(function: &str, code: c_int) -> Result<()> {
    if code == ffi::MPI_SUCCESS as c_int {
        return Ok(());
    }
    let mut text = [0; ffi::MPI_MAX_ERROR_STRING as usize + 1];
    // SAFETY: `text` has room for the longest error string, and its last byte stays zero.
    let reason = unsafe {
        ffi::MPI_Error_string(code, text.as_mut_ptr(), &mut 0);
        CStr::from_ptr(text.as_ptr())
    };
    Err(error!(Transport, "{function} failed: {}", reason.to_string_lossy()))
}

/// Takes this thread's turn to call MPI.
pub(super) fn enter(support: ThreadSupport) -> Result<MutexGuard<'static, ()>> {
    static TURN: Mutex<()> = Mutex::new(());
    ensure!(
        // SAFETY: any thread may ask this at any thread level.
        support == ThreadSupport::Any || unsafe { get!(MPI_Is_thread_main()) }? != 0,
        Launch,
        "this MPI accepts calls only from the thread that started it; call ndhalo from that \
         thread, or start MPI with MPI_THREAD_SERIALIZED"
    );
    Ok(TURN.lock())
}

/// Tests a request, and gives its status once it is complete.
///
/// # Safety
///
/// It is this thread's turn, and `request` is live or null.
pub(super) unsafe fn test(request: &mut ffi::MPI_Request) -> Result<Option<ffi::MPI_Status>> {
    let mut done = 0;
    // SAFETY: by this function's contract.
    let status = unsafe { get!(MPI_Test(request, &mut done)) }?;
    Ok((done != 0).then_some(status))
}

/// A number of bytes as a count and a datatype. MPI keeps the datatype alive for operations in
/// flight, so this may be dropped as soon as they have started, within the same turn.
pub(super) struct Bytes {
    pub count: c_int,
    pub datatype: ffi::MPI_Datatype,
    derived: bool,
}

impl Bytes {
    /// # Safety
    ///
    /// It is this thread's turn.
    pub(super) unsafe fn new(len: usize) -> Result<Self> {
        // SAFETY: by this function's contract.
        unsafe {
            match c_int::try_from(len) {
                Ok(count) => Ok(Self { count, datatype: ffi::RSMPI_UINT8_T, derived: false }),
                Err(_) => Ok(Self { count: 1, datatype: block_of(len)?, derived: true }),
            }
        }
    }
}

impl Drop for Bytes {
    fn drop(&mut self) {
        if self.derived {
            // SAFETY: we made the datatype, in the turn that is still ours.
            unsafe { ffi::MPI_Type_free(&mut self.datatype) };
        }
    }
}

/// A committed datatype of `len` contiguous bytes.
///
/// # Safety
///
/// It is this thread's turn.
pub(super) unsafe fn block_of(len: usize) -> Result<ffi::MPI_Datatype> {
    const CHUNK: usize = 1 << 30;
    let (chunks, rest) = (len / CHUNK, len % CHUNK);
    // SAFETY: the arrays hold the two entries that the call is told of.
    unsafe {
        let byte = ffi::RSMPI_UINT8_T;
        let mut block = if chunks == 0 {
            get!(MPI_Type_contiguous(rest as c_int, byte))?
        } else {
            let mut chunk = get!(MPI_Type_contiguous(CHUNK as c_int, byte))?;
            let counts = [chunks as c_int, rest as c_int];
            let offsets = [0, (len - rest) as ffi::MPI_Aint];
            let types = [chunk, byte];
            let block =
                get!(MPI_Type_create_struct(2, counts.as_ptr(), offsets.as_ptr(), types.as_ptr()));
            call!(MPI_Type_free(&mut chunk))?;
            block?
        };
        call!(MPI_Type_commit(&mut block))?;
        Ok(block)
    }
}

/// A duplicate of `comm` on which failures are return codes. Other threads get their turns while it
/// waits for the other ranks.
///
/// # Safety
///
/// `comm` is live, and all its ranks make this call.
pub(super) unsafe fn duplicate(
    comm: ffi::MPI_Comm,
    support: ThreadSupport,
) -> Result<ffi::MPI_Comm> {
    let mut turn = enter(support)?;
    // SAFETY: by this function's contract; `copy` stays put until the request is complete.
    unsafe {
        let mut copy = ffi::RSMPI_COMM_NULL;
        let mut request = get!(MPI_Comm_idup(comm, &raw mut copy))?;
        while test(&mut request)?.is_none() {
            MutexGuard::unlocked(&mut turn, std::thread::yield_now);
        }
        call!(MPI_Comm_set_errhandler(copy, ffi::RSMPI_ERRORS_RETURN))?;
        Ok(copy)
    }
}

/// The ranks in `comm` of the members of `group`, which it frees.
///
/// # Safety
///
/// It is this thread's turn, and both are live.
pub(super) unsafe fn ranks_in(
    comm: ffi::MPI_Comm,
    mut group: ffi::MPI_Group,
) -> Result<Vec<c_int>> {
    // SAFETY: by this function's contract; both arrays hold `size` ranks.
    unsafe {
        let size = get!(MPI_Group_size(group))?;
        let inner: Vec<c_int> = (0..size).collect();
        let (mut outer, mut whole) = (inner.clone(), get!(MPI_Comm_group(comm))?);
        call!(MPI_Group_translate_ranks(group, size, inner.as_ptr(), whole, outer.as_mut_ptr()))?;
        call!(MPI_Group_free(&mut group))?;
        call!(MPI_Group_free(&mut whole))?;
        Ok(outer)
    }
}

/// The largest tag that this MPI takes.
///
/// # Safety
///
/// It is this thread's turn.
pub(super) unsafe fn max_tag() -> Result<u32> {
    let mut value = MaybeUninit::<*const c_int>::zeroed();
    // SAFETY: the standard sets this attribute on the world, as a pointer to an `int`.
    unsafe {
        let key = ffi::MPI_TAG_UB as c_int;
        get!(MPI_Comm_get_attr(ffi::RSMPI_COMM_WORLD, key, value.as_mut_ptr().cast()))?;
        Ok(*value.assume_init() as u32)
    }
}

/// Whether this MPI says that it takes pointers to CUDA memory. The query is an extension that
/// Open MPI and MPICH share and others lack, so it is looked up at run time.
pub(super) fn supports_cuda() -> bool {
    // SAFETY: where the symbol exists, it is `int MPIX_Query_cuda_support(void)`.
    unsafe {
        let query = libc::dlsym(libc::RTLD_DEFAULT, c"MPIX_Query_cuda_support".as_ptr());
        let query: Option<extern "C" fn() -> c_int> = std::mem::transmute(query);
        query.is_some_and(|query| query() != 0)
    }
}
