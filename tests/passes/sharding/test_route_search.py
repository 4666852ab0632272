"""Every layout to every layout, against NumPy and against lower bounds counted element by element."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import boxing as bx
from boxing import B, P, S
from boxing.cost.traffic import deliveries
from boxing.ir import Spec
from boxing.schedule.collective import Hop
from tests.passes.random_programs import random_layout, random_mesh
from tests.passes.support import Case, kinds, traffic

SHAPES = st.lists(st.integers(0, 7), max_size=3).map(tuple)
DTYPES = st.sampled_from(["int8", "int64", "float32", "float64", "complex64"])
SEEDS = st.integers(0, 2**32)
QUICK = settings(max_examples=150, deadline=None, derandomize=True, database=None)


def boxed(shape, source, target, dtype="float64", **options):
    case = Case()
    case.output(*case.input(shape, source, dtype), target)
    return case.compile(**options)


def holds(layout, shape, rank):
    mask = np.zeros(shape, bool)
    if (index := layout.slices(shape, rank)) is not None:
        mask[index] = True
    return mask


def random_pair(seed, shape, reductions):
    rng = np.random.default_rng(seed)
    world = [3, 4, 6, 8][seed % 4]
    first = random_mesh(rng, world, whole=rng.random() < 0.7)
    second = first if rng.random() < 0.6 else random_mesh(rng, world)
    return random_layout(rng, first, shape, reductions), random_layout(rng, second, shape, reductions)


@QUICK
@given(SEEDS, SHAPES, DTYPES)
def test_with_nothing_pending_each_rank_receives_exactly_what_it_lacks(seed, shape, dtype):
    source, target = random_pair(seed, shape, ())
    lacked = sum((holds(target, shape, rank) & ~holds(source, shape, rank)).sum() for rank in target.mesh.ranks)
    plan = boxed(shape, source, target, dtype)
    assert plan.bytes_received == lacked * np.dtype(dtype).itemsize
    assert len(plan.collectives) <= 1


@QUICK
@given(SEEDS, SHAPES, DTYPES)
def test_pending_reductions_of_every_kind_keep_their_value(seed, shape, dtype):
    reductions = ("sum", "prod", "max", "min") + ("avg", "sum") * ("int" not in dtype)
    assert len(boxed(shape, *random_pair(seed, shape, reductions), dtype).collectives) <= 2


MESH = bx.Mesh(a=2, b=3)
N = 12 * 12 * 8


@pytest.mark.parametrize(
    ("source", "target", "expected"),
    [
        ((P(), P()), (B, B), [("all_reduce", 2 * N * 5)]),
        ((P(), P()), (S(0), S(1)), [("reduce_scatter", N * 5)]),
        ((S(0), S(1)), (B, B), [("all_gather", N * 5)]),
        ((S(0), S(1)), (S(0), S(0)), [("all_to_all", N * 2 // 3)]),
        ((P(), B), (B, S(0)), [("all_reduce", 2 * N)]),
        ((P(), B), (S(0), S(0)), [("reduce_scatter", N)]),
        ((S(0), P()), (B, B), [("reduce_scatter", 2 * N), ("all_gather", 5 * N)]),
        ((P(), S(0)), (P(), B), [("all_gather", 2 * 2 * N)]),
        ((S(0), B), (P(), P()), []),
        ((P(), B), (P("avg"), S(1)), []),
    ],
)
def test_route_is_the_one_worked_out_by_hand(source, target, expected):
    assert traffic(boxed((12, 12), MESH.layout(*source), MESH.layout(*target))) == expected


def test_one_rank_to_many_is_a_broadcast_and_back_a_reduce():
    one, many = bx.Mesh(x=1, ranks=[2]).layout(), bx.Mesh(x=3)
    assert traffic(boxed((12, 12), one, many.layout())) == [("broadcast", 2 * N)]
    assert traffic(boxed((12, 12), many.layout(P()), one)) == [("reduce", 2 * N)]


def test_shifted_cuts_are_an_exchange_between_neighbours():
    mesh = bx.Mesh(x=3)
    plan = boxed((12, 12), mesh.layout(S(0)), mesh.layout(S(0, sizes=[5, 4, 3])))
    assert kinds(plan) == ["exchange"]
    assert plan.bytes_received == 2 * 12 * 8


def test_sends_are_spread_over_the_replicas():
    source, target = bx.Mesh(x=3).layout(), bx.Mesh(y=6, ranks=range(3, 9)).layout(S(0))
    hop = Hop(Spec((12,), np.dtype("float32")), source, target)
    senders = Counter(delivery.sources for rank in range(3, 9) for delivery in deliveries(hop, rank))
    assert senders == {(0,): 2, (1,): 2, (2,): 2}
