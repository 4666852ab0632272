"""Composites written as a newcomer would write them."""

from dataclasses import dataclass

import numpy as np
import pytest

import boxing as bx
from boxing import S
from boxing.ir import Rule, Spec, packets
from boxing.ops.composite import Composite
from boxing.ops.local import per_shard
from boxing.recording import apply
from tests.ops import checker

LINE = bx.Mesh(x=3)
X = np.random.default_rng(0).integers(-9, 9, (7, 5)).astype(float)


class Matrix(Composite):
    def infer(self, x):
        return x

    def rule(self, x):
        return Rule([range(2)], [range(2)], across=range(2))


@dataclass(frozen=True)
class SortBothWays(Matrix):
    """As a 2-D FFT goes: along the rows, a transpose, and along the columns."""

    def kernel(self, shard, x, out):
        out[...] = np.sort(np.sort(x, 1), 0)

    def decompose(self, layouts, x):
        mesh = x.layout.mesh
        return np.sort(np.sort(x.to(mesh.spec(mesh.names)), 1).to(mesh.spec(None, mesh.names)), 0)


@dataclass(frozen=True)
class Ramped(Matrix):
    """With another composite, a constant, a reduction and a step that nothing reads."""

    def kernel(self, shard, x, out):
        out[...] = x.cumsum(0) * np.arange(5) - x.sum(0)

    def decompose(self, layouts, x):
        x.to(x.layout.whole_along(0, 1))
        return x.cumsum(0) * np.arange(5) - x.sum(0)


def _deal(shard, x, out):
    for receiver, packet in enumerate(out[0]):
        packets.fill(packet, x[x % len(out[0]) == receiver])


def _count(shard, received, out, length):
    out[0] = np.bincount(np.concatenate([packets.contents(each) for each in received[:, 0]]), minlength=length)


@dataclass(frozen=True)
class Histogram(Composite):
    """Each value goes to the rank that its remainder names, as a sample sort deals its buckets."""

    def infer(self, x):
        return Spec((8,), np.dtype(np.int64))

    def rule(self, x):
        return Rule([["value"]], [[None]], across=["value"])

    def decompose(self, layouts, x):
        mesh = x.layout.mesh
        dealt = per_shard(_deal, [x], packets.packets((mesh.size, mesh.size), len(x), x.dtype), mesh.layout(S(0)))
        counts = Spec((mesh.size, 8), np.dtype(np.int64))
        return per_shard(_count, [dealt.to(mesh.layout(S(1)))], counts, mesh.layout(S(0)), length=8).sum(0)


def compiled(function, array, layout):
    return bx.compile(checker.record(function, [array], [layout]))


def kinds(plan):
    return [collective.kind for collective in plan.collectives]


@pytest.mark.parametrize("mesh", [LINE, bx.Mesh(x=3, y=2)], ids=["3", "6"])
@pytest.mark.parametrize("op", [SortBothWays(), Ramped()], ids=["transposes", "nested"])
def test_steps_give_what_the_kernel_gives_on_every_layout(op, mesh):
    expected, rng = np.empty_like(X), np.random.default_rng(0)
    op.kernel(None, X, expected)
    for layout in checker.layouts_of(mesh, X.shape, X.dtype):
        if all(kind == "sum" for _, kind in layout.partial):
            results = compiled(lambda x: apply(op, x), X, layout).simulate(a0=checker.distributed(rng, X, layout))
            np.testing.assert_array_equal(results["0"].numpy(), expected)


def test_result_stays_where_the_last_step_leaves_it():
    g = bx.Graph()
    y = apply(SortBothWays(), g.input("x", X.shape, X.dtype, LINE.layout(S(0))))
    g.output("y", y)
    assert y.layout == LINE.layout(S(1)) and kinds(bx.compile(g)) == ["all_to_all"]


def test_boxings_of_two_composites_share_a_collective():
    g = checker.record(lambda x, y: (x.cumsum(0), y.cumsum(0)), [X, X], [LINE.layout(S(0))] * 2)
    assert kinds(bx.compile(g)) == ["all_gather"]


def test_step_that_nothing_reads_sends_nothing():
    plan = compiled(lambda x: apply(Ramped(), x), X, LINE.layout(S(1)))
    assert kinds(plan) == []


def check_run_time_lengths(mesh, transport):
    for dtype in np.int8, np.int32:
        with compiled(lambda x: apply(Histogram(), x), np.zeros(5, dtype), mesh.layout(S(0))).load(
            transport=transport
        ) as exe:
            for values in [7, 1, 1, 4, 2], [0] * 5, [5, 6, 3, 3, 7]:
                counts = exe(a0=np.array(values, dtype))["0"].numpy()
                assert counts.tolist() == np.bincount(values, minlength=8).tolist()


@pytest.mark.parametrize("ranks", [3, 6])
def test_packets_carry_other_lengths_in_each_run(ranks):
    check_run_time_lengths(bx.Mesh(x=ranks), "simulate")
