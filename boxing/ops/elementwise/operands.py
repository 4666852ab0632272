"""What the elementwise ops share: operands that broadcast, of which scalars are part of the op."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from boxing.errors import ArgumentError, ShapeError
from boxing.ir import Array, Linear, Literal, Rule, Shape, Spec
from boxing.ir.rule import broadcast_labels
from boxing.ir.spec import as_dtype
from boxing.recording import Tensor

Scalars = tuple[Literal | None, ...]
"""For each operand, its value if it is a scalar that the op holds, or None if it is an argument."""

BLOCK_ELEMENTS = 1 << 15


class RangeError(ArgumentError, OverflowError):
    """A Python integer doesn't fit the dtype that it must take."""


def is_weak(operand: Any) -> bool:
    """Whether it is a Python number, which takes on the dtype of the arrays beside it."""
    return type(operand) in (int, float, complex)


def as_operand(operand: Any) -> Any:
    """A tensor, a Python number, or a NumPy array of a supported dtype."""
    if isinstance(operand, Tensor) or is_weak(operand):
        return operand
    array = np.asarray(operand)
    return array.astype(as_dtype(array.dtype), copy=False)


def is_scalar(operand: Any) -> bool:
    return is_weak(operand) or (isinstance(operand, np.ndarray) and operand.ndim == 0)


def stand_in(operand: Any) -> Any:
    """An empty array for a tensor, on which NumPy shows its dtype rules and its errors."""
    return operand if operand is None or is_scalar(operand) else np.empty(0, operand.dtype)


def merged(scalars: Scalars, args: Iterable[Any]) -> list[Any]:
    """All the operands in order, from the op's scalars and its arguments."""
    rest = iter(args)
    return [next(rest) if scalar is None else scalar.array for scalar in scalars]


def show_operands(scalars: Scalars) -> str:
    return f"[{', '.join('_' if scalar is None else repr(scalar) for scalar in scalars)}]" if any(scalars) else ""


def broadcast_shape(name: str, shapes: Sequence[Shape]) -> Shape:
    if all(shape == shapes[0] for shape in shapes):
        return shapes[0]
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise ShapeError(
            f"{name} can't broadcast the shapes {' and '.join(map(str, shapes))} together. "
            "Counting from the last dim, make their lengths equal or 1."
        ) from None


def broadcast_rule(args: Sequence[Spec], linear: Iterable[Linear] = (), results: int = 1) -> Rule:
    shape = broadcast_shape("the op", [arg.shape for arg in args])
    return Rule([broadcast_labels(arg.shape, shape) for arg in args], [range(len(shape))] * results, linear=linear)


def blocks(out: Array, operands: Sequence[Array]) -> Iterator[tuple[Array, Sequence[Array]]]:
    """Matching parts of a result and its operands, so that a kernel's temporaries stay in the cache."""
    if out.size <= BLOCK_ELEMENTS:
        yield out, operands
        return
    dim, inner = out.ndim - 1, 1
    while inner * out.shape[dim] <= BLOCK_ELEMENTS:
        inner *= out.shape[dim]
        dim -= 1
    step = BLOCK_ELEMENTS // inner
    broadcast = [np.broadcast_to(operand, out.shape) if operand.ndim else operand for operand in operands]
    for outer in itertools.product(*map(range, out.shape[:dim])):
        for start in range(0, out.shape[dim], step):
            index: Any = (*outer, slice(start, start + step))
            yield out[index], [operand[index] if operand.ndim else operand for operand in broadcast]
