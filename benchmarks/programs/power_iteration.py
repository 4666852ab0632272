"""The largest singular value of a dense matrix."""

import numpy as np


def run(n, steps):
    a = np.fromfunction(lambda i, j: 1 / ((i + j) * (i + j + 1) / 2 + i + 1), (n, n))
    v = np.ones(n)
    for _ in range(steps):
        w = a.T @ (a @ v)
        length = np.linalg.norm(w)
        v = w / length
    return v, np.sqrt(length)
