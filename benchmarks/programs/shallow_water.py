"""A drop in a square tank, on a staggered grid, with the time step set by the flow."""

import numpy as np


def run(n, steps):
    x, y = np.meshgrid(np.linspace(-1, 1, n), np.linspace(-1, 1, n), indexing="ij")
    h = 1 + 0.1 * np.exp(-50 * (x**2 + y**2))
    u, v, dx = np.zeros((n + 1, n)), np.zeros((n, n + 1)), 2 / n
    for _ in range(steps):
        dt = 0.3 * dx / np.sqrt(9.81 * h.max())
        u[1:-1] -= 9.81 * dt / dx * np.diff(h, axis=0)
        v[:, 1:-1] -= 9.81 * dt / dx * np.diff(h, axis=1)
        h -= dt / dx * (np.diff(u, axis=0) + np.diff(v, axis=1))
    return h
