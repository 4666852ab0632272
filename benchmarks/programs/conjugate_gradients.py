"""Conjugate gradients on the 5-point Laplacian, to a tolerance."""

import numpy as np


def laplacian(p):
    q = 4.0 * p
    q[1:] -= p[:-1]
    q[:-1] -= p[1:]
    q[:, 1:] -= p[:, :-1]
    q[:, :-1] -= p[:, 1:]
    return q


def run(n, steps):
    x = np.linspace(0, 1, n)
    b = np.exp(-40 * ((x[:, None] - 0.3) ** 2 + (x - 0.6) ** 2))
    u = np.zeros_like(b)
    r = b.copy()
    p = r.copy()
    rho = np.sum(r * r)
    for _ in range(steps):
        q = laplacian(p)
        alpha = rho / np.sum(p * q)
        u += alpha * p
        r -= alpha * q
        new = np.sum(r * r)
        if np.sqrt(new) < 1e-60:
            break
        p = r + (new / rho) * p
        rho = new
    return u
