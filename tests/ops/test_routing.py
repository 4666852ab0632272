"""Reads and writes of a split table by split indices."""

import gc
import math
from contextlib import contextmanager

import numpy as np
import pytest

import boxing as bx
from boxing.ops.indexing import routing
from tests.ops import checker
from tests.ops.support import GRID, LINE, ROWS, normal, plan_of
from tests.shared_job import on_ranks


@contextmanager
def always_routed():
    """However small the table, and in batches of a few picks."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(routing, "LEAST_SAVING", -math.inf)
        patch.setattr(routing, "BATCH_BYTES", 100)
        gc.collect()
        yield
    gc.collect()


def written(t, index, values):
    t = t.copy()
    t[index] = values
    return t


def added(t, index, values):
    t = t.copy()
    np.add.at(t, index, values)
    return t


def greatest(t, index, values):
    t = t.copy()
    np.maximum.at(t, index, values)
    return t


FORMS = {
    "rows": ((11, 4), (17,), lambda i: i - 5),
    "a matrix of indices": ((11, 4), (5, 7), lambda i: i),
    "two dims": ((11, 4), (17,), lambda i: (i, i % 4)),
    "two dims apart": ((11, 2, 4), (17,), lambda i: (i, slice(None), i % 4)),
    "sliced columns": ((11, 6), (17,), lambda i: (i, slice(None, 0, -2))),
    "along an axis": ((11, 4), (9, 4), lambda i: (i, np.arange(4))),
}
UNEVEN = LINE.layout(bx.S(0, [4, 0, 7]))
LAYOUTS = [(UNEVEN, ROWS), (GRID.spec(("y", "x")), GRID.spec(("x", "y"))), (GRID.spec("y", "x"), GRID.spec("y"))]


def check(shape, index_shape, subscript, table_layout, index_layout, transport=None):
    rng = np.random.default_rng(0)
    t, i = rng.integers(-99, 99, shape).astype("float32"), rng.integers(11, size=index_shape).astype("int16")
    v = rng.integers(-99, 99, t[subscript(i)].shape).astype("float32")

    def each_way(t, i, v):
        return t[subscript(i)], *(update(t, subscript(i), v) for update in (written, added, greatest))

    with always_routed():
        graph = checker.record(each_way, [t, i, v], [table_layout, index_layout, index_layout])
        plan = bx.compile(graph, optimize=False)
    assert {"take", "at.set", "at.add", "at.maximum"} <= {
        node.op.name for node in plan._compilation.compiled.program if hasattr(node.op, "swaps")
    }
    if transport:
        with plan.load(transport=transport) as executable:
            results = executable(a0=t, a1=i, a2=v)
            got = [results[name].numpy() for name in "0123"]
    else:
        got = [array.numpy() for array in plan.simulate(a0=t, a1=i, a2=v).values()]
    for each, expected in zip(got, each_way(t, i, v), strict=True):
        np.testing.assert_array_equal(each, expected, strict=True)
    return plan


@pytest.mark.parametrize("form", FORMS)
def test_routed_reads_and_writes_give_numpys_bits(form):
    for layouts in LAYOUTS[:2] if form == "two dims" else LAYOUTS:
        check(*FORMS[form], *layouts)


def test_indices_split_past_their_first_dim_keep_the_last_write():
    check(*FORMS["a matrix of indices"], UNEVEN, LINE.layout(bx.S(1, [0, 6, 1])))


@pytest.mark.parametrize(
    "name", [name for name in checker.named_examples() if name.split("-")[0] in ("Take", "Update", "ScatterSum")]
)
def test_examples_hold_on_every_layout_when_routed(name):
    with always_routed():
        checker.check_values(name, checker.named_examples()[name])


SPLIT = bx.Mesh(x=64).layout(bx.S(0))
TABLE, INDEX = ((10**8, 8), "float64", SPLIT), ((10**8,), "int64", SPLIT)
TABLE_BYTES = 10**8 * 8 * 8


@pytest.mark.parametrize(
    ("function", "index_bytes"),
    [
        (lambda t, i, v: t[i], 4),
        (lambda t, i, v: added(t, i, v), 4),
        (lambda t, i, v: greatest(t, i, v), 4),
        (lambda t, i, v: written(t, i, v), 8),
        (lambda t, i, v: bx.grad((t[i] * v).sum(), [t])[0], 4),
        (lambda t, i, v: t[np.argsort(t[:, 0])], 16),
    ],
    ids=["take", "add", "maximum", "set", "gradient", "sorted"],
)
def test_each_row_travels_once(function, index_bytes):
    plan = plan_of(function, TABLE, INDEX, TABLE, out=SPLIT)
    assert plan.bytes_received == pytest.approx((TABLE_BYTES + index_bytes * 10**8) * 63 / 64, rel=0.005)
    assert plan.peak_bytes <= 4.5 * TABLE_BYTES / 64


@pytest.mark.parametrize("update", [written, added, greatest])
def test_a_fresh_target_is_split_as_the_picks_are(update):
    def scattered(i, v):
        return update(np.zeros_like(v), i, v)

    plan = bx.jit(scattered).plan(bx.abstract(*INDEX), bx.abstract(*TABLE))
    assert plan.bytes_received <= 1.15 * TABLE_BYTES
    assert plan.peak_bytes <= 4.5 * TABLE_BYTES / 64
    i, v = np.arange(90_000) * 7 % 80_000, normal((90_000, 4))
    plan = plan_of(scattered, *((a.shape, a.dtype, LINE.layout(bx.S(0, [50_000, 0, 40_000]))) for a in (i, v)))
    assert "all_gather" not in [each.kind for each in plan.collectives]
    np.testing.assert_allclose(plan.simulate(a0=i, a1=v)["0"].numpy(), scattered(i, v))


def test_put_along_axis_builds_no_index_of_the_other_dims():
    def marked(t, i):
        t = t.copy()
        np.put_along_axis(t, i[:, None], 1, axis=1)
        return t

    assert not plan_of(marked, ((10**11, 8), "int8", SPLIT), ((10**11,), "int8", SPLIT)).collectives


def test_a_small_table_is_gathered_and_a_few_picks_stay_pending():
    assert [each.kind for each in plan_of(np.take, ((640,), "float64", SPLIT), INDEX).collectives] == ["all_gather"]
    few = plan_of(lambda t, i: t[i], TABLE, ((64,), "int64", SPLIT))
    assert "all_to_all" not in [each.kind for each in few.collectives]


def test_gradient_of_a_routed_take():
    t, i, v = normal((11, 2)), np.arange(17) ** 2 % 11, normal((17, 2))
    with always_routed():
        plan = plan_of(
            lambda t, i, v: bx.grad((t[i] * v).sum(), [t]), *((a.shape, a.dtype, ROWS) for a in (t, i, v)), out=ROWS
        )
    np.testing.assert_allclose(plan.simulate(a0=t, a1=i, a2=v)["0"].numpy(), added(0 * t, i, v))


def check_on_real_ranks():
    rows = bx.Mesh(x=bx.world_size()).layout(bx.S(0))
    for transport in "shared", "mpi":
        check(*FORMS["rows"], rows, rows, transport)
        plan = check(*FORMS["a matrix of indices"], *LAYOUTS[bx.world_size() // 3 - 1], transport)
    index = np.zeros((5, 7), "int16")
    index[4, 2] = 11
    with plan.load() as executable, pytest.raises(IndexError, match="index 11 is out of bounds"):
        executable(a0=np.zeros((11, 4), "float32"), a1=index, a2=np.zeros((5, 7, 4), "float32"))


@pytest.mark.parametrize("ranks", [3, 6])
def test_routing_under_mpi_and_its_errors_on_every_rank(ranks):
    on_ranks(ranks, check_on_real_ranks)
