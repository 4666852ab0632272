"""Reshapes. One that leaves each rank a box moves nothing."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement, pairwise, product
from typing import Any

import numpy as np

from boxing.errors import ShapeError, UnsupportedError
from boxing.ir import Aliasing, Array, Example, Label, Op, Rule, Scaled, Shape, Shard, Spec, Strategy
from boxing.ir.moves import Move
from boxing.layouts import Box, DimSplit, Layout, box_shape
from boxing.layouts.boxes import Span
from boxing.layouts.layout import canonical
from boxing.layouts.strided import Strided
from boxing.ops.arguments import as_integers, normalize_axes
from boxing.ops.shape.views import transpose
from boxing.recording import Tensor, apply, implements, tape_of

Block = tuple[list[int], list[int]]
"""Some dims of the old shape, and the dims of the new one that hold the same elements."""


@dataclass(frozen=True)
class Reshape(Op):
    shape: Shape

    def infer(self, arg: Spec) -> Spec:
        return Spec(self.shape, arg.dtype)

    def moves(self, arg: Spec) -> Sequence[Move] | None:
        if [n for n in arg.shape if n != 1] != [n for n in self.shape if n != 1]:
            return None
        dims = (dim for dim, length in enumerate(self.shape) if length != 1)
        return [Move.matching(0, arg.shape, [None if length == 1 else next(dims) for length in arg.shape], self.shape)]

    def rule(self, arg: Spec) -> Rule:
        before: list[Label] = [None] * arg.ndim
        after: list[Label] = [None] * len(self.shape)
        for factor, (old, new) in enumerate(_blocks(arg.shape, self.shape)):
            runs = math.gcd(arg.shape[old[0]], self.shape[new[0]])
            if runs > 1 or len(old) == len(new) == 1:
                for labels, dim, shape in (before, old[0], arg.shape), (after, new[0], self.shape):
                    labels[dim] = factor if shape[dim] == runs else Scaled(factor, shape[dim] // runs)
        return Rule.rearranging([before], after)

    def strategies(
        self, args: tuple[Spec, ...], given: tuple[Layout | None, ...], wish: Layout | None
    ) -> tuple[Strategy, ...]:
        """The rule's, which split only the major dim of a block, and those that spread axes over a block."""
        (arg,), (layout,) = args, given
        free = []
        if wish is None and layout is not None:
            for source in layout, layout.without_partial():
                if result := _reshaped(source, arg.shape, self.shape):
                    free.append(Strategy((source,), (result,)))
        elif wish is not None:
            pending = layout.partial if layout and layout.mesh == wish.mesh else ()
            result = canonical(Layout(wish.mesh, wish.splits, [p for p in wish.partial if p in pending]), self.shape)
            if needed := _reshaped(result, self.shape, arg.shape):
                free.append(Strategy((needed,), (result,)))
        return tuple(dict.fromkeys([*free, *super().strategies(args, given, wish)]))

    def kernel(self, shard: Shard, arg: Array, out: Array) -> None:
        out.reshape(arg.shape)[...] = arg

    def aliasing(self, arg: Spec) -> Aliasing:
        regroups = [n for n in arg.shape if n != 1] != [n for n in self.shape if n != 1]
        return Aliasing(needs_contiguous=regroups, keeps_contiguous=True)

    def view(self, shard: Shard, arg: Strided) -> Strided:
        return arg.reshape(shard.shape)

    def gradient(self, grad: Tensor, result: Tensor, arg: Tensor) -> Sequence[Tensor]:
        return [reshape(grad, arg.shape)]

    @classmethod
    def examples(cls) -> Iterable[Example]:
        for old, new in [
            ((8,), (2, 4)),
            ((2, 4), (8,)),
            ((5, 3), (15,)),
            ((3, 4), (4, 3)),
            ((2, 6), (4, 3)),
            ((1, 5), (5, 1)),
            ((3, 6), (3, 1, 3, 2)),
            ((0, 3), (3, 0)),
            ((1, 1), ()),
        ]:
            yield Example(lambda x, new=new: x.reshape(new), [old])


def _blocks(old: Shape, new: Shape) -> list[Block]:
    """The shortest runs of dims with equal products. A dim of length 1 with no partner is in none."""
    blocks: list[Block] = []
    i = j = 0
    while i < len(old) and j < len(new) and 0 not in old:
        if (old[i] == 1) != (new[j] == 1):
            i, j = i + (old[i] == 1), j + (new[j] == 1)
            continue
        first_old, first_new, i, j = i, j, i + 1, j + 1
        while (excess := math.prod(old[first_old:i]) - math.prod(new[first_new:j])) != 0:
            i, j = i + (excess < 0), j + (excess > 0)
        blocks.append((list(range(first_old, i)), list(range(first_new, j))))
    return blocks


def _reshaped(layout: Layout, old: Shape, new: Shape) -> Layout | None:
    """The layout of the new shape in which every rank holds the elements that it holds now, if there is one."""
    splits: list[DimSplit] = []
    for old_dims, new_dims in _blocks(old, new):
        own = [split for dim in old_dims if (split := layout.split_of(dim))]
        if own and len(old_dims) == len(new_dims) == 1:
            splits.append(own[0]._replace(dim=new_dims[0]))
        elif own:
            cuts = [layout.pieces(s, old[d]) if (s := layout.split_of(d)) else [(0, old[d])] for d in old_dims]
            spans = [_flat_span(box, [old[dim] for dim in old_dims]) for box in product(*cuts)]
            boxes = [span and _box_of(span, [new[dim] for dim in new_dims]) for span in spans]
            axes = [axis for split in own for axis in split.axes]
            splits += _grid(boxes, layout, axes, new_dims, new)
    result = Layout(layout.mesh, splits, layout.partial)
    placed = sum(len(split.axes) for split in splits) == sum(len(split.axes) for split in layout.splits)
    return canonical(result, new) if placed else None


