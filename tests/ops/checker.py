"""Runs an op's examples on many layouts, against NumPy and against finite differences.

BOXING_LAYOUTS says how many combinations of layouts each trial samples: a number, or "all".
"""

import itertools
import math
import os
import zlib

import ml_dtypes
import numpy as np

import boxing as bx
from boxing import B, P, S
from boxing.ir import Op
from boxing.ir.spec import as_dtype, is_half, is_inexact
from boxing.layouts import REDUCTIONS, commute

MESHES = (bx.Mesh(x=3), bx.Mesh(x=2, y=2), bx.Mesh(x=2, y=3))
SAMPLES = os.environ.get("BOXING_LAYOUTS", "4")


def op_classes(base=Op):
    """Every op that is defined in boxing.ops and has a kernel."""
    found = {}
    for cls in base.__subclasses__():
        if cls.__module__.startswith("boxing.ops.") and cls.kernel is not Op.kernel:
            found[cls] = None
        found |= dict.fromkeys(op_classes(cls))
    return list(found)


def named_examples():
    owners = [cls for cls in op_classes() if "examples" in vars(cls)]
    return {f"{cls.__name__}-{number}": example for cls in owners for number, example in enumerate(cls.examples())}


def trials(example):
    """The arguments' dtypes in each trial."""
    for entry in example.dtypes:
        yield [as_dtype(each) for each in (entry if isinstance(entry, tuple) else [entry] * len(example.shapes))]


def generator(name):
    return np.random.default_rng(zlib.crc32(name.encode()))


def layouts_of(mesh, shape, dtype):
    kinds = [kind for kind in REDUCTIONS if kind != "avg" or is_inexact(dtype)]
    placements = [B, *map(S, range(len(shape))), *map(P, kinds)]
    layouts = [
        mesh.layout(*chosen)
        for chosen in itertools.product(placements, repeat=len(mesh.shape))
        if commute(each.reduction for each in chosen if isinstance(each, P))
    ]
    for dim, length in enumerate(shape):
        first = min(length, 1)
        sizes = [first, 0, length - first] if mesh.shape[0] == 3 else [length, 0]
        layouts.append(mesh.layout(x=S(dim, sizes=sizes)))
        if len(mesh.shape) == 2:
            layouts.append(mesh.spec(*[None] * dim, ("y", "x")))
    return layouts


def pick(rng, layouts):
    """Layouts with a P are the most numerous, so those without one get half of the draws."""
    pool = layouts if rng.random() < 0.5 else [layout for layout in layouts if not layout.partial]
    return pool[rng.integers(len(pool))]


def combinations(rng, shapes, dtypes):
    choices = [[layouts_of(mesh, shape, dtype) for shape, dtype in zip(shapes, dtypes)] for mesh in MESHES]
    if SAMPLES == "all":
        for each in choices[:2]:
            yield from itertools.product(*each)
    else:
        for _ in range(int(SAMPLES)):
            yield [pick(rng, layouts) for layouts in choices[rng.integers(len(MESHES))]]


def plain_data(rng, shape, dtype):
    """Mixed signs and many ties. The floats add up exactly, so a pending sum has exactly this value."""
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    real, imaginary = rng.integers(-6, 7, (2, *shape))
    if dtype.kind in "iu":
        return np.asarray(real).astype(dtype)
    return np.asarray((real + 1j * imaginary if dtype.kind == "c" else real) / 2).astype(dtype)


def awkward_data(rng, shape, dtype, finite):
    """With NaN, or the ends of the integer range. Infinities are promised only without pending reductions."""
    array = plain_data(rng, shape, dtype)
    if dtype.kind in "iu":
        specials = [np.iinfo(dtype).min, np.iinfo(dtype).max]
    elif dtype.kind in "bc":
        specials = []
    else:
        specials = [np.nan] if finite else [np.nan, np.inf, -np.inf]
    for special in specials:
        array[rng.random(shape) < 0.12] = special
    return array


def contributions(rng, whole, reduction, count, averaged):
    """`count` arrays, stacked, whose reduction is `whole`. Each element's decisive part is on a random rank."""
    shape, dtype = (count, *whole.shape), whole.dtype
    noise = plain_data(rng, shape, dtype)
    decisive = np.arange(count).reshape(-1, *[1] * whole.ndim) == rng.integers(count, size=whole.shape)
    if dtype.kind == "b":
        return np.where(decisive, whole, whole & noise if reduction in ("sum", "max") else whole | noise)
    if reduction in ("max", "min"):
        return np.where(decisive, whole, (np.fmin if reduction == "max" else np.fmax)(whole, noise))
    if reduction == "prod":
        factors = np.where(decisive, 1, rng.choice([-1, 1, 2, -0.5] if is_inexact(dtype) else [-1, 1], shape))
        inverse = 1 / factors.prod(0) if is_inexact(dtype) else factors.prod(0)
        return np.where(decisive, whole * inverse.astype(dtype), factors.astype(dtype))
    noise = np.where(decisive, np.zeros((), dtype), noise)
    return np.where(decisive, whole * np.array(averaged, dtype) - noise.sum(0, dtype), noise)


def distributed(rng, whole, layout):
    """The value for an input of this layout."""
    if not layout.partial:
        return whole
    mesh, axes = layout.mesh, layout.partial_axes
    averaged = mesh.count(axis for axis, reduction in layout.partial if reduction == "avg")
    parts = contributions(rng, whole, layout.partial[0][1], mesh.count(axes), averaged)
    shards = {
        rank: parts[mesh.index_along(axes, position), ...][(*layout.slices(whole.shape, rank), ...)]
        for position, rank in enumerate(mesh.ranks)
    }
    return bx.from_shards(shards, layout, whole.shape)


