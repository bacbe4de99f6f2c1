"""What the tests share."""

import inspect
import os
import re
import subprocess
import sys
import textwrap
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from hypothesis import strategies as st

import ndhalo

FULL = "NDHALO_TEST_FULL" in os.environ
ROOT = Path(__file__).parents[2]

# The number of processes, if a launcher started us.
WORLD = int(os.environ.get("OMPI_COMM_WORLD_SIZE") or os.environ.get("PMI_SIZE") or 0)

NUMBERS = ["?", *(f"{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)), *"efdgFDG"]
RECORD = np.dtype([("mass", "f8"), ("flag", "u1"), ("at", "i2", 2)])
DTYPES = [*NUMBERS, RECORD, np.dtype(RECORD.descr, align=True), "M8[s]", "S3"]

UFUNCS = {"plus": np.add, "max": np.maximum, "min": np.minimum, "multiplies": np.multiply}

rank_counts = st.just(WORLD) if WORLD else st.integers(1, 5)
seeds = st.integers(0, 2**32 - 1)

# Settings that push small inputs down every route.
routes = st.sampled_from(
    [
        None,
        ndhalo.Settings(shared_memory=False),
        ndhalo.Settings(large_message=16, parallel_pack=64, pool_threads=2),
        ndhalo.Settings(shared_memory=False, large_message=16),
    ]
)


def on_ranks(ranks=3, settings=None):
    """Makes a test of a function that takes the communicator, and then any parameters."""

    def decorate(main):
        def test(**parameters):
            ndhalo.run(lambda comm: main(comm, **parameters), ranks, settings=settings)

        signature = inspect.signature(main)
        test.__signature__ = signature.replace(parameters=list(signature.parameters.values())[1:])
        return test

    return decorate


@contextmanager
def refused(*fragments, kind=ndhalo.ArgumentError):
    """Expects an error whose message has all the fragments."""
    with pytest.raises(kind) as caught:
        yield
    for fragment in fragments:
        assert fragment in str(caught.value)


def random_values(seed, shape, dtype):
    """Small whole numbers, so that sums are exact in any order; any bytes for other dtypes."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.names:
        values = np.zeros(shape, dtype)
        for name in dtype.names:
            values[name] = rng.integers(0, 100, values[name].shape)
        return values
    values = rng.integers(0, 2 if dtype.kind == "b" else 4, shape)
    if dtype.kind in "ifc":
        values = values - 2
    if dtype.kind == "c":
        values = values + 1j * rng.integers(-1, 2, shape)
    return np.asarray(values).astype(dtype)


def _every_other_backwards(array):
    room = np.zeros([2 * size for size in array.shape], array.dtype)
    return room[(slice(None, None, -2),) * array.ndim]


def _packed_field(array):
    return np.zeros(array.shape, [("pad", "u1"), ("value", array.dtype)])["value"]


LAYOUTS = {
    "C": lambda array: np.zeros_like(array, order="C"),
    "Fortran": lambda array: np.zeros_like(array, order="F"),
    "strided backwards": _every_other_backwards,
    "component": lambda array: np.zeros((*array.shape, 3), array.dtype)[..., 1],
    "unaligned": _packed_field,
}


def laid_out(array, layout):
    """The same values, lying differently in memory."""
    copy = LAYOUTS[layout](array)
    copy[...] = array
    return copy


def python(source, *, launcher=(), env=None, cwd=None, timeout=60):
    """Runs a program in an interpreter of its own."""
    command = [*launcher, sys.executable, "-X", "faulthandler", "-c", textwrap.dedent(source)]
    return launch(command, env=env, cwd=cwd, timeout=timeout)


def launch(command, *, env=None, cwd=None, timeout=60):
    # Unlike `subprocess`'s own limit, this lets a launcher end its processes.
    return subprocess.run(
        ["timeout", "--kill-after=5", str(timeout), *map(str, command)],
        env=os.environ | (env or {}),
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=False,
    )


def output_of(process):
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def manual_examples(*, with_mpi):
    """The Python code in the README and the manual that needs mpi4py, or that does not."""
    return [
        pytest.param(code, id=f"{page.name}-{number}")
        for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
        for number, code in enumerate(
            re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
        )
        if ("import MPI" in code) == with_mpi and "ndhalo.cuda" not in code
    ]
