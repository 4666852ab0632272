"""Two streams of electrons on a ring, whose charge is spread on a grid."""

import numpy as np


def run(n, steps):
    cells, length, dt = 64, 50.0, 0.05
    rng, dx = np.random.default_rng(9), length / cells
    x = rng.random(n) * length
    v = np.where(np.arange(n) % 2 == 0, 3.0, -3.0) * (1 + 0.1 * np.sin(2 * np.pi * x / length))
    for _ in range(steps):
        left = np.floor(x / dx).astype(int) % cells
        right, share = (left + 1) % cells, x / dx - np.floor(x / dx)
        density = np.bincount(left, 1 - share, cells) + np.bincount(right, share, cells)
        field = np.cumsum(density * cells / n - 1) * dx
        field -= field.mean()
        v += dt * ((1 - share) * field[left] + share * field[right])
        x = np.mod(x + v * dt, length)
    return x, v
