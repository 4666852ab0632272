"""Two chemicals that react and diffuse, with periodic ghost cells."""

import numpy as np


def wrap(a):
    a[0, :], a[-1, :] = a[-2, :], a[1, :]
    a[:, 0], a[:, -1] = a[:, -2], a[:, 1]


def laplacian(a):
    return a[:-2, 1:-1] + a[1:-1, :-2] - 4 * a[1:-1, 1:-1] + a[1:-1, 2:] + a[2:, 1:-1]


def run(n, steps):
    big_u, big_v = np.ones((n + 2, n + 2)), np.zeros((n + 2, n + 2))
    u, v = big_u[1:-1, 1:-1], big_v[1:-1, 1:-1]
    u[n // 4 : n // 2, n // 4 : n // 2] = 0.5
    v[n // 4 : n // 2, n // 4 : n // 2] = 0.25
    for _ in range(steps):
        wrap(big_u)
        wrap(big_v)
        reaction = u * v * v
        u += 0.16 * laplacian(big_u) - reaction + 0.06 * (1 - u)
        v += 0.08 * laplacian(big_v) + reaction - 0.122 * v
    return u, v
