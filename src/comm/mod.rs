//! Typed communication between ranks, with errors that every rank agrees on.

mod batch;
mod block;
mod collectives;
mod courier;
mod errand;
mod fatal;
mod forms;
mod helpers;
mod kind;
mod leave;
mod ledger;
mod letter;
mod messages;
#[cfg(feature = "mpi")]
mod mpi;
mod node;
pub(crate) mod observer;
mod operation;
mod parcel;
mod parts;
mod post;
mod probe;
mod procedure;
mod reducer;
pub(crate) mod replay;
mod request;
mod runtime;
mod seat;
mod session;
mod sparse;
mod split;
mod stall;
mod table;
mod transfer;
mod vote;
mod wait;

use std::fmt;
use std::sync::Arc;

pub use self::batch::Batch;
pub use self::block::{Block, Element};
pub use self::forms::Requests;
pub use self::kind::Kind;
pub(crate) use self::ledger::{Channel, PlanStatus};
pub(crate) use self::letter::Label;
pub use self::letter::Status;
pub(crate) use self::node::Pool;
pub use self::operation::Operation;
pub use self::parts::Parts;
pub use self::probe::Message;
pub use self::reducer::Reducer;
pub use self::request::{AnyRequest, Request, wait_all, wait_any};
pub(crate) use self::runtime::{Runtime, Straggler};
use self::seat::Seat;
pub use self::sparse::Senders;
pub(crate) use self::stall::{Awaited, print_whole};
pub(crate) use self::transfer::Transfer;
pub(crate) use self::wait::{PATIENCE, STALL, Waiter};
use crate::error::ensure;
use crate::transport::{Team, Transport};
use crate::{Error, Result, Settings};

/// A set of ranks, and this rank's place among them. Clones are cheap and are the same
/// communicator.
///
/// A method marked **Collective** must be called by every rank, in the same order. If ranks pass
/// different lengths, types or roots, or one passes a bad argument, all get the same error and
/// the communicator stays usable.
#[derive(Clone)]
pub struct Communicator(Arc<Membership>);

struct Membership {
    runtime: Arc<Runtime>,
    seat: Arc<Seat>,
    /// Keeps this communicator's messages apart from others'.
    context: u64,
    rank: usize,
    size: usize,
    /// Each rank's number in the job; `None` for the whole job.
    job_ranks: Option<Vec<usize>>,
}

/// How a rank is running, for reports.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Info {
    /// The transport's name: `threads` or `MPI`.
    pub transport: String,
    /// Whether this rank can share memory with the others on its node.
    pub shared_memory: bool,
    /// The threads in this rank's Rayon pool.
    pub pool_threads: usize,
    /// The cores that this rank is bound to.
    pub cores: Vec<usize>,
    /// The ranks of the job on this node.
    pub node_ranks: usize,
}

impl Communicator {
    /// Starts ndhalo on a program's own transport, where `team` holds all its ranks. End with
    /// [`close`](Self::close). **Collective.**
    ///
    /// # Safety
    ///
    /// `team` and `transport` connect the same ranks, numbered alike, and each of them is making
    /// this call with its own end of both.
    pub unsafe fn from_transport(
        transport: Box<dyn Transport>,
        team: Box<dyn Team>,
        settings: Settings,
    ) -> Result<Self> {
        let comm = Self::unsettled(transport, team, settings);
        if let Err(error) = comm.settle() {
            // The job's outcome can only be this error, or its like from another rank.
            let _ = comm.close_with(Some(&error));
            return Err(error);
        }
        Ok(comm)
    }

    /// The whole job, before it has looked at its node.
    pub(crate) fn unsettled(
        transport: Box<dyn Transport>,
        team: Box<dyn Team>,
        settings: Settings,
    ) -> Self {
        let (rank, size) = (transport.rank(), transport.size());
        let seat = Seat::new(team, rank);
        let runtime = Arc::new(Runtime::new(transport, seat.clone(), settings));
        Self(Arc::new(Membership { runtime, seat, context: 0, rank, size, job_ranks: None }))
    }

    /// This rank's number, from zero.
    #[inline]
    pub fn rank(&self) -> usize {
        self.0.rank
    }

    /// The number of ranks.
    #[inline]
    pub fn size(&self) -> usize {
        self.0.size
    }

    /// How this rank is running.
    pub fn info(&self) -> Info {
        let node = self.runtime().node();
        Info {
            transport: self.runtime().transport().name(),
            shared_memory: node.arena().is_some(),
            pool_threads: node.pool().threads(),
            cores: node.cores().to_vec(),
            node_ranks: node.ranks().len(),
        }
    }

    /// Fails if the job has failed or ended. Work that does not communicate for long can call it
    /// to stop early.
    pub fn check(&self) -> Result<()> {
        self.runtime().poll();
        self.runtime().check()
    }

    /// Fails the job: every rank's waits end, and their later calls are refused. Returns `error`,
    /// with this rank named in it. Any thread that may call the transport may call it.
    pub fn fail(&self, error: Error) -> Error {
        self.runtime().fail(error)
    }

    /// Whether the job has failed, and that began on this rank rather than reaching it.
    pub fn failed_here(&self) -> bool {
        self.runtime().failed_here()
    }

    #[inline]
    pub(crate) fn runtime(&self) -> &Arc<Runtime> {
        &self.0.runtime
    }

    /// Whether both are the same communicator.
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Checks that the two `arguments` are on this one communicator.
    pub(crate) fn check_same(&self, other: &Self, arguments: &str) -> Result<()> {
        ensure!(
            self.is(other),
            InvalidArgument,
            "{arguments} are on different communicators; build them on one"
        );
        Ok(())
    }

    /// Our ranks that are on this one's node, in order.
    pub(crate) fn ranks_on_node(&self) -> Vec<usize> {
        let node = self.runtime().node();
        match &self.0.job_ranks {
            None => node.ranks().to_vec(),
            Some(job_ranks) => {
                (0..self.size()).filter(|&rank| node.holds(job_ranks[rank])).collect()
            }
        }
    }

    #[inline]
    pub(crate) fn job_rank(&self, rank: usize) -> usize {
        self.0.job_ranks.as_ref().map_or(rank, |job_ranks| job_ranks[rank])
    }

    /// Checks that `argument` names one of our ranks.
    #[inline]
    pub(crate) fn check_rank(&self, rank: usize, argument: &str) -> Result<()> {
        ensure!(
            rank < self.size(),
            InvalidArgument,
            "{argument} is rank {rank}, but there are {} ranks; use a rank below that",
            self.size()
        );
        Ok(())
    }
}

impl fmt::Debug for Communicator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Communicator(rank {} of {})", self.rank(), self.size())
    }
}
