//! A timeline of bounded size, in the Trace Event format that Perfetto opens. Each rank keeps its
//! first slices, which show the pattern, and the longest of the rest, which show what went wrong.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fmt::Write;

use bytemuck::{Contiguous, Pod, Zeroable};
use serde_json::json;

use super::summary::Summary;
use crate::observe::Kind;

const MOST_SLICES_A_RANK: usize = 1_000;
const MOST_SLICES: usize = 100_000;

/// What a slice shows.
#[derive(Clone, Copy)]
pub(super) enum Name {
    Call(Kind),
    /// A call in which nothing started or completed.
    Poll,
    Region(u32),
}

/// Names are numbered with the kinds first.
const POLL: u64 = Kind::MAX_VALUE as u64 + 1;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Slice {
    duration: u64,
    start: u64,
    name: u64,
}

pub(super) struct Timeline {
    /// Of each of the two lists.
    room: usize,
    first: Vec<Slice>,
    longest: BinaryHeap<Reverse<Slice>>,
    left_out: u64,
}

impl Timeline {
    pub(super) fn for_one_of(ranks: usize) -> Self {
        let room = (MOST_SLICES / ranks).min(MOST_SLICES_A_RANK) / 2;
        Self {
            room,
            first: Vec::with_capacity(room),
            longest: BinaryHeap::with_capacity(room),
            left_out: 0,
        }
    }

    pub(super) fn add(&mut self, name: Name, start: u64, end: u64) {
        let name = match name {
            Name::Call(kind) => kind as u64,
            Name::Poll => POLL,
            Name::Region(region) => POLL + 1 + u64::from(region),
        };
        let slice = Slice { duration: end.saturating_sub(start), start, name };
        if self.first.len() < self.room {
            self.first.push(slice);
        } else if self.longest.len() < self.room {
            self.longest.push(Reverse(slice));
        } else {
            self.left_out += 1;
            if let Some(mut shortest) =
                self.longest.peek_mut().filter(|shortest| shortest.0 < slice)
            {
                shortest.0 = slice;
            }
        }
    }

    /// Those kept, each before those within it, and how many were not.
    pub(super) fn slices(&self) -> (Vec<Slice>, u64) {
        let mut slices = self.first.clone();
        slices.extend(self.longest.iter().map(|slice| slice.0));
        slices.sort_unstable_by_key(|slice| (slice.start, Reverse(slice.duration)));
        (slices, self.left_out)
    }
}

pub(super) fn to_json(ranks: &[Summary]) -> String {
    let kinds = (0..=Kind::MAX_VALUE).filter_map(Kind::from_integer).map(Kind::name);
    let calls: Vec<_> = kinds.chain(["poll"]).map(|name| json!(name).to_string()).collect();
    let process = json!({"ph": "M", "pid": 1, "name": "process_name", "args": {"name": "ndhalo"}});
    let mut events = process.to_string();
    for (rank, summary) in
        ranks.iter().enumerate().filter(|(_, summary)| !summary.slices.is_empty())
    {
        let regions: Vec<_> =
            summary.regions.iter().map(|(name, _)| json!(name).to_string()).collect();
        // Perfetto takes thread zero for the system's idle task.
        let (thread, name) = (rank + 1, json!({"name": format!("rank {rank}")}));
        events += &format!(
            ",\n{}",
            json!({"ph": "M", "pid": 1, "tid": thread, "name": "thread_name", "args": name})
        );
        for slice in &summary.slices {
            let number = slice.name as usize;
            let name = calls.get(number).unwrap_or_else(|| &regions[number - calls.len()]);
            let [start, duration] = [slice.start, slice.duration].map(Microseconds);
            write!(events, ",\n{{\"ph\":\"X\",\"pid\":1,\"tid\":{thread},\"ts\":{start},\"dur\":{duration},\"name\":{name}}}")
                .expect("a string takes any text");
        }
    }
    let left_out: u64 = ranks.iter().map(|summary| summary.totals.left_out).sum();
    format!(
        "{{\"traceEvents\":[\n{events}\n],\"otherData\":{}}}\n",
        json!({"slices_left_out": left_out})
    )
}

/// Nanoseconds, written without the cost of formatting a float.
struct Microseconds(u64);

impl std::fmt::Display for Microseconds {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}.{:03}", self.0 / 1000, self.0 % 1000)
    }
}
