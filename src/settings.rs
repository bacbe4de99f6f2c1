//! What a user may tune. No setting changes a result.

use std::fmt;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use crate::Result;
use crate::error::error;
use crate::observe::Observer;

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
    /// Whether an MPI that says it takes pointers to GPU memory is given them.
    /// `NDHALO_DEVICE_POINTERS`, `0` or `1`.
    pub device_pointers: bool,
    /// A wait this long reports on standard error what it is waiting for; `None` never does.
    /// `NDHALO_STALL_REPORT`, in seconds, or `0` for never.
    pub stall_report: Option<Duration>,
    /// A wait this long fails the job with that report. `NDHALO_TIMEOUT`, in seconds, or `0` for
    /// never.
    pub timeout: Option<Duration>,
    /// The folder into which the job writes its profile when it ends. `NDHALO_PROFILE`.
    pub profile: Option<PathBuf>,
    pub(crate) interrupt: Option<Hook<dyn Fn() -> Result<()> + Send + Sync>>,
    pub(crate) observers: Vec<Hook<dyn Observer>>,
}

/// Code that a program has put into its settings.
pub(crate) struct Hook<T: ?Sized>(pub Arc<T>);

impl<T: ?Sized> Clone for Hook<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: ?Sized> fmt::Debug for Hook<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Hook")
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            shared_memory: true,
            largest_slot: usize::MAX,
            pool_threads: None,
            large_message: 192 << 10,
            parallel_pack: 1 << 20,
            device_pointers: true,
            stall_report: Some(Duration::from_secs(10)),
            timeout: None,
            profile: None,
            interrupt: None,
            observers: Vec::new(),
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
            device_pointers: variable("NDHALO_DEVICE_POINTERS", "0 or 1")?
                .map_or(default.device_pointers, |switch: Switch| switch.0),
            stall_report: seconds("NDHALO_STALL_REPORT")?.unwrap_or(default.stall_report),
            timeout: seconds("NDHALO_TIMEOUT")?.flatten(),
            profile: value_of("NDHALO_PROFILE").map(PathBuf::from),
            ..default
        })
    }

    /// Has each rank call `check` about every 50 ms while it waits or exchanges halos, on the thread
    /// that does so. An error from it fails the job, which ends every wait. `check` must not
    /// communicate.
    ///
    /// ```
    /// use ndhalo::{Error, ErrorKind, Settings};
    ///
    /// let mut settings = Settings::default();
    /// settings.interrupt_with(|| Err(Error::new(ErrorKind::Interrupted, "enough")));
    /// let facing = settings.run(2, |comm| comm.receive::<u8>(1 - comm.rank(), 0));
    /// assert_eq!(facing.unwrap_err().kind(), ErrorKind::Interrupted);
    /// ```
    pub fn interrupt_with(&mut self, check: impl Fn() -> Result<()> + Send + Sync + 'static) {
        self.interrupt = Some(Hook(Arc::new(check)));
    }

    /// Adds an observer, which sees every operation of this process's ranks.
    pub fn observe_with(&mut self, observer: Arc<dyn Observer>) {
        self.observers.push(Hook(observer));
    }
}

/// A time limit; zero is none.
struct Limit(Option<Duration>);

impl FromStr for Limit {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let limit = Duration::try_from_secs_f64(text.parse().map_err(drop)?).map_err(drop)?;
        Ok(Self(Some(limit).filter(|limit| !limit.is_zero())))
    }
}

fn seconds(name: &str) -> Result<Option<Option<Duration>>> {
    Ok(variable(name, "a number of seconds, or 0 for never")?.map(|Limit(limit)| limit))
}

fn value_of(name: &str) -> Option<std::ffi::OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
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
    let Some(value) = value_of(name) else {
        return Ok(None);
    };
    let parsed = value.to_string_lossy().trim().parse();
    parsed
        .map(Some)
        .map_err(|_| error!(InvalidArgument, "{name} is {value:?}; set it to {expected}"))
}
