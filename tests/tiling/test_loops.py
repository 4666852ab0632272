"""What tiling must leave as it was: errors, results that are held, and memory."""

import gc
from unittest import mock

import numpy as np
import pytest

import boxing as bx
from boxing.errors import RunError
from boxing.runtime.execution.workspace import workspace_of
from boxing.runtime.job.team import ALONE
from boxing.runtime.tiling.tiler import Tiler
from tests.frontend.support import N, assert_same, data
from tests.shared_job import on_ranks
from tests.tiling.random_stencils import program
from tests.tiling.support import tiled

pytest.importorskip("llvmlite")


def smoothed(u, steps, scale=0.25):
    for _ in range(steps):
        u[1:-1, 1:-1] = scale * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
        u[:, 0] = u[:, 1]
        u[0] = u[1]
    return u


def check_passes_wait():
    with tiled(MOST_RUNS=4) as depths:
        assert_same(smoothed(bx.asarray(data()), 12), smoothed(data(), 12))
    return depths


def test_a_stencil_in_place_with_boundaries_is_tiled_across_passes():
    for depths in on_ranks(3, check_passes_wait):
        assert depths[:8] == [0, 1, 2, 3] * 2


BODIES = {
    "a lone op": "v[1:] += 0.1 * (u[:-1] - u[1:]); u += v",
    "arithmetic on columns": "u[1:] -= 0.1 * (u[1:] - u[:-1]); u[:, -1] = 2 * u[:, -2] - u[:, -3]",
    "zeros": "v = np.zeros_like(u); v[1:-1, 1:] = u[2:, 1:] - u[:-2, :-1]; u = u + 0.1 * v",
    "a constant pad": "v = np.pad(u, 1, constant_values=2); u = 0.25 * (v[2:, 2:] + v[:-2, :-2]) + 0.5 * u",
    "a periodic edge": "u = 0.5 * u + 0.25 * (np.roll(u, 1, 0) + np.roll(u, -1, 1))",
    "a number that changes": "u[1:] -= (u[1:] - u[:-1]) / (2 + t); u[40, 7] += t",
}


@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
def test_passes_wait_in_spite_of(body):
    run = program(f"def run(u, v):\n    for t in range(30):\n        {body}\n    return u")
    with tiled() as depths:
        assert_same(run(bx.asarray(data()), bx.asarray(data(seed=1))), run(data(), data(seed=1)))
    assert max(depths) > 4


def test_the_sweeps_of_a_jitted_function_are_tiled():
    u = bx.asarray(data())
    with tiled() as depths:
        bx.jit(smoothed, static=("steps",))(u, steps=3)
    assert depths == [0]
    assert_same(u, smoothed(data(), 3))


def test_a_small_plan_or_one_that_runs_once_is_left_alone():
    for limit in {"LEAST_BYTES": 2**22}, {"STEP_BYTES": 2**24}:
        with tiled(**limit) as depths:
            assert_same(bx.jit(lambda u: smoothed(u, 3))(bx.asarray(data())), smoothed(data(), 3))
        assert not depths


def test_a_plan_under_a_memory_limit_takes_no_buffer_for_tiling():
    with tiled() as depths, bx.use(memory_limit=2**30):
        assert_same(smoothed(bx.asarray(data()), 12), smoothed(data(), 12))
    assert not depths


def test_errstate_still_raises():
    with tiled(), np.errstate(over="raise"), pytest.raises(FloatingPointError):
        bx.compute(smoothed(bx.asarray(data()), 12, 1e40))


def test_a_bad_index_names_its_line_and_leaves_the_earlier_results_right():
    def run(u, table, steps):
        kept = []
        for step in range(steps):
            u = np.roll(u, 1, 0) * 0.5 + u * 0.5
            kept.append(table[(u[0, :1] * 0).astype(int) + 14 * step, 3] + u[1, 1])
        return u, kept

    with tiled() as depths:
        u, kept = run(bx.asarray(data()), bx.asarray(data()), 14)
        with pytest.raises(IndexError, match="test_loops"):
            bx.compute(u, kept)
        assert max(depths) > 2
        assert_same(kept[:9], run(data(), data(), 9)[1])
        assert_same(smoothed(bx.asarray(data()), 12), smoothed(data(), 12))


def test_an_interrupt_leaves_errors_and_never_a_half_made_array():
    def interrupted(tiler, blocks, run, write=Tiler._write_records):
        if run == 3:
            raise KeyboardInterrupt
        write(tiler, blocks, run)

    with tiled():
        u, other = smoothed(bx.asarray(data()), 14), bx.asarray(data())
        stops = mock.patch.object(Tiler, "_write_records", interrupted)
        with stops, pytest.raises(KeyboardInterrupt):
            bx.compute(u)
        with pytest.raises(RunError):
            u.numpy()
        assert_same(smoothed(other, 14), smoothed(data(), 14))


def test_a_loop_lets_go_of_its_buffers():
    pool = workspace_of(ALONE).pool

    def in_use():
        gc.collect()
        return pool._total - sum(size * len(blocks) for size, blocks in pool._idle.items())

    before = in_use()
    with tiled() as depths:
        bx.compute(smoothed(bx.asarray(data(N, N + 1)), 14))
    assert max(depths) > 2 and in_use() == before and pool.catch_up is None
