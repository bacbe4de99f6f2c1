//! A rank's plan costs the same in a job of 2²⁰ ranks as in one of 27.
//!
//! Only 27 ranks exist, in a corner of the process grid. The others own no cells, so nothing may be
//! sent to them, and no collective may carry a part for each.

use std::time::Instant;

use ndhalo::ndarray::Ix3;
use ndhalo::transport::{
    Collective, Envelope, Request, Split, Team, ThreadSupport, Transport, thread_job,
};
use ndhalo::{Communicator, Decomposition, DistributedArray, HaloBounds, Result, Settings};

use crate::allocator::bytes_of_this_thread;
use crate::common::launch::Launch;

const BLOCK: usize = 8;

#[derive(Clone, Copy)]
struct Grid([usize; 3]);

impl Grid {
    fn job_rank(self, thread: usize) -> usize {
        (thread / 9 * self.0[1] + thread / 3 % 3) * self.0[2] + thread % 3
    }

    fn thread(self, job_rank: usize) -> usize {
        (0..27)
            .find(|&thread| self.job_rank(thread) == job_rank)
            .expect("only neighbours are addressed")
    }
}

struct Posing<T: ?Sized>(Box<T>, Grid);

// SAFETY: the threads' transport does the work; only the ranks' numbers differ.
unsafe impl Transport for Posing<dyn Transport> {
    fn rank(&self) -> usize {
        self.1.job_rank(self.0.rank())
    }

    fn size(&self) -> usize {
        self.1.0.iter().product()
    }

    fn name(&self) -> String {
        self.0.name()
    }

    fn max_tag(&self) -> u32 {
        self.0.max_tag()
    }

    fn thread_support(&self) -> ThreadSupport {
        ThreadSupport::Single
    }

    fn in_process(&self) -> bool {
        true
    }

    unsafe fn start_send(&self, to: usize, tag: u32, data: *const [u8]) -> Result<Request> {
        // SAFETY: the contract is the same.
        unsafe { self.0.start_send(self.1.thread(to), tag, data) }
    }

    unsafe fn start_receive(
        &self,
        from: Option<usize>,
        tag: u32,
        into: *mut [u8],
    ) -> Result<Request> {
        // SAFETY: the contract is the same.
        unsafe { self.0.start_receive(from.map(|from| self.1.thread(from)), tag, into) }
    }

    fn probe(&self) -> Result<Option<Envelope>> {
        Ok(self.0.probe()?.map(|found| Envelope { source: self.1.job_rank(found.source), ..found }))
    }

    fn test(&self, request: Request) -> Result<bool> {
        self.0.test(request)
    }

    fn cancel(&self, request: Request) {
        self.0.cancel(request);
    }

    fn wind_down(&self) -> Result<bool> {
        self.0.wind_down()
    }
}

// SAFETY: as above, and no collective whose size depends on the number of ranks gets through.
unsafe impl Team for Posing<dyn Team> {
    unsafe fn start(&mut self, collective: Collective) -> Result<()> {
        assert!(
            matches!(collective, Collective::Reduce { root: None, .. }),
            "set-up only all-reduces"
        );
        // SAFETY: the contract is the same.
        unsafe { self.0.start(collective) }
    }

    fn test(&mut self) -> Result<bool> {
        self.0.test()
    }

    fn split(&mut self, split: Split) -> Result<(Box<dyn Team>, Vec<usize>)> {
        let (part, threads) = self.0.split(split)?;
        Ok((part, threads.into_iter().map(|thread| self.1.job_rank(thread)).collect()))
    }
}

fn build_and_exchange(comm: &Communicator, Grid(grid): Grid) -> Result<()> {
    Decomposition::new(comm, &grid.map(|ranks| ranks * BLOCK))?;
    let sizes =
        grid.map(|ranks| (0..ranks).map(|at| if at < 3 { BLOCK } else { 0 }).collect::<Vec<_>>());
    let blocks = Decomposition::with_blocks(comm, &sizes)?;
    let mut u = DistributedArray::<[usize; 3], Ix3>::over(&blocks, HaloBounds::periodic(1))?;
    u.fill_with(Into::into);
    u.exchange()?;
    let before = [0, 1, 2].map(|axis| (u.owned_ranges()[axis].start + 3 * BLOCK - 1) % (3 * BLOCK));
    assert_eq!(u.local()[[0, 0, 0]], before);
    Ok(())
}

/// The bytes that a rank allocates on average, from its start to its first exchange.
fn bytes_a_rank(grid: Grid) -> usize {
    let start = Instant::now();
    let rank = |(transport, team): (Box<dyn Transport>, Box<dyn Team>)| {
        let (transport, team) = (Box::new(Posing(transport, grid)), Box::new(Posing(team, grid)));
        // SAFETY: both are this thread's ends of one job, and number its ranks alike.
        let comm = unsafe { Communicator::from_transport(transport, team, Settings::default()) }?;
        build_and_exchange(&comm, grid)?;
        let bytes = bytes_of_this_thread();
        comm.close().map(|()| bytes)
    };
    let threads: Vec<_> = thread_job(27).unwrap();
    let bytes: usize = std::thread::scope(|scope| {
        let threads: Vec<_> = threads.into_iter().map(|ends| scope.spawn(|| rank(ends))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap().unwrap()).sum()
    });
    println!("{:?} ranks: {} bytes a rank, {:?} for all 27", grid.0, bytes / 27, start.elapsed());
    bytes / 27
}

#[test]
fn a_plan_among_a_million_ranks_costs_what_it_does_among_27() {
    Launch::alone().succeeds(|| {
        let [few, many] = [[3, 3, 3], [128, 128, 64]].map(|grid| bytes_a_rank(Grid(grid)));
        assert!(many < few + few / 4, "{many} bytes against {few}");
    });
}
