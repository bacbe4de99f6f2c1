//! Measures one pattern by every contender. `docs/command.md` describes the method.

mod pairs;
mod storage;
mod timing;
mod verify;

use ndhalo::{Communicator, Result};

pub use self::pairs::Pair;
pub use self::storage::Storage;
pub use self::timing::Pace;
use self::timing::Stopwatch;
use crate::field::Field;
use crate::pattern::Pattern;
use crate::plan::Plan;
use crate::setting::all_gather_text;

/// One way to move a pattern's cells.
pub trait Contender<S = Field> {
    fn name(&self) -> &'static str;

    /// Moves the cells once, in the pattern's direction. **Collective.**
    fn exchange(&mut self, field: &mut S) -> Result<()>;

    /// False only for the empty step that the others are measured against.
    fn delivers(&self) -> bool {
        true
    }
}

/// A pattern's results, the same on every rank. Times are microseconds an exchange.
#[derive(Clone, Debug)]
pub struct Figures {
    /// What the busiest rank sends in one exchange.
    pub bytes: usize,
    pub time: f64,
    pub p50: f64,
    pub p99: f64,
    /// The routes that the library took.
    pub route: String,
    pub slowest_pair: Option<Pair>,
    /// The names and times of what the library is compared with.
    pub peers: Vec<(&'static str, f64)>,
}

/// **Collective.**
pub fn measure<S: Storage>(
    comm: &Communicator,
    pattern: &Pattern,
    field: Result<S>,
    pace: Pace<'_>,
) -> Result<Figures> {
    let mut field = comm.agree(field)?;
    let mut plan = field.plan(comm, pattern)?;
    let mut peers = field.peers(comm, pattern)?;

    let mut contenders: Vec<&mut dyn Contender<S>> = vec![plan.as_mut()];
    contenders.extend(peers.iter_mut().map(|peer| peer.as_mut() as &mut dyn Contender<S>));
    let stopwatch = Stopwatch::new(comm, pattern, &field, pace)?;
    let times = stopwatch.race(&mut field, &mut contenders)?;
    let route = routes_taken(comm, plan.as_ref())?;
    let [p50, p99] = stopwatch.percentiles(&mut field, plan.as_mut(), [50, 99])?;
    Ok(Figures {
        bytes: stopwatch.busiest_cells() * size_of::<f64>(),
        time: times[0],
        p50,
        p99,
        route,
        slowest_pair: pairs::slowest(comm, pattern, &mut field, times[0], pace)?,
        peers: peers.iter().map(|peer| peer.name()).zip(times[1..].iter().copied()).collect(),
    })
}

/// The distinct routes of all ranks. **Collective.**
fn routes_taken<S>(comm: &Communicator, plan: &dyn Plan<S>) -> Result<String> {
    let by_rank = all_gather_text(comm, &plan.routes().join("\n"))?;
    let mut routes: Vec<_> = by_rank.iter().flat_map(|routes| routes.lines()).collect();
    routes.sort_unstable();
    routes.dedup();
    Ok(if routes.is_empty() { "none".into() } else { routes.join(" + ") })
}
