"""Add finished terms after the pending sums that they stand between, so that those share one reduction."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from boxing.ir import Node, Op, Program, Value
from boxing.ir.program import link
from boxing.ir.rewriting import new_node, without_unread
from boxing.ir.spec import is_half, is_inexact
from boxing.ir.strategies import has_addends
from boxing.ir.structure import Constant, To
from boxing.ir.written import extend_written
from boxing.layouts import Layout
from boxing.ops.elementwise.ufuncs import Ufunc

_ADD, _SUBTRACT = Ufunc(np.add, (None, None)), Ufunc(np.subtract, (None, None))
_NEGATE = Ufunc(np.negative, (None,))


class _Parts(NamedTuple):
    """A value as a pending sum plus a finished term, of which one may be missing."""

    pending: Value | None
    finished: Value | None


def defer_terms(program: Program) -> Program:
    """(p + c) * 2 + q -> (p * 2 + q) + c * 2, where p and q are pending sums of floats and c is not.

    A pending sum stops at c, since one rank's addend could round c away.
    """
    if not any(node.op.added_terms() for node in program):
        return program
    sweep = _Sweep(program)
    for node in program:
        sweep.visit(node)
    return without_unread(sweep.nodes, sweep.optional)


class _Sweep:
    def __init__(self, program: Program) -> None:
        self.consumers = link(program).consumers
        self.layouts: dict[Value, Layout | None] = {}
        """As they would be without the user's all-reduces."""
        self.parts: dict[Value, _Parts] = {}
        self.nodes: list[Node] = []
        self.optional: set[Value] = set()
        """Values that are made only if something reads them."""

    def visit(self, node: Node) -> None:
        is_pending = any(self._parts_of(arg).pending for arg in node.args)
        parts = self._split(node) if is_pending and _keeps_float_dtype(node) and not self._scatters(node) else None
        if parts and parts.pending and parts.finished:
            self.parts[node.results[0]] = parts
            if sum(self._parts_of(arg).pending is not None for arg in node.args) == 2:
                node = Node(_ADD, (parts.pending, parts.finished), node.results, node.source)
            if self.consumers[node.results[0]]:
                self.optional.update(node.results)
        self._append(node)

    def _scatters(self, node: Node) -> bool:
        """Whether a pending sum meets a split on its own mesh axis. The user made that split to save memory."""
        pending = [self.layouts[part] for arg in node.args if (part := self._parts_of(arg).pending)]
        others = [self.layouts[arg] for arg in node.args] + ([node.op.layout] if isinstance(node.op, To) else [])
        split = {axis for layout in others if layout for axis in layout.split_axes}
        return any(layout and not split.isdisjoint(layout.partial_axes) for layout in pending)

    def _parts_of(self, value: Value) -> _Parts:
        """A value with other readers is reduced for them anyway, so it stays whole."""
        if value in self.parts and len(self.consumers[value]) == 1:
            return self.parts[value]
        return _Parts(value, None) if has_addends(self.layouts[value]) else _Parts(None, value)

    def _split(self, node: Node) -> _Parts | None:
        op, args = node.op, [self._parts_of(arg) for arg in node.args]
        if terms := op.added_terms():
            for position, (_, constant) in enumerate(terms):
                if constant and constant.array == 0 and not args[0].finished:
                    return None
                if constant:
                    args.insert(position, _Parts(None, self._apply(Constant(constant), node)))
            if not any(arg.finished for arg in args):
                return None
            return _Parts(*(self._join(left, right, terms[1].negated, node) for left, right in zip(*args)))
        pending, finished = args[0]
        if pending and finished and op.only_scales():
            return _Parts(self._apply(op, node, pending), self._apply(op, node, finished))
        if pending and finished and _is_soft(op) and pending.shape == node.args[0].shape:
            return _Parts(self._apply(op, node, pending), finished)
        return None

    def _join(self, left: Value | None, right: Value | None, subtracts: bool, origin: Node) -> Value | None:
        if left and right:
            return self._apply(_SUBTRACT if subtracts else _ADD, origin, left, right)
        return self._apply(_NEGATE, origin, right) if right and subtracts else left or right

    def _apply(self, op: Op, origin: Node, *args: Value) -> Value:
        node = new_node(op, args, origin)
        self.optional.update(node.results)
        self._append(node)
        return node.results[0]

    def _append(self, node: Node) -> None:
        self.nodes.append(node)
        if _is_soft(node.op) and has_addends(self.layouts[node.args[0]]) and not self._scatters(node):
            self.layouts[node.results[0]] = self.layouts[node.args[0]]
        else:
            extend_written(self.layouts, node)


def _keeps_float_dtype(node: Node) -> bool:
    dtypes = {value.dtype for value in node.args + node.results}
    return len(dtypes) == 1 and all(is_inexact(dtype) and not is_half(dtype) for dtype in dtypes)


def _is_soft(op: Op) -> bool:
    return isinstance(op, To) and not op.pinned
