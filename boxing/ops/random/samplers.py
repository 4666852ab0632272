"""Distributions that take a loop, in NumPy. Each parameter is a scalar, or has one value for each element."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from itertools import count
from typing import Any

import numpy as np

from boxing.ir import Array
from boxing.ops.random.counters import Stream, hashed, keys_of

_SORTED_UP_TO = 1 << 12
_FEISTEL_ROUNDS = 8
_TABULATED = 128


def _picked(parameters: tuple[Array, ...], which: Array) -> list[Array]:
    return [each[which] if each.ndim else each for each in parameters]


def _until_accepted(propose: Callable[..., tuple[Array, Array]], stream: Stream, *parameters: Array) -> Array:
    """Rejection sampling: `propose(stream, *parameters)` gives candidates, and which of them to keep."""
    values, accepted = propose(stream.child(0), *parameters)
    left = np.flatnonzero(~accepted)
    for attempt in count(1):
        if not left.size:
            break
        values[left], accepted = propose(stream.child(attempt, left), *_picked(parameters, left))
        left = left[~accepted]
    return values


def _either(
    condition: Array, yes: Callable[..., Array], no: Callable[..., Array], stream: Stream, *parameters: Array
) -> Array:
    if not condition.ndim:
        return (yes if condition else no)(stream.child(bool(condition)), *parameters)
    values = np.empty(len(stream))
    for outcome, sampler in (True, yes), (False, no):
        which = np.flatnonzero(condition == outcome)
        values[which] = sampler(stream.child(outcome, which), *_picked(parameters, which))
    return values


def integers(stream: Stream, low: Array, top: Array) -> Array:
    """From `low` to `top`, with no bias. Both are uint64, and negative numbers wrap around."""
    return _until_accepted(_propose_offset, stream, np.subtract(top, low)) + low


def _propose_offset(stream: Stream, largest: Array) -> tuple[Array, Array]:
    bits, span = stream.bits(), np.add(largest, 1)
    # A span of 2**64 wraps to 0, by which NumPy's division gives 0. Bits in the last, partial span are refused.
    start = bits // span * span
    return bits - start, start <= np.negative(span)


def gamma(stream: Stream, shape: Array) -> Array:
    values = _marsaglia_tsang(stream, shape)
    if (shape < 1).any():
        values *= np.exp(_log_boost(stream, shape))
    return values


def log_gamma(stream: Stream, shape: Array) -> Array:
    """The log of a gamma variate, which for a small shape would itself underflow."""
    return np.log(_marsaglia_tsang(stream, shape)) + _log_boost(stream, shape)


def _log_boost(stream: Stream, shape: Array) -> Array:
    """Gamma(a) is Gamma(a + 1) times a uniform to the power 1 / a."""
    return np.where(shape < 1, np.log(stream.uniform("boost")) / shape, 0)


def _marsaglia_tsang(stream: Stream, shape: Array) -> Array:
    return _until_accepted(_propose_gamma, stream, shape + (shape < 1) - 1 / 3)


def _propose_gamma(stream: Stream, d: Array) -> tuple[Array, Array]:
    x = stream.normal("x")
    root = 1 + x / np.sqrt(9 * d)
    v = root * root * root
    # Written so that a shape of NaN or infinity is accepted, and ends the loop.
    return d * v, ~((v <= 0) | (np.log(stream.uniform("u")) > x * x / 2 + d * (1 - v + np.log(v))))


def beta(stream: Stream, a: Array, b: Array) -> Array:
    odds = np.exp(log_gamma(stream.child("b"), b) - log_gamma(stream.child("a"), a))
    return 1 / (1 + odds)  # type: ignore[no-any-return]


@cache
def _log_factorials() -> Array:
    return np.array([math.lgamma(k + 1) for k in range(_TABULATED)])


def _log_factorial(k: Array) -> Array:
    n = k + 1
    stirling = (k + 0.5) * np.log(n) - n + math.log(2 * math.pi) / 2 + (1 / 12 - 1 / (360 * n * n)) / n
    return np.where(k < _TABULATED, _log_factorials().take(np.asarray(k).astype(np.intp), mode="clip"), stirling)


def _by_inversion(stream: Stream, first: Array, a: Array, b: Array) -> Array:
    """Counts with a mean below 10, for which P(0) is `first` and P(k) / P(k - 1) is `a + b / k`."""
    rest, mass, values = stream.uniform() - first, first, np.zeros(len(stream))
    for k in count(1):
        mass = mass * (a + b / k)
        # Rounding can leave a little of `rest` when the masses have run out.
        further = (rest > 0) & (mass > 1e-18)
        if not further.any():
            break
        values += further
        rest -= np.maximum(mass, 0)
    return values


def poisson(stream: Stream, mean: Array) -> Array:
    mean = mean.astype(np.float64, copy=False)
    return _either(mean >= 10, _large_poisson, _small_poisson, stream, mean)


def _small_poisson(stream: Stream, mean: Array) -> Array:
    return _by_inversion(stream, np.exp(-mean), np.zeros(()), mean)


def _large_poisson(stream: Stream, mean: Array) -> Array:
    return _until_accepted(_propose_poisson, stream, mean)


def _hat(stream: Stream, a: Array, b: Array, centre: Array) -> tuple[Array, Array]:
    """Hörmann's transformed rejection: a count, and a height under the hat."""
    u = stream.uniform("u") - 0.5
    margin = 0.5 - np.abs(u)
    return np.floor((2 * a / margin + b) * u + centre), stream.uniform("v") / (a / (margin * margin) + b)


