//! An operation as a value: what to do, with which memory, and what came of it.

use super::letter::{Code, Label, Status};
use super::post::Ticket;
use super::{Block, Element, Kind, Reducer};
use crate::Error;

/// Any message or collective, less its element type. Every typed method of
/// [`Communicator`](crate::Communicator) builds one and [performs](crate::Communicator::perform)
/// it; each constructor here does what the method of its name does.
///
/// Receives, broadcasts, scans, `reduce` and `all_reduce` write into their values. The other
/// collectives leave those alone, and have a result of their own.
pub struct Operation<'a> {
    pub(super) kind: Kind,
    /// The destination, source or root.
    pub(super) peer: Option<usize>,
    pub(super) label: Option<Code>,
    pub(super) values: Block<'a>,
    /// How many of the values each rank gets, where they differ.
    pub(super) shares: Vec<usize>,
    pub(super) op: Option<Reducer<'a>>,
    pub(super) result: Block<'a>,
    /// How many values of the result each rank gave.
    pub(super) counts: Vec<usize>,
    pub(super) refusal: Option<Error>,
    pub(super) status: Option<Status>,
    pub(super) has_succeeded: bool,
    /// While a message is under way, the post office has its values.
    pub(super) ticket: Option<Ticket>,
    /// For observers: its index, and the clock that it sends and then receives.
    pub(super) index: u64,
    pub(super) clock: u64,
    /// The bytes that it moves, if they are in blocks of its caller's.
    pub(super) bytes_elsewhere: usize,
}

/// Constructors that take values, and perhaps more.
macro_rules! constructors {
    ($($name:ident($($argument:ident: $type:ty),*) => $kind:ident $(.$setter:ident($($value:expr),*))*;)*) => {$(
        #[doc = concat!("[`", stringify!($name), "`](crate::Communicator::", stringify!($name), ").")]
        #[inline]
        pub fn $name(values: impl Into<Block<'a>>, $($argument: $type),*) -> Self {
            Self::new(Kind::$kind, values.into())$(.$setter($($value),*))*
        }
    )*};
}

impl<'a> Operation<'a> {
    constructors! {
        send(to: usize, tag: u32) => Send.between(Some(to), Some(tag));
        send_synchronous(to: usize, tag: u32) => SynchronousSend.between(Some(to), Some(tag));
        send_buffered(to: usize, tag: u32) => BufferedSend.between(Some(to), Some(tag));
        receive(from: Option<usize>, tag: Option<u32>) => Receive.between(from, tag);
        broadcast(root: usize) => Broadcast.rooted(root);
        broadcast_vec(root: usize) => BroadcastVec.rooted(root);
        reduce(op: Reducer<'a>, root: usize) => Reduce.by(op).rooted(root);
        all_reduce(op: Reducer<'a>) => AllReduce.by(op);
        scan(op: Reducer<'a>) => Scan.by(op);
        exclusive_scan(op: Reducer<'a>) => ExclusiveScan.by(op);
        reduce_scatter(op: Reducer<'a>) => ReduceScatter.by(op);
        reduce_scatter_varying(counts: &[usize], op: Reducer<'a>) =>
            ReduceScatterVarying.cut(counts).by(op);
        gather(root: usize) => Gather.rooted(root);
        gather_varying(root: usize) => GatherVarying.rooted(root);
        all_gather() => AllGather;
        all_gather_varying() => AllGatherVarying;
        scatter(root: usize) => Scatter.rooted(root);
        scatter_varying(counts: &[usize], root: usize) => ScatterVarying.cut(counts).rooted(root);
        all_to_all() => AllToAll;
        all_to_all_varying(counts: &[usize]) => AllToAllVarying.cut(counts);
    }

    /// [`barrier`](crate::Communicator::barrier).
    #[inline]
    pub fn barrier() -> Self {
        Self::bare(Kind::Barrier)
    }

    /// Stands in for any collective whose arguments this rank cannot make. All ranks get `error`.
    pub fn refusal(error: Error) -> Self {
        Self { refusal: Some(error), ..Self::bare(Kind::Agree) }
    }

    /// One that has no values.
    #[inline]
    pub(super) fn bare(kind: Kind) -> Self {
        Self::new(kind, Block::empty(Element::ANY))
    }

    #[inline]
    pub(super) fn new(kind: Kind, values: Block<'a>) -> Self {
        Self {
            kind,
            peer: None,
            label: None,
            result: Block::empty(values.element()),
            values,
            shares: Vec::new(),
            op: None,
            counts: Vec::new(),
            refusal: None,
            status: None,
            has_succeeded: false,
            ticket: None,
            index: 0,
            clock: 0,
            bytes_elsewhere: 0,
        }
    }

    #[inline]
    pub(super) fn between(mut self, peer: Option<usize>, tag: Option<u32>) -> Self {
        (self.peer, self.label) = (peer, tag.map(|tag| Label::Message(tag).code()));
        self
    }

    /// Makes it one of the library's own messages.
    pub(super) fn labelled(mut self, label: Label) -> Self {
        self.label = Some(label.code());
        self
    }

    #[inline]
    fn rooted(mut self, root: usize) -> Self {
        self.peer = Some(root);
        self
    }

    #[inline]
    pub(super) fn by(mut self, op: Reducer<'a>) -> Self {
        self.op = Some(op);
        self
    }

    fn cut(mut self, counts: &[usize]) -> Self {
        self.shares = counts.to_vec();
        self
    }

    /// What it does.
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// Whether its result replaces its values.
    #[inline]
    pub(super) fn is_in_place(&self) -> bool {
        use Kind::*;
        matches!(
            self.kind,
            Receive | Broadcast | BroadcastVec | Reduce | AllReduce | Scan | ExclusiveScan | Batch
        )
    }

    /// The values that it was given, to change before it is performed again.
    pub fn values_mut(&mut self) -> &mut Block<'a> {
        &mut self.values
    }

    /// What it has produced. That of a send is the values sent.
    #[inline]
    pub fn result(&self) -> &Block<'a> {
        if self.is_in_place() || self.kind.is_message() { &self.values } else { &self.result }
    }

    /// Takes the [`result`](Self::result) away.
    #[inline]
    pub fn take_result(&mut self) -> Block<'a> {
        if self.is_in_place() || self.kind.is_message() {
            &mut self.values
        } else {
            &mut self.result
        }
        .take()
    }

    /// How many values of the result each rank gave, after a `gather_varying`,
    /// `all_gather_varying` or `all_to_all_varying`.
    pub fn counts(&self) -> &[usize] {
        &self.counts
    }

    /// The message that a receive has taken.
    pub fn status(&self) -> Option<Status> {
        self.status
    }

    /// Whether it has its result after [`perform_all`](crate::Communicator::perform_all), where
    /// others may have failed.
    pub fn has_succeeded(&self) -> bool {
        self.has_succeeded
    }

    /// The status of a receive that has succeeded.
    #[inline]
    pub(super) fn received(&self) -> Status {
        self.status.expect("a receive that succeeds has a message")
    }
}

impl std::fmt::Debug for Operation<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Operation({}, {:?})", self.kind, self.values)
    }
}
