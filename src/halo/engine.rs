//! Runs calls on a plan. Every exchange and reduce, of any kind of halo, ends up here.

mod observed;

use std::any::type_name;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use bytemuck::{Pod, Zeroable};

use self::observed::Stopwatch;
use super::flow::{Call, Direction, Flow, Lane};
use super::header::{Expectation, Header};
use super::host::Host;
use super::link::{Link, Route, Step};
use super::memory::{Field, field_signature};
use super::tuner::Tuner;
use crate::comm::{Awaited, Channel, PlanStatus, Runtime, STALL, Straggler, Waiter};
use crate::error::{ensure, error};
use crate::{Error, Result, signature};

/// A rank that never has to wait still attends to the transport this often.
const CALLS_PER_POLL: u64 = 256;

/// A rank that a plan exchanges with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Neighbour {
    /// Its rank.
    pub rank: usize,
    /// The owned entries that an exchange sends to it.
    pub owned: usize,
    /// The ghosts that an exchange fills from it.
    pub halo: usize,
    /// How the latest call's message travelled to it; `None` before the first call.
    pub route: Option<Route>,
}

pub(super) struct Peer {
    pub job_rank: usize,
    /// For each layout of the plan.
    pub lanes: Vec<[Lane; 2]>,
    pub link: Link,
    pub expected: Expectation,
    /// Whether the call under way has yet to finish with this peer.
    pub pending: bool,
}

pub(crate) struct Engine {
    pub(super) runtime: Arc<Runtime>,
    pub(super) memory: Host,
    pub(super) rank: usize,
    pub(super) id: u64,
    pub(super) status: Arc<PlanStatus>,
    /// For each layout, the entries of the buffers at its two ends.
    pub(super) lens: Vec<[usize; 2]>,
    /// How many layouts the plan was built with. Their variants follow them.
    pub(super) layouts: usize,
    /// In rank order, which is the order of a reduce.
    pub(super) peers: Vec<Peer>,
    /// For each end, whether a position comes twice in it, so that writes must keep their order.
    pub(super) repeats: [bool; 2],
    /// Whether no position is both owned and a ghost.
    pub(super) ends_are_apart: bool,
    /// Larger entries would make a message's size overflow.
    pub(super) largest_entry: usize,
    pub(super) calls: u64,
    /// The direction and layout of a call that has begun and not been finalized.
    pub(super) in_flight: Option<(Direction, u32)>,
    /// When `progress` first found that call unfinished; `Some(None)` once the peers know.
    pub(super) polling_since: Option<Option<Instant>>,
    pub(super) tuner: Tuner,
}

