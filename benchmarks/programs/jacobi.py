"""Jacobi sweeps for Laplace's equation, with one hot edge."""

import numpy as np


def run(n, steps):
    u = np.zeros((n, n))
    u[0] = 1.0
    for _ in range(steps):
        new = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
        change = np.abs(new - u[1:-1, 1:-1]).max()
        u[1:-1, 1:-1] = new
        if change < 1e-9:
            break
    return u
