"""Cholesky and solve of one large matrix, which no rank holds whole."""

import numpy as np
import pytest

import boxing as bx
from tests.ops.support import BLOCKS, COLUMNS, LINE, ROWS, assert_matches_numpy, normal, plan_of, run
from tests.shared_job import on_ranks

la = np.linalg


def positive(n, dtype="float64"):
    a = normal((n, n), dtype)
    return a + a.T.conj() + n * np.eye(n, dtype=dtype)


def by_cholesky(a, b):
    factor = la.cholesky(a)
    return factor, la.solve(factor.T.conj(), la.solve(factor, b))


@pytest.mark.parametrize(
    ("layout", "dtype"), [(LINE.layout(bx.S(0, [500, 0, 23])), "float64"), (COLUMNS, "complex128"), (BLOCKS, "float32")]
)
def test_cholesky_and_its_solves_read_only_the_lower_triangle(layout, dtype):
    a = positive(523, dtype)
    a[np.triu_indices(523, 1)] = np.nan
    assert_matches_numpy(by_cholesky, (a, layout), (normal((523, 2), dtype), layout))


@pytest.mark.parametrize(("layout", "dtype"), [(ROWS, "float64"), (BLOCKS, "complex128")])
def test_solve_pivots_as_lapack_does(layout, dtype):
    a, b = normal((1031, 1031), dtype), normal((1031,), dtype, seed=1)
    np.fill_diagonal(a, 0)
    (x,) = run(la.solve, (a, layout), (b, layout.mesh.layout(x=bx.S(0))))
    assert la.norm(a @ x - b) <= 4 * la.norm(a @ la.solve(a, b) - b)


N, RANKS = 8192, 16
MATRIX, SPLIT = N * N * 8, bx.Mesh(x=RANKS).layout(bx.S(0))


@pytest.mark.parametrize(
    ("function", "shards"),
    [(lambda a, b: la.cholesky(a), 3), (by_cholesky, 4), (lambda a, b: la.solve(np.tril(a), b), 5)],
)
def test_no_rank_holds_the_matrix_whole(function, shards):
    plan = plan_of(function, ((N, N), "float64", SPLIT), ((N,), "float64", SPLIT))
    assert plan.peak_bytes <= shards * MATRIX / RANKS
    # Each rank sees one triangle go by, in panels.
    assert plan.bytes_received <= 0.65 * MATRIX * RANKS


def check_large_matrix():
    rows = bx.Mesh(x=bx.world_size()).layout(bx.S(0))
    for transport in "shared", "mpi":
        assert_matches_numpy(by_cholesky, (positive(523), rows), (normal((523,)), rows), transport=transport)
    assert_matches_numpy(la.solve, (positive(1031)[::-1], rows), (normal((1031, 2)), rows), transport="shared")
    for function, n, words in (la.cholesky, 523, "positive definite"), (lambda a: la.solve(a, a[0]), 1031, "singular"):
        with pytest.raises(la.LinAlgError, match=rf"\.py:\d+: .*{words}"):
            run(function, (np.diag(np.arange(n)[::-1] * 1.0), rows), transport="shared")


def test_large_matrix_under_mpi_and_its_failures_on_every_rank():
    on_ranks(3, check_large_matrix)
