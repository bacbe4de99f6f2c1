//! What a program names as its state, and how a rank's part of it is written and loaded.

mod pieces;
mod reshape;

use std::borrow::Cow;
use std::fmt;

use bytemuck::Pod;
use itertools::Itertools;
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::pieces::{Slice, Value};
use super::words::{Reader, Writer, malformed};
use crate::error::{ensure, error};
use crate::{BoxHalo, Communicator, IndexMap, Result, ops, signature};

/// How a [`Piece`] is spread over the ranks.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub enum Form<'a> {
    /// Each rank has its own, so it needs the rank count that wrote it.
    PerRank,
    /// All ranks have the same.
    Equal,
    /// The local cells of this plan, in C order.
    Cells(&'a BoxHalo),
    /// Equally many bytes for each local entry of this map.
    Entries(&'a IndexMap),
    /// The length in bytes of each local entry's list, as 64 little-endian bits, and then the lists.
    Lists(&'a IndexMap),
}

/// A part of a [`State`]. The library's containers are pieces; implement it for storage of your own.
pub trait Piece {
    /// How it is spread.
    fn form(&self) -> Form<'_>;

    /// Describes its values. A checkpoint with another description is refused.
    fn element(&self) -> String;

    /// This rank's bytes.
    fn save(&self) -> Result<Cow<'_, [u8]>>;

    /// Takes such bytes.
    fn load(&mut self, bytes: &[u8]) -> Result<()>;

    /// Fills the ghosts, after the owned values have come from other ranks. **Collective.**
    fn fill_ghosts(&mut self) -> Result<()> {
        Ok(())
    }

    /// Tells it from a like container that it may have been swapped with, whose plan is another.
    fn plan(&self) -> u64 {
        0
    }
}

/// All that changes from step to step, by name.
#[derive(Default)]
#[must_use]
pub struct State<'a>(Vec<(&'a str, Box<dyn Piece + 'a>)>);

impl<'a> State<'a> {
    /// Nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds an array, a vector or a mesh field, by mutable reference. It can be loaded on any rank
    /// count, and its ghosts are then filled by an exchange.
    pub fn field(mut self, name: &'a str, field: impl Piece + 'a) -> Self {
        self.0.push((name, Box::new(field)));
        self
    }

    /// Adds a value that is equal on all ranks, and so can be loaded on any rank count.
    pub fn equal(self, name: &'a str, value: &'a mut (impl Serialize + DeserializeOwned)) -> Self {
        self.field(name, Value { value, is_equal: true })
    }

    /// Adds a value that may differ from rank to rank.
    pub fn per_rank(
        self,
        name: &'a str,
        value: &'a mut (impl Serialize + DeserializeOwned),
    ) -> Self {
        self.field(name, Value { value, is_equal: false })
    }

    /// [`per_rank`](Self::per_rank) for many plain values, which are copied as they are.
    pub fn slice(self, name: &'a str, values: &'a mut [impl Pod]) -> Self {
        self.field(name, Slice(values))
    }

    pub(super) fn check(&self, comm: &Communicator) -> Result<()> {
        if let Some(name) = self.0.iter().map(|(name, _)| name).duplicates().next() {
            return Err(error!(InvalidArgument, "the state has {name:?} twice; use another name"));
        }
        ensure!(
            comm.size() == comm.runtime().size(),
            InvalidArgument,
            "the loop's communicator has only some of the job's ranks; use that of all"
        );
        Ok(())
    }

    /// Of what must be the same on all ranks.
    pub(super) fn digest(&self) -> u64 {
        let pieces =
            self.0.iter().map(|(name, piece)| (name, piece.form().code(), piece.element()));
        signature::digest(&pieces.collect_vec())
    }

    pub(super) fn plans(&self) -> Vec<u64> {
        self.0.iter().map(|(_, piece)| piece.plan()).collect()
    }

    pub(super) fn write<'s>(&'s self, writer: &mut Writer<'s>) -> Result<()> {
        writer.size(self.0.len());
        for (name, piece) in &self.0 {
            let saved =
                piece.save().map_err(|error| error.within(format_args!("saving {name:?}")))?;
            writer.bytes(name.as_bytes()).number(piece.form().code());
            writer.bytes(piece.element().into_bytes()).numbers(piece.form().layout()).bytes(saved);
        }
        Ok(())
    }

    /// Checks that `part` has the same pieces, and lists its own in our order.
    fn pair<'p>(&self, part: &'p Part<'_>) -> Result<Vec<&'p Stored<'p>>> {
        let is_named = |stored: &&Stored<'_>| self.0.iter().any(|(name, _)| *name == stored.name);
        if let Some(Stored { name, .. }) = part.0.iter().find(|stored| !is_named(stored)) {
            return Err(error!(Mismatch, "it has {name:?}, which the state does not name"));
        }
        let find = |(name, piece): &(&str, Box<dyn Piece + 'a>)| {
            let stored = part.0.iter().find(|stored| stored.name == *name);
            let stored = stored.ok_or_else(|| error!(Mismatch, "it does not have {name:?}"))?;
            let (form, element) = (piece.form().code(), piece.element());
            ensure!(
                (stored.form, stored.element) == (form, &element),
                Mismatch,
                "it has {name:?} as {} of {:?}, but the state has {} of {element:?}",
                FORMS[stored.form as usize],
                stored.element,
                FORMS[form as usize]
            );
            Ok(stored)
        };
        self.0.iter().map(find).collect()
    }

    /// Loads this rank's own part, which has the same layout.
    pub(super) fn load_own(&mut self, part: &Part<'_>) -> Result<()> {
        for (stored, (name, piece)) in self.pair(part)?.into_iter().zip(&mut self.0) {
            ensure!(
                stored.layout == piece.form().layout(),
                Mismatch,
                "the set-up has laid {name:?} out in another way than the lost rank's did; make it \
                 deterministic"
            );
            piece
                .load(stored.bytes)
                .map_err(|error| error.within(format_args!("loading {name:?}")))?;
        }
        Ok(())
    }

    /// Loads the parts of so many `ranks`, which have been dealt out to ours in turn. Collective.
    pub(super) fn load(
        &mut self,
        comm: &Communicator,
        parts: &[Part<'_>],
        ranks: usize,
    ) -> Result<()> {
        let check = || {
            let fixed = self.0.iter().filter(|(_, piece)| matches!(piece.form(), Form::PerRank));
            let names = fixed.map(|(name, _)| format!("{name:?}")).join(", ");
            ensure!(
                ranks == comm.size() || names.is_empty(),
                Mismatch,
                "each of its {ranks} ranks has its own {names}, which {} cannot share; start {ranks}",
                comm.size()
            );
            parts.iter().map(|part| self.pair(part)).collect::<Result<Vec<_>>>()
        };
        let parts = comm.agree(check())?;
        for (number, (name, piece)) in self.0.iter_mut().enumerate() {
            let stored = parts.iter().map(|part| part[number]).collect_vec();
            let fits = ranks == comm.size() && stored[0].layout == piece.form().layout();
            let loaded = match comm.all_reduce(usize::from(!fits), ops::Max)? {
                0 => comm.agree(piece.load(stored[0].bytes)),
                _ => reshape::load(comm, &mut **piece, &stored),
            };
            loaded.map_err(|error| error.within(format_args!("loading {name:?}")))?;
        }
        Ok(())
    }
}

impl fmt::Debug for State<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.iter().map(|(name, _)| name)).finish()
    }
}

