//! A file that all ranks write beside its target, and that takes the target's place only when whole.

use std::fs::{File, Permissions};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use tempfile::TempPath;

use super::text_of_first_rank;
use crate::error::{ensure, error};
use crate::{Communicator, Result};

/// Linux's limit.
const MAX_LINKS: usize = 40;

pub(super) struct Replacement {
    file: File,
    /// On rank 0.
    draft: Option<Draft>,
}

/// Dropping it removes the temporary file.
struct Draft {
    path: TempPath,
    target: PathBuf,
    old_permissions: Option<Permissions>,
}

impl Replacement {
    /// Creates the temporary file, which begins with `header`, and opens it on all ranks.
    /// Collective.
    fn begin(comm: &Communicator, path: &Path, header: &[u8]) -> Result<Self> {
        let target = comm.agree(follow_links(path))?;
        let draft = (comm.rank() == 0).then(|| Draft::create(&target, header));
        let draft = comm.agree(draft.transpose())?;
        let name = draft.as_ref().and_then(|draft| draft.path.file_name()?.to_str());
        let name = text_of_first_rank(comm, name.unwrap_or_default())?;
        let opened = File::options().write(true).open(target.with_file_name(name));
        let file = comm.agree(opened.map_err(|cause| {
            error!(System, "the file that rank 0 began is out of reach ({cause}); use a folder that all ranks share")
        }))?;
        Ok(Self { file, draft })
    }

    /// Has each rank `write` its part of a file of `len` bytes, and puts that file at `path`.
    /// Collective, as `write` must be.
    pub(super) fn write(
        comm: &Communicator,
        path: &Path,
        header: &[u8],
        len: u64,
        write: impl FnOnce(&File) -> Result<()>,
    ) -> Result<()> {
        // The temporary file would be gone, and have another name.
        comm.runtime().note_unrepeatable();
        let outcome = Self::begin(comm, path, header).and_then(|Self { file, draft }| {
            write(&file)?;
            // Each node has a cache of its own, and may learn of a full disk only now.
            comm.agree(file.sync_data().map_err(Into::into))?;
            draft.map_or(Ok(()), |draft| draft.finish(&file, len))
        });
        // No rank returns before the temporary file is renamed or removed.
        comm.agree(outcome)
    }
}

impl Draft {
    fn create(target: &Path, header: &[u8]) -> Result<Self> {
        let old_permissions = match target.metadata() {
            Ok(old) => {
                ensure!(old.is_file(), InvalidArgument, "it is no regular file; name one");
                // A rename would go past the old file's protection.
                File::options().write(true).open(target)?;
                Some(old.permissions())
            }
            Err(cause) if cause.kind() == ErrorKind::NotFound => {
                ensure!(
                    folder_of(target).is_dir(),
                    System,
                    "its folder is missing; create that first"
                );
                None
            }
            Err(cause) => return Err(cause.into()),
        };
        let mut options = File::options();
        options.write(true).create_new(true);
        // The cells of a private file must not be readable on their way either.
        #[cfg(unix)]
        if old_permissions.is_some() {
            std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        }
        let mut file = tempfile::Builder::new()
            .prefix(".ndhalo-")
            .suffix(".tmp")
            .make_in(folder_of(target), |path| options.open(path))?;
        file.as_file_mut().write_all(header)?;
        Ok(Self { path: file.into_temp_path(), target: target.to_owned(), old_permissions })
    }

    fn finish(self, file: &File, len: u64) -> Result<()> {
        // No rank has written a hole at the end.
        file.set_len(len)?;
        self.old_permissions.map_or(Ok(()), |old| file.set_permissions(old))?;
        file.sync_all()?;
        self.path.persist(&self.target).map_err(|failure| failure.error)?;
        // The new file is in place, so this is no failed write; some systems cannot sync a folder.
        let _ = File::open(folder_of(&self.target)).and_then(|folder| folder.sync_all());
        Ok(())
    }
}

fn folder_of(file: &Path) -> &Path {
    file.parent().unwrap_or(file)
}

/// The absolute path that a write reaches. Unlike `canonicalize`, it takes a link to a new file.
fn follow_links(path: &Path) -> Result<PathBuf> {
    let mut path = std::path::absolute(path)?;
    for _ in 0..MAX_LINKS {
        if !path.is_symlink() {
            return Ok(path);
        }
        path = folder_of(&path).join(path.read_link()?);
    }
    Err(error!(InvalidArgument, "it leads through over {MAX_LINKS} links; name a regular file"))
}
