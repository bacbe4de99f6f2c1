//! The non-blocking and persistent forms of every message and collective.

use bytemuck::Pod;

use super::{AnyRequest, Communicator, Operation, Reducer, Request};
use crate::Result;
use crate::ops::Op;

/// Makes [`Request`]s. Each method is a form of the [`Communicator`]'s of the same name, and takes
/// its values as a `Vec`, which the request owns. Any form of a collective matches any other.
#[derive(Clone, Copy, Debug)]
pub struct Requests<'a> {
    comm: &'a Communicator,
    starts: bool,
}

impl Communicator {
    /// The non-blocking forms: each starts at once.
    ///
    /// ```
    /// ndhalo::run(3, |comm| {
    ///     let total = comm.begin().all_reduce(vec![comm.rank()], ndhalo::ops::Plus)?;
    ///     // Other work, and other calls, may come here.
    ///     assert_eq!(total.finish()?, [3]);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), ndhalo::Error>(())
    /// ```
    #[inline]
    pub fn begin(&self) -> Requests<'_> {
        Requests { comm: self, starts: true }
    }

    /// The persistent forms: each waits to be [started](AnyRequest::start), any number of times,
    /// and keeps its buffers. Preparing does not communicate.
    ///
    /// ```
    /// ndhalo::run(3, |comm| {
    ///     let mut largest = comm.prepare().all_reduce(vec![0], ndhalo::ops::Max)?;
    ///     for step in 0..10 {
    ///         largest.values_mut()?[0] = step * comm.rank();
    ///         largest.start()?;
    ///         assert_eq!(largest.wait()?, [step * 2]);
    ///     }
    ///     Ok(())
    /// })?;
    /// # Ok::<(), ndhalo::Error>(())
    /// ```
    #[inline]
    pub fn prepare(&self) -> Requests<'_> {
        Requests { comm: self, starts: false }
    }
}

/// Forms that take values, perhaps more, and perhaps an op.
macro_rules! forms {
    ($($name:ident($($before:ident: $first:ty),* $(; $op:ident $(, $after:ident: $last:ty)*)?);)*) => {$(
        #[doc = concat!("[`", stringify!($name), "`](Communicator::", stringify!($name), ").")]
        #[inline]
        pub fn $name<T: Pod>(
            self,
            values: Vec<T>,
            $($before: $first,)*
            $($op: impl Op<T> + Send + 'static, $($after: $last,)*)?
        ) -> Result<Request<T>> {
            self.make(Operation::$name(values, $($before,)* $(Reducer::new($op), $($after,)*)?))
        }
    )*};
}

impl Requests<'_> {
    forms! {
        send(to: usize, tag: u32);
        send_synchronous(to: usize, tag: u32);
        send_buffered(to: usize, tag: u32);
        broadcast(root: usize);
        broadcast_vec(root: usize);
        reduce(; op, root: usize);
        all_reduce(; op);
        scan(; op);
        exclusive_scan(; op);
        reduce_scatter(; op);
        reduce_scatter_varying(counts: &[usize]; op);
        gather(root: usize);
        gather_varying(root: usize);
        all_gather();
        all_gather_varying();
        scatter(root: usize);
        scatter_varying(counts: &[usize], root: usize);
        all_to_all();
        all_to_all_varying(counts: &[usize]);
    }

    /// [`receive`](Communicator::receive).
    #[inline]
    pub fn receive<T: Pod>(
        self,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
    ) -> Result<Request<T>> {
        self.receive_into(Vec::new(), from, tag)
    }

    /// [`receive`](Communicator::receive) into the memory of `buffer`, which grows if it must.
    #[inline]
    pub fn receive_into<T: Pod>(
        self,
        buffer: Vec<T>,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
    ) -> Result<Request<T>> {
        self.make(Operation::receive(buffer, from.into(), tag.into()))
    }

    /// [`barrier`](Communicator::barrier).
    pub fn barrier(self) -> Result<AnyRequest> {
        self.any(Operation::barrier())
    }

    /// The form of any operation.
    #[inline]
    pub fn any(self, operation: Operation<'static>) -> Result<AnyRequest> {
        let mut request = AnyRequest::new(self.comm, operation)?;
        if self.starts {
            request.start()?;
        }
        Ok(request)
    }

    #[inline]
    fn make<T: Pod>(self, operation: Operation<'static>) -> Result<Request<T>> {
        self.any(operation).map(Request::typed)
    }
}
