//! Operations that are queued, and then carried out together.

use std::hash::Hash;

use bytemuck::Pod;

use super::vote::Claim;
use super::{Block, Communicator, Element, Kind, Operation, Reducer};
use crate::ops::{self, Op, OpKind};
use crate::{Result, signature};

/// All-reduces of up to this many bytes travel as one. Longer ones are worth a call of their own.
const SMALL: usize = 1024;

/// Queued operations, which borrow their values until [`execute`](Self::execute).
///
/// ```
/// ndhalo::run(3, |comm| {
///     let (mut mass, mut speed, mut all) = (2.0, comm.rank(), Vec::new());
///     let own = [comm.rank()];
///     comm.batch().sum(&mut mass).max(&mut speed).all_gather(&own, &mut all).execute()?;
///     assert_eq!((mass, speed, all), (6.0, 2, vec![0, 1, 2]));
///     Ok(())
/// })?;
/// # Ok::<(), ndhalo::Error>(())
/// ```
#[must_use = "a batch does nothing until it is executed"]
pub struct Batch<'a> {
    comm: &'a Communicator,
    operations: Vec<Operation<'a>>,
    /// The vectors that results go into, each with its operation's index.
    deliveries: Vec<(usize, Delivery<'a>)>,
}

type Delivery<'a> = Box<dyn FnOnce(Block<'a>) + 'a>;

impl Communicator {
    /// An empty [`Batch`].
    #[inline]
    pub fn batch(&self) -> Batch<'_> {
        Batch { comm: self, operations: Vec::with_capacity(8), deliveries: Vec::new() }
    }
}

