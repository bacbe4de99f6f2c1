//! A pattern's cells in GPU memory.

mod memcpy;
mod plan;

use ndhalo::bytemuck::{Pod, Zeroable};
use ndhalo::cuda::{DeviceBuffer, Gpu, Kernel, driver};
use ndhalo::{Communicator, Error, Result};

use crate::measure::{Contender, Storage};
use crate::pattern::{Face, Pattern};
use crate::plan::Plan;

const THREADS: u32 = 256;

pub struct DeviceField {
    cells: DeviceBuffer<f64>,
    /// Set by a check that fails.
    wrong: DeviceBuffer<u64>,
    rewrite: Kernel,
    check: Kernel,
}

/// Distinct positions in order, as a solver would sweep them, each with how often it was listed.
pub struct Listed(DeviceBuffer<[u32; 2]>);

/// The argument of the kernels in `solver.cu`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[bytemuck(crate = "ndhalo::bytemuck")]
#[repr(C)]
struct Pass {
    cells: u64,
    listed: u64,
    count: usize,
    wrong: u64,
    value: f64,
}

impl DeviceField {
    pub fn zeroed(gpu: &Gpu, len: usize) -> Result<Self> {
        let kernel = |name| Kernel::compile(gpu, include_str!("solver.cu"), name);
        Ok(Self {
            cells: DeviceBuffer::zeroed(gpu, len)?,
            wrong: DeviceBuffer::zeroed(gpu, 1)?,
            rewrite: kernel("rewrite")?,
            check: kernel("check")?,
        })
    }

    fn gpu(&self) -> &Gpu {
        self.cells.gpu()
    }

    fn pass(&self, kernel: Kernel, Listed(listed): &Listed, value: f64) -> Result<()> {
        let (cells, count, wrong) = (self.cells.address(), listed.len(), self.wrong.address());
        let pass = Pass { cells, listed: listed.address(), count, wrong, value };
        // SAFETY: `list` has checked the positions.
        unsafe { kernel.launch(self.gpu(), (count as u32).div_ceil(THREADS), THREADS, &pass) }
    }

    /// Makes a call of our own to the driver.
    fn call(&self, call: impl FnOnce(driver::CUstream) -> driver::CUresult) -> Result<()> {
        self.gpu().with_context(|| call(self.gpu().stream()).result().map_err(Error::other))
    }
}

impl Storage for DeviceField {
    type Listed<'a> = Listed;

    /// Queueing is so quick that a short round would time only its last wait.
    const FEWEST_STEPS: usize = 100;

    fn plan(&self, comm: &Communicator, pattern: &Pattern) -> Result<Box<dyn Plan<Self>>> {
        Ok(Box::new(plan::OnDevice::new(comm, self.gpu(), pattern, false)?))
    }

    fn peers(
        &self,
        comm: &Communicator,
        pattern: &Pattern,
    ) -> Result<Vec<Box<dyn Contender<Self>>>> {
        if pattern.fields() > 1 {
            return Ok(vec![Box::new(plan::OnDevice::new(comm, self.gpu(), pattern, true)?)]);
        }
        Ok(Vec::from_iter(memcpy::Copies::new(pattern).map(|copies| Box::new(copies) as _)))
    }

    fn list(&self, faces: &[Face]) -> Result<Listed> {
        let listed = crate::pattern::counted_positions(faces);
        assert!(listed.last().is_none_or(|&[last, _]| (last as usize) < self.cells.len()));
        DeviceBuffer::from_host(self.gpu(), &listed).map(Listed)
    }

    fn clear(&mut self) -> Result<()> {
        let bytes = self.cells.len() * size_of::<f64>();
        // SAFETY: these are the buffer's own bytes.
        self.call(|stream| unsafe {
            driver::cuMemsetD8Async(self.cells.address(), 0, bytes, stream)
        })?;
        self.wrong.copy_from_host(&[0])
    }

    fn store(&mut self, values: &[f64]) -> Result<()> {
        self.cells.copy_from_host(values)
    }

    fn load(&mut self) -> Result<Vec<f64>> {
        self.cells.to_host()
    }

    fn rewrite(&mut self, sent: &Listed, value: f64) -> Result<()> {
        self.pass(self.rewrite, sent, value)
    }

    fn check(&mut self, received: &Listed, value: f64) -> Result<()> {
        self.pass(self.check, received, value)
    }

    fn wait(&mut self) -> Result<()> {
        self.gpu().synchronize()
    }

    fn all_were_right(&mut self) -> Result<bool> {
        Ok(self.wrong.to_host()? == [0])
    }
}
