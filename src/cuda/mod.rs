//! Halos in the memory of NVIDIA GPUs. The driver and NVRTC are loaded at run time.
//!
//! ```no_run
//! use ndhalo::cuda::{DeviceBuffer, Gpu};
//! use ndhalo::{HaloBounds, SpanHalo, ops};
//!
//! ndhalo::run(2, |comm| {
//!     let gpu = Gpu::of(comm)?;
//!     let mut halo = SpanHalo::new(comm, 6, HaloBounds::periodic(1))?.to_device(&gpu)?;
//!     let mut cells = DeviceBuffer::from_host(&gpu, &[1.0; 5])?;
//!     halo.reduce(&mut cells, ops::Plus)?;
//!     assert_eq!(cells.to_host()?, [1.0, 2.0, 1.0, 2.0, 1.0]);
//!     Ok(())
//! })?;
//! # Ok::<(), ndhalo::Error>(())
//! ```

mod buffer;
mod context;
mod event;
mod gpu;
mod kernel;
mod memory;
mod mirror;

pub use cudarc::driver::sys as driver;

pub use self::buffer::DeviceBuffer;
pub(crate) use self::context::Context;
pub(crate) use self::event::Event;
pub use self::gpu::Gpu;
pub use self::kernel::Kernel;
pub(crate) use self::memory::{Allocation, PeerAllocation, Pinned, Share};
pub(crate) use self::mirror::Mirror;
pub use crate::array::device::{DeviceArray, DeviceVector};
pub use crate::halo::device::{Arithmetic, DeviceFields, DeviceHalo, DeviceOp, DeviceView};
