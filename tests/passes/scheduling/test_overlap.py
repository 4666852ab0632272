import numpy as np
import pytest

import boxing as bx
from boxing import S
from tests.passes.support import Case

MESH = bx.Mesh(x=3)
ROWS = MESH.layout(S(0))


def steps(plan):
    return [node.op.name for node in plan._compilation.compiled.program]


@pytest.mark.parametrize("independent_first", [True, False])
def test_independent_work_runs_between_a_start_and_its_wait(independent_first):
    case = Case()
    (x, a), (y, b) = case.input((30, 30), ROWS), case.input((30, 30), ROWS)
    if independent_first:
        case.output(np.sort(y), np.sort(b))
    case.output(np.tanh(x.T @ x), np.tanh(a.T @ a))
    if not independent_first:
        case.output(np.sort(y), np.sort(b))
    order = steps(case.compile())
    assert order.index("all_reduce") < order.index("sort") < order.index("wait")
    order = steps(case.compile(disable=["reorder"]))
    assert order.index("wait") == order.index("all_reduce") + 1
