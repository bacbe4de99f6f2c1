//! Settings that push small inputs through the paths that large ones take.

use std::num::NonZeroUsize;

use ndhalo::Settings;

/// From this many bytes on, the variants for large messages stream, lend or send in place.
pub const LARGE_MESSAGE: usize = 64;

/// A plan tries every method for large messages within this many blocking calls of one kind.
pub const TUNING_CALLS: usize = 15;

#[derive(Clone, Copy)]
pub struct Variant {
    pub name: &'static str,
    changes: &'static [fn(&mut Settings)],
}

impl Variant {
    pub fn settings(&self) -> Settings {
        let mut settings = Settings::default();
        self.changes.iter().for_each(|change| change(&mut settings));
        settings
    }
}

pub const SHARED: Variant = Variant { name: "shared memory", changes: &[] };
pub const MESSAGES: Variant = Variant { name: "messages", changes: &[no_shared_memory] };
pub const LARGE_SHARED: Variant = Variant { name: "streams and lends", changes: &[all_large] };
pub const LARGE_MESSAGES: Variant =
    Variant { name: "messages in place", changes: &[no_shared_memory, all_large] };
pub const FIXED_SLOTS: Variant = Variant { name: "fixed slots", changes: &[no_growth] };
pub const LARGE_FIXED_SLOTS: Variant =
    Variant { name: "streams through fixed slots", changes: &[no_growth, all_large] };
pub const POOLED: Variant = Variant { name: "a pool of 3", changes: &[pool::<3>] };
pub const LARGE_POOLED: Variant =
    Variant { name: "streams and a pool of 2", changes: &[pool::<2>, all_large] };

/// The defaults, with and without shared memory.
pub const ROUTES: &[Variant] = &[SHARED, MESSAGES];

pub const ALL: &[Variant] = &[
    SHARED,
    MESSAGES,
    LARGE_SHARED,
    LARGE_MESSAGES,
    FIXED_SLOTS,
    LARGE_FIXED_SLOTS,
    POOLED,
    LARGE_POOLED,
];

fn no_shared_memory(settings: &mut Settings) {
    settings.shared_memory = false;
}

fn all_large(settings: &mut Settings) {
    settings.large_message = LARGE_MESSAGE;
}

/// Slots keep their first page, and the transport takes over at the first longer message.
fn no_growth(settings: &mut Settings) {
    settings.largest_slot = 0;
}

fn pool<const THREADS: usize>(settings: &mut Settings) {
    settings.pool_threads = NonZeroUsize::new(THREADS);
    settings.parallel_pack = 128;
}
