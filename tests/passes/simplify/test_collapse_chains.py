from dataclasses import dataclass

import pytest

import boxing as bx
from boxing import P, S
from boxing.ir import Op, Rule, Spec
from boxing.recording import apply
from tests.passes.support import Case, kinds, traffic

MESH = bx.Mesh(x=3)
WHOLE, ROWS, COLUMNS, PENDING = MESH.layout(), MESH.layout(S(0)), MESH.layout(S(1)), MESH.layout(P())
SHAPE, N = (12, 6), 12 * 6 * 8
OTHER = bx.Mesh(y=2, ranks=[3, 4]).layout(S(0))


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


def test_collapse_chains_sees_through_transposes():
    case = Case()
    (x, a), (y, b) = case.input(SHAPE, PENDING), case.input(SHAPE, ROWS)
    case.output(x.to(ROWS).T.to(WHOLE), a.T)
    case.output(y.to(OTHER).T, b.T, COLUMNS)
    assert traffic(case.compile()) == [("all_reduce", 4 * N)]


@dataclass(frozen=True)
class Swap(Op):
    def infer(self, x):
        return Spec(x.shape[::-1], x.dtype)

    def rule(self, x):
        return Rule.rearranging([range(2)], (1, 0))

    def kernel(self, shard, x, out):
        out[...] = x.T


@pytest.mark.parametrize(("permutes", "expected"), [(True, []), (False, ["all_gather"])])
def test_collapse_chains_sees_through_any_op_that_only_permutes(permutes, expected, monkeypatch):
    monkeypatch.setattr(Swap, "only_permutes", permutes)
    case = Case()
    x, a = case.input(SHAPE, ROWS)
    case.output(apply(Swap(), x.to(WHOLE)), a.T, COLUMNS)
    assert kinds(case.compile(disable=["infer_layouts"])) == expected
