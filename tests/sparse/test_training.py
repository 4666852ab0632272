import tracemalloc

import numpy as np
import pytest

import boxing as bx
from boxing import S
from boxing.errors import GraphError
from tests.sparse.support import assert_close, line, one_hot, pooling, random_bags

BATCH, ROWS = 5, 40
TABLE = np.random.default_rng(0).normal(size=(ROWS, 3))
OPTIMIZERS = [
    bx.optim.SGD(0.1),
    bx.optim.SGD(0.1, weight_decay=0.2, clip_norm=1.5),
    bx.optim.SGD(0.1, momentum=0.9, nesterov=True),
    bx.optim.AdamW(0.1, weight_decay=0.2, clip_norm=1.5),
]


def reference_step(optimizer, number, gradient, table, m, v):
    """torch.optim's formulas, with `m` as SGD's momentum too."""
    if optimizer.clip_norm:
        gradient = gradient * min(optimizer.clip_norm / (np.linalg.norm(gradient) + 1e-6), 1)
    if isinstance(optimizer, bx.optim.SGD):
        gradient = gradient + optimizer.weight_decay * table
        m = optimizer.momentum * m + gradient
        return table - 0.1 * (gradient + optimizer.momentum * m if optimizer.nesterov else m), m, v
    m, v = 0.9 * m + 0.1 * gradient, 0.999 * v + 0.001 * gradient**2
    step = m / (1 - 0.9**number) / (np.sqrt(v / (1 - 0.999**number)) + 1e-8)
    return table * (1 - 0.1 * optimizer.weight_decay) - 0.1 * step, m, v


def model(mesh, rows=ROWS, width=3, init=TABLE):
    """One table that is looked up twice, pooled and not."""
    g, split = bx.Graph(), mesh.layout(S(0))
    a, b = (g.jagged_input(name, BATCH, "int64", split, capacity=4 * BATCH) for name in "ab")
    table = g.variable("table", (rows, width), "float64", split, init=init)
    loss = np.sin(bx.embedding_bag(table, a, "mean")).sum() + np.sin(bx.embedding(table, b, 4)).sum()
    return g, table, loss


def dense_gradient(table, a, b):
    matrix = np.concatenate([pooling(a, ROWS, "mean"), one_hot(b, ROWS, 4).reshape(-1, ROWS)])
    return matrix.T @ np.cos(matrix @ table)


def test_optimisers_apply_their_formulas_to_the_touched_rows_and_leave_the_rest(transport):
    rng = np.random.default_rng(0)
    for optimizer in OPTIMIZERS:
        g, table, loss = model(line(transport))
        optimizer.step(g, [table], bx.grad(loss, [table]))
        state = np.stack([TABLE, 0 * TABLE, 0 * TABLE])
        with bx.compile(g).load(transport=transport) as exe:
            for number, longest in enumerate([4, 2, 0, 4], 1):
                a, b = (random_bags(rng, BATCH, ROWS, longest) for _ in "ab")
                touched = np.isin(range(ROWS), [each for bag in a + b for each in bag])
                before = exe.variables["table"].numpy()
                exe(a=a, b=b)
                new = reference_step(optimizer, number, dense_gradient(state[0], a, b), *state)
                state[:, touched] = np.stack(new)[:, touched]
                assert_close(exe.variables["table"], state[0], 1e-10)
                np.testing.assert_array_equal(exe.variables["table"].numpy()[~touched], before[~touched])


@pytest.mark.parametrize(("optimizer", "tables"), list(zip(OPTIMIZERS, [1, 1, 2, 3])))
def test_a_step_plans_no_memory_of_the_tables_size_beyond_its_variables(optimizer, tables):
    g, table, loss = model(bx.Mesh(x=4), 4_000_000, 16, init=0)
    g.output("norm", optimizer.step(g, [table], bx.grad(loss, [table])))
    assert 0 < bx.compile(g).peak_bytes - tables * 1_000_000 * 16 * 8 < 100_000


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_a_step_allocates_nothing_of_the_tables_size(optimizer):
    g, table, loss = model(bx.Mesh(x=2), 200_000, 4, init=1)
    optimizer.step(g, [table], bx.grad(loss, [table]))
    with bx.compile(g).load(transport="simulate") as exe:
        exe.bind(a=[[3, 199_999]] * BATCH, b=[[3]] * BATCH).run()
        tracemalloc.start()
        exe.run()
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert peak < 100_000, "less than a byte for each of a rank's rows"
        assert np.flatnonzero(exe.variables["table"].numpy()[:, 0] != 1).tolist() == [3, 199_999]


