//! Moving bytes between ranks: threads, MPI, or a program's own [`Transport`].
//!
//! Only those who write a transport need this module. Hand one to
//! [`Communicator::from_transport`](crate::Communicator::from_transport).

mod launcher;
#[cfg(feature = "mpi")]
pub(crate) mod mpi;
pub(crate) mod shared;
mod threads;

use std::any::Any;
use std::sync::Arc;

pub use self::launcher::Launch;
pub use self::threads::thread_job;
use crate::Result;

/// A send or receive in flight. Its number means something only to its transport.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request(pub usize);

/// A message that has arrived and that no receive has matched.
#[derive(Clone, Copy, Debug)]
pub struct Envelope {
    /// The rank that sent it.
    pub source: usize,
    /// Its tag.
    pub tag: u32,
    /// Its length in bytes.
    pub len: usize,
}

/// Which threads a process may have beside a transport.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ThreadSupport {
    /// None: ranks pack without Rayon.
    Single,
    /// Others may compute, but only the thread that started the transport may call it.
    Funneled,
    /// Any thread may call it.
    Any,
}

/// Non-blocking, tagged byte messages between the ranks of a job.
///
/// Messages with the same source, destination and tag match receives in the order posted.
/// ndhalo never posts a receive that is shorter than the message it will match, because MPI
/// libraries overrun the buffer or abort when that happens.
///
/// # Safety
///
/// An implementation touches lent memory only within its bounds, and only until
/// [`test`](Self::test) has reported the request complete, or it has wound down. It delivers every byte unchanged, to
/// the rank addressed.
pub unsafe trait Transport: Send + Sync {
    /// This rank's number in the job.
    fn rank(&self) -> usize;

    /// The number of ranks in the job.
    fn size(&self) -> usize;

    /// A short name for reports.
    fn name(&self) -> String;

    /// The largest tag.
    fn max_tag(&self) -> u32;

    /// Which threads the process may use.
    fn thread_support(&self) -> ThreadSupport;

    /// Whether all ranks are threads of this process.
    fn in_process(&self) -> bool {
        false
    }

    /// Whether sends and receives may name GPU memory.
    fn takes_device_pointers(&self) -> bool {
        false
    }

    /// Starts a send.
    ///
    /// # Safety
    ///
    /// `data` stays valid and unchanged until the request completes.
    unsafe fn start_send(&self, to: usize, tag: u32, data: *const [u8]) -> Result<Request>;

    /// Starts a receive, from any rank if `from` is `None`. One such is nearly always pending.
    ///
    /// # Safety
    ///
    /// `into` stays valid and untouched until the request completes, and is long enough for the
    /// message.
    unsafe fn start_receive(
        &self,
        from: Option<usize>,
        tag: u32,
        into: *mut [u8],
    ) -> Result<Request>;

    /// Makes progress, and reports an unmatched message. It is used to drain a job that has failed.
    fn probe(&self) -> Result<Option<Envelope>>;

    /// Makes progress, and reports whether the request is complete. If so, it is used up.
    fn test(&self, request: Request) -> Result<bool>;

    /// Ends a receive that no message has matched; a send may go on. It must still be tested until
    /// it is complete, unless the transport winds down.
    fn cancel(&self, request: Request);

    /// Called once every rank has left, until it returns `true`: discards what is still in
    /// flight, and releases the transport. No other call follows.
    fn wind_down(&self) -> Result<bool> {
        Ok(true)
    }

    /// The ranks that are known to have died, in any order. Every death shows in the end, and calls
    /// among the living go on working. It fails on a transport that cannot promise that, which then
    /// cannot have [spares](crate::recovery::Recovery::spares).
    fn lost(&self) -> Result<Vec<usize>> {
        Err(crate::error::error!(Launch, "{} does not survive the loss of a rank", self.name()))
    }

    /// Ends a job with spares, in place of [`wind_down`](Self::wind_down): called until it returns
    /// `true`, which it does once every rank has called it or died.
    fn meet(&self) -> Result<bool> {
        Ok(true)
    }

    /// Kills this rank, for a test. If it returns, no other call follows.
    fn die(&self) {
        // SAFETY: it only ends the process.
        #[cfg(unix)]
        unsafe {
            libc::raise(libc::SIGKILL)
        };
        std::process::abort()
    }

    /// Ends every process of the job with a non-zero status.
    fn abort(&self) -> ! {
        std::process::abort()
    }
}

/// Replaces each unit of its second argument by its combination with that of the first, which
/// comes from lower ranks.
pub type Combine = Arc<dyn Fn(&[u8], &mut [u8]) + Send + Sync>;

/// Numbers that a transport may know how to add. Integers wrap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Summand {
    /// `f32`, or each half of a complex one.
    F32,
    /// `f64`, or each half of a complex one.
    F64,
    /// `i32` or `u32`.
    I32,
    /// `i64` or `u64`.
    I64,
}

/// An operation on all members of a [`Team`]. ndhalo has checked that they agree on it. What any
/// member gives or gets is below 2³¹ bytes, and memory that is only written may be uninitialised.
pub enum Collective {
    /// Combines every member's `data` in rank order.
    Reduce {
        /// A whole number of units. The result replaces them on those who get it.
        data: *mut [u8],
        /// The bytes that must stay together.
        unit: usize,
        /// An associative operation.
        combine: Combine,
        /// If `combine` only adds such numbers, the team may do that itself, in any order.
        sum_of: Option<Summand>,
        /// The member that gets the result, or `None` for all. The others' `data` is only read.
        root: Option<usize>,
    },
    /// Copies the root's `data` to every member.
    Broadcast {
        /// Only read on the root, and only written elsewhere.
        data: *mut [u8],
        /// The member that has the data.
        root: usize,
    },
    /// Joins every member's `data` in rank order.
    Gather {
        /// This member's part; all parts are equally long.
        data: *const [u8],
        /// Room for all parts, on those who get them.
        into: *mut u8,
        /// The member that gets them, or `None` for all.
        root: Option<usize>,
    },
    /// Gives each member its part of every member's `data`, in rank order.
    AllToAll {
        /// An equally long part for each member.
        data: *const [u8],
        /// Room for as many bytes.
        into: *mut u8,
    },
}

/// How a [`Team`] divides.
#[derive(Clone, Copy, Debug)]
pub enum Split {
    /// Members of one colour stay together, ordered by key and then by rank.
    By {
        /// Not negative.
        color: i32,
        /// The place in the new team.
        key: i32,
    },
    /// Members that can share memory stay together, in their order.
    Node,
}

/// A set of ranks that run collectives together, one at a time.
///
/// # Safety
///
/// An implementation touches a collective's memory only within its bounds, and only until
/// [`test`](Self::test) has reported it complete.
pub unsafe trait Team: Any + Send {
    /// Starts a collective.
    ///
    /// # Safety
    ///
    /// Its memory stays valid and untouched until it completes, and every member starts the
    /// same collective with the same lengths.
    unsafe fn start(&mut self, collective: Collective) -> Result<()>;

    /// Makes progress, and reports whether the collective is complete.
    fn test(&mut self) -> Result<bool>;

    /// Whether it has let go of a collective's memory once it has failed. If not, that aborts the job.
    fn lets_go_on_error(&self) -> bool {
        false
    }

    /// Divides the team, and returns this rank's part with its members' ranks in the job. It may
    /// block: every member is known to be making this call.
    fn split(&mut self, split: Split) -> Result<(Box<dyn Team>, Vec<usize>)>;

    /// Frees the team, which every member has left. Dropping it must not communicate.
    fn release(&mut self) {}
}
