//! A GPU, and a stream on it.

use std::fmt;
use std::sync::Arc;

use cudarc::driver::sys::{CUstream, CUstream_flags, CUstreamCaptureStatus};

use super::Event;
use super::context::{Context, call, count_gpus, get};
use crate::error::ensure;
use crate::{Communicator, Result};

/// A GPU, together with the stream that work through this handle is ordered on. Clones are cheap,
/// and share the stream.
///
/// It uses the GPU's primary context, as CUDA's runtime, CuPy and PyTorch do, and leaves the
/// thread's current context as it finds it. Only a plan that gives MPI pointers to GPU memory makes
/// its context current for good, on a thread that has none.
#[derive(Clone)]
pub struct Gpu {
    pub(crate) context: &'static Context,
    stream: Stream,
    /// For a stream that we made.
    _owner: Option<Arc<OwnStream>>,
}

#[derive(Clone, Copy)]
struct Stream(CUstream);

// SAFETY: any number of threads may use a stream at once.
unsafe impl Send for Stream {}
// SAFETY: as above.
unsafe impl Sync for Stream {}

struct OwnStream(&'static Context, Stream);

impl Gpu {
    /// This rank's GPU, with a new stream. The job's ranks on a node take the GPUs that they see
    /// in turn, and share them if there are fewer. **Collective.**
    pub fn of(comm: &Communicator) -> Result<Self> {
        let on_node = comm.runtime().node().ranks();
        let place = on_node.partition_point(|&rank| rank < comm.job_rank(comm.rank()));
        comm.agree(count_gpus().and_then(|count| Self::new(place % count)))
    }

    /// The GPU with this number, and a new stream that does not wait for the default one.
    pub fn new(ordinal: usize) -> Result<Self> {
        let context = Context::of(ordinal)?;
        let _current = context.enter()?;
        let flags = CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: the context is current.
        let stream = Stream(unsafe { get!(cuStreamCreate(flags)) }?);
        Ok(Self { context, stream, _owner: Some(Arc::new(OwnStream(context, stream))) })
    }

    /// The same GPU, on a stream of the program's own.
    ///
    /// # Safety
    ///
    /// `stream` is a default stream, or one of this GPU's primary context that outlives the handle,
    /// its clones and all that is made with them.
    pub unsafe fn on_stream(&self, stream: CUstream) -> Self {
        Self { context: self.context, stream: Stream(stream), _owner: None }
    }

    /// The stream, for the program's own calls to CUDA.
    #[inline]
    pub fn stream(&self) -> CUstream {
        self.stream.0
    }

    /// The GPU's number in this process.
    pub fn ordinal(&self) -> usize {
        self.context.ordinal
    }

    /// The GPU's model.
    pub fn name(&self) -> &str {
        &self.context.name
    }

    /// Runs `work` with this GPU's context current, as calls to the [`driver`](super::driver) need.
    pub fn with_context<R>(&self, work: impl FnOnce() -> Result<R>) -> Result<R> {
        let _current = self.context.enter()?;
        work()
    }

    /// Waits until the stream has done its work so far.
    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream is live, and its context current.
        self.with_context(|| unsafe { call!(cuStreamSynchronize(self.stream())) })
    }

    /// Orders this stream's later work after `other`'s work so far. The host does not wait.
    pub fn wait_for(&self, other: &Self) -> Result<()> {
        if self.shares_stream_with(other) {
            return Ok(());
        }
        let event = Event::new(other.context, false)?;
        event.record(other)?;
        event.hold_back(self)
    }

    /// Checks that the stream can take this GPU's work, and will run it once.
    pub(crate) fn check_stream(&self) -> Result<()> {
        let _current = self.context.enter()?;
        let mut owner = std::ptr::null_mut();
        let mut capture = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        // SAFETY: the stream is live, and a context is current.
        unsafe {
            call!(cuStreamIsCapturing(self.stream(), &mut capture))?;
            call!(cuStreamGetCtx(self.stream(), &mut owner))?;
        }
        ensure!(
            owner == self.context.raw,
            InvalidArgument,
            "the array's stream is not one of GPU {}; use a stream that was made on that GPU",
            self.ordinal()
        );
        ensure!(
            capture == CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE,
            InvalidArgument,
            "the array's stream is capturing a CUDA graph, which cannot hold a halo call; make the call between graphs"
        );
        Ok(())
    }

    #[inline]
    pub(crate) fn shares_stream_with(&self, other: &Self) -> bool {
        (self.ordinal(), self.stream()) == (other.ordinal(), other.stream())
    }
}

impl Drop for OwnStream {
    fn drop(&mut self) {
        // SAFETY: the stream is ours. The driver keeps it until its work is done.
        let _ = self.0.enter().and_then(|_current| unsafe { call!(cuStreamDestroy_v2(self.1.0)) });
    }
}

impl fmt::Debug for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Gpu({}: {}, stream {:p})", self.ordinal(), self.name(), self.stream())
    }
}
