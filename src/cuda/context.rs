//! The driver, and each GPU's primary context: the one that CUDA's runtime, CuPy and PyTorch use.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::marker::PhantomData;

use cudarc::driver::result::{self, DriverError};
use cudarc::driver::sys::{self, CUdevice_attribute, CUpointer_attribute, CUresult};
use parking_lot::Mutex;

use crate::error::{ensure, error};
use crate::{Error, Result};

/// Calls the driver, and turns its return code into a `Result`.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::cuda::context::check(stringify!($function), cudarc::driver::sys::$function($($argument),*))
    };
}

/// Calls a driver function whose first argument receives its result.
macro_rules! get {
    ($function:ident($($argument:expr),* $(,)?)) => {{
        let mut result = std::mem::MaybeUninit::zeroed();
        $crate::cuda::context::call!($function(result.as_mut_ptr(), $($argument),*))
            .map(|()| result.assume_init())
    }};
}

pub(super) use {call, get};

#[inline]
pub(super) fn check(function: &str, code: CUresult) -> Result<()> {
    code.result().map_err(|cause| failure(function, cause))
}

#[cold]
fn failure(function: &str, cause: DriverError) -> Error {
    let reason = cause.error_string().map_or_else(|_| "".into(), |text| text.to_string_lossy());
    error!(System, "{function} failed with {:?}: {reason}", cause.0)
}

/// Starts the driver, and counts the GPUs. There is at least one.
pub(super) fn count_gpus() -> Result<usize> {
    // SAFETY: the driver's library is made to be loaded at any time.
    let is_present = unsafe { sys::is_culib_present() };
    ensure!(
        is_present,
        System,
        "there is no NVIDIA driver here: libcuda.so.1 cannot be loaded; run on a machine with a GPU, or keep the data on the host"
    );
    let count = match result::init().and_then(|()| result::device::get_count()) {
        Err(DriverError(CUresult::CUDA_ERROR_NO_DEVICE)) => 0,
        counted => counted.map_err(|cause| failure("starting the NVIDIA driver", cause))?,
    };
    ensure!(
        count > 0,
        System,
        "the NVIDIA driver finds no GPU; check `nvidia-smi` and CUDA_VISIBLE_DEVICES, or keep the data on the host"
    );
    Ok(count as usize)
}

/// It is retained until the process ends, since starting one takes a large part of a second.
pub(crate) struct Context {
    pub ordinal: usize,
    pub name: String,
    /// The compute capability, as 90 for 9.0.
    pub(super) architecture: u32,
    pub(super) raw: sys::CUcontext,
}

// SAFETY: any number of threads may use a context at once.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

/// Keeps a context current on this thread, and then restores the program's own.
pub(crate) struct Current {
    was_pushed: bool,
    _on_this_thread: PhantomData<*const ()>,
}

impl Context {
    pub(crate) fn of(ordinal: usize) -> Result<&'static Self> {
        static OPENED: Mutex<BTreeMap<usize, &Context>> = Mutex::new(BTreeMap::new());
        let mut opened = OPENED.lock();
        if let Some(context) = opened.get(&ordinal) {
            return Ok(context);
        }
        let count = count_gpus()?;
        ensure!(
            ordinal < count,
            InvalidArgument,
            "there is no GPU {ordinal}, since this process sees {count}; count them from zero"
        );
        // SAFETY: the driver has started, and the device is one of its own.
        let context = unsafe {
            let device = get!(cuDeviceGet(ordinal as c_int))?;
            let [major, minor] = [
                CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
            ]
            .map(|attribute| get!(cuDeviceGetAttribute(attribute, device)));
            Self {
                ordinal,
                name: result::device::get_name(device)
                    .map_err(|cause| failure("cuDeviceGetName", cause))?,
                architecture: (10 * major? + minor?) as u32,
                raw: get!(cuDevicePrimaryCtxRetain(device))?,
            }
        };
        Ok(opened.entry(ordinal).or_insert(Box::leak(Box::new(context))))
    }

    #[inline]
    pub(crate) fn enter(&self) -> Result<Current> {
        // SAFETY: the driver has started, and the context is retained.
        unsafe {
            let was_pushed = get!(cuCtxGetCurrent())? != self.raw;
            if was_pushed {
                call!(cuCtxPushCurrent_v2(self.raw))?;
            }
            Ok(Current { was_pushed, _on_this_thread: PhantomData })
        }
    }

    /// Leaves the context current for good on a thread that has none.
    pub(crate) fn adopt_thread(&self) -> Result<()> {
        // SAFETY: the driver has started, and the context is retained.
        unsafe {
            if get!(cuCtxGetCurrent())?.is_null() {
                call!(cuCtxSetCurrent(self.raw))
            } else {
                Ok(())
            }
        }
    }

    /// Fails if the context has, or while a thread captures a graph.
    pub(crate) fn wait_until_idle(&self) -> Result<()> {
        // SAFETY: the context is current.
        self.enter().and_then(|_current| unsafe { call!(cuCtxSynchronize()) })
    }

    /// Runs `release` once no work on this GPU can still use what it frees. If that cannot be known,
    /// the memory is leaked.
    pub(super) fn release_when_idle(&self, release: impl FnOnce() -> Result<()>) {
        let _ = self.enter().and_then(|_current| self.wait_until_idle().and_then(|()| release()));
    }

    /// Lets this GPU's kernels read the memory of another, if the hardware can.
    pub(crate) fn reach(&self, ordinal: usize) -> Result<()> {
        if ordinal == self.ordinal {
            return Ok(());
        }
        let (peer, _current) = (Self::of(ordinal)?, self.enter()?);
        // SAFETY: both contexts are retained, and ours is current.
        match unsafe { sys::cuCtxEnablePeerAccess(peer.raw, 0) } {
            CUresult::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED => Ok(()),
            code => check("cuCtxEnablePeerAccess", code),
        }
    }

    /// The GPU whose memory holds `address`, or `None` if that is the host's.
    pub(crate) fn owner_of(&self, address: u64) -> Result<Option<usize>> {
        let _current = self.enter()?;
        let (mut kind, mut ordinal): (u32, c_int) = (0, 0);
        let mut attributes = [
            CUpointer_attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
            CUpointer_attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
        ];
        let mut answers = [(&raw mut kind).cast(), (&raw mut ordinal).cast()];
        // SAFETY: each answer has its attribute's type. An unknown address is no error here.
        unsafe {
            call!(cuPointerGetAttributes(2, attributes.as_mut_ptr(), answers.as_mut_ptr(), address))
        }?;
        Ok((kind == sys::CUmemorytype::CU_MEMORYTYPE_DEVICE as u32).then_some(ordinal as usize))
    }
}

impl Drop for Current {
    #[inline]
    fn drop(&mut self) {
        if self.was_pushed {
            // SAFETY: this thread pushed the context that it pops, so this cannot fail.
            let _ = unsafe { get!(cuCtxPopCurrent_v2()) };
        }
    }
}
