"""Messages and collectives against NumPy on all ranks' values."""

import time

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ndhalo
from support import (
    DTYPES,
    FULL,
    LAYOUTS,
    NUMBERS,
    RECORD,
    UFUNCS,
    WORLD,
    laid_out,
    on_ranks,
    random_values,
    refused,
)


def on_every_count(main):
    """Makes a test that runs on 1, 2, 3 and 7 threads, or on the launcher's processes."""

    @pytest.mark.parametrize("ranks", [WORLD] if WORLD else [1, 2, 3, 7])
    def test(ranks):
        ndhalo.run(main, ranks)

    return test


def neighbours(comm):
    return (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size


def forms(comm):
    """The ways to make a call, each as a function of its name and arguments."""

    def persistent(name, *arguments):
        request = getattr(comm.prepare(), name)(*arguments)
        for _ in range(2):
            request.start()
            result = request.wait()
        return result

    return [
        lambda name, *arguments: getattr(comm, name)(*arguments),
        lambda name, *arguments: getattr(comm.begin(), name)(*arguments).wait(),
        lambda name, *arguments: getattr(comm.batch(), name)(*arguments).execute()[0],
        persistent,
    ]


def assert_same(got, expected):
    if expected is None:
        assert got is None
    elif isinstance(expected, list):
        assert got.lengths.tolist() == [len(part) for part in expected]
        assert_same(got.values, np.concatenate(expected))
    else:
        assert_array_equal(got, expected, strict=True)


@on_every_count
def test_rows_move_as_numpy_joins_and_cuts_them(comm):
    rank, size, root = comm.rank, comm.size, comm.size // 2
    counts = [[(source + 2 * to) % 3 for to in range(size)] for source in range(size)]
    for dtype, row in [("i2", ()), ("f8", (2, 300)), (RECORD, (3,))]:
        even = [random_values(r, (2 * size, *row), dtype) for r in range(size)]
        uneven = [values[: sum(cut)] for values, cut in zip(even, counts, strict=True)]
        ours = [np.split(v, np.cumsum(c))[rank] for v, c in zip(uneven, counts, strict=True)]
        shares = [values[2 * rank : 2 * rank + 2] for values in even]
        for call in forms(comm):
            assert_same(call("all_gather", even[rank]), np.concatenate(even))
            assert_same(call("all_gather_varying", uneven[rank]), uneven)
            assert_same(
                call("gather", even[rank], root), np.concatenate(even) if rank == root else None
            )
            assert_same(
                call("gather_varying", uneven[rank], root), uneven if rank == root else None
            )
            assert_same(call("scatter", even[rank], root), shares[root])
            assert_same(call("scatter_varying", uneven[rank], counts[rank], root), ours[root])
            assert_same(call("all_to_all", even[rank]), np.concatenate(shares))
            assert_same(call("all_to_all_varying", uneven[rank], counts[rank]), ours)
            assert_same(call("broadcast", even[rank], root), even[root])
            copy = laid_out(even[rank], "Fortran")
            assert call("broadcast_in_place", copy, root) is None
            assert_same(copy, even[root])
            assert call("barrier") is None
        # In the blocking form, only the root needs values.
        assert_same(comm.scatter(even[rank] if rank == root else None, root), shares[root])
    assert comm.broadcast({"µ": [rank]} if rank == root else None, root) == {"µ": [root]}
    assert comm.all_gather(rank).tolist() == list(range(size))


@on_every_count
def test_reductions_agree_with_ufuncs(comm):
    rank, size, root = comm.rank, comm.size, comm.size - 1
    counts = [2 * size - 1, *[0] * (size - 2), 1] if size > 1 else [2]
    for dtype, row, op in [("i8", (), "multiplies"), ("f4", (700,), "plus"), ("u1", (2, 3), "max")]:
        values = random_values(0, (size, 2 * size, *row), dtype)
        own, totals = values[rank], UFUNCS[op].accumulate(values, dtype=dtype)
        for call in forms(comm):
            assert_same(call("all_reduce", own, op), totals[-1])
            assert_same(call("reduce", own, op, root), totals[-1] if rank == root else None)
            assert_same(call("scan", own, op), totals[rank])
            assert_same(call("exclusive_scan", own, op), totals[rank - 1] if rank else None)
            assert_same(call("reduce_scatter", own, op), np.split(totals[-1], size)[rank])
            ours = np.split(totals[-1], np.cumsum(counts))[rank]
            assert_same(call("reduce_scatter_varying", own, counts, op), ours)
        assert_same(values, random_values(0, values.shape, dtype))
    digits = int("1234567"[:size])
    joined = comm.all_reduce(rank + 1, lambda left, right: int(f"{left}{right}"))
    assert (joined, type(joined)) == (digits, np.int64)


@on_ranks()
def test_every_dtype_and_layout(comm):
    after, before = neighbours(comm)
    for dtype in DTYPES:
        values = [random_values(rank, (2, 3), dtype) for rank in range(comm.size)]
        for layout in LAYOUTS:
            own = laid_out(values[comm.rank], layout)
            assert_same(comm.send_receive(own, after, before, dtype=dtype), values[before].ravel())
            comm.send(own, after)
            assert comm.receive_into(own, before).source == before
            assert_same(own, values[before])
    for dtype in NUMBERS:
        values = random_values(1, (comm.size, 2, 3), dtype)
        for layout in LAYOUTS:
            for in_place in [
                comm.all_reduce_in_place,
                lambda x: comm.begin().all_reduce_in_place(x).wait(),
            ]:
                own = laid_out(values[comm.rank], layout)
                in_place(own)
                assert_same(own, np.add.reduce(values, dtype=dtype))


@on_every_count
def test_messages_and_probes(comm):
    after, before = neighbours(comm)
    for length in [0, 3, 5000]:
        own, theirs = (np.arange(length, dtype="f4") + rank for rank in (comm.rank, before))
        for call in forms(comm)[:3]:
            call("send", own, after, 1)
            call("send_buffered", own[::-1], after, 2)
            status = comm.probe(None, 2)
            assert (status.source, status.tag, status.nbytes) == (before, 2, 4 * length)
            assert (status.dtype, status.size) == ("f4", length)
            assert_same(call("receive", before, None), theirs)
            message = comm.matched_probe(before, 2)
            assert message.status.size == length
            assert_same(message.receive(), theirs[::-1])
            assert (
                comm.probe(None, 7, wait=False) is comm.matched_probe(None, 7, wait=False) is None
            )


@on_every_count
def test_requests(comm):
    after, before = neighbours(comm)
    sent, buffer = np.zeros(3, "i4"), np.zeros(4, "i4")
    pair = [
        comm.prepare().receive_into(buffer, before),
        comm.prepare().send_synchronous(sent, after),
    ]
    for step in range(3):
        sent[...] = step + comm.rank
        for request in pair:
            request.start()
        sent[...] = -1
        status, _ = ndhalo.wait_all(pair)
        assert (buffer.tolist(), status.size) == ([step + before] * 3 + [0], 3)

    receives = [comm.begin().receive(before, tag) for tag in (1, 2)]
    assert not receives[0].test()
    with refused("still active", kind=ndhalo.Error):
        receives[0].start()
    comm.send([5], after, 2)
    assert ndhalo.wait_any(receives) == 1
    assert (receives[1].wait().tolist(), receives[1].status.tag) == ([5], 2)
    assert (receives[1].cancel(), receives[0].cancel(), receives[0].active) == (False, True, False)
    assert ndhalo.wait_any(receives) is None


@on_every_count
def test_a_batch_gives_its_results_in_order(comm):
    (after, before), size = neighbours(comm), comm.size
    batch = comm.batch().receive(before).sum(0.5).max([comm.rank, 1]).min(comm.rank + 2)
    results = batch.send([comm.rank], after).broadcast(f"from {comm.rank}").execute()
    expected = [[before], size / 2, [size - 1, 1], 2, None, "from 0"]
    assert [np.asarray(result).tolist() for result in results] == expected


@on_every_count
def test_sparse_rounds_in_every_mode_keep_apart(comm):
    delays = np.random.default_rng(comm.rank)
    for step in range(10_000 if FULL else 60):
        # The length of each rank's list to each, or -1 for none.
        lengths = np.random.default_rng(step).choice([-1, -1, 0, 2, 3000], (comm.size, comm.size))
        sent = {to: np.full(n, step) for to, n in enumerate(lengths[comm.rank]) if n >= 0}
        expected = [(source, n) for source, n in enumerate(lengths[:, comm.rank]) if n >= 0]
        buffers = {source: np.full(n, -1) for source, n in expected}
        time.sleep(delays.choice([0, 0, 0, 1e-4]))
        match step % 4:
            case 0:
                lists = comm.sparse_exchange(sent)
            case 1:
                lists = comm.sparse_exchange(sent.items(), list(buffers))
            case 2:
                comm.sparse_exchange(sent, place=lambda status, into=buffers: into[status.source])
                lists = buffers.items()
            case _:
                comm.sparse_exchange_into(sent, buffers)
                lists = buffers.items()
        assert [(source, len(values)) for source, values in lists] == expected
        assert all((values == step).all() for _, values in lists)


def test_job_helpers(shared_folder):
    log = shared_folder / "log"

    def main(comm):
        def take_turn():
            with log.open("a", encoding="utf-8") as file:
                return file.write(f"µ{comm.rank}")

        start = comm.elapsed()
        assert comm.in_turn(take_turn) == 2
        text = "".join(f"µ{rank}" for rank in range(comm.size))
        assert (comm.read_text(log), comm.read_file(log)) == (text, text.encode())
        assert list(comm.share_of(11)) == np.array_split(range(11), comm.size)[comm.rank].tolist()
        assert comm.split_by_node().size == comm.size
        assert comm.elapsed() > start
        with refused("cannot read", "missing", kind=ndhalo.Error):
            comm.read_file(shared_folder / "missing")
        with refused("no luck", kind=ndhalo.Error if comm.rank else KeyError):
            comm.in_turn(lambda: {}["no luck"])

    ndhalo.run(main, 3)


@on_ranks()
def test_ranks_that_differ_all_get_an_error(comm):
    is_odd = comm.rank == 1
    for call in forms(comm):
        for name, usual, odd in [
            ("all_reduce", [np.ones(3)], [np.ones(4)]),
            ("all_reduce", [1], [1.0]),
            ("scan", [1, "max"], [1, "min"]),
            ("gather", [1, 0], [1, 1]),
            ("all_gather_varying", [np.ones((1, 2))], [np.ones((2, 1))]),
            ("broadcast_in_place", [np.zeros(1, "M8[s]")], [np.zeros(1, "M8[ms]")]),
        ]:
            with refused("same on every rank", kind=ndhalo.Error):
                call(name, *(odd if is_odd else usual))
    assert comm.all_reduce(1) == comm.size


@on_ranks()
def test_a_bad_argument_on_one_rank_is_raised_on_all(comm):
    is_odd, size = comm.rank == 1, comm.size
    for call in forms(comm):
        for name, usual, odd, phrase in [
            ("all_reduce", [1], [1, "sum"], "`op`"),
            ("all_reduce", [1], ["text"], "all_reduce"),
            ("all_reduce_in_place", [np.ones(2)], [np.broadcast_to(1.0, 2)], "read-only"),
            ("gather", [1], [1, -1], "`root`"),
            ("gather", [1], [1, size], "`root`"),
            ("all_gather", [1], [[object()]], "`values`"),
            ("all_to_all", [np.ones(size)], [np.ones(size + 1)], "cannot share"),
            ("all_to_all_varying", [np.ones(size), [1] * size], [[1.0], [2] * size], "`counts`"),
            ("scatter", [[], 1], [[1.0] * (size + 1), 1], "cannot share"),
            ("broadcast", [None, 1], [lambda: 0, 1], "pickled"),
        ]:
            with refused(phrase):
                call(name, *(odd if is_odd else usual))
    with refused("`messages`"):
        comm.sparse_exchange([3] if is_odd else {})
    with refused("`to`"):
        comm.batch().receive(comm.rank, 5).send(1, -1 if is_odd else 0, 6).sum(1).execute()
    with refused("`tag`"):
        comm.send(1, 0, -1)
    assert comm.all_reduce(1) == size


@on_ranks()
def test_a_message_that_does_not_fit_stays(comm):
    after, before = neighbours(comm)
    comm.send(np.arange(5000), after)
    for layout in ["C", "strided backwards"]:
        buffer = laid_out(np.full(4999, -1), layout)
        for call in forms(comm):
            with refused("has 5000 values", "room for 4999"):
                call("receive_into", buffer, before)
            with refused("sent i64", "asks for f64", kind=ndhalo.Error):
                call("receive", before, 0, "f8")
        with refused("room for 4999"):
            comm.matched_probe(before).receive_into(buffer)
        assert (buffer == -1).all()

    # A batch that fails keeps what it has received.
    comm.probe(before)
    with pytest.raises(ndhalo.Error) as caught:
        comm.batch().receive(before).gather(1, comm.rank).execute()
    assert_same(caught.value.results[0], np.arange(5000))


@on_ranks()
def test_a_failure_never_passes_for_a_result(comm):
    request = comm.prepare().all_reduce(np.ones(1 + comm.rank))
    with refused("not been started", kind=ndhalo.Error):
        request.wait()
    request.start()
    for call in [request.wait, request.test, request.wait]:
        with refused("length", kind=ndhalo.Error):
            call()

    comm.send([1, 2], comm.rank)
    with pytest.raises(ndhalo.Error, match="room for 1") as caught:
        comm.batch().receive_into(np.zeros(1, int), comm.rank).sum(1).execute()
    assert caught.value.results == {1: comm.size}


def test_an_exception_in_an_op_ends_the_job():
    with pytest.raises((ZeroDivisionError, ndhalo.Error), match="by zero"):
        ndhalo.run(lambda comm: comm.all_reduce(1, lambda a, b: int(a) // 0), 2)


def test_an_observer_sees_each_operation():
    events = []

    def main(comm):
        after, before = neighbours(comm)
        comm.send(np.ones(3), after, 4)
        comm.receive(None, 4)
        comm.begin().receive(before).cancel()
        assert [
            (e.stage, e.kind, e.peer, e.tag, e.nbytes) for e in events if e.rank == comm.rank
        ] == [
            ("started", "send", after, 4, 24),
            ("completed", "send", after, 4, 24),
            ("started", "receive", None, 4, 0),
            ("completed", "receive", before, 4, 24),
            ("started", "receive", before, 0, 0),
            ("cancelled", "receive", before, 0, 0),
        ]

    ndhalo.run(main, 2, settings=ndhalo.Settings().observed_by(events.append))
