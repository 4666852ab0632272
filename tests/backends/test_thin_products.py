"""Tall, thin products as compiled loops. Whole numbers make every order of summing give the same bits."""

import numpy as np
import pytest

import boxing as bx
from boxing.backends import capabilities
from boxing.backends.llvm import thin_products
from tests.backends.support import checked, whole_numbers

pytest.importorskip("llvmlite")
pytestmark = pytest.mark.skipif(not capabilities.has_fma(), reason="the loops use fused products")

ROWS = bx.Mesh(x=3).layout(bx.S(0, [203, 0, 98]))
WHOLE = ROWS.mesh.layout()


@pytest.fixture(autouse=True)
def forms(monkeypatch):
    """Those that were compiled."""
    seen, text = [], thin_products._text
    monkeypatch.setattr(capabilities, "of_this_process", lambda: capabilities.Capabilities(True, False, True))
    monkeypatch.setattr(thin_products, "TALL", 64)
    monkeypatch.setattr(thin_products, "DEPTH_BYTES", 2048)
    monkeypatch.setattr(thin_products, "_text", lambda form: seen.append(form) or text(form))
    return seen


@pytest.mark.parametrize(("dtype", "depth", "columns"), [("f8", 2, 3), ("f8", 13, 19), ("f4", 40, 8), ("f4", 7, 42)])
def test_both_kinds_on_uneven_shards(forms, dtype, depth, columns):
    shapes = (301, depth), (columns, depth), (301, columns)
    arrays = [whole_numbers(*shape, dtype=dtype) for shape in shapes]
    checked(lambda a, b, c: [a @ b.T, a.T @ c], arrays, [ROWS, WHOLE, ROWS], tolerance=1e-30)
    assert {(form.rows, form.depth) for form in forms} == {(0, depth), (depth, 0)}


def test_strided_and_stacked_operands():
    def function(a, b):
        wide = a[:, 1:7]
        return [wide @ b[:6], wide.T @ a[:, ::2], wide.T @ wide, b.T @ a.T, a[::-1] @ b, a.reshape(3, 100, 9) @ b]

    checked(function, [whole_numbers(300, 9), whole_numbers(9, 5)], tolerance=1e-30)


def test_nan_stays_in_its_row():
    a = whole_numbers(100, 5)
    a[7, 4], a[98, 0] = np.nan, np.inf
    checked(lambda a, b: [a @ b, a.T @ a], [a, whole_numbers(5, 3) + 3], tolerance=1e-30)


@pytest.mark.parametrize(("shape", "options"), [((63, 4), {}), ((100, 33), {}), ((100, 4), {"reproducible": True})])
def test_other_products_are_left_to_blas(forms, shape, options):
    checked(lambda a: [a.T @ a], [whole_numbers(*shape)], tolerance=1e-30, **options)
    assert not forms