def one_step(g):
    a, b = (random_bags(np.random.default_rng(seed), BATCH, ROWS) for seed in (1, 2))
    with bx.compile(g).load(transport="simulate") as exe:
        return exe(a=a, b=b), exe.variables["table"].numpy(), lambda table: dense_gradient(table, a, b)


def test_sums_and_multiples_of_row_gradients_update_a_table():
    g, table, loss = model(bx.Mesh(x=3))
    (gradient,) = bx.grad(loss, [table])
    g.assign(table, table - (3 * gradient - gradient / 2) + -gradient * np.float64(0.25))
    g.output("old", table)
    out, new, slope = one_step(g)
    np.testing.assert_allclose(new, TABLE - 2.75 * slope(TABLE))
    assert_close(out["old"], TABLE, 0)


def test_an_update_that_would_be_dense_is_refused_unless_it_is_asked_for():
    g, table, loss = model(bx.Mesh(x=3))
    g.assign(table, table - np.sign(bx.grad(loss, [table])[0]))
    with pytest.raises(GraphError, match=r"test_training.py:\d+: sign would build a dense gradient.*to_dense"):
        bx.compile(g)

    g, table, loss = model(bx.Mesh(x=3))
    bx.optim.SGD(1, weight_decay=0.5).step(g, [table], [bx.grad(loss, [table])[0].to_dense()])
    _, new, slope = one_step(g)
    np.testing.assert_allclose(new, TABLE / 2 - slope(TABLE))


def test_a_table_that_dense_ops_use_too_gets_the_whole_gradient():
    g, table, loss = model(bx.Mesh(x=3))
    g.assign(table, table - bx.grad(loss + (table**2).sum() / 4, [table])[0])
    _, new, slope = one_step(g)
    np.testing.assert_allclose(new, TABLE / 2 - slope(TABLE))


@pytest.mark.parametrize("computed", [False, True])
def test_a_table_that_is_boxed_or_computed_before_its_look_up_trains(computed):
    mesh, bags = bx.Mesh(x=3), random_bags(np.random.default_rng(0), BATCH, ROWS)
    g = bx.Graph()
    ids = g.jagged_input("ids", BATCH, "int64", mesh.layout(S(0)), capacity=8)
    table = g.variable("table", TABLE.shape, "float64", mesh.layout(S(0)), init=TABLE)
    used = (np.sin(table) if computed else table).to(mesh.layout(S(1)))
    bx.optim.SGD(1, momentum=0.5).step(g, [table], bx.grad(bx.embedding_bag(used, ids).sum(), [table]))
    with bx.compile(g).load(transport="simulate") as exe:
        exe(ids=bags)
        slope = pooling(bags, ROWS).sum(0)[:, None] * (np.cos(TABLE) if computed else 1)
        assert_close(exe.variables["table"], TABLE - slope)


def test_accumulated_row_gradients_are_averaged():
    optimizer, batches = bx.optim.SGD(1, accumulating=True), []
    plans = []
    for method in optimizer.accumulate, optimizer.step:
        g, table, loss = model(bx.Mesh(x=3))
        method(g, [table], bx.grad(loss, [table]))
        plans.append(bx.compile(g))
        batches.append({name: random_bags(np.random.default_rng(len(plans)), BATCH, ROWS) for name in "ab"})
    with plans[0].load(transport="simulate") as gather, plans[1].load(transport="simulate", share=gather) as step:
        gather(**batches[0])
        step(**batches[1])
        assert_close(step.variables["table"], TABLE - sum(dense_gradient(TABLE, **batch) for batch in batches) / 2)
