"""The calls of `bx.recompute` functions that are being recorded, and the marks at their borders."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from boxing.ir import Node, Op, Value
from boxing.ir.structure import Border, Constant, Input, To


@dataclass(eq=False)
class Region:
    number: int | None = None
    """Tells it from the graph's other calls. It is given by the first mark."""
    inside: set[Value] = field(default_factory=set)


OPEN_REGIONS: ContextVar[tuple[Region, ...]] = ContextVar("open_regions", default=())
"""Outermost first."""


@contextmanager
def region() -> Iterator[Region]:
    token = OPEN_REGIONS.set((*OPEN_REGIONS.get(), opened := Region()))
    try:
        yield opened
    finally:
        OPEN_REGIONS.reset(token)


def marked(nodes: list[Node], each: Region, value: Value, source: str, leaves: bool) -> Value:
    """Appends a border of a region to a graph's nodes, and gives the value on its other side."""
    if each.number is None:
        each.number = len(nodes)
    result = Value(value.spec, value.label)
    nodes.append(Node(Border(each.number, leaves), (value,), (result,), source))
    for outer in OPEN_REGIONS.get():
        outer.inside.add(result)
        if outer is each:
            break
    return result


def entered(nodes: list[Node], value: Value, maker: Op | None, source: str) -> Value:
    """`value` as the open regions see it. Each use has its own mark, so gradients add up in the same order.

    Inputs are always at hand. The gather of a split weight counts as inside, so that it is not held either.
    """
    if isinstance(maker, (Input, Constant)) or (isinstance(maker, To) and maker.transient):
        return value
    for each in OPEN_REGIONS.get():
        if value not in each.inside:
            value = marked(nodes, each, value, source, leaves=False)
    return value
