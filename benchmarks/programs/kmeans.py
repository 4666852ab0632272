"""Lloyd's algorithm."""

import numpy as np


def run(n, steps):
    rng, k = np.random.default_rng(4), 5
    points = rng.standard_normal((n, 8)) + rng.integers(0, 3, (n, 1))
    centres = points[:k].copy()
    for _ in range(steps):
        distances = ((points[:, None, :] - centres[None, :, :]) ** 2).sum(axis=2)
        labels = distances.argmin(axis=1)
        for j in range(k):
            centres[j] = points[labels == j].mean(axis=0)
    return centres, labels
