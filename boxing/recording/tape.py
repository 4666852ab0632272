"""Appending nodes to a graph."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from boxing.errors import GraphError, short_line, user_line, warn
from boxing.ir import Array, Literal, Node, Op, Value
from boxing.ir.op import result_specs
from boxing.ir.spec import as_dtype, within_limits
from boxing.ir.structure import Check, Constant, Input, To
from boxing.ir.written import extend_written
from boxing.layouts import Layout
from boxing.recording.dispatch import refuse_lookalike
from boxing.recording.operand import Operand
from boxing.recording.regions import OPEN_REGIONS, entered
from boxing.recording.tensor import Tensor


class Tape:
    """The nodes of one graph, in the order written."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.source_override: str | None = None
        """While set, new nodes take this line, as a gradient's take their forward op's."""
        self.writes = 0
        """How many writes in place it has seen."""
        self.has_weak = False
        """Whether some tensor stands for a Python number."""
        self._written: dict[Value, Layout | None] = {}
        self._positions: dict[Value, int] = {}
        self._positions_count = 0

    def record(self, op: Op, args: Sequence[Any] = ()) -> tuple[Tensor, ...]:
        if regions := OPEN_REGIONS.get():
            tensors, source = list(map(self.tensor, args)), self.source_override or user_line()
            values = tuple([entered(self.nodes, tensor.value, tensor.op, source) for tensor in tensors])
        else:
            values = tuple([self.tensor(arg).value for arg in args])
        label = op.key if isinstance(op, Input) else values[0].label if isinstance(op, To) else op.name
        results, made = [], []
        for spec in result_specs(op, [value.spec for value in values]):
            within_limits(spec.shape)
            results.append(result := Value(spec, label))
            made.append(Tensor(self, result, op))
        self.nodes.append(Node(op, values, tuple(results), self.source_override or user_line()))
        for region in regions:
            region.inside.update(results)
        return tuple(made)

    def tensor(self, value: Any, dtype: Any = None) -> Tensor:
        """`value` itself if it is a tensor of this graph, or else a constant that is a copy of it."""
        if isinstance(value, Tensor):
            if value.binding.lost_write and not self.source_override:
                line, value.binding.lost_write = short_line(value.binding.lost_write), ""
                warn(
                    f"this variable still has its value from before the operator such as += at {line}, which only "
                    "rebound a name. Change a variable with g.assign."
                )
            return self.owned(value)
        if isinstance(value, Operand):
            return self.tensor(self.adopt(value), dtype)
        refuse_lookalike(value)
        try:
            array = np.asarray(value, dtype)
        except GraphError:
            if not isinstance(value, (list, tuple)):
                raise
            return np.stack([self.tensor(item, dtype) for item in value])  # type: ignore[return-value]
        return self.record(Constant(Literal(array, as_dtype(array.dtype))))[0]

    def adopted(self, operands: tuple[Any, ...]) -> tuple[Any, ...]:
        """The operands, and those in their tuples and lists, with each `bx.Array` replaced by what stands for it."""
        for operand in operands:
            if not isinstance(operand, Tensor) and isinstance(operand, (Operand, tuple, list)):
                return tuple(map(self._adopted, operands))
        return operands

    def _adopted(self, operand: Any) -> Any:
        if type(operand) in (tuple, list):
            return type(operand)(self.adopted(operand))
        return self.adopt(operand) if isinstance(operand, Operand) and not isinstance(operand, Tensor) else operand

    def adopt(self, array: Any) -> Any:
        """What stands for a `bx.Array`. A graph reads it as a constant."""
        return np.asarray(array)

    def how_to_read(self, tensor: Tensor) -> str:
        """The remedy for code that needs a tensor's value."""
        return "To read the value, make it an output with g.output."

    def owned(self, value: Tensor) -> Tensor:
        if value.tape is not self:
            raise GraphError(
                "these tensors belong to two different graphs. Record them in one bx.Graph, or make one "
                "graph's output the other's input."
            )
        return value

    def check(self, tensor: Tensor, verdict: Callable[[Array], None], layout: Layout | None = None) -> None:
        """After each run, call `verdict` on each rank's shard of `tensor`, so that it can raise."""
        self.record(Check(f" check {len(self.nodes)}", layout, verdict), [tensor])

    def written_layout(self, value: Value) -> Layout | None:
        written, needed = self._written, [value]
        while needed:
            node = self.maker(needed[-1])
            args = () if isinstance(node.op, To) else node.args
            if unknown := [arg for arg in args if arg not in written]:
                needed += unknown
            elif needed.pop() not in written:
                extend_written(written, node)
        return written[value]

    def maker(self, value: Value) -> Node:
        return self.nodes[self._indexed()[value]]

    def between(self, starts: Iterable[Value], end: Value) -> list[Node]:
        """The nodes that `end` depends on, in order, back to the earliest of `starts`. No others are looked at."""
        positions = self._indexed()
        earliest = min((positions[start] for start in starts), default=len(self.nodes))
        found, unvisited = set[int](), [end]
        while unvisited:
            position = positions[unvisited.pop()]
            if position > earliest and position not in found:
                found.add(position)
                unvisited += self.nodes[position].args
        return [self.nodes[position] for position in sorted(found)]

    def reorder(self, key: Callable[[Node], int]) -> None:
        """Sort the nodes. Each must still follow those that it reads."""
        self._positions_count = 0
        self.nodes.sort(key=key)

    def _indexed(self) -> dict[Value, int]:
        """The position of the node that makes each value."""
        for position in range(self._positions_count, len(self.nodes)):
            for result in self.nodes[position].results:
                self._positions[result] = position
        self._positions_count = len(self.nodes)
        return self._positions


def tape_of(operands: Iterable[Any]) -> Tape:
    for operand in operands:
        if isinstance(operand, Tensor):
            return operand.tape
    raise GraphError("none of the arguments is a lazy tensor. Pass a tensor of a bx.Graph, such as g.input(...).")


def apply_all(op: Op, *args: Any) -> tuple[Tensor, ...]:
    """Record an op with several results."""
    return tape_of(args).record(op, args)


def apply(op: Op, *args: Any) -> Tensor:
    """Record an op with one result. Arguments that are not tensors become constants."""
    (result,) = apply_all(op, *args)
    return result
