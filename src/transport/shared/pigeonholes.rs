//! A queue of short messages for each rank of a node, which all the others write into.
//!
//! A queue is a ring of *cells*, one for each message, and a ring of bytes for those that do not fit
//! their cell. A writer reserves its part of both by one compare-and-swap on the *tail*, so each
//! writer's messages stay in order. It fills them, and then sets the cell's flag to the message's
//! number and length (release). The reader watches only the next cell's flag (acquire). Flags are
//! never overwritten by contents, so an old one cannot be mistaken for a new one.
//!
//! Now and then the reader publishes how far it has got as the *head* (release), and writers reserve
//! nothing beyond a ring's length from that (acquire). It is never so far behind that the longest
//! message would not fit an empty queue. Writing never waits: it fails if the queue is full.

use std::sync::atomic::{AtomicU64, Ordering};

use super::Commons;

const CELLS: u32 = 256;
const CELL_BYTES: usize = 128;
const FLAG_BYTES: usize = size_of::<u64>();
const RING_BYTES: u32 = 64 << 10;
const LINE: u32 = 64;

// Where things are in a queue. The tail has its own pair of cache lines.
const TAIL: usize = 0;
const HEAD: usize = 128;
const CLOSED: usize = HEAD + 8;
const FIRST_CELL: usize = 256;
const RING: usize = FIRST_CELL + CELLS as usize * CELL_BYTES;
const QUEUE_BYTES: usize = RING + RING_BYTES as usize;

/// The cells and bytes that have been used so far. Both wrap.
#[derive(Clone, Copy, Default)]
struct Position {
    cells: u32,
    bytes: u32,
}

impl Position {
    fn from_word(word: u64) -> Self {
        Self { cells: word as u32, bytes: (word >> 32) as u32 }
    }

    fn word(self) -> u64 {
        u64::from(self.bytes) << 32 | u64::from(self.cells)
    }

    fn cell(self) -> usize {
        FIRST_CELL + (self.cells % CELLS) as usize * CELL_BYTES
    }

    /// Where a message of `len` bytes goes from here, and the position after it.
    #[inline]
    fn place(self, len: usize) -> (usize, Self) {
        let cells = self.cells.wrapping_add(1);
        if len <= CELL_BYTES - FLAG_BYTES {
            return (self.cell() + FLAG_BYTES, Self { cells, ..self });
        }
        let (len, offset) = ((len as u32).next_multiple_of(LINE), self.bytes % RING_BYTES);
        let skipped = if offset + len > RING_BYTES { RING_BYTES - offset } else { 0 };
        let start = RING + ((offset + skipped) % RING_BYTES) as usize;
        (start, Self { cells, bytes: self.bytes.wrapping_add(skipped + len) })
    }

    /// Whether it is at most one `share` of each ring past `earlier`.
    fn is_within(self, earlier: Self, share: u32) -> bool {
        self.cells.wrapping_sub(earlier.cells) <= CELLS / share
            && self.bytes.wrapping_sub(earlier.bytes) <= RING_BYTES / share
    }
}

pub(crate) struct Pigeonholes {
    commons: Commons,
    /// Where our own queue starts.
    own: usize,
    /// Past the message that was read last, and as the writers know it.
    head: Position,
    published: Position,
}

impl Pigeonholes {
    pub(crate) const LONGEST: usize = (16 << 10) + 128;

    /// With more ranks than this, the queues would take too much of each one's page tables.
    pub(crate) const MAX_MEMBERS: usize = 1024;

    pub(crate) fn bytes_for(members: usize) -> usize {
        members * QUEUE_BYTES
    }

    /// # Safety
    ///
    /// The commons are new, and all who share them make this call, each as another `member`.
    pub(crate) unsafe fn new(commons: Commons, member: usize) -> Self {
        Self {
            commons,
            own: member * QUEUE_BYTES,
            head: Position::default(),
            published: Position::default(),
        }
    }

    #[inline]
    fn word(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: only tails, heads and flags are asked for, which are accessed in no other way.
        unsafe { self.commons.word(offset) }
    }

