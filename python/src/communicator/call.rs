//! One message or collective: from its Python arguments to an operation, and back to its result.

use ndhalo::observe::Kind;
use ndhalo::untyped::{Block, Element, Operation};
use ndhalo::{Communicator, ErrorKind};
use numpy::PyArrayDescr;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use super::probe::Status;
use super::reducer::{Raised, reducer};
use super::values::{Plain, array_of, element_for, helper, received, rows_of};
use crate::arguments::{Given, count, integers, shown};
use crate::element::Dtype;
use crate::error::{bad, for_other_ranks, raised, require};
use crate::gil::released;
use crate::views::{index_array, ragged};

type Argument = Option<Py<PyAny>>;

/// A call's arguments as they were given. A persistent request reads them at each start.
pub(super) struct Call {
    pub kind: Kind,
    /// Whether the result goes into `values`.
    pub in_place: bool,
    pub values: Argument,
    pub op: Argument,
    /// The destination, source or root.
    pub peer: Argument,
    pub tag: Tag,
    pub counts: Argument,
    pub dtype: Argument,
}

/// A `tag` argument, where `None` is any.
#[derive(Clone, Copy)]
pub(super) struct Tag(pub Option<u32>);

impl<'py> FromPyObject<'_, 'py> for Tag {
    type Error = PyErr;

    fn extract(tag: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let refused = |_| bad!("`tag` is {}; use an integer from 0 to {}", shown(&tag), u32::MAX);
        tag.extract().map(Self).map_err(refused)
    }
}

/// What is needed to read an operation's result.
pub(super) struct Reading {
    descr: Option<Py<PyArrayDescr>>,
    shape: Vec<usize>,
    /// The array that the result must still be copied into.
    target: Argument,
    is_lent: bool,
    is_root: bool,
    rank: usize,
    raised: Option<Raised>,
}

/// An operation, with the array that it borrows, if any.
type Built<'py> = (Operation<'static>, Reading, Option<Plain<'py>>);

fn given<'a, 'py>(py: Python<'py>, argument: &'a Argument) -> Given<'a, 'py> {
    argument.as_ref().map(|argument| argument.bind(py))
}

impl Call {
    pub(super) fn of(kind: Kind) -> Self {
        let tag = Tag(Some(0));
        Self {
            kind,
            in_place: false,
            values: None,
            op: None,
            peer: None,
            tag,
            counts: None,
            dtype: None,
        }
    }

    pub(super) fn is_message(&self) -> bool {
        matches!(self.kind, Kind::Send | Kind::SynchronousSend | Kind::BufferedSend | Kind::Receive)
    }

    /// Carries it out, and waits for it.
    pub(super) fn perform(mut self, py: Python<'_>, comm: &Communicator) -> PyResult<Py<PyAny>> {
        if matches!(self.kind, Kind::Scatter | Kind::ScatterVarying) {
            self.tell_rows(py, comm)?;
        }
        let (mut operation, reading, _lent) = self.build(py, comm, true).map_err(|mistake| {
            self.refuse(py, mistake, |mut refusal| comm.perform(&mut refusal))
        })?;
        released(py, || comm.perform(&mut operation)).map_err(|error| reading.cause(error))?;
        self.result(py, &mut operation, &reading)
    }

    /// Gives the other ranks of a scatter no rows of the root's dtype and shape as their values.
    fn tell_rows(&mut self, py: Python<'_>, comm: &Communicator) -> PyResult<()> {
        let is_root =
            given(py, &self.peer).map_or(Ok(0), |root| root.extract()).ok() == Some(comm.rank());
        let rows = is_root.then(|| helper(py, "no_rows_of", (&self.values,)).ok()).flatten();
        let peer = self.peer.as_ref().map(|root| root.clone_ref(py));
        let rows = Self { values: rows.map(Bound::unbind), peer, ..Self::of(Kind::BroadcastVec) }
            .perform(py, comm)?;
        if !is_root {
            self.values = Some(rows);
        }
        Ok(())
    }

