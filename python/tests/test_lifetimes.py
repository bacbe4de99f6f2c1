"""Programs that must neither crash the interpreter nor hang it. Each gets its own."""

import gc
import signal
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import ndhalo
from support import FULL, launch, on_ranks, output_of, python


def test_no_argument_crashes_a_call():
    command = [sys.executable, Path(__file__).with_name("odd_arguments.py"), *["--full"] * FULL]
    # Each thread reserves some of the memory that the program allows itself.
    process = launch(command, env={"OPENBLAS_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "1"})
    assert process.returncode == 0, process.stdout[-300:] + process.stderr


def test_arrays_and_plans_may_be_dropped_in_flight():
    process = python("""
        import gc, ndhalo, numpy as np

        def main(comm):
            halo = ndhalo.BoxHalo(comm, (600, 600), 40, "periodic")
            flight = halo.exchange_begin(np.ones(halo.local_shape))
            u = ndhalo.DistributedArray(comm, (600, 600), halo=40, boundary="periodic")
            u.fill(2)
            view = u.owned
            u.exchange_begin()
            del halo, u
            gc.collect()
            flight.finalize()
            return view

        print([view.mean() for view in ndhalo.run(main, 2)] == [2, 2])
    """)
    assert output_of(process) == "True\n"


def test_an_array_cannot_be_resized_during_a_call():
    process = python("""
        import ndhalo, numpy as np, time

        owner, outcomes = np.ones(1 << 20), []

        def resize():
            try:
                owner.resize(1, refcheck=False)
            except ValueError:
                outcomes.append("refused")

        def main(comm):
            halo = ndhalo.SpanHalo(comm, 1 << 20, 1 << 17, "periodic")
            values = owner[: halo.local_len] if comm.rank == 0 else np.ones(halo.local_len)
            with halo.exchange_begin(values):
                if comm.rank == 0:
                    resize()
            plans[comm.rank] = halo
            comm.barrier()
            while comm.rank == 1:
                time.sleep(0.01)
                try:
                    plans[0].memory_bytes
                except ndhalo.Error:  # rank 0 is waiting in its exchange
                    resize()
                    break
            halo.exchange(values)

        plans = {}
        ndhalo.run(main, 2)
        owner.resize(1, refcheck=False)
        print(*outcomes)
    """)
    assert output_of(process) == "refused refused\n"


@pytest.mark.parametrize("view", [as_strided, lambda owner: np.asarray(memoryview(owner))])
@on_ranks(1)
def test_an_array_in_flight_is_found_behind_other_objects(comm, view):
    owner = np.ones(5)
    flight = ndhalo.SpanHalo(comm, 3).exchange_begin(view(owner))
    with flight, pytest.raises(ValueError, match="cannot resize"):
        owner.resize(1, refcheck=False)


@on_ranks(1)
def test_a_solver_whose_methods_are_ops_and_transforms_is_collected(comm):
    class Solver:
        def __init__(self):
            self.flight = ndhalo.SpanHalo(comm, 3).reduce_begin(np.ones(5), self.double)
            self.fields = [ndhalo.MeshField(entries), ndhalo.RaggedField(entries)]
            for field in self.fields:
                field.set_transforms([(self.double, self.double)])

        def double(self, value):
            return 2 * value

    entries = ndhalo.IndexMap(comm, [0], [1], [(1, 0, 0)])
    solver = Solver()
    moved, solver = solver.fields[0].moved_to(entries), weakref.ref(solver)
    gc.collect()
    moved.owned = 3
    moved.exchange()
    assert moved.local.tolist() == [3, 6]
    del moved
    gc.collect()
    assert solver() is None


def test_a_forked_process_refuses_its_parents_arrays():
    process = python("""
        import ndhalo, os

        def main(comm):
            u = ndhalo.DistributedVector(comm, 4)
            if os.fork() == 0:
                try:
                    u.sum()
                except ndhalo.Error as error:
                    own = ndhalo.run(lambda comm: ndhalo.DistributedVector(comm, 4).sum(), 2)
                    print(error, *own, flush=True)
                os._exit(0)
            os.wait()
            u.sum()

        ndhalo.run(main)
    """)
    assert "before a fork" in output_of(process)
    assert process.stdout.endswith("0.0 0.0\n")


def test_an_array_that_is_changed_in_flight_is_checked_again():
    process = python("""
        import ndhalo, numpy as np

        def main(comm):
            halo, values = ndhalo.BoxHalo(comm, (4, 4), 1, "periodic"), np.ones((6, 6))
            flight = halo.exchange_begin(values)
            for state in [np.ones(2), np.ones((6, 6), "i1"), np.ones((6, 6))]:
                values.__setstate__(state.__reduce__()[2])
                try:
                    flight.finalize()
                    print("done")
                except ndhalo.ArgumentError:
                    print("refused")

        ndhalo.run(main)
    """)
    assert output_of(process).split() == ["refused", "refused", "done"]


@pytest.mark.parametrize(
    "work",
    [
        "u.exchange()",
        "ndhalo.Stencil({0: 1}).apply(u, 10**12)",
        "ndhalo.Stencil({0: 1}).apply(u, 10**12, callback=lambda step: time.sleep(0.001))",
        "u.reduce(lambda a, b: a)",
    ],
)
def test_the_interpreter_may_exit_while_ranks_work(work):
    process = python(f"""
        import ndhalo, threading, time

        def main(comm):
            kept.append(u := ndhalo.DistributedVector(comm, 100, boundary="periodic"))
            kept.append(ndhalo.DistributedVector(comm, 100).exchange_begin())
            while True:
                working.set()
                {work}

        kept, working = [], threading.Event()
        threading.excepthook = lambda details: None
        threading.Thread(target=ndhalo.run, args=(main, 2), daemon=True).start()
        working.wait()
        time.sleep(0.05)
    """)
    assert (process.returncode, process.stderr) == (0, "")


@pytest.mark.parametrize(
    ("ranks", "work"),
    [
        (1, "ndhalo.Stencil({0: 1}).apply(u, 10**12)"),
        (3, "ndhalo.Stencil({0: 1}).apply(u, 10**12)"),
        (2, "(u, v)[comm.rank].exchange()"),
        (2, "while True: comm.rank or comm.barrier()"),
    ],
)
def test_ctrl_c_ends_waits_sweeps_and_python_code(ranks, work):
    process = python(f"""
        import ndhalo, os, signal, threading

        def work(comm, u, v):
            {work}

        def main(comm):
            u, v = (ndhalo.DistributedVector(comm, 100, boundary="periodic") for _ in range(2))
            if comm.rank == 0:
                threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
            try:
                work(comm, u, v)
            finally:
                os.write(1, b"ended ")

        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            ndhalo.run(main, {ranks})
        finally:
            print(ndhalo.run(lambda comm: comm.barrier(), 2))
    """)
    assert process.returncode in (-signal.SIGINT, 128 + signal.SIGINT), process.stderr
    assert process.stdout == "ended " * ranks + "[None, None]\n"
    assert "KeyboardInterrupt" in process.stderr