/// All-reduces of one value by a built-in op.
macro_rules! of_one_value {
    ($($name:ident: $op:ident, $what:literal;)*) => {$(
        #[doc = concat!("Replaces `value` by ", $what, " of all ranks'.")]
        #[inline]
        pub fn $name<T: Pod>(self, value: &'a mut T) -> Self
        where
            ops::$op: Op<T>,
        {
            self.all_reduce(std::slice::from_mut(value), ops::$op)
        }
    )*};
}

impl<'a> Batch<'a> {
    of_one_value! {
        sum: Plus, "the sum";
        max: Max, "the greatest";
        min: Min, "the least";
    }

    /// [`all_reduce_in_place`](Communicator::all_reduce_in_place).
    #[inline]
    pub fn all_reduce<T: Pod>(self, values: &'a mut [T], op: impl Op<T> + Send + 'a) -> Self {
        self.with(|| Operation::all_reduce(values, Reducer::new(op)))
    }

    /// [`broadcast`](Communicator::broadcast).
    pub fn broadcast<T: Pod>(self, data: &'a mut [T], root: usize) -> Self {
        self.with(|| Operation::broadcast(data, root))
    }

    /// [`gather`](Communicator::gather). On the other ranks, `all` becomes empty.
    pub fn gather<T: Pod>(self, values: &'a [T], all: &'a mut Vec<T>, root: usize) -> Self {
        self.delivering(Operation::gather(values, root), all)
    }

    /// [`all_gather`](Communicator::all_gather).
    pub fn all_gather<T: Pod>(self, values: &'a [T], all: &'a mut Vec<T>) -> Self {
        self.delivering(Operation::all_gather(values), all)
    }

    /// [`send`](Communicator::send).
    pub fn send<T: Pod>(self, values: &'a [T], to: usize, tag: u32) -> Self {
        self.with(|| Operation::send(values, to, tag))
    }

    /// [`receive`](Communicator::receive).
    pub fn receive<T: Pod>(self, values: &'a mut Vec<T>, from: usize, tag: u32) -> Self {
        self.delivering(Operation::receive(Vec::<T>::new(), Some(from), Some(tag)), values)
    }

    /// [`receive_into`](Communicator::receive_into).
    pub fn receive_into<T: Pod>(self, buffer: &'a mut [T], from: usize, tag: u32) -> Self {
        self.with(|| Operation::receive(buffer, Some(from), Some(tag)))
    }

    /// Builds the operation in its place: copying it there would show in a small batch's time.
    #[inline(always)]
    fn with(mut self, operation: impl FnOnce() -> Operation<'a>) -> Self {
        self.operations.extend(std::iter::once_with(operation));
        self
    }

    fn delivering<T: Pod>(mut self, operation: Operation<'a>, into: &'a mut Vec<T>) -> Self {
        self.deliveries.push((self.operations.len(), Box::new(|result| *into = result.into_vec())));
        self.with(|| operation)
    }

    /// Carries out everything. All sends and receives are under way at once, so their order does
    /// not matter. **Collective** if any operation is: then all ranks queue the same collectives in
    /// the same order, or get an error before any of those has written anything. If it fails, the
    /// operations that have succeeded still deliver their results.
    pub fn execute(mut self) -> Result<()> {
        let outcome = self.comm.perform_all(&mut self.operations);
        for (index, deliver) in self.deliveries {
            let operation = &mut self.operations[index];
            if operation.has_succeeded {
                deliver(operation.take_result());
            }
        }
        outcome
    }
}

impl Communicator {
    /// Carries out those of `operations` that are collectives. The first step checks them all, and
    /// carries the small all-reduces.
    pub(super) fn perform_collectives(&self, operations: &mut [Operation<'_>]) -> Result<()> {
        let collectives = || operations.iter().filter(|operation| !operation.kind.is_message());
        self.agree_if_refused(collectives().try_for_each(|operation| operation.check_on(self)))?;
        let digest = signature::digest(&Claims(operations));
        let small = || collectives().filter(|operation| is_small(operation));
        let mut joined = Vec::with_capacity(small().map(|small| small.values.bytes().len()).sum());
        small().for_each(|small| joined.extend_from_slice(small.values.bytes()));

        let combine = |mut lower: &[u8], mut upper: &mut [u8]| {
            for Operation { values, op, .. } in small() {
                let len = values.bytes().len();
                if let (Some(op), Some(lower), Some(upper)) =
                    (op, lower.split_off(..len), upper.split_off_mut(..len))
                {
                    (op.combine)(lower, upper);
                }
            }
        };
        let element = Element::compound(digest, joined.len());
        let may_panic = small().any(|small| small.op.as_ref().is_some_and(|op| op.may_panic));
        let op = Reducer {
            element,
            kind: OpKind::Custom,
            sum_of: None,
            may_panic,
            combine: Box::new(combine),
        };
        self.perform(
            &mut Operation::new(Kind::Batch, Block::viewing_mut(element, &mut joined)).by(op),
        )?;

        let mut results = &joined[..];
        for operation in operations.iter_mut().filter(|operation| !operation.kind.is_message()) {
            if is_small(operation) {
                let values = operation.values.bytes_mut();
                values.copy_from_slice(results.split_off(..values.len()).expect("it was joined"));
            } else {
                self.perform(operation)?;
            }
        }
        Ok(())
    }

    /// If this rank refuses a batch, it takes part in the first step to say so.
    pub(super) fn agree_if_refused(&self, checked: Result<()>) -> Result<()> {
        checked
            .or_else(|refusal| self.just_vote(Claim::of(Kind::Batch), Some(&refusal), "").map(drop))
    }
}

fn is_small(operation: &Operation<'_>) -> bool {
    operation.kind == Kind::AllReduce && operation.values.bytes().len() <= SMALL
}

/// Hashes as the claims of the collectives.
struct Claims<'b, 'a>(&'b [Operation<'a>]);

impl Hash for Claims<'_, '_> {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        for operation in self.0.iter().filter(|operation| !operation.kind.is_message()) {
            // Apart from the running hash, so that the claims' hashes overlap in the processor.
            let words: [u64; 3] = bytemuck::cast(operation.claim());
            state.write_u64(words.into_iter().fold(0, signature::mix));
        }
    }
}
