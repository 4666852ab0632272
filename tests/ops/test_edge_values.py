"""Dtypes, ranges and sizes at which a lazy form could part from NumPy."""

import itertools
import json

import ml_dtypes
import numpy as np
import pytest

import boxing as bx
from boxing import S
from tests.shared_job import on_ranks

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

FLOAT8, BFLOAT16 = np.dtype(ml_dtypes.float8_e5m2), np.dtype(ml_dtypes.bfloat16)
DTYPES = [*map(np.dtype, ["?", "i1", "u1", "i8", "u8", "f2", "f4", "f8", "c8", "c16"]), BFLOAT16, FLOAT8]
ROWS = bx.Mesh(x=3).layout(S(0))


def results(functions, *arrays, layout=ROWS, transport="simulate"):
    g = bx.Graph()
    tensors = [g.input(f"x{k}", array.shape, array.dtype, layout) for k, array in enumerate(arrays)]
    for k, function in enumerate(functions):
        g.output(f"y{k}", function(*tensors))
    out = bx.compile(g).load(transport=transport)(**{f"x{k}": array for k, array in enumerate(arrays)})
    return [out[f"y{k}"].numpy() for k in range(len(functions))]


def assert_numpys(functions, *arrays):
    """The same dtype and values, for each function that NumPy takes these arrays for."""
    expected = {}
    for function in functions:
        try:
            expected[function] = function(*arrays)
        except (TypeError, ValueError, OverflowError):
            continue
    for (function, want), got in zip(expected.items(), results(expected, *arrays)):
        note = f"function {functions.index(function)}"
        assert got.dtype == want.dtype, note
        for part in np.real, np.imag:
            ours, theirs = (part(each.astype(complex)) for each in (got, want))
            np.testing.assert_array_equal(ours, theirs, note)
            assert (np.signbit(ours) == np.signbit(theirs))[theirs == 0].all(), note


def awkward(dtype):
    if dtype.kind in "biu":
        return np.array([0, 1, 2, 3, 100, 7, 127]).astype(dtype)
    return np.array([np.inf, -np.inf, -0.0, 0.3, -2, 100, np.nan]).astype(dtype)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_the_power_operator_and_np_power_each_give_numpys_values(dtype):
    exponents = -1, 0, 1, 2, 3, 0.5, 2.0, -1.0, True, np.int64(2), np.float32(0.5)
    functions = [lambda x, f=f, e=e: f(x, e) for f in (pow, np.power) for e in exponents]
    assert_numpys(functions, awkward(dtype))


@pytest.mark.parametrize("dtype", DTYPES[1:], ids=str)
def test_gradient_has_numpys_dtype_and_values(dtype):
    spacings = 1, 0.3, np.float32(0.3), np.int8(100)
    assert_numpys([np.gradient, *(lambda x, h=h: np.gradient(x, h) for h in spacings)], awkward(dtype))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_isclose_takes_whatever_numpy_takes(dtype):
    scalars = 100, 0.3, 2**70, 1e-300, np.int64(100), np.float64(0.3), BFLOAT16.type(0.3)
    others = [*scalars, *map(awkward, DTYPES)]
    functions = [lambda x, y=y, k=k: np.isclose(*(x, y)[::k]) for y in others for k in (1, -1)]
    assert_numpys(functions, awkward(dtype))


@pytest.mark.parametrize("length", [7, 70_001])
@pytest.mark.parametrize("dtype", ["i1", "f2", "f4", "f8"])
def test_clip_gives_a_zero_numpys_sign(dtype, length):
    x = np.resize([-0.0, 0.0, -7, 7, 0.3] + [np.nan] * (dtype != "i1"), length).astype(dtype)
    bounds = [(0, 5), (-0.0, 5), (-5, 0.0), (-5, -0.0), (0.0, -0.0), (np.float32(0), 5), (0, np.nan), (5, 0)]
    bounds += [(0, None), (None, -0.0), (x[::-1], 5), (-5, x[::-1])]
    assert_numpys([lambda x, pair=pair: np.clip(x, *pair) for pair in bounds], x)


@pytest.mark.parametrize("dtype", [BFLOAT16, FLOAT8, np.dtype("float16")], ids=str)
def test_extremes_and_products_of_narrow_floats_have_numpys_dtypes(dtype):
    functions = [np.nanmax, np.nanmin, lambda x: x @ x, lambda x: np.vecdot(x, x), lambda x: np.dot(x, x)]
    assert_numpys(functions, np.array([2, 0, 0, 0]).astype(dtype))


@pytest.mark.parametrize("ranks", [1, 3, 6])
def test_float8_is_summed_in_float32(ranks):
    functions = [np.sum, np.mean, lambda x: x.cumsum(0), lambda x: x.T @ x, lambda x: x.sum(0) + x.sum(0), np.max]
    x = np.ones((64, 64), FLOAT8)
    for function, got in zip(functions, results(functions, x, layout=bx.Mesh(x=ranks).layout(S(0)))):
        assert np.array_equal(got, function(x.astype("float32")).astype(got.dtype))


