"""Tiled loops give NumPy's bits."""

import os

import numpy as np
import pytest

import boxing as bx
from tests.frontend.support import assert_same, value
from tests.shared_job import on_ranks
from tests.tiling.random_stencils import arguments, program, source
from tests.tiling.support import tiled

pytest.importorskip("llvmlite")

COUNT = max(int(os.environ.get("BOXING_RANDOM_PROGRAMS", 0)) // 8, 6)
LIMITS = [{}, {"GAP_BYTES": 2048, "STRIP_BYTES": 1000}, {"MOST_SWEEPS": 7}, {"BAND_BYTES": 0, "OPERAND_BYTES": 0}]


def check(seeds, transport="auto"):
    """Gives the most runs that waited at once."""
    deepest = 0
    for seed in seeds:
        text = source(seed)
        expected = program(text)(*arguments(seed), np.copy)
        with tiled(**LIMITS[seed % len(LIMITS)]) as depths, bx.use(transport=transport, timeout=60):
            arrays = list(map(bx.asarray, arguments(seed)))
            try:
                bx.compute(results := program(text)(*arrays, value))
                assert_same(results, expected)
            except Exception as error:
                error.add_note(f"seed {seed}:\n{text}")
                raise
        deepest = max([deepest, *depths])
    return deepest


def test_in_one_process():
    assert check(range(COUNT)) > 2


@pytest.mark.parametrize(("transport", "start"), [("shared", 1016), ("mpi", 2000)])
def test_on_three_ranks(transport, start):
    assert max(on_ranks(3, check, range(start, start + COUNT), transport, timeout=20 * COUNT)) > 2
