//! The table that people read.

use comfy_table::{CellAlignment, Table, presets};

use super::{Row, gigabytes_a_second, printable};
use crate::measure::Figures;

const HEADINGS: [&str; 10] = [
    "case",
    "route",
    "bytes",
    "time µs",
    "GB/s",
    "p50 µs",
    "p99 µs",
    "slowest pair µs",
    "best peer µs",
    "ratio",
];
const TEXT_COLUMNS: usize = 2;
const PEER_COLUMNS: usize = 2;

pub fn table(rows: &[Row]) -> String {
    let has_peers = rows.iter().any(|row| !row.figures.peers.is_empty());
    let columns = HEADINGS.len() - if has_peers { 0 } else { PEER_COLUMNS };
    let mut table = Table::new();
    table.load_style(presets::ASCII_MARKDOWN).set_header(&HEADINGS[..columns]);
    for row in rows {
        table.add_row(&cells(row)[..columns]);
    }
    for column in table.column_iter_mut().skip(TEXT_COLUMNS) {
        column.set_cell_alignment(CellAlignment::Right);
    }

    let mut lines = vec![table.to_string(), String::new()];
    lines.extend(rows.iter().filter_map(|row| {
        let graph = row.graph?;
        Some(format!(
            "{}: {} vertices, {} edges, {} ghosts, all checked",
            printable(&row.name),
            graph.vertices,
            graph.edges,
            graph.ghosts
        ))
    }));
    let figures = rows.iter().map(|row| &row.figures);
    lines.push(if has_peers {
        geometric_mean("the best peer's time over ndhalo's", figures.filter_map(ratio), "x")
    } else {
        geometric_mean("bandwidth", figures.filter_map(bandwidth), " GB/s")
    });
    lines.join("\n")
}

fn cells(row: &Row) -> [String; HEADINGS.len()] {
    let figures = &row.figures;
    let or_dash = |text: Option<String>| text.unwrap_or_else(|| "-".into());
    [
        printable(&row.name),
        figures.route.clone(),
        figures.bytes.to_string(),
        three_digits(figures.time),
        or_dash(bandwidth(figures).map(three_digits)),
        three_digits(figures.p50),
        three_digits(figures.p99),
        or_dash(figures.slowest_pair.map(|pair| {
            format!("{} ({}-{})", three_digits(pair.time), pair.ranks[0], pair.ranks[1])
        })),
        or_dash(best_peer(figures).map(|(name, time)| format!("{name} {}", three_digits(time)))),
        or_dash(ratio(figures).map(|ratio| format!("{ratio:.2}x"))),
    ]
}

fn bandwidth(figures: &Figures) -> Option<f64> {
    gigabytes_a_second(figures.bytes, figures.time)
}

fn best_peer(figures: &Figures) -> Option<(&'static str, f64)> {
    figures.peers.iter().copied().min_by(|a, b| a.1.total_cmp(&b.1))
}

/// How many times faster the library is than the best peer.
fn ratio(figures: &Figures) -> Option<f64> {
    Some(bandwidth(figures)? / gigabytes_a_second(figures.bytes, best_peer(figures)?.1)?)
}

fn geometric_mean(of: &str, values: impl Iterator<Item = f64>, unit: &str) -> String {
    let logarithms: Vec<_> = values.map(f64::ln).collect();
    let count = logarithms.len();
    let mean = (logarithms.iter().sum::<f64>() / count as f64).exp();
    match count {
        0 => "No case moved enough to give a geometric mean.".into(),
        1 => format!("Geometric mean of {of}, 1 case: {mean:.2}{unit}"),
        _ => format!("Geometric mean of {of}, {count} cases: {mean:.2}{unit}"),
    }
}

/// Three significant digits, down to a thousandth and without an exponent.
fn three_digits(value: f64) -> String {
    let decimals = [1.0, 10.0, 100.0].iter().filter(|&&bound| value.abs() < bound).count();
    format!("{value:.decimals$}")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::sample_row;

    #[test]
    fn ratios_are_to_the_best_peer_and_average_geometrically() {
        let rows = [
            sample_row("a", 8000, 0.5, &[("isend", 9.0), ("neighbor", 4.0)]),
            sample_row("b", 8000, 200.0, &[("isend", 100.0), ("neighbor", 300.0)]),
            sample_row("lost in the noise", 8, -0.001, &[("isend", 0.1)]),
        ];
        assert_eq!(
            cells(&rows[0])[2..],
            ["8000", "0.500", "16.0", "0.500", "1.00", "0.500 (0-1)", "neighbor 4.00", "8.00x"]
        );
        assert_eq!(cells(&rows[2])[9], "-");
        assert!(table(&rows).ends_with("2 cases: 2.00x"));
    }

    #[test]
    fn without_peers_their_columns_go() {
        let text = table(&[sample_row("a", 8000, 2.0, &[])]);
        assert!(!text.contains("peer") && text.ends_with("4.00 GB/s"), "{text}");
    }
}
