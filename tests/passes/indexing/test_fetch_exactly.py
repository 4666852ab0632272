"""Plans against the bytes that their elements must travel."""

import numpy as np
import pytest

import boxing as bx
from boxing import B, S
from tests.passes.indexing.random_indexing import Program
from tests.passes.indexing.support import check, graph_of, put
from tests.shared_job import on_ranks

LINE, GRID = bx.Mesh(x=3), bx.Mesh(x=2, y=3)


def fires(plan):
    return any(node.op.name == "copy_blocks" for node in plan._compilation.stages["fetch_exactly"])


@pytest.mark.parametrize("seeds", [range(60), pytest.param(range(60, 2000), marks=pytest.mark.long)])
def test_random_programs_send_about_what_their_elements_need(seeds):
    close = 0
    for seed in seeds:
        program = Program(seed)
        plan, bound = bx.compile(program.graph()), program.bound()
        check(plan, program, program.shapes)
        assert plan.bytes_received <= 2 * bound, seed
        close += plan.bytes_received <= 1.1 * bound
    assert close >= 0.95 * len(seeds)


def check_programs(ranks):
    fired = 0
    for seed in range(12):
        program = Program(seed, ranks)
        plan = bx.compile(program.graph())
        fired += fires(plan)
        with plan.load() as exe:
            check(plan, program, program.shapes, exe)
    return fired


@pytest.mark.parametrize("ranks", [3, 6])
def test_random_programs_give_numpys_bits_on_real_ranks(ranks):
    assert min(on_ranks(ranks, check_programs, ranks)) >= 2


def half_overwritten(x, y):
    """Half the columns of the mirrored rows are never read."""
    mirrored = np.pad(x[::-1] * y[0, :, None].T, ((0, 0), (1, 0)), constant_values=3)[:, :-1]
    return put(mirrored, np.s_[:, [0, 1, 2, 5, 6, 9]], y[:, :6])


LAYOUTS = [LINE.layout(S(0)), LINE.layout(S(0, [5, 0, 7])), GRID.layout(B, S(0)), GRID.layout(S(1), S(0))]


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_elements_are_followed_through_pads_transposes_and_broadcasts(layout):
    plan = bx.compile(graph_of(half_overwritten, [(12, 12)] * 2, [layout] * 2))
    check(plan, half_overwritten, [(12, 12)] * 2)
    assert fires(plan)
    if layout == LAYOUTS[0]:
        # The outer ranks swap four rows of six columns, and two ranks take six elements of y[0].
        assert plan.bytes_received == (2 * 4 * 6 + 2 * 6) * 8


def test_what_is_never_read_is_never_computed():
    def inverted(x):
        return put(1 / x[::-1], np.s_[:, ::2], 0)

    x = np.tile([0.0, 1.0], (12, 6))
    plan = bx.compile(graph_of(inverted, [x.shape], [LAYOUTS[0]]))
    with np.errstate(all="raise"):
        np.testing.assert_array_equal(plan.simulate(x0=x)["y0"].numpy(), x)


def test_long_copies_are_made_only_to_spare_a_slower_link():
    g = graph_of(lambda x: put(x[::-1], np.s_[:, 1::2], 0), [(3000, 3000)], [LAYOUTS[0]])
    assert not fires(bx.compile(g, topology=bx.Topology(copy_bandwidth=1e9)))
    assert bx.compile(g, topology=bx.Topology(ranks_per_host=1)).bytes_received == 2 * 1000 * 1500 * 8
