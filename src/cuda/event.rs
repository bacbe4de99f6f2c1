//! Points in a stream that other streams, of this rank or of a neighbour, can wait for.

use cudarc::driver::sys::{self, CUevent_flags, CUresult};

use super::context::{Context, call, check, get};
use super::{Gpu, Share};
use crate::Result;

pub(crate) struct Event {
    context: &'static Context,
    raw: sys::CUevent,
    /// False for another thread's event, which that thread destroys.
    is_ours: bool,
}

// SAFETY: any number of threads may use an event at once.
unsafe impl Send for Event {}
// SAFETY: as above.
unsafe impl Sync for Event {}

impl Event {
    pub(crate) fn new(context: &'static Context, between_processes: bool) -> Result<Self> {
        let flags = CUevent_flags::CU_EVENT_DISABLE_TIMING as u32
            | if between_processes { CUevent_flags::CU_EVENT_INTERPROCESS as u32 } else { 0 };
        let _current = context.enter()?;
        // SAFETY: the context is current.
        Ok(Self { context, raw: unsafe { get!(cuEventCreate(flags)) }?, is_ours: true })
    }

    pub(crate) fn share(&self, between_processes: bool) -> Result<Share> {
        let _current = self.context.enter()?;
        // SAFETY: the event is live.
        let export =
            || unsafe { get!(cuIpcGetEventHandle(self.raw)) }.map(|handle| handle.reserved);
        Share::new(self.raw.expose_provenance() as u64, between_processes.then(export))
    }

    /// # Safety
    ///
    /// A rank of this node shared the event, and keeps it until this one is dropped.
    pub(crate) unsafe fn open(context: &'static Context, share: &Share) -> Result<Self> {
        let Some(reserved) = share.handle() else {
            let raw = std::ptr::with_exposed_provenance_mut(share.address as usize);
            return Ok(Self { context, raw, is_ours: false });
        };
        let _current = context.enter()?;
        // SAFETY: by this function's contract.
        let raw = unsafe { get!(cuIpcOpenEventHandle(sys::CUipcEventHandle { reserved })) }?;
        Ok(Self { context, raw, is_ours: true })
    }

    /// Makes the event stand for the stream's work so far.
    pub(crate) fn record(&self, gpu: &Gpu) -> Result<()> {
        // SAFETY: both are live. The driver refuses a stream of another context.
        gpu.with_context(|| unsafe { call!(cuEventRecord(self.raw, gpu.stream())) })
    }

    /// Orders the stream's later work after the work that the event stands for now.
    pub(crate) fn hold_back(&self, gpu: &Gpu) -> Result<()> {
        // SAFETY: both are live.
        gpu.with_context(|| unsafe { call!(cuStreamWaitEvent(gpu.stream(), self.raw, 0)) })
    }

    pub(crate) fn has_passed(&self) -> Result<bool> {
        let _current = self.context.enter()?;
        // SAFETY: the event is live.
        match unsafe { sys::cuEventQuery(self.raw) } {
            CUresult::CUDA_ERROR_NOT_READY => Ok(false),
            code => check("cuEventQuery", code).map(|()| true),
        }
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        if self.is_ours
            && let Ok(_current) = self.context.enter()
        {
            // SAFETY: the event is ours. The driver keeps it for the streams that wait for it.
            let _ = unsafe { call!(cuEventDestroy_v2(self.raw)) };
        }
    }
}
