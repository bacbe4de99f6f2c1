//! What a user may tune. No setting changes a result.

use std::num::NonZeroUsize;
use std::str::FromStr;

use crate::Result;
use crate::error::error;

/// How ranks move data. [`run`](crate::run) takes the defaults, as changed by the environment.
///
/// ```
/// let mut settings = ndhalo::Settings::from_env()?;
/// settings.shared_memory = false;
/// settings.run(2, |comm| comm.barrier())?;
/// # Ok::<(), ndhalo::Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// Whether ranks on one node use shared memory. `NDHALO_SHARED_MEMORY`, `0` or `1`.
    pub shared_memory: bool,
    /// The most bytes that one shared slot may hold; the transport carries what does not fit.
    /// `NDHALO_LARGEST_SLOT`.
    pub largest_slot: usize,
    /// The threads in each rank's Rayon pool; `None` for its share of the cores it is bound to.
    /// `NDHALO_THREADS`.
    pub pool_threads: Option<NonZeroUsize>,
    /// From this many bytes on, a message may be streamed or sent in place.
    /// `NDHALO_LARGE_MESSAGE`.
    pub large_message: usize,
    /// From this many bytes of cache lines touched, packing uses the pool.
    /// `NDHALO_PARALLEL_PACK`.
    pub parallel_pack: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            shared_memory: true,
            largest_slot: usize::MAX,
            pool_threads: None,
            large_message: 192 << 10,
            parallel_pack: 1 << 20,
        }
    }
}

impl Settings {
    /// The defaults, as changed by the `NDHALO_*` variables.
    pub fn from_env() -> Result<Self> {
        const BYTES: &str = "a number of bytes";
        let default = Self::default();
        let shared_memory: Option<Switch> = variable("NDHALO_SHARED_MEMORY", "0 or 1")?;
        Ok(Self {
            shared_memory: shared_memory.map_or(default.shared_memory, |switch| switch.0),
            largest_slot: variable("NDHALO_LARGEST_SLOT", BYTES)?.unwrap_or(default.largest_slot),
            pool_threads: variable("NDHALO_THREADS", "a number of threads, at least 1")?,
            large_message: variable("NDHALO_LARGE_MESSAGE", BYTES)?
                .unwrap_or(default.large_message),
            parallel_pack: variable("NDHALO_PARALLEL_PACK", BYTES)?
                .unwrap_or(default.parallel_pack),
        })
    }
}

struct Switch(bool);

impl FromStr for Switch {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        match text {
            "0" => Ok(Self(false)),
            "1" => Ok(Self(true)),
            _ => Err(()),
        }
    }
}

fn variable<T: FromStr>(name: &str, expected: &str) -> Result<Option<T>> {
    let Some(value) = std::env::var_os(name).filter(|value| !value.is_empty()) else {
        return Ok(None);
    };
    let parsed = value.to_string_lossy().trim().parse();
    parsed
        .map(Some)
        .map_err(|_| error!(InvalidArgument, "{name} is {value:?}; set it to {expected}"))
}
