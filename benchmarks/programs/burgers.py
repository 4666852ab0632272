"""Burgers' equation on a ring, by fourth-order Runge-Kutta."""

import numpy as np


def slope(u, dx, nu):
    left, right = np.roll(u, 1), np.roll(u, -1)
    return -u * (right - left) / (2 * dx) + nu * (right - 2 * u + left) / dx**2


def run(n, steps):
    dx = 2 * np.pi / n
    u, dt, nu = np.sin(np.arange(n) * dx), 0.2 * dx, dx
    for _ in range(steps):
        k1 = slope(u, dx, nu)
        k2 = slope(u + dt / 2 * k1, dx, nu)
        k3 = slope(u + dt / 2 * k2, dx, nu)
        k4 = slope(u + dt * k3, dx, nu)
        u = u + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
    return u
