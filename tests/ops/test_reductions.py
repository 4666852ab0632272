import numpy as np
import pytest

import boxing as bx
from boxing import P, S
from boxing.ir import Example
from tests.ops import checker

MESH = bx.Mesh(x=2)
ROWS = MESH.layout(S(0))

STATISTICS = {
    "var": Example(lambda x: (x.var(), x.var(0, ddof=1), x.std(1, keepdims=True)), [(5, 3)], ["float64", "int8"]),
    "var of other dtypes": Example(lambda x: (x.var(0), x.std()), [(5, 3)], ["complex64", "float16", "bool"]),
    "var where": Example(lambda x, m: x.var(0, where=m), [(9, 2), (9, 1)], [("float64", "bool")]),
    "var about a mean": Example(lambda x: x.std(0, mean=x.mean(0, keepdims=True)), [(5, 3)]),
    "cov": Example(lambda x: (np.cov(x), np.cov(x, rowvar=False, bias=True), np.cov(x[0], ddof=2)), [(5, 3)]),
    "nan": Example(
        lambda x: [f(x, 1) for f in (np.nansum, np.nanmean, np.nanmax, np.nanmin, np.nanvar, np.nanstd)], [(5, 2)]
    ),
    "average": Example(lambda x: (np.average(x, 1, [1, 2, 4]), np.average(x, weights=np.ones((5, 3)))), [(5, 3)]),
    "vector norms": Example(
        lambda x: [np.linalg.norm(x, order, 0) for order in (None, 0, 1, 3, np.inf, -np.inf)],
        [(5, 3)],
        ["float64", "int8", "complex64"],
    ),
    "matrix norms": Example(
        lambda x: [np.linalg.norm(x, order, (2, 0), True) for order in ("fro", 1, -1, np.inf, -np.inf)], [(3, 2, 3)]
    ),
    "whole norm": Example(lambda x: (np.linalg.norm(x), np.linalg.vector_norm(x, ord=1)), [(3, 2, 3)]),
    "trace": Example(lambda x: (x.trace(), np.trace(x, 1), np.linalg.multi_dot([x[:, 0], x, x.T])), [(5, 3)]),
}

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.mark.parametrize("name", STATISTICS)
def test_statistic_gives_numpys_answer_and_gradient(name):
    checker.check_values(name, STATISTICS[name], infinities=name != "trace")
    if name != "var of other dtypes":
        checker.check_gradients(name, STATISTICS[name])


def by_rows(function, *arrays):
    return checker.simulate(function, list(map(np.asarray, arrays)), [ROWS] * len(arrays))[0]


def of_addends(function, *addends):
    g, first = bx.Graph(), np.asarray(addends[0])
    g.output("y", function(g.input("x", first.shape, first.dtype, MESH.layout(P()))))
    x = bx.from_shards(dict(enumerate(map(np.asarray, addends))), MESH.layout(P()), first.shape)
    return bx.compile(g).simulate(x=x)["y"].numpy().tolist()


def test_scalar_is_added_to_a_sum_once():
    assert by_rows(lambda x: x.sum() + 5, np.arange(1, 7)) == 26


def test_pending_sum_is_finished_before_a_cast():
    addends = [0.75, 1.5, 2], [0.75, 1.5, -2]
    assert of_addends(lambda x: x.astype(int), *addends) == [1, 3, 0]
    assert of_addends(lambda x: x.astype(bool), *addends) == [True, True, False]


def test_pending_sum_wraps_before_it_is_widened():
    assert of_addends(lambda x: x.sum(), np.int8([100]), np.int8([100])) == -56


def test_pending_sum_is_finished_before_abs_and_clip():
    assert of_addends(abs, [3, -1], [-2, 4]) == [1, 3]
    assert of_addends(lambda x: x.clip(max=2), [3, -1], [-2, 4]) == [1, 2]


def test_all_sees_a_false_on_the_last_rank():
    assert not by_rows(np.all, [True, True, True, False])


def test_mean_weighs_uneven_shards_by_their_size():
    assert by_rows(np.mean, np.arange(15).reshape(5, 3)) == 7.0


def test_matmul_of_two_uneven_row_splits_counts_every_term():
    np.testing.assert_array_equal(by_rows(np.matmul, np.ones((4, 3)), np.ones((3, 4))), np.full((4, 4), 3))


def test_max_ignores_an_empty_shard():
    assert by_rows(lambda x: x.max(0), [[-3, -7]]).tolist() == [-3, -7]


def test_half_precision_is_accumulated_in_float32():
    assert by_rows(np.mean, np.full(4, 60000, "float16")) == 60000
    assert by_rows(np.dot, np.float16([300, 300, 300, 300]), np.float16([300, 300, -300, -299])) == 300


def test_var_is_accurate_when_the_mean_dwarfs_the_spread():
    assert by_rows(np.var, 1e9 + np.array([4.0, 7, 13, 16])) == 22.5


def test_same_op_on_swapped_layouts_gives_the_same_values():
    mesh, a = bx.Mesh(x=2, y=2), np.arange(15.0).reshape(5, 3)
    for layout in (mesh.layout(S(0), S(1)), mesh.layout(S(1), S(0))):
        np.testing.assert_array_equal(checker.simulate(lambda x: x.sum(0), [a], [layout])[0], a.sum(0))


def test_recorded_array_is_a_copy():
    g, array = bx.Graph(), np.ones(100_000)
    g.output("y", g.input("x", array.shape, float, ROWS) + array)
    array[:] = 7
    assert (bx.compile(g).simulate(x=np.zeros(array.shape))["y"].numpy() == 1).all()


@pytest.mark.parametrize("function", [np.prod, lambda x: np.cumprod(x, 1)])
def test_gradient_of_a_product_is_right_at_zeros(function):
    for row in ([2.0, 0, 3, 5], [2.0, 0, 3, 0], [0.0, 1, 2, 3]):
        checker.check_gradients("zeros", Example(function, [(1, 4)], ["float64"]), [np.array([row])])
