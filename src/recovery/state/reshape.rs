//! Loads a piece that other ranks, or the same with other shares, have written.

use std::ops::Range;

use itertools::Itertools;
use ndarray::{ArrayViewD, ArrayViewMutD, Slice};

use super::pieces::{join_lists, split_lists};
use super::{Form, Piece, Stored};
use crate::error::ensure;
use crate::recovery::words::malformed;
use crate::{BoxHalo, Communicator, IndexMap, Migration, Ragged, Result, ops};

/// `stored` is this rank's share of the parts. Collective.
pub(super) fn load(
    comm: &Communicator,
    piece: &mut dyn Piece,
    stored: &[&Stored<'_>],
) -> Result<()> {
    let (own, bytes) = match piece.form() {
        Form::Cells(halo) => {
            // The ghosts that no exchange fills stay as they are.
            let mut cells = comm.agree(piece.save())?.into_owned();
            move_cells(comm, &axes_of(halo), &mut cells, stored)?;
            (halo.decomposition().comm(), cells)
        }
        Form::Entries(map) => {
            (map.comm(), move_entries(comm, map, stored, split_evenly, |entries| entries.concat())?)
        }
        Form::Lists(map) => (map.comm(), move_entries(comm, map, stored, split_lists, join_lists)?),
        Form::Equal | Form::PerRank => (comm, share_equal(comm, stored)?),
    };
    comm.agree(check_whole(own, comm).and_then(|()| piece.load(&bytes)))?;
    piece.fill_ghosts()
}

fn check_whole(own: &Communicator, job: &Communicator) -> Result<()> {
    ensure!(
        own.size() == job.size(),
        Mismatch,
        "it is on only some of the job's ranks, so it cannot be divided anew; start as before"
    );
    Ok(())
}

fn share_equal(comm: &Communicator, stored: &[&Stored<'_>]) -> Result<Vec<u8>> {
    let mut bytes = stored.first().map_or(Vec::new(), |first| first.bytes.to_vec());
    comm.broadcast_vec(&mut bytes, 0)?;
    // A hash map's entries come in any order.
    let tally = |bytes: &[u8]| bytes.iter().copied().counts();
    let differs =
        stored.iter().any(|other| other.bytes != bytes && tally(other.bytes) != tally(&bytes));
    ensure!(
        comm.all_reduce(usize::from(differs), ops::Max)? == 0,
        Mismatch,
        "it was declared equal on all ranks, but their values differ; start as many as before"
    );
    Ok(bytes)
}

/// One axis of a rank's box.
#[derive(Clone)]
pub(super) struct Axis {
    global_len: usize,
    owned: Range<usize>,
    ghosts_before: usize,
    local_len: usize,
}

impl Axis {
    pub fn numbers(&self) -> [u64; 5] {
        [self.global_len, self.owned.start, self.owned.end, self.ghosts_before, self.local_len]
            .map(|number| number as u64)
    }

    fn from_numbers(numbers: [u64; 5]) -> Option<Self> {
        let [global_len, start, end, ghosts_before, local_len] = numbers.map(|it| it as usize);
        let fits = end.checked_sub(start)?.checked_add(ghosts_before)? <= local_len;
        fits.then_some(Self { global_len, owned: start..end, ghosts_before, local_len })
    }

    fn local(&self, global: &Range<usize>) -> Slice {
        let start = global.start - self.owned.start + self.ghosts_before;
        (start..start + global.len()).into()
    }
}

pub(super) fn axes_of(halo: &BoxHalo) -> Vec<Axis> {
    let decomposition = halo.decomposition();
    let axis = |axis: usize| Axis {
        global_len: decomposition.shape()[axis],
        owned: decomposition.owned_ranges()[axis].clone(),
        ghosts_before: halo.layout().owned_in_local(axis).start,
        local_len: halo.local_shape()[axis],
    };
    (0..decomposition.shape().len()).map(axis).collect()
}

/// The shape of a box's bytes, whose last axis is a cell's.
fn byte_shape(axes: &[Axis], bytes: usize) -> Vec<usize> {
    let cells = axes.iter().fold(1, |cells: usize, axis| cells.saturating_mul(axis.local_len));
    axes.iter().map(|axis| axis.local_len).chain([bytes.checked_div(cells).unwrap_or(0)]).collect()
}

/// Selects global `ranges` from a box's bytes.
fn cut(axes: &[Axis], ranges: &[Range<usize>], axis: usize) -> Slice {
    axes.get(axis).map_or((..).into(), |own| own.local(&ranges[axis]))
}

fn move_cells(
    comm: &Communicator,
    ours: &[Axis],
    cells: &mut [u8],
    stored: &[&Stored<'_>],
) -> Result<()> {
    let shape = |axes: &[Axis]| axes.iter().map(|axis| axis.global_len).collect_vec();
    let ends = ours.iter().flat_map(|axis| [axis.owned.start, axis.owned.end]).collect_vec();
    let boxes = comm.all_gather(&ends)?;
    let (mut places, mut contents) = (Vec::new(), Vec::new());
    let mut deal = |stored: &&Stored<'_>| {
        let axes = stored.layout.as_chunks().0.iter().map(|&numbers| Axis::from_numbers(numbers));
        let axes = axes.collect::<Option<Vec<_>>>().ok_or_else(malformed)?;
        let (theirs, own) = (shape(&axes), shape(ours));
        ensure!(theirs == own, Mismatch, "it had the shape {theirs:?}, and now has {own:?}");
        let view = ArrayViewD::from_shape(byte_shape(&axes, stored.bytes.len()), stored.bytes);
        let view = view.map_err(|_| malformed())?;
        for (rank, ends) in boxes.chunks(ends.len()).enumerate() {
            let meet = |(axis, ends): (&Axis, &[usize])| {
                axis.owned.start.max(ends[0])..axis.owned.end.min(ends[1])
            };
            let ranges = axes.iter().zip(ends.chunks(2)).map(meet).collect_vec();
            if !ranges.iter().any(Range::is_empty) {
                let part = view.slice_each_axis(|axis| cut(&axes, &ranges, axis.axis.0));
                let (bytes, _) = part.as_standard_layout().into_owned().into_raw_vec_and_offset();
                contents.push((rank, bytes));
                places.push((rank, ranges.iter().flat_map(|it| [it.start, it.end]).collect_vec()));
            }
        }
        Ok(())
    };
    comm.agree(stored.iter().try_for_each(&mut deal))?;
    let (places, contents) = (comm.sparse_exchange(places)?, comm.sparse_exchange(contents)?);

    let fill = || {
        let view = ArrayViewMutD::from_shape(byte_shape(ours, cells.len()), cells);
        let (mut view, mut filled) = (view.map_err(|_| malformed())?, 0);
        for ((_, ends), (_, bytes)) in places.iter().zip(&contents) {
            let ranges = ends.chunks(2).map(|ends: &[usize]| ends[0]..ends[1]).collect_vec();
            let mut part = view.slice_each_axis_mut(|axis| cut(ours, &ranges, axis.axis.0));
            let given = ArrayViewD::from_shape(part.shape(), bytes).map_err(|_| malformed())?;
            part.assign(&given);
            filled += ranges.iter().map(Range::len).product::<usize>();
        }
        let owned: usize = ours.iter().map(|axis| axis.owned.len()).product();
        ensure!(
            filled == owned,
            Mismatch,
            "it has {filled} of the {owned} cells that this rank owns"
        );
        Ok(())
    };
    comm.agree({ fill }())
}

/// Cuts a rank's bytes into those of so many entries.
type Splitter = fn(&[u8], usize) -> Result<Vec<&[u8]>>;

fn split_evenly(bytes: &[u8], count: usize) -> Result<Vec<&[u8]>> {
    match bytes.len().checked_div(count).filter(|&len| len > 0 && len * count == bytes.len()) {
        Some(len) => Ok(bytes.chunks(len).collect()),
        None if count == 0 => Ok(Vec::new()),
        None => Err(malformed()),
    }
}

/// Fetches the bytes of each owned entry by its id.
fn move_entries(
    comm: &Communicator,
    map: &IndexMap,
    stored: &[&Stored<'_>],
    split: Splitter,
    join: fn(&[&[u8]]) -> Vec<u8>,
) -> Result<Vec<u8>> {
    let (mut ids, mut entries) = (Vec::new(), Ragged::new());
    let mut collect = |stored: &&Stored<'_>| {
        let (&owned, local) = stored.layout.split_first().ok_or_else(malformed)?;
        for (&id, entry) in local.iter().zip(split(stored.bytes, local.len())?).take(owned as usize)
        {
            ids.push(id);
            entries.push(entry.iter().copied());
        }
        Ok(())
    };
    comm.agree(stored.iter().try_for_each(&mut collect))?;
    let mut counts = [ids.len(), map.owned_len()];
    comm.all_reduce_in_place(&mut counts, ops::Plus)?;
    let [theirs, own] = counts;
    ensure!(theirs == own, Mismatch, "it had {theirs} entries, and now has {own}");
    let moved =
        Migration::by_id(comm, &ids, &map.ids()[..map.owned_len()])?.apply_lists(&entries)?;
    // A ghost only needs room for an entry, whose size every owner's shows.
    let longest = comm.all_reduce(moved.iter().next().map_or(0, <[u8]>::len), ops::Max)?;
    let room = vec![0; longest];
    let ghosts = std::iter::repeat_n(&room[..], map.local_len() - map.owned_len());
    Ok(join(&moved.iter().chain(ghosts).collect_vec()))
}
