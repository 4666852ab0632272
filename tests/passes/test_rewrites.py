"""The passes that rewrite a graph before it has layouts: dead_code, share, collapse_chains and shrink_first."""

import numpy as np

import boxing as bx
from boxing import P, S
from tests.passes.support import Case, kinds, traffic

MESH = bx.Mesh(x=3)
WHOLE, ROWS, COLUMNS, PENDING = MESH.layout(), MESH.layout(S(0)), MESH.layout(S(1)), MESH.layout(P())
SHAPE, N = (12, 6), 12 * 6 * 8


def test_dead_code_drops_a_boxing_that_nothing_reads():
    case = Case()
    x, a = case.input(SHAPE, ROWS)
    x.to(WHOLE)
    case.output(x + 1, a + 1)
    assert kinds(case.compile(optimize=False)) == []
    assert kinds(case.compile(optimize=False, disable=["dead_code"])) == ["all_gather"]


def test_collapse_chains_makes_an_all_reduce_of_a_scatter_and_a_gather():
    case = Case()
    x, a = case.input(SHAPE, PENDING)
    case.output(bx.all_gather(bx.reduce_scatter(x, "x", 0), "x"), a)
    assert traffic(case.compile()) == [("all_reduce", 4 * N)]
    assert kinds(case.compile(disable=["collapse_chains"])) == ["reduce_scatter", "all_gather"]


def test_collapse_chains_drops_a_round_trip_through_any_layouts():
    case = Case()
    x, a = case.input(SHAPE, ROWS)
    case.output(x.to(WHOLE).to(bx.Mesh(y=2, ranks=[4, 3]).layout(S(1))).to(PENDING).to(ROWS), a)
    assert kinds(case.compile()) == []


def test_collapse_chains_leaves_one_boxing_that_names_every_line():
    case = Case()
    x, a = case.input(SHAPE, ROWS)
    gathered = x.to(WHOLE)
    case.output(gathered.to(COLUMNS), a)
    plan = case.compile()
    assert traffic(plan) == [("all_to_all", N * 2 // 3)]
    assert len(plan.collectives[0].sources) == 2


def test_collapse_chains_keeps_a_stop_that_is_read():
    case = Case()
    x, a = case.input(SHAPE, ROWS)
    gathered = x.to(WHOLE)
    case.output(gathered, a)
    case.output(gathered.to(ROWS), a)
    assert traffic(case.compile()) == [("all_gather", 2 * N)]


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


OTHER = bx.Mesh(y=2, ranks=[3, 4]).layout(S(0))


def test_collapse_chains_sees_through_transposes():
    case = Case()
    (x, a), (y, b) = case.input(SHAPE, PENDING), case.input(SHAPE, ROWS)
    case.output(x.to(ROWS).T.to(WHOLE), a.T)
    case.output(y.to(OTHER).T, b.T, COLUMNS)
    assert traffic(case.compile()) == [("all_reduce", 4 * N)]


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
