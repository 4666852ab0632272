"""How one node can be a step of a kernel: over which shape it loops, and how it sees its arguments."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from boxing.ir import Node, Op, Shape, Value
from boxing.layouts import Layout
from boxing.ops.elementwise.ufuncs import Ufunc
from boxing.ops.linalg.contraction import Contract
from boxing.ops.reductions.reduce import Axes, reduced_shape
from boxing.schedule.recipe import COLUMN, ELEMENT, ROW, TOTAL, SumOfProducts

MAX_ROW = 1 << 17
"""A longer row would not stay in the cache between its sweeps."""


class Space(NamedTuple):
    """What a kernel loops over."""

    shape: Shape
    layout: Layout
    row_dims: int = 0

    @property
    def edge(self) -> int:
        """The first dim of a row."""
        return len(self.shape) - self.row_dims


class Member(NamedTuple):
    """Its shapes broadcast to its space's. They differ from those of the node's values only by dims of length 1."""

    op: Op
    args: tuple[Shape, ...]
    result: Shape
    level: str


def as_member(node: Node, with_reductions: bool) -> tuple[Space, Member] | None:
    op, shapes = node.op, tuple([arg.shape for arg in node.args])
    if len(node.results) != 1 or not node.args:
        return None
    (result,) = node.results
    if op.elementwise:
        return _elementwise(op, shapes, result)
    if isinstance(op, Contract):
        return _product(op, node, with_reductions)
    if with_reductions and (axes := op.blockwise_axes()):
        return _reduction(replace(op, keepdims=True), shapes, axes, node.args[0])  # type: ignore[type-var]
    return None


def once_a_row(node: Node, space: Space) -> Member | None:
    """An elementwise op with a result for each row of the space, with or without the row's dims."""
    if not (space.row_dims and node.op.elementwise and len(node.results) == 1):
        return None
    (result,), ones = node.results, (1,) * space.row_dims
    leading = space.shape[: space.edge]
    if result.layout.splits != space.layout.splits or result.layout.mesh != space.layout.mesh:
        return None
    if result.shape == leading + ones:
        return Member(node.op, tuple([arg.shape for arg in node.args]), result.shape, ROW)
    if result.shape == leading and not any(map(_splits_a_one, (result, *node.args))):
        return Member(node.op, tuple([arg.shape and arg.shape + ones for arg in node.args]), leading + ones, ROW)
    return None


def _elementwise(op: Op, args: tuple[Shape, ...], result: Value) -> tuple[Space, Member] | None:
    space = Space(result.shape, result.layout.without_partial())
    return (space, Member(op, args, result.shape, ELEMENT)) if result.spec.size > 1 else None


def _reduction(op: Op, args: tuple[Shape, ...], axes: Axes, whole: Value) -> tuple[Space, Member] | None:
    shape, layout = whole.shape, whole.layout.without_partial()
    edge, result = len(shape) - len(axes), reduced_shape(shape, axes, True)
    if whole.spec.size < 2:
        return None
    if not edge:
        return Space(shape, layout), Member(op, args, result, TOTAL)
    if axes == tuple(range(edge, len(shape))):
        fits = 1 < math.prod(shape[edge:]) <= MAX_ROW and all(split.dim < edge for split in layout.splits)
        return (Space(shape, layout, len(axes)), Member(op, args, result, ROW)) if fits else None
    if result[-1] > 1 and result != shape:
        return Space(shape, layout), Member(op, args, result, COLUMN)
    return None


def _product(op: Contract, node: Node, with_reductions: bool) -> tuple[Space, Member] | None:
    """One that takes a single pass over its largest tensor: an outer, dot or matrix-vector product."""
    values, terms = (*node.args, *node.results), (op.left, op.right, op.result)
    if values[0].dtype.char not in "fd" or any(not value.spec.size or _splits_a_one(value) for value in values):
        return None
    long = [[label for label, n in zip(term, value.shape) if n > 1] for term, value in zip(terms, values)]
    largest = max((2, 0, 1), key=lambda index: len(long[index]))
    order, whole = terms[largest], values[largest]
    if any(labels != [label for label in order if label in labels] for labels in long):
        return None
    left, right, result = (tuple([n if label in each else 1 for label, n in zip(order, whole.shape)]) for each in long)
    if largest == 2:
        return _elementwise(Ufunc(np.multiply, (None, None)), (left, right), whole)
    axes = tuple([dim for dim, length in enumerate(result) if length == 1])
    return _reduction(SumOfProducts(axes), (left, right), axes, whole) if with_reductions else None


def _splits_a_one(value: Value) -> bool:
    """Then some ranks hold nothing, which they would if the dim were dropped or moved."""
    return any(value.shape[split.dim] == 1 for split in value.layout.splits)
