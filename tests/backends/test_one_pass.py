"""Work that shares a tensor reads it once, and joins are read where their parts lie."""

import numpy as np
import pytest

import boxing as bx
from boxing import S
from boxing.schedule.fused import FusedUpdate
from tests.backends.support import checked, heat, kernels_of, noise, planned, program_of, whole_numbers

pytestmark = pytest.mark.usefixtures("executor")

LINE = bx.Mesh(x=3)
ROWS = [LINE.layout(S(0)), LINE.layout(S(0, [0, 40, 30]))]
ANYWHERE = [*ROWS, LINE.layout(S(1)), bx.Mesh(x=3, y=2).layout(S(0), S(1))]


def names_in(plan):
    return [node.op.name for node in program_of(plan)]


PRODUCTS = {
    "normal equations": lambda a, x, y: [(a @ x) @ a],
    "two sides": lambda a, x, y: [y @ a, a @ x],
    "a transpose, and steps between": lambda a, x, y: [a.T @ np.maximum(a @ x - y, 0)],
    "scaled and added": lambda a, x, y: [3 * a @ x + (a * a) @ x],
    "an update first": lambda a, x, y: [(b := a + np.outer(y, x)), y @ b],
    "columns of length 1": lambda a, x, y: [(a * 2) @ x[:, None]],
    "rows scaled by their sums": lambda a, x, y: [(a * (a.sum(1) + y)[:, None]).sum(0)],
}


@pytest.mark.parametrize("name", PRODUCTS)
@pytest.mark.parametrize("width", [3, 37])
def test_products_with_vectors_share_one_pass(name, width):
    arrays = [whole_numbers(*shape, dtype="float64") for shape in [(70, width), (width,), (70,)]]
    for layout in ANYWHERE:
        along = layout if layout in ROWS else layout.mesh.layout()
        plan = checked(PRODUCTS[name], arrays, [layout, layout.mesh.layout(), along], tolerance=1e-12)
        if layout in ROWS:
            assert len(kernels_of(plan)) == 1 and "matmul" not in names_in(plan)


def test_a_square_matrix_does_not_mistake_rows_for_columns():
    checked(
        lambda a, x: [a * (a @ x), (a @ x) @ a.T + a.sum(0)], [whole_numbers(20, 20), whole_numbers(20)], None, 1e-6
    )


def test_a_dot_product_joins_the_update_before_it():
    plan = checked(lambda r, q: [(new := r - 2 * q), new @ new], [whole_numbers(70)] * 2, [ROWS[1]] * 2)
    assert kernels_of(plan) == [["multiply", "subtract", "matmul"]]


def test_reproducible_plans_leave_products_to_numpy():
    assert not kernels_of(planned(lambda a, x: [(a @ x) @ a], [noise(70, 9), noise(9)], reproducible=True))


@pytest.mark.parametrize("axes", [0, 1, (0, 1)])
@pytest.mark.parametrize("width", [2, 16, 21])
def test_reductions_over_leading_dims_join_their_chain(axes, width):
    def function(x):
        return [(x + 1).sum(axes), (x + 1).max(axes, keepdims=True)]

    for layout in ANYWHERE:
        assert kernels_of(checked(function, [whole_numbers(70, 4, width)], [layout])) == [["add", "sum", "max"]]


@pytest.mark.parametrize("layout", ANYWHERE)
def test_rolls_are_read_in_parts(layout):
    def function(x):
        return [sum(np.roll(x, (i, j), (0, 1)) for i in (-1, 0, 1) for j in (-1, 0, 1)) * x]

    plan = checked(function, [noise(70, 37)], [layout])
    assert layout != ROWS[0] or "concatenate" not in names_in(plan)


def test_a_concatenation_that_something_else_reads_is_still_made():
    def function(x, y):
        joined = np.concatenate([x, y, x])
        return [joined, (joined * 2).sum(0), (joined + 1).max(1)]

    assert "concatenate" in names_in(checked(function, [whole_numbers(9, 20), whole_numbers(4, 20)]))


@pytest.mark.parametrize("layout", ANYWHERE)
def test_a_stencil_is_set_by_its_kernel_even_if_it_is_kept(layout):
    def function(x):
        u = x * 2
        new = heat(u)
        change = abs(new - u[1:-1, 1:-1]).max()
        u[1:-1, 1:-1] = new
        return [u, new, change]

    plan = checked(function, [noise(70, 37)], [layout])
    assert layout != ROWS[0] or any(isinstance(node.op, FusedUpdate) and node.op.keeps for node in program_of(plan))


def test_a_kernel_sets_a_slice_of_an_input_that_it_does_not_read():
    def function(x, y):
        y = y.copy()
        y[1:-1, 1:-1] = heat(x)
        return [y]

    plan = checked(function, [noise(70, 37), noise(70, 37, seed=1)], [ROWS[0]] * 2)
    assert any(isinstance(node.op, FusedUpdate) for node in program_of(plan))
