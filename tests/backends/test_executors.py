"""Both executors against NumPy: at the edges of blocks, on odd shards, and in shared memory."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import boxing as bx
from boxing import S
from tests.backends.random_kernels import random_kernel
from tests.backends.support import assert_same, checked, kernels_of, noise, planned, results_of, softmax
from tests.passes.random_programs import random_case

pytestmark = pytest.mark.usefixtures("executor")


def layer_norm(x, weight):
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt((centred * centred).mean(-1, keepdims=True) + 1e-5) * weight


@pytest.mark.parametrize("shape", [(2,), (79,), (80,), (81,), (7, 11), (3, 100), (2, 3, 41), (5, 1, 4, 3)])
def test_every_element_is_computed_once_whatever_the_blocks(shape):
    def function(x, y):
        z = np.tanh(x * 2 + y) - x
        return [z, z * z + 1]

    assert kernels_of(checked(function, [noise(*shape), noise(shape[-1], seed=1)]))


@pytest.mark.parametrize("shape", [(1, 5), (9, 16), (7, 100), (2, 5, 33)])
def test_softmax_and_layer_norm_are_one_kernel_each(shape):
    arrays = [noise(*shape), noise(*shape, seed=1), noise(shape[-1])]
    plan = checked(lambda x, y, w: [softmax(x), layer_norm(y, w)], arrays, tolerance=1e-5)
    assert len(kernels_of(plan)) == 2


@pytest.mark.parametrize("sizes", [[4, 0, 3], [0, 0, 7], [1, 5, 1]])
@pytest.mark.parametrize("dim", [0, 1])
def test_empty_and_uneven_shards(sizes, dim):
    def function(x):
        return [softmax(x), (x * x).sum(), (x - 9).max(), (x + 1).min(1), (x * 2).sum(1, keepdims=True) + 1]

    checked(function, [noise(7, 7)], [bx.Mesh(x=3).layout(S(dim, sizes))], tolerance=1e-5)


def test_transposed_reversed_and_broadcast_arguments():
    def function(x, column, scalar):
        z = np.exp(x.T * x[::-1, ::-1]) + np.broadcast_to(column, x.shape) * scalar
        return [z, np.where(x[::2, ::2] > 0, x[1::2, 1::2] + 1, 0), (x.T > 0) & (x > 0).T, (x.T * 2).max(1)]

    checked(function, [noise(38, 38), noise(38, 1), noise()])


def test_rows_of_two_dims_that_do_not_lie_as_one():
    checked(lambda x, y: [(z := x[:, :, 1:] * y) - z.max((1, 2), keepdims=True)], [noise(5, 3, 8), noise(7)])


@pytest.mark.parametrize("dtype", ["float16", bfloat16, "complex64", "longdouble"])
def test_each_step_rounds_to_its_own_dtype(dtype):
    checked(lambda x, y: [np.tanh(x * y + x) - y, (x + y) - y], [noise(9, 21, dtype=dtype), noise(21, dtype=dtype)])


def test_functions_that_are_not_ufuncs_and_casts_to_integers():
    checked(lambda x: [np.round(x * 9, 1) + 1, (x * 50).astype("int8") * 3, np.nan_to_num(1 / (x - x))], [noise(9, 21)])


def test_a_negative_integer_power_still_raises():
    arrays = [np.arange(40), -np.ones(40, int)]
    with pytest.raises(ValueError, match="negative integer powers"):
        results_of(planned(lambda x, y: [(x + 1) ** y], arrays), arrays)


def adam(p, m, v, gradient):
    m, v = 0.9 * m + 0.1 * gradient, 0.99 * v + gradient * gradient
    return p - m / (np.sqrt(v * v) + 1), m, v


@pytest.mark.parametrize(
    "update",
    [
        adam,
        lambda a, b, c, x: (b + a * x, (a * x) * 2, c),
        lambda a, b, c, x: ((new := a + x), new * a, new - b * c),
        lambda a, b, c, x: (a.T * 2 + a, b[::-1] + b * x, (c - c.max(1, keepdims=True)) * c),
        lambda a, b, c, x: ((new := np.tanh(a * x)), new, new + a[0] + c[:, :1]),
    ],
)
def test_variables_are_not_overwritten_while_they_are_needed(update):
    g, layout = bx.Graph(), bx.Mesh(x=2).layout(S(0))
    x, state = noise(19, 19), [noise(19, 19, seed=seed) for seed in (1, 2, 3)]
    variables = [g.variable(name, x.shape, x.dtype, layout, init=init) for name, init in zip("abc", state)]
    for variable, new in zip(variables, update(*variables, g.input("x", x.shape, x.dtype, layout, donate=True))):
        g.assign(variable, new)
    with bx.compile(g).load(transport="simulate") as exe:
        for _ in range(2):
            exe(x=x)
            state = update(*state, x)
        for name, expected in zip("abc", state):
            assert_same(exe.variables[name].numpy(), expected)


@pytest.mark.parametrize("seed", range(40))
def test_random_kernels_agree_with_numpy_with_and_without_the_pass(seed, executor):
    function, arrays, layouts = random_kernel(seed)
    checked(function, arrays, layouts, tolerance=1e-9)
    if executor == "blocked":
        assert not kernels_of(checked(function, arrays, layouts, tolerance=1e-9, disable="fuse_kernels"))


@pytest.mark.parametrize("seed", range(25))
def test_random_programs_with_boxings_agree_with_numpy(seed):
    random_case(seed).compile()
