"""TSQR, and the SVD and least squares that are made of it."""

import numpy as np
import pytest

import boxing as bx
from tests.ops.support import BLOCKS, COLUMNS, LINE, ROWS, assert_matches_numpy, normal, plan_of, run
from tests.shared_job import on_ranks

la = np.linalg


def graded(rows, columns, condition):
    u, v = la.qr(normal((rows, columns)))[0], la.qr(normal((columns, columns), seed=1))[0]
    return u * np.geomspace(1, 1 / condition, columns) @ v


def free_of_signs(a):
    (q, r), (u, s, vh) = la.qr(a), la.svd(a, full_matrices=False)
    orthogonal = [q.mT.conj() @ q, u.mT.conj() @ u, vh @ vh.mT.conj()]
    return [q @ r, abs(r), abs(la.qr(a, "r")), u * s[..., None, :] @ vh, s, la.svdvals(a), la.pinv(a), *orthogonal]


@pytest.mark.parametrize(
    ("shape", "dtype", "layout"),
    [
        ((40, 5), "float32", LINE.layout(bx.S(0, [2, 0, 38]))),
        ((40, 5), "complex128", BLOCKS),
        ((5, 40), "complex64", COLUMNS),
        ((2, 70, 4), "float64", BLOCKS),
        ((9001, 24), "float64", ROWS),
        ((2, 3001, 24), "complex64", ROWS),
    ],
)
def test_factors_are_numpys_but_for_their_signs(shape, dtype, layout):
    assert_matches_numpy(free_of_signs, (normal(shape, dtype), layout))


def test_zero_and_repeated_columns_leave_q_orthonormal():
    a = normal((9001, 24))
    a[:, 3], a[:, 7], a[:4000] = 0, a[:, 6], 0
    q, r = run(la.qr, (a, ROWS))
    assert abs(q.T @ q - np.eye(24)).max() < 1e-14 and abs(q @ r - a).max() < 1e-12


def test_as_accurate_as_lapack_at_condition_1e9():
    a, x = graded(9001, 24, 1e9), normal((24, 24), seed=2)

    def errors(q, r, s, fitted):
        values = np.geomspace(1, 1e-9, 24)
        return np.array([*map(la.norm, [q.T @ q - np.eye(24), q @ r - a, s - values, a @ (fitted - x), fitted - x])])

    def solved(a, b):
        return *la.qr(a), la.svdvals(a), la.lstsq(a, b)[0]

    assert (errors(*run(solved, (a, ROWS), (a @ x, ROWS))) <= 4 * errors(*solved(a, a @ x))).all()


@pytest.mark.parametrize(("shape", "targets"), [((30, 4), ()), ((30, 4), (40,)), ((5, 4), (3,)), ((4, 30), (2,))])
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_least_squares(shape, targets, dtype):
    assert_matches_numpy(la.lstsq, (normal(shape, dtype), ROWS), (normal((shape[0], *targets), "float32", 1), ROWS))


def test_repeated_float32_column_lowers_the_rank_as_in_numpy():
    def fitted(a, b):
        x, _, rank, _ = la.lstsq(a, b)
        return x, rank, la.matrix_rank(a), la.lstsq(a, b, rcond=0.9)[0]

    a = normal((30, 4), "float32")[:, [0, 1, 2, 2]]
    assert_matches_numpy(fitted, (a, ROWS), (normal((30,), "float32", 1), ROWS))


@pytest.mark.parametrize(
    ("function", "width"),
    [
        (lambda a, b: la.qr(a), 32),
        (lambda a, b: la.svd(a, full_matrices=False), 32),
        (lambda a, b: la.svd(a.T, full_matrices=False), 32),
        (lambda a, b: la.pinv(a), 32),
        (lambda a, b: la.norm(a, 2), 32),
        (la.lstsq, 33),
    ],
)
def test_only_triangles_travel(function, width):
    rows = bx.Mesh(x=64).layout(bx.S(0))
    plan = plan_of(function, ((10**8, 32), "float64", rows), ((10**8,), "float64", rows))
    assert [each.kind for each in plan.collectives] == ["all_gather"]
    assert plan.bytes_received == 64 * 63 * width**2 * 8


def check_tall_matrix():
    rows = bx.Mesh(x=bx.world_size()).layout(bx.S(0))
    for transport in "shared", "mpi":
        for shape in (5, 3), (200, 6):
            assert_matches_numpy(free_of_signs, (normal(shape), rows), transport=transport)


@pytest.mark.parametrize("ranks", [3, 6])
def test_tall_matrix_under_mpi(ranks):
    on_ranks(ranks, check_tall_matrix)
