//! These need the real NVRTC.

use ndhalo::cuda::{Gpu, Kernel};
use ndhalo::{ErrorKind, HaloBounds, SpanHalo};

use crate::common::assert_error;
use crate::streams::KERNELS;

#[test]
fn the_kernels_compile_and_mistakes_are_explained() {
    ndhalo::run(1, |comm| {
        let gpu = &Gpu::of(comm)?;
        SpanHalo::new(comm, 1, HaloBounds::periodic(1))?.to_device(gpu)?;
        Kernel::compile(gpu, KERNELS, "gate")?;
        assert_error(
            Kernel::compile(gpu, KERNELS, "absent"),
            ErrorKind::System,
            &["the kernel `absent`"],
        );
        let mistaken = Kernel::compile(gpu, "__global__ void f() { undeclared(); }", "f");
        assert_error(mistaken, ErrorKind::InvalidArgument, &["does not compile", "undeclared"]);
        Ok(())
    })
    .unwrap();
}
