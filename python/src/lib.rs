//! The compiled part of the Python package. It converts arguments and results; the library does
//! the work.

mod arguments;
mod array;
mod boxes;
mod call;
mod communicator;
mod cuda;
mod element;
mod error;
mod gil;
mod halos;
mod job;
mod lent;
mod mesh;
mod mpi;
mod ops;
mod recovery;
mod settings;
mod stencil;
mod views;

/// Import `ndhalo` instead.
#[pyo3::pymodule(gil_used = true)]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::array::{DistributedArray, DistributedVector};
    #[pymodule_export]
    use crate::boxes::{BoxHalo, BoxLayout, Decomposition, Redistribution, Region};
    #[pymodule_export]
    use crate::call::{InFlight, Neighbour};
    #[pymodule_export]
    use crate::communicator::{
        Batch, Communicator, Message, RegionScope, Request, Requests, Status, wait_all, wait_any,
    };
    #[pymodule_export]
    use crate::cuda::{DeviceArray, DeviceHalo, DeviceMemory, gpu_of, read_dlpack};
    #[pymodule_export]
    use crate::halos::{Halo, SpanHalo, UnstructuredHalo};
    #[pymodule_export]
    use crate::job::{Seat, fail, failed_here, launch, leave};
    #[pymodule_export]
    use crate::mesh::{
        Graph, IndexMap, Isometry, Mesh, MeshField, MeshPart, Migration, RaggedField, SharedNodes,
        curve, metis,
    };
    #[pymodule_export]
    use crate::recovery::{Log, Loop, Recovery};
    #[pymodule_export]
    use crate::settings::Settings;
    #[pymodule_export]
    use crate::stencil::Stencil;

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        let (py, hook) = (module.py(), wrap_pyfunction!(crate::gil::count_fork, module)?);
        let hooks = pyo3::types::IntoPyDict::into_py_dict([("after_in_child", hook)], py)?;
        py.import("os")?.call_method("register_at_fork", (), Some(&hooks))?;
        // `ndhalo.__all__` lists what is public, so this module keeps no list of its own.
        module.delattr("__all__")
    }

    #[pymodule_export]
    #[expect(non_upper_case_globals, reason = "Python's name")]
    const __version__: &str = env!("CARGO_PKG_VERSION");
}
