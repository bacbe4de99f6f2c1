//! Damages a good input at random, to fuzz a parser.

use fastrand::Rng;

/// What parsers tend to trip over.
const TOKENS: [&str; 16] = [
    "0",
    "-1",
    "1",
    "65536",
    "268435455",
    "4294967296",
    "18446744073709551615",
    "1e999",
    "\n",
    "\r",
    " ",
    "%",
    "(",
    "'",
    "é",
    "\0",
];

pub fn mutated(good: &[u8], rng: &mut Rng) -> Vec<u8> {
    let mut bytes = good.to_vec();
    for _ in 0..rng.usize(1..4) {
        let start = rng.usize(..=bytes.len());
        let end = bytes.len().min(start + rng.usize(..4));
        let replacement = match rng.usize(..4) {
            0 => Vec::new(),
            1 => (start..end).map(|_| rng.u8(..)).collect(),
            2 => good[rng.usize(..good.len())..].iter().copied().take(rng.usize(..12)).collect(),
            _ => TOKENS[rng.usize(..TOKENS.len())].into(),
        };
        bytes.splice(start..end, replacement);
    }
    bytes
}

/// `short`, or a hundred times as many if the long counts are asked for.
pub fn cases(short: usize) -> usize {
    if std::env::var_os("NDHALO_TEST_FULL").is_some() { 100 * short } else { short }
}