def listed(results):
    return list(results) if isinstance(results, tuple | list) else [results]


def record(function, arrays, layouts, rng=None):
    """With `rng`, some outputs get a layout, which the compiler then works back from."""
    g = bx.Graph()
    tensors = [g.input(f"a{i}", a.shape, a.dtype, layout) for i, (a, layout) in enumerate(zip(arrays, layouts))]
    for number, result in enumerate(listed(function(*tensors))):
        asked = None
        if rng is not None and rng.random() < 0.4:
            whole = [each for each in layouts_of(layouts[0].mesh, result.shape, result.dtype) if not each.partial]
            asked = pick(rng, whole)
        g.output(str(number), result, asked)
    return g


def simulate(function, arrays, layouts, rng=None, **options):
    """The results of `function` on inputs in these layouts, as whole arrays."""
    # A third has no exact float, so an average over 3 ranks must divide last to keep ties.
    options.setdefault("reduce_avg", 3 not in layouts[0].mesh.shape)
    plan = bx.compile(record(function, arrays, layouts, rng), **options)
    rng = rng or np.random.default_rng(0)
    with np.errstate(all="ignore"):
        values = {f"a{i}": distributed(rng, a, layout) for i, (a, layout) in enumerate(zip(arrays, layouts))}
        results = plan.simulate(**values)
    return [results[str(number)].numpy() for number in range(len(results))]


def expected_results(reference, arrays):
    """NumPy's results. Those from half floats take their values from float64, as NumPy sums halves poorly."""
    with np.errstate(all="ignore"):
        results = [np.asarray(each) for each in listed(reference(*arrays))]
        if not any(is_half(array.dtype) for array in arrays):
            return results
        exact = listed(reference(*(array.astype(float) if is_half(array.dtype) else array for array in arrays)))
        return [np.asarray(value).astype(result.dtype) for value, result in zip(exact, results)]


def assert_same(got, expected, note="", scale=1.0):
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype), note
    if not is_inexact(expected.dtype):
        np.testing.assert_array_equal(got, expected, err_msg=note)
        return
    tolerance = float(ml_dtypes.finfo(expected.dtype).eps) * (2 if is_half(expected.dtype) else 256)
    wide = complex if expected.dtype.kind == "c" else float
    np.testing.assert_allclose(got.astype(wide), expected.astype(wide), tolerance, tolerance * scale, err_msg=note)


def check_values(name, example, infinities=True):
    # einsum regroups sums and products, which assumes finite factors.
    infinities &= getattr(example.function, "func", None) is not np.einsum
    rng = generator(name)
    for dtypes in trials(example):
        for layouts in combinations(rng, example.shapes, dtypes):
            finite = not infinities or any(layout.partial for layout in layouts)
            awkward = rng.random() < 0.5
            arrays = [
                awkward_data(rng, shape, dtype, finite) if awkward else plain_data(rng, shape, dtype)
                for shape, dtype in zip(example.shapes, dtypes)
            ]
            expected = expected_results(example.reference or example.function, arrays)
            got = simulate(example.function, arrays, layouts, rng, optimize=bool(rng.random() < 0.8))
            # Large integers that cancel in a float sum leave an error of their own size.
            scale = max([1.0, *(np.abs(a.astype(float)).max(initial=0) for a in arrays if a.dtype.kind in "iu")])
            for number, pair in enumerate(zip(got, expected, strict=True)):
                assert_same(*pair, f"result {number} on {layouts} of {arrays}", scale)


def finite_differences(loss, arrays, which, step=1e-6):
    slopes = np.zeros(arrays[which].shape)
    for index in np.ndindex(slopes.shape):
        ends = []
        for shift in (step, -step):
            moved = [array.copy() for array in arrays]
            moved[which][index] += shift
            ends.append(loss(*moved))
        slopes[index] = (ends[0] - ends[1]) / (2 * step)
    return slopes


def check_gradients(name, example, arrays=None):
    """Differentiate a random weighting of the float64 results by each float64 argument."""
    rng, reference = generator(name), example.reference or example.function
    dtypes = next((dtypes for dtypes in trials(example) if np.dtype(float) in dtypes), None)
    moving = [i for i, dtype in enumerate(dtypes) if dtype == np.float64]
    if arrays is None:
        arrays = [
            np.asarray(rng.normal(size=shape)) if dtype == np.float64 else plain_data(rng, shape, dtype)
            for shape, dtype in zip(example.shapes, dtypes)
        ]
    weights = {
        number: rng.normal(size=result.shape)
        for number, result in enumerate(expected_results(reference, arrays))
        if result.dtype == np.float64 and np.isfinite(result).all()
    }

    def loss(function, *args):
        results = listed(function(*args))
        return sum(((results[number] * weight).sum() for number, weight in weights.items()), args[moving[0]].sum())

    with np.errstate(all="ignore"):
        expected = [finite_differences(lambda *args: loss(reference, *args), arrays, i) for i in moving]

    def gradients(*tensors):
        return bx.grad(loss(example.function, *tensors), [tensors[i] for i in moving])

    for layouts in combinations(rng, example.shapes, dtypes):
        for got, slopes in zip(simulate(gradients, arrays, layouts, rng), expected, strict=True):
            assert (got.shape, got.dtype) == (slopes.shape, slopes.dtype)
            np.testing.assert_allclose(got, slopes, 1e-5, 1e-6 * math.sqrt(slopes.size), err_msg=f"on {layouts}")
