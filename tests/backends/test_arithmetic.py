"""Compiled loops give NumPy's bits, on every pair of awkward values."""

import numpy as np
import pytest
from ml_dtypes import bfloat16, finfo

from boxing.backends.numpy import blocked
from tests.backends.support import checked, kernels_of, noise

pytest.importorskip("llvmlite")
pytestmark = pytest.mark.usefixtures("tiny")

FLOATS = ["float32", "float64", "float16", bfloat16]
INTEGERS = ["int8", "uint8", "int16", "uint32", "int64", "uint64"]
COMPARISONS = [np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal]


@pytest.fixture(autouse=True)
def only_compiled(monkeypatch):
    monkeypatch.setattr(blocked, "blocked_call", lambda *_: pytest.fail("the kernel was not compiled"))


def awkward(dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True, True])
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        return np.array([0, 1, 2, 7, 100, high, high - 1, high // 2 + 1, low, low + 1, max(low, -1)], dtype)
    info = finfo(dtype)
    values = [0, 1, 0.1, 2.5, 1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-11, np.inf, np.nan]
    values += [float(info.max), float(info.smallest_subnormal)]
    return np.array(values + [-value for value in values], dtype)


def pairs(left, right=None):
    return [each.ravel() for each in np.meshgrid(awkward(left), awkward(right or left))]


def check_in_one_kernel(functions, arrays):
    """Selecting with a constant mask joins the functions without changing a bit."""

    def together(mask, *xs):
        xs = [np.where(mask & mask, x, x) for x in xs]
        return [function(*xs) for function in functions]

    assert kernels_of(checked(together, [np.ones(arrays[0].shape, bool), *arrays]))


def unary(*ufuncs):
    return [lambda x, y, ufunc=ufunc: ufunc(x) for ufunc in ufuncs]


@pytest.mark.parametrize("dtype", FLOATS)
def test_float_arithmetic_is_numpys(dtype):
    functions = [np.add, np.subtract, np.multiply, np.divide, *COMPARISONS, lambda x, y: x * y + x]
    functions += unary(np.square, np.sqrt, np.negative, np.absolute, np.reciprocal, np.isnan)
    functions += unary(np.floor, np.ceil, np.trunc, np.rint)
    check_in_one_kernel(functions, pairs(dtype))
    check_in_one_kernel(functions, [noise(301, dtype=dtype, seed=seed) for seed in (1, 2)])


@pytest.mark.parametrize("dtype", FLOATS[:3])
def test_other_functions_are_numpys_own_loops(dtype):
    functions = [np.power, np.arctan2, np.fmax, np.remainder, np.logical_and, lambda x, y: x**3, lambda x, y: 2**x]
    check_in_one_kernel(functions + unary(np.exp, np.tanh, np.log, np.sin, np.floor, np.sign, np.isinf), pairs(dtype))


@pytest.mark.parametrize("dtype", FLOATS[:2])
def test_formulas_of_a_few_instructions_are_numpys(dtype):
    functions = [np.floor_divide, lambda x, y: np.copysign(x, np.nan_to_num(y, nan=2.0, neginf=-3))]
    functions += [lambda x, y, decimals=decimals: np.round(x * 300, decimals) for decimals in (0, 2, -1, 9)]
    functions += unary(np.sign, np.isfinite, np.nan_to_num)
    check_in_one_kernel(functions, pairs(dtype))
    check_in_one_kernel(functions, [noise(301, dtype=dtype, seed=seed) for seed in (1, 2)])


def test_operands_are_converted_for_numpys_loops():
    def function(i, x, z):
        rows = np.exp(i.sum(1)) + 1
        return [np.exp(i + 1) * x**i, (x + 1) ** i[:, :1], np.hypot(i[:, ::-1], x) + 1, z * (x + 1) * 1j, rows]

    i, z = np.random.default_rng(0).integers(-3, 4, (70, 45), "int32"), noise(70, 90, dtype=float).view(complex)
    assert kernels_of(checked(function, [i, noise(70, 45), z]))


@pytest.mark.parametrize("dtype", FLOATS[:2])
def test_remainders_are_exact_at_and_beside_every_multiple(dtype):
    rng = np.random.default_rng(0)
    y = np.ldexp(rng.normal(size=4001), rng.integers(-30, 30, 4001)).astype(dtype)
    # Sorted, so that whole vectors have quotients on each side of the dtype's precision.
    times = np.round(np.ldexp(rng.normal(size=4001), np.sort(rng.integers(0, 60, 4001))))
    at = (y * times).astype(dtype)
    for x in at, np.nextafter(at, 0), np.nextafter(at, np.inf), (at * rng.normal(size=4001)).astype(dtype):
        check_in_one_kernel([np.remainder, np.floor_divide, lambda x, y: x % 0.3, lambda x, y: x % -2], [x, y])


@pytest.mark.parametrize("dtype", FLOATS[:3])
def test_maximum_and_minimum_keep_nans(dtype):
    x, y = pairs(dtype)
    # Which of two zeros NumPy picks depends on the processor.
    kept = (x != 0) | (y != 0)
    check_in_one_kernel([np.maximum, np.minimum], [x[kept], y[kept]])


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_wrap_and_divide_as_numpys_do(dtype):
    functions = [np.add, np.subtract, np.multiply, np.divide, np.floor_divide, np.remainder, np.maximum, np.minimum]
    functions += [np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.left_shift, np.right_shift, *COMPARISONS]
    functions += [
        lambda x, y: x < 2**70,
        lambda x, y: x * 0.5,
        lambda x, y: x % 64,
        lambda x, y: x % 1,
        lambda x, y: x % 6,
    ]
    check_in_one_kernel(functions + unary(np.square, np.negative, np.invert, np.absolute, np.sign), pairs(dtype))


@pytest.mark.parametrize("dtype", FLOATS[:2])
def test_floats_out_of_an_integers_range_become_what_numpy_makes_of_them(dtype):
    edges = [sign * 2.0**bits + step for sign in (1, -1) for bits in (31, 63) for step in (-1, -0.5, 0, 0.5)]
    x = np.concatenate([awkward(dtype), np.array(edges, dtype)])
    check_in_one_kernel([lambda x: x.astype("int32"), lambda x: x.astype("int64")], [x])


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_complex_arithmetic_is_numpys(dtype):
    z = np.stack(pairs(np.finfo(dtype).dtype), -1).view(dtype).ravel()
    functions = [np.add, np.subtract, lambda x, y: np.where(x.real > 0, y, 2 - 1j), lambda x, y: x.imag + y - 3j]
    functions += [lambda x, y: x.astype("complex64"), lambda x, y: x.astype("complex128"), lambda x, y: -x]
    check_in_one_kernel(
        [lambda x, y, f=f, part=part: part(f(x, y)) for f in functions for part in (np.real, np.imag)], [z, z[::-1]]
    )
    z = noise(7, 42, dtype=np.finfo(dtype).dtype).view(dtype)
    assert kernels_of(checked(lambda z: [z[:, ::2] ** 2 + z[:, :1], abs(z * z[0] + 1) < 2], [z]))


def test_wide_integers_are_rounded_once_on_the_way_to_floats():
    rng = np.random.default_rng(0)
    x = rng.integers(-(2**63), 2**63, 4001) >> rng.integers(0, 63, 4001)
    check_in_one_kernel([lambda x: x.astype(float), lambda x: (x | 2**9).astype(float)], [x])


def test_bools_stay_bools():
    functions = [np.add, np.multiply, np.maximum, np.minimum, np.logical_xor, np.bitwise_or, *COMPARISONS]
    functions += [lambda x, y: x | True, lambda x, y: x & False, lambda x, y: np.where(x, 1.5, y)]
    check_in_one_kernel(functions + unary(np.invert, np.logical_not), pairs(bool))


@pytest.mark.parametrize(
    "left, right", [("int8", "uint8"), ("int64", "float32"), (bool, "float16"), ("int64", "uint64")]
)
def test_mixed_dtypes_are_promoted_as_in_numpy(left, right):
    check_in_one_kernel([np.add, np.multiply, np.less, np.equal], pairs(left, right))


@pytest.mark.parametrize("source", [bool, *INTEGERS, *FLOATS])
def test_casts_round_and_wrap_as_numpys_do(source):
    targets = [bool, "float32", "float64"] + INTEGERS * (source not in FLOATS)
    targets += FLOATS[2:] * (source in (bool, "float32"))
    check_in_one_kernel([lambda x, target=target: x.astype(target) for target in targets], pairs(source)[:1])


@pytest.mark.parametrize("dtype", ["float32", "int8", bool])
@pytest.mark.parametrize("length", [2, 16, 33, 75])
def test_reductions_see_every_element_and_no_other(dtype, length):
    # Each row has one odd element, at a place of its own.
    base, odd = {"float32": (-1, np.nan), "int8": (-1, -128), bool: (True, False)}[dtype]
    x = np.where(np.eye(length + 1, length, dtype=bool), odd, base).astype(dtype)
    reductions = [np.sum, np.prod, np.max, np.min, np.any, np.all]
    check_in_one_kernel([lambda x, f=f, axis=axis: f(x, axis) for f in reductions for axis in (0, 1, None)], [x])


def test_a_long_sum_is_as_exact_as_a_pairwise_one():
    x = np.full(1 << 21, 0.1, np.float32)
    checked(lambda x: [(x * 3).sum()], [x], tolerance=5e-7)
