//! Stands in for `linux.rs` elsewhere: processes share no memory, and MPI carries their data.

use std::fs::File;
use std::io::{ErrorKind::Unsupported, Result};

pub(super) fn create(_nonce: u64) -> Result<(File, u32)> {
    Err(Unsupported.into())
}

pub(super) fn open(_process: u32, _descriptor: u32, _nonce: u64) -> Result<File> {
    Err(Unsupported.into())
}

pub(super) fn reserve(_file: &File, _offset: u64, _len: u64) -> Result<()> {
    Err(Unsupported.into())
}

pub(super) fn free(_file: &File, _offset: u64, _len: u64) {}

pub(super) fn page_size() -> usize {
    4096
}

pub(super) unsafe fn read_process(_process: u32, _address: usize, _into: *mut [u8]) -> Result<()> {
    Err(Unsupported.into())
}
