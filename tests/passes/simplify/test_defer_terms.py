import numpy as np
import pytest

import boxing as bx
from boxing import P, S
from tests.passes.support import Case, traffic

MESH = bx.Mesh(x=3)
ROWS, WHOLE, ADDENDS = MESH.layout(S(0)), MESH.layout(), MESH.layout(P())


@pytest.mark.parametrize(
    "function",
    [
        lambda d, c: d + 1,
        lambda d, c: (d + 1).sum(),
        lambda d, c: (1 - d) * 0.1,
        lambda d, c: (d + c).sum(),
        lambda d, c: (d + 1) * 2 + d,
        lambda d, c: (np.concatenate([d, c]) + np.concatenate([c, d])).sum(),
        lambda d, c: (np.where(np.arange(50) < 9, c, d) + d).sum(),
    ],
)
def test_a_finished_term_is_not_rounded_away_in_one_ranks_addend(function):
    case = Case()
    a = np.repeat(np.float32([[2**30], [0], [0]]), 50, 1)
    b, c = a[::-1], np.ones(50, "float32")
    difference = case.given(a, ROWS).sum(0) - case.given(b, ROWS).sum(0)
    case.output(function(difference, case.given(c, WHOLE)), function(a.sum(0) - b.sum(0), c), exact=True)
    case.compile()


@pytest.mark.parametrize(
    "function",
    [
        lambda p, q, r, c: sum([p, q, r]),
        lambda p, q, r, c: (p + 1) * 2 - (3 - q) / 4 + r,
        lambda p, q, r, c: c + p + q + r,
        lambda p, q, r, c: np.zeros(6) - p - (c - q) - r,
    ],
)
@pytest.mark.parametrize("reduced", [False, True])
def test_sums_share_one_all_reduce_across_finished_terms(function, reduced):
    case = Case()
    tensors, arrays = zip(*(case.input((6,), layout) for layout in (ADDENDS, ADDENDS, ADDENDS, WHOLE)))
    sums = [bx.all_reduce(each, "x") if reduced else each for each in tensors[:3]]
    case.output(function(*sums, tensors[3]), function(*arrays), WHOLE)
    assert traffic(case.compile()) == [("all_reduce", 2 * 2 * 6 * 8)]
