import numpy as np

import boxing as bx
from boxing import S
from tests.passes.support import Case, kinds, traffic

MESH = bx.Mesh(x=3)
WHOLE, ROWS = MESH.layout(), MESH.layout(S(0))
SHAPE, N = (12, 6), 12 * 6 * 8


def test_share_does_the_same_boxing_of_one_value_once():
    case = Case()
    x, a = case.input(SHAPE, ROWS)
    case.output(np.sort(x.to(WHOLE), axis=None), np.sort(a, axis=None))
    case.output(x.to(WHOLE), a)
    assert traffic(case.compile()) == [("all_gather", 2 * N)]
    assert case.compile(optimize=False).bytes_received == 4 * N


def test_share_keeps_apart_constants_that_only_compare_equal():
    case = Case()
    x, a = case.input(SHAPE, ROWS)
    case.output(np.copysign(x, 0.0), np.copysign(a, 0.0))
    case.output(np.copysign(x, -0.0), np.copysign(a, -0.0))
    assert kinds(case.compile()) == []
