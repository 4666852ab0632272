"""Checks for six ranks on hosts of unequal sizes."""

import numpy as np

import boxing as bx
from boxing import B, P, S
from boxing.runtime.job.team import team_of
from tests.mpi.soak import soak
from tests.runtime.support import addends, assert_holds, boxed

MESH = bx.Mesh(x=6)


def test_short_and_long_sums_are_exact(transport):
    assert len(set(map(len, team_of(None).hosts))) > 1
    # Open MPI chooses its algorithm by MPI_IN_PLACE from 4 peers and 64 KiB on.
    for length in 5, 100_000:
        x = np.arange(6.0 * length).reshape(6, length)
        for target in B, S(0):
            pending = addends(x, MESH.layout(P()))
            assert_holds(boxed(pending, pending.layout, MESH.layout(target), transport), x.sum(0))


def test_unsigned_extremes_are_numpys(transport):
    for dtype in "uint32", "uint64":
        x = np.where(np.eye(6, dtype=bool), np.iinfo(dtype).max, np.ones(6, dtype))
        for reduction in "max", "min":
            pending = addends(x, MESH.layout(P(reduction)))
            assert_holds(boxed(pending, pending.layout, MESH.layout(B), transport), getattr(x, reduction)(0))


def test_runs_back_to_back_stay_right(transport):
    soak(transport, runs=30)
