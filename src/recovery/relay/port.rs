//! The relay as one run of `main` sees it: its transport, its observer and its keeper.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::{Mutex, MutexGuard};
use slab::Slab;

use super::carrier::Dispatch;
use super::frame::Class;
use super::inbox::Key;
use super::journal::diverged;
use super::team::LoggedTeam;
use super::{Core, Relay};
use crate::Result;
use crate::comm::replay::{BODY_TAG, Keeper, LETTER_TAG, Mail};
use crate::observe::{Event, Observer};
use crate::transport::{Envelope, Request, Team, ThreadSupport, Transport};

/// Sends that have gone and bodies that have landed share this finished request.
const DONE: Request = Request(usize::MAX);

/// A hold on the relay that lasts for one generation.
#[derive(Clone)]
pub(crate) struct Tenure {
    relay: Arc<Relay>,
    pub generation: u64,
    /// How many teams there are that were made after the set-up.
    pub(super) young_teams: Arc<AtomicUsize>,
}

impl Tenure {
    pub fn new(relay: &Arc<Relay>, generation: u64) -> Self {
        Self { relay: relay.clone(), generation, young_teams: Arc::default() }
    }

    /// Fails once the generation is over.
    pub fn core(&self) -> Result<MutexGuard<'_, Core>> {
        self.relay.enter(self.generation)
    }

    pub fn has_young_teams(&self) -> bool {
        self.young_teams.load(Ordering::Relaxed) > 0
    }

    pub fn ends(&self) -> Result<(Box<dyn Transport>, Box<dyn Team>)> {
        let mut core = self.core()?;
        let (rank, size) = (core.life().rank, core.life().nodes.len());
        let (pending, letter) = Default::default();
        let port = Port { tenure: self.clone(), rank, size, pending, letter };
        Ok((Box::new(port), Box::new(LoggedTeam::whole_job(self.clone(), rank, size))))
    }
}

impl Observer for Tenure {
    fn notice(&self, _: usize, event: &Event<'_>) {
        if let Event::Started { operation, .. } = event
            && let Ok(mut core) = self.core()
        {
            let life = core.life();
            (life.operations, life.kind) = (life.operations + 1, Some(operation.kind));
        }
    }
}

impl Keeper for Tenure {
    fn note_stall(&self) -> Result<()> {
        self.core()?.note_stall()
    }

    fn note_unrepeatable(&self) {
        if let Ok(mut core) = self.core() {
            core.life().is_unrepeatable = true;
            core.life().spoil();
        }
    }
}

#[derive(Clone, Copy)]
enum Pending {
    Send(Dispatch),
    /// A message, or else the next letter from any rank.
    Receive(Option<Key>, *mut [u8]),
    Cancelled,
}

// SAFETY: the pointer is used only within `test`, for whose caller it is valid.
unsafe impl Send for Pending {}

struct Port {
    tenure: Tenure,
    rank: usize,
    size: usize,
    pending: Mutex<Slab<Pending>>,
    /// A letter that goes with its body, which the post office sends next.
    letter: Mutex<Vec<u8>>,
}

impl Port {
    fn track(&self, pending: Pending) -> Request {
        Request(self.pending.lock().insert(pending))
    }
}

/// # Safety
///
/// `into` is valid for writes.
pub(super) unsafe fn land(message: &[u8], into: *mut [u8]) -> Result<()> {
    if message.len() > into.len() {
        return Err(diverged("it asks for a shorter message than was sent"));
    }
    // SAFETY: by this function's contract, and the message fits.
    unsafe { into.cast::<u8>().copy_from_nonoverlapping(message.as_ptr(), message.len()) };
    Ok(())
}

// SAFETY: lent memory is touched only within the calls that start and complete its request.
unsafe impl Transport for Port {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.size
    }

    fn name(&self) -> String {
        format!("{}, logged", self.tenure.relay.transport.name())
    }

    fn max_tag(&self) -> u32 {
        u32::MAX
    }

    fn thread_support(&self) -> ThreadSupport {
        self.tenure.relay.transport.thread_support()
    }

    fn in_process(&self) -> bool {
        self.tenure.relay.transport.in_process()
    }

    unsafe fn start_send(&self, to: usize, tag: u32, data: *const [u8]) -> Result<Request> {
        // SAFETY: the caller keeps `data` valid.
        let (bytes, mut core) = (unsafe { &*data }, self.tenure.core()?);
        let dispatch = match tag {
            LETTER_TAG if matches!(Mail::of(bytes), Mail::Letter { has_body: true, .. }) => {
                *self.letter.lock() = bytes.to_vec();
                None
            }
            LETTER_TAG => core.send_letter(to, bytes.to_vec(), &[])?,
            BODY_TAG => core.send_letter(to, std::mem::take(&mut self.letter.lock()), bytes)?,
            _ => core.send(Class::Plan, (to, tag.into()), bytes)?,
        };
        Ok(dispatch.map_or(DONE, |dispatch| self.track(Pending::Send(dispatch))))
    }

    unsafe fn start_receive(
        &self,
        from: Option<usize>,
        tag: u32,
        into: *mut [u8],
    ) -> Result<Request> {
        let mut core = self.tenure.core()?;
        let inbox = &mut core.life().inbox;
        let key = from.map(|from| inbox.ask(from, Class::Plan.stream(tag.into())));
        // A body's receive cannot be cancelled, so it must never be pending in a rollback.
        if let Some(key) = key.filter(|_| tag == BODY_TAG) {
            let body = inbox.take(key).expect("a body comes with its letter");
            // SAFETY: the caller lends `into`.
            return unsafe { land(&body, into) }.map(|()| DONE);
        }
        Ok(self.track(Pending::Receive(key, into)))
    }

    fn probe(&self) -> Result<Option<Envelope>> {
        Ok(None)
    }

    fn test(&self, request: Request) -> Result<bool> {
        let Some(pending) = self.pending.lock().get(request.0).copied() else {
            return Ok(true);
        };
        let is_complete = match pending {
            Pending::Cancelled => true,
            // Its bytes are in the log. But the transport may move them only while it is polled.
            Pending::Send(dispatch) => self.tenure.core().ok().is_none_or(|mut core| {
                core.pump();
                core.carrier.has_gone(dispatch)
            }),
            Pending::Receive(key, into) => {
                let mut core = self.tenure.core()?;
                let message = match key {
                    Some(key) => core.take(key)?.inspect(|_| core.life().balance -= 1),
                    None => core.take_letter()?,
                };
                // SAFETY: `into` is lent until we report the request complete.
                message.map(|message| unsafe { land(&message, into) }).transpose()?.is_some()
            }
        };
        if is_complete {
            self.pending.lock().remove(request.0);
        }
        Ok(is_complete)
    }

    fn cancel(&self, request: Request) {
        if let Some(pending) = self.pending.lock().get_mut(request.0) {
            *pending = Pending::Cancelled;
        }
    }

    fn abort(&self) -> ! {
        self.tenure.relay.transport.abort()
    }
}