def _flat_span(box: Box, shape: Sequence[int]) -> Span | None:
    """The row-major positions of a box's elements, if there are some and they are consecutive."""
    first = last = 0
    for (start, stop), length in zip(box, shape):
        first, last = first * length + start, last * length + stop - 1
    size = math.prod(box_shape(box))
    return (first, last + 1) if size and last + 1 - first == size else None


def _box_of(span: Span, shape: Sequence[int]) -> Box | None:
    """The box whose elements have just these row-major positions, if there is one."""
    first, last = span[0], span[1] - 1
    box: Box = ()
    for length in reversed(shape):
        box = ((first % length, last % length + 1), *box)
        first, last = first // length, last // length
    return box if min(box_shape(box)) > 0 and _flat_span(box, shape) == span else None


def _grid(
    boxes: Sequence[Box | None], layout: Layout, axes: list[int], dims: list[int], shape: Shape
) -> list[DimSplit]:
    """Splits of `dims` that give the coordinates along `axes` these boxes, or none if no splits do."""
    whole = [box for box in boxes if box]
    if len(whole) < len(boxes):
        return []
    cuts = [tuple(dict.fromkeys(column)) for column in zip(*whole)]
    if list(product(*cuts)) != whole or any(list(pieces) != sorted(pieces) for pieces in cuts):
        return []
    for ends in combinations_with_replacement(range(len(axes) + 1), len(dims) - 1):
        groups = [tuple(axes[start:stop]) for start, stop in pairwise([0, *ends, len(axes)])]
        if all(layout.mesh.count(group) == len(pieces) for group, pieces in zip(groups, cuts)):
            return [DimSplit(*split) for split in zip(dims, groups, cuts) if split[1]]
    return []


@implements(np.reshape)
def reshape(a: Tensor, shape: Any, order: str = "C", *, copy: bool | None = None) -> Tensor:
    new = _resolved(as_integers(shape, "a length of the new shape"), a)
    if order == "F":
        return transpose(reshape(transpose(a), new[::-1]))
    if order not in ("C", None):
        raise UnsupportedError(f'order={order!r} depends on memory order, which a lazy tensor lacks. Use "C" or "F".')
    if new == a.shape:
        return a
    blocks = _blocks(a.shape, new)
    majors = [(a.shape[old[0]], new[dims[0]]) for old, dims in blocks]
    if any(max(pair) % min(pair) for pair in majors):
        # Going by way of the merged dims lets the ranks trade row ends, where few cuts would suit both shapes.
        a = apply(Reshape(tuple(math.prod(new[dim] for dim in dims) for _, dims in blocks)), a)
    return apply(Reshape(new), a)


def _resolved(shape: Shape, a: Tensor) -> Shape:
    known = math.prod(length for length in shape if length != -1)
    new = tuple(a.size // known if length == -1 and known else length for length in shape)
    if shape.count(-1) > 1 or min(new, default=0) < 0 or math.prod(new) != a.size:
        raise ShapeError(
            f"a tensor of shape {a.shape} has {a.size} elements, and can't be reshaped to {shape}. "
            "Give lengths with that product; one of them may be -1."
        )
    return new


@implements(np.ravel)
def ravel(a: Tensor, order: str = "C") -> Tensor:
    return reshape(a, a.size, order)


@implements(np.expand_dims)
def expand_dims(a: Tensor, axis: Any) -> Tensor:
    ndim = a.ndim + len(as_integers(axis, "the axis"))
    added, lengths = normalize_axes(axis, ndim), iter(a.shape)
    return reshape(a, [1 if dim in added else next(lengths) for dim in range(ndim)])


@implements(np.squeeze)
def squeeze(a: Tensor, axis: Any = None) -> Tensor:
    dims = [dim for dim in normalize_axes(axis, a.ndim) if axis is not None or a.shape[dim] == 1]
    if any(a.shape[dim] != 1 for dim in dims):
        raise ShapeError(f"axis {axis} of a tensor of shape {a.shape} can't be squeezed out. Name dims of length 1.")
    return reshape(a, [length for dim, length in enumerate(a.shape) if dim not in dims])


def with_ndim(a: Tensor, ndim: int) -> Tensor:
    """With leading dims of length 1 added, as broadcasting would."""
    return reshape(a, (1,) * (ndim - a.ndim) + a.shape)


def _each(arrays: Sequence[Any], ndim: int) -> Any:
    tensors = [with_ndim(tape_of(arrays).tensor(array), min(ndim, 2)) for array in arrays]
    tensors = [expand_dims(tensor, 2) if tensor.ndim < ndim else tensor for tensor in tensors]
    return tensors[0] if len(tensors) == 1 else tuple(tensors)


implements(np.atleast_1d)(lambda *arys: _each(arys, 1))
implements(np.atleast_2d)(lambda *arys: _each(arys, 2))
implements(np.atleast_3d)(lambda *arys: _each(arys, 3))
