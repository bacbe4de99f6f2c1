"""How an exception on one rank comes out of `run`."""

import gc
import traceback
from functools import partial

import numpy as np
import pytest

import ndhalo
from support import WORLD, refused


def wait_in_barrier(comm, halo):
    comm.barrier()


def wait_in_exchange(comm, halo):
    while True:
        halo.exchange(np.zeros(halo.local_len))


@pytest.mark.parametrize("shared_memory", [True, False])
@pytest.mark.parametrize("wait", [wait_in_barrier, wait_in_exchange])
def test_an_exception_keeps_its_traceback_and_ends_the_others_waits(wait, shared_memory):
    ranks, ended = [], []

    def divide():
        return 1 / 0

    def main(comm):
        ranks.append(comm.rank)
        # The failure may also reach a rank that is still building its plan.
        try:
            halo = ndhalo.SpanHalo(comm, 30, 1, "periodic")
            if comm.rank == 1:
                divide()
            wait(comm, halo)
        except ndhalo.Error as error:
            ended.append(str(error))
            raise

    with pytest.raises((ZeroDivisionError, ndhalo.Error)) as caught:
        ndhalo.run(main, 4, settings=ndhalo.Settings(shared_memory=shared_memory))
    assert caught.value.rank == 1
    if 1 in ranks:
        assert caught.type is ZeroDivisionError
        assert traceback.extract_tb(caught.tb)[-1].name == "divide"
        assert caught.value.__notes__ == [f"raised on rank 1 of {WORLD or 4}"]
    else:
        assert "rank 1: ZeroDivisionError: division by zero" in str(caught.value)
    assert len(ended) == len(set(ranks) - {1})
    assert all("in divide" in text for text in ended)


def test_a_rank_that_returns_early_is_named():
    with refused("rank 0", "barrier", kind=ndhalo.Error):
        ndhalo.run(lambda comm: comm.rank and comm.barrier(), 3)


@pytest.mark.parametrize("call", ["reduce", "all_reduce", "inclusive_scan", "sort_by"])
def test_an_exception_in_an_op_comes_out_as_itself(call):
    def refuse(current, incoming):
        raise OverflowError("too much")

    def main(comm):
        getattr(ndhalo.DistributedVector(comm, comm.size, boundary="periodic"), call)(refuse)

    with pytest.raises((OverflowError, ndhalo.Error) if WORLD else OverflowError) as caught:
        ndhalo.run(main, 3)
    assert "too much" in str(caught.value) or (WORLD and call != "all_reduce")


def test_what_outlives_its_run_refuses_calls_and_keeps_its_cells():
    def main(comm):
        u = ndhalo.DistributedVector(comm, 30, boundary="periodic")
        u.fill(3)
        return comm, u, u.exchange_begin()

    comm, u, flight = ndhalo.run(main, 3)[0]
    calls = [comm.barrier, u.exchange, u.sum, u.gather, flight.finalize, flight.progress]
    for call in [*calls, partial(ndhalo.BoxHalo, comm, 4), comm.raw_mpi]:
        with refused("job has ended", kind=ndhalo.Error):
            call()
    view = u.owned
    del comm, u, flight, calls, call
    gc.collect()
    assert (view == 3).all()
