from dataclasses import dataclass

import numpy as np
import pytest

import boxing as bx
from boxing import B, P, S
from boxing.extend import Linear, Op, Rule, apply

MESH = bx.Mesh(x=3)
RNG = np.random.default_rng(0)


def line_of(report):
    path, _, line = report.first_stray.source.rpartition(":")
    with open(path) as file:
        return file.readlines()[int(line) - 1]


def test_a_sound_training_step_reports_a_small_error_for_each_output_and_variable():
    g = bx.Graph()
    x = g.input("x", (7, 5), "float32", MESH.layout(S(0)))
    w = g.variable("w", (5, 4), "float32", MESH.layout(B), init=g.random.normal((5, 4), seed=1, dtype="float32"))
    loss = bx.nn.cross_entropy(x @ w, np.arange(7) % 4)
    bx.optim.SGD(0.1, zero=1, axes="x").step(g, [w], bx.grad(loss, [w]))
    g.output("loss", loss)
    g.output("best", x.argmax(0))
    rows = MESH.layout(S(0))
    g.output("mapped", bx.local_map(lambda s: s - s[:1], [x], in_layouts=rows, out=(x.shape, x.dtype, rows)))
    report = bx.check_accuracy(g, {"x": RNG.normal(size=(7, 5)).astype("float32")})
    assert report and report.first_stray is None and str(report).startswith("0 of 5")
    assert report.errors.keys() == {"loss", "best", "mapped", "assign w", "assign optim.step"}
    assert max(report.errors.values()) < 1e-6


def test_an_average_that_overflows_is_blamed_on_reduce_avg():
    mesh, g = bx.Mesh(x=2), bx.Graph()
    x = g.input("x", (2, 2), "float32", mesh.layout(S(0)))
    w = g.variable("w", (2,), "float32", mesh.layout(B), init=0)
    bx.optim.SGD(1e-30).step(g, [w], bx.grad((x * w).sum(), [w]))
    values = {"x": np.full((2, 2), 1e38, "float32")}
    assert bx.check_accuracy(g, values)
    report = bx.check_accuracy(g, values, reduce_avg=False)
    assert not report and report.strayed == ("assign w",) and report.errors["assign w"] == np.inf
    assert report.causes == ("reduce_avg",) and "reduce_avg=True mends it" in str(report)


def test_a_pending_sum_that_overflows_in_a_later_op_is_blamed_on_that_op_and_on_inference():
    mesh, g = bx.Mesh(x=2), bx.Graph()
    x = g.input("x", (2, 64), "float32", mesh.layout(S(0)))
    total = x.sum(0)
    scaled = total * 1e10
    g.output("y", scaled.sum())
    g.output("sound", -x)
    report = bx.check_accuracy(g, {"x": np.float32([[1e30], [-1e30]]).repeat(64, 1)})
    assert report.strayed == ("y",) and report.errors["sound"] == 0
    assert report.first_stray.op == "multiply" and "scaled =" in line_of(report)
    assert report.causes == ("infer_layouts",)


def test_cancellation_that_the_layouts_cause_is_blamed_on_no_pass():
    g = bx.Graph()
    x = g.input("x", (4,), "float32", bx.Mesh(x=2).layout(S(0)))
    g.output("y", np.exp(x.sum()))
    report = bx.check_accuracy(g, {"x": np.float32([0, 1e8, -1e8, 1])})
    assert report.errors["y"] == pytest.approx(1 - 1 / np.e)
    assert report.first_stray.op == "sum" and report.causes == () and "follows from the layouts" in str(report)
    assert bx.check_accuracy(g, {"x": np.float32([0, 1e8, -1e8, 1])}, tolerance=0.7)


@dataclass(frozen=True)
class FalselyLinear(Op):
    def infer(self, x):
        return x

    def rule(self, x):
        return Rule([[0]], [[0]], linear=[Linear((0,))])

    def kernel(self, shard, x, out):
        np.abs(x, out=out)


def test_an_op_with_a_wrong_rule_is_found():
    g = bx.Graph()
    x = g.input("x", (2,), "int64", MESH.layout(P()))
    g.output("y", apply(FalselyLinear(), x * 2).sum() + 1)
    addends = bx.from_shards({0: np.array([3, -1]), 1: np.array([-2, 4]), 2: np.array([0, 0])}, x.layout, (2,))
    report = bx.check_accuracy(g, {"x": addends})
    assert report.errors == {"y": pytest.approx((21 - 9) / 9)} and report.first_stray.op == "falsely_linear"


def test_bad_values_and_options_are_clear_errors():
    g = bx.Graph()
    g.output("y", -g.input("x", (2,), float, MESH.layout(S(0))))
    for values, options, cause in [
        ({}, {}, 'no value was given for input "x"'),
        ({"x": np.ones(3)}, {}, r"must be \(2,\)"),
        ({"x": np.ones(2)}, {"reduce_average": False}, "reduce_avg"),
        ({"x": np.ones(2)}, {"tolerance": -1}, "0 or more"),
    ]:
        with pytest.raises(bx.BoxingError, match=cause):
            bx.check_accuracy(g, values, **options)
