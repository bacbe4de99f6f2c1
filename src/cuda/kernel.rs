//! Compiles CUDA C++ with NVRTC, and launches it.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char};
use std::ptr::null_mut;

use bytemuck::Pod;
use cudarc::driver::sys::CUfunction;
use cudarc::nvrtc::{result as nvrtc, sys};
use parking_lot::Mutex;

use super::Gpu;
use super::context::{call, get};
use crate::Result;
use crate::error::{ensure, error};

/// A compiled kernel, on one GPU.
#[derive(Clone, Copy, Debug)]
pub struct Kernel {
    function: CUfunction,
    ordinal: usize,
}

// SAFETY: any number of threads may launch a function at once, and modules are never unloaded.
unsafe impl Send for Kernel {}
// SAFETY: as above.
unsafe impl Sync for Kernel {}

impl Kernel {
    /// The `extern "C" __global__` function `name` of `source`. A process compiles each source once
    /// for each GPU. Products and sums are not fused, so they round as Rust's do.
    pub fn compile(gpu: &Gpu, source: &str, name: &str) -> Result<Self> {
        static MODULES: Mutex<BTreeMap<(usize, String), usize>> = Mutex::new(BTreeMap::new());
        let (_current, ordinal) = (gpu.context.enter()?, gpu.ordinal());
        let (mut modules, key) = (MODULES.lock(), (ordinal, source.to_owned()));
        if !modules.contains_key(&key) {
            let image = translate(&c_string(source)?, gpu.context.architecture)?;
            // SAFETY: the context is current, and the image is whole, as NVRTC made it.
            let module = unsafe { get!(cuModuleLoadData(image.as_ptr().cast())) }.map_err(|cause| {
                cause.within("the driver refuses NVRTC's code; use an NVRTC that is no newer than the CUDA version in `nvidia-smi`")
            })?;
            modules.insert(key.clone(), module.expose_provenance());
        }
        let module = std::ptr::with_exposed_provenance_mut(modules[&key]);
        // SAFETY: the module is loaded in the current context.
        let function = unsafe { get!(cuModuleGetFunction(module, c_string(name)?.as_ptr())) }
            .map_err(|cause| cause.within(format_args!("cannot find the kernel `{name}`")))?;
        Ok(Self { function, ordinal })
    }

    /// Queues the kernel on `gpu`'s stream, in `blocks` blocks of `threads` threads.
    ///
    /// # Safety
    ///
    /// The kernel has one parameter, laid out as `A` is, and with this `argument` it touches only
    /// memory that is its to touch.
    #[inline]
    pub unsafe fn launch<A: Pod>(
        &self,
        gpu: &Gpu,
        blocks: u32,
        threads: u32,
        argument: &A,
    ) -> Result<()> {
        ensure!(
            gpu.ordinal() == self.ordinal,
            InvalidArgument,
            "the kernel is for GPU {}, but `gpu` is GPU {}; compile it for each",
            self.ordinal,
            gpu.ordinal()
        );
        if blocks == 0 {
            return Ok(());
        }
        let mut arguments = [std::ptr::from_ref(argument).cast_mut().cast()];
        let (stream, arguments) = (gpu.stream(), arguments.as_mut_ptr());
        // SAFETY: by this function's contract. The driver copies the argument before it returns.
        gpu.with_context(|| unsafe {
            call!(cuLaunchKernel(
                self.function,
                blocks,
                1,
                1,
                threads,
                1,
                1,
                0,
                stream,
                arguments,
                null_mut()
            ))
        })
    }
}

fn c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| {
        error!(InvalidArgument, "the kernel's source or name holds a zero byte; remove it")
    })
}

/// Gives machine code, which any driver of NVRTC's major version takes. For a GPU that is newer
/// than NVRTC, it gives PTX for the driver to finish.
fn translate(source: &CStr, architecture: u32) -> Result<Vec<c_char>> {
    // SAFETY: NVRTC's library is made to be loaded at any time.
    let is_present = unsafe { sys::is_culib_present() };
    ensure!(
        is_present,
        System,
        "NVRTC is not here: neither libnvrtc.so.13 nor libnvrtc.so.12 can be loaded; install `ndhalo[cuda13]` or `ndhalo[cuda12]` for Python, or put the CUDA toolkit's libraries in LD_LIBRARY_PATH"
    );
    let failed = |cause: nvrtc::NvrtcError| error!(System, "NVRTC failed with {:?}", cause.0);
    let (mut major, mut minor) = (0, 0);
    // SAFETY: the library is there, and the driver has started.
    let driver = unsafe {
        sys::nvrtcVersion(&mut major, &mut minor).result().map_err(failed)?;
        get!(cuDriverGetVersion())? / 1000
    };
    let advice = "the loader tries libnvrtc.so, then libnvrtc.so.13, then libnvrtc.so.12";
    ensure!(
        (12..=driver).contains(&major),
        System,
        "NVRTC is of version {major}.{minor}, and the driver of CUDA {driver}; use an NVRTC from 12 up to the driver's ({advice})"
    );
    let program = nvrtc::create_program(source, None).map_err(failed)?;
    // SAFETY: the program is live until the guard ends it, and each buffer has the size asked for.
    unsafe {
        let _end = scopeguard::guard((), |()| _ = nvrtc::destroy_program(program));
        let mut count = 0;
        sys::nvrtcGetNumSupportedArchs(&mut count).result().map_err(failed)?;
        let mut known = vec![0; count as usize];
        sys::nvrtcGetSupportedArchs(known.as_mut_ptr()).result().map_err(failed)?;
        let nearest = known
            .into_iter()
            .map(|known| known as u32)
            .filter(|&known| known <= architecture)
            .max();
        let nearest = nearest.ok_or_else(|| {
            error!(System, "NVRTC {major}.{minor} is too new for a GPU of architecture sm_{architecture}; use an older one ({advice})")
        })?;
        let target = if nearest == architecture { "sm" } else { "compute" };
        let options =
            [&*format!("--gpu-architecture={target}_{nearest}"), "--fmad=false", "--std=c++17"];
        if nvrtc::compile_program(program, &options).is_err() {
            let log = nvrtc::get_program_log(program).map_err(failed)?;
            let log = String::from_utf8_lossy(bytemuck::cast_slice(&log));
            return Err(error!(
                InvalidArgument,
                "the kernel does not compile:\n{}",
                log.trim_end_matches('\0')
            ));
        }
        if nearest != architecture {
            return nvrtc::get_ptx(program).map_err(failed);
        }
        let mut len = 0;
        sys::nvrtcGetCUBINSize(program, &mut len).result().map_err(failed)?;
        let mut image = vec![0; len];
        sys::nvrtcGetCUBIN(program, image.as_mut_ptr()).result().map_err(failed).map(|()| image)
    }
}
