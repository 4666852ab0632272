"""np.linalg on small matrices and on stacks."""

import numpy as np
import pytest

import boxing as bx
from tests.ops.support import LINE, ROWS, assert_matches_numpy, normal, plan_of, run

la = np.linalg


def positive(a):
    return a @ a.mT.conj() + 4 * np.eye(4, dtype=a.dtype)


def everything(a):
    return [
        *(la.inv(a), la.det(a), *la.slogdet(a), la.matrix_power(a, -2), la.solve(a, a.mT)),
        *(*la.eigh(a, "u"), la.eigvalsh(a), la.cholesky(positive(a)), la.cholesky(positive(a), upper=True)),
        *(*la.qr(a), *la.qr(a[..., :2], "complete"), *la.qr(a[..., :3], "raw"), la.qr(a[..., :2, :], "r")),
        *(*la.svd(a), *la.svd(a[..., :3]), *la.svd(a, hermitian=True), la.svd(a, compute_uv=False, hermitian=True)),
        *(la.pinv(a, rtol=None), la.pinv(a, 0.3), la.matrix_rank(a), la.matrix_rank(a, 1), la.matrix_rank(a, rtol=0.5)),
        *(la.cond(a, p) for p in (None, -2, 1, "fro", -np.inf)),
        *(la.matrix_norm(a, ord=order, keepdims=order == 2) for order in (2, -2, "nuc")),
    ]


@pytest.mark.parametrize("dtype", ["float64", "float32", "complex128"])
@pytest.mark.parametrize("shape", [(4, 4), (2, 4, 4)])
def test_functions_give_numpys_values_and_dtypes(shape, dtype):
    assert_matches_numpy(everything, (normal(shape, dtype) + 3 * np.eye(4, dtype=dtype), LINE.layout()))


def test_stack_stays_split():
    plan = plan_of(lambda a: [*everything(a), *la.eig(a), la.eigvals(a)], ((100, 4, 4), "float64", ROWS))
    assert plan.collectives == []


@pytest.mark.parametrize("function", [la.eigh, la.eig, la.inv, la.det, la.svd, la.qr])
def test_plan_says_that_a_square_matrix_is_gathered(function):
    plan = plan_of(function, ((900, 900), "float64", ROWS))
    assert [each.kind for each in plan.collectives] == ["all_gather"]
    assert f"{function.__name__} replicates" in str(plan)


def test_results_are_numpys_named_tuples():
    x = bx.Graph().input("x", (3, 3), "int8", ROWS)
    for function in la.eig, la.eigh, la.qr, la.svd, la.slogdet:
        assert type(function(x)) is type(function(np.eye(3)))


def test_eigenvalues_of_a_real_matrix_may_be_complex():
    a = np.array([[0.0, -2.0], [2.0, 0.0]])
    assert_matches_numpy(lambda a: [*la.eig(a), la.eigvals(a)], (a, ROWS))


def test_tensor_equations():
    def solved(a, b):
        return la.tensorsolve(a, b), la.tensorinv(a, 1), la.tensorsolve(a.transpose(1, 0, 2), b, axes=(0, 2))

    assert_matches_numpy(solved, (normal((6, 2, 3)), ROWS), (normal((6,), seed=1), ROWS))


@pytest.mark.parametrize("shape", [(0, 0), (0, 3), (3, 0), (0, 3, 3)])
def test_empty_matrices(shape):
    def functions(a):
        square = [la.det(a), la.inv(a), *la.eigh(a), la.cholesky(a)] if shape[-2] == shape[-1] else []
        fitted = la.lstsq(a, a.sum(1) + 1) if a.ndim == 2 else []
        return [*la.qr(a), *la.svd(a), la.svdvals(a), la.pinv(a), *square, *fitted]

    assert_matches_numpy(functions, (np.zeros(shape), ROWS))


def test_singular_matrix_has_an_infinite_condition_and_a_lower_rank():
    def functions(a):
        return la.cond(a), la.cond(a, 1), la.cond(0 * a), la.matrix_rank(a), la.matrix_rank(a[1]), la.pinv(a)

    assert_matches_numpy(functions, (np.diag([2, 0, 1]), ROWS))


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda a: la.inv(a), "singular"),
        (lambda a: la.solve(a, a), "singular"),
        (lambda a: la.cholesky(-a), "not positive definite"),
        (lambda a: la.svd(a * np.nan), "NaN"),
        (lambda a: la.eig(a * np.inf), "NaN"),
        (lambda a: la.det(a[:2]), "square"),
        (lambda a: la.qr(a[0]), "a matrix"),
        (lambda a: la.lstsq(a, a[:2]), "as many rows"),
    ],
)
def test_failures_are_numpys_error_with_the_users_line(function, words):
    with pytest.raises(la.LinAlgError, match=rf"test_lapack.py:\d+: .*{words}") as caught:
        run(function, (np.ones((3, 3)), ROWS))
    assert isinstance(caught.value, bx.BoxingError)
