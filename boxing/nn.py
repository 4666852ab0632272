"""Activations, norms and losses. Over a split dim they reduce only one or two numbers for each row.

Half-precision tensors are worked on in float32 and converted back.
"""

from __future__ import annotations

import math
from numbers import Real
from typing import Any

import numpy as np

from boxing.errors import ArgumentError, DTypeError, ShapeError
from boxing.ir.spec import accumulator
from boxing.ops.attention.ops import attention
from boxing.ops.elementwise.activations import NormalCdf, Peak, Sigmoid
from boxing.ops.random.seeded import Random
from boxing.ops.reductions.counting import CheckedClasses
from boxing.ops.reductions.reduce import axes_of, mean_dtype
from boxing.recording import Tensor, apply, tape_of
from boxing.recording.overloading import overloaded

__all__ = [
    "attention",
    "cross_entropy",
    "dropout",
    "gelu",
    "layer_norm",
    "log_softmax",
    "logsumexp",
    "relu",
    "rms_norm",
    "sigmoid",
    "silu",
    "softmax",
]

_GELU_SLOPE = 2 * math.sqrt(2 / math.pi)
_GELU_CUBIC = 0.044715


def _working(x: Tensor) -> Any:
    tape_of([x])
    if x.dtype.kind == "c":
        raise DTypeError(f"bx.nn works on real numbers, but the tensor is {x.dtype}. Take its .real or its abs.")
    return x.astype(accumulator(mean_dtype(x, None)))


def _restored(result: Any, x: Tensor, *parameters: Any) -> Tensor:
    """In the dtype that NumPy's arithmetic on `x` and the parameters would have."""
    dtypes = [each.dtype for each in parameters if hasattr(each, "dtype")]
    dtype = mean_dtype(x, None)
    for other in dtypes:
        dtype = np.multiply.resolve_dtypes((dtype, other, None))[-1]
    return result.astype(dtype)  # type: ignore[no-any-return]


@overloaded
def relu(x: Tensor) -> Tensor:
    """`max(x, 0)`, whose gradient at 0 is 0."""
    return np.maximum(x, 0)  # type: ignore[return-value]


@overloaded
def sigmoid(x: Tensor) -> Tensor:
    """`1 / (1 + exp(-x))`."""
    return _restored(apply(Sigmoid(), _working(x)), x)


@overloaded
def silu(x: Tensor) -> Tensor:
    """`x * sigmoid(x)`."""
    wide = _working(x)
    return _restored(wide * sigmoid(wide), x)


@overloaded
def gelu(x: Tensor, approximate: bool = True) -> Tensor:
    """`x` times the normal distribution function of `x`: by the usual tanh formula, or exactly and more slowly."""
    wide = _working(x)
    if not isinstance(approximate, bool | np.bool_):
        raise ArgumentError(f"approximate is {approximate!r}. Give True for the tanh formula, or False.")
    if not approximate:
        return _restored(wide * apply(NormalCdf(), wide), x)
    # (1 + tanh(u)) / 2 is sigmoid(2u), which keeps its accuracy in the left tail.
    return _restored(wide * sigmoid(wide * (wide**2 * (_GELU_SLOPE * _GELU_CUBIC) + _GELU_SLOPE)), x)


def _peak(x: Any, axis: Any) -> Any:
    return apply(Peak(np.maximum, axes_of(x, axis), True, x.dtype), x)


@overloaded
def softmax(x: Tensor, axis: Any = -1) -> Tensor:
    """`exp(x)` over its sum along `axis`, without overflow."""
    wide = _working(x)
    weights = np.exp(wide - _peak(wide, axis))
    # Dividing every element would take a sixth of the time. The sum is at least 1, so its inverse is safe.
    return _restored(weights * (1 / weights.sum(axis, keepdims=True)), x)


@overloaded
def log_softmax(x: Tensor, axis: Any = -1) -> Tensor:
    """The log of `softmax`, without underflow."""
    wide = _working(x)
    shifted = wide - _peak(wide, axis)
    return _restored(shifted - np.log(np.exp(shifted).sum(axis, keepdims=True)), x)


