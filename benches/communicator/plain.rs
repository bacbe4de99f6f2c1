//! What the baselines share: buffers that exist beforehand, and MPI's constants.

use std::ffi::{c_int, c_void};

use ndhalo::mpi::ffi::{self, MPI_Comm, MPI_Datatype, MPI_Op, MPI_Request, MPI_Status};

use crate::Step;

/// The words of the all-reduce with which ndhalo opens a collective, and the bytes that it carries.
const VOTE_WORDS: usize = 27;
const PAYLOAD: usize = 128;

/// The arguments of an MPI call on two ranks. Both buffers have room for `2 * n` values.
pub struct Plain {
    pub from: *mut c_void,
    pub into: *mut c_void,
    pub n: c_int,
    pub counts: [c_int; 2],
    pub offsets: [c_int; 2],
    pub rank: usize,
    pub peer: c_int,
    pub kind: MPI_Datatype,
    pub sum: MPI_Op,
    pub world: MPI_Comm,
    pub ignored: *mut MPI_Status,
    pub requests: [MPI_Request; 2],
    _buffers: [Vec<f64>; 2],
}

impl Plain {
    pub fn new(len: usize) -> Self {
        let (mut buffers, n, mut rank) =
            ([vec![1.0; 2 * len], vec![1.0; 2 * len]], len as c_int, 0);
        let [from, into] = buffers.each_mut().map(|buffer| buffer.as_mut_ptr().cast());
        // SAFETY: MPI is running, and its constants never change.
        unsafe {
            ffi::MPI_Comm_rank(ffi::RSMPI_COMM_WORLD, &mut rank);
            Self {
                from,
                into,
                n,
                counts: [n; 2],
                offsets: [0, n],
                rank: rank as usize,
                peer: 1 - rank,
                kind: ffi::RSMPI_DOUBLE,
                sum: ffi::RSMPI_SUM,
                world: ffi::RSMPI_COMM_WORLD,
                ignored: ffi::RSMPI_STATUS_IGNORE,
                requests: [ffi::RSMPI_REQUEST_NULL; 2],
                _buffers: buffers,
            }
        }
    }

    /// `MPI_IN_PLACE`, which is a macro. MPICH's handles are integers, and Open MPI's are pointers.
    pub fn in_place(&self) -> *mut c_void {
        std::ptr::without_provenance_mut(if size_of::<MPI_Comm>() == 4 { usize::MAX } else { 1 })
    }

    pub fn wait(&mut self) {
        // SAFETY: the requests are live or null.
        unsafe { ffi::MPI_Waitall(2, self.requests.as_mut_ptr(), ffi::RSMPI_STATUSES_IGNORE) };
    }

    pub fn step(mut self, mut call: impl FnMut(&mut Self) + 'static) -> Step<'static> {
        Box::new(move || {
            call(&mut self);
            Ok(())
        })
    }

    /// A collective's baseline: the fixed-size all-reduce, with an op of MPI's own; and then the
    /// collective that `start` starts, unless `carried` values would have fitted the first.
    pub fn collective(
        self,
        carried: usize,
        start: fn(&mut Self, *mut MPI_Request),
    ) -> Step<'static> {
        let mut votes = [[0u64; VOTE_WORDS]; 2];
        self.step(move |p| {
            let [own, all] = votes.each_mut().map(|vote| vote.as_mut_ptr().cast());
            let (words, request) = (VOTE_WORDS as c_int, &raw mut p.requests[0]);
            // SAFETY: both votes have so many words, and outlast the wait.
            unsafe {
                ffi::MPI_Iallreduce(
                    own,
                    all,
                    words,
                    ffi::RSMPI_UINT64_T,
                    ffi::RSMPI_BOR,
                    p.world,
                    request,
                )
            };
            p.wait();
            if carried.saturating_mul(size_of::<f64>()) > PAYLOAD {
                let mut request = p.requests[0];
                start(p, &mut request);
                p.requests[0] = request;
                p.wait();
            }
        })
    }
}

/// Calls MPI with arguments from a [`Plain`].
macro_rules! mpi {
    ($function:ident($($argument:expr),*)) => {{
        // SAFETY: a `Plain`'s buffers fit any of these calls, and outlast their requests.
        unsafe { ndhalo::mpi::ffi::$function($($argument),*) };
    }};
}

pub(crate) use mpi;
