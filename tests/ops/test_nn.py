import math

import numpy as np
import pytest

import boxing as bx
from boxing import S, nn
from boxing.ir import Example
from tests.ops import checker

MESH = bx.Mesh(x=3)
FLOATS = ("float64", "float32", "float16")


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def losses(x, labels):
    picked = np.take_along_axis(softmax(x, -1), labels[..., None], -1)[..., 0]
    return -np.log(picked)


def ignoring(x, i):
    kept = np.where(i % 4 == 3, 0, losses(x, i % 4 % 3))
    return kept, kept.sum() / (i % 4 != 3).sum().astype(x.dtype)


EXAMPLES = {
    "relu": Example(nn.relu, [(5, 3)], FLOATS, lambda x: np.maximum(x, 0)),
    "sigmoid": Example(nn.sigmoid, [(5, 3)], FLOATS, lambda x: 1 / (1 + np.exp(-x))),
    "silu": Example(nn.silu, [(5, 3)], FLOATS, lambda x: x / (1 + np.exp(-x))),
    "gelu": Example(
        nn.gelu, [(5, 3)], FLOATS, lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    ),
    "exact gelu": Example(
        lambda x: nn.gelu(x, approximate=False),
        [(5, 3)],
        ["float64"],
        np.vectorize(lambda x: x / 2 * (1 + math.erf(x / math.sqrt(2)))),
    ),
    "softmax": Example(
        lambda x: (nn.softmax(x), nn.softmax(x, 0), nn.log_softmax(x), nn.logsumexp(x, 0)),
        [(5, 3)],
        FLOATS,
        lambda x: (softmax(x, -1), softmax(x, 0), np.log(softmax(x, -1)), np.log(np.exp(x).sum(0))),
    ),
    "layer_norm": Example(
        nn.layer_norm,
        [(2, 2, 5), (5,), (5,)],
        FLOATS,
        lambda x, w, b: (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * w + b,
    ),
    "rms_norm": Example(
        nn.rms_norm, [(3, 5), (5,)], FLOATS, lambda x, w: x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-6) * w
    ),
    "cross_entropy": Example(
        lambda x, i: (nn.cross_entropy(x, i % 5), nn.cross_entropy(x, i % 5, reduction="sum")),
        [(2, 3, 5), (2, 3)],
        [("float64", "int64"), ("float16", "uint8")],
        lambda x, i: (losses(x, i % 5).mean(), losses(x, i % 5).sum()),
    ),
    "ignore_index": Example(
        lambda x, i: [nn.cross_entropy(x, i % 4, 3, reduction) for reduction in ("none", "mean")],
        [(7, 3), (7,)],
        [("float64", "int8")],
        ignoring,
    ),
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_function_matches_its_formula_and_finite_differences(name):
    # The plain formulas above are no guide at infinity.
    checker.check_values(name, EXAMPLES[name], infinities=False)
    checker.check_gradients(name, EXAMPLES[name])


def test_huge_logits_and_masks_overflow_nothing():
    def function(x):
        slopes = bx.grad(nn.sigmoid(x).sum(), [x])
        return nn.softmax(x[:1]), nn.logsumexp(x), nn.cross_entropy(x[:1], [0]), *slopes

    x = np.array([[-1000, 1000, 1000, -np.inf], [-np.inf] * 4])
    weights, totals, loss, slopes = checker.simulate(function, [x], [MESH.layout(S(1))])
    assert weights.tolist() == [[0, 0.5, 0.5, 0]]
    np.testing.assert_allclose(totals, [1000 + np.log(2), -np.inf])
    np.testing.assert_allclose(loss, 2000 + np.log(2))
    assert not slopes.any()


@pytest.mark.parametrize("label", [-100, -1, 3])
def test_label_out_of_range_raises_and_never_wraps(label):
    with pytest.raises(IndexError, match=rf"test_nn.py.*label is {label}.*ignore_index"):
        checker.simulate(
            lambda x, i: nn.cross_entropy(x, i), [np.ones((2, 3)), np.array([0, label])], [MESH.layout()] * 2
        )
