"""Compiling and running NumPy functions of split inputs."""

import numpy as np

import boxing as bx
from tests.ops import checker

LINE, GRID = bx.Mesh(x=3), bx.Mesh(x=2, y=3)
ROWS, COLUMNS, BLOCKS = LINE.layout(bx.S(0)), LINE.layout(bx.S(1)), GRID.layout(bx.S(0), bx.S(1))


def normal(shape, dtype="float64", seed=0):
    real, imaginary = np.random.default_rng(seed).normal(size=(2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def plan_of(function, *inputs, out=None):
    """Each input is a (shape, dtype, layout)."""
    g = bx.Graph()
    results = function(*(g.input(f"a{i}", *each) for i, each in enumerate(inputs)))
    for number, result in enumerate(checker.listed(results)):
        g.output(str(number), result, out)
    return bx.compile(g)


def run(function, *inputs, transport=None):
    """Each input is an (array, layout). With a transport, it runs under MPI."""
    plan = plan_of(function, *((array.shape, array.dtype, layout) for array, layout in inputs))
    values = {f"a{i}": array for i, (array, _) in enumerate(inputs)}
    if transport is None:
        results = plan.simulate(**values)
        return [results[str(number)].numpy() for number in range(len(results))]
    with plan.load(transport=transport) as executable:
        results = executable(**values)
        return [results[str(number)].numpy() for number in range(len(results))]


def assert_matches_numpy(function, *inputs, transport=None):
    expected = checker.listed(function(*(array for array, _ in inputs)))
    for got, wanted in zip(run(function, *inputs, transport=transport), map(np.asarray, expected), strict=True):
        checker.assert_same(got, wanted, scale=max(1.0, np.abs(wanted).max(initial=0, where=np.isfinite(wanted))))
