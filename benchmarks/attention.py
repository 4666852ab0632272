"""Causal attention, forward and backward, and a plain matrix product for scale. Each has one thread."""

from dataclasses import replace

import numpy as np

from benchmarks.frame import ALONE, PEER_ALONE, Benchmark, Contestant, Trial, noise, require_close
from benchmarks.frame.environments import ONE_THREAD

HERE, PEER = (replace(launcher, variables=ONE_THREAD) for launcher in (ALONE, PEER_ALONE))
BLOCK = 256


def expected(q, k, v, grad):
    """For one head: the result and the three gradients."""
    scale = q.shape[-1] ** -0.5
    weights = np.exp(np.where(np.tri(len(q), dtype=bool), q @ k.T * scale, -np.inf))
    weights /= weights.sum(-1, keepdims=True)
    pulled = grad @ v.T
    pulled = scale * weights * (pulled - (weights * pulled).sum(-1, keepdims=True))
    return weights @ v, pulled @ k, pulled.T @ q, weights.T @ grad


def cycle(inputs, run, **rest):
    def step(i):
        for number, x in enumerate(inputs):
            x[...] = noise(x.shape, (number + i) % 4)
        return [float(result.sum()) for result in run()]

    def check():
        step(0)
        for result, wanted in zip(run(), expected(*(x[-1] for x in inputs))):
            require_close(result[-1], wanted, 1e-4)

    return Trial(step, check, **rest)


def loaded(g):
    import boxing as bx

    exe = bx.compile(g).load()

    def run():
        exe.run()
        return exe.outputs.values()

    return exe, run


def with_boxing(shape):
    import boxing as bx

    g, whole = bx.Graph(), bx.Mesh(x=1).layout()
    q, k, v, grad = (g.input(name, shape, "float32", whole) for name in "qkvg")
    out = bx.nn.attention(q, k, v, causal=True)
    for number, result in enumerate([out, *bx.grad(out, [q, k, v], grad)]):
        g.output(f"y{number}", result, whole)
    exe, run = loaded(g)
    return cycle([exe.inputs[name] for name in "qkvg"], run, close=exe.close)


def with_torch(shape):
    import torch

    tensors = [torch.zeros(1, *shape, requires_grad=number < 3) for number in range(4)]

    def run():
        out = torch.nn.functional.scaled_dot_product_attention(*tensors[:3], is_causal=True)
        return [each.detach().numpy()[0] for each in (out, *torch.autograd.grad(out, tensors[:3], tensors[3]))]

    return cycle([each.detach().numpy()[0] for each in tensors], run)


def only_products(shape, columns, tiled=False):
    """The seven products of each block on or below the diagonal, by NumPy or boxing, with no softmax and no sums."""
    from boxing.backends.llvm.products import TiledMatmul

    matmul = TiledMatmul() if tiled else np.matmul
    (heads, tokens, width), (q, k, v, grad) = shape, (noise(shape, seed) for seed in range(4))
    memory, by_key = np.empty(BLOCK * columns, "float32"), np.empty((columns, width), "float32")
    by_query = np.empty((BLOCK, width), "float32")

    def step(i):
        for head, band in np.ndindex(heads, tokens // BLOCK):
            end = (band + 1) * BLOCK
            queries, grads = q[head, end - BLOCK : end], grad[head, end - BLOCK : end]
            for start in range(0, end, columns):
                keys, values = (each[head, start : min(start + columns, end)] for each in (k, v))
                scores = memory[: BLOCK * len(keys)].reshape(BLOCK, -1)
                for left, right in (queries, keys), (queries, keys), (grads, values):
                    matmul(left, right.T, scores)
                for right in values, keys:
                    matmul(scores, right, by_query)
                for right in grads, queries:
                    matmul(scores.T, right, by_key[: len(keys)])

    return Trial(step, lambda: None)


def product(a, b, run, **rest):
    def step(i):
        a[...], b[...] = noise(a.shape, i % 2), noise(b.shape, 2)
        return [float(result.sum()) for result in run()]

    def check():
        step(0)
        require_close(*run(), a @ b, 1e-4)

    return Trial(step, check, **rest)


def boxings_product(size):
    import boxing as bx

    g, whole = bx.Graph(), bx.Mesh(x=1).layout()
    g.output("y", np.matmul(*(g.input(name, (size, size), "float32", whole) for name in "ab")), whole)
    exe, run = loaded(g)
    return product(exe.inputs["a"], exe.inputs["b"], run, close=exe.close)


def torchs_product(size):
    import torch

    a, b, out = torch.zeros(3, size, size)
    return product(a.numpy(), b.numpy(), lambda: [torch.matmul(a, b, out=out).numpy()])


BLOCKINGS = {"numpy": {"columns": 512}, "numpy-wide": {"columns": 4096}, "tiles": {"columns": 512, "tiled": True}}

BENCHMARKS = [
    Benchmark(
        "attention",
        "causal attention both ways, against its matmuls alone and torch's scaled_dot_product_attention",
        {"8x4096x64": {"shape": (8, 4096, 64)}, "4x4096x128": {"shape": (4, 4096, 128)}},
        [
            Contestant("boxing", with_boxing, (HERE,)),
            Contestant("matmuls", only_products, (HERE,), BLOCKINGS),
            Contestant("torch", with_torch, (PEER,)),
        ],
        targets={"matmuls": 0.77, "torch": 1.0},
    ),
    Benchmark(
        "plain_matmul",
        "one float32 product, which shows how much of a lead over torch is only its BLAS",
        {"1024": {"size": 1024}},
        [Contestant("boxing", boxings_product, (HERE,)), Contestant("torch", torchs_product, (PEER,))],
    ),
]
