"""Gradient descent on the logistic loss, with a falling rate."""

import numpy as np


def run(n, steps):
    rng = np.random.default_rng(5)
    x = rng.standard_normal((n, 32))
    y = (x @ np.linspace(-1, 1, 32) + rng.standard_normal(n) > 0).astype(float)
    w, bias = np.zeros(32), 0.0
    for step in range(steps):
        error = 1 / (1 + np.exp(-(x @ w + bias))) - y
        rate = 1 / np.sqrt(1 + step)
        w -= rate * (x.T @ error) / n
        bias -= rate * error.mean()
    return w, bias
