"""Arrays that lie whole in shared memory, on real ranks."""

import gc
import itertools
import os
import warnings
from unittest import mock

import numpy as np
import pytest

import boxing as bx
from boxing.layouts.volumes import all_dense
from boxing.runtime.arrays import shared_pool
from boxing.runtime.job.team import team_of
from boxing.runtime.transports import shared
from tests.frontend.support import assert_same, data
from tests.shared_job import on_ranks

SHAPE = 197, 211


def line():
    mesh = bx.Mesh(x=bx.world_size())
    return mesh.layout(bx.S(0)), mesh.layout(bx.S(1)), mesh.layout()


def assert_holds(array, whole):
    """Each rank reads only its own shard."""
    slices = array.layout.slices(whole.shape, bx.rank())
    assert array.local is None if slices is None else np.array_equal(array.local, whole[slices])


def pool():
    return shared_pool.shared_pool_of(team_of(None))


def boxings_are_views():
    (rows, columns, whole), X = line(), data(*SHAPE)
    x = bx.asarray(X, rows)
    gathered, turned = x.to(whole), x.to(columns)
    bx.compute(gathered, turned)
    back = turned.to(rows)
    for array in gathered, turned, back:
        assert_holds(array, X)
        assert np.shares_memory(array.local, gathered.local) and not array.local.flags.writeable
    assert np.shares_memory(x.local, gathered.local)
    assert_same(turned * 2 + turned, X * 2 + X)


def loops_copy_nothing(jit):
    (rows, _, whole), X = line(), data(*SHAPE)

    def step(x):
        x *= 1.5
        return x.to(whole)

    x, step, places = bx.asarray(X, rows), bx.jit(step) if jit else step, []
    for _ in range(8):
        X *= 1.5
        local = step(x).local
        assert np.array_equal(local, X)
        places.append(local.ctypes.data)
        del local
    assert len(set(places[1:])) == 1


def results_are_made_in_shared_memory():
    (rows, _, whole), X = line(), data(*SHAPE)
    x, scaled = bx.asarray(X, rows), bx.jit(lambda x, by: x * by)
    for turn in range(4):
        y = scaled(x, turn + 0.5)
        made = y.local
        gathered = y.to(whole).local
        assert np.array_equal(gathered, X * (turn + 0.5)) and np.shares_memory(made, gathered) == (turn > 0)


def one_rank_keeps_views():
    (rows, _, whole), X = line(), data(*SHAPE)
    x, kept = bx.asarray(X, rows), []
    for turn in range(12):
        x += 1
        X = X + 1
        local = x.to(whole).local
        if turn % 4 == bx.rank():
            kept.append((local, X))
        del local
    assert all(np.array_equal(*pair) for pair in kept)


def copies_are_written_apart():
    (rows, columns, whole), X = line(), data(*SHAPE)
    x = bx.asarray(X, rows)
    y, z, w = x.to(whole), x.to(columns), x.to(rows.mesh.layout(bx.S(0, [197, *[0] * (bx.world_size() - 1)])))
    bx.compute(y, z, w)
    for turn, array in enumerate((x, y, z, w), 1):
        array += turn
        bx.compute(array)
    for turn, array in enumerate((x, y, z, w), 1):
        assert_holds(array, X + turn)


