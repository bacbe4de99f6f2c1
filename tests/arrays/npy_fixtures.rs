//! `.npy` files made without the library, in a folder that all ranks know.

use std::path::PathBuf;

use ndhalo::{Communicator, Result};
use tempfile::TempDir;

/// A file as `numpy.lib.format` lays it out.
pub fn npy(version: u8, descr: &str, fortran: bool, shape: &[usize], data: &[u8]) -> Vec<u8> {
    let shape: String = shape.iter().map(|len| format!("{len}, ")).collect();
    let order = if fortran { "True" } else { "False" };
    let header = format!("{{'descr': '{descr}', 'fortran_order': {order}, 'shape': ({shape}), }}");
    with_header(version, &header, data)
}

pub fn with_header(version: u8, header: &str, data: &[u8]) -> Vec<u8> {
    let len_bytes = if version == 1 { 2 } else { 4 };
    let len = (8 + len_bytes + header.len() + 1).next_multiple_of(64) - 8 - len_bytes;
    let padded = format!("{header}{}\n", " ".repeat(len - 1 - header.len()));
    [b"\x93NUMPY", &[version, 0][..], &len.to_le_bytes()[..len_bytes], padded.as_bytes(), data]
        .concat()
}

/// A version 1 file's header, with no blanks or trailing commas, and its data.
pub fn split_file(file: &[u8]) -> (String, &[u8]) {
    assert_eq!(file[..8], *b"\x93NUMPY\x01\x00");
    let end = 10 + usize::from(u16::from_le_bytes([file[8], file[9]]));
    assert!(end.is_multiple_of(64) && file[end - 1] == b'\n');
    let header: String = str::from_utf8(&file[10..end]).unwrap().split_whitespace().collect();
    (header.replace(",)", ")").replace(",}", "}"), &file[end..])
}

pub struct Folder<'a> {
    comm: &'a Communicator,
    path: PathBuf,
    _removed_by_rank_0: Option<TempDir>,
}

impl<'a> Folder<'a> {
    /// Runs `body` in a new folder. Collective.
    pub fn with(comm: &'a Communicator, body: impl FnOnce(&Self) -> Result<()>) -> Result<()> {
        let own = (comm.rank() == 0).then(TempDir::new).transpose()?;
        let name = own.as_ref().map_or("", |own| own.path().to_str().unwrap());
        let mut name = format!("{name:\0<1024}").into_bytes();
        comm.broadcast(&mut name, 0)?;
        let path = str::from_utf8(&name).unwrap().trim_end_matches('\0').into();
        let folder = Self { comm, path, _removed_by_rank_0: own };
        body(&folder)?;
        comm.barrier()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    /// Has one rank change the folder while the others keep out. Collective.
    pub fn prepare(&self, change: impl FnOnce() -> std::io::Result<()>) -> Result<()> {
        self.comm.barrier()?;
        self.comm.agree(if self.comm.rank() == 0 { change() } else { Ok(()) }.map_err(Into::into))
    }

    /// Collective.
    pub fn file(&self, name: &str, bytes: &[u8]) -> Result<PathBuf> {
        self.prepare(|| std::fs::write(self.path(name), bytes))?;
        Ok(self.path(name))
    }

    /// Collective, so that no rank's next write shows.
    pub fn assert_holds_only(&self, expected: &[&str]) -> Result<()> {
        let mut names: Vec<_> =
            self.path.read_dir()?.map(|file| file.unwrap().file_name()).collect();
        names.sort();
        assert_eq!(names, expected);
        self.comm.barrier()
    }
}
