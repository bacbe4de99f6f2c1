//! One line of JSON for each pattern.

use serde_json::json;

use super::Row;
use crate::setting::Setting;

pub fn json(row: &Row, setting: &Setting) -> String {
    let figures = &row.figures;
    let microseconds = |time: f64| json!((time * 1e4).round() / 1e4);
    let pair = figures
        .slowest_pair
        .map(|pair| json!({"ranks": pair.ranks, "time": microseconds(pair.time)}));

    let mut fields = vec![("case", json!(row.name)), ("bytes", json!(figures.bytes))];
    fields.extend(figures.peers.iter().map(|&(name, time)| (name, microseconds(time))));
    fields.extend([
        ("ndhalo", microseconds(figures.time)),
        ("route", json!(figures.route)),
        ("p50", microseconds(figures.p50)),
        ("p99", microseconds(figures.p99)),
        ("slowest_pair", json!(pair)),
    ]);
    if let Some(graph) = row.graph {
        let counts =
            [("vertices", graph.vertices), ("edges", graph.edges), ("ghosts", graph.ghosts)];
        fields.extend(counts.map(|(name, count)| (name, json!(count))));
    }
    fields.extend([
        ("ranks", json!(setting.ranks())),
        ("transport", json!(setting.info.transport)),
        ("mpi", json!(setting.mpi)),
        ("hosts", json!(setting.hosts)),
        ("binding", json!(setting.binding)),
    ]);
    if !setting.gpus.is_empty() {
        fields.push(("gpus", json!(setting.gpus)));
    }
    serde_json::Value::from_iter(fields).to_string()
}
