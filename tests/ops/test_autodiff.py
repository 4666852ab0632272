from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pytest

import boxing as bx
from boxing import S
from tests.ops import checker

MESH = bx.Mesh(x=2)
X = np.array([-1.0, 0.0, 2.0])


def run(function, *arrays):
    return checker.simulate(function, arrays, [MESH.layout(S(0))] * len(arrays))


def test_stopped_factor_counts_as_a_constant():
    (slopes,) = run(lambda x: bx.grad((x * bx.stop_gradient(x)).sum(), [x]), X)
    np.testing.assert_array_equal(slopes, X)


def test_tensor_that_the_loss_ignores_gets_zeros_of_its_dtype():
    (slopes,) = run(lambda x, y: bx.grad(x.sum(), [y]), X, np.ones(5, "float32"))
    checker.assert_same(slopes, np.zeros(5, "float32"))


def test_gradient_has_its_arguments_dtype():
    narrow, wide = run(lambda x, y: bx.grad((x * y).sum(), [x, y]), X.astype("float16"), X + 1)
    checker.assert_same(narrow, (X + 1).astype("float16"))
    checker.assert_same(wide, X)


def test_gradient_of_a_gradient_is_the_second_derivative():
    def second(x):
        (first,) = bx.grad((x**3).sum(), [x])
        return bx.grad(first.sum(), [x])

    np.testing.assert_array_equal(run(second, X)[0], 6 * X)


def test_gradient_by_an_intermediate_and_by_its_source():
    def both(x):
        doubled = (2 * x).to(MESH.layout())
        return bx.grad((doubled**2).sum(), [doubled, x])

    np.testing.assert_array_equal(run(both, X), [4 * X, 8 * X])


def test_ties_share_a_gradient_and_relu_has_none_at_zero():
    def slopes(x):
        return [bx.grad(loss.sum(), [x])[0] for loss in (bx.nn.relu(x), np.maximum(x, x), (x - x + x.sum()).max())]

    np.testing.assert_allclose(run(slopes, X), [[0, 0, 1], [1, 1, 1], [1, 1, 1]])


def test_deep_chain_needs_no_recursion_and_a_bounded_number_of_nodes():
    g = bx.Graph()
    y = x = g.input("x", 3, float, MESH.layout())
    for _ in range(3000):
        y = y + y
    bx.grad(y.sum(), [x])
    assert len(g.program) < 2 * 3000 + 10


def test_backward_ops_name_the_forward_line():
    g = bx.Graph()
    x, w = g.input("x", (4, 3), float, MESH.layout(S(0))), g.input("w", (3, 2), float, MESH.layout())
    product = x @ w
    forward_line = g.program[-1].source
    before = len(g.program)
    (slopes,) = bx.grad(product.sum(), [w])
    assert g.program[-1].source == forward_line
    assert [node.op.name for node in g.program[before:]].count("matmul") == 1, "nobody asked for the gradient by x"
    assert slopes.layout == MESH.layout(bx.P())


def test_a_gradient_looks_only_at_the_nodes_between_its_targets_and_its_loss():
    g = bx.Graph()
    w = g.input("w", (4,), "float64", bx.Mesh(x=2).layout())
    for _ in range(3):
        w = np.tanh(w)
    np.cos(w).sum()
    loss = np.sin(w).sum()
    assert [node.op.name for node in g.tape.between([w.value], loss.value)] == ["sin", "sum"]


def test_gradients_nest_as_their_tensors_do():
    @dataclass(frozen=True)
    class Layer:
        weight: object
        more: dict

    def function(x, y):
        pair = namedtuple("Pair", "a b")(y, [x])
        layer, again = bx.grad((x * y).sum(), (Layer(x, {"pair": pair}), y))
        (listed,) = bx.grad((x * y).sum(), {"x": x}.values())
        return layer.weight, layer.more["pair"].a, layer.more["pair"].b[0], again, listed

    np.testing.assert_array_equal(run(function, X, X + 1), [X + 1, X, X + 1, X, X + 1])


def test_a_cotangent_weighs_each_element_and_is_not_differentiated():
    (slopes,) = run(lambda x: bx.grad(x**2, [x], cotangent=3 * x), X)
    np.testing.assert_allclose(slopes, 2 * X * 3 * X)
    with pytest.raises(bx.BoxingError, match="the cotangent is"):
        run(lambda x: bx.grad(x**2, [x], cotangent=1.0), X)
