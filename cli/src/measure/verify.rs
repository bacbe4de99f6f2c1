//! The untimed check: every received cell holds its own source's value, and no other cell changed.

use ndhalo::{Communicator, Error, Result};

use super::{Contender, Storage};
use crate::pattern::{Direction, Pattern, arrivals};

/// **Collective.**
pub fn verify<S: Storage>(
    comm: &Communicator,
    pattern: &Pattern,
    field: &mut S,
    contenders: &mut [&mut dyn Contender<S>],
) -> Result<()> {
    let ranks = comm.size();
    // Distinct for every cell of every rank, never zero, and small enough to add exactly.
    let label = |rank: usize, position: usize| (1 + position * ranks + rank) as f64;
    let before = Vec::from_iter((0..pattern.len).map(|position| label(comm.rank(), position)));

    let mut expected = before.clone();
    for arrival in arrivals(comm, pattern.sent(), pattern.received())? {
        let value = label(arrival.source_rank, arrival.source_position);
        match pattern.direction {
            Direction::Exchange => expected[arrival.position] = value,
            Direction::Reduce => expected[arrival.position] += value,
        }
    }
    for contender in contenders {
        field.store(&before)?;
        contender.exchange(field)?;
        let found = field.load()?;
        comm.agree(match found.iter().zip(&expected).position(|(a, b)| a != b) {
            None => Ok(()),
            Some(at) => Err(Error::other(format!(
                "{} delivered wrong values: cell {at} of rank {} holds {}, not {}",
                contender.name(),
                comm.rank(),
                found[at],
                expected[at]
            ))),
        })?;
    }
    Ok(())
}
