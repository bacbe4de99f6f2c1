//! A set of ranks.

mod batch;
mod call;
mod methods;
mod observer;
mod probe;
mod reducer;
mod request;
mod sparse;
mod values;

use ndhalo::ErrorKind;
use ndhalo::observe::Kind;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyRange};

pub(crate) use self::batch::Batch;
use self::call::{Call, Tag};
use self::methods::with_operations;
pub(crate) use self::observer::{Callback, RegionScope};
pub(crate) use self::probe::{Message, Status};
pub(crate) use self::request::{Request, Requests, wait_all, wait_any};
use self::values::helper;
use crate::arguments::{Given, count, path, shown};
use crate::error::{agreed, bad, for_other_ranks};
use crate::gil::released;

/// A set of ranks, and this rank's place among them. `ndhalo.run` passes one to each rank.
///
/// A method marked collective must be called by every rank, in the same order.
#[pyclass(frozen, weakref, module = "ndhalo")]
pub(crate) struct Communicator(pub ndhalo::Communicator);

impl From<ndhalo::Communicator> for Communicator {
    fn from(comm: ndhalo::Communicator) -> Self {
        Self(comm)
    }
}

/// The `comm` argument of a constructor.
pub(crate) fn comm_of<'a>(comm: &'a Bound<'_, PyAny>) -> PyResult<&'a ndhalo::Communicator> {
    comm.cast::<Communicator>().map(|comm| &comm.get().0).map_err(|_| {
        bad!(
            "`comm` is {}; pass the communicator from `ndhalo.run`, or wrap one of mpi4py's with `ndhalo.Communicator.from_mpi`",
            shown(comm)
        )
    })
}

