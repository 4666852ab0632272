"""Metropolis updates of the Ising model, on the two colours of a chessboard in turn."""

import numpy as np


def run(n, steps):
    rng = np.random.default_rng(7)
    spins = 2 * rng.integers(0, 2, (n, n)) - 1
    colour = np.indices((n, n)).sum(axis=0) % 2
    for step in range(steps):
        field = np.roll(spins, 1, 0) + np.roll(spins, -1, 0) + np.roll(spins, 1, 1) + np.roll(spins, -1, 1)
        flips = (rng.random((n, n)) < np.exp(-0.88 * spins * field)) & (colour == step % 2)
        spins[flips] *= -1
    return spins
