"""Ops defined outside the package. docs/custom-ops.md has one that is right; these have mistakes."""

from dataclasses import dataclass

import numpy as np
import pytest

import boxing as bx
from boxing.extend import Linear, Op, Rule, Spec, apply

X = np.arange(35.0).reshape(7, 5)


@dataclass(frozen=True)
class RowSums(Op):
    parameter: object = None

    def infer(self, x):
        return Spec(x.shape[:1], x.dtype)

    def rule(self, x):
        return Rule(["ij"], ["i"], {"j": "sum"})

    def kernel(self, shard, x, out):
        return x.sum(1, out=out)


def run(op):
    g = bx.Graph()
    g.output("y", apply(op, g.input("x", X.shape, X.dtype, bx.Mesh(a=2, b=3).layout(bx.S(0), bx.S(1)))))
    return bx.compile(g).simulate(x=X.copy())["y"].numpy()


def changed(method, function):
    return type("Changed", (RowSums,), {method: function})()


def giving(method, result):
    return changed(method, lambda self, x: result)


def test_kernel_may_return_the_out_that_it_filled():
    np.testing.assert_array_equal(run(RowSums()), X.sum(1))


@pytest.mark.parametrize(
    ("op", "words"),
    [
        (RowSums, "instance"),
        (RowSums([1]), "hashed"),
        (giving("infer", ((7,), X.dtype)), "Return Spec"),
        (giving("infer", Spec([7], X.dtype)), "Return Spec"),
        (giving("infer", Spec((7,), "float64")), "Return Spec"),
        (giving("rule", None), "Return a Rule"),
        (giving("rule", Rule("ij", "i")), "a label for each dim"),
        (giving("rule", Rule(["ij"], ["j"])), "length 5 and 7"),
        (giving("rule", Rule(["ij"], ["i"], {"j": "mean"})), "'j' by 'mean'"),
        (giving("rule", Rule(["ij"], ["i"], {"i": "sum"})), "'i' by 'sum'"),
        (giving("rule", Rule(["ij"], ["i"], linear=[Linear((1,))])), "positions"),
    ],
)
def test_malformed_op_is_refused_at_the_line_that_records_it(op, words):
    with pytest.raises(bx.BoxingError, match=rf"test_extend.py:\d+: .*{words}"):
        run(op)


def test_kernel_that_returns_its_result_is_refused():
    with pytest.raises(bx.BoxingError, match="Fill out"):
        run(changed("kernel", lambda self, shard, x, out: x.sum(1)))


def test_kernel_cannot_change_its_arguments():
    with pytest.raises(ValueError, match="read-only"):
        run(changed("kernel", lambda self, shard, x, out: x.fill(0)))


@dataclass(frozen=True)
class Times(Op):
    factor: object

    def infer(self, x):
        return Spec(x.shape, np.result_type(x.dtype, self.factor))

    def rule(self, x):
        return Rule(["i"], ["i"])

    def kernel(self, shard, x, out):
        out[...] = x * self.factor


def test_ops_whose_parameters_are_equal_but_give_other_bits_stay_apart():
    g, X, factors = bx.Graph(), np.arange(1, 8), (0.0, -0.0, 1, 1.0)
    x = g.input("x", X.shape, X.dtype, bx.Mesh(x=3).layout(bx.S(0)))
    for number, factor in enumerate(factors):
        g.output(str(number), apply(Times(factor), x))
    made = bx.compile(g).simulate(x=X)
    assert [each.numpy().tobytes() for each in made.values()] == [(X * factor).tobytes() for factor in factors]
    assert Times(2.5) == Times(2.5) and hash(Times(2.5)) == hash(Times(2.5))


@dataclass(frozen=True)
class Setting:
    value: object


class TimesSetting(Times):
    def infer(self, x):
        return x

    def kernel(self, shard, x, out):
        out[...] = x * self.factor.value


class TimesAttribute(Times):
    def __init__(self, by):
        super().__init__(1.0)
        object.__setattr__(self, "by", by)

    def kernel(self, shard, x, out):
        out[...] = x * self.by


@pytest.mark.parametrize("make", [lambda factor: TimesSetting(Setting(factor)), TimesAttribute])
def test_ops_that_differ_only_inside_a_parameter_or_outside_their_fields_stay_apart(make):
    g, X, factors = bx.Graph(), np.arange(1.0, 8), (0.0, -0.0, 2.0)
    x = g.input("x", X.shape, X.dtype, bx.Mesh(x=3).layout(bx.S(0)))
    for number, factor in enumerate(factors):
        g.output(str(number), apply(make(factor), x))
    made = bx.compile(g).simulate(x=X)
    assert [each.numpy().tobytes() for each in made.values()] == [(X * factor).tobytes() for factor in factors]
    assert TimesSetting(Setting(2.5)) == TimesSetting(Setting(2.5))
