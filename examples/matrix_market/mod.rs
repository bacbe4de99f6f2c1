//! Reads a symmetric matrix from a Matrix Market file.

use std::error::Error;

use approx::relative_eq;
use sprs::CsMat;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const BANNER: &str = "%%MatrixMarket matrix coordinate real|integer general|symmetric";

/// The matrix in compressed rows, with both triangles.
pub fn read(path: &str) -> Result<CsMat<f64>> {
    let bytes = std::fs::read(path)?;
    let text = String::from_utf8_lossy(&bytes).to_lowercase();
    let lines = (1..).zip(text.trim_start_matches('\u{feff}').lines().map(str::trim));
    let (comments, data): (Vec<_>, Vec<_>) =
        lines.filter(|(_, line)| !line.is_empty()).partition(|(_, line)| line.starts_with('%'));
    let banner = comments.first().map_or("", |(_, line)| line).replace("integer", "real");
    let banner: Vec<_> = banner.split_whitespace().collect();
    let ["%%matrixmarket", "matrix", "coordinate", "real", "general" | "symmetric"] = banner[..]
    else {
        return Err(format!("expected the line \"{BANNER}\", ended by LF or CRLF").into());
    };
    check(&data)?;

    let tidy = data.iter().fold(banner.join(" "), |text, (_, line)| text + "\n" + line);
    let matrix: CsMat<f64> =
        sprs::io::read_matrix_market_from_bufread::<f64, usize, _>(&mut tidy.as_bytes())?.to_csr();
    for (&value, (row, column)) in &matrix {
        let mirrored = *matrix.get(column, row).unwrap_or(&0.0);
        if !relative_eq!(value, mirrored, epsilon = 0.0, max_relative = 1e-12) {
            let (i, j) = (row + 1, column + 1);
            let pair = format!("entry ({i}, {j}) is {value}, but ({j}, {i}) is {mirrored}");
            return Err(format!("the matrix is not symmetric: {pair}").into());
        }
    }
    Ok(matrix)
}

/// `sprs` names no line in its errors. It also hangs if the size is missing, panics on an index
/// out of range, and ignores surplus entries.
fn check(lines: &[(usize, &str)]) -> Result<()> {
    let ((number, size), entries) = lines.split_first().ok_or("the size line is missing")?;
    let size: Vec<_> = size.split_whitespace().map(|word| word.parse::<usize>().ok()).collect();
    let [Some(rows @ 1..), Some(columns), Some(count)] = size[..] else {
        return Err(
            format!("line {number}: expected the numbers of rows, columns and entries").into()
        );
    };
    if count != entries.len() {
        return Err(
            format!("line {number} claims {count} entries, but {} follow", entries.len()).into()
        );
    }
    if rows != columns || rows > count {
        return Err(
            format!("line {number}: the matrix must be square, with a full diagonal").into()
        );
    }
    let is_index = |word: &str| word.parse().is_ok_and(|index| (1..=rows).contains(&index));
    let is_entry = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [i, j, value] => is_index(i) && is_index(j) && value.parse().is_ok_and(f64::is_finite),
        _ => false,
    };
    entries.iter().find(|(_, line)| !is_entry(line)).map_or(Ok(()), |(number, _)| {
        Err(format!("line {number}: expected a row and a column from 1 to {rows}, and a value such as -1.5e3").into())
    })
}
