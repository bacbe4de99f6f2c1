//! The parts of a time step, and how the driver calls their loops.

use super::Reach;

/// The loop of one stage.
pub(super) trait Kernel: Send + Sync {
    /// # Safety
    ///
    /// The block has the stage's numbers of inputs and outputs, of its element type. Each input
    /// holds the stage's reach around the block. The outputs are apart from the inputs and from
    /// each other, and nothing else accesses them.
    unsafe fn run(&self, block: &Block<'_>);
}

/// The same rows of some consecutive planes. Positions and strides count cells.
pub(super) struct Block<'a> {
    /// For each input, the address of its first plane's address, with the others' around that.
    pub inputs: &'a [*const *mut u8],
    pub outputs: &'a [Output],
    /// The position of the first cell in an input plane.
    pub at: isize,
    /// An input plane's stride along each axis. That of the first axis is zero.
    pub strides: &'a [isize],
    /// The global index of the first cell: along the first axis, and in `index` along the others.
    /// Here a vector has two axes, the first of one cell.
    pub plane: usize,
    pub index: &'a [usize],
    /// The length of the first axis, where its index wraps round.
    pub period: usize,
    pub planes: usize,
    pub rows: usize,
    pub len: usize,
    pub step: usize,
}

pub(super) struct Output {
    /// The addresses of its planes.
    pub planes: *const *mut u8,
    /// The position of the block's first cell in a plane, and the stride between rows.
    pub at: isize,
    pub row_stride: isize,
}

impl Output {
    /// # Safety
    ///
    /// The block has this plane and row, and cells of `T`.
    #[inline(always)]
    pub(super) unsafe fn row<T>(&self, plane: usize, row: usize) -> *mut T {
        // SAFETY: by this function's contract.
        unsafe {
            (*self.planes.add(plane)).cast::<T>().offset(self.at + row as isize * self.row_stride)
        }
    }
}

impl Block<'_> {
    #[inline(always)]
    pub(super) fn row_stride(&self) -> isize {
        self.strides[self.strides.len() - 2]
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Stage {
    /// Runs the `kernel`th loop. It reads all its inputs before it writes any output.
    Compute { kernel: usize, reads: Vec<(usize, Reach)>, writes: Vec<usize> },
    /// Two fields trade their owned cells.
    Swap([usize; 2]),
}

impl Stage {
    pub(super) fn reads(&self) -> &[(usize, Reach)] {
        match self {
            Self::Compute { reads, .. } => reads,
            Self::Swap(_) => &[],
        }
    }

    pub(super) fn writes(&self) -> &[usize] {
        match self {
            Self::Compute { writes, .. } => writes,
            Self::Swap(fields) => fields,
        }
    }
}
