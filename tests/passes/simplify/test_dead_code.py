import boxing as bx
from boxing import S
from tests.passes.support import Case, kinds

MESH = bx.Mesh(x=3)
WHOLE, ROWS = MESH.layout(), MESH.layout(S(0))
SHAPE = (12, 6)


def test_dead_code_drops_a_boxing_that_nothing_reads():
    case = Case()
    x, a = case.input(SHAPE, ROWS)
    x.to(WHOLE)
    case.output(x + 1, a + 1)
    assert kinds(case.compile(optimize=False)) == []
    assert kinds(case.compile(optimize=False, disable=["dead_code"])) == ["all_gather"]
