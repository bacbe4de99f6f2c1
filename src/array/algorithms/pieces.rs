//! Sharing a rank's cells among its threads. The pieces, and the order in which their results are
//! joined, depend on the number of cells alone; so no result depends on the number of threads.

use std::ops::Range;

use parking_lot::Mutex;

use crate::Communicator;
use crate::comm::Pool;

/// The cells in a piece: enough to pay for a task, and few enough to stay in cache.
const PIECE: usize = 8192;

/// The rank's pool, or only the calling thread.
#[derive(Clone, Copy)]
pub(super) struct Workers<'a>(Option<&'a Pool>);

impl<'a> Workers<'a> {
    /// The workers that pay for so many cells of type `T`.
    #[inline]
    pub fn for_cells<T>(comm: &'a Communicator, cells: usize) -> Self {
        let runtime = comm.runtime();
        let is_large = cells > PIECE && cells * size_of::<T>() >= runtime.settings().parallel_pack;
        Self(is_large.then(|| runtime.node().pool()).filter(|pool| pool.threads() > 1))
    }

    pub fn pool(self) -> Option<&'a Pool> {
        self.0
    }

    /// Runs `work` on ranges that divide `0..cells`.
    #[inline]
    pub fn for_each(self, cells: usize, work: impl Fn(Range<usize>) + Sync) {
        match self.0 {
            Some(_) => self.fold(cells, &work as &(dyn Fn(_) + Sync), ignore).unwrap_or_default(),
            None => work(0..cells),
        }
    }

    /// Joins the results of the pieces pairwise, in order. No piece is empty.
    #[inline]
    pub fn fold<R: Send>(
        self,
        cells: usize,
        piece: impl Fn(Range<usize>) -> R + Sync,
        join: impl Fn(R, R) -> R + Sync,
    ) -> Option<R> {
        (cells > 0).then(|| fold_halves(0..cells, self.0, &piece, &join))
    }

    /// Runs `work` on each piece of `cells`, with its number, and lists the results in order.
    pub fn map_mut<T: Send, R: Send>(
        self,
        cells: &mut [T],
        work: impl Fn((usize, &mut [T])) -> R + Sync,
    ) -> Vec<R> {
        let pieces = cells.chunks_mut(PIECE).enumerate();
        if self.0.is_none() {
            return pieces.map(work).collect();
        }
        let slots: Vec<_> = pieces.map(|piece| Mutex::new((Some(piece), None))).collect();
        let run = &|cells: Range<usize>| {
            let (piece, result) = &mut *slots[cells.start / PIECE].lock();
            *result = piece.take().map(&work);
        };
        self.fold(slots.len() * PIECE, run as &(dyn Fn(_) + Sync), ignore);
        slots.into_iter().filter_map(|slot| slot.into_inner().1).collect()
    }
}

fn ignore((): (), (): ()) {}

fn fold_halves<R: Send>(
    cells: Range<usize>,
    pool: Option<&Pool>,
    piece: &(impl Fn(Range<usize>) -> R + Sync),
    join: &(impl Fn(R, R) -> R + Sync),
) -> R {
    if cells.len() <= PIECE {
        return piece(cells);
    }
    let middle = cells.start + cells.len().div_ceil(PIECE) / 2 * PIECE;
    let half = |cells| Some(fold_halves(cells, pool, piece, join));
    let (mut lower, mut upper) = (None, None);
    both(
        pool,
        [&mut || lower = half(cells.start..middle), &mut || upper = half(middle..cells.end)],
    );
    lower.zip(upper).map(|(lower, upper)| join(lower, upper)).expect("both halves have run")
}

/// Rayon's machinery is large, so it is compiled once, and not for every algorithm and type.
fn both(pool: Option<&Pool>, [lower, upper]: [&mut (dyn FnMut() + Send); 2]) {
    match pool {
        Some(pool) => _ = pool.install(|| rayon::join(lower, upper)),
        None => _ = (lower(), upper()),
    }
}
