//! Halos in GPU memory. `ndhalo/_cuda.py` speaks the array libraries' protocols.

mod array;
mod dlpack;
mod halo;
mod lent;

use ndhalo::cuda::{Arithmetic, DeviceView, Gpu};
use ndhalo::ops::{Op, OpKind};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

pub(crate) use self::array::{DeviceArray, DeviceMemory};
pub(crate) use self::dlpack::read_dlpack;
pub(crate) use self::halo::{DeviceHalo, Shapes};
use crate::arguments::{Given, count};
use crate::call::Phase;
use crate::communicator::comm_of;
use crate::element::Type;
use crate::error::{agreed, require};
use crate::gil::released;
use crate::ops::AnyOp;

fn helpers(py: Python<'_>) -> PyResult<&Bound<'_, PyModule>> {
    static MODULE: PyOnceLock<Py<PyModule>> = PyOnceLock::new();
    Ok(MODULE.get_or_try_init(py, || py.import("ndhalo._cuda").map(Bound::unbind))?.bind(py))
}

/// The number of this rank's GPU. The ranks on a node take the GPUs that they see in turn, and share
/// them if there are fewer. Collective.
#[pyfunction]
pub(crate) fn gpu_of(comm: &Bound<'_, PyAny>) -> PyResult<usize> {
    let ranks = comm_of(comm)?;
    released(comm.py(), || Gpu::of(ranks).map(|gpu| gpu.ordinal()))
}

pub(crate) fn is_on_gpu(array: &Bound<'_, PyAny>) -> bool {
    let answer =
        helpers(array.py()).and_then(|helpers| helpers.call_method1("is_on_gpu", (array,)));
    answer.and_then(|answer| answer.is_truthy()).unwrap_or(false)
}

/// The GPU with this number, or by default the rank's own. Collective.
fn open(py: Python<'_>, comm: &ndhalo::Communicator, gpu: Given<'_, '_>) -> PyResult<Gpu> {
    let ordinal = agreed(py, comm, || {
        helpers(py)?.call_method0("load_nvrtc")?;
        gpu.map(|gpu| count(gpu, "`gpu`")).transpose()
    })?;
    released(py, || ordinal.map_or_else(|| Gpu::of(comm), |ordinal| comm.agree(Gpu::new(ordinal))))
}

/// # Safety
///
/// As for [`Gpu::on_stream`]. The protocols number the default streams as the driver does.
unsafe fn on_stream(gpu: &Gpu, stream: usize) -> Gpu {
    // SAFETY: the contract is the same.
    unsafe { gpu.on_stream(std::ptr::with_exposed_provenance_mut(stream)) }
}

/// Tells the GPU of the numbers that the library takes for plain bytes.
fn typed(view: DeviceView<'_>, element: Type) -> ndhalo::Result<DeviceView<'_>> {
    match element {
        Type::F16 => view.computing_as(Arithmetic::Half),
        Type::Bool => view.computing_as(Arithmetic::Logical),
        _ => Ok(view),
    }
}

/// One of a plan's six calls.
#[derive(Clone, Copy)]
struct DeviceCall {
    phase: Phase,
    op: Option<OpKind>,
}

impl DeviceCall {
    fn exchange(phase: Phase) -> Self {
        Self { phase, op: None }
    }

    /// A function is refused here, so that a reduce with one never begins.
    fn reduce(phase: Phase, op: Given<'_, '_>) -> PyResult<Self> {
        let op = Op::<f64>::kind(&AnyOp::parse(op)?);
        require!(
            op != OpKind::Custom,
            "`op` is a function, which a GPU cannot run; use \"plus\", \"max\", \"min\", \"multiplies\" or \"second\""
        );
        Ok(Self { phase, op: Some(op) })
    }

    fn make(
        self,
        plan: &mut ndhalo::cuda::DeviceHalo,
        views: &mut [DeviceView<'_>],
    ) -> ndhalo::Result<()> {
        match (self.op, self.phase) {
            (None, Phase::Whole) => plan.exchange(views),
            (None, Phase::Begin) => plan.exchange_begin(views),
            (None, Phase::Finalize) => plan.exchange_finalize(views),
            (Some(op), Phase::Whole) => plan.reduce(views, op),
            (Some(_), Phase::Begin) => plan.reduce_begin(views),
            (Some(op), Phase::Finalize) => plan.reduce_finalize(views, op),
        }
    }
}
