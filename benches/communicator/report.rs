//! The tables.

use itertools::Itertools;

use crate::LENS;

pub struct Row {
    pub name: &'static str,
    /// For each length, microseconds: MPI's, ours by default, and ours without shared memory.
    pub times: Vec<[f64; 3]>,
}

fn misses_target(theirs: f64, ours: f64) -> bool {
    ours > (theirs * 1.1).max(theirs + 0.2)
}

fn shown(time: f64) -> String {
    let decimals = [10.0, 100.0].into_iter().filter(|&limit| time < limit).count();
    format!("{time:.decimals$}")
}

/// Each cell has MPI's time and then that of a `column` of ours, in bold if it misses the target.
pub fn calls(title: &str, rows: &[Row], column: usize) {
    let sizes = LENS.map(|len| format!("{} B", len * size_of::<f64>())).join(" | ");
    println!("| {title} | {sizes} |\n|---|{}", "--:|".repeat(LENS.len()));
    for Row { name, times } in rows {
        let cell = |at: usize| {
            times.get(at).map_or(String::new(), |times| {
                let mark = if misses_target(times[0], times[column]) { "**" } else { "" };
                format!("{} / {mark}{}{mark}", shown(times[0]), shown(times[column]))
            })
        };
        println!("| {name} | {} |", (0..LENS.len()).map(cell).join(" | "));
    }
    let all = rows.iter().flat_map(|row| &row.times).collect_vec();
    let met = all.iter().filter(|times| !misses_target(times[0], times[column])).count();
    let mean =
        all.iter().map(|times| (times[0] / times[column]).ln()).sum::<f64>() / all.len() as f64;
    println!(
        "\n{met} of {} are within 10% or 0.2 µs. The geometric mean is {:.2}x MPI's speed.\n",
        all.len(),
        mean.exp()
    );
}

pub fn sums(rows: &[Row]) {
    println!("| | Blocking `MPI_Allreduce` | By default | Without shared memory |");
    println!("|---|--:|--:|--:|");
    for Row { name, times } in rows {
        let [theirs, ours @ ..] = times[0];
        let ours = ours.map(|time| format!("{} ({:.1}x)", shown(time), theirs / time));
        println!("| {name} | {} | {} |", shown(theirs), ours.join(" | "));
    }
}
