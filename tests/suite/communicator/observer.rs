//! What an observer sees.

use std::sync::Arc;

use ndhalo::observe::{Event, Kind, Observer};
use ndhalo::{Communicator, Result};
use parking_lot::Mutex;

use crate::common::for_each_job;
use crate::common::ring::Ring;
use crate::common::variant::SHARED;

/// The stage, kind, peer and bytes of an event.
type Seen = (&'static str, Kind, Option<usize>, usize);

/// Rank 1's events, within its region.
#[derive(Default)]
struct Log(Mutex<Option<Vec<Seen>>>);

impl Observer for Log {
    fn notice(&self, rank: usize, event: &Event<'_>) {
        let (stage, operation) = match *event {
            _ if rank != 1 => return,
            Event::RegionEntered("watched") => return *self.0.lock() = Some(Vec::new()),
            Event::Started { operation, .. } => ("start", operation),
            Event::Completed { operation, .. } => ("end", operation),
            Event::Failed(operation, _) => ("failure", operation),
            Event::Cancelled(operation) => ("cancelled", operation),
            _ => return,
        };
        if let Some(log) = &mut *self.0.lock() {
            log.push((stage, operation.kind, operation.peer, operation.bytes));
        }
    }
}

/// Its ranks are the job's in reverse.
fn program(world: &Communicator) -> Result<()> {
    let comm = world.split(0, -(world.rank() as i64))?;
    let (peer, mut ring) = (1 - comm.rank(), Ring::new(&comm, 3)?);
    let _region = comm.region("watched");
    comm.send(&[0u16; 5], peer, 0)?;
    comm.probe(None, 0)?;
    comm.receive::<u16>(None, 0)?;
    assert!(comm.begin().receive::<u8>(peer, 1)?.cancel());
    comm.begin().gather(vec![0u32], 0)?.finish()?;
    comm.broadcast(&mut [0u8], comm.rank()).unwrap_err();
    let [mut a, mut b, mut c] = [1.0; 3];
    comm.batch().sum(&mut a).max(&mut b).min(&mut c).execute()?;
    comm.sparse_exchange([(0, [0u8; 7])])?;
    ring.check_round(0)
}

const EXPECTED: &[Seen] = &[
    ("start", Kind::Send, Some(0), 10),
    ("end", Kind::Send, Some(0), 10),
    ("start", Kind::Probe, None, 0),
    ("end", Kind::Probe, Some(0), 10),
    ("start", Kind::Receive, None, 0),
    ("end", Kind::Receive, Some(0), 10),
    ("start", Kind::Receive, Some(0), 0),
    ("cancelled", Kind::Receive, Some(0), 0),
    ("start", Kind::Gather, Some(1), 4),
    ("end", Kind::Gather, Some(1), 8),
    ("start", Kind::Broadcast, Some(1), 1),
    ("failure", Kind::Broadcast, Some(1), 0),
    // The three reductions travel as one.
    ("start", Kind::Batch, None, 24),
    ("end", Kind::Batch, None, 24),
    ("start", Kind::SparseExchange, None, 7),
    ("end", Kind::SparseExchange, None, 14),
    ("start", Kind::HaloExchange, None, 48),
    ("end", Kind::HaloExchange, None, 48),
];

#[test]
fn each_operations_kind_peer_size_and_end() {
    for_each_job(2, &[SHARED], |job| {
        let log = Arc::new(Log::default());
        let job = job.with(|settings| settings.observe_with(log.clone()));
        if job.run(|comm| program(comm).map(|()| comm.rank())).unwrap().contains(&1) {
            assert_eq!(log.0.lock().as_deref(), Some(EXPECTED));
        }
    });
}
