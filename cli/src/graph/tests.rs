//! Both readers, on good and on broken files.

use super::Graph;
use crate::mutate;

/// A triangle 1-2-4, with vertex 3 isolated.
fn triangle() -> Graph {
    Graph { vertices: 4, arcs: vec![[0, 1], [0, 3], [1, 0], [1, 3], [3, 0], [3, 1]] }
}

fn assert_triangle(text: &str) {
    let saved_otherwise = [
        text.to_owned(),
        text.replace('\n', "\r\n"),
        text.replace(' ', " \t"),
        text.trim_end().to_owned(),
        format!("\u{feff}{text}"),
        format!("\n{text}\n\n% the end\n"),
    ];
    for text in saved_otherwise {
        assert_eq!(Graph::parse(&text).expect(&text), triangle(), "{text}");
    }
}

fn assert_refused(text: &str, line: usize, problem: &str) {
    let error = Graph::parse(text).expect_err(text);
    assert!(error.line == line && error.problem.contains(problem), "{text:?}: {error}");
}

#[test]
fn every_metis_format_gives_the_same_graph() {
    for (format, vertex, edge) in [
        ("", "", ""),
        ("0", "", ""),
        ("1", "", " 9"),
        ("001", "", " 9"),
        ("10", "7", ""),
        ("010 3", "7 0 7", ""),
        ("11", "7", " 9"),
        ("100", "5", ""),
        ("101", "5", " 9"),
        ("110 2", "5 7 7", ""),
        ("111 1", "5 7", " 9"),
    ] {
        assert_triangle(&format!(
            "% a comment\n4 3 {format}\n{vertex} 2{edge} 4{edge}\n% another\n\
             {vertex} 4{edge} 1{edge}\n{vertex}\n{vertex} 1{edge} 2{edge}\n"
        ));
    }
}

#[test]
fn metis_loops_and_repeats_are_dropped() {
    assert_triangle("4 3\n1 2 4\n1 4\n\n1 2\n");
    assert_triangle("4 4\n1 2 4\n1 4\n\n1 2\n");
    assert_triangle("4 4\n2 2 4\n1 1 4\n\n1 2\n");
}

#[test]
fn broken_metis_files_name_the_line() {
    assert_refused("", 1, "without a METIS or Matrix Market header");
    assert_refused("% only\n% comments\n", 2, "without a METIS");
    assert_refused("nodes edges\n", 1, "found \"nodes\"");
    assert_refused("3\n", 1, "the number of edges");
    assert_refused("2 1 012\n2\n1\n", 1, "fmt");
    assert_refused("2 1 0 2\n2\n1\n", 1, "ncon");
    assert_refused("2 1\n2\n", 2, "after 1 of the 2 vertices");
    assert_refused("2 1\n2\n1\n1\n", 4, "more vertices");
    assert_refused("2 1\n2\n3\n", 3, "vertex 3 is out of range");
    assert_refused("2 1\n1\n0\n", 3, "vertex 0 is out of range");
    assert_refused("2 1\n2.0\n1\n", 2, "found \"2.0\"");
    assert_refused("2 1 1\n2 5\n1\n", 3, "an edge weight");
    assert_refused("2 1 10\n5 2\n\n", 3, "size or weight");
    assert_refused("3 2\n2 3\n1\n\n", 4, "vertex 3 does not list vertex 1");
    assert_refused("%\n2 5\n2\n1\n", 2, "claims 5 edges");
}

#[test]
fn every_matrix_market_field_and_symmetry_gives_the_same_graph() {
    for (field, value) in
        [("pattern", ""), ("Integer", " -3"), ("REAL", " -.5D+3"), ("complex", " 1e3 0")]
    {
        for symmetry in ["general", "Symmetric", "skew-symmetric", "HERMITIAN"] {
            let entries = ["2 1", "1 2", "3 3", "4 1", "2 4"].map(|at| format!("{at}{value}\n"));
            let text = format!(
                "%%MatrixMarket matrix coordinate {field} {symmetry}\n% a comment\n\n4 4 5\n{}",
                entries.concat()
            );
            assert_triangle(&text);
            assert_triangle(&text.to_uppercase());
        }
    }
}

