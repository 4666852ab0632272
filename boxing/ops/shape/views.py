"""Ops that only look at a tensor another way: transposes, broadcasts and the shape queries."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from boxing.errors import ArgumentError, ShapeError
from boxing.ir import Aliasing, Array, Example, Op, Rule, Shape, Shard, Spec
from boxing.ir.moves import Move
from boxing.ir.rule import broadcast_labels
from boxing.ir.spec import as_shape
from boxing.layouts.strided import Strided
from boxing.ops.arguments import common_shape, normalize_axes, normalize_axis
from boxing.recording import Tensor, apply, implements, tape_of


@implements(np.shape)
def _shape(a: Tensor) -> Shape:
    return a.shape


@implements(np.ndim)
def _ndim(a: Tensor) -> int:
    return a.ndim


@implements(np.size)
def _size(a: Tensor, axis: Any = None) -> int:
    return math.prod(a.shape[dim] for dim in normalize_axes(axis, a.ndim))


@implements(np.copy)
def _copy(a: Tensor, order: str = "K", subok: bool = False) -> Tensor:
    """Tensors never change, so a copy is the tensor itself."""
    return a


@dataclass(frozen=True)
class Transpose(Op):
    order: tuple[int, ...]

    only_permutes: ClassVar[bool] = True

    def infer(self, arg: Spec) -> Spec:
        return Spec(tuple(arg.shape[dim] for dim in self.order), arg.dtype)

    def rule(self, arg: Spec) -> Rule:
        return Rule.rearranging([range(arg.ndim)], self.order)

    def moves(self, arg: Spec) -> Sequence[Move]:
        return [Move.matching(0, arg.shape, map(self.order.index, range(arg.ndim)), self.infer(arg).shape)]

    def kernel(self, shard: Shard, arg: Array, out: Array) -> None:
        out[...] = arg.transpose(self.order)

    def aliasing(self, arg: Spec) -> Aliasing:
        moved = [dim for dim in self.order if arg.shape[dim] != 1]
        return Aliasing(keeps_contiguous=moved == sorted(moved))

    def view(self, shard: Shard, arg: Strided) -> Strided:
        return arg.transpose(self.order)

    def gradient(self, grad: Tensor, result: Tensor, arg: Tensor) -> Sequence[Tensor]:
        return [transpose(grad, np.argsort(self.order))]

    @classmethod
    def examples(cls) -> Iterable[Example]:
        yield Example(lambda x: x.T, [(5, 3)])
        yield Example(lambda x: np.transpose(x, (1, 2, 0)), [(3, 1, 4)])


@implements(np.transpose)
def transpose(a: Tensor, axes: Any = None) -> Tensor:
    order = tuple(reversed(range(a.ndim))) if axes is None else normalize_axes(axes, a.ndim)
    if len(order) != a.ndim:
        raise ArgumentError(f"the axes {axes} don't match a tensor of shape {a.shape}. Name each of its dims once.")
    return a if order == tuple(range(a.ndim)) else apply(Transpose(order), a)


@implements(np.swapaxes)
def swapaxes(a: Tensor, axis1: int, axis2: int) -> Tensor:
    first, second = normalize_axis(axis1, a.ndim), normalize_axis(axis2, a.ndim)
    return transpose(a, [{first: second, second: first}.get(dim, dim) for dim in range(a.ndim)])


@implements(np.matrix_transpose, np.linalg.matrix_transpose)
def _matrix_transpose(x: Tensor) -> Tensor:
    return swapaxes(x, -1, -2)


@implements(np.moveaxis)
def moveaxis(a: Tensor, source: Any, destination: Any) -> Tensor:
    sources, destinations = normalize_axes(source, a.ndim), normalize_axes(destination, a.ndim)
    if len(sources) != len(destinations):
        raise ArgumentError(f"moveaxis got the sources {source} and destinations {destination}. Give as many of each.")
    moved = dict(zip(destinations, sources))
    others = (dim for dim in range(a.ndim) if dim not in sources)
    return transpose(a, [moved[dim] if dim in moved else next(others) for dim in range(a.ndim)])


@dataclass(frozen=True)
class BroadcastTo(Op):
    shape: Shape

    only_broadcasts: ClassVar[bool] = True

    def infer(self, arg: Spec) -> Spec:
        return Spec(self.shape, arg.dtype)

    def rule(self, arg: Spec) -> Rule:
        return Rule.rearranging([broadcast_labels(arg.shape, self.shape)], range(len(self.shape)))

    def moves(self, arg: Spec) -> Sequence[Move]:
        return [Move.broadcasting(0, arg.shape, self.shape)]

    def kernel(self, shard: Shard, arg: Array, out: Array) -> None:
        out[...] = arg

    def aliasing(self, arg: Spec) -> Aliasing:
        return Aliasing()

    def view(self, shard: Shard, arg: Strided) -> Strided:
        return arg.broadcast_to(shard.shape)

    def gradient(self, grad: Any, result: Tensor, arg: Tensor) -> Sequence[Tensor]:
        kept = broadcast_labels(arg.shape, self.shape)
        repeated = tuple(dim for dim in range(len(self.shape)) if dim not in kept)
        return [grad.sum(axis=repeated).reshape(arg.shape)]

    @classmethod
    def examples(cls) -> Iterable[Example]:
        yield Example(lambda x: np.broadcast_to(x, (2, 5, 3)), [(5, 1)])
        yield Example(lambda x: np.broadcast_to(x, (3, 2)), [()])


@implements(np.broadcast_to)
def broadcast_to(array: Tensor, shape: Any, subok: bool = False) -> Tensor:
    shape = as_shape(shape)
    if array.ndim > len(shape) or any(old not in (1, new) for old, new in zip(array.shape[::-1], shape[::-1])):
        raise ShapeError(
            f"a tensor of shape {array.shape} can't be broadcast to {shape}. Counting from the last dim, each of "
            "its lengths must be the new one, or 1."
        )
    return array if shape == array.shape else apply(BroadcastTo(shape), array)


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Any, subok: bool = False) -> tuple[Tensor, ...]:
    tensors = list(map(tape_of(args).tensor, args))
    shape = common_shape([tensor.shape for tensor in tensors], "the tensors")
    return tuple(broadcast_to(tensor, shape) for tensor in tensors)
