//! Says why a wait is taking so long.
//!
//! A rank that has waited past a limit asks those whom it waits for what they are doing. A rank in
//! any wait answers; one that does not is outside the library. In a collective each rank asks only
//! the next few, so that the questions grow with the job and not with its square: a rank that is
//! missing is then found by those just before it.

use std::fmt::Write;
use std::time::{Duration, Instant};

use itertools::Itertools;

use super::letter::{Code, Notice};
use super::post::{PostOffice, Purpose};
use super::wait::{Describe, PATIENCE};
use super::{Communicator, Kind, Runtime};
use crate::Settings;
use crate::error::error;

/// The most ranks that one wait asks, and the most messages that it lists.
const MOST_ASKED: usize = 16;
const MOST_LISTED: usize = 8;

/// How long answers may take: enough for a rank that shares its core.
const SHORTEST_ENQUIRY: Duration = Duration::from_millis(250);
const LONGEST_ENQUIRY: Duration = Duration::from_secs(2);

/// What a wait is for.
pub(crate) struct Awaited {
    operation: String,
    /// Ranks of the job.
    ranks: Vec<usize>,
    whom: Whom,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Whom {
    Each,
    /// The ranks are only the first of those that would do.
    Anyone,
    /// The ranks are the next members. Those count that are not in this collective or a later one.
    Absent(Place),
    /// The rank has left, and waits for all to.
    Leavers,
}

/// A communicator's context, and the number of one of its collectives.
type Place = [u64; 2];

/// What a rank that was asked is doing.
pub(super) struct Answer {
    place: Place,
    doing: String,
}

impl Answer {
    pub(super) fn from_bytes(bytes: &[u8]) -> Self {
        let (place, doing) = bytes.split_at(size_of::<Place>());
        Self {
            place: bytemuck::pod_read_unaligned(place),
            doing: String::from_utf8_lossy(doing).into(),
        }
    }
}

impl Awaited {
    /// A wait in `operation` for each of some ranks of the job.
    pub(crate) fn peers(operation: impl ToString, ranks: impl IntoIterator<Item = usize>) -> Self {
        let ranks = ranks.into_iter().unique().collect();
        Self { operation: operation.to_string(), ranks, whom: Whom::Each }
    }

    pub(super) fn leavers() -> Self {
        Self { whom: Whom::Leavers, ..Self::peers("", []) }
    }

    /// A wait for whichever of `waits` ends first.
    pub(super) fn any_of(waits: impl Iterator<Item = Self>) -> Self {
        let waits: Vec<_> = waits.take(MOST_LISTED).collect();
        let operations = waits.iter().map(|wait| &wait.operation).join(", ");
        Self::peers(
            format!("`wait_any` of {operations}"),
            waits.into_iter().flat_map(|wait| wait.ranks),
        )
    }

    fn answer(&self) -> Vec<u8> {
        let operation = &self.operation;
        let (place, doing) = match self.whom {
            Whom::Each => ([0; 2], format!("waits in {operation} for {}", ranks(&self.ranks))),
            Whom::Anyone => ([0; 2], format!("waits in {operation} for any rank")),
            Whom::Absent(place) => (place, format!("waits in {operation}")),
            Whom::Leavers => ([0; 2], "has returned".into()),
        };
        [bytemuck::bytes_of(&place), doing.as_bytes()].concat()
    }
}

impl Communicator {
    /// Our other ranks in the job's numbers, from the next one on.
    pub(super) fn others(&self) -> impl Iterator<Item = usize> + Clone {
        (1..self.size()).map(|step| self.job_rank((self.rank() + step) % self.size()))
    }

    pub(super) fn awaited_members(&self, kind: Kind, number: u64) -> Awaited {
        let of = match self.0.job_ranks {
            None => "the job".into(),
            Some(_) => format!("a communicator of {} ranks", self.size()),
        };
        let operation = format!("{kind} (collective {number} of {of})");
        let whom = Whom::Absent([self.0.context, number]);
        Awaited { whom, ..Awaited::peers(operation, self.others().take(MOST_ASKED)) }
    }

