"""Explicit steps of the heat equation in three dims, with two arrays that swap names."""

import numpy as np


def run(n, steps):
    a = np.fromfunction(lambda i, j, k: (i * j + (n - k)) * 10 / n, (n, n, n))
    b = a.copy()
    for _ in range(steps):
        centre = a[1:-1, 1:-1, 1:-1]
        b[1:-1, 1:-1, 1:-1] = centre + 0.125 * (
            (a[2:, 1:-1, 1:-1] - 2 * centre + a[:-2, 1:-1, 1:-1])
            + (a[1:-1, 2:, 1:-1] - 2 * centre + a[1:-1, :-2, 1:-1])
            + (a[1:-1, 1:-1, 2:] - 2 * centre + a[1:-1, 1:-1, :-2])
        )
        a, b = b, a
    return a
