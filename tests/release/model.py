"""The model whose checkpoint the release stored, and its training worked out in NumPy."""

import numpy as np

import boxing as bx

X = np.arange(35.0).reshape(7, 5) / 9 - 2
W = np.arange(15.0).reshape(5, 3) / 7 - 1
LR, STORED_STEPS = 0.01, 2


def load(ranks, zero):
    mesh, g = bx.Mesh(dp=ranks), bx.Graph()
    optimiser = bx.optim.AdamW(lr=LR, betas=(0.9, 0.99), eps=1e-8, weight_decay=0.0, zero=zero, axes="dp")
    w = optimiser.weight(g, "w", W.shape, W.dtype, mesh.layout(), init=W)
    loss = ((g.input("x", X.shape, X.dtype, mesh.layout(bx.S(0))) @ w) ** 2).sum()
    optimiser.step(g, [w], bx.grad(loss, [w]))
    g.output("loss", loss)
    return bx.compile(g).load(transport="simulate")


def trained(steps):
    w, mean, square = W, 0, 0
    for step in range(1, steps + 1):
        slope = 2 * X.T @ X @ w
        mean, square = 0.9 * mean + 0.1 * slope, 0.99 * square + 0.01 * slope**2
        w = w - LR * mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.99**step)) + 1e-8)
    return w


def megatron():
    mesh, g = bx.Mesh(tp=3), bx.Graph()
    x = g.input("x", (4, 6), "float32", mesh.layout(bx.S(1)))
    g.output("y", x @ g.input("w", (6, 5), "float32", mesh.layout(bx.S(0))), mesh.layout())
    return bx.compile(g)