fn mpi_jobs(py: Python<'_>) -> PyResult<Bound<'_, PyModule>> {
    py.import("ndhalo._mpi")
}

fn source_of(source: Given<'_, '_>) -> PyResult<Option<usize>> {
    source.map(|source| count(source, "`source`")).transpose()
}

impl Communicator {
    fn submit(this: &Bound<'_, Self>, call: Call) -> PyResult<Py<PyAny>> {
        call.perform(this.py(), &this.get().0)
    }
}

with_operations! {
    impl Communicator {
        /// Starts ndhalo on a duplicate of an mpi4py communicator. It ends with `close`, at the end of
        /// a `with` block, or else before MPI is finalized. Collective.
        #[staticmethod]
        #[pyo3(signature = (comm, settings=None))]
        fn from_mpi<'py>(
            comm: &Bound<'py, PyAny>,
            settings: Option<&Bound<'py, PyAny>>,
        ) -> PyResult<Bound<'py, PyAny>> {
            mpi_jobs(comm.py())?.call_method1("open_job", (comm, settings))
        }

        /// Ends a job from `from_mpi`, and with it all its communicators and plans. Collective.
        fn close(this: &Bound<'_, Self>) -> PyResult<()> {
            mpi_jobs(this.py())?.call_method1("close_job", (this, None::<bool>)).map(drop)
        }

        fn __enter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
            this
        }

        fn __exit__(
            this: &Bound<'_, Self>,
            _kind: &Bound<'_, PyAny>,
            exception: &Bound<'_, PyAny>,
            _traceback: &Bound<'_, PyAny>,
        ) -> PyResult<()> {
            mpi_jobs(this.py())?.call_method1("close_job", (this, exception)).map(drop)
        }

        /// A duplicate of this communicator for your own mpi4py calls. Collective.
        fn raw_mpi(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
            released(py, || self.0.with_team(crate::mpi::duplicate)?)
        }

        /// This rank's number, from zero.
        #[getter]
        fn rank(&self) -> usize {
            self.0.rank()
        }

        /// The number of ranks.
        #[getter]
        fn size(&self) -> usize {
            self.0.size()
        }

        /// How this rank is running: `transport`, `shared_memory`, `pool_threads`, `cores` and
        /// `node_ranks`.
        fn info<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
            let (info, all) = (self.0.info(), PyDict::new(py));
            all.set_item("transport", info.transport)?;
            all.set_item("shared_memory", info.shared_memory)?;
            all.set_item("pool_threads", info.pool_threads)?;
            all.set_item("cores", info.cores)?;
            all.set_item("node_ranks", info.node_ranks)?;
            Ok(all)
        }

        /// Divides the ranks by `color`. Within each part they are ordered by `key`, then by their
        /// rank here. Collective.
        #[pyo3(signature = (color, key=None), text_signature = "($self, color, key=0)")]
        fn split(&self, color: &Bound<'_, PyAny>, key: Option<&Bound<'_, PyAny>>) -> PyResult<Self> {
            let py = color.py();
            let (color, key) = agreed(py, &self.0, || {
                let key = key.map_or(Ok(0), |key| {
                    key.extract().map_err(|_| bad!("`key` is {}; use an integer", shown(key)))
                })?;
                Ok((count(color, "`color`")?, key))
            })?;
            released(py, || self.0.split(color, key)).map(Self)
        }

        /// Divides the ranks by the node that they run on. Collective.
        fn split_by_node(&self, py: Python<'_>) -> PyResult<Self> {
            released(py, || self.0.split_by_node()).map(Self)
        }

        /// The non-blocking forms: `comm.begin().all_reduce(x)` starts at once, and gives a `Request`.
        fn begin(&self) -> Requests {
            Requests { comm: self.0.clone(), starts: true }
        }

        /// The persistent forms: `comm.prepare().all_reduce(x)` gives a `Request`, which reads `x` at
        /// each `start`.
        fn prepare(&self) -> Requests {
            Requests { comm: self.0.clone(), starts: false }
        }

        /// An empty `Batch`.
        fn batch(&self) -> Batch {
            Batch::on(self.0.clone())
        }

        /// Sends `values` to rank `to` while it receives from `source`, and returns what came.
        #[pyo3(signature = (values, to, source=None, tag=Tag(Some(0)), dtype=None))]
        #[pyo3(text_signature = "($self, values, to, source=None, tag=0, dtype=None)")]
        fn send_receive(
            &self,
            py: Python<'_>,
            values: Option<Py<PyAny>>,
            to: Option<Py<PyAny>>,
            source: Option<Py<PyAny>>,
            tag: Tag,
            dtype: Option<Py<PyAny>>,
        ) -> PyResult<Option<Py<PyAny>>> {
            let both = self.batch();
            both.push(py, Call { values, peer: to, tag, ..Call::of(Kind::Send) });
            both.push(py, Call { peer: source, tag, dtype, ..Call::of(Kind::Receive) });
            Ok(both.execute(py)?.pop())
        }

        /// The `Status` of the message that `receive` would take, which stays where it is. Unless it
        /// may `wait`, it gives `None` if there is none.
        #[pyo3(signature = (source=None, tag=Tag(Some(0)), *, wait=true))]
        #[pyo3(text_signature = "($self, source=None, tag=0, *, wait=True)")]
        fn probe(&self, py: Python<'_>, source: Given<'_, '_>, tag: Tag, wait: bool) -> PyResult<Option<Status>> {
            let source = source_of(source)?;
            let status = released(py, || match wait {
                true => self.0.probe(source, tag.0).map(Some),
                false => self.0.try_probe(source, tag.0),
            });
            Ok(status?.map(Status))
        }

        /// `probe` that sets the `Message` aside for its caller.
        #[pyo3(signature = (source=None, tag=Tag(Some(0)), *, wait=true))]
        #[pyo3(text_signature = "($self, source=None, tag=0, *, wait=True)")]
        fn matched_probe(&self, py: Python<'_>, source: Given<'_, '_>, tag: Tag, wait: bool) -> PyResult<Option<Message>> {
            let source = source_of(source)?;
            let message = released(py, || match wait {
                true => self.0.matched_probe(source, tag.0).map(Some),
                false => self.0.try_matched_probe(source, tag.0),
            });
            Ok(message?.map(Message::from))
        }

        /// Sends arrays to any ranks, given as a dict or as pairs, and returns those that came as pairs
        /// of source and flat array, sorted by source. Ranks that all know their `senders` save a round
        /// trip. `place(status)` may give the array in whose start each lands. Collective.
        #[pyo3(signature = (messages, senders=None, place=None))]
        fn sparse_exchange<'py>(
            &self,
            messages: &Bound<'py, PyAny>,
            senders: Given<'_, 'py>,
            place: Given<'_, 'py>,
        ) -> PyResult<Vec<(usize, Bound<'py, PyAny>)>> {
            sparse::exchange(&self.0, messages, senders, place)
        }

        /// `sparse_exchange` among ranks that know their senders and sizes: each sender's array fills
        /// its entry of `buffers`. Collective.
        fn sparse_exchange_into(&self, messages: &Bound<'_, PyAny>, buffers: &Bound<'_, PyAny>) -> PyResult<()> {
            sparse::exchange_into(&self.0, messages, buffers)
        }

        /// This rank's share of `range(jobs)`.
        fn share_of<'py>(&self, jobs: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
            let share = self.0.share_of(count(jobs, "`jobs`")?);
            jobs.py().get_type::<PyRange>().call1((share.start, share.end))
        }

        /// Calls `work()` on one rank after another, and returns its result. If it raises, the later
        /// ranks skip it, and the others get an `ndhalo.Error`. Collective.
        fn in_turn(&self, py: Python<'_>, work: Py<PyAny>) -> PyResult<Py<PyAny>> {
            let mut raised = None;
            let mut turn = |py: Python<'_>| {
                let result = work.call0(py).and_then(|result| helper(py, "flush", ()).map(|_| result));
                result.map_err(|exception| for_other_ranks(raised.insert(exception).value(py), ErrorKind::Other))
            };
            released(py, || self.0.in_turn(|| Python::attach(&mut turn))).map_err(|error| raised.unwrap_or(error))
        }

        /// Reads a file on rank 0, and gives every rank its bytes. Collective.
        fn read_file<'py>(&self, path: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyBytes>> {
            let (py, path) = (path.py(), agreed(path.py(), &self.0, || self::path(path, "`path`"))?);
            Ok(PyBytes::new(py, &released(py, || self.0.read_file(path))?))
        }

        /// `read_file` for UTF-8 text. Collective.
        fn read_text(&self, path: &Bound<'_, PyAny>) -> PyResult<String> {
            let (py, path) = (path.py(), agreed(path.py(), &self.0, || self::path(path, "`path`"))?);
            released(py, || self.0.read_text(path))
        }

        /// The seconds since the job started.
        fn elapsed(&self) -> f64 {
            self.0.elapsed().as_secs_f64()
        }

        /// Prints `message` and ends every process of the job with status 1. If several ranks call it,
        /// only the lowest prints.
        fn fatal(&self, message: &Bound<'_, PyAny>) -> PyResult<()> {
            // The job must end even if its output is closed.
            let _ = helper(message.py(), "flush", ());
            let text = message.to_string();
            released(message.py(), || self.0.fatal(text))
        }

        /// Names what this rank does within a `with` block, for the profile.
        fn region(&self, name: &Bound<'_, PyAny>) -> PyResult<RegionScope> {
            let name = name.extract().map_err(|_| bad!("`name` is {}; pass a string", shown(name)))?;
            Ok(RegionScope::new(self.0.clone(), name))
        }

        fn __repr__(&self) -> String {
            let (rank, size) = (self.0.rank(), self.0.size());
            format!("<Communicator rank {rank} of {size}, on {}>", self.0.info().transport)
        }
    }
}
