"""The same package under Debian's Open MPI and MPICH."""

import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

import pytest

from support import FULL, ROOT, launch, manual_examples, output_of, python

pytestmark = pytest.mark.mpi

LIBRARIES = Path("/usr/lib", sysconfig.get_config_var("MULTIARCH") or "")


@dataclass
class Mpi:
    launcher: str
    env: dict[str, str]
    # MPICH spins while it waits, which is very slow with more ranks than cores.
    ranks: int

    def python(self, source, ranks=2):
        return python(source, launcher=[self.launcher, "-n", ranks], env=self.env)


@pytest.fixture(scope="module")
def mpis(tmp_path_factory):
    lines = (ROOT / "tests/mpi.env").read_text().splitlines()
    env = dict(line.split("=", 1) for line in lines if line and not line.startswith("#"))
    # mpi4py's wheels know MPICH's library by its usual name, which Debian has changed.
    folder = tmp_path_factory.mktemp("mpich")
    (folder / "libmpi.so.12").symlink_to(LIBRARIES / "libmpich.so.12")
    mpich = {"MPI4PY_LIBMPI": "libmpi.so.12", "LD_LIBRARY_PATH": str(folder)}
    return {
        "openmpi": Mpi("mpirun.openmpi", env | {"MPI4PY_LIBMPI": "libmpi.so.40"}, 3 if FULL else 2),
        "mpich": Mpi("mpirun.mpich", env | mpich, 2),
    }


@pytest.fixture(params=["openmpi", "mpich"])
def mpi(request, mpis):
    return mpis[request.param]


@pytest.mark.timeout(0)
def test_the_tests_of_ranks_pass_on_processes(mpi, tmp_path):
    tests = [sys.executable, "-m", "pytest", "-qx", "--color=no", Path(__file__).parent / "ranks"]
    command = [mpi.launcher, "-n", mpi.ranks, *tests]
    output = output_of(launch(command, env=mpi.env, cwd=tmp_path, timeout=3000))
    assert output.count(" passed") == mpi.ranks


@pytest.mark.parametrize("code", manual_examples(with_mpi=True))
def test_the_manual(mpi, code):
    output_of(mpi.python(code))


def test_a_programs_own_communicators_serve(mpi):
    process = mpi.python("""
        import ndhalo, numpy as np, os
        from mpi4py import MPI

        world = MPI.COMM_WORLD
        backwards = world.Split(0, -world.rank)
        place = lambda comm: (comm.rank, comm.size, comm.info()["transport"])
        assert ndhalo.run(place, 9) == [(world.rank, 2, "mpi4py")]
        assert ndhalo.run(place, comm=backwards) == [(1 - world.rank, 2, "mpi4py")]
        assert ndhalo.run(place, comm=MPI.COMM_SELF) == [(0, 1, "mpi4py")]

        with ndhalo.Communicator.from_mpi(backwards) as comm:
            backwards.Free()
            assert comm.split(0, -comm.rank).raw_mpi().allgather(world.rank) == [0, 1]
        comm.close()

        grid, files = world.Create_cart([1, 2], [False, True]), set()
        for _ in range(3):
            halo = ndhalo.BoxHalo.from_cartesian(grid, (1, 2))
            files.add(len(os.listdir("/proc/self/fd")))
        assert len(files) == 1
        grid.Free()
        cells = np.full((3, 3), world.rank)
        halo.exchange(cells)
        assert cells[1].tolist() == [1 - world.rank, world.rank, 1 - world.rank]

        for unusable in [MPI.COMM_NULL, MPI.INT]:
            try:
                ndhalo.run(place, comm=unusable)
            except ndhalo.ArgumentError:
                print("refused")

        # The grid's job is still open, and has a call in flight.
        halo.exchange_begin(cells)
        MPI.Finalize()
        for late in [lambda: halo.exchange(cells), lambda: ndhalo.run(place)]:
            try:
                late()
            except ndhalo.Error:
                print("refused")
    """)
    assert output_of(process).count("refused") == 8


def test_no_python_code_runs_in_an_exchange_and_ctrl_c_ends_it(mpi):
    process = mpi.python("""
        import ndhalo, os, signal, sys, threading

        def main(comm):
            u, v = (ndhalo.DistributedVector(comm, 8, boundary="periodic") for _ in range(2))
            events = []
            sys.setprofile(lambda frame, event, function: events.append(event))
            for _ in range(1000):
                u.exchange()
            sys.setprofile(None)
            assert "call" not in events and u.neighbours[0].route == "shared slot"
            if comm.rank == 0:
                threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
            (u, v)[comm.rank].exchange()

        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            ndhalo.run(main)
        except KeyboardInterrupt:
            print("interrupted here")
        except ndhalo.Error as error:
            print(f"{error.kind} on {error.rank}")
    """)
    output = output_of(process)
    assert "interrupted here" in output
    assert "interrupted on 0" in output


def test_an_uncaught_exception_between_runs_ends_the_job(mpi):
    process = mpi.python("""
        import ndhalo

        if ndhalo.run(lambda comm: comm.rank) == [1]:
            raise KeyError("between")
        ndhalo.run(lambda comm: comm.barrier())
    """)
    assert process.returncode == 1
    assert "KeyError: 'between'" in process.stderr
    assert "rank 1 is exiting instead of calling `run`" in process.stderr


def test_a_traceback_is_printed_though_another_rank_is_stuck(mpis):
    process = mpis["openmpi"].python("""
        import ndhalo, time

        def main(comm):
            if comm.rank == 0:
                raise KeyError("lost")
            time.sleep(1)

        ndhalo._mpi._PRINT_AFTER = 0.1
        try:
            ndhalo.run(main)
        except (KeyError, ndhalo.Error):
            pass
    """)
    assert process.returncode == 0
    assert "in main\nKeyError: 'lost'" in process.stderr.replace('    raise KeyError("lost")\n', "")


def test_the_collector_may_drop_plans_at_any_time(mpis):
    process = mpis["openmpi"].python("""
        import gc, ndhalo, numpy as np

        def main(comm):
            gc.set_threshold(1 + 6 * comm.rank)
            for _ in range(50):
                u = ndhalo.DistributedVector(comm, 64, boundary="periodic")
                cycle = [u.exchange_begin()]
                cycle.append(cycle)
            return u.sum()

        print(ndhalo.run(main, settings=ndhalo.Settings(shared_memory=False)) == [0])
    """)
    assert output_of(process).count("True") == 2


def test_the_launcher_of_another_mpi_is_noticed(mpis):
    wrong = Mpi(mpis["mpich"].launcher, mpis["openmpi"].env, 2)
    process = wrong.python("import ndhalo; ndhalo.run(print)")
    assert process.returncode == 1
    assert "sees a job of 1" in process.stderr


def test_a_fatal_error_prints_once(mpi):
    source = """
        import ndhalo

        ndhalo.run(lambda comm: comm.fatal(f"no input for {comm.rank}"), 2)
    """
    for process in [python(source), mpi.python(source)]:
        assert process.returncode == 1
        assert process.stderr.count("no input") == 1
        assert "fatal error on rank 0: no input for 0" in process.stderr


def test_spares_need_an_mpi_with_ulfm(mpi):
    process = mpi.python("""
        import ndhalo

        try:
            ndhalo.Recovery(spares=1).run(print)
        except ndhalo.Error as error:
            print(f"{error.kind} {error}")
    """)
    assert output_of(process).count("launch the job cannot have spares") == 2
