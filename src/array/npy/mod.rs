//! NumPy files, read and written in parallel.

mod element;
mod header;
mod pieces;
mod replacement;
mod traffic;

use std::fs::File;
use std::path::Path;

use ndarray::Dimension;

pub use self::element::NpyElement;
use self::header::Contents;
use self::replacement::Replacement;
use super::{DistributedArray, dimension};
use crate::error::ensure;
use crate::{BoxBounds, Communicator, Result};

impl<T: NpyElement, D: Dimension> DistributedArray<T, D> {
    /// Writes the owned cells of all ranks to one `.npy` file, with zeros in any holes. The file is
    /// replaced only once all of it is on disk. All ranks must see the same folder. **Collective.**
    ///
    /// ```
    /// use ndhalo::ndarray::Ix2;
    /// use ndhalo::{DistributedArray, HaloBounds};
    ///
    /// # let folder = tempfile::tempdir()?;
    /// # let path = folder.path().join("u.npy");
    /// ndhalo::run(4, |comm| {
    ///     let mut u = DistributedArray::<f64, Ix2>::zeros(comm, [6, 8], HaloBounds::open(1))?;
    ///     u.owned_mut().fill(0.5);
    ///     u.write_npy(&path)
    /// })?;
    /// ndhalo::run(3, |comm| {
    ///     let u = DistributedArray::<f64, Ix2>::from_npy(comm, &path, HaloBounds::periodic(2))?;
    ///     assert_eq!(u.shape(), [6, 8]);
    ///     assert!(u.owned().iter().all(|&cell| cell == 0.5));
    ///     Ok(())
    /// })?;
    /// # Ok::<(), ndhalo::Error>(())
    /// ```
    pub fn write_npy(&self, path: impl AsRef<Path>) -> Result<()> {
        let (comm, path) = (self.comm(), path.as_ref());
        on_file(comm, "write", path, || {
            self.agree_on_array()?;
            let (contents, header) = Contents::describe::<T>(self.shape());
            let len = contents.offset_of::<T>(self.shape().iter().product());
            Replacement::write(comm, path, &header, len, |file| {
                traffic::write(file, &contents, self.decomposition(), self.owned())
            })
        })
    }

    /// Fills the owned cells from a `.npy` file of this shape and element type, in either order and
    /// either byte order. The file is checked before any cell changes. **Collective.**
    pub fn read_npy(&mut self, path: impl AsRef<Path>) -> Result<()> {
        let (comm, path) = (&self.comm().clone(), path.as_ref());
        on_file(comm, "read", path, || {
            self.agree_on_array()?;
            let (file, contents) = Self::open(comm, path)?;
            ensure!(
                contents.shape == self.shape(),
                InvalidArgument,
                "it has the shape {:?}, and the array {:?}; use `from_npy` to take the file's",
                contents.shape,
                self.shape()
            );
            self.fill_from(&file, &contents)
        })
    }

    /// An array with the shape and the cells of a `.npy` file, divided as by
    /// [`zeros`](Self::zeros). **Collective.**
    pub fn from_npy(
        comm: &Communicator,
        path: impl AsRef<Path>,
        bounds: impl Into<BoxBounds>,
    ) -> Result<Self> {
        let path = path.as_ref();
        on_file(comm, "read", path, || {
            let (file, contents) = Self::open(comm, path)?;
            let shape: D = dimension(contents.shape.iter().copied());
            let mut array = Self::zeros(comm, shape, bounds)?;
            array.fill_from(&file, &contents)?;
            Ok(array)
        })
    }

    fn agree_on_array(&self) -> Result<()> {
        self.comm().agree_on("the array", &self.halo.id(), Ok(())).map(drop)
    }

    fn open(comm: &Communicator, path: &Path) -> Result<(File, Contents)> {
        let opened = Contents::open::<T>(path).and_then(|(file, contents)| {
            let (shape, axes) = (&contents.shape, contents.shape.len());
            ensure!(
                D::NDIM.is_none_or(|own| own == axes),
                InvalidArgument,
                "it has the shape {shape:?}, but the array's type has {} axes; use a type with {axes}, or `IxDyn`",
                D::NDIM.unwrap_or(0)
            );
            Ok((file, contents))
        });
        // On a disk of each node's own, one path can name different files.
        let seen = opened.as_ref().ok().map(|(_, contents)| contents.clone());
        comm.agree_on("the file's header", &seen, opened).map(|(opened, _)| opened)
    }

    fn fill_from(&mut self, file: &File, contents: &Contents) -> Result<()> {
        traffic::read(file, contents, &self.decomposition().clone(), self.owned_mut())
    }
}

impl Communicator {
    /// The element type of a `.npy` file as NumPy names it, such as `f8`, and its shape.
    /// **Collective.**
    pub fn npy_type_and_shape(&self, path: impl AsRef<Path>) -> Result<(String, Vec<usize>)> {
        let path = path.as_ref();
        on_file(self, "read", path, || {
            let seen = header::type_and_shape(path);
            self.agree_on("the file's header", &seen.clone().ok(), seen).map(|(seen, _)| seen)
        })
    }
}

/// Runs `work` if all ranks name the same file, and names that file in any error. Collective.
fn on_file<R>(
    comm: &Communicator,
    verb: &str,
    path: &Path,
    work: impl FnOnce() -> Result<R>,
) -> Result<R> {
    let own = format!("{verb} {path:?}");
    let explained = |cause: crate::Error| cause.within(format_args!("cannot {own}"));
    let first = text_of_first_rank(comm, &own).map_err(explained)?;
    let check = || {
        ensure!(
            own == first,
            Mismatch,
            "asks to {own}, but rank 0 to {first}; pass the same `path` on every rank"
        );
        Ok(())
    };
    comm.agree(check())?;
    work().map_err(explained)
}

/// Collective.
fn text_of_first_rank(comm: &Communicator, own: &str) -> Result<String> {
    let mut len = [own.len()];
    comm.broadcast(&mut len, 0)?;
    let mut bytes = own.as_bytes().to_vec();
    bytes.resize(len[0], 0);
    comm.broadcast(&mut bytes, 0)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
