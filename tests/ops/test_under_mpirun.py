"""Composites, with real messages between their steps."""

import numpy as np
import pytest

import boxing as bx
from tests.ops import checker, test_composite
from tests.shared_job import on_ranks


def staged(x):
    flags = (x > 2).any(0)
    shuffled = np.tile(x, 9000)[[3, 0, 4, 4, 1, 2]]
    return x.cumsum(0), x.argmax(0), x.argmin(), np.sort(x, 0), x.var(0), x.T @ x, x.max(0), flags, shuffled


def check_staged():
    mesh, rng = bx.Mesh(x=bx.world_size()), np.random.default_rng(0)
    for dtype in map(np.dtype, ("float64", "int8", "float16")):
        # Five rows are uneven on 3 ranks, and leave a shard empty on 6.
        whole = checker.awkward_data(rng, (5, 3), dtype, finite=True)
        g = checker.record(lambda x: [*staged(x), bx.top_k(x, 2, 0)[0]], [whole], [mesh.layout(bx.S(0))])
        expected = checker.expected_results(lambda x: [*staged(x), np.sort(x, 0)[:-3:-1]], [whole])
        for transport in ("shared", "mpi"):
            with bx.compile(g).load(transport=transport) as run:
                results = run(a0=whole)
                for number, array in enumerate(expected):
                    checker.assert_same(results[str(number)].numpy(), array, f"{dtype} result {number}")
    for transport in ("shared", "mpi"):
        test_composite.check_run_time_lengths(mesh, transport)


@pytest.mark.parametrize("ranks", [3, 6])
def test_staged_ops_give_numpys_answer_under_mpi(ranks):
    on_ranks(ranks, check_staged)