impl Engine {
    /// Checks a buffer against one of the plan's layouts. `source` is what is read, `target` what
    /// is written; usually they are the same.
    #[inline(always)]
    pub(crate) fn field<T: Pod>(
        &self,
        part: usize,
        source: *const [T],
        target: *mut [T],
        per_entry: usize,
    ) -> Result<Field<'static>> {
        let entry_bytes = per_entry.saturating_mul(size_of::<T>());
        let [source_len, target_len] =
            self.lens[part].map(|entries| entries.checked_mul(per_entry));
        if (Some(source.len()), Some(target.len())) != (source_len, target_len)
            || !(1..=self.largest_entry).contains(&entry_bytes)
        {
            return Err(self.refuse(self.misfit(part, source.len(), per_entry, entry_bytes)));
        }
        Ok(Field {
            source: source.cast(),
            target: target.cast(),
            entry_bytes,
            part,
            signature: field_signature(signature::element::<T>(), per_entry),
            element: type_name::<T>(),
            op: None,
        })
    }

    #[cold]
    fn misfit(&self, part: usize, len: usize, per_entry: usize, entry_bytes: usize) -> Error {
        let entries = self.lens[part][0];
        if entry_bytes == 0 {
            error!(
                InvalidArgument,
                "`values` has entries of no size; use at least one value an entry, of a type with a size"
            )
        } else if let Some(needed) =
            entries.checked_mul(per_entry).filter(|_| entry_bytes <= self.largest_entry)
        {
            let each =
                if per_entry == 1 { String::new() } else { format!(" of {per_entry} values") };
            error!(
                InvalidArgument,
                "`values` has length {len}, but the plan has {entries} entries{each}; pass a buffer of length {needed}"
            )
        } else {
            error!(
                InvalidArgument,
                "{per_entry} values an entry overflow the size of a message; use fewer"
            )
        }
    }

    /// Checks that several fields together do not overflow the size of a message.
    #[inline]
    pub(crate) fn check_total(&self, fields: &[Field<'_>]) -> Result<()> {
        let bytes =
            fields.iter().fold(0, |bytes: usize, field| bytes.saturating_add(field.entry_bytes));
        ensure!(
            bytes <= self.largest_entry,
            InvalidArgument,
            "`fields` overflow the size of a message; pass fewer"
        );
        Ok(())
    }

    /// Turns a call down. It can be made again; but if it is not, a neighbour that waits for it
    /// gets this error too.
    #[cold]
    pub(crate) fn refuse(&self, error: Error) -> Error {
        let error = error.on_rank(self.rank);
        if self.in_flight.is_none() {
            *self.status.refused.lock() = Some((self.calls + 1, error.clone()));
        }
        error
    }

    /// A whole call.
    ///
    /// # Safety
    ///
    /// The fields come from [`field`](Self::field). Their memory is valid and nobody else's for
    /// the whole call, and different fields' memory is distinct.
    #[inline]
    pub(crate) unsafe fn run(&mut self, direction: Direction, fields: &[Field<'_>]) -> Result<()> {
        if self.runtime.observers().is_some() {
            return self.observed(direction, fields, true, true);
        }
        self.admit()?;
        self.guarded(|engine| {
            let is_timed = engine.begin_links(direction, fields, true, 0)?;
            engine.finish_links(direction, fields, true, None)?;
            if is_timed {
                engine.finish_timing(Instant::now());
            }
            Ok(())
        })
    }

    /// The first half of a call. It only reads the fields, and only until it returns.
    ///
    /// # Safety
    ///
    /// The fields come from [`field`](Self::field), and their sources are valid.
    pub(crate) unsafe fn begin(
        &mut self,
        direction: Direction,
        fields: &[Field<'_>],
    ) -> Result<()> {
        if self.runtime.observers().is_some() {
            return self.observed(direction, fields, true, false);
        }
        self.admit_split(direction, fields)?;
        self.guarded(|engine| engine.begin_links(direction, fields, false, 0).map(drop))
    }

    #[inline(always)]
    fn admit_split(&mut self, direction: Direction, fields: &[Field<'_>]) -> Result<()> {
        self.admit()?;
        (self.in_flight, self.polling_since) = (Some((direction, layout_of(fields))), None);
        Ok(())
    }

    /// Whether the call in flight could be finalized without waiting for a neighbour to begin.
    pub(crate) fn progress(&mut self) -> Result<bool> {
        let observed = self.runtime.observers().map(|_| self.runtime.clone());
        let _visit = observed.as_ref().map(|runtime| runtime.visit());
        self.runtime.poll();
        self.runtime.check()?;
        if self.in_flight.is_none() {
            return Ok(true);
        }
        self.guarded(|Self { peers, runtime, polling_since, id, calls, .. }| {
            let mut all = true;
            for peer in peers.iter_mut() {
                all &= peer.link.has_arrived(runtime, &peer.expected)?;
            }
            if !all
                && polling_since
                    .get_or_insert_with(|| Some(Instant::now()))
                    .take_if(|since| since.elapsed() > STALL)
                    .is_some()
            {
                announce_wait(runtime, peers, Channel(*id), *calls)?;
            }
            Ok(all)
        })
    }

    /// The second half of a call.
    ///
    /// # Safety
    ///
    /// As for [`run`](Self::run).
    pub(crate) unsafe fn finalize(
        &mut self,
        direction: Direction,
        fields: &[Field<'_>],
    ) -> Result<()> {
        if self.runtime.observers().is_some() {
            return self.observed(direction, fields, false, true);
        }
        self.admit_finalize(direction, fields)?;
        self.guarded(|engine| engine.finish_links(direction, fields, false, None))
    }

    #[inline(always)]
    fn admit_finalize(&mut self, direction: Direction, fields: &[Field<'_>]) -> Result<()> {
        self.runtime.check()?;
        self.check_finalize(direction, fields).map_err(|error| error.on_rank(self.rank))?;
        self.in_flight = None;
        Ok(())
    }

    pub(super) fn check_finalize(&self, direction: Direction, fields: &[Field<'_>]) -> Result<()> {
        let name = direction.name();
        let Some((begun, layout)) = self.in_flight else {
            return Err(error!(
                CallOrder,
                "`{name}_finalize` has no call to finish; call `{name}_begin` first"
            ));
        };
        ensure!(
            begun == direction,
            CallOrder,
            "`{name}_finalize` cannot finish `{0}_begin`; call `{0}_finalize`",
            begun.name()
        );
        let same_size = |peer: &Peer| {
            let bytes = |field: &Field<'_>| {
                peer.lanes[field.part][direction.target()].selection.entries() * field.entry_bytes
            };
            fields.iter().map(bytes).sum::<usize>() as u64 == peer.expected.header.length
        };
        ensure!(
            layout == layout_of(fields) && self.peers.iter().all(same_size),
            InvalidArgument,
            "`values` has another element type or number of values an entry than in `{name}_begin`; pass the same"
        );
        Ok(())
    }

    #[inline(always)]
    fn admit(&mut self) -> Result<()> {
        if self.calls % CALLS_PER_POLL == CALLS_PER_POLL - 1 {
            self.runtime.poll();
        }
        self.check_idle()?;
        self.calls += 1;
        self.status.calls_begun.store(self.calls, Ordering::Relaxed);
        Ok(())
    }

    /// Whether a call may begin.
    #[inline(always)]
    pub(crate) fn check_idle(&self) -> Result<()> {
        self.runtime.check()?;
        if let Some((begun, _)) = self.in_flight {
            let error = error!(
                CallOrder,
                "`{0}_begin` is still in flight on this plan; call `{0}_finalize` first",
                begun.name()
            );
            return Err(error.on_rank(self.rank));
        }
        Ok(())
    }

    /// Runs a step that neighbours depend on. If it ends badly, so does the job.
    #[inline(always)]
    fn guarded<R>(&mut self, step: impl FnOnce(&mut Self) -> Result<R>) -> Result<R> {
        // Unlike a guard that asks whether the thread is panicking, this costs nothing.
        let mut guard = scopeguard::guard(self, |engine| {
            engine.give_up(error!(Panicked, "panicked in a halo call"));
        });
        let outcome = step(&mut guard);
        let engine = scopeguard::ScopeGuard::into_inner(guard);
        outcome.map_err(|error| engine.give_up(error))
    }

    #[cold]
    fn give_up(&mut self, error: Error) -> Error {
        let error = self.runtime.fail(error);
        self.peers.iter_mut().for_each(|peer| peer.link.take_back(&self.runtime));
        error
    }

    #[inline(always)]
    fn call<'a>(
        &'a mut self,
        direction: Direction,
        fields: &'a [Field<'a>],
        blocking: bool,
    ) -> (Call<'a>, &'a mut [Peer], &'a mut Tuner) {
        let header = Header {
            plan: self.id as u32,
            call: self.calls as u32,
            layout: layout_of(fields),
            direction: direction as u8,
            op: fields.first().and_then(Field::op).map_or(0, |kind| kind as u8),
            ..Header::zeroed()
        };
        let flexible = blocking && self.ends_are_apart && !self.repeats[direction.target()];
        let call = Call {
            runtime: &self.runtime,
            memory: &self.memory,
            fields,
            direction,
            header,
            blocking,
            flexible,
        };
        (call, &mut self.peers, &mut self.tuner)
    }

    /// Sends to every peer. Tells whether the tuner was asked.
    #[inline(always)]
    fn begin_links(
        &mut self,
        direction: Direction,
        fields: &[Field<'_>],
        blocking: bool,
        clock: u64,
    ) -> Result<bool> {
        let (mut call, peers, tuner) = self.call(direction, fields, blocking);
        call.header.clock = clock;
        let kind = u64::from(call.header.layout) << 1 | direction as u64;
        let mut method = None;
        for peer in peers {
            let flows = Flow::both(&call, &peer.lanes);
            peer.link.begin(&flows, || {
                *method.get_or_insert_with(|| tuner.choose(kind, Instant::now()))
            })?;
            peer.expected.header = Header { length: flows[1].bytes() as u64, ..call.header };
            peer.expected.element = fields.first().map_or("", |field| field.element);
            peer.pending = true;
        }
        Ok(method.is_some())
    }

    #[inline(always)]
    fn finish_links(
        &mut self,
        direction: Direction,
        fields: &[Field<'_>],
        blocking: bool,
        mut stopwatch: Option<&mut Stopwatch>,
    ) -> Result<()> {
        let (in_rank_order, channel, calls) =
            (self.repeats[direction.target()], Channel(self.id), self.calls);
        let (call, peers, _) = self.call(direction, fields, blocking);
        let mut waiter = Waiter::new(call.runtime);
        let mut announced = false;
        loop {
            let (mut unfinished, mut moved, mut in_transfer) = (false, false, false);
            for peer in peers.iter_mut().filter(|peer| peer.pending) {
                let step = if in_rank_order && unfinished {
                    peer.link.has_arrived(call.runtime, &peer.expected).map(|_| Step::Waiting)
                } else {
                    peer.link.advance(&Flow::both(&call, &peer.lanes), &peer.expected)
                }?;
                if let Some(stopwatch) = &mut stopwatch {
                    stopwatch.lap(step != Step::Waiting);
                }
                peer.pending = step != Step::Done;
                unfinished |= peer.pending;
                moved |= step != Step::Waiting;
                in_transfer |= peer.link.is_in_transfer();
            }
            if !unfinished {
                return Ok(());
            }
            if moved {
                waiter.restart();
                continue;
            }
            if waiter.is_stalled() && !std::mem::replace(&mut announced, true) {
                announce_wait(call.runtime, peers, channel, calls)?;
            }
            waiter = waiter.in_transfer(in_transfer);
            waiter.pause(&|| awaited(peers, direction, channel, calls))?;
            if let Some(stopwatch) = &mut stopwatch {
                stopwatch.lap(false);
            }
        }
    }

    fn finish_timing(&mut self, now: Instant) {
        self.tuner.finish(now, self.peers.iter().any(|peer| peer.link.peer_wants_trials()));
    }

    pub(crate) fn neighbours(&self) -> impl Iterator<Item = Neighbour> {
        self.peers.iter().map(|peer| {
            let [owned, halo] = [0, 1].map(|end| {
                peer.lanes[..self.layouts].iter().map(|lanes| lanes[end].selection.entries()).sum()
            });
            Neighbour {
                rank: peer.expected.peer,
                owned,
                halo,
                route: (self.calls > 0).then(|| peer.link.route()),
            }
        })
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        let of_peer = |peer: &Peer| {
            let selections = peer.lanes.iter().flatten().map(|lane| {
                size_of_val(lane) + lane.selection.heap_bytes() + lane.prepared.bytes()
            });
            size_of_val(peer) + selections.sum::<usize>() + peer.link.buffer_bytes()
        };
        self.peers.iter().map(of_peer).sum()
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        for mut peer in self.peers.drain(..) {
            if self.in_flight.is_some() {
                let _status = self.status.clone();
                self.runtime.adopt_straggler(Box::new(Abandoned {
                    link: peer.link,
                    expected: peer.expected,
                    _status,
                }));
            } else {
                peer.link.retire(&self.runtime);
            }
        }
    }
}

/// A link whose plan was dropped in flight.
struct Abandoned {
    link: Link,
    expected: Expectation,
    /// Keeps the plan's tag from being used again.
    _status: Arc<PlanStatus>,
}

impl Straggler for Abandoned {
    fn poll(&mut self, runtime: &Runtime) -> bool {
        self.link.has_arrived(runtime, &self.expected).unwrap_or(true)
    }

    fn retire(&mut self, runtime: &Runtime) {
        self.link.retire(runtime);
    }
}

#[cold]
fn awaited(peers: &[Peer], direction: Direction, Channel(plan): Channel, call: u64) -> Awaited {
    let pending = peers.iter().filter(|peer| peer.pending && !matches!(peer.link, Link::Local(_)));
    let operation = format!("a halo `{}` (call {} of plan {plan})", direction.name(), call as u32);
    Awaited::peers(operation, pending.map(|peer| peer.job_rank))
}

/// Tells the peers that we wait for them, so that one that has left can say so.
#[cold]
fn announce_wait(runtime: &Runtime, peers: &[Peer], plan: Channel, call: u64) -> Result<()> {
    let mut awaited =
        peers.iter().filter(|peer| peer.pending && !matches!(peer.link, Link::Local(_)));
    awaited.try_for_each(|peer| runtime.expect(peer.job_rank, plan, call))
}

/// A single field's layout is its signature, so that a mismatch can name its type. A field
/// with no signature is the library's own, and does not count.
#[inline(always)]
fn layout_of(fields: &[Field<'_>]) -> u32 {
    let signatures = fields.iter().map(|field| field.signature).filter(|&signature| signature != 0);
    signatures.reduce(signature::mix).unwrap_or(0) as u32
}