    /// Gives `member` a message made of `parts`. Returns `false` if its queue is full. A message for
    /// a member that has closed is dropped.
    #[inline]
    pub(crate) fn write(&self, member: usize, parts: &[&[u8]]) -> bool {
        let (queue, len) =
            (member * QUEUE_BYTES, parts.iter().map(|part| part.len()).sum::<usize>());
        assert!(len <= Self::LONGEST, "a message fits a queue");
        let reserve = |tail| {
            let head = Position::from_word(self.word(queue + HEAD).load(Ordering::Acquire));
            let (_, after) = Position::from_word(tail).place(len);
            after.is_within(head, 1).then(|| after.word())
        };
        let Ok(tail) =
            self.word(queue + TAIL).fetch_update(Ordering::Relaxed, Ordering::Relaxed, reserve)
        else {
            return self.word(queue + CLOSED).load(Ordering::Relaxed) != 0;
        };
        let tail = Position::from_word(tail);
        let (start, after) = tail.place(len);
        let mut at = self.commons.at(queue + start, len);
        for part in parts {
            // SAFETY: the reservation makes these bytes ours until the flag is set.
            unsafe { at.copy_from_nonoverlapping(part.as_ptr(), part.len()) };
            at = at.wrapping_add(part.len());
        }
        let flag = Position { cells: after.cells, bytes: len as u32 };
        self.word(queue + tail.cell()).store(flag.word(), Ordering::Release);
        true
    }

    /// The next message, if there is one. It stays where it is until the next call.
    #[inline]
    pub(crate) fn read(&mut self) -> Option<&[u8]> {
        if !self.head.is_within(self.published, 4) {
            self.published = self.head;
            self.word(self.own + HEAD).store(self.head.word(), Ordering::Release);
        }
        let flag =
            Position::from_word(self.word(self.own + self.head.cell()).load(Ordering::Acquire));
        if flag.cells != self.head.cells.wrapping_add(1) {
            return None;
        }
        let (len, start) = (flag.bytes as usize, self.head.place(flag.bytes as usize));
        self.head = start.1;
        // SAFETY: the flag makes these bytes ours until we publish a head beyond them.
        Some(unsafe { std::slice::from_raw_parts(self.commons.at(self.own + start.0, len), len) })
    }

    /// Reads no more.
    pub(crate) fn close(&self) {
        self.word(self.own + CLOSED).store(1, Ordering::Relaxed);
    }
}

// An empty queue has room for the longest message, and for the end of the ring that it skips.
const _: () = assert!(2 * Pigeonholes::LONGEST <= RING_BYTES as usize / 4 * 3);

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn each_writers_messages_arrive_whole_and_in_order() {
        const MESSAGES: usize = 3_000;
        let (_file, id) = Commons::create(Pigeonholes::bytes_for(3)).unwrap();
        // SAFETY: the commons are new, and each member comes once.
        let [mut reader, writers @ ..] =
            [0, 1, 2].map(|member| unsafe { Pigeonholes::new(Commons::open(id).unwrap(), member) });
        // The counters wrap early in the test.
        let start = Position { cells: u32::MAX - 99, bytes: 0u32.wrapping_sub(RING_BYTES + LINE) };
        (reader.head, reader.published) = (start, start);
        [HEAD, TAIL]
            .into_iter()
            .for_each(|end| reader.word(end).store(start.word(), Ordering::Relaxed));
        reader.word(Position { cells: u32::MAX, bytes: 0 }.cell()).store(1, Ordering::Relaxed);
        let contents = |number: usize| {
            let mut random = fastrand::Rng::with_seed(number as u64);
            let longest = [8, 200, Pigeonholes::LONGEST][random.usize(..3)];
            vec![random.u8(..); random.usize(..longest)]
        };
        std::thread::scope(|scope| {
            for (writer, holes) in writers.iter().enumerate() {
                scope.spawn(move || {
                    for number in 0..MESSAGES {
                        while !holes.write(0, &[&[writer as u8], &contents(number)]) {
                            std::thread::yield_now();
                        }
                    }
                });
            }
            let mut counts = [0; 2];
            while counts != [MESSAGES; 2] {
                let Some([writer, rest @ ..]) = reader.read() else {
                    std::thread::yield_now();
                    continue;
                };
                assert!(rest == contents(counts[usize::from(*writer)]));
                counts[usize::from(*writer)] += 1;
            }
        });
    }
}
