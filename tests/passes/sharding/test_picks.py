"""How far picked floats travel before they are combined."""

import ml_dtypes
import numpy as np
import pytest

import boxing as bx
from boxing import P, S
from tests.passes.support import Case, traffic

MESH = bx.Mesh(x=3)
ROWS, WHOLE, ADDENDS = MESH.layout(S(0)), MESH.layout(), MESH.layout(P())
INDEX = np.arange(40) * 37 % 300


@pytest.mark.parametrize("dtype", ["float16", ml_dtypes.bfloat16, "float32", "float64", "complex64", "complex128"])
@pytest.mark.parametrize("layout", [WHOLE, MESH.layout(S(1)), bx.Mesh(x=1, ranks=[1]).layout()])
def test_picks_keep_every_bit_even_of_signalling_nans(dtype, layout):
    table = np.random.default_rng(0).integers(0, 256, (300, 1024), np.uint8).view(dtype)
    table[::2, :2] = [0.0, -0.0]
    case = Case()
    case.graph.output("y", case.given(table, ROWS)[case.given(INDEX, WHOLE)], layout)
    assert bx.compile(case.graph).simulate(**case.values)["y"].numpy().tobytes() == table[INDEX].tobytes()


@pytest.mark.parametrize("optimize", [True, False])
def test_users_can_treat_picks_as_addends(optimize):
    case, table = Case(), np.resize([-0.0, 0.0, -np.inf, 1e8, -3.0], (300, 4))
    picks = case.given(table, ROWS)[case.given(INDEX, WHOLE)]
    assert picks.layout == ADDENDS
    for tensor in bx.all_reduce(picks, "x"), bx.reduce_scatter(picks, "x", 1), picks.to(ADDENDS), picks:
        case.output(tensor, table[INDEX], exact=True)
        case.output(tensor, table[INDEX], ADDENDS, exact=True)
    case.compile(optimize=optimize)


def test_a_sum_of_picks_reduces_only_its_result():
    case, table = Case(), np.arange(1200.0).reshape(300, 4)
    picks = case.given(table, ROWS)[case.given(INDEX, WHOLE)]
    case.output(np.where(INDEX[:, None] > 9, picks, 0).sum(0), table[INDEX[INDEX > 9]].sum(0), WHOLE, exact=True)
    assert traffic(case.compile()) == [("all_reduce", 2 * 2 * 4 * 8)]


@pytest.mark.parametrize("dtype", [np.longdouble, ml_dtypes.float8_e5m2])
def test_the_widest_and_narrowest_floats_can_be_picked(dtype):
    case, table = Case(), np.resize([-0.0, 0.0, -np.inf, 2.0, -3.0], (300, 4)).astype(dtype)
    case.graph.output("y", case.given(table, ROWS)[case.given(INDEX, WHOLE)], WHOLE)
    picks = bx.compile(case.graph).simulate(**case.values)["y"].numpy()
    assert picks.astype(float).tobytes() == table[INDEX].astype(float).tobytes()
