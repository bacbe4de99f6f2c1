//! The pieces from which `ndhalo/recovery.py` makes a resilient job and its loop.

use std::borrow::Cow;

use ndhalo::ErrorKind;
use ndhalo::recovery::{self, Event, Form, Moment, Piece, State};
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::arguments::{Given, count, path};
use crate::array::DistributedArray;
use crate::communicator::{Communicator, comm_of};
use crate::element::with_element;
use crate::error::{for_other_ranks, raised};
use crate::gil::{Exclusive, for_transport, released};
use crate::job::{Seat, failure};
use crate::mesh::{MeshField, RaggedField};
use crate::settings::Settings;

#[pyclass(frozen, module = "ndhalo._native", name = "_Recovery")]
pub(crate) struct Recovery(recovery::Recovery);

#[pymethods]
impl Recovery {
    #[new]
    fn new(
        spares: &Bound<'_, PyAny>,
        folder: Given<'_, '_>,
        every: Given<'_, '_>,
        disk_every: Given<'_, '_>,
        log_limit: Given<'_, '_>,
        report: Option<Py<PyAny>>,
        kill_when: Option<Py<PyAny>>,
    ) -> PyResult<Self> {
        let mut own = recovery::Recovery::new().spares(count(spares, "`spares`")?);
        if let Some(folder) = folder {
            own = own.folder(path(folder, "`folder`")?);
        }
        if let Some(steps) = every {
            own = own.every(count(steps, "`every`")?);
        }
        if let Some(steps) = disk_every {
            own = own.disk_every(count(steps, "`disk_every`")?);
        }
        if let Some(bytes) = log_limit {
            own = own.log_limit(count(bytes, "`log_limit`")?);
        }
        if let Some(report) = report {
            own = own.report_with(move |event: &Event| {
                hook(&report, |report| {
                    report.call1((event.name(), event.step(), event.to_string()))
                });
            });
        }
        if let Some(is_doomed) = kill_when {
            own = own.kill_when(
                move |&Moment { process, rank, stage, step, operation, is_writing, .. }| {
                    let (stage, operation) = (stage.name(), operation.map(|kind| kind.name()));
                    hook(&is_doomed, |it| {
                        it.call1((process, rank, stage, step, operation, is_writing))
                    })
                },
            );
        }
        Ok(Self(own))
    }

    fn loop_on(&self, comm: &Bound<'_, PyAny>) -> PyResult<Loop> {
        Ok(Loop(Exclusive::new(self.0.time_loop(comm_of(comm)?).map_err(raised)?)))
    }

    /// One process's part in a job with spares. Gives the rank that it has in the end.
    fn serve(&self, py: Python<'_>, seat: &Seat, main: Py<PyAny>) -> PyResult<Option<usize>> {
        let ((transport, team), settings) = seat.take()?;
        let own = self.0.clone().settings(settings);
        // SAFETY: both ends were made together, as were those of the other processes.
        released(py, || unsafe {
            own.serve(transport, team, &mut |comm, time| call(&main, comm, time))
        })
    }

    fn replay(
        &self,
        logs: Vec<Bound<'_, Log>>,
        rank: &Bound<'_, PyAny>,
        settings: Given<'_, '_>,
        main: Py<PyAny>,
    ) -> PyResult<()> {
        let logs: Vec<_> = logs.iter().map(|log| log.get().0.clone()).collect();
        let (py, rank) = (rank.py(), count(rank, "`rank`")?);
        let own = self.0.clone().settings(Settings::resolve(settings)?);
        released(py, || {
            own.replay(&logs, rank, |comm, time| {
                // Python may keep the loop for longer than it is lent.
                let idle = recovery::Recovery::new().time_loop(comm)?;
                call(&main, comm, std::mem::replace(time, idle))
            })
        })
    }
}

fn call(main: &Py<PyAny>, comm: &ndhalo::Communicator, time: recovery::Loop) -> ndhalo::Result<()> {
    Python::attach(|py| {
        let arguments = (Communicator::from(comm.clone()), Loop(Exclusive::new(time)));
        main.call1(py, arguments).map(drop).map_err(|exception| failure(exception.value(py)))
    })
}

/// Whether a program's function says yes. An exception has nowhere to go, and is printed.
fn hook(
    function: &Py<PyAny>,
    call: impl for<'py> FnOnce(&Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>>,
) -> bool {
    let answer = for_transport(|py| {
        let answer = call(function.bind(py)).and_then(|answer| answer.is_truthy());
        Ok(answer.map_err(|exception| exception.write_unraisable(py, Some(function.bind(py)))))
    });
    answer == Ok(Ok(true))
}

#[pyclass(frozen, module = "ndhalo._native", name = "_Loop")]
pub(crate) struct Loop(Exclusive<recovery::Loop>);

