//! Making communicators from others.

use std::sync::Arc;

use bytemuck::Zeroable;
use parking_lot::{Mutex, MutexGuard};

use super::seat::Seat;
use super::session::{Motion, Session};
use super::vote::Claim;
use super::{Communicator, Kind, Membership, Operation};
use crate::error::error;
use crate::transport::shared::{Board, Commons, CommonsId, Pigeonholes};
use crate::transport::{Split, Team};
use crate::{Error, Result};

impl Communicator {
    /// Divides the ranks by `color`. Within each part they are ordered by `key`, then by their
    /// rank here. Both must fit 32 signed bits. **Collective.**
    pub fn split(&self, color: usize, key: i64) -> Result<Self> {
        let split = match (color.try_into(), key.try_into()) {
            (Ok(color), Ok(key)) => Ok(Split::By { color, key }),
            _ => Err(error!(
                InvalidArgument,
                "`color` is {color} and `key` is {key}; use values that fit 32 signed bits"
            )),
        };
        self.split_by(Kind::Split, split)?.with_board()
    }

    /// Divides the ranks by the node that they run on, and keeps their order. **Collective.**
    pub fn split_by_node(&self) -> Result<Self> {
        self.split_by(Kind::SplitByNode, Ok(Split::Node))?.with_board()
    }

    pub(super) fn split_by(&self, kind: Kind, split: Result<Split>) -> Result<Self> {
        let runtime = self.runtime().clone();
        // Frees the communicators that all have dropped: MPI has room for only so many.
        runtime.poll();
        let (context, (team, job_ranks)) =
            self.collective(&mut Operation::bare(kind), async |session, _| {
                let (_turn, context) = session.enter_blocking(kind, split.clone().err()).await?;
                Ok((
                    context,
                    session.table.team.split(split?).map_err(|error| runtime.fail(error))?,
                ))
            })?;
        let is_own = |&member: &usize| member == runtime.rank();
        let rank = job_ranks.iter().position(is_own).expect("a rank is in its part");
        let (seat, size, job_ranks) = (Seat::new(team, rank), job_ranks.len(), Some(job_ranks));
        runtime.seats.lock().push(seat.clone());
        Ok(Self(Arc::new(Membership { runtime, seat, context, rank, size, job_ranks })))
    }

    /// Runs `work` on this communicator's team once every rank is known to be doing so, which lets
    /// it make a blocking collective call of the transport's own. **Collective.**
    pub fn with_team<R>(&self, work: impl FnOnce(&dyn Team) -> R) -> Result<R> {
        self.collective(&mut Operation::bare(Kind::RawMpi), async |session, _| {
            let _turn = session.enter_blocking(Kind::RawMpi, None).await?;
            Ok(work(&*session.table.team))
        })
    }

    fn with_board(self) -> Result<Self> {
        self.put_up_board().map(|()| self)
    }

    /// Has the ranks vote in shared memory from now on, if they all can. Collective.
    pub(super) fn put_up_board(&self) -> Result<()> {
        let (rank, size) = (self.rank(), self.size());
        if !(2..=Board::MAX_MEMBERS).contains(&size) || self.ranks_on_node().len() < size {
            return Ok(());
        }
        self.collective(&mut Operation::bare(Kind::SetUp), async |session, _| {
            let commons = session.share_memory(Board::bytes_for(size)).await?;
            // SAFETY: every rank has got the same new commons.
            session.table.board = commons.map(|commons| unsafe { Board::new(commons, rank, size) });
            Ok(())
        })
    }

    /// Has the ranks, which are all those of a node, send each other letters through shared memory
    /// from now on, if they all can. Collective.
    pub(super) fn put_up_pigeonholes(&self) -> Result<()> {
        let (runtime, size) = (self.runtime(), self.size());
        if !(2..=Pigeonholes::MAX_MEMBERS).contains(&size) {
            return Ok(());
        }
        self.collective(&mut Operation::bare(Kind::SetUp), async |session, _| {
            if let Some(commons) = session.share_memory(Pigeonholes::bytes_for(size)).await? {
                // SAFETY: every rank has got the same new commons.
                let holes = unsafe { Pigeonholes::new(commons, self.rank()) };
                let ranks = self.0.job_ranks.clone().filter(|_| size < runtime.size());
                runtime.post.lock().courier.use_pigeonholes(holes, ranks);
            }
            Ok(())
        })
    }
}

impl Session<'_> {
    /// New memory on all ranks, or on none. The last vote is binding, so that they all take it up.
    async fn share_memory(&mut self, bytes: usize) -> Result<Option<Commons>> {
        let (is_wanted, claim) = (self.runtime().settings().shared_memory, Claim::of(Kind::SetUp));
        let made =
            (is_wanted && self.comm.rank() == 0).then(|| Commons::create(bytes).ok()).flatten();
        let mut motion = Motion::new(claim, None);
        motion.ballot.write(
            0,
            bytemuck::bytes_of(&made.as_ref().map_or(CommonsId::zeroed(), |made| made.1)),
        );
        let id = bytemuck::pod_read_unaligned(
            &self.vote(&mut motion).await?.payload[..size_of::<CommonsId>()],
        );
        let commons = is_wanted.then(|| Commons::open(id).ok()).flatten();

        let mut motion = Motion::binding(claim, None);
        motion.ballot.write(0, &[commons.is_none().into()]);
        let any_lacks_it = self.vote(&mut motion).await?.payload[0] != 0;
        Ok(commons.filter(|_| !any_lacks_it))
    }

    /// Opens a collective whose second step blocks this process's transport, and gives a fresh id.
    /// Two of them at once could block different processes in different orders.
    async fn enter_blocking(
        &mut self,
        kind: Kind,
        refusal: Option<Error>,
    ) -> Result<(Option<MutexGuard<'static, ()>>, u64)> {
        static BLOCKING: Mutex<()> = Mutex::new(());
        let turn = (!self.runtime().transport().in_process()).then(|| BLOCKING.try_lock());
        let refusal = refusal.or(matches!(turn, Some(None)).then(|| {
            error!(
                CallOrder,
                "another thread of this process is making a communicator; make one at a time"
            )
        }));
        let vote = self.vote(&mut Motion::binding(Claim::of(kind), refusal.as_ref())).await?;
        Ok((turn.flatten(), vote.id))
    }
}
