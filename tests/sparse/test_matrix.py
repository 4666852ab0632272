"""Products with a constant sparse matrix."""

import numpy as np
import pytest
import scipy.sparse as sp

import boxing as bx
from boxing.ir import Example
from tests.ops import checker
from tests.ops.support import GRID, LINE, ROWS, normal, plan_of, run
from tests.shared_job import on_ranks


def poisson(side):
    """The 5-point Laplacian."""
    return sp.diags_array([4.0, -1, -1, -1, -1], offsets=[0, 1, -1, side, -side], shape=(side**2,) * 2).tocsr()


def constant(tensor, matrix, layout):
    g = bx.Graph()
    g.tape = tensor.tape
    return g.constant(matrix, layout=layout)


MATRICES = {
    "banded": poisson(6),
    "far entries": (sp.eye_array(36) + sp.random_array((36, 36), density=0.01, rng=0)).tocsc(),
    "dense pattern": sp.csr_matrix(normal((36, 36))),
    "wide": sp.eye_array(36, 50, k=3, dtype="int8"),
    "tall, with duplicates": sp.coo_array(([1j, 2, 3, 4], ([35, 0, 35, 0], [1, 3, 1, 0])), (36, 4)),
    "no entries": sp.csr_array((36, 36), dtype="float32"),
}


def check_products(matrix, layout, transport=None):
    def products(x, y, a=None):
        a = constant(x, matrix, layout) if a is None else a
        return a @ x, a.dot(x[:, 0]), a.T @ y, y[:, 1] @ a, x.T @ a.T, a.T @ (a @ x[::-1])

    x, y = (normal((length, 2), "float32") for length in matrix.shape[::-1])
    got = run(products, (x, layout.recut(0)), (y, layout), transport=transport)
    for each, expected in zip(got, products(x, y, matrix), strict=True):
        checker.assert_same(each, expected)


@pytest.mark.parametrize("name", MATRICES)
def test_products_match_scipy(name):
    for layout in LINE.layout(bx.S(0, [20, 0, 16])), GRID.spec(("y", "x")), GRID.spec("y"), LINE.layout():
        check_products(MATRICES[name], layout)


@pytest.mark.parametrize("name", ["banded", "dense pattern"])
def test_values_and_gradients_for_operands_in_any_layout(name):
    def products(x):
        a = constant(x, matrix, x.layout.mesh.layout(x=bx.S(0)))
        return a @ x, a.T @ x

    matrix = sp.triu(MATRICES[name]).tocsr()
    example = Example(products, [(36, 2)], ["float64"], lambda x: (matrix @ x, matrix.T @ x))
    checker.check_values(name, example, infinities=False)
    checker.check_gradients(name, example)


@pytest.mark.parametrize("side", [256, pytest.param(4096, marks=pytest.mark.long)])
def test_a_five_point_product_moves_one_line_each_way_between_neighbours(side):
    g, rows = bx.Graph(), bx.Mesh(x=64).layout(bx.S(0))
    a, x = g.constant(poisson(side), layout=rows), g.input("x", (side**2,), "float64", rows)
    g.output("forward", a @ x)
    assert bx.compile(g).bytes_received == 2 * 63 * side * 8
    g.output("transposed", a.T @ x, rows)
    plan = bx.compile(g)
    assert plan.bytes_received == 4 * 63 * side * 8 and len(plan.collectives) == 1


def test_rows_that_share_a_stencil_give_scipys_bits():
    matrix, x = poisson(250), normal((250**2,))
    matrix.data[:] = normal((matrix.nnz,))
    matrix.data[::997] = 0
    matrix.data[matrix.indptr[700] : matrix.indptr[740]] = 0
    matrix.eliminate_zeros()
    x[::5000] = np.inf
    (got,) = run(lambda x: constant(x, matrix, LINE.layout()) @ x, (x, ROWS))
    np.testing.assert_array_equal(got, matrix @ x)


def test_a_whole_operand_needs_no_traffic_and_the_matrix_is_a_copy():
    matrix, x = poisson(6), normal((36,))
    expected = matrix @ x
    plan = plan_of(lambda x: constant(x, matrix, ROWS) @ x, (x.shape, x.dtype, LINE.layout()))
    matrix.data[:] = 0
    assert not plan.collectives
    np.testing.assert_allclose(plan.simulate(a0=x)["0"].numpy(), expected)


def out_of_range():
    matrix = poisson(2)
    matrix.indices[-1] = 4
    return matrix


@pytest.mark.parametrize(
    ("use", "words"),
    [
        (lambda g: g.constant(poisson(2)), "layout"),
        (lambda g: g.constant(poisson(2), layout=LINE.layout(bx.S(1))), "by rows"),
        (lambda g: g.constant(out_of_range(), layout=ROWS), "indices"),
        (lambda g: g.constant(sp.coo_array([1, 0]), layout=ROWS), "Give a matrix"),
        (lambda g: g.constant(poisson(2), layout=ROWS) @ np.ones(5), "4 rows"),
        (lambda g: g.constant(poisson(2), layout=ROWS) * g.ones(4), "in scipy"),
        (lambda g: g.ones(4) + g.constant(poisson(2), layout=ROWS), "in scipy"),
    ],
)
def test_refusals(use, words):
    with pytest.raises(bx.BoxingError, match=words):
        use(bx.Graph())


def check_on_real_ranks():
    for transport in "shared", "mpi":
        check_products(MATRICES["far entries"], bx.Mesh(x=bx.world_size()).layout(bx.S(0)), transport)


@pytest.mark.parametrize("ranks", [3, 6])
def test_products_under_mpi(ranks):
    on_ranks(ranks, check_on_real_ranks)


def conjugate_gradients(a, b, steps):
    x, r, p = 0 * b, b.copy(), b.copy()
    for _ in range(steps):
        q, old = a @ p, r @ r
        x += old / (p @ q) * p
        r -= old / (p @ q) * q
        p = r + (r @ r) / old * p
    return x


def check_lazy_arrays():
    matrix, b = poisson(150), normal((150**2,))
    a = bx.asarray(matrix)
    with bx.monitor() as monitor:
        bx.compute(y := a @ bx.asarray(b))
    assert monitor.plans[-1].bytes_received == 2 * 2 * 150 * 8
    got = [y, b @ a, bx.jit(lambda a, x: a.T @ x)(a, b), bx.jit(lambda x: a @ x)(b)]
    for each in got:
        checker.assert_same(each.numpy(), matrix @ b)
    checker.assert_same(conjugate_gradients(a, bx.asarray(b), 9).numpy(), conjugate_gradients(matrix, b, 9), scale=1e3)
    checker.assert_same((bx.asarray(poisson(3)) @ bx.asarray(b[:9])).numpy(), poisson(3) @ b[:9])


def test_lazy_arrays_and_jit():
    on_ranks(3, check_lazy_arrays)
    with bx.use(LINE, transport="simulate"):
        check_lazy_arrays()
