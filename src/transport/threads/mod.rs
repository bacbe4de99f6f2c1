//! Ranks as threads of one process.

mod team;

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Envelope, Request, Team, ThreadSupport, Transport};
use crate::Result;
use crate::error::ensure;

/// Sends copy their bytes at once, so they all share this finished request.
const SENT: Request = Request(0);

/// More threads than this are a mistake, and would exhaust the system slowly.
const MAX_RANKS: usize = 4096;

/// One rank's ends of a job.
type Ends = (Box<dyn Transport>, Box<dyn Team>);

/// A transport and a team for each of `ranks` threads of this process, in rank order.
pub fn thread_job(ranks: usize) -> Result<Vec<Ends>> {
    ensure!(
        (1..=MAX_RANKS).contains(&ranks),
        InvalidArgument,
        "`ranks` is {ranks}; threads can run 1 to {MAX_RANKS} ranks"
    );
    let mailboxes: Arc<[Mutex<Mailbox>]> = (0..ranks).map(|_| Mutex::default()).collect();
    let roll = Arc::<Mutex<Roll>>::default();
    let ends = team::whole_job(ranks).enumerate().map(|(rank, team)| {
        let transport = ThreadTransport { rank, mailboxes: mailboxes.clone(), roll: roll.clone() };
        (Box::new(transport) as _, Box::new(team) as _)
    });
    Ok(ends.collect())
}

struct ThreadTransport {
    rank: usize,
    mailboxes: Arc<[Mutex<Mailbox>]>,
    roll: Arc<Mutex<Roll>>,
}

/// The ranks that have been killed, and those that have reached the end one way or the other.
#[derive(Default)]
struct Roll {
    lost: Vec<usize>,
    ended: HashSet<usize>,
}

#[derive(Default)]
struct Mailbox {
    unmatched: VecDeque<Message>,
    posted: VecDeque<Receive>,
    requests: usize,
}

struct Message {
    source: usize,
    tag: u32,
    bytes: Vec<u8>,
}

struct Receive {
    request: Request,
    source: Option<usize>,
    tag: u32,
    into: *mut [u8],
}

// SAFETY: the receiver leaves `into` alone while it is posted, and one sender takes it out.
unsafe impl Send for Receive {}

impl Receive {
    fn takes(&self, source: usize, tag: u32) -> bool {
        self.tag == tag && self.source.is_none_or(|own| own == source)
    }

    fn fill(self, bytes: &[u8]) {
        assert!(bytes.len() <= self.into.len(), "a receive is as long as its message");
        // SAFETY: `start_receive`'s caller keeps `into` valid until the receive is seen to be
        // gone, which takes the mailbox lock that our caller holds.
        unsafe { self.into.cast::<u8>().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
    }
}

// SAFETY: sent bytes are read only within `start_send`, and a receive is filled before it leaves
// `posted` as seen under the lock, which is what `test` reports.
unsafe impl Transport for ThreadTransport {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.mailboxes.len()
    }

    fn name(&self) -> String {
        "threads".into()
    }

    fn max_tag(&self) -> u32 {
        u32::MAX
    }

    fn thread_support(&self) -> ThreadSupport {
        ThreadSupport::Any
    }

    fn in_process(&self) -> bool {
        true
    }

    unsafe fn start_send(&self, to: usize, tag: u32, data: *const [u8]) -> Result<Request> {
        // SAFETY: the caller keeps `data` valid.
        let bytes = unsafe { &*data };
        let source = self.rank;
        let mut mailbox = self.mailboxes[to].lock();
        let waiting = mailbox.posted.iter().position(|receive| receive.takes(source, tag));
        match waiting.and_then(|at| mailbox.posted.remove(at)) {
            Some(receive) => receive.fill(bytes),
            None => mailbox.unmatched.push_back(Message { source, tag, bytes: bytes.to_vec() }),
        }
        Ok(SENT)
    }

    unsafe fn start_receive(
        &self,
        source: Option<usize>,
        tag: u32,
        into: *mut [u8],
    ) -> Result<Request> {
        let mut mailbox = self.mailboxes[self.rank].lock();
        mailbox.requests += 1;
        let request = Request(mailbox.requests);
        let receive = Receive { request, source, tag, into };
        let arrived =
            mailbox.unmatched.iter().position(|message| receive.takes(message.source, message.tag));
        match arrived.and_then(|at| mailbox.unmatched.remove(at)) {
            Some(message) => receive.fill(&message.bytes),
            None => mailbox.posted.push_back(receive),
        }
        Ok(request)
    }

    fn probe(&self) -> Result<Option<Envelope>> {
        let mailbox = self.mailboxes[self.rank].lock();
        let message = mailbox.unmatched.front();
        Ok(message.map(|m| Envelope { source: m.source, tag: m.tag, len: m.bytes.len() }))
    }

    fn test(&self, request: Request) -> Result<bool> {
        let is_posted = |mailbox: &Mailbox| mailbox.posted.iter().any(|r| r.request == request);
        Ok(request == SENT || !is_posted(&self.mailboxes[self.rank].lock()))
    }

    fn cancel(&self, request: Request) {
        self.mailboxes[self.rank].lock().posted.retain(|receive| receive.request != request);
    }

    fn lost(&self) -> Result<Vec<usize>> {
        Ok(self.roll.lock().lost.clone())
    }

    fn meet(&self) -> Result<bool> {
        let mut roll = self.roll.lock();
        roll.ended.insert(self.rank);
        Ok(roll.ended.len() == self.size())
    }

    fn die(&self) {
        let mut roll = self.roll.lock();
        if roll.ended.insert(self.rank) {
            roll.lost.push(self.rank);
        }
    }
}
