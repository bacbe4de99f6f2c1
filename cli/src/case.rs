//! The named benchmark patterns: their grammar, their sizes and their cells.

use std::fmt;
use std::str::FromStr;

use crate::grid::{Grid, even_ranks};
use crate::pattern::{Direction, Face, Layout, Pattern};

pub const STANDARD: [&str; 14] = [
    "span 1",
    "span 64",
    "span 1024",
    "span 16384",
    "span 262144",
    "cube 32 1 2",
    "cube 128 1 1",
    "cube 128 1 2",
    "cube 128 3 2",
    "index 10000 10",
    "index 1000000 5",
    "span 1024 reduce",
    "span 262144 reduce",
    "index 1000000 5 reduce",
];

/// The largest sizes of a sweep that names no case.
pub const SWEPT: [&str; 3] = ["span 262144", "cube 128 1 2", "index 1000000 5"];

/// The most cells in one rank's array (2 GiB), so that every position and count fits MPI's `int`.
pub const MOST_CELLS: usize = 1 << 28;

/// Owned cells between a span's two faces, which keep them off each other's cache lines.
const SPAN_INTERIOR: usize = 1024;
const INDEX_SEED: u64 = 7;
const GRAMMAR: &str = "a case is \"span W\", \"cube N W AXIS\", \"box N [W]\", \"fields N K\" or \
                       \"index N P\", optionally followed by \"reduce\"";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Shape {
    Span,
    Cube { width: usize, axis: usize },
    Box { width: usize },
    Fields { count: usize },
    Index { percent: usize },
}

/// A pattern on a periodic ring or grid of ranks. Every `Case` has passed [`Case::checked`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Case {
    shape: Shape,
    /// The first number of the name, which sweeps and scaling change.
    size: usize,
    direction: Direction,
}

impl Case {
    fn checked(self) -> Result<Self, String> {
        let size = self.size;
        let too_large = || {
            format!(
                "a rank's array would pass the limit of {MOST_CELLS} cells (2 GiB); choose a smaller size"
            )
        };
        if size > MOST_CELLS {
            return Err(too_large());
        }
        let problem = match self.shape {
            _ if size == 0 => "the size must be at least 1",
            Shape::Cube { axis: 3.., .. } => "AXIS must be 0, 1 or 2",
            Shape::Cube { width, .. } | Shape::Box { width } if width == 0 || width > size => {
                "W must be from 1 to N"
            }
            Shape::Fields { count: 0 | 1 | 1025.. } => "K must be from 2 to 1024",
            Shape::Index { percent: 0 | 101.. } => "P must be from 1 to 100",
            Shape::Index { percent } if chosen(size, percent).next().is_none() => {
                "P% of N is no cell at all; raise N or P"
            }
            _ if self.len() > MOST_CELLS => return Err(too_large()),
            _ => return Ok(self),
        };
        Err(problem.into())
    }

    /// Cells in one rank's array, ghosts included.
    fn len(&self) -> usize {
        let n = self.size;
        match (self.grid(1), self.shape) {
            (Some(grid), _) => grid.field_len().saturating_mul(grid.fields),
            (None, Shape::Index { percent }) => n + chosen(n, percent).count(),
            (None, _) => 4 * n + SPAN_INTERIOR,
        }
    }

    /// For the cases that are 3-D arrays, how they lie on `ranks` ranks.
    fn grid(&self, ranks: usize) -> Option<Grid> {
        let whole = Grid { side: self.size, widths: [1; 3], ranks: even_ranks(ranks), fields: 1 };
        match self.shape {
            Shape::Cube { width, axis } => {
                let mut grid = Grid { widths: [0; 3], ranks: [1; 3], ..whole };
                (grid.widths[axis], grid.ranks[axis]) = (width, ranks);
                Some(grid)
            }
            Shape::Box { width } => Some(Grid { widths: [width; 3], ..whole }),
            Shape::Fields { count } => Some(Grid { fields: count, ..whole }),
            Shape::Span | Shape::Index { .. } => None,
        }
    }