def _propose_poisson(stream: Stream, mean: Array) -> tuple[Array, Array]:
    b = 0.931 + 2.53 * np.sqrt(mean)
    k, height = _hat(stream, -0.059 + 0.02483 * b, b, mean + 0.43)
    # In terms of the distance from the mean, as the plain formula cancels badly for large means.
    n = k + 1
    far = (n - mean) - k * np.log1p((n - mean) / mean) - np.log(2 * math.pi * n) / 2 - 1 / (12 * n)
    log_mass = np.where(k < _TABULATED, k * np.log(mean) - mean - _log_factorial(k), far)
    return k, (k >= 0) & (np.log(height * (1.1239 + 1.1328 / (b - 3.4))) <= log_mass)


def binomial(stream: Stream, n: Array, p: Array) -> Array:
    rarer, trials = np.minimum(p, 1 - p), n.astype(np.float64)
    counts = _either(trials * rarer >= 10, _large_binomial, _small_binomial, stream, trials, rarer).astype(np.int64)
    return np.where(p > 0.5, n - counts, counts)


def _small_binomial(stream: Stream, n: Array, p: Array) -> Array:
    odds = p / (1 - p)
    return np.minimum(_by_inversion(stream, np.exp(n * np.log1p(-p)), -odds, (n + 1) * odds), n)


def _large_binomial(stream: Stream, n: Array, p: Array) -> Array:
    return _until_accepted(_propose_binomial, stream, n, p)


def _log_factorial_ratio(x: Array, y: Array) -> Array:
    """log(x! / y!), without the cancellation of two large logs."""
    large = (x - y) * (np.log(x + 1) - 1) + (y + 0.5) * np.log1p((x - y) / (y + 1)) + (1 / (x + 1) - 1 / (y + 1)) / 12
    return np.where(np.minimum(x, y) < _TABULATED, _log_factorial(x) - _log_factorial(y), large)


def _propose_binomial(stream: Stream, n: Array, p: Array) -> tuple[Array, Array]:
    deviation, mode = np.sqrt(n * p * (1 - p)), np.floor((n + 1) * p)
    b = 1.15 + 2.53 * deviation
    k, height = _hat(stream, -0.0873 + 0.0248 * b + 0.01 * p, b, n * p + 0.5)
    log_ratio = _log_factorial_ratio(mode, k) + _log_factorial_ratio(n - mode, n - k) + (k - mode) * np.log(p / (1 - p))
    return k, (k >= 0) & (k <= n) & (np.log(height * (2.83 + 5.1 / b) * deviation) <= log_ratio)


def geometric(stream: Stream, p: Array) -> Array:
    return np.clip(np.ceil(np.log(stream.uniform()) / np.log1p(-p)), 1, np.nextafter(2.0**63, 0))


def zipf(stream: Stream, a: Array) -> Array:
    # Beyond this exponent every draw is 1, and 2**a overflows.
    return _until_accepted(_propose_zipf, stream, np.minimum(a, 1000) - 1)


