from unittest import mock

import numpy as np
import pytest

import boxing as bx
from boxing import S
from boxing.errors import BoundsError, LimitError, ShapeError
from boxing.passes.lowering import limits
from boxing.sparse import Bags
from tests.sparse.support import assert_close, line, one_hot, pooling, random_bags

BATCH, ROWS, LONGEST = 7, 13, 4
TABLE = np.random.default_rng(0).normal(size=(ROWS, 3))
BATCHES = {
    "ordinary": random_bags(np.random.default_rng(1), BATCH, ROWS),
    "every bag empty": [[]] * BATCH,
    "every id from one rank": [[12, 0, 5, 7]] + [[]] * (BATCH - 1),
    "every id to the first rank": [[0, 1, 0, 1]] * BATCH,
    "every id to the last rank": [[12] * 4] * BATCH,
    "duplicate and unsorted": [[12, 3, 12, 0], [], [7, 7, 7], [9, 8, 1, 0], [], [3], [12, 3, 12, 0]],
}


def layouts(mesh):
    """Of the bags and the table: even, and then with ranks that have no bags or no rows."""
    none = [0] * (mesh.size - 2)
    yield mesh.layout(S(0)), mesh.layout(S(0))
    yield mesh.layout(S(0, sizes=[*none, 0, BATCH])), mesh.layout(S(0, sizes=[ROWS, 0, *none]))
    yield mesh.layout(S(0, sizes=[5, *none, 2])), mesh.layout(S(0, sizes=[2, *none, 11]))


def look_ups(by_batch, stored):
    g = bx.Graph()
    ids = g.jagged_input("ids", BATCH, "int64", by_batch, capacity=BATCH * LONGEST)
    weights = g.jagged_input("weights", BATCH, "float64", by_batch, capacity=BATCH * LONGEST)
    table = g.input("table", TABLE.shape, "float64", stored)
    g.output("sum", bx.embedding_bag(table, ids))
    g.output("mean", bx.embedding_bag(table, ids, mode="mean"))
    g.output("weighted", bx.embedding_bag(table, ids, weights=weights))
    g.output("rows", bx.embedding(table, ids, LONGEST))
    g.output("lengths", ids.lengths)
    return bx.compile(g)


def check_look_ups(exe, bags):
    weights = [[place - 1.5 for place in range(len(bag))] for bag in bags]
    out = exe(ids=bags, weights=weights, table=TABLE)
    assert_close(out["sum"], pooling(bags, ROWS) @ TABLE)
    assert_close(out["mean"], pooling(bags, ROWS, "mean") @ TABLE)
    assert_close(out["weighted"], pooling(bags, ROWS, weights=weights) @ TABLE)
    assert_close(out["rows"], one_hot(bags, ROWS, LONGEST) @ TABLE, 0)
    assert_close(out["lengths"], np.array([len(bag) for bag in bags]), 0)
    return out


def test_one_plan_serves_empty_lopsided_and_repeating_bags(transport):
    for by_batch, stored in layouts(line(transport)):
        with look_ups(by_batch, stored).load(transport=transport) as exe:
            for bags in BATCHES.values():
                out = check_look_ups(exe, bags)
                assert out["sum"].layout.slices((BATCH, 3), 1) == by_batch.slices((BATCH, 3), 1)


def test_packets_too_long_for_one_message_arrive(transport):
    rows = line(transport).layout(S(0))
    with mock.patch.object(limits, "MAX_MESSAGE_BYTES", 128), look_ups(rows, rows).load(transport=transport) as exe:
        check_look_ups(exe, BATCHES["ordinary"])


def test_bags_may_be_lists_arrays_or_shards(transport):
    rows, ids = line(transport).layout(S(0)), np.arange(14).reshape(BATCH, 2) % ROWS
    g = bx.Graph()
    g.output("y", bx.embedding_bag(TABLE, g.jagged_input("ids", BATCH, "int64", rows, capacity=8)))
    shards = {rank: ids[rows.slices((BATCH,), rank)] for rank in rows.mesh.ranks}
    as_bags = {rank: Bags([2] * len(shard), shard.ravel()) for rank, shard in shards.items()}
    forms = [ids, ids.tolist(), list(ids), Bags([2] * BATCH, np.repeat(ids.ravel(), 2)[::2]), shards, as_bags]
    if transport != "simulate":
        forms += [bx.from_shards(as_bags, rows, BATCH), bx.from_local(as_bags[bx.rank()], rows)]
    with bx.compile(g).load(transport=transport) as exe:
        for form in forms:
            assert_close(exe(ids=form)["y"], TABLE[ids].sum(1))


def test_a_fault_on_one_rank_is_the_same_error_on_every_rank_and_changes_no_variable(transport):
    mesh = line(transport)
    rows, last = mesh.layout(S(0)), mesh.size - 1
    g = bx.Graph()
    ids = g.jagged_input("ids", mesh.size, "int64", rows, capacity=5)
    weights = g.jagged_input("weights", mesh.size, "float64", rows, capacity=4)
    table = g.variable("table", TABLE.shape, "float64", rows, init=TABLE)
    bias = g.variable("bias", (3,), "float64", mesh.layout(), init=1)
    loss = (bx.embedding_bag(table, ids, weights=weights) * bias).sum() + bx.embedding(table, ids, 3).sum()
    bx.optim.AdamW(0.1).step(g, [table, bias], bx.grad(loss, [table, bias]))
    faults = [
        ([1] * 9, 1, LimitError, f'"ids" has 9 stored values on rank {last}, .* is 5 a rank.* capacity=9 or more'),
        ([1] * 5, 5, LimitError, f'"weights" has 5 stored values on rank {last}.* capacity=5 or more'),
        ([1, ROWS], 2, BoundsError, f'the id 13 on rank {last}, but the table "table" has 13 rows'),
        ([-1, 1], 2, BoundsError, "the id -1 on"),
        ([2**32 + 1], 1, BoundsError, "the id 4294967297 on"),
        ([1, 2], 1, ShapeError, f"bag {last} has different lengths"),
        ([1] * 4, 4, LimitError, "max_length=4 or more"),
    ]
    with bx.compile(g).load(transport=transport) as exe:
        good = {"ids": [[2, 12]] * mesh.size, "weights": [[1, 2]] * mesh.size}
        exe(**good)
        before = {name: exe.variables[name].numpy() for name in exe.variables}
        for bag, count, error, message in faults:
            with pytest.raises(error, match=rf"test_embedding.py:\d+: .*{message}"):
                exe(ids=[*good["ids"][1:], bag], weights=[*good["weights"][1:], [1] * count])
        for name, value in before.items():
            assert_close(exe.variables[name], value, 0)
        exe(**good)
        assert int(exe.variables["optim.step"].item()) == 2


