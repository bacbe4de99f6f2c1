//! Matrix Market coordinate files, as the graph that joins i and j wherever (i, j) is stored.

use super::Graph;
use super::lines::{Line, ParseError, all_lines, content_lines, ends_early};

/// Rows without an entry take no room in the file, so a header could claim any number of them.
const MOST_EMPTY_ROWS: usize = 1 << 16;

/// The first line that is not blank, past its first word, if that word is the format's name.
fn banner(text: &str) -> Option<Line<'_>> {
    let mut line = all_lines(text).find(Line::has_more)?;
    let is_name = |word: &str| {
        word.starts_with('%') && word.trim_start_matches('%').eq_ignore_ascii_case("MatrixMarket")
    };
    line.read_with("the banner", |word| is_name(word).then_some(())).ok()?;
    Some(line)
}

pub fn has_banner(text: &str) -> bool {
    banner(text).is_some()
}

/// How many numbers follow each entry's row and column.
fn values_an_entry(mut banner: Line) -> Result<usize, ParseError> {
    let mut keyword = |choices: &[&'static str]| {
        banner.read_with(&choices.join(" or "), |word| {
            choices.iter().copied().find(|choice| choice.eq_ignore_ascii_case(word))
        })
    };
    keyword(&["matrix"])?;
    keyword(&["coordinate"])?;
    let field = keyword(&["real", "double", "integer", "unsigned-integer", "complex", "pattern"])?;
    // The graph is undirected, so every symmetry gives the same edges.
    keyword(&["general", "symmetric", "skew-symmetric", "hermitian"])?;
    Ok(match field {
        "pattern" => 0,
        "complex" => 2,
        _ => 1,
    })
}

/// Memory grows with the lines that are read, never with what the header claims.
pub fn parse(text: &str) -> Result<Graph, ParseError> {
    let values =
        values_an_entry(banner(text).ok_or_else(|| ends_early(text, "without a banner"))?)?;
    let mut lines = content_lines(text).filter(Line::has_more);
    let mut header = lines.next().ok_or_else(|| ends_early(text, "before the matrix's size"))?;
    let header_line = header.number;
    let rows = header.read_count("rows")?;
    let columns = header.read_count("columns")?;
    let entries = header.read_count("entries")?;
    if rows != columns {
        return Err(header
            .error(format!("the matrix is {rows} by {columns}, but a graph needs a square one")));
    }
    if rows > 2 * entries + MOST_EMPTY_ROWS {
        return Err(header.error(format!(
            "the header claims {rows} rows, far more than {entries} entries can use; \
             correct it, or remove the empty rows"
        )));
    }
    header.finish()?;

    let mut arcs = Vec::new();
    for entry in 0..entries {
        let mut line = lines.next().ok_or_else(|| {
            ends_early(
                text,
                format!("after {entry} of the {entries} entries that line {header_line} claims"),
            )
        })?;
        let (row, column) = (line.read_vertex(rows)?, line.read_vertex(rows)?);
        for _ in 0..values {
            // Fortran writes exponents with a D.
            line.read_with("the entry's value", |word| {
                word.parse::<f64>().or_else(|_| word.replace(['d', 'D'], "e").parse()).ok()
            })?;
        }
        line.finish()?;
        arcs.extend([[row, column], [column, row]]);
    }
    match lines.next() {
        Some(line) => {
            Err(line
                .error(format!("more entries than the {entries} that line {header_line} claims")))
        }
        None => Ok(Graph::new(rows, arcs)),
    }
}
