"""The tests in `ranks/` run on threads, and `test_mpi.py` runs them again under each MPI."""

import importlib
import pkgutil
import tempfile

import pytest
from hypothesis import HealthCheck, Phase, settings

import ndhalo
from support import FULL, WORLD

# Hypothesis draws constants from the modules that are loaded, and some would load only on rank 0.
for module in pkgutil.iter_modules(ndhalo.__path__):
    importlib.import_module(f"ndhalo.{module.name}")

# Under MPI every process must draw the same examples, so none may shrink a failing one.
settings.register_profile(
    "ndhalo",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=1000 if FULL else 10 if WORLD else 40,
    phases=[Phase.explicit, Phase.generate] if WORLD else list(Phase),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("ndhalo")


@pytest.fixture
def shared_folder(tmp_path):
    """An empty folder that is the same for all ranks."""
    if not WORLD:
        return tmp_path
    from mpi4py import MPI

    return MPI.COMM_WORLD.bcast(tmp_path)


@pytest.hookimpl(tryfirst=True, specname="pytest_configure")
def pytest_take_a_folder_of_our_own(config):
    """Several pytests run at once, and would trip over each other's cleaning of a shared one."""
    folder = tempfile.TemporaryDirectory()
    config.add_cleanup(folder.cleanup)
    config.option.basetemp = folder.name
