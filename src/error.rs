//! The one error type.

use std::fmt;

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, in a form that a program can match on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, bytemuck::Contiguous)]
#[non_exhaustive]
#[repr(u8)]
pub enum ErrorKind {
    /// An argument is out of range, of the wrong length, or too large.
    InvalidArgument,
    /// Ranks disagree about a plan, an element type or a call.
    Mismatch,
    /// A call came out of order, such as a second `begin`.
    CallOrder,
    /// A rank ended, or dropped something, while another still waited for it.
    RankLeft,
    /// A rank panicked.
    Panicked,
    /// The program was started in a way that cannot work.
    Launch,
    /// MPI, or another transport, reported a failure.
    Transport,
    /// The system refused memory, a thread or a file.
    System,
    /// A wait outlasted [`Settings::timeout`](crate::Settings::timeout).
    TimedOut,
    /// The program asked to stop, through [`Settings::interrupt_with`](crate::Settings::interrupt_with).
    Interrupted,
    /// A rank has died, and the job cannot go on as it was.
    RankLost,
    /// A checkpoint or a log is truncated, corrupt, or newer than this release.
    Damaged,
    /// The program's own error, from [`Error::other`].
    Other,
}

/// An error that names its cause and the rank where it arose.
#[derive(Clone, PartialEq, Eq)]
pub struct Error(Box<Details>);

#[derive(Clone, PartialEq, Eq)]
struct Details {
    kind: ErrorKind,
    rank: Option<usize>,
    message: String,
}

impl Error {
    /// An error of the given kind.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        let message = message.to_string();
        Self(Box::new(Details { kind, rank: None, message }))
    }

    /// Wraps a program's own error, so that a rank can return it.
    pub fn other(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Other, message)
    }

    /// The kind of error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The rank where the error arose, if it arose on one.
    pub fn rank(&self) -> Option<usize> {
        self.0.rank
    }

    /// The error of a rank that has caught this panic.
    pub(crate) fn from_panic(panic: &(dyn std::any::Any + Send)) -> Self {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("(no message)");
        // Bindings unwind with their own language's exceptions.
        let error = panic.downcast_ref::<Box<dyn std::error::Error + Send>>();
        let text = error.map_or(text.into(), ToString::to_string);
        Self::new(ErrorKind::Panicked, format_args!("panicked: {text}"))
    }

    /// Names the rank, unless the error already names one.
    pub(crate) fn on_rank(mut self, rank: usize) -> Self {
        self.0.rank.get_or_insert(rank);
        self
    }

    /// Puts `context` before the message.
    pub(crate) fn within(mut self, context: impl fmt::Display) -> Self {
        self.0.message = format!("{context}: {}", self.0.message);
        self
    }

    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        let rank = self.0.rank.map_or(u64::MAX, |rank| rank as u64);
        [&rank.to_ne_bytes()[..], &[self.0.kind as u8], self.0.message.as_bytes()].concat()
    }

    pub(crate) fn from_bytes(bytes: &[u8]) -> Self {
        let rank: u64 = bytemuck::pod_read_unaligned(&bytes[..8]);
        Self(Box::new(Details {
            kind: bytemuck::Contiguous::from_integer(bytes[8]).unwrap_or(ErrorKind::Other),
            rank: (rank != u64::MAX).then_some(rank as usize),
            message: String::from_utf8_lossy(&bytes[9..]).into_owned(),
        }))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(rank) = self.0.rank {
            write!(f, "rank {rank}: ")?;
        }
        f.write_str(&self.0.message)
    }
}

// `main` prints the error that it returns with `Debug`.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::new(ErrorKind::System, error)
    }
}

/// Builds an [`Error`] from a kind and a format string.
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::Error::new($crate::ErrorKind::$kind, format_args!($($message)+))
    };
}

/// Returns an [`Error`] unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $kind:ident, $($message:tt)+) => {
        if !$condition {
            return Err($crate::error::error!($kind, $($message)+));
        }
    };
}

pub(crate) use {ensure, error};
