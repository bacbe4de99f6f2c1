//! The peer on a GPU: one `cudaMemcpy3DAsync` a face, for a rank that is its own neighbour.

use ndhalo::Result;
use ndhalo::cuda::driver::{self, CUmemorytype};

use super::DeviceField;
use crate::measure::Contender;
use crate::pattern::{Direction, Layout, Pattern};

const CELL: usize = size_of::<f64>();

pub struct Copies(Vec<driver::CUDA_MEMCPY3D>);

impl Copies {
    /// The axes take turns from last to first, each carrying the ghosts of those before it, so six
    /// copies fill the edges and corners too.
    pub fn new(pattern: &Pattern) -> Option<Self> {
        let (Layout::Array(grid), Direction::Exchange) = (pattern.layout, pattern.direction) else {
            return None;
        };
        let [_, rows, columns] = grid.local_shape();
        let face = |axis: usize, from: usize, to: usize| {
            let (mut source, mut extent) = (grid.widths, [grid.side; 3]);
            for done in axis + 1..3 {
                (source[done], extent[done]) = (0, grid.local_shape()[done]);
            }
            let mut target = source;
            (source[axis], target[axis], extent[axis]) = (from, to, grid.widths[axis]);
            driver::CUDA_MEMCPY3D {
                srcXInBytes: source[2] * CELL,
                srcY: source[1],
                srcZ: source[0],
                srcLOD: 0,
                srcMemoryType: CUmemorytype::CU_MEMORYTYPE_DEVICE,
                srcHost: std::ptr::null(),
                srcDevice: 0,
                srcArray: std::ptr::null_mut(),
                reserved0: std::ptr::null_mut(),
                srcPitch: columns * CELL,
                srcHeight: rows,
                dstXInBytes: target[2] * CELL,
                dstY: target[1],
                dstZ: target[0],
                dstLOD: 0,
                dstMemoryType: CUmemorytype::CU_MEMORYTYPE_DEVICE,
                dstHost: std::ptr::null_mut(),
                dstDevice: 0,
                dstArray: std::ptr::null_mut(),
                reserved1: std::ptr::null_mut(),
                dstPitch: columns * CELL,
                dstHeight: rows,
                WidthInBytes: extent[2] * CELL,
                Height: extent[1],
                Depth: extent[0],
            }
        };
        let faces = (0..3).rev().filter(|&axis| grid.widths[axis] > 0).flat_map(|axis| {
            let width = grid.widths[axis];
            [face(axis, grid.side, 0), face(axis, width, grid.side + width)]
        });
        (grid.ranks == [1; 3]).then(|| Self(faces.collect()))
    }
}

impl Contender<DeviceField> for Copies {
    fn name(&self) -> &'static str {
        "memcpy3d"
    }

    fn exchange(&mut self, field: &mut DeviceField) -> Result<()> {
        field.gpu().with_context(|| {
            self.0.iter_mut().try_for_each(|copy| {
                (copy.srcDevice, copy.dstDevice) = (field.cells.address(), field.cells.address());
                // SAFETY: both faces are within the array that the field was made for.
                field.call(|stream| unsafe { driver::cuMemcpy3DAsync_v2(copy, stream) })
            })
        })
    }
}
