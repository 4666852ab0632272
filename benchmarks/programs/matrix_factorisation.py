"""Non-negative factors of a tall matrix, by multiplicative updates."""

import numpy as np


def run(n, steps):
    rng = np.random.default_rng(8)
    v, w, h = rng.random((n, 64)), rng.random((n, 8)), rng.random((8, 64))
    for _ in range(steps):
        h *= (w.T @ v) / (w.T @ w @ h + 1e-9)
        w *= (v @ h.T) / (w @ (h @ h.T) + 1e-9)
    return w, h
