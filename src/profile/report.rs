//! The job's profile, as `profile.json` and as text.

use std::collections::BTreeMap;
use std::fmt;

use bytemuck::Contiguous;
use itertools::Itertools;
use serde_json::{Value, json};

use super::path::{self, Scale};
use super::summary::{KindTotals, PlanTotals, Summary};
use crate::observe::Kind;

/// The text lists this many of anything.
const MOST_LISTED: usize = 5;

pub(super) struct Report<'a> {
    ranks: &'a [Summary],
    /// In seconds: T, C, and the mean and greatest U.
    run: f64,
    critical_path: f64,
    mean_useful: f64,
    most_useful: f64,
    /// Shares of the critical path, the greatest first.
    path: Vec<((usize, &'a str), f64)>,
    /// Each rank's totals, by plan.
    plans: BTreeMap<u64, Vec<(usize, &'a PlanTotals)>>,
}

fn seconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 * 1e-9
}

/// A factor of efficiency. Where no time has passed, none was lost.
fn fraction(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { (part / whole).min(1.0) } else { 1.0 }
}

/// Adds up the shares of equal keys, and puts the greatest first.
fn ranked<K: Ord>(shares: impl Iterator<Item = (K, f64)>) -> Vec<(K, f64)> {
    let mut totals = BTreeMap::<K, f64>::new();
    shares.for_each(|(key, share)| *totals.entry(key).or_default() += share);
    totals.into_iter().sorted_by(|a, b| b.1.total_cmp(&a.1)).collect()
}

impl<'a> Report<'a> {
    pub(super) fn of(ranks: &'a [Summary]) -> Self {
        let greatest = |of: fn(&Summary) -> u64| ranks.iter().map(of).max().unwrap_or(0);
        let stamp = greatest(|rank| rank.totals.stamp);
        let critical_path = seconds(Scale::of(ranks.len()).nanoseconds(stamp));
        let notes = ranks.iter().map(|rank| (rank.totals.first_mark as usize, &rank.notes[..]));
        let named = |((rank, region), share): ((usize, u32), f64)| {
            ((rank, ranks[rank].regions[region as usize].0.as_str()), share)
        };
        let mut plans = BTreeMap::<_, Vec<_>>::new();
        for (rank, summary) in ranks.iter().enumerate() {
            summary
                .plans
                .iter()
                .for_each(|totals| plans.entry(totals.plan).or_default().push((rank, totals)));
        }
        Self {
            ranks,
            // The ranks' origins differ a little, so a chain across them can outlast each.
            run: seconds(greatest(|rank| rank.totals.elapsed)).max(critical_path),
            critical_path,
            mean_useful: ranks.iter().map(|rank| seconds(rank.totals.useful)).sum::<f64>()
                / ranks.len() as f64,
            most_useful: seconds(greatest(|rank| rank.totals.useful)),
            path: ranked(path::trace(stamp, &notes.collect_vec()).into_iter().map(named)),
            plans,
        }
    }

    /// Parallel efficiency, and its factors: load balance, serialisation and transfer.
    fn factors(&self) -> [f64; 4] {
        [
            fraction(self.mean_useful, self.run),
            fraction(self.mean_useful, self.most_useful),
            fraction(self.most_useful, self.critical_path),
            fraction(self.critical_path, self.run),
        ]
    }

    fn path_by_rank(&self) -> Vec<(usize, f64)> {
        ranked(self.path.iter().map(|&((rank, _), share)| (rank, share)))
    }

    fn path_by_region(&self) -> Vec<(&str, f64)> {
        ranked(self.path.iter().map(|&((_, region), share)| (region, share)))
    }

    /// Each kind that was used, over all ranks, the slowest first.
    fn kinds(&self) -> impl Iterator<Item = (&'static str, KindTotals)> {
        let of_kind = |kind: Kind| {
            let each = self.ranks.iter().map(|rank| rank.kinds[kind as usize]);
            let add = |a: KindTotals, b: KindTotals| KindTotals {
                started: a.started + b.started,
                bytes: a.bytes + b.bytes,
                time: a.time + b.time,
            };
            (kind.name(), each.fold(KindTotals::default(), add))
        };
        let kinds = (0..=Kind::MAX_VALUE).filter_map(Kind::from_integer).map(of_kind);
        kinds.filter(|(_, totals)| totals.started > 0).sorted_by_key(|(_, totals)| !totals.time)
    }

    /// One rank's bytes on one plan, sent and received, by peer.
    fn peers(&self, rank: usize, plan: u64) -> impl Iterator<Item = (u64, [u64; 2])> {
        let peers = self.ranks[rank].peers.iter().filter(move |totals| totals.plan == plan);
        peers.map(|totals| (totals.peer, totals.bytes)).sorted()
    }

    pub(super) fn to_json(&self) -> Value {
        let [efficiency, load_balance, serialisation, transfer] = self.factors();
        let rank = |(rank, summary): (usize, &Summary)| {
            let regions =
                summary.regions.iter().map(|(name, time)| (name.as_str(), seconds(*time)));
            json!({
                "rank": rank,
                "seconds": seconds(summary.totals.elapsed),
                "useful_seconds": seconds(summary.totals.useful),
                "regions": Value::from_iter(regions),
            })
        };
        let on_plan = |&(rank, totals): &(usize, &PlanTotals)| {
            let [pack, wait, unpack] = totals.times.map(seconds);
            let peer = |(peer, [sent, received]): (u64, [u64; 2])| json!({"peer": peer, "bytes_sent": sent, "bytes_received": received});
            json!({
                "rank": rank,
                "calls": totals.calls,
                "pack_seconds": pack,
                "wait_seconds": wait,
                "unpack_seconds": unpack,
                "peers": Value::from_iter(self.peers(rank, totals.plan).map(peer)),
            })
        };
        let plan = |(plan, ranks): (&u64, &Vec<_>)| json!({"plan": plan, "ranks": Value::from_iter(ranks.iter().map(on_plan))});
        let kind = |(name, totals): (_, KindTotals)| {
            (
                name,
                json!({"started": totals.started, "bytes_given": totals.bytes, "seconds": seconds(totals.time)}),
            )
        };
        let part = |((rank, region), share): &(_, _)| json!({"rank": rank, "region": region, "share": share});
        json!({
            "parallel_efficiency": efficiency,
            "load_balance": load_balance,
            "serialisation": serialisation,
            "transfer": transfer,
            "seconds": self.run,
            "critical_path": {
                "seconds": self.critical_path,
                "ranks": Value::from_iter(self.path_by_rank().into_iter().map(|(rank, share)| json!({"rank": rank, "share": share}))),
                "regions": Value::from_iter(self.path_by_region().into_iter().map(|(region, share)| json!({"region": region, "share": share}))),
                "parts": Value::from_iter(self.path.iter().map(part)),
            },
            "ranks": Value::from_iter(self.ranks.iter().enumerate().map(rank)),
            "plans": Value::from_iter(self.plans.iter().map(plan)),
            "operations": Value::from_iter(self.kinds().map(kind)),
        })
    }

    fn write_plans(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mean_times = |ranks: &[(usize, &PlanTotals)]| {
            [0, 1, 2].map(|at| {
                seconds(ranks.iter().map(|rank| rank.1.times[at]).sum()) / ranks.len() as f64
            })
        };
        let by_time =
            ranked(self.plans.iter().map(|(&plan, ranks)| (plan, mean_times(ranks).iter().sum())));
        for (plan, _) in by_time.into_iter().take(MOST_LISTED) {
            let ranks = &self.plans[&plan];
            let (calls, [pack, wait, unpack]) = (ranks[0].1.calls, mean_times(ranks).map(Time));
            write!(
                f,
                "  plan {plan}: {calls} calls; a rank's mean pack {pack}, wait {wait}, unpack {unpack}"
            )?;
            let sent = |&(rank, _): &(usize, _)| {
                self.peers(rank, plan).map(move |(peer, bytes)| (bytes[0], rank, peer))
            };
            let is_to_another = |&(_, rank, peer): &(u64, usize, u64)| rank as u64 != peer;
            if let Some((bytes, rank, peer)) =
                ranks.iter().flat_map(sent).filter(is_to_another).max()
            {
                write!(f, "; most bytes {bytes}, from rank {rank} to {peer}")?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [efficiency, balance, serialisation, transfer] =
            self.factors().map(|factor| factor * 100.0);
        let [run, path, mean, most] =
            [self.run, self.critical_path, self.mean_useful, self.most_useful].map(Time);
        writeln!(f, "ndhalo profile: {} ranks, {run}", self.ranks.len())?;
        writeln!(f, "  parallel efficiency {efficiency:5.1}%")?;
        writeln!(
            f,
            "    load balance      {balance:5.1}%  a rank works {mean} on average, and {most} at most"
        )?;
        writeln!(f, "    serialisation     {serialisation:5.1}%  the critical path takes {path}")?;
        writeln!(f, "    transfer          {transfer:5.1}%")?;
        let ranks =
            self.path_by_rank().into_iter().map(|(rank, share)| (format!("rank {rank}"), share));
        writeln!(f, "  critical path by rank: {}", shares(ranks))?;
        let regions =
            self.path_by_region().into_iter().map(|(name, share)| (name.escape_debug(), share));
        writeln!(f, "  critical path by region: {}", shares(regions))?;
        let kind = |(name, totals): (_, KindTotals)| {
            format!("{name} {}", Time(seconds(totals.time) / self.ranks.len() as f64))
        };
        writeln!(
            f,
            "  a rank's mean time in calls: {}",
            self.kinds().take(MOST_LISTED).map(kind).join(", ")
        )?;
        self.write_plans(f)
    }
}

fn shares(all: impl Iterator<Item = (impl fmt::Display, f64)>) -> String {
    all.take(MOST_LISTED).map(|(name, share)| format!("{name} {:.0}%", share * 100.0)).join(", ")
}

/// Seconds, in a unit that suits them.
struct Time(f64);

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            1.0.. => write!(f, "{:.2} s", self.0),
            1e-3.. => write!(f, "{:.1} ms", self.0 * 1e3),
            _ => write!(f, "{:.1} µs", self.0 * 1e6),
        }
    }
}