    pub(super) fn awaited_message(
        &self,
        name: &str,
        peer: Option<usize>,
        label: Option<Code>,
    ) -> Awaited {
        let operation = format!("`{name}` ({})", tag(label));
        match peer {
            Some(peer) => Awaited::peers(operation, [self.job_rank(peer)]),
            None => Awaited {
                whom: Whom::Anyone,
                ..Awaited::peers(operation, self.others().take(MOST_ASKED))
            },
        }
    }
}

/// Looks after a wait that has stalled.
pub(super) struct Watch {
    /// How long the wait may last before the next report, and before it fails.
    report_at: Option<Duration>,
    timeout: Option<Duration>,
    /// When the answers to our questions are due.
    answers_due: Option<Duration>,
    /// Whether an enquiry has found none of the next members missing.
    has_deferred: bool,
    /// When we saw that the job had failed on this rank; `Some(None)` once that has been said.
    failed_at: Option<Option<Instant>>,
}

impl Watch {
    pub(super) fn new(settings: &Settings) -> Self {
        let (report_at, timeout) = (settings.stall_report, settings.timeout);
        Self { report_at, timeout, answers_due: None, has_deferred: false, failed_at: None }
    }

    pub(super) fn look(&mut self, runtime: &Runtime, waited: Duration, describe: Describe<'_>) {
        if runtime.failure().is_some() {
            return self.outlast_failure(runtime);
        }
        let has_passed = |limit: Option<Duration>| limit.is_some_and(|limit| waited >= limit);
        if self.answers_due.is_none() && (has_passed(self.report_at) || has_passed(self.timeout)) {
            runtime.ask(&describe());
            self.answers_due = Some(waited + (waited / 8).clamp(SHORTEST_ENQUIRY, LONGEST_ENQUIRY));
        }
        if self.answers_due.take_if(|due| waited >= *due).is_none() {
            return;
        }
        let (awaited, times_out) = (describe(), has_passed(self.timeout));
        let blamed = runtime.blamed(&awaited);
        // Leaves it to a rank that knows more, if there is one.
        let defers = blamed.is_empty() && !std::mem::replace(&mut self.has_deferred, true);
        if times_out && defers {
            self.timeout = Some(waited + SHORTEST_ENQUIRY + (waited / 4).min(LONGEST_ENQUIRY));
        } else if times_out {
            let report = runtime.report(&awaited, &blamed, waited);
            runtime.fail(error!(
                TimedOut,
                "{report}\n  The limit is NDHALO_TIMEOUT, or `Settings::timeout`."
            ));
        }
        if has_passed(self.report_at) {
            self.report_at = Some(waited * 4);
            let is_spokesman = match awaited.whom {
                Whom::Absent(_) => blamed.first() == awaited.ranks.first(),
                _ => true,
            };
            if is_spokesman && !times_out {
                let (rank, report) = (runtime.rank(), runtime.report(&awaited, &blamed, waited));
                let advice = match self.timeout {
                    Some(_) => "It goes on waiting, until the timeout.",
                    None => "It goes on waiting; NDHALO_TIMEOUT=SECONDS would end the job.",
                };
                print_whole(format!("ndhalo: rank {rank} {report}\n  {advice}"));
            }
        }
    }

    /// A wait that cannot be abandoned goes on after a failure, perhaps for ranks that never come.
    fn outlast_failure(&mut self, runtime: &Runtime) {
        let failed_at = self.failed_at.get_or_insert_with(|| Some(Instant::now()));
        if failed_at.take_if(|at| at.elapsed() > PATIENCE).is_some() && runtime.failed_here() {
            runtime.failure().inspect(|error| runtime.give_up_on_others(error));
        }
    }
}

impl Runtime {
    /// Sends our questions. If the transport fails, so does the next poll.
    fn ask(&self, awaited: &Awaited) {
        for &rank in awaited.ranks.iter().take(MOST_ASKED).filter(|&&rank| rank != self.rank()) {
            self.ledger.lock().answers.remove(&rank);
            let _ = self.notify(rank, Notice::Enquiry, &[]);
        }
    }

    #[inline]
    pub(super) fn answer_enquiries(&self, describe: Describe<'_>) {
        let askers = std::mem::take(&mut self.ledger.lock().enquirers);
        if !askers.is_empty() {
            let answer = describe().answer();
            // As in `ask`.
            let _ =
                askers.into_iter().try_for_each(|rank| self.notify(rank, Notice::Answer, &answer));
        }
    }