def every_pair_of_layouts():
    size, X = bx.world_size(), data(*SHAPE)
    grid, some = bx.Mesh(a=size // 3, b=3), bx.Mesh(x=2, ranks=[size - 1, 0])
    layouts = [
        grid.layout(bx.S(0), bx.S(0)),
        grid.layout(bx.S(1), bx.S(0, [1, 0, 196])),
        grid.layout(bx.B, bx.S(1)),
        grid.layout(),
        some.layout(bx.S(0)),
    ]
    for before, after in itertools.permutations(layouts, 2):
        x = bx.asarray(X, before)
        for _ in range(2):
            assert_holds(x.to(after), X)
            x += 1
            X = X + 1
            assert_holds(x.to(after), X)


def reductions_are_in_rank_order():
    size, grid = bx.world_size(), bx.Mesh(a=bx.world_size() // 3, b=3)
    for reduction, ufunc, dtype in ("sum", np.add, "f8"), ("max", np.maximum, "i8"), ("sum", np.add, "f2"):
        addends = [(100 * data(397, 401, seed=rank)).astype(dtype) for rank in range(size)]
        wide = [addend.astype("f4" if dtype == "f2" else dtype) for addend in addends]
        pending = grid.layout(bx.P(reduction), bx.P(reduction))
        for layout in grid.layout(), grid.layout(bx.S(1), bx.S(0)):
            with bx.use(reproducible=True):
                x = bx.from_local(addends[bx.rank()], pending)
                assert_holds(x.to(layout), ufunc.reduce(wide).astype(dtype))


def products_end_in_shared_memory():
    (rows, columns, whole), A = line(), np.round(8 * data(*SHAPE))
    gram = bx.jit(lambda a: (a.T @ a).to(whole))
    for turn in range(3):
        result = gram(bx.asarray(A + turn, rows))
        assert_holds(result, (A + turn).T @ (A + turn))
        assert result.storage.claim is not None
    with bx.monitor() as m:
        x = bx.asarray(A, rows)
        assert_holds(x @ x.to(whole).T + x.to(columns).sum(), A @ A.T + A.sum())
    assert m.plans[-1].collectives


def halos_leave_arrays_in_place():
    (rows, _, whole), X = line(), data(600, 400)
    x = bx.asarray(X, rows)
    for _ in range(2):
        assert_same(x[:-4] * x[4:] + x[::-1][2:-2], X[:-4] * X[4:] + X[::-1][2:-2])
        assert_same(x[200:].to(whole), X[200:])
        for each in x, X:
            each[1:-1] = each[2:] - each[:-2]
        assert_holds(x.to(whole), X)


def exposed_memory_is_read_at_its_line():
    (rows, _, whole), X = line(), data(*SHAPE)
    x = bx.from_local(X[rows.slices(SHAPE, bx.rank())].copy(), rows, SHAPE)
    first = x.to(whole)
    bx.compute(first)
    if bx.rank() == 1:
        x.local[...] = 7
    Y = X.copy()
    Y[rows.slices(SHAPE, 1)] = 7
    assert_holds(x.to(whole), Y)
    assert_holds(first, X)
    private = bx.reshard(first, whole)
    private.local[...] = bx.rank()
    assert_holds(first, X)


def memory_is_bounded():
    rows, _, whole = line()
    for length in range(200, 280):
        assert bx.asarray(np.ones((length, 300)), rows).to(whole).local.sum() == 300 * length
    kept = [bx.asarray(np.full(SHAPE, turn), rows).to(whole) for turn in range(shared_pool.MAX_BLOCKS + 3)]
    for turn, array in enumerate(kept):
        assert (array.local == turn).all()
    assert sum(array.storage.claim is not None for array in kept) <= shared_pool.MAX_BLOCKS


def a_shortage_falls_back():
    (rows, _, whole), X = line(), data(1200, 1100)
    with (
        mock.patch.object(shared, "MAX_BYTES", 2 * X.nbytes - 1),
        mock.patch.multiple(pool(), _ceiling=float("inf"), _blocks=[]),
        warnings.catch_warnings(record=True) as seen,
    ):
        warnings.simplefilter("always")
        x = bx.asarray(X, rows)
        for _ in range(3):
            x += 1
            X += 1
            assert_holds(x.to(whole), X)
    return [str(each.message) for each in seen]


def a_child_keeps_its_values():
    (rows, _, whole), X = line(), data(*SHAPE)
    x = bx.asarray(X, rows)
    local, (ready, tell) = x.to(whole).local, os.pipe()
    with warnings.catch_warnings(action="ignore"):
        child = os.fork() if bx.rank() == 1 else None
    if child == 0:
        os.read(ready, 1)
        os._exit(0 if np.array_equal(local, X) else 1)
    del local
    for _ in range(3):
        x += 1
        bx.compute(x.to(whole))
    os.write(tell, b"!")
    assert child is None or os.waitpid(child, 0)[1] == 0
    os.close(ready)
    os.close(tell)


def random_steps(seed):
    """Boxings, writes and reads in any order, where each rank keeps other views."""
    rng, own = np.random.default_rng(seed), np.random.default_rng([seed, bx.rank()])
    grid, shape = bx.Mesh(a=bx.world_size() // 3, b=3), (183, 183)
    placements = [bx.B, bx.S(0), bx.S(1), bx.S(0, [180, 0, 3])]
    layouts = [grid.layout(bx.S(0), bx.S(0))] * 3 + [grid.layout(bx.S(1), each) for each in placements[:2]]
    layouts += [grid.layout(bx.B, each) for each in placements]

    def bump(a, b, box):
        a += 1
        return box(a)

    def pair(a, b, box):
        a -= box(b)[0]
        return box(b)

    def window(a, b, box):
        a[2:90] = b[5:93]
        return box(a) + b

    steps = [bump, pair, window, lambda a, b, box: box(a), lambda a, b, box: box(a + b), lambda a, b, box: box(a @ b)]
    calls = [(steps[rng.integers(len(steps))], layouts[rng.integers(len(layouts))]) for _ in range(5)]
    functions = [lambda a, b, step=step, to=to: step(a, b, lambda x: x.to(to)) for step, to in calls]
    jitted, views = list(map(bx.jit, functions)), []
    wholes = [rng.integers(0, 9, shape) for _ in range(3)]
    arrays = [bx.asarray(whole, layouts[0]) for whole in wholes]
    for _ in range(25):
        call, (a, b, c) = rng.integers(len(calls)), rng.integers(0, 3, 3)
        made = (jitted if rng.random() < 0.5 else functions)[call](arrays[a], arrays[b])
        expected = calls[call][0](wholes[a], wholes[b], np.copy)
        if rng.random() < 0.4:
            arrays[c], wholes[c] = made, expected
        elif rng.random() < 0.8:
            views.append((made.local, expected[made.layout.slices(shape, bx.rank())]))
        assert all(np.array_equal(*view) for view in views)
        views = [view for view in views if own.random() < 0.6]
    for array, whole in zip(arrays, wholes):
        assert_holds(array, whole)


@pytest.mark.parametrize("seed", range(max(int(os.environ.get("BOXING_RANDOM_PROGRAMS", 0)) // 10, 2)))
def test_random_steps(seed):
    on_ranks(6 if seed % 4 == 1 else 3, random_steps, seed)


def all_checks():
    for check in (
        boxings_are_views,
        lambda: loops_copy_nothing(jit=False),
        lambda: loops_copy_nothing(jit=True),
        results_are_made_in_shared_memory,
        one_rank_keeps_views,
        copies_are_written_apart,
        every_pair_of_layouts,
        reductions_are_in_rank_order,
        products_end_in_shared_memory,
        halos_leave_arrays_in_place,
        exposed_memory_is_read_at_its_line,
    ):
        gc.collect()
        check()


@pytest.mark.parametrize("ranks", [3, 6])
def test_boxings_on_one_host(ranks):
    on_ranks(ranks, all_checks)


def test_memory_is_bounded():
    on_ranks(3, memory_is_bounded)


def test_a_forked_child_keeps_the_values_that_it_had():
    on_ranks(3, a_child_keeps_its_values)


def test_a_shortage_warns_once_and_falls_back():
    (message,), *others = on_ranks(3, a_shortage_falls_back)
    assert "an array needs 10.1 MiB of shared memory" in message and "--shm-size" in message and others == [[], []]


@pytest.mark.parametrize("shape", [(5, 7), (1, 7), (3, 1, 4), (2, 5, 3), (0, 4)])
def test_dense_boxes_are_those_that_numpy_finds_contiguous(shape):
    mesh, whole = bx.Mesh(a=2, b=3), np.empty(shape)
    for pair in itertools.product([bx.B, *map(bx.S, range(len(shape)))], repeat=2):
        layout = mesh.layout(*pair).fit(shape)
        assert all_dense(layout, shape) == all(whole[layout.slices(shape, r)].flags.c_contiguous for r in mesh.ranks)