    /// Has the other ranks of a collective hear of a bad argument, and gives this rank's exception.
    pub(super) fn refuse(
        &self,
        py: Python<'_>,
        mistake: PyErr,
        take_part: impl FnOnce(Operation<'static>) -> ndhalo::Result<()> + Send,
    ) -> PyErr {
        if !self.is_message() {
            let refusal = for_other_ranks(mistake.value(py), ErrorKind::InvalidArgument);
            // It fails with this mistake, or with another rank's.
            let _ = released(py, || take_part(Operation::refusal(refusal)));
        }
        mistake
    }

    /// Converts the arguments. Unless it `lends` the arrays, the operation owns a copy.
    pub(super) fn build<'py>(
        &self,
        py: Python<'py>,
        comm: &Communicator,
        lends: bool,
    ) -> PyResult<Built<'py>> {
        use Kind::*;
        let kind = self.kind;
        let name = match kind {
            Receive => "`source`",
            _ if self.is_message() => "`to`",
            _ => "`root`",
        };
        let peer = given(py, &self.peer).map(|peer| count(peer, name)).transpose()?;
        let (root, rank, Tag(tag)) = (peer.unwrap_or(0), comm.rank(), self.tag);
        let mut reading = Reading {
            descr: None,
            shape: Vec::new(),
            target: None,
            is_lent: false,
            is_root: root == rank,
            rank,
            raised: None,
        };
        let none = py.None().into_bound(py);
        let values = given(py, &self.values).unwrap_or(&none);
        match kind {
            Barrier => return Ok((Operation::barrier(), reading, None)),
            BroadcastVec => {
                let pickled =
                    reading.is_root.then(|| helper(py, "pickled", (values,))).transpose()?;
                let bytes: Vec<u8> = pickled.map_or(Ok(Vec::new()), |bytes| bytes.extract())?;
                return Ok((Operation::broadcast_vec(bytes, root), reading, None));
            }
            Receive if !self.in_place => {
                let descr = given(py, &self.dtype)
                    .map(|dtype| Dtype::parse(py, Some(dtype)))
                    .transpose()?;
                let element = descr
                    .as_ref()
                    .map_or(Ok(Element::ANY), |(_, descr)| element_for(descr, &[], "`dtype`"))?;
                reading.descr = descr.map(|(_, descr)| descr.unbind());
                return Ok((Operation::receive(Block::empty(element), peer, tag), reading, None));
            }
            _ => {}
        }

