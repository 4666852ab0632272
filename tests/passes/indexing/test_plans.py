"""An expert's collectives and bytes, in every spelling."""

from functools import partial

import numpy as np
import pytest

import boxing as bx
from boxing import B, S
from tests.passes.indexing import programs
from tests.passes.indexing.programs import ROLLS, SPELLINGS, along, filtered, joined_roll, pressure_sweep
from tests.passes.indexing.support import check, graph_of, put, traffic

LINE, GRID = bx.Mesh(x=3), bx.Mesh(x=2, y=3)
LAYOUTS = [LINE.layout(S(0)), LINE.layout(S(1)), GRID.layout(S(0), S(1)), GRID.layout(S(0), S(0)), GRID.layout(B, S(1))]
on_every_layout = pytest.mark.parametrize("layout", LAYOUTS, ids=str)
in_every_spelling = pytest.mark.parametrize("at", SPELLINGS.values(), ids=SPELLINGS)


def planned(function, shapes, layout, dtype="float64", **options):
    return bx.compile(graph_of(function, shapes, [layout] * len(shapes), dtype), **options)


@on_every_layout
@in_every_spelling
def test_a_boundary_row_sends_nothing(layout, at):
    def neumann(p):
        for dim in 0, 1:
            p = put(p, along(dim, at(0)), p[along(dim, at(1))])
            p = put(p, along(dim, at(-1)), 2 * p[along(dim, at(-2))] - p[along(dim, at(-3))])
        return p

    assert traffic(neumann, [(25, 19)], layout) == (0, 0)


def test_boundary_elements_and_parts_of_rows_send_nothing():
    assert traffic(lambda p: put(put(p, 0, 2 * p[1] - p[2]), -1, p[-2]), [(13,)], LINE.layout(S(0))) == (0, 0)
    for layout in LAYOUTS:
        assert traffic(lambda p: put(p, np.s_[0, 1:-1], (p[1] * p[2])[1:-1]), [(25, 19)], layout) == (0, 0)
        assert traffic(lambda p: put(p, (0, 0), (p[0, 1] + p[1][0]) / 2), [(25, 19)], layout) == (0, 0)


def test_a_computed_row_stays_with_its_owner_though_it_is_then_read_in_parts():
    def rolled(p):
        return np.roll(put(p, 0, p[1] * 2 + p[2]), 2, 1)

    assert traffic(rolled, [(25, 19)], LINE.layout(S(0)), disable=["fetch_exactly"]) == (0, 0)


def test_a_row_that_leaves_the_graph_is_still_on_every_rank():
    g = bx.Graph()
    p = g.input("p", (9, 4), "float64", LINE.layout(S(0)))
    g.output("row", row := p[1] * 2)
    g.output("p", p.at[0].set(row))
    assert row.layout == LINE.layout(B) == bx.compile(g).simulate(p=np.ones((9, 4)))["row"].layout


@in_every_spelling
@pytest.mark.parametrize("in_turn", [False, True])
@pytest.mark.parametrize("dim", range(3))
def test_periodic_ghost_planes_send_two_planes(at, in_turn, dim):
    def periodic(p):
        first = put(p, along(dim, at(0)), p[along(dim, at(-2))])
        return put(first, along(dim, at(-1)), (first if in_turn else p)[along(dim, at(1))])

    for layout in bx.Mesh(x=64).layout(S(dim)), bx.Mesh(x=8, y=8).layout(S(dim), S((dim + 1) % 3)):
        plan = planned(periodic, [(512,) * 3], layout)
        assert (len(plan.collectives), plan.bytes_received) == (1, 4 << 20)
    assert traffic(periodic, [(7, 7, 7)], LINE.layout(S(dim))) == (1, 2 * 49 * 8)


