"""Functions as NumPy users write them, which are their own reference."""

import copy
import inspect

import numpy as np
import pytest

import boxing as bx
from boxing.ir import Example
from boxing.recording.dispatch import LAZY_FORMS
from tests.ops import checker


def causal_attention(q, kv):
    k, v = np.split(kv, 2, axis=-1)
    scores = np.einsum("td,sd->ts", q, k) / np.sqrt(q.shape[-1])
    scores = np.where(np.tri(len(q), dtype=bool), scores, -1e9)
    scores -= scores.max(axis=-1, keepdims=True)
    weights = np.exp(scores)
    weights /= weights.sum(axis=-1, keepdims=True)
    return weights @ v


def distance_to_neighbours(points, queries):
    squares = ((queries[:, None] - points[None]) ** 2).sum(-1)
    return np.take_along_axis(squares, np.argpartition(squares, 2, axis=1)[:, :2], 1).mean(1)


def ridge(x, y):
    design = np.hstack([x, np.ones((len(x), 1))])
    return np.linalg.solve(design.T @ design + np.eye(design.shape[1]), design.T.dot(y))


def robust_summary(x):
    low, high = np.percentile(x, [25, 75], axis=0)
    return (x - np.median(x, 0)) / (high - low), np.quantile(x, 0.3, keepdims=True), np.partition(x, 1)[:, 1]


def correlations(x):
    return np.corrcoef(x, rowvar=False), np.cov(x[:, 0], x[:, 1])


def slopes_of_a_tilted_plate(u):
    across, down = np.meshgrid(u[0], u[:, 0])
    return *np.gradient(u + across * down, 0.5, 2), np.pad(u, 2, "edge")


def binned(x):
    counts, edges = np.histogram(x, [-2, -0.25, 0.25, 1], weights=x**2)
    return counts, np.digitize(x, edges), np.digitize(x, edges[::-1], True), np.histogram(x, 3, (-9, 9), True)[0]


def piecewise(x):
    return np.select([x > 1, x > 0], [x**2, 3], -1), np.concatenate([[x[0]], x, [x[-1], 0.5]])


def positional_arguments(x):
    return np.nansum(x, 0, None, None, True, 2), np.nanmean(x, 1, None, None, True)


FUNCTIONS = {
    causal_attention: [(5, 2), (5, 4)],
    distance_to_neighbours: [(7, 2), (3, 2)],
    ridge: [(7, 2), (7,)],
    robust_summary: [(6, 3)],
    correlations: [(5, 3)],
    slopes_of_a_tilted_plate: [(5, 4)],
    binned: [(5, 3)],
    piecewise: [(7,)],
    positional_arguments: [(5, 3)],
}


@pytest.mark.parametrize("function", FUNCTIONS)
def test_function_gives_numpys_answer_and_gradient(function, monkeypatch):
    monkeypatch.setattr(checker, "SAMPLES", "2" if checker.SAMPLES == "4" else checker.SAMPLES)
    rng, shapes = checker.generator(function.__name__), FUNCTIONS[function]
    arrays = [rng.normal(size=shape) for shape in shapes]
    for layouts in checker.combinations(rng, shapes, [array.dtype for array in arrays]):
        got = checker.simulate(function, arrays, layouts, rng)
        for pair in zip(got, checker.expected_results(function, arrays), strict=True):
            checker.assert_same(*pair, f"on {layouts}", scale=10)
    checker.check_gradients(function.__name__, Example(function, shapes, ["float64"]))


def test_positional_arguments_mean_what_they_do_in_numpy():
    def positional(function):
        return [p for p in inspect.signature(function).parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD]

    for function, lazy in LAZY_FORMS.items():
        if inspect.isfunction(getattr(function, "__wrapped__", None)):
            for theirs, ours in zip(positional(function), positional(lazy)):
                assert theirs.kind == theirs.POSITIONAL_ONLY or theirs.name == ours.name, function


@pytest.fixture
def x():
    return bx.Graph().input("x", (5, 3), "float64", bx.Mesh(x=2).layout(bx.S(0)))


@pytest.mark.filterwarnings("error")
def test_changing_one_part_leaves_the_others_unremarked(x):
    q, k, v = np.split(x, 3, 1)
    q *= 2
    assert (q * k * v).shape == (5, 1)


@pytest.mark.filterwarnings("error")
def test_changing_a_copy_or_a_scalar_or_differentiating_does_not_warn(x):
    total = x.sum()
    for other in x.copy(), x.astype(x.dtype), copy.deepcopy(x), total, x.flatten(), x[[0, 1]], x[0, 0], x.T.copy():
        other += 1
    hidden = x
    hidden += np.tanh(x) * total
    assert bx.grad(hidden.sum(), [x])[0].shape == x.shape
