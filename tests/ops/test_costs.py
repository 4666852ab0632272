"""What the mathematical ops send when the dim that they work on is split."""

import numpy as np
import pytest

import boxing as bx
from boxing import S, nn

RANKS, ROWS, LENGTH = 4, 8, 1000
MESH = bx.Mesh(x=RANKS)
FLOAT, INDEX = 4, 8


def all_reduce(size):
    return 2 * size * (RANKS - 1)


def all_gather(size):
    return size * (RANKS - 1)


def plan_of(function, layout=None):
    g = bx.Graph()
    results = function(g.input("x", (ROWS, LENGTH), "float32", layout or MESH.layout(S(1))))
    for number, result in enumerate(results if isinstance(results, tuple | list) else [results]):
        g.output(str(number), result)
    return bx.compile(g)


def loss_of(x):
    return nn.cross_entropy(x, np.arange(ROWS))


@pytest.mark.parametrize(
    ("function", "most_bytes", "most_calls"),
    [
        (nn.softmax, 2 * all_reduce(ROWS * FLOAT), 2),
        (nn.log_softmax, 2 * all_reduce(ROWS * FLOAT), 2),
        (nn.layer_norm, 2 * all_reduce(ROWS * FLOAT), 2),
        (nn.rms_norm, all_reduce(ROWS * FLOAT), 1),
        (lambda x: x.var(1), 2 * all_reduce(ROWS * FLOAT), 2),
        (lambda x: nn.cross_entropy(x, np.arange(ROWS), reduction="none"), 3 * all_reduce(ROWS * FLOAT), 2),
        (lambda x: bx.grad(loss_of(x), [x]), 2 * all_reduce(ROWS * FLOAT), 2),
        (lambda x: x.cumsum(1), all_gather(RANKS * ROWS * FLOAT), 1),
        (lambda x: bx.top_k(x, 5), all_gather(RANKS * ROWS * 5 * (FLOAT + INDEX)), 2),
        (lambda x: x.argmax(1), all_reduce(ROWS * (FLOAT + INDEX)), 2),
        (lambda x: x.argmin(), all_reduce(FLOAT + INDEX), 2),
        (lambda x: np.histogram(x, 10, (0, 1))[0], all_reduce(10 * INDEX), 1),
        (lambda x: np.bincount(x[0].astype(int), minlength=10), all_reduce(10 * INDEX), 1),
    ],
)
def test_only_row_statistics_travel(function, most_bytes, most_calls):
    plan = plan_of(function)
    assert 0 < plan.bytes_received <= most_bytes
    assert len(plan.collectives) <= most_calls


def test_ops_along_a_whole_dim_send_nothing():
    def function(x):
        return nn.softmax(x), x.cumsum(1), x.argmax(1), np.sort(x), bx.stop_gradient(x), *bx.top_k(x, 5)

    assert plan_of(function, MESH.layout(S(0))).collectives == []


def test_sort_along_a_split_dim_moves_the_split_and_says_why():
    plan = plan_of(np.sort)
    assert plan.bytes_received == ROWS * LENGTH * FLOAT * (RANKS - 1) // RANKS
    assert "sort" in str(plan)


@pytest.mark.parametrize("lazy", [False, True])
def test_take_with_no_axis_leaves_a_table_that_is_split_by_columns_where_it_is(lazy):
    mesh, g = bx.Mesh(x=3), bx.Graph()
    table, picks = np.arange(6000.0).reshape(20, 30, 10), np.array([5999, -1, 0, 1234, -5991])
    x = g.input("x", table.shape, float, mesh.layout(bx.S(1)))
    g.output("y", np.take(x, g.constant(picks) if lazy else picks), mesh.layout())
    plan = bx.compile(g)
    assert plan.bytes_received <= 2 * 5 * 8 * (3 - 1)
    assert (plan.simulate(x=table)["y"].numpy() == table.take(picks)).all()
