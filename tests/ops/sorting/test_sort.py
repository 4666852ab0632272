import ml_dtypes
import numpy as np
import pytest

import boxing as bx
from boxing.ops.sorting import windows
from boxing.ops.sorting.sort import Argsort, Sort
from boxing.recording import apply
from tests.ops.support import BLOCKS, GRID, LINE, ROWS, normal, plan_of, run
from tests.shared_job import on_ranks

SPLIT = bx.Mesh(x=64).layout(bx.S(0))


def awkward(shape, dtype):
    """Many ties, and for floats both zeros, both infinities and NaN."""
    rng = np.random.default_rng(0)
    if np.dtype(dtype).kind in "iu":
        return rng.choice(np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, 0, 1, 5, 77], dtype), shape)
    values = np.empty(shape, dtype)
    for part in (values.real, values.imag) if values.dtype.kind == "c" else (values,):
        part[...] = rng.choice([-0.0, 0.0, np.inf, -np.inf, np.nan, -np.nan, 1.5, -2, 1e-3], shape)
    return values


def assert_same_bits(got, expected):
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    assert got.tobytes() == expected.tobytes()


@pytest.mark.parametrize("dtype", ["float64", "float16", ml_dtypes.bfloat16, "complex64", "int64", "uint8", "bool"])
def test_sort_across_ranks_gives_the_bits_of_a_stable_sort(dtype):
    x = awkward((50, 4), dtype)
    order = np.argsort(x.astype("float32") if dtype is ml_dtypes.bfloat16 else x, 0, stable=True)
    for layout in LINE.layout(bx.S(0, [41, 0, 9])), GRID.spec(("y", "x")), BLOCKS:
        values, indices = run(lambda x: (apply(Sort(0, True), x), apply(Argsort(0, True), x)), (x, layout))
        assert_same_bits(indices, order)
        assert_same_bits(values, np.take_along_axis(x, order, 0))


def long_inputs():
    length = windows.LEAST_LENGTH + 5
    random = normal((length,), "float32")
    mixed = np.where(np.arange(length) % 9, random, awkward(length, "float32"))
    return [random, np.sort(random), -np.sort(random), np.ones(length, "float32"), mixed, awkward(length, "float32")]


def check_long_sorts(transport=None):
    layout = bx.Mesh(x=bx.world_size()).layout(bx.S(0)) if transport else ROWS
    for x in long_inputs()[:: 4 if transport else 1]:
        values, indices = run(lambda x: (np.sort(x), np.lexsort((x, x > 1))), (x, layout), transport=transport)
        assert_same_bits(values, np.sort(x, stable=True))
        assert_same_bits(indices, np.lexsort((x, x > 1)))


def test_long_vectors_in_any_order():
    check_long_sorts()


@pytest.mark.parametrize(("ranks", "transport"), [(3, "shared"), (6, "mpi")])
def test_sorting_under_mpi(ranks, transport):
    on_ranks(ranks, check_long_sorts, transport)


@pytest.mark.parametrize(
    ("function", "bytes_each"),
    [(np.sort, 8), (np.argsort, 8 + 4), (lambda x: np.lexsort((x, x > 0)), 8 + 1 + 4)],
    ids=["sort", "argsort", "lexsort"],
)
def test_a_billion_values_move_once(function, bytes_each):
    plan = plan_of(function, ((10**9,), "float64", SPLIT))
    assert plan.bytes_received == pytest.approx(10**9 * bytes_each * 63 / 64, rel=0.005)
    assert plan.peak_bytes <= 4.5 * 8 * 10**9 / 64


def test_reports_show_the_exchange(tmp_path):
    plan = plan_of(np.sort, ((10**6,), "float64", ROWS))
    assert plan.collectives[-1].kind == "all_to_all"
    assert "sort works across a split dim" in plan.explain() and "all_to_all" in plan.to_json()
    plan.to_html(tmp_path / "plan.html")
    assert "sort" in plan.to_dot()
