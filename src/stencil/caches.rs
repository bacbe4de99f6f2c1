//! How much cache a thread can count on.

use std::fs::read_to_string;
use std::sync::LazyLock;

/// The bytes of the second and third level, divided among the cores that share them.
pub(super) static CACHE_SHARES: LazyLock<[usize; 2]> =
    LazyLock::new(|| [share(2).unwrap_or(1 << 20), share(3).unwrap_or(2 << 20)]);

/// Linux numbers the two first-level caches 0 and 1, and the others by their level.
fn share(level: usize) -> Option<usize> {
    let read = |name| {
        read_to_string(format!("/sys/devices/system/cpu/cpu0/cache/index{level}/{name}")).ok()
    };
    let kibibytes: usize = read("size")?.trim().strip_suffix('K')?.parse().ok()?;
    let sharers: u32 = read("shared_cpu_map")?
        .chars()
        .filter_map(|digit| digit.to_digit(16))
        .map(u32::count_ones)
        .sum();
    (kibibytes << 10).checked_div(sharers as usize)
}
