//! Where a run's time goes: its critical path, and the factors of its parallel efficiency.
//!
//! Each rank's [`Recorder`] observes it. When the job ends, they all send rank 0 a [`Summary`],
//! from which it writes the files.

mod path;
mod recorder;
mod report;
mod summary;
mod timeline;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Instant;

use parking_lot::Mutex;

use self::path::Scale;
use self::recorder::Recorder;
use self::report::Report;
use self::summary::Summary;
use crate::error::{ensure, error};
use crate::observe::{Event, Observer};
use crate::{Communicator, Error, Result};

const FILES: [&str; 3] = ["profile.json", "summary.txt", "timeline.json"];

pub(crate) struct Profile {
    /// Only rank 0's counts.
    folder: PathBuf,
    origin: Instant,
    recorder: Mutex<Recorder>,
}

impl Profile {
    /// Starts the profile, if the settings ask for one. Collective over the whole job.
    pub(crate) fn begin(comm: &Communicator) -> Result<Option<Self>> {
        let (folder, rank, size) = (&comm.runtime().settings().profile, comm.rank(), comm.size());
        let prepared = folder.as_deref().filter(|_| rank == 0).map_or(Ok(None), |folder| {
            ensure!(
                size <= Scale::MAX_RANKS,
                InvalidArgument,
                "a profile takes at most {} ranks; unset NDHALO_PROFILE",
                Scale::MAX_RANKS
            );
            prepare(folder).map(Some).map_err(|cause| unwritable(folder, &cause))
        });
        let (prepared, _) =
            comm.agree_on("whether NDHALO_PROFILE is set", &folder.is_some(), prepared)?;
        Ok(folder.is_some().then(|| Self {
            folder: prepared.unwrap_or_default(),
            recorder: Mutex::new(Recorder::new(rank, size)),
            origin: Instant::now(),
        }))
    }

    /// The clock that rides on what this rank sends now.
    pub(crate) fn clock(&self) -> u64 {
        self.recorder.lock().stamp()
    }

    /// Ends this rank's part, and gives what rank 0 needs of it.
    pub(crate) fn end(&self) -> Vec<u8> {
        self.recorder.lock().end(self.nanoseconds(Instant::now())).to_bytes()
    }

    /// Writes the files from what each rank's [`end`](Self::end) gave, and prints the summary.
    pub(crate) fn write(&self, records: &[&[u8]]) -> Result<()> {
        let ranks: Vec<_> = records.iter().map(|record| Summary::from_bytes(record)).collect();
        let report = Report::of(&ranks);
        let text = report.to_string();
        eprintln!("{text}Written to {}", self.folder.display());
        let contents = [format!("{:#}\n", report.to_json()), text, timeline::to_json(&ranks)];
        let write = |(name, contents)| {
            // Overwriting makes ext4 wait for the disk. If removing fails, the write has its say.
            let _ = fs::remove_file(self.folder.join(name));
            fs::write(self.folder.join(name), contents)
        };
        FILES
            .into_iter()
            .zip(contents)
            .try_for_each(write)
            .map_err(|cause| unwritable(&self.folder, &cause))
    }

    fn nanoseconds(&self, time: Instant) -> u64 {
        (time - self.origin).as_nanos() as u64
    }
}

impl Observer for Profile {
    fn notice(&self, _: usize, event: &Event<'_>) {
        let now = || self.nanoseconds(Instant::now());
        let mut recorder = self.recorder.lock();
        match *event {
            Event::Entered(time) => recorder.enter(self.nanoseconds(time)),
            Event::Left(time) => recorder.leave(self.nanoseconds(time)),
            Event::Started { operation, .. } => recorder.start(operation),
            Event::Completed { operation, clock, .. } => recorder.complete(operation, clock),
            Event::Failed(..) | Event::Cancelled(_) => {}
            Event::Traded { plan, peer, sent, received } => {
                recorder.trade(plan, peer, [sent, received])
            }
            Event::Spent { plan, pack, wait, unpack } => recorder.spend(plan, [pack, wait, unpack]),
            Event::RegionEntered(name) => recorder.enter_region(name, now()),
            Event::RegionLeft(name) => recorder.leave_region(name, now()),
        }
    }
}

/// Checks that the files can be written, without touching those of an earlier run. The program may
/// change its working folder, so the path that it gives is absolute.
fn prepare(folder: &Path) -> std::io::Result<PathBuf> {
    fs::create_dir_all(folder)?;
    tempfile::tempfile_in(folder)?;
    for path in FILES.map(|name| folder.join(name)).iter().filter(|path| path.exists()) {
        File::options().append(true).open(path)?;
    }
    std::path::absolute(folder)
}

fn unwritable(folder: &Path, cause: &std::io::Error) -> Error {
    let remedy = "set NDHALO_PROFILE to a folder that can be written";
    error!(System, "cannot write the profile into {}: {cause}; {remedy}", folder.display())
}
