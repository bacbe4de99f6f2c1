//! Checkpoints on disk: a numbered folder each, with a file for each rank, and a manifest that is
//! written last. `docs/recovery.md` gives the format.
//!
//! Every write is of whole files under names that the step decides, so a spare may repeat it.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::state::Part;
use super::words::{Reader, SEAL_BYTES, Seal, Writer, malformed};
use super::{Event, Recovery, State};
use crate::error::{ensure, error};
use crate::{Communicator, Error, ErrorKind, Result};

const PREFIX: &str = "checkpoint-";
const MANIFEST: &str = "manifest";
const MANIFEST_MARK: &[u8; 8] = b"NDHALOCM";
const PART_MARK: &[u8; 8] = b"NDHALOCP";

/// Of the checkpoints that a job writes, so many stay.
const KEPT: u64 = 2;

/// Those of the job's own checkpoints: the first that it has not removed, and the next.
#[derive(Clone, Copy, Default)]
pub(super) struct Numbers {
    pub first: u64,
    pub next: u64,
}

pub(super) struct Folder {
    path: PathBuf,
    pub numbers: Numbers,
}

/// A checkpoint that has passed its checks: its step and rank count, and this rank's share of its files.
struct Sound {
    step: usize,
    ranks: usize,
    files: Vec<Vec<u8>>,
}

impl Folder {
    pub fn new(path: PathBuf) -> Self {
        Self { path, numbers: Numbers::default() }
    }

    fn checkpoint(&self, number: u64) -> PathBuf {
        self.path.join(format!("{PREFIX}{number:06}"))
    }

    /// Makes the folder if need be, and lists its checkpoints from the last back. Collective.
    pub fn survey(&mut self, comm: &Communicator) -> Result<Vec<u64>> {
        let list = || {
            fs::create_dir_all(&self.path)?;
            // Better to learn now than at the first checkpoint that it cannot be written.
            tempfile::tempfile_in(&self.path)?;
            let names = fs::read_dir(&self.path)?.map_ok(|entry| entry.path());
            let number_of = |path: PathBuf| {
                let number: u32 = path.file_name()?.to_str()?.strip_prefix(PREFIX)?.parse().ok()?;
                Some(number.into()).filter(|&number| path == self.checkpoint(number))
            };
            names.filter_map_ok(number_of).collect::<std::io::Result<Vec<u64>>>()
        };
        let listed = if comm.rank() == 0 { list() } else { Ok(Vec::new()) };
        let mut numbers = comm.agree(listed.map_err(|cause| {
            error!(System, "cannot keep checkpoints in {}: {cause}", self.path.display())
        }))?;
        numbers.sort_unstable_by(|a, b| b.cmp(a));
        comm.broadcast_vec(&mut numbers, 0)?;
        let first = numbers.first().map_or(1, |last| last + 1);
        self.numbers = Numbers { first, next: first };
        Ok(numbers)
    }

    /// Loads the last good checkpoint, and gives its step; zero if none was ever finished. Collective.
    pub fn restart(
        &mut self,
        comm: &Communicator,
        steps: usize,
        state: &mut State<'_>,
        options: &Recovery,
    ) -> Result<usize> {
        let tell = |event| (comm.rank() == 0).then(|| options.tell(&event));
        let mut refusal = None;
        for number in self.survey(comm)? {
            let path = self.checkpoint(number);
            let Sound { step, ranks, files } = match read_checkpoint(comm, &path) {
                Ok(Some(sound)) => sound,
                Ok(None) => {
                    let unfinished = error!(Damaged, "{} was never finished", path.display());
                    tell(Event::Refused(unfinished));
                    continue;
                }
                Err(error) if error.kind() == ErrorKind::Damaged => {
                    tell(Event::Refused(refusal.insert(error).clone()));
                    continue;
                }
                Err(error) => return Err(error),
            };
            let mut load = || {
                ensure!(
                    step <= steps,
                    InvalidArgument,
                    "it is at step {step}, past the {steps} of the loop; ask for more, or name \
                     another folder"
                );
                let parts = files.iter().map(|file| Part::read(Reader(file))).collect();
                state.load(comm, &comm.agree::<Vec<_>>(parts)?, ranks)
            };
            let context = format_args!("cannot restart from {}", path.display());
            load().map_err(|error| error.within(context))?;
            tell(Event::Restarted { step, path });
            return Ok(step);
        }
        refusal.map_or(Ok(0), |error| {
            let folder = self.path.display();
            Err(error.within(format_args!(
                "{folder} has no good checkpoint; move it away to start anew"
            )))
        })
    }

