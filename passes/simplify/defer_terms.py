"""Add finished terms after the pending sums that they stand between, so that those share one reduction."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from boxing.ir import Node, Op, Program, Value
from boxing.ir.op import result_specs
from boxing.ir.program import link
from boxing.ir.spec import is_half, is_inexact
from boxing.ir.strategies import has_addends
from boxing.ir.structure import Constant, To
from boxing.ir.written import extend_written
from boxing.layouts import Layout
from boxing.ops.elementwise.ufuncs import Ufunc

_ADD, _NEGATE = Ufunc(np.add, (None, None)), Ufunc(np.negative, (None,))


class _Parts(NamedTuple):
    """A value as a pending sum plus a finished term, of which one may be missing."""

    pending: Value | None
    finished: Value | None


def defer_terms(program: Program) -> Program:
    """(p + c) * 2 + q -> (p * 2 + q) + c * 2, where p and q are pending sums of floats and c is not.

    A pending sum stops at c, since one rank's addend could round c away.
    """
    sweep = _Sweep(program)
    for node in program:
        sweep.visit(node)
    return sweep.finish()


class _Sweep:
    def __init__(self, program: Program) -> None:
        self.consumers = link(program).consumers
        self.layouts: dict[Value, Layout | None] = {}
        """As they would be without the user's all-reduces."""
        self.parts: dict[Value, _Parts] = {}
        self.nodes: list[Node] = []
        self.optional: set[Node] = set()
        """Nodes that stay only if something reads them."""

    def visit(self, node: Node) -> None:
        parts = self._split(node) if _keeps_float_dtype(node) and not self._scatters(node) else None
        if parts and parts.pending and parts.finished:
            self.parts[node.results[0]] = parts
            if sum(self._parts_of(arg).pending is not None for arg in node.args) == 2:
                node = Node(_ADD, (parts.pending, parts.finished), node.results, node.source)
            if self.consumers[node.results[0]]:
                self.optional.add(node)
        self._append(node)

    def finish(self) -> Program:
        read: set[Value] = set()
        kept = []
        for node in reversed(self.nodes):
            if node not in self.optional or node.results[0] in read:
                kept.append(node)
                read.update(node.args)
        return tuple(reversed(kept))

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
        if not any(arg.pending for arg in args):
            return None
        if isinstance(op, Ufunc) and op.ufunc in (np.add, np.subtract):
            for position, scalar in enumerate(op.scalars):
                if scalar and scalar.array == 0 and not args[0].finished:
                    return None
                if scalar:
                    args.insert(position, _Parts(None, self._apply(Constant(scalar), node)))
            if not any(arg.finished for arg in args):
                return None
            return _Parts(*(self._join(op.ufunc, left, right, node) for left, right in zip(*args)))
        pending, finished = args[0]
        if pending and finished and _scales(op):
            return _Parts(self._apply(op, node, pending), self._apply(op, node, finished))
        if pending and finished and _is_soft(op) and pending.shape == node.args[0].shape:
            return _Parts(self._apply(op, node, pending), finished)
        return None

    def _join(self, ufunc: np.ufunc, left: Value | None, right: Value | None, origin: Node) -> Value | None:
        if left and right:
            return self._apply(Ufunc(ufunc, (None, None)), origin, left, right)
        return self._apply(_NEGATE, origin, right) if right and ufunc is np.subtract else left or right

    def _apply(self, op: Op, origin: Node, *args: Value) -> Value:
        (spec,) = result_specs(op, [arg.spec for arg in args])
        node = Node(op, args, (Value(spec, origin.results[0].label),), origin.source)
        self.optional.add(node)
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


def _scales(op: Op) -> bool:
    if not isinstance(op, Ufunc):
        return False
    factor = op.scalars[-1] if op.ufunc is np.divide else next(filter(None, op.scalars), None)
    if op.ufunc in (np.multiply, np.divide):
        return factor is not None and bool(np.isfinite(factor.array) and factor.array != 0)
    return op.ufunc is np.negative
