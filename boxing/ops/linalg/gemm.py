"""Seeing any contraction of two strided arrays as a stack of matrix products, so that BLAS does it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise

import numpy as np

from boxing.ir import Array

_WORTH_A_CALL = 32
"""With fewer rows than this in each product, one copy costs less than many small products."""


class _Labelled:
    """An array without its dims of length 1, whose other dims are known by label."""

    def __init__(self, array: Array, labels: str) -> None:
        self.labels = [label for label, length in zip(labels, array.shape) if length != 1]
        self.array = array.squeeze()
        self.lengths = dict(zip(self.labels, self.array.shape))
        self.strides = dict(zip(self.labels, self.array.strides))

    def size(self, labels: Sequence[str]) -> int:
        return math.prod(self.lengths.get(label, 1) for label in labels)

    def merges(self, labels: Sequence[str]) -> bool:
        """Whether these dims, in this order, can be seen as one."""
        return all(
            self.strides[outer] == self.strides[inner] * self.lengths[inner] for outer, inner in pairwise(labels)
        )

    def ordered(self, labels: Sequence[str]) -> Array:
        """A view with these dims, of length 1 where the array lacks one."""
        view = self.array.transpose([self.labels.index(label) for label in labels if label in self.lengths])
        return view[(..., *(slice(None) if label in self.lengths else None for label in labels))]


class _Stack:
    """An array as a stack of matrices. `view` is None where BLAS can't use its memory as it lies."""

    def __init__(self, x: _Labelled, loops: list[str], rows: list[str], columns: list[str]) -> None:
        self.unmerged = x.ordered(loops + rows + columns)
        self.shape = (*self.unmerged.shape[: len(loops)], x.size(rows), x.size(columns))
        view = self.unmerged.reshape(self.shape) if x.merges(rows) and x.merges(columns) else None
        self.view = view if view is not None and _suits_blas(view) else None

    def read(self) -> Array:
        return np.ascontiguousarray(self.unmerged).reshape(self.shape) if self.view is None else self.view


def _suits_blas(stack: Array) -> bool:
    (rows, columns), (down, across), item = stack.shape[-2:], stack.strides[-2:], stack.itemsize
    if rows == 1 or columns == 1:
        return rows == columns or (across if rows == 1 else down) > 0
    return (across == item and down >= columns * item) or (down == item and across >= rows * item)


def _matrix_dims(labels: list[str], x: _Labelled, out: _Labelled) -> list[str]:
    """The longest run of an operand's own dims that is one dim both there and in the result."""
    runs: list[list[str]] = []
    for label in labels:
        if runs and x.merges([runs[-1][-1], label]) and out.merges([runs[-1][-1], label]):
            runs[-1].append(label)
        else:
            runs.append([label])
    longest = max(runs, key=out.size, default=[])
    return longest if out.size(longest) >= _WORTH_A_CALL else labels


def _multiply_through_copies(left: _Stack, right: _Stack, result: _Stack) -> None:
    if result.view is None:
        result.unmerged[...] = np.matmul(left.read(), right.read()).reshape(result.unmerged.shape)
    else:
        np.matmul(left.read(), right.read(), result.view)


def bind_matmul(left: Array, right: Array, result: Array) -> Callable[[], object]:
    return partial(np.matmul, left, right, result)


def bind_contraction(
    labels: Sequence[str],
    left: Array,
    right: Array,
    result: Array,
    bind_stacks: Callable[[Array, Array, Array], Callable[[], object]] = bind_matmul,
) -> Callable[[], object]:
    """A call that fills `result`. Each label is on two or three of the arrays, and on each at most once."""
    if left.size == 0 or right.size == 0:
        return partial(result.fill, 0)
    a, b, out = map(_Labelled, (left, right, result), labels)
    inner = [label for label in a.labels if label not in out.labels]
    if not inner:
        return partial(np.multiply, a.ordered(out.labels), b.ordered(out.labels), out.array)
    rows = _matrix_dims([label for label in out.labels if label not in b.labels], a, out)
    columns = _matrix_dims([label for label in out.labels if label not in a.labels], b, out)
    loops = [label for label in out.labels if label not in rows + columns]
    if loops and not rows and not columns:
        # Many dot products: einsum's own loop beats one BLAS call for each.
        numbers = [[a.labels.index(label) for label in x.labels] for x in (a, b, out)]
        return partial(np.einsum, a.array, numbers[0], b.array, numbers[1], numbers[2], out=out.array)
    inner.sort(key=(a if left.size >= right.size else b).strides.__getitem__, reverse=True)
    stacks = _Stack(a, loops, rows, inner), _Stack(b, loops, inner, columns), _Stack(out, loops, rows, columns)
    if any(stack.view is None for stack in stacks):
        return partial(_multiply_through_copies, *stacks)
    return bind_stacks(*(stack.read() for stack in stacks))
