import numpy as np

import boxing as bx
from boxing import P, S

mesh = bx.Mesh(dp=3)
rows = mesh.layout(S(0))
X = np.random.default_rng(0).normal(size=(7, 4))


def histogram(shard):
    return np.histogram(shard, bins=5, range=(-3, 3))[0]


g = bx.Graph()
x = g.input("x", X.shape, X.dtype, rows)
g.output("counts", bx.local_map(histogram, [x], in_layouts=[rows], out=((5,), "int64", mesh.layout(P()))))
assert (bx.compile(g).simulate(x=X)["counts"].numpy() == histogram(X)).all()

def weigh_by_row(shard, slices):
    own_rows = slices.args[0][0]
    return shard * np.arange(own_rows.start, own_rows.stop)[:, None]


g.output("y", bx.local_map(weigh_by_row, [x], in_layouts=[rows], out=(X.shape, X.dtype, rows), with_slices=True))
assert (bx.compile(g).simulate(x=X)["y"].numpy() == X * np.arange(7)[:, None]).all()

from dataclasses import dataclass

from boxing.extend import Linear, Op, Rule, Spec, apply


@dataclass(frozen=True)
class RowDot(Op):
    scale: float

    def infer(self, a, b):
        return Spec(a.shape[:1], a.dtype)

    def rule(self, a, b):
        return Rule(["ij", "ij"], ["i"], reduced={"j": "sum"}, linear=[Linear((0,)), Linear((1,))])

    def kernel(self, shard, a, b, out):
        np.einsum("ij,ij->i", a, b, out=out)
        out *= self.scale

    def gradient(self, grad, result, a, b):
        weights = self.scale * grad[:, None]
        return [weights * b, weights * a]


g = bx.Graph()
x = g.input("x", X.shape, X.dtype, mesh.layout(S(1)))
dots = apply(RowDot(0.5), x, np.tanh(x))
g.output("dots", dots)
g.output("slope", bx.grad(dots.sum(), [x])[0])

out = bx.compile(g).simulate(x=X)
np.testing.assert_allclose(out["dots"].numpy(), 0.5 * (X * np.tanh(X)).sum(axis=1))
np.testing.assert_allclose(out["slope"].numpy(), 0.5 * (np.tanh(X) + X / np.cosh(X) ** 2))
