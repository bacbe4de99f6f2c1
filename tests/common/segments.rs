//! Finds the library's shared segments among a process's open files.

use std::fs::{self, Metadata};

/// `process` is an id, or `self`. One that has ended has none.
pub fn segments_of(process: &str) -> Vec<Metadata> {
    let descriptors = fs::read_dir(format!("/proc/{process}/fd")).into_iter().flatten().flatten();
    let is_segment = |path: &std::path::PathBuf| {
        fs::read_link(path).is_ok_and(|file| file.to_string_lossy().starts_with("/memfd:ndhalo"))
    };
    descriptors.map(|entry| entry.path()).filter(is_segment).flat_map(fs::metadata).collect()
}
