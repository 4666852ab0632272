"""Functions that run on NumPy arrays and on tensors alike."""

import numpy as np

import boxing as bx
from boxing.passes.pipeline import PHASES


def put(a, index, values, adds=False):
    if isinstance(a, bx.Tensor):
        return a.at[index].add(values) if adds else a.at[index].set(values)
    changed = a.copy()
    (np.add.at if adds else np.ndarray.__setitem__)(changed, index, values)
    return changed


def graph_of(function, shapes, layouts, dtype="float64", out=None):
    """Each result goes to the layout `out`, or else to the first argument's."""
    g = bx.Graph()
    results = function(*[g.input(f"x{i}", shape, dtype, each) for i, (shape, each) in enumerate(zip(shapes, layouts))])
    for i, result in enumerate(results if isinstance(results, list) else [results]):
        g.output(f"y{i}", result, out or layouts[0])
    return g


def check(plan, function, shapes, run=None):
    """Every stage is valid, and the results are NumPy's bits."""
    for phase in PHASES:
        for each in phase.passes:
            phase.verify(plan._compilation.stages.get(each.name, ()))
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=shape) for shape in shapes]
    got, expected = (run or plan.simulate)(**{f"x{i}": each for i, each in enumerate(arrays)}), function(*arrays)
    for i, result in enumerate(expected if isinstance(expected, list) else [expected]):
        np.testing.assert_array_equal(got[f"y{i}"].numpy(), result, strict=True)


def traffic(function, shapes, layout, **options):
    """The number of collectives and their bytes, for a plan that gives NumPy's values."""
    plan = bx.compile(graph_of(function, shapes, [layout] * len(shapes)), **options)
    check(plan, function, shapes)
    return len(plan.collectives), plan.bytes_received
