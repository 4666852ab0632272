import boxing as bx
from boxing import S
from tests.passes.support import Case, traffic

MESH = bx.Mesh(x=3)
ROWS, COLUMNS = MESH.layout(S(0)), MESH.layout(S(1))
SHAPE, N = (12, 6), 12 * 6 * 8
OTHER = bx.Mesh(y=2, ranks=[3, 4]).layout(S(0))


def test_shrink_first_sends_the_smaller_tensor_to_another_mesh():
    case = Case()
    x, a = case.input(SHAPE, ROWS)
    moved = x.to(bx.Mesh(y=2, ranks=[3, 4]).layout(S(0)))
    case.output(moved.astype("float32")[:, :3], a.astype("float32")[:, :3])
    assert traffic(case.compile()) == [("exchange", N // 4)]


def test_shrink_first_leaves_a_widening_cast_after_the_move():
    case = Case()
    x, a = case.input(SHAPE, ROWS)
    case.output(x.to(bx.Mesh(y=2, ranks=[3, 4]).layout(S(0))).astype("complex128"), a.astype("complex128"))
    assert traffic(case.compile()) == [("exchange", N)]


def test_shrink_first_sees_through_a_transpose():
    case = Case()
    x, a = case.input(SHAPE, ROWS)
    case.output(x.to(OTHER).T[:2], a.T[:2])
    assert traffic(case.compile()) == [("exchange", N // 3)]


def test_shrink_first_combines_tensors_before_they_go_to_another_mesh():
    case = Case()
    (x, a), (y, b) = case.input(SHAPE, ROWS), case.input(SHAPE, ROWS)
    case.output(x.to(OTHER) * y.to(OTHER), a * b)
    assert traffic(case.compile()) == [("exchange", N)]


def test_shrink_first_leaves_tensors_that_lie_differently():
    case = Case()
    (x, a), (y, b) = case.input(SHAPE, ROWS), case.input(SHAPE, COLUMNS)
    case.output(x.to(OTHER) * y.to(OTHER), a * b)
    assert traffic(case.compile()) == [("exchange", 2 * N)]
