"""The continuous distributions of `numpy.random.Generator`, on tensors.

Each function takes a key and a layout, and then NumPy's arguments. The key is a short vector of integers that is
known only at run time, so one plan serves every draw. Equal keys give equal numbers, whatever the layout.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from boxing.errors import ArgumentError, ShapeError, warn
from boxing.ir import Array
from boxing.ir.spec import as_shape
from boxing.layouts import Layout
from boxing.ops.random import samplers
from boxing.ops.random.source import FLOAT64, Source, checked, shifted
from boxing.recording import Tensor

Where = Layout | None


def random(key: Tensor, layout: Where, size: Any = None, dtype: Any = FLOAT64) -> Any:
    return Source(key, layout, size, dtype=dtype).uniform()


def uniform(key: Tensor, layout: Where, low: Any = 0.0, high: Any = 1.0, size: Any = None, dtype: Any = FLOAT64) -> Any:
    source = Source(key, layout, size, low, high, dtype=dtype)
    low = source.real(low)
    return shifted(source.uniform(), low, source.real(high) - low)


def standard_normal(key: Tensor, layout: Where, size: Any = None, dtype: Any = FLOAT64) -> Any:
    return Source(key, layout, size, dtype=dtype).normal()


def normal(key: Tensor, layout: Where, loc: Any = 0.0, scale: Any = 1.0, size: Any = None, dtype: Any = FLOAT64) -> Any:
    source = Source(key, layout, size, loc, scale, dtype=dtype)
    loc, scale = source.real(loc), source.at_least(scale, "scale")
    return shifted(source.normal(), loc, scale)


def lognormal(key: Tensor, layout: Where, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
    source = Source(key, layout, size, mean, sigma)
    mean, sigma = source.real(mean), source.at_least(sigma, "sigma")
    return np.exp(shifted(source.normal(), mean, sigma))


def standard_exponential(key: Tensor, layout: Where, size: Any = None, dtype: Any = FLOAT64, method: str = "") -> Any:
    return Source(key, layout, size, dtype=dtype).exponential()


def exponential(key: Tensor, layout: Where, scale: Any = 1.0, size: Any = None) -> Any:
    source = Source(key, layout, size, scale)
    return shifted(source.exponential(), 0.0, source.at_least(scale, "scale"))


def laplace(key: Tensor, layout: Where, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    source = Source(key, layout, size, loc, scale)
    u = 2 * source.open_uniform()
    tail = np.log(np.minimum(u, 2 - u))
    return shifted(np.where(u < 1, tail, -tail), source.real(loc), source.at_least(scale, "scale"))


def logistic(key: Tensor, layout: Where, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    source = Source(key, layout, size, loc, scale)
    u = source.open_uniform()
    return shifted(np.log(u / (1 - u)), source.real(loc), source.at_least(scale, "scale"))


def gumbel(key: Tensor, layout: Where, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    source = Source(key, layout, size, loc, scale)
    return shifted(-np.log(-np.log(source.open_uniform())), source.real(loc), source.at_least(scale, "scale"))


def rayleigh(key: Tensor, layout: Where, scale: Any = 1.0, size: Any = None) -> Any:
    source = Source(key, layout, size, scale)
    return shifted(np.sqrt(2 * source.exponential()), 0.0, source.at_least(scale, "scale"))


def weibull(key: Tensor, layout: Where, a: Any, size: Any = None) -> Any:
    source = Source(key, layout, size, a)
    a = source.at_least(a, "a")
    return source.exponential() ** (1 / (a + (a == 0))) * (a != 0)


def pareto(key: Tensor, layout: Where, a: Any, size: Any = None) -> Any:
    source = Source(key, layout, size, a)
    return np.expm1(source.exponential() / source.positive(a, "a"))


def power(key: Tensor, layout: Where, a: Any, size: Any = None) -> Any:
    source = Source(key, layout, size, a)
    return source.uniform() ** (1 / source.positive(a, "a"))


def triangular(key: Tensor, layout: Where, left: Any, mode: Any, right: Any, size: Any = None) -> Any:
    source = Source(key, layout, size, left, mode, right)
    left, mode, right = map(source.real, (left, mode, right))
    ordered = (left <= mode) & (mode <= right) & (left < right)
    width = checked(right - left, ordered, "left, mode and right are out of order. Give left <= mode <= right.")
    u = source.uniform()
    rising, falling = left + np.sqrt(u * (width * (mode - left))), right - np.sqrt((1 - u) * (width * (right - mode)))
    return np.where(u * width <= mode - left, rising, falling)


def standard_cauchy(key: Tensor, layout: Where, size: Any = None) -> Any:
    return np.tan((Source(key, layout, size).uniform() - 0.5) * math.pi)


def wald(key: Tensor, layout: Where, mean: Any, scale: Any, size: Any = None) -> Any:
    source = Source(key, layout, size, mean, scale)
    mean, scale = source.positive(mean, "mean"), source.positive(scale, "scale")
    w = source.normal() ** 2 * (mean / (2 * scale))
    ratio = 1 + w + np.sqrt(w * (w + 2))
    return np.where(source.uniform() * (1 + ratio) <= ratio, mean / ratio, mean * ratio)


def vonmises(key: Tensor, layout: Where, mu: Any, kappa: Any, size: Any = None) -> Any:
    source = Source(key, layout, size, mu, kappa)
    angle = source.sample(samplers.vonmises, source.at_least(kappa, "kappa")) + source.real(mu)
    return (angle + math.pi) % (2 * math.pi) - math.pi


def standard_gamma(key: Tensor, layout: Where, shape: Any, size: Any = None, dtype: Any = FLOAT64) -> Any:
    source = Source(key, layout, size, shape)
    return source.sample(samplers.gamma, source.at_least(shape, "shape"), dtype=dtype)


def gamma(key: Tensor, layout: Where, shape: Any, scale: Any = 1.0, size: Any = None) -> Any:
    source = Source(key, layout, size, shape, scale)
    shape, scale = source.at_least(shape, "shape"), source.at_least(scale, "scale")
    return shifted(source.sample(samplers.gamma, shape), 0.0, scale)


def beta(key: Tensor, layout: Where, a: Any, b: Any, size: Any = None) -> Any:
    source = Source(key, layout, size, a, b)
    return source.sample(samplers.beta, source.positive(a, "a"), source.positive(b, "b"))


def _chisquare(source: Source, df: Any, nonc: Any = None) -> Any:
    shape = df / 2
    if nonc is not None:
        shape = shape + source.sample(samplers.poisson, source.at_least(nonc, "nonc") / 2)
    return 2 * source.sample(samplers.gamma, shape)


def chisquare(key: Tensor, layout: Where, df: Any, size: Any = None) -> Any:
    return noncentral_chisquare(key, layout, df, None, size)


def noncentral_chisquare(key: Tensor, layout: Where, df: Any, nonc: Any, size: Any = None) -> Any:
    source = Source(key, layout, size, df, nonc)
    return _chisquare(source, source.positive(df, "df"), nonc)


def standard_t(key: Tensor, layout: Where, df: Any, size: Any = None) -> Any:
    source = Source(key, layout, size, df)
    df = source.positive(df, "df")
    return source.normal() * np.sqrt(df / _chisquare(source, df))


def f(key: Tensor, layout: Where, dfnum: Any, dfden: Any, size: Any = None) -> Any:
    return noncentral_f(key, layout, dfnum, dfden, None, size)


def noncentral_f(key: Tensor, layout: Where, dfnum: Any, dfden: Any, nonc: Any, size: Any = None) -> Any:
    source = Source(key, layout, size, dfnum, dfden, nonc)
    dfnum, dfden = source.positive(dfnum, "dfnum"), source.positive(dfden, "dfden")
    return _chisquare(source, dfnum, nonc) * dfden / (_chisquare(source, dfden) * dfnum)


def vector_source(key: Tensor, layout: Where, size: Any, vector: Any, name: str) -> Source:
    """For draws that each have the length of `vector`."""
    if np.ndim(vector) != 1 or not len(vector):
        raise ShapeError(f"{name} has shape {np.shape(vector)}. Give a vector that is not empty.")
    return Source(key, layout, (*as_shape(() if size is None else size), len(vector)))


def dirichlet(key: Tensor, layout: Where, alpha: Any, size: Any = None) -> Any:
    source = vector_source(key, layout, size, alpha, "alpha")
    logs = source.sample(samplers.log_gamma, source.at_least(alpha, "alpha"))
    weights = np.exp(logs - logs.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def multivariate_normal(
    key: Tensor,
    layout: Where,
    mean: Any,
    cov: Any,
    size: Any = None,
    check_valid: str = "warn",
    tol: float = 1e-8,
    *,
    method: str = "svd",
) -> Any:
    """A `cov` that is a tensor is not checked."""
    source = vector_source(key, layout, size, mean, "mean")
    if np.shape(cov) != (len(mean), len(mean)):
        raise ShapeError(f"mean has {len(mean)} elements, but cov is {np.shape(cov)}. Give a square matrix to match.")
    if check_valid not in ("warn", "raise", "ignore"):
        raise ArgumentError(f'check_valid is {check_valid!r}. Give "warn", "raise" or "ignore".')
    cov = source.real(cov)
    root = _square_root(cov)
    if not isinstance(cov, Tensor) and check_valid != "ignore" and not np.allclose(root @ root, cov, tol, tol):
        complaint = "cov is not symmetric positive-semidefinite. Give a covariance matrix."
        if check_valid == "raise":
            raise ArgumentError(complaint)
        warn(complaint)
    return source.normal() @ root + source.real(mean)


def _square_root(cov: Any) -> Array:
    """The symmetric root, which no choice of the eigenvectors' signs changes."""
    values, vectors = np.linalg.eigh(cov)
    return (vectors * np.sqrt(np.maximum(values, 0))) @ vectors.T  # type: ignore[no-any-return]
