"""Maxwell's equations on a Yee grid, driven by a signal along one edge."""

import numpy as np


def run(n, steps):
    ex, ey, hz = np.zeros((n, n)), np.zeros((n, n)), np.zeros((n, n))
    signal = np.sin(0.1 * np.arange(steps))
    for t in range(steps):
        ey[0, :] = signal[t]
        ey[1:, :] -= 0.5 * (hz[1:, :] - hz[:-1, :])
        ex[:, 1:] -= 0.5 * (hz[:, 1:] - hz[:, :-1])
        hz[:-1, :-1] -= 0.7 * (ex[:-1, 1:] - ex[:-1, :-1] + ey[1:, :-1] - ey[:-1, :-1])
    return hz
