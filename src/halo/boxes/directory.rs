//! Finds the owners of cells when each rank names its own box. An even grid of bins covers the
//! array, and each rank keeps the boxes that touch its bin, so none needs them all.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use itertools::Itertools;

use super::grid::{Nodes, ProcessGrid};
use crate::error::error;
use crate::{Communicator, Result};

pub(super) type Cells = Vec<Range<usize>>;

pub(super) fn meet(a: &[Range<usize>], b: &[Range<usize>]) -> bool {
    a.iter().zip(b).all(|(a, b)| a.start.max(b.start) < a.end.min(b.end))
}

#[derive(Debug)]
pub(super) struct Directory {
    bins: ProcessGrid,
    /// The ranks whose boxes touch this rank's bin.
    listed: Vec<(usize, Cells)>,
}

impl Directory {
    /// Collective. Fails on all ranks if two boxes overlap.
    pub(super) fn new(comm: &Communicator, shape: &[usize], own: &Cells) -> Result<Self> {
        let bins =
            ProcessGrid::chosen(shape, &vec![true; shape.len()], comm.size(), Nodes::IGNORED);
        let entries =
            comm.sparse_exchange(bins.owners(own).map(|bin| (bin, words(own).collect_vec())))?;
        let listed = entries.into_iter().map(|(rank, words)| (rank, cells(&words))).collect_vec();
        let clash = listed.iter().tuple_combinations().find(|(a, b)| meet(&a.1, &b.1));
        comm.agree(clash.map_or(Ok(()), |((a, a_cells), (b, b_cells))| {
            Err(error!(InvalidArgument, "`owned` is {a_cells:?} on rank {a} and {b_cells:?} on rank {b}, which overlap; give each cell one owner").on_rank(*a))
        }))?;
        Ok(Self { bins, listed })
    }

    /// Every rank whose box meets any of `queries`, with that box. Collective.
    pub(super) fn owners(
        &self,
        comm: &Communicator,
        queries: &[Cells],
    ) -> Result<BTreeMap<usize, Cells>> {
        let box_words = 2 * self.bins.axes.len();
        let mut questions: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
        for query in queries {
            self.bins
                .owners(query)
                .for_each(|bin| questions.entry(bin).or_default().extend(words(query)));
        }
        let answer = |(asker, question): (usize, Vec<usize>)| {
            let asked = question.chunks(box_words).map(cells).collect_vec();
            let found = self
                .listed
                .iter()
                .filter(|(_, listed)| asked.iter().any(|query| meet(query, listed)));
            (
                asker,
                found
                    .flat_map(|(rank, listed)| [*rank].into_iter().chain(words(listed)))
                    .collect_vec(),
            )
        };
        let answers =
            comm.sparse_exchange(comm.sparse_exchange(questions)?.into_iter().map(answer))?;
        let entries: BTreeSet<_> =
            answers.iter().flat_map(|(_, answer)| answer.chunks(1 + box_words)).collect();
        Ok(entries.into_iter().map(|entry| (entry[0], cells(&entry[1..]))).collect())
    }
}

fn words(cells: &[Range<usize>]) -> impl Iterator<Item = usize> {
    cells.iter().flat_map(|range| [range.start, range.end])
}

fn cells(words: &[usize]) -> Cells {
    words.chunks(2).map(|ends| ends[0]..ends[1]).collect()
}
