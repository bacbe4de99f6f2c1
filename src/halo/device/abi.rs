//! What the kernels read. `kernels.cu` declares the same, and checks the sizes.

use bytemuck::{Pod, Zeroable};

use crate::halo::selection::Grid;

pub(super) const SOURCE: &str = include_str!("kernels.cu");

pub(super) const THREADS: u32 = 256;
/// The entries that a thread of the copying kernel takes.
pub(super) const UNROLL: u32 = 4;
/// The entries that one block takes.
pub(super) const TILE: u32 = THREADS * UNROLL;
pub(super) const MAX_FIELDS: usize = 32;

/// Entries are counted, and divided, in 31 bits.
pub(super) const MAX_ENTRIES: usize = i32::MAX as usize;

/// The widest load. Each field's share of a message or table starts at a multiple of it.
pub(super) const ALIGNMENT: usize = 16;

/// The buffer that is the field itself. Buffer `1 + k` is the message of the `k`th neighbour.
pub(super) const CELLS: u32 = 0;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Opaque,
    Unsigned,
    Signed,
    Real,
    Complex,
    Half,
    Bfloat16,
    Logical,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Op {
    Copy,
    Plus,
    Max,
    Min,
    Multiplies,
}

/// Divides by a multiplication: `number * magic >> (31 + shift)`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Divisor {
    pub value: u32,
    magic: u32,
    shift: u32,
}

impl Divisor {
    fn new(value: usize) -> Self {
        let shift = value.next_power_of_two().ilog2();
        let magic = (1u64 << (31 + shift)).div_ceil(value as u64);
        Self { value: value as u32, magic: magic as u32, shift }
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Walk {
    pub start: u64,
    pub row_stride: i64,
    pub plane_stride: i64,
    /// The address of a gather's indices, or zero for a grid.
    pub indices: u64,
    pub width: Divisor,
    pub rows: Divisor,
    /// The entries that earlier jobs have taken.
    pub first: u32,
    pub buffer: u32,
}

impl Walk {
    pub(super) fn grid(buffer: u32, grid: Grid) -> Self {
        Self {
            start: grid.start as u64,
            row_stride: grid.row_stride as i64,
            plane_stride: grid.plane_stride as i64,
            width: Divisor::new(grid.width),
            rows: Divisor::new(grid.rows),
            buffer,
            ..Self::zeroed()
        }
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Job {
    pub to: Walk,
    pub from: Walk,
    pub entries: u32,
    pub negates: u32,
    /// The walls that values pass, among the field's.
    pub first_wall: u32,
    pub walls: u32,
    /// The number of the job's first ghost among those that lie behind these walls.
    pub first_in_patch: u32,
    /// Whether the next job is swept together with this one.
    pub has_twin: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Tile {
    pub job: u32,
    pub first: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Pair {
    pub to: u64,
    from: u64,
}

impl Pair {
    /// No GPU holds more entries, and no rank has as many neighbours as the other bits can count.
    const POSITION_BITS: u32 = 44;

    pub(super) fn new(to: usize, (buffer, from): (u32, usize), negates: bool) -> Self {
        let from =
            u64::from(negates) << 63 | u64::from(buffer) << Self::POSITION_BITS | from as u64;
        Self { to: to as u64, from }
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Wall {
    pub flags: u64,
    /// From the field's first wall, in bytes.
    pub value_offset: u64,
}

impl Wall {
    pub(super) const CLEARS: u64 = 1;
    pub(super) const NEGATES: u64 = 2;
    pub(super) const HAS_VALUE: u64 = 4;
    pub(super) const VARIES: u64 = 8;
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Field {
    pub cells: u64,
    pub work: u64,
    pub jobs: u64,
    pub messages: u64,
    pub walls: u64,
    pub pairs: u64,
    pub first_block: u32,
    /// The blocks that share a tile.
    pub slices: u32,
    pub entry_bytes: u32,
    pub unit_bytes: u8,
    pub kind: u8,
    pub op: u8,
    pub unused: u8,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Launch {
    pub fields: [Field; MAX_FIELDS],
    pub count: u64,
}

const _: () = assert!(size_of::<Job>() == 152 && size_of::<Launch>() == 2056);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn multiplying_divides_exactly_up_to_the_limit() {
        let mut random = fastrand::Rng::with_seed(1);
        let near_powers = (1..31).flat_map(|bit| [(1 << bit) - 1, 1 << bit, (1 << bit) + 1]);
        for value in (1..600).chain(near_powers).chain([MAX_ENTRIES]) {
            let Divisor { magic, shift, .. } = Divisor::new(value);
            let last_multiple = MAX_ENTRIES / value * value;
            let hardest = [0, value - 1, value, last_multiple - 1, last_multiple, MAX_ENTRIES];
            for number in hardest.into_iter().chain([random.usize(..MAX_ENTRIES)]) {
                assert_eq!((number * magic as usize) >> (31 + shift), number / value);
            }
        }
    }
}
