"""Layouts and passes never change a value: seeded random layouts against dense NumPy."""

import numpy as np
from scipy.sparse import csr_array

import boxing as bx
from boxing import B, P, S
from tests.sparse.support import assert_close, one_hot, pooling, random_bags

SHAPES = {2: [(2,)], 3: [(3,)], 4: [(4,), (2, 2), (2, 2)], 6: [(6,), (2, 3), (3, 2), (3, 1, 2)]}


def draws(transport, trials):
    ranks = 6 if transport == "simulate" else bx.world_size()
    for seed in range(trials * (6 if transport == "simulate" else 1)):
        rng = np.random.default_rng([seed, ranks, len(transport)])
        shape = SHAPES[ranks][rng.integers(len(SHAPES[ranks]))]
        yield rng, bx.Mesh(**dict(zip("abc", shape)), ranks=rng.permutation(ranks).tolist())


def random_layout(rng, mesh, shape, dims):
    """Each mesh axis copies, or splits one of `dims`: nested in any order, or alone with random sizes."""
    chosen = [[None, *dims, *dims][rng.integers(1 + 2 * len(dims))] for _ in mesh.shape]
    if any(chosen.count(dim) > 1 for dim in dims):
        names = [[name for name, each in zip(mesh.names, chosen) if each == dim] for dim in range(max(dims) + 1)]
        return mesh.spec(*(tuple(rng.permutation(axes).tolist()) or None for axes in names))
    return mesh.layout(*(random_split(rng, dim, shape, count) for dim, count in zip(chosen, mesh.shape)))


def random_split(rng, dim, shape, count):
    if dim is None:
        return B
    return (
        S(dim, sizes=rng.multinomial(shape[dim], rng.dirichlet([0.5] * count)).tolist()) if rng.integers(2) else S(dim)
    )


def check_training_step(rng, mesh, transport):
    batch, rows, width = rng.integers(1, 10, 3).tolist()
    pooled, mode, weighted = rng.integers(3) > 0, ["sum", "mean"][rng.integers(2)], rng.integers(2)
    by_batch = random_layout(rng, mesh, (batch,), [0])
    stored = random_layout(rng, mesh, (rows, width), [0, 0, 1] if pooled else [0])
    table = rng.normal(size=(rows, width))
    g = bx.Graph()
    ids = g.jagged_input("ids", batch, "int64", by_batch, capacity=4 * batch)
    weights = g.jagged_input("weights", batch, "float64", by_batch, capacity=4 * batch)
    t = g.variable("t", table.shape, "float64", stored, init=table)
    found = bx.embedding_bag(t, ids, mode, weights if weighted else None) if pooled else bx.embedding(t, ids, 4)
    (gradient,) = bx.grad(np.sin(found).sum(), [t])
    g.output("norm", bx.optim.SGD(0.5).step(g, [t], [gradient]), mesh.layout())
    g.output("found", found)
    g.output("gradient", gradient)
    with bx.compile(g, optimize=bool(rng.integers(4))).load(transport=transport) as exe:
        for _ in range(2):
            bags = random_bags(rng, batch, rows)
            factors = [rng.normal(size=len(bag)).tolist() for bag in bags]
            out = exe(ids=bags, weights=factors)
            matrix = pooling(bags, rows, mode, factors if weighted else None) if pooled else one_hot(bags, rows, 4)
            expected = matrix.reshape(-1, rows).T @ np.cos(matrix @ table).reshape(-1, width)
            assert_close(out["found"], matrix @ table)
            assert_close(out["gradient"], expected)
            assert_close(out["norm"], np.linalg.norm(expected))
            table = table - 0.5 * expected
            assert_close(exe.variables["t"], table)


def check_statistics_and_products(rng, mesh, transport):
    length, width, scores = rng.integers(2, 10, 3).tolist()
    dense = rng.normal(size=(length, width)) * (rng.random((length, width)) < 0.4)
    w, r = rng.normal(size=(width, scores)), rng.normal(size=(length, scores))
    g = bx.Graph()
    x = g.csr_input("x", dense.shape, "float64", random_layout(rng, mesh, dense.shape, [0]), capacity=dense.size)
    d, lazy_w, lazy_r = (
        g.input(name, array.shape, "float64", random_layout(rng, mesh, array.shape, [0, 1]))
        for name, array in {"d": dense, "w": w, "r": r}.items()
    )
    moments = np.stack([dense.mean(0), dense.std(0, ddof=1)])
    results = [
        (np.stack(bx.mean_stddev(x, 1)), moments),
        (np.stack(bx.mean_stddev(d, 1)), moments),
        (np.stack(bx.mean_stddev(d.to(mesh.layout(a=P())), 1)), moments),
        (x @ lazy_w, dense @ w),
        (x.T @ lazy_r[:, 0], dense.T @ r[:, 0]),
        (bx.grad(np.sin(x @ lazy_w).sum(), [lazy_w])[0], dense.T @ np.cos(dense @ w)),
        (bx.grad(np.sin(x.T @ lazy_r).sum(), [lazy_r])[0], dense @ np.cos(dense.T @ r)),
    ]
    for number, (tensor, _) in enumerate(results):
        g.output(f"y{number}", tensor)
    with bx.compile(g, optimize=bool(rng.integers(4))).load(transport=transport) as exe:
        for found, (_, expected) in zip(exe(x=csr_array(dense), d=dense, w=w, r=r).values(), results):
            assert_close(found, expected)


def test_a_training_step_is_numpys_in_any_layout(transport):
    for rng, mesh in draws(transport, 4):
        check_training_step(rng, mesh, transport)


def test_statistics_and_products_are_numpys_in_any_layout(transport):
    for rng, mesh in draws(transport, 2):
        check_statistics_and_products(rng, mesh, transport)
