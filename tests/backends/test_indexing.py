"""Compiled look-ups, counts and argmax."""

import numpy as np
import pytest

import boxing as bx
from boxing.ops.indexing.gather import Take
from boxing.ops.indexing.scatter import Update
from boxing.ops.reductions.counting import Bincount
from boxing.ops.reductions.extremes import ArgExtreme
from tests.backends.support import checked, noise, planned, results_of, whole_numbers

pytest.importorskip("llvmlite")
pytestmark = pytest.mark.usefixtures("tiny")

ROWS = bx.Mesh(x=3).layout(bx.S(0, [50, 0, 21]))
WHOLE = ROWS.mesh.layout()


@pytest.fixture
def only_compiled(monkeypatch):
    for op, method in (Take, "kernel"), (Bincount, "kernel"), (ArgExtreme, "bind"):
        monkeypatch.setattr(op, method, lambda *_, **__: pytest.fail("it was left to NumPy"))


def indices(low, high, dtype):
    return np.random.default_rng(0).integers(low, high, 71).astype(dtype)


@pytest.mark.usefixtures("only_compiled")
@pytest.mark.parametrize(("low", "kind", "dtype"), [(-200, "i8", "f8"), (0, "u1", "?"), (-100, "i2", "c8")])
def test_take(low, kind, dtype):
    arrays = [noise(200, 3, dtype=dtype), noise(71, 200, dtype=dtype), indices(low, 200, kind), indices(low, 9, kind)]
    checked(lambda a, b, i, j: [a[i], b[:, j]], arrays, [WHOLE, ROWS, ROWS, WHOLE])


@pytest.mark.usefixtures("only_compiled")
@pytest.mark.parametrize("kind", ["i8", "u1"])
def test_bincount(kind):
    arrays = [indices(120, 140, kind), whole_numbers(71, dtype="f8")]
    checked(
        lambda i, w: [np.bincount(i, minlength=150), np.bincount(i, w, 150)], arrays, [ROWS.mesh.layout(bx.S(0))] * 2
    )


def added_at(table, index, values=1):
    table = table * 2
    np.add.at(table, index, values)
    return table


@pytest.mark.parametrize("dtype", ["f8", "f4", "i4"])
@pytest.mark.parametrize("layout", [WHOLE, ROWS.mesh.layout(bx.S(0))])
def test_add_at(monkeypatch, layout, dtype):
    if layout == WHOLE:
        monkeypatch.setattr(Update, "kernel", lambda *_, **__: pytest.fail("it was left to NumPy"))
    arrays = [whole_numbers(9, dtype=dtype), indices(-9, 9, "i2"), whole_numbers(71, dtype=dtype)]
    checked(lambda a, i, x: [added_at(a, i, x), added_at(a, i), a + 1], arrays, [WHOLE, layout, layout], 1e-30)


@pytest.mark.parametrize(
    "function", [lambda a, i: [a[i]], lambda a, i: [np.bincount(i, minlength=9)], lambda a, i: [added_at(a, i)]]
)
@pytest.mark.parametrize("bad", [9, -10, 2**62, -(2**63)])
def test_a_bad_index_raises_as_it_does_in_numpy(function, bad):
    arrays = [whole_numbers(9), indices(0, 9, "i8")]
    plan = planned(function, arrays, [WHOLE, ROWS])
    wrong = arrays[1].copy()
    wrong[60] = bad
    with pytest.raises(IndexError, match=f"test_indexing.py.* {bad}"):
        results_of(plan, [arrays[0], wrong])
    np.testing.assert_array_equal(results_of(plan, arrays), function(*arrays))


@pytest.mark.usefixtures("only_compiled")
@pytest.mark.parametrize("dtype", ["f8", "f4", "u1", "i8", "?"])
def test_argmax_finds_the_first_best_or_the_first_nan(dtype):
    x = whole_numbers(71, 30, 17, dtype="i1").astype(dtype)
    if x.dtype.kind == "f":
        x[noise(*x.shape) > 1.7] = np.nan
    checked(lambda x: [x.argmax(2), x.argmin(1), x[:, 0, ::-2].argmin(1, keepdims=True)], [x], [ROWS])
