"""Prices of European options as their expiry draws near."""

import numpy as np


def normal_cdf(x):
    k = 1 / (1 + 0.2316419 * np.abs(x))
    series = k * (0.31938153 + k * (-0.356563782 + k * (1.781477937 + k * (-1.821255978 + k * 1.330274429))))
    tail = np.exp(-x * x / 2) / np.sqrt(2 * np.pi) * series
    return np.where(x < 0, tail, 1 - tail)


def run(n, steps):
    rng = np.random.default_rng(2)
    spot, strike = rng.uniform(50, 70, n), rng.uniform(55, 65, n)
    rate, volatility, means = 0.08, 0.3, []
    for day in range(steps):
        t = (steps - day) / 365
        d1 = (np.log(spot / strike) + (rate + volatility**2 / 2) * t) / (volatility * np.sqrt(t))
        d2 = d1 - volatility * np.sqrt(t)
        call = spot * normal_cdf(d1) - strike * np.exp(-rate * t) * normal_cdf(d2)
        means.append(float(call.mean()))
    return call, np.array(means)
