//! The command line and the checksum that the resilient examples share.

use ndhalo::recovery::Recovery;
use ndhalo::{Communicator, Error, Result, ops};

const USAGE: &str = "options: --steps N  --spares K  --shape AxBxC  --ranks N (of threads)  \
                     --every STEPS  --folder DIR  --kill PROCESS@STEP";

pub struct Options {
    pub steps: usize,
    pub shape: [usize; 3],
    pub ranks: usize,
    pub recovery: Recovery,
}

pub fn options() -> Result<Options> {
    let mut all = Options { steps: 200, shape: [48; 3], ranks: 4, recovery: Recovery::new() };
    let mut arguments = std::env::args().skip(1);
    while let Some(name) = arguments.next() {
        let value = arguments.next().unwrap_or_default();
        let numbers: Option<Vec<usize>> =
            value.split(['x', '@']).map(|it| it.parse().ok()).collect();
        match (&name[..], &numbers.unwrap_or_default()[..]) {
            ("--steps", &[steps]) => all.steps = steps,
            ("--shape", &[a, b, c]) => all.shape = [a, b, c],
            ("--ranks", &[ranks]) => all.ranks = ranks,
            ("--spares", &[spares]) => all.recovery = all.recovery.spares(spares),
            ("--every", &[steps]) => all.recovery = all.recovery.every(steps),
            ("--folder", _) if !value.is_empty() => all.recovery = all.recovery.folder(value),
            ("--kill", &[process, step]) => {
                all.recovery =
                    all.recovery.kill_when(move |at| (at.process, at.step) == (process, step));
            }
            _ => return Err(Error::other(format!("cannot take `{name} {value}`; {USAGE}"))),
        }
    }
    Ok(all)
}

/// Depends on every bit of every value and on its global index, but not on the ranks. Collective.
pub fn checksum(comm: &Communicator, values: impl Iterator<Item = (usize, f64)>) -> Result<u64> {
    let hash = |(index, value): (usize, f64)| {
        let mixed = (value.to_bits() ^ index as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        (mixed ^ mixed >> 29).wrapping_mul(2 * index as u64 + 1)
    };
    let own = values.map(hash).fold(0, u64::wrapping_add);
    Ok(comm.all_reduce(u128::from(own), ops::Plus)? as u64)
}