    #[cold]
    pub(super) fn report_pile(&self, post: &PostOffice, bytes: usize) {
        if self.settings().stall_report.is_some() {
            print_whole(format!(
                "ndhalo: rank {} holds {} MiB of messages that it has not received: {}.\n  \
                 With `send_synchronous`, a sender cannot run ahead.",
                self.rank(),
                bytes >> 20,
                held(post)
            ));
        }
    }

    /// The ranks that hold up a wait, as far as their answers tell.
    fn blamed(&self, awaited: &Awaited) -> Vec<usize> {
        let ledger = self.ledger.lock();
        let is_present = |rank: &usize| match (awaited.whom, ledger.answers.get(rank)) {
            (Whom::Absent([context, number]), Some(Answer { place, .. })) => {
                place[0] == context && place[1] >= number
            }
            _ => false,
        };
        awaited.ranks.iter().copied().filter(|rank| !is_present(rank)).collect()
    }

    fn report(&self, awaited: &Awaited, blamed: &[usize], waited: Duration) -> String {
        let whom = match awaited.whom {
            Whom::Anyone => "any rank".into(),
            Whom::Absent(_) if blamed.is_empty() => {
                "the others; all that it asked are there".into()
            }
            _ if blamed.is_empty() => "the transport".into(),
            _ => ranks(blamed),
        };
        let (seconds, operation) = (waited.as_secs_f64(), &awaited.operation);
        let mut report = format!("has waited {seconds:.1} s in {operation} for {whom}.");
        let mut line = |line: std::fmt::Arguments<'_>| {
            write!(report, "\n  {line}.").expect("a string takes any text");
        };
        for &rank in blamed.iter().take(MOST_ASKED).filter(|&&rank| rank != self.rank()) {
            let is_near = self.node.get().is_some_and(|node| node.holds(rank));
            let or_cut_off = if is_near { "" } else { ", or its node cannot be reached" };
            match self.ledger.lock().answers.get(&rank) {
                Some(Answer { doing, place }) => match awaited.whom {
                    Whom::Absent([context, _]) if place[1] > 0 && place[0] != context => {
                        line(format_args!("Rank {rank} {doing}, on another communicator"))
                    }
                    _ => line(format_args!("Rank {rank} {doing}")),
                },
                None => line(format_args!(
                    "Rank {rank} does not answer: it is not waiting in ndhalo{or_cut_off}"
                )),
            }
        }
        let post = self.post.lock();
        let pending = post.pending().map(|(purpose, bytes)| match purpose {
            Purpose::Send(address) => {
                format!(
                    "a send to rank {} ({}, {bytes} bytes)",
                    address.to,
                    tag(Some(address.label))
                )
            }
            Purpose::Receive(pattern, source) => {
                let from = source.map_or("any rank".into(), |source| ranks(&[source]));
                format!("a receive from {from} ({})", tag(pattern.label))
            }
        });
        line(format_args!("Messages that have arrived and not been received: {}", held(&post)));
        line(format_args!("Sends and receives under way: {}", list(pending)));
        report
    }
}

fn held(post: &PostOffice) -> String {
    list(post.held().map(|letter| {
        let (tag, bytes) = (tag(Some(letter.heading.label)), letter.bytes());
        format!("from rank {} ({tag}, {bytes} bytes)", letter.source())
    }))
}

/// Writes lines to standard error in one piece, so that other ranks' do not come between them.
pub(crate) fn print_whole(mut lines: String) {
    lines.push('\n');
    eprint!("{lines}");
}

fn tag(label: Option<Code>) -> String {
    match label.map(Code::tag) {
        Some(Some(tag)) => format!("tag {tag}"),
        Some(None) => "part of a collective call".into(),
        None => "any tag".into(),
    }
}

fn ranks(ranks: &[usize]) -> String {
    format!("rank{} {}", if ranks.len() == 1 { "" } else { "s" }, list(ranks.iter()))
}

fn list(mut items: impl Iterator<Item: std::fmt::Display>) -> String {
    match (items.by_ref().take(MOST_LISTED).join(", "), items.count()) {
        (first, _) if first.is_empty() => "none".into(),
        (first, 0) => first,
        (first, more) => format!("{first} and {more} more"),
    }
}
