//! What the two graph formats share: numbered lines, `%` comments, and errors that name the line.

use std::fmt;
use std::str::{FromStr, SplitWhitespace};

use crate::case::MOST_CELLS;

#[derive(Debug)]
pub struct ParseError {
    pub line: usize,
    pub problem: String,
}

impl fmt::Display for ParseError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}: {}", self.line, self.problem)
    }
}

impl std::error::Error for ParseError {}

/// The unread words of one line.
pub struct Line<'a> {
    pub number: usize,
    words: SplitWhitespace<'a>,
}

pub fn all_lines(text: &str) -> impl Iterator<Item = Line<'_>> {
    (1..).zip(text.lines()).map(|(number, line)| Line { number, words: line.split_whitespace() })
}

/// The lines that are not comments, blank ones included.
pub fn content_lines(text: &str) -> impl Iterator<Item = Line<'_>> {
    all_lines(text).filter(|line| !line.peek().is_some_and(|word| word.starts_with('%')))
}

/// An error at the last line of a file that stops too soon.
pub fn ends_early(text: &str, expected: impl fmt::Display) -> ParseError {
    ParseError {
        line: text.lines().count().max(1),
        problem: format!("the file ends here, {expected}"),
    }
}

impl<'a> Line<'a> {
    pub fn error(&self, problem: impl Into<String>) -> ParseError {
        ParseError { line: self.number, problem: problem.into() }
    }

    pub fn peek(&self) -> Option<&'a str> {
        self.words.clone().next()
    }

    pub fn has_more(&self) -> bool {
        self.peek().is_some()
    }

    /// The next word as `convert` understands it; `what` describes it in an error.
    pub fn read_with<T>(
        &mut self,
        what: &str,
        convert: impl FnOnce(&str) -> Option<T>,
    ) -> Result<T, ParseError> {
        let Some(word) = self.words.next() else {
            return Err(self.error(format!("expected {what}, but the line ends")));
        };
        convert(word).ok_or_else(|| self.unexpected(what, word))
    }

    pub fn read<T: FromStr>(&mut self, what: &str) -> Result<T, ParseError> {
        self.read_with(what, |word| word.parse().ok())
    }

    /// A header's count, small enough for METIS's 32-bit indices.
    pub fn read_count(&mut self, things: &str) -> Result<usize, ParseError> {
        let count = self.read(&format!("the number of {things}"))?;
        if count > MOST_CELLS {
            return Err(self.error(format!(
                "the header claims {count} {things}, past the limit of {MOST_CELLS}"
            )));
        }
        Ok(count)
    }

    /// A vertex, which files number from 1 and the result from 0.
    pub fn read_vertex(&mut self, vertices: usize) -> Result<u32, ParseError> {
        match self.read::<usize>("a vertex number")? {
            number if (1..=vertices).contains(&number) => Ok(number as u32 - 1),
            number => Err(self.error(format!(
                "vertex {number} is out of range: the header allows 1 to {vertices}"
            ))),
        }
    }

    pub fn finish(self) -> Result<(), ParseError> {
        self.peek().map_or(Ok(()), |word| Err(self.unexpected("the end of the line", word)))
    }

    fn unexpected(&self, what: &str, word: &str) -> ParseError {
        // In a binary file one "word" can run to megabytes.
        let shown: String = word.chars().take(32).collect();
        self.error(format!("expected {what}, found {shown:?}"))
    }
}
