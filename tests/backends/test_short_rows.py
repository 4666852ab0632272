"""Tensors whose last dim is short."""

import numpy as np
import pytest

import boxing as bx
from boxing.ops.indexing.scatter import Update
from boxing.schedule.fused import Interleave
from tests.backends.support import checked, noise, program_of, whole_numbers

pytestmark = pytest.mark.usefixtures("executor")

LAYOUTS = [
    bx.Mesh(x=3).layout(bx.S(0)),
    bx.Mesh(x=3).layout(bx.S(0, [17, 0, 6])),
    bx.Mesh(x=3, y=2).layout(bx.S(0), bx.S(1)),
]


def count(plan, kind):
    return sum(isinstance(node.op, kind) for node in program_of(plan))


def streamed(f):
    f = f + 1
    for column, shift in (2, (1, -1)), (0, (0, 0)), (3, (0, 1)), (1, (-1, 0)):
        f[:, :, column] = np.roll(f[:, :, column], shift, (0, 1))
    return [f]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_writes_to_every_column_are_one_pass(layout):
    plan = checked(streamed, [noise(23, 20, 4)], [layout])
    assert (count(plan, Interleave), count(plan, Update)) == (1, 0)


def written(*steps):
    def function(f):
        f = f + 1
        for target, source in steps:
            f[..., target] = source if np.isscalar(source) else f[..., source[0]] * 2
        return [f]

    return function


@pytest.mark.parametrize(
    "steps",
    [
        [(0, [1]), (1, [0]), (2, [2])],
        [(0, [1]), (1, [2])],
        [(0, 5.0), (0, [1]), (slice(1, 3), [slice(2, 0, -1)])],
        [(slice(0, 3, 2), 1.0), (1, [1])],
        [(0, [0]), (1, 7.0), (2, [2]), (2, [0]), (1, [1]), (0, [0])],
    ],
)
def test_columns_that_are_read_again_or_left_out_keep_their_values(steps):
    checked(written(*steps), [noise(23, 20, 3)], LAYOUTS[1:2])


def test_a_version_between_the_writes_may_be_kept():
    def function(f):
        f = f + 1
        f[:, 0] = f[:, 0] * 2
        between = f.copy()
        f[:, 1] = f[:, 1] * 3
        return [f, between]

    checked(function, [noise(23, 2)], LAYOUTS[:1])


@pytest.mark.parametrize("dtype", ["float64", "bool", "complex128"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_stacks_along_the_last_dim(layout, dtype):
    def function(x):
        rolled = np.roll(x, 2, 0)
        return [np.stack([x, rolled, x[::-1, :, ::-1]], -1), np.concatenate([x[..., :0], x[..., 1:3], x], -1)]

    assert count(checked(function, [whole_numbers(23, 6, 5, dtype=dtype)], [layout]), Interleave)


@pytest.mark.parametrize("width", [2, 3, 9, 16])
def test_a_short_row_of_another_dtype_meets_every_row(width):
    def function(x, row):
        return [x * row + 1, (x - row[::-1]).sum(-1) * 2]

    arrays = [whole_numbers(23, 7, width, dtype="float64"), np.arange(width) - 2]
    checked(function, arrays, [LAYOUTS[1], LAYOUTS[1].mesh.layout()], tolerance=1e-30)
