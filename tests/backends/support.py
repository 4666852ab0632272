"""Running plain NumPy functions as plans, and looking at their kernels."""

import numpy as np

import boxing as bx
from boxing.backends.llvm import indexing, interleaving, kernels, loops
from boxing.cost import traffic
from boxing.passes.fusion import fuse_kernels, fuse_updates, joins, kernel_groups
from boxing.schedule.fused import Fused, FusedUpdate


def fuse_everything(assign=setattr):
    assign(fuse_kernels, "WORTH_ELEMENTS", 0)
    assign(fuse_kernels, "BLOCK_BYTES", 320)
    assign(fuse_updates, "BANDS", 1)
    assign(loops, "TILE", 32)
    assign(loops, "ROWS_ELEMENTS", 60)
    for module in joins, kernels:
        assign(module, "LONG_ROW", 16)
    assign(loops, "_PREFETCH_FROM", 64)
    assign(loops, "_ENCLOSED_FROM", 0)
    assign(indexing, "FEWEST_ELEMENTS", 1)
    assign(joins, "INTERLEAVED_BYTES", 1)
    assign(interleaving, "BAND_BYTES", 500)
    assign(kernel_groups, "SMALL_COLLECTIVE", 2)
    assign(kernel_groups, "TINY_OP", 8)
    assign(traffic, "SMALLEST_HALO_SHARD", 1)
    assign(traffic, "HALO_FRACTION", 1)


def program_of(plan):
    return plan._compilation.compiled.program


def kernels_of(plan):
    """The names of each kernel's steps."""
    ops = [node.op.fused if isinstance(node.op, FusedUpdate) else node.op for node in program_of(plan)]
    return [[step.op.name for step in op.recipe.steps] for op in ops if isinstance(op, Fused)]


def planned(function, arrays, layouts=None, **options):
    """`function` gives a list of results. With no layouts, everything is on one rank."""
    g, layouts = bx.Graph(), layouts or [bx.Mesh(x=1).layout()] * len(arrays)
    inputs = [g.input(f"x{i}", a.shape, a.dtype, layout) for i, (a, layout) in enumerate(zip(arrays, layouts))]
    for index, result in enumerate(function(*inputs)):
        g.output(f"y{index}", result)
    return bx.compile(g, **options)


def results_of(plan, arrays):
    with np.errstate(all="ignore"):
        results = plan.simulate(**{f"x{index}": array for index, array in enumerate(arrays)})
    return [results[f"y{index}"].numpy() for index in range(len(results))]


def assert_same(actual, expected, tolerance=0, message=""):
    """With no tolerance: the same bits, but for those of a NaN."""
    expected = np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), message
    if expected.dtype.kind in "fV":
        actual, expected = actual.astype(float), expected.astype(float)
        if not tolerance:
            zeros = expected == 0
            np.testing.assert_array_equal(np.signbit(actual[zeros]), np.signbit(expected[zeros]), message)
    if tolerance and expected.dtype.kind in "fc":
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, err_msg=message)
    else:
        np.testing.assert_array_equal(actual, expected, message)


def checked(function, arrays, layouts=None, tolerance=0, **options):
    plan = planned(function, arrays, layouts, **options)
    with np.errstate(all="ignore"):
        expected = function(*arrays)
    for index, pair in enumerate(zip(results_of(plan, arrays), expected, strict=True)):
        assert_same(*pair, tolerance, f"result {index}")
    return plan


def noise(*shape, dtype="float32", seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(dtype)


def whole_numbers(*shape, dtype="float32"):
    return np.random.default_rng(shape).integers(-2, 3, shape).astype(dtype)


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def heat(u):
    centre = u[1:-1, 1:-1]
    return centre + 0.2 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * centre)
