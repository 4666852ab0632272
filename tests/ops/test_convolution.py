import numpy as np
import pytest

import boxing as bx
from tests.ops.support import LINE, ROWS, assert_matches_numpy, normal, plan_of
from tests.shared_job import on_ranks

MODES = "full", "same", "valid"
SPLIT = bx.Mesh(x=64).layout(bx.S(0))


def every_mode(a, v):
    return [function(a, v, mode) for function in (np.convolve, np.correlate) for mode in MODES]


@pytest.mark.parametrize(("first", "second"), [(100_003, 5), (900, 300), (400, 902), (500, 500), (1, 1), (2, 9)])
def test_values_for_any_lengths(first, second):
    uneven = LINE.layout(bx.S(0, [first // 3, 0, first - first // 3]))
    assert_matches_numpy(lambda a, v: every_mode(a[::-1], v), (normal((first,)), uneven), (normal((second,)), ROWS))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("function", [np.convolve, np.correlate])
def test_one_halo_exchange(function, mode):
    plan = plan_of(lambda a: function(a, np.ones(1001), mode), ((10**9,), "float64", SPLIT))
    assert len(plan.collectives) == 1
    assert plan.bytes_received == 63 * 1000 * 8


def test_few_lags_of_two_long_signals_gather_neither():
    signal = (10**9,), "float64", SPLIT
    plan = plan_of(lambda a, b: np.correlate(a, b[:-10]), signal, signal)
    assert plan.bytes_received <= 63 * 10 * 8 + 2 * 63 * 11 * 8


def check_convolutions():
    rows = bx.Mesh(x=bx.world_size()).layout(bx.S(0))
    for transport, length in ("shared", 50), ("mpi", 50), ("shared", 5):
        assert_matches_numpy(every_mode, (normal((length,)), rows), (normal((4,)), rows), transport=transport)


def test_convolutions_under_mpi():
    on_ranks(3, check_convolutions)
