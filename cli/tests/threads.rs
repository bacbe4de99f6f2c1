//! The command, with ranks as threads.

mod common;

use std::process::Command;

use common::*;

fn ndhalo(arguments: &[&str]) -> Command {
    let mut command = Command::new(NDHALO);
    command
        .arg(arguments[0])
        .args((arguments[0] == "bench").then_some("--quick"))
        .args(&arguments[1..]);
    command
}

#[test]
fn info_describes_the_job() {
    let text = printed(&mut ndhalo(&["info", "--ranks", "3"]));
    let value = |name| text.lines().find_map(|line| line.strip_prefix(name)).expect(name).trim();
    assert_eq!(value("ranks:"), "3");
    assert_eq!(value("MPI:").starts_with("none"), !cfg!(feature = "mpi"));
    assert_eq!(value("vector instructions:"), ndhalo::vector_instructions());
    assert!(value("transport:").contains("thread"));
    assert!(value("pool threads:").parse::<usize>().is_ok());
    assert_eq!(value("shared-memory route:"), "on");
}

#[test]
fn every_shape_runs_on_any_number_of_ranks() {
    for ranks in [1, 2, 3] {
        let lines = run_every_shape(&mut ndhalo(&["bench", "--ranks", &ranks.to_string()]), ranks);
        assert!(lines.iter().all(|line| line.get("isend").is_none()));
    }
}

#[test]
fn a_sweep_gives_a_table_and_a_plot() {
    let folder = tempfile::tempdir().unwrap();
    let plot = folder.path().join("sweep.svg");
    let table = printed(ndhalo(&["bench", "--sweep", "--case", "span 4", "--plot"]).arg(&plot));
    for part in ["span 1 ", "span 2 ", "span 4 ", "GB/s", "p99", "slowest pair", "(0-1)", "mean"] {
        assert!(table.contains(part), "{part}: {table}");
    }
    let svg = std::fs::read_to_string(plot).unwrap();
    assert!(svg.starts_with("<svg") && svg.contains("span W"));
}

#[test]
fn untuned_sizes_follow_the_seed() {
    let case = |seed| {
        let arguments = ["bench", "--ranks", "1", "--case", "span 9000", "--untuned", seed];
        json_lines(&mut ndhalo(&arguments))[0]["case"].clone()
    };
    let first = case("1");
    assert_eq!(first, case("1"));
    assert_ne!(first, case("2"));
}

#[test]
fn progress_goes_to_standard_error_only_when_wanted() {
    let arguments = ["bench", "--ranks", "1", "--case", "span 9000"];
    assert_eq!(ndhalo(&arguments).output().unwrap().stderr, b"");
    let drawn = ndhalo(&arguments).arg("--progress").output().unwrap().stderr;
    assert!(String::from_utf8_lossy(&drawn).contains("0/1"));
}

#[test]
fn graphs_are_recognised_by_content() {
    let folder = tempfile::tempdir().unwrap();
    let metis = write(folder.path(), "clique.mtx", &clique());
    for ranks in [1, 3] {
        run_clique(&mut ndhalo(&["bench", "--ranks", &ranks.to_string()]), &metis, ranks);
    }
    let path = "%%MatrixMarket matrix coordinate pattern general\n4 4 4\n1 1\n1 2\n2 3\n4 3\n";
    let table =
        printed(ndhalo(&["bench", "--graph"]).arg(write(folder.path(), "path.graph", path)));
    assert!(table.contains("4 vertices, 3 edges, 2 ghosts"), "{table}");
    assert!(!table.contains("reduce"), "{table}");
}

#[test]
fn bad_input_is_refused_before_anything_is_timed() {
    let folder = tempfile::tempdir().unwrap();
    write(folder.path(), "cut", "3 2\n2\n1 3\n");
    write(folder.path(), "dot", "1 0\n\n");
    for (arguments, message) in [
        (["--case", "span 0"], "at least 1"),
        (["--ranks", "0"], "1..=1024"),
        (["--graph", "missing"], "missing: "),
        (["--graph", "cut"], "cut: line 3: the file ends here"),
        (["--graph", "dot"], "use fewer ranks"),
        (["--plot", "plot.png"], "ends in .svg"),
        (["--plot", "missing/plot.svg"], "cannot write the plot"),
    ] {
        let mut command = ndhalo(&["bench", "--json", "--case", "span 1"]);
        assert_refused(command.args(arguments).current_dir(&folder), message);
    }
    assert_refused(&mut ndhalo(&["bench", "--sweep", "--graph", "cut"]), "not graphs");
    assert_refused(&mut ndhalo(&["bench", "--reduce"]), "required arguments");
}
