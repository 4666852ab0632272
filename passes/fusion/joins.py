"""Concatenations and stitched halos that a kernel can read in parts, so that they are never copied together."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator

from boxing.ir import Node, Program, Shape, Value
from boxing.ir.program import Links
from boxing.ops.shape.joining import Concatenate, replaced
from boxing.schedule.fused import Stitch
from boxing.schedule.recipe import LONG_ROW

MAX_JOINED = 4
MAX_DEPTH = 4
"""Each seam cuts a kernel into more regions. With more arguments, or more joins within joins, a copy is cheaper."""
INTERLEAVED_BYTES, SHORT_ROW_BYTES = 1 << 19, 256
"""A smaller shard stays in the cache from one column to the next."""


def is_join(node: Node) -> bool:
    if isinstance(node.op, Concatenate):
        shape = node.results[0].shape
        return len(node.args) <= MAX_JOINED and (node.op.dim < len(shape) - 1 or shape[-1] >= LONG_ROW)
    return isinstance(node.op, Stitch)


def has_short_rows(value: Value) -> bool:
    """Whether it is large, and each rank has whole rows of just a few cache lines."""
    if value.spec.ndim < 2 or value.shard_bytes < INTERLEAVED_BYTES or value.layout.split_of(value.spec.ndim - 1):
        return False
    return value.shape[-1] < LONG_ROW and value.shape[-1] * value.dtype.itemsize <= SHORT_ROW_BYTES


def interleaves(node: Node) -> bool:
    op = node.op
    return isinstance(op, Concatenate) and op.dim == node.results[0].spec.ndim - 1 and has_short_rows(node.results[0])


def reads_elementwise(reader: Node, value: Value) -> bool:
    return reader.op.elementwise and reader.results[0].shape == value.shape


def read_in_parts(program: Program, links: Links, can_read: Callable[[Node, Value], bool]) -> set[Value]:
    """The joins whose every reader either `can_read` them in parts, or is such a join itself."""
    depths: dict[Value, int] = {}
    for node in filter(is_join, reversed(program)):
        (value,), depth = node.results, 1
        for reader in links.consumers[value]:
            if reader.results and reader.results[0] in depths:
                depth = max(depth, depths[reader.results[0]] + 1)
            elif not can_read(reader, value):
                depth = MAX_DEPTH + 1
        if depth <= MAX_DEPTH:
            depths[value] = depth
    return set(depths)


def parts_of(value: Value, origin: Shape, joins: Container[Value], links: Links) -> Iterator[tuple[Value, Shape]]:
    """Each part, and where its first element lies."""
    if value not in joins:
        yield value, origin
        return
    node = links.producer[value]
    for arg in node.args:
        yield from parts_of(arg, origin, joins, links)
        if isinstance(node.op, Concatenate):
            origin = replaced(origin, node.op.dim, origin[node.op.dim] + arg.shape[node.op.dim])
