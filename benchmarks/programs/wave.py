"""Leapfrog steps of the wave equation, with a point source and a receiver."""

import numpy as np


def run(n, steps):
    before, now = np.zeros((n, n), np.float32), np.zeros((n, n), np.float32)
    speed = np.full((n, n), 0.2, np.float32)
    speed[n // 2 :] = 0.35
    heard = np.zeros(steps)
    for t in range(steps):
        after = 2 * now - before
        after[1:-1, 1:-1] += speed[1:-1, 1:-1] * (
            now[2:, 1:-1] + now[:-2, 1:-1] + now[1:-1, 2:] + now[1:-1, :-2] - 4 * now[1:-1, 1:-1]
        )
        after[n // 3, n // 2] += np.sin(0.3 * t)
        heard[t] = after[n // 3 + 2, n // 2]
        before, now = now, after
    return now, heard