    /// The case that moves about `factor` times the bytes.
    fn scaled(&self, factor: f64) -> Result<Self, String> {
        let (factor, least) = match self.shape {
            Shape::Cube { width, .. } | Shape::Box { width } => (factor.sqrt(), width),
            Shape::Fields { .. } => (factor.sqrt(), 1),
            Shape::Span | Shape::Index { .. } => (factor, 1),
        };
        let size = ((self.size as f64 * factor).round() as usize).max(least);
        Self { size, ..*self }.checked()
    }

    /// The case with its bytes scaled by a factor from 0.5 to 2, as likely to shrink as to grow.
    pub fn untuned(&self, random: &mut fastrand::Rng) -> Result<Self, String> {
        let factor = (2.0 * random.f64() - 1.0).exp2();
        self.scaled(factor)
            .map_err(|problem| format!("\"{self}\" scaled by {factor:.2}: {problem}"))
    }

    /// Sizes from the smallest up to this one, doubling the bytes each time.
    pub fn sweep(&self) -> Vec<Self> {
        let halvings = (0..=MOST_CELLS.ilog2()).rev();
        let mut cases: Vec<_> =
            halvings.filter_map(|n| self.scaled(0.5f64.powi(n as i32)).ok()).collect();
        cases.dedup();
        cases
    }

    /// The name with a letter for its size, shared by all the cases of a sweep.
    pub fn family(&self) -> String {
        self.name(if self.shape == Shape::Span { "W" } else { "N" })
    }

    fn name(&self, size: impl fmt::Display) -> String {
        let name = match self.shape {
            Shape::Span => format!("span {size}"),
            Shape::Cube { width, axis } => format!("cube {size} {width} {axis}"),
            Shape::Box { width: 1 } => format!("box {size}"),
            Shape::Box { width } => format!("box {size} {width}"),
            Shape::Fields { count } => format!("fields {size} {count}"),
            Shape::Index { percent } => format!("index {size} {percent}"),
        };
        match self.direction {
            Direction::Exchange => name,
            Direction::Reduce => name + " reduce",
        }
    }

    pub fn pattern(&self, rank: usize, ranks: usize) -> Pattern {
        let (prev, next) = ((rank + ranks - 1) % ranks, (rank + 1) % ranks);
        let (n, len) = (self.size, self.len());
        let (layout, (owned, halo)) = match (self.grid(ranks), self.shape) {
            (Some(grid), _) => (Layout::Array(grid), grid.faces(rank)),
            (None, Shape::Index { percent }) => {
                let owned = Face::listed(next, chosen(n, percent).collect());
                (Layout::Indices, (vec![owned], vec![Face::run(prev, n, len - n)]))
            }
            (None, _) => {
                let face = |peer, at| Face::run(peer, at, n);
                let owned = vec![face(next, len - 2 * n), face(prev, n)];
                (Layout::Span { width: n }, (owned, vec![face(prev, 0), face(next, len - n)]))
            }
        };
        Pattern { len, owned, halo, layout, direction: self.direction }
    }
}

/// A random `percent` of the first `n` positions, the same on every rank and in every run.
fn chosen(n: usize, percent: usize) -> impl Iterator<Item = u32> {
    let mut random = fastrand::Rng::with_seed(INDEX_SEED);
    (0..n as u32).filter(move |_| (random.u32(0..100) as usize) < percent)
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name(self.size))
    }
}

impl FromStr for Case {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut words: Vec<_> = text.split_whitespace().collect();
        let direction = match words.pop_if(|word| *word == "reduce") {
            Some(_) => Direction::Reduce,
            None => Direction::Exchange,
        };
        let number = |word: &str| match word.parse::<usize>() {
            Ok(number) => Ok(number),
            Err(error) if *error.kind() == std::num::IntErrorKind::PosOverflow => Ok(usize::MAX),
            Err(_) => Err(format!("{word:?} is not a whole number; {GRAMMAR}")),
        };
        let (size, shape) = match words[..] {
            ["span", width] => (width, Shape::Span),
            ["cube", n, width, axis] => {
                (n, Shape::Cube { width: number(width)?, axis: number(axis)? })
            }
            ["box", n] => (n, Shape::Box { width: 1 }),
            ["box", n, width] => (n, Shape::Box { width: number(width)? }),
            ["fields", n, count] => (n, Shape::Fields { count: number(count)? }),
            ["index", n, percent] => (n, Shape::Index { percent: number(percent)? }),
            _ => return Err(GRAMMAR.into()),
        };
        Self { shape, size: number(size)?, direction }.checked()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pattern::cell_count;

