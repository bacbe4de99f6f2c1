"""Jobs that lose ranks, on threads. scripts/test-recovery kills processes."""

import random

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ndhalo
import resilient_heat
from ndhalo.recovery import Log
from support import FULL, RECORD, refused

STEPS = 9


def mixed(comm, loop, begun=None, steps=STEPS):
    """Every kind of state that can change its rank count."""
    u = ndhalo.DistributedArray(comm, (8, 6), boundary="periodic")
    records = ndhalo.DistributedArray(comm, (7,), RECORD)
    u.owned[...] = np.arange(48).reshape(8, 6)[u.owned_slices]
    ids = np.arange(comm.rank, 10, comm.size)
    entries = ndhalo.IndexMap(comm, ids, [0] if comm.rank else [])
    field, lists = ndhalo.MeshField(entries, "i4", (2,)), ndhalo.RaggedField(entries, "i2")
    tops = np.zeros(2)
    state = {"u": u, "records": records, "field": field, "lists": lists, "tops": tops, "time": 0}
    for step in loop.steps(steps, state, equal=["time", "tops"]):
        if begun is not None:
            begun[comm.rank].append(step)
        u.exchange()
        u.owned[...] = 0.3 * u.local[:-2, 1:-1] + 0.6 * u.local[1:-1, 2:] + tops[0]
        tops[step % 2] = u.all_reduce("max") / 7
        records.owned["mass"] += state["time"]
        field.owned += ids[:, None].astype("i4") * step
        field.exchange()
        lists.owned = [[*own, step] for own in lists.owned]
        state["time"] += step
    assert all(list(own) == list(range(steps)) for own in lists.owned)
    return u.gather(), records.gather(), field.gather()


@pytest.fixture(scope="module")
def expected():
    return ndhalo.Recovery().run(mixed)[0]


def assert_same(results, expected):
    for result, wanted in zip(results, expected, strict=True):
        assert_array_equal(result, wanted)


def dying(process, stage, step, reprieve):
    fitting = iter(range(10**9))
    return lambda at: (
        (at.process, at.stage) == (process, stage) and at.step >= step and next(fitting) == reprieve
    )


@pytest.mark.parametrize("seed", range(100 if FULL else 4))
def test_a_spare_replays_and_no_survivor_repeats_a_step(seed, expected):
    chance, events, begun = random.Random(seed), [], [[], [], []]
    victim, stage = seed % 3, ("step", "checkpoint")[seed % 2]
    kill = dying(victim, stage, chance.randrange(1, 6), chance.randrange(12))
    recovery = ndhalo.Recovery(spares=1, every=3, report=events.append, kill_when=kill)
    assert_same(recovery.run(lambda comm, loop: mixed(comm, loop, begun), 3)[0], expected)
    assert [event.kind for event in events].count("replacing") == 1
    assert all(begun[rank] == list(range(STEPS)) for rank in range(3) if rank != victim)


def test_two_losses_at_once_make_all_roll_back(expected):
    events = []

    def kill(at):
        return (at.process, at.step) == (0, 4) or (at.process, at.stage) == (2, "recovery")

    recovery = ndhalo.Recovery(spares=2, every=3, report=events.append, kill_when=kill)
    assert_same(recovery.run(mixed, 4)[0], expected)
    assert ("rolling_back", 3) in [event[:2] for event in events]


def test_a_restart_takes_the_last_good_checkpoint_on_any_rank_count(tmp_path, capfd, expected):
    recovery = ndhalo.Recovery(folder=tmp_path, every=3)
    recovery.run(lambda comm, loop: mixed(comm, loop, steps=7), 3)
    (tmp_path / "checkpoint-000002/rank-1").write_bytes(b"NDHALOCP")
    begun = [[], []]
    assert_same(recovery.run(lambda comm, loop: mixed(comm, loop, begun), 2)[0], expected)
    assert begun == [list(range(3, STEPS))] * 2
    said = capfd.readouterr().err
    assert "checkpoint-000002/rank-1: it is truncated" in said
    assert "restarting at step 3" in said


def counting(comm, loop, increment=1):
    state = {"own": comm.rank}
    for _ in loop.steps(5, state):
        state["own"] += comm.all_reduce(state["own"] + increment, "plus")
    return state["own"]


def test_a_value_per_rank_refuses_another_rank_count(tmp_path):
    recovery = ndhalo.Recovery(folder=tmp_path, every=2, report=lambda _: None)
    first = ndhalo.run(lambda comm: counting(comm, recovery.loop(comm)), 2)
    with refused('"own"', "start 2", kind=ndhalo.Error):
        recovery.run(counting, 3)
    assert recovery.run(counting, 2) == first


def test_a_log_is_printed_serialized_and_replayed():
    recovery = ndhalo.Recovery(spares=1, every=3)
    ends = recovery.run(lambda comm, loop: (counting(comm, loop), bytes(loop.log())), 2)
    logs = [Log(serialized) for _, serialized in ends]
    assert (logs[1].rank, logs[1].steps) == (1, (3, 5))
    assert ("all_reduce", 4, 0) in [entry[1:4] for entry in logs[1].entries()]
    assert len(str(logs[1]).splitlines()) == 2 + len(logs[1].entries())
    assert recovery.replay(counting, logs, 1) == ends[1][0]
    with refused("differs from the log", kind=ndhalo.Error):
        recovery.replay(lambda comm, loop: counting(comm, loop, 2), logs, 1)
    with refused("truncated", kind=ndhalo.Error):
        Log(ends[0][1][:-1])


def test_a_job_that_cannot_go_on_says_why():
    def twice(at):
        return (at.process, at.step) in [(0, 1), (1, 4)]

    with pytest.raises(ndhalo.Error, match="too few spares") as caught:
        ndhalo.Recovery(spares=1, report=lambda _: None, kill_when=twice).run(counting, 3)
    assert caught.value.kind == "rank_lost"

    def dividing(comm, loop):
        for step in loop.steps(3, {}):
            comm.all_reduce(1 // (step - 1 if comm.rank == 1 else 1), "plus")

    with pytest.raises(ZeroDivisionError) as caught:
        ndhalo.Recovery(spares=1).run(dividing, 3)
    assert caught.value.rank == 1


def test_bad_arguments_are_refused():
    def main(comm, loop):
        with refused("`state`"):
            loop.steps(1, [comm])
        with refused("`equal`"):
            loop.steps(1, {"a": 1}, equal=["b"])
        with refused('saving "f"', "pickle"):
            list(loop.steps(1, {"f": lambda: 0}))

    ndhalo.Recovery(spares=1).run(main, 2)
    for name, value in [("spares", -1), ("every", "often"), ("folder", 5), ("report", 1)]:
        with refused(f"`{name}`"):
            ndhalo.Recovery(**{name: value})
    with refused("`every`"):
        ndhalo.Recovery(spares=1, every=0).run(main, 2)
    with refused("`ranks`"):
        ndhalo.Recovery(spares=1).run(main, 0)


def test_the_example_is_a_plain_numpy_loop():
    i, j, k = np.indices(resilient_heat.SHAPE)
    box = (i * i + 3 * j * k + 7 * k) % 101.0
    for _ in range(8):
        around = sum(np.roll(box, 1, axis) + np.roll(box, -1, axis) for axis in range(3))
        box += resilient_heat.RATE * (around - 6 * box)
    kill = dying(0, "step", 5, 1)
    recovery = ndhalo.Recovery(spares=1, every=4, report=lambda _: None, kill_when=kill)
    results = recovery.run(lambda comm, loop: resilient_heat.solve(comm, loop, 8), 3)
    assert_array_equal(results[0], box)