@on_every_layout
@pytest.mark.parametrize("dim", [0, 1])
@pytest.mark.parametrize("rows", [[1, 9, 10, 22], [22, 1, -2, 9, 1], np.arange(24) % 5 == 1], ids=str)
def test_rows_assigned_by_a_list_stay_with_their_owners(layout, dim, rows):
    here, beside = along(dim, rows), along(dim, np.arange(24)[rows] ^ 1)

    def assigned(p, q):
        return [put(p, here, q[here]), put(p, here, 2 * p[beside] + q[here]), put(p, here, q[beside], adds=True)]

    assert traffic(assigned, [(24, 24)] * 2, layout) == (0, 0)


def test_rows_assigned_by_a_list_stay_with_their_owners_on_many_ranks():
    def swapped(p, rows):
        return put(p, rows, 2 * p[rows ^ 1])

    layout = bx.Mesh(x=256).layout(S(0))
    for rows in np.arange(1024), np.array([900, 1, 903, 77]):
        assert not planned(partial(swapped, rows=rows), [(1024, 10)], layout).collectives
    assert traffic(partial(swapped, rows=np.array([70, 2, 37])), [(120, 3)], bx.Mesh(x=40).layout(S(0))) == (1, 3 * 8)


def test_only_the_assigned_rows_that_change_owner_move():
    moved = traffic(lambda p: put(p, [11, 0, 5], p[[1, 2, 6]]), [(12, 10)], LINE.layout(S(0)))
    assert moved == (1, 10 * 8)


@pytest.mark.parametrize("length", [4096, 1 << 20])
def test_a_filter_fetches_one_halo(length):
    plan = planned(filtered, [(length,)], bx.Mesh(x=4).layout(S(0)))
    check(plan, filtered, [(length,)])
    assert [each.kind for each in plan.collectives] == ["exchange"]
    assert plan.bytes_received == 3 * 30 * 8
    if length > 4096:
        assert plan.peak_bytes < 4.2 * length // 4 * 8


@pytest.mark.parametrize("dim", [0, 1])
def test_a_filter_fetches_one_halo_along_any_dim(dim):
    function, cuts = partial(filtered, taps=9, dim=dim), (1, 2)[dim]
    assert traffic(function, [(60, 60)], GRID.layout(S(0), S(1))) == (1, cuts * 8 * 60 * 8)


@pytest.mark.parametrize("roll", ROLLS.values(), ids=ROLLS)
@pytest.mark.parametrize("step", ["streamed_by_stack", "streamed_in_place", "collided_and_streamed"])
def test_a_lattice_boltzmann_step_is_one_exchange(roll, step):
    function, shape = partial(getattr(programs, step), roll=roll), (9, 12, 18)
    # Six of the nine velocities cross each cut.
    assert traffic(function, [shape], LINE.layout(S(1))) == (1, 6 * 3 * 18 * 8)
    assert traffic(function, [shape], LINE.layout(S(2))) == (1, 6 * 3 * 12 * 8)
    # A block of 6 x 6 takes a side for each of four velocities, and two sides for each of the other four.
    assert traffic(function, [shape], GRID.layout(S(1), S(2))) == (1, 6 * (4 * 6 + 4 * 11) * 8)


@on_every_layout
@in_every_spelling
def test_a_cavitys_pressure_sweep_is_one_exchange(layout, at):
    cuts = sum(layout.mesh.count(split.axes) - 1 for split in layout.splits) * layout.mesh.count(layout.replica_axes)
    assert traffic(partial(pressure_sweep, at=at), [(26, 26)] * 2, layout) == (1, cuts * 2 * 24 * 8)


@pytest.mark.parametrize("roll", [np.roll, joined_roll])
@pytest.mark.parametrize("shift", [1, -1])
def test_a_roll_is_one_exchange(roll, shift):
    plan = planned(lambda k: roll(k, shift, 0), [(8, 4096, 4096)], bx.Mesh(cp=8).layout(S(0)), "float32")
    assert (len(plan.collectives), plan.bytes_received) == (1, 8 * (64 << 20))
    for dim, cuts in enumerate(GRID.shape):
        assert traffic(lambda x, dim=dim: roll(x, shift, dim), [(12, 12)], LAYOUTS[2]) == (1, cuts * 12 * 8)