@overloaded
def logsumexp(x: Tensor, axis: Any = -1, keepdims: bool = False) -> Tensor:
    """`log(sum(exp(x)))` along `axis`, without overflow."""
    wide = _working(x)
    peak = _peak(wide, axis)
    shift = np.where(np.isfinite(peak), peak, 0)
    total = np.log(np.exp(wide - shift).sum(axis, keepdims=True)) + shift
    return _restored(total if keepdims else total.squeeze(axes_of(x, axis)), x)


def _unit_rows(x: Any, eps: float) -> Any:
    return x * (1 / np.sqrt((x**2).mean(-1, keepdims=True) + float(eps)))


@overloaded
def layer_norm(x: Tensor, weight: Any = None, bias: Any = None, eps: float = 1e-5) -> Tensor:
    """Give the last dim a mean of 0 and a variance of 1, then scale by `weight` and add `bias`."""
    wide = _working(x)
    y = _unit_rows(wide - wide.mean(-1, keepdims=True), eps)
    y = y if weight is None else y * weight
    return _restored(y if bias is None else y + bias, x, weight, bias)


@overloaded
def rms_norm(x: Tensor, weight: Any = None, eps: float = 1e-6) -> Tensor:
    """Give the last dim a root mean square of 1, then scale by `weight`."""
    y = _unit_rows(_working(x), eps)
    return _restored(y if weight is None else y * weight, x, weight)


def _share(value: Any, name: str) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise ArgumentError(f"{name} is {value!r}. Give a Python number from 0 to 1; under bx.jit, name it in static=.")
    return float(value)


@overloaded
def dropout(x: Tensor, rate: float, seed: Any, step: Any = 0) -> Tensor:
    """Zero each element with probability `rate`, and divide the others by `1 - rate`.

    The mask depends only on the shape, `seed` and `step`. Give each call its own seed, an integer or a tuple of them.
    For a new mask in each run, `step` is a 0-d integer tensor.
    """
    wide, rate = _working(x), _share(rate, "the rate")
    kept: Any = Random(x.tape).uniform(x.shape, seed=seed, step=step, dtype="float32")
    if rate == 0:
        return _restored(wide, x)
    return _restored(np.where(kept >= rate, wide * (1 / (1 - rate) if rate < 1 else 1), 0), x)


@overloaded
def cross_entropy(
    logits: Tensor, labels: Any, ignore_index: int | None = None, reduction: str = "mean", label_smoothing: float = 0.0
) -> Tensor:
    """`-log_softmax(logits)` at integer `labels`, with the classes along the last dim.

    Rows whose label is `ignore_index` count for nothing. `reduction` is "mean" over the other rows,
    "sum", or "none" for one loss a row. `label_smoothing` is the share of each label that is spread over all classes.
    """
    if reduction not in ("mean", "sum", "none"):
        raise ArgumentError(f'reduction is {reduction!r}. Give "mean", "sum" or "none".')
    wide, smoothing = _working(logits), _share(label_smoothing, "label_smoothing")
    labels = logits.tape.tensor(labels)
    if logits.ndim == 0 or labels.shape != logits.shape[:-1]:
        raise ShapeError(
            f"the logits are {logits.shape} and the labels {labels.shape}. Give one label for each row of logits, "
            "with the classes along the last dim."
        )
    counted = None if ignore_index is None else labels != ignore_index
    if counted is not None:
        labels = np.where(counted, labels, 0)
    labels = apply(CheckedClasses(logits.shape[-1], "a label", "Correct it, or name it as ignore_index."), labels)
    shifted = wide - _peak(wide, -1)
    picked = np.take_along_axis(shifted, np.expand_dims(labels, -1), -1)
    # As a sum of one term, the picks can share an all-reduce with the sums of the rows.
    logs, picked = np.log(np.exp(shifted).sum(-1, keepdims=True)).squeeze(-1), picked.sum(-1)
    if smoothing:
        picked = (1 - smoothing) * picked + smoothing * shifted.mean(-1)
    if counted is not None:
        logs, picked = np.where(counted, logs, 0), np.where(counted, picked, 0)
    if reduction == "none":
        return _restored(logs - picked, logits)
    # Summing the labels' logits separately keeps them on their ranks. The two sums have opposite signs,
    # so subtracting them loses no digits.
    total = logs.sum() - picked.sum()
    if reduction == "mean":
        total = total / (labels.size if counted is None else counted.sum(dtype=total.dtype))
    return _restored(total, logits)
