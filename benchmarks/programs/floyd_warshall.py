"""Shortest paths between all pairs."""

import numpy as np


def run(n, steps):
    i, j = np.indices((n, n))
    path = (i * j % 7 + 1).astype(np.int32)
    path[((i + j) % 13 == 0) | ((i + j) % 7 == 0)] = 999
    for step in range(steps):
        k = step % n
        path[:] = np.minimum(path, np.add.outer(path[:, k], path[k, :]))
    return path