@np.errstate(all="ignore")
def check_products(dtype, layout, transport="simulate"):
    big = 2.0 ** (np.finfo(dtype).maxexp * 5 // 8)
    factors = [0, np.inf, np.nan, -1, 3, big, -big, 1 / big, -1 / big]
    x = np.random.default_rng(0).choice(factors, (14, 3000), p=[0.02, 0.01, 0.01, 0.16, 0.2, *[0.15] * 4]).astype(dtype)
    functions = [lambda x: x.prod(0), lambda x: x.cumprod(0), lambda x: x[::-1].cumprod(0), lambda x: x[::-1].prod(0)]
    for function, got in zip(functions, results(functions, x, layout=layout, transport=transport)):
        np.testing.assert_array_equal(got, function(x), strict=True)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("layout", [ROWS, bx.Mesh(x=16).layout(S(0)), bx.Mesh(x=3, y=2).layout(S(0), S(1))], ids=str)
def test_products_overflow_and_underflow_just_where_numpys_running_product_does(dtype, layout):
    check_products(dtype, layout)


@pytest.mark.parametrize("rows", [2, 5, 300])
@pytest.mark.parametrize("layout", [ROWS.mesh.layout(S(1)), bx.Mesh(x=3, y=2).layout(S(1), S(0))], ids=str)
def test_a_product_over_several_axes_takes_its_factors_in_numpys_order(rows, layout):
    x = np.ones((rows, 4, 200))
    factors = [0, 1, -1, 2.0**640, 2.0**-640]
    x[[0, -1]] = np.random.default_rng(0).choice(factors, (2, 4, 200), p=[0.05, 0.25, 0.1, 0.3, 0.3])
    functions = [lambda x: x.prod((0, 1)), lambda x: x[::-1].prod((1, 0), keepdims=True), lambda x: x[..., 0].prod()]
    expected = [function(x) for function in functions]
    expected[1] = x[::-1].copy().prod((0, 1), keepdims=True)
    for got, wanted in zip(results(functions, x, layout=layout), expected):
        np.testing.assert_array_equal(got, wanted, strict=True)


def test_products_overflow_as_numpys_do_under_mpi():
    on_ranks(3, check_products, "float64", ROWS, "auto")


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize("start", [(0, 1), (1e-300, 1e-7), (1e-200, 1e-200)])
def test_a_later_shard_that_overflows_alone_does_not_spoil_a_product(start, ranks, dtype):
    x = np.ones(60_000, dtype)
    x[:2], x[[30_002, 30_066]] = start, 1e200
    functions = [np.prod, np.cumprod, lambda x: (x * 1 + 0).prod(), lambda x: x.reshape(6, -1).prod()]
    for function, got in zip(functions, results(functions, x, layout=bx.Mesh(x=ranks).layout(S(0)))):
        np.testing.assert_allclose(got, function(x), rtol=1e-14)


@pytest.mark.parametrize("mode", ["wrap", "reflect", "symmetric", "edge"])
def test_a_wide_pad_is_numpys_in_few_steps(mode):
    for length in 1, 2, 5:
        widths = (0, 200), (93, 1), (131, 77)
        assert_numpys(
            [lambda x, w=w: np.pad(x, (w, (30, 0)), mode) for w in widths], np.arange(length * 2).reshape(-1, 2)
        )
    assert np.pad(bx.Graph().input("x", (5,), float, ROWS), 2**40, mode).shape == (2**41 + 5,)


@pytest.mark.parametrize(
    "function",
    [
        *(lambda x, mode=mode: np.pad(x, 2**50, mode) for mode in ("wrap", "reflect", "symmetric", "edge", "constant")),
        lambda x: np.tile(x, 2**50),
        lambda x: np.repeat(x, 2**50),
        lambda x: np.repeat(x, [2**62] * 4),
        lambda x: np.array_split(x, 2**50),
        lambda x: np.split(x, 2**50),
    ],
)
def test_a_result_past_the_limit_is_refused_at_once(function):
    with pytest.raises(bx.BoxingError, match="past the limit"):
        function(bx.Graph().input("x", (4,), float, ROWS))


def test_a_difference_of_huge_order_is_empty():
    assert np.diff(bx.Graph().input("x", (4,), float, ROWS), 2**50).shape == (0,)


def test_a_topology_file_with_extreme_numbers_is_refused_or_gives_a_plan(tmp_path):
    g = bx.Graph()
    g.output("y", g.input("x", (6, 6), float, ROWS).sum(0), ROWS.mesh.layout())
    numbers = 5e-324, 1e299, 2**40, 2**63, 10**30, 10**400, float("nan"), "2", [], None
    names = "ranks_per_host", "latency", "bandwidth", "copy_bandwidth", "flops", "timings"
    settings = [{name: number} for name, number in itertools.product(names, numbers)]
    settings += [{"timings": [["all_reduce", *pair]]} for pair in itertools.product(numbers[:2], repeat=2)]
    for each in settings:
        (path := tmp_path / "topology.json").write_text(json.dumps({"version": 1, **each}))
        try:
            topology = bx.Topology.load(path)
        except bx.BoxingError as error:
            assert "topology.json" in str(error)
        else:
            assert "all_reduce" in str(bx.compile(g, topology=topology))
