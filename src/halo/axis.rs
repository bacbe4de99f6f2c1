//! One axis, cut into consecutive blocks. Pure arithmetic, with no communicator.

use std::ops::Range;
use std::sync::Arc;

use crate::Result;
use crate::error::error;

/// Coordinates past the ends of an axis must fit a signed number.
pub(crate) const MAX_LEN: usize = isize::MAX as usize / 4;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Partition {
    /// The first `len % blocks` blocks have one cell more.
    Even { len: usize, blocks: usize },
    /// Where each block ends.
    Given(Arc<[usize]>),
}

impl Partition {
    pub(crate) fn even(len: usize, blocks: usize) -> Result<Self> {
        if len > MAX_LEN {
            return Err(too_long());
        }
        Ok(Self::Even { len, blocks })
    }

    pub(crate) fn given(sizes: &[usize]) -> Result<Self> {
        let mut end = 0usize;
        let next_end = |&size: &usize| {
            end = end.checked_add(size).filter(|&end| end <= MAX_LEN)?;
            Some(end)
        };
        sizes.iter().map(next_end).collect::<Option<_>>().map(Self::Given).ok_or_else(too_long)
    }

    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Even { len, .. } => *len,
            Self::Given(ends) => ends.last().copied().unwrap_or(0),
        }
    }

    pub(crate) fn block(&self, block: usize) -> Range<usize> {
        let start = |block: usize| match self {
            Self::Even { len, blocks } => block * (len / blocks) + block.min(len % blocks),
            Self::Given(ends) => block.checked_sub(1).map_or(0, |before| ends[before]),
        };
        start(block)..start(block + 1)
    }

    /// The block that holds `cell`, which is below the length.
    pub(crate) fn owner(&self, cell: usize) -> usize {
        match self {
            Self::Even { len, blocks } => {
                let (short, longer) = (len / blocks, len % blocks);
                match cell.checked_sub(longer * (short + 1)) {
                    None => cell / (short + 1),
                    Some(beyond) => longer + beyond / short,
                }
            }
            Self::Given(ends) => ends.partition_point(|&end| end <= cell),
        }
    }
}

fn too_long() -> crate::Error {
    error!(InvalidArgument, "an axis has more than {MAX_LEN} cells; check its length for overflow")
}
