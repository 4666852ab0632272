"""Escape times of the Mandelbrot set, iterating only the points that are left."""

import numpy as np


def run(n, steps):
    c = np.linspace(-2, 0.75, n) + 1j * np.linspace(-1.25, 1.25, n)[:, None]
    z = np.zeros_like(c)
    escape = np.zeros(c.shape, dtype=np.int64)
    for step in range(steps):
        inside = np.abs(z) < 2
        escape[inside] = step
        z[inside] = z[inside] ** 2 + c[inside]
    return escape
