"""Flat, typed SSA. Nothing here is changed once made: a pass builds a new program."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, wraps
from typing import Any, NamedTuple, TypeVar, cast
from weakref import WeakValueDictionary

from boxing.ir.op import Op
from boxing.ir.spec import Spec
from boxing.layouts import Layout
from boxing.layouts.volumes import largest_shard

Function = TypeVar("Function", bound=Callable[..., Any])


@lru_cache(maxsize=1 << 16)
def _type_of(spec: Spec, layout: Layout | None) -> tuple[object, int]:
    return object(), 0 if layout is None else largest_shard(layout, spec.shape) * spec.dtype.itemsize


class Value:
    """A whole tensor that one node makes. It has a `layout` once layouts are inferred.

    `shard_bytes` is on the rank that holds most. Values with the same `type`, a mere token, have one spec and layout.
    """

    __slots__ = ("dtype", "label", "layout", "shape", "shard_bytes", "spec", "type")
    layout: Layout

    def __init__(self, spec: Spec, label: str, layout: Layout | None = None) -> None:
        self.spec, self.label = spec, label
        self.shape, self.dtype = spec
        self.type, self.shard_bytes = _type_of(spec, layout)
        if layout is not None:
            self.layout = layout

    def __reduce__(self) -> tuple[Any, ...]:
        return Value, (self.spec, self.label, getattr(self, "layout", None))

    def at(self, layout: Layout) -> Value:
        """A new value of the same tensor."""
        return Value(self.spec, self.label, layout)

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.shape)} {getattr(self, 'layout', '')}".rstrip()


class Form:
    """What nodes share that have equal ops, and operands of equal specs and layouts. It keeps what is found of them."""

    __slots__ = ("__weakref__", "facts")

    def __init__(self) -> None:
        self.facts: dict[object, Any] = {}


_forms: WeakValueDictionary[tuple[object, ...], Form] = WeakValueDictionary()


@dataclass(eq=False, slots=True)
class Node:
    op: Op
    args: tuple[Value, ...]
    results: tuple[Value, ...]
    source: str
    """The user's `file:line`."""
    _form: Form | None = field(default=None, init=False, repr=False)

    @property
    def specs(self) -> tuple[Spec, ...]:
        return tuple([arg.spec for arg in self.args])

    @property
    def form(self) -> Form:
        if self._form is None:
            key = self.op, len(self.args), *[value.type for value in self.args + self.results]
            self._form = _forms.get(key) or _forms.setdefault(key, Form())
        return self._form

    def __reduce__(self) -> tuple[Any, ...]:
        return Node, (self.op, self.args, self.results, self.source)

    def reading(self, renamed: Mapping[Value, Value]) -> Node:
        """With some arguments replaced."""
        args = tuple([renamed.get(arg, arg) for arg in self.args])
        return self if args == self.args else Node(self.op, args, self.results, self.source)


def by_form(function: Function) -> Function:
    """Remember `function(node, *args)` for all nodes of one form. Its result must hold no node or value."""

    @wraps(function)
    def cached(node: Node, *args: Any) -> Any:
        facts, key = node.form.facts, (function, *args) if args else function
        try:
            return facts[key]
        except KeyError:
            pass
        result = facts[key] = function(node, *args)
        return result

    return cast(Function, cached)


Program = tuple[Node, ...]
"""Nodes in an order in which each follows those that make its arguments."""


class Links(NamedTuple):
    producer: dict[Value, Node]
    consumers: dict[Value, list[Node]]


def link(program: Iterable[Node]) -> Links:
    producer: dict[Value, Node] = {}
    consumers: dict[Value, list[Node]] = {}
    for node in program:
        for arg in node.args:
            readers = consumers[arg]
            if not readers or readers[-1] is not node:
                readers.append(node)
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
    return tuple(filter(kept.__contains__, program))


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
