"""Plain NumPy programs, with only their import changed."""

import gc
import tracemalloc
import warnings

import numpy as np
import pytest

import boxing as bx
from benchmarks.programs import PROGRAMS, load, reference, results
from tests.frontend.support import assert_same, simulated
from tests.shared_job import on_ranks

SELECTING = ("nbody", "mandelbrot", "kmeans", "ising")


def check(name, steps):
    sizes = PROGRAMS[name]
    with warnings.catch_warnings(), bx.monitor() as monitor:
        warnings.simplefilter("error", bx.BoxingWarning)
        bx.compute(got := results(load(name, "boxing.numpy").run(sizes.small, steps)))
    for ours, expected in zip(got, results(reference(name).run(sizes.small, steps)), strict=True):
        if sizes.exact:
            assert_same(ours, expected)
        else:
            np.testing.assert_allclose(ours.numpy(), expected, rtol=1e-7, atol=1e-9, strict=True)
    return monitor.compiled


@pytest.mark.parametrize("name", PROGRAMS)
def test_it_gives_numpys_answer_on_three_ranks_with_no_gather(name):
    on_ranks(3, check, name, 12)


@pytest.mark.parametrize("name", ["jacobi", "kmeans", "gray_scott"])
def test_on_a_mesh_of_two_axes(name):
    with simulated(bx.Mesh(x=2, y=3)):
        check(name, 4)


@pytest.mark.parametrize(
    "name",
    [name if name in ("fdtd", "floyd_warshall") else pytest.param(name, marks=pytest.mark.long) for name in PROGRAMS],
)
def test_a_thousand_passes_compile_few_plans(name):
    with simulated(), bx.monitor() as monitor:
        bx.compute(load(name, "boxing.numpy").run(PROGRAMS[name].small, 1000))
    assert 0 < monitor.compiled <= (9 if name in SELECTING else 6)


def test_memory_stays_flat_when_nothing_is_read():
    def passes(count):
        for step in range(count):
            u[1:-1] += 0.001 * step * (u[2:] - u[:-2]) * np.full(131, 1e-9 * step)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    with simulated():
        u = bx.asarray(np.ones((131, 131)))
        passes(2000)
        tracemalloc.start()
        try:
            early, late = passes(1500), passes(4500)
        finally:
            tracemalloc.stop()
    assert late < 2 * early + 2**21
