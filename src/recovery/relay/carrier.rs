//! Carries frames between processes, any of which may die. Those from one process arrive in order,
//! whole or not at all. The transport is only ever lent the carrier's own memory.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::store::{Bytes, Chunk, Place, Readers};
use crate::transport::shared::CommonsId;
use crate::transport::{Envelope, Request, Transport};
use crate::{Error, Result};

/// From this length on, a process of the same node is told where a frame lies.
const SHARED_FROM: usize = 256;

/// An error on the way to a process is put down to its death if that is known this soon.
const BENEFIT_OF_DOUBT: Duration = Duration::from_secs(10);

/// Or after so many looks, since a process that computes learns nothing meanwhile.
const LOOKS_OF_DOUBT: u32 = 1000;

/// One look at the sends ends after so many that are not complete.
const SENDS_PER_LOOK: usize = 16;

/// A checkpoint's chunk is used at every second one.
const COMMITS_TO_KEEP_MAPPING: u64 = 3;

// A tag is a generation and one of these.
const COUNCIL: u32 = 0;
const FRAME: u32 = 1;
const PLACE: u32 = 2;
const LANES: u32 = 4;

/// Names a send until the transport has finished with it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Dispatch(u64);

pub(super) enum Arrival {
    Council(usize, Vec<u8>),
    Frame { generation: u64, frame: Bytes },
}

struct Outgoing {
    to: usize,
    request: Request,
    _lent: Bytes,
}

struct Incoming {
    envelope: Envelope,
    request: Request,
    into: Vec<u8>,
}

/// Frames of this generation from or to a process have gone missing.
struct Trouble {
    generation: u64,
    since: Instant,
    looks: u32,
    error: Error,
}

pub(super) struct Carrier {
    transport: Arc<dyn Transport>,
    /// The processes that can map our memory, in order.
    near: Vec<usize>,
    /// In order.
    lost: Vec<usize>,
    generation: u64,
    dispatches: u64,
    outgoing: BTreeMap<Dispatch, Outgoing>,
    incoming: VecDeque<Incoming>,
    /// `None` stands for probes, which fail while a loss has not been asked about.
    troubles: BTreeMap<Option<usize>, Trouble>,
    /// Other processes' chunks, with the commits since each was last used.
    mapped: Vec<(CommonsId, Arc<Chunk>, u64)>,
}

impl Carrier {
    pub fn new(transport: Arc<dyn Transport>, near: Vec<usize>) -> Self {
        let (lost, outgoing, incoming, troubles, mapped) = Default::default();
        let (generation, dispatches) = (0, 0);
        Self { transport, near, lost, generation, dispatches, outgoing, incoming, troubles, mapped }
    }

    pub fn readers(&self) -> Readers {
        match self.transport.in_process() {
            _ if self.near.is_empty() => Readers::Nobody,
            true => Readers::Threads,
            false => Readers::Processes,
        }
    }

    pub fn lost(&self) -> &[usize] {
        &self.lost
    }

    pub fn is_lost(&self, process: usize) -> bool {
        self.lost.binary_search(&process).is_ok()
    }

    pub fn begin_generation(&mut self, generation: u64) {
        self.generation = generation;
        self.mapped.clear();
    }

    pub fn forget_unused_chunks(&mut self) {
        self.mapped.retain_mut(|(.., commits)| {
            *commits += 1;
            *commits <= COMMITS_TO_KEEP_MAPPING
        });
    }

    /// Asks who is lost, and tells whether anyone is newly so. Fails if a process that lives has been
    /// out of reach for long.
    pub fn watch(&mut self) -> Result<bool> {
        let mut lost = self.transport.lost()?;
        let is_news = lost.len() > self.lost.len();
        if is_news {
            lost.sort_unstable();
            // The transport may never let go of what it has been lent for the dead.
            let is_over = |_: &_, send: &mut Outgoing| lost.contains(&send.to);
            self.outgoing.extract_if(.., is_over).for_each(std::mem::forget);
            let receives = self.incoming.drain(..);
            let (over, live): (VecDeque<_>, _) =
                receives.partition(|receive| lost.contains(&receive.envelope.source));
            over.into_iter().for_each(std::mem::forget);
            (self.incoming, self.lost) = (live, lost);
        }
        self.troubles.retain(|process, trouble| {
            trouble.looks = trouble.looks.saturating_add(1);
            trouble.generation >= self.generation
                && process.is_none_or(|process| !self.lost.contains(&process))
        });
        let lasting = self
            .troubles
            .values()
            .find(|it| it.looks > LOOKS_OF_DOUBT && it.since.elapsed() > BENEFIT_OF_DOUBT);
        lasting.map_or(Ok(is_news), |trouble| Err(trouble.error.clone()))
    }

    fn note(&mut self, process: Option<usize>, generation: u64, error: Error) {
        let trouble = Trouble { generation, since: Instant::now(), looks: 0, error };
        let known = &mut self.troubles.entry(process).or_insert(trouble).generation;
        *known = generation.max(*known);
    }

    pub fn send_to_council(&mut self, to: usize, message: Bytes) {
        self.start(to, COUNCIL, message);
    }

    /// Sends a copy, which the receiver can keep for as long as it likes.
    pub fn send_copy(&mut self, to: usize, frame: Bytes) -> Option<Dispatch> {
        self.start(to, FRAME, frame)
    }

