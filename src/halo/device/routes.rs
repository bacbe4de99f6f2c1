//! Each pair of neighbours chooses the best route that works in both directions.

use bytemuck::{Pod, Zeroable};

use super::outbox::{Invitation, Outbox, PeerOutbox};
use crate::comm::Label;
use crate::cuda::Context;
use crate::{Communicator, Result, Route};

pub(super) enum Way {
    /// The neighbour is this rank.
    Local,
    /// Each unpacks from the other's outbox.
    Direct(PeerOutbox),
    /// The transport carries GPU memory, and the peer receives it on this tag.
    Pointers {
        tag: u32,
    },
    Staged,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Greeting {
    /// The tag that it receives GPU memory on.
    tag: u32,
    takes_pointers: u16,
    invites: u16,
    invitation: Invitation,
}

impl Way {
    pub(super) fn route(&self, in_process: bool) -> Route {
        match self {
            Self::Local => Route::Local,
            Self::Direct(_) if in_process => Route::DeviceCopy,
            Self::Direct(_) => Route::DeviceIpc,
            Self::Pointers { .. } => Route::DeviceMessage,
            Self::Staged => Route::Staged,
        }
    }
}

/// Whether `rank` is another that may be able to read this one's outbox.
pub(super) fn is_near(comm: &Communicator, rank: usize) -> bool {
    let node = comm.runtime().node();
    rank != comm.rank() && node.arena().is_some() && node.holds(comm.job_rank(rank))
}

/// The way to each of `ranks`, which all make the same call.
pub(super) fn choose(
    comm: &Communicator,
    context: &'static Context,
    (plan, tag): (u64, u32),
    ranks: &[usize],
    outbox: &mut Outbox,
) -> Result<Vec<Way>> {
    let (runtime, label) = (comm.runtime(), Label::Link(plan));
    let takes_pointers =
        runtime.settings().device_pointers && runtime.transport().takes_device_pointers();
    let others = || ranks.iter().copied().filter(|&rank| rank != comm.rank());

    let greet = |rank: usize| {
        let invitation = is_near(comm, rank).then(|| outbox.invite(runtime)).flatten();
        let (takes_pointers, invites) = (takes_pointers.into(), invitation.is_some().into());
        (
            rank,
            [Greeting {
                tag,
                takes_pointers,
                invites,
                invitation: invitation.unwrap_or(Invitation::zeroed()),
            }],
        )
    };
    comm.send_labelled(others().map(greet), label)?;

    let mut offers = Vec::new();
    for rank in others() {
        let (greeting, job_rank) =
            (comm.receive_labelled::<Greeting>(rank, label)?[0], comm.job_rank(rank));
        let open = || PeerOutbox::open(runtime, context, job_rank, &greeting.invitation);
        let fallback = match takes_pointers && greeting.takes_pointers != 0 {
            true => Way::Pointers { tag: greeting.tag },
            false => Way::Staged,
        };
        offers.push(((greeting.invites != 0).then(open).flatten(), fallback));
    }
    let answers = offers.iter().map(|(opened, _)| [u8::from(opened.is_some())]);
    comm.send_labelled(others().zip(answers), label)?;

    let mut offers = offers.into_iter();
    let settle = |&rank: &usize| {
        let Some((opened, fallback)) = (rank != comm.rank()).then(|| offers.next()).flatten()
        else {
            return Ok(Way::Local);
        };
        let has_opened_ours = comm.receive_labelled::<u8>(rank, label)?[0] != 0;
        Ok(opened.filter(|_| has_opened_ours).map_or(fallback, Way::Direct))
    };
    ranks.iter().map(settle).collect()
}
