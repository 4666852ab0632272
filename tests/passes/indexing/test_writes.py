"""A write costs what it writes, and a run-time index what it reads."""

import numpy as np
import pytest

import boxing as bx
from boxing import B, S
from boxing.passes.lowering.borrowing import externalise
from boxing.passes.memory.peak_memory import memory_profile
from boxing.recording.view_steps import Axis, Strided
from boxing.schedule.fused import FusedUpdate
from tests.backends.support import heat, program_of
from tests.passes.indexing.programs import pressure_sweep
from tests.passes.indexing.support import put
from tests.shared_job import on_ranks

LINE, GRID = bx.Mesh(x=3), bx.Mesh(x=2, y=3)
LAYOUTS = [LINE.layout(S(0)), LINE.layout(S(1)), GRID.layout(S(0), S(1))]


def stepped(step, layout, size=1024):
    """The plan that applies `step(u, k)` to a variable in each run, once it is checked against NumPy."""
    g, start = bx.Graph(), np.random.default_rng(0).normal(size=(size, size))
    u, k = g.variable("u", start.shape, "float64", layout, init=start), g.input("k", (), "int64", layout.mesh.layout())
    g.assign(u, step(u, k))
    plan = bx.compile(g)
    with plan.load(transport="simulate") as exe:
        exe(k=np.int64(-3))
        np.testing.assert_array_equal(exe.variables["u"].numpy(), step(start, -3))
    return plan


WRITES = {
    "row": lambda u, k: put(u, 0, u[1]),
    "column": lambda u, k: put(u, np.s_[:, 0], u[:, 1]),
    "swap": lambda u, k: put(put(u, 0, u[-2]), -1, u[1]),
    "swap columns": lambda u, k: put(put(u, np.s_[:, 0], u[:, -2]), np.s_[:, -1], u[:, 1]),
    "overlapping": lambda u, k: put(u, np.s_[1:9], u[:8]),
    "list": lambda u, k: put(u, [700, 3], u[[3, 700]]),
    "run-time row": lambda u, k: put(u, k, u[k] * 2),
    "run-time column": lambda u, k: put(u, np.s_[:, k], u[:, k - 1], adds=True),
    "run-time swap": lambda u, k: put(put(u, k, u[0]), 0, u[k]),
    "cavity": lambda u, k: pressure_sweep(u, u),
}


@pytest.mark.parametrize("layout", [bx.Mesh(x=1).layout(B), *LAYOUTS[::2]], ids=str)
@pytest.mark.parametrize("step", WRITES.values(), ids=WRITES)
def test_a_write_needs_no_second_copy_of_its_target(layout, step):
    plan = stepped(step, layout)
    assert plan.peak_bytes < (1.5 if step is WRITES["cavity"] else 1.06) * 8 * 1024**2 / layout.mesh.size
    assert plan.bytes_received <= 12 * 1024 * 8


def test_floyd_warshall_moves_only_row_k():
    plan = stepped(lambda d, k: put(d, np.s_[:], np.minimum(d, d[:, k, None] + d[k])), LINE.layout(S(0)), 300)
    assert (len(plan.collectives), plan.bytes_received) == (1, 2 * 2 * 300 * 8)


def donating(write, layout, shape):
    """The plan of `write(u, v, k)`, which changes the donated `u`."""
    g = bx.Graph()
    u, v = g.input("u", shape, "float64", layout, donate=True), g.input("v", shape, "float64", layout)
    write(u, v, g.input("k", (), "int64", layout.mesh.layout()))
    g.output("u", u, layout)
    return bx.compile(g)


def assert_numpys_bits(run, write, shape, k):
    u, v = np.random.default_rng(0).normal(size=(2, *shape))
    u[::3], v[:, ::4] = -0.0, 0.0
    got = run(u=u.copy(), v=v, k=np.int64(k))["u"].numpy()
    write(u, v, k)
    assert got.tobytes() == u.tobytes()


