"""Flow in a lid-driven cavity, by projection, with the boundary rows assigned."""

import numpy as np


def solve_pressure(p, b, h, sweeps):
    for _ in range(sweeps):
        old = p.copy()
        p[1:-1, 1:-1] = 0.25 * (old[1:-1, 2:] + old[1:-1, :-2] + old[2:, 1:-1] + old[:-2, 1:-1] - h * h * b)
        p[:, -1] = p[:, -2]
        p[0, :] = p[1, :]
        p[:, 0] = p[:, 1]
        p[-1, :] = 0


def advanced(f, u, v, h, dt, nu):
    c = f[1:-1, 1:-1]
    carried = u[1:-1, 1:-1] * (c - f[1:-1, :-2]) + v[1:-1, 1:-1] * (c - f[:-2, 1:-1])
    spread = f[1:-1, 2:] + f[1:-1, :-2] + f[2:, 1:-1] + f[:-2, 1:-1] - 4 * c
    return c - dt / h * carried + nu * dt / h**2 * spread


def run(n, steps):
    h, nu = 2 / (n - 1), 0.1
    dt = h * h
    u, v, p = np.zeros((n, n)), np.zeros((n, n)), np.zeros((n, n))
    for _ in range(steps):
        b = (u[1:-1, 2:] - u[1:-1, :-2] + v[2:, 1:-1] - v[:-2, 1:-1]) / (2 * h * dt)
        solve_pressure(p, b, h, 10)
        un, vn = u.copy(), v.copy()
        u[1:-1, 1:-1] = advanced(un, un, vn, h, dt, nu) - dt / (2 * h) * (p[1:-1, 2:] - p[1:-1, :-2])
        v[1:-1, 1:-1] = advanced(vn, un, vn, h, dt, nu) - dt / (2 * h) * (p[2:, 1:-1] - p[:-2, 1:-1])
        u[0, :] = u[:, 0] = u[:, -1] = 0
        u[-1, :] = 1
        v[0, :] = v[-1, :] = 0
    return u, v, p
