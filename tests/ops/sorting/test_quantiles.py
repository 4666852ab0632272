import numpy as np
import pytest

import boxing as bx
from boxing.ops.sorting.quantiles import _INTERPOLATING, _PICKING
from tests.ops.support import BLOCKS, LINE, ROWS, normal, plan_of, run
from tests.shared_job import on_ranks

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
SHARES = [0, 0.125, 0.3, 0.5, 0.99, 1]


def with_holes(shape, dtype):
    x = (4 * normal(shape)).round(1).astype(dtype)
    if x.dtype.kind == "f":
        x[::5, 1], x[:, 2] = np.nan, np.nan
    return x


def assert_numpys_bits(function, *inputs, transport=None):
    expected = function(*(array for array, _ in inputs))
    for number, pair in enumerate(zip(run(function, *inputs, transport=transport), expected, strict=True)):
        np.testing.assert_array_equal(*pair, f"result {number}", strict=True)


@pytest.mark.parametrize("dtype", ["float64", "float32", "int16"])
def test_every_method_gives_numpys_bits(dtype):
    def every_method(x):
        functions = np.quantile, np.nanquantile
        return [each(x, SHARES, 0, method=method) for method in (*_INTERPOLATING, *_PICKING) for each in functions]

    assert_numpys_bits(every_method, (with_holes((24, 4), dtype), LINE.layout(bx.S(0, [20, 0, 4]))))


def statistics(x):
    return [
        np.median(x, 0),
        np.nanmedian(x),
        np.nanmedian(x, 0, keepdims=True),
        np.percentile(x[:, 0], [[25], [75]]),
        np.nanpercentile(x, 40, (0, 1), method="nearest"),
    ]


@pytest.mark.parametrize(("dtype", "layout"), [("float64", ROWS), ("float32", BLOCKS), ("int32", ROWS)])
def test_selection_among_many_values(dtype, layout):
    assert_numpys_bits(statistics, (with_holes((20_001, 4), dtype), layout))


def test_weights_and_shares_may_be_tensors():
    def weighted(x, weights, q):
        return np.quantile(x, q, 0), np.nanquantile(x, q, 0, method="inverted_cdf", weights=weights)

    inputs = with_holes((24, 4), "float64"), np.arange(96.0).reshape(24, 4) % 3, np.array(SHARES)
    assert_numpys_bits(weighted, *((each, ROWS) for each in inputs))


@pytest.mark.parametrize("function", [np.median, np.nanmedian, lambda x: np.quantile(x, [0.1, 0.9], method="hazen")])
def test_traffic_does_not_grow_with_the_data(function):
    split = bx.Mesh(x=64).layout(bx.S(0))
    small, large = (plan_of(function, ((length,), "float64", split)).bytes_received for length in (10**6, 10**10))
    assert small == large <= 2**20


def check_statistics():
    rows = bx.Mesh(x=bx.world_size()).layout(bx.S(0))
    assert_numpys_bits(statistics, (np.nan_to_num(with_holes((20_001, 4), "float64")), rows), transport="auto")


def test_selection_under_mpi():
    on_ranks(3, check_statistics)