def statement(text):
    return lambda u, v, k: exec(text, {"np": np, "heat": heat, "u": u, "v": v, "k": k})


STRAIGHT = [
    "u[1:-1, 1:-1] = heat(v)",
    "u[1:-1, 1:] *= 2",
    "u[:, 9:] += v[:, 9:]",
    "u[:, :500] = u[:, :500] * u[:, 500:1000]",
]
IN_PLACE = [
    "u[1:-1] = (u[:-2] + u[2:]) / 2",
    "u[1:-1, 1:-1] = heat(u)",
    "new = heat(u); change = abs(new - u[1:-1, 1:-1]).max(); u[1:-1, 1:-1] = new; u[0, 0] = change",
    "u[1:-1:2, 1:-1:2] = u[2::2, 1:-1:2] + u[:-2:2, 1:-1:2] + u[1:-1:2, 2::2]",
    "u[0] = 1",
    "u[u > 1] = 0",
    "u[np.indices(u.shape).sum(0) % 3 > 0] = 0",
    "u[...] = np.minimum(u, u[:, k, None] + u[k])",
]


@pytest.mark.parametrize("text", STRAIGHT + IN_PLACE)
def test_a_donated_input_is_written_in_place(text):
    shape = (1536, 1024)
    plan = donating(statement(text), LINE.layout(S(0)), shape)
    assert_numpys_bits(plan.simulate, statement(text), shape, 700)
    # As a function, the plan has no memory but its two inputs', and about 1 MiB of scratch for two bands of rows.
    assert memory_profile(externalise(plan.request.compiled).compiled).peak_bytes < 2 * 512 * 1024 * 8 + 1.1 * 2**20
    if text in STRAIGHT:
        assert [node.op.band for node in program_of(plan) if isinstance(node.op, FusedUpdate)] == [0]


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
@pytest.mark.parametrize("text", ["u[k, k - 1] += 2", "u[k] *= -1", "u[:, k] -= k", "u[k, 1:] /= k + 0.5", "u[k] = 3"])
def test_the_owner_of_a_run_time_row_changes_it_alone(layout, text):
    plan = donating(statement(text), layout, (7, 8))
    assert not plan.collectives
    for k in 0, 3, 6, -2:
        assert_numpys_bits(plan.simulate, statement(text), (7, 8), k)


def test_a_run_time_index_sends_nothing_along_a_whole_dim():
    assert not donating(statement("u[:, k + 1] = u[:, k] * v[:, k - 1]"), LINE.layout(S(0)), (7, 8)).collectives


def moved_windows(u, v, k):
    """u[k : k + 3, k + 4 : k : -2] = v[k + 1 : k + 4, 1:3] * u[k + 1, 2 : 4], as a lazy array's views record it."""
    window, rows, row = (
        Strided(u.shape, axes) for axes in [(Axis(3, 0), Axis(2, 1, -2)), (Axis(3, 0), Axis(2, 1)), (Axis(2, 1),)]
    )
    u[...] = window.put(u, (k, k + 4), rows.get(v, (k + 1, 1)) * row.get(u, (k + 1, 2)))


def check_windows(layout, transport):
    def expected(u, v, k):
        u[k : k + 3, k + 4 : k : -2] = v[k + 1 : k + 4, 1:3] * u[k + 1, 2:4]

    with donating(moved_windows, layout, (8, 9)).load(transport=transport) as exe:
        for k in range(5):
            assert_numpys_bits(exe, expected, (8, 9), k)


@pytest.mark.parametrize("layout", [*LAYOUTS, LINE.layout(S(0, [1, 0, 7]))], ids=str)
def test_a_window_with_a_run_time_start_may_lie_across_shards(layout):
    check_windows(layout, "simulate")
    on_ranks(layout.mesh.size, check_windows, layout, "auto")


def test_a_window_sends_only_its_own_elements():
    assert donating(moved_windows, LINE.layout(S(0)), (800, 900)).bytes_received == 2 * 2 * (6 + 2) * 8