    fn case(name: &str) -> Case {
        name.parse().unwrap()
    }

    fn sent(case: &Case) -> usize {
        cell_count(case.pattern(0, 2).sent())
    }

    fn listed(faces: &[Face]) -> Vec<(usize, &[u32])> {
        faces.iter().map(|face| (face.peer, face.cells.positions())).collect()
    }

    #[test]
    fn names_survive_parsing() {
        for name in STANDARD.iter().chain(&SWEPT).chain(&["box 8", "box 8 2 reduce", "fields 4 8"])
        {
            assert_eq!(case(name).to_string(), *name);
        }
        assert_eq!(case(" cube  8 2 0 reduce ").family(), "cube N 2 0 reduce");
    }

    #[test]
    fn nonsense_is_refused_with_the_remedy() {
        for (name, remedy) in [
            ("", "a case is"),
            ("reduce", "a case is"),
            ("ball 3", "a case is"),
            ("span 1 2", "a case is"),
            ("span -1", "not a whole number"),
            ("span 0", "at least 1"),
            ("span 67108864", "limit"),
            ("span 99999999999999999999999", "limit"),
            ("cube 268435456 268435456 0", "limit"),
            ("cube 8 9 0", "from 1 to N"),
            ("cube 8 0 0", "from 1 to N"),
            ("cube 8 1 3", "0, 1 or 2"),
            ("box 8 9", "from 1 to N"),
            ("box 700", "limit"),
            ("fields 8 1", "from 2 to 1024"),
            ("fields 128 1000", "limit"),
            ("index 100 101", "from 1 to 100"),
            ("index 1 1", "no cell"),
        ] {
            let problem = name.parse::<Case>().unwrap_err();
            assert!(problem.contains(remedy), "{name}: {problem}");
        }
    }

    #[test]
    fn a_span_trades_its_ends_round_the_ring() {
        let pattern = case("span 2").pattern(0, 4);
        assert_eq!(pattern.len, 1032);
        assert_eq!(listed(&pattern.owned), [(1, &[1028, 1029][..]), (3, &[2, 3])]);
        assert_eq!(listed(&pattern.halo), [(3, &[0, 1][..]), (1, &[1030, 1031])]);
    }

    #[test]
    fn a_cube_is_padded_along_its_axis_only() {
        for (name, top, low_ghosts) in [
            ("cube 2 1 0", [8, 9, 10, 11], [0, 1, 2, 3]),
            ("cube 2 1 1", [4, 5, 12, 13], [0, 1, 8, 9]),
            ("cube 2 1 2", [2, 6, 10, 14], [0, 4, 8, 12]),
        ] {
            let pattern = case(name).pattern(1, 3);
            assert_eq!(pattern.len, 16);
            assert_eq!(listed(&pattern.owned)[0], (2, &top[..]));
            assert_eq!(listed(&pattern.halo)[0], (0, &low_ghosts[..]));
        }
    }

    #[test]
    fn an_index_case_takes_its_share() {
        assert!((900..1100).contains(&sent(&case("index 10000 10"))));
        assert_eq!(sent(&case("index 77 100")), 77);
    }

    #[test]
    fn untuned_bytes_stay_within_a_factor_of_two() {
        let mut random = fastrand::Rng::with_seed(3);
        for listed in ["span 1024", "cube 64 1 2", "index 20000 50"].map(case) {
            let factors: Vec<_> = (0..40)
                .map(|_| sent(&listed.untuned(&mut random).unwrap()) as f64 / sent(&listed) as f64)
                .collect();
            assert!(factors.iter().all(|factor| (0.48..2.05).contains(factor)));
            assert!(factors.iter().any(|&factor| factor < 0.7));
            assert!(factors.iter().any(|&factor| factor > 1.4));
        }
    }

    #[test]
    fn a_sweep_doubles_the_bytes_up_to_its_case() {
        let sizes = |name| case(name).sweep().iter().map(|case| case.size).collect::<Vec<_>>();
        assert_eq!(sizes("span 16"), [1, 2, 4, 8, 16]);
        assert_eq!(sizes("cube 8 3 2"), [3, 4, 6, 8]);
    }
}