        let name = if kind == Receive { "`buffer`" } else { "`values`" };
        let plain = if self.in_place {
            Plain::writable(values, name)
        } else {
            Plain::readable(values, name)
        }?;
        let row = plain.shape.get(1..).unwrap_or_default();
        let overwrites = matches!(kind, Reduce | AllReduce | Scan | ExclusiveScan) || self.in_place;
        let is_cut = matches!(kind, ReduceScatter | ReduceScatterVarying);
        let is_flat = overwrites || is_cut || self.is_message();
        let element = element_for(&plain.descr, if is_flat { &[] } else { row }, name)?;
        let (rows, per_row) = (*plain.shape.first().unwrap_or(&1), row.iter().product::<usize>());
        require!(
            kind != ReduceScatter || rows.is_multiple_of(comm.size()),
            "`values` has {rows} rows, which {} ranks cannot share equally; use `reduce_scatter_varying`",
            comm.size()
        );
        let mut counts: Vec<usize> = given(py, &self.counts)
            .map_or(Ok(Vec::new()), |counts| integers(counts, "`counts`"))?;
        if is_cut {
            counts.iter_mut().for_each(|count| *count = count.saturating_mul(per_row));
        }
        reading.is_lent = lends && (plain.is_target || !overwrites);
        // SAFETY: the caller keeps `plain` for as long as the operation, or gets a copy. Only an
        // operation that overwrites its values writes them.
        let block = match unsafe { plain.block(element) } {
            block if reading.is_lent => block,
            _ if kind == Receive => Block::with_room(element, plain.len()).map_err(raised)?,
            block => block.to_owned().map_err(raised)?,
        };
        let mut op = || {
            let (op, raised) =
                reducer(given(py, &self.op), Dtype::of(&plain.descr, name)?.element, kind.name())?;
            reading.raised = raised;
            PyResult::Ok(op)
        };
        let to = || peer.zip(tag).ok_or_else(|| bad!("`to` or `tag` is None; a send needs both"));
        let operation = match kind {
            Send => Operation::send(block, to()?.0, to()?.1),
            SynchronousSend => Operation::send_synchronous(block, to()?.0, to()?.1),
            BufferedSend => Operation::send_buffered(block, to()?.0, to()?.1),
            Receive => Operation::receive(block, peer, tag),
            Broadcast => Operation::broadcast(block, root),
            Reduce => Operation::reduce(block, op()?, root),
            AllReduce => Operation::all_reduce(block, op()?),
            Scan => Operation::scan(block, op()?),
            ExclusiveScan => Operation::exclusive_scan(block, op()?),
            ReduceScatter => Operation::reduce_scatter(block, op()?),
            ReduceScatterVarying => Operation::reduce_scatter_varying(block, &counts, op()?),
            Gather => Operation::gather(block, root),
            GatherVarying => Operation::gather_varying(block, root),
            AllGather => Operation::all_gather(block),
            AllGatherVarying => Operation::all_gather_varying(block),
            Scatter => Operation::scatter(block, root),
            ScatterVarying => Operation::scatter_varying(block, &counts, root),
            AllToAll => Operation::all_to_all(block),
            AllToAllVarying => Operation::all_to_all_varying(block, &counts),
            _ => unreachable!("no method makes a call of {kind}"),
        };
        reading.target = (self.in_place && !reading.is_lent).then(|| values.clone().unbind());
        (reading.descr, reading.shape) = (Some(plain.descr.clone().unbind()), plain.shape.clone());
        Ok((operation, reading, Some(plain)))
    }

    /// What the method returns for an operation that has succeeded.
    pub(super) fn result(
        &self,
        py: Python<'_>,
        operation: &mut Operation<'static>,
        reading: &Reading,
    ) -> PyResult<Py<PyAny>> {
        use Kind::*;
        let (block, status) = (operation.take_result(), operation.status());
        let descr = reading.descr.as_ref().map(|descr| descr.bind(py).clone());
        let row = reading.shape.get(1..).unwrap_or_default();
        let result = match (self.kind, descr, status) {
            (_, Some(descr), _) if self.in_place => {
                if let Some(target) = &reading.target {
                    helper(py, "put", (target, rows_of(block, &descr, &[])?))?;
                }
                status.map(Status).into_pyobject(py)?.into_any()
            }
            (Receive, descr, Some(status)) => received(py, block, &status, descr)?,
            (BroadcastVec, ..) => helper(py, "unpickled", (PyBytes::new(py, block.bytes()),))?,
            (Send | SynchronousSend | BufferedSend, ..) | (_, None, _) => return Ok(py.None()),
            (Reduce | Gather | GatherVarying, ..) if !reading.is_root => return Ok(py.None()),
            (ExclusiveScan, ..) if reading.rank == 0 => return Ok(py.None()),
            (Reduce | AllReduce | Scan | ExclusiveScan, Some(descr), _) => {
                match array_of(block, &descr, &reading.shape)? {
                    scalar if reading.shape.is_empty() => scalar.get_item(())?,
                    array => array,
                }
            }
            (GatherVarying | AllGatherVarying | AllToAllVarying, Some(descr), _) => {
                let ends = operation.counts().iter().scan(0, |end, count| {
                    *end += count;
                    Some(*end)
                });
                ragged(
                    index_array(py, std::iter::once(0).chain(ends).collect())?,
                    rows_of(block, &descr, row)?,
                )?
            }
            (_, Some(descr), _) => rows_of(block, &descr, row)?,
        };
        Ok(result.unbind())
    }
}

impl Reading {
    /// The exception of the op, if that is behind `error`.
    pub(super) fn cause(&self, error: PyErr) -> PyErr {
        self.raised.as_ref().and_then(|raised| raised.lock().take()).unwrap_or(error)
    }
}
