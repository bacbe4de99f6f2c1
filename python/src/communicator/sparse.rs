//! Sparse exchanges. Each list travels with its own dtype, so a rank that sends none need not know it.

use ndhalo::untyped::{Block, Element, Operation};
use ndhalo::{Communicator, ErrorKind, Senders};
use pyo3::prelude::*;

use super::call::Call;
use super::probe::Status;
use super::values::{Plain, element_for, helper, received};
use crate::arguments::{Given, count, integers};
use crate::error::{for_other_ranks, require};
use crate::gil::released;

/// Arrays by rank, with the blocks that borrow them.
struct Lists<'py> {
    blocks: Vec<(usize, Block<'static>)>,
    _arrays: Vec<Plain<'py>>,
}

impl<'py> Lists<'py> {
    fn of(given: &Bound<'py, PyAny>, name: &str, are_targets: bool) -> PyResult<Self> {
        let pairs: Vec<(Bound<'py, PyAny>, Bound<'py, PyAny>)> =
            helper(given.py(), "by_rank", (given, name))?.extract()?;
        let (mut blocks, mut arrays) = (Vec::new(), Vec::new());
        for (rank, list) in pairs {
            let (list, block) = lend(&list, &format!("an array in {name}"), are_targets)?;
            blocks.push((count(&rank, &format!("a rank in {name}"))?, block));
            arrays.push(list);
        }
        Ok(Self { blocks, _arrays: arrays })
    }
}

/// The block may be used only while the array's pin is kept.
fn lend<'py>(
    array: &Bound<'py, PyAny>,
    name: &str,
    is_target: bool,
) -> PyResult<(Plain<'py>, Block<'static>)> {
    let plain =
        if is_target { Plain::writable(array, name) } else { Plain::readable(array, name) }?;
    require!(
        plain.is_target == is_target,
        "{name} is not contiguous; pass one that is, as a list lands in it directly"
    );
    // SAFETY: the callers keep the pin, and write only targets.
    let block = unsafe { plain.block(element_for(&plain.descr, &[], name)?) };
    Ok((plain, block))
}

/// Converts a collective's arguments. If that fails, the other ranks hear of it.
fn converted<T>(
    py: Python<'_>,
    comm: &Communicator,
    convert: impl FnOnce() -> PyResult<T>,
) -> PyResult<T> {
    let take_part = |mut refusal: Operation<'_>| comm.perform(&mut refusal);
    convert().map_err(|mistake| {
        Call::of(ndhalo::observe::Kind::SparseExchange).refuse(py, mistake, take_part)
    })
}

pub(super) fn exchange<'py>(
    comm: &Communicator,
    messages: &Bound<'py, PyAny>,
    senders: Given<'_, 'py>,
    place: Given<'_, 'py>,
) -> PyResult<Vec<(usize, Bound<'py, PyAny>)>> {
    let py = messages.py();
    let (lists, senders) = converted(py, comm, || {
        let senders: Option<Vec<usize>> =
            senders.map(|senders| integers(senders, "`senders`")).transpose()?;
        Ok((Lists::of(messages, "`messages`", false)?, senders))
    })?;
    let (place, sent) = (place.map(Bound::as_unbound), &lists.blocks);
    let (mut statuses, mut places, mut raised) = (Vec::new(), Vec::new(), None);
    let mut block_for = |status: ndhalo::Status| {
        statuses.push(status);
        let Some(place) = place else {
            return Ok(Block::empty(Element::ANY));
        };
        Python::attach(|py| {
            let placed = place.bind(py).call1((Status(status),));
            match placed.and_then(|array| lend(&array, "what `place` returned", true)) {
                Ok((plain, block)) => {
                    places.push((plain.array.into_any().unbind(), plain.pin.unbind()));
                    Ok(block)
                }
                Err(exception) => {
                    Err(for_other_ranks(raised.insert(exception).value(py), ErrorKind::Other))
                }
            }
        })
    };
    let senders = senders.as_deref().map_or(Senders::Unknown, Senders::Known);
    let blocks =
        released(py, || comm.sparse_exchange_blocks(Element::ANY, sent, senders, &mut block_for));
    let blocks = blocks.map_err(|error| raised.unwrap_or(error))?;
    let list = |(number, (source, block))| match places.get(number) {
        Some((array, _)) => Ok((source, Py::bind(array, py).clone())),
        None => Ok((source, received(py, block, &statuses[number], None)?)),
    };
    blocks.into_iter().enumerate().map(list).collect()
}

pub(super) fn exchange_into(
    comm: &Communicator,
    messages: &Bound<'_, PyAny>,
    buffers: &Bound<'_, PyAny>,
) -> PyResult<()> {
    let py = messages.py();
    let (lists, mut buffers) = converted(py, comm, || {
        Ok((Lists::of(messages, "`messages`", false)?, Lists::of(buffers, "`buffers`", true)?))
    })?;
    buffers.blocks.sort_by_key(|(source, _)| *source);
    let sizes: Vec<_> =
        buffers.blocks.iter().map(|(source, block)| (*source, block.len())).collect();
    let (sent, mut targets) = (&lists.blocks, buffers.blocks.drain(..));
    let mut next = |_| Ok(targets.next().expect("the lists are those expected").1);
    released(py, || {
        comm.sparse_exchange_blocks(Element::ANY, sent, Senders::Sized(&sizes), &mut next)
    })
    .map(drop)
}
