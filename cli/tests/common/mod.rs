//! Runs the binary and reads what it prints.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

pub const NDHALO: &str = env!("CARGO_BIN_EXE_ndhalo");

/// What a command that must succeed prints.
pub fn printed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

pub fn json_lines(command: &mut Command) -> Vec<Value> {
    let text = printed(command.arg("--json"));
    text.lines().map(|line| serde_json::from_str(line).expect(line)).collect()
}

/// The command must fail by itself, print no result, and say `message` exactly once.
pub fn assert_refused(command: &mut Command, message: &str) {
    let output = command.output().unwrap();
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert!(matches!(output.status.code(), Some(1 | 2)), "{command:?}: {output:?}");
    assert_eq!(complaint.matches(message).count(), 1, "{complaint}");
    assert!(!String::from_utf8_lossy(&output.stdout).contains("span"), "{output:?}");
}

pub fn write(folder: &Path, name: &str, text: &str) -> PathBuf {
    let path = folder.join(name);
    std::fs::write(&path, text).unwrap();
    path
}

pub const CLIQUE: usize = 60;

/// A METIS file in which every vertex neighbours every other, so that whatever the partition, each
/// rank keeps as ghosts all the vertices that it does not own.
pub fn clique() -> String {
    let neighbours = |vertex| {
        (1..=CLIQUE).filter(|&other| other != vertex).map(|other| format!("{other} ")).collect()
    };
    let lines: Vec<String> = (1..=CLIQUE).map(neighbours).collect();
    format!("{CLIQUE} {}\n{}", CLIQUE * (CLIQUE - 1) / 2, lines.join("\n"))
}

/// Runs `bench` on the [`clique`] in `path`, checks its exchange's and its reduce's lines, and
/// returns them.
pub fn run_clique(bench: &mut Command, path: &Path, ranks: usize) -> Vec<Value> {
    let lines = json_lines(bench.args(["--reduce", "--graph"]).arg(path));
    let [exchange, reduce] = &lines[..] else { panic!("{lines:?}") };
    assert_eq!(exchange["case"], format!("graph {}", path.display()));
    assert_eq!(reduce["case"], format!("graph {} reduce", path.display()));
    for line in &lines {
        assert_eq!(line["vertices"], CLIQUE);
        assert_eq!(line["edges"], CLIQUE * (CLIQUE - 1) / 2);
        assert_eq!(line["ghosts"], CLIQUE * (ranks - 1));
    }
    lines
}

/// Cases of every shape, with the bytes that a rank sends. The reduced cube's faces overlap.
pub const CASES: [(&str, usize); 11] = [
    ("span 900", 14_400),
    ("span 900 reduce", 14_400),
    ("cube 12 2 2", 4608),
    ("cube 8 5 1 reduce", 5120),
    ("box 9", 4816),
    ("box 6 2", 6272),
    ("box 5 3 reduce", 9648),
    ("fields 4 8", 9728),
    ("fields 4 8 reduce", 9728),
    ("index 900 100", 7200),
    ("index 900 100 reduce", 7200),
];

/// Runs [`CASES`] with `bench`, checks what every line must hold, and returns the lines.
pub fn run_every_shape(bench: &mut Command, ranks: usize) -> Vec<Value> {
    let lines = json_lines(bench.args(CASES.iter().flat_map(|(case, _)| ["--case", case])));
    assert_eq!(lines.len(), CASES.len());
    for (line, (case, bytes)) in lines.iter().zip(CASES) {
        assert_eq!((&line["case"], &line["bytes"]), (&case.into(), &bytes.into()));
        assert_eq!(line["ranks"], ranks);
        assert!(line["ndhalo"].is_f64() && line["slowest_pair"]["time"].is_f64(), "{line}");
        assert!(line["p50"].as_f64().unwrap() <= line["p99"].as_f64().unwrap(), "{line}");
        assert_ne!(line["route"].as_str().unwrap(), "none");
        for by_rank in ["hosts", "binding"] {
            assert_eq!(line[by_rank].as_array().unwrap().len(), ranks);
        }
    }
    lines
}