const BANNER: &str = "%%MatrixMarket matrix coordinate real general";

#[test]
fn broken_matrix_market_files_name_the_line() {
    assert_refused("%%MatrixMarket matrix array real general\n2 2\n", 1, "expected coordinate");
    assert_refused("%%MatrixMarket matrix coordinate real\n", 1, "expected general");
    for (body, line, problem) in [
        ("", 1, "before the matrix's size"),
        ("2 3 1\n1 2 1\n", 2, "square"),
        ("2 2 2\n1 2 1\n", 3, "after 1 of the 2 entries"),
        ("2 2 1\n1 2", 3, "the entry's value"),
        ("2 2 1\n1 2 x\n", 3, "found \"x\""),
        ("2 2 1\n1 2 1 1\n", 3, "the end of the line"),
        ("2 2 1\n1 3 1\n", 3, "out of range"),
        ("2 2 1\n1 2 1\n2 1 1\n", 4, "more entries"),
    ] {
        assert_refused(&format!("{BANNER}\n{body}"), line, problem);
    }
}

#[test]
fn lines_that_end_in_cr_alone_are_named_as_the_cause() {
    for text in ["2 1\r2\r1\r", "% a comment\r2 1\r2\r1\n", &format!("{BANNER}\r2 2 1\r1 2 1")] {
        assert_refused(text, 1, "CR alone");
    }
}

#[test]
fn headers_that_claim_too_much_are_refused() {
    assert_refused("200000000 200000000\n2\n1\n", 3, "after 2 of the 200000000 vertices");
    assert_refused("4000000000000 1\n2\n1\n", 1, "past the limit");
    assert_refused("2 1 10 200000000\n1 2\n1 1\n", 2, "size or weight");
    assert_refused(&format!("{BANNER}\n9 9 200000000\n1 2 1\n"), 3, "after 1 of the");
    assert_refused(&format!("{BANNER}\n200000000 200000000 1\n1 2 1\n"), 2, "far more than");
}

#[test]
fn a_file_cut_anywhere_is_refused() {
    let matrix = "%%MatrixMarket matrix coordinate pattern symmetric\n4 4 3\n2 1\n4 1\n4 2";
    for text in ["4 3\n2 4\n1 4\n\n1 2", matrix] {
        assert_triangle(text);
        for end in 0..text.len() {
            assert!(Graph::parse(&text[..end]).is_err(), "{:?}", &text[..end]);
        }
    }
}

#[test]
fn a_mutated_file_gives_a_graph_or_names_a_line() {
    let matrix = format!("{BANNER}\n% a comment\n4 4 3\n2 1 1.5\n4 1 -2\n4 2 1e3\n");
    let (rng, mut accepted) = (&mut fastrand::Rng::with_seed(0), 0);
    for good in
        ["4 3\n2 4\n1 4\n\n1 2\n", "4 3 011 1\n7 2 9 4 9\n7 1 9 4 9\n7\n7 1 9 2 9\n", &matrix]
    {
        for _ in 0..mutate::cases(1_000) {
            let text = String::from_utf8_lossy(&mutate::mutated(good.as_bytes(), rng)).into_owned();
            match Graph::parse(&text) {
                Ok(Graph { vertices, arcs }) => {
                    accepted += 1;
                    let is_sound = |&[from, to]: &[u32; 2]| {
                        (from as usize) < vertices && arcs.contains(&[to, from])
                    };
                    assert!(arcs.iter().all(is_sound), "{text:?}");
                }
                Err(error) => assert!(
                    (1..=text.lines().count().max(1)).contains(&error.line),
                    "{text:?}: {error}"
                ),
            }
        }
    }
    assert!(accepted > 0, "some mutations are harmless");
}