    /// Sends a frame of the log, which a process of this node reads where it lies.
    pub fn send(&mut self, to: usize, frame: Bytes) -> Option<Dispatch> {
        let is_worth_it = frame.len() >= SHARED_FROM && self.near.binary_search(&to).is_ok();
        match frame.place().filter(|_| is_worth_it) {
            Some(place) => self.start(to, PLACE, bytemuck::bytes_of(&place).to_vec().into()),
            None => self.send_copy(to, frame),
        }
    }

    fn start(&mut self, to: usize, lane: u32, bytes: Bytes) -> Option<Dispatch> {
        if self.is_lost(to) {
            return None;
        }
        let tag = self.generation as u32 * LANES + lane;
        // SAFETY: we hold the bytes until the request is complete, or else for good.
        let request = unsafe { self.transport.start_send(to, tag, &raw const *bytes) };
        let request = request.map_err(|error| self.note(Some(to), self.generation, error)).ok()?;
        self.dispatches += 1;
        let dispatch = Dispatch(self.dispatches);
        self.outgoing.insert(dispatch, Outgoing { to, request, _lent: bytes });
        (!self.has_gone(dispatch)).then_some(dispatch)
    }

    /// Whether a send needs no more of this process's time.
    pub fn has_gone(&mut self, dispatch: Dispatch) -> bool {
        let Some(&Outgoing { to, request, .. }) = self.outgoing.get(&dispatch) else {
            return true;
        };
        match self.transport.test(request) {
            Ok(false) => return false,
            Ok(true) => drop(self.outgoing.remove(&dispatch)),
            Err(error) => {
                std::mem::forget(self.outgoing.remove(&dispatch));
                self.note(Some(to), self.generation, error);
            }
        }
        true
    }

    pub fn is_idle(&self) -> bool {
        self.outgoing.is_empty() && self.incoming.is_empty()
    }

    /// Makes progress, and adds what has come to `arrivals`.
    pub fn advance(&mut self, arrivals: &mut Vec<Arrival>) {
        let (mut after, mut unfinished) = (Dispatch(0), 0);
        while let Some((&dispatch, _)) = self.outgoing.range(Dispatch(after.0 + 1)..).next()
            && unfinished < SENDS_PER_LOOK
        {
            unfinished += usize::from(!self.has_gone(dispatch));
            after = dispatch;
        }
        if let Err(error) = self.post_receives() {
            self.note(None, self.generation, error);
        }
        let mut behind = Vec::new();
        for _ in 0..self.incoming.len() {
            let Some(mut receive) = self.incoming.pop_front() else { break };
            let Envelope { source, tag, len } = receive.envelope;
            match if behind.contains(&source) {
                Ok(false)
            } else {
                self.transport.test(receive.request)
            } {
                Ok(false) => {
                    behind.push(source);
                    self.incoming.push_back(receive);
                }
                Ok(true) => {
                    // SAFETY: the message, of just this length, has filled it.
                    unsafe { receive.into.set_len(len) };
                    arrivals.extend(self.open(source, tag, receive.into));
                }
                Err(error) => {
                    std::mem::forget(receive);
                    self.note(Some(source), (tag / LANES).into(), error);
                }
            }
        }
    }

    fn post_receives(&mut self) -> Result<()> {
        while let Some(envelope @ Envelope { source, tag, len }) = self.transport.probe()? {
            let mut into = Vec::with_capacity(len);
            let room = std::ptr::slice_from_raw_parts_mut(into.as_mut_ptr(), len);
            // SAFETY: the probe showed the length. We hold the vector until the request is
            // complete, or else for good.
            let request = unsafe { self.transport.start_receive(Some(source), tag, room) }?;
            self.incoming.push_back(Incoming { envelope, request, into });
        }
        self.troubles.remove(&None);
        Ok(())
    }

    fn open(&mut self, source: usize, tag: u32, bytes: Vec<u8>) -> Option<Arrival> {
        let (generation, lane) = (u64::from(tag / LANES), tag % LANES);
        if self.is_lost(source) {
            return None;
        }
        if lane == COUNCIL {
            return Some(Arrival::Council(source, bytes));
        }
        // After a frame that has gone missing, no later one may pass for the next.
        let trouble = self.troubles.get(&Some(source));
        if generation < self.generation || trouble.is_some_and(|it| generation <= it.generation) {
            return None;
        }
        let frame = match lane {
            PLACE => self.follow(bytemuck::pod_read_unaligned(&bytes)),
            _ => Ok(bytes.into()),
        };
        let frame = frame.map_err(|error| self.note(Some(source), generation, error)).ok()?;
        Some(Arrival::Frame { generation, frame })
    }

    fn follow(&mut self, place: Place) -> Result<Bytes> {
        let known = self.mapped.iter().rposition(|(id, ..)| *id == place.chunk);
        if known.is_none() {
            let chunk = Chunk::map(place.chunk)
                .map_err(|cause| Error::from(cause).within("cannot map a neighbour's log"))?;
            self.mapped.push((place.chunk, Arc::new(chunk), 0));
        }
        let at = known.unwrap_or(self.mapped.len() - 1);
        let (_, chunk, commits) = &mut self.mapped[at];
        *commits = 0;
        // SAFETY: a place is sent once its frame is whole. The owner writes there again only when
        // all ranks have committed a later checkpoint, after which none reads the frame.
        Ok(unsafe { Bytes::at(chunk.clone(), place) })
    }
}

impl Drop for Carrier {
    fn drop(&mut self) {
        std::mem::take(&mut self.outgoing).into_values().for_each(std::mem::forget);
        self.incoming.drain(..).for_each(std::mem::forget);
    }
}
