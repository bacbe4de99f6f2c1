//! The library's containers, plain slices and serializable values as pieces of a state.

use std::borrow::Cow;

use bytemuck::Pod;
use itertools::Itertools;
use ndarray::Dimension;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Form, Piece};
use crate::error::{ensure, error};
use crate::recovery::words::{Reader, malformed};
use crate::{DistributedArray, MeshField, RaggedField, Result};

fn element<T>(values: usize) -> String {
    describe(std::any::type_name::<T>(), size_of::<T>(), values)
}

/// Modules are left out of the name, so that a type can move between releases.
fn describe(name: &str, size: usize, values: usize) -> String {
    let words = name.split_inclusive(|letter: char| !letter.is_alphanumeric() && letter != '_');
    let name: String = words.filter(|word| !word.ends_with(':')).collect();
    let order = if cfg!(target_endian = "big") { ", big-endian" } else { "" };
    format!("{values} x {name}, {size} bytes each{order}")
}

fn copy(from: &[u8], into: &mut [u8]) -> Result<()> {
    let (given, wanted) = (from.len(), into.len());
    ensure!(given == wanted, Mismatch, "it had {given} bytes on this rank, and now has {wanted}");
    into.copy_from_slice(from);
    Ok(())
}

impl<T: Pod, D: Dimension> Piece for &mut DistributedArray<T, D> {
    fn form(&self) -> Form<'_> {
        Form::Cells(self.halo())
    }

    fn element(&self) -> String {
        element::<T>(1)
    }

    fn save(&self) -> Result<Cow<'_, [u8]>> {
        Ok(bytemuck::cast_slice(self.cells()).into())
    }

    fn load(&mut self, bytes: &[u8]) -> Result<()> {
        copy(bytes, bytemuck::cast_slice_mut(self.cells_mut()))
    }

    fn fill_ghosts(&mut self) -> Result<()> {
        self.exchange()
    }

    fn plan(&self) -> u64 {
        self.halo().id()
    }
}

impl<T: Pod> Piece for &mut MeshField<T> {
    fn form(&self) -> Form<'_> {
        Form::Entries(self.map())
    }

    fn element(&self) -> String {
        element::<T>(self.per_entry())
    }

    fn save(&self) -> Result<Cow<'_, [u8]>> {
        Ok(bytemuck::cast_slice(self.local()).into())
    }

    fn load(&mut self, bytes: &[u8]) -> Result<()> {
        copy(bytes, bytemuck::cast_slice_mut(self.local_mut()))
    }

    fn fill_ghosts(&mut self) -> Result<()> {
        self.exchange()
    }

    fn plan(&self) -> u64 {
        self.id()
    }
}

impl<T: Pod> Piece for &mut RaggedField<T> {
    fn form(&self) -> Form<'_> {
        Form::Lists(self.map())
    }

    fn element(&self) -> String {
        element::<T>(self.per_item())
    }

    fn save(&self) -> Result<Cow<'_, [u8]>> {
        let lists = self.local().iter().map(|list| bytemuck::cast_slice(list));
        Ok(join_lists(&lists.collect_vec()).into())
    }

    fn load(&mut self, bytes: &[u8]) -> Result<()> {
        for (saved, list) in split_lists(bytes, self.local().len())?.iter().zip(self.local_mut()) {
            *list = vec![T::zeroed(); saved.len() / size_of::<T>()];
            copy(saved, bytemuck::cast_slice_mut(list))?;
        }
        Ok(())
    }

    fn fill_ghosts(&mut self) -> Result<()> {
        self.exchange()
    }

    fn plan(&self) -> u64 {
        self.id()
    }
}

/// As [`Form::Lists`] has them.
pub(super) fn join_lists(lists: &[&[u8]]) -> Vec<u8> {
    let lens = lists.iter().flat_map(|list| (list.len() as u64).to_le_bytes());
    [lens.collect(), lists.concat()].concat()
}

pub(super) fn split_lists(bytes: &[u8], count: usize) -> Result<Vec<&[u8]>> {
    let mut reader = Reader(bytes);
    let lens: Vec<_> = (0..count).map(|_| reader.size()).try_collect()?;
    lens.into_iter().map(|len| reader.0.split_off(..len).ok_or_else(malformed)).collect()
}

pub(super) struct Slice<'a, T>(pub &'a mut [T]);

impl<T: Pod> Piece for Slice<'_, T> {
    fn form(&self) -> Form<'_> {
        Form::PerRank
    }

    fn element(&self) -> String {
        element::<T>(1)
    }

    fn save(&self) -> Result<Cow<'_, [u8]>> {
        Ok(bytemuck::cast_slice(self.0).into())
    }

    fn load(&mut self, bytes: &[u8]) -> Result<()> {
        copy(bytes, bytemuck::cast_slice_mut(self.0))
    }
}

pub(super) struct Value<'a, T> {
    pub value: &'a mut T,
    pub is_equal: bool,
}

/// CBOR describes itself, and keeps infinities and NaNs.
impl<T: Serialize + DeserializeOwned> Piece for Value<'_, T> {
    fn form(&self) -> Form<'_> {
        if self.is_equal { Form::Equal } else { Form::PerRank }
    }

    fn element(&self) -> String {
        "CBOR".into()
    }

    fn save(&self) -> Result<Cow<'_, [u8]>> {
        let mut bytes = Vec::new();
        ciborium::into_writer(self.value, &mut bytes)
            .map_err(|cause| error!(InvalidArgument, "it cannot be serialized: {cause}"))?;
        Ok(bytes.into())
    }

    fn load(&mut self, bytes: &[u8]) -> Result<()> {
        *self.value = ciborium::from_reader(bytes)
            .map_err(|cause| error!(Mismatch, "it was saved from another type: {cause}"))?;
        Ok(())
    }
}
