//! How the processes agree on what follows a loss, and on the job's end. It does no I/O.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use crate::error::error;
use crate::recovery::words::{Reader, Writer};
use crate::{Error, Result};

/// Stands for `None` among numbers.
const NONE: u64 = u64::MAX;

/// Later ones are greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Checkpoint {
    pub generation: u64,
    /// The era that it opens.
    pub era: u64,
    pub step: usize,
}

impl Checkpoint {
    /// Tells it from every other of the job.
    pub(super) fn id(&self) -> u64 {
        self.generation << 32 | self.era
    }
}

/// Where a process stands. While it knows of a loss that no verdict covers, it only gains snapshots.
#[derive(Clone, Debug)]
pub(super) struct Report {
    pub lost: Vec<usize>,
    /// The losses that its latest verdict covers.
    pub verdict: usize,
    pub rank: Option<usize>,
    pub committed: Option<Checkpoint>,
    /// The id and the rank of each snapshot that it holds.
    pub holds: Vec<(u64, usize)>,
    /// The first era that a spare could replay against its log.
    pub serves_from: u64,
    pub is_done: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Verdict {
    pub lost: Vec<usize>,
    pub rolls_back: bool,
    /// Each rank's process.
    pub roster: Vec<usize>,
    /// The ranks that spares take.
    pub vacant: Vec<usize>,
    pub checkpoint: Option<Checkpoint>,
    /// For each rank, a process that has its snapshot.
    pub holders: Vec<usize>,
}

pub(super) enum Message {
    Report(Report),
    Verdict(Verdict),
    End(Result<()>),
}

/// What the leader knows beside the reports.
pub(super) struct Job {
    pub ranks: usize,
    pub generation: u64,
    pub has_disk: bool,
}

/// The verdict on the losses that all of the living have reported.
pub(super) fn judge(
    reports: &BTreeMap<usize, Report>,
    lost: &[usize],
    job: &Job,
) -> Result<Verdict> {
    let mut roster = vec![None; job.ranks];
    for (&process, report) in reports {
        report.rank.inspect(|&rank| roster[rank] = Some(process));
    }
    let vacant = roster.iter().positions(Option::is_none).collect_vec();
    let remedy = match job.has_disk {
        true => "start the job again, and it goes on from the last checkpoint on disk",
        false => "give the job more spares, or a folder for checkpoints",
    };
    let mut spares = reports.iter().filter(|(_, report)| report.rank.is_none()).map(|(&it, _)| it);
    let roster: Option<Vec<_>> = roster.iter().map(|it| it.or_else(|| spares.next())).collect();
    let roster = roster.ok_or_else(|| {
        error!(RankLost, "ranks {vacant:?} are lost, and too few spares are left; {remedy}")
    })?;

    // One that has committed a checkpoint has seen that all hold their parts of it.
    let mut checkpoint = reports.values().filter_map(|report| report.committed).max();
    let mut holders = vec![None; job.ranks];
    for (&process, report) in reports {
        for &(id, rank) in &report.holds {
            let is_better = holders[rank].is_none() || roster[rank] == process;
            if is_better && checkpoint.is_some_and(|checkpoint| checkpoint.id() == id) {
                holders[rank] = Some(process);
            }
        }
    }
    if let Some(rank) = holders.iter().position(Option::is_none)
        && checkpoint.take().is_some()
        && !job.has_disk
        // A single rank has no buddy, and starts from the beginning.
        && job.ranks > 1
    {
        return Err(error!(
            RankLost,
            "rank {rank} and its buddy are both lost, and with them its checkpoint; give the job \
             a folder for checkpoints"
        ));
    }
    let logs_suffice = checkpoint.is_some_and(|checkpoint| {
        checkpoint.generation == job.generation
            && reports.values().all(|report| report.serves_from <= checkpoint.era)
    });
    let are_in_step = reports.values().map(|report| report.verdict).all_equal();
    let rolls_back = !(are_in_step && (vacant.is_empty() || vacant.len() == 1 && logs_suffice));
    let holders = holders.into_iter().flatten().filter(|_| checkpoint.is_some()).collect();
    Ok(Verdict { lost: lost.to_vec(), rolls_back, roster, vacant, checkpoint, holders })
}

/// For each rank, the one that keeps its snapshots: one of the next node, or else the next rank.
pub(super) fn buddies(nodes: &[usize]) -> Vec<usize> {
    let ranks_of = nodes.iter().copied().zip(0..).into_group_map();
    let order = BTreeSet::from_iter(nodes).into_iter().map(|node| &ranks_of[node]).collect_vec();
    let mut buddies = vec![0; nodes.len()];
    for (here, next) in order.iter().circular_tuple_windows() {
        for (place, &rank) in here.iter().enumerate() {
            buddies[rank] = next[(place + usize::from(order.len() == 1)) % next.len()];
        }
    }
    buddies
}

fn write_checkpoint(writer: &mut Writer<'_>, checkpoint: Option<Checkpoint>) {
    writer.numbers(checkpoint.into_iter().flat_map(|it| [it.generation, it.era, it.step as u64]));
}

fn read_checkpoint(reader: &mut Reader<'_>) -> Result<Option<Checkpoint>> {
    let numbers = reader.numbers()?.into_iter().collect_tuple();
    Ok(numbers.map(|(generation, era, step)| Checkpoint { generation, era, step: step as usize }))
}

impl Message {
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut writer = Writer::default();
        match self {
            Self::Report(report) => {
                writer.number(0).sizes(&report.lost).size(report.verdict);
                writer.number(report.rank.map_or(NONE, |rank| rank as u64));
                write_checkpoint(&mut writer, report.committed);
                writer.numbers(report.holds.iter().flat_map(|&(id, rank)| [id, rank as u64]));
                writer.number(report.serves_from).number(report.is_done.into());
            }
            Self::Verdict(verdict) => {
                writer.number(1).sizes(&verdict.lost).number(verdict.rolls_back.into());
                writer.sizes(&verdict.roster).sizes(&verdict.vacant);
                write_checkpoint(&mut writer, verdict.checkpoint);
                writer.sizes(&verdict.holders);
            }
            Self::End(Ok(())) => drop(writer.number(2)),
            Self::End(Err(error)) => drop(writer.number(3).bytes(error.to_bytes())),
        }
        writer.to_vec()
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let reader = &mut Reader(bytes);
        let hold = |(id, rank)| (id, rank as usize);
        Ok(match reader.number()? {
            0 => Self::Report(Report {
                lost: reader.sizes()?,
                verdict: reader.size()?,
                rank: Some(reader.number()?).filter(|&it| it != NONE).map(|rank| rank as usize),
                committed: read_checkpoint(reader)?,
                holds: reader.numbers()?.into_iter().tuples().map(hold).collect(),
                serves_from: reader.number()?,
                is_done: reader.number()? != 0,
            }),
            1 => Self::Verdict(Verdict {
                lost: reader.sizes()?,
                rolls_back: reader.number()? != 0,
                roster: reader.sizes()?,
                vacant: reader.sizes()?,
                checkpoint: read_checkpoint(reader)?,
                holders: reader.sizes()?,
            }),
            2 => Self::End(Ok(())),
            _ => Self::End(Err(Error::from_bytes(reader.bytes()?))),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buddy_is_on_another_node_where_there_is_one() {
        for nodes in [&[0, 0, 2, 2][..], &[5, 1, 5, 1, 9], &[0, 0, 0, 0, 4], &[3, 2, 1]] {
            let is_elsewhere = |(rank, buddy): (usize, usize)| nodes[rank] != nodes[buddy];
            assert!(buddies(nodes).into_iter().enumerate().all(is_elsewhere), "{nodes:?}");
        }
        assert_eq!(buddies(&[0, 0, 2, 2, 4, 4]), [2, 3, 4, 5, 0, 1]);
        assert_eq!(buddies(&[7, 7, 7]), [1, 2, 0]);
        assert_eq!(buddies(&[7]), [0]);
    }
}
