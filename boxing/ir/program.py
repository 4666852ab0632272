"""Flat, typed SSA. Nothing here is changed once made: a pass builds a new program."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from boxing.ir.op import Op
from boxing.ir.spec import DType, Shape, Spec
from boxing.layouts import Layout
from boxing.layouts.volumes import largest_shard


class Value:
    """A whole tensor that one node makes. It has a `layout` once layouts are inferred."""

    __slots__ = ("label", "layout", "spec")
    layout: Layout

    def __init__(self, spec: Spec, label: str, layout: Layout | None = None) -> None:
        self.spec = spec
        self.label = label
        if layout is not None:
            self.layout = layout

    @property
    def shape(self) -> Shape:
        return self.spec.shape

    @property
    def dtype(self) -> DType:
        return self.spec.dtype

    @property
    def shard_bytes(self) -> int:
        """On the rank that holds most."""
        return largest_shard(self.layout, self.spec.shape) * self.spec.dtype.itemsize

    def at(self, layout: Layout) -> Value:
        """A new value of the same tensor."""
        return Value(self.spec, self.label, layout)

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.shape)} {getattr(self, 'layout', '')}".rstrip()


@dataclass(frozen=True, eq=False, slots=True)
class Node:
    op: Op
    args: tuple[Value, ...]
    results: tuple[Value, ...]
    source: str
    """The user's `file:line`."""

    @property
    def specs(self) -> tuple[Spec, ...]:
        return tuple([arg.spec for arg in self.args])

    def reading(self, renamed: Mapping[Value, Value]) -> Node:
        """With some arguments replaced."""
        args = tuple([renamed.get(arg, arg) for arg in self.args])
        return self if args == self.args else Node(self.op, args, self.results, self.source)


Program = tuple[Node, ...]
"""Nodes in an order in which each follows those that make its arguments."""


class Links(NamedTuple):
    producer: dict[Value, Node]
    consumers: dict[Value, list[Node]]


def link(program: Iterable[Node]) -> Links:
    producer: dict[Value, Node] = {}
    consumers: dict[Value, list[Node]] = {}
    for node in program:
        for arg in dict.fromkeys(node.args):
            consumers[arg].append(node)
        for result in node.results:
            producer[result] = node
            consumers[result] = []
    return Links(producer, consumers)


def ancestors(program: Program, roots: Iterable[Node]) -> Program:
    """The roots, and every node that they depend on."""
    kept, needed = set(roots), set[Value]()
    for node in reversed(program):
        if node in kept or not needed.isdisjoint(node.results):
            kept.add(node)
            needed.update(node.args)
    return tuple(node for node in program if node in kept)


def format_program(program: Program) -> list[str]:
    """One line for each node, without its source."""
    names: dict[Value, str] = {}
    lines = []
    for node in program:
        for result in node.results:
            names[result] = f"%{len(names)}"
        made = ", ".join(f"{names[result]}: {result!r}" for result in node.results)
        call = f"{node.op.describe()}({', '.join(names[arg] for arg in node.args)})"
        lines.append(f"{made} = {call}" if made else call)
    return lines
