import warnings

import pytest

import boxing as bx
from boxing import S
from tests.passes.support import Case, kinds

MESH = bx.Mesh(x=3)
WHOLE, ROWS = MESH.layout(), MESH.layout(S(0))


def test_implicit_communication_warns_or_raises_at_the_users_line():
    case = Case()
    x, a = case.input((7, 3), ROWS)
    case.output(x - x.mean(0) ** 2, a - a.mean(0) ** 2, ROWS)
    with pytest.warns(bx.BoxingWarning, match=r"test_implicit.py:\d+: .*reduces a split dim"):
        case.compile(implicit="warn")
    with pytest.raises(bx.BoxingError, match="all_reduce"):
        case.compile(implicit="error")


@pytest.mark.parametrize("optimize", [True, False])
def test_boxing_calls_and_output_layouts_are_not_implicit(optimize):
    case = Case()
    x, a = case.input((7, 3), ROWS)
    case.output(x - bx.all_reduce(x.mean(0), "x") ** 2, a - a.mean(0) ** 2, WHOLE)
    case.output(2 * (x.T @ x), 2 * (a.T @ a), WHOLE)
    with warnings.catch_warnings(action="error"):
        assert kinds(case.compile(implicit="error", optimize=optimize))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_reduction_that_was_asked_for_is_not_implicit(dtype):
    case = Case()
    x, a = case.input((6, 4), ROWS, dtype)
    case.output(bx.all_reduce(x.sum(0), "x"), a.sum(0))
    case.output((x.T @ x).to(MESH.layout()), a.T @ a)
    assert kinds(case.compile(implicit="error")) == ["all_reduce"]
