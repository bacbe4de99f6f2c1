//! Keeps one rank's account, in bounded memory. Times are nanoseconds since the profile began.

use std::time::Duration;

use bytemuck::Contiguous;
use rustc_hash::FxHashMap;

use super::path::{Clock, REGION_BITS, Scale};
use super::summary::{KindTotals, PeerTotals, PlanTotals, Summary, Totals};
use super::timeline::{Name, Timeline};
use crate::observe::{Kind, Record};

/// Further regions share one name, and further plans the id zero.
const MAX_REGIONS: usize = (1 << REGION_BITS) - 1;
const MAX_PLANS: usize = 1024;

/// Each slice of the timeline repeats its name.
const LONGEST_NAME: usize = 200;

const NO_REGION: &str = "(no region)";

pub(super) struct Recorder {
    clock: Clock,
    /// How many calls that communicate are under way, and what the outermost is for.
    depth: usize,
    call: Option<Kind>,
    /// When the rank last began to work or to communicate.
    since: u64,
    regions: Vec<(String, u64)>,
    region_numbers: FxHashMap<String, u32>,
    /// Each with its start, the innermost last.
    open_regions: Vec<(u32, u64)>,
    kinds: Vec<KindTotals>,
    plans: FxHashMap<u64, PlanTotals>,
    peers: FxHashMap<(u64, usize), [u64; 2]>,
    timeline: Timeline,
}

impl Recorder {
    pub(super) fn new(rank: usize, ranks: usize) -> Self {
        Self {
            clock: Clock::new(rank, Scale::of(ranks)),
            depth: 0,
            call: None,
            since: 0,
            regions: vec![(NO_REGION.into(), 0)],
            region_numbers: FxHashMap::from_iter([(NO_REGION.into(), 0)]),
            open_regions: Vec::new(),
            kinds: vec![KindTotals::default(); usize::from(Kind::MAX_VALUE) + 1],
            plans: FxHashMap::default(),
            peers: FxHashMap::default(),
            timeline: Timeline::for_one_of(ranks),
        }
    }

    pub(super) fn stamp(&self) -> u64 {
        self.clock.stamp()
    }

    /// Counts the work up to `now`, unless the rank is communicating.
    fn catch_up(&mut self, now: u64) {
        if self.depth == 0 && now > self.since {
            let region = self.open_regions.last().map_or(0, |&(region, _)| region);
            self.clock.work([self.since, now], region);
            self.regions[region as usize].1 += now - self.since;
            self.since = now;
        }
    }

    pub(super) fn enter(&mut self, now: u64) {
        self.catch_up(now);
        self.depth += 1;
    }

    pub(super) fn leave(&mut self, now: u64) {
        self.depth -= 1;
        if self.depth == 0 {
            // Threads of one rank may report out of order.
            let (start, end, call) = (self.since, now.max(self.since), self.call.take());
            if let Some(kind) = call {
                self.kinds[kind as usize].time += end - start;
            }
            self.timeline.add(call.map_or(Name::Poll, Name::Call), start, end);
            self.since = end;
        }
    }

    pub(super) fn start(&mut self, Record { kind, bytes, scope, .. }: Record) {
        self.call.get_or_insert(kind);
        let totals = &mut self.kinds[kind as usize];
        (totals.started, totals.bytes) = (totals.started + 1, totals.bytes + bytes as u64);
        if matches!(kind, Kind::HaloExchange | Kind::HaloReduce) {
            self.plan(scope).calls += 1;
        }
    }

    pub(super) fn complete(&mut self, operation: Record, stamp: u64) {
        self.call.get_or_insert(operation.kind);
        self.clock.receive(stamp);
    }

    fn plan(&mut self, plan: u64) -> &mut PlanTotals {
        let plan =
            if self.plans.len() < MAX_PLANS || self.plans.contains_key(&plan) { plan } else { 0 };
        self.plans.entry(plan).or_insert(PlanTotals { plan, ..PlanTotals::default() })
    }

    pub(super) fn trade(&mut self, plan: u64, peer: usize, [sent, received]: [usize; 2]) {
        let plan = self.plan(plan).plan;
        let totals = self.peers.entry((plan, peer)).or_default();
        *totals = [totals[0] + sent as u64, totals[1] + received as u64];
    }

    pub(super) fn spend(&mut self, plan: u64, times: [Duration; 3]) {
        let totals = self.plan(plan).times.iter_mut();
        totals.zip(times).for_each(|(total, time)| *total += time.as_nanos() as u64);
    }

    fn region(&mut self, name: &str) -> u32 {
        let name = &name[..name.floor_char_boundary(LONGEST_NAME)];
        if let Some(&number) = self.region_numbers.get(name) {
            return number;
        }
        let number = self.regions.len().min(MAX_REGIONS) as u32;
        if self.regions.len() < MAX_REGIONS {
            self.region_numbers.insert(name.into(), number);
            self.regions.push((name.into(), 0));
        } else {
            self.regions.resize_with(MAX_REGIONS + 1, || ("(other regions)".into(), 0));
        }
        number
    }

    pub(super) fn enter_region(&mut self, name: &str, now: u64) {
        self.catch_up(now);
        let region = self.region(name);
        self.open_regions.push((region, now));
    }

    pub(super) fn leave_region(&mut self, name: &str, now: u64) {
        self.catch_up(now);
        let region = self.region(name);
        if let Some(at) = self.open_regions.iter().rposition(|open| open.0 == region) {
            self.timeline.add(Name::Region(region), self.open_regions.remove(at).1, now);
        }
    }

    pub(super) fn end(&mut self, now: u64) -> Summary {
        self.catch_up(now);
        for (region, start) in self.open_regions.drain(..) {
            self.timeline.add(Name::Region(region), start, now);
        }
        let ((first_mark, notes), (slices, left_out)) =
            (self.clock.notes(), self.timeline.slices());
        let peer = |(&(plan, peer), &bytes): (&(u64, usize), _)| PeerTotals {
            plan,
            peer: peer as u64,
            bytes,
        };
        Summary {
            totals: Totals {
                elapsed: now,
                useful: self.regions.iter().map(|(_, time)| time).sum(),
                stamp: self.stamp(),
                first_mark: first_mark as u64,
                left_out,
            },
            notes: notes.to_vec(),
            regions: self.regions.clone(),
            kinds: self.kinds.clone(),
            plans: self.plans.values().copied().collect(),
            peers: self.peers.iter().map(peer).collect(),
            slices,
        }
    }
}
