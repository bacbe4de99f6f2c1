//! The one encoding of checkpoints, logs and the council's messages: little-endian 64-bit numbers,
//! and byte strings that follow their length.

use std::borrow::Cow;

use crate::error::{ensure, error};
use crate::{Error, Result};

/// The version of the files that this release writes, and the newest that it reads.
const VERSION: u32 = 1;

/// The mark, the version, the checksum and the length.
pub(super) const SEAL_BYTES: usize = 24;

/// Collects what it is given without copying the long strings.
#[derive(Default)]
pub(super) struct Writer<'a>(Vec<Cow<'a, [u8]>>);

impl<'a> Writer<'a> {
    pub fn number(&mut self, number: u64) -> &mut Self {
        self.0.push(number.to_le_bytes().to_vec().into());
        self
    }

    pub fn size(&mut self, size: usize) -> &mut Self {
        self.number(size as u64)
    }

    pub fn bytes(&mut self, bytes: impl Into<Cow<'a, [u8]>>) -> &mut Self {
        let bytes = bytes.into();
        self.size(bytes.len()).0.push(bytes);
        self
    }

    pub fn numbers(&mut self, numbers: impl IntoIterator<Item = u64>) -> &mut Self {
        self.bytes(Vec::from_iter(numbers.into_iter().flat_map(u64::to_le_bytes)))
    }

    pub fn sizes(&mut self, sizes: &[usize]) -> &mut Self {
        self.numbers(sizes.iter().map(|&size| size as u64))
    }

    pub fn parts(&self) -> Vec<&[u8]> {
        self.0.iter().map(|part| &**part).collect()
    }

    pub fn to_vec(&self) -> Vec<u8> {
        self.0.concat()
    }
}

pub(super) struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, len: usize) -> Result<&'a [u8]> {
        self.0.split_off(..len).ok_or_else(malformed)
    }

    pub fn number(&mut self) -> Result<u64> {
        Ok(u64::from_le(bytemuck::pod_read_unaligned(self.take(8)?)))
    }

    pub fn size(&mut self) -> Result<usize> {
        self.number()?.try_into().map_err(|_| malformed())
    }

    pub fn bytes(&mut self) -> Result<&'a [u8]> {
        let len = self.size()?;
        self.take(len)
    }

    pub fn text(&mut self) -> Result<&'a str> {
        str::from_utf8(self.bytes()?).map_err(|_| malformed())
    }

    pub fn numbers(&mut self) -> Result<Vec<u64>> {
        match self.bytes()?.as_chunks() {
            (numbers, []) => Ok(numbers.iter().copied().map(u64::from_le_bytes).collect()),
            _ => Err(malformed()),
        }
    }

    pub fn sizes(&mut self) -> Result<Vec<usize>> {
        Ok(self.numbers()?.into_iter().map(|number| number as usize).collect())
    }
}

pub(super) fn malformed() -> Error {
    error!(Damaged, "its contents do not follow the format")
}

pub(super) fn checksum(parts: &[&[u8]]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    parts.iter().for_each(|part| hasher.update(part));
    hasher.finalize()
}

/// What opens a file, and vouches for the rest.
pub(super) struct Seal {
    pub checksum: u32,
    len: u64,
}

impl Seal {
    pub fn over(contents: &[&[u8]]) -> Self {
        let len = contents.iter().map(|part| part.len() as u64).sum();
        Self { checksum: checksum(contents), len }
    }

    pub fn to_bytes(&self, mark: &[u8; 8]) -> Vec<u8> {
        let (version, checksum) = (VERSION.to_le_bytes(), self.checksum.to_le_bytes());
        [&mark[..], &version, &checksum, &self.len.to_le_bytes()].concat()
    }

    /// Reads the `start` of a file of `total` bytes.
    pub fn read(mark: &[u8; 8], start: &[u8], total: u64) -> Result<Self> {
        let is_ours = start.iter().zip(mark).all(|(found, wanted)| found == wanted);
        ensure!(is_ours, Damaged, "it is corrupt, or another kind of file");
        ensure!(start.len() >= SEAL_BYTES, Damaged, "it is truncated to {total} bytes");
        let mut reader = Reader(&start[mark.len()..]);
        let (both, len) = (reader.number()?, reader.number()?);
        let (version, whole) = (both as u32, len.saturating_add(SEAL_BYTES as u64));
        ensure!(
            version <= VERSION,
            Damaged,
            "it has the newer format version {version}, and this release reads up to {VERSION}"
        );
        ensure!(total >= whole, Damaged, "it is truncated to {total} of {whole} bytes");
        ensure!(
            version > 0 && total == whole,
            Damaged,
            "it is corrupt: its header does not describe it"
        );
        Ok(Self { checksum: (both >> 32) as u32, len })
    }

    pub fn check(&self, contents: &[u8]) -> Result<()> {
        ensure!(
            checksum(&[contents]) == self.checksum,
            Damaged,
            "it is corrupt: its checksum does not match"
        );
        Ok(())
    }
}