    /// Writes the next checkpoint, and gives its path. Collective.
    pub fn write(
        &mut self,
        comm: &Communicator,
        step: usize,
        state: &State<'_>,
    ) -> Result<PathBuf> {
        let (number, is_first) = (self.numbers.next, comm.rank() == 0);
        let path = self.checkpoint(number);
        let write = || {
            comm.agree(if is_first { make_folder(&path) } else { Ok(()) })?;
            let mut part = Writer::default();
            let written = state.write(&mut part);
            let file = path.join(part_name(comm.rank()));
            let checksum =
                comm.agree(written.and_then(|()| write_file(&file, PART_MARK, &part)))?;
            let finish = |checksums: Vec<u64>| {
                let mut manifest = Writer::default();
                manifest.size(step).numbers(checksums);
                write_file(&path.join(MANIFEST), MANIFEST_MARK, &manifest).map(drop)
            };
            comm.agree(comm.gather(&[u64::from(checksum)], 0)?.map_or(Ok(()), finish))
        };
        if let Err(error) = write() {
            // After an error that all have agreed on, nobody is writing there.
            if is_first && comm.check().is_ok() {
                remove(&path);
            }
            comm.barrier()?;
            return Err(error.within("the last checkpoint on disk stays, but the next has failed"));
        }
        self.numbers.next += 1;
        while self.numbers.first + KEPT <= number {
            if is_first {
                remove(&self.checkpoint(self.numbers.first));
            }
            self.numbers.first += 1;
        }
        Ok(path)
    }
}

fn part_name(rank: usize) -> String {
    format!("rank-{rank}")
}

/// What cannot be removed only takes room. The manifest goes first, so the rest counts for nothing.
fn remove(checkpoint: &Path) {
    let _ = fs::remove_file(checkpoint.join(MANIFEST));
    let _ = fs::remove_dir_all(checkpoint);
}

/// Some systems cannot sync a folder.
fn sync_folder_of(path: &Path) {
    let _ = File::open(path.parent().unwrap_or(path)).and_then(|folder| folder.sync_all());
}

fn make_folder(path: &Path) -> Result<()> {
    fs::create_dir_all(path)
        .map_err(|cause| error!(System, "cannot make {}: {cause}", path.display()))?;
    sync_folder_of(path);
    Ok(())
}

/// Puts a whole file at `path`, or none, and gives its checksum.
fn write_file(path: &Path, mark: &[u8; 8], contents: &Writer<'_>) -> Result<u32> {
    // A lost rank has written it, and the manifest may list it; equal states may differ in bytes.
    if let Ok((_, seal)) = open_file(path, mark) {
        return Ok(seal.checksum);
    }
    let (parts, draft) = (contents.parts(), path.with_extension("draft"));
    let seal = Seal::over(&parts);
    let write = || {
        let mut file = std::io::BufWriter::new(File::create(&draft)?);
        file.write_all(&seal.to_bytes(mark))?;
        parts.iter().try_for_each(|part| file.write_all(part))?;
        file.into_inner()?.sync_all()?;
        fs::rename(&draft, path)
    };
    write().map_err(|cause| error!(System, "cannot write {}: {cause}", path.display()))?;
    sync_folder_of(path);
    Ok(seal.checksum)
}

/// Reads a file's seal, and leaves it open at its contents.
fn open_file(path: &Path, mark: &[u8; 8]) -> Result<(File, Seal)> {
    let metadata = path.metadata().map_err(|cause| match cause.kind() {
        std::io::ErrorKind::NotFound => error!(Damaged, "it is missing"),
        _ => Error::from(cause),
    })?;
    ensure!(metadata.is_file(), Damaged, "it is no regular file");
    let (mut file, mut start) = (File::open(path)?, Vec::new());
    (&mut file).take(SEAL_BYTES as u64).read_to_end(&mut start)?;
    Ok((file, Seal::read(mark, &start, metadata.len())?))
}

/// The contents of a file that is whole, and has the `checksum` that a manifest gives it.
fn read_file(path: &Path, mark: &[u8; 8], checksum: Option<u64>) -> Result<Vec<u8>> {
    let read = || {
        let ((mut file, seal), mut bytes) = (open_file(path, mark)?, Vec::new());
        file.read_to_end(&mut bytes)?;
        seal.check(&bytes)?;
        ensure!(
            checksum.is_none_or(|listed| listed == u64::from(seal.checksum)),
            Damaged,
            "it belongs to another checkpoint"
        );
        Ok(bytes)
    };
    read().map_err(|error| error.within(format_args!("refusing {}", path.display())))
}

/// `None` if it has no manifest. Collective.
fn read_checkpoint(comm: &Communicator, path: &Path) -> Result<Option<Sound>> {
    let manifest = path.join(MANIFEST);
    let read = || {
        let bytes = read_file(&manifest, MANIFEST_MARK, None)?;
        let mut reader = Reader(&bytes);
        let (step, checksums) = (reader.number(), reader.numbers());
        let listed = step.ok().zip(checksums.ok().filter(|checksums| !checksums.is_empty()));
        let context = format_args!("refusing {}", manifest.display());
        let (step, checksums) = listed.ok_or_else(|| malformed().within(context))?;
        Ok([vec![step], checksums].concat())
    };
    let is_finished = comm.rank() == 0 && manifest.try_exists().unwrap_or(true);
    let mut numbers = comm.agree(if is_finished { read() } else { Ok(Vec::new()) })?;
    comm.broadcast_vec(&mut numbers, 0)?;
    let Some((&step, checksums)) = numbers.split_first() else {
        return Ok(None);
    };
    let ours = checksums.iter().enumerate().skip(comm.rank()).step_by(comm.size());
    let read =
        |(rank, &checksum)| read_file(&path.join(part_name(rank)), PART_MARK, Some(checksum));
    let files = comm.agree(ours.map(read).collect())?;
    Ok(Some(Sound { step: step as usize, ranks: checksums.len(), files }))
}
