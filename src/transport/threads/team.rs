//! Collectives among threads: each member pins its bytes to a board, and reads the others'.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use crate::Result;
use crate::transport::{Collective, Split, Team};

pub(super) fn whole_job(size: usize) -> impl Iterator<Item = ThreadTeam> {
    let board = Board::new((0..size).collect());
    (0..size).map(move |rank| ThreadTeam::new(board.clone(), rank))
}

struct Board {
    job_ranks: Vec<usize>,
    /// How many rounds every member has joined.
    full_rounds: AtomicU64,
    rounds: Mutex<HashMap<u64, Round>>,
}

impl Board {
    fn new(job_ranks: Vec<usize>) -> Arc<Self> {
        Arc::new(Self { job_ranks, full_rounds: AtomicU64::new(0), rounds: Mutex::default() })
    }
}

#[derive(Default)]
struct Round {
    parts: Vec<Vec<u8>>,
    joined: usize,
    finished: usize,
    reduced: Option<Vec<u8>>,
    boards_by_color: HashMap<i32, Arc<Board>>,
}

pub(super) struct ThreadTeam {
    board: Arc<Board>,
    rank: usize,
    round: u64,
    in_flight: Option<Collective>,
}

// SAFETY: the collective's pointers are used only inside calls on the team.
unsafe impl Send for ThreadTeam {}

impl ThreadTeam {
    fn new(board: Arc<Board>, rank: usize) -> Self {
        Self { board, rank, round: 0, in_flight: None }
    }

    fn join(&mut self, part: Vec<u8>) {
        let size = self.board.job_ranks.len();
        self.round += 1;
        let mut rounds = self.board.rounds.lock();
        let round = rounds.entry(self.round).or_default();
        round.parts.resize_with(size, Vec::new);
        round.parts[self.rank] = part;
        round.joined += 1;
        if round.joined == size {
            self.board.full_rounds.store(self.round, Ordering::Release);
        }
    }

    /// Reads the round once everyone has joined it. The last reader clears it away.
    fn finish<R>(&self, read: impl FnOnce(&mut Round) -> R) -> Option<R> {
        if self.board.full_rounds.load(Ordering::Acquire) < self.round {
            return None;
        }
        let mut rounds = self.board.rounds.lock();
        let round = rounds.get_mut(&self.round).expect("a round stays until all have read it");
        let result = read(round);
        round.finished += 1;
        if round.finished == round.parts.len() {
            rounds.remove(&self.round);
        }
        Some(result)
    }
}

// SAFETY: a collective's memory is touched only within `start` and the `test` that completes it.
unsafe impl Team for ThreadTeam {
    unsafe fn start(&mut self, collective: Collective) -> Result<()> {
        let part: *const [u8] = match collective {
            Collective::Broadcast { root, .. } if root != self.rank => &[],
            Collective::Reduce { data, .. } | Collective::Broadcast { data, .. } => data,
            Collective::Gather { data, .. } | Collective::AllToAll { data, .. } => data,
        };
        // SAFETY: the caller keeps the collective's memory valid.
        self.join(unsafe { &*part }.to_vec());
        self.in_flight = Some(collective);
        Ok(())
    }

    fn test(&mut self) -> Result<bool> {
        let Some(collective) = &self.in_flight else {
            return Ok(true);
        };
        // SAFETY: `start`'s caller keeps the collective's memory valid until now.
        let done = self.finish(|round| unsafe { deliver(collective, round, self.rank) }).is_some();
        if done {
            self.in_flight = None;
        }
        Ok(done)
    }

    fn split(&mut self, split: Split) -> Result<(Box<dyn Team>, Vec<usize>)> {
        let (color, key) = match split {
            Split::By { color, key } => (color, key),
            Split::Node => (0, 0),
        };
        self.join(bytemuck::bytes_of(&[color, key]).to_vec());
        let job_ranks = &self.board.job_ranks;
        let board_of_color = |round: &mut Round| {
            let choices = round.parts.iter().map(|part| bytemuck::pod_read_unaligned(part));
            let create = || {
                let mut members: Vec<([i32; 2], _)> = choices
                    .zip(job_ranks)
                    .filter(|([c, _], _): &([i32; 2], _)| *c == color)
                    .collect();
                members.sort_by_key(|&([_, key], _)| key);
                Board::new(members.into_iter().map(|(_, &job_rank)| job_rank).collect())
            };
            round.boards_by_color.entry(color).or_insert_with(create).clone()
        };
        let board = loop {
            match self.finish(board_of_color) {
                Some(board) => break board,
                None => std::thread::yield_now(),
            }
        };
        let members = board.job_ranks.clone();
        let rank = members.iter().position(|&member| member == job_ranks[self.rank]);
        let team = Self::new(board, rank.expect("a rank has its own colour"));
        Ok((Box::new(team), members))
    }
}

/// Writes `rank`'s result of a full round.
///
/// # Safety
///
/// The collective's memory is valid, and all members gave the same lengths.
unsafe fn deliver(collective: &Collective, round: &mut Round, rank: usize) {
    let gets = |root: Option<usize>| root.is_none_or(|root| root == rank);
    let write = |into: *mut u8, number: usize, part: &[u8]| {
        // SAFETY: by this function's contract there is room for every part, and they are as long.
        unsafe { into.add(number * part.len()).copy_from(part.as_ptr(), part.len()) };
    };
    match *collective {
        Collective::Reduce { data, ref combine, root, .. } if gets(root) => {
            let reduce = || {
                let fold = |lower: Vec<u8>, mut upper: Vec<u8>| {
                    combine(&lower, &mut upper);
                    upper
                };
                round.parts.iter_mut().map(std::mem::take).reduce(fold).unwrap_or_default()
            };
            write(data.cast(), 0, round.reduced.get_or_insert_with(reduce));
        }
        Collective::Broadcast { data, root } if root != rank => {
            write(data.cast(), 0, &round.parts[root])
        }
        Collective::Gather { into, root, .. } if gets(root) => {
            round.parts.iter().enumerate().for_each(|(member, part)| write(into, member, part));
        }
        Collective::AllToAll { data, into } => {
            let len = data.len() / round.parts.len();
            for (member, parts) in round.parts.iter().enumerate() {
                write(into, member, &parts[rank * len..][..len]);
            }
        }
        Collective::Reduce { .. } | Collective::Broadcast { .. } | Collective::Gather { .. } => {}
    }
}