def _propose_zipf(stream: Stream, s: Array) -> tuple[Array, Array]:
    """Devroye's method, on the values that fit an int64."""
    least = np.exp2(-63 * s)
    x = np.floor(np.exp(np.log(least + (1 - least) * stream.uniform("u")) / -s))
    fits = stream.uniform("v") * x * -np.expm1(-s * np.log1p(1 / x)) <= -np.expm1(-s * math.log(2))
    return x, fits & (x < 2.0**63)


def vonmises(stream: Stream, kappa: Array) -> Array:
    """Centred on 0."""
    return _either(kappa < 1e6, _wide_vonmises, lambda stream, k: stream.normal() / np.sqrt(k), stream, kappa)


def _wide_vonmises(stream: Stream, kappa: Array) -> Array:
    return _until_accepted(_propose_vonmises, stream, np.maximum(kappa, 1e-12))


def _propose_vonmises(stream: Stream, kappa: Array) -> tuple[Array, Array]:
    """Best and Fisher's method."""
    tau, angle = 1 + np.sqrt(1 + 4 * kappa * kappa), math.pi * (2 * stream.uniform("u") - 1)
    r, z = tau / (2 * kappa), np.cos(angle)
    cosine = (1 + r * z) / (r + z)
    c = kappa * (r - cosine)
    return np.copysign(np.arccos(cosine.clip(-1, 1)), angle), np.log(c / stream.uniform("v")) + 1 >= c


def permuted(stream: Stream, length: Array) -> Array:
    """Where a random permutation of `length` takes each element's index."""
    n = int(length)
    if n <= _SORTED_UP_TO:
        return Stream(stream.seed, np.arange(n, dtype=np.uint64)).bits().argsort(kind="stable")[stream.indices]
    # A Feistel network permutes the next power of two. Applying it again to what falls outside permutes n.
    values = _feistel(stream.seed, stream.indices, n)
    outside = np.flatnonzero(values >= n)
    while outside.size:
        values[outside] = _feistel(stream.seed, values[outside], n)
        outside = outside[values[outside] >= n]
    return values


def _feistel(seed: str, values: Array, n: int) -> Array:
    low_bits = (n - 1).bit_length() // 2
    widths = [(n - 1).bit_length() - low_bits, low_bits]
    halves = [values >> low_bits, values & ((1 << low_bits) - 1)]
    for turn in range(_FEISTEL_ROUNDS):
        side = turn % 2
        halves[side] ^= hashed(halves[1 - side], keys_of(f"{seed}.{turn}")) >> (64 - widths[side])
    return halves[0] << low_bits | halves[1]


# The rest take their parameters whole.


def weighted(stream: Stream, weights: Array) -> Array:
    totals = np.cumsum(weights, dtype=np.float64)
    return totals.searchsorted(stream.uniform() * totals[-1])  # type: ignore[no-any-return]


def weighted_distinct(stream: Stream, weights: Array) -> Array:
    """The order in which exponential clocks ring, each at its weight's rate."""
    times = -np.log(Stream(stream.seed, np.arange(len(weights), dtype=np.uint64)).uniform()) / np.abs(weights)
    return times.argsort(kind="stable")[stream.indices]


def multinomial(stream: Stream, n: Array, weights: Array) -> Array:
    """The last dim counts the outcomes. The trials are halved between them recursively, by binomials."""
    outcomes = len(weights)
    row, outcome = np.divmod(stream.indices.astype(np.int64), outcomes)
    # As in NumPy, the last outcome takes what the others leave.
    totals = np.concatenate([[0], np.minimum(np.cumsum(weights[:-1], dtype=np.float64), 1), [1]])
    start, stop = np.zeros_like(row), np.full_like(row, outcomes)
    trials: Any = np.full_like(row, n)
    for depth in range((outcomes - 1).bit_length()):
        middle = (start + stop) // 2
        share = np.nan_to_num((totals[middle] - totals[start]) / (totals[stop] - totals[start]))
        left = binomial(Stream(f"{stream.seed}/{depth}", (row * outcomes + start).astype(np.uint64)), trials, share)
        is_left = outcome < middle
        trials = np.where(is_left, left, trials - left)
        start, stop = np.where(is_left, start, middle), np.where(is_left, middle, stop)
    return trials  # type: ignore[no-any-return]
