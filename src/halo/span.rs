//! Halos at the two ends of a rank's span of a vector.

use std::ops::Range;

use super::boxes::{BoxGroup, BoxLayout, Decomposition, MAX_CELLS};
use super::{Group, HaloImpl, Positions};
use crate::error::ensure;
use crate::{Communicator, Result};

/// How many ghosts lie before and after a rank's cells, and whether the axis wraps round.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct HaloBounds {
    /// The ghosts before the owned cells.
    pub prev: usize,
    /// The ghosts after them.
    pub next: usize,
    /// Whether the last cell and the first are neighbours. If not, ghosts past the ends are left
    /// as they are.
    pub periodic: bool,
}

impl HaloBounds {
    /// `width` ghosts on each side of an axis that wraps round.
    pub const fn periodic(width: usize) -> Self {
        Self { prev: width, next: width, periodic: true }
    }

    /// `width` ghosts on each side of an axis that ends.
    pub const fn open(width: usize) -> Self {
        Self { prev: width, next: width, periodic: false }
    }
}

/// A peer and consecutive local positions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SpanGroup {
    /// The rank at the other end.
    pub peer: usize,
    /// The positions.
    pub span: Range<usize>,
}

impl Group for SpanGroup {
    fn peer(&self) -> usize {
        self.peer
    }

    fn positions(&self, out: &mut Positions) {
        out.push_run(self.span.clone());
    }
}

/// The halo of a vector whose buffers hold `[prev ghosts | owned cells | next ghosts]`.
pub type SpanHalo = HaloImpl<SpanGroup>;

impl SpanHalo {
    /// A plan for `global_len` cells, split evenly: the first `global_len % size` ranks own one
    /// more. A halo may be wider than a neighbour's block. A rank that owns nothing takes no part.
    /// **Collective.**
    ///
    /// ```
    /// ndhalo::run(2, |comm| {
    ///     let mut halo = ndhalo::SpanHalo::new(comm, 4, ndhalo::HaloBounds::periodic(1))?;
    ///     let mut cells = [[9, 0, 1, 9], [9, 2, 3, 9]][comm.rank()];
    ///     halo.exchange(&mut cells)?;
    ///     assert_eq!(cells, [[3, 0, 1, 2], [1, 2, 3, 0]][comm.rank()]);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), ndhalo::Error>(())
    /// ```
    pub fn new(comm: &Communicator, global_len: usize, bounds: HaloBounds) -> Result<Self> {
        let check = || {
            ensure!(
                global_len <= MAX_CELLS,
                InvalidArgument,
                "`global_len` is {global_len}, which overflows; use at most {MAX_CELLS} cells"
            );
            Ok(())
        };
        comm.agree_on("`global_len` or `bounds`", &(global_len, bounds), check())?;
        Self::over(&Decomposition::with_grid(comm, &[global_len], &[comm.size()])?, bounds)
    }

    /// A plan for the spans of a decomposition with one axis. **Collective.**
    pub fn over(decomposition: &Decomposition, bounds: HaloBounds) -> Result<Self> {
        let layout = BoxLayout::new(decomposition, [bounds].into())?;
        let span =
            |BoxGroup { peer, start, axes }| SpanGroup { peer, span: start..start + axes[0].0 };
        let [owned, halo] = layout
            .groups(&layout.contiguous())
            .map(|groups| Vec::from_iter(groups.into_iter().map(span)));
        Self::from_groups(decomposition.comm(), layout.local_shape[0], &owned, &halo)
    }
}
