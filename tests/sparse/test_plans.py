"""Collectives and bytes, worked out by hand, and the reports."""

import json

import numpy as np
import pytest
from scipy.sparse import csr_array

import boxing as bx
from boxing import S
from boxing.runtime.transports.simulator import Simulated
from tests.sparse.support import assert_close, kinds, pooling, random_bags

RANKS, BATCH, ROWS, WIDTH, CAPACITY = 4, 8, 40, 6, 10
MESH = bx.Mesh(x=RANKS)
SPLIT, WHOLE = MESH.layout(S(0)), MESH.layout()
PAIRS = RANKS * (RANKS - 1)
HEADER = 9 * 8
REQUESTS = PAIRS * (HEADER + 4 * BATCH // RANKS + 4 * CAPACITY)
"""Each rank may send each other one an int32 count for each of its bags, and all its ids as int32."""
POOLED = BATCH * WIDTH * 8 * (RANKS - 1)


def tables(count, look_up=bx.embedding_bag, optimizer=None, capacity=CAPACITY, layouts=(SPLIT, SPLIT)):
    g, weights, found = bx.Graph(), [], []
    for number in range(count):
        ids = g.jagged_input(f"ids{number}", BATCH, "int64", layouts[0], capacity=capacity)
        weights.append(g.variable(f"table{number}", (ROWS + number, WIDTH), "float64", layouts[1]))
        found.append(look_up(weights[-1], ids))
        g.output(f"y{number}", found[-1])
    if optimizer:
        optimizer.step(g, weights, bx.grad(sum(np.sin(each).sum() for each in found), weights))
    return g


def figures(plan):
    return [(collective.kind, collective.bytes_received) for collective in plan.collectives]


def regression():
    g = bx.Graph()
    x = g.csr_input("x", (BATCH, WIDTH), "float64", SPLIT, capacity=CAPACITY)
    r = x @ g.input("w", (WIDTH,), "float64", WHOLE) - g.input("y", (BATCH,), "float64", SPLIT)
    g.output("loss", (r * r).sum(), WHOLE)
    g.output("gradient", x.T @ r, WHOLE)
    return g


def statistics(sparse):
    g, declared = bx.Graph(), ("x", (BATCH, WIDTH), "float32", SPLIT)
    mean, stddev = bx.mean_stddev(g.csr_input(*declared, capacity=CAPACITY) if sparse else g.input(*declared))
    g.output("mean", mean, WHOLE)
    g.output("stddev", stddev, WHOLE)
    return g


@pytest.mark.parametrize("count", [1, 5])
def test_any_number_of_tables_share_two_collectives_and_one_more_to_train(count):
    forward = [("all_to_all", count * REQUESTS), ("reduce_scatter", count * POOLED)]
    assert figures(bx.compile(tables(count))) == forward
    for optimizer in bx.optim.SGD(), bx.optim.AdamW():
        assert figures(bx.compile(tables(count, optimizer=optimizer))) == [*forward, ("all_gather", count * POOLED)]
    assert len(bx.compile(tables(count), optimize=False).collectives) == 2 * count


@pytest.mark.parametrize("count", [1, 5])
def test_rows_that_are_not_pooled_take_one_exchange_each_way(count):
    def look_up(table, ids):
        return bx.embedding(table, ids, 3)

    places, replies = PAIRS * 4 * CAPACITY, PAIRS * (8 + BATCH // RANKS * 3 * WIDTH * 8)
    forward = [("all_to_all", count * (REQUESTS + places)), ("all_to_all", count * replies)]
    assert figures(bx.compile(tables(count, look_up))) == forward
    assert figures(bx.compile(tables(count, look_up, bx.optim.SGD()))) == [*forward, forward[1]]


def test_fused_tables_keep_their_own_values():
    rng = np.random.default_rng(0)
    values = {f"table{n}": rng.normal(size=(ROWS + n, WIDTH)) for n in range(3)}
    bags = {f"ids{n}": random_bags(rng, BATCH, ROWS + n, longest=2 * n) for n in range(3)}
    out = bx.compile(tables(3)).simulate(**values, **bags)
    for n in range(3):
        assert_close(out[f"y{n}"], pooling(bags[f"ids{n}"], ROWS + n) @ values[f"table{n}"])


@pytest.mark.parametrize("capacity", [CAPACITY, 100_000])
def test_only_the_ids_that_there_are_travel(capacity):
    simulated = Simulated()
    with bx.compile(tables(1, capacity=capacity)).load(transport=simulated) as exe:
        exe.variables["table0"] = np.ones((ROWS, WIDTH))
        exe(ids0=[[0, 39, 38, 1]] + [[]] * (BATCH - 1))
    assert simulated.bytes_moved == PAIRS * (HEADER + 4 * BATCH // RANKS) + 2 * 4 + POOLED


@pytest.mark.parametrize("sparse", [False, True])
def test_mean_and_stddev_take_one_collective(sparse):
    """Two float64 rows from each rank. A sparse matrix adds a column that tells of overflow."""
    assert figures(bx.compile(statistics(sparse))) == [("all_gather", PAIRS * 2 * (WIDTH + sparse) * 8)]


def test_a_loss_its_gradient_and_the_overflow_check_share_one_all_reduce():
    plan = bx.compile(regression())
    assert figures(plan) == [("all_reduce", 2 * (RANKS - 1) * 8 * (1 + WIDTH + 2 * RANKS))]
    x = np.eye(BATCH, WIDTH)
    out = plan.simulate(x=csr_array(x), w=np.ones(WIDTH), y=np.zeros(BATCH))
    assert_close(out["gradient"], np.ones(WIDTH))
    assert float(out["loss"]) == WIDTH


def test_4096_ranks_have_the_same_collectives():
    split = bx.Mesh(x=4096).layout(S(0))
    plan = bx.compile(tables(2, optimizer=bx.optim.AdamW(), layouts=(split, split)))
    assert kinds(plan) == ["all_to_all", "reduce_scatter", "all_gather"]


@pytest.mark.parametrize(
    ("graph", "word"),
    [
        (lambda: tables(2, optimizer=bx.optim.AdamW()), "embedding_bag"),
        (lambda: tables(1, lambda table, ids: bx.embedding(table, ids, 3), bx.optim.SGD()), "embedding"),
        (lambda: statistics(sparse=True), "mean_stddev"),
        (regression, "all_reduce"),
    ],
)
def test_plans_print_explain_and_export(graph, word, tmp_path):
    plan = bx.compile(graph())
    plan.to_html(tmp_path / "plan.html")
    for text in str(plan), plan.explain(), plan.to_json(), (tmp_path / "plan.html").read_text():
        assert word in text
    assert all(kind in plan.to_dot() for kind in kinds(plan))
    assert "Split dims are replicated" not in str(plan)
    assert all("test_plans.py:" in source for collective in plan.collectives for source in collective.sources)
    assert [each["kind"] for each in json.loads(plan.to_json())["collectives"]] == kinds(plan)
    assert kinds(plan)[0] in plan.explain(1) and len(plan.to_networkx()) > len(plan.collectives)