def test_a_fault_reaches_ranks_that_exchange_no_ids_with_its_sender(transport):
    """Each rank has its own copy of the table, and the last is on another mesh."""
    everyone = line(transport)
    mesh = bx.Mesh(x=everyone.size - 1, ranks=range(everyone.size - 1))
    g = bx.Graph()
    ids = g.jagged_input("ids", BATCH, "int64", mesh.layout(S(0)), capacity=BATCH)
    g.output("y", bx.embedding_bag(TABLE, ids), bx.Mesh(x=1, ranks=[mesh.size]).layout())
    with bx.compile(g).load(transport=transport) as exe:
        with pytest.raises(BoundsError, match="the id 99 on rank 0"):
            exe(ids=[[99]] + [[1]] * (BATCH - 1))
        assert_close(exe(ids=[[1]] * BATCH)["y"], TABLE[[1] * BATCH])


@pytest.mark.parametrize(
    ("batch", "rows", "width", "capacity"), [(0, 5, 2, 3), (4, 0, 2, 3), (4, 5, 0, 3), (4, 5, 2, 0)]
)
def test_any_size_may_be_zero(batch, rows, width, capacity):
    split = bx.Mesh(x=3).layout(S(0))
    g = bx.Graph()
    ids = g.jagged_input("ids", batch, "int64", split, capacity=capacity)
    table = g.variable("table", (rows, width), "float64", split)
    found = bx.embedding_bag(table, ids, "mean") + bx.embedding(table, ids, 2).sum(1)
    g.output("norm", bx.optim.AdamW().step(g, [table], bx.grad(found.sum(), [table])))
    g.output("y", found)
    out = bx.compile(g).simulate(ids=[[]] * batch, table=np.ones((rows, width)))
    assert_close(out["y"], np.zeros((batch, width)))
    assert float(out["norm"]) == 0


def test_int32_ids_look_up_a_float32_table():
    rows, bags = bx.Mesh(x=3).layout(S(0)), BATCHES["ordinary"]
    g = bx.Graph()
    ids = g.jagged_input("ids", BATCH, "int32", rows, capacity=12)
    table = g.input("table", TABLE.shape, "float32", rows)
    g.output("mean", bx.embedding_bag(table, ids, "mean"))
    g.output("rows", bx.embedding(table, ids, LONGEST))
    out = bx.compile(g).simulate(ids=bags, table=np.asfortranarray(TABLE, "float32"))
    assert out["mean"].dtype == out["rows"].dtype == np.float32
    assert_close(out["mean"], pooling(bags, ROWS, "mean") @ TABLE, 1e-6)
    assert_close(out["rows"], one_hot(bags, ROWS, LONGEST) @ TABLE.astype("float32"), 0)


@pytest.mark.parametrize("padding_idx", [0, 7, -1])
def test_a_padding_id_is_not_pooled_counted_or_trained(padding_idx):
    padding, bags = padding_idx % ROWS, BATCHES["duplicate and unsorted"]
    counts = np.array([np.bincount(bag, minlength=ROWS) for bag in bags]) * (np.arange(ROWS) != padding)
    shares = counts / counts.sum(1, keepdims=True).clip(1)
    for by_batch, stored in layouts(bx.Mesh(x=3)):
        g = bx.Graph()
        ids = g.jagged_input("ids", BATCH, "int64", by_batch, capacity=BATCH * LONGEST)
        weights = g.jagged_input("weights", BATCH, "float64", by_batch, capacity=BATCH * LONGEST)
        table = g.input("table", TABLE.shape, "float64", stored)
        means = bx.embedding_bag(table, ids, "mean", padding_idx=padding_idx)
        rows = bx.embedding(table, ids, LONGEST, padding_idx)
        checks = [
            (means, shares @ TABLE),
            (bx.embedding_bag(table, ids, weights=weights, padding_idx=padding_idx), counts * np.arange(ROWS) @ TABLE),
            (rows[0], TABLE[bags[0]]),
            (bx.grad(means.sum(), [table])[0].to_dense(), shares.T @ np.ones((BATCH, 3))),
            (bx.grad(rows.sum(), [table])[0].to_dense(), counts.T @ np.ones((BATCH, 3))),
        ]
        for number, (tensor, _) in enumerate(checks):
            g.output(f"y{number}", tensor)
        results = bx.compile(g).simulate(ids=bags, weights=[list(map(float, bag)) for bag in bags], table=TABLE)
        for result, (_, expected) in zip(results.values(), checks, strict=True):
            assert_close(result, expected)
    with pytest.raises(bx.BoxingError, match="padding_idx is 13"):
        bx.embedding_bag(table, ids, padding_idx=ROWS)