#[pymethods]
impl Loop {
    /// `values` have the methods `save` and `load`, and say whether they are equal on all ranks.
    fn next(
        &self,
        steps: &Bound<'_, PyAny>,
        arrays: Vec<(String, Py<DistributedArray>)>,
        fields: Vec<(String, Py<MeshField>)>,
        lists: Vec<(String, Py<RaggedField>)>,
        values: Vec<(String, Py<PyAny>, bool)>,
    ) -> PyResult<Option<usize>> {
        let (py, steps) = (steps.py(), count(steps, "`steps`")?);
        self.0.call(py, |time| {
            let mut cells = try_all(&arrays, |array| array.cells.lock())?;
            let mut entries = try_all(&fields, |field| field.field.lock())?;
            let mut items = try_all(&lists, |lists| lists.field.lock())?;
            time.next(steps, || {
                let mut state = State::new();
                for ((name, _), cells) in arrays.iter().zip(&mut cells) {
                    state = with_element!(cells.dtype.element, T => state.field(name, cells.typed_mut::<T>()));
                }
                for ((name, field), entries) in fields.iter().zip(&mut entries) {
                    state = field.get().add_to(state, name, entries);
                }
                for ((name, _), items) in lists.iter().zip(&mut items) {
                    state = state.field(name, &mut **items);
                }
                values.iter().fold(state, |state, (name, value, is_equal)| {
                    state.field(name, Pickled { value, is_equal: *is_equal })
                })
            })
        })
    }

    fn end(&self, py: Python<'_>) -> PyResult<()> {
        self.0.call(py, |time| {
            time.end();
            Ok(())
        })
    }

    fn log(&self, py: Python<'_>) -> PyResult<Log> {
        self.0.call(py, |time| time.log()).map(Log)
    }

    fn memory_bytes(&self, py: Python<'_>) -> PyResult<usize> {
        self.0.call(py, |time| Ok(time.memory_bytes()))
    }
}

fn try_all<'a, C: pyo3::PyClass<Frozen = pyo3::pyclass::boolean_struct::True> + Sync, R>(
    named: &'a [(String, Py<C>)],
    lock: impl Fn(&'a C) -> ndhalo::Result<R>,
) -> ndhalo::Result<Vec<R>> {
    named.iter().map(|(_, container)| lock(container.get())).collect()
}

struct Pickled<'a> {
    value: &'a Py<PyAny>,
    is_equal: bool,
}

impl Pickled<'_> {
    fn with<R>(&self, work: impl FnOnce(&Bound<'_, PyAny>) -> PyResult<R>) -> ndhalo::Result<R> {
        Python::attach(|py| {
            work(self.value.bind(py)).map_err(|exception| {
                for_other_ranks(exception.value(py), ErrorKind::InvalidArgument)
            })
        })
    }
}

impl Piece for Pickled<'_> {
    fn form(&self) -> Form<'_> {
        if self.is_equal { Form::Equal } else { Form::PerRank }
    }

    fn element(&self) -> String {
        "pickle".into()
    }

    fn save(&self) -> ndhalo::Result<Cow<'_, [u8]>> {
        self.with(|value| {
            Ok(value.call_method0("save")?.cast::<PyBytes>()?.as_bytes().to_vec().into())
        })
    }

    fn load(&mut self, bytes: &[u8]) -> ndhalo::Result<()> {
        self.with(|value| value.call_method1("load", (bytes,)).map(drop))
    }
}

/// What one rank has sent in its set-up and since a checkpoint, with its state at that checkpoint.
///
/// It comes from `Loop.log`, and goes to `Recovery.replay`. `str` gives a line for each message, and
/// `bytes` what `Log(...)` reads.
#[pyclass(frozen, module = "ndhalo.recovery")]
pub(crate) struct Log(recovery::Log);

#[pymethods]
impl Log {
    #[new]
    fn new(serialized: &[u8]) -> PyResult<Self> {
        recovery::Log::from_bytes(serialized).map(Self).map_err(raised)
    }

    /// The rank whose log it is.
    #[getter]
    fn rank(&self) -> usize {
        self.0.rank()
    }

    /// The first step that it covers, and the one after its last.
    #[getter]
    fn steps(&self) -> (usize, usize) {
        (self.0.steps().start, self.0.steps().end)
    }

    /// For each message in order: its operation's index and name, the steps done or `None` in the
    /// set-up, the rank that it went to, and its bytes with the library's headers.
    fn entries(&self) -> Vec<Entry<'_>> {
        self.0
            .entries()
            .map(|it| (it.operation, it.kind.name(), it.step, it.to, it.contents))
            .collect()
    }

    fn __bytes__(&self) -> Vec<u8> {
        self.0.to_bytes()
    }

    fn __str__(&self) -> String {
        self.0.to_string()
    }

    fn __repr__(&self) -> String {
        format!("{:?}", self.0)
    }
}

type Entry<'a> = (u64, &'static str, Option<usize>, usize, &'a [u8]);
