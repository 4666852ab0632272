"""Overdamped walkers in a double well, as it cools."""

import numpy as np


def run(n, steps):
    np.random.seed(3)
    x, dt = np.zeros(n), 0.01
    for step in range(steps):
        temperature = 1 / (1 + 0.01 * step)
        x += (x - x * x * x) * dt + np.sqrt(2 * temperature * dt) * np.random.randn(n)
    return x
