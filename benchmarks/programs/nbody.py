"""Gravity between all pairs, with a mask for each body's pull on itself."""

import numpy as np


def acceleration(pos, mass):
    x, y, z = pos[:, 0:1], pos[:, 1:2], pos[:, 2:3]
    dx, dy, dz = x.T - x, y.T - y, z.T - z
    inverse = dx**2 + dy**2 + dz**2
    apart = inverse > 0
    inverse[apart] = (inverse[apart] + 0.01) ** -1.5
    return np.hstack([(dx * inverse) @ mass, (dy * inverse) @ mass, (dz * inverse) @ mass])


def run(n, steps):
    rng = np.random.default_rng(1)
    pos, vel = rng.standard_normal((n, 3)), rng.standard_normal((n, 3))
    mass, dt = np.ones((n, 1)) / n, 0.001
    acc = acceleration(pos, mass)
    for _ in range(steps):
        vel += acc * dt / 2
        pos += vel * dt
        acc = acceleration(pos, mass)
        vel += acc * dt / 2
    return pos, vel