/// By their codes.
const FORMS: [&str; 5] =
    ["a value per rank", "an equal value", "an array", "a mesh field", "a ragged field"];

impl Form<'_> {
    fn code(&self) -> u64 {
        match self {
            Self::PerRank => 0,
            Self::Equal => 1,
            Self::Cells(_) => 2,
            Self::Entries(_) => 3,
            Self::Lists(_) => 4,
        }
    }

    /// Says which of the whole a rank's bytes are.
    fn layout(&self) -> Vec<u64> {
        match self {
            Self::PerRank | Self::Equal => Vec::new(),
            Self::Cells(halo) => {
                reshape::axes_of(halo).iter().flat_map(|axis| axis.numbers()).collect()
            }
            Self::Entries(map) | Self::Lists(map) => {
                [&[map.owned_len() as u64], map.ids()].concat()
            }
        }
    }
}

/// One rank's state, as it was written.
pub(super) struct Part<'a>(Vec<Stored<'a>>);

struct Stored<'a> {
    name: &'a str,
    form: u64,
    element: &'a str,
    layout: Vec<u64>,
    bytes: &'a [u8],
}

impl<'a> Part<'a> {
    pub fn read(mut reader: Reader<'a>) -> Result<Self> {
        let count = reader.size()?;
        let stored = |_| {
            Ok(Stored {
                name: reader.text()?,
                form: Some(reader.number()?)
                    .filter(|&it| it < FORMS.len() as u64)
                    .ok_or_else(malformed)?,
                element: reader.text()?,
                layout: reader.numbers()?,
                bytes: reader.bytes()?,
            })
        };
        (0..count).map(stored).collect::<Result<_>>().map(Self)
    }
}
