//! Where and how the job runs: what `info` prints, and what each measurement records.

use std::fmt;

use ndhalo::bytemuck::Pod;
use ndhalo::{Communicator, Info, Result};

pub struct Setting {
    /// The MPI that the build is linked with, whether or not it carries this job.
    pub mpi: Option<String>,
    /// Rank 0's on rank 0, which alone reports.
    pub info: Info,
    /// Each rank's host.
    pub hosts: Vec<String>,
    /// The cores that each rank may run on.
    pub binding: Vec<String>,
    /// Each rank's GPU, if the job uses any.
    pub gpus: Vec<String>,
}

impl Setting {
    /// **Collective.**
    pub fn gather(comm: &Communicator) -> Result<Self> {
        let info = comm.info();
        Ok(Self {
            mpi: ndhalo::mpi_version(),
            hosts: all_gather_text(comm, &gethostname::gethostname().to_string_lossy())?,
            binding: all_gather_text(comm, &ranges(&info.cores))?,
            gpus: Vec::new(),
            info,
        })
    }

    pub fn ranks(&self) -> usize {
        self.hosts.len()
    }

    fn distinct_hosts(&self) -> Vec<&str> {
        let mut hosts: Vec<_> = self.hosts.iter().map(String::as_str).collect();
        hosts.sort_unstable();
        hosts.dedup();
        hosts
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let no_mpi = "none in this build (build with --features mpi)";
        let shared_memory = if self.info.shared_memory { "on" } else { "off" };
        let lines = [
            ("ndhalo", env!("CARGO_PKG_VERSION")),
            ("MPI", self.mpi.as_deref().unwrap_or(no_mpi)),
            ("transport", &self.info.transport),
            ("ranks", &self.ranks().to_string()),
            ("hosts", &self.distinct_hosts().join(", ")),
            ("cores by rank", &self.binding.join(" | ")),
            ("vector instructions", ndhalo::vector_instructions()),
            ("pool threads", &self.info.pool_threads.to_string()),
            ("shared-memory route", shared_memory),
        ];
        let gpus = self.gpus.join(" | ");
        let lines = lines.into_iter().chain((!gpus.is_empty()).then_some(("GPUs by rank", &*gpus)));
        let lines = lines.map(|(name, value)| format!("{:<21}{value}", format!("{name}:")));
        f.write_str(&Vec::from_iter(lines).join("\n"))
    }
}

/// Every rank's `text`, in rank order. **Collective.**
pub fn all_gather_text(comm: &Communicator, text: &str) -> Result<Vec<String>> {
    let texts = comm.all_gather_varying(text.as_bytes())?;
    Ok(texts.iter().map(|bytes| String::from_utf8_lossy(bytes).into_owned()).collect())
}

/// Every rank's `list`, whatever its length, in rank order. **Collective.**
pub fn all_gather_lists<T: Pod>(comm: &Communicator, list: &[T]) -> Result<Vec<Vec<T>>> {
    Ok(comm.all_gather_varying(list)?.iter().map(<[T]>::to_vec).collect())
}

/// Writes ascending numbers as `taskset` does: `0-3,8`.
fn ranges(numbers: &[usize]) -> String {
    let ranges = numbers.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    ranges.collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cores_are_written_as_ranges() {
        assert_eq!(ranges(&[0, 1, 2, 3, 8, 10, 11]), "0-3,8,10-11");
    }

    #[test]
    fn texts_of_any_length_reach_every_rank() {
        let texts = ["", "µ", "three"];
        let gathered = ndhalo::run(3, |comm| all_gather_text(comm, texts[comm.rank()]));
        assert_eq!(gathered.unwrap(), [texts; 3]);
    }
}
