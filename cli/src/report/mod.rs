//! Results as a table, as JSON lines and as a plot.

mod json;
mod plot;
mod table;

pub use self::json::json;
pub use self::plot::plot;
pub use self::table::table;
use crate::graph::Counts;
use crate::measure::Figures;

/// One measured pattern.
pub struct Row {
    pub name: String,
    /// Rows that differ only in size share a family, and a panel of the plot.
    pub family: String,
    pub graph: Option<Counts>,
    pub figures: Figures,
}

/// A time is a difference, so noise can leave a tiny one at or below zero, where it gives no rate.
fn gigabytes_a_second(bytes: usize, microseconds: f64) -> Option<f64> {
    (bytes > 0 && microseconds > 0.0).then(|| bytes as f64 / microseconds / 1e3)
}

/// Spells out the control characters that a file's name may hold, which terminals obey and XML forbids.
pub fn printable(text: &str) -> String {
    let spell =
        |c: char| if c.is_control() { c.escape_default().to_string() } else { c.to_string() };
    text.chars().map(spell).collect()
}

#[cfg(test)]
fn sample_row(name: &str, bytes: usize, time: f64, peers: &[(&'static str, f64)]) -> Row {
    let slowest_pair = Some(crate::measure::Pair { ranks: [0, 1], time });
    let (route, peers) = ("slots".into(), peers.to_vec());
    Row {
        name: name.into(),
        family: name.into(),
        graph: None,
        figures: Figures { bytes, time, p50: time, p99: 2.0 * time, route, slowest_pair, peers },
    }
}
