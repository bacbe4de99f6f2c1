//! Measures what a leak would grow.

use std::os::unix::fs::MetadataExt;

use crate::allocator::live_bytes;
use crate::common::segments::segments_of;

/// What the process holds: a name, the amount, and how far that wanders without a leak.
#[derive(Debug)]
pub struct Usage([(&'static str, usize, usize); 5]);

impl Usage {
    pub fn now() -> Self {
        // SAFETY: it only returns free pages, which would count as resident.
        unsafe { libc::malloc_trim(0) };
        let read = |file| std::fs::read_to_string(file).unwrap();
        let status = read("/proc/self/status");
        let resident = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
        let segment_bytes =
            segments_of("self").iter().map(|file| file.blocks() as usize * 512).sum();
        Self([
            ("descriptors", std::fs::read_dir("/proc/self/fd").unwrap().count(), 4),
            ("mappings", read("/proc/self/maps").lines().count(), 32),
            ("bytes in segments", segment_bytes, 128 << 10),
            ("bytes on the heap", live_bytes(), 64 << 10),
            // This one includes MPI's own.
            ("resident KiB", resident.trim_end_matches("kB").trim().parse().unwrap(), 4 << 10),
        ])
    }

    pub fn assert_flat(&self) {
        self.assert_flat_until(&Self::now(), 1);
    }

    /// Amounts may wander `leeway` times as far, for work that varies.
    pub fn assert_flat_until(&self, later: &Self, leeway: usize) {
        for ((name, before, slack), (_, after, _)) in self.0.into_iter().zip(later.0) {
            assert!(after <= before + leeway * slack, "{name} grew from {before} to {after}");
        }
    }
}
