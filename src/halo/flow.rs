//! One message of one call, as the entries that it is made of. Fields follow each other in it,
//! with no padding.

use std::ops::Range;

use super::header::Header;
use super::host::{Host, Prepared, Selected};
use super::memory::Field;
use super::selection::Selection;
use crate::comm::Runtime;

/// Which way values move.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Direction {
    /// From owners to ghosts.
    Exchange,
    /// From ghosts to owners.
    Reduce,
}

/// The places of the two ends in arrays of [`Lane`]s.
pub(super) const OWNED: usize = 0;
pub(super) const HALO: usize = 1;

impl Direction {
    pub(super) fn name(self) -> &'static str {
        if self == Self::Exchange { "exchange" } else { "reduce" }
    }

    #[inline(always)]
    pub(super) fn source(self) -> usize {
        if self == Self::Exchange { OWNED } else { HALO }
    }

    #[inline(always)]
    pub(super) fn target(self) -> usize {
        1 - self.source()
    }
}

/// This rank's end of one layout's traffic with one peer.
pub(super) struct Lane {
    pub selection: Selection,
    pub prepared: Prepared,
    /// Where a message that travels in place is cut: wherever a run ends at either end.
    pub cuts: Vec<usize>,
    /// Whether the selection is a few runs, here and on the peer.
    pub is_plain: bool,
    pub peer_is_plain: bool,
    /// On a rank that is its own peer: whether the other lane can be copied here in one step.
    pub can_carry: bool,
}

impl Lane {
    #[inline(always)]
    pub(super) fn select(&self, range: Range<usize>) -> Selected<'_> {
        Selected { selection: &self.selection, prepared: &self.prepared, range }
    }
}

/// What all links see of the call under way.
pub(super) struct Call<'a> {
    pub runtime: &'a Runtime,
    pub memory: &'a Host,
    pub fields: &'a [Field<'a>],
    pub direction: Direction,
    /// Without a length, which differs from link to link.
    pub header: Header,
    /// Whether the rank stays in the call until it ends.
    pub blocking: bool,
    /// Whether it also may write any message at any time, even before it has read all it sends.
    pub flexible: bool,
}

/// A part of a message that is contiguous on every end that is plain.
pub(super) struct Segment {
    /// Its bytes in the message.
    pub bytes: Range<usize>,
    /// Its offset in bytes in its field, if this end is plain.
    field_offset: Option<usize>,
    field: usize,
}

pub(super) struct Flow<'a> {
    pub call: &'a Call<'a>,
    /// For each layout of the plan.
    lanes: &'a [[Lane; 2]],
    end: usize,
}

impl<'a> Flow<'a> {
    /// What the call sends, and what it receives.
    #[inline(always)]
    pub(super) fn both(call: &'a Call<'a>, lanes: &'a [[Lane; 2]]) -> [Self; 2] {
        [call.direction.source(), call.direction.target()].map(|end| Self { call, lanes, end })
    }

    #[inline(always)]
    pub(super) fn parts(
        &self,
    ) -> impl Iterator<Item = (&'a Field<'a>, &'a Lane)> + Clone + use<'a> {
        let (lanes, end) = (self.lanes, self.end & 1);
        self.call.fields.iter().map(move |field| (field, &lanes[field.part][end]))
    }

    #[inline(always)]
    pub(super) fn bytes(&self) -> usize {
        self.parts().map(|(field, lane)| lane.selection.entries() * field.entry_bytes).sum()
    }

    /// Visits the entries that lie wholly in `bytes`, each field's with its offset in the message.
    #[inline(always)]
    fn for_each_part(
        &self,
        bytes: Option<Range<usize>>,
        mut visit: impl FnMut(&Field<'_>, Selected<'_>, usize),
    ) {
        let mut offset = 0;
        for (field, lane) in self.parts() {
            let (entries, entry_bytes) = (lane.selection.entries(), field.entry_bytes);
            let range = bytes.as_ref().map_or(0..entries, |bytes| {
                bytes.start.saturating_sub(offset).div_ceil(entry_bytes)
                    ..(bytes.end.saturating_sub(offset) / entry_bytes).min(entries)
            });
            if !range.is_empty() {
                let start = offset + range.start * entry_bytes;
                visit(
                    field,
                    lane.select(range),
                    start - bytes.as_ref().map_or(0, |bytes| bytes.start),
                );
            }
            offset += entries * entry_bytes;
        }
    }

    /// Packs the given bytes of the message, or all of it.
    ///
    /// # Safety
    ///
    /// `packed` has room for them, and is not the fields' memory.
    #[inline(always)]
    pub(super) unsafe fn pack(&self, bytes: Option<Range<usize>>, packed: *mut u8) {
        self.for_each_part(
            bytes,
            #[inline(always)]
            |field, entries, offset| {
                // SAFETY: by this function's contract; the engine has checked the fields.
                unsafe { self.call.memory.pack(field, entries, packed.add(offset)) };
            },
        );
    }

    /// Unpacks the given bytes of the message, or all of it.
    ///
    /// # Safety
    ///
    /// `packed` holds them, and is not the fields' memory.
    #[inline(always)]
    pub(super) unsafe fn unpack(&self, bytes: Option<Range<usize>>, packed: *const u8) {
        self.for_each_part(
            bytes,
            #[inline(always)]
            |field, entries, offset| {
                // SAFETY: by this function's contract; the engine has checked the fields.
                unsafe { self.call.memory.unpack(field, entries, packed.add(offset)) };
            },
        );
    }

    /// The last boundary between entries that is not past byte `limit`.
    pub(super) fn boundary_before(&self, limit: usize) -> usize {
        let mut end = 0;
        self.for_each_part(Some(0..limit), |field, entries, offset| {
            end = offset + entries.range.len() * field.entry_bytes
        });
        end
    }

    pub(super) fn largest_entry(&self) -> usize {
        self.call.fields.iter().map(|field| field.entry_bytes).max().unwrap_or(0)
    }

    /// The message as both ends cut it.
    pub(super) fn segments(&self) -> impl Iterator<Item = Segment> + use<'a> {
        let with_offsets = self.parts().enumerate().scan(0, |offset, (number, (field, lane))| {
            let start = *offset;
            *offset += lane.selection.entries() * field.entry_bytes;
            Some((number, field.entry_bytes, lane, start))
        });
        with_offsets.flat_map(|(field, entry_bytes, lane, offset)| {
            lane.cuts.windows(2).map(move |cut| Segment {
                bytes: offset + cut[0] * entry_bytes..offset + cut[1] * entry_bytes,
                field_offset: lane
                    .is_plain
                    .then(|| lane.selection.stretch_from(cut[0], 1).as_run())
                    .flatten()
                    .map(|position| position * entry_bytes),
                field,
            })
        })
    }

    /// Where a segment can be read in place.
    pub(super) fn source_of(&self, segment: &Segment) -> Option<*const [u8]> {
        let start = self.call.fields[segment.field].source.wrapping_add(segment.field_offset?);
        Some(std::ptr::slice_from_raw_parts(start, segment.bytes.len()))
    }

    /// Where a segment can land in place: only where it replaces what is there.
    pub(super) fn target_of(&self, segment: &Segment) -> Option<*mut [u8]> {
        let field = &self.call.fields[segment.field];
        let start = field.target.wrapping_add(segment.field_offset.filter(|_| field.op.is_none())?);
        Some(std::ptr::slice_from_raw_parts_mut(start, segment.bytes.len()))
    }
}
