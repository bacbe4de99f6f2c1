"""Reports of deadlocks, and the profile."""

import json
import time
from functools import partial

import pytest

import ndhalo


def skipped_exchange(comm):
    u = ndhalo.DistributedVector(comm, 12, boundary="periodic")
    if comm.rank == 1:
        comm.receive(0, 3)
    u.exchange()


def facing_receives(comm):
    if comm.rank < 2:
        comm.receive(1 - comm.rank, 3)


def skipped_collective(comm):
    if comm.rank == 1:
        comm.receive(0, 3)
    comm.all_reduce(1)


@pytest.mark.parametrize(
    ("main", "operation"),
    [
        (skipped_exchange, "a halo `exchange`"),
        (facing_receives, "`receive`"),
        (skipped_collective, "`all_reduce`"),
    ],
)
def test_a_deadlock_names_the_peer_and_the_operation(main, operation):
    with pytest.raises(ndhalo.Error) as caught:
        ndhalo.run(main, 3, settings=ndhalo.Settings(timeout=0.2))
    wait, peer, *_ = str(caught.value).splitlines()
    assert caught.value.kind == "timed_out"
    if caught.value.rank == 1:
        assert "in `receive` (tag 3) for rank 0." in wait
        assert f"Rank 0 waits in {operation}" in peer
    else:
        assert f"in {operation}" in wait
        assert wait.endswith("for rank 1.")
        assert "Rank 1 waits in `receive` (tag 3) for rank 0." in peer


def imbalance(comm, unit):
    with comm.region("solve"):
        time.sleep(3 * unit if comm.rank == 1 else unit)
    comm.barrier()
    return {"load_balance": (comm.size + 2) / (3 * comm.size), "serialisation": 1, "transfer": 1}


def chain(comm, unit):
    if comm.rank > 0:
        comm.receive(comm.rank - 1)
    with comm.region("solve"):
        time.sleep(unit)
    if comm.rank + 1 < comm.size:
        comm.send(0, comm.rank + 1)
    return {"load_balance": 1, "serialisation": 1 / comm.size, "transfer": 1}


@pytest.mark.parametrize("main", [imbalance, chain])
def test_the_profiles_factors_are_the_theorys(main, shared_folder):
    settings = ndhalo.Settings(profile=shared_folder)
    # A busy machine stretches sleeps and waits, and then the program is not the theory's.
    for unit in [0.1, 0.2, 0.4, 0.8, 1.6]:
        theory = ndhalo.run(partial(main, unit=unit), 3, settings=settings)[0]
        text = ndhalo.run(lambda comm: comm.read_text(shared_folder / "profile.json"))[0]
        profile = json.loads(text)
        factors = {name: profile[name] for name in theory}
        if factors == pytest.approx(theory, rel=0.05):
            break
    assert factors == pytest.approx(theory, rel=0.05)
    assert profile["critical_path"]["regions"][0]["region"] == "solve"


def test_a_folder_that_cannot_be_written_is_reported_at_the_start(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ndhalo.Error, match="cannot write the profile"):
        ndhalo.run(lambda comm: 1 / 0, 2, settings=ndhalo.Settings(profile=tmp_path / "file"))
