//! Halos at the two ends of a rank's span of a vector.

use std::ops::Range;

use super::axis::Partition;
use super::{Group, HaloImpl, Positions};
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
    /// A plan for `global_len` cells, split evenly. **Collective.**
    pub fn new(comm: &Communicator, global_len: usize, bounds: HaloBounds) -> Result<Self> {
        let partition = Partition::even(global_len, comm.size());
        let (partition, _) =
            comm.agree_on("`global_len` or `bounds`", &(global_len, bounds), partition)?;
        let own = partition.block(comm.rank());
        let (mut halo, mut wanted) = (Vec::new(), Vec::new());
        let n = partition.len() as isize;
        let origin = own.start as isize - bounds.prev as isize;
        for (mut at, end) in
            [(origin, own.start as isize), (own.end as isize, (own.end + bounds.next) as isize)]
        {
            while at < end && !own.is_empty() {
                let cell = at.rem_euclid(n) as usize;
                let peer = partition.owner(cell);
                let len = (partition.block(peer).end - cell).min((end - at) as usize);
                if bounds.periodic || (0..n).contains(&at) {
                    let start = (at - origin) as usize;
                    halo.push(SpanGroup { peer, span: start..start + len });
                    wanted.push((peer, [cell, len]));
                }
                at += len as isize;
            }
        }
        let owned: Vec<_> = comm
            .sparse_exchange(wanted)?
            .into_iter()
            .map(|(peer, w)| {
                let start = w[0] - own.start + bounds.prev;
                SpanGroup { peer, span: start..start + w[1] }
            })
            .collect();
        Self::from_groups(comm, bounds.prev + own.len() + bounds.next, &owned, &halo)
    }
}
