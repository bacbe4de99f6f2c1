//! The untimed check: every received cell holds its own source's value, and no other cell changed.

use ndhalo::{Communicator, Error, Result};

use super::Contender;
use crate::field::Field;
use crate::pattern::{Direction, Pattern, arrivals};

/// **Collective.**
pub fn verify(
    comm: &Communicator,
    pattern: &Pattern,
    field: &mut Field,
    contenders: &mut [&mut dyn Contender],
) -> Result<()> {
    let ranks = comm.size();
    // Distinct for every cell of every rank, never zero, and small enough to add exactly.
    let label = |rank: usize, position: usize| (1 + position * ranks + rank) as f64;
    let before = || (0..pattern.len).map(|position| label(comm.rank(), position));

    let mut expected: Vec<f64> = before().collect();
    for arrival in arrivals(comm, pattern.sent(), pattern.received())? {
        let value = label(arrival.source_rank, arrival.source_position);
        match pattern.direction {
            Direction::Exchange => expected[arrival.position] = value,
            Direction::Reduce => expected[arrival.position] += value,
        }
    }
    for contender in contenders {
        field.cells().iter_mut().zip(before()).for_each(|(cell, label)| *cell = label);
        contender.exchange(field)?;
        let found = field.cells();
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
