"""Graphs that the tests of the reports share."""

import numpy as np

import boxing as bx
from boxing import B, P, S

HOSTILE = '</script><img src=x onerror="window.broken=1"><!--\\N &lt; $data "];x->y\n\x1b[2J'


def mlp(layers=1, dp=2, tp=2):
    """Each layer ends in one all-reduce over tp of a (64, 128) float32 tensor for each dp."""
    mesh, g = bx.Mesh(dp=dp, tp=tp), bx.Graph()
    x = g.input("x", (64 * dp, 128), "float32", mesh.layout(dp=S(0)))
    for layer in range(layers):
        up = g.input(f"up{layer}", (128, 256), "float32", mesh.layout(tp=S(1)))
        down = g.input(f"down{layer}", (256, 128), "float32", mesh.layout(tp=S(0)))
        x = np.tanh(np.tanh(x @ up) @ down)
    g.output("y", x)
    return g


LAYER_LINE = f"models.py:{mlp.__code__.co_firstlineno + 7}"
LAYER_CODE = "x = np.tanh(np.tanh(x @ up) @ down)"


def sums(names, reduction="sum", ranks=3):
    """A 1 KiB tensor to all-reduce for each name."""
    mesh, g = bx.Mesh(x=ranks), bx.Graph()
    for name in names:
        g.output(name, g.input(name, (256,), "float32", mesh.layout(P(reduction))), mesh.layout(B))
    return g


def stencil(width):
    """Each of 2 ranks needs one row of the other's."""
    g = bx.Graph()
    u = g.variable("u", (256, width), "float32", bx.Mesh(x=2).layout(S(0)))
    g.assign(u, u.at[1:-1].set((u[:-2] + u[2:]) / 2))
    return g


def bucket():
    """Two lines share one all-reduce: the first has 7 KiB in 7 tensors, and the second the largest one, of 2 KiB."""
    mesh, g = bx.Mesh(x=3), bx.Graph()
    for at in range(7):
        g.output(f"small{at}", g.input(f"small{at}", (256,), "float32", mesh.layout(P())), mesh.layout(B))
    g.output("large", g.input("large", (512,), "float32", mesh.layout(P())), mesh.layout(B))
    return g


SMALL_LINE, LARGE_LINE = (f"models.py:{bucket.__code__.co_firstlineno + at}" for at in (4, 5))


def trained(layers=2, dp=1, tokens=64):
    """A residual MLP split over tp, with AdamW. Its backward pass leaves sums pending that reach the optimiser."""
    mesh, g, weights = bx.Mesh(dp=dp, tp=4), bx.Graph(), []

    def weight(name, shape, placement):
        weights.append(g.variable(name, shape, "float32", mesh.layout(tp=placement)))
        return weights[-1]

    x = g.input("x", (tokens, 128), "float32", mesh.layout(dp=S(0)))
    for at in range(layers):
        h = np.tanh(x * weight(f"layers.{at}.gain", (128,), B) @ weight(f"layers.{at}.up", (128, 512), S(1)))
        x = x + h @ weight(f"layers.{at}.down", (512, 128), S(0))
    loss = (x * x).mean()
    bx.optim.AdamW().step(g, weights, bx.grad(loss, weights))
    return g


UP_LINE, DOWN_LINE, OPTIMISER_LINE = (f"models.py:{trained.__code__.co_firstlineno + at}" for at in (10, 11, 13))


def hostile():
    """With markup in a tensor's name, an axis's name and a source line."""
    mesh, g = bx.Mesh(**{HOSTILE: 2}), bx.Graph()
    x = g.input(HOSTILE, (4, 4), "float32", mesh.layout(S(0)))
    g.output(HOSTILE, x, mesh.layout(B))  # </pre><script>window.broken = 1</script>
    g.output(HOSTILE + "2", x + 1)
    return g


def gathered_pairs(layers=6):
    """Each layer gathers two weights of 4 KiB, in one bucket."""
    mesh, g = bx.Mesh(x=4), bx.Graph()
    for at in range(layers):
        for name in "kv":
            g.output(f"y{name}{at}", np.sort(g.input(f"{name}{at}", (256,), "longdouble", mesh.layout(bx.S(0)))))
    return bx.compile(g, bucket_bytes=8192)
