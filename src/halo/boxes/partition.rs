//! One axis, cut into consecutive blocks.

use std::ops::Range;
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Partition {
    cut: Cut,
    /// Cells past the cut's end, which go to the block that holds its last cell.
    extra: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Cut {
    /// The first `len % blocks` blocks have one cell more.
    Even { len: usize, blocks: usize },
    /// Where each block ends.
    Given(Arc<[usize]>),
}

impl Cut {
    fn blocks(&self) -> usize {
        match self {
            Self::Even { blocks, .. } => *blocks,
            Self::Given(ends) => ends.len(),
        }
    }

    fn start(&self, block: usize) -> usize {
        match self {
            Self::Even { len, blocks } => block * (len / blocks) + block.min(len % blocks),
            Self::Given(ends) => block.checked_sub(1).map_or(0, |before| ends[before]),
        }
    }

    fn len(&self) -> usize {
        self.start(self.blocks())
    }
}

impl Partition {
    pub(super) fn even(len: usize, blocks: usize) -> Self {
        Self { cut: Cut::Even { len, blocks }, extra: 0 }
    }

    /// The length saturates; callers refuse one that is that long.
    pub(super) fn given(sizes: &[usize]) -> Self {
        let ends = sizes.iter().scan(0usize, |end, &size| {
            *end = end.saturating_add(size);
            Some(*end)
        });
        Self { cut: Cut::Given(ends.collect()), extra: 0 }
    }

    /// The same blocks with one more cell at the end. The axis must have a cell.
    pub(super) fn staggered(&self) -> Self {
        Self { cut: self.cut.clone(), extra: self.extra + 1 }
    }

    pub(super) fn len(&self) -> usize {
        self.cut.len() + self.extra
    }

    pub(super) fn blocks(&self) -> usize {
        self.cut.blocks()
    }

    pub(super) fn block(&self, block: usize) -> Range<usize> {
        let start = |block| match self.cut.start(block) {
            end if end == self.cut.len() => end + self.extra,
            start => start,
        };
        start(block)..start(block + 1)
    }

    /// The block that holds `cell`, which is below the length.
    pub(super) fn owner(&self, cell: usize) -> usize {
        let cell = cell.min(self.cut.len() - 1);
        match &self.cut {
            Cut::Even { len, blocks } => {
                let (short, longer) = (len / blocks, len % blocks);
                match cell.checked_sub(longer * (short + 1)) {
                    None => cell / (short + 1),
                    Some(beyond) => longer + beyond / short,
                }
            }
            Cut::Given(ends) => ends.partition_point(|&end| end <= cell),
        }
    }

    /// The blocks that hold any of `cells`.
    pub(super) fn owners(&self, cells: Range<usize>) -> Vec<usize> {
        let first = (!cells.is_empty()).then(|| self.owner(cells.start));
        let next = |&block: &usize| {
            let end = self.block(block).end;
            (end < cells.end).then(|| self.owner(end))
        };
        std::iter::successors(first, next).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_tile_the_axis_and_own_their_cells() {
        let evens = (1..12).flat_map(|len| (1..15).map(move |blocks| Partition::even(len, blocks)));
        let plain: Vec<_> = evens.chain([Partition::given(&[0, 5, 0, 1, 0])]).collect();
        for partition in plain.iter().cloned().chain(plain.iter().map(Partition::staggered)) {
            let blocks = 0..partition.blocks();
            let cells = |block| partition.block(block).map(move |cell| (cell, block));
            let expected = (0..partition.len()).map(|cell| (cell, partition.owner(cell)));
            assert!(blocks.clone().flat_map(cells).eq(expected), "{partition:?}");
            let occupied: Vec<_> = blocks.filter(|&b| !partition.block(b).is_empty()).collect();
            assert_eq!(partition.owners(0..partition.len()), occupied);
        }
    }

    #[test]
    fn the_first_blocks_take_the_remainder() {
        let partition = Partition::even(10, 4);
        assert_eq!([0, 1, 2, 3].map(|block| partition.block(block)), [0..3, 3..6, 6..8, 8..10]);
    }
}
