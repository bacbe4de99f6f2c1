//! What a file's header says, checked against the file and the element type.

use std::any::type_name;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use ndarray_npy::npy::header::{Header, Layout};

use super::element::{NpyElement, type_code};
use crate::error::{ensure, error};
use crate::{MAX_AXES, Result};

const MAGIC: &[u8] = b"\x93NUMPY";

/// Over ten times what NumPy itself agrees to read.
const MAX_HEADER_BYTES: u64 = 1 << 17;

const NATIVE_ORDER: char = if cfg!(target_endian = "big") { '>' } else { '<' };

/// Where and how a file holds its cells.
#[derive(Clone, Hash)]
pub(super) struct Contents {
    pub shape: Vec<usize>,
    pub fortran_order: bool,
    pub foreign_byte_order: bool,
    header_bytes: u64,
}

impl Contents {
    /// The contents of a new file, and its header.
    pub(super) fn describe<T: NpyElement>(shape: &[usize]) -> (Self, Vec<u8>) {
        let order = if size_of::<T>() == 1 { '|' } else { NATIVE_ORDER };
        let type_descriptor =
            format!("'{order}{}'", type_code::<T>()).parse().expect("a type's code is a string");
        let header = Header { type_descriptor, layout: Layout::Standard, shape: shape.to_vec() };
        let bytes = header.to_bytes().expect("a few axes fit a header");
        let contents = Self {
            shape: header.shape,
            fortran_order: false,
            foreign_byte_order: false,
            header_bytes: bytes.len() as u64,
        };
        (contents, bytes)
    }

    /// Opens a file that holds one whole array of `T`.
    pub(super) fn open<T: NpyElement>(path: &Path) -> Result<(File, Self)> {
        let file = open_regular(path)?;
        let (header, header_bytes) = read_header(&file)?;
        let contents = Self {
            foreign_byte_order: check_element::<T>(&header)?,
            fortran_order: header.layout.is_fortran(),
            shape: header.shape,
            header_bytes,
        };
        contents.check_size::<T>(&file)?;
        Ok((file, contents))
    }

    /// Where the cell with so many before it begins.
    pub(super) fn offset_of<T>(&self, cell: usize) -> u64 {
        (cell as u64).saturating_mul(size_of::<T>() as u64).saturating_add(self.header_bytes)
    }

    fn check_size<T>(&self, file: &File) -> Result<()> {
        let (shape, held) = (&self.shape, file.metadata()?.len());
        ensure!(
            (1..=MAX_AXES).contains(&shape.len()),
            InvalidArgument,
            "it has {} axes; save an array with 1 to {MAX_AXES}",
            shape.len()
        );
        let needed =
            self.offset_of::<T>(shape.iter().fold(1, |cells, &len| len.saturating_mul(cells)));
        ensure!(
            needed <= held,
            InvalidArgument,
            "it is truncated: the shape {shape:?} needs at least {needed} bytes, and it has {held}; save or copy it again"
        );
        // Repeated calls of `numpy.save` on one open file append arrays.
        ensure!(
            needed == held || bytes_at(file, needed, MAGIC.len() as u64)? == MAGIC,
            InvalidArgument,
            "it is damaged: the shape {shape:?} needs only {needed} bytes, and it has {held}; save or copy it again"
        );
        Ok(())
    }
}

fn open_regular(path: &Path) -> Result<File> {
    // Before opening, which would wait on a pipe.
    ensure!(path.metadata()?.is_file(), InvalidArgument, "it is no regular file; name one");
    Ok(File::open(path)?)
}

/// NumPy's name for a file's element type, without the byte order, and its shape.
pub(super) fn type_and_shape(path: &Path) -> Result<(String, Vec<usize>)> {
    let (header, _) = read_header(&open_regular(path)?)?;
    Ok((split_descriptor(&header).1.to_owned(), header.shape))
}

/// The whole descriptor, and the part after its byte order.
fn split_descriptor(header: &Header) -> (&str, &str) {
    let descriptor = header.type_descriptor.as_string().map_or("", String::as_str);
    (descriptor, descriptor.strip_prefix(['<', '>', '|', '=']).unwrap_or(descriptor))
}

/// At most `len` bytes; fewer where the file ends.
fn bytes_at(mut file: &File, offset: u64, len: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(offset))?;
    file.take(len).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// The header and its length. The parser allocates whatever length a header claims, and its time
/// doubles with each level of brackets, so both are bounded first.
fn read_header(file: &File) -> Result<(Header, u64)> {
    let start = bytes_at(file, 0, 12)?;
    ensure!(
        MAGIC.iter().zip(&start).all(|(expected, found)| expected == found),
        InvalidArgument,
        "it is no `.npy` file; save it with `numpy.save`, or unzip it if it is a `.npz`"
    );
    let len = match start[..] {
        [_, _, _, _, _, _, 2 | 3, _, a, b, c, d] => {
            12 + u64::from(u32::from_le_bytes([a, b, c, d]))
        }
        [.., a, b, _, _] if start.len() == 12 => 10 + u64::from(u16::from_le_bytes([a, b])),
        _ => 12,
    };
    let held = file.metadata()?.len();
    ensure!(
        len <= held,
        InvalidArgument,
        "it is truncated: its header needs at least {len} bytes, and it has {held}; save or copy it again"
    );
    ensure!(
        len <= MAX_HEADER_BYTES,
        InvalidArgument,
        "its header has {len} bytes, too many for an array of numbers; save a plain array"
    );
    let bytes = bytes_at(file, 0, len)?;
    // The dictionary and the shape need two, and the length's bytes may look like more.
    ensure!(
        bytes.iter().filter(|byte| b"{[(".contains(byte)).count() <= 8,
        InvalidArgument,
        "its header describes records, not numbers; save each field as a plain array"
    );
    let header = Header::from_reader(&mut &bytes[..]).map_err(|cause| {
        error!(InvalidArgument, "its header is damaged; save or copy it again ({cause})")
    })?;
    Ok((header, len))
}

/// Tells whether the cells are in the other byte order.
fn check_element<T: NpyElement>(header: &Header) -> Result<bool> {
    let (descriptor, code) = split_descriptor(header);
    ensure!(
        code == type_code::<T>(),
        InvalidArgument,
        "its element type is {}, but the array's is {} ('{}'); use the file's type, or convert it with `astype`",
        header.type_descriptor,
        type_name::<T>(),
        type_code::<T>()
    );
    Ok(descriptor.starts_with(['<', '>']) && !descriptor.starts_with(NATIVE_ORDER))
}
